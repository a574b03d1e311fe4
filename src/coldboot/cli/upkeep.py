"""Moving a workspace, and removing things from it."""

import click

import coldboot
from coldboot.base.text import counted, size
from coldboot.cli.common import Invocation, command, confirm, option, progress, warn
from coldboot.workspace.internals import internals

_MOST_ENTRIES_LISTED = 30


@command("export")
@click.argument("file")
@option("--files", "Also export the recorded bytes of files, ignored ones such as .env included.")
@option("--conversations", "Also export coding clients' conversations, and the rules that are local.")
def export(cli: Invocation, file: str, files: bool, conversations: bool) -> None:
    """Write the workspace to one file.

    Other processes can go on working meanwhile.

    $ coldboot export backup.coldboot
    """
    ws = cli.open()
    with progress("Exporting") as advance:
        done = ws.export(file, files=files, conversations=conversations, progress=advance)
    left_out = [f"Left out: {each}." for each in done.left_out]
    cli.show(done, [f"Exported {counted(done.entries, 'entry', 'entries')} to {file}.", *left_out])


@command("import")
@click.argument("file")
@option("--trust", "Accept its variables and jobs, which can run any code.")
@option("--replace", "Discard the workspace that is here, except for its effects, recorded files and conversations.")
def import_(cli: Invocation, file: str, trust: bool, replace: bool) -> None:
    """Make an export the workspace of this folder.

    All of the file is checked before anything is changed.

    $ coldboot import backup.coldboot --trust
    """
    from coldboot.store.location import Location

    project = cli.here()  # never a parent's, which --replace would discard
    place = Location.of(project) if cli.tenant is None else f"the tenant {cli.tenant!r}"
    with progress("Importing") as advance:
        done = coldboot.import_(file, project, trust=trust, replace=replace, tenant=cli.tenant, progress=advance)
    cli.show(done, f"Imported {counted(done.entries, 'entry', 'entries')} into {place}.")
    warn(f"Effects made elsewhere since {done.exported} are not on record here.")


@command("gc")
@option("--keep-days DAYS", "How far back undo and restore must still reach.", type=float, default=30)
@option("--dry-run", "Say what would be removed, and change nothing.")
def gc(cli: Invocation, keep_days: float, dry_run: bool) -> None:
    """Free the space of old values that no branch uses.

    The journal, notes and effects stay.

    $ coldboot gc --keep-days 7 --dry-run
    """
    ws = cli.open()
    with progress("Collecting"):
        done = ws.gc(keep_days=keep_days, dry_run=dry_run)
    removed = f"{'Would remove' if dry_run else 'Removed'} {counted(done.values, 'old value')} ({size(done.bytes)})."
    kept = f"Keeping {keep_days:g} days: every point from entry {done.restorable_from} on can be restored."
    cli.show(done, [removed, kept])
    if not done.compacted:
        warn("The disk has too little room to compact the store. Free some more, then run gc again.")


@command("erase")
@click.argument("seq", type=int)
def erase(cli: Invocation, seq: int) -> None:
    """Remove an entry's code, output and values, for good.

    Its header and the names of its keys stay. So the journal still verifies, and no effect can run again.

    $ coldboot erase 3
    """
    ws = cli.open()
    with progress("Erasing"):
        done = ws.journal.erase(seq)
    lines = [f"Erased the content of {_entries(done.entries)}." if done.seq else f"Entry {seq} was erased already."]
    if done.names:
        lines.append(f"It held the values of: {', '.join(done.names)}")
    if done.shared_with:
        lines.append(f"Some of the same bytes stay, for {_entries(done.shared_with)}.")
    if done.read_by:
        lines.append(f"What it wrote was read by {_entries(done.read_by)}, which may hold copies.")
    if done.effects:
        lines.append(f"Its effects keep their own arguments and results, in {_entries(done.effects)}.")
    if internals(ws).store.address:
        lines.append("PostgreSQL keeps the old bytes in its files and its log until it reuses the space.")
    cli.show(done, [*lines, "Exports and backups are not affected."])


def _entries(numbers: list[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MOST_ENTRIES_LISTED]))
    if len(numbers) > _MOST_ENTRIES_LISTED:
        listed += ", ..."
    return f"{'entry' if len(numbers) == 1 else 'entries'} {listed}"


@command("destroy")
@option("--yes", "Do not ask first.")
def destroy(cli: Invocation, yes: bool) -> None:
    """Delete all state and history, effects included.

    Files that people wrote in .coldboot/, such as the config, stay.

    $ coldboot destroy --yes
    """
    from coldboot.workspace import projects

    cli.refuse_tenant()
    where = cli.location()
    everything, place = where.address or where.project / ".coldboot/state", where.address or where.project
    confirm(f"This deletes everything in {everything}, its tenants too, and every effect could run again.", given=yes)
    projects.destroy(where.project)
    cli.show({"destroyed": str(place)}, f"Destroyed the workspace in {place}.")
