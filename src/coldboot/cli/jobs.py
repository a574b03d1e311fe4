"""Work that runs while nobody is there: routines on a schedule, queued jobs, and the worker that runs both."""

from contextlib import redirect_stderr
from io import StringIO
from typing import TYPE_CHECKING, Any

import click

from coldboot.base.text import counted, from_json, inert
from coldboot.cli import environment
from coldboot.cli.common import Invocation, as_json, command, group, list_limit, option, options, say, table, when
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from coldboot.jobs.overview import Job
    from coldboot.jobs.records import RoutineRecord
    from coldboot.workspace.facade import Workspace


def _named_arguments(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    pairs = [each.partition("=") for each in given]
    if not all(name and sign for name, sign, _ in pairs):
        raise click.BadParameter("write it as NAME=VALUE.")
    return {name: from_json(value, f"The argument {name}") for name, _, value in pairs}


# These have the names of the parameters of `ws.jobs.add`.
_work = options(
    click.argument("command", metavar="[-- COMMAND...]", nargs=-1, callback=lambda _, __, words: words or None),
    option("--function MODULE:NAME", "Call this function, with the workspace as its argument."),
    option(
        "--arg NAME=JSON", "Another argument for the function.", name="kwargs", multiple=True, callback=_named_arguments
    ),
    option("--task TEXT", "Have a model do this task, as `coldboot run` does."),
    option("--model NAME", "A model for the task, the cheapest first.", name="models", multiple=True),
    option("--check NAME", "A check from the config that the task has to pass."),
    option("--choff", "Let the task's model use CHOFF, and try branches side by side."),
    option("--queue NAME", "The queue that it waits in.", default="default"),
    option("--timeout SECONDS", "End an attempt that takes longer.", type=float),
    option("--retries N", "Try again this many times after a failure.", type=int, default=0),
)
_queues = option("--queue NAME", "A queue to serve.", name="queues", multiple=True, default=["default"])


def _mention_if_unserved(ws: "Workspace", queue: str) -> None:
    from coldboot.jobs import overview

    if not overview.is_served(internals(ws).store, queue):
        on = "" if queue == "default" else f" --queue {queue}"
        say(f"No worker serves it yet. Start `coldboot worker{on}`, or call `coldboot routine run --due{on}`.")


def _outcome(job: "Job") -> str:
    return f"{job.id} is {job.state}: {job.reason}." if job.reason else f"{job.id} is {job.status}."


# Routines


@group("routine")
def routine() -> None:
    """Run work on a schedule.

    Each time that a routine fires, it makes a job. `coldboot worker` fires routines and runs their jobs, and so does
    `coldboot routine run --due` from cron.

    $ coldboot routine add report --cron '0 7 * * MON-FRI' --zone Europe/Paris -- ./report.sh
    """


@command("add", routine)
@click.argument("name")
@option("--cron LINE", "When it fires. Without this, only `routine run NAME` fires it.")
@option("--zone NAME", "The schedule's time zone.", default="UTC")
@option(
    "--on-missed",
    "Which times to make up, of those at which it could not fire.",
    type=click.Choice(["latest", "all", "skip"]),
    default="latest",
)
@option("--overlap", "Fire even while its last job is unfinished.")
@option("--replace", "Replace a routine of that name.")
@_work
def add_routine(
    cli: Invocation,
    name: str,
    cron: str | None,
    zone: str,
    on_missed: str,
    overlap: bool,
    replace: bool,
    queue: str,
    timeout: float | None,
    retries: int,
    **what: Any,
) -> None:
    """Add a routine: a command, a function or a task for a model.

    It runs in the project's folder. Each of its jobs boots a run of its own, and ends with a handoff.

    $ coldboot routine add report --cron '0 7 * * MON-FRI' --zone Europe/Paris -- ./report.sh
    $ coldboot routine add tidy --cron @daily --function chores:tidy --arg days=30
    """
    from coldboot.jobs import records, routines

    terms = records.checked_terms(queue, timeout, retries)
    wanted = routines.checked_routine(name, terms, line=cron, zone=zone, on_missed=on_missed, overlap=overlap)
    work = records.checked_work(**what)  # after the schedule, whose words pass for a command if it lacks quotes
    ws = cli.open(create=True)
    added = routines.add_routine(internals(ws).session, wanted, work, replacing=replace)
    _show_routine(cli, ws, added)
    if cron:
        _mention_if_unserved(ws, queue)


def _show_routine(cli: Invocation, ws: "Workspace", record: "RoutineRecord") -> None:
    from coldboot.jobs import overview

    shown = overview.routine(internals(ws).store, record)
    cli.show(shown, shown.line)


@command("list", routine)
def list_routines(cli: Invocation) -> None:
    """List routines, with when each fires next and how it last ended.

    $ coldboot routine list
    """
    from coldboot.jobs import overview

    found = overview.routines(internals(cli.open()).store)
    rows = [
        (
            each.name,
            "overdue" if each.overdue else each.status,
            f"{each.cron} ({each.zone})" if each.cron else "-",
            when(each.next),
            each.last.status if each.last else "-",
            each.missed,
            each.what,
        )
        for each in found
    ]
    heads = ("NAME", "STATUS", "SCHEDULE", "NEXT", "LAST", "MISSED", "")
    cli.show(found, table([heads, *rows]) if found else "No routines.")


@command("pause", routine)
@click.argument("name")
def pause_routine(cli: Invocation, name: str) -> None:
    """Stop a routine from firing. A job that it has made goes on.

    $ coldboot routine pause report
    """
    from coldboot.jobs import routines

    ws = cli.open()
    _show_routine(cli, ws, routines.set_status(internals(ws).session, name, "paused"))


@command("resume", routine)
@click.argument("name")
def resume_routine(cli: Invocation, name: str) -> None:
    """Let a paused routine fire again, from its next time on.

    $ coldboot routine resume report
    """
    from coldboot.jobs import routines

    ws = cli.open()
    _show_routine(cli, ws, routines.set_status(internals(ws).session, name, "active"))


@command("remove", routine)
@click.argument("name")
def remove_routine(cli: Invocation, name: str) -> None:
    """Remove a routine. Its jobs stay on record.

    $ coldboot routine remove report
    """
    from coldboot.jobs import routines

    routines.remove_routine(internals(cli.open()).session, name)
    cli.show({"name": name, "status": "removed"}, f"Removed {name}.")


@command("run", routine)
@click.argument("name", required=False)
@option("--due", "Fire every routine that is due, and run every job that is waiting.")
@option("--detach", "Only queue the job for a worker, and print its id.")
@_queues
def run_routine(cli: Invocation, name: str | None, due: bool, detach: bool, queues: tuple[str, ...]) -> int:
    """Fire a routine now and run its job here, with no worker.

    It exits with 1 if a job failed, or is parked to wait for a person.

    $ coldboot routine run report
    $ coldboot routine run --due
    """
    from coldboot.jobs import routines
    from coldboot.jobs.foreground import Foreground

    environment.enter(cli)
    if due == (name is not None) or (due and detach):
        raise click.UsageError("Give a routine's name, or --due by itself.")
    if not due and queues != ("default",):
        raise click.UsageError("--queue goes with --due. A routine fires in its own queue.")
    ws = cli.open()
    if name is not None and detach:
        queued = ws.jobs.get(routines.fire_now(internals(ws).session, name).id)
        cli.show([queued], queued.id)
        _mention_if_unserved(ws, queued.queue)
        return 0
    here = Foreground(internals(ws).session, lambda output: click.echo(inert(output), err=True, nl=False))
    jobs = [ws.jobs.get(id) for id in (here.run_due(list(queues)) if name is None else here.run_now(name))]
    jobs += here.run_tenants(list(queues)) if name is None else []
    cli.show(jobs, list(map(_outcome, jobs)))
    if any(job.status == "parked" for job in jobs):
        say("Hint: See `coldboot effects list`. Once decided, it goes on in a worker or with `routine run --due`.")
    return 0 if all(job.status == "done" for job in jobs) else 1


# Jobs


@group("job")
def job() -> None:
    """Queue work to run once, and follow any job.

    $ coldboot job add -- ./send-invoice 812
    """


@command("add", job)
@option("--id ID", "Its id. Adding the same job under this id again adds nothing.")
@_work
def add_job(cli: Invocation, **given: Any) -> None:
    """Queue a command, a function or a task for a model, and print its id.

    $ coldboot job add --id invoice-812 --function billing:send --arg invoice=812
    """
    ws = cli.open(create=True)
    added = ws.jobs.add(**given)
    cli.show(added, added.id)
    if added.status == "queued":
        _mention_if_unserved(ws, added.queue)


@command("list", job)
@option("--status STATUS", "Only those that are parked, failed, running, retrying, queued, cancelled or done.")
@list_limit
def list_jobs(cli: Invocation, status: str | None, limit: int | None) -> None:
    """List jobs, first those that need a person.

    $ coldboot job list --status parked
    """
    found = cli.listed(cli.open().jobs.list, limit, status=status)
    rows = [(each.id, each.state, when(each.at), "; ".join(filter(None, [each.what, each.reason]))) for each in found]
    cli.show(found, table([("ID", "STATUS", "AT", ""), *rows]) if found else "No jobs.")


@command("show", job)
@click.argument("id")
def show_job(cli: Invocation, id: str) -> None:
    """Show a job, with its result and the end of its output.

    $ coldboot job show invoice-812
    """
    found = cli.open().jobs.get(id)
    lines = [_outcome(found), f"Does: {found.what}", f"Queue: {found.queue}", f"Attempts: {found.attempts}"]
    lines += [f"Waits for: {key}" for key in found.waits_for]
    if found.result is not None:
        lines.append(f"Result: {as_json(found.result)}")
    if found.output:
        lines += ["Output:", found.output.rstrip("\n")]
    cli.show(found, lines)


@command("retry", job)
@click.argument("id", required=False)
@option("--imported", "Queue every job that `coldboot import` has held back.")
def retry(cli: Invocation, id: str | None, imported: bool) -> None:
    """Queue a failed, parked or cancelled job again, in the same run.

    $ coldboot job retry invoice-812
    """
    from coldboot.jobs.jobs import retry_imported, retry_job

    if imported == (id is not None):
        raise click.UsageError("Give a job's id, or --imported by itself.")
    ws = cli.open()
    if id is None:
        queued = retry_imported(internals(ws).session)
        cli.show(list(map(ws.jobs.get, queued)), f"Queued {counted(len(queued), 'job')}.")
    else:
        retry_job(internals(ws).session, id)
        cli.show(ws.jobs.get(id), f"{id} is queued.")


@command("cancel", job)
@click.argument("id")
def cancel(cli: Invocation, id: str) -> None:
    """End a job that is not done, or dismiss one that has failed.

    $ coldboot job cancel invoice-812
    """
    from coldboot.jobs.jobs import cancel_job

    ws = cli.open()
    cancel_job(internals(ws).session, id)
    cli.show(ws.jobs.get(id), f"{id} is cancelled.")


@command("worker")
@_queues
@option("--concurrency N", "How many jobs at once.", type=click.IntRange(1, 256), default=4)
def worker(cli: Invocation, queues: tuple[str, ...], concurrency: int) -> int:
    """Fire routines and run queued jobs, until it is stopped.

    It logs JSON lines to standard error. After SIGTERM or Ctrl-C it lets its jobs finish. After a second signal it
    puts them back in the queue.

    $ coldboot worker --concurrency 2
    """
    from coldboot.jobs.worker import Worker

    environment.enter(cli)
    with redirect_stderr(StringIO()) as notes:  # they belong in the log, as JSON
        ws = cli.open(create=True)
    return Worker(internals(ws).session, list(queues), concurrency).serve(notes.getvalue().splitlines())
