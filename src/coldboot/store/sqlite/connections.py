"""The connections to one database file: any number of readers and one writer.

None of them crosses a fork. A child that inherits one also inherits SQLite's belief that it holds the file's
locks, and can then lose commits even on a connection of its own.
"""

import errno
import os
import sqlite3
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from coldboot.base import locks
from coldboot.base.errors import Damaged, Refused, StoreError, closed_workspace
from coldboot.base.recent import MostRecent
from coldboot.base.system import anchor, at_fork, fs
from coldboot.store.state_folder import DATABASE, translated

_IDLE_WAIT_SECONDS = 5
_BUSY_SECONDS = 30
_LAST_CHECKPOINT = "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE);"
_NO_ROOM_FOR_INDEX = "SQLITE_IOERR_SHMSIZE"  # the log's index is a file too, and even a reader needs it

_all_connections: "weakref.WeakSet[Connections]" = weakref.WeakSet()
_connected = MostRecent(12)  # tenants' stores. Each has about eight files open
_forking: "list[Connections]" = []  # those that are waiting for `after_fork`
_inherited: set[tuple[int, int]] = set()  # files that were in use when this process was forked
_unindexed: Counter[tuple[int, int]] = Counter()  # how many such readers are open, by file
_may_use_reserve: ContextVar[bool] = ContextVar("may use the reserve", default=False)


def write_lock(state: Path, seconds: float | None = None) -> AbstractContextManager[None]:
    """The lock around every write, checkpoint and close: SQLite before 3.51.3 can lose commits if they overlap."""
    return locks.locked(f"{state}/lock", flags=os.O_RDWR | os.O_CREAT, seconds=seconds, is_bare=True)


class _Unindexed(sqlite3.Connection):
    """A reader on a full disk, which keeps the log's index in memory.

    A process's connections share their view of the index, so while one of these is open, no other kind is made.
    """


class Connections:
    """One back end's connections. They are made on demand, and closed before a fork."""

    def __init__(self, state: Path, *, is_one_of_many: bool = False) -> None:
        """A tenant's store `is_one_of_many`: only a few of those stay connected, and none keeps a reserve."""
        self._is_one_of_many = is_one_of_many
        self._state = state
        self._path = os.fspath(state / DATABASE)  # as text, since every read and write looks at it
        identity = self._identity()
        if identity is None:
            raise damaged_database(state, "it is missing")
        self._file = identity
        self.read_only = not (os.access(state, os.W_OK) and os.access(self._path, os.W_OK))
        # A WAL reader has to create two files. Where it cannot, and no log exists, the database is complete.
        self.frozen = not os.access(state, os.W_OK) and not (state / f"{DATABASE}-wal").exists()
        self._reserve = _Reserve(state, is_kept=not is_one_of_many)
        self._closed = False
        self._readers: list[sqlite3.Connection] = []
        self._writer: sqlite3.Connection | None = None
        self._writer_lock = threading.Lock()
        self._in_use = 0
        self._awaited = False
        self._gate = threading.Condition()
        _all_connections.add(self)

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    def check(self) -> None:
        """Raise if the database can no longer be used from this process."""
        if self._closed:
            raise closed_workspace()
        self._check_file()
        if self._file in _inherited:
            raise Refused(
                "This process was forked while its parent was using the store, which SQLite cannot survive.",
                hint="Start it with multiprocessing's 'spawn' method.",
            )

    def _check_file(self) -> None:
        if self._identity() != self._file:
            raise StoreError(
                f"The store in {self._state} was removed or replaced after it was opened. Nothing was written.",
                hint="Open the workspace again.",
            )

    def _connect(self, options: str, kind: type[sqlite3.Connection] = sqlite3.Connection) -> sqlite3.Connection:
        uri = f"{Path(self._path).as_uri()}?{options}"
        connection = kind(uri, uri=True, isolation_level=None, check_same_thread=False, timeout=_BUSY_SECONDS)
        try:
            connection.execute("PRAGMA schema_version").fetchall()
            if kind is not _Unindexed:  # the anchor would vouch for an index that is not there
                _hold_anchor(self._path, self._file, self)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect_reader(self) -> sqlite3.Connection:
        with self._gate:
            if not _unindexed[self._file]:
                try:
                    return self._connect("immutable=1" if self.frozen else "mode=ro")
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorname != _NO_ROOM_FOR_INDEX:
                        raise
            reader = self._connect("mode=ro&readonly_shm=1", _Unindexed)
            _unindexed[self._file] += 1
            return reader

    def _connect_writer(self) -> sqlite3.Connection:
        with self._gate:
            if _unindexed[self._file]:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            writer = self._connect("mode=rw")
        writer.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;")
        return writer

    def _enter(self) -> None:
        with self._gate:
            self.check()
            self._in_use += 1
        if self._is_one_of_many:
            _connected.used(self)

    def _leave(self) -> None:
        with self._gate:
            self._in_use -= 1
            if self._awaited:
                self._gate.notify_all()

    def _become_idle(self) -> bool:
        """Wait until no thread uses a connection, and say whether that happened. Call it with the gate held."""
        self._awaited = True
        return self._file not in _inherited and self._gate.wait_for(lambda: not self._in_use, _IDLE_WAIT_SECONDS)

    def take_reader(self) -> sqlite3.Connection:
        """A connection that can only read. Pass it to `give_back`, which ends any transaction on it."""
        self._enter()
        try:
            with suppress(IndexError):
                return self._readers.pop()
            return self._connect_reader()
        except BaseException:
            self._leave()
            raise

    def give_back(self, reader: sqlite3.Connection) -> None:
        try:
            if isinstance(reader, _Unindexed):
                with self._gate:
                    reader.close()
                    _unindexed[self._file] -= 1
            else:
                reader.rollback()
                self._readers.append(reader)
        finally:
            self._leave()

    @contextmanager
    def writer(self) -> Iterator[sqlite3.Connection]:
        """The connection that writes, under the write lock. What is not committed on exit is rolled back."""
        self._enter()
        try:
            with self._writer_lock, write_lock(self._state):
                self.check()  # again, now that nobody can replace the store
                if _may_use_reserve.get():
                    self._reserve.release()
                self._writer = self._writer or self._connect_writer()
                try:
                    if (
                        _may_use_reserve.get()
                    ):  # the room goes to this first, since it lets the log be used again from its start
                        with suppress(sqlite3.OperationalError):
                            self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    yield self._writer
                finally:
                    self._writer.rollback()
        finally:
            self._leave()

    def commit(self, writer: sqlite3.Connection) -> None:
        """Commit, if that leaves room for the reserve. Only work that frees room may use that up."""
        if not _may_use_reserve.get():
            self._reserve.keep(writer)
        writer.commit()

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        is_outermost, token = not _may_use_reserve.get(), _may_use_reserve.set(True)
        try:
            yield
        finally:
            _may_use_reserve.reset(token)
            if is_outermost:
                with suppress(OSError, StoreError, sqlite3.Error), locks.briefly(), self.writer() as writer:
                    self._reserve.keep(writer)  # before something else takes the room

    def _disconnect(self, patience: float = locks.BRIEF_SECONDS) -> None:
        while self._readers:
            self._readers.pop().close()
        if self._writer is not None:
            # The checkpoint that SQLite makes on closing locks readers out, and the anchor prevents it. This one does
            # not, and waits for nobody. If it fails, the log still holds every commit.
            with suppress(OSError, StoreError, sqlite3.Error), write_lock(self._state, patience):
                self._check_file()
                try:
                    self._writer.executescript(_LAST_CHECKPOINT)
                except sqlite3.OperationalError:
                    self._reserve.release()  # it holds the room that the database needs
                    self._writer.executescript(_LAST_CHECKPOINT)
                self._reserve.keep(self._writer)  # it needs less now
            self._writer.close()
            self._writer = None
        _release_anchor(self._file, self)

    def rest(self) -> bool:
        if not self._gate.acquire(blocking=False):
            return False
        try:
            if is_idle := not self._in_use and self._file not in _inherited:
                self._disconnect(patience=0)
            return is_idle
        finally:
            self._gate.release()

    def close(self) -> None:
        with self._gate:
            self._closed = True
            if self._become_idle():
                self._disconnect()

    def before_fork(self) -> None:
        """Close the connections, and keep every thread from making one until `after_fork`."""
        self._gate.acquire()
        _forking.append(self)
        if self._become_idle():
            self._disconnect()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child and self._in_use:
            _inherited.add(self._file)
        self._gate.release()


def disconnect_from(state: Path) -> None:
    """Close this process's idle connections to the stores in a folder. Windows cannot rename one with an open file."""
    for each in list(_all_connections):
        if each._state.is_relative_to(state):
            each.rest()


def _before_fork() -> None:
    for each in sorted(_all_connections, key=id):
        each.before_fork()


def _after_fork(*, in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child=in_child)


at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(in_child=False),
    after_in_child=lambda: _after_fork(in_child=True),
)


class _Reserve:
    """Room on the disk that is set aside in a file, since removing anything from the store begins with a write.

    Use it under the write lock.
    """

    _STEP = 256 << 10  # the least of it: a log of about fifty pages, and its index
    _SHARE = 32  # the part of the database's size that is added, so that gc needs few rounds however large that is

    def __init__(self, state: Path, *, is_kept: bool) -> None:
        self._is_kept = is_kept
        self._database = f"{state}/{DATABASE}"
        self._path = f"{state}/reserve"
        self._page_size = 0

    def keep(self, connection: sqlite3.Connection) -> None:
        """Set aside enough for the database with what the connection is about to commit, or raise OSError."""
        if not self._is_kept:
            return
        self._page_size = self._page_size or connection.execute("PRAGMA page_size").fetchall()[0][0]
        size = connection.execute("PRAGMA page_count").fetchall()[0][0] * self._page_size
        growth = max(size - os.stat(self._database).st_size, 0)  # the log cannot be emptied until this has room
        needed = self._STEP + (size // self._SHARE + growth + self._STEP // 2) // self._STEP * self._STEP
        with suppress(FileNotFoundError):
            if os.lstat(self._path).st_size == needed:  # as on nearly every commit
                return
        try:
            self._resize(needed)
        except OSError as error:
            if error.errno != errno.EFBIG:  # a limit on each file's size, which no reserve would help with
                raise

    def release(self) -> None:
        self._resize(0)

    def _resize(self, size: int) -> None:
        descriptor = fs.open(self._path, os.O_WRONLY | os.O_CREAT | fs.NO_FOLLOW, 0o600)
        try:
            missing = size - os.lseek(descriptor, 0, os.SEEK_END)
            if missing < 0:
                os.ftruncate(descriptor, size)
            while missing > 0:  # zeros would take no room on a file system that compresses
                missing -= os.write(descriptor, os.urandom(min(missing, self._STEP)))
        finally:
            os.close(descriptor)


# The anchor: locks that tell other processes that a database is open here, and that nothing in this process can undo.
#
# SQLite says so with POSIX locks, and those are all dropped when any code in the process closes any descriptor of the
# file, as a cell does that copies or searches the project. Another process would then take itself for the last user
# and delete the log, and later commits here would go to a file that nobody else sees.
# The byte ranges are those of https://sqlite.org/walformat.html.

_RANGES = {"": (0x40000002, 510), "-shm": (128, 1)}  # the shared lock, and the one that keeps the index from a reset
_anchor_lock = threading.RLock()
_anchors: dict[tuple[int, int], tuple[set[int], ExitStack]] = {}  # by file: its users, and what lets go of its locks


def _hold_anchor(database: str, file: tuple[int, int], user: object) -> None:
    """Take the locks for a user. Call it once SQLite has read the database, and so has locked the index itself."""
    with _anchor_lock:
        users, held = _anchors.setdefault(file, (set(), ExitStack()))
        if not users:
            anchor.hold({f"{database}{suffix}": where for suffix, where in _RANGES.items()}, held)
        users.add(id(user))


def _release_anchor(file: tuple[int, int], user: object) -> None:
    """Let go after the last user. Close its connections first, since closing a descriptor drops SQLite's locks too."""
    with _anchor_lock:
        if file in _anchors:
            users, held = _anchors[file]
            users.discard(id(user))
            if not users:
                del _anchors[file]
                held.close()


# Failures


class database_errors(translated):
    """Around work on the database: what SQLite or the file system raises becomes an error that says what to do."""

    def _explain(self, error: BaseException) -> StoreError | None:
        if isinstance(error, UnicodeDecodeError):  # SQLite's own message quoted damaged bytes
            return damaged_database(self._folder, "it holds text that cannot be read")
        if not isinstance(error, sqlite3.Error) or isinstance(error, sqlite3.ProgrammingError):
            return super()._explain(error)
        name, cause = getattr(error, "sqlite_errorname", "SQLITE_ERROR"), str(error)
        family = name.removeprefix("SQLITE_").partition("_")[0]
        if family == "FULL" or name == _NO_ROOM_FOR_INDEX:
            return self._full(cause)
        if family in ("READONLY", "CANTOPEN", "PERM"):
            return self._read_only(cause)
        if family in ("CORRUPT", "NOTADB", "ERROR", "CONSTRAINT", "MISMATCH"):
            return damaged_database(self._folder, cause)
        if family in ("BUSY", "LOCKED"):
            message = f"Another program has locked the database in {self._folder}."
            return StoreError(message, hint="Close that program, then try again.")
        return self._unusable(cause)


def damaged_database(state: Path, cause: str) -> Damaged:
    return Damaged(
        f"{state / DATABASE} is damaged: {cause}. It was left as it is.",
        hint="Keep a copy of the whole folder, then restore it from a backup. "
        "`sqlite3 journal.db .recover` on the copy may rescue entries.",
    )
