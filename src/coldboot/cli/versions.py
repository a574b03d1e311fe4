"""Reading the journal, and going back in it: undo, branches and replay."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from coldboot.base.text import counted, one_line, some
from coldboot.cli import environment
from coldboot.cli.common import (
    COUNT,
    Invocation,
    as_json,
    command,
    confirm,
    group,
    option,
    progress,
    sandbox_options,
    sandbox_settings,
    say,
    table,
    when,
)

if TYPE_CHECKING:
    from coldboot.store.journal import Write
    from coldboot.workspace.facade import Rewind

_USUAL_ENTRIES = 50


@command("log")
@option("-n --last N", f"Show the latest N. [default: {_USUAL_ENTRIES}]", type=COUNT)
@option("--since SEQ", "Show all entries after this one.", type=click.IntRange(0))
@option("--kind KIND", "Show only this kind, such as cell or effect.intent.")
def log(cli: Invocation, last: int | None, since: int | None, kind: str | None) -> None:
    """List the journal's latest entries, the oldest first.

    Every write is one entry. Other commands take an entry's number as SEQ.

    $ coldboot log -n 10 --kind cell
    """
    is_usual = last is None and since is None
    entries = cli.open().journal.entries(since=since or 0, kind=kind, last=_USUAL_ENTRIES if is_usual else last)
    if is_usual and len(entries) == _USUAL_ENTRIES and entries[0].seq > 1:
        say(f"These are the last {_USUAL_ENTRIES}. `coldboot log --since 0` lists them all.")
    rows = [(e.seq, when(e.at), e.actor, e.run or "-", e.branch, e.kind, e.summary) for e in entries]
    cli.show(entries, table([("SEQ", "AT", "ACTOR", "RUN", "BRANCH", "KIND", ""), *rows]) if rows else "No entries.")


@command("show")
@click.argument("seq", type=int)
def show(cli: Invocation, seq: int) -> None:
    """Show a whole entry: its code, its output and its writes.

    $ coldboot show 3
    """
    detail = cli.open().journal.show(seq)
    entry = detail.entry
    run = f" in run {entry.run}" if entry.run else ""
    lines = [f"Entry {seq} ({entry.kind}) by {entry.actor}{run} on {entry.branch} at {when(entry.at)}"]
    lines += [entry.summary, f"Hash {entry.hash}"]
    if detail.erased_parts:
        lines.append(f"{counted(detail.erased_parts, 'part')} of it were erased.")
    lines += [f"Effect {each['key']}: {each['status']}" for each in detail.facts.get("effects", ())]
    for name, content in detail.parts.items():
        if name == "calls":  # the rest of each is a pickle
            content = "\n".join(call["name"] for call in content)
        lines += ["", f"[{name}]", content.rstrip("\n") if isinstance(content, str) else as_json(content)]
    if detail.writes:
        lines += ["", "[writes]", *(f"{each.space} {each.key}: {_written(each)}" for each in detail.writes)]
    cli.show(detail, lines)


def _written(write: "Write") -> str:
    from coldboot.runtime.host.records import AMBIENT, CLASSES, IMPORTS, VARIABLES

    if write.deleted:
        return "deleted"
    if write.origin:
        return f"as in entry {write.origin}"
    if write.space in (VARIABLES.name, CLASSES.name) and write.value:
        return str(write.value["about"].get("summary", "defined"))
    if write.space in (AMBIENT.name, IMPORTS.name):  # the environment may hold secrets
        return "set"
    return one_line(as_json(write.value), 400)


@command("diff")
@click.argument("a")
@click.argument("b", required=False)
def diff(cli: Invocation, a: str, b: str | None) -> None:
    """Show how the state differs between two points.

    A and B are each an entry's number, a branch, a run's id, or a time. Given only an entry or a run, it shows what
    that changed by itself.

    $ coldboot diff 3 main
    $ coldboot diff 2026-05-01 main
    """
    found = cli.open().diff(a, b)
    if not cli.json:
        say("From {} to {}:".format(*found.sides))
    cli.show(found, found.text)


@command("undo")
def undo(cli: Invocation) -> None:
    """Take back your latest change of state.

    Repeat it to go further back. State is variables, keys, tables and windows. A cell's files go back with it.
    Notes and effects stay.

    $ coldboot undo
    """
    done = cli.open().undo()
    cli.show(done, _rewound(f"Undid entry {done.target}", done))


@command("restore")
@click.argument("seq", type=int)
def restore(cli: Invocation, seq: int) -> None:
    """Set all of the state to what it was after an entry.

    This can be undone. Files stay as they are: `coldboot files restore` is for those.

    $ coldboot restore 3
    """
    done = cli.open().restore(seq)
    cli.show(done, _rewound(f"Restored the state after entry {seq}", done))


def _rewound(what: str, done: "Rewind") -> list[str]:
    lines = [f"{what}, in entry {done.seq}: {one_line(', '.join(done.names), 400) or 'no names changed'}"]
    lines += [f"Its files went back too: {some(done.files, 10)}"] if done.files else []
    lines += [f"{some([path])} is left as it is, since {why}." for path, why in list(done.files_kept.items())[:20]]
    return lines + [f"Effect {each.key} is {each.status}, and is not undone." for each in done.effects]


@group("branch")
def branch() -> None:
    """List, fork, merge and drop branches of the state.

    These are coldboot's own branches, and not git's.

    $ coldboot branch fork trial
    $ coldboot --branch trial exec -c 'rate = 0.2'
    $ coldboot branch merge trial
    """


@command("list", branch)
def list_branches(cli: Invocation) -> None:
    """List the branches.

    $ coldboot branch list
    """
    ws = cli.open()
    found, rows = ws.branches(), []
    for each in found:
        origin = f"from {each.parent} at entry {each.forked_at}" if each.parent else ""
        rows.append(("*" if each.name == ws.branch else "", each.name, origin))
    cli.show(found, table(rows))


@command("fork", branch)
@click.argument("name")
@option("--at SEQ", "Start from the state after this entry.", type=int)
def fork_branch(cli: Invocation, name: str, at: int | None) -> None:
    """Start a branch from the current one. No data is copied.

    $ coldboot branch fork trial --at 3
    """
    with cli.open(create=True).fork(name, at=at) as other:
        made = next(each for each in other.branches() if each.name == name)
    cli.show(made, f"Forked {name} from {made.parent} at entry {made.forked_at}. Use it with --branch.")


@command("merge", branch)
@click.argument("name")
@option("--prefer", "Which side wins if both changed a name. Theirs is NAME.", type=click.Choice(["ours", "theirs"]))
def merge_branch(cli: Invocation, name: str, prefer: str | None) -> None:
    """Take another branch's changes into the current one.

    $ coldboot branch merge trial --prefer theirs
    """
    done = cli.open().merge(name, prefer=prefer)
    lines = [f"Merged {name} in entry {done.seq}: {', '.join(done.names) or 'no names changed'}"]
    if done.conflicts:
        lines.append(f"Both had changed {', '.join(done.conflicts)}; kept {prefer}.")
    cli.show(done, lines if done.seq else f"{name} has nothing new.")


@command("drop", branch)
@click.argument("name")
def drop_branch(cli: Invocation, name: str) -> None:
    """Remove a branch. Its entries and effects stay on record.

    $ coldboot branch drop trial
    """
    cli.open().drop(name)
    cli.show({"dropped": name}, f"Dropped {name}.")


@command("replay")
@click.argument("run_id", metavar="RUN")
@option("--timeout SECONDS", "The time limit for each cell.", type=float)
@option("--yes", "Do not ask first.")
@sandbox_options
def replay(cli: Invocation, run_id: str, timeout: float | None, yes: bool, **sandbox: Any) -> int:
    """Run a run's cells again, and report any difference.

    It works on a scratch branch. Effects return their recorded results, and are not sent. A cell that ran in a
    sandbox runs in one again. It exits with 1 if any cell comes out differently.

    $ coldboot replay r1a2b3c4d5e6f --yes
    """
    environment.enter(cli)
    ws = cli.open(**sandbox_settings(cli, **sandbox))
    confirm("A replay repeats whatever the cells did to files and the network outside effects.", given=yes)
    sys.path.append(os.getcwd())
    with progress("Replaying") as advance:
        done = ws.replay(run_id, confirm=True, timeout=timeout, progress=advance)
    lines = [f"Entry {each.seq}: {difference}" for each in done.divergences for difference in each.differences]
    verdict = "all came out the same" if done.ok else f"{len(done.divergences)} came out differently"
    cli.show(done, [*lines, f"Replayed {counted(done.cells, 'cell')}: {verdict}."])
    return 0 if done.ok else 1
