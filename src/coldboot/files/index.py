"""What was last seen in a work tree: a row for each path, and a listing of each folder, which lets a walk skip it."""

from os import fsencode

from coldboot.base.light_typing import Any, NamedTuple
from coldboot.base.system.ospath import fsdecode
from coldboot.files import worktree
from coldboot.files.database import Database
from coldboot.files.model import ABSENT, Row, State

_ROWS = "SELECT folder, name, mode, hash, stamp, gap, size, since FROM files"
_UNDER = "tree = ? AND folder >= ? AND folder < ? AND (folder = ? OR folder >= ?)"


class Listing(NamedTuple):
    """A folder as the last walk found it. Each list of names is joined by slashes."""

    stamp: int  # while the folder has this stamp, it has these names
    rules: int  # of all that decides what is covered in it
    digest: int  # of its files' stamps. While it holds, their rows are right
    files: bytes
    folders: bytes
    skipped: bytes  # the folders in it that are ignored


def names_in(joined: bytes) -> list[bytes]:
    return joined.split(b"/") if joined else []


class Index:
    """The rows and listings of the database's own work tree."""

    def __init__(self, database: Database) -> None:
        self._database, self._tree = database, database.tree

    def _rows(self, where: str, *parameters: object) -> dict[str, Row]:
        return {
            worktree.joined(fsdecode(folder), fsdecode(name)): Row(State(mode, hash), *rest)
            for folder, name, mode, hash, *rest in self._database.run(f"{_ROWS} {where}", *parameters)
        }

    def _key(self, path: str) -> tuple[str, bytes, bytes]:
        folder, name = worktree.split(path)
        return self._tree, fsencode(folder), fsencode(name)

    def _under(self, folder: str) -> tuple[Any, ...]:
        inside = fsencode(worktree.joined(folder, ""))
        return self._tree, fsencode(folder), inside[:-1] + b"0", fsencode(folder), inside  # 0 follows the slash

    def row(self, path: str) -> Row | None:
        return self._rows("WHERE tree = ? AND folder = ? AND name = ?", *self._key(path)).get(path)

    def state(self, path: str) -> State:
        """Of a path that has just been looked at."""
        row = self.row(path)
        return row.state if row else ABSENT

    def rows_in(self, folder: str) -> dict[str, Row]:
        return self._rows("WHERE tree = ? AND folder = ?", self._tree, fsencode(folder))

    def rows_under(self, folder: str) -> dict[str, Row]:
        return self._rows(f"WHERE {_UNDER}", *self._under(folder))

    def with_gap(self, gap: str, limit: int = -1) -> dict[str, Row]:
        """The smallest first."""
        sql = "INDEXED BY files_by_gap WHERE tree = ? AND gap = ? AND gap != '' ORDER BY size LIMIT ?"
        return self._rows(sql, self._tree, gap, limit)

    def gaps(self) -> dict[str, int]:
        """How many files have each gap."""
        sql = "SELECT gap, count(*) FROM files INDEXED BY files_by_gap WHERE tree = ? AND gap != '' GROUP BY gap"
        return dict(self._database.run(sql, self._tree))

    def put(self, rows: dict[str, Row]) -> None:
        values = [(*self._key(path), *row.state, *row[1:]) for path, row in rows.items()]
        self._database.run_many("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)

    def delete(self, paths: list[str]) -> None:
        self._database.run_many(
            "DELETE FROM files WHERE tree = ? AND folder = ? AND name = ?", [*map(self._key, paths)]
        )

    def listings(self) -> dict[bytes, Listing]:
        found = self._database.run("SELECT * FROM listings WHERE tree = ?", self._tree)
        return {row[1]: Listing._make(row[2:]) for row in found}

    def listing(self, folder: str) -> Listing | None:
        found = self._database.run("SELECT * FROM listings WHERE tree = ? AND folder = ?", self._tree, fsencode(folder))
        return Listing._make(found[0][2:]) if found else None

    def put_listings(self, listings: dict[str, Listing], dropped: list[str]) -> None:
        """Each folder that is `dropped` takes those below it along."""
        self._database.run_many(f"DELETE FROM listings WHERE {_UNDER}", [*map(self._under, dropped)])
        values = [(self._tree, fsencode(folder), *listing) for folder, listing in listings.items()]
        self._database.run_many("INSERT OR REPLACE INTO listings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
