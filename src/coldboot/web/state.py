"""The pages of what an agent knows: its variables, and what its context windows hold."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from coldboot.base.errors import NotFound
from coldboot.context.window.contents import RENDER, RenderFacts
from coldboot.runtime.host.lineage import builds_of, later_build, lineage_of, present_version
from coldboot.runtime.host.records import VARIABLES, is_derived, outlined, written_by
from coldboot.runtime.host.variables import Variable, variable_of
from coldboot.runtime.inspection import diff
from coldboot.store.model import MAIN, Entry, Point, Record
from coldboot.store.queries import TypedEntry
from coldboot.web.figures import ShownFigure, figures_of
from coldboot.web.rendering import Chart, ShownColumn
from coldboot.web.request import PageData, PageRequest

_VARIABLES_ON_A_PAGE, _MOST_TURNS, _TURNS_SEARCHED, _MOST_ITEMS = 100, 120, 400, 200


def variables(request: PageRequest) -> PageData:
    store, prefix = request.store, request.name("prefix")
    versions = store.versions(VARIABLES, prefix or "", on=request.ws.branch)
    names = list(versions)
    names = names[bisect_right(names, request.name("after") or "") :]

    def described(name: str) -> tuple[Variable, int]:
        record = store.read(versions[name])
        return variable_of(request.session, record), present_version(request.session, record)

    return {
        "variables": [found for name in names[:_VARIABLES_ON_A_PAGE] if (found := request.sound(described, name))],
        "more": names[_VARIABLES_ON_A_PAGE - 1] if len(names) > _VARIABLES_ON_A_PAGE else None,
        "branches": request.sound(request.ws.branches) or [],
        "prefix": prefix,
    }


def variable(request: PageRequest) -> PageData:
    """What a name held after entry `at`, on that entry's own branch. Without `at`, what it holds now."""
    store, name, at = request.store, request.needed_name("name"), request.number("at")
    point = store.point(request.ws.branch) if at is None else store.point_after(at)
    if (version := store.version(VARIABLES, name, on=point)) is None:
        raise NotFound(f"There is no variable {name!r} on branch {point[0].branch}.", hint="See the Variables page.")
    record = None if version.tag is None else store.read(version)
    present = _present(request, name, point)
    steps, older = request.versions(VARIABLES, name, present.point if present else point)
    at = (present and present.version if at is None else at) or version.seq
    shown = {"name": name, "at": at, "steps": steps, "older": older, "on": point[0].branch, "present": present}
    shown["builds"] = []
    if record is None or record.erased:
        return shown | {"variable": None, "written": version.seq, "is_erased": record is not None}
    builds = builds_of(store, record) if is_derived(record) else {}
    later = later_build(store, at, record) if builds else None
    is_rebuilt = later is not None
    entry, is_present = store.entry(at if is_rebuilt else written_by(record)), present and present.version == at
    build = later or record.value["sighting"] if builds else None
    earlier = store.record(
        VARIABLES, name, on=tuple(each._replace(upto=min(each.upto, version.seq - 1)) for each in point)
    )
    return shown | {
        "variable": variable_of(request.session, record, build),
        "remark": present.remark if present and is_present else record.value["lost"],
        "written": version.seq,
        "outline": outlined(store, record)["outline"],
        "entry": entry,
        "code": record.value["recipe"] if builds else store.content(entry.seq, "code"),
        "code_in": written_by(record),
        "builds": [(request.entry(seq), each["about"]["summary"]) for seq, each in builds.items()],
        "change": diff.compare(store, VARIABLES, name, earlier, record) if earlier and not is_rebuilt else None,
        "lineage": request.sound(lineage_of, store, entry.seq, name),
        "figures": _figures(request, entry, name, record),
    }


class _Present(NamedTuple):
    """A variable on a branch as that is now."""

    point: Point
    version: int | None
    remark: str


def _present(request: PageRequest, name: str, point: Point) -> _Present | None:
    """None if the point's branch was dropped, even if another has taken its name."""
    with suppress(NotFound):
        if (now := request.store.point(point[0].branch))[0].born == point[0].born:
            session = request.session.on(point[0].branch)
            if (record := request.sound(request.store.record, VARIABLES, name, on=now)) is None:
                return _Present(now, None, "")
            described = variable_of(session, record)
            return _Present(
                now, present_version(session, record), described.remark if described.stale or described.lost else ""
            )
    return None


def _figures(request: PageRequest, entry: Entry, name: str, record: Record) -> list[ShownFigure]:
    drawn = figures_of(request, entry)
    is_figure = record.value["about"]["type"].endswith(("Figure", "Axes"))
    return [each for each in drawn if (is_figure and len(drawn) == 1 if each.names is None else name in each.names)]


def context(request: PageRequest) -> PageData:
    names = request.ws.windows()
    name = request.name("window") or next(iter(names), None)
    shown = {"names": names, "name": name, "branches": request.ws.branches()}
    if name is None:
        return shown
    if name not in names:
        raise NotFound(f"There is no window {name!r} on branch {request.ws.branch}.", hint="See the Context page.")
    window, (turns, older) = request.ws.context(name), _turns(request)
    own, items = [turn for turn in turns if turn.facts.window == name], window.items()
    return shown | {
        "budget": window.budget,
        "stance": window.stance.line(),
        "held": items[-_MOST_ITEMS:],
        "unlisted": len(items[:-_MOST_ITEMS]),
        "chart": _chart_of_turns(request, own) if own else None,
        "charged": sum((Counter(turn.facts.charged) for turn in own), Counter[str]()),
        "older": older,
    }


def charts_of_windows(request: PageRequest, run: str) -> dict[str, Chart]:
    """How full each window was at the latest turns of a run."""
    by_window = defaultdict(list)
    for turn in reversed(list(request.store.entries(RENDER, run=run, newest_first=True, limit=_MOST_TURNS))):
        by_window[turn.facts.window + ("" if turn.branch == MAIN else f", on {turn.branch}")].append(turn)
    return {name: _chart_of_turns(request, turns) for name, turns in by_window.items()}


def _turns(request: PageRequest) -> tuple[list[TypedEntry[RenderFacts]], int | None]:
    """The latest renders that the branch has had or inherited, the oldest first, and the `before` of the next page."""
    with request.store.snapshot() as snapshot:
        point = snapshot.point(request.ws.branch)
        rows = list(snapshot.rows(RENDER, before=request.number("before"), newest_first=True, limit=_TURNS_SEARCHED))
        own = [row for row in rows if any(row.branch == name and born < row.seq <= upto for name, born, upto in point)]
        turns = [snapshot.entry(row.seq, RENDER) for row in own[:_MOST_TURNS]]
    older = turns[-1].seq if own[_MOST_TURNS:] else rows[-1].seq if len(rows) == _TURNS_SEARCHED else None
    return turns[::-1], older


def _chart_of_turns(request: PageRequest, turns: Sequence[TypedEntry[RenderFacts]]) -> Chart:
    columns = [ShownColumn(f"#{turn.seq}", turn.facts.tokens, request.url(f"entries/{turn.seq}")) for turn in turns]
    return Chart("Tokens at each turn", "Entry", "Tokens", columns, [turn.facts.budget for turn in turns], "Budget")
