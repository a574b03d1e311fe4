"""What an agent tells its caller: events, why it stopped, and the result."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from coldboot.base.errors import Error

ANSWER = "answer"  # a cell that sets this variable ends the task
LONGEST_WORDS = 1000  # of an answer, in a handoff or for the model that asked
GO_ON = "Run the same task again to go on"
AFRESH = "fresh=True (--fresh)"  # a hint is stored, and is then read by callers of Python and of the command line alike


class Stop(StrEnum):
    """Why a model stopped working on a task."""

    DONE = "done"
    CHECK_FAILED = "check_failed"
    ABANDONED = "abandoned"
    # The model is stuck
    ERRORS = "errors"
    NO_CODE = "no_code"
    CUT_OFF = "cut_off"
    LOOPING = "looping"
    # A limit is reached
    STEPS = "steps"
    TIME = "time"
    TOKENS = "tokens"
    COST = "cost"
    OVERFLOW = "overflow"
    # The provider gives no reply
    NO_KEY = "no_key"
    REJECTED = "rejected"
    UNAVAILABLE = "unavailable"
    # A person has to act
    APPROVAL = "approval"
    IN_DOUBT = "in_doubt"
    CONFLICT = "conflict"


NOT_THE_MODELS_FAULT = frozenset({Stop.NO_KEY, Stop.REJECTED, Stop.UNAVAILABLE, Stop.ABANDONED, Stop.COST})
NEEDS_A_PERSON = frozenset({Stop.APPROVAL, Stop.IN_DOUBT, Stop.CONFLICT})


class Halt(Exception):
    """Ends an attempt from wherever it has got to. It is journaled, and never reaches the caller."""

    def __init__(self, stop: Stop, message: str, hint: str = "", keys: list[str] | None = None) -> None:
        super().__init__(message)
        self.stop, self.message, self.hint, self.keys = stop, message, hint, keys or []


@dataclass(frozen=True)
class Event:
    """Something that happened during a task. The last is of kind `stopped`, and has the `result`."""

    kind: str
    text: str
    task: str  # which tells apart those that run side by side, and a sub-agent's from its parent's
    model: str | None = None
    step: int | None = None
    result: "Result | None" = None
    printed: str = ""  # for the kind `answer`: what that step printed


@dataclass(frozen=True)
class Result:
    """How a task ended, or why it paused."""

    ok: bool  # the model finished, and any check passed
    verified: bool  # a check passed
    stop: Stop
    message: str
    hint: str | None
    answer: str | None  # a description of `value`
    resumable: bool  # running the same task again continues it
    keys: list[str]  # the effects that it waits for
    model: str | None  # the last to work on it
    run: str
    id: str  # the fact `job` of its entries
    steps: int  # this and the rest are over all attempts and processes; tokens and cost, over sub-agents too
    input_tokens: int
    output_tokens: int
    cost: float | None  # in US dollars; None if a price is unknown
    seconds: float
    cached_tokens: int = 0  # of the input, read from the provider's cache
    words: str | None = field(default=None, repr=False)  # the answer itself if it is text, and else its description
    _value: Any = field(default=None, repr=False, compare=False)
    _unreadable: Error | None = field(default=None, repr=False, compare=False)

    @property
    def value(self) -> Any:
        """A copy of the object that the model left in `answer`, or None unless `ok`.

        Raises:
            Untrusted: a sandbox made it, and it is not plain data.
        """
        if self._unreadable:
            raise self._unreadable
        return self._value
