"""The database of conversations, which all of a project's worktrees share. docs/format.md describes it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from coldboot.base.errors import Damaged, DiskFull, StoreError
from coldboot.base.system import fs
from coldboot.memory.conversations.spool import folder_of
from coldboot.store.place import local_folder

_SCHEMA = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE conversations (
    run TEXT PRIMARY KEY, client TEXT, name TEXT, branch TEXT, worktree TEXT, until REAL
) WITHOUT ROWID;
CREATE INDEX conversations_by_time ON conversations (until);
CREATE TABLE turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT, at REAL, size INTEGER, batch TEXT, files TEXT, is_removed INTEGER
);
CREATE INDEX turns_by_run ON turns (run, at);
CREATE INDEX turns_by_time ON turns (at);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, run TEXT, turn INTEGER, gist INTEGER, seen_at REAL, salt BLOB, digest TEXT,
    kind TEXT, at REAL, text TEXT, paths TEXT, outcome TEXT, exit_code INTEGER, output TEXT, agent TEXT, call TEXT,
    key INTEGER UNIQUE
);
CREATE INDEX steps_by_turn ON steps (turn, at);
CREATE INDEX steps_by_run ON steps (run);
CREATE INDEX steps_by_call ON steps (run, call);
CREATE INDEX steps_by_kind ON steps (run, kind, at);
CREATE INDEX steps_by_digest ON steps (digest) WHERE digest IS NOT NULL;
CREATE TABLE transcripts (path BLOB PRIMARY KEY, run TEXT, cursor TEXT, stamp TEXT, followed_in TEXT);
CREATE INDEX transcripts_by_run ON transcripts (run);
CREATE INDEX transcripts_followed ON transcripts (followed_in) WHERE followed_in IS NOT NULL;
CREATE TABLE rules (id TEXT PRIMARY KEY, text TEXT, status TEXT, author TEXT, at REAL, turn INTEGER);

CREATE TABLE index_turns (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, run TEXT NOT NULL, passages INTEGER NOT NULL
);
CREATE INDEX index_turns_by_run ON index_turns (run);
CREATE TABLE index_passages (
    turn INTEGER NOT NULL, place INTEGER NOT NULL, step INTEGER NOT NULL, is_output INTEGER NOT NULL,
    start INTEGER NOT NULL, stop INTEGER NOT NULL, source TEXT NOT NULL, position INTEGER NOT NULL,
    traits INTEGER NOT NULL, length INTEGER NOT NULL, digest INTEGER NOT NULL, terms TEXT NOT NULL,
    PRIMARY KEY (turn, place)
) WITHOUT ROWID;
CREATE TABLE index_postings (
    term TEXT NOT NULL, turn INTEGER NOT NULL, passages INTEGER NOT NULL, PRIMARY KEY (term, turn)
) WITHOUT ROWID;
CREATE TABLE index_terms (term TEXT PRIMARY KEY, passages INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE index_totals (
    one INTEGER PRIMARY KEY, turns INTEGER NOT NULL, passages INTEGER NOT NULL, length INTEGER NOT NULL
);
CREATE TABLE index_files (
    turn INTEGER NOT NULL, path TEXT NOT NULL, is_edited INTEGER NOT NULL, PRIMARY KEY (turn, path)
) WITHOUT ROWID;
CREATE INDEX index_files_by_path ON index_files (path, is_edited);
CREATE TABLE index_errors (
    turn INTEGER NOT NULL, step INTEGER NOT NULL, line INTEGER NOT NULL, PRIMARY KEY (turn, step, line)
) WITHOUT ROWID;
CREATE INDEX index_errors_by_line ON index_errors (line);
CREATE TABLE index_vectors (
    turn INTEGER NOT NULL, place INTEGER NOT NULL, model TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (turn, place)
)
"""
_MIGRATIONS = (  # each leads to the next format, and the first makes the database
    _SCHEMA,
    """ALTER TABLE steps ADD COLUMN lines INTEGER;
    CREATE TABLE corrections (what TEXT, turn INTEGER, PRIMARY KEY (what, turn)) WITHOUT ROWID""",
)
FORMAT = len(_MIGRATIONS)


class Database:
    """One connection. What it deletes is overwritten, and it has no write-ahead log in which a copy could linger."""

    def __init__(self, connection: sqlite3.Connection, folder: str) -> None:
        self._connection, self._folder = connection, folder
        self.run, self.run_many = connection.execute, connection.executemany

    def one(self, sql: str, *parameters: object) -> Any:
        """The first value that a query finds, or None."""
        return (self.run(sql, parameters).fetchone() or [None])[0]

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        """Hooks wait for it, so long work is done in many short ones. Inside another, it is a part of that one."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE" if writes else "BEGIN")
        with self._connection:
            yield

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Within the block, a failure is a StoreError at once, and not only as the database is closed."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise _explained(self._folder, error) from None


@contextmanager
def opened(state: str, patience: float) -> Iterator[Database]:
    """It is made if it is missing. `patience` is the seconds to wait for a lock."""
    folder = folder_of(state)
    try:
        for each in () if os.path.isdir(folder) else (state, local_folder(state), folder):
            os.makedirs(each, mode=0o700, exist_ok=True)
    except OSError as error:
        raise _explained(folder, error) from None
    try:
        with closing(
            sqlite3.connect(f"{folder}/conversations.db", timeout=patience, isolation_level=None)
        ) as connection:
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")
            database = Database(connection, folder)
            if (found := database.one("PRAGMA user_version")) > FORMAT:
                raise StoreError(f"{folder} has format {found}, newer than {FORMAT}.", hint="Upgrade coldboot.")
            if found < FORMAT:
                _migrate(database, state)
            yield database
    except sqlite3.Error as error:
        raise _explained(folder, error) from None


def _migrate(database: Database, state: str) -> None:
    with database.transaction():
        for script in (*_MIGRATIONS[database.one("PRAGMA user_version") :], f"PRAGMA user_version = {FORMAT}"):
            for statement in script.split(";"):
                database.run(statement)
    for each in (folder_of(state), local_folder(state), state):
        fs.sync_folder(each)


def _explained(folder: str, error: Exception) -> StoreError:
    said = f"The record of conversations in {folder} cannot be used: {error}."
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return DiskFull(said, hint="Free some room. The clients' transcripts are then read again.")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Damaged(said, hint="Move that folder away. `coldboot install CLIENT` then reads the transcripts again.")
    return StoreError(said, hint="Check that the folder can be written, and that no stopped process holds it.")
