"""The rules in force, and those that wait for a person.

A shared rule is a note, so it travels in git. What a person typed in a conversation stays in the record of
conversations, on this machine, until they share it.
"""

import builtins
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from coldboot.base import secrets
from coldboot.base.errors import BadInput, NotFound, Refused
from coldboot.memory.conversations.participant import ConversationRecord
from coldboot.memory.notes import rules, writer
from coldboot.memory.notes.note import MAX_TEXT_BYTES, Draft, checked_text, is_live, note_at, note_from
from coldboot.memory.proposals import ACCEPTED, REJECTED, WAITING, ProposalFacts
from coldboot.memory.rules import wording
from coldboot.store.kinds import Kind
from coldboot.store.model import NOTES, check_key
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import retried

SHARED, LOCAL, PROPOSED, DROPPED = "shared", "local", "proposed", "dropped"
_FROM_BEFORE = "from a note that may be an agent's"  # release 0.1.0 let anyone write in the topic
_FROM_A_TRANSCRIPT = "from an earlier conversation"
ACCEPT = Kind("rule.accept", ProposalFacts, "A person accepted a proposed rule.", noun="rule accepted")
REJECT = Kind("rule.reject", ProposalFacts, "A person rejected a proposed rule.", noun="rule rejected")


@dataclass(frozen=True)
class Rule:
    id: str
    text: str
    status: str  # shared: it travels in git. local: it stays on this machine. proposed: it is not in force
    author: str
    at: datetime
    seq: int | None  # the entry that holds its words, unless only this machine has them
    origin: str = ""  # of a proposal, such as "from a cell"
    replaces: str | None = None  # the rule that a proposal would change


def shared(store: Store) -> list[Rule]:
    notes = (note_from(each.key, each.value, each.seq) for each in store.tagged(NOTES, rules.RULE) if not each.erased)
    found = [Rule(each.id, each.text, SHARED, each.author, each.at, each.seq) for each in notes]
    return sorted(found, key=lambda rule: (rule.at, rule.seq))


def local(session: Session) -> list[Rule]:
    """What people have typed in conversations here: rules, and from transcripts, proposals. The oldest first."""
    if not (participant := ConversationRecord.of(session)).exists:
        return []
    with participant.opened() as record:
        rows = record.rules(but=DROPPED)
    return [
        Rule(id, text, status, author, datetime.fromtimestamp(at, UTC), None, _FROM_A_TRANSCRIPT * (status == PROPOSED))
        for id, text, status, author, at in rows
    ]


def proposed(store: Store, limit: int | None = None) -> list[Rule]:
    """The journal's latest proposals that wait, the newest first. Show one only as a quotation."""
    with store.snapshot() as snapshot:
        found = [
            Rule(each.id, each.text, PROPOSED, each.actor, each.at, each.seq, each.reason, replaces)
            for each in rules.PROPOSALS.with_status(snapshot, WAITING, limit)
            for replaces in [each.change["id"] if each.change["replaces"] else None]
        ]
        vouched_for = set(snapshot.tagged_keys(NOTES, rules.RULE))
        passages = snapshot.search(NOTES).newest(rules.TOPIC, limit and limit + len(vouched_for))
        for note in (note_at(snapshot, each) for each in passages if each.key not in vouched_for):
            found.append(Rule(note.id, note.text, PROPOSED, note.author, note.at, note.seq, _FROM_BEFORE))
    return sorted(found, key=lambda rule: -(rule.seq or 0))[:limit]


def heard(prompt: str) -> dict[str, str]:
    """The rules that a prompt asks to have kept, by id. The same words always have the same id."""
    return {rules.proposal_id(text, "typed"): text for text in wording.rules_in(prompt)}


class Rules:
    """`ws.rules`. `ws.notes.add(text, topic="rules")` makes one. All but `list` are for people."""

    def __init__(self, session: Session, add_guard: Callable[..., Any]) -> None:
        self._session, self._store, self._add_guard = session, session.store, add_guard

    def list(self) -> builtins.list[Rule]:
        """Those in force, the oldest first, and then the proposals."""
        self._session.refresh()
        found = [*shared(self._store), *local(self._session), *proposed(self._store)]
        return sorted(found, key=lambda rule: rule.status == PROPOSED)

    def accept(self, id: str) -> Rule:
        """Put a proposal in force. One from an earlier conversation stays on this machine until it is shared."""
        self._session.require("rules.accept")
        if (rule := self._get(id)).status != PROPOSED:
            return rule
        if rule.seq is None:
            return self._set_local(rule, LOCAL)
        proposal = rules.PROPOSALS.find(self._store, id)
        made = self._write(rule, (proposal.change["id"] if proposal else None) or id)
        if proposal:  # last, so that accepting again finishes what a kill cut short
            self._decide(id, ACCEPTED, ACCEPT)
        return made

    def share(self, id: str) -> Rule:
        """Make a local rule a note, which the mirror puts in git."""
        self._session.require("rules.share")
        if (rule := self._get(id)).status == PROPOSED:
            rule = self.accept(id)
        made = rule if rule.status == SHARED else self._write(rule, id)
        if ConversationRecord.of(self._session).exists:
            self._set_local(rule, DROPPED)
        return made

    def drop(self, id: str) -> Rule:
        """End a rule, or reject a proposal. A shared rule stays in the history of notes."""
        self._session.require("rules.drop")
        if (rule := self._get(id)).seq is None:
            return self._set_local(rule, DROPPED)
        if rule.status == PROPOSED and rule.origin != _FROM_BEFORE:
            self._decide(id, REJECTED, REJECT)
        elif (record := self._store.record(NOTES, id)) and is_live(record):
            writer.write(self._session, [], retire=[id])
        return replace(rule, status=DROPPED)

    def edit(self, id: str, text: str) -> Rule:
        """Reword a rule that is in force."""
        self._session.require("rules.accept")
        if (rule := self._get(id)).status == PROPOSED:
            raise Refused(f"{id} is only a proposal.", hint=f"Run `coldboot rules accept {id}` first.")
        if not (words := checked_text(text, "rule", MAX_TEXT_BYTES).strip()):
            raise BadInput("The rule is empty.", hint="Give its new words, or drop it.")
        rule = replace(rule, text=secrets.redact(words).text)
        return self._write(rule, id) if rule.status == SHARED else self._set_local(rule, LOCAL)

    def guard(self, id: str, *, command: str | None = None) -> Any:
        """Add a guard that refuses the command which a rule forbids, and quotes the rule."""
        self._session.require("rules.accept")
        rule = self._get(id)
        if rule.status == PROPOSED:
            raise Refused(f"{id} is only a proposal.", hint=f"Run `coldboot rules accept {id}` first.")
        if not (command := command or wording.forbidden_command(rule.text)):
            raise BadInput(f"Rule {id} names no command that it forbids.", hint="Name it with --command.")
        return self._add_guard(command=command, example=command, say=rule.text, reason=f"{rule.author} made this rule.")

    def _get(self, id: str) -> Rule:
        check_key("rule's id", id)
        found = sorted((each for each in self.list() if each.id == id), key=lambda each: each.status != PROPOSED)
        if not found:
            raise NotFound(f"There is no rule or proposal {id!r}.", hint="`coldboot rules` lists them.")
        return found[0]

    def _write(self, rule: Rule, id: str) -> Rule:
        writer.write(self._session, [Draft(rule.text, id, rules.TOPIC)])
        return next(each for each in shared(self._store) if each.id == id)

    def _decide(self, id: str, decision: str, kind: Kind[ProposalFacts]) -> None:
        def attempt() -> None:
            with self._session.begin() as transaction:
                rules.PROPOSALS.decide(transaction, rules.PROPOSALS.undecided(transaction, id, decision), decision)
                transaction.commit(kind, f"{decision} a proposed rule", ProposalFacts(proposal=id))

        retried(attempt)

    def _set_local(self, rule: Rule, status: str) -> Rule:
        with ConversationRecord.of(self._session).opened() as record:
            record.set_rule(rule.id, status, "" if status == DROPPED else rule.text)
        return replace(rule, status=status, origin="")
