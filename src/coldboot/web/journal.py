"""The journal's pages: the timeline, one entry, and the difference between two points.

An entry is shown from the declaration of its kind, so a new kind needs nothing here.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from starlette.responses import PlainTextResponse, Response

from coldboot.base.errors import BadInput, NotFound
from coldboot.base.text import inert
from coldboot.runtime.host.cell_entries import CELL, DERIVED_PART, FIGURES_PART
from coldboot.runtime.host.lineage import version_read
from coldboot.runtime.host.records import RUNS_CODE
from coldboot.runtime.inspection import diff
from coldboot.store import kinds
from coldboot.store.branches import FORK, MERGE, MergeFacts
from coldboot.store.kinds import EMPTY, QUOTED, Facts, Kind
from coldboot.store.model import BRANCHES, MAIN, Entry
from coldboot.store.queries import Queries
from coldboot.web.figures import figures_of
from coldboot.web.files import has_change
from coldboot.web.rendering import exact, tone
from coldboot.web.request import PageData, PageRequest
from coldboot.workspace.files import diff_with_files


class _ShownFacts(Facts):
    """The facts that the viewer understands, in an entry of any kind."""

    ok: bool | None = None
    inputs: Mapping[str, int] = EMPTY  # the variables that it read
    changed: Sequence[str] = ()  # those that it wrote
    rebuilt: Sequence[str] = ()
    effects: Sequence[Mapping[str, Any]] = ()
    key: str | None = None
    job: str | None = None


# The timeline

STRETCH = 5000  # how many entries one page searches, if no index serves its filters
_ENTRIES_ON_A_PAGE = 50
_MOST_LANES = 6
_FILTERS = ("kind", "run", "actor", "on")  # `on` is a branch, even one that has been dropped
_INDEXED_FILTERS = {"kind", "run"}


@dataclass(frozen=True)
class TimelineRow:
    """An entry in the timeline, with the lines to draw beside it. Each branch has a lane."""

    entry: Entry
    tone: str
    lane: int
    above: list[int]  # the lanes that go on to a newer row
    below: list[int]  # and to an older one
    joins: int | None  # the lane that it forks or merges

    @property
    def width(self) -> int:
        return 1 + max(self.lane, self.joins or 0, *self.above, *self.below)


def timeline(request: PageRequest) -> PageData:
    store, head = request.store, request.store.head()
    filters = {field: name for field in _FILTERS if (name := request.name(field))}
    before = min(request.number("before") or head + 1, head + 1)
    after = 0 if filters.keys() <= _INDEXED_FILTERS else max(before - 1 - STRETCH, 0)
    kind, run, actor, branch = map(filters.get, _FILTERS)
    limit = _ENTRIES_ON_A_PAGE + 1
    found = request.entries(kind, after=after, before=before, actor=actor, run=run, branch=branch, limit=limit)
    entries, is_full = found[:_ENTRIES_ON_A_PAGE], len(found) > _ENTRIES_ON_A_PAGE
    common = [name for name, each in kinds.known().items() if each.common]
    return {
        "rows": timeline_rows(store, entries),
        "filters": filters,
        "kinds": sorted({*common, *(each.kind for each in entries)}),
        "actors": sorted({each.actor for each in entries}),
        "runs": sorted({each.run for each in entries if each.run}),
        "branches": request.sound(request.ws.branches) or [],
        "older": entries[-1].seq if is_full else after + 1 if after else None,
        "searched": (after + 1, before - 1) if after and not is_full else None,
        "is_newest": before > head,
    }


def timeline_rows(store: Queries, entries: Sequence[Entry]) -> list[TimelineRow]:
    """Lay out entries that are in order, the newest first."""
    joined = [_branch_joined_by(store, entry) for entry in entries]
    spans: dict[str, list[int]] = {}  # the first and the last row of each branch
    for place, (entry, other) in enumerate(zip(entries, joined, strict=True)):
        for branch in filter(None, (entry.branch, other)):
            spans.setdefault(branch, [place, place])[1] = place
    lanes = _lanes(spans)
    return [
        TimelineRow(
            entry,
            _tone_of(store, entry),
            lanes[entry.branch],
            above=[lanes[name] for name, (first, last) in spans.items() if first < place <= last],
            below=[lanes[name] for name, (first, last) in spans.items() if first <= place < last],
            joins=lanes[other] if other else None,
        )
        for place, (entry, other) in enumerate(zip(entries, joined, strict=True))
    ]


def _branch_joined_by(store: Queries, entry: Entry) -> str | None:
    if not entry.hash:
        return None
    if entry.kind == MERGE:
        return str(store.facts(entry.seq, MergeFacts).source[0])
    if entry.kind == FORK:
        return next((each.key for each in store.written_by(entry.seq) if each.space == BRANCHES.name), None)
    return None


def _lanes(spans: dict[str, list[int]]) -> dict[str, int]:
    """The lane of each branch. Main has the first, and branches that have no row in common can share one."""
    lanes, taken_until = {MAIN: 0}, dict.fromkeys(range(1, _MOST_LANES), -1)
    for name, (first, last) in spans.items():
        if name != MAIN:
            lanes[name] = next((lane for lane, until in taken_until.items() if until < first), _MOST_LANES - 1)
            taken_until[lanes[name]] = max(last, taken_until[lanes[name]])
    return lanes


def _tone_of(store: Queries, entry: Entry) -> str:
    if not entry.hash or (kinds.may_have(entry.kind, "ok") and store.facts(entry.seq, _ShownFacts).ok is False):
        return "bad"
    return Kind.named(entry.kind).tone or tone(entry.kind.rpartition(".")[2])


# One entry

_MOST_LISTED = 100
_READ_FROM_THE_END = ("output", "stderr")  # the parts in which a failure comes last


def entry(request: PageRequest) -> PageData:
    detail = request.ws.journal.show(seq := request.needed_number("seq"))
    kind = Kind.named(detail.entry.kind)
    titles = {QUOTED: "As it was given", **kind.titles}
    changes = request.sound(diff.of_entry, request.store, seq) or []
    # Variables are among the changes, and the environment that cells set may hold secrets.
    writes = [each for each in detail.writes if each.space not in RUNS_CODE]
    return {
        "entry": detail.entry,
        "about": kind.about,
        "facts": detail.facts,
        "erased": detail.erased_parts,
        "parts": [
            (name, titles.get(name, name.replace("_", " ").capitalize()), _as_text(name, content))
            for name, content in detail.parts.items()
            if name not in (FIGURES_PART, DERIVED_PART)
        ],
        "links": list(_links(request, detail.entry, _ShownFacts(**detail.facts)))[:_MOST_LISTED],
        "figures": figures_of(request, detail.entry),
        "changes": changes[:_MOST_LISTED],
        "writes": writes[:_MOST_LISTED],
        "unlisted": max(len(changes), len(writes), _MOST_LISTED) - _MOST_LISTED,
        "is_last": seq == request.store.head(),
        "endings": _READ_FROM_THE_END,
        "has_files": request.sound(has_change, request, seq),
    }


def _links(request: PageRequest, entry: Entry, facts: _ShownFacts) -> Iterator[tuple[str, str, str]]:
    """What else an entry touched: how, its name, and its page."""
    for name in islice(facts.inputs, _MOST_LISTED):
        if version := request.sound(version_read, request.store, entry.seq, name, facts.inputs):
            yield "Read", name, request.url("variable", name=name, at=version)
    for name in (*facts.changed, *facts.rebuilt):
        yield "Wrote", name, request.url("variable", name=name, at=entry.seq)
    family = entry.kind.partition(".")[0]  # in other families, `key` and `job` mean other things
    for key in filter(None, [facts.key] if family == "effect" else [each["key"] for each in facts.effects]):
        yield "Effect", key, request.url("effect", key=key)
    if facts.job and family in ("agent", CELL):
        yield "Transcript", facts.job, request.url("transcript", id=facts.job)
    elif facts.job and family == "job":
        yield "Job", facts.job, request.url("job", id=facts.job)


def whole_part(request: PageRequest) -> Response:
    """All of a part that is too long for a page, as plain text."""
    seq, name = request.needed_number("seq"), request.needed_name("part")
    request.store.entry(seq)  # raises NotFound
    for content in request.store.contents(seq, name).values():
        return PlainTextResponse(inert(_as_text(name, content)).encode(errors="backslashreplace"))
    raise NotFound(f"Entry {seq} has no part {name!r}.", hint="It may have been erased. The entry's page lists them.")


def _as_text(name: str, content: object) -> str:
    if name == "calls" and isinstance(content, list):  # the rest of each is a pickle
        return "\n".join(call["name"] for call in content)
    if name == QUOTED and isinstance(content, list):  # the messages that a model was sent
        return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in content)
    return content if isinstance(content, str) else exact(content)


def compare(request: PageRequest) -> PageData:
    """Two points, or with only `a`, what an entry or a run changed."""
    a, b, start = request.name("a"), request.name("b"), request.number("start") or 0
    shown = {"a": a, "b": b, "found": None, "error": None}
    try:
        found = diff_with_files(request.session, a, b, whole_tables=False) if a else None
    except (NotFound, BadInput) as error:
        return shown | {"error": error, "status": 404 if isinstance(error, NotFound) else 400}
    changes = found.changes[start:] if found else []
    more = start + _MOST_LISTED if changes[_MOST_LISTED:] else None
    return shown | {"found": found, "changes": changes[:_MOST_LISTED], "more": more}
