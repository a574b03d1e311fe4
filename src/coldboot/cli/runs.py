"""Starting and ending runs, and seeing what they did."""

import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import click

import coldboot
from coldboot.base import libraries, system
from coldboot.base.errors import BadInput
from coldboot.base.text import one_line
from coldboot.cli.common import COUNT, USUAL_COUNT, Invocation, command, group, option, or_stdin, say, table, when

if TYPE_CHECKING:
    from coldboot.context.runs import RunDetail

_LONGEST_TEXT = 1 << 20
_KEPT_THE_HABIT = {True: "yes", False: "NO", None: "-"}


@command("boot")
@click.argument("job", required=False)
@option("--budget TOKENS", "The most that the page may take. [default: the config's, or 2000]", type=int)
def boot(cli: Invocation, job: str | None, budget: int | None) -> None:
    """Start a run, and print what its agent needs to know.

    A run is one life of an agent. The page has the soul, the constraints, what earlier runs left, and then JOB: what
    this run is to do (- for standard input). With --run, it prints that run's page again.

    $ coldboot boot 'Finish the sales report'
    """
    ws = cli.open(create=True)
    is_new = ws.run is None
    page = ws.boot(job and or_stdin(job, _LONGEST_TEXT), budget=budget)
    cli.show(page, page.text.removesuffix("\n"))
    if is_new and not cli.json:
        say(f"This is run {page.run}. `coldboot handoff` closes it; --run {page.run} joins it.")


@command("handoff")
@click.argument("text", required=False)
def handoff(cli: Invocation, text: str | None) -> None:
    """End a run, with a message for the next one.

    Without TEXT (- for standard input), the message is written from the journal. Without --run, it ends the last run
    that you left idle.

    $ coldboot handoff 'Cleaned the data. The chart is still to do.'
    """
    done = cli.open(create=True).handoff(text and or_stdin(text, _LONGEST_TEXT))
    closed = f"Closed run {done.run}" if done.run else "Handed off"
    cli.show(done, [f"{closed} in entry {done.seq}.", f"The journal shows: {done.witnessed}"])
    if done.run and os.environ.get("COLDBOOT_RUN") == done.run:
        say("Before the next boot: unset COLDBOOT_RUN")


@command("status")
def status(cli: Invocation) -> None:
    """Show where the project stands.

    It begins with what needs a person. Then it lists changed files, checks, tasks and jobs, and says whether the guards
    are on. It reads git and the journal, and runs no check.

    $ coldboot status
    """
    found = cli.open().status()
    cli.show(found, found.text)


@group("inbox", works_alone=True)
def inbox(cli: Invocation) -> None:
    """List and dismiss what needs a person. By itself, it lists it.

    $ coldboot inbox
    """
    click.get_current_context().invoke(list_inbox)


@command("list", inbox)
def list_inbox(cli: Invocation) -> None:
    """List what needs a person, in the project and its tenants, each with its id and the end of its output.

    $ coldboot inbox list
    """
    found = cli.open().inbox.list()
    blocks = ["\n    ".join([each.id, each.line, *(each.output or "").splitlines()]) for each in found]
    cli.show(found, "\n\n".join(blocks) or "Nothing needs you.")


@command("dismiss", inbox)
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
def dismiss_item(cli: Invocation, ids: tuple[str, ...]) -> None:
    """Take items off the list until they change. Only a person can.

    A failed job is cancelled by this, and a dead run is closed. For a tenant's item, add --tenant.

    $ coldboot inbox dismiss guards:hooks
    """
    ws = cli.open()
    items = [ws.inbox.dismiss(each) for each in dict.fromkeys(ids)]
    cli.show(items, [f"Dismissed: {each.title}." for each in items])


@group("runs", works_alone=True)
def runs(cli: Invocation) -> None:
    """List, show, compare and dismiss runs.

    By itself, it lists them.

    $ coldboot runs
    """
    click.get_current_context().invoke(list_runs)


@command("list", runs)
@option("-n --limit N", "Show this many.", type=COUNT, default=USUAL_COUNT)
def list_runs(cli: Invocation, limit: int) -> None:
    """List runs, the latest first.

    $ coldboot runs list -n 10
    """
    found = cli.open().runs.list(limit=limit)
    if len(found) == limit:
        say(f"These are the latest {limit}. A higher -n lists more.")
    rows = [
        (run.id, one_line(run.actor), run.status, when(run.began), when(run.ended), one_line(run.job or "", 60))
        for run in found
    ]
    cli.show(found, table([("RUN", "ACTOR", "STATUS", "BEGAN", "ENDED", "JOB"), *rows]) if found else "No runs.")


@command("show", runs)
@click.argument("id", required=False)
@option("--job", "Print only its job.")
def show_run(cli: Invocation, id: str | None, job: bool) -> None:
    """Show a run's job, the files that it booted with, and its handoff.

    Without ID, it shows the current run, or else your latest.

    $ coldboot runs show
    """
    run = cli.open().runs.show(id)
    cli.show(run, (run.job or "") if job else _described(run))


@command("compare", runs)
@click.argument("a")
@click.argument("b")
def compare_runs(cli: Invocation, a: str, b: str) -> None:
    """Compare what two runs were given, did and left.

    $ coldboot runs compare monday tuesday
    """
    both = cli.open().runs.compare(a, b)
    lines = [*_described(both.a), "", *_described(both.b), ""]
    if both.files is not None:
        changed = ", ".join(f"{name} {change}" for name, change in both.files.items())
        lines.append(f"Files that they booted with: {changed or 'the same'}.")
    lines.append(f"State:\n{both.state.text}" if both.state else "State is compared only for runs of this clone.")
    cli.show(both, lines)


def _described(run: "RunDetail") -> list[str]:
    times = [f"{verb} {when(moment)}" for verb, moment in (("began", run.began), ("ended", run.ended)) if moment]
    lines = [f"Run {run.id} by {run.actor}: {', '.join([run.status, *times])}"]
    if run.source:
        lines.append(f"Known from the mirror file {run.source}")
    if run.boot:
        at_commit = f" at commit {run.commit[:10]}" if run.commit else ""
        lines.append(f"Booted on {run.branch}{at_commit} with {run.tokens:,} tokens: coldboot show {run.boot}")
    lines += [f"  {digest}  {name}" for name, digest in run.files.items()]
    lines += [f"  Skipped: {problem}" for problem in run.skipped]
    lines += _quoted("Job:", run.job)
    lines.append(f"{'Reconstructed from the journal' if run.reconstructed else 'The journal shows'}: {run.witnessed}")
    return lines + _quoted("It claims, unverified:", run.claim)


def _quoted(heading: str, text: str | None) -> list[str]:
    return [heading, *(f"> {line}" for line in text.splitlines())] if text else []


@command("dismiss", runs)
@click.argument("id", required=False)
@option("--all", "Dismiss every unfinished run of this worktree.", name="every")
def dismiss_run(cli: Invocation, id: str | None, every: bool) -> None:
    """Stop reporting an unfinished run in boot and status.

    Its entries, files, tasks and effects stay as they are.

    $ coldboot runs dismiss --all
    """
    if every == (id is not None):
        raise BadInput("Give either a run's id or --all.", hint="`coldboot status` shows the unfinished runs.")
    names = cli.open().runs.dismiss(id)
    cli.show({"dismissed": names}, f"Dismissed {', '.join(names)}." if names else "No run is unfinished.")


@command("habits")
@option("-n --runs N", "How many runs to look at. [default: the config's, or 10]", type=int)
def habits(cli: Invocation, runs: int | None) -> None:
    """Show whether the latest runs kept good habits.

    One such habit is to check work before stopping. It also says where the runs drift from the habits that the config
    asks for.

    $ coldboot habits -n 20
    """
    found = cli.open().habits(runs=runs)
    rows = [("RUN", "ACTOR", "BEGAN", *(each.habit.upper() for each in found.trends))]
    for run in found.runs:
        answers = [_KEPT_THE_HABIT[kept] for kept in run.habits.values()]
        rows.append((run.id, one_line(run.actor, 40), when(run.began), *answers))
    cli.show(found, [*table(rows), "", found.text] if found.runs else found.text)


@command("ui")
@option("--port N", "The port to listen on. [default: a free one]", type=click.IntRange(0, 65535), default=0)
@option("--open/--no-open", "Open a browser. [default: only on a desktop]", name="opens")
def ui(cli: Invocation, port: int, opens: bool | None) -> None:
    """Browse what the agent did, and decide what is waiting.

    It listens on this machine only, until Ctrl-C, and prints a link with a secret token. Your decisions are recorded
    under your name, or that of --actor.

    $ coldboot ui
    """
    with libraries.needing("ui"):
        from coldboot.web.server import ViewerServer

    # Not `cli.open`, which would act as the agent whose shell this may be.
    with coldboot.open(cli.project(), actor=cli.actor, branch=cli.branch, tenant=cli.tenant, create=False) as ws:
        server = ViewerServer(ws, port)
        cli.show({"url": server.keys.link()}, server.keys.link())
        sys.stdout.flush()
        say("Whoever has this link can read the workspace and approve effects. Ctrl-C stops the viewer.")
        if _is_at_a_desktop() if opens is None else opens:
            import webbrowser

            threading.Thread(target=webbrowser.open, args=[server.keys.link(once=True)], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve()


def _is_at_a_desktop() -> bool:
    return system.has_screen() and sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ
