"""`ws.reviews`: what only a person can settle. That is a proposed change to the settings, and suspect evidence."""

import builtins
from dataclasses import dataclass, replace
from datetime import datetime

from coldboot.base.errors import Conflict, NotFound
from coldboot.base.text import one_line
from coldboot.files.diffs import unified
from coldboot.guards import proposed
from coldboot.memory.proposals import WAITING, Proposal
from coldboot.project import checks, tasks
from coldboot.project.suspicion import ACCEPTED, DECISIONS, DIFF, REJECTED, Doubt
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import check_key
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, retried

CHANGE, EVIDENCE = "change", "evidence"


class DecisionFacts(Facts):
    doubt: str


ACCEPT = Kind("evidence.accept", DecisionFacts, "A person accepted suspect evidence.")
REJECT = Kind("evidence.reject", DecisionFacts, "A person rejected suspect evidence.")


@dataclass(frozen=True)
class ReviewItem:
    id: str
    kind: str  # change or evidence
    subject: str  # the file, or the check
    reason: str  # why it is proposed, or why it is suspect
    diff: str
    actor: str
    at: datetime
    seq: int  # the entry that has what is shown here

    @property
    def line(self) -> str:
        what = f"a change to {self.subject}" if self.kind == CHANGE else f"suspect evidence for {self.subject}"
        return f"{self.id}: {what}, from {one_line(self.actor, 60)}: {one_line(self.reason, 300)}"


class Reviews:
    """`accept` and `reject` are for people: an agent is refused."""

    def __init__(self, session: Session) -> None:
        self._session, self._store = session, session.store

    def list(self) -> builtins.list[ReviewItem]:
        """What waits, the oldest first."""
        found = [*map(_of_proposal, proposed.CHANGES.with_status(self._store, WAITING))]
        found += (item for doubt, item in self._doubts() if not doubt.decision(self._store))
        return sorted(found, key=lambda each: each.seq)

    def get(self, id: str) -> ReviewItem:
        """One that waits or has been settled."""
        if proposal := proposed.CHANGES.find(self._store, check_key("id", id)):
            return _of_proposal(proposal)
        return self._doubt(id)[1]

    def propose(self, path: str, content: str, *, reason: str) -> ReviewItem:
        """Ask a person to give the config, the soul, the voice, the constraints or a guard's script this content."""
        return _of_proposal(proposed.propose(self._session, path, content, reason))

    def accept(self, id: str, *, seq: int | None = None) -> ReviewItem:
        """Write a change to its file. Or let evidence count, which makes the tasks done that were finished on it.

        With `seq`, it raises Conflict if the item is no longer as it was shown.
        """
        self._session.require("reviews.accept")
        if proposed.CHANGES.find(self._store, check_key("id", id)):
            return _of_proposal(proposed.accept(self._session, id))
        return self._decide(id, ACCEPTED, ACCEPT, seq)

    def reject(self, id: str, *, seq: int | None = None) -> ReviewItem:
        """Drop a change. Or refuse evidence, which opens the tasks again that were finished on it."""
        self._session.require("reviews.reject")
        if proposed.CHANGES.find(self._store, check_key("id", id)):
            return _of_proposal(proposed.reject(self._session, id))
        return self._decide(id, REJECTED, REJECT, seq)

    def _doubts(self) -> builtins.list[tuple[Doubt, ReviewItem]]:
        """Those of each check's last evidence, in every worktree. Another branch's may have been dropped."""
        found = {}
        for record in self._store.tagged(checks.EVIDENCE, checks.PASSED)[::-1]:
            is_ours = " on " not in record.key or self._store.row(record.origin).branch == self._session.branch
            if is_ours and (doubt := Doubt.stored(record.value)):
                entry = self._store.entry(record.origin, checks.CHECK)
                shown = doubt.why, self._store.content(entry.seq, DIFF) or "", entry.actor, entry.at, entry.seq
                found[doubt.id] = doubt, ReviewItem(doubt.id, EVIDENCE, entry.facts.name, *shown)
        return [*found.values()]

    def _doubt(self, id: str) -> tuple[Doubt, ReviewItem]:
        if found := next((each for each in self._doubts() if each[0].id == id), None):
            return found
        raise NotFound(f"Nothing to review has the id {id!r}.", hint="`coldboot review` lists what waits.")

    def _decide(self, id: str, decision: str, kind: Kind[DecisionFacts], seq: int | None) -> ReviewItem:
        doubt, item = self._doubt(id)
        if seq not in (None, item.seq):
            raise Conflict(f"The check {item.subject} has run again since then.", hint=f"Look at {id} again.")

        def attempt() -> None:
            with self._session.begin() as transaction:
                transaction.put(DECISIONS, id, doubt.content, tag=decision, mode=Mode.BLIND)
                for task in tasks.resting_on(transaction, id):
                    rest = [each for each in task.doubts if each != id]
                    settled = replace(task, doubts=rest, status=tasks.UNVERIFIED if rest else tasks.DONE)
                    changed = settled if decision == ACCEPTED else tasks.opened(task)
                    replace(changed, revision=task.revision.next(reopens=decision == REJECTED)).put(transaction)
                transaction.commit(kind, f"{decision} the evidence for {item.subject}", DecisionFacts(doubt=id))

        if doubt.decision(self._store) != decision:
            retried(attempt)
        return item


def _of_proposal(proposal: Proposal) -> ReviewItem:
    path = proposal.change["path"]
    diff = unified(path, proposal.change["before"], proposal.text)
    return ReviewItem(proposal.id, CHANGE, path, proposal.reason, diff, proposal.actor, proposal.at, proposal.seq)
