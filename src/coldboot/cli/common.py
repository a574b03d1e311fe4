"""What all commands share: how one is declared, how it finds the workspace, and how it reads and prints."""

import dataclasses
import functools
import inspect
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import coldboot
from coldboot.base import text
from coldboot.base.errors import BadInput, Error, Refused, explained
from coldboot.base.system import ospath

if TYPE_CHECKING:
    from coldboot.store.location import Location
    from coldboot.store.verify import Progress

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = TypeVar("_Item")

COUNT = click.IntRange(1, 1 << 60)
USUAL_COUNT = 100  # of the rows in a list
FREE_TEXT = {"ignore_unknown_options": True}  # for a command whose argument may begin with a dash
_EXAMPLE = "$ "
_QUIET_SECONDS = 0.7
_LONGEST_JSON_INTEGER = 14_000  # bits: Python refuses to print one of over 4,300 digits


@dataclasses.dataclass
class Invocation:
    """One call of the command line, with the options that every command takes."""

    folder: Path | None = None
    branch: str | None = None
    actor: str | None = None
    run: str | None = None
    tenant: str | None = None
    json: bool = False
    began_in: str = "."  # before -C

    def here(self) -> Path:
        """The current folder, after changing to that of -C. Call it before using a path that the user gave."""
        if self.folder is not None:
            self.began_in = os.getcwd()
            os.chdir(self.folder)
            self.folder = None
        return Path.cwd()

    def project(self) -> Path:
        """The nearest folder with a workspace, up to the root of the repository. Failing that, the current one."""
        from coldboot.store.location import find_project

        return find_project(self.here())

    def location(self) -> "Location":
        """Where the project's store is, or would be."""
        from coldboot.store.location import Location

        return Location.of(self.project())

    def open(self, *, create: bool = False, **options: Any) -> "coldboot.Workspace":
        """The workspace, open until the command ends. In a coding client's shell, it joins the conversation's run."""
        from coldboot.hooks import conversation

        where = self.location()
        if self.run is None and self.actor is None and self.tenant is None and not os.environ.get("COLDBOOT_RUN"):
            self.run, self.actor = conversation.of_this_process(ospath.slashed(where.project)) or (None, None)
        create = create and self.branch in (None, "main")
        is_new = create and not where.exists()
        options |= {"actor": self.actor, "branch": self.branch, "run": self.run, "tenant": self.tenant}
        ws = coldboot.open(where.project, create=is_new or (create and self.tenant is not None), **options)
        if is_new:
            say(f"Created a workspace in {where}")
        return click.get_current_context().with_resource(ws)

    def open_configured(self) -> "coldboot.Workspace":
        """For commands that read the config or the soul, which a fresh clone has before it has a store."""
        return self.open(create=(self.project() / ".coldboot").is_dir())

    def refuse_tenant(self) -> None:
        """For a command that acts on the project as a whole."""
        if self.tenant is not None:
            raise click.UsageError("This command is for the project as a whole, so it takes no --tenant.")

    def listed(self, find: Callable[..., list[_Item]], limit: int | None, **where: object) -> list[_Item]:
        """What `find` returns within the `list_limit`, with a remark if there may be more."""
        limit = limit or (None if self.json else USUAL_COUNT)
        found = find(limit=limit, **where)
        if len(found) == limit:
            say(f"These are the first {limit}. A higher -n lists more.")
        return found

    def show(self, result: object, plain: str | Sequence[str]) -> None:
        """Print a result on standard output: its fields with --json, and otherwise the `plain` text or lines."""
        if self.json:
            print(json.dumps(_jsonable(result), indent=2))
        elif plain:
            print(text.inert(plain if isinstance(plain, str) else "\n".join(plain)))

    def show_error(self, error: Error) -> None:
        say(explained(error))
        facts = {name: value for name, value in vars(error).items() if not name.startswith("_")}
        public = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in coldboot.__all__)
        self.show({"error": {"type": public, "message": str(error), **facts}}, "")


# Declaring commands


class Command(click.Command):
    """A command whose docstring is its help: a summary, any more paragraphs, then examples that begin with `$ `."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lines = inspect.cleandoc(self.help or "").splitlines()
        self.examples = [line.removeprefix(_EXAMPLE) for line in lines if line.startswith(_EXAMPLE)]
        self.help = "\n".join(line for line in lines if not line.startswith(_EXAMPLE)).strip()
        self.summary = self.help.partition("\n")[0]

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {example}\n")  # never wrapped, so that it can be pasted


class CommandGroup(Command, click.Group):
    """A command with subcommands, which are listed in the order of their declaration."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(limit=200)) for name, each in self.commands.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and not args[0].startswith("-") and self.get_command(ctx, args[0]) is None:
            ctx.fail(f"No such command {args[0]!r}. {self.suggestion(ctx, args[0])}".strip())
        return super().resolve_command(ctx, args)

    def suggestion(self, ctx: click.Context, typed: str) -> str:
        """What to say to someone who typed a command that does not exist."""
        return f"The commands here are: {', '.join(self.list_commands(ctx))}."


def command(name: str, parent: CommandGroup | None = None, **details: Any) -> Callable[[Callable[..., Any]], Command]:
    """Declare a command. Its function takes the `Invocation` first, and may return an exit status."""

    def declare(function: Callable[..., Any]) -> Command:
        made = click.command(name, cls=Command, **details)(shared_options(hidden=True)(click.pass_obj(function)))
        if parent:
            parent.add_command(made)
        return made

    return declare


def group(name: str, *, works_alone: bool = False) -> Callable[[Callable[..., None]], CommandGroup]:
    """Declare a group. If it `works_alone`, its function is called with the `Invocation` when no subcommand is."""

    def declare(function: Callable[..., None]) -> CommandGroup:
        @functools.wraps(function)
        def start() -> None:
            context = click.get_current_context()
            if context.invoked_subcommand is None:
                function(context.obj)

        return click.group(name, cls=CommandGroup, invoke_without_command=works_alone)(
            shared_options(hidden=True)(start)
        )

    return declare


def option(usage: str, help: str, *, name: str | None = None, **details: Any) -> Callable[[_Function], _Function]:
    """Declare an option as its help shows it, such as `-n --limit N`. With no value and no `type`, it is a switch.

    Args:
        name: the function's parameter, if it is not named like the option.
        details: for `click.option`.
    """
    flags, _, value = usage.rpartition(" ")
    if value.startswith("-"):
        flags, value = usage, ""
    if not value and "type" not in details:
        details |= {"is_flag": True, "default": None if "/" in usage else False}
    if details.get("multiple"):
        words, bracket, default = help.partition(" [default")
        help = f"{words} Repeatable.{bracket}{default}"
    details |= {"help": help, "metavar": value or None, "show_default": bool(details.get("default"))}
    return click.option(*flags.split(), *([name] if name else []), cls=_Option, **details)


class _Option(click.Option):
    def get_help_extra(self, ctx: click.Context) -> "click.types.OptionHelpExtra":
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)  # such as 1<=x<=1152921504606846976
        return extra


def options(*each: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    """Several options as one decorator."""

    def decorate(function: _Function) -> _Function:
        for declare in reversed(each):
            function = declare(function)
        return function

    return decorate


def shared_options(*, hidden: bool) -> Callable[[_Function], _Function]:
    """The fields of `Invocation`. They may come before the command or after it."""

    def remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
        if value is not None and value is not False and not context.resilient_parsing:
            setattr(context.obj, str(parameter.name), value)

    shared = functools.partial(option, expose_value=False, callback=remember, hidden=hidden)
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    return options(
        shared("-C DIR", "Act as if started in this folder.", name="folder", type=folder),
        shared("--branch NAME", "The branch of the state to work on. [default: main]"),
        shared("--actor NAME", "Who is acting. [default: $COLDBOOT_ACTOR, or the user]"),
        shared("--run ID", "The run to join. [default: $COLDBOOT_RUN]"),
        shared("--tenant NAME", "The tenant to work in, in place of the project's own workspace."),
        shared("--json", "Print the result as JSON.", hidden=False),
    )


list_limit = option("-n --limit N", f"Show this many. [default: {USUAL_COUNT}, or all with --json]", type=COUNT)
sandbox_options = options(
    option("--read PATH", "A file or folder that the sandbox may read.", multiple=True),
    option("--write PATH", "A folder that the sandbox may write.", multiple=True),
    option("--trust", "Load any value that a sandbox wrote, even if that runs its code here."),
)


def sandbox_settings(cli: Invocation, *, read: Sequence[str], write: Sequence[str], trust: bool) -> dict[str, Any]:
    """The `sandbox_options`, as `Invocation.open` takes them."""
    here, given = cli.here(), {"read": read, "write": write}
    folders = {key: [here / ospath.expanduser(path) for path in paths] for key, paths in given.items() if paths}
    return {"trust": trust, "sandbox": folders}


# Input


def read_text(name: str, limit: int, *, python: bool = False) -> str:
    """The text of a file, or of standard input for `-`."""
    shown = "Standard input" if name == "-" else name
    try:
        with click.open_file(name, "rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{shown} cannot be read: {error.strerror}.", hint="Check the path.") from None
    if len(content) > limit:
        raise BadInput(f"{shown} is over {limit >> 20} MiB.", hint="Shorten it, or have a cell read it as data.")
    return text.decode(content, shown, python=python)


def or_stdin(argument: str, limit: int) -> str:
    """An argument as it was given, or the text of standard input for `-`."""
    return read_text("-", limit) if argument == "-" else argument


def confirm(warning: str, *, given: bool) -> None:
    """Raises Refused unless --yes was `given`, or a person at a terminal agrees."""
    if not given and not (sys.stdin and sys.stdin.isatty() and click.confirm(f"{warning} Go on?", err=True)):
        raise Refused(f"{warning} Nothing was done.", hint="To go ahead, pass --yes.")


# Output


def say(message: str) -> None:
    """Print on standard error, where all goes that is not the result."""
    click.echo(text.inert(message), err=True)


def warn(*warnings: object) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def when(moment: datetime | None, otherwise: str = "-") -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z" if moment else otherwise


def as_json(value: object) -> str:
    return json.dumps(_jsonable(value), ensure_ascii=False)


def _jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(Decimal(value)) if value.bit_length() > _LONGEST_JSON_INTEGER else value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: _jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if isinstance(value, coldboot.ResultNotStored) else str(value)


@contextmanager
def progress(label: str) -> Iterator["Progress | None"]:
    """On a terminal, a bar that appears once the work has taken a moment. If never advanced, it shows the time."""
    if not sys.stderr.isatty():
        yield None
        return
    import threading

    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn(label), bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeElapsedColumn()
    display = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = display.add_task(label, total=None)
    timer = threading.Timer(_QUIET_SECONDS, display.start)
    timer.start()
    try:
        yield lambda done, total: display.update(task, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()
