"""The pages of conversations: what was said, what was run, and what each call did to the files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from coldboot.base.errors import NotFound
from coldboot.clients.steps import AT_THE_STOP
from coldboot.files import model
from coldboot.files.browsing import Browser, Change, Comparison, browsing
from coldboot.memory.conversations import reading
from coldboot.memory.conversations.conversations import summaries
from coldboot.memory.conversations.reading import PlacedTurn
from coldboot.memory.conversations.record import Record
from coldboot.memory.conversations.turn import Step, StepKind, number_in
from coldboot.store.model import RUNS
from coldboot.web.request import PageData, PageRequest

_CONVERSATIONS_ON_A_PAGE, TURNS_ON_A_PAGE = 25, 10
_MOST_CHANGES, _MOST_DIFFS, _ROWS_OF_A_DIFF, _LARGEST_COMPARED = 200, 40, 30, 2 << 20
_SLACK_SECONDS = 1.0  # between a client's clock for a call and the hook's


class ShownChange(NamedTuple):
    change: Change
    diffs: list[Comparison]  # of its first files, while the page has room


@dataclass
class ShownStep:
    step: Step
    changes: list[ShownChange] = field(default_factory=list)


class ShownTurn(NamedTuple):
    id: str
    number: int
    at: float
    groups: list[list[ShownStep]]  # a message by itself, or a row of calls
    changes: list[ShownChange]  # that belong to none of its calls


class Talk(NamedTuple):
    run: str
    client: str
    title: str
    turns: list[ShownTurn]
    start: int
    total: int


@contextmanager
def record_of(request: PageRequest) -> Iterator[Record | None]:
    with request.ws.conversations.current(seconds=0.2) as record:
        yield record


def conversations(request: PageRequest) -> PageData:
    start = request.number("start") or 0
    with record_of(request) as record:
        found = summaries(record, _CONVERSATIONS_ON_A_PAGE + 1, start=start) if record else []
    more = start + _CONVERSATIONS_ON_A_PAGE if found[_CONVERSATIONS_ON_A_PAGE:] else None
    return {"conversations": found[:_CONVERSATIONS_ON_A_PAGE], "more": more, "is_paged": start > 0}


def conversation(request: PageRequest) -> PageData:
    run = request.needed_name("id")
    if (found := talk(request, run, max((request.number("from") or 1) - 1, 0))) is None:
        raise _unknown(run)
    return {"talk": found, "has_run": bool(request.store.version(RUNS, run)), "page": TURNS_ON_A_PAGE}


def turn(request: PageRequest) -> PageData:
    """One turn, with none of its messages cut."""
    id = request.needed_name("id")
    with record_of(request) as record:
        place = reading.place_of(record, number) if record and (number := number_in(id)) else None
    if place is None or not (found := talk(request, *place, limit=1)) or not found.turns:
        raise _unknown(id)
    return {"talk": found}


def talk(request: PageRequest, run: str, start: int, limit: int = TURNS_ON_A_PAGE) -> Talk | None:
    with record_of(request) as record:
        if record is None or not (found := reading.stretch(record, run, start, limit)).total:
            return None
        client, first = record.origin(run).client, record.steps(run, StepKind.PROMPT, 1, newest_first=False)
    with browsing(request.session) as browser:
        room = iter(range(_MOST_DIFFS))
        turns = [_shown(each, _changes(browser, each, room) if browser else []) for each in found.turns]
    return Talk(run, client, first[0].step.text if first else "A conversation", turns, start, found.total)


def _changes(browser: Browser, placed: PlacedTurn, room: Iterator[int]) -> list[ShownChange]:
    shown = []
    for change in browser.of_run(placed.turn.run, placed.turn.at, placed.until, _MOST_CHANGES):
        versions = (each for each, _ in zip(change.versions, room, strict=False))
        diffs = [browser.compare(each, (0, 0), _ROWS_OF_A_DIFF, _LARGEST_COMPARED) for each in versions]
        shown += [ShownChange(change, diffs)] if change.files else []
    return shown


def _shown(placed: PlacedTurn, changes: list[ShownChange]) -> ShownTurn:
    steps = [ShownStep(each) for each in placed.turn.steps if each.text or each.paths]
    last_todos = next((each for each in reversed(steps) if each.step.kind == StepKind.TODOS), None)
    steps = [
        each
        for each in steps
        if (each.step.kind != StepKind.TODOS or each is last_todos) and each.step.call != AT_THE_STOP
    ]
    others: list[ShownChange] = []
    for each in changes:
        maker = _maker([one for one in steps if _made(one.step, each.change)], each.change.at.timestamp())
        (maker.changes if maker else others).append(each)
    groups: list[list[ShownStep]] = []
    for one in steps:
        if one.step.is_call and groups and groups[-1][0].step.is_call:
            groups[-1].append(one)
        else:
            groups.append([one])
    return ShownTurn(placed.turn.id, placed.number, placed.turn.at, groups, others)


def _maker(calls: list[ShownStep], at: float) -> ShownStep | None:
    """Of calls that are alike. An edit's change is seen as it begins, and a command's once it has ended."""
    if earlier := [each for each in calls if each.step.kind != StepKind.EDIT and each.step.at <= at]:
        return earlier[-1]
    return min(calls, key=lambda each: abs(each.step.at - at), default=None)


def _made(step: Step, change: Change) -> bool:
    """Whether a change names this call as its cause."""
    if change.kind != model.CALL or step.at > change.at.timestamp() + _SLACK_SECONDS:
        return False
    if step.kind == StepKind.EDIT:
        return any(each.path in step.paths for each in change.versions) and any(
            each in change.cause for each in step.paths
        )
    if step.kind == StepKind.TOOL:
        return step.text.partition(" ")[0] == change.cause
    return step.kind == StepKind.COMMAND and step.text.strip()[:200] == change.cause.strip()[:200]


def _unknown(id: str) -> NotFound:
    return NotFound(f"There is no turn or conversation {id!r} on this machine.", hint="It may have been forgotten.")
