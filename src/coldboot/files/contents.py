"""The bytes of every version, stored once each in pack files, and known by their salted hash.

A hook appends them raw to the *spool*, a small pack, since importing a compressor would cost it more than all else.
Once that is full, `packing.py` compresses them. The newest version of a file stays whole, and each older one becomes a
delta against the one that took its place. So the present is quick to read, and the oldest is free to remove.
"""

import os
import time

from coldboot.base.errors import Damaged, NotFound
from coldboot.base.light_typing import NamedTuple
from coldboot.base.system import fs
from coldboot.files.database import Database
from coldboot.files.model import MIB, Row, Settings
from coldboot.files.worktree import read_at

RAW, DUE, WHOLE, DELTA = range(4)  # a blob's form. DUE is whole, and waits to become a delta
SPOOL_BYTES, PACK_BYTES = MIB, 8 * MIB
_HASH_BYTES, _PADDING = 20, 8
_LONGEST_CHAIN, _MOST_BYTES_IN_A_CHAIN = 200, 64 * MIB  # which bound what it takes to read an old version
_LEFT_FREE = 64 * MIB
_DAY = 24 * 3600


class Blob(NamedTuple):
    hash: bytes
    size: int
    pack: int
    start: int
    length: int
    form: int
    base: bytes | None  # what it is a delta against, or will be
    depth: int  # the longest chain of deltas that rests on it
    salt: bytes | None  # another machine's, if it was imported
    left_at: float | None  # when a file last ceased to hold it
    is_lasting: bool  # it was a file's last version of a day
    removed: str | None  # completes "These bytes were ..."


class Contents:
    """The blobs of one database. `read` takes its own transaction, and the rest need one."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.needs_packing = False
        self._salt = b""
        self._last_read = b"", b""  # a chain is mostly read from its newest end

    @property
    def salt(self) -> bytes:
        self._salt = self._salt or self.database.get("salt")
        return self._salt

    def hash_of(self, data: bytes, salt: bytes | None = None) -> bytes:
        from blake3 import blake3  # most hooks find nothing to hash

        return blake3(data, key=salt or self.salt).digest(_HASH_BYTES)

    def blob(self, hash: bytes) -> Blob | None:
        found = self.database.run("SELECT * FROM blobs WHERE hash = ?", hash)
        return Blob._make(found[0]) if found else None

    def put_blob(self, blob: Blob) -> None:
        self.database.run(f"INSERT OR REPLACE INTO blobs VALUES ({', '.join('?' * len(blob))})", *blob)

    def total(self) -> int:
        return int(self.database.one("SELECT total(size) FROM packs"))

    def room(self, settings: Settings) -> float:
        """The bytes that may still be added. The record never takes the last of the disk."""
        total, free = fs.space(self.database.folder)
        spare = min(_LEFT_FREE, total // 20)
        return min(settings.max_total_mb * MIB - self.total(), free - spare)

    # Writing

    def add(self, data: bytes, salt: bytes | None = None) -> bytes:
        """Store bytes unless they are there, and return their hash. They count as in use until `retire` is called."""
        hash = self.hash_of(data, salt)
        known = self.blob(hash)
        if known is None or known.removed or known.form == DELTA:
            is_lasting = known is not None and known.is_lasting
            fresh = Blob(hash, len(data), 0, 0, 0, RAW, None, known.depth if known else 0, salt, None, is_lasting, None)
            self.put_blob(self.moved(known, fresh, *self._encoded(data)))
        elif known.base or known.left_at:
            self.put_blob(known._replace(form=WHOLE if known.form == DUE else known.form, base=None, left_at=None))
        return hash

    def _encoded(self, data: bytes) -> tuple[bytes, int]:
        if not self.needs_packing:
            if self._open_pack(is_spool=True)[1] + len(data) <= SPOOL_BYTES:
                return data, RAW
            self.needs_packing = True
        from coldboot.files import codec

        return codec.compress(data), WHOLE

    def add_text(self, text: str) -> bytes:
        """Store the text of a cause. It is padded at random, so that it is one change's own to erase."""
        return self.add(os.urandom(_PADDING) + text.encode(errors="backslashreplace")) if text else b""

    def retire(self, row: Row, successor: bytes) -> None:
        """A file no longer holds what this row says. `successor` is the hash of what it holds now, if anything."""
        now, old = time.time(), self.blob(row.state.hash)
        if old is None or old.removed or old.hash == successor:
            return
        is_lasting = old.is_lasting or not successor or row.since // _DAY != now // _DAY
        old = old._replace(left_at=now, is_lasting=is_lasting)
        new = self.blob(successor) if old.base is None else None
        # A base has no base of its own when it is chosen, so there is never a circle.
        if new and new.base is None and old.depth < min(_LONGEST_CHAIN, _MOST_BYTES_IN_A_CHAIN // (old.size + 1)):
            old = old._replace(base=successor, form=DUE if old.form == WHOLE else old.form)
            self.put_blob(new._replace(depth=max(new.depth, old.depth + 1)))
        self.put_blob(old)

    def moved(self, old: Blob | None, blob: Blob, stored: bytes, form: int) -> Blob:
        """Append a blob in a new form, and leave a hole where it was. The caller puts the result."""
        database = self.database
        pack, start = self._open_pack(is_spool=form == RAW)
        if (path := self.pack_path(pack)) not in database.unsynced:
            database.unsynced[path] = fs.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.ftruncate(database.unsynced[path], start)  # a killed writer may have left more
            if not start:
                fs.sync_folder(database.folder)
        written = 0
        while written < len(stored):
            written += fs.write_at(database.unsynced[path], memoryview(stored)[written:], start + written)
        sql = "INSERT INTO packs VALUES (?, ?, ?, ?) "
        sql += "ON CONFLICT (id) DO UPDATE SET size = size + excluded.size, live = live + excluded.size"
        database.run(sql, pack, written, written, form == RAW)
        if old:
            self.vacate(old)
        return blob._replace(pack=pack, start=start, length=written, form=form)

    def vacate(self, blob: Blob) -> None:
        if blob.length:
            self.database.run("INSERT INTO holes VALUES (?, ?, ?, ?)", blob.pack, blob.start, blob.length, blob.hash)
            self.database.run("UPDATE packs SET live = live - ? WHERE id = ?", blob.length, blob.pack)

    def _open_pack(self, *, is_spool: bool) -> tuple[int, int]:
        """The pack to append to, and its size. One that is being emptied has NULL for `is_spool`."""
        sql = "SELECT id, size FROM packs WHERE is_spool = ? AND size < ? ORDER BY id DESC LIMIT 1"
        for pack, size in self.database.run(sql, is_spool, PACK_BYTES):
            return pack, size
        return (self.database.one("SELECT max(id) FROM packs") or 0) + 1, 0

    def pack_path(self, pack: int) -> str:
        return f"{self.database.folder}/{pack}.pack"

    # Reading

    def fate(self, hash: bytes) -> str | None:
        """Why these bytes cannot be read, as the end of "They were ...". None if they can."""
        blob = self.blob(hash)
        return blob.removed if blob else "recorded on another machine, and left out of the export"

    def read(self, hash: bytes) -> bytes:
        """Raises NotFound if they were removed, and Damaged if they are not the bytes that were stored."""
        with self.database.transaction():
            if fate := self.fate(hash):
                raise NotFound(f"Those bytes were {fate}.", hint="`coldboot files log PATH` lists other versions.")
            chain, (known, data) = list[Blob](), self._last_read
            wanted: bytes | None = hash
            while wanted and wanted != known:
                if (blob := self.blob(wanted)) is None or blob.removed or blob in chain[-_LONGEST_CHAIN:]:
                    raise self._damaged(hash)
                chain.append(blob)
                wanted = blob.base if blob.form == DELTA else None
            for blob in reversed(chain):
                data = self._decoded(blob, data)
            if chain and self.hash_of(data, chain[0].salt) != hash:
                raise self._damaged(hash)
        self._last_read = hash, data
        return data

    def read_text(self, hash: bytes) -> str:
        """Empty if it is not here."""
        with self.database.transaction():
            return "" if not hash or self.fate(hash) else self.read(hash)[_PADDING:].decode(errors="replace")

    def stored(self, blob: Blob) -> bytes:
        try:
            with open(self.pack_path(blob.pack), "rb", buffering=0) as pack:
                return read_at(pack.fileno(), blob.start, blob.length)
        except FileNotFoundError:
            raise self._damaged(blob.hash) from None

    def _decoded(self, blob: Blob, base: bytes) -> bytes:
        if blob.form == RAW or not blob.size:
            return self.stored(blob) if blob.size else b""
        from coldboot.files import codec

        data = codec.decompress(self.stored(blob), blob.size, base if blob.form == DELTA else b"")
        if data is None:
            raise self._damaged(blob.hash)
        return data

    def _damaged(self, hash: bytes) -> Damaged:
        return Damaged(
            f"The recorded bytes {hash.hex()[:12]} in {self.database.folder} are missing or were changed.",
            hint="Run `coldboot verify` to see the extent, and bring that folder back from a backup.",
        )
