"""The check of the journal against its hashes, and of every table and blob against the journal."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from coldboot.base.errors import Damaged
from coldboot.store import blob_lists, blobs, chain, search, tree
from coldboot.store.backend import PartRow
from coldboot.store.erasure import ERASE, ERASED_AGAIN, Links
from coldboot.store.kinds import GC, Kind
from coldboot.store.model import NOTES, SEARCHED, EntryRow, Head, Part, Version
from coldboot.store.queries import Snapshot
from coldboot.store.session import Participant
from coldboot.store.store import Store

Progress = Callable[[int, int], None]
MAX_PROBLEMS = 100
_MOST_REMEMBERED = 100_000
_REBUILD = "`coldboot gc` builds it again."


@dataclass(frozen=True)
class Verification:
    """The result of `verify`."""

    ok: bool
    problems: list[str]
    entries: int
    blobs: int
    head: str
    erased: list[int]  # the entries whose content `erase` removed
    notes: list[str]


def verify(
    store: Store, progress: Progress | None = None, others: Sequence[Participant] = (), *, damage_only: bool = False
) -> Verification:
    """Check one moment of the store, in bounded memory, without loading any value. `others` add their own.

    With `damage_only`, a copy that an erasure missed is no problem, as an import must not refuse an export for one.
    """
    from concurrent.futures import ThreadPoolExecutor, wait

    # The database's own check cannot say how far it is, so it runs beside ours, which can.
    with ThreadPoolExecutor(1) as pool:
        faults = pool.submit(_database_faults, store)
        found = _check_content(store, progress)
        while progress and wait([faults], timeout=0.5).not_done:
            progress(1, 1)
    problems = list(dict.fromkeys([*faults.result(), *found.damage]))
    for more, notes in (each.verify() for each in others):
        problems += more[:MAX_PROBLEMS]
        found.notes += notes
    if not damage_only:
        problems += found.missed_copies[:MAX_PROBLEMS]
    if store.needs_scrub():
        found.notes.append("An erase or gc has not finished, so erased bytes may still be on disk. Run `coldboot gc`.")
    counts = found.counts
    return Verification(
        not problems, problems, counts["entries"], counts["blobs"], found.head, found.erased, found.notes
    )


def is_sound_after(snapshot: Snapshot, journal_id: str, last: Head, progress: Progress) -> bool:
    """Whether the journal still has `last`, and the entries after it are sound. If not, only `verify` can say why."""
    if last.seq and (snapshot.head() < last.seq or snapshot.entry(last.seq).hash != last.hash):
        return False
    return _Pass(snapshot, journal_id, _Findings(), progress).is_sound_after(last)


class _Findings:
    def __init__(self) -> None:
        self.counts = {"entries": 0, "blobs": 0}  # the rows of each table
        self.head = chain.NO_HASH
        self.damage: list[str] = []
        self.missed_copies: list[str] = []
        self.erased: list[int] = []
        self.notes: list[str] = []


def _database_faults(store: Store) -> list[str]:
    try:
        with store._backend.reading() as reader:
            return reader.journal.faults()
    except Damaged as error:
        return [str(error)]


def _check_content(store: Store, progress: Progress | None) -> _Findings:
    found = _Findings()
    try:
        with store._backend.steady(), store.snapshot() as snapshot:
            found.counts, found.head = snapshot._reader.journal.counts(), snapshot.tip().hash
            for problem in _Pass(snapshot, store.journal_id, found, progress).problems():
                if len(found.damage) >= MAX_PROBLEMS:
                    found.damage.append(f"The check stopped after {MAX_PROBLEMS} problems.")
                    break
                found.damage.append(problem)
    except Damaged as error:
        found.damage.append(str(error))
    return found


class _Pass:
    """One pass over the blobs and the entries. It counts the rows that they imply, and each check yields its damage."""

    def __init__(self, snapshot: Snapshot, journal_id: str, found: _Findings, progress: Progress | None) -> None:
        self._snapshot = snapshot
        self._journal, self._blobs = snapshot._reader.journal, snapshot._reader.blobs
        self._search = snapshot._reader.search
        self._head = snapshot.tip()
        self._journal_id = journal_id
        self._found = found
        self._progress = progress
        self._done = 0
        self._expected: Counter[str] = Counter()
        self._bad_blobs: dict[str, str] = {}
        self._named_bad_blobs: set[str] = set()
        self._sound_lists: set[str] = set()  # all that these hold is there, so the versions that share one skip it
        self._emptied: Counter[int] = Counter()  # how many parts name each entry as the one that erased them
        self._erasers: dict[int, int] = {}  # entries whose copies had to go, each with the last entry that required it

    def problems(self) -> Iterator[str]:
        for address in self._blobs.addresses():
            try:
                blobs.unpack(address, self._blobs.get(address))
            except Damaged as error:
                self._bad_blobs[address] = str(error)
            self._advance()
        yield from self._check_chain()
        yield from (problem for address, problem in self._bad_blobs.items() if address not in self._named_bad_blobs)
        for seq in self._emptied:
            yield f"Parts are missing in the name of entry {seq}, which records no such erasure."
        for space in SEARCHED:
            yield from self._search(space).faults()
            if self._search(space).totals().passages != self._expected[space]:
                yield f"The search index has {space}s that no intact entry accounts for. {_REBUILD}"
        for rows in ("parts", "versions", "keys"):
            stored, expected = self._found.counts[rows], self._expected[rows]
            if stored != expected:
                yield f"The store has {stored} {rows}, but the journal's intact entries account for {expected}."

    def is_sound_after(self, last: Head) -> bool:
        for row in self._snapshot.rows(after=last.seq):
            if row.seq != last.seq + 1 or next(self._check_entry(row, last), None):
                return False
            parts = self._snapshot.parts(row.seq)
            if parts[1].content.get("erased"):  # which reaches back into what was checked
                return False
            for address in self._needed_by(each for part in parts for each in part.blobs):
                self._snapshot.blob(address)
                self._note_sound([address])
            last = Head(row.seq, row.hash)
            self._advance()
        return last == self._head

    def _needed_by(self, addresses: Iterable[str]) -> list[str]:
        return sorted(blob_lists.reachable(addresses, self._snapshot.blob, self._sound_lists))

    def _note_sound(self, addresses: list[str]) -> None:
        if len(self._sound_lists) > _MOST_REMEMBERED:
            self._sound_lists.clear()
        self._sound_lists.update(filter(blobs.is_list, addresses))

    def _advance(self) -> None:
        self._done += 1
        if self._progress:
            self._progress(self._done, self._found.counts["entries"] + self._found.counts["blobs"] or self._head.seq)

    def _check_chain(self) -> Iterator[str]:
        last, seen = Head(0, chain.NO_HASH), 0
        cache = tree.CacheAudit(self._snapshot, self._found.counts["subtrees"])
        for row in self._snapshot.rows():
            if row.seq != last.seq + 1:
                yield _missing(last.seq + 1, row.seq - 1)
            yield from self._check_entry(row, last)
            cache.add(row.header)
            last, seen = Head(row.seq, row.hash), seen + 1
            self._advance()
        if self._head.seq > last.seq:
            yield _missing(last.seq + 1, self._head.seq)
        elif self._head != last:
            yield f"The journal's recorded head is not its last entry, {last.seq}."
        if seen != self._found.counts["entries"]:
            yield "The journal has entries numbered below 1."
        if not cache.is_sound:
            yield f"The hashes that sealing has cached disagree with the entries. If nothing else is wrong, {_REBUILD}"

    def _check_entry(self, row: EntryRow, last: Head) -> Iterator[str]:
        part_rows = self._journal.parts(row.seq)
        self._expected["parts"] += len(part_rows)
        try:
            if chain.leaf_hash(row.header).hex() != row.hash:
                yield f"Entry {row.seq}: its header was changed."
                return
            parts = [chain.decode_part(part, row.seq) for part in part_rows]
            implied, versions = chain.index(row.header, parts)
            yield from self._check_passages(row.seq, versions, parts)
            yield from self._check_header(row, last, part_rows)
            yield from self._check_erasures(row, part_rows, parts)
            self._find_missed_copy(row, part_rows, parts)
        except (Damaged, ValueError, TypeError, LookupError, AttributeError, OverflowError):
            yield f"Entry {row.seq}: its content was changed."
            return
        if implied != row:
            yield f"Entry {row.seq}: its row in the entries table disagrees with its header."
        yield from self._check_versions(row.seq, versions)
        yield from self._check_blobs(row.seq, parts)

    def _check_header(self, row: EntryRow, last: Head, part_rows: list[PartRow]) -> Iterator[str]:
        header = json.loads(row.header)
        if header["journal"] != self._journal_id:
            yield f"Entry {row.seq} belongs to another journal."
        if row.seq == last.seq + 1 and header["prev"] != last.hash:
            yield f"Entry {row.seq} does not follow entry {last.seq}: one of them was rewritten."
        root = chain.tree_root([part.digest for part in part_rows]).hex()
        if header["parts"] != root or self._journal.part(row.seq, len(part_rows) - 1) != part_rows[-1]:
            yield f"Entry {row.seq}: a part was added, removed or replaced."

    def _check_versions(self, seq: int, versions: list[Version]) -> Iterator[str]:
        for version in versions:
            where = version.branch, version.space, version.key
            is_newest = self._journal.version(*where, self._head.seq) == version
            self._expected["versions"] += 1
            if is_newest:
                self._expected["keys"] += 1
            if self._journal.version(*where, seq) != version or (is_newest and self._journal.latest(*where) != version):
                yield f"Entry {seq}: the tables disagree with it about {version.space} {version.key!r}."

    def _check_passages(self, seq: int, versions: list[Version], parts: list[Part]) -> Iterator[str]:
        for space, passage in search.implied(self._snapshot, versions, parts):
            self._expected[space] += 1
            if self._search(space).get([passage.id]) != [passage]:
                yield f"Entry {seq}: the search index disagrees with it about {space} {passage.key!r}. {_REBUILD}"

    def _check_blobs(self, seq: int, parts: list[Part]) -> Iterator[str]:
        for before, part in zip([parts[0], *parts], parts, strict=False):
            if not part.blobs:
                continue
            needed = self._needed_by(part.blobs)
            bad = [address for address in needed if address in self._bad_blobs]
            self._named_bad_blobs.update(bad)
            if bad := bad or self._blobs.missing(needed):
                is_value = part.name == chain.VALUE and before.name == chain.WRITE
                owner = f"{before.content['space']} {before.content['key']!r}" if is_value else part.name
                first = self._bad_blobs.get(bad[0], f"Blob {bad[0][:12]} is missing.")
                yield f"Entry {seq}: {owner} has {len(bad)} damaged of {len(needed)} blobs. {first}"
            else:
                self._note_sound(needed)

    # Erasures

    def _check_erasures(self, row: EntryRow, part_rows: list[PartRow], parts: list[Part]) -> Iterator[str]:
        """Each emptied part has to be listed by a later entry, and each listed part has to be empty."""
        for part in part_rows:
            if part.erased_by is not None:
                self._emptied[part.erased_by] += 1
                if part.salt or part.body or part.blobs:
                    yield f"Entry {row.seq}: a part is marked as erased, but is not empty."
        listed = parts[1].content.get("erased") if parts[1].name == chain.FACTS else None
        if not listed:
            return
        erasers = [self._journal.erased_by(seq, position) for seq, position in listed]
        if None in erasers:
            yield f"Entry {row.seq} erased content that is there again."
        if self._emptied.pop(row.seq, 0) != erasers.count(row.seq):
            yield f"Parts are missing in the name of entry {row.seq}, which does not list them."
        if row.kind in (ERASE, ERASED_AGAIN):
            self._found.erased += sorted({seq for seq, _ in listed} - set(self._found.erased))
        if row.kind == GC:
            note = f"{len(listed)} old values were removed by gc"
        elif row.kind == ERASE:
            note = f"Entry {parts[1].content['target']} was erased by {row.actor}"
        elif row.kind == ERASED_AGAIN:
            note = "What was erased or forgotten since an export was removed again"
        else:
            note = f"A note was forgotten by {row.actor}"
        self._found.notes.append(f"{note} in entry {row.seq}.")

    def _find_missed_copy(self, row: EntryRow, part_rows: list[PartRow], parts: list[Part]) -> None:
        """An entry has to have lost what it quoted from one that was later erased, or whose note was forgotten."""
        erasers = [part_rows[0].erased_by]  # the summary goes only when the whole entry does
        for write, value in zip(parts, part_rows[1:], strict=False):
            if write.name == chain.WRITE and write.content["space"] == NOTES.name:
                erasers.append(value.erased_by)
        quotes = Links(**parts[1].content).quotes if self._erasers else ()
        if sources := [each for each in quotes if self._erasers.get(each, 0) > row.seq]:
            erasers += (self._erasers[each] for each in sources)
            if any(part.name in Kind.named(row.kind).quoted for part in parts):
                self._found.missed_copies.append(
                    f"Entry {row.seq} still quotes entry {sources[0]}, which entry {self._erasers[sources[0]]} erased. "
                    f"`coldboot erase {row.seq}` removes the copy."
                )
        if any(erasers):
            self._erasers[row.seq] = max(filter(None, erasers))


def _missing(first: int, last: int) -> str:
    return f"Entry {first} is missing." if first == last else f"Entries {first} to {last} are missing."
