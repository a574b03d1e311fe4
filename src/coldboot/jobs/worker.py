"""`coldboot worker`. Every worker is the same: none leads, and any may fire a tick or take over a job."""

import json
import logging
import os
import re
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from coldboot.base import libraries
from coldboot.base.errors import NotFound, StoreError, Unreachable
from coldboot.base.system import interrupts
from coldboot.jobs import attempt, records, routines
from coldboot.jobs.attempt import JobAttempt
from coldboot.jobs.process import Flag
from coldboot.jobs.records import ACTIVE, DONE, FAILED, HEARTBEATS, WORKER_LOST, WORKERS, WorkerFacts, redacted
from coldboot.jobs.routines import SCHEDULER
from coldboot.store.claims import Leases
from coldboot.store.kinds import Kind
from coldboot.store.location import Location
from coldboot.store.model import Liveness
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction
from coldboot.workspace import tenants

with libraries.needing("routines"):
    from dbos import error as dbos_errors
    from sqlalchemy.exc import SQLAlchemyError

    from coldboot.jobs.tickets import Database, Tickets, database_for

_LOOK_SECONDS, _GOODBYE_SECONDS = 0.5, 5
_MOST_REFUSALS = 6
_OF_A_TENANT = "~"  # no job's id has it
_MOST_OF_A_TENANT = 64  # of its queued jobs, at one look
_LEVELS = {DONE: logging.INFO, FAILED: logging.ERROR}
_FORGOTTEN_AFTER_SECONDS = 600  # until then, `status` shows a worker that is dead or paused
_log = logging.getLogger("coldboot.worker")
_REPEAT_SECONDS = 60
_FRAMES = re.compile(r"Traceback \(most recent call last\):\n( .*\n)*")
_FREE_TEXT = ("text", "message", "hint", "error", "reason")


WORKER_START = Kind("worker.start", WorkerFacts, "A worker started.")
WORKER_STOP = Kind("worker.stop", WorkerFacts, "A worker stopped.")


class Worker:
    """Fires routines, and runs the jobs of some queues, until a signal stops it."""

    def __init__(self, session: Session, queues: list[str], concurrency: int) -> None:
        session.require("worker")
        self.id = f"w{os.urandom(4).hex()}"
        self._session = session
        self._store = session.store
        self._queues = records.checked_queues(queues)
        self._concurrency = concurrency
        self._roster = Roster(self._store, self.id, self._queues, concurrency)
        self._tickets = Tickets(self._store, self.id, self._queues, concurrency)
        self._reserve = threading.Semaphore(concurrency)  # places for takeovers, which wait behind no other job
        self._suspects: set[str | None] = set()  # the leases of the jobs that were abandoned at the last look
        self._tenants_suspects: set[str | None] = set()
        self._serving = 0
        self._change = threading.Condition()
        self._draining, self._halt = Flag(), Flag()
        self._refusals = 0

    def serve(self, notes: list[str]) -> int:
        """Work until a signal has drained it, or the store is gone for good. Returns the process's exit status."""
        _start_log(self._store, self.id)
        for note in notes:
            _log_event("warning", logging.WARNING, message=note)
        for number in interrupts.ENDINGS:
            signal.signal(number, lambda *_: (self._halt if self._draining.is_set else self._draining).set())
        self._store.check_writable()
        with database_for(Location(self._session.project, self._store.address)) as database:
            self._roster.keep()
            try:
                self._start(database)
                # Threads of their own, since DBOS waits out an outage inside its calls.
                for chore in (self._take_over, self._schedule, self._feed, self._look_after_tenants):
                    _in_background(self._repeat, chore)
                self._draining.wait()
                self._drain()
            finally:
                _in_background(self._sign_off).join(_GOODBYE_SECONDS)
        _log_event("worker.stopped")
        status = int(self._refusals >= _MOST_REFUSALS)
        _in_background(_exit_anyway, status)
        return status

    def _start(self, database: Database) -> None:
        try:
            self._tickets.start(database, self._serve)
        except (SQLAlchemyError, dbos_errors.DBOSException) as error:
            cause = redacted(self._store, str(getattr(error, "orig", error)).strip().partition("\n")[0])
            hint = "Check the disk."
            if database.schema:
                hint = f"The role has to own its schema: `CREATE SCHEMA {database.schema} AUTHORIZATION role`."
            raise StoreError(f"The queue could not be set up: {cause}.", hint=hint) from None
        _log_event("worker.started", pid=os.getpid(), queues=self._queues, concurrency=self._concurrency)

    def _drain(self) -> None:
        _log_event("worker.draining", jobs=self._serving)
        stopping = _in_background(self._tickets.stop)
        with self._change:
            while self._serving:
                self._change.wait(0.5)
        stopping.join(_GOODBYE_SECONDS)

    def _sign_off(self) -> None:
        with suppress(StoreError):
            self._roster.leave()

    # Chores

    def _repeat(self, chore: Callable[[], None]) -> None:
        while not self._draining.is_set:
            with self._logging_errors():
                chore()
            time.sleep(_LOOK_SECONDS)

    def _schedule(self) -> None:
        self._check_store()
        self._roster.keep()
        with self._logging_errors():  # first, or a routine that is always due would never let a parked firing go on
            for job in routines.sleepers(self._store):
                routines.wake(self._store, job, records.now())
        for routine in records.routines(self._store, ACTIVE):
            with self._logging_errors():
                for job in routines.fire_due(self._store, routine, records.now()):
                    _log_event("routine.fired", routine=routine.name, job=job.id, tick=job.tick)

    def _check_store(self) -> None:
        """Stop if the store goes on refusing, as one does that was destroyed. An outage is waited out."""
        try:
            with self._store.snapshot() as snapshot:
                snapshot.head()
            self._refusals = 0
        except Unreachable:
            raise
        except StoreError:
            self._refusals += 1
            if self._refusals == _MOST_REFUSALS:
                self._halt.set()
                self._draining.set()
            raise

    def _feed(self) -> None:
        self._tickets.feed(self._roster.alive())

    def _take_over(self) -> None:
        """Run the jobs that are abandoned at two looks in a row. After an outage, a lease may be a moment late."""
        self._suspects = self._suspect(self._store, self._suspects)

    def _suspect(self, store: Store, earlier: set[str | None]) -> set[str | None]:
        abandoned = attempt.abandoned(store, self._queues)
        for job in abandoned:
            if job.lease in earlier and self._reserve.acquire(blocking=False):
                _in_background(self._serve_in_reserve, _ticket_for(store, job.seq, job.id))
        return {job.lease for job in abandoned}

    def _look_after_tenants(self) -> None:
        """Do for each tenant with unfinished jobs what the other chores do for the project."""
        began, suspects, queued = time.monotonic(), set[str | None](), []
        for name in tenants.with_jobs(self._session):
            with self._logging_errors(), suppress(NotFound), tenants.session_of(self._session, name) as session:
                for job in routines.sleepers(store := session.store):
                    routines.wake(store, job, records.now())
                suspects |= self._suspect(store, self._tenants_suspects)
                backlog = records.backlog(store, self._queues)[:_MOST_OF_A_TENANT]
                queued += [(store.entry(seq).at, _ticket_for(store, seq, id)) for seq, id in backlog]
        self._tenants_suspects, self._tickets.of_tenants = suspects, dict.fromkeys(job for _, job in sorted(queued))
        self._draining.wait(3 * (time.monotonic() - began))  # so that many parked jobs do not keep it busy

    # Jobs

    def _serve_in_reserve(self, id: str) -> None:
        try:
            self._serve(id)
        finally:
            self._reserve.release()

    def _serve(self, ticket: str) -> None:
        with self._counted(), self._logging_errors(job=ticket):
            ref, is_a_tenants, seq = ticket.partition(_OF_A_TENANT)
            if not is_a_tenants:
                self._claim(self._session, ticket)
            elif (name := tenants.directory_of(self._session).name_of(ref)) is not None:
                with suppress(NotFound), tenants.session_of(self._session, name) as session:
                    self._claim(session, session.store.facts(int(seq), records.JobFacts).job)

    def _claim(self, session: Session, id: str) -> None:
        attempt.refuse_if_behind(session)
        if not self._draining.is_set and (claim := attempt.claim(session.store, id, self.id)):
            self._attempt(session, claim)

    def _attempt(self, session: Session, claim: attempt.ClaimedJob) -> None:
        job, began = claim.job, time.monotonic()
        about = {"job": job.id, "routine": job.routine, "attempt": job.attempts}
        about |= {"tenant": session.store.tenant.ref} if session.store.tenant else {}
        _log_event("job.started", **about, taken_from=claim.taken_from)

        def echo(text: str) -> None:
            _log_event("job.output", **about, text=text)

        ended = JobAttempt(session, claim, echo, self._halt).run()
        status, reason = (ended.status, ended.reason) if ended else ("lost", "it was taken over or cancelled")
        seconds = round(time.monotonic() - began, 3)
        _log_event(f"job.{status}", _LEVELS.get(status, logging.WARNING), **about, reason=reason, seconds=seconds)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._change:
            self._serving += 1
        try:
            yield
        finally:
            with self._change:
                self._serving -= 1
                self._change.notify()

    @contextmanager
    def _logging_errors(self, job: str | None = None) -> Iterator[None]:
        """Log an error and go on. What failed is still to be done according to the journal, so it is tried again."""
        try:
            yield
        except Exception as error:
            name = "store.unreachable" if isinstance(error, Unreachable) else "error"
            message = f"{type(error).__name__}: {getattr(error, 'orig', error)}"
            _log_event(name, logging.ERROR, job=job, message=message, hint=getattr(error, "hint", None))


def _ticket_for(store: Store, seq: int, job: str) -> str:
    """A tenant's goes by its entry, since a job's id may tell of the customer and the queue is not erased with them."""
    return f"{store.tenant.ref}{_OF_A_TENANT}{seq}" if store.tenant else job


def _exit_anyway(status: int) -> None:
    """End the process soon. Python would wait for DBOS's threads, and they for a database that may not come back."""
    time.sleep(_GOODBYE_SECONDS)
    os._exit(status)


def _in_background(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


# The roster


class Roster:
    """Which workers there are. Each is a record in the journal, and a lease that says whether it still lives."""

    def __init__(self, store: Store, worker: str, queues: list[str], concurrency: int) -> None:
        self._store = store
        self._worker = worker
        self._about = {"host": socket.gethostname(), "pid": os.getpid(), "queues": queues, "concurrency": concurrency}
        self._heartbeats = Leases(store, HEARTBEATS)
        self._silent_since: dict[str, float] = {}

    def alive(self) -> set[str]:
        holders = self._heartbeats.holders()
        return {worker for worker, liveness in holders.items() if liveness is Liveness.ALIVE}

    def keep(self) -> None:
        """Add this worker, again if it was removed during a pause, and remove those that have long been silent."""
        if self._store.record(WORKERS, self._worker) is None:
            self._heartbeats.release(self._worker)
            self._heartbeats.hold(self._worker)
            with Transaction(self._store, SCHEDULER) as transaction:
                transaction.put(WORKERS, self._worker, self._about)
                transaction.commit(WORKER_START, f"worker {self._worker} started", WorkerFacts(worker=self._worker))
        silent, now = {each.key for each in self._store.tagged(WORKERS, "")} - self.alive(), time.monotonic()
        self._silent_since = {worker: self._silent_since.get(worker, now) for worker in silent}
        for worker, since in self._silent_since.items():
            if now - since > _FORGOTTEN_AFTER_SECONDS:
                records.remove_worker(self._store, SCHEDULER, worker, WORKER_LOST, "was lost")

    def leave(self) -> None:
        records.remove_worker(self._store, SCHEDULER, self._worker, WORKER_STOP, "stopped")


# The log: one JSON object a line on standard error, without secrets


def _log_event(name: str, level: int = logging.INFO, /, **fields: object) -> None:
    _log.log(level, name, extra={"fields": fields})


class _NoRepeats(logging.Filter):
    """Drops a complaint that was logged in the last minute. In an outage, every poll has the same one."""

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        fields, now = getattr(record, "fields", None), time.monotonic()
        if fields is not None and "message" not in fields:
            return True
        gist = (record.pathname, record.lineno) if fields is None else (fields["message"], fields.get("job"))
        said = {each: at for each, at in self._said.items() if now - at < _REPEAT_SECONDS}
        self._said = {gist: now} | said
        return gist not in said


class _JsonLines(logging.Formatter):
    def __init__(self, store: Store, worker: str) -> None:
        super().__init__()
        self._store = store
        self._worker = worker

    def format(self, record: logging.LogRecord) -> str:
        fields, name = getattr(record, "fields", None), record.getMessage()
        if fields is None:
            fields, name = {"source": record.name, "message": _FRAMES.sub("", name).strip()}, "message"
        if record.exc_info and (error := record.exc_info[1]):
            fields["error"] = f"{type(error).__name__}: {error}"
        at = records.now().isoformat(timespec="milliseconds").replace("+00:00", "Z")
        given = {key: each for key, each in fields.items() if each is not None}
        given |= {key: redacted(self._store, given[key]) for key in _FREE_TEXT if key in given}
        return json.dumps({"at": at, "level": record.levelname.lower(), "event": name, "worker": self._worker, **given})


def _start_log(store: Store, worker: str) -> None:
    """Give one form to everything that this process logs or warns of, DBOS's messages too."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines(store, worker))
    handler.addFilter(_NoRepeats())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # or it adds a handler of its own
    _log.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *where, **more: _log_event("warning", logging.WARNING, message=str(message))
