"""Reading the store: entries, records, versions, blobs and the search index.

Every query can be asked of a `Store`, where it reads the newest state, or of a `Snapshot`, where all of them read the
same moment.
"""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, TypedDict, Unpack, overload

from coldboot.base.errors import NotFound
from coldboot.store import blobs, chain
from coldboot.store.backend import PartRow, Query, Reader
from coldboot.store.kinds import F, Kind
from coldboot.store.model import (
    BRANCHES,
    EVERY_BRANCH,
    MAIN,
    Bytes,
    Entry,
    EntryRow,
    Head,
    Part,
    Point,
    Record,
    Scope,
    Search,
    Space,
    Version,
)

NEWEST = (1 << 63) - 1
_PAGE, _FEW = 500, 20


class Filter(TypedDict, total=False):
    """Selects the entries with `after < seq < before` that match every other field that is not None."""

    after: int
    before: int | None
    actor: str | None
    run: str | None
    branch: str | None
    changes_state: bool | None
    commit_id: str | None
    newest_first: bool
    limit: int | None


@dataclass(frozen=True)
class TypedEntry(Entry, Generic[F]):
    """An entry of a known kind, with its facts."""

    facts: F


class Queries:
    """What a `Store` and a `Snapshot` can both be asked.

    A record is looked up `on` a branch or a point, and `at` an entry. History is the same on every branch.
    """

    def _reading(self) -> AbstractContextManager[Reader]:
        raise NotImplementedError

    def snapshot(self) -> AbstractContextManager["Snapshot"]:
        """One unchanging moment. It blocks no writer, and is quicker for many small queries."""
        raise NotImplementedError

    # Entries

    def head(self) -> int:
        """The number of the last entry."""
        return self.tip().seq

    def tip(self) -> Head:
        """The number and the hash of the last entry."""
        with self._reading() as reader:
            return reader.journal.head()

    def rows(self, kind: str | None = None, **where: Unpack[Filter]) -> Iterator[EntryRow]:
        """Matching entries as the index has them: cheaper than `entries`, but without time, summary or facts."""
        query: Query | None = Query(kind=kind, **where)
        while query:
            with self._reading() as reader:
                page, query = _page(reader, query)
            yield from page

    @overload
    def entries(self, kind: Kind[F], **where: Unpack[Filter]) -> Iterator[TypedEntry[F]]: ...

    @overload
    def entries(self, kind: str | None = None, **where: Unpack[Filter]) -> Iterator[Entry]: ...

    def entries(self, kind: str | None = None, **where: Unpack[Filter]) -> Iterator[Entry]:
        """Matching entries, oldest first. They are fetched a page at a time, so no reader stays open."""
        query: Query | None = Query(kind=kind, **where)
        while query:
            with self.snapshot() as snapshot:
                rows, query = _page(snapshot._reader, query)
                page = [_entry(snapshot, row, kind) for row in rows]
            yield from page

    @overload
    def first(self, kind: Kind[F], **where: Unpack[Filter]) -> TypedEntry[F] | None: ...

    @overload
    def first(self, kind: str | None = None, **where: Unpack[Filter]) -> Entry | None: ...

    def first(self, kind: str | None = None, **where: Unpack[Filter]) -> Entry | None:
        where["limit"] = 1
        return next(self.entries(kind, **where), None)

    @overload
    def last(self, kind: Kind[F], **where: Unpack[Filter]) -> TypedEntry[F] | None: ...

    @overload
    def last(self, kind: str | None = None, **where: Unpack[Filter]) -> Entry | None: ...

    def last(self, kind: str | None = None, **where: Unpack[Filter]) -> Entry | None:
        where["newest_first"] = True
        return self.first(kind, **where)

    def row(self, seq: int) -> EntryRow:
        """Raises NotFound if the journal has no such entry."""
        with self._reading() as reader:
            head = reader.journal.head().seq
            if type(seq) is not int or not 1 <= seq <= head:
                hint = "`coldboot log` lists the entries."
                raise NotFound(f"There is no entry {seq!r}: the journal has {head}.", hint=hint)
            if rows := reader.journal.entries(Query(after=seq - 1, before=seq + 1)):
                return rows[0]
        raise chain.damaged_entry(seq)

    @overload
    def entry(self, seq: int, kind: Kind[F]) -> TypedEntry[F]: ...

    @overload
    def entry(self, seq: int) -> Entry: ...

    def entry(self, seq: int, kind: Kind[Any] | None = None) -> Entry:
        """Raises NotFound if the journal has no such entry. Give its `kind` to have its facts too."""
        with self.snapshot() as snapshot:
            return _entry(snapshot, snapshot.row(seq), kind)

    def facts(self, seq: int, as_type: type[F]) -> F:
        """An entry's facts. If it may be of another kind, read only those that have a default."""
        part = self.part(seq, 1)
        if part.name != chain.FACTS:
            raise chain.damaged_entry(seq)
        return as_type(**part.content)

    def parts(self, seq: int) -> list[Part]:
        """All of an entry's parts in order, with its summary, facts and writes."""
        with self._reading() as reader:
            return [chain.decode_part(row, seq) for row in reader.journal.parts(seq)]

    def part_rows(self, seq: int) -> list[PartRow]:
        """An entry's parts as they are stored, with their salts and digests."""
        with self._reading() as reader:
            return reader.journal.parts(seq)

    def part(self, seq: int, position: int) -> Part:
        with self._reading() as reader:
            return chain.decode_part(reader.journal.part(seq, position), seq)

    def contents(self, seq: int, only: str | None = None) -> dict[str, Any]:
        """The parts that were attached to an entry, by name. Long texts are whole, and erased ones are absent."""
        return {
            part.name: self._text(part) if part.blobs and part.content is None else part.content
            for part in self.parts(seq)
            if part.name not in (*chain.NEVER_ERASED, chain.ABOUT, chain.VALUE, chain.ERASED.name)
            and only in (None, part.name)
        }

    def content(self, seq: int, name: str) -> Any:
        """One attached part, such as a cell's `code`. None if it is absent or erased."""
        return self.contents(seq, name).get(name)

    def _text(self, part: Part) -> str:
        return b"".join(map(self.blob, part.blobs)).decode(errors="replace")

    def blob(self, address: str) -> Bytes:
        with self._reading() as reader:
            return blobs.unpack(address, reader.blobs.get(address))

    # Points

    def point(self, branch: str, at: int = NEWEST) -> Point:
        """A branch's state after entry `at`. Raises NotFound if there is no such branch now."""
        return self._point_of(branch, at, as_named_at=NEWEST)

    def point_after(self, seq: int) -> Point:
        """The state of an entry's own branch just after it, even if that branch has been dropped since."""
        if seq == 0:
            return (Scope(MAIN, 0, 0),)
        return self._point_of(self.row(seq).branch, seq, as_named_at=seq)

    def _point_of(self, branch: str, at: int, as_named_at: int) -> Point:
        """`as_named_at` picks among the branches that have had this name."""
        if branch == MAIN:
            return (Scope(MAIN, 0, at),)
        with self.snapshot() as snapshot:
            fork = snapshot.version(BRANCHES, branch, at=as_named_at)
            if fork is None or fork.tag is None:
                fate = f"was dropped in entry {fork.seq}" if fork else "does not exist"
                raise NotFound(f"Branch {branch!r} {fate}.", hint="`coldboot branch list` shows the branches.")
            ancestors = snapshot.read(fork).value["from"]
        return Scope(branch, fork.seq, at), *(Scope(name, born, min(at, upto)) for name, born, upto in ancestors)

    def keys_between(self, first: Point, second: Point) -> list[tuple[str, str]]:
        """The space and key of all that may differ between two points. The cost follows the change."""
        limits = [{scope[:2]: max(scope.upto, scope.born) for scope in point} for point in (first, second)]
        with self._reading() as reader:
            head, keys = reader.journal.head().seq, set()
            for branch, born in limits[0].keys() | limits[1].keys():
                low, high = sorted(min(each.get((branch, born), born), head) for each in limits)
                if low < high:
                    keys.update(reader.journal.touched(branch, low, high))
        return sorted(keys)

    def touched(self, after: int, upto: int, branch: str = EVERY_BRANCH) -> list[tuple[str, str]]:
        """The space and key of the history, or of one branch's state, that these entries wrote, and perhaps of more."""
        with self._reading() as reader:
            return reader.journal.touched(branch, after, upto)

    # Records

    def record(self, space: Space, key: str, *, on: str | Point = MAIN, at: int = NEWEST) -> Record | None:
        """A key's value. Erased state is absent, while erased history is a record with a key and a tag."""
        with self.snapshot() as snapshot:
            version = snapshot.version(space, key, on=on, at=at)
            if version is None or version.tag is None:
                return None
            record = snapshot.read(version)
        return record if space.history or not record.erased else None

    def records(self, space: Space, prefix: str = "", *, on: str | Point = MAIN, at: int = NEWEST) -> list[Record]:
        """The records of `versions`."""
        with self.snapshot() as snapshot:
            return [snapshot.read(each) for each in snapshot.versions(space, prefix, on=on, at=at).values()]

    def tagged(self, space: Space, tag: str, limit: int | None = None) -> list[Record]:
        """The history whose latest version has this tag, newest first."""
        with self.snapshot() as snapshot:
            return [snapshot.read(each) for each in snapshot.tagged_versions(space, tag, limit)]

    def tagged_state(self, space: Space, tag: str, on: Point) -> list[Record]:
        """The state that has this tag at a point, in order of key. Keys that were deleted before then cost nothing."""
        with self.snapshot() as snapshot:
            head, keys = snapshot.head(), set[str]()
            for branch, _, upto in on:
                keys.update(each.key for each in snapshot.tagged_versions(space, tag, branch=branch))
                if upto < head:  # a key may have had the tag then, and lost it since
                    keys.update(key for name, key in snapshot.touched(upto, head, branch) if name == space.name)
            versions = (snapshot.version(space, key, on=on) for key in sorted(keys))
            records = (snapshot.read(version) for version in versions if version and version.tag == tag)
            return [each for each in records if not each.erased]

    def tagged_keys(self, space: Space, tag: str) -> Iterator[str]:
        """The keys of `tagged`, in any order, without holding them all."""
        with self._reading() as reader:
            yield from reader.journal.tagged_keys(EVERY_BRANCH, space.name, tag)

    # Versions, which say where a value is without reading it

    def read(self, version: Version) -> Record:
        """The record of a version that is no tombstone."""
        seq, origin = version.seq, [version.origin, version.origin_part]
        with self._reading() as reader:
            write = chain.decode_part(reader.journal.part(seq, version.part), seq)
            if write.name != chain.WRITE or (
                (write.content["space"], write.content["key"], write.content["tag"])
                != (version.space, version.key, version.tag)
                or (write.content["origin"] or [seq, version.part + 1]) != origin
            ):
                raise chain.damaged_entry(seq)
            value = chain.decode_part(reader.journal.part(*origin), version.origin)
        is_erased = value is chain.ERASED
        return Record(version.key, value.content, version.tag or "", value.blobs, seq, version.origin, is_erased)

    def is_present(self, version: Version | None) -> bool:
        """Whether a version has a value: it is no tombstone, and was not erased."""
        return version is not None and version.tag is not None and not self.erased_by(version)

    def erased_by(self, version: Version) -> int | None:
        """The entry that erased a version's value, if any did."""
        with self._reading() as reader:
            return reader.journal.erased_by(version.origin, version.origin_part)

    def version(self, space: Space, key: str, *, on: str | Point = MAIN, at: int = NEWEST) -> Version | None:
        """A key's newest version, even if it is a tombstone."""
        with self.snapshot() as snapshot:
            for scope in _scopes(snapshot, space, on, at):
                version = snapshot._reader.journal.version(scope.branch, space.name, key, scope.upto)
                if version and version.seq > scope.born:
                    return version
        return None

    def versions(
        self, space: Space, prefix: str = "", *, on: str | Point = MAIN, at: int = NEWEST
    ) -> dict[str, Version]:
        """Each key that starts with `prefix` and has a value, in order, with its version."""
        found: dict[str, Version] = {}
        with self.snapshot() as snapshot:
            for scope in reversed(_scopes(snapshot, space, on, at)):
                versions = snapshot._reader.journal.versions(scope.branch, space.name, prefix, scope.upto)
                found |= {each.key: each for each in versions if each.seq > scope.born}
            return {key: found[key] for key in sorted(found) if snapshot.is_present(found[key])}

    def has_any(self, space: Space, prefix: str, on: Point) -> bool:
        """Whether a key with this prefix has a value at a point. It stops at the first that has."""
        with self.snapshot() as snapshot:
            for scope in on:
                after = prefix
                while keys := snapshot._reader.journal.keys_after(scope.branch, space.name, prefix, after, _FEW):
                    if any(snapshot.is_present(snapshot.version(space, key, on=on)) for key in keys):
                        return True
                    after = keys[-1]
        return False

    def versions_back(self, space: Space, key: str, on: str | Point = MAIN, at: int = NEWEST) -> Iterator[Version]:
        """A key's versions up to entry `at`, the newest first, tombstones included."""
        point = _scopes(self, space, on, at)
        while version := self.version(
            space, key, on=tuple(each._replace(upto=min(each.upto, at)) for each in point), at=at
        ):
            yield version
            at = version.seq - 1

    def history(self, space: Space, key: str) -> list[Version]:
        """Every version of a key of history, oldest first."""
        with self._reading() as reader:
            return reader.journal.history_of(EVERY_BRANCH, space.name, key)

    def tagged_versions(
        self, space: Space, tag: str, limit: int | None = None, branch: str = EVERY_BRANCH
    ) -> list[Version]:
        """The versions of `tagged`. With a `branch`, those of the state that was written on that very branch."""
        with self._reading() as reader:
            return reader.journal.tagged(branch, space.name, tag, limit)

    def last_versions(self, space: Space, limit: int) -> list[Version]:
        """The history whose keys sort last, the last first."""
        with self._reading() as reader:
            return reader.journal.last_versions(EVERY_BRANCH, space.name, limit)

    def written_by(self, seq: int) -> list[Version]:
        """The versions that an entry wrote, of state and of history, in order. It reads all of the entry's parts."""
        with self.snapshot() as snapshot:
            return chain.index(snapshot.row(seq).header, snapshot.parts(seq))[1]


class Snapshot(Queries):
    """The store at one moment. It can be used until the block that made it ends."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader  # the other modules of store/ use it too
        self._held = nullcontext(reader)

    def snapshot(self) -> AbstractContextManager["Snapshot"]:
        return nullcontext(self)

    def _reading(self) -> AbstractContextManager[Reader]:
        return self._held

    def search(self, space: Space) -> Search:
        """The search index of notes or of window items."""
        return self._reader.search(space.name)


def _scopes(snapshot: Queries, space: Space, on: str | Point, at: int) -> Point:
    if space.history:
        return (Scope(EVERY_BRANCH, 0, at),)
    return snapshot.point(on, at) if isinstance(on, str) else on


def _page(reader: Reader, query: Query) -> tuple[list[EntryRow], Query | None]:
    """The first rows that match, and the query for the rest if there may be more."""
    if query.limit is not None and query.limit <= _PAGE:
        return reader.journal.entries(query) if query.limit > 0 else [], None
    rows = reader.journal.entries(replace(query, limit=_PAGE))
    if len(rows) < _PAGE:
        return rows, None
    rest = replace(query, limit=query.limit and query.limit - _PAGE)
    return rows, replace(rest, before=rows[-1].seq) if query.newest_first else replace(rest, after=rows[-1].seq)


def _entry(snapshot: Snapshot, row: EntryRow, kind: object) -> Entry:
    if not isinstance(row.header, bytes) or chain.leaf_hash(row.header).hex() != row.hash:
        raise chain.damaged_entry(row.seq)
    header, about = json.loads(row.header), snapshot.part(row.seq, 0)
    entry = Entry(
        seq=row.seq,
        at=datetime.fromisoformat(header["at"]),
        actor=header["actor"],
        run=header["run"],
        branch=header["branch"],
        kind=header["kind"],
        summary="(erased)" if about is chain.ERASED else about.content,
        hash=row.hash,
    )
    return TypedEntry(**vars(entry), facts=snapshot.facts(row.seq, kind.facts)) if isinstance(kind, Kind) else entry
