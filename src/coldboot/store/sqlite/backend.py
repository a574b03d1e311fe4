"""The Backend interface, on SQLite and pack files."""

import errno
import math
import os
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from coldboot.base import locks
from coldboot.base.errors import Busy, DiskFull, StoreError
from coldboot.base.system import fs
from coldboot.store import formats, state_folder
from coldboot.store.backend import Reader, Staging, Writer
from coldboot.store.model import SEARCHED, Head
from coldboot.store.sqlite import folder, schema
from coldboot.store.sqlite.blobs import NewPack, Packed, Packs, SQLiteBlobs, SQLiteStaging
from coldboot.store.sqlite.connections import Connections, damaged_database, database_errors, write_lock
from coldboot.store.sqlite.flags import Flags
from coldboot.store.sqlite.journal import SQLiteJournal
from coldboot.store.sqlite.leases import SQLiteLeases
from coldboot.store.sqlite.search import SQLiteSearch
from coldboot.store.tenant import Tenant

_Result = TypeVar("_Result")
_View = TypeVar("_View", bound=Reader)
_ROOM_PER_PAGE = 24 << 10  # moving a page also rewrites its parent and the maps that lead to both
_NOT_OURS = "it is empty, or not a coldboot journal"


class _LoosePack(NamedTuple):
    """A finished pack with bytes that no blob uses."""

    name: str
    blobs: list[Packed]
    used: int
    loose: int


class SQLiteBackend:
    """The store in a state/ folder. Opening it migrates it, if its format is an older one."""

    cache_key = ""  # caches lie in its folder, and go when it does
    is_shared = False

    def __init__(self, state: Path, *, home: Path | None = None, tenant: Tenant | None = None) -> None:
        """`home` is the project's state/ folder, if this is another."""
        self._home = home or state
        self._flags = tenant and Flags(tenant)
        self.probe: Callable[[str], None] = lambda point: None
        self._state = state
        self._name = f"The workspace in {state.parent}"
        self._errors = database_errors(state)
        self._notice = state / folder.NOTICE
        self._scrub_marker = state / folder.SCRUB_MARKER
        self._packs = Packs(state)
        with self._errors:
            self._connections = Connections(state, is_one_of_many=tenant is not None)
        self.leases = SQLiteLeases(state, self._connections)
        try:
            self._migrate()
            with self._read_transaction() as connection:
                self.journal_id = SQLiteJournal(connection, state).journal_id()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.leases.close()
        self._connections.close()

    # The format

    def _migrate(self) -> None:
        with self._errors:
            reader = self._connections.take_reader()
            try:
                [(application,)], number = reader.execute("PRAGMA application_id"), schema.format_of(reader)
            finally:
                self._connections.give_back(reader)
            if application != schema.APPLICATION_ID:
                raise damaged_database(self._state, _NOT_OURS)
            if not formats.FIRST <= number < formats.current():
                return
            with self._connections.writer() as connection:
                connection.execute("BEGIN IMMEDIATE")
                if (number := schema.format_of(connection)) < formats.current():  # another process may have been first
                    formats.refuse_if_in_use(self._name, number, self.leases)
                    schema.upgrade(connection, number)
                    formats.convert(self._view(Writer, connection), number)
                    self._connections.commit(connection)

    def _check_format(self, connection: sqlite3.Connection) -> None:
        """Every transaction begins with this, since a newer coldboot may have migrated the store in the meantime."""
        number, current = schema.format_of(connection), formats.current()
        if number > current:
            raise formats.too_new(self._name, number)
        if number < current:
            raise damaged_database(self._state, _NOT_OURS)

    # Transactions

    def head(self) -> Head:
        with self._errors:
            connection = self._connections.take_reader()
            try:
                return SQLiteJournal(connection, self._state).head()
            finally:
                self._connections.give_back(connection)

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        with self._read_transaction() as connection:
            yield self._view(Reader, connection)

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        with self._write_transaction() as connection:
            yield self._view(Writer, connection)

    def write(self, action: Callable[[Writer], _Result]) -> _Result:
        return self._write(lambda connection: action(self._view(Writer, connection)))

    def commit(self, commit_id: str, seen: Head, staging: Staging, write: Callable[[Writer], int]) -> int:
        def once(connection: sqlite3.Connection) -> int:
            earlier = SQLiteJournal(connection, self._state).entry_of(commit_id)
            return earlier or write(self._view(Writer, connection))

        return self._write(once)

    def check_writable(self) -> None:
        if self._connections.read_only:
            with self._errors:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def stage(self) -> Staging:
        return SQLiteStaging(self._packs, self.probe)

    def _view(self, kind: type[_View], connection: sqlite3.Connection) -> _View:
        journal = SQLiteJournal(connection, self._state, frozen=self._connections.frozen)
        return kind(journal, SQLiteBlobs(connection, self._packs), partial(SQLiteSearch, connection))

    @contextmanager
    def _read_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._errors:
            connection = self._connections.take_reader()
            try:
                connection.execute("BEGIN")
                self._check_format(connection)
                yield connection
            finally:
                self._connections.give_back(connection)

    @contextmanager
    def _write_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._errors, self._connections.writer() as connection:
            state_folder.refuse_if_moved(self._home)
            connection.execute("BEGIN IMMEDIATE")
            self._check_format(connection)
            yield connection
            with self._flags.keeping(connection) if self._flags else nullcontext():
                self._connections.commit(connection)

    def _write(self, action: Callable[[sqlite3.Connection], _Result]) -> _Result:
        """On a full disk, empty the log and try once more: it may be what has taken the room."""
        with suppress(DiskFull), self._write_transaction() as connection:
            return action(connection)
        with self._errors, self.using_reserve(), self._connections.writer() as connection:
            _empty_log(connection)
        with self._write_transaction() as connection:
            return action(connection)

    # Tenants

    def drop(self, first: Callable[[Reader], None]) -> None:
        with self._errors, write_lock(self._state):
            with self.reading() as reader:
                first(reader)
            folder.discard(self._state)
            if self._flags:
                self._flags.clear()

    # Giving space back

    @contextmanager
    def steady(self) -> Iterator[None]:
        with self._errors, ExitStack() as stack:
            with suppress(Busy):  # a scrub was stopped in `_await_long_readers`, so what it will remove is out of use
                stack.enter_context(locks.locked(self._state, shared=True, seconds=locks.BRIEF_SECONDS))
            yield

    def needs_scrub(self) -> bool:
        return self._scrub_marker.exists()

    def using_reserve(self) -> AbstractContextManager[None]:
        return self._connections.using_reserve()

    def loose_bytes(self) -> int:
        with self._errors:
            return sum(pack.loose for pack in self._loose_packs())

    def scrub(self, *, compact: bool = False) -> None:
        try:
            self._scrub(compact)
        except DiskFull:
            raise DiskFull(
                f"The content is gone from the journal, but the disk that holds {self._state} is too full to rewrite "
                "the files that still have its bytes.",
                hint="Free some space, then run `coldboot gc`.",
            ) from None

    def _scrub(self, compact: bool) -> None:
        only_scrubber = locks.locked(self._state / "scrub-lock", flags=os.O_RDWR | os.O_CREAT)
        with self._errors, only_scrubber, self.using_reserve():
            marker = self._scrub_marker
            mark = marker.read_text() if marker.exists() else None
            folder.remove_leftovers(self._state)
            try:
                self._repack_all()
                self.probe("repacked")
            finally:
                if mark is not None:
                    self._shrink()
            if mark is not None:
                self._rewrite(mark, compact)

    def _await_long_readers(self) -> None:
        """Wait for those that began before now. The lock is let go at once, so that a stopped scrub holds up none."""
        with locks.locked(self._state):
            pass

    def _loose_packs(self) -> Iterator[_LoosePack]:
        for name in self._packs.names():
            try:
                if locks.is_locked(self._packs.folder / name):
                    continue
            except FileNotFoundError:  # its commit failed, and took it away
                continue
            with self._read_transaction() as connection:
                blobs = SQLiteBlobs(connection, self._packs).in_pack(name)
            used = sum(blob.length for blob in blobs)
            loose = self._packs.size(name) - used
            if loose > 0 or not blobs:
                yield _LoosePack(name, blobs, used, max(loose, 0))

    def _repack_all(self) -> None:
        """Those with the least to copy go first, and make room for the others."""
        for pack in sorted(self._loose_packs(), key=lambda pack: pack.used):
            self._repack(pack.name, pack.blobs)
        if self._packs.folder.exists():
            fs.sync_folder(self._packs.folder)

    def _repack(self, pack: str, blobs: list[Packed]) -> None:
        """Copy the blobs that are in use to a new pack, and remove the old one."""
        if blobs:
            new, offered = NewPack(self._packs), False
            try:
                starts = {key: new.append(self._packs.read(key.hex(), pack, at, size)) for key, at, size in blobs}
                new.flush()
                offered = True
                with self._write_transaction() as connection:
                    SQLiteBlobs(connection, self._packs).move(pack, new.name, starts)
            finally:
                new.close(keep=offered)
            self.probe("pack_moved")
        self._await_long_readers()
        (self._packs.folder / pack).unlink(missing_ok=True)

    def _shrink(self) -> None:
        """Give the database's free pages back to the disk, in steps that need little room themselves."""
        self._await_long_readers()
        if self._room() > 2 * (self._state / state_folder.DATABASE).stat().st_size:  # VACUUM will do it at once
            return
        with self._connections.writer() as connection:
            left = math.inf
            while _empty_log(connection) and 0 < (free := _free_pages(connection)) < left:
                connection.executescript(f"PRAGMA incremental_vacuum({max(self._room() // _ROOM_PER_PAGE, 1)})")
                left = free

    def _room(self) -> int:
        return shutil.disk_usage(self._state).free

    def _rewrite(self, mark: str, compact: bool) -> None:
        """Rid the database of deleted rows, and empty its log, since they linger in both."""
        zeroed, tables = self._state / folder.ZEROED, set(mark.split())
        is_whole = compact or not zeroed.exists() or not re.fullmatch(r"([0-9a-f]{16}( \w+)*\n)+", mark)
        with self._connections.writer() as connection:
            self._check_format(connection)
            try:
                if is_whole:
                    for space in SEARCHED:
                        SQLiteSearch(connection, space).purge()
                    connection.executescript(f"{schema.SHRINKABLE} VACUUM")
                    zeroed.touch()
                else:
                    _rewrite_tables(connection, tables)
            finally:
                connection.rollback()
                is_empty = _empty_log(connection)  # on a full disk too, where the attempt has taken all the room
            if not is_empty:
                raise StoreError(
                    "The content is erased from the journal, but a reader keeps an old copy of it in SQLite's log.",
                    hint="Close other programs that have the database open, then run `coldboot gc`.",
                )
            if self._scrub_marker.read_text() == mark:  # no other erasure has begun since
                self._scrub_marker.unlink()

    # The notice

    def notice(self) -> str | None:
        if os.access(self._notice, os.F_OK):  # every effect asks, and there is hardly ever one
            with self._errors, suppress(FileNotFoundError):
                return self._notice.read_text(encoding="utf-8", errors="replace")
        return None

    def set_notice(self, text: str | None) -> None:
        with self._errors:
            if text is None:
                self._notice.unlink(missing_ok=True)
            else:
                self._notice.write_text(text, encoding="utf-8")


def _rewrite_tables(connection: sqlite3.Connection, marked: set[str]) -> None:
    """SQLite zeroes what it frees, but a row that it has moved between pages can leave a copy behind.

    The journal's parts never move, since they are only appended and emptied. So this rewrites just the other tables
    that held erased content. Emptying a table frees all of its pages.
    """
    spaces = marked.intersection(SEARCHED)
    tables = [*marked & {"blobs"}, *(f"{space}_{name}" for space in spaces for name in ("passages", "vectors"))]
    connection.execute("BEGIN IMMEDIATE")
    for table in tables:
        connection.execute(f"CREATE TEMP TABLE held AS SELECT * FROM {table} ORDER BY rowid")
        connection.execute(f"DELETE FROM {table}")
        connection.execute(f"INSERT INTO {table} SELECT * FROM held ORDER BY rowid")
        connection.execute("DROP TABLE held")
    for space in spaces:
        SQLiteSearch(connection, space).purge()
    connection.commit()
    connection.executescript("PRAGMA incremental_vacuum")


def _free_pages(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA freelist_count").fetchall()[0][0])


def _empty_log(connection: sqlite3.Connection) -> bool:
    """Move the log into the database. False if a reader still needs it."""
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
