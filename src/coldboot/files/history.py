"""The changes of a work tree, and the versions that each is made of."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from os import fsencode

from coldboot.base.system.ospath import fsdecode
from coldboot.files import worktree
from coldboot.files.database import Database
from coldboot.files.model import FOUND, Cause, State, StoredChange, Version
from coldboot.files.site import UNJOURNALED

_CHANGES = "SELECT id, uid, tree, seq, at, kind, actor, run, tool, text, undoes, fate FROM changes"
_VERSIONS = """SELECT path, old_mode, old_hash, new_mode, new_hash, note, change
               FROM versions JOIN changes ON id = change WHERE +tree = ? AND"""
_NEVER = 1 << 62
_PAGE = 200
_KIND_BITS = 0o170000  # of a mode


class History:
    """That of the database's own work tree, or of another."""

    def __init__(self, database: Database, tree: str | None = None) -> None:
        self._database, self._tree = database, tree or database.tree

    # Writing

    def add(
        self, cause: Cause, versions: Sequence[Version], store: Callable[[str], bytes], uid: str = "", fate: str = ""
    ) -> int:
        """Add a change, or add to the last one, and return its id. `store` keeps the text of its cause."""
        database = self._database
        id = None if uid or not cause.origin else self._continued(cause.origin, versions)
        if id is None:
            database.site.raise_flag(UNJOURNALED)
            id = max(database.one("SELECT max(id) FROM changes") or 0, 0) + 1
            said = cause.kind, cause.actor, cause.run, cause.tool, store(cause.text), cause.undoes, fate
            self.insert(
                StoredChange(id, uid or os.urandom(16).hex(), self._tree, None, cause.at or time.time(), *said),
                cause.origin,
            )
        self.put_versions(id, versions)
        return id

    def _continued(self, origin: str, versions: Sequence[Version]) -> int | None:
        """The last change, if it has this origin and none of these paths. Journaling a change clears its origin."""
        run = self._database.run
        for id, last in run("SELECT id, origin FROM changes ORDER BY id DESC LIMIT 1"):
            sql = "SELECT 1 FROM versions WHERE change = ? AND path = ?"
            if last == origin and not any(run(sql, id, fsencode(each.path)) for each in versions):
                return int(id)
        return None

    def insert(self, change: StoredChange, origin: str = "") -> None:
        self._database.run(f"INSERT OR REPLACE INTO changes VALUES ({'?, ' * len(change)}?)", *change, origin)

    def put_versions(self, id: int, versions: Sequence[Version]) -> None:
        rows = [(id, fsencode(each.path), *each.old, *each.new, each.note) for each in versions]
        self._database.run_many("INSERT OR REPLACE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def delete_versions(self, id: int, paths: Sequence[str]) -> None:
        rows = [(id, fsencode(path)) for path in paths]
        self._database.run_many("DELETE FROM versions WHERE change = ? AND path = ?", rows)

    def set_fate(self, id: int, fate: str) -> None:
        self._database.run("UPDATE changes SET fate = ? WHERE id = ?", fate, id)

    # Changes

    def _changes(self, where: str, *parameters: object) -> list[StoredChange]:
        return list(map(StoredChange._make, self._database.run(f"{_CHANGES} WHERE {where}", *parameters)))

    def change(self, id: int) -> StoredChange:
        return self._changes("id = ?", id)[0]

    def with_uid(self, uid: str) -> StoredChange | None:
        """It may be of another work tree."""
        return next(iter(self._changes("uid = ?", uid)), None)

    def unjournaled(self) -> list[StoredChange]:
        return self._changes("tree = ? AND seq IS NULL ORDER BY id", self._tree)

    def of_run(self, run: str) -> list[StoredChange]:
        return self._changes("run = ? AND +tree = ? ORDER BY id", run, self._tree)

    def of_run_between(self, run: str, since: float, until: float, limit: int) -> list[StoredChange]:
        where = "run = ? AND +tree = ? AND at >= ? AND at < ? ORDER BY id LIMIT ?"
        return self._changes(where, run, self._tree, since, until, limit)

    def touching(self, path: str, point: int, limit: int) -> list[StoredChange]:
        """The latest changes of a file or a folder up to a point, the newest first."""
        inside = fsencode(worktree.joined(path, ""))
        within = "SELECT change FROM versions WHERE path = ? OR (path >= ? AND path < ?)"
        where = f"id IN ({within}) AND id <= ? AND +tree = ? ORDER BY id DESC LIMIT ?"
        return self._changes(where, fsencode(path), inside, inside[:-1] + b"0", point, self._tree, limit)

    def is_undone(self, id: int) -> bool:
        """Whether a change has been taken back, and that was not taken back in turn."""
        undoing = self._database.run("SELECT id FROM changes WHERE undoes = ? ORDER BY id DESC LIMIT 1", id)
        return bool(undoing) and not self.is_undone(undoing[0][0])

    def newest_first(self, before: int = _NEVER) -> Iterator[StoredChange]:
        while True:
            with self._database.transaction():
                page = self._changes("id < ? AND +tree = ? ORDER BY id DESC LIMIT ?", before, self._tree, _PAGE)
            yield from page
            if len(page) < _PAGE:
                return
            before = page[-1].id

    def first(self) -> StoredChange | None:
        return next(iter(self._changes("+tree = ? ORDER BY id LIMIT 1", self._tree)), None)

    def now(self) -> int:
        """The present point."""
        return int(self._database.one("SELECT max(id) FROM changes") or 0)

    def point_after(self, seq: int) -> int:
        """The point after an entry of any kind. It lies before every change if the entry does."""
        found = self._changes("tree = ? AND seq <= ? ORDER BY seq DESC LIMIT 1", self._tree, seq)
        return found[0].id if found else -_NEVER

    # Versions

    def _versions(self, where: str, *parameters: object) -> list[Version]:
        return [
            Version(fsdecode(path), State(*states[:2]), State(*states[2:]), note, change)
            for path, *states, note, change in self._database.run(f"{_VERSIONS} {where}", self._tree, *parameters)
        ]

    def versions(self, id: int) -> list[Version]:
        return self._versions("change = ? ORDER BY path", id)

    def files_of(self, id: int, start: int, limit: int) -> tuple[int, list[Version]]:
        """How many files a change has, and some of them."""
        is_no_folder = f"{stat.S_IFDIR} NOT IN (old_mode & {_KIND_BITS}, new_mode & {_KIND_BITS})"
        where = f"change = ? AND (length(old_hash) OR length(new_hash) OR {is_no_folder})"
        count = self._database.one(f"SELECT count(*) FROM versions WHERE {where}", id)
        return count, self._versions(f"{where} ORDER BY path LIMIT ? OFFSET ?", id, limit, start)

    def of_path(self, path: str) -> list[Version]:
        """The oldest first."""
        return self._versions("path = ? ORDER BY change", fsencode(path))

    def under(self, folder: str, after: int = -_NEVER, *, only_changes: bool = False) -> list[Version]:
        """Those of a path and of all below it since a point, the oldest first."""
        if not folder:
            kinds = f"AND kind != '{FOUND}'" if only_changes else ""
            found = self._versions(f"id > ? {kinds} ORDER BY id", after)
        else:
            inside = fsencode(worktree.joined(folder, ""))
            where = "(path = ? OR (path >= ? AND path < ?)) AND +change > ? ORDER BY +change"
            found = self._versions(where, fsencode(folder), inside, inside[:-1] + b"0", after)
        return [each for each in found if worktree.is_within(each.path, folder)]

    def holding(self, hash: bytes) -> list[int]:
        """The changes, of any work tree, that left these bytes somewhere."""
        return [id for (id,) in self._database.run("SELECT DISTINCT change FROM versions WHERE new_hash = ?", hash)]

    def state_at(self, path: str, point: int) -> State | None:
        """None if no change has touched the path."""
        key = fsencode(path)
        if earlier := self._versions("path = ? AND change <= ? ORDER BY change DESC LIMIT 1", key, point):
            return earlier[0].new
        later = self._versions("path = ? AND change > ? ORDER BY change LIMIT 1", key, point)
        return later[0].old if later else None
