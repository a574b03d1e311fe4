"""Blobs: small ones in the database, and the rest in pack files.

A pack holds the blobs of one commit, end to end, and is never changed once that commit has happened.
"""

import errno
import mmap
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from coldboot.base.locks import LockFile
from coldboot.base.system import fs, linux
from coldboot.store.backend import Staging, StoredBlob
from coldboot.store.blobs import MAX_BLOB_BYTES, damaged_blob
from coldboot.store.model import Bytes
from coldboot.store.state_folder import translated

# Up to this much a commit, blobs go in the database: a pack would cost two more syncs.
INLINE_BYTES = 32 << 10
_BLOCK_BYTES = 2 << 20
_PACK_NAME = re.compile(r"[0-9a-f]{32}\.pack")
_BATCH = 500


class BlobRow(NamedTuple):
    """A row of the blobs table. It has either `data`, or a place in a pack."""

    address: bytes
    compressed: bool
    pack: str | None
    start: int | None
    length: int | None
    data: bytes | None


class Packed(NamedTuple):
    """Where a blob lies in its pack."""

    address: bytes
    start: int
    length: int


class SQLiteBlobs:
    """The BlobStorage on one connection."""

    def __init__(self, connection: sqlite3.Connection, packs: "Packs") -> None:
        self._connection = connection
        self._packs = packs

    def _all(self, sql: str, *parameters: object) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall()

    def get(self, address: str) -> StoredBlob:
        sql = "SELECT compressed, pack, start, length, data FROM blobs WHERE address = ?"
        match self._all(sql, bytes.fromhex(address)):
            case []:
                raise damaged_blob(address, "is missing")
            case [(0 | 1 as compressed, None, None, None, bytes(data))]:
                return StoredBlob(bool(compressed), data)
            case [(0 | 1 as compressed, str(pack), int(start), int(length), None)]:
                return StoredBlob(bool(compressed), self._packs.read(address, pack, start, length))
        raise damaged_blob(address, "has a changed row in the blobs table")

    def has(self, address: str) -> bool:
        return bool(self._all("SELECT 1 FROM blobs WHERE address = ?", bytes.fromhex(address)))

    def missing(self, addresses: Sequence[str]) -> list[str]:
        rows = []
        for start in range(0, len(addresses), _BATCH):
            batch = addresses[start : start + _BATCH]
            sql = f"SELECT address, pack, start + length FROM blobs WHERE address IN ({','.join('?' * len(batch))})"
            rows += self._all(sql, *map(bytes.fromhex, batch))
        sizes = {pack: self._packs.size(str(pack)) for pack in {pack for _, pack, _ in rows} - {None}}
        present = {key.hex() for key, pack, end in rows if pack is None or (end or 0) <= sizes[pack]}
        return [address for address in addresses if address not in present]

    def size(self, address: str) -> int:
        sql = "SELECT total(coalesce(length, length(data))) FROM blobs WHERE address = ?"
        return int(self._all(sql, bytes.fromhex(address))[0][0])

    def addresses(self) -> Iterator[str]:
        for (address,) in self._connection.execute("SELECT lower(hex(address)) FROM blobs ORDER BY rowid"):
            yield address

    def adopt(self, staging: Staging) -> None:
        assert isinstance(staging, SQLiteStaging)
        self._connection.executemany("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?, ?, ?, ?)", staging.rows())

    def delete(self, addresses: Sequence[str]) -> None:
        self._connection.executemany("DELETE FROM blobs WHERE address = ?", [(bytes.fromhex(a),) for a in addresses])

    def in_pack(self, pack: str) -> list[Packed]:
        rows = self._all("SELECT address, start, length FROM blobs WHERE pack = ? ORDER BY start", pack)
        return [Packed(*row) for row in rows]

    def move(self, old: str, new: str, starts: dict[bytes, int]) -> None:
        moves = [(new, start, address, old) for address, start in starts.items()]
        self._connection.executemany("UPDATE blobs SET pack = ?, start = ? WHERE address = ? AND pack = ?", moves)


class SQLiteStaging:
    """The Staging of one commit. Its blobs wait in memory while they are few, and then in a new pack."""

    def __init__(self, packs: "Packs", probe: Callable[[str], None]) -> None:
        self._packs = packs
        self._probe = probe
        self._rows: dict[str, BlobRow] = {}
        self._inline_bytes = 0
        self._pack: NewPack | None = None
        self._offered = False

    def add(self, address: str, blob: StoredBlob) -> None:
        key, length = bytes.fromhex(address), len(blob.data)
        if self._inline_bytes + length <= INLINE_BYTES:
            self._inline_bytes += length
            self._rows[address] = BlobRow(key, blob.compressed, None, None, None, bytes(blob.data))
            return
        with translated(self._packs.state):
            self._pack = self._pack or NewPack(self._packs)
            start = self._pack.append(blob.data)
        self._rows[address] = BlobRow(key, blob.compressed, self._pack.name, start, length, None)
        self._probe("blob_written")

    def read(self, address: str) -> StoredBlob | None:
        match self._rows.get(address):
            case BlobRow(_, compressed, str(pack), int(start), int(length), None) if self._pack:
                with translated(self._packs.state):
                    self._pack.make_readable()
                return StoredBlob(compressed, self._packs.read(address, pack, start, length))
            case BlobRow(_, compressed, None, None, None, bytes(data)):
                return StoredBlob(compressed, data)
        return None

    def __contains__(self, address: str) -> bool:
        return address in self._rows

    def flush(self) -> None:
        if self._pack:
            with translated(self._packs.state):
                self._pack.flush()

    def rows(self) -> list[BlobRow]:
        """The rows to commit. From then on the pack is kept, whatever happens."""
        self._offered = True
        return list(self._rows.values())

    def discard(self) -> None:
        if self._pack:
            # A commit that failed while syncing can still turn up after a crash, so its pack has to stay.
            self._pack.close(keep=self._offered)


class Packs:
    """The folder of pack files."""

    def __init__(self, state: Path) -> None:
        self.state = state
        self.folder = state / "packs"

    def names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*.pack") if _PACK_NAME.fullmatch(path.name)]

    def size(self, pack: str) -> int:
        """Its bytes, or -1 if it is missing."""
        try:
            return os.stat(self.folder / pack).st_size
        except (OSError, ValueError):
            return -1

    def read(self, address: str, pack: str, start: int, length: int) -> bytes:
        if not (_PACK_NAME.fullmatch(pack) and 0 <= start < 1 << 60 and 0 <= length <= MAX_BLOB_BYTES):
            raise damaged_blob(address, "has a changed row in the blobs table")
        try:
            descriptor = fs.open(f"{self.folder}/{pack}", os.O_RDONLY)
            try:
                data = fs.read_at(descriptor, length, start)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise damaged_blob(address, f"is in {pack}, which is missing") from None
        except OSError as error:
            raise damaged_blob(address, f"is in {pack}, which cannot be read ({error.strerror})") from None
        if len(data) < length:
            raise damaged_blob(address, f"is in {pack}, which was cut short")
        return data


class NewPack:
    """A pack being written. It is locked until it is closed, which tells it from one that a killed commit left."""

    def __init__(self, packs: Packs) -> None:
        if not packs.folder.is_dir():
            packs.folder.mkdir(mode=0o700, exist_ok=True)
            fs.sync_folder(packs.state)
        self.name = f"{os.urandom(16).hex()}.pack"
        self._path = packs.folder / self.name
        self._file = LockFile.created_locked(self._path)
        self._block = memoryview(mmap.mmap(-1, _BLOCK_BYTES))  # aligned, as a direct write needs
        self._written = self._filled = 0
        self._is_direct = True

    def append(self, data: Bytes) -> int:
        """Add bytes, and return where they start."""
        start, rest = self._written + self._filled, memoryview(data)
        while rest:
            count = min(len(rest), _BLOCK_BYTES - self._filled)
            self._block[self._filled : self._filled + count], rest = rest[:count], rest[count:]
            self._filled += count
            if self._filled == _BLOCK_BYTES:
                self._write_whole_block()
                self._written, self._filled = self._written + _BLOCK_BYTES, 0
        return start

    def _write_whole_block(self) -> None:
        """Write past the page cache where that is possible: filling that costs more CPU than all the hashing."""
        try:
            self.make_readable(is_direct=self._is_direct)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self._is_direct = False
            self.make_readable()

    def make_readable(self, *, is_direct: bool = False) -> None:
        """Write the block as far as it is filled."""
        linux.write_past_the_cache(self._file.descriptor, is_direct)
        done = 0
        while done < self._filled:
            done += fs.write_at(self._file.descriptor, self._block[done : self._filled], self._written + done)

    def flush(self) -> None:
        self.make_readable()
        fs.sync(self._file.descriptor)
        fs.sync_folder(self._path.parent)

    def close(self, *, keep: bool) -> None:
        if self._file.is_open and not keep:  # in a forked child it is closed already, and the parent's
            with suppress(OSError):
                self._path.unlink()
        self._file.close()
