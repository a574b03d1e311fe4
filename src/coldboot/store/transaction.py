"""An optimistic transaction: reads come from one moment, and writes wait in memory until the commit."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

from coldboot.errors import Conflict, Damaged
from coldboot.store import blobs, chain
from coldboot.store.backend import Bytes, Query, Reader, Version
from coldboot.store.model import RUNS, Author, Part, Record, Space, check_key
from coldboot.store.store import Store, read_record

_Key = tuple[Space, str]


@dataclass(frozen=True)
class _Write:
    value: Any
    tag: str | None
    blobs: tuple[str, ...]
    origin: int | None
    idempotent: bool


class Transaction:
    """Use it as a context manager, from one thread at a time. It holds no lock until `commit`."""

    def __init__(self, store: Store, author: Author) -> None:
        store.lineage(author.branch)
        self.store = store
        self.author = author
        self.commit_id = os.urandom(16).hex()
        self.snapshot = store.head()
        self._reads: set[_Key] = set()
        self._writes: dict[_Key, _Write] = {}
        self._parts: list[Part] = []
        self._staging = store.backend.stage()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._staging.discard()

    def get(self, space: Space, key: str) -> Record | None:
        """Read a key. The commit fails if it has moved by then, even if it was absent."""
        if (space, key) not in self._writes:
            self._reads.add((space, key))
        return self.peek(space, key)

    def peek(self, space: Space, key: str) -> Record | None:
        """Read a key without depending on it."""
        write = self._writes.get((space, key))
        if write is None:
            return self.store.get(self.author.branch, space, key, self.snapshot)
        return None if write.tag is None else Record(key, write.value, write.tag, write.blobs, 0, 0)

    def keys(self, space: Space, prefix: str = "") -> list[str]:
        """The live keys. The commit does not depend on the list."""
        keys = set(self.store.keys(self.author.branch, space, prefix, self.snapshot))
        for (written_space, key), write in self._writes.items():
            if written_space == space and key.startswith(prefix):
                (keys.discard if write.tag is None else keys.add)(key)
        return sorted(keys)

    def put(
        self,
        space: Space,
        key: str,
        value: Any,
        *,
        tag: str = "",
        blobs: Iterable[str] = (),
        origin: int | None = None,
        idempotent: bool = False,
    ) -> None:
        """Write a JSON value. An idempotent write is dropped, not refused, if the key already has it."""
        self._writes[space, check_key("key", key)] = _Write(value, tag, tuple(blobs), origin, idempotent)

    def delete(self, space: Space, key: str, *, origin: int | None = None) -> None:
        self._writes[space, check_key("key", key)] = _Write(None, None, (), origin, False)

    def attach(self, name: str, content: Any, blobs: Iterable[str] = ()) -> None:
        self._parts.append(Part(name, content, tuple(blobs)))

    def add_blob(self, data: Bytes) -> str:
        """Stage bytes and return their address. Bytes that are already stored are not written again."""
        if len(data) > blobs.MAX_BLOB_BYTES:
            raise ValueError(f"A blob holds at most {blobs.MAX_BLOB_BYTES} bytes: cut it into chunks.")
        address = blobs.address_of(data)
        try:
            self.blob(address)  # a damaged copy must not stand in for good bytes
        except Damaged:
            self._staging.add(address, blobs.pack(data))
        return address

    def blob(self, address: str) -> Bytes:
        staged = self._staging.read(address)
        return blobs.unpack(address, staged) if staged else self.store.blob(address)

    def commit(self, kind: str, summary: str, **facts: Any) -> int:
        """Append one entry with every write, and return its number. Calling it again returns the same.

        Once this returns, the entry survives a killed process and a power cut.

        Raises:
            Conflict: a key that was read or written has moved, or the run has. Nothing was written.
        """
        backend = self.store.backend
        backend.probe("begin")
        self._staging.flush()
        backend.probe("blobs_durable")
        with backend.writing() as writer:
            backend.probe("locked")
            for earlier in writer.entries(Query(commit_id=self.commit_id)):
                return earlier.seq
            head = writer.head()
            self._check_run(writer)
            self._drop_idempotent_writes(writer)
            if head.seq != self.snapshot:
                self._check_keys(writer)
            parts = [Part(chain.ABOUT, {"summary": summary, **facts}), *self._parts, *self._write_parts()]
            writer.adopt(self._staging)
            for address in writer.missing_blobs(list({blob for part in parts for blob in part.blobs})):
                raise blobs.damaged_blob(address, "is missing, so nothing was committed")
            rows = [chain.encode_part(part) for part in parts]
            header = chain.encode_header(
                journal=backend.journal_id,
                seq=head.seq + 1,
                at=chain.now(),
                author=self.author,
                kind=kind,
                commit=self.commit_id,
                prev=head.hash,
                parts=rows,
            )
            entry, versions = chain.index(header, parts)
            writer.append(entry, rows, versions)
            backend.probe("rows_written")
        backend.probe("committed")
        return entry.seq

    def _write_parts(self) -> list[Part]:
        return [
            Part(
                chain.WRITE,
                {
                    "space": space.name,
                    "history": space.history,
                    "key": key,
                    "tag": write.tag,
                    "origin": write.origin,
                    "value": write.value,
                },
                write.blobs,
            )
            for (space, key), write in self._writes.items()
        ]

    def _current(self, reader: Reader, space: Space, key: str) -> Version | None:
        return self.store.find(reader, self.author.branch, space, key)

    def _check_run(self, reader: Reader) -> None:
        run = self.author.run
        if run is None or (RUNS, run) in self._writes:
            return
        version = self._current(reader, RUNS, run)
        if version and read_record(reader, version).value["epoch"] != self.author.epoch:
            raise Conflict(
                f"Run {run} was closed or taken over in entry {version.seq}. Nothing was written.",
                hint="Boot a new run, or work outside any run.",
            )

    def _drop_idempotent_writes(self, reader: Reader) -> None:
        for key, write in list(self._writes.items()):
            version = self._current(reader, *key) if write.idempotent else None
            if version and version.tag == write.tag and read_record(reader, version).value == write.value:
                del self._writes[key]

    def _check_keys(self, reader: Reader) -> None:
        versions = (self._current(reader, *key) for key in self._reads | self._writes.keys())
        moved = sorted((each.key, each.seq) for each in versions if each and each.seq > self.snapshot)
        if moved:
            raise Conflict(
                f"{describe_moves(reader, moved)} since this work began. Nothing was written.",
                hint="Look at the new values, then run it again.",
                names=[key for key, _ in moved],
            )


def describe_moves(reader: Reader, moved: list[tuple[str, int]]) -> str:
    """Say who moved each key, given with the entry that moved it."""
    clauses = [
        f"{key!r} was changed by {row.actor} in entry {seq}"
        for key, seq in moved[:5]
        for row in reader.entries(Query(after=seq - 1, before=seq + 1))
    ]
    if len(moved) > 5:
        clauses.append(f"{len(moved) - 5} more were changed")
    return ", ".join(clauses)
