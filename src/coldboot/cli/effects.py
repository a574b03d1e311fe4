"""Actions that must not happen twice: running them, and deciding those that need a person."""

import os
import shlex
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from coldboot.base.system import ospath
from coldboot.base.text import counted, from_json, one_line
from coldboot.cli.common import Invocation, as_json, command, group, list_limit, option, options, say, table, warn, when
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from coldboot.effects.model import Effect


def _exit_statuses(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> set[int]:
    numbers = (click.INT(each, parameter, context) for listed in given for each in listed.split(","))
    return {click.IntRange(0, 255).convert(number, parameter, context) for number in numbers}


@command("once")
@click.argument("key")
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
@option(
    "--not-done N,N",
    "Exit statuses that mean that it surely did not happen, so it may run again.",
    multiple=True,
    callback=_exit_statuses,
)
@option("--done N,N", "Exit statuses besides 0 that mean done.", multiple=True, callback=_exit_statuses)
@option(
    "--dedupe-for SECONDS",
    "How long the receiver ignores a repeated key. For that long, a command in doubt may run again.",
    type=float,
)
@option("--approval", "Run it only once a person has approved it, with its script and input.")
def once(cli: Invocation, key: str, argv: tuple[str, ...], **terms: Any) -> int:
    """Run a command, unless it has run under this key before.

    If it has, its output and exit status are printed again. A command that fails or is killed is in doubt: it is not
    run again until a person has resolved it. The command finds the key in $COLDBOOT_EFFECT_KEY.

    This never creates a workspace, since a new one would know of no earlier key.

    $ coldboot once invoice:812 -- ./send-invoice 812
    """
    from coldboot.effects.command import run_once

    def echo(stream: str, piece: bytes) -> None:
        with suppress(OSError):  # a reader that has gone must not leave the effect in doubt
            while piece and not cli.json:
                piece = piece[os.write(1 if stream == "stdout" else 2, piece) :]

    ws = cli.open()
    below = ospath.relpath(os.getcwd(), ws.path)
    result = run_once(ws.effects, key, argv, echo, folder="" if below == os.curdir else below, **terms)
    cli.show(result, "")
    if result.replayed:
        cut = " Only the start of its output was kept." if result.cut else ""
        say(f"{key} was done before, and was not run again.{cut}")
        if result.note:
            say(f"There is no output to show: {result.note}.")
    elif result.status == "failed":
        say(f"{key} was not done (exit status {result.exit_status}), and may be run again.")
    elif result.status == "unknown":
        say(f"Error: {key} ended with exit status {result.exit_status}, so it is in doubt and will not run again.")
        say(
            f"Hint: Check what happened, then run `coldboot effects resolve {shlex.quote(key)} --done` or `--not-done`."
        )
    return result.exit_status or 0


@group("effects")
def effects() -> None:
    """List effects, and decide those that need a person.

    An effect is an action that must not happen twice, such as a payment. The ledger is the record of all of them.

    $ coldboot effects list
    """


@command("list", effects)
@option("--status STATUS", "Only those that are unknown, waiting, pending, approved, denied, failed or done.")
@list_limit
def list_effects(cli: Invocation, status: str | None, limit: int | None) -> None:
    """List effects: first those in doubt, then those that await approval.

    $ coldboot effects list --status unknown
    """
    ws = cli.open()
    found = cli.listed(ws.effects.list, limit, status=status)
    if notice := ws.effects.notice:
        warn(notice)
    rows = [(each.key, each.status, each.seq, when(each.at), described(each, 300)) for each in found]
    cli.show(found, table([("KEY", "STATUS", "ENTRY", "AT", ""), *rows]) if found else "No effects.")


@command("resolve", effects)
@click.argument("key")
@option("--done/--not-done", "Whether it happened. After --not-done it may run again.")
@option("--result JSON", "The result that later callers get.")
def resolve(cli: Invocation, key: str, done: bool | None, result: str | None) -> None:
    """Record how an effect in doubt turned out, once you have checked.

    $ coldboot effects resolve invoice:812 --done --result '{"id": 7}'
    """
    if done is None:
        raise click.UsageError("Give --done or --not-done.")
    value = None if result is None else from_json(result, "The result")
    _show_effect(cli, cli.open().effects.resolve(key, done=done, result=value))


_who_and_why = options(
    option("--by NAME", "Who decided. [default: the actor]"),
    option("--reason TEXT", "Why. The caller is told the reason for a denial."),
)


@command("approve", effects)
@click.argument("key")
@_who_and_why
@option(
    "--set NAME=VALUE",
    "Send this in place of an argument: as it is for text, and else as JSON.",
    name="edits",
    multiple=True,
)
def approve(cli: Invocation, key: str, by: str | None, reason: str | None, edits: tuple[str, ...]) -> None:
    """Let a waiting effect run once, as `effects list` shows it.

    $ coldboot effects approve invoice:812
    $ coldboot effects approve refund:7 --set cents=500 --reason 'Half was used.'
    """
    if not all("=" in each for each in edits):
        raise click.UsageError("Write --set as NAME=VALUE.")
    ws, given = cli.open(), dict(each.split("=", 1) for each in edits)
    effect = internals(ws).ledger.register.get(key)
    shown = effect.arguments if effect else {}
    arguments = {
        name: text if isinstance(shown.get(name), str) else from_json(text, name) for name, text in given.items()
    }
    _show_effect(cli, ws.effects.approve(key, by=by, reason=reason, arguments=arguments))


@command("deny", effects)
@click.argument("key")
@_who_and_why
def deny(cli: Invocation, key: str, by: str | None, reason: str | None) -> None:
    """Refuse a waiting effect, or take back an unused approval.

    $ coldboot effects deny invoice:812 --reason 'It was paid by hand.'
    """
    _show_effect(cli, cli.open().effects.deny(key, by=by, reason=reason))


@command("accept", effects)
@click.argument("key", required=False)
def accept(cli: Invocation, key: str | None) -> None:
    """Allow effects again after the ledger was lost or restored.

    The keys that were lost still block a repeat. With KEY, it instead stops the warning that two clones used that key.

    $ coldboot effects accept
    """
    accepted = cli.open(create=cli.location().had_effects()).effects.accept(key)
    if key is not None:
        said = f"{key} was used by more than one clone. Only `coldboot effects list` will say so now."
    elif accepted is None:
        said = "The ledger has lost nothing, so there was nothing to accept."
    else:
        said = "Effects can be sent again."
        if accepted:
            said += f" What was lost still blocks: {counted(len(accepted), 'effect')}, now in `coldboot effects list`."
    cli.show(accepted or [], said)


def _show_effect(cli: Invocation, effect: "Effect") -> None:
    cli.show(effect, f"{effect.key} is {effect.status}: {described(effect, 4000)}")


def described(effect: "Effect", longest: int) -> str:
    """Its call, with remarks. A call that a person may approve is never cut short."""
    from coldboot.effects.arguments import redacted

    def pairs(values: dict[str, object]) -> str:
        listed = ", ".join(f"{name}={as_json(value)}" for name, value in redacted(values).items())
        return listed if effect.status in ("waiting", "denied") else one_line(listed, longest)

    parts = []
    if effect.function:
        arguments = "..." if effect.source and not effect.arguments else pairs(effect.arguments)
        parts.append(f"{effect.function}({arguments})")
    if effect.captured:
        parts.append(f"reads {pairs(effect.captured)}")
    if effect.note:
        parts.append(effect.note)
    if effect.approved_by:
        parts.append(f"approved by {effect.approved_by}")
    elif effect.status == "denied" and effect.decided_by:
        parts.append(f"denied by {effect.decided_by}")
    if effect.reason:
        parts.append(f"reason: {one_line(effect.reason, longest)}")
    if effect.requested is not None:
        asked = {name: value for name, value in effect.requested.items() if value != effect.arguments.get(name)}
        parts.append(f"asked for with {pairs(asked)}")
    return "; ".join(parts)
