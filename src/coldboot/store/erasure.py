"""Erase and gc. Both empty parts, keep their digests, and say so in an entry, so the chain still verifies.

An erasure reaches every copy of what it erases. It finds them by the facts in `Links`, whatever their entries' kinds.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

from coldboot.base.errors import BadInput, DiskFull, Refused
from coldboot.store import blob_lists, chain, search, tree
from coldboot.store.branches import FORK, MERGE, RESTORE, UNDO
from coldboot.store.kinds import GC, Facts, GcFacts, Kind, may_have
from coldboot.store.model import BRANCHES, HANDOFFS, MAIN, NOTES, Author, Part, Space, Version
from coldboot.store.queries import Snapshot
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction

KEEP_DAYS = 30.0

Place = tuple[int, int]  # an entry, and a part's position in it


class EraseFacts(Facts):
    target: int


class ErasedAgainFacts(Facts):
    removals: Sequence[Mapping[str, Any]]


ERASE = Kind("erase", EraseFacts, "An entry's content was erased.")
ERASED_AGAIN = Kind("import.erase", ErasedAgainFacts, "An import repeated the erasures that its export did not have.")


class Links(Facts):
    """The facts by which an entry of any kind says what its content came from."""

    quotes: Sequence[int] = ()  # its quoted parts repeat these entries
    replays: int | None = None  # it is a copy of this entry
    job_in: int | None = None  # a handoff's value repeats the job that this entry gave its run
    read: Sequence[int] = ()  # it read what these entries wrote, and may hold that in another form


class _EffectFacts(Facts):
    attempt: str | None = None  # in an effect's entry
    effects: Sequence[Mapping[str, Any]] = ()  # in a cell's


@dataclass(frozen=True)
class Erased:
    """The result of `erase`."""

    seq: int | None  # None if there was nothing left to erase
    entries: list[int]  # the entry, other versions of an effect that it wrote, and those that quoted it
    names: list[str]  # the variables and keys whose values it held
    shared_with: list[int]  # entries that hold some of the same bytes, which therefore stay
    read_by: list[int]  # cells and recipes that read what it wrote, and so may hold a copy in another form
    effects: list[int]  # for a cell: an entry of each effect that it asked for


@dataclass(frozen=True)
class Collected:
    """The result of `gc`."""

    seq: int | None  # None in a dry run, or if there was nothing to collect
    keep_days: float
    restorable_from: int  # every point from this entry on can still be restored
    values: int
    bytes: int
    dry_run: bool
    compacted: bool = True  # False if the disk had too little room to rewrite the files, so some bytes remain


class ErasureScope(NamedTuple):
    """What goes when an entry is erased."""

    entries: set[int]  # those that go whole
    parts: dict[Place, Part]
    names: list[str]
    read_by: list[int]


class _Linked(NamedTuple):
    seq: int
    kind: str
    links: Links


# Erase


def erase(store: Store, author: Author, seq: int, on_commit: Callable[[int], None] | None = None) -> Erased:
    """Remove an entry's content from every file of the store. Its header, keys and statuses stay.

    `on_commit` is given the number of the entry that records the erasure, as soon as that is durable.
    """
    with Transaction(store, author) as transaction:
        transaction.conflict_if_quoted()
        with store.snapshot() as snapshot:
            reach = reach_of(snapshot, seq)
            attempts = {snapshot.facts(each, _EffectFacts).attempt for each in reach.entries}
            effects = [each["entry"] for each in snapshot.facts(seq, _EffectFacts).effects]
        if store.calls_in_flight() & attempts:
            raise Refused(
                f"The effect in entry {seq} is in flight, and its outcome would bring the content back.",
                hint="Wait for it, or end its process, then erase it.",
            )
        transaction.erase(reach.parts)
        erased_blobs = blob_lists.reachable((each for part in reach.parts.values() for each in part.blobs), store.blob)
        try:
            if reach.parts:
                transaction.commit(ERASE, f"erased entry {seq}", EraseFacts(target=seq))
        finally:  # the mirror can fail once the entry is durable, and the content has to leave the files all the same
            if transaction.seq and on_commit:
                on_commit(transaction.seq)
            if transaction.seq or not reach.parts:  # erasing again finishes an erase that was killed
                store.scrub()
    return Erased(
        seq=transaction.seq,
        entries=sorted({each for each, _ in reach.parts}),
        names=reach.names,
        shared_with=_entries_with_blobs(store, erased_blobs),
        read_by=reach.read_by,
        effects=effects,
    )


def reach_of(snapshot: Snapshot, seq: int) -> ErasureScope:
    """All that erasing an entry would take with it."""
    boots = _boots_for_task(snapshot, seq)
    written = [write.content for write, value in pairwise(snapshot.parts(seq)) if value.name == chain.VALUE]
    whole = {seq, *boots}
    for write in written:
        if write["history"] and write["space"] != NOTES.name:  # an effect's other versions repeat its arguments
            whole.update(each.seq for each in snapshot.history(Space(write["space"], history=True), write["key"]))

    later = _linked_after(snapshot, min(whole), Links.__annotations__)
    whole.update(each.seq for each in later if each.links.replays == seq)
    parts = {place: part for each in sorted(whole) for place, part in _erasable(snapshot, each).items()}
    parts |= _quotations(snapshot, whole, later)
    for each in later:
        if each.links.job_in in (seq, *boots) and _writes_a_handoff(snapshot, each.seq):
            parts |= _erasable(snapshot, each.seq, [chain.VALUE])  # the agent's words have a part of their own
    read_by = [each.seq for each in later if seq in each.links.read and each.seq not in whole]
    return ErasureScope(whole, parts, [write["key"] for write in written], read_by)


def erase_key(transaction: Transaction, space: Space, key: str) -> int:
    """Have a transaction erase every value that a key of history has had, and what quotes them. Returns how many."""
    transaction.conflict_if_quoted()
    with transaction.store.snapshot() as snapshot:
        transaction.erase(places_of_key(snapshot, space, key))
        return len(_versions_with_content(snapshot, space, key))


def places_of_key(snapshot: Snapshot, space: Space, key: str) -> list[Place]:
    """The parts that hold a value of a key of history, or that quote one."""
    values = [(each.seq, each.origin_part) for each in _versions_with_content(snapshot, space, key)]
    if not values:
        return []
    sources = {seq for seq, _ in values}
    return [*values, *_quotations(snapshot, sources, _linked_after(snapshot, min(sources), ["quotes"]))]


def _linked_after(snapshot: Snapshot, seq: int, facts: Collection[str]) -> list[_Linked]:
    """The later entries whose kinds can have any of these facts."""
    kinds = [kind for kind in snapshot._reader.journal.kinds() if any(may_have(kind, fact) for fact in facts)]
    rows = sorted(row for kind in kinds for row in snapshot.rows(kind, after=seq))
    return [_Linked(row.seq, row.kind, snapshot.facts(row.seq, Links)) for row in rows]


def _quotations(snapshot: Snapshot, sources: set[int], later: list[_Linked]) -> dict[Place, Part]:
    """The parts that quote these entries, those that quote them in turn, and so on."""
    quoted, parts = set(sources), dict[Place, Part]()
    for seq, kind, links in later:
        if quoted.intersection(links.quotes):
            quoted.add(seq)
            parts |= _erasable(snapshot, seq, Kind.named(kind).quoted)
    return parts


def _erasable(snapshot: Snapshot, seq: int, names: Collection[str] | None = None) -> dict[Place, Part]:
    return {
        (seq, position): part
        for position, part in enumerate(snapshot.parts(seq))
        if part is not chain.ERASED and part.name not in chain.NEVER_ERASED and (names is None or part.name in names)
    }


def _boots_for_task(snapshot: Snapshot, seq: int) -> list[int]:
    """An agent boots its run with its task as the job. No fact links those two entries, so their texts are compared."""

    def texts(entry: int, name: str) -> list[object]:
        return [part.content or part.blobs for part in snapshot.parts(entry) if part.name == name]

    start = snapshot.row(seq)
    if start.kind != "agent.start":
        return []
    tasks, boots = texts(seq, "task"), snapshot.rows("boot", after=seq, run=start.run)
    return [boot.seq for boot in boots if any(job in tasks for job in texts(boot.seq, "job"))]


def _writes_a_handoff(snapshot: Snapshot, seq: int) -> bool:
    return any(version.space == HANDOFFS.name for version in snapshot.written_by(seq))


def _versions_with_content(snapshot: Snapshot, space: Space, key: str) -> list[Version]:
    return [each for each in snapshot.history(space, key) if snapshot.read(each).value is not None]


def _entries_with_blobs(store: Store, addresses: set[str]) -> list[int]:
    if not addresses:
        return []
    sharing, apart = set[int](), set[str]()
    with store.snapshot() as snapshot:
        for seq, listed in list(snapshot._reader.journal.blob_lists()):
            needed = blob_lists.reachable(chain.addresses_in(listed), snapshot.blob, apart)
            if addresses.isdisjoint(needed):
                apart |= needed
            else:
                sharing.add(seq)
    return sorted(sharing)


# gc


def gc(session: Session, keep_days: float, *, dry_run: bool) -> Collected:
    """Remove the values that no branch has had in the last `keep_days`. Code, output and history all stay."""
    if isinstance(keep_days, bool) or not isinstance(keep_days, int | float) or not 0 <= keep_days <= 100_000:
        raise BadInput(f"The retention is {keep_days!r} days.", hint="Give a number from 0 to 100,000.")
    store = session.store
    if not dry_run:
        store.check_writable()
    with store.snapshot() as snapshot:
        head = snapshot.head()
        cutoff = _last_before(snapshot, datetime.now(UTC) - timedelta(days=keep_days))
        unused, size = _unused_values(snapshot, cutoff)
    size += store._backend.loose_bytes()
    if dry_run:
        return Collected(None, keep_days, cutoff, len(unused), size, dry_run)
    with store._backend.using_reserve():
        seq = _remove_values(session, unused, cutoff, head)
        search.repair(store)
        tree.repair(store)
        is_compacted = _scrub_what_fits(store)
    for participant in session.participants:
        participant.after_gc()
    return Collected(seq, keep_days, cutoff, len(unused), size, dry_run, is_compacted)


def _last_before(snapshot: Snapshot, moment: datetime) -> int:
    """The last entry before a time. The search goes forwards, so a clock that once stepped back makes gc keep more."""
    last = 0
    for row in snapshot.rows():
        if datetime.fromisoformat(json.loads(row.header)["at"]) > moment:
            break
        last = row.seq
    return last


def _unused_values(snapshot: Snapshot, cutoff: int) -> tuple[list[Place], int]:
    """The values to remove, those with the most blobs first, and the number of bytes that would go with them."""
    in_use = set(_values_in_use(snapshot, cutoff))
    blob_counts, size, kept_blobs, freed_blobs = dict[Place, int](), 0, set[str](), set[str]()
    for seq in range(1, snapshot.head() + 1):
        parts = snapshot.parts(seq)
        for position, part in enumerate(parts):
            is_state = part.name == chain.VALUE and not parts[position - 1].content["history"]
            if is_state and seq <= cutoff and (seq, position) not in in_use:
                blob_counts[seq, position] = len(part.blobs)
                size += len(chain.to_json(part.content))
                freed_blobs.update(part.blobs)
            else:
                kept_blobs.update(part.blobs)
    kept_blobs = blob_lists.reachable(kept_blobs, snapshot.blob)
    size += sum(map(snapshot._reader.blobs.size, blob_lists.reachable(freed_blobs, snapshot.blob, kept_blobs)))
    return sorted(blob_counts, key=blob_counts.__getitem__, reverse=True), size


def _values_in_use(snapshot: Snapshot, cutoff: int) -> Iterator[Place]:
    """The values that some branch had at the cutoff, and those that a later entry has pointed back to."""
    for branch in [MAIN, *(each.key for each in snapshot.tagged_versions(BRANCHES, ""))]:
        point = snapshot.point(branch, cutoff)
        for space, key in snapshot.keys_between((), point):
            if version := snapshot.version(Space(space), key, on=point):
                yield version.origin, version.origin_part
    for seq in range(cutoff + 1, snapshot.head() + 1):
        for part in snapshot.parts(seq):
            if part.name == chain.WRITE and part.content["origin"]:
                yield part.content["origin"][0], part.content["origin"][1]


def _remove_values(session: Session, unused: list[Place], cutoff: int, head: int) -> int | None:
    """Erase them in one entry. If the disk has no room for that, in several, each of which makes room for the next."""
    seq, at_once, has_failed = None, len(unused), False
    while batch := unused[:at_once]:
        try:
            with session.begin() as transaction:
                for kind in (UNDO, RESTORE, MERGE, FORK):  # each can bring an old value back into use
                    transaction.conflict_if_appended(kind, after=head)
                transaction.erase(sorted(batch))
                summary = f"removed {len(batch)} values that were not in use after entry {cutoff}"
                seq = transaction.commit(GC, summary, GcFacts(cutoff=cutoff))
            unused, at_once, has_failed = unused[at_once:], at_once + at_once // 4 + 1, False
        except DiskFull:
            if has_failed and len(batch) == 1:
                raise
            at_once, has_failed = max(len(batch) // 2, 1), True
        if unused:
            _scrub_what_fits(session.store)
    return seq


def _scrub_what_fits(store: Store) -> bool:
    with suppress(DiskFull):
        store.scrub(compact=True)
        return True
    return False
