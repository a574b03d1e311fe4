"""Leases by the server's clock. A process renews all of its leases with one heartbeat, on a connection of its own.

Silence only makes a lease lapse. Calling its process dead lets an effect be sent again, so that takes more: the word
of its own machine, or its connection's closing while the server stayed up, or else an hour. Behind a pooler, the
server's connections say nothing about a process.
"""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from coldboot.base.errors import Error, closed_workspace
from coldboot.base.system import linux
from coldboot.store.model import Liveness
from coldboot.store.postgres.connections import Connection, Interrupted, Pool, Retry, columns
from coldboot.store.postgres.transactions import NO_WAIT_FOR_THE_DISK

LEASE_SECONDS = 4.0
HUNG_UP_SECONDS = 15.0
GIVEN_UP_SECONDS = 3600.0
_BEAT_SECONDS = 1.0
_RECONNECT_SECONDS = 0.25
_LOOK_SECONDS, _HANG_UP_SHOWS_SECONDS = 0.025, 0.5

# $3 says that it came through a pooler, and so has no session that lasts as long as its process.
_BEAT = """INSERT INTO heartbeats SELECT id, $2, now(), pg_backend_pid(),
               CASE WHEN $3 THEN '-infinity' ELSE pg_postmaster_start_time() END
           FROM workspaces WHERE id = ANY($1::bigint[]) ON CONFLICT (workspace, holder) DO UPDATE
           SET at = excluded.at, backend = excluded.backend, server_started = excluded.server_started"""
_HOLD = """INSERT INTO holds SELECT id, family, token, $1, $2, now()
           FROM unnest($3::bigint[], $4::text[], $5::text[]) held (id, family, token) JOIN workspaces USING (id)
           ON CONFLICT (workspace, family, token) DO UPDATE
           SET holder = excluded.holder, process = excluded.process, taken = excluded.taken"""
_RELEASE = "DELETE FROM holds WHERE workspace = $1 AND family = $2 AND token = $3"
_RELEASE_ALL = "DELETE FROM holds WHERE workspace = ANY($1::bigint[]) AND holder = $2"
_SWEEP = """DELETE FROM heartbeats beat WHERE workspace = $1 AND (holder = $2 OR at < now() - interval '1 minute')
            AND NOT EXISTS (SELECT FROM holds WHERE workspace = $1 AND holder = beat.holder)"""
# A crash empties the heartbeats. Nobody could renew while the server was down, so silence counts from its start.
_HOLDERS = """
SELECT token, process, extract(epoch FROM now() - greatest(at, taken, pg_postmaster_start_time()))::float8,
    CASE WHEN server_started = pg_postmaster_start_time() THEN EXISTS (SELECT FROM pg_stat_get_activity(backend)) END,
    coalesce(server_started = '-infinity', false)
FROM holds LEFT JOIN heartbeats USING (workspace, holder) WHERE workspace = $1 AND family = $2"""


class _Holder(NamedTuple):
    """What is known of the process that has a lease."""

    on_its_machine: Liveness | None  # None unless that is this machine
    silence: float  # the seconds since its last heartbeat
    is_connected: bool | None  # None behind a pooler, or if the server has restarted since its last heartbeat
    is_pooled: bool

    @property
    def is_dying(self) -> bool:
        """Its process has just ended, and the server has yet to notice. Or it is on a clone of this machine."""
        may_be_connected = self.is_connected or self.is_pooled
        return self.on_its_machine is Liveness.DEAD and may_be_connected and self.silence <= LEASE_SECONDS

    def is_worth_awaiting(self, waited: float) -> bool:
        """A closed connection shows at once. Behind a pooler it takes a heartbeat, or the lack of one, to tell."""
        return self.is_dying and waited <= (self.silence if self.is_pooled else _HANG_UP_SHOWS_SECONDS)

    def liveness(self) -> Liveness:
        if self.on_its_machine is Liveness.DEAD and not self.is_dying:
            return Liveness.DEAD
        longest = HUNG_UP_SECONDS if self.is_connected is False else GIVEN_UP_SECONDS
        if self.on_its_machine is None and self.silence > longest:
            return Liveness.DEAD
        is_paused = self.on_its_machine is Liveness.LAPSED
        return Liveness.LAPSED if is_paused or self.silence > LEASE_SECONDS else Liveness.ALIVE


class _Lease(NamedTuple):
    workspace: int
    group: str
    token: str


class Heartbeat:
    """The leases that one pool's workspaces hold, and the connection on which they are renewed."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._held: set[_Lease] = set()
        self._inherited: set[_Lease] = set()
        self._reset()
        pool.after_fork.append(self._reset)

    def _reset(self) -> None:
        self._inherited |= self._held  # in a forked child, they are the parent's
        self._held = set()
        self._used: set[int] = set()  # the workspaces in which it has ever held one
        self._holder = os.urandom(8).hex()
        self._process: str | None = None
        self._connection: Connection | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None

    def _connected(self) -> Connection:
        """A new connection starts by putting right whatever the last one left undone."""
        if self._connection is None or self._connection.is_closed:
            self._connection, self._process = self.pool.connect(), _own_process()
            self._connection.queue(_RELEASE_ALL, list(self._used), self._holder)
            self._queue_holding(self._connection, list(self._held))
        return self._connection

    def _queue_holding(self, connection: Connection, leases: list[_Lease]) -> None:
        connection.queue(_HOLD, self._holder, self._process, *columns(leases, 3))
        self._queue_beat(connection, leases)

    def _queue_beat(self, connection: Connection, leases: Iterable[_Lease]) -> None:
        connection.queue(_BEAT, list({each.workspace for each in leases}), self._holder, connection.is_pooled)

    def hold(self, lease: _Lease) -> None:
        with self._lock:
            if self.pool.is_closed:
                raise closed_workspace()
            if self._renewer is None:
                self._renewer = threading.Thread(target=self._renew, name="coldboot leases", daemon=True)
                self._renewer.start()
            self._used.add(lease.workspace)
            self._queue_holding(connection := self._connected(), [lease])
            connection.exchange()
            self._held.add(lease)

    def _renew(self) -> None:
        while not self._closed.wait(_RECONNECT_SECONDS if self._is_cut_off() else _BEAT_SECONDS):
            with self._lock, suppress(Interrupted, Error):
                if not self._closed.is_set() and (self._held or self._is_cut_off()):
                    self._queue_beat(connection := self._connected(), self._held)
                    connection.exchange()

    def _is_cut_off(self) -> bool:
        return self._connection is not None and self._connection.is_closed

    def release(self, lease: _Lease) -> None:
        """This never fails. If the server is out of reach, the lease is released once it is back."""
        with suppress(Interrupted, Error):
            with self._lock:
                if lease in self._held:
                    self._held.remove(lease)
                    self._finish((_RELEASE, *lease))
                    return
            if lease not in self._inherited and not self.pool.is_closed:
                self.pool.rows(f"{_RELEASE} RETURNING token", *lease)

    def leave(self, workspace: int, leases: set[_Lease]) -> None:
        """Release these, and clear away the heartbeats that the workspace no longer needs."""
        with self._lock, suppress(Interrupted, Error):
            if workspace in self._used and not self._closed.is_set():
                leases = leases & self._held
                self._held -= leases
                self._finish(*((_RELEASE, *each) for each in leases), (_SWEEP, workspace, self._holder))

    def _finish(self, *statements: tuple[Any, ...]) -> None:
        for is_last_try in (False, True):  # the first may only find that the connection has been broken
            try:
                connection = self._connected()
                connection.queue(NO_WAIT_FOR_THE_DISK)  # a crash makes us connect again
                for statement in statements:
                    connection.queue(*statement)
                connection.exchange()
                return
            except Interrupted:
                if is_last_try:
                    raise

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None


class PostgresLeases:
    """The LeaseStorage of one workspace."""

    def __init__(self, heartbeat: Heartbeat, workspace: int) -> None:
        self._heartbeat, self._pool = heartbeat, heartbeat.pool
        self._workspace = workspace
        self._held: set[_Lease] = set()

    def hold(self, group: str, token: str, *, durable: bool = False) -> None:
        """It is always durable, since a process can outlive the server."""
        retry, lease = Retry(self._pool.address), _Lease(self._workspace, group, token)
        self._held.add(lease)
        while True:
            try:
                return self._heartbeat.hold(lease)
            except Interrupted as cause:
                retry.wait(cause)

    def release(self, group: str, token: str) -> None:
        self._held.discard(lease := _Lease(self._workspace, group, token))
        self._heartbeat.release(lease)

    def holders(self, group: str) -> dict[str, Liveness]:
        for look in count():
            rows = self._pool.rows(_HOLDERS, self._workspace, group)
            found = {token: _Holder(_liveness_of_process(process), *rest) for token, process, *rest in rows}
            if not any(holder.is_worth_awaiting(look * _LOOK_SECONDS) for holder in found.values()):
                break
            time.sleep(_LOOK_SECONDS)
        return {token: holder.liveness() for token, holder in found.items()}

    def close(self) -> None:
        self._heartbeat.leave(self._workspace, self._held)


def _own_process() -> str | None:
    """A name for this process, by which another on the same machine can ask the system about it."""
    namespace, pid = linux.process_namespace(), os.getpid()
    return namespace and f"{namespace} {pid} {linux.ProcessStatus(pid).started}"


def _liveness_of_process(name: str | None) -> Liveness | None:
    """What the system says about a process. None if it is another machine's, or another user's."""
    match (name or "").split():
        case [namespace, pid, started] if namespace == linux.process_namespace() and pid.isdigit():
            try:
                status = linux.ProcessStatus(int(pid))
            except (FileNotFoundError, ProcessLookupError):
                return Liveness.DEAD
            except OSError:
                return None
            if status.started != started or status.has_ended:
                return Liveness.DEAD
            return Liveness.LAPSED if status.is_stopped else Liveness.ALIVE
    return None
