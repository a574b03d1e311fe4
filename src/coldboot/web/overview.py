"""The first page: what needs a person, then what has happened."""

from bisect import bisect_left
from datetime import datetime, timedelta
from typing import NamedTuple

from coldboot.base.errors import NotFound
from coldboot.base.text import span
from coldboot.effects.model import DONE
from coldboot.effects.register import OUTCOMES
from coldboot.files import kinds as file_kinds
from coldboot.inbox.leads import Lead
from coldboot.project import turns
from coldboot.project.inbox_item import InboxItem
from coldboot.runtime.host.cell_entries import CELL
from coldboot.store.model import Entry
from coldboot.store.queries import Snapshot
from coldboot.store.runs import CLOSED, RUN_START
from coldboot.web import frame
from coldboot.web.effects import DecisionCard, card_of
from coldboot.web.figures import latest_figures
from coldboot.web.rendering import Chart, ShownColumn, clock
from coldboot.web.request import PageData, PageRequest
from coldboot.web.work import runs_begun_in

_ITEMS_ON_A_PAGE, _MOST_RUNS, _RUNS_SEARCHED = 25, 4, 10


class ShownItem(NamedTuple):
    item: InboxItem
    link: str | None
    card: DecisionCard | None  # if it is an effect's


def overview(request: PageRequest) -> PageData:
    leads, start = frame.leads(request), request.number("start") or 0
    start = start if start < len(leads) else 0
    last = next(iter(request.entries(limit=1)), None)
    starts = [row.seq for row in request.store.rows(RUN_START, newest_first=True, limit=_RUNS_SEARCHED)]
    runs = runs_begun_in(request, starts)
    ended = next((run for run in runs if run.status == CLOSED), None)
    return {
        "waiting": len(leads),
        "things": [
            found for each in leads[start : start + _ITEMS_ON_A_PAGE] if (found := request.sound(_shown, request, each))
        ],
        "start": start,
        "more": start + _ITEMS_ON_A_PAGE if leads[start + _ITEMS_ON_A_PAGE :] else None,
        "last": last,
        "activity": request.sound(_activity, request, last) if last and last.hash else None,
        "runs": runs[:_MOST_RUNS],
        "handoff": request.sound(request.ws.runs.show, ended.id) if ended else None,
        "figures": latest_figures(request, None, cells=50, most=1)[0][:1],
    }


def _shown(request: PageRequest, lead: Lead) -> ShownItem | None:
    item, card = lead.read(), None
    if item.kind in ("doubt", "approval") and item.actions:
        try:
            with request.for_tenant(item.tenant) as ws:
                card = card_of(ws, item.subject)
        except NotFound:  # its tenant has just been erased
            return None
    return ShownItem(item, _link(request, item), card)


def _link(request: PageRequest, item: InboxItem) -> str | None:
    whose = {"tenant": item.tenant} if item.tenant else {}
    if item.kind in ("run", "job"):
        return request.url(item.kind, id=item.subject, **whose)
    if item.kind == "damage":
        return request.url("damage", **whose)
    if item.kind in ("firings", "routine", "queue", "worker"):
        return request.url("routines", **whose)
    return request.url(f"entries/{item.seq}", **whose) if item.seq else None


# What has happened

_COLUMNS, _FEWEST_COLUMNS = 24, 8
_COLUMN_SECONDS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600)
_TALLIES: dict[str, str] = {
    "Runs": RUN_START,
    "Prompts": turns.PROMPT,
    "Changes of files": file_kinds.CHANGE,
    "Cells": CELL,
    "Effects done": OUTCOMES[DONE],
    "Tasks done": "task.done",
}
_MOST_TALLIED = 1000


def _activity(request: PageRequest, last: Entry) -> PageData:
    """A chart of up to a day of entries, which ends with the last one.

    A column's height is the difference of two entry numbers, and bisection finds those, so no entries are counted.
    """
    with request.store.snapshot() as snapshot:
        age = (last.at - snapshot.entry(1).at).total_seconds()
        width = next((each for each in _COLUMN_SECONDS if age < each * (_COLUMNS - 1)), _COLUMN_SECONDS[-1])
        start = last.at + timedelta(seconds=width - last.at.timestamp() % width)
        columns: list[ShownColumn] = []
        first = last.seq + 1  # of the columns so far, which go back in time
        while len(columns) < (_COLUMNS if first > 1 else _FEWEST_COLUMNS):
            start, beyond = start - timedelta(seconds=width), first
            first = _first_since(snapshot, start, beyond)
            label = clock(start, "%H:%M" if width >= 60 else "%H:%M:%S")
            columns.append(ShownColumn(label, beyond - first, request.url("timeline", before=beyond)))
        return {
            "since": snapshot.entry(min(first, last.seq)).at,
            "chart": Chart(f"Entries per {span(width).removeprefix('1 ')}", "From", "Entries", columns[::-1]),
            "counts": [
                (label, tally, kind) for label, kind in _TALLIES.items() if (tally := _tally(snapshot, kind, first))
            ],
        }


def _first_since(snapshot: Snapshot, moment: datetime, beyond: int) -> int:
    """The first entry at or after a moment, among those before `beyond`. If there is none, `beyond`."""
    if beyond == 1 or snapshot.entry(beyond - 1).at < moment:
        return beyond
    return bisect_left(range(beyond), moment, lo=1, key=lambda seq: snapshot.entry(seq).at)


def _tally(snapshot: Snapshot, kind: str, first: int) -> str:
    count = len(list(snapshot.rows(kind, after=first - 1, limit=_MOST_TALLIED)))
    return f"{count:,}+" if count == _MOST_TALLIED else f"{count:,}" if count else ""
