"""The command line. Each command parses its arguments, calls the library, and prints.

There is one module for each section of `coldboot --help`. A command imports the library inside its function, so that
`--help` does not load the store.
"""

import io
import os
import sys
import warnings
from difflib import get_close_matches
from importlib import import_module
from typing import NamedTuple, NoReturn

import click

from coldboot.base import system, telemetry
from coldboot.base.errors import BadInput, Error, NotFound
from coldboot.cli.common import Command, CommandGroup, Invocation, shared_options


class Section(NamedTuple):
    """A heading of `coldboot --help`, and the module that has its commands."""

    title: str
    module: str
    names: tuple[str, ...]

    def command(self, name: str) -> Command:
        """Its function has the same name, with `_` for `-`, and a last `_` if that name is taken."""
        found = vars(import_module(f"coldboot.cli.{self.module}"))
        command: Command = found.get(f"{name}_") or found[name.replace("-", "_")]
        return command

    def listed(self) -> list[Command]:
        return [command for command in map(self.command, self.names) if not command.hidden]


SECTIONS = [
    Section("Set up a project", "setup", ("init", "install", "uninstall", "doctor", "completion", "hook", "mcp")),
    Section("Follow the work", "runs", ("boot", "handoff", "status", "inbox", "runs", "habits", "ui")),
    Section("Check and guard the work", "project", ("check", "task", "guard", "propose", "review", "pre-commit")),
    Section(
        "Keep notes and data",
        "memory",
        ("note", "recall", "forget", "notes", "semantic", "kv", "ingest", "query", "tables", "placement"),
    ),
    Section("Remember what was said", "talk", ("conversations", "rules")),
    Section("Choose what a model sees", "context", ("soul", "skills", "context")),
    Section("Run Python", "cells", ("exec", "vars", "why", "derive")),
    Section("Look back and undo", "versions", ("log", "show", "diff", "undo", "restore", "branch", "replay")),
    Section("Take back changes to files", "files", ("files",)),
    Section("Act only once", "effects", ("once", "effects")),
    Section("Serve many users", "tenants", ("tenants",)),
    Section("Have a model do a task", "agent", ("run", "routing", "rewards")),
    Section("Schedule and queue work", "jobs", ("routine", "job", "worker")),
    Section("Prove what happened", "seals", ("verify", "seal", "receipt", "keys", "witness")),
    Section("Back up and clean up", "upkeep", ("export", "import", "gc", "erase", "destroy")),
]


class _Root(CommandGroup):
    """`coldboot` itself. It imports only the section of the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [str(command.name) for section in SECTIONS for command in section.listed()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((section.command(cmd_name) for section in SECTIONS if cmd_name in section.names), None)

    def suggestion(self, ctx: click.Context, typed: str) -> str:
        groups = [each for section in SECTIONS for each in section.listed() if isinstance(each, CommandGroup)]
        meant = [f"{group.name} {typed}" for group in groups if typed in group.commands]
        meant = meant or get_close_matches(typed[:40], self.list_commands(ctx), n=1, cutoff=0.7)
        return f"Did you mean {' or '.join(map(repr, meant))}?" if meant else ""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section in SECTIONS:
            with formatter.section(section.title):
                formatter.write_dl([(f"{command.name:9}", command.summary) for command in section.listed()])


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="coldboot")
@shared_options(hidden=False)
def cli() -> None:
    """Durable, auditable state for agents that forget.

    The options below may come before a command or after it. `coldboot COMMAND --help` explains one command.

    $ coldboot init && coldboot install claude
    $ coldboot exec -c 'total = 40 + 2'
    $ coldboot why total
    """


def main() -> NoReturn:
    """Run the command in `sys.argv`. It exits with 1 if the work failed or was refused, and 2 for a wrong call."""
    _set_up_streams()
    warnings.showwarning = lambda message, *where, **more: click.echo(f"Warning: {message}", err=True)
    telemetry.configure()
    invocation, status = Invocation(), 1
    try:
        status = cli.main(prog_name="coldboot", obj=invocation, standalone_mode=False, windows_expand_args=False) or 0
        sys.stdout.flush()
    except Error as error:
        invocation.show_error(error)
        status = 2 if isinstance(error, BadInput | NotFound) else 1
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort as abort:
        click.echo(f"Error: {str(abort.__cause__ or '') or 'Interrupted.'}", err=True)
        click.echo("Hint: Nothing was half done. `coldboot log` shows what was committed.", err=True)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            invocation.show_error(Error(f"{error}.", hint="`coldboot log` shows what was committed."))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries to flush it again
    sys.exit(status)


def _set_up_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = system.encoding_for(stream.encoding, is_terminal=stream.isatty())
            stream.reconfigure(encoding=encoding, errors="backslashreplace", newline=None if stream.isatty() else "\n")
