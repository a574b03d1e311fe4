"""Opening, creating and closing the database, and the transactions on its connections."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from coldboot.errors import Refused, StoreError
from coldboot.store.backend import Reader, Staging, Writer
from coldboot.store.chain import NO_HASH
from coldboot.store.model import FORMAT
from coldboot.store.sqlite.failures import damaged_database, translated
from coldboot.store.sqlite.files import Holds, sync_folder, write_lock
from coldboot.store.sqlite.packs import Packs, PackStaging
from coldboot.store.sqlite.schema import APPLICATION_ID, SCHEMA
from coldboot.store.sqlite.tables import Tables

DATABASE = "journal.db"


def exists(state: Path) -> bool:
    """Whether a store was made here, even one that has since lost its database."""
    with translated(state):
        return any((state / name).exists() for name in (DATABASE, f"{DATABASE}-wal", "packs"))


def create(state: Path) -> None:
    """Make an empty store unless there is one. It appears whole or not at all."""
    with translated(state):
        state.parent.mkdir(parents=True, exist_ok=True)
        state.mkdir(mode=0o700, exist_ok=True)
        with write_lock(state):
            if exists(state):
                return
            (state / ".gitignore").write_text("*\n")
            for leftover in state.glob("draft.db*"):
                leftover.unlink()
            with closing(sqlite3.connect(state / "draft.db", isolation_level=None)) as draft:
                draft.executescript(
                    f"PRAGMA fullfsync = ON; BEGIN; {SCHEMA}"
                    f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                    f"INSERT INTO journal VALUES ('{os.urandom(16).hex()}', 0, '{NO_HASH}'); COMMIT;"
                )
                if draft.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
                    raise StoreError(
                        f"The file system that holds {state} does not support SQLite's WAL mode.",
                        hint="Keep the project on a local disk, not a network share.",
                    )
            (state / "draft.db").rename(state / DATABASE)
            for folder in (state, state.parent, state.parent.parent):
                sync_folder(folder)


class SQLiteBackend:
    def __init__(self, state: Path) -> None:
        self.probe: Callable[[str], None] = lambda point: None
        self._state = state
        self._packs = Packs(state / "packs")
        self._holds = Holds(state / "holds")
        self._closed = False
        self._pid = os.getpid()
        self._idle_readers: list[sqlite3.Connection] = []
        self._writer: sqlite3.Connection | None = None
        self._writer_lock = threading.Lock()
        self.journal_id = self._identify()

    def _identify(self) -> str:
        with translated(self._state):
            if not (self._state / DATABASE).exists():
                raise damaged_database(self._state, "it is missing")
            reader = self._connect_reader()
            try:
                [(application, version)] = reader.execute(
                    "SELECT * FROM pragma_application_id, pragma_user_version"
                )
                if application == APPLICATION_ID and version > FORMAT:
                    raise StoreError(
                        f"The workspace in {self._state.parent} has format {version}, which is newer than this "
                        f"coldboot reads ({FORMAT}). It was left as it is.",
                        hint="Upgrade coldboot.",
                    )
                if (application, version) != (APPLICATION_ID, FORMAT):
                    raise damaged_database(self._state, "it is empty, or not a coldboot journal")
                match reader.execute("SELECT id FROM journal").fetchall():
                    case [(str(journal_id),)]:
                        self._idle_readers.append(reader)
                        return journal_id
                raise damaged_database(self._state, "its journal has no id")
            except BaseException:
                reader.close()
                raise

    def _connect(self, options: str) -> sqlite3.Connection:
        uri = f"{(self._state / DATABASE).as_uri()}?{options}"
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, timeout=30)

    def _connect_reader(self) -> sqlite3.Connection:
        # A WAL reader has to create two files. Where it cannot, and no log exists, the database is complete.
        frozen = not os.access(self._state, os.W_OK) and not (self._state / f"{DATABASE}-wal").exists()
        return self._connect("immutable=1" if frozen else "mode=ro")

    def _check_usable(self) -> None:
        if self._closed:
            raise Refused("This workspace is closed.", hint="Open it again with coldboot.open().")
        if self._pid != os.getpid():
            raise Refused(
                "This workspace was opened before a fork, and its connections belong to the parent process.",
                hint="Start child processes with the 'spawn' method, and call coldboot.open() in each.",
            )

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        self._check_usable()
        with translated(self._state):
            try:
                connection = self._idle_readers.pop()
            except IndexError:
                connection = self._connect_reader()
            try:
                connection.execute("BEGIN")
                yield Tables(connection, self._packs)
            finally:
                connection.rollback()
                self._idle_readers.append(connection)

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        self._check_usable()
        with translated(self._state), self._writer_lock, write_lock(self._state):
            if self._writer is None:
                writer = self._connect("mode=rw")
                writer.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")
                self._writer = writer
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                yield Tables(self._writer, self._packs)
                self._writer.commit()
            finally:
                self._writer.rollback()

    def stage(self) -> Staging:
        return PackStaging(self._packs, self.probe)

    def hold(self, group: str, token: str, *, durable: bool = False) -> None:
        self._check_usable()
        with translated(self._state):
            self._holds.hold(group, token, durable=durable)

    def release(self, group: str, token: str) -> None:
        self._holds.release(group, token)

    def holders(self, group: str) -> dict[str, bool]:
        with translated(self._state):
            return self._holds.holders(group)

    def close(self) -> None:
        if self._closed or self._pid != os.getpid():
            return
        self._closed = True
        self._holds.release_all()
        while self._idle_readers:
            self._idle_readers.pop().close()
        with self._writer_lock:
            if self._writer is not None:
                # The last connection to close checkpoints. If that fails, the log still holds every commit.
                with suppress(OSError, StoreError, sqlite3.Error), write_lock(self._state):
                    self._writer.close()
