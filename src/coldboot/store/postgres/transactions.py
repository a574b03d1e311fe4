"""The database transactions under a Reader and a Writer. In their statements, $1 is always the workspace."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from coldboot.store import formats
from coldboot.store.address import Address
from coldboot.store.backend import PartRow, Staging
from coldboot.store.model import EntryRow, Head, Version
from coldboot.store.postgres import schema
from coldboot.store.postgres.connections import (
    Connection,
    Interrupted,
    Pool,
    Retry,
    Rows,
    columns,
    removed,
    unreachable,
)
from coldboot.store.queries import NEWEST

BlobRow = tuple[bytes, bool, bytes]  # its address, whether it is compressed, and its bytes
FORMAT = schema.format_of("$1")
HEAD = f"SELECT head, hash, {FORMAT} FROM workspaces WHERE id = $1"
# Writers that wait for a row race again at each update of it, and some lose for long. This lock has a queue.
TAKE_TURNS = "SELECT FROM pg_advisory_xact_lock(hashtext(current_schema), ($1::bigint % 2147483647)::integer)"
NO_WAIT_FOR_THE_DISK = "SELECT set_config('synchronous_commit', 'off', true)"
NOT_WRITTEN = "Nothing was written."
IN_DOUBT = "The last commit was sent, and may or may not have been made: `coldboot log` will show."
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 2000
_BATCH_CHANGES = 100
REPLACING_BLOB = "ON CONFLICT (workspace, address) DO UPDATE SET compressed = excluded.compressed, data = excluded.data"
REPLACING_LATEST = """ON CONFLICT (workspace, branch, space, key) DO UPDATE SET seq = excluded.seq,
    part = excluded.part, tag = excluded.tag, origin = excluded.origin, origin_part = excluded.origin_part"""
# All of a commit in one statement, which writes nothing unless the head is still $2 and the format $32. If it has had
# to wait for a migration, it still sees the old format, but the row's xmin has changed.
_APPEND = f"""
WITH moved AS (UPDATE workspaces SET head = $3, hash = $4 WHERE id = $1 AND hash = $2
    AND {FORMAT} = $32 AND xmin = (SELECT xmin FROM workspaces WHERE id = $1) RETURNING id),
entry AS (INSERT INTO entries SELECT * FROM moved, unnest(
    $5::bigint[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[], $11::boolean[], $12::bytea[], $13::text[]
)),
part AS (INSERT INTO parts SELECT * FROM moved, unnest(
    $14::bigint[], $15::integer[], $16::bytea[], $17::bytea[], $18::bytea[], $19::bytea[], $20::bigint[]
)),
version AS (INSERT INTO versions SELECT * FROM moved, unnest(
    $21::text[], $22::text[], $23::text[], $24::bigint[], $25::integer[], $26::text[], $27::bigint[], $28::integer[]
) RETURNING *),
newest AS (INSERT INTO latest SELECT DISTINCT ON (branch, space, key) * FROM version
    ORDER BY branch, space, key, seq DESC {REPLACING_LATEST}),
blob AS (INSERT INTO blobs SELECT * FROM moved, unnest($29::bytea[], $30::boolean[], $31::bytea[]) {REPLACING_BLOB})
SELECT FROM moved"""


class HeadMoved(Exception):
    """A writer that took no lock was not the next after all. It has written nothing."""


class AnyTransaction(Protocol):
    """What reading needs of a transaction of either kind."""

    upto: int  # it sees no entry after this one

    def head(self) -> Head: ...

    def rows(self, sql: str, *parameters: object, stable: bool = False) -> Rows:
        """Run a query. `stable` says that later entries cannot change its answer."""


def head_in(rows: Rows, address: Address) -> Head:
    """The answer to HEAD, with which every transaction begins. Raises if the workspace has gone or been migrated."""
    if not rows:
        raise removed(address)
    seq, hash, number = rows[0]
    schema.check_format(number, address, oldest=formats.current())
    return Head(seq, hash)


class ReadTransaction:
    """A snapshot. It outlives a lost connection for as long as a new one is sure to give the same answers."""

    def __init__(self, pool: Pool, workspace: int) -> None:
        self.upto = NEWEST
        self._pool = pool
        self._workspace = workspace
        self._connection: Connection | None = None
        self._head: Head | None = None
        self._has_moved = False  # whether a new connection sees a later moment

    def head(self) -> Head:
        if self._head is None:
            self.rows("")
        assert self._head is not None
        return self._head

    def rows(self, sql: str, *parameters: object, stable: bool = False) -> Rows:
        retry = Retry(self._pool.address)
        while True:
            try:
                if self._connection:
                    rows = self._connection.rows(sql, self._workspace, *parameters)
                else:
                    rows = self._begin(sql, parameters)
            except Interrupted as cause:
                self.close()
                retry.wait(cause)
                continue
            if self._has_moved and not stable:
                raise unreachable(self._pool.address, "its connection broke during a read", "It is back now.")
            return rows

    def _begin(self, sql: str, parameters: Sequence[object]) -> Rows:
        self._connection = connection = self._pool.take()
        connection.queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        connection.queue(HEAD, self._workspace)
        if sql:
            connection.queue(sql, self._workspace, *parameters)
        answers = connection.exchange()
        head = head_in(answers[0], self._pool.address)
        self._head = self._head or head
        self.upto, self._has_moved = self._head.seq, head != self._head
        return answers[-1]

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            try:
                with suppress(Interrupted):
                    connection.queue("ROLLBACK")
                    connection.exchange(wait=False)
            finally:
                self._pool.give_back(connection)


class WriteTransaction:
    """A write to one workspace. Entries wait here until something has to see them, so most commits are one statement.

    Given the head that it is expected to follow, it takes the lock only if it has more to do than append.
    """

    upto = NEWEST

    def __init__(self, connection: Connection, pool: Pool, workspace: int, after: Head | None = None) -> None:
        self.connection = connection
        self.adopted: list[Staging] = []
        self.last_commit: str | None = None
        self._pool = pool
        self._workspace = workspace
        self._head = after
        self._sent = after  # the head as the server has it
        self._has_begun = self._is_locked = False
        self._entries: list[EntryRow] = []
        self._parts: list[tuple[Any, ...]] = []
        self._versions: list[Version] = []
        self._blobs: list[BlobRow] = []
        self._bytes = self._changes = 0

    def _begin(self) -> None:
        if not self._has_begun:
            self.connection.begin_writing()
            self._has_begun = True

    def lock(self, commit_id: str | None = None) -> int | None:
        """Wait to be the only writer. Returns the entry that has this commit id, if one has."""
        self._begin()
        self.connection.queue(TAKE_TURNS, self._workspace)
        self.connection.queue(f"{HEAD} FOR UPDATE", self._workspace)
        self.connection.queue(
            "SELECT seq FROM entries WHERE workspace = $1 AND commit_id = $2", self._workspace, commit_id
        )
        heads, earlier = self.connection.exchange()[-2:]
        head = head_in(heads, self._pool.address)
        if self._sent not in (None, head):
            raise HeadMoved
        self._sent, self._is_locked = head, True
        self._head = self._head or self._sent
        return earlier[0][0] if earlier else None

    def lock_to_migrate(self) -> int:
        """`lock`, for a workspace in any format. Returns that format, and sets it to the current one."""
        self._begin()
        self.connection.queue(TAKE_TURNS, self._workspace)
        self.connection.queue("UPDATE workspaces SET head = head WHERE id = $1", self._workspace)  # see _APPEND
        [(number,)] = self.connection.rows(f"SELECT {FORMAT}", self._workspace)
        if formats.FIRST <= number < formats.current():
            self.connection.queue(schema.SET_FORMAT, self._workspace, formats.current())
        self.lock()
        return int(number)

    def head(self) -> Head:
        assert self._head is not None
        return self._head

    def rows(self, sql: str, *parameters: object, stable: bool = False) -> Rows:
        if self._entries or self._blobs:
            self._queue_waiting()
        return self.connection.rows(sql, self._workspace, *parameters)

    def change(self, sql: str, *parameters: object) -> None:
        """Queue a statement that writes."""
        self._queue_waiting()
        self.connection.queue(sql, self._workspace, *parameters)
        self._changes += 1
        if self._changes % _BATCH_CHANGES == 0:
            self.connection.exchange()

    def append(self, entry: EntryRow, parts: Sequence[PartRow], versions: Sequence[Version]) -> None:
        self._entries.append(entry)
        self._parts += ((entry.seq, position, *part) for position, part in enumerate(parts))
        self._versions += versions
        self._head, self.last_commit = Head(entry.seq, entry.hash), entry.commit_id
        self._bytes += sum(len(part.body) for part in parts)
        if self._is_locked and (self._bytes > _BATCH_BYTES or len(self._parts) > _BATCH_ROWS):
            self._queue_waiting()
            self.connection.exchange()

    def add_blobs(self, blobs: Iterable[BlobRow]) -> None:
        """Add a few small blobs to the statement that commits."""
        self._blobs = list({row[0]: row for row in (*self._blobs, *blobs)}.values())

    def upload(self, blobs: Iterable[BlobRow]) -> None:
        """Send blobs, in batches. This needs no lock."""
        self._begin()
        queued = 0
        for row in blobs:
            self.connection.queue(f"INSERT INTO blobs VALUES ($1, $2, $3, $4) {REPLACING_BLOB}", self._workspace, *row)
            if (queued := queued + len(row[2]) + _BATCH_BYTES // _BATCH_ROWS) > _BATCH_BYTES:
                self.connection.exchange()
                queued = 0
        self.connection.exchange()

    def _queue_waiting(self) -> None:
        """Take the lock, and queue the entries and blobs that have been waiting."""
        if not self._is_locked:
            self.lock()
        if self._entries or self._blobs:
            self._queue_append()

    def _queue_append(self) -> None:
        assert self._sent and self._head
        rows = *columns(self._entries, 9), *columns(self._parts, 7), *columns(self._versions, 8)
        parameters = self._sent.hash, *self._head, *rows, *columns(self._blobs, 3), formats.current()
        self.connection.queue(_APPEND, self._workspace, *parameters)
        self._entries, self._parts, self._versions, self._blobs = [], [], [], []
        self._sent, self._bytes = self._head, 0

    def commit(self) -> None:
        if self._has_begun:
            self._queue_waiting()
            self.connection.queue("COMMIT")
            self.connection.exchange()
            self._has_begun = False
        else:
            self._queue_append()
            if not self.connection.exchange()[-1]:
                raise HeadMoved

    def close(self) -> None:
        """Take back all that is not committed, and return the connection."""
        try:
            if self._has_begun and not self.connection.is_closed:
                with suppress(Interrupted):
                    self.connection.forget_queue()
                    self.connection.queue("ROLLBACK")
                    self.connection.exchange(wait=False)
        finally:
            self._pool.give_back(self.connection)


def for_writing(transaction: AnyTransaction) -> WriteTransaction:
    """For the methods that need a Writer."""
    assert isinstance(transaction, WriteTransaction), "a Reader cannot write"
    return transaction
