"""The ledger's entries and records, and how to read them.

The ledger has one record for each key, whose tag is a status. Its value is the request (function, arguments and so on),
and later the `Outcome` too. An intent is stored as `pending`, but is in doubt once its caller has died, so the status
that users see is worked out here.
"""

import reprlib
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from coldboot.base import data, secrets
from coldboot.base.errors import BadInput
from coldboot.effects.keys import alias_of
from coldboot.effects.model import (
    APPROVED,
    DONE,
    FAILED,
    PENDING,
    SETTLE_SECONDS,
    STATUSES,
    UNKNOWN,
    Effect,
    Outcome,
    ResultNotStored,
)
from coldboot.store.cells import EffectUse
from coldboot.store.claims import Leases
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import CALLS, Liveness, Record, Space, Version, check_count
from coldboot.store.queries import Queries
from coldboot.store.session import Session

EFFECTS = Space("effect", history=True)
BLOCKING = (DONE, PENDING, UNKNOWN)  # the action has happened or may have, so its key cannot be used again


class EffectFacts(Facts):
    key: str


class IntentFacts(EffectFacts):
    attempt: str = ""  # also the token of its caller's lease
    epoch: int | None = None  # of its run


class AcceptFacts(Facts):
    key: str | None = None  # the key that two clones used
    marks: Sequence[str] = ()  # the last lines of the marks that knew of lost effects


class _CellFacts(Facts):
    effects: Sequence[EffectUse] = ()


REQUEST = Kind("effect.request", EffectFacts, "An effect asked for a person's approval.", tone="warn", common=True)
INTENT = Kind("effect.intent", IntentFacts, "An effect was about to be called.")
OUTCOMES = {
    DONE: Kind("effect.done", EffectFacts, "An effect happened.", common=True),
    FAILED: Kind("effect.failed", EffectFacts, "An effect surely did not happen, so its key is free."),
    UNKNOWN: Kind("effect.unknown", EffectFacts, "An effect was interrupted, and may or may not have happened."),
}
DECISIONS = {
    "approve": Kind("effect.approve", EffectFacts, "A person approved an effect.", tone="good"),
    "deny": Kind("effect.deny", EffectFacts, "A person denied an effect.", tone="bad"),
    "resolve": Kind("effect.resolve", EffectFacts, "A person said whether an effect in doubt had happened."),
}
ACCEPT = Kind("effect.accept", AcceptFacts, "A person accepted that effects were lost, or that one happened twice.")


class EffectStatus(NamedTuple):
    """Where an effect stands at this moment."""

    status: str
    reason: str
    could_still_land: bool  # a request for it may yet reach the receiver


class Register:
    """Reads the ledger."""

    def __init__(self, session: Session) -> None:
        self._runs = session.runs
        self._store = session.store

    def get(self, key: str) -> Effect | None:
        record = self._store.record(EFFECTS, key)
        return self._effect(record) if record else None

    def find(self, status: str | None, limit: int | None) -> list[Effect]:
        """In the order of `STATUSES`, and then newest first."""
        if status not in (None, *STATUSES):
            raise BadInput(f"There is no status {reprlib.repr(status)}.", hint=f"Use one of: {', '.join(STATUSES)}.")
        limit = None if limit is None else check_count("limit", limit)
        tags: Sequence[str] = STATUSES
        if status is not None:
            tags = (UNKNOWN, PENDING) if status in (UNKNOWN, PENDING) else (status,)
        records = (each for tag in tags for each in self._store.tagged(EFFECTS, tag, None if tag == PENDING else limit))
        effects = [each for each in map(self._effect, records) if status in (None, each.status)]
        return sorted(effects, key=lambda each: (STATUSES.index(each.status), -each.seq))[:limit]

    def dispatched_by(self, seq: int) -> list[Effect]:
        """The effects that a cell sent, or may have."""
        uses = self._store.facts(seq, _CellFacts).effects
        return self._blocking(each["key"] for each in uses if not each["replayed"])

    def dispatched_since(self, seq: int, branch: str) -> list[Effect]:
        """The effects that were sent from a branch after an entry, or may have been."""
        return self._blocking(each.facts.key for each in self._store.entries(INTENT, after=seq, branch=branch))

    def status(self, record: Record) -> EffectStatus:
        stored = record.value or {}
        note = secrets.redact(stored.get("note") or "").text
        if record.tag not in (PENDING, UNKNOWN):
            return EffectStatus(record.tag, note, False)
        callers = self._callers(record)
        has_caller = any(caller is not Liveness.DEAD for caller in callers)
        if record.tag == UNKNOWN:
            return EffectStatus(UNKNOWN, note or "it was interrupted", has_caller or bool(stored.get("in_flight")))
        if callers[-1] is Liveness.DEAD:
            return EffectStatus(UNKNOWN, "its caller ended before it recorded an outcome", has_caller)
        if callers[-1] is Liveness.LAPSED:
            return EffectStatus(UNKNOWN, "its caller is paused, and may yet send it", True)
        intent = self._store.entry(record.seq, INTENT)
        if intent.run and (run := self._runs.get(intent.run)) and run.epoch != intent.facts.epoch:
            return EffectStatus(UNKNOWN, "its run was taken over while the call was in flight", True)
        return EffectStatus(PENDING, note, True)

    def has_caller(self, record: Record) -> bool:
        """Whether a process of this workspace could still send it."""
        return any(caller is not Liveness.DEAD for caller in self._callers(record))

    def _callers(self, record: Record) -> list[Liveness]:
        """That of each of its intents, oldest first."""
        holders = Leases(self._store, CALLS).holders()
        intents = (each for each in self._store.history(EFFECTS, record.key) if each.tag == PENDING)
        return [holders.get(attempt_of(self._store, each.seq), Liveness.DEAD) for each in intents]

    def _blocking(self, keys: Iterable[str]) -> list[Effect]:
        effects = map(self.get, dict.fromkeys(keys))
        return [effect for effect in effects if effect and effect.status in BLOCKING]

    def _effect(self, record: Record) -> Effect:
        status, reason, _ = self.status(record)
        stored, entry = record.value or {}, self._store.entry(record.seq)
        why_no_result = None
        if status == DONE:
            why_no_result = stored.get("unstored") if stored else "its result was erased"
        return Effect(
            key=record.key,
            status=status,
            function=stored.get("function"),
            arguments=data.decode(stored.get("arguments", {})),
            result=ResultNotStored(why_no_result) if why_no_result else data.decode(stored.get("result")),
            note=(stored.get("unstored") or reason or None) if stored else "its content was erased",
            approved_by=stored.get("approved_by"),
            seq=entry.seq,
            at=entry.at,
            actor=entry.actor,
            run=entry.run,
            source=stored.get("source"),
            captured=data.decode(stored.get("coverage", {}).get("captured", {})),
            has_result=status == DONE and not why_no_result,
            decided_by=stored.get("decided_by") or stored.get("approved_by"),
            reason=stored.get("reason"),
            requested=data.decode(stored.get("requested")),
            output=stored.get("output"),
        )


# One record


def is_blank(record: Record) -> bool:
    """Whether its request is missing: it was erased, or made in another clone."""
    return "arguments" not in (record.value or {})


def is_approved(record: Record) -> bool:
    """Whether it has an approval to spend. One outlasts an attempt that surely was not sent, unless 0.1.0 gave it."""
    stored = record.value or {}
    return record.tag == APPROVED or (
        record.tag == FAILED and bool(stored.get("approved_by") and "decided_by" in stored)
    )


def request_of(record: Record) -> dict[str, Any]:
    """Its value without the outcome, which is what the key's next version keeps."""
    dropped = (*Outcome.__annotations__, "in_flight")
    return {name: value for name, value in (record.value or {}).items() if name not in dropped}


def settles_in(record: Record, settle_for: float | None = None) -> float:
    """The seconds for which a request that timed out may still be on its way to the receiver."""
    stored = record.value or {}
    if "interrupted_at" not in stored:
        return 0.0
    seconds = stored.get("settle_for", SETTLE_SECONDS) if settle_for is None else settle_for
    return max(0.0, float(stored["interrupted_at"] + seconds - time.time()))


def key_on_record(queries: Queries, key: str) -> str:
    """The key's alias, if another clone holds that and this one has not done the key. Otherwise the key."""
    held = queries.version(EFFECTS, alias_of(key))
    if held is None or held.tag in (None, FAILED):
        return key
    own = queries.version(EFFECTS, key)
    return key if own and own.tag == DONE else held.key


# Attempts. Each call has a random id, by which clones tell their uses of one key apart.


def attempt_of(queries: Queries, intent: int) -> str:
    return queries.facts(intent, IntentFacts).attempt


def attempts_in(queries: Queries, versions: Sequence[Version]) -> list[str]:
    """The attempts that these versions of a key tell of, whether they were made here or reported."""
    attempts = []
    for version in versions:
        if version.tag == PENDING:
            attempts.append(attempt_of(queries, version.seq))
        elif version.tag in (UNKNOWN, DONE):
            attempts += (queries.read(version).value or {}).get("attempts", [])
    return list(dict.fromkeys(filter(None, attempts)))


def attempts_behind(queries: Queries, version: Version) -> list[str]:
    """The attempts that a version speaks for: all since its key was last free."""
    if queries.row(version.seq).kind == ACCEPT:  # it stands for a record that was lost
        return attempts_in(queries, [version])
    earlier = [each for each in queries.history(EFFECTS, version.key) if each.seq < version.seq]
    freed = max((each.seq for each in earlier if each.tag == FAILED), default=0)
    return attempts_in(queries, [*(each for each in earlier if each.seq > freed), version])
