"""What a boot page quotes of conversations and rules. What only this machine has is `Local`, and is not journaled."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from coldboot.base.errors import StoreError
from coldboot.base.text import one_line
from coldboot.context.page import Block, Local, Need, Rank, Sources, brief, command, lines
from coldboot.memory.conversations.participant import ConversationRecord
from coldboot.project import turns
from coldboot.project.unfinished import DISMISSED, UNFINISHED
from coldboot.store.model import NOTES
from coldboot.store.session import Session

if TYPE_CHECKING:
    from coldboot.memory.conversations.record import Record
    from coldboot.memory.rules.book import Rule

_RECENT, _PROPOSALS, _COMMANDS, _LOOK_BACK = 5, 5, 4, 30
# In characters:
_LONGEST_QUOTE, _LONGEST_PLAN, _LONGEST_COMMAND, _LONGEST_GIST = 400, 700, 160, 130
_LONGEST_RULE = 4000


def _has_record(sources: Sources) -> bool:
    return sources.sees_conversations and ConversationRecord.of(sources.session).exists


# Rules


def rules(sources: Sources) -> list[Block]:
    """Those in force, and the proposals."""
    found = _all_rules(sources)
    in_force = (_as_said(sources, each, f"- {one_line(each.text, _LONGEST_RULE)}") for each in found[0])
    waiting = (_as_said(sources, e, f"> {brief(e.text, 200)} ({e.id}, {brief(e.origin, 80)})") for e in found[1])
    heading = "Proposed as rules, and not in force until a person accepts them:"
    return [
        Block(
            "rules", "The user's standing rules:", "coldboot rules", lines(in_force), Need.REQUIRED, Rank.CONSTRAINTS
        ),
        Block("proposed rules", heading, "coldboot rules", lines(waiting), rank=Rank.RECALL),
    ]


def _all_rules(sources: Sources) -> "tuple[list[Rule], list[Rule]]":
    from coldboot.memory.notes.rules import PROPOSALS

    store = sources.store
    if not (_has_record(sources) or store.last_versions(NOTES, 1) or store.last_versions(PROPOSALS.space, 1)):
        return [], []
    from coldboot.memory.rules import book

    if not sources.sees_conversations:
        return book.shared(store), []
    typed = []
    with suppress(StoreError):  # `recent` tells of it
        typed = book.local(sources.session)
    proposed = [*book.proposed(store, _PROPOSALS), *(each for each in reversed(typed) if each.status == book.PROPOSED)]
    return [*book.shared(store), *(each for each in typed if each.status == book.LOCAL)], proposed[:_PROPOSALS]


def _as_said(sources: Sources, rule: "Rule", line: str) -> str:
    if rule.seq is None:
        return Local(line)
    sources.quotes.add(rule.seq)
    return line


# Conversations


def exchange(sources: Sources, run: str) -> Iterator[str]:
    """The first prompt is often the task, and the last only a "go on"."""
    session = sources.session
    with suppress(StoreError):
        first, last = turns.first_prompt(session, run), turns.last_prompt(session, run)
        claim = turns.last_claim(session, run)
        when = " before that" if claim and last and claim.seq < last.seq else ""
        said = {
            "It was asked": first or last,
            "Its last prompt": last if first not in (None, last) else None,
            f"Its last message{when}, unverified": claim,
        }
        for label, each in said.items():
            if each and (sources.sees_conversations or not each.is_local):
                sources.quotes.update([] if each.is_local else [each.seq])
                yield (Local if each.is_local else str)(f'{label}: "{brief(each.text, _LONGEST_QUOTE)}"')


def progress(sources: Sources, run: str) -> list[str]:
    """Where a conversation had got to: what was failing, its latest commands, and its plan."""
    if _has_record(sources):
        with suppress(StoreError), ConversationRecord.of(sources.session).opened() as record:
            return list(map(Local, _progress(record, run)))
    return []


def _progress(record: "Record", run: str) -> Iterator[str]:
    from coldboot.clients.steps import Outcome, StepKind

    commands = [row.step for row in record.steps(run, StepKind.COMMAND, _LOOK_BACK)]
    latest = {step.text: step for step in reversed(commands) if step.outcome}
    if failing := next((step for step in commands if step.has_failed and latest[step.text] is step), None):
        status = f" (exit {failing.exit_code})" if failing.exit_code else ""
        yield f"Its last failure: `{brief(failing.text, _LONGEST_COMMAND)}`{status}"
        yield from (f"> {one_line(line, _LONGEST_COMMAND)}" for line in failing.output.splitlines()[-5:])
    endings = {Outcome.NONE: " (never ended)", Outcome.REFUSED: " (refused)"}
    if told := [
        f"`{brief(step.text, _LONGEST_COMMAND)}`{' (failed)' if step.has_failed else endings.get(step.outcome, '')}"
        for step in reversed(commands[:_COMMANDS])
    ]:
        yield f"Its latest commands: {', '.join(told)}"
    for kind, label in {StepKind.TODOS: "Its to-do list", StepKind.PLAN: "Its plan"}.items():
        yield from (f'{label}: "{brief(row.step.text, _LONGEST_PLAN)}"' for row in record.steps(run, kind, 1))
    if last := record.last_turn(run):
        yield f"All of its last turn: {command('conversations', 'show', f't{last}')}"


def recent(sources: Sources, told_of: Collection[str]) -> Block:
    """A line for each of the last few conversations in this worktree."""

    def is_dismissed(run: str) -> bool:
        return (noted := sources.store.version(UNFINISHED, run)) is not None and noted.tag == DISMISSED

    def described() -> Iterator[str]:
        from coldboot.memory.conversations.conversations import summaries

        try:
            with ConversationRecord.of(sources.session).opened() as record:
                found = summaries(record, _RECENT + len(told_of), sources.store.worktree or "")
        except StoreError as error:
            yield f"- {error} {error.hint}"
            return
        for each in [each for each in found if each.id not in told_of and not is_dismissed(each.id)][:_RECENT]:
            ending = f' It ended: "{brief(each.last_message, _LONGEST_GIST)}"' if each.last_message else ""
            yield Local(f'- {each.at:%Y-%m-%d} {each.id}: "{brief(each.first_prompt, _LONGEST_GIST)}"{ending}')

    heading, told = "Recent conversations, as records:", lines(described() if _has_record(sources) else ())
    return Block("recent conversations", heading, "coldboot conversations list", told, rank=Rank.RECALL)


def recalled(sources: Sources, job: str) -> Block:
    """What earlier conversations said of the job."""

    def described() -> Iterator[str]:
        from coldboot.memory.conversations.conversations import Conversations
        from coldboot.memory.notes.recall import Filters

        text = ""
        search = Conversations(sources.session).search(job[:2000], Filters(), sources.count, by_meaning=True)
        with suppress(StoreError), search as found:
            text = found.fill(min(sources.budget // 6, 500))[0] if found and found.is_good else ""
        yield from [Local(text)] if text else []

    told = lines(described() if job and _has_record(sources) else ())
    return Block("recalled conversations", "", "coldboot recall WORDS", told, rank=Rank.RECALL)


def catch_up(session: Session) -> None:
    """Take in what a killed client left, before the page is made."""
    if ConversationRecord.of(session).exists:
        from coldboot.memory.conversations.conversations import Conversations

        with suppress(StoreError), Conversations(session).current():
            pass
