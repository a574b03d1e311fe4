"""Connections to the server, a pool of them, and what their failures mean. No connection crosses a fork.

This drives psycopg's `pq` layer, because a cursor can neither give up on a silent server nor leave a reply for later.

Behind a pooler such as PgBouncer, each transaction may get another session, which other programs use too. So there a
connection prepares no statement, and makes its settings anew in each transaction, for that transaction alone.
"""

import os
import random
import re
import selectors
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from coldboot.base.errors import Damaged, DiskFull, StoreError, Unreachable, closed_workspace
from coldboot.base.system import at_fork, processes
from coldboot.store.address import KEEPALIVES, VARIABLE, Address, malformed

_Result = TypeVar("_Result")
Rows = list[Any]
_Statement = tuple[str, Sequence[object]]
STALL_SECONDS = 4  # for how long a silent client may keep a write lock, and a server be silent with no questions asked
# Every query has an index made for it, and a plan that was cached while a table was small must not scan it later.
# $2 is the process id that the client was greeted with. A pooler makes one up, since it has no one session to name.
_SET_UP = """
SELECT pg_backend_pid(), set_config('search_path', quote_ident($1), pooled), set_config('jit', 'off', pooled),
    set_config('enable_seqscan', 'off', pooled), set_config('enable_bitmapscan', 'off', pooled),
    set_config('plan_cache_mode', 'force_generic_plan', pooled), set_config('client_min_messages', 'error', pooled),
    set_config('default_transaction_isolation', 'read committed', pooled),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', pooled) END
FROM (SELECT pg_backend_pid() <> $2::bigint AS pooled) session"""
_BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    f"SET LOCAL idle_in_transaction_session_timeout = '{STALL_SECONDS}s'",
)
_IS_WORKING = """SELECT FROM pg_stat_activity WHERE pid = $1
                 AND state NOT LIKE 'idle%' AND wait_event_type IS DISTINCT FROM 'Client'"""
# The server itself ends a writer that stalls between statements, but not one that stalls within one.
_EVICT = f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE pid = ANY(pg_blocking_pids($1)) AND usename = current_user AND application_name = 'coldboot'
             AND state = 'active' AND wait_event_type = 'Client'
             AND query_start < now() - interval '{STALL_SECONDS} s'"""
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_BYTES = (bytes, bytearray, memoryview)
POOL_SIZE, POOL_SIZE_WITH_TENANTS = 4, 8
_POOL_WAIT_SECONDS = 1  # with none given back. Then one more is made, since their threads may wait for this one

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Connection:
    """One connection, in libpq's pipeline mode: statements are queued, and all that are queued cost one round trip.

    Any failure closes it. One that a new connection may not meet is an Interrupted, and the rest are StoreErrors.
    One that `is_inquiry` only asks the server what has become of another.
    """

    def __init__(self, address: Address, *, is_inquiry: bool = False) -> None:
        self._address = address
        self._is_inquiry = is_inquiry
        self._psycopg = _connect(address)
        self._wire = self._psycopg.pgconn
        self._socket = self._wire.socket
        self._loader = Transformer()
        self._lock = threading.Lock()
        self._names: dict[str, bytes] = {}  # of the prepared statements
        self._queued: list[_Statement] = []
        self._unanswered = 0
        self._pid: int | None = None  # of the session that serves it just now, once that has answered
        self.is_closed = False
        self.borrower = 0  # the thread that took it from a pool
        self.is_pooled = True  # until the first answer says otherwise
        self._wire.enter_pipeline_mode()
        if not is_inquiry:
            self.rows("SELECT")
            self.is_pooled = self._pid != self._wire.backend_pid

    def begin_writing(self) -> None:
        """Queue the start of a transaction that the server ends if this client stalls."""
        self._queued += ((sql, ()) for sql in _BEGIN_WRITING)

    def queue(self, sql: str, *parameters: object) -> None:
        self._queued.append((sql, parameters))

    def forget_queue(self) -> None:
        self._queued = []

    def rows(self, sql: str, *parameters: object) -> Rows:
        self._queued.append((sql, parameters))
        return self.exchange()[-1]

    def exchange(self, *, wait: bool = True) -> list[Rows]:
        """Send the queue, and return the rows of each statement that has such a result.

        Without `wait`, the next exchange hears the reply.
        """
        with self._lock:
            queued, self._queued = self._queued, []
            return self._exchange(queued, wait)

    def nudge(self) -> None:
        """Show the server that this client is still there. Any thread may call it."""
        if self._lock.acquire(blocking=False):
            try:
                with suppress(Exception):  # its owner finds it closed
                    self._exchange([], wait=True)
            finally:
                self._lock.release()

    def _exchange(self, queued: list[_Statement], wait: bool) -> list[Rows]:
        if self.is_closed:
            raise Interrupted("the server closed the connection")
        try:
            if self.is_pooled and queued and self._wire.transaction_status == TransactionStatus.IDLE:
                queued, self._pid = self._with_settings(queued), None
            self._send(queued)
            # A pooler takes the session back at a reply, even in the middle of the next request.
            return self._receive() if wait or self.is_pooled else []
        except BaseException as error:
            self._close()
            if isinstance(error, psycopg.OperationalError):
                raise _statement_failure(self._address, "", str(error)) from None
            raise

    def _with_settings(self, queued: list[_Statement]) -> list[_Statement]:
        """Add our settings to a transaction. They follow BEGIN, since isolation cannot be chosen after a query."""
        if not queued[0][0].startswith("BEGIN"):
            queued = [*((sql, ()) for sql in _BEGIN_WRITING), *queued, ("COMMIT", ())]
        return [queued[0], (_SET_UP, (self._address.schema, self._wire.backend_pid)), *queued[1:]]

    def _send(self, queued: list[_Statement]) -> None:
        for sql, parameters in queued:
            values, formats = list(map(_encoded, parameters)), [isinstance(each, _BYTES) for each in parameters]
            if self.is_pooled:
                self._wire.send_query_params(sql.encode(), values, None, formats, Format.BINARY)
                if sql is _SET_UP:  # its answer says which session to ask about, if the rest takes long
                    self._wire.send_flush_request()
                continue
            if (name := self._names.get(sql)) is None:
                name = self._names[sql] = b"s%d" % len(self._names)
                self._wire.send_prepare(name, sql.encode())
            self._wire.send_query_prepared(name, values, formats, Format.BINARY)
        self._wire.pipeline_sync()
        self._unanswered += 1
        while self._wire.flush():
            self._await(selectors.EVENT_READ | selectors.EVENT_WRITE)

    def _receive(self) -> list[Rows]:
        answers = []
        while self._unanswered:
            while self._wire.is_busy():
                self._await(selectors.EVENT_READ)
            if (result := self._wire.get_result()) is None:
                continue
            status = result.status
            if status == ExecStatus.TUPLES_OK:
                self._loader.set_pgresult(result, format=Format.BINARY)
                answers.append(self._loader.load_rows(0, result.ntuples, tuple))
                if self._pid is None:
                    self._pid = answers.pop()[0][0]
            elif status == ExecStatus.PIPELINE_SYNC:
                self._unanswered -= 1
            elif status == ExecStatus.FATAL_ERROR:
                raise self._failure(result)
        return answers

    def _failure(self, result: PGresult) -> Exception:
        code = result.error_field(DiagnosticField.SQLSTATE) or b""
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        return _statement_failure(self._address, code.decode(), message.decode(errors="replace"))

    def _await(self, events: int) -> None:
        poll = processes.SocketSelector()
        poll.register(self._socket, events)
        while not poll.select(STALL_SECONDS):
            if not self._is_server_working() and not poll.select(1):
                raise Interrupted("the server does not answer")
        self._wire.consume_input()

    def _is_server_working(self) -> bool:
        """Ask on a second connection whether a reply is slow or lost, so that statements need no time limit."""
        if self._pid is None or self._is_inquiry:
            return False
        try:
            with closing(Connection(self._address, is_inquiry=True)) as inquiry:
                inquiry.queue(_EVICT, self._pid)
                is_blocked, is_working = inquiry.exchange()[0], inquiry.rows(_IS_WORKING, self._pid)
                return bool(is_blocked or is_working)
        except Interrupted as cause:
            return bool(re.search("too many|slots", str(cause)))  # it is there, but cannot be asked

    def close(self) -> None:
        with self._lock:
            self._close()

    def _close(self) -> None:
        self.is_closed = True
        self._psycopg.close()

    def disown(self) -> None:
        """In a forked child: let go of the socket without a word to the server, for the session is the parent's."""
        self._lock = threading.Lock()
        if not self.is_closed:
            nowhere = os.open(os.devnull, os.O_RDWR)
            os.dup2(nowhere, self._socket, inheritable=False)
            os.close(nowhere)
            self._close()


def _connect(address: Address) -> "psycopg.Connection[Any]":
    failure: Exception
    try:
        options: dict[str, Any] = KEEPALIVES | {"fallback_application_name": "coldboot"} | conninfo_to_dict(address.url)
        options |= {"client_encoding": "UTF8", "connect_timeout": min(address.patience, 5)}
        return psycopg.connect(autocommit=True, **options)
    except (psycopg.ProgrammingError, UnicodeError):
        failure = malformed()
    except psycopg.Error as error:
        failure = _connection_failure(address, str(error))
    raise failure  # out here, so that it does not carry psycopg's error, which knows the password


def _encoded(value: object) -> Any:
    """Bytes go as they are, and the rest as text. A tuple or list is an array."""
    if value is None or isinstance(value, _BYTES):
        return value
    text = f"{{{','.join(map(_element, value))}}}" if isinstance(value, tuple | list) else str(value)
    # Only printable text is ever stored as text, so what stands in for the rest matches nothing.
    return (text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\uffff", text)).encode()


def _element(value: object) -> str:
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if isinstance(value, _BYTES):
        return "\\\\x" + value.hex()
    return "NULL" if value is None else str(value)


def columns(rows: Sequence[Sequence[Any]], width: int) -> list[tuple[Any, ...]]:
    """Rows as one array for each column, which is how a statement takes many of them."""
    return list(zip(*rows, strict=True)) if rows else [()] * width


class Pool:
    """A process's connections to one store: one for each thread that is using it just now."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.size = POOL_SIZE
        self.is_closed = False
        self.after_fork: list[Callable[[], None]] = [self._empty]
        self._empty()
        _pools.add(self)

    def _empty(self) -> None:
        self._idle: list[Connection] = []
        self._borrowers: list[int] = []  # the thread of each that is lent
        self._moved_at = 0.0
        self._gate = threading.Condition()
        self._kept_alive: set[Connection] = set()
        self._keeper: threading.Thread | None = None

    def connect(self) -> Connection:
        """A connection that the caller keeps."""
        _connections.add(connection := Connection(self.address))
        return connection

    def take(self) -> Connection:
        """A connection to use for a while. Pass it to `give_back`."""
        me = threading.get_ident()
        with self._gate:
            if (
                len(self._borrowers) >= self.size and me not in self._borrowers
            ):  # one that has a connection must not wait
                self._await_turn()
            if self.is_closed:
                raise closed_workspace()
            self._borrowers.append(me)
            connection = self._idle.pop() if self._idle else None
        try:
            connection = connection or self.connect()
        except BaseException:
            self.give_back(None)
            raise
        connection.borrower = me
        return connection

    def _await_turn(self) -> None:
        began = time.monotonic()
        while len(self._borrowers) >= self.size and not self.is_closed:
            is_far_over = len(self._borrowers) >= self.size + POOL_SIZE
            patience = self.address.patience if is_far_over else _POOL_WAIT_SECONDS
            if (left := max(began, self._moved_at) + patience - time.monotonic()) <= 0:
                self._moved_at = time.monotonic()
                return
            self._gate.wait(left)

    def give_back(self, connection: Connection | None) -> None:
        with self._gate:
            self._borrowers.remove(connection.borrower if connection else threading.get_ident())
            self._moved_at = time.monotonic()
            if connection is None or connection.is_closed:
                self._close_idle()  # they have most likely met the same end
            elif self.is_closed or len(self._idle) + len(self._borrowers) >= self.size + 1:
                connection.close()
            else:
                self._idle.append(connection)
            self._gate.notify()

    @contextmanager
    def lending(self) -> Iterator[Connection]:
        connection = self.take()
        try:
            yield connection
        except BaseException:
            connection.close()  # which ends any transaction
            raise
        finally:
            self.give_back(connection)

    def retrying(self, action: Callable[[Connection], _Result]) -> _Result:
        """Run an action that is safe to do twice, until it has got through or the outage has lasted too long."""
        retry = Retry(self.address)
        while True:
            try:
                with self.lending() as connection:
                    return action(connection)
            except Interrupted as cause:
                retry.wait(cause)

    def rows(self, sql: str, *parameters: object) -> Rows:
        return self.retrying(lambda connection: connection.rows(sql, *parameters))

    @contextmanager
    def keeping_alive(self, connection: Connection) -> Iterator[None]:
        """Keep a writer's connection alive while its thread is busy. The server ends a writer that falls silent."""
        with self._gate:
            self._kept_alive.add(connection)
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep_alive, name="coldboot writer", daemon=True)
                self._keeper.start()
        try:
            yield
        finally:
            self._kept_alive.discard(connection)

    def _keep_alive(self) -> None:
        while True:
            time.sleep(STALL_SECONDS / 4)
            with self._gate:
                if not (connections := list(self._kept_alive)):
                    self._keeper = None
                    return
            for connection in connections:
                connection.nudge()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def close(self) -> None:
        with self._gate:
            self.is_closed = True
            self._close_idle()
            self._gate.notify_all()


def _in_child() -> None:
    for connection in list(_connections):
        connection.disown()
    for pool in list(_pools):
        for start_afresh in pool.after_fork:
            start_afresh()


at_fork(after_in_child=_in_child)


# Failures

# By SQLSTATE: the connection, a rollback by the server, too many clients, a lock's timeout, a shutdown, idleness.
_PASSING = ("08", "40", "53300", "55P03", "57P", "25P03")
_DAMAGED = ("XX001", "XX002", "42P01", "42703", "23", "22")
# libpq gives no SQLSTATE for a failure to connect.
_REFUSED = re.compile(
    r"authentication failed|password supplied|does not exist|pg_hba|not permitted|denied for|invalid "
    r"|certificate|does not support SSL"
    r"|no such (?:database|user)|unsupported startup parameter"  # as PgBouncer puts it
)


class Interrupted(Exception):
    """The connection is gone, and its transaction with it. Another may succeed."""


class Retry:
    """A bounded wait for one outage to end. It starts with the first failure."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._deadline: float | None = None
        self._pause = 0.0

    def wait(self, cause: Interrupted, consequence: str = "Nothing was written.") -> None:
        self._deadline = self._deadline or time.monotonic() + self._address.patience
        if time.monotonic() >= self._deadline:
            raise unreachable(self._address, f"tried for {self._address.patience} s: {cause}", consequence) from None
        time.sleep(self._pause * random.SystemRandom().uniform(0.5, 1))  # a cell's own seed must not move
        self._pause = min(2 * self._pause + 0.05, 0.5)


def unreachable(address: Address, cause: object, consequence: str) -> Unreachable:
    return Unreachable(
        f"The store at {address} is out of reach ({cause}). {consequence}",
        hint=f"Check that the server is running and that {VARIABLE} is right, then try again. "
        "No local store is used in its place.",
    )


def _connection_failure(address: Address, message: str) -> Exception:
    cause = _brief(address, re.sub(r"^.*failed: (?=FATAL|fe_)", "", message.partition("\n")[0]))
    if not _REFUSED.search(message):
        return Interrupted(cause)
    return StoreError(
        f"The connection to {address} was refused ({cause}).",
        hint=f"Check the role, password, database and options in {VARIABLE}. The database has to exist already.",
    )


def _statement_failure(address: Address, code: str, message: str) -> Exception:
    cause = _brief(address, message)
    if not code or code.startswith(_PASSING):
        return Interrupted(cause)
    if code in ("42501", "25006"):
        return not_allowed(address, cause)
    if code.startswith(_DAMAGED):
        return damaged(address, cause)
    if code == "42P07":
        return StoreError(
            f"The schema {address.schema} at {address} holds something else ({cause}). Nothing was changed.",
            hint="Choose another with ?schema=NAME in the URL.",
        )
    if code == "53100":
        return DiskFull(
            f"The disk that holds {address} is full ({cause}). All earlier commits are safe.",
            hint="Free some space on the server, then try again.",
        )
    return StoreError(
        f"The store at {address} could not be read or written ({cause}; SQLSTATE {code}).",
        hint="The server's log says more. Fix that, then try again.",
    )


def not_allowed(address: Address, cause: str) -> StoreError:
    return StoreError(
        f"{address} is read-only or out of this role's reach ({cause}). Nothing was changed.",
        hint=f"Connect to the primary server, as a role that owns the schema {address.schema} or may create it: "
        f"`CREATE SCHEMA {address.schema} AUTHORIZATION role`. ?schema=NAME in the URL chooses another.",
    )


def damaged(address: Address, cause: str) -> Damaged:
    return Damaged(
        f"The store at {address} is damaged: {cause}. It was left as it is.",
        hint="Keep a copy with pg_dump, then restore a backup.",
    )


def removed(address: Address) -> StoreError:
    return StoreError(
        f"The store at {address} was removed or replaced after it was opened. Nothing was written.",
        hint="Open the workspace again.",
    )


def _brief(address: Address, message: str) -> str:
    first = address.without_password(message).partition("\n")[0]
    return " ".join(first.removeprefix("connection failed: ").removeprefix("FATAL:").split())
