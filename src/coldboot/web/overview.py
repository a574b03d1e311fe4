"""The first page: what needs a person, then what has happened."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from coldboot.base.text import counted, one_line, span
from coldboot.context.soul import waiting_proposals
from coldboot.context.work import job_at, job_entry
from coldboot.effects.model import DONE
from coldboot.effects.register import OUTCOMES
from coldboot.jobs import overview as jobs
from coldboot.project.changes import Inspection
from coldboot.project.checks import FAILING, NEVER_RUN, PASSING, check_command
from coldboot.project.status import StatusParts
from coldboot.project.unfinished import ending
from coldboot.runtime.host.cell_entries import CELL
from coldboot.seals.audit import SealState
from coldboot.store.model import Entry
from coldboot.store.queries import Snapshot
from coldboot.store.runs import CLOSED, DIED, RUN_START
from coldboot.web.decisions import all_cards
from coldboot.web.journal import latest_figures
from coldboot.web.rendering import Chart, ShownColumn, clock
from coldboot.web.request import PageData, PageRequest
from coldboot.web.work import guard_warnings, seal_state
from coldboot.workspace.internals import internals

_MOST_CARDS, _MOST_RUNS, _MOST_JOBS = 10, 4, 5
_RUNS_SEARCHED, _SEALS_CHECKED = 10, 5


def overview(request: PageRequest) -> PageData:
    undecided = all_cards(request, _MOST_CARDS + 1)
    last, runs = request.store.last(), request.ws.runs.began(before=None, limit=_RUNS_SEARCHED).values()
    ended = next((run for run in runs if run.status == CLOSED), None)
    seals = seal_state(request, _SEALS_CHECKED)
    return {
        "effects": [card for found in undecided for card in found[:_MOST_CARDS]],
        "has_more": any(len(found) > _MOST_CARDS for found in undecided),
        "proposals": waiting_proposals(request.store),
        "concerns": _concerns(request, seals),
        "last": last,
        "activity": _activity(request, last) if last else None,
        "runs": list(runs)[:_MOST_RUNS],
        "handoff": request.ws.runs.show(ended.id) if ended else None,
        "seals": seals,
        "figures": latest_figures(request, None, cells=50, most=1)[0][:1],
    }


# What needs a person


class Concern(NamedTuple):
    """Something that needs a person, and that no button can settle."""

    tone: str
    icon: str
    title: str
    words: str
    link: str


def _concerns(request: PageRequest, seals: SealState) -> list[Concern]:
    """The worst first."""
    found = [*_about_the_project(request), *_about_jobs(request)]
    if seals.problems:
        link = request.url("seals")
        found.insert(0, Concern("bad", "seals", "The seals cannot be confirmed", seals.problems[0], link))
    return sorted(found, key=lambda each: each.tone != "bad")


def _about_the_project(request: PageRequest) -> Iterator[Concern]:
    status, tasks, effects = StatusParts(Inspection(request.session)), request.url("tasks"), request.url("effects")
    for run in status.runs:
        title = f"A run by {one_line(run.actor, 60)} {ending(run.status)}"
        job = job_at(request.store, job_entry(request.store, run.id))
        words = f"Its job was: {one_line(job, 160)}" if job else f"It is {run.id}."
        tone = "bad" if run.status == DIED else "warn"
        yield Concern(tone, "runs", title, words + run.leavings, request.url("run", id=run.id))
    for check in status.checks:
        title = f"The check {check.name} " + ("has never run" if check.status == NEVER_RUN else f"is {check.status}")
        words = (f"{check.why}. " if check.why else "") + f"Run `{check_command([check.name])}`."
        if check.status == FAILING:
            yield Concern("bad", "tasks", title, words, request.url(f"entries/{check.seq}"))
        elif check.status != PASSING:
            yield Concern("warn", "tasks", title, words, tasks)
    warnings = guard_warnings(status.guards())
    for warning in warnings:
        yield Concern("warn", "alert", "Guards are off", warning, tasks)
    for problem in status.problems.keys() - warnings:
        yield Concern("bad", "alert", "Something could not be read", problem, tasks)
    for warning in internals(request.ws).ledger.warnings():
        yield Concern("bad", "effects", "The ledger needs a person", warning, effects)
    if notice := request.store.notice():
        yield Concern("warn", "effects", "The ledger may be incomplete", notice, effects)


def _about_jobs(request: PageRequest) -> Iterator[Concern]:
    fleet = jobs.overview(request.store)

    def concern(tone: str, title: str, words: str) -> Concern:
        return Concern(tone, "routines", title, one_line(words, 300), request.url("routines"))

    for routine in fleet.routines:
        if routine.overdue:
            yield concern("warn", f"The routine {routine.name} is overdue", "It has waited over five minutes to start.")
    for tone, stopped, of_one, of_many in (
        ("bad", fleet.failed, "failed", "Many jobs are failed"),
        ("warn", fleet.parked, "is parked", "Many jobs are parked"),
    ):
        if len(stopped) > _MOST_JOBS:
            yield concern(tone, of_many, f"The latest: {stopped[0].reason}.")
            continue
        for job in stopped:
            name = f"The routine {job.routine}" if job.routine else f"Job {job.id}"
            yield concern(tone, f"{name} {of_one}", f"{job.reason}.")
    for queue in fleet.queues:
        if queue.queued and not queue.workers:
            words = f"{counted(queue.queued, 'job waits', 'jobs wait')} for `coldboot worker`."
            yield concern("warn", f"No worker serves the queue {queue.name}", words)
    for worker in fleet.workers:
        if worker.status != jobs.ALIVE:
            words = f"It ran on {worker.host}, and has {counted(len(worker.jobs), 'job')}."
            yield concern("warn", f"Worker {worker.id} is {worker.status}", words)


# What has happened

_COLUMNS, _FEWEST_COLUMNS = 24, 8
_COLUMN_SECONDS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600)
_TALLIES: dict[str, str] = {"Runs": RUN_START, "Cells": CELL, "Effects done": OUTCOMES[DONE], "Tasks done": "task.done"}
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
            "counts": [(label, _tally(snapshot, kind, first), kind) for label, kind in _TALLIES.items()],
        }


def _first_since(snapshot: Snapshot, moment: datetime, beyond: int) -> int:
    """The first entry at or after a moment, among those before `beyond`. If there is none, `beyond`."""
    if beyond == 1 or snapshot.entry(beyond - 1).at < moment:
        return beyond
    return bisect_left(range(beyond), moment, lo=1, key=lambda seq: snapshot.entry(seq).at)


def _tally(snapshot: Snapshot, kind: str, first: int) -> str:
    count = len(list(snapshot.rows(kind, after=first - 1, limit=_MOST_TALLIED)))
    return f"{count:,}+" if count == _MOST_TALLIED else f"{count:,}"
