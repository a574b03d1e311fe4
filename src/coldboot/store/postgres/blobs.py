"""Blobs, as rows of a table."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from coldboot.base.errors import StoreError
from coldboot.base.system import fs
from coldboot.store.backend import Staging, StoredBlob
from coldboot.store.blobs import damaged_blob
from coldboot.store.postgres.connections import Rows
from coldboot.store.postgres.transactions import AnyTransaction, BlobRow, for_writing

SMALL_BYTES = 64 << 10  # this much goes in the statement that commits
_MEMORY_BYTES = 8 << 20
_PAGE = 5000


class PostgresBlobs:
    """The BlobStorage within one transaction."""

    def __init__(self, transaction: AnyTransaction) -> None:
        self._transaction = transaction
        self._rows = transaction.rows

    def _select(self, what: str, address: str) -> Rows:
        sql = f"SELECT {what} FROM blobs WHERE workspace = $1 AND address = $2"
        return self._rows(sql, bytes.fromhex(address), stable=True)

    def get(self, address: str) -> StoredBlob:
        for row in self._select("compressed, data", address):
            return StoredBlob(*row)
        raise damaged_blob(address, "is missing")

    def missing(self, addresses: Sequence[str]) -> list[str]:
        sql = """SELECT encode(wanted, 'hex') FROM unnest($2::bytea[]) wanted
                 WHERE (SELECT true FROM blobs WHERE workspace = $1 AND address = wanted) IS NULL"""
        rows = self._rows(sql, list(map(bytes.fromhex, addresses)), stable=True) if addresses else ()
        return [address for (address,) in rows]

    def has(self, address: str) -> bool:
        return not self.missing([address])

    def size(self, address: str) -> int:
        return sum(length for (length,) in self._select("octet_length(data)", address))

    def addresses(self) -> Iterator[str]:
        sql = f"SELECT address FROM blobs WHERE workspace = $1 AND address > $2 ORDER BY address LIMIT {_PAGE}"
        last = b""
        while rows := self._rows(sql, last):
            yield from (address.hex() for (address,) in rows)
            last = rows[-1][0]

    def adopt(self, staging: Staging) -> None:
        assert isinstance(staging, PostgresStaging)
        transaction = for_writing(self._transaction)
        if staging not in transaction.adopted:  # a commit may have sent them ahead of its lock
            transaction.adopted.append(staging)
            if staging.size <= SMALL_BYTES:
                transaction.add_blobs(staging.rows())
            else:
                transaction.upload(staging.rows())

    def delete(self, addresses: Sequence[str]) -> None:
        sql = "DELETE FROM blobs WHERE workspace = $1 AND address = ANY($2)"
        for_writing(self._transaction).change(sql, list(map(bytes.fromhex, addresses)))


class PostgresStaging:
    """The Staging of one commit. Its blobs wait in memory while they are few, and then in a nameless file."""

    def __init__(self, probe: Callable[[str], None]) -> None:
        self.size = 0
        self._probe = probe
        self._blobs: dict[str, StoredBlob | tuple[bool, int, int]] = {}
        self._file: IO[bytes] | None = None

    def add(self, address: str, blob: StoredBlob) -> None:
        self.size += len(blob.data)
        if self.size <= _MEMORY_BYTES:
            self._blobs[address] = StoredBlob(blob.compressed, bytes(blob.data))
        else:
            self._blobs[address] = blob.compressed, self._spill(blob), len(blob.data)
        if self.size > SMALL_BYTES:
            self._probe("blob_written")

    def _spill(self, blob: StoredBlob) -> int:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            start = self._file.tell()
            self._file.write(blob.data)
            self._file.flush()
        except OSError as error:
            raise StoreError(
                f"Large values wait for their commit in the temporary folder, which cannot be written "
                f"({error.strerror}). Nothing was changed.",
                hint="Free some space there, or set TMPDIR.",
            ) from None
        return start

    def read(self, address: str) -> StoredBlob | None:
        match self._blobs.get(address):
            case StoredBlob() as blob:
                return blob
            case (compressed, start, length) if self._file:
                return StoredBlob(compressed, fs.read_at(self._file.fileno(), length, start))
        return None

    def rows(self) -> Iterator[BlobRow]:
        """In order of address, so that two writers with the same blobs cannot deadlock."""
        for address in sorted(self._blobs):
            if blob := self.read(address):
                yield bytes.fromhex(address), blob.compressed, bytes(blob.data)

    def __contains__(self, address: str) -> bool:
        return address in self._blobs

    def flush(self) -> None:
        """They are sent with the commit, ahead of its lock."""

    def discard(self) -> None:
        self._blobs.clear()
        if self._file:
            self._file.close()
