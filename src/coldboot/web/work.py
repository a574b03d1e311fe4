"""The pages of how work is going: runs and their transcripts, trends, tasks, routines and jobs."""

from itertools import islice

from coldboot.agent import routing
from coldboot.agent import transcript as transcripts
from coldboot.context.runs import RunSummary
from coldboot.context.work import BOOT
from coldboot.jobs import records
from coldboot.jobs.overview import overview, shown
from coldboot.project.changes import Inspection
from coldboot.project.habits import HABITS
from coldboot.project.status import StatusParts
from coldboot.project.tasks import DONE, DROPPED, UNVERIFIED, Board
from coldboot.store.kinds import QUOTED
from coldboot.store.model import JOBS, RUNS
from coldboot.store.runs import RUN_START
from coldboot.web import conversations
from coldboot.web.journal import timeline_rows
from coldboot.web.rendering import Chart, ShownColumn, dollars
from coldboot.web.request import PageData, PageRequest
from coldboot.web.state import charts_of_windows

_RUNS_ON_A_PAGE = 25
_MOST_ENTRIES, _MOST_BOOTS, _MOST_AGENT_TASKS, _MOST_STEPS = 15, 10, 20, 50  # of one run
_MOST_CHARTED, _MOST_UNDER_THE_CHARTS = 40, 10
_MOST_UNFINISHED, _MOST_FINISHED, _MOST_QUEUED = 100, 20, 25


def runs(request: PageRequest) -> PageData:
    before = request.number("before")
    starts = [
        row.seq for row in request.store.rows(RUN_START, before=before, newest_first=True, limit=_RUNS_ON_A_PAGE + 1)
    ]
    older = starts[_RUNS_ON_A_PAGE - 1] if starts[_RUNS_ON_A_PAGE:] else None
    return {"runs": runs_begun_in(request, starts[:_RUNS_ON_A_PAGE]), "older": older, "is_paged": before is not None}


def runs_begun_in(request: PageRequest, starts: list[int]) -> list[RunSummary]:
    found = (request.sound(request.ws.runs.began, before=seq + 1, limit=1) or {} for seq in starts)
    return [run for each in found for run in each.values()]


def run(request: PageRequest) -> PageData:
    """What a run was given, what it says that it did, and what the journal saw."""
    store, detail = request.store, request.ws.runs.show(request.needed_name("id"))
    latest = request.entries(run=detail.id, limit=_MOST_ENTRIES)
    tasks = islice(transcripts.tasks(store, run=detail.id, newest_first=True), _MOST_AGENT_TASKS)
    return {
        "run": detail,
        "rows": timeline_rows(store, latest),
        "talk": request.sound(conversations.talk, request, detail.id, 0),
        "boots": list(store.rows(BOOT, run=detail.id, newest_first=True, limit=_MOST_BOOTS)),
        "tasks": request.sound(lambda: list(tasks)),
        "boot_text": request.sound(store.content, detail.boot, QUOTED) if detail.boot else None,
        "windows": request.sound(charts_of_windows, request, detail.id),
        "is_job": bool(store.version(JOBS, detail.id)),
    }


def transcript(request: PageRequest) -> PageData:
    return {"job": transcripts.read(request.store, request.needed_name("id")), "most_steps": _MOST_STEPS}


def trends(request: PageRequest) -> PageData:
    """The habits of the latest runs, and what the latest tasks of the agent cost."""
    latest = list(islice(transcripts.tasks(request.store, newest_first=True), _MOST_CHARTED))

    def column(task: transcripts.AgentTask, value: float) -> ShownColumn:
        return ShownColumn(f"#{task.entry.seq}", value, request.url("transcript", id=task.id))

    costs = [column(task, task.cost) for task in reversed(latest) if task.cost is not None]
    tokens = [column(task, task.tokens) for task in reversed(latest)]
    title = "Cost of each task" if len(costs) == len(latest) else "Cost of each task with a known price"
    charts = [
        Chart(title, "Task", "Cost", costs, spell=dollars),
        Chart("Tokens of each task", "Task", "Tokens", tokens),
    ]
    return {
        "habits": request.ws.habits(),
        "meanings": HABITS,
        "routing": routing.report(request.ws, last=_MOST_CHARTED),
        "charts": [chart for chart in charts if chart.columns],
        "tasks": latest[:_MOST_UNDER_THE_CHARTS],
    }


def tasks(request: PageRequest) -> PageData:
    """The project's tasks with their evidence, its checks and its guards."""
    status, board = StatusParts(Inspection(request.session)), Board(request.session)
    finished = [task for each in (DONE, UNVERIFIED, DROPPED) for task in board.with_status(each, _MOST_FINISHED)]
    unfinished, health = board.unfinished(_MOST_UNFINISHED), status.guards()
    return {
        "unfinished": unfinished,
        "has_more": len(unfinished) >= _MOST_UNFINISHED,
        "finished": sorted(finished, key=lambda task: -task.seq)[:_MOST_FINISHED],
        "checks": {each.name: each for each in status.checks},
        "tree": status.tree_line(5),
        "health": health,
        "guards": request.ws.guards.list(),
        "warnings": list(dict.fromkeys([*health.warnings, *status.problems])),
    }


def routines(request: PageRequest) -> PageData:
    fleet = overview(request.store)
    queued = [shown(request.store, each) for each in records.jobs(request.store, records.QUEUED, _MOST_QUEUED)]
    versions = {
        each.name: routine_version(each) for each in records.routines(request.store, records.ACTIVE, records.PAUSED)
    }
    jobs = [*fleet.parked, *fleet.failed[:_MOST_QUEUED], *fleet.retrying, *fleet.running, *queued]
    return {
        "fleet": fleet,
        "jobs": jobs,
        "versions": versions,
        "has_more": max(len(queued), len(fleet.failed)) >= _MOST_QUEUED,
    }


def routine_version(routine: records.RoutineRecord) -> str:
    """It does not change with a firing."""
    return f"{routine.status} {routine.work_in}"


def job(request: PageRequest) -> PageData:
    found = request.ws.jobs.get(request.needed_name("id"))
    steps, older = request.versions(JOBS, found.id)
    return {"job": found, "steps": steps, "older": older, "has_run": bool(request.store.version(RUNS, found.id))}
