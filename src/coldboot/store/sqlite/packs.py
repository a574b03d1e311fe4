"""Pack files: the blobs of one commit, end to end, never changed once the commit has happened."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coldboot.store.backend import Bytes, StoredBlob
from coldboot.store.blobs import MAX_BLOB_BYTES, damaged_blob
from coldboot.store.sqlite.failures import translated
from coldboot.store.sqlite.files import sync, sync_folder

# Up to this much a commit, blobs go in the database: a pack would cost two more syncs.
INLINE_BYTES = 32 << 10
_PACK_NAME = re.compile(r"[0-9a-f]{32}\.pack")


class BlobRow(NamedTuple):
    address: bytes
    compressed: bool
    pack: str | None
    start: int | None
    length: int | None
    data: bytes | None


class Packs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def size(self, pack: str) -> int:
        try:
            return os.stat(self.folder / pack).st_size
        except (FileNotFoundError, ValueError):
            return -1

    def read(self, address: str, pack: str, start: int, length: int) -> bytes:
        if not (_PACK_NAME.fullmatch(pack) and start >= 0 and 0 <= length <= MAX_BLOB_BYTES):
            raise damaged_blob(address, "has a changed row in the blobs table")
        try:
            descriptor = os.open(self.folder / pack, os.O_RDONLY)
        except FileNotFoundError:
            raise damaged_blob(address, f"is in {pack}, which is missing") from None
        try:
            data = os.pread(descriptor, length, start)
        finally:
            os.close(descriptor)
        if len(data) < length:
            raise damaged_blob(address, f"is in {pack}, which was cut short")
        return data


class PackStaging:
    def __init__(self, packs: Packs, probe: Callable[[str], None]) -> None:
        self._packs = packs
        self._probe = probe
        self._rows: dict[str, BlobRow] = {}
        self._inline_bytes = 0
        self._pack: str | None = None
        self._descriptor: int | None = None
        self._end = 0
        self._offered = False

    def add(self, address: str, blob: StoredBlob) -> None:
        key, length = bytes.fromhex(address), len(blob.data)
        if self._inline_bytes + length <= INLINE_BYTES:
            self._inline_bytes += length
            self._rows[address] = BlobRow(key, blob.compressed, None, None, None, bytes(blob.data))
            return
        with translated(self._packs.folder.parent):
            self._write(blob.data)
        self._rows[address] = BlobRow(key, blob.compressed, self._pack, self._end, length, None)
        self._end += length
        self._probe("blob_written")

    def _write(self, data: Bytes) -> None:
        if self._descriptor is None:
            if not self._packs.folder.is_dir():
                self._packs.folder.mkdir(mode=0o700, exist_ok=True)
                sync_folder(self._packs.folder.parent)
            self._pack = f"{os.urandom(16).hex()}.pack"
            self._descriptor = os.open(
                self._packs.folder / self._pack, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600
            )
        view, written = memoryview(data), 0
        while written < len(view):
            written += os.pwrite(self._descriptor, view[written:], self._end + written)

    def read(self, address: str) -> StoredBlob | None:
        match self._rows.get(address):
            case BlobRow(_, compressed, str(pack), int(start), int(length), None):
                return StoredBlob(compressed, self._packs.read(address, pack, start, length))
            case BlobRow(_, compressed, None, None, None, bytes(data)):
                return StoredBlob(compressed, data)
        return None

    def flush(self) -> None:
        if self._descriptor is not None:
            with translated(self._packs.folder.parent):
                sync(self._descriptor)
                sync_folder(self._packs.folder)

    def rows(self) -> list[BlobRow]:
        self._offered = True
        return list(self._rows.values())

    def discard(self) -> None:
        if self._descriptor is None or self._pack is None:
            return
        os.close(self._descriptor)
        self._descriptor = None
        # A commit that failed while syncing can still turn up after a crash, so its pack has to stay.
        if not self._offered:
            with suppress(OSError):
                os.unlink(self._packs.folder / self._pack)
