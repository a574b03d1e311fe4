"""The Backend interface on PostgreSQL, and finding, making, replacing and removing the workspace at an address.

The write lock of a workspace is the lock on its row, so work on one holds up no other.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from coldboot.base.errors import Damaged, Error, NotFound, StoreError, closed_workspace
from coldboot.base.system import at_fork
from coldboot.store import formats, state_folder
from coldboot.store.address import Address
from coldboot.store.backend import LAST_CHARACTER, Offer, Reader, Staging, StoredBlob, Writer
from coldboot.store.chain import NO_HASH
from coldboot.store.model import Head
from coldboot.store.postgres import owner, schema
from coldboot.store.postgres.blobs import SMALL_BYTES, PostgresBlobs, PostgresStaging
from coldboot.store.postgres.connections import (
    POOL_SIZE_WITH_TENANTS,
    Connection,
    Interrupted,
    Pool,
    Retry,
    not_allowed,
    removed,
    unreachable,
)
from coldboot.store.postgres.journal import PartCache, PostgresJournal
from coldboot.store.postgres.leases import Heartbeat, PostgresLeases
from coldboot.store.postgres.offers import Offers
from coldboot.store.postgres.search import PostgresSearch
from coldboot.store.postgres.transactions import (
    HEAD,
    IN_DOUBT,
    NOT_WRITTEN,
    AnyTransaction,
    HeadMoved,
    ReadTransaction,
    WriteTransaction,
    for_writing,
    head_in,
)
from coldboot.store.tenant import WATCHED

_Result = TypeVar("_Result")
_View = TypeVar("_View", bound=Reader)


_backends: "weakref.WeakSet[PostgresBackend]" = weakref.WeakSet()


def _in_child() -> None:
    for each in list(_backends):
        each._reset()


at_fork(after_in_child=_in_child)


class PostgresBackend:
    """The workspace at an address. Opening it migrates it, if its format is an older one."""

    is_shared = True

    def __init__(
        self,
        address: Address,
        if_missing: Callable[[], str | None],
        project: Path,
        *,
        claim: bool,
        host: "PostgresBackend | None" = None,
    ) -> None:
        """`if_missing` raises, or gives the notice with which the workspace is made. `claim` is for `owner.admit`.

        With a `host`, it uses that one's connections.
        """
        self.probe: Callable[[str], None] = host.probe if host else lambda point: None
        self._address, self._project, self._host = address, project, host
        self._pool: Pool = host._pool if host else Pool(address)
        self._heartbeat: Heartbeat = host._heartbeat if host else Heartbeat(self._pool)
        self._is_closed = False
        self._was_next = True  # whether the last commit followed the head that its transaction began at
        pool = self._pool
        try:
            known = _find(pool, address, has_tables=bool(host))
            self._found = found = known or _create(pool, address, if_missing(), has_tables=bool(host))
            self._reset()
            _backends.add(self)
            self.owner = owner.admit(pool.rows, address, found.id, project, claim=claim and found.is_writable)
            self.leases = PostgresLeases(self._heartbeat, found.id)
            if found.format < formats.current():
                self._migrate()
        except BaseException:
            if not host:
                pool.close()
            raise
        self.is_new = known is None
        self.journal_id = found.journal
        self.cache_key = f"-{found.journal[:8]}.{found.table}.{found.id}"

    def _reset(self) -> None:
        self._one_writer = threading.Lock()  # so that waiting threads take no connections
        self._writing: dict[int, WriteTransaction] = {}  # by thread, behind a pooler
        self._offers = Offers(self._found.id, self._pool, self._one_writer)

    def close(self) -> None:
        self._is_closed = True
        self.leases.close()
        if not self._host:
            self._heartbeat.close()
            self._pool.close()

    def _check_open(self) -> None:
        if self._is_closed or self._pool.is_closed:
            raise closed_workspace()

    def _migrate(self) -> None:
        address = self._pool.address
        self.check_writable()
        formats.refuse_if_in_use(f"The workspace at {address}", self._found.format, self.leases)
        # New tables get a transaction of their own, or another workspace's migration would have to wait for this one.
        self._pool.retrying(lambda connection: schema.create(connection, address))
        retry = Retry(address)
        while True:
            try:
                with self._write_transaction() as transaction:
                    number = transaction.lock_to_migrate()  # another process, or an earlier attempt, may have done it
                    for migration in formats.after(number):
                        for statement in migration.postgres:
                            transaction.change(statement)
                    formats.convert(self._view(Writer, transaction), number)
                    return transaction.commit()
            except Interrupted as cause:
                retry.wait(cause, "The workspace is in the old format or the new one, whole.")

    # Transactions

    def head(self) -> Head:
        self._check_open()
        if transaction := self._own_transaction():
            return transaction.head()
        return head_in(self._pool.rows(HEAD, self._found.id), self._pool.address)

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        self._check_open()
        if transaction := self._own_transaction():
            yield self._view(Reader, transaction)
        else:
            with closing(ReadTransaction(self._pool, self._found.id)) as snapshot:
                yield self._view(Reader, snapshot)

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        retry, consequence, is_locked = Retry(self._pool.address), NOT_WRITTEN, False
        while not is_locked:
            try:
                with self._write_transaction() as transaction:
                    transaction.lock()
                    is_locked = True
                    yield self._view(Writer, transaction)
                    consequence = IN_DOUBT
                    transaction.commit()
            except Interrupted as cause:
                if is_locked:
                    raise unreachable(self._pool.address, cause, consequence) from None
                retry.wait(cause)

    def write(self, action: Callable[[Writer], _Result]) -> _Result:
        retry = Retry(self._pool.address)
        sent: tuple[str | None, _Result] | None = None  # the commit id and result of an attempt that is in doubt
        while True:
            try:
                with self._write_transaction() as transaction:
                    # Asked under the lock, so that the attempt in question has surely ended.
                    if transaction.lock(sent[0] if sent else None) and sent:
                        return sent[1]
                    sent = None
                    result = action(self._view(Writer, transaction))
                    sent = transaction.last_commit, result
                    transaction.commit()
                    return result
            except Interrupted as cause:
                retry.wait(cause, IN_DOUBT if sent else NOT_WRITTEN)

    def commit(self, commit_id: str, seen: Head, staging: Staging, write: Callable[[Writer], int]) -> int:
        """It first tries without the lock, which takes one round trip, unless others have been writing."""
        assert isinstance(staging, PostgresStaging)
        retry, consequence = Retry(self._pool.address), NOT_WRITTEN
        after = seen if self._was_next and staging.size <= SMALL_BYTES else None
        was_unlocked = after is not None
        while True:
            try:
                with self._write_transaction(after) as transaction:
                    writer = self._view(Writer, transaction)
                    if after is None:
                        writer.blobs.adopt(staging)
                        if earlier := transaction.lock(commit_id):
                            return earlier
                        self._was_next = transaction.head() == seen
                        if not (was_unlocked and self._was_next):  # or that request could yet arrive, and fit
                            consequence = NOT_WRITTEN
                    seq = write(writer)
                    consequence = IN_DOUBT
                    transaction.commit()
                    return seq
            except (HeadMoved, Error) as error:
                # What it finds without the lock may be from more than one moment, so only the server's faults count.
                if after is None or (isinstance(error, StoreError) and not isinstance(error, Damaged)):
                    raise
                consequence = NOT_WRITTEN
            except Interrupted as cause:
                retry.wait(cause, consequence)
            after = None

    def offer(self, draft: Callable[[], Offer], staging: Staging) -> Head | None:
        assert isinstance(staging, PostgresStaging)
        self._check_open()
        return self._offers.make(draft(), staging.rows()) if staging.size <= SMALL_BYTES else None

    def check_writable(self) -> None:
        if not self._found.is_writable:
            raise not_allowed(self._pool.address, "it may only read")

    def stage(self) -> Staging:
        return PostgresStaging(self.probe)

    def _view(self, kind: type[_View], transaction: AnyTransaction) -> _View:
        return _view(kind, transaction, self._found.pgvector)

    @contextmanager
    def _write_transaction(self, after: Head | None = None) -> Iterator[WriteTransaction]:
        self._check_open()
        with (
            self._one_writer,
            closing(WriteTransaction(self._pool.take(), self._pool, self._found.id, after)) as transaction,
            self._pool.keeping_alive(transaction.connection),
        ):
            self._writing = {threading.get_ident(): transaction} if transaction.connection.is_pooled else {}
            try:
                yield transaction
            finally:
                self._writing = {}

    def _own_transaction(self) -> WriteTransaction | None:
        """Behind a pooler, a writer reads through its own connection: the others may all be waiting for its lock."""
        return self._writing.get(threading.get_ident())

    # Tenants

    def drop(self, first: Callable[[Reader], None]) -> None:
        with self.writing() as writer:
            first(writer)
            connection = for_writing(cast(PostgresJournal, writer.journal).transaction).connection
            schema.remove_workspace(connection, self._address, self._found.id)

    def beside(self, address: Address, *, create: bool) -> "PostgresBackend":
        def if_missing() -> None:
            if not create:
                raise NotFound(f"There is no workspace at {address}.", hint="Check the address.")

        other = PostgresBackend(address, if_missing, self._project, claim=False, host=self)
        self._pool.size = POOL_SIZE_WITH_TENANTS
        return other

    def tenants_with_open(self, watched: str) -> list[str]:
        start = self._address.of_tenant("").workspace
        rows = self._pool.rows(_WITH_OPEN, *WATCHED[watched], LAST_CHARACTER, start)
        return [name.removeprefix(start) for (name,) in rows]

    # Giving space back, which is the server's business

    def steady(self) -> AbstractContextManager[None]:
        return nullcontext()  # blobs are rows, so a snapshot keeps them

    def scrub(self, *, compact: bool = False) -> None:
        """The server's files are shared, and its log is out of our reach, so they are left to its vacuum."""
        state_folder.remove_abandoned_scratch()

    def using_reserve(self) -> AbstractContextManager[None]:
        return nullcontext()

    def loose_bytes(self) -> int:
        return 0

    def needs_scrub(self) -> bool:
        return False

    # The notice

    def notice(self) -> str | None:
        rows = self._pool.rows("SELECT notice FROM workspaces WHERE id = $1", self._found.id)
        return rows[0][0] if rows else None

    def set_notice(self, text: str | None) -> None:
        self._pool.rows("UPDATE workspaces SET notice = $2 WHERE id = $1 RETURNING id", self._found.id, text)


def _view(kind: type[_View], transaction: AnyTransaction, pgvector: str | None) -> _View:
    parts = PartCache(transaction)
    search = partial(PostgresSearch, transaction, parts, pgvector)
    return kind(PostgresJournal(transaction, parts), PostgresBlobs(transaction), search)


# Workspaces

_FIND = f"""
SELECT id, journal, tableoid::bigint, {schema.format_of("workspaces.id")},
    has_table_privilege('entries', 'INSERT') AND NOT current_setting('transaction_read_only')::boolean,
    (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'
     AND has_schema_privilege(extnamespace, 'USAGE')
     AND (string_to_array(extversion, '.'))[1:2]::integer[] >= ARRAY[0, 5])
FROM workspaces WHERE name = $1"""
_INSERT = f"""INSERT INTO workspaces (name, journal, head, hash, notice) VALUES ($1, $2, 0, '{NO_HASH}', $3)
              ON CONFLICT DO NOTHING RETURNING id"""


_WITH_OPEN = """
SELECT name FROM (
    SELECT DISTINCT workspace FROM unnest($2::text[]) start, LATERAL (
        SELECT workspace FROM latest WHERE tag >= start AND tag < start || $3 AND branch = '' AND space = $1 OFFSET 0
    ) found
) open, LATERAL (SELECT name FROM workspaces WHERE id = workspace OFFSET 0) named WHERE starts_with(name, $4)"""


class _Found(NamedTuple):
    id: int  # an import gives it a new one
    journal: str
    table: int  # a restored dump has a new one
    format: int
    is_writable: bool
    pgvector: str | None  # the schema that has the extension, quoted


class WorkspaceStamp(NamedTuple):
    """What changes with any commit to a workspace, and when it is replaced."""

    id: int
    hash: str


def _find(pool: Pool, address: Address, *, has_tables: bool = False) -> _Found | None:
    """The workspace at an address, if there is one. Raises if its format is too new."""

    def look(connection: Connection) -> _Found | None:
        rows = connection.rows(_FIND, address.workspace) if has_tables or schema.exists(connection, address) else []
        return _Found(*rows[0]) if rows else None

    if found := pool.retrying(look):
        schema.check_format(found.format, address)
    return found


def exists(address: Address) -> bool:
    with closing(Pool(address)) as pool:
        return _find(pool, address) is not None


def fingerprint(address: Address, project: Path) -> WorkspaceStamp | None:
    """That of the workspace, if there is one. Raises if it is not this project's to replace."""
    with closing(Pool(address)) as pool:
        if (found := _find(pool, address)) is None:
            return None
        owner.admit(pool.rows, address, found.id, project, claim=False)
        rows = pool.rows("SELECT id, hash FROM workspaces WHERE id = $1", found.id)
        return WorkspaceStamp(*rows[0]) if rows else None


def _create(pool: Pool, address: Address, notice: str | None, *, has_tables: bool) -> _Found:
    """Make an empty workspace unless there is one."""

    def create(connection: Connection) -> None:
        if not has_tables:
            schema.create(connection, address)
        connection.begin_writing()
        _insert(connection, address, os.urandom(16).hex(), notice)
        connection.queue("COMMIT")
        connection.exchange()

    pool.retrying(create)
    if (found := _find(pool, address, has_tables=True)) is None:
        raise removed(address)
    return found


def _insert(connection: Connection, address: Address, journal: str, notice: str | None) -> int | None:
    """Add a workspace's row, in the current format, and return its id. None if the name is taken."""
    if not (rows := connection.rows(_INSERT, address.workspace, journal, notice)):
        return None
    workspace: int = rows[0][0]
    if formats.current() != formats.FIRST:
        connection.queue(schema.SET_FORMAT, workspace, formats.current())
    return workspace


def _lock(connection: Connection, address: Address) -> WorkspaceStamp | None:
    """Wait for the workspace's writer, and keep out the next. Raises if that writer has made its format too new."""
    if not (rows := connection.rows("SELECT id, hash FROM workspaces WHERE name = $1 FOR UPDATE", address.workspace)):
        return None
    locked = WorkspaceStamp(*rows[0])
    [(number,)] = connection.rows(f"SELECT {schema.format_of('$1')}", locked.id)
    schema.check_format(number, address)
    return locked


def destroy(address: Address, project: Path) -> bool:
    """Delete the workspace, its tenants and its queue, in one transaction. False if there was none."""

    def remove(connection: Connection) -> None:
        connection.begin_writing()
        if locked := _lock(connection, address):
            owner.admit(connection.rows, address, locked.id, project, claim=False)
            start = address.of_tenant("").workspace
            tenants = connection.rows("SELECT id FROM workspaces WHERE name >= $1 AND name < $2", start, f"{start}~")
            schema.remove_workspace(connection, address, locked.id, *(id for (id,) in tenants))
        connection.queue(f"DROP SCHEMA IF EXISTS {address.queue_schema} CASCADE")
        connection.queue("COMMIT")
        connection.exchange()

    with closing(Pool(address)) as pool:
        if found := _find(pool, address):
            pool.retrying(remove)
        return found is not None


@contextmanager
def replacing(address: Address, project: Path) -> Iterator["Replacement"]:
    with closing(Pool(address)) as pool:
        pool.retrying(lambda connection: schema.create(connection, address))
        try:
            with closing(pool.connect()) as connection, pool.keeping_alive(connection):
                yield Replacement(pool, connection, project)
        except Interrupted as cause:
            consequence = "The workspace is the old one or the new one, whole: `coldboot log` shows which."
            raise unreachable(address, cause, consequence) from None


class Replacement:
    """One transaction that replaces or makes a workspace. While it lasts, nobody else can write to it or make it."""

    def __init__(self, pool: Pool, connection: Connection, project: Path) -> None:
        self._pool = pool
        self._connection = connection
        connection.begin_writing()
        # A row that is not there cannot be locked, so one stands in for it, which nobody else will see.
        is_new = _insert(connection, pool.address, "", None) is not None
        if (locked := _lock(connection, pool.address)) is None:
            raise removed(pool.address)
        self._old = locked.id
        self.fingerprint = None if is_new else locked
        self.owner = owner.admit(connection.rows, pool.address, locked.id, project, claim=True)

    @contextmanager
    def filling(self, journal: str, notice: str | None, blobs: Iterable[tuple[str, StoredBlob]]) -> Iterator[Writer]:
        """A workspace with these blobs and no entries, which takes the old one's place on exit."""
        connection, address = self._connection, self._pool.address
        stored_owner = owner.stored(connection.rows, self._old)
        schema.remove_workspace(connection, address, self._old)
        workspace = _insert(connection, address, journal, notice)
        assert workspace is not None  # this transaction has just freed the name
        if stored_owner:
            owner.store(connection.rows, workspace, stored_owner, in_place_of=None)
        transaction = WriteTransaction(connection, self._pool, workspace)
        transaction.lock()
        transaction.upload((bytes.fromhex(each), blob.compressed, bytes(blob.data)) for each, blob in blobs)
        yield _view(Writer, transaction, None)
        transaction.commit()
