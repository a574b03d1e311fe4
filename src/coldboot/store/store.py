"""Reading a workspace: keys as a branch sees them, entries and blobs."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from coldboot.errors import NotFound
from coldboot.store import blobs, chain
from coldboot.store.backend import Backend, Bytes, EntryRow, Query, Reader, Version
from coldboot.store.model import BRANCHES, EVERY_BRANCH, MAIN, Entry, Part, Record, Space

NEWEST = (1 << 63) - 1
_PAGE = 500


class Store:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lineages: dict[str, list[tuple[str, int]]] = {MAIN: [(MAIN, NEWEST)]}

    def head(self) -> int:
        with self.backend.reading() as reader:
            return reader.head().seq

    def lineage(self, branch: str) -> list[tuple[str, int]]:
        """The branch and its ancestors, each with the last of its entries that the branch can see."""
        if branch not in self._lineages:
            fork = self.get(MAIN, BRANCHES, branch)
            if fork is None:
                raise NotFound(
                    f"There is no branch {branch!r}.",
                    hint=f"Use {MAIN!r}, or make it with ws.fork({branch!r}).",
                )
            ancestors = [(name, min(at, fork.value["at"])) for name, at in self.lineage(fork.value["parent"])]
            self._lineages[branch] = [(branch, NEWEST), *ancestors]
        return self._lineages[branch]

    def _scopes(self, branch: str, space: Space, at: int) -> list[tuple[str, int]]:
        if space.history:
            return [(EVERY_BRANCH, at)]
        return [(name, min(at, visible)) for name, visible in self.lineage(branch)]

    def find(self, reader: Reader, branch: str, space: Space, key: str, at: int = NEWEST) -> Version | None:
        """The version of a key, tombstones included, that a branch saw after entry `at`."""
        for scope, visible in self._scopes(branch, space, at):
            if version := reader.version(scope, space.name, key, visible):
                return version
        return None

    def get(self, branch: str, space: Space, key: str, at: int = NEWEST) -> Record | None:
        with self.backend.reading() as reader:
            version = self.find(reader, branch, space, key, at)
            return read_record(reader, version) if version and version.tag is not None else None

    def keys(self, branch: str, space: Space, prefix: str = "", at: int = NEWEST) -> dict[str, int]:
        """Each live key, in order, with its version."""
        found: dict[str, Version] = {}
        with self.backend.reading() as reader:
            for scope, visible in reversed(self._scopes(branch, space, at)):
                found |= {each.key: each for each in reader.versions(scope, space.name, prefix, visible)}
        return {key: found[key].seq for key in sorted(found) if found[key].tag is not None}

    def tagged(self, space: Space, tag: str, limit: int | None = None) -> list[Record]:
        """History whose latest version has this tag, newest first."""
        with self.backend.reading() as reader:
            return [read_record(reader, each) for each in reader.tagged(EVERY_BRANCH, space.name, tag, limit)]

    def entries(self, query: Query) -> Iterator[Entry]:
        """Matching entries, fetched a page at a time so that no reader stays open."""
        wanted = NEWEST if query.limit is None else query.limit
        while wanted > 0:
            with self.backend.reading() as reader:
                rows = reader.entries(replace(query, limit=min(wanted, _PAGE)))
                page = [_read_entry(reader, row) for row in rows]
            yield from page
            if len(page) < _PAGE:
                return
            wanted -= _PAGE
            last = page[-1].seq
            query = replace(query, before=last) if query.newest_first else replace(query, after=last)

    def entry(self, seq: int) -> Entry:
        head = self.head()
        if not 1 <= seq <= head:
            raise NotFound(
                f"There is no entry {seq}: the journal has {head}.", hint="`coldboot log` lists the entries."
            )
        for entry in self.entries(Query(after=seq - 1, before=seq + 1)):
            return entry
        raise chain.damaged_entry(seq)

    def about(self, seq: int) -> dict[str, Any]:
        """The first part of an entry: its summary and a few small facts."""
        with self.backend.reading() as reader:
            return dict(chain.decode_part(reader.part(seq, 0), seq).content)

    def parts(self, seq: int) -> list[Part]:
        with self.backend.reading() as reader:
            return [chain.decode_part(row, seq) for row in reader.parts(seq)]

    def blob(self, address: str) -> Bytes:
        with self.backend.reading() as reader:
            return blobs.unpack(address, reader.blob(address))

    def close(self) -> None:
        self.backend.close()


def read_record(reader: Reader, version: Version) -> Record:
    part = chain.decode_part(reader.part(version.seq, version.part), version.seq)
    write = part.content
    if part.name != chain.WRITE or (write["space"], write["key"]) != (version.space, version.key):
        raise chain.damaged_entry(version.seq)
    origin = version.seq if write["origin"] is None else write["origin"]
    return Record(version.key, write["value"], version.tag or "", part.blobs, version.seq, origin)


def _read_entry(reader: Reader, row: EntryRow) -> Entry:
    if not isinstance(row.header, bytes) or chain.leaf_hash(row.header).hex() != row.hash:
        raise chain.damaged_entry(row.seq)
    header = json.loads(row.header)
    return Entry(
        seq=row.seq,
        at=datetime.fromisoformat(header["at"]),
        actor=header["actor"],
        run=header["run"],
        branch=header["branch"],
        kind=header["kind"],
        summary=chain.decode_part(reader.part(row.seq, 0), row.seq).content["summary"],
        hash=row.hash,
    )
