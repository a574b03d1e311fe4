"""The ledger: the store's half of an effect. `once.py` is the caller's half.

A call first asks `claim`, which rules by the key's record. If the ruling is to dispatch, the intent is already durable,
and the caller reports the outcome to `finish`. The ledger is history, so no rollback, undo or branch touches it.
"""

import json
import os
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from coldboot.base import secrets
from coldboot.base.errors import (
    ApprovalNeeded,
    Conflict,
    EffectError,
    EffectMismatch,
    EffectPending,
    Error,
    NotFound,
    Refused,
)
from coldboot.base.system import fs
from coldboot.base.telemetry import NO_SPAN
from coldboot.base.text import one_line
from coldboot.effects import clones, keys
from coldboot.effects.arguments import CAPTURED, beyond_approval, differences, fingerprints
from coldboot.effects.continuity import Continuity
from coldboot.effects.edits import edited
from coldboot.effects.model import (
    APPROVED,
    DENIED,
    DONE,
    FAILED,
    PENDING,
    UNKNOWN,
    WAITING,
    Decision,
    Effect,
    Outcome,
    Request,
    Ruling,
    spans_in_flight,
)
from coldboot.effects.register import (
    DECISIONS,
    EFFECTS,
    INTENT,
    OUTCOMES,
    REQUEST,
    EffectFacts,
    IntentFacts,
    Register,
    attempt_of,
    is_approved,
    is_blank,
    key_on_record,
    request_of,
    settles_in,
)
from coldboot.store import cells, sources
from coldboot.store.cells import EffectUse, OpenCell
from coldboot.store.claims import Leases
from coldboot.store.ledger_mark import Marked
from coldboot.store.model import CALLS, MAIN, Author, Record, check_key
from coldboot.store.session import Participant, Session
from coldboot.store.transaction import Transaction

REPORT_VARIABLE = "COLDBOOT_REPORT"  # in a job: a file of JSON lines, which its worker reads once the job has ended
_STORED_OF_A_REQUEST = ("function", "arguments", "positions", "defaults", "ignore", "settle_for", "coverage")
_DESCRIBE, _READY = Ruling("describe"), Ruling("ready")


class _Spelling(NamedTuple):
    """One way to spell a request's key, with what the ledger has under it."""

    key: str
    name: str  # of the record: the key, or its alias
    record: Record | None


@dataclass(frozen=True)
class _Attempt:
    """A call that this process has dispatched."""

    key: str
    author: Author
    stored: dict[str, Any]  # the value of its intent's record
    intent: int
    cell: OpenCell | None


class StoreLedger(Participant):
    """The ledger of a session. With `shown`, a decision holds only for that version of the effect, as in a form."""

    def __init__(self, session: Session, *, shown: int | None = None) -> None:
        self.register = Register(session)
        self._session = session
        self._store = session.store
        self._shown = shown
        self._continuity = Continuity(session)
        self._leases = Leases(session.store, CALLS)  # one for each attempt that could still reach its receiver
        self._in_flight: dict[str, _Attempt] = {}
        self._running_on: dict[str, _Attempt] = {}  # they timed out, but their work goes on in another thread

    def notice(self) -> str | None:
        notice = self._store.notice()
        return None if notice and self._continuity.notice() else notice  # a ledger that refuses has no need to warn

    def warnings(self) -> Sequence[str]:
        self._session.refresh()
        return self._continuity.warnings()

    # Claiming a key

    def claim(self, request: Request, resend: bool) -> Ruling:
        """Decide what a call does. To say `dispatch`, it first commits the intent: of many callers, one wins."""
        self._session.author()  # joins the run that the span belongs to
        # A key is made from arguments, so the span names the journal's entry in its place.
        span = self._session.span("coldboot.effect", function=request["function"])
        try:
            ruling = self._claim(request, resend)
        except BaseException as error:
            span.fail(type(error).__name__)
            span.end()
            if isinstance(error, EffectError):
                self._tell_cell_blocked(error.key)
            raise
        span.set(action=ruling.action, entry=ruling.seq)
        if ruling.action == "describe":  # the claim that follows has the span
            span.drop()
        elif ruling.action == "dispatch":
            spans_in_flight[ruling.attempt] = span
        else:
            span.end()
        return ruling

    def _claim(self, request: Request, resend: bool) -> Ruling:
        key = check_key("effect's key", request["key"])
        while True:  # until the key holds still for one round
            for participant in self._session.participants:
                participant.effect_begin(key)
            ruling = None
            with self._session.begin() as transaction:
                spellings = self._spellings(transaction, request)
                binding = _most_binding(spellings)
                if (tenant := self._store.tenant) and any(tenant.was_spent(keys.alias_of(e.key)) for e in spellings):
                    return Ruling("replay", key=key, unstored="it was done before its tenant was erased")
                report_to_worker(key=binding.name, settles=bool(request["dedupe_for"]) or not resend)
                try:
                    ruling = self._rule(transaction, binding.record, {**request, "key": binding.name}, resend)
                except Conflict as conflict:
                    if all(each.name not in conflict.names for each in spellings):
                        raise
            if ruling and (ruling.action != "dispatch" or self._prepare(binding.key, ruling)):
                for participant in self._session.participants if ruling.action == "doubt" else ():
                    participant.effect_doubt()
                return replace(ruling, key=binding.key)

    def record_of(self, request: Request) -> Record | None:
        """The record by which a claim would be judged."""
        check_key("effect's key", request["key"])
        with Transaction(self._store, Author(self._session.runs.actor)) as transaction:
            return _most_binding(self._spellings(transaction, request)).record

    def _spellings(self, transaction: Transaction, request: Request) -> list[_Spelling]:
        """The key, and if that is free, its other spellings: "pay:812" and "pay:812.0" are one payment."""
        key, at = request["key"], transaction.as_of
        with self._store.snapshot() as snapshot:

            def look_up(spelling: str) -> _Spelling:
                transaction.depend_on(EFFECTS, name := key_on_record(snapshot, spelling))
                return _Spelling(spelling, name, snapshot.record(EFFECTS, name, at=at))

            own = look_up(key)
            if own.record and own.record.tag != FAILED:
                return [own]
            respelled = keys.spellings(key, request.get("numbers", ()), partial(snapshot.versions, EFFECTS, at=at))
            others = dict.fromkeys([request.get("as_given", key), *respelled])
            return [own, *(look_up(each) for each in others if each != key and each.isprintable())]

    def _rule(self, transaction: Transaction, record: Record | None, request: Request, resend: bool) -> Ruling | None:
        """None if the record has changed, and has to be read again."""
        if record is None:
            return self._start(transaction, request, gated=request["approval"])
        if record.tag == FAILED and not is_approved(record):
            return self._start(transaction, request, gated=request["approval"] or self._was_gated(record))
        if record.tag in (WAITING, APPROVED, DENIED, FAILED):
            return self._rule_on_approval(transaction, record, request)
        check_same_call(record, request)
        if record.tag == DONE:
            self._tell_cell(record.key, DONE, record.seq, replayed=True)
            return replay_of(record)
        return self._rule_on_interrupted(transaction, record, request, resend)

    def _rule_on_interrupted(
        self, transaction: Transaction, record: Record, request: Request, resend: bool
    ) -> Ruling | None:
        key, stored = record.key, record.value or {}
        now = self.register.status(record)
        if self._store.record(EFFECTS, key) != record:  # its caller finished while we looked
            return None
        if now.status == PENDING:
            raise EffectPending(
                f"Effect {key!r} is being dispatched by another caller (entry {record.seq}). Nothing was sent.",
                hint="Try again shortly to get its result.",
                key=key,
            )
        age = time.time() - stored.get("first_sent", 0)
        could_resend = 0 <= age < (request["dedupe_for"] or 0) and not is_blank(record)
        if could_resend and stored.get("approved_by"):  # a resend shares the first approval
            if "coverage" not in request:
                return _DESCRIBE
            could_resend = not beyond_approval(stored, request) and _was_shown(stored, request)
        elif request["approval"]:
            could_resend = False
        if could_resend and resend:
            ruling = self._intend(transaction, key, stored)
            return replace(ruling, recorded_arguments=stored["arguments"], is_resend=True)
        self._tell_cell_blocked(key)
        return Ruling(
            "doubt",
            record.seq,
            note=now.reason,
            could_still_land=now.could_still_land,
            settles_in=settles_in(record, request.get("settle_for")),
            is_elsewhere=bool(stored.get("in_flight")),
            could_resend=could_resend,
            command=self._store.command,
        )

    def _rule_on_approval(self, transaction: Transaction, record: Record, request: Request) -> Ruling:
        key, stored = record.key, record.value or {}
        if "coverage" not in request:
            return _DESCRIBE
        changes = {} if is_blank(record) else _changes(record, request) or beyond_approval(stored, request)
        if changes and record.tag in (DENIED, FAILED):  # what was denied or approved was another call
            return self._start(transaction, request, gated=True)
        if record.tag == DENIED:
            raise self._approval_needed(key, record.seq, denial=stored)
        if changes:
            raise _mismatch(key, changes, _hint_for_another_request(key, changes))
        if is_blank(record) or not _was_shown(stored, request):
            return self._start(transaction, request, gated=True)
        if record.tag == WAITING:
            raise self._approval_needed(key, record.seq)
        if request.get("only_asks"):
            return _READY
        stored = {name: value for name, value in request_of(record).items() if name != "interrupted_at"}
        ruling = self._intend(transaction, key, stored | {"first_sent": time.time(), "coverage": request["coverage"]})
        return replace(ruling, recorded_arguments=stored["arguments"])

    def _was_gated(self, record: Record) -> bool:
        """Whether a key has ever needed approval. If so, another try needs one too."""
        tags = {version.tag for version in self._store.history(EFFECTS, record.key)}
        return bool(tags & {WAITING, DENIED} or (record.value or {}).get("approved_by"))

    def _start(self, transaction: Transaction, request: Request, *, gated: bool) -> Ruling:
        """Begin a key afresh: with an intent, or if it is `gated`, with a request for approval."""
        key = request["key"]
        stored = {name: value for name, value in request.items() if name in _STORED_OF_A_REQUEST and value is not None}
        if not gated and request.get("only_asks"):
            return _READY
        if not gated:
            return self._intend(transaction, key, stored | {"first_sent": time.time()})
        if "coverage" not in request:
            return _DESCRIBE
        transaction.put(EFFECTS, key, stored, tag=WAITING)
        seq = transaction.commit(REQUEST, f"asked for approval of {key}", EffectFacts(key=key))
        raise self._approval_needed(key, seq)

    def _approval_needed(self, key: str, seq: int, *, denial: dict[str, Any] | None = None) -> ApprovalNeeded:
        fate, denied = "needs a person's approval", denial is not None
        if denial is not None:
            fate = f"was denied by {denial.get('decided_by') or self._store.row(seq).actor}"
            fate += f" ({one_line(denial['reason'], 300)})" if denial.get("reason") else ""
        self._tell_cell(key, DENIED if denied else WAITING, seq)
        approve = f"{self._store.command} effects approve {shlex.quote(key)}"
        return ApprovalNeeded(
            f"Effect {key!r} {fate}. Nothing was sent.",
            hint=f"A person can allow it with `{approve}`. Then call again.",
            key=key,
            denied=denied,
        )

    def _intend(self, transaction: Transaction, key: str, stored: dict[str, Any]) -> Ruling:
        """Commit the intent, under a lease that shows others whether its caller lives."""
        self._continuity.require(key, transaction.seen)
        token, author, notice = os.urandom(8).hex(), transaction.author, self._store.notice()
        self._leases.hold(token)
        try:
            transaction.put(EFFECTS, key, stored, tag=PENDING)
            if notice:
                transaction.attach("notice", notice)
            facts = IntentFacts(key=key, attempt=token, epoch=author.epoch)
            if self._session.cell_on_any_branch() is None:
                sources.of_arguments(self._store, key, stored["arguments"].values()).attach_to(transaction)
            seq = transaction.commit(INTENT, f"about to call {key}", facts)
            self._continuity.record_one(transaction, key, Marked(PENDING, token))
            if notice:
                self._store.set_notice(None)
            self._in_flight[token] = _Attempt(key, author, stored, seq, self._session.cell())
            self._tell_cell(key, UNKNOWN, seq)
            self._store.probe("intent_committed")
        except BaseException:
            self._leases.release(token)
            raise
        return Ruling("dispatch", seq, attempt=token)

    def _prepare(self, key: str, ruling: Ruling) -> bool:
        """Ask the participants whether the call may go ahead. If one objects, take the intent back."""
        participants, may_call = self._session.participants, False
        try:
            may_call = all(each.effect_prepare(key) for each in participants)
        finally:
            if not may_call:
                status = UNKNOWN if ruling.is_resend else FAILED  # a resend leaves the first attempt in doubt
                note = "it was not sent, since its intent could not be pushed ahead of any other"
                self._end(ruling.attempt, Outcome(status=status, result=None, unstored=None, note=note))
                for participant in participants:
                    participant.effect_abort()
        return may_call

    # Recording how a call ended

    def finish(self, attempt: str, outcome: Outcome) -> None:
        """Record a call's outcome. If that says `runs_on`, call this again once the other thread has ended."""
        if attempt in self._in_flight:
            self._end(attempt, outcome)
        elif running_on := self._running_on.pop(attempt, None):
            try:
                self.timed_out(running_on.key)
            finally:
                self._leases.release(attempt)
        for participant in self._session.participants:
            participant.effect_commit()

    def _end(self, token: str, outcome: Outcome) -> None:
        attempt = self._in_flight.pop(token)
        if outcome.get("runs_on"):
            self._running_on[token] = attempt
        if self._session.runs.current != attempt.author.run:  # this process has handed off in the meantime
            attempt = replace(attempt, author=self._session.author())
        status = UNKNOWN
        try:
            self._store.probe("effect_returned")
            while not self._record_outcome(token, attempt, outcome):
                pass
            status = outcome["status"]
            self._tell_cell(attempt.key, status, attempt.intent)
        except Error as error:
            error.add_note(f"Effect {attempt.key!r} was called, but its outcome is not on record, so it is in doubt.")
            raise
        finally:
            _end_span(token, status)
            if token not in self._running_on:
                self._leases.release(token)

    def _record_outcome(self, token: str, attempt: _Attempt, outcome: Outcome) -> bool:
        """False if the key has changed in the meantime."""
        with self._begin_as(attempt.author) as transaction:
            if transaction.as_of != attempt.intent:  # something has been written since
                record = transaction.get(EFFECTS, attempt.key)
                is_ours = record and record.tag == PENDING and attempt_of(self._store, record.seq) == token
                if not is_ours and (outcome["status"] != DONE or (record and record.tag == DONE)):
                    return True  # while this caller was paused, someone settled it or sent it again
            return self._settle(transaction, attempt.key, attempt.stored, outcome)

    def _begin_as(self, author: Author) -> Transaction:
        """An outcome has to be recorded even if its branch was dropped during the call."""
        try:
            return Transaction(self._store, author)
        except NotFound:
            return Transaction(self._store, replace(author, branch=MAIN))

    def _settle(self, transaction: Transaction, key: str, request: dict[str, Any], outcome: Outcome) -> bool:
        """Commit an outcome. False if the key has changed in the meantime."""
        status = outcome["status"]
        note = outcome["note"] and secrets.redact(outcome["note"]).text  # the host knows keys that a worker does not
        stored = request | {name: each for name, each in outcome.items() if name not in ("timed_out", "runs_on")}
        stored["note"] = note
        if outcome.get("timed_out"):
            stored["interrupted_at"] = time.time()
        transaction.put(EFFECTS, key, stored, tag=status)
        try:
            transaction.commit(OUTCOMES[status], f"{key}: {note or status}", EffectFacts(key=key))
        except Conflict as conflict:
            if key not in conflict.names:
                raise
            return False
        self._continuity.record_one(transaction, key, Marked(status))
        return True

    # Calls that were interrupted

    def looked_up(self, key: str, seq: int, outcome: Outcome) -> None:
        """Record what a lookup found, unless the key has changed since entry `seq`."""
        key = key_on_record(self._store, key)
        with self._session.begin() as transaction:
            record = transaction.get(EFFECTS, key)
            if record and record.seq == seq and self._settle(transaction, key, request_of(record), outcome):
                self._leases.sweep()
        self._recovered()
        if outcome["status"] == DONE:
            self._tell_cell(key, DONE, seq, replayed=True)

    def timed_out(self, key: str) -> None:
        """Start the settling time of a key in doubt: its call's last thread has ended, or its process was killed."""
        is_recorded = False
        while not is_recorded:
            with self._session.begin() as transaction:
                record = transaction.get(EFFECTS, key)
                if record is None or (now := self.register.status(record)).status != UNKNOWN:
                    return
                is_recorded = self._settle(transaction, key, request_of(record), _timed_out(now.reason))

    def cell_prepare(self, cell: OpenCell) -> None:
        """What a cell left in flight is in doubt. While its process lives, a thread may yet send it."""
        for token, attempt in list(self._in_flight.items()):
            if attempt.cell is cell:
                with suppress(Error):
                    self._record_outcome(token, attempt, _timed_out("its cell ended during the call"))
                    self._recovered()
            if attempt.cell and cell.process_ended:
                del self._in_flight[token]
                _end_span(token, UNKNOWN)
                self._leases.release(token)
        for token, attempt in list(self._running_on.items()):
            if attempt.cell and cell.process_ended:
                with suppress(Error):
                    self.finish(token, _timed_out("its process ended"))

    def _recovered(self) -> None:
        for participant in self._session.participants:
            participant.effect_recover()

    # What the calling cell is told

    def _tell_cell(self, key: str, status: str, entry: int, *, replayed: bool = False) -> None:
        if cell := self._session.cell_on_any_branch():
            if earlier := next((each for each in cell.effects if each["key"] == key), None):
                earlier["status"] = status
            else:
                cell.effects.append(EffectUse(key=key, status=status, replayed=replayed, entry=entry))

    def _tell_cell_blocked(self, key: str) -> None:
        """Tell each calling cell, since a sub-agent's cell runs inside its parent's."""
        for cell in cells.calling():
            if cell.transaction.store is self._store and key not in cell.blocked:
                cell.blocked.append(key)

    # A person's decisions

    def decide(self, key: str, status: str, outcome: Outcome | None, decision: Decision | None = None) -> Effect:
        """Approve or deny a request, or with an `outcome`, resolve an effect in doubt."""
        self._session.refresh()
        key = key_on_record(self._store, check_key("effect's key", key))
        verb = {APPROVED: "approve", DENIED: "deny"}.get(status, "resolve")
        self._session.require(f"effects.{verb}")
        if status == APPROVED and _was_asked_by_this_job(key):
            raise Refused(
                f"A job cannot approve effect {key!r}, which it asked for.",
                hint="Let the job end. It is parked until a person has decided, and then goes on by itself.",
            )
        with self._session.begin() as transaction:
            record = transaction.get(EFFECTS, key)
            if record is None:
                raise NotFound(f"There is no effect {key!r}.", hint="`coldboot effects list` shows the keys.")
            self._check_decision(record, verb, status)
            actor, change = (decision and decision["by"]) or transaction.author.actor, dict(outcome or {})
            if decision:
                change = {"approved_by": actor if status == APPROVED else None, "decided_by": actor}
                change["reason"] = decision["reason"]
                change |= edited(key, record.value, decision["edits"]) if decision["edits"] else {}
            transaction.put(EFFECTS, key, {**request_of(record), **change}, tag=status)
            summary = f"{key}: {outcome['note'] if outcome else status} by {actor}"
            transaction.commit(DECISIONS[verb], summary, EffectFacts(key=key))
        self._continuity.record()
        self._leases.sweep()
        for participant in self._session.participants:
            participant.effect_commit()
        effect = self.register.get(key)
        assert effect is not None
        return effect

    def _check_decision(self, record: Record, verb: str, status: str) -> None:
        key = record.key
        if self._shown not in (None, record.seq):
            raise Conflict(
                f"Effect {key!r} changed in entry {record.seq}, after you were shown it. "
                f"It is {self.register.status(record).status} now. Nothing was written.",
                hint="Look at it as it is now, then decide again.",
                names=[key],
            )
        now = self.register.status(record)
        is_open = now.status in (WAITING, DENIED) or is_approved(record)
        if not (now.status == UNKNOWN if verb == "resolve" else is_open):
            raise Refused(
                f"Effect {key!r} is {now.status}, so there is nothing to {verb}.",
                hint="Only an effect in doubt can be resolved, and only one that is waiting approved or denied.",
            )
        if status == FAILED and self.register.has_caller(record):  # of one in another clone, only a person can tell
            raise Refused(
                f"Effect {key!r} cannot be called not done while its call could still go out: {now.reason}.",
                hint="End the process that started it, check with the receiver again, then resolve it.",
            )
        if status == APPROVED and is_blank(record):
            raise Refused(f"The arguments of effect {key!r} were erased.", hint="Have it requested again.")

    def accept(self, key: str | None) -> Sequence[Effect] | None:
        if key is not None:
            accepted = [clones.accept_double(self._session, check_key("effect's key", key))]
        elif (lost := self._continuity.accept()) is not None:
            accepted = lost
            self._recovered()
        else:
            return None
        return [effect for each in accepted if (effect := self.register.get(each))]

    def list(self, status: str | None, limit: int | None) -> list[Effect]:
        self._session.refresh()
        found = self.register.find(status, limit)
        twice = {keys.alias_of(each.key): each.sentence for each in clones.find_doubles(self._store, accepted=True)}
        if not twice:
            return found
        return [replace(each, note=twice.get(keys.alias_of(each.key), each.note)) for each in found]


def replay_of(record: Record) -> Ruling:
    """The ruling for a key that is done."""
    if not (stored := record.value):
        return Ruling("replay", record.seq, unstored="it is done, but its result was erased")
    result, unstored, awaited_in = stored["result"], stored["unstored"], stored.get("awaited_in")
    return Ruling("replay", record.seq, result=result, unstored=unstored, awaited_in=awaited_in)


def check_same_call(record: Record, request: Request) -> None:
    """Raise EffectMismatch if a key is on record with other arguments."""
    if changes := _changes(record, request):
        raise _mismatch(record.key, changes, "Repeat the recorded arguments, or use a new key for a new action.")


def _changes(record: Record, request: Request) -> dict[str, str]:
    if is_blank(record):
        theirs = (record.value or {}).get("fingerprints")
        if not theirs or set(theirs) & set(fingerprints(request)):
            return {}
        return {"arguments": f"they do not have the hash that {record.value['source']} gives"}
    # A caller cannot widen what an approval covers by ignoring more.
    ignore = [name for name in request["ignore"] if not is_approved(record) or name in record.value["ignore"]]
    if "requested" in record.value and not differences(
        record.value | {"arguments": record.value["requested"]}, request, ignore
    ):
        return {}
    return differences(record.value, request, ignore)


def _mismatch(key: str, changes: dict[str, str], hint: str) -> EffectMismatch:
    message = f"Effect {key!r} was recorded with different arguments: {'; '.join(changes.values())}. Nothing was sent."
    return EffectMismatch(message, hint=hint, key=key, fields=list(changes))


def _hint_for_another_request(key: str, changes: dict[str, str]) -> str:
    deny = f"coldboot effects deny {shlex.quote(key)}"
    hint = f"Repeat that call. To ask for this one in its place, a person first runs `{deny}`."
    if drifting := [path for path in changes if path.startswith(f"{CAPTURED}.")]:
        hint += f" If {drifting[0]} does not define the action, name it in `ignore`."
    return hint


def _most_binding(spellings: Sequence[_Spelling]) -> _Spelling:
    ranks = {FAILED: 1, WAITING: 2, APPROVED: 2, DENIED: 2, PENDING: 3, UNKNOWN: 3, DONE: 4}
    return max(spellings, key=lambda each: ranks.get(each.record.tag, 2) if each.record else 0)


def _was_shown(stored: dict[str, Any], request: Request) -> bool:
    """Whether a person saw all that defines the call. A record with no coverage showed only a name and arguments."""
    return "coverage" in stored or not (request["coverage"]["captured"] or request["function"].endswith("<lambda>"))


def _timed_out(note: str) -> Outcome:
    return Outcome(status=UNKNOWN, result=None, unstored=None, note=note, timed_out=True)


def _end_span(token: str, status: str) -> None:
    span = spans_in_flight.pop(token, NO_SPAN)
    span.set(status=status)
    if status != DONE:
        span.fail(status)
    span.end()


# A job's worker learns from these reports whether the job is waiting for a person.


def report_to_worker(**fields: object) -> None:
    """Add a line to the report of the job that this process belongs to, if any."""
    if path := os.environ.get(REPORT_VARIABLE):
        with suppress(OSError), open(fs.open(path, os.O_WRONLY | os.O_APPEND), "ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(fields).encode())  # a line that a kill tore must not spoil the next


def _was_asked_by_this_job(key: str) -> bool:
    if path := os.environ.get(REPORT_VARIABLE):
        with suppress(OSError), open(path, "rb", opener=fs.open) as file:
            return any(line.startswith(json.dumps({"key": key}).removesuffix("}").encode()) for line in file)
    return False
