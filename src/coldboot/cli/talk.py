"""Conversations, and the rules that people have made."""

from typing import TYPE_CHECKING

import click

from coldboot.base.text import one_line
from coldboot.cli.common import COUNT, USUAL_COUNT, Invocation, command, group, option, say, table, when

if TYPE_CHECKING:
    from coldboot.memory.rules.book import Rule

_id = click.argument("id")


@group("conversations")
def conversations() -> None:
    """List and read coding clients' conversations.

    They stay on this machine. `coldboot recall` searches them, and `coldboot forget` removes one.

    $ coldboot conversations list
    """


@command("list", conversations)
@option("-n --last N", f"Show the latest N. [default: {USUAL_COUNT}, or all with --json]", type=COUNT)
def list_conversations(cli: Invocation, last: int | None) -> None:
    """List the conversations, the newest first.

    $ coldboot conversations list -n 5
    """
    limit = last or (None if cli.json else USUAL_COUNT)
    found = cli.open().conversations.list(last=limit)
    if last is None and len(found) == limit:
        say(f"These are the last {limit}. A higher -n lists more.")
    rows = [(each.id, when(each.at), each.client, each.turns, one_line(each.first_prompt, 70)) for each in found]
    cli.show(found, table([("ID", "AT", "CLIENT", "TURNS", "FIRST PROMPT"), *rows]) if rows else "No conversations.")


@command("show", conversations)
@_id
def show_conversation(cli: Invocation, id: str) -> None:
    """Print a whole turn, or a conversation in short.

    ID is a turn's, as recall prints it, or a conversation's.

    $ coldboot conversations show t12
    """
    found = cli.open().conversations.show(id)
    cli.show(found, found.text)


@group("rules", works_alone=True)
def rules(cli: Invocation) -> None:
    """List the standing rules, and decide on proposed ones.

    Every boot page has the rules. To make one, use `coldboot note --topic rules`, or say "remember" to your agent.

    $ coldboot rules
    """
    click.get_current_context().invoke(list_rules)


@command("list", rules)
def list_rules(cli: Invocation) -> None:
    """List the rules in force, and then the proposals.

    $ coldboot rules list
    """
    found = cli.open().rules.list()
    rows = [(each.id, each.status, one_line(each.text, 4000), _origin(each)) for each in found]
    cli.show(found, table(rows) or "No rules.")


def _origin(rule: "Rule") -> str:
    replaces = f", in place of {rule.replaces}" if rule.replaces else ""
    return f"({one_line(rule.origin)}{replaces})" if rule.origin else ""


@command("accept", rules)
@_id
def accept(cli: Invocation, id: str) -> None:
    """Put a proposed rule in force.

    $ coldboot rules accept 482910375566
    """
    rule = cli.open().rules.accept(id)
    cli.show(rule, f"Rule {rule.id} is in force, and is {rule.status}: {one_line(rule.text, 4000)}")


@command("edit", rules)
@click.argument("id")
@click.argument("text")
def edit_rule(cli: Invocation, id: str, text: str) -> None:
    """Reword a rule that is in force.

    $ coldboot rules edit 482910375 'Never push to main.'
    """
    rule = cli.open().rules.edit(id, text)
    cli.show(rule, f"{rule.id} now reads: {rule.text}")


@command("share", rules)
@_id
def share(cli: Invocation, id: str) -> None:
    """Turn a local rule into a note, which git carries.

    $ coldboot rules share 482910375566
    """
    rule = cli.open().rules.share(id)
    cli.show(rule, f"Rule {rule.id} is shared. With the mirror on, commit .coldboot/history to pass it on.")


@command("drop", rules)
@_id
def drop(cli: Invocation, id: str) -> None:
    """End a rule, or reject a proposed one.

    $ coldboot rules drop 482910375566
    """
    rule = cli.open().rules.drop(id)
    cli.show(rule, f"Dropped {rule.id}: {one_line(rule.text, 200)}")


@command("guard", rules)
@_id
@option("--command COMMAND", "The command to refuse. [default: the one that the rule forbids]")
def guard(cli: Invocation, id: str, command: str | None) -> None:
    """Add a guard that refuses the command which a rule forbids.

    $ coldboot rules guard 482910375566 --command 'pip install'
    """
    added = cli.open().rules.guard(id, command=command)
    cli.show(added, f"Added the guard {added.name!r} to .coldboot/config.toml, which now quotes the rule.")
