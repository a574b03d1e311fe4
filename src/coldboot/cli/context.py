"""What a model is shown: the soul, skills and context windows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from coldboot.base.errors import NotFound, Refused
from coldboot.base.text import counted, one_line
from coldboot.cli.common import FREE_TEXT, Invocation, command, group, option, or_stdin, say, table

if TYPE_CHECKING:
    from coldboot.context.soul import Growth, SoulReport
    from coldboot.context.window import Window
    from coldboot.context.window.contents import Item

# The soul


@group("soul", works_alone=True)
def soul(cli: Invocation) -> None:
    """Review the agent's identity, or propose an addition.

    The soul is .coldboot/soul.md, the first thing that every run reads. By itself, this reports its length, how fast
    it has grown, and the lines that belong elsewhere.

    $ coldboot soul
    """
    report = cli.open_configured().soul.report()
    cli.show(report, _described(report))


def _described(report: "SoulReport") -> list[str]:
    file = f".coldboot/{report.file}"
    if report.words:
        lines = [f"Length: {_length(report)}", f"Growth: {_growth(report.growth)}"]
        verdict = "stands alone." if report.stands_alone else f"does not stand alone: {'; '.join(report.flaws)}."
        lines += [f"Short form: {verdict}", *(f"  {line}".rstrip() for line in report.short_form.split("\n"))]
        lines.append(f"Operational lines: {len(report.operational) or 'none'}.")
    else:
        lines = [f"No soul is written yet. Say in {file}, outside of comments, who this agent is and why it matters."]
    if not report.is_loaded:
        lines.append(f"Boot does not read {file}: add it to boot.identity in the config.")
    for each in report.operational:
        lines += [f"  Line {each.line} belongs in a {each.belongs}. Run this, then delete it:", f"    {each.command}"]
    for proposal in report.proposals:
        lines += [f"Proposal {proposal.id}, from {proposal.actor}: {proposal.text}", f"  Because: {proposal.reason}"]
        lines.append(f"  coldboot soul accept {proposal.id}, or coldboot soul reject {proposal.id}")
    return lines


def _length(report: "SoulReport") -> str:
    over = f": {report.words - report.limit:,} over the limit" if report.words > report.limit else ""
    return f"{report.words:,} of {counted(report.limit, 'word')}{over} (about {counted(report.tokens, 'token')})."


def _growth(growth: "Growth | None") -> str:
    if growth is None:
        return "unknown until a boot or a commit has seen it."
    if not growth.words:
        return f"none since {growth.since:%Y-%m-%d}."
    remark = " That is fast: additions are meant to be rare." if growth.is_fast else ""
    return f"{growth.words:+,} words since {growth.since:%Y-%m-%d}, or {growth.words_a_week:+g} a week.{remark}"


@command("propose", soul)
@click.argument("text")
@option("--reason TEXT", "What happened that makes these words necessary.", required=True)
def propose(cli: Invocation, text: str, reason: str) -> None:
    """Ask a person to add words to the soul.

    $ coldboot soul propose 'A correction is worth more than a post.' --reason 'Readers thanked us for one.'
    """
    proposal = cli.open(create=True).soul.propose(text, reason=reason)
    cli.show(proposal, f"Proposal {proposal.id} waits for a person: coldboot soul accept {proposal.id}")


@command("accept", soul)
@click.argument("id")
def accept(cli: Invocation, id: str) -> None:
    """Add a proposal's words to the soul. Only a person should do this.

    $ coldboot soul accept p1a2b3c4d
    """
    ws = cli.open()
    proposal = ws.soul.accept(id)
    cli.show(proposal, f"Accepted in entry {proposal.seq}: {proposal.text}")
    if (report := ws.soul.report()).words > report.limit:
        say(f"The soul is now {_length(report)} Take something out.")


@command("reject", soul)
@click.argument("id")
def reject(cli: Invocation, id: str) -> None:
    """Turn a proposal down. The same words cannot be proposed again.

    $ coldboot soul reject p1a2b3c4d
    """
    proposal = cli.open().soul.reject(id)
    cli.show(proposal, f"Rejected in entry {proposal.seq}: {proposal.text}")


# Skills

_NO_SKILLS = "No skills. A skill is a folder with a SKILL.md, in .coldboot/skills/ or .agents/skills/."


@group("skills")
def skills() -> None:
    """List, load and unload Agent Skills.

    $ coldboot skills list
    $ coldboot skills load release-notes
    """


@command("list", skills)
def list_skills(cli: Invocation) -> None:
    """List the project's skills and your own. None of their code is run.

    $ coldboot skills list --json
    """
    from coldboot.context.skill_files import discover

    catalog = discover(cli.project())
    active = cli.open().skills.active() if cli.location().exists() else []
    states = {skill.name: "only if a person asks" for skill in catalog.skills if not skill.for_model}
    states |= {skill.name: "active, changed" if skill.changed else "active" for skill in active}
    known = {skill.name: (skill.folder, skill.description) for skill in active}
    known |= {skill.name: (skill.folder, skill.description) for skill in catalog.skills}
    rows = [
        (name, states.get(name, ""), folder, one_line(about, 70)) for name, (folder, about) in sorted(known.items())
    ]
    cli.show(
        {"skills": catalog.skills, "problems": catalog.problems, "active": [skill.name for skill in active]},
        table([("NAME", "STATE", "FOLDER", "DESCRIPTION"), *rows]) if rows else _NO_SKILLS,
    )
    for problem in catalog.problems:
        say(f"{'Skipped' if problem.skipped else 'Warning'}: {problem.message} {problem.hint}")
    if any(skill.changed for skill in active):
        say("A changed skill stays as it was loaded. `coldboot skills load NAME` takes up the change.")


@command("load", skills)
@click.argument("name")
def load_skill(cli: Invocation, name: str) -> None:
    """Print a skill's instructions, and let cells use what it exports.

    $ coldboot skills load release-notes
    """
    skill = cli.open(create=True).skills.load(name)
    cli.show(skill, skill.text)
    if skill.changed:
        say(f"{skill.folder} no longer has this skill. This is the copy that entry {skill.seq} loaded.")


@command("unload", skills)
@click.argument("name")
def unload_skill(cli: Invocation, name: str) -> None:
    """Take a loaded skill and its exports away.

    $ coldboot skills unload release-notes
    """
    if not cli.open().skills.unload(name):
        raise Refused(f"Skill {name!r} is not active.", hint="`coldboot skills list` shows which are.")
    cli.show({"unloaded": name}, f"Unloaded {name}.")


# Context windows

_LONGEST_ITEM = 16 << 20
_ITEM_KINDS = click.Choice(["user", "assistant", "system", "document", "tool_call", "tool_result"])
_window = option("-w --window NAME", "The window.", name="name", default="main")


@group("context", works_alone=True)
def context(cli: Invocation) -> None:
    """Keep a model's messages within a budget of tokens.

    They are kept in a context window, which outlives its process. By itself, this lists the windows.

    $ coldboot context add 'Find the slow query' --budget 4000
    $ coldboot context show
    """
    click.get_current_context().invoke(list_windows)


@command("list", context)
def list_windows(cli: Invocation) -> None:
    """List the windows, with the tokens that each takes.

    $ coldboot context list
    """
    ws = cli.open()
    found = [
        {"name": each.name, "branch": each.branch, "budget": each.budget, "tokens": _tokens_in(each)}
        for each in map(ws.context, ws.windows())
    ]
    rows = [[each["name"], each["branch"], f"{each['tokens']:,} of {each['budget']:,} tokens"] for each in found]
    cli.show(found, table(rows) or "There are no windows. `coldboot context add TEXT --budget N` makes one.")


def _tokens_in(window: "Window") -> int:
    try:
        return window.render(charge=False).tokens
    except Refused:  # its pins do not fit, which must not hide the other windows
        return sum(each.tokens for each in window.items())


@command("add", context, context_settings=FREE_TEXT)
@click.argument("text")
@_window
@option("--budget TOKENS", "The window's size. It is remembered.", type=int)
@option("--kind", "What kind of message it is.", type=_ITEM_KINDS, default="user")
@option("--tool NAME", "The tool that a tool_call calls.")
@option("--call-id ID", "The id that ties a tool_result to its tool_call.")
@option("--pin/--no-pin", "Never let it leave the window. [default: only for system items]")
@option("--choff/--no-choff", "Act on CHOFF markers in assistant items. It is remembered.")
def add_item(cli: Invocation, text: str, name: str, budget: int | None, choff: bool | None, **fields: Any) -> None:
    """Add an item to a window, and print its id.

    TEXT may be - for standard input. A new window needs --budget.

    $ coldboot context add 'Answer in French.' --kind system --budget 4000
    """
    said = or_stdin(text, _LONGEST_ITEM)
    item = cli.open(create=True).context(name, budget=budget, choff=choff).add(said, **fields)
    cli.show(item, item.id)
    if item.form != "whole":
        say(f"It has {item.tokens:,} tokens, too many for the window. It is stored, and the window points to it.")


@command("show", context)
@_window
@option("--query TEXT", "Bring back the stored items that match this.")
@option("--style API", "For --json: openai, anthropic or gemini.", default="openai")
@option("--charge", "Count this as a turn, as when the window is sent to a model.")
def show_window(cli: Invocation, name: str, query: str | None, style: str, charge: bool) -> None:
    """Print a window as a model would get it.

    $ coldboot context show --json --style anthropic --charge
    """
    shown = cli.open().context(name).render(query, style=style, charge=charge)
    fields = ("system", "messages", "text", "tokens", "left_out") if cli.json else ()
    cli.show({each: getattr(shown, each) for each in fields}, shown.text.rstrip())


@command("items", context)
@_window
@option("--all", "Also those that have left the window.", name="stored")
def list_items(cli: Invocation, name: str, stored: bool) -> None:
    """List a window's items.

    $ coldboot context items --all
    """
    found = cli.open().context(name).items(stored=stored)
    cli.show(found, table([["id", "kind", "form", "tokens", "text"], *map(_item_row, found)]))


def _item_row(item: "Item") -> list[str]:
    marks = [mark for mark, applies in (("pinned", item.pinned), ("stale", item.stale)) if applies]
    return [item.id, item.kind, ", ".join([item.form, *marks]), f"{item.tokens:,}", one_line(item.text, 60)]


@command("costs", context)
@_window
def show_costs(cli: Invocation, name: str) -> None:
    """Show how many tokens each item has cost, over all turns.

    $ coldboot context costs
    """
    window = cli.open().context(name)
    texts, found = {each.id: one_line(each.text, 60) for each in window.items(stored=True)}, window.costs()
    rows = [[each.item, each.turns, f"{each.tokens:,}", texts.get(each.item, "")] for each in found]
    cli.show(found, table([["item", "turns", "tokens", "text"], *rows]))


@command("clear", context)
@_window
def clear_window(cli: Invocation, name: str) -> None:
    """Take all of a window's items away. Its budget stays.

    $ coldboot context clear --window main
    """
    _existing(cli, name).clear()
    cli.show({"name": name}, f"Cleared the window {name!r}. `coldboot undo` brings its items back.")


@command("delete", context)
@click.argument("name")
def delete_window(cli: Invocation, name: str) -> None:
    """Take a window off the branch.

    $ coldboot context delete main
    """
    _existing(cli, name).delete()
    cli.show({"name": name}, f"Deleted the window {name!r}. `coldboot undo` brings it back.")


def _existing(cli: Invocation, name: str) -> "Window":
    if name not in (ws := cli.open()).windows():
        raise NotFound(f"There is no window {name!r} on branch {ws.branch}.", hint="`coldboot context` lists them.")
    return ws.context(name)


def _item_command(verb: str, summary: str, said: Callable[["Item"], str]) -> None:
    """Declare a command that calls the window's method `verb` on one item."""

    @command(verb, context, help=f"{summary}\n\n$ coldboot context {verb} 482910375")
    @click.argument("id")
    @option("-w --window NAME", "The window. [default: the one that has the item]", name="name")
    def act(cli: Invocation, id: str, name: str | None) -> None:
        window = _window_with(cli, id, name)
        getattr(window, verb)(id)
        item = window.get(id)
        cli.show(item, said(item))


def _window_with(cli: Invocation, id: str, name: str | None) -> "Window":
    """The window that has this item. A window's pointer to a stored item gives only the id."""
    ws = cli.open()
    for window in map(ws.context, [name] if name else ws.windows()):
        try:
            window.get(id)
        except NotFound:
            continue
        return window
    raise NotFound(f"There is no item {id!r} on branch {ws.branch}.", hint="`coldboot context items --all` lists them.")


_item_command("get", "Print a whole item, even one that has left its window.", lambda item: item.text)
_item_command("pin", "Keep an item in its window.", lambda item: f"Pinned {item.id}.")
_item_command("unpin", "Let an item leave its window when room is needed.", lambda item: f"Unpinned {item.id}.")
_item_command("promote", "Bring an item back into its window.", lambda item: f"{item.id} is in the window.")
_item_command("demote", "Take an item out of its window. It stays stored.", lambda item: f"{item.id} is stored.")
