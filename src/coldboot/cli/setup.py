"""Setting up a project, and connecting a coding client to it."""

from contextlib import suppress

import click

import coldboot
from coldboot import clients
from coldboot.base import config
from coldboot.base.errors import Error, Refused
from coldboot.base.text import counted
from coldboot.cli import environment
from coldboot.cli.common import FREE_TEXT, Command, Invocation, command, option, progress, say, warn
from coldboot.workspace.internals import internals

_CLIENT = click.Choice(clients.NAMES, case_sensitive=False)
_WHAT_THE_MIRROR_PUBLISHES = (
    "history/ holds the text of notes and handoffs, and the keys and outcomes of effects, with secrets redacted. "
    "Committing it publishes them: anyone who can read the repository can read each key, and test a guess at its "
    "arguments. Keep personal data out of keys, or run `coldboot init --no-mirror`."
)


@command("init")
@option(
    "--mirror/--no-mirror",
    "Copy notes, tasks, handoffs and effects to files that git can track. [default: on in a git repository]",
)
def init(cli: Invocation, mirror: bool | None) -> None:
    """Set up .coldboot/ in this folder.

    It makes the workspace, a config and a soul. It never overwrites a file, and is safe to run again.

    $ coldboot init
    """
    cli.refuse_tenant()
    project = cli.here()  # never a parent's, as with `git init`
    with coldboot.open(project, actor=cli.actor) as ws, progress("Writing history"):
        done = ws.init(mirror=mirror)
    lines = [f"Created {name}" for name in done.created] or [f"{project / '.coldboot'} is set up already."]
    if done.tracked:
        lines.append(f"git will track {', '.join(done.tracked)}. It never tracks .coldboot/state/.")
    if done.mirror:
        lines.append(_WHAT_THE_MIRROR_PUBLISHES)
        if done.backfilled:
            lines.append(f"Wrote {counted(done.backfilled, 'file')} of earlier history.")
    elif done.tracked:
        lines.append("The mirror is off, so history stays on this machine. `coldboot init --mirror` turns it on.")
    else:
        lines.append("This is not a git repository, so there is no mirror. After `git init`, run this again.")
    if done.proposed_check:
        lines.append(f"The tests seem to run with `{done.proposed_check}`. To make that a check: coldboot check add")
    cli.show(done, lines)
    warn(*done.notices)


@command("install")
@click.argument("client", type=_CLIENT, required=False)
@option("--private", "Change nothing that git tracks or shows, for a team that has not chosen coldboot.")
@option("--no-ingest", "Leave this project's earlier conversations out.")
def install_(cli: Invocation, client: str | None, private: bool, no_ingest: bool) -> None:
    """Connect coding clients to this project.

    Without a name, it sets up each client that it finds. It adds the client's hooks, the MCP server and git's
    pre-commit hook. It keeps your other settings, and is safe to run again. It also brings in the conversations that
    clients on this machine have had in this project. Each teammate runs it once, in their own clone.

    $ coldboot install claude
    """
    from coldboot.hooks.install import bring_in_conversations, found_clients, install, refuse_if_beyond
    from coldboot.hooks.private import hide_workspace, show_workspace

    cli.refuse_tenant()
    refuse_if_beyond(cli.project(), cli.here())
    names = [client] if client else found_clients(cli.project())
    (hide_workspace if private else show_workspace)(cli.project())
    project = (ws := cli.open(create=True)).path
    results, lines = [install(project, name, is_private=private) for name in names], []
    if not no_ingest:
        with progress("Reading earlier conversations") as advance:
            bring_in_conversations(internals(ws).session, results[-1], advance)
    for done in results:
        changes = [*(f"Wrote {name}" for name in done.files), *done.notes]
        lines += [*(changes or [f"{clients.named(done.client).title} is set up already."]), f"Next: {done.next_step}"]
    doctor = f"coldboot doctor {client or ''}".strip()
    cli.show(results[0] if client else results, [*lines, f"`{doctor}` checks that it all works."])
    warn(*dict.fromkeys(each for done in results for each in done.warnings))
    if not (project / ".coldboot/config.toml").exists():
        say(f"`coldboot init` adds a config and a soul{'' if private else ', and mirrors the memory into git'}.")


@command("uninstall")
@click.argument("client", type=_CLIENT)
def uninstall_(cli: Invocation, client: str) -> None:
    """Remove what install added. The workspace stays.

    $ coldboot uninstall claude
    """
    from coldboot.hooks.install import uninstall

    cli.refuse_tenant()
    done = uninstall(cli.project(), client)
    lines = [*(f"Took coldboot out of {name}" for name in done.files), *done.notes]
    cli.show(done, lines or f"coldboot was not installed for {clients.named(client).title} here.")
    warn(*done.warnings)


@command("doctor")
@click.argument("client", type=_CLIENT, required=False)
def doctor(cli: Invocation, client: str | None) -> int:
    """Test the installed hooks, and say how to fix any problem.

    Run it in the folder in which you start the client. It exits with 1 if it finds a problem.

    $ coldboot doctor
    """
    from coldboot.hooks.doctor import examine

    cli.refuse_tenant()
    report = examine(cli.project(), cli.here(), client)
    of_clients = {clients.named(name).title: findings for name, findings in report.clients.items()}
    lines = []
    for title, findings in {"Workspace": report.workspace, **of_clients}.items():
        lines.append(title)
        for finding in findings:
            lines.append(f"  {finding.level:8} {finding.text}")
            if finding.fix:
                lines.append(f"{'':11}Fix: {finding.fix}")
    cli.show(report, lines)
    return 0 if report.ok else 1


@command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
def completion(cli: Invocation, shell: str) -> None:
    """Print a shell's script to complete these commands.

    Have the shell's start-up file run it, as with eval "$(coldboot completion bash)".

    $ coldboot completion bash
    """
    from click.shell_completion import get_completion_class

    if (completer := get_completion_class(shell)) is None:
        raise Refused(f"This version of click cannot complete in {shell}.", hint="Upgrade click.")
    script = completer(click.get_current_context().find_root().command, {}, "coldboot", "_COLDBOOT_COMPLETE").source()
    cli.show({"script": script}, script)


@click.command("hook", cls=Command, context_settings=FREE_TEXT)
@click.argument("words", nargs=-1, metavar="CLIENT")
@click.pass_obj
def hook(cli: Invocation, words: tuple[str, ...]) -> int:
    """Answer one event of a coding client. The client runs this.

    It reads the event as JSON on standard input. `coldboot install` sets that up.

    $ coldboot hook claude < event.json
    """
    from coldboot.hooks import entry

    cli.here()
    return entry.main(words)


@command("mcp")
@option("--coding", "Offer only the few tools that a coding client needs, and those that the config's [mcp] adds.")
def mcp(cli: Invocation, coding: bool) -> None:
    """Serve the workspace to an MCP client. The client runs this.

    It speaks on standard input and output. `coldboot install` sets that up.

    $ coldboot -C path/to/project mcp
    """
    from coldboot.mcp.server import serve

    with suppress(Error):  # each call tells of a broken config
        if not coding or "exec" in config.mcp_tools(cli.project()):
            environment.enter(cli)
    serve(cli.here(), branch=cli.branch, actor=cli.actor, run=cli.run, tenant=cli.tenant, is_for_coding=coding)
