"""The journal and its indexes, as tables of SQLite."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any

from coldboot.store.backend import LAST_CHARACTER, PartRow, Query, Subtree
from coldboot.store.model import SEARCHED, EntryRow, Head, Version
from coldboot.store.sqlite import folder, schema
from coldboot.store.sqlite.connections import damaged_database

_PART = ", ".join(PartRow._fields)
_SHORT_RANGE = 2000  # entries. Over a longer range, it is cheaper to look at each key's latest version


class SQLiteJournal:
    """The JournalStorage on one connection, whose transaction the back end opens and ends."""

    def __init__(self, connection: sqlite3.Connection, state: Path, *, frozen: bool = False) -> None:
        self._connection = connection
        self._state = state
        self._frozen = frozen  # opened as immutable, in a read-only folder

    def _all(self, sql: str, *parameters: object) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall()

    # Entries

    def journal_id(self) -> str:
        match self._all("SELECT id FROM journal"):
            case [(str(journal_id),)]:
                return journal_id
        raise damaged_database(self._state, "its journal has no id")

    def head(self) -> Head:
        match self._all("SELECT head, hash FROM journal"):
            case [(int(seq), str(digest))]:
                return Head(seq, digest)
        raise damaged_database(self._state, "its head record was changed")

    def entries(self, query: Query) -> list[EntryRow]:
        tests = {"seq > ?": query.after, "seq < ?": query.before}
        tests |= {f"{name} = ?": getattr(query, name) for name in ("kind", "actor", "run", "branch", "commit_id")}
        tests = {test: value for test, value in tests.items() if value is not None}
        where = " AND ".join(tests)
        if query.changes_state is not None:  # spelled out, or the partial index is not used
            where += f" AND changes_state = {query.changes_state:d}"
        order = "DESC" if query.newest_first else "ASC"
        limit = -1 if query.limit is None else query.limit
        sql = f"SELECT * FROM entries WHERE {where} ORDER BY seq {order} LIMIT ?"
        return list(starmap(EntryRow, self._all(sql, *tests.values(), limit)))

    def kinds(self) -> list[str]:
        """It hops along the index, where DISTINCT would read all of it."""
        sql = """WITH RECURSIVE found(kind) AS (
                     SELECT '' UNION ALL
                     SELECT (SELECT min(kind) FROM entries WHERE kind > found.kind) FROM found WHERE kind IS NOT NULL
                 ) SELECT kind FROM found WHERE kind > ''"""
        return [kind for (kind,) in self._all(sql)]

    def entry_of(self, commit_id: str) -> int | None:
        rows = self._all("SELECT seq FROM entries WHERE commit_id = ?", commit_id)
        return rows[0][0] if rows else None

    def parts(self, seq: int) -> list[PartRow]:
        sql = f"""SELECT {_PART} FROM parts WHERE seq = ? AND position >= 0 AND typeof(position) = 'integer'
                  ORDER BY position"""
        return list(starmap(PartRow, self._all(sql, seq)))

    def part(self, seq: int, position: int) -> PartRow | None:
        sql = f"SELECT {_PART} FROM parts WHERE seq = ? AND position = ?"
        return next(starmap(PartRow, self._all(sql, seq, position)), None)

    def erased_by(self, seq: int, position: int) -> int | None:
        rows = self._all("SELECT erased_by FROM parts WHERE seq = ? AND position = ?", seq, position)
        return rows[0][0] if rows else None

    def blob_lists(self) -> Iterator[tuple[int, bytes]]:
        yield from self._connection.execute("SELECT seq, blobs FROM parts WHERE length(blobs) > 0")

    # Keys

    def version(self, branch: str, space: str, key: str, at: int) -> Version | None:
        sql = """SELECT * FROM versions WHERE branch = ? AND space = ? AND key = ? AND seq <= ?
                 ORDER BY seq DESC LIMIT 1"""
        return next(starmap(Version, self._all(sql, branch, space, key, at)), None)

    def versions(self, branch: str, space: str, prefix: str, at: int) -> list[Version]:
        sql = "SELECT * FROM latest WHERE branch = ? AND space = ? AND key >= ? AND key < ?"
        latest = starmap(Version, self._all(sql, branch, space, prefix, prefix + LAST_CHARACTER))
        then = (each if each.seq <= at else self.version(branch, space, each.key, at) for each in latest)
        return [version for version in then if version]

    def keys_after(self, branch: str, space: str, prefix: str, after: str, limit: int) -> list[str]:
        sql = "SELECT key FROM latest WHERE branch = ? AND space = ? AND key > ? AND key < ? ORDER BY key LIMIT ?"
        return [key for (key,) in self._all(sql, branch, space, after, prefix + LAST_CHARACTER, limit)]

    def latest(self, branch: str, space: str, key: str) -> Version | None:
        sql = "SELECT * FROM latest WHERE branch = ? AND space = ? AND key = ?"
        return next(starmap(Version, self._all(sql, branch, space, key)), None)

    def history_of(self, branch: str, space: str, key: str) -> list[Version]:
        sql = "SELECT * FROM versions WHERE branch = ? AND space = ? AND key = ? ORDER BY seq"
        return list(starmap(Version, self._all(sql, branch, space, key)))

    def touched(self, branch: str, after: int, upto: int) -> list[tuple[str, str]]:
        if upto - after <= _SHORT_RANGE:
            sql = """SELECT DISTINCT space, key FROM versions INDEXED BY versions_by_seq
                     WHERE branch = ? AND seq > ? AND seq <= ?"""
            return self._all(sql, branch, after, upto)
        sql = "SELECT space, key FROM latest INDEXED BY latest_by_seq WHERE branch = ? AND seq > ?"
        return self._all(sql, branch, after)

    def tagged(self, branch: str, space: str, tag: str, limit: int | None) -> list[Version]:
        sql = """SELECT * FROM latest INDEXED BY latest_by_tag WHERE branch = ? AND space = ? AND tag = ?
                 ORDER BY seq DESC LIMIT ?"""
        return list(starmap(Version, self._all(sql, branch, space, tag, -1 if limit is None else limit)))

    def tagged_keys(self, branch: str, space: str, tag: str) -> Iterator[str]:
        sql = "SELECT key FROM latest INDEXED BY latest_by_tag WHERE branch = ? AND space = ? AND tag = ?"
        return (key for (key,) in self._connection.execute(sql, (branch, space, tag)))

    def last_versions(self, branch: str, space: str, limit: int) -> list[Version]:
        sql = "SELECT * FROM latest WHERE branch = ? AND space = ? AND tag IS NOT NULL ORDER BY key DESC LIMIT ?"
        return list(starmap(Version, self._all(sql, branch, space, limit)))

    # Checks

    def subtree(self, height: int, position: int) -> bytes | None:
        rows = self._all("SELECT CAST(hash AS BLOB) FROM subtrees WHERE height = ? AND position = ?", height, position)
        return rows[0][0] if rows else None

    def counts(self) -> dict[str, int]:
        tables = {name: name for name in ("entries", "parts", "versions", "blobs", "subtrees")} | {"keys": "latest"}
        return {name: self._all(f"SELECT count(*) FROM {table}")[0][0] for name, table in tables.items()}

    def faults(self) -> list[str]:
        for space in SEARCHED:  # or a newer SQLite checks an index by the outdated map that this connection has of it
            with suppress(sqlite3.DatabaseError):
                self._all(f"SELECT rowid FROM {space}_index WHERE {space}_index MATCH 'a' LIMIT 1")
        faults = [f"SQLite: {text}" for (text,) in self._all("PRAGMA integrity_check(10)") if text != "ok"]
        if self._all("PRAGMA journal_mode") != [("wal",)] and not self._frozen:
            faults.append("The database is no longer in WAL mode.")
        return faults + schema.faults(self._connection)

    # Writes

    def append(self, entry: EntryRow, parts: Sequence[PartRow], versions: Sequence[Version]) -> None:
        run, many = self._connection.execute, self._connection.executemany
        run("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", entry)
        rows = [(entry.seq, position, *row) for position, row in enumerate(parts)]
        many(f"INSERT INTO parts (seq, position, {_PART}) VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        many("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", versions)
        many("INSERT OR REPLACE INTO latest VALUES (?, ?, ?, ?, ?, ?, ?, ?)", versions)
        run("UPDATE journal SET head = ?, hash = ?", (entry.seq, entry.hash))

    def erase(self, parts: Sequence[tuple[int, int]], by: int) -> None:
        folder.mark_for_scrub(self._state, {table for part in parts for table in self._tables_with_copies(*part)})
        sql = """UPDATE parts SET salt = x'', body = x'', blobs = x'', erased_by = ?
                 WHERE seq = ? AND position = ? AND erased_by IS NULL"""
        self._connection.executemany(sql, [(by, *part) for part in parts])

    def _tables_with_copies(self, seq: int, position: int) -> Iterator[str]:
        """Those in which a part's content has lain as well."""
        own, before = self.part(seq, position), self.part(seq, position - 1)
        if own and own.blobs:
            yield "blobs"
        if before and before.body.startswith(b'["write"'):
            yield from (space for space in SEARCHED if f'"space":"{space}"'.encode() in before.body)

    def put_subtrees(self, subtrees: Sequence[Subtree]) -> None:
        self._connection.executemany("INSERT OR IGNORE INTO subtrees VALUES (?, ?, ?)", subtrees)

    def clear_subtrees(self) -> None:
        self._connection.execute("DELETE FROM subtrees")
