"""What an agent is told to do: its options, the limits among them, and one call's own."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import takewhile
from typing import Any

from coldboot.agent.checks import Check, CodeRules
from coldboot.agent.driver import Driver
from coldboot.agent.replies import Message
from coldboot.agent.results import AFRESH, GO_ON, Event, Halt, Result, Stop
from coldboot.agent.routing import Price
from coldboot.agent.transcript import AgentTask, Step
from coldboot.base.errors import BadInput
from coldboot.base.text import counted, one_line
from coldboot.context.window.edit import Summarise
from coldboot.workspace.facade import Workspace

Listener = Callable[[Event], object]
IsSameState = Callable[[int, int], bool]  # whether the attempt's state is the same after two entries

_SAME_STEPS = 3  # with the same code and output, in a row
_STUCK = {"error": Stop.ERRORS, "refused": Stop.ERRORS, "no_code": Stop.NO_CODE, "cut_off": Stop.CUT_OFF}
_FRACTIONAL = ("max_seconds", "max_cost", "cell_timeout", "idle_timeout")
_REQUIRED = ("max_steps", "max_errors", "max_checks", "retries")
_WITHOUT_A_FLAG = ("max_input_tokens", "max_output_tokens")
_GO_ON_OR_NOT = f"{GO_ON}, or start afresh with {AFRESH}."


@dataclass(frozen=True)
class Limits:
    """When a model has to stop. All is counted from the journal, so a restart gives nothing back."""

    max_steps: int
    max_errors: int
    max_checks: int
    max_seconds: float | None
    max_tokens: int | None
    max_input_tokens: int | None
    max_output_tokens: int | None
    max_cost: float | None  # for the whole task, while the others are for each attempt
    retries: int
    cell_timeout: float | None
    idle_timeout: float | None
    window: int | None

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(Limits)):
            value = getattr(self, name)
            if value is None and name not in _REQUIRED:
                continue
            types, wanted = ((int, float), "a number") if name in _FRACTIONAL else ((int,), "a whole number")
            may_be_zero = name == "retries"
            if type(value) not in types or not 0 <= value < math.inf or (value == 0 and not may_be_zero):
                hint = f"Give {wanted}." if may_be_zero else f"Give {wanted} above 0."
                raise BadInput(f"{name} is {value!r}.", hint=hint)

    def enforce_before_step(self, task: AgentTask, is_same_state: IsSameState) -> None:
        """Raise Halt if the model has had its chance."""
        steps = task.attempts[-1].steps
        failures = [step.verdict for step in steps if step.verdict and not step.verdict.passed]
        if len(failures) >= self.max_checks:
            raise Halt(
                Stop.CHECK_FAILED,
                f"The answer failed its check. {one_line(failures[-1].text, 300)}",
                f"Its state was dropped, and `coldboot branch fork NAME --at {failures[-1].entry.seq}` brings it back. "
                f"Try a larger model, or allow more tries with {_spelled('max_checks')}.",
            )
        since = max((pause.entry.seq for pause in task.pauses), default=0)  # a person has asked for another try
        latest = [step for step in steps if step.observation and step.observation.entry.seq > since]
        _halt_if_stuck(latest, self.max_errors)
        _halt_if_looping(latest, is_same_state)
        if len(steps) >= self.max_steps:
            raise _spent(Stop.STEPS, counted(len(steps), "step"), "max_steps")

    def enforce_before_request(self, task: AgentTask) -> None:
        """Raise Halt if the money, the tokens or the time are spent."""
        if self.max_cost is not None and (cost := sum(each.cost or 0 for each in task.usage)) >= self.max_cost:
            raise _spent(Stop.COST, f"${cost:.4f}", "max_cost")
        replies = task.attempts[-1].replies
        sent, received = sum(each.input_tokens for each in replies), sum(each.output_tokens for each in replies)
        for name, limit, used, unit in (
            ("max_tokens", self.max_tokens, sent + received, "tokens"),
            ("max_input_tokens", self.max_input_tokens, sent, "input tokens"),
            ("max_output_tokens", self.max_output_tokens, received, "output tokens"),
        ):
            if limit is not None and used >= limit:
                raise _spent(Stop.TOKENS, f"{used:,} {unit}", name)
        if self.seconds_left(task) <= 0:
            raise self.out_of_time()

    def timeout_for_cell(self, task: AgentTask) -> float | None:
        """How long the next cell may run. Raises Halt if no time is left."""
        if (left := self.seconds_left(task)) <= 0:
            raise self.out_of_time()
        allowed = min(self.cell_timeout or left, left)
        return None if allowed == math.inf else max(round(allowed, 3), 0.001)

    def seconds_left(self, task: AgentTask) -> float:
        return (self.max_seconds or math.inf) - task.attempts[-1].seconds

    def out_of_time(self) -> Halt:
        return _spent(Stop.TIME, f"its {self.max_seconds:g} seconds", "max_seconds")


@dataclass(frozen=True)
class AgentConfig(Limits):
    """All of an `Agent`'s options, checked."""

    models: Sequence[object]  # names or pydantic-ai models, the cheapest first
    settings: Mapping[str, Any]
    prices: Mapping[str, Price]
    instructions: str | None
    rules: CodeRules
    agents: "Mapping[str, SubAgent]"
    summarise: Summarise | None
    streaming: bool | None
    skip: bool
    choff: bool


@dataclass(frozen=True)
class Sibling:
    """What one CHOFF branch starts from."""

    id: str
    window: list[Message]  # its parent's, as it was sent
    preface: str  # what the reply said before any branch
    stretch: str
    quotes: list[int]


@dataclass(frozen=True)
class TaskCall:
    """One task, and the options of the call that gave it."""

    task: str
    driver: Driver
    listener: Listener | None = None
    check: Check | None = None
    kind: str | None = None
    fresh: bool = False
    prefer: str | None = None
    above: tuple[str, ...] = ()  # for a sub-agent: the ids of the tasks that it works for, its caller's last
    sibling: Sibling | None = None

    def tell(self, kind: str, text: str, model: str | None = None, step: int | None = None, **more: Any) -> None:
        """Give the caller an `Event`, if it listens."""
        if self.listener:
            self.listener(Event(kind, text, self.task, model, step, **more))


@dataclass(frozen=True)
class SubAgent:
    """An agent to which a cell can hand a task."""

    workspace: Workspace  # it has the sub-agent's provided objects
    instructions: str | None
    solve: Callable[[Workspace, TaskCall], Result]


def _halt_if_stuck(steps: Sequence[Step], max_errors: int) -> None:
    seen = [step.observation for step in reversed(steps) if step.observation]
    failed = list(takewhile(lambda each: each.status in _STUCK, seen))
    if len(failed) < max_errors:
        return
    stop = _STUCK[failed[0].status]
    if stop == Stop.NO_CODE:
        last = "The last reply had no code."
    elif stop == Stop.CUT_OFF:
        last = "The last reply was cut off: allow more tokens for a reply."
    else:
        last = f"The last said: {one_line(failed[0].text, 300)}"
    raise Halt(stop, f"{counted(len(failed), 'step')} in a row failed. {last}", _GO_ON_OR_NOT)


def _halt_if_looping(steps: Sequence[Step], is_same_state: IsSameState) -> None:
    ran = [(step.cell, step.observation) for step in steps[-_SAME_STEPS:] if step.cell and step.observation]
    if len(ran) < _SAME_STEPS or len({(cell.code, seen.text) for cell, seen in ran}) > 1:
        return
    (first, seen), (last, _) = ran[0], ran[-1]
    has_acted = any(not effect["replayed"] for cell, _ in ran for effect in cell.effects)
    if seen.status == "ok" and not has_acted and is_same_state(first.entry.seq, last.entry.seq):
        message = f"The model ran the same code {_SAME_STEPS} times in a row, and nothing changed."
        raise Halt(Stop.LOOPING, message, _GO_ON_OR_NOT)


def _spent(stop: Stop, what: str, limit: str) -> Halt:
    return Halt(stop, f"The model used {what} without finishing.", f"{GO_ON}, with a higher {_spelled(limit)}.")


def _spelled(limit: str) -> str:
    """A limit's name in Python, and its flag."""
    return limit if limit in _WITHOUT_A_FLAG else f"{limit} (--{limit.replace('_', '-')})"
