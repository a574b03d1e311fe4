"""What happened to the project's files, and taking it back."""

import os
import sys

import click

from coldboot.base.system import ospath
from coldboot.base.text import one_line, some
from coldboot.cli.common import COUNT, Invocation, command, group, option, progress, say, table, when

_USUAL_CHANGES = 30
_paths = click.argument("paths", nargs=-1, metavar="[PATH]...")


def _located(cli: Invocation, path: str) -> str:
    """A path as it was typed starts from the current folder, and not from the project."""
    return ospath.join(cli.here(), path)


@group("files")
def files() -> None:
    """See what changed the project's files, and take it back.

    A coding client's hooks record the files around each call, and a cell records what it writes.

    $ coldboot files log
    $ coldboot files undo
    """


@command("save", files)
@click.argument("words", nargs=-1, metavar="[MESSAGE]")
@option("-m --message TEXT", "The same as MESSAGE.")
def save(cli: Invocation, words: tuple[str, ...], message: str | None) -> None:
    """Record the files as they are now.

    $ coldboot files save 'before the upgrade'
    """
    ws = cli.open(create=True)
    with progress("Recording"):
        seq = ws.files.save(message or " ".join(words) or None)
    cli.show({"seq": seq}, f"The files are on record as of entry {seq}.")
    for line in ws.files.gaps():
        say(line)


@command("log", files)
@click.argument("path", required=False)
@option("-n --last N", f"Show the latest N. [default: {_USUAL_CHANGES}, or all with --json]", type=COUNT)
def log(cli: Invocation, path: str | None, last: int | None) -> None:
    """List the changes of files with their causes, the newest first.

    $ coldboot files log
    """
    limit = last or (None if cli.json else _USUAL_CHANGES)
    found = cli.open().files.log(path and _located(cli, path), last=limit)
    if last is None and len(found) == limit:
        say(f"These are the last {limit}. A higher -n lists more.")
    rows = [(e.seq, when(e.at), one_line(e.actor, 30), one_line(e.cause, 50), some(e.paths, 3)) for e in found]
    cli.show(found, table([("SEQ", "AT", "ACTOR", "CAUSE", "FILES"), *rows]) if rows else "No changes are on record.")


@command("show", files)
@click.argument("seq", type=int)
@click.argument("path")
def show(cli: Invocation, seq: int, path: str) -> None:
    """Print a file as it was after an entry.

    $ coldboot files show 3 app.py
    """
    content = cli.open().files.read(_located(cli, path), at=seq)
    if cli.json or sys.stdout.isatty():
        cli.show({"seq": seq, "path": path, "text": content}, content.decode(errors="backslashreplace").rstrip("\n"))
    else:  # byte for byte
        sys.stdout.buffer.write(content)


@command("diff", files)
@click.argument("a", type=int)
@click.argument("b", type=int, required=False)
@option("--path PATH", "Compare only this file or folder.", name="paths", multiple=True)
def diff(cli: Invocation, a: int, b: int | None, paths: tuple[str, ...]) -> None:
    """Show how the files differ between two entries, or since one.

    $ coldboot files diff 3
    """
    found = cli.open().files.diff(a, b, paths=[_located(cli, each) for each in paths])
    cli.show(found, found.text.rstrip("\n") or "No file differs.")


@command("undo", files)
@click.argument("seq", type=int, required=False)
@_paths
@option("--dry-run", "Only say what would change.")
def undo(cli: Invocation, seq: int | None, paths: tuple[str, ...], dry_run: bool) -> None:
    """Take back one change of files, and keep the later ones.

    Without SEQ, it is the latest that an agent or a cell made. With paths, only those are taken back.

    $ coldboot files undo
    """
    ws = cli.open()
    with progress("Undoing"):
        done = ws.files.undo(seq, paths=[_located(cli, each) for each in paths], dry_run=dry_run)
    cli.show(done, done.text)


@command("restore", files)
@click.argument("seq", type=int)
@_paths
@option("--dry-run", "Say what would change, and change nothing.")
def restore(cli: Invocation, seq: int, paths: tuple[str, ...], dry_run: bool) -> None:
    """Put files back as they were after an entry.

    Without paths, it is the whole work tree. What it displaces is recorded first, so this can be undone.

    $ coldboot files restore 3 app.py
    """
    ws = cli.open()
    with progress("Restoring"):
        done = ws.files.restore(seq, paths=[_located(cli, each) for each in paths], dry_run=dry_run)
    cli.show(done, done.text)


@command("why", files)
@click.argument("place", metavar="PATH[:LINE]")
def why(cli: Invocation, place: str) -> None:
    """Say which call and prompt wrote a line, or last wrote a file.

    $ coldboot files why app.py:1
    """
    path, _, line = place.rpartition(":")
    has_line = bool(path) and line.isdecimal() and len(line) < 19 and not os.path.lexists(_located(cli, place))
    found = cli.open().files.why(_located(cli, path if has_line else place), int(line) if has_line else None)
    cli.show(found, found.told(place))
