"""The journal and its indexes, as tables of PostgreSQL.

`part >= 0` is always true, and lets a query use the index that asks for it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap

from coldboot.store.backend import LAST_CHARACTER, PartRow, Query, Subtree
from coldboot.store.model import EntryRow, Head, Version
from coldboot.store.postgres import schema
from coldboot.store.postgres.connections import Rows, columns
from coldboot.store.postgres.transactions import AnyTransaction, for_writing
from coldboot.store.queries import NEWEST

Place = tuple[int, int]  # an entry, and a part's position in it
_ENTRY = ", ".join(EntryRow._fields)
_PART = ", ".join(PartRow._fields)
_VERSION = ", ".join(Version._fields)
_IN_SPACE = "workspace = $1 AND branch = $2 AND space = $3"
_SHORT_RANGE = 2000  # entries. Over a longer range, it is cheaper to look at each key's latest version
_PAGE = 5000


class PostgresJournal:
    """The JournalStorage within one transaction."""

    def __init__(self, transaction: AnyTransaction, parts: "PartCache") -> None:
        self.transaction = transaction
        self._rows = transaction.rows
        self._parts = parts

    # Entries

    def head(self) -> Head:
        return self.transaction.head()

    def entries(self, query: Query) -> list[EntryRow]:
        last = min(self.transaction.upto, NEWEST if query.before is None else _bounded(query.before - 1))
        names = [name for name in ("kind", "actor", "run", "branch", "commit_id") if getattr(query, name) is not None]
        tests = "".join(f" AND {name} = ${number}" for number, name in enumerate(names, 5))
        if query.changes_state is not None:
            tests += " AND changes_state" if query.changes_state else " AND NOT changes_state"
        sql = f"""SELECT {_ENTRY} FROM entries WHERE workspace = $1 AND seq > $2 AND seq <= $3 {tests}
                  ORDER BY seq {"DESC" if query.newest_first else "ASC"} LIMIT $4"""
        values = (getattr(query, name) for name in names)
        rows = self._rows(sql, _bounded(query.after), last, query.limit, *values, stable=True)
        self._parts.expect((seq, position) for seq, *_ in rows for position in (0, 1))
        return list(starmap(EntryRow, rows))

    def kinds(self) -> list[str]:
        sql = """WITH RECURSIVE found(kind) AS (
                     SELECT min(kind) FROM entries UNION ALL
                     SELECT (SELECT min(kind) FROM entries WHERE kind > found.kind) FROM found WHERE kind IS NOT NULL
                 ) SELECT kind FROM found
                   WHERE EXISTS (SELECT FROM entries WHERE kind = found.kind AND workspace = $1)"""
        return [kind for (kind,) in self._rows(sql)]

    def parts(self, seq: int) -> list[PartRow]:
        sql = f"SELECT {_PART} FROM parts WHERE workspace = $1 AND seq = $2 AND position >= 0 ORDER BY position"
        return list(starmap(PartRow, self._rows(sql, _bounded(seq), stable=True)))

    def part(self, seq: int, position: int) -> PartRow | None:
        return self._parts.get((_bounded(seq), position))

    def erased_by(self, seq: int, position: int) -> int | None:
        return self._parts.erased_by((_bounded(seq), position))

    def blob_lists(self) -> Iterator[tuple[int, bytes]]:
        sql = "SELECT seq, blobs FROM parts WHERE workspace = $1 AND seq > $2 AND seq <= $3 AND blobs <> ''"
        for start in range(0, self.head().seq, _PAGE):
            yield from self._rows(sql, start, start + _PAGE)

    # Keys

    def version(self, branch: str, space: str, key: str, at: int) -> Version | None:
        sql = f"SELECT {_VERSION} FROM versions WHERE {_IN_SPACE} AND key = $4 AND seq <= $5 ORDER BY seq DESC LIMIT 1"
        rows = self._rows(sql, branch, space, key, min(at, self.transaction.upto), stable=True)
        return next(iter(self._versions(rows)), None)

    def versions(self, branch: str, space: str, prefix: str, at: int) -> list[Version]:
        sql = f"""WITH found AS (SELECT {_VERSION} FROM latest WHERE {_IN_SPACE} AND key >= $4 AND key < $5)
                  SELECT * FROM found WHERE seq <= $6 UNION ALL SELECT earlier.* FROM found, LATERAL (
                      SELECT {_VERSION} FROM versions WHERE {_IN_SPACE} AND key = found.key AND seq <= $6
                      ORDER BY seq DESC LIMIT 1
                  ) earlier WHERE found.seq > $6 ORDER BY key"""
        at = min(at, self.transaction.upto)
        return self._versions(self._rows(sql, branch, space, prefix, prefix + LAST_CHARACTER, at, stable=True))

    def keys_after(self, branch: str, space: str, prefix: str, after: str, limit: int) -> list[str]:
        sql = f"SELECT key FROM latest WHERE {_IN_SPACE} AND key > $4 AND key < $5 ORDER BY key LIMIT $6"
        return [key for (key,) in self._rows(sql, branch, space, after, prefix + LAST_CHARACTER, limit)]

    def latest(self, branch: str, space: str, key: str) -> Version | None:
        sql = f"SELECT {_VERSION} FROM latest WHERE {_IN_SPACE} AND key = $4"
        return next(starmap(Version, self._rows(sql, branch, space, key)), None)

    def history_of(self, branch: str, space: str, key: str) -> list[Version]:
        sql = f"SELECT {_VERSION} FROM versions WHERE {_IN_SPACE} AND key = $4 AND seq <= $5 ORDER BY seq"
        return self._versions(self._rows(sql, branch, space, key, self.transaction.upto, stable=True))

    def touched(self, branch: str, after: int, upto: int) -> list[tuple[str, str]]:
        where = "workspace = $1 AND branch = $2 AND seq > $3 AND part >= 0"
        if upto - after <= _SHORT_RANGE:
            sql = f"SELECT space, key FROM versions WHERE {where} AND seq <= $4 ORDER BY seq"
            return list(dict.fromkeys(self._rows(sql, branch, after, upto, stable=True)))
        return self._rows(f"SELECT space, key FROM latest WHERE {where} ORDER BY seq", branch, after, stable=True)

    def tagged(self, branch: str, space: str, tag: str, limit: int | None) -> list[Version]:
        sql = f"SELECT {_VERSION} FROM latest WHERE {_IN_SPACE} AND tag = $4 ORDER BY seq DESC LIMIT $5"
        found = starmap(Version, self._rows(sql, branch, space, tag, limit))
        return self._versions(sorted(found, key=lambda each: (each.seq, each.key), reverse=True))

    def tagged_keys(self, branch: str, space: str, tag: str) -> Iterator[str]:
        sql = f"""SELECT seq, key FROM latest WHERE {_IN_SPACE} AND tag = $4 AND seq > $5
                  ORDER BY seq FETCH FIRST {_PAGE} ROWS WITH TIES"""
        last = 0
        while rows := self._rows(sql, branch, space, tag, last):
            yield from (key for _, key in rows)
            last = rows[-1][0]

    def last_versions(self, branch: str, space: str, limit: int) -> list[Version]:
        sql = f"SELECT {_VERSION} FROM latest WHERE {_IN_SPACE} AND tag IS NOT NULL ORDER BY key DESC LIMIT $4"
        return self._versions(self._rows(sql, branch, space, limit))

    def _versions(self, rows: Rows) -> list[Version]:
        versions = list(starmap(Version, rows))
        self._parts.expect(place for v in versions for place in ((v.seq, v.part), (v.origin, v.origin_part)))
        return versions

    # Checks

    def subtree(self, height: int, position: int) -> bytes | None:
        sql = "SELECT hash FROM subtrees WHERE workspace = $1 AND height = $2 AND position = $3"
        rows = self._rows(sql, height, position, stable=True)
        return rows[0][0] if rows else None

    def counts(self) -> dict[str, int]:
        tables = {name: name for name in ("entries", "parts", "versions", "blobs", "subtrees")} | {"keys": "latest"}
        counts = ", ".join(f"(SELECT count(*) FROM {table} WHERE workspace = $1)" for table in tables.values())
        return dict(zip(tables, self._rows(f"SELECT {counts}")[0], strict=True))

    def faults(self) -> list[str]:
        return schema.faults(self._rows(f"SELECT * FROM ({schema.LIST_OBJECTS}) found WHERE $1::bigint > 0"))

    # Writes

    def append(self, entry: EntryRow, parts: Sequence[PartRow], versions: Sequence[Version]) -> None:
        for_writing(self.transaction).append(entry, parts, versions)

    def erase(self, parts: Sequence[tuple[int, int]], by: int) -> None:
        sql = """UPDATE parts SET salt = '', body = '', blobs = '', erased_by = $4
                 WHERE workspace = $1 AND seq = $2 AND position = $3 AND erased_by IS NULL"""
        for part in parts:
            for_writing(self.transaction).change(sql, *part, by)
        self._parts.forget()

    def put_subtrees(self, subtrees: Sequence[Subtree]) -> None:
        sql = """INSERT INTO subtrees SELECT $1, * FROM unnest($2::integer[], $3::bigint[], $4::bytea[])
                 ON CONFLICT DO NOTHING"""
        for_writing(self.transaction).change(sql, *columns(subtrees, 3))

    def clear_subtrees(self) -> None:
        for_writing(self.transaction).change("DELETE FROM subtrees WHERE workspace = $1")


def _bounded(number: int) -> int:
    """Within the range of a bigint."""
    return max(-1, min(number, NEWEST))


_AHEAD = 64
_SMALL_BYTES = 4096
_FETCH = f"""
SELECT part.* FROM unnest($2::bigint[], $3::integer[]) WITH ORDINALITY wanted (entry, place, turn), LATERAL (
    SELECT seq, position, {_PART} FROM parts
    WHERE workspace = $1 AND seq = entry AND position = place
    AND (turn = 1 OR octet_length(body) + octet_length(blobs) <= {_SMALL_BYTES}) OFFSET 0
) part"""
_ERASERS = """SELECT (SELECT erased_by FROM parts WHERE workspace = $1 AND seq = entry AND position = place)
              FROM unnest($2::bigint[], $3::integer[]) WITH ORDINALITY wanted (entry, place, turn) ORDER BY turn"""


class PartCache:
    """One transaction's parts, read ahead.

    Whoever lists entries, keys or notes goes on to read their parts, which would take a round trip for each. So with
    a part that was expected, this fetches the small ones that are expected next.
    """

    def __init__(self, transaction: AnyTransaction) -> None:
        self._transaction = transaction
        self._expected: list[Place] = []
        self._turns: dict[Place, int] = {}
        self._fetched: dict[Place, PartRow] = {}
        self._erasers: dict[Place, int | None] = {}

    def expect(self, places: Iterable[Place]) -> None:
        if expected := list(dict.fromkeys(places)):
            self._expected, self._turns = expected, {place: turn for turn, place in enumerate(expected)}

    def get(self, place: Place) -> PartRow | None:
        if place in self._fetched:
            return self._fetched[place]
        if (turn := self._turns.get(place)) is None:
            return self._fetch([place]).get(place)
        self._fetched = self._fetch(self._expected[turn : turn + _AHEAD])
        return self._fetched.get(place)

    def erased_by(self, place: Place) -> int | None:
        """It reads no content, so it can look much further ahead."""
        if place not in self._erasers:
            turn = self._turns.get(place)
            places = [place] if turn is None else self._expected[turn : turn + 16 * _AHEAD]
            erasers = self._transaction.rows(_ERASERS, *columns(places, 2), stable=True)
            self._erasers = {each: eraser for each, (eraser,) in zip(places, erasers, strict=True)}
        return self._erasers[place]

    def forget(self) -> None:
        self._fetched, self._erasers = {}, {}

    def _fetch(self, places: list[Place]) -> dict[Place, PartRow]:
        rows = self._transaction.rows(_FETCH, *columns(places, 2), stable=True)
        return {(seq, position): PartRow(*row) for seq, position, *row in rows}
