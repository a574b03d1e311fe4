"""A journal with its seals: those in its entries, in the mirror and in the user's own log, and their trails."""

import json
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Self

from coldboot.base.errors import BadInput, Damaged
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.seals.keyring import Keyring, LastSeal, SealCopy, SealLog, read_file
from coldboot.seals.kinds import SEAL, SEAL_COUNT, SEAL_SUFFIX, TRAIL_SUFFIX, SealFacts, mirror_folder
from coldboot.seals.signatures import MAX_BYTES, Checkpoint, Malformed, Pins, Signer, from_base64, origin_of, to_base64
from coldboot.store import chain, location
from coldboot.store.kinds import F, Kind
from coldboot.store.model import EntryRow
from coldboot.store.queries import Snapshot
from coldboot.store.session import Session
from coldboot.store.state_folder import DATABASE
from coldboot.store.tree import MerkleTree
from coldboot.store.verify import Progress

MOST_MARKS = 2048
_MARK_BYTES = 8
_NEARBY = 500


class SealedJournal:
    """One store's journal, with all the places that know something of its seals."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.store = session.store
        self.keyring = Keyring()
        self.id = session.store.journal_id
        self.origin = origin_of(self.id)
        self.log = SealLog(self.keyring, self.id)

    @cached_property
    def place(self) -> str:
        """Where the store is, which tells it from a copy."""
        address = self.store.address
        return address.place if address else str(location.state_for(self.session.project, self.store))

    @cached_property
    def sealed_here(self) -> int:
        """How many seals of the user's log lead up to the last that was made in this place."""
        return max((n for n, (_, place) in enumerate(self.log.all(), 1) if place == self.place), default=0)

    def made(self, last: LastSeal) -> bool:
        """Whether a seal is of this very store, here or before it moved, and not of a copy."""
        if last.place == self.place:
            return True
        is_gone = ospath.isabs(last.place) and not os.path.exists(ospath.join(last.place, DATABASE))
        return is_gone and not self.sealed_here

    def remembered(self) -> Iterator[SealCopy]:
        """The user's own seals that this store has to extend. What a copy went on to seal is not among them."""
        last = self.log.last()
        if last is None or self.made(last):
            return self.log.copies()
        return (copy for copy, _ in islice(self.log.all(), self.sealed_here))

    def mirrored(self) -> Iterator[SealCopy]:
        """The seals in the mirror's files, oldest first."""
        folder, names = mirror_folder(self.id), []
        with suppress(OSError):
            names = sorted(name for name in os.listdir(self.session.project / folder) if name.endswith(SEAL_SUFFIX))
        for name in names:
            path = self.session.project / folder / name
            yield SealCopy(f"in {folder}/{one_line(name)}", _read(path) or "", trail_beside(path))

    def extends(self, snapshot: Snapshot, checkpoint: Checkpoint) -> bool:
        """Whether the journal begins with what a checkpoint covers. It takes O(log n), and trusts the cached hashes."""
        if last_entry(snapshot) < checkpoint.size:
            return False
        return checkpoint == (self.origin, checkpoint.size, MerkleTree(snapshot).hash(0, checkpoint.size))

    def holds(self, snapshot: Snapshot, checkpoint: Checkpoint, trail: "Trail | None") -> bool:
        """`extends`, and since the cache could outlive rewritten entries, that the last sealed one is unchanged."""
        with suppress(Damaged):
            return self.extends(snapshot, checkpoint) and (trail is None or trail.ends_in(snapshot))
        return False

    def announced_counter(self, snapshot: Snapshot, pins: Pins, tpm: str) -> int | None:
        """The highest value that this journal has announced for the counter of the TPM with this key."""
        for _, facts in recorded(snapshot, SEAL_COUNT):
            said = pins.statement(facts.statement, "count", checkpoint=str, tpm=str, counter=int)
            with suppress(Malformed):
                if said and said["tpm"] == tpm and self.extends(snapshot, Checkpoint.parse(said["checkpoint"])):
                    return int(said["counter"])
        return None

    def counter_problem(self, actual: int | None, announced: int | None) -> str | None:
        """Why the TPM's counter says that this store was rolled back, if it does.

        Each increment is announced in the journal first. So a crash leaves the TPM behind, and only a restore ahead.
        """
        if actual is None:
            if announced is None:
                return None
            return "The TPM no longer has this journal's counter, so a rollback would not show."
        old_copy = f"The store is an old copy: the TPM's counter for it is at {actual}"
        if announced is None:
            return None if os.path.exists(self.log.new_counter) else f"{old_copy}, and it knows of no quoted seal."
        return f"{old_copy}, and it knows only of {announced}." if actual > announced else None


def trail_beside(seal: Path) -> str | None:
    return _read(seal.with_suffix(TRAIL_SUFFIX))


def _read(path: Path) -> str | None:
    with suppress(BadInput):
        return read_file(path, MAX_BYTES, plain_only=True)
    return None


# The entries. These functions allow for a journal that has been tampered with.


def recorded(snapshot: Snapshot, kind: Kind[F], limit: int | None = None) -> Iterator[tuple[EntryRow, F]]:
    """The entries of a kind with their facts, newest first. Those of a damaged entry are empty."""
    for row in snapshot.rows(kind, newest_first=True, limit=limit):
        facts = kind.facts()
        with suppress(Damaged, ValueError, TypeError):
            facts = snapshot.facts(row.seq, kind.facts)
        yield row, facts


def recorded_seals(snapshot: Snapshot, limit: int | None = None) -> Iterator[tuple[int, SealCopy]]:
    """The seals in the journal, each with the number of its entry, newest first."""
    for row, facts in recorded(snapshot, SEAL, limit):
        yield row.seq, SealCopy(f"in entry {row.seq}", str(facts.seal or ""), facts.trail)


def last_entry(snapshot: Snapshot) -> int:
    """The last entry that is really there, whatever the recorded head says."""
    return next((row.seq for row in snapshot.rows(newest_first=True, limit=1)), 0)


def uncovered(snapshot: Snapshot, size: int) -> int:
    """How many entries follow a seal, apart from those right after it that do nothing but record it."""
    later = snapshot.head() - size
    for row in snapshot.rows(after=size, limit=100) if size else ():
        with suppress(Damaged, ValueError, TypeError):
            if row.kind in (SEAL, SEAL_COUNT) and len(snapshot.parts(row.seq)) == 2:  # its summary and its facts
                facts = snapshot.facts(row.seq, SealFacts)
                if facts.entries == size and not facts.erased:
                    later -= 1
    return max(later, 0)


# Trails


@dataclass(frozen=True)
class Trail:
    """Short marks of the entries that a seal added, kept beside it to say where a rewritten journal differs.

    A mark is four bytes of an entry's hash and four of its commit id. Each hash depends on all before it, so the first
    mark that differs is the first entry that does. Whether a seal holds is for its root alone to say.
    """

    marks: dict[int, bytes]  # by entry, in order

    @classmethod
    def read(cls, pins: Pins, text: object, checkpoint: Checkpoint) -> Self | None:
        """The trail in a statement. None unless a pinned key signed it for this checkpoint."""
        fields = pins.statement(text, "trail", checkpoint=str, after=int, marks=str)
        if fields and fields["checkpoint"] == str(checkpoint) and 0 <= fields["after"] <= checkpoint.size:
            with suppress(Malformed):
                marked = _marked(fields["after"], checkpoint.size)
                data = from_base64(fields["marks"], "it", len(marked) * _MARK_BYTES)
                return cls({seq: data[n * _MARK_BYTES : (n + 1) * _MARK_BYTES] for n, seq in enumerate(marked)})
        return None

    def ends_in(self, snapshot: Snapshot) -> bool:
        """Whether the last entry that it marks is unchanged."""
        return all(_mark_at(snapshot, seq) == self.marks[seq] for seq in list(self.marks)[-1:])

    def narrow(self, snapshot: Snapshot, first: int, last: int) -> tuple[int, int]:
        """Of a range that holds the first changed entry, the part that the marks leave."""
        for seq in self.marks:
            if first <= seq <= last and _mark_at(snapshot, seq) != self.marks[seq]:
                return self._after_match(first, seq), seq
        narrowed = self._after_match(first, last + 1)
        return narrowed if narrowed <= last else first, last

    def _after_match(self, first: int, before: int) -> int:
        marked = list(self.marks)
        earlier = bisect_left(marked, before)
        return max(first, marked[earlier - 1] + 1) if earlier else first

    def fate(self, snapshot: Snapshot, seq: int) -> str:
        """What became of the first entry that differs, going by where the commit ids now stand."""
        now = [_mark(row)[4:] for row in snapshot.rows(after=seq - 1, before=seq + _NEARBY + 1)]
        sealed = [self.marks[each][4:] for each in range(seq, seq + _NEARBY) if each in self.marks]
        if not now or seq not in self.marks:
            return "was changed"
        if now[0] == sealed[0]:
            return "was edited"
        is_later, is_early = sealed[0] in now, now[0] in sealed
        if is_later:
            return "was reordered" if is_early else "was inserted"
        return "was dropped" if is_early else "was dropped or replaced"


def sign_trail(
    snapshot: Snapshot, signer: Signer, checkpoint: Checkpoint, after: int, progress: Progress | None
) -> str:
    """The trail of the entries since `after`, as a statement. Raises Damaged unless they continue the chain."""
    marked, marks, last = _marked(after, checkpoint.size), [], after
    previous = next((row.hash for row in snapshot.rows(after=after - 1, before=after + 1)), chain.NO_HASH)
    for row in snapshot.rows(after=after, before=checkpoint.size + 1):
        if row.seq != last + 1 or not _follows(row, previous):
            break
        last, previous = row.seq, row.hash
        if last in marked:
            marks.append(_mark(row))
        if progress:
            progress(last - after, checkpoint.size - after)
    if last != checkpoint.size:
        raise Damaged(
            f"The chain is broken at entry {last + 1}, so nothing was sealed.",
            hint="Run `coldboot verify` to see the extent.",
        )
    return signer.sign_statement("trail", checkpoint=str(checkpoint), after=after, marks=to_base64(b"".join(marks)))


def _follows(row: EntryRow, previous: str) -> bool:
    with suppress(ValueError, TypeError, LookupError):
        header = json.loads(row.header)
        return (header["seq"], header["prev"], chain.leaf_hash(row.header).hex()) == (row.seq, previous, row.hash)
    return False


def _marked(after: int, size: int) -> range:
    """The entries to mark: all if there are few enough, else evenly spaced ones. The last is always among them."""
    step = max(1, (size - after + MOST_MARKS - 1) // MOST_MARKS)
    return range(size, after, -step)[::-1]


def _mark(row: EntryRow) -> bytes:
    header = row.header if isinstance(row.header, bytes) else b""
    return chain.leaf_hash(header)[:4] + sha256(str(row.commit_id).encode()).digest()[:4]


def _mark_at(snapshot: Snapshot, seq: int) -> bytes | None:
    return next(map(_mark, snapshot.rows(after=seq - 1, before=seq + 1)), None)
