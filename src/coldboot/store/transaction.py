"""The commit path. A transaction reads one moment, keeps its writes in memory, and appends them as one entry.

`Transaction.commit` makes new blobs durable, and has the back end take the write lock. Under the lock, `_write_entry`
checks that nothing it depends on has changed, encodes the entry with `chain`, and appends it with its index rows.
Where all that it depends on is keys, it is first offered to a server, which checks them and appends it by itself.
"""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple, Self, TypeVar, Unpack, overload

from coldboot.base.errors import Conflict, Damaged, NotFound, Refused, StoreError, refuse_in_fork
from coldboot.store import blob_lists, blobs, chain, search
from coldboot.store.backend import Offer, PartRow, Query, StoredBlob, Unchanged, Writer
from coldboot.store.kinds import GC, F, Facts, Kind
from coldboot.store.model import (
    BRANCHES,
    EVERY_BRANCH,
    MAIN,
    RUNS,
    SEARCHED,
    Author,
    Bytes,
    EntryRow,
    Head,
    Part,
    Point,
    Record,
    Scope,
    Space,
    Version,
    check_key,
)
from coldboot.store.queries import Filter, Queries, Snapshot
from coldboot.store.store import Batch, Committed, RunCheck, Store

_LONGEST_INLINE_TEXT = 16 << 10
_TEXT_CHUNK_BYTES = 1 << 20
_ATTEMPTS = 50
_Key = tuple[Space, str]
_Result = TypeVar("_Result")


class Mode(Enum):
    """What a write does if someone else has written its key in the meantime."""

    CHECKED = auto()  # raises Conflict
    BLIND = auto()  # wins: the value does not depend on the old one
    IDEMPOTENT = auto()  # is dropped if the key already has this value, else raises Conflict


class _Write(NamedTuple):
    tag: str | None
    mode: Mode
    value: str | None = None  # as JSON, so that the caller's object can go on changing
    blobs: tuple[str, ...] = ()
    origin: tuple[int, int] | None = None


def _beginning(store: Store, branch: str) -> tuple[Head, Point]:
    if branch == MAIN:
        head = store.tip()
        return head, (Scope(MAIN, 0, head.seq),)
    with store.snapshot() as snapshot:
        head = snapshot.tip()
        return head, snapshot.point(branch, head.seq)


class Transaction:
    """The reads and writes of one entry. Use it as a context manager. It holds no lock until `commit`.

    Unless `fenced` is False, the commit fails if the author's run has been closed or taken over. With
    `state_only`, as in a rollout, it refuses to write history.
    """

    def __init__(self, store: Store, author: Author, *, fenced: bool = True, state_only: bool = False) -> None:
        self.store = store
        self.author = author
        self.commit_id = os.urandom(16).hex()
        self.seen, self.point = _beginning(store, author.branch)
        self.as_of = self.seen.seq  # the last entry that it sees
        self.appended = self.seen  # its own entry, once it is committed
        self.origins: dict[tuple[str, str], int] = {}  # by space and key, the entry whose value it has read
        self._fenced = fenced
        self._state_only = state_only
        self._reads: set[_Key] = set()
        self._writes: dict[_Key, _Write] = {}
        self._watched: set[tuple[str, str]] = set()
        self._conflicting_entries: list[Query] = []
        self._conflicting_facts: set[str] = set()
        self._parts: list[Part] = []
        self._erasures: list[tuple[int, int]] = []
        self._added: set[str] = set()  # the blobs whose bytes it was given
        self._listed: set[str] = set()  # the blobs in the lists that it has added
        self._staging = store._backend.stage()
        self.seq: int | None = None  # its entry, once that is durable
        self.is_over = False  # its block has ended, though a task that began in it may go on
        self._pid = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._staging.discard()

    # Reading

    def get(self, space: Space, key: str) -> Record | None:
        """Read a key. The commit fails if it has moved by then, even if it was absent."""
        if (space, key) not in self._writes:
            self._reads.add((space, key))
        record = self.peek(space, key)
        if record and record.seq <= self.as_of:
            self.origins[space.name, key] = record.origin
        return record

    def peek(self, space: Space, key: str) -> Record | None:
        """Read a key without depending on it. A write of its own has the version that it would get if it were next."""
        write = self._writes.get((space, key))
        if write is not None:
            seq = self.as_of + 1
            return Record(key, json.loads(write.value), write.tag or "", write.blobs, seq, seq) if write.value else None
        return self.store.record(space, key, on=self.point, at=self.as_of)

    def keys(self, space: Space, prefix: str = "") -> list[str]:
        """The live keys. The commit does not depend on the list."""
        keys = set(self.store.versions(space, prefix, on=self.point, at=self.as_of))
        for (written_space, key), write in list(self._writes.items()):
            if written_space == space and key.startswith(prefix):
                if write.tag is None:
                    keys.discard(key)
                else:
                    keys.add(key)
        return sorted(keys)

    def depend_on(self, space: Space, key: str) -> None:
        """Have the commit fail if a key has moved, like `get`, for a caller that has read it by a query."""
        self._reads.add((space, key))

    def watch(self, space: Space, prefix: str) -> None:
        """Have the commit fail if any state under this prefix has been written in the meantime, even a new key."""
        self._watched.add((space.name, prefix))

    def conflict_if_appended(self, kind: Kind[Any] | None = None, **where: Unpack[Filter]) -> None:
        """Have the commit fail if an entry like this has been written in the meantime, or since `after`."""
        query = Query(kind=kind, **where)
        self._conflicting_entries.append(replace(query, after=query.after or self.as_of, limit=1))

    def conflict_if_erased(self) -> None:
        """Have the commit fail if anything is erased or forgotten first, since that could not reach this entry."""
        self._conflicting_facts.add("erased")

    def conflict_if_quoted(self) -> None:
        """Have the commit fail if an entry that quotes others is written first, since this one would miss it."""
        self._conflicting_facts.add("quotes")

    # Writing

    def put(
        self, space: Space, key: str, value: Any, *, tag: str = "", blobs: Iterable[str] = (), mode: Mode = Mode.CHECKED
    ) -> None:
        self._write(space, key, _Write(tag, mode, chain.to_json(value), tuple(blobs)))

    def delete(self, space: Space, key: str, *, mode: Mode = Mode.CHECKED) -> None:
        self._write(space, key, _Write(None, mode))

    def put_back(self, space: Space, key: str, version: Version | None) -> None:
        """Make a key what it was in another version, by pointing to that version's value."""
        origin = (version.origin, version.origin_part) if version else (0, 0)
        self._write(space, key, _Write(version.tag if version else None, Mode.CHECKED, origin=origin))

    def written(self) -> list[str]:
        """The keys that it has put or deleted so far."""
        return [key for _, key in self._writes]

    def _write(self, space: Space, key: str, write: _Write) -> None:
        if self.seq is not None:
            raise RuntimeError("This transaction has been committed.")
        if space.history and self._state_only:
            raise Refused(f"A rollout cannot write a real {space.name}.", hint="Keep it in a variable or a key.")
        refuse_in_fork(self._pid)
        self._writes[space, check_key("key", key)] = write

    def attach(self, name: str, content: Any, *, blobs: Iterable[str] = ()) -> None:
        """Add a part that can be erased. A long text goes into blobs; other content may name its own."""
        if isinstance(content, str) and len(content) > _LONGEST_INLINE_TEXT:
            data = memoryview(content.encode(errors="backslashreplace"))
            pieces = (data[start : start + _TEXT_CHUNK_BYTES] for start in range(0, len(data), _TEXT_CHUNK_BYTES))
            self._parts.append(Part(name, None, tuple(map(self.add_blob, pieces))))
        else:
            self._parts.append(Part(name, content, tuple(blobs)))

    def erase(self, parts: Iterable[tuple[int, int]]) -> None:
        """Empty these parts, and drop the blobs that nothing needs any longer."""
        self._erasures += parts

    def add_blob(self, data: Bytes) -> str:
        """Stage bytes and return their address. Bytes that are already stored are not written again."""
        if len(data) > blobs.MAX_BLOB_BYTES:
            raise ValueError(f"A blob holds at most {blobs.MAX_BLOB_BYTES} bytes: cut it into chunks.")
        refuse_in_fork(self._pid)
        address = blobs.address_of(data)
        if address not in self._staging and not self._is_stored(address):
            self._staging.add(address, blobs.pack(data))
        self._added.add(address)
        return address

    def add_list(self, addresses: Sequence[str]) -> str:
        """One address that stands for all of these blobs, in their order. `blob_lists.unfold` gives them back."""
        if any(map(blobs.is_list, addresses)):
            raise ValueError("A list is made from plain blobs.")
        refuse_in_fork(self._pid)
        root, lists = blob_lists.fold(addresses)
        with self.store._backend.reading() as reader:
            missing = set(reader.blobs.missing(list(lists)))
        for address, content in lists.items():
            # Only those over bytes that were given anew are read: that is how a damaged value is assigned again.
            if address in missing or not self._added.isdisjoint(chain.addresses_in(content)):
                self._added.add(address)
                if address not in self._staging and (address in missing or not self._is_stored(address)):
                    self._staging.add(address, StoredBlob(False, content))
        self._listed.update(addresses, lists)
        return root

    def _is_stored(self, address: str) -> bool:
        with self.store._backend.reading() as reader, suppress(Damaged):  # a damaged copy must not stand in for it
            return blobs.unpack(address, reader.blobs.get(address)) is not None
        return False

    def blob(self, address: str) -> Bytes:
        staged = self._staging.read(address)
        return blobs.unpack(address, staged) if staged else self.store.blob(address)

    # Committing

    @overload
    def commit(self, kind: Kind[Facts], summary: str, /) -> int: ...

    @overload
    def commit(self, kind: Kind[F], summary: str, facts: F, /) -> int: ...

    def commit(self, kind: Kind[Any], summary: str, facts: Facts | None = None, /) -> int:
        """Append one entry with every write, and return its number. Calling it again returns the same.

        Once this returns, the entry survives a killed process and a power cut.

        Raises:
            Conflict: something that it read or wrote has moved, or its run or branch has. Nothing was written.
            Exception: whatever `Store.after_commit` raises. Then the entry is durable, and `seq` is set.
        """
        backend = self.store._backend

        def write(writer: Writer) -> int:
            backend.probe("locked")
            seq = self._write_entry(Batch(writer), kind, summary, facts)
            backend.probe("rows_written")
            return seq

        backend.probe("begin")
        self._staging.flush()
        backend.probe("blobs_durable")
        if appended := self._offer(kind, summary, facts):
            self.appended = appended
        with backend.using_reserve() if self._erasures else nullcontext():
            self.seq = seq = (
                appended.seq if appended else backend.commit(self.commit_id, self.seen, self._staging, write)
            )
        backend.probe("committed")
        if self.store.after_commit:
            self.store.after_commit([self._committed(kind)])
        return seq

    def commit_in(self, batch: Batch, kind: Kind[F], summary: str, facts: F | None = None) -> int:
        """`commit` inside `Store.write`, which makes several entries durable together."""
        seq = self._write_entry(batch, kind, summary, facts)
        batch.entries_added.append(self._committed(kind))
        return seq

    def _committed(self, kind: Kind[Any]) -> Committed:
        return Committed(kind, {space for space, _ in self._writes}, bool(self._erasures))

    def _write_entry(self, batch: Batch, kind: str, summary: str, facts: Facts | None) -> int:
        """Under the write lock: check, encode and append."""
        writer, head = batch._writer, batch.tip()
        run = self._check_run(batch, head)
        needless = self._check_keys(batch, head.seq)
        self._check_entries(batch, head.seq)
        parts = self._all_parts(summary, facts, needless)
        self._check_blobs(writer, parts)
        writer.blobs.adopt(self._staging)
        header, rows = self._encode(kind, parts, head)
        entry, _ = append_entry(writer, header, parts, rows)
        self.appended = Head(entry.seq, entry.hash)
        if run and (RUNS, run.key) not in self._writes:  # if the commit then fails, this is never the head
            self.store.last_run_check = RunCheck(self.author, self.appended, run)
        if self._erasures:
            frees_blobs = any((row := writer.journal.part(*each)) and row.blobs for each in self._erasures)
            writer.journal.erase(self._erasures, entry.seq)
            search.erase(writer, self._erasures)
            if frees_blobs or kind == GC:
                writer.blobs.delete(_unneeded_blobs(writer))
        return entry.seq

    def _offer(self, kind: str, summary: str, facts: Facts | None) -> Head | None:
        """Have a server append it, if a server can check it. Returns its entry if that was done."""
        if not self.store.address or (unchanged := self._keys_depended_on()) is None:
            return None

        def draft() -> Offer:
            parts = self._all_parts(summary, facts, set())
            self.store.probe("locked")
            header, rows = self._encode(kind, parts, self.seen)
            entry, versions = chain.index(header, parts)
            self.store.probe("rows_written")
            return Offer(self.seen, entry, rows, versions, unchanged, list(self._watched))

        return self.store._server.offer(draft, self._staging)

    def _keys_depended_on(self) -> list[Unchanged] | None:
        """The checks below, as conditions on keys. None if it needs a check or a write that is more than that."""
        writes, branch = self._writes, self.author.branch
        named = [*(part.blobs for part in self._parts), *(write.blobs for write in writes.values()), self._listed]
        if (
            self._erasures
            or self._conflicting_entries
            or self._conflicting_facts
            or any(write.mode is Mode.IDEMPOTENT or space.name in SEARCHED for (space, _), write in writes.items())
            or any(blob not in self._staging for each in named for blob in each)
        ):
            return None
        keys = self._reads | {key for key, write in writes.items() if write.mode is Mode.CHECKED}
        found = [Unchanged(EVERY_BRANCH if s.history else branch, s.name, key, self.as_of) for s, key in keys]
        if branch != MAIN:
            found.append(Unchanged(EVERY_BRANCH, BRANCHES.name, branch, self.as_of))
        if self.author.run and self._fenced:
            if not (passed := self.store.last_run_check) or passed.author != self.author:
                return None
            found.append(Unchanged(EVERY_BRANCH, RUNS.name, self.author.run, passed.run.seq))
        return found

    def _encode(self, kind: str, parts: list[Part], after: Head) -> tuple[bytes, list[PartRow]]:
        rows = [chain.encode_part(part) for part in parts]
        header = chain.encode_header(
            journal=self.store.journal_id,
            seq=after.seq + 1,
            at=chain.now(),
            author=self.author,
            kind=kind,
            commit=self.commit_id,
            prev=after.hash,
            parts=rows,
        )
        return header, rows

    def _all_parts(self, summary: str, facts: Facts | None, needless: set[_Key]) -> list[Part]:
        added = {"erased": self._erasures, "worktree": self.store.worktree, "clone": self.store.clone}
        stored = (vars(facts) if facts else {}) | {name: value for name, value in added.items() if value}
        return [Part(chain.ABOUT, summary), Part(chain.FACTS, stored), *self._parts, *self._write_parts(needless)]

    def _write_parts(self, needless: set[_Key]) -> Iterable[Part]:
        for (space, key), write in self._writes.items():
            if (space, key) in needless:
                continue
            where = {"space": space.name, "history": space.history, "key": key}
            yield Part(chain.WRITE, where | {"tag": write.tag, "origin": write.origin})
            if write.value is not None:
                yield Part(chain.KEPT_VALUE if space.kept else chain.VALUE, json.loads(write.value), write.blobs)

    # Checks, made under the lock. Each raises Conflict.

    def _check_run(self, now: Snapshot, head: Head) -> Version | None:
        """That the author's run is still in its epoch. Returns the version of the run that says so."""
        if not (run := self.author.run) or not self._fenced:
            return None
        passed = self.store.last_run_check
        if passed and passed.author != self.author:
            passed = None
        if passed and passed.head == head:
            return passed.run
        version = now.version(RUNS, run)
        if version is None or (passed and passed.run == version):
            return version
        record = now.read(version)
        if record.value["epoch"] != self.author.epoch:
            fate = "closed" if record.tag == "closed" else "taken over"
            raise Conflict(
                f"Run {run} was {fate} by {now.row(record.seq).actor} in entry {record.seq}. Nothing was written.",
                hint="This process can write no more in that run. Stop it, or open the workspace again and boot.",
            )
        return version

    def _check_keys(self, now: Snapshot, head: int) -> set[_Key]:
        """That no key it read, wrote or watches has changed. Returns the keys that have their new value already."""
        moved, needless = [], set()
        is_next = head == self.as_of
        point = self.point if is_next else self._check_branch(now)
        if self._watched and not is_next:
            self._reads.update(
                (Space(space), key)
                for space, key in now.touched(self.as_of, head, self.author.branch)
                if any(space == watched and key.startswith(prefix) for watched, prefix in self._watched)
            )
        for space, key in self._reads | self._writes.keys():
            write = self._writes.get((space, key))
            mode = write.mode if write else Mode.CHECKED
            if (mode is not Mode.IDEMPOTENT and is_next) or (mode is Mode.BLIND and (space, key) not in self._reads):
                continue
            version = now.version(space, key, on=point)
            if write and mode is Mode.IDEMPOTENT and _has_value(now, version, write):
                needless.add((space, key))
            elif version and version.seq > self.as_of:
                moved.append(version)
        if moved:
            moved.sort(key=lambda version: version.key)
            raise _stale(who_changed(now, moved), [version.key for version in moved])
        return needless

    def _check_branch(self, now: Snapshot) -> Point:
        """That its branch was not dropped, even if the name is in use again. Returns the branch's present state."""
        with suppress(NotFound):
            point = now.point(self.author.branch)
            if point[0].born == self.point[0].born:
                return point
        raise _stale(f"Branch {self.author.branch!r} was dropped")

    def _check_entries(self, now: Snapshot, head: int) -> None:
        """That no entry was appended that a `conflict_if_…` call ruled out."""
        found = [row for query in self._conflicting_entries for row in now._reader.journal.entries(query)]
        if self._conflicting_facts and head > self.as_of:
            later = (row for row in now.rows(after=self.as_of) if row.kind != GC)  # nothing quotes what gc takes
            found += (row for row in later if self._conflicting_facts & vars(now.facts(row.seq, Facts)).keys())
        if found:
            raise _stale(f"{found[0].actor} wrote entry {found[0].seq} ({found[0].kind})")

    def _check_blobs(self, writer: Writer, parts: list[Part]) -> None:
        """That the stored blobs which its parts name are still there."""
        addresses = [blob for blob in self._listed.union(*(part.blobs for part in parts)) if blob not in self._staging]
        for address in writer.blobs.missing(addresses) if addresses else ():
            if not writer.blobs.has(address):
                raise _stale("Stored data that this work builds on was erased")
            raise blobs.damaged_blob(address, "is missing, so nothing was committed")


def append_entry(
    writer: Writer, header: bytes, parts: Sequence[Part], rows: Sequence[PartRow]
) -> tuple[EntryRow, set[str]]:
    """Store an encoded entry with its index rows. Returns its row, and the spaces that it wrote in."""
    entry, versions = chain.index(header, parts)
    writer.journal.append(entry, rows, versions)
    search.update(writer, versions, parts)
    return entry, {version.space for version in versions}


def retried(attempt: Callable[[], _Result]) -> _Result:
    """Call `attempt` again after each Conflict. It must run none of the user's code."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(Conflict):
            return attempt()
    return attempt()


def who_changed(queries: Queries, versions: list[Version]) -> str:
    """For the message of a Conflict: who wrote each of these versions, and in which entry."""
    clauses = [
        f"{each.key!r} was changed by {queries.row(each.seq).actor} in entry {each.seq}" for each in versions[:5]
    ]
    if len(versions) > 5:
        clauses.append(f"{len(versions) - 5} more were changed")
    return ", ".join(clauses)


def _unneeded_blobs(writer: Writer) -> list[str]:
    named = {address for _, listed in writer.journal.blob_lists() for address in chain.addresses_in(listed)}

    def fetch(address: str) -> Bytes:
        try:
            stored = writer.blobs.get(address)
        except Damaged as error:
            if not writer.blobs.has(address):
                raise
            # Its pack may come back, and then all that it lists is needed.
            message = f"{error} It lists other blobs, so nothing was removed."
            raise StoreError(message, hint="Put that file back, or make it readable, and try again.") from None
        return blobs.unpack(address, stored)

    needed = blob_lists.reachable(named, fetch)
    return [address for address in writer.blobs.addresses() if address not in needed]


def _has_value(now: Snapshot, version: Version | None, write: _Write) -> bool:
    if version is None or version.tag != write.tag:
        return False
    record = now.read(version)
    return not record.erased and (chain.to_json(record.value), record.blobs) == (write.value, write.blobs)


def _stale(what: str, names: Iterable[str] = ()) -> Conflict:
    return Conflict(
        f"{what} since this work began. Nothing was written.",
        hint="Look at the new values, then run it again.",
        names=list(names),
    )
