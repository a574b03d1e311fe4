"""What the ledger and its callers exchange. A caller may be a cell in a worker, so requests are plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NoReturn, NotRequired, Protocol, TypedDict

from coldboot.base.errors import NotStored
from coldboot.base.telemetry import Span

WAITING, APPROVED, DENIED = "waiting", "approved", "denied"
PENDING, DONE, FAILED, UNKNOWN = "pending", "done", "failed", "unknown"
STATUSES = (UNKNOWN, WAITING, PENDING, APPROVED, DENIED, FAILED, DONE)  # those that need a person come first
SETTLE_SECONDS = 60.0  # after a timeout, for which a request may still be on its way

# By attempt. The ledger begins and ends each, and a caller in the same process makes it current during the call.
spans_in_flight: dict[str, Span] = {}


@dataclass(frozen=True)
class Effect:
    """An effect as the ledger has it."""

    key: str
    status: str
    function: str | None
    arguments: dict[str, Any]
    result: Any
    note: str | None  # why it is in doubt or failed, or how it was settled
    approved_by: str | None
    seq: int  # the entry that last changed it, by `actor` in `run`
    at: datetime
    actor: str
    run: str | None
    source: str | None = None  # the file of the mirror that told of it, if it was made in another clone
    captured: dict[str, Any] = field(default_factory=dict)  # what its function reads, if it needs approval
    has_result: bool = False
    decided_by: str | None = None  # who approved or denied it
    reason: str | None = None  # and why
    requested: dict[str, Any] | None = None  # the arguments that were asked for, if the approver changed them
    output: str | None = None  # the end of a command's standard error, if it is in doubt


class CommandFailed(Exception):
    """A command ended in a way that does not say whether it acted."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class ResultNotStored:
    """Returned for an effect that is done, but whose result had no stored form, was erased, or is in another clone.

    It can be kept and printed. To use it as the result raises `NotStored`.
    """

    __match_args__ = ("note",)

    def __init__(self, note: str) -> None:
        self.note = note

    def __repr__(self) -> str:
        return f"ResultNotStored(note={self.note!r})"

    def __hash__(self) -> int:
        return hash(self.note)

    def __eq__(self, other: object) -> bool:
        return self.note == other.note if isinstance(other, ResultNotStored) else self._refuse()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or name == "note":  # libraries probe for special names, also while unpickling
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *arguments: object) -> NoReturn:
        raise NotStored(
            f"The effect is done, but its result is not here: {self.note}.",
            hint="Do not send it again. Test with isinstance(result, coldboot.ResultNotStored), and ask the receiver.",
        )

    __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __format__ = __index__ = __float__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse


class Coverage(TypedDict):
    """What an approval covers besides the arguments."""

    captured: dict[str, Any]  # the values that the function reads, in stored form and without secrets
    digest: str  # of its code, and of those values as they are


class Request(TypedDict):
    """A call, as it is put to the ledger."""

    key: str
    function: str
    arguments: dict[str, Any]  # by parameter name, in stored form
    positions: list[str]  # the names of those that were passed by position
    defaults: list[str]  # the names of those that a default or a partial supplied
    ignore: list[str]
    approval: bool
    dedupe_for: float | None
    settle_for: NotRequired[float | None]
    numbers: NotRequired[list[str]]  # the parts of the key that are compared by value
    as_given: NotRequired[str]  # the key, before a template made its numbers whole
    only_asks: NotRequired[bool]  # it is put up for approval if need be, and never dispatched
    coverage: NotRequired[Coverage]  # once the ledger has asked for it


class Decision(TypedDict):
    """What comes with an approval or a denial."""

    by: str | None
    reason: str | None
    edits: dict[str, Any]  # in stored form


class Outcome(TypedDict):
    """How a call ended."""

    status: str
    result: Any  # in stored form
    unstored: str | None
    note: str | None
    awaited_in: NotRequired[str | None]  # the function's name, if it is not async and yet returned an awaitable
    output: NotRequired[str]
    timed_out: NotRequired[bool]  # or was cancelled
    runs_on: NotRequired[bool]  # in another thread. `finish` is called again when that has ended


@dataclass(frozen=True)
class Ruling:
    """The ledger's answer to a request."""

    action: Literal["dispatch", "replay", "doubt", "ready", "describe"]  # the last asks for the request's coverage
    seq: int = 0
    key: str = ""  # as it is spelled on record

    # To dispatch
    attempt: str = ""
    recorded_arguments: dict[str, Any] | None = None  # to be sent in place of the caller's: approved, or sent before
    is_resend: bool = False

    # To replay, as in `Outcome`
    result: Any = None
    unstored: str | None = None
    awaited_in: str | None = None

    # In doubt
    note: str = ""
    could_still_land: bool = False
    settles_in: float = 0.0  # seconds until an empty lookup is believed
    is_elsewhere: bool = False  # another clone has announced it, and no outcome
    could_resend: bool = False
    command: str = "coldboot"  # how a command line for its workspace begins


class Ledger(Protocol):
    """What `Effects` asks of `StoreLedger`, directly or through a worker's channel."""

    def notice(self) -> str | None:
        """What the ledger may not know, until the first effect has been dispatched."""

    def warnings(self) -> Sequence[str]:
        """That new effects are held, and each key that two clones have used."""

    def claim(self, request: Request, resend: bool) -> Ruling: ...

    def finish(self, attempt: str, outcome: Outcome) -> None: ...

    def looked_up(self, key: str, seq: int, outcome: Outcome) -> None: ...

    def decide(self, key: str, status: str, outcome: Outcome | None, decision: Decision | None = None) -> Effect: ...

    def accept(self, key: str | None) -> Sequence[Effect] | None: ...

    def list(self, status: str | None, limit: int | None) -> list[Effect]: ...
