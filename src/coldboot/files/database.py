"""The database of the record, on this machine. All of a project's worktrees share it. docs/format.md describes it.

It has names and hashes. The bytes are in the packs beside it, which `contents.py` keeps.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from coldboot.base import disk
from coldboot.base.errors import Damaged, DiskFull, StoreError
from coldboot.base.light_typing import TYPE_CHECKING, Any
from coldboot.base.locks import LockFile
from coldboot.base.system import fs
from coldboot.files.site import Site
from coldboot.store.place import local_folder

if TYPE_CHECKING:
    import sqlite3
else:
    import _sqlite3 as sqlite3  # the package around it imports datetime, which takes a hook a millisecond

FORMAT = 1
_SCHEMA = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE files (
    tree TEXT, folder BLOB, name BLOB, mode INTEGER, hash BLOB, stamp INTEGER, gap TEXT, size INTEGER, since REAL,
    PRIMARY KEY (tree, folder, name)
) WITHOUT ROWID;
CREATE INDEX files_by_hash ON files (hash);
CREATE INDEX files_by_gap ON files (tree, gap, size) WHERE gap != '';
CREATE TABLE listings (
    tree TEXT, folder BLOB, stamp INTEGER, rules INTEGER, digest INTEGER, files BLOB, folders BLOB, skipped BLOB,
    PRIMARY KEY (tree, folder)
);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, uid TEXT UNIQUE, tree TEXT, seq INTEGER, at REAL, kind TEXT, actor TEXT, run TEXT,
    tool TEXT, text BLOB, undoes INTEGER, fate TEXT, origin TEXT
);
CREATE INDEX changes_by_seq ON changes (tree, seq);
CREATE INDEX changes_by_run ON changes (run);
CREATE INDEX changes_by_undone ON changes (undoes) WHERE undoes IS NOT NULL;
CREATE TABLE versions (
    change INTEGER, path BLOB, old_mode INTEGER, old_hash BLOB, new_mode INTEGER, new_hash BLOB, note TEXT,
    PRIMARY KEY (change, path)
) WITHOUT ROWID;
CREATE INDEX versions_by_path ON versions (path);
CREATE INDEX versions_by_hash ON versions (new_hash);
CREATE TABLE blobs (
    hash BLOB PRIMARY KEY, size INTEGER, pack INTEGER, start INTEGER, length INTEGER, form INTEGER, base BLOB,
    depth INTEGER, salt BLOB, left_at REAL, is_lasting INTEGER, removed TEXT
) WITHOUT ROWID;
CREATE INDEX blobs_by_pack ON blobs (pack);
CREATE INDEX blobs_by_base ON blobs (base) WHERE base IS NOT NULL;
CREATE INDEX blobs_by_age ON blobs (is_lasting, left_at) WHERE left_at IS NOT NULL;
CREATE INDEX blobs_to_pack ON blobs (form) WHERE form < 2;
CREATE TABLE packs (id INTEGER PRIMARY KEY, size INTEGER, live INTEGER, is_spool INTEGER);
CREATE TABLE holes (pack INTEGER, start INTEGER, length INTEGER, hash BLOB, PRIMARY KEY (pack, start)) WITHOUT ROWID
"""


class Database:
    """One connection, which is made on first use. Use it as a context manager, and only inside `transaction`."""

    def __init__(self, site: Site, *, patience: float | None = None) -> None:
        self.site = site
        self.folder, self.tree = site.folder, site.tree
        self.unsynced: dict[str, int] = {}  # by path, the open packs that the transaction has written to
        self._patience = patience
        self._connection: sqlite3.Connection | None = None
        self._lock: LockFile | None = None

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def is_in_transaction(self) -> bool:
        return self._lock is not None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the record's one lock, and commit at the end. Inside another, it is a part of that one.

        Hooks wait for this lock, so long work is done in many short transactions.
        """
        if self._lock:
            yield
            return
        try:
            self._lock = LockFile(self.folder if self._connection else self.site.make_folder(), os.O_RDONLY)
            self._lock.lock(seconds=self._patience)
            self._connection = self._connection or self._connect()
            self.run("BEGIN")
            yield
            self._commit()
        except (OSError, sqlite3.Error) as error:
            raise _explained(self.folder, error) from None
        finally:
            self._end()

    def commit(self) -> None:
        """Make all that has been done durable, the bytes first. The transaction goes on, and keeps the lock."""
        self._commit()
        self.run("BEGIN")

    def _commit(self) -> None:
        for descriptor in self.unsynced.values():
            fs.sync(descriptor)
        self._close_packs()
        self.run("COMMIT")

    def _end(self) -> None:
        self._close_packs()
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.rollback()
        if self._lock:
            self._lock.close()
            self._lock = None

    def _close_packs(self) -> None:
        while self.unsynced:
            os.close(self.unsynced.popitem()[1])

    def _connect(self) -> "sqlite3.Connection":
        connection = sqlite3.connect(f"{self.folder}/files.db", isolation_level=None, check_same_thread=False)
        try:
            connection.executescript(
                "PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = 65536; PRAGMA fullfsync = ON"
            )
            found = connection.execute("PRAGMA user_version").fetchall()[0][0]
            if found > FORMAT:
                raise StoreError(f"{self.folder} has format {found}, newer than {FORMAT}.", hint="Upgrade coldboot.")
            if not found:
                salt = f"INSERT INTO meta VALUES ('salt', x'{os.urandom(32).hex()}')"
                connection.executescript(f"BEGIN; {_SCHEMA}; {salt}; PRAGMA user_version = {FORMAT}; COMMIT")
                for each in (self.folder, local_folder(self.site.state), self.site.state):
                    fs.sync_folder(each)
        except BaseException:
            connection.close()
            raise
        return connection

    def run(self, sql: str, *parameters: object) -> list[Any]:
        assert self._connection and self._lock
        return self._connection.execute(sql, parameters).fetchall()

    def run_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        assert self._connection and self._lock
        self._connection.executemany(sql, rows)

    def one(self, sql: str, *parameters: object) -> Any:
        """The first value that a query finds, or None."""
        rows = self.run(sql, *parameters)
        return rows[0][0] if rows else None

    def get(self, name: str) -> Any:
        return self.one("SELECT value FROM meta WHERE name = ?", name)

    def set(self, name: str, value: object) -> None:
        if self.get(name) != value:
            self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", name, value)


def give_way() -> None:
    """Call it between the transactions of long work, so that a hook that waits for the lock gets it."""
    time.sleep(0.005)


def _explained(folder: str, error: Exception) -> StoreError:
    cause = getattr(error, "strerror", None) or str(error)
    name = getattr(error, "sqlite_errorname", "")
    if name == "SQLITE_FULL" or getattr(error, "errno", None) in disk.NO_SPACE:
        return DiskFull(f"The disk that holds {folder} is full ({cause}).", hint="Free some space.")
    if name in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
        return Damaged(
            f"The record of files in {folder} is damaged ({cause}).",
            hint="Bring that folder back from a backup, or move it away to start a new record.",
        )
    return StoreError(
        f"The record of files in {folder} cannot be read or written ({cause}).",
        hint="Check that the disk has space, and the folder's owner and permissions.",
    )
