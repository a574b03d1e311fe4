"""The DBOS queue, which deals jobs out to workers in order and within each one's concurrency.

A ticket only says "try this job". The claim in the journal decides, so a ticket that is lost, stale or doubled does
no harm, and `feed` makes the tickets again from the journal. That is also how a dead worker's are recovered.
"""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetWorkflowID, WorkflowStatus

from coldboot.base.locks import LockFile, locked
from coldboot.jobs import records
from coldboot.store import address
from coldboot.store.claims import Leases
from coldboot.store.location import Location
from coldboot.store.model import Liveness
from coldboot.store.store import Store

_WINDOW = 64  # tickets at a time, however long the backlog
_POLL_SECONDS, _STUCK_SECONDS = 0.2, 15
_VERSION = "1"  # pinned, or each release of coldboot would see only its own tickets
_SETUP_LEASES, _SETUP_POLL_SECONDS = "queue-setup", 0.1
# DBOS takes two locks that do harm behind a pooler, and has no setting for either. These are answered in their place.
_LOCKS = {
    # For making its tables. It belongs to the session, so it would never be let go. `_setting_up` does its work.
    re.compile(r"SELECT pg_(?:try_advisory_lock|advisory_unlock)\("): "SELECT true",
    # For its delays and timeouts, which no ticket has. Its transaction would keep one of the pool's sessions for good.
    re.compile(r"SELECT pg_try_advisory_xact_lock\(-?\d+\) FROM set_config"): "SELECT false",
}


class Database(NamedTuple):
    """Where DBOS keeps its tables: a file beside the journal, or a schema of the workspace's own."""

    engine: sqlalchemy.Engine
    schema: str | None


class Tickets:
    """One worker's use of the queue."""

    def __init__(self, store: Store, worker: str, queues: list[str], concurrency: int) -> None:
        self._store = store
        self._worker = worker
        self._queues = queues
        self._concurrency = concurrency
        # DBOS keeps one concurrency for a queue, so workers that differ need queues of their own.
        self._lane = f"{','.join(sorted(queues))}/{concurrency}"
        self._backlog: dict[tuple[int, str], None] = {}
        self.of_tenants: Collection[str] = ()  # what stands for each of their queued jobs, the oldest first

    def start(self, database: Database, serve: Callable[[str], None]) -> None:
        """Launch DBOS. From here on `serve` is called with jobs' ids, in its threads."""
        config = DBOSConfig(
            name="coldboot",
            system_database_engine=database.engine,
            dbos_system_schema=database.schema,
            application_version=_VERSION,
            executor_id=self._worker,
            serializer=DBOSPortableJSONSerializer(),  # its default is pickle
            use_listen_notify=False,
            log_level="WARNING",
        )
        DBOS(config=config)

        @DBOS.workflow(name="job")
        def ticket(job: str) -> None:
            serve(job)

        self._ticket = ticket
        DBOS.listen_queues([self._lane])
        with _setting_up(self._store, self._worker):
            DBOS.launch()
        DBOS.register_queue(self._lane, worker_concurrency=self._concurrency, polling_interval_sec=_POLL_SECONDS)

    def feed(self, live_workers: Collection[str]) -> None:
        """Clear away spent tickets, and issue one for each of the oldest queued jobs that has none."""
        tickets = DBOS.list_workflows(workflow_id_prefix=f"{self._lane}/", load_input=False, load_output=False)
        spent = {each.workflow_id for each in tickets if self._is_spent(each, live_workers)}
        if spent:
            DBOS.delete_workflows(list(spent))
        room = max(_WINDOW, 2 * self._concurrency) - sum(each.status == "ENQUEUED" for each in tickets)
        if room < _WINDOW // 2:
            return
        issued = {each.workflow_id for each in tickets} - spent
        theirs = ((name, job) for job in self.of_tenants if (name := f"{self._lane}/0/{job}") not in issued)
        for name, job in islice(filter(None, chain.from_iterable(zip_longest(self._waiting(issued), theirs))), room):
            with SetWorkflowID(name):  # so that workers which feed at once issue one ticket
                DBOS.enqueue_workflow(self._lane, self._ticket, job)

    def _waiting(self, issued: set[str]) -> Iterator[tuple[str, str]]:
        """Queued jobs without a ticket, oldest first. A long backlog is read once, and not for every window."""
        if len(self._backlog) <= len(issued) + _WINDOW:
            self._backlog = dict.fromkeys(records.backlog(self._store, self._queues))
        for seq, job in list(self._backlog):
            if (name := f"{self._lane}/{seq}/{job}") in issued:
                continue
            if self._is_unclaimed(job, seq):
                yield name, job
            else:
                del self._backlog[seq, job]

    def _is_unclaimed(self, id: str, seq: int) -> bool:
        if id in self.of_tenants:
            return True
        job = records.find_job(self._store, id)
        return job is not None and job.seq == seq

    def _is_spent(self, ticket: WorkflowStatus, live_workers: Collection[str]) -> bool:
        if ticket.status != "PENDING":
            return ticket.status != "ENQUEUED"
        if ticket.executor_id not in live_workers:
            return True
        if time.time() - (ticket.dequeued_at or 0) / 1000 < _STUCK_SECONDS:
            return False
        _, seq, id = ticket.workflow_id.rsplit("/", 2)
        return self._is_unclaimed(id, int(seq))

    def stop(self) -> None:
        """Take no more tickets, and return once those that were taken have been served."""
        DBOS.destroy(workflow_completion_timeout_sec=records.LONGEST_TIMEOUT)


@contextmanager
def _setting_up(store: Store, worker: str) -> Iterator[None]:
    """Let one worker at a time make DBOS's tables. Each takes a lease, looks for others', and yields to a lower id."""
    leases = Leases(store, _SETUP_LEASES)

    def alive() -> set[str]:
        return {token for token, liveness in leases.sweep().items() if liveness is Liveness.ALIVE}

    try:
        leases.hold(worker)
        while others := alive() - {worker}:
            if min(others) < worker:
                leases.release(worker)
                while alive():
                    time.sleep(_SETUP_POLL_SECONDS)
                leases.hold(worker)
            else:
                time.sleep(_SETUP_POLL_SECONDS)
        yield
    finally:
        leases.release(worker)


# The database


@contextmanager
def database_for(where: Location) -> Iterator[Database]:
    if server := where.address:
        yield Database(_on_server(server), server.queue_schema)
        return
    folder = where.state / "queue"
    folder.mkdir(mode=0o700, exist_ok=True)
    with closing(LockFile(folder / "users")) as users:
        with locked(folder):
            if users.try_lock():  # the first worker starts afresh, so no damage here outlives a restart
                for file in folder.glob("dbos.db*"):
                    file.unlink()
            users.try_lock(shared=True)
            engine = _in_file(folder / "dbos.db")
        yield Database(engine, None)


def _in_file(path: Path) -> sqlalchemy.Engine:
    url = sqlalchemy.URL.create("sqlite", database=str(path))
    engine = sqlalchemy.create_engine(url, connect_args={"isolation_level": "IMMEDIATE", "timeout": 30})

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        # In WAL mode a worker that is paused while it polls holds nobody up.
        for setting in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {setting}")
        connection.commit()

    engine.connect().close()
    return engine


def _on_server(server: address.Address) -> sqlalchemy.Engine:
    """An engine on the store's server. libpq reads the URL, so DBOS never sees it and cannot log it."""
    import psycopg

    # Without these, a server that vanishes with no hang-up would stop the queue for hours.
    options: dict[str, Any] = address.KEEPALIVES | {"tcp_user_timeout": "25000", "connect_timeout": "5"}

    class Cursor(psycopg.Cursor[Any]):
        def execute(self, query: Any, params: Any = None, **how: Any) -> Any:
            text = query.decode() if isinstance(query, bytes) else str(query)
            answer = next((sql for lock, sql in _LOCKS.items() if lock.match(text)), None)
            return super().execute(answer) if answer else super().execute(query, params, **how)

    def connect() -> Any:
        return psycopg.connect(
            server.url, application_name="coldboot queue", prepare_threshold=None, cursor_factory=Cursor, **options
        )

    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=connect, pool_pre_ping=True, pool_size=3)

    @sqlalchemy.event.listens_for(engine, "begin")
    def configure(connection: sqlalchemy.Connection) -> None:
        # A paused worker must not keep tickets locked. A crash must not lose the queue, which is set up only once.
        # Behind a pooler, a session's setting would go to other programs, and be missing from our next transaction.
        driver: Any = connection.connection.driver_connection
        if not driver.autocommit:
            connection.exec_driver_sql(
                "SET LOCAL idle_in_transaction_session_timeout = '5s';SET LOCAL synchronous_commit = on"
            )

    return engine
