"""What becomes of an action that has met a rule: it is refused, shown a doc first, or let through by an override."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from coldboot.base.errors import BadInput, Conflict, Error
from coldboot.base.secrets import redact
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.clients.events import Action, ActionKind
from coldboot.guards import messages
from coldboot.guards.decision import decide
from coldboot.guards.messages import Doc
from coldboot.guards.rules import PEOPLE, RuleMatch, Rules, doc_stamp
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Record, Space
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Mode, Transaction, retried

COUNTS = Space("guard.count", history=True, kept=True)  # by rule
SHOWN = Space("guard.shown", history=True, kept=True)  # by reader and doc
OVERRIDES = Space("guard.override", history=True)
_OPEN, _USED = "open", "used"
UNUSED_FOR = timedelta(hours=1)  # after which an override lapses
_LONGEST_KEPT = 2000  # of a command, in the journal


class ReviewFacts(Facts):
    rules: Sequence[str]
    action: str  # its kind


class OverrideFacts(Facts):
    rules: Sequence[str]
    for_run: bool


REFUSED = Kind(
    "guard.refused",
    ReviewFacts,
    "A guard refused an action.",
    work="looking",
    noun="action refused by a guard",
    tone="warn",
)
DOC_SHOWN = Kind(
    "guard.doc", ReviewFacts, "A guard held an action back to show a doc.", work="looking", noun="doc shown by a guard"
)
OVERRIDDEN = Kind(
    "guard.overridden",
    ReviewFacts,
    "An override let an action past a guard.",
    work="looking",
    noun="action let through by an override",
)
UNREAD = Kind("guard.unread", ReviewFacts, "A command was allowed although it was not fully parsed.", work="looking")
OVERRIDE = Kind("guard.override", OverrideFacts, "An override of a guard was granted.", work="looking")


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    message: str  # for the agent: why not, and what to do instead
    rules: list[str]  # those that refused it, or that were overridden
    notice: str  # for the user: the overrides that were used, and what is wrong with the guards themselves
    seen: dict[str, str] = field(default_factory=dict, repr=False)  # the stamp of each doc that has been shown
    faults: Sequence[str] = field(default=(), repr=False)  # the sentences of `notice` about the config and the journal
    remarks: Sequence[str] = field(default=(), repr=False)  # and those about this action


@dataclass(frozen=True)
class _Outcome:
    """A verdict before it is journaled. Without a kind, there is nothing to journal."""

    kind: Kind[ReviewFacts] | None = None
    verb: str = ""  # how the entry's summary begins
    hits: Sequence[RuleMatch] = ()
    message: str = ""
    shown: Mapping[str, Doc] = field(default_factory=dict)
    used: Sequence[Record] = ()  # overrides

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(hit.rule for hit in self.hits))


class Review:
    """One judgement of actions that stand or fall together."""

    def __init__(self, session: Session, rules: Rules, actions: Sequence[Action]) -> None:
        self._session = session
        self._actions = actions
        self._seen: dict[str, str] = {}
        decisions = [decide(rules, action) for action in actions]
        self._hits = [hit for decision in decisions for hit in decision.hits]
        self._unread = next((decision.unread for decision in decisions if decision.unread), None)
        self._notices = [messages.broken_config(rules.problem)] if rules.problem else []
        self._troubles = [each for decision in decisions for each in (*decision.faults, *decision.troubles)]
        self._remarks: list[str] = []
        if self._unread:
            self._remarks.append(
                f"A command could not be fully parsed ({self._unread}), so guards may miss part of it."
            )

    def foresee(self) -> Verdict:
        """What a run would be told the first time, with no override. Nothing is recorded."""
        return self._verdict(self._outcome({}, reader=None))

    def record(self, reader: str) -> Verdict:
        """Judge and journal. `reader` is whoever would be shown a doc.

        If the journal fails, refusals still hold. Overrides do not, since their use has to be on record.
        """

        def attempt() -> Verdict:
            outcome = self._outcome(self._usable_overrides(), reader)
            self._journal(outcome, reader)
            return self._verdict(outcome)

        try:
            return retried(attempt)
        except Error as error:
            self._notices.append(f"The guards' decision could not be journaled. {error}")
            return self.foresee()

    def _outcome(self, overrides: dict[str, Record], reader: str | None) -> _Outcome:
        standing = [hit for hit in self._hits if hit.rule not in overrides]
        if refusing := [hit for hit in standing if not hit.doc]:
            return _Outcome(REFUSED, "refused", refusing, messages.refused(refusing))
        if unseen := self._unseen_docs(standing, reader):
            waiting = [hit for hit in standing if hit.doc in unseen]
            message = messages.read_first(waiting, {name: doc.text for name, doc in unseen.items()})
            return _Outcome(DOC_SHOWN, f"showed {', '.join(unseen)} before", waiting, message, shown=unseen)
        if lifted := [hit for hit in self._hits if hit.rule in overrides]:
            used = {hit.rule: overrides[hit.rule] for hit in lifted}
            return _Outcome(OVERRIDDEN, "an override let through", lifted, used=list(used.values()))
        return _Outcome(UNREAD, "could not fully parse") if self._unread else _Outcome()

    def _verdict(self, outcome: _Outcome) -> Verdict:
        remarks = self._remarks + [
            f"An override let {one_line(self._subject(), 80)!r} past the guard {each.value['rule']!r}. "
            f"Its reason: {one_line(each.value['reason'], 300)}"
            for each in outcome.used
        ]
        notice = " ".join(dict.fromkeys([*self._notices, *self._troubles, *remarks]))
        return Verdict(not outcome.message, outcome.message, outcome.rules, notice, self._seen, self._notices, remarks)

    def _unseen_docs(self, hits: list[RuleMatch], reader: str | None) -> dict[str, Doc]:
        project, unseen = self._session.project, {}
        for name in dict.fromkeys(hit.doc for hit in hits if hit.doc):
            self._seen[name] = doc_stamp(ospath.slashed(project), name)  # first, so that an edit meanwhile is noticed
            try:
                doc = messages.read_doc(project, name)
            except BadInput as error:  # the agent cannot read it either, and must not be locked out
                self._notices.append(f"{error} {error.hint} Until then, its guard stops nothing.")
                continue
            shown = self._session.store.record(SHOWN, f"{reader}/{name}") if reader else None
            if shown is None or shown.value != doc.sha256:
                unseen[name] = doc
        return unseen

    def _usable_overrides(self) -> dict[str, Record]:
        """By rule. One that was granted outside any run goes to whoever needs it first."""
        if not self._hits or self._actions[0].kind == ActionKind.OUTPUT:  # output is only redacted, never refused
            return {}
        store, found = self._session.store, {}
        for record in store.tagged(OVERRIDES, _OPEN, limit=200):
            value = record.value
            if value and value["run"] in (None, self._session.runs.current) and store.is_from_here(record.seq):
                is_bound = value["for_run"] and value["run"]
                if is_bound or datetime.now(UTC) - store.entry(record.seq).at < UNUSED_FOR:
                    found[value["rule"]] = record
        found.pop(PEOPLE, None)
        return found

    def _journal(self, outcome: _Outcome, reader: str) -> None:
        if outcome.kind is None:
            return
        subject = self._subject()
        summary = f"{outcome.verb} {one_line(subject)}"
        if outcome.rules:
            summary += f" ({one_line(', '.join(outcome.rules))})"
        with self._session.begin() as transaction:
            for override in outcome.used:
                _use(transaction, override)
            for name, doc in outcome.shown.items():
                transaction.put(SHOWN, f"{reader}/{name}", doc.sha256, mode=Mode.BLIND)
            for rule in outcome.rules:
                _count(transaction, rule, "overridden" if outcome.used else "fired")
            transaction.attach("action", subject)
            facts = ReviewFacts(rules=outcome.rules, action=str(self._actions[0].kind))
            transaction.commit(outcome.kind, summary, facts)

    def _subject(self) -> str:
        """The command or the paths. The text of a write, a prompt or output is never kept."""
        action = self._actions[0]
        paths = " ".join(path for each in self._actions for path in each.paths)
        what = action.call.name if action.call and not paths else action.kind
        subject = action.text if action.kind == ActionKind.SHELL else f"{what} {paths}".strip()
        return redact(subject).text[:_LONGEST_KEPT].encode(errors="replace").decode()


def grant_override(session: Session, rule: str, reason: str, *, for_run: bool) -> int:
    with session.begin() as transaction:
        value = {"rule": rule, "reason": reason, "for_run": for_run, "run": transaction.author.run}
        transaction.put(OVERRIDES, os.urandom(8).hex(), value, tag=_OPEN, mode=Mode.BLIND)
        summary = f"overrode the guard {rule!r} {'for one run' if for_run else 'once'}: {one_line(reason, 200)}"
        return transaction.commit(OVERRIDE, summary, OverrideFacts(rules=[rule], for_run=for_run))


@dataclass(frozen=True)
class Granted:
    """An override, and what became of it."""

    rule: str
    reason: str
    actor: str
    at: datetime
    seq: int
    for_run: bool
    is_used: bool

    @property
    def line(self) -> str:
        scope = f"{'for a run' if self.for_run else 'once'}{'' if self.is_used else ', unused'}"
        who = f"{self.at:%Y-%m-%d} {one_line(self.actor, 60)}"
        return f"{who} overrode {self.rule!r} ({scope}; entry {self.seq}): {one_line(self.reason, 300)}"


def granted(store: Store, limit: int) -> list[Granted]:
    """The latest overrides, the newest first."""
    found = []
    for entry in store.entries(OVERRIDE, newest_first=True, limit=limit):
        rule, for_run = entry.facts.rules[0], entry.facts.for_run
        record = next(filter(None, (store.record(OVERRIDES, each.key) for each in store.written_by(entry.seq))), None)
        uses = store.entries(OVERRIDDEN, after=entry.seq, run=entry.run, limit=limit) if for_run else ()
        is_used = bool(record and record.tag == _USED) or any(rule in each.facts.rules for each in uses)
        reason = record.value["reason"] if record and record.value else "(erased)"
        found.append(Granted(rule, reason, entry.actor, entry.at, entry.seq, for_run, is_used))
    return found


def _use(transaction: Transaction, override: Record) -> None:
    now = transaction.get(OVERRIDES, override.key)
    if now is None or now.seq != override.seq:
        raise Conflict("An override was used by another action.", hint="Ask for a new one.")
    run = transaction.author.run
    if not (override.value["for_run"] and run):
        transaction.put(OVERRIDES, override.key, override.value, tag=_USED)
    elif override.value["run"] is None:
        transaction.put(OVERRIDES, override.key, override.value | {"run": run}, tag=_OPEN)


def _count(transaction: Transaction, rule: str, what: str) -> None:
    record = transaction.get(COUNTS, rule)
    counts = record.value if record else {"fired": 0, "overridden": 0}
    transaction.put(COUNTS, rule, counts | {what: counts[what] + 1})
