"""Runs: one life of an agent, which may span processes.

Each process that writes in a run takes a lease on it, and releases it when it leaves. So a run with a live lease is
working, and one with no lease is idle. If all of its leases are dead it has died, and if they have merely lapsed it
is paused. Joining a run that has died or is paused takes it over: the epoch goes up, which fences the old holders.

A job's processes are pinned to the epoch of their attempt. Once that is fenced, so is any process that they start.
"""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from hashlib import sha256

from coldboot.base import telemetry
from coldboot.base.errors import Conflict, Refused
from coldboot.store.claims import Leases
from coldboot.store.kinds import F, Facts, Kind
from coldboot.store.model import RUNS, Author, Liveness, Record, check_key, known_to
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction

OPEN, DIED, CLOSED = "open", "died", "closed"
PIN_VARIABLE = "COLDBOOT_EPOCH"


class RunFacts(Facts):
    """Only a worker's claim of a job has these."""

    job: str | None = None
    worker: str | None = None


RUN_START = Kind("run.start", RunFacts, "A run began.", work="bookkeeping")
RUN_REOPEN = Kind("run.reopen", RunFacts, "A conversation or a job went on in its closed run.", work="bookkeeping")
RUN_RESUME = Kind("run.resume", RunFacts, "A run that had died or was paused was taken over.", work="bookkeeping")


@dataclass(frozen=True)
class Run:
    """A run's record in the journal."""

    id: str
    status: str
    seq: int  # the entry that gave it this status
    actor: str
    branch: str
    epoch: int
    began_after: int


class RunState(Enum):
    """What has become of a run. Each value completes the sentence "The run …"."""

    WORKING = "is working"
    IDLE = "is idle"
    PAUSED = "is paused"
    DIED = "died"
    ENDED = "has ended"

    @property
    def is_over(self) -> bool:
        """Whether what the run has claimed is free."""
        return self in (RunState.DIED, RunState.ENDED)


_STATES = {
    None: RunState.IDLE,
    Liveness.ALIVE: RunState.WORKING,
    Liveness.LAPSED: RunState.PAUSED,
    Liveness.DEAD: RunState.DIED,
}


def _run(record: Record) -> Run:
    return Run(record.key, record.tag, record.seq, **known_to(Run, record.value))


def _put(transaction: Transaction, run: Run) -> None:
    value = {name: getattr(run, name) for name in ("actor", "branch", "epoch", "began_after")}
    transaction.put(RUNS, run.id, value, tag=run.status)


def new_id() -> str:
    return "r" + os.urandom(6).hex()


def conversation_id(client: str, conversation: str) -> str:
    """The run of a coding client's conversation. A conversation can always go on, so joining its run reopens it."""
    return "c" + sha256(f"{client} {conversation}".encode(errors="surrogatepass")).hexdigest()[:12]


def is_conversation(run: str) -> bool:
    return re.fullmatch("c[0-9a-f]{12}", run) is not None


def seize(transaction: Transaction, name: str, actor: str, branch: str) -> int:
    """Have a transaction open a run in a new epoch, whoever holds it and even if it was closed. Returns the epoch."""
    record = transaction.get(RUNS, name)
    run = _run(record) if record else Run(name, OPEN, 0, actor, branch, -1, transaction.as_of)
    _put(transaction, replace(run, status=OPEN, epoch=run.epoch + 1))
    return run.epoch + 1


def fence(transaction: Transaction, name: str) -> None:
    """Have a transaction end a run's present epoch, so that its processes can write no more."""
    if record := transaction.get(RUNS, name):
        _put(transaction, replace(_run(record), epoch=record.value["epoch"] + 1))


def pin(store: Store, run: str, epoch: int | str) -> str:
    """The value of PIN_VARIABLE for a job's processes. It names the journal, since a job may open others too."""
    return f"{store.journal_id} {run} {epoch}"


class Runs:
    """The runs of a workspace, and this process's place in one of them."""

    def __init__(self, store: Store, actor: str, run: str | None) -> None:
        self.actor = check_key("actor's name", actor, 200)
        self.current = None if run is None else check_key("run id", run, 100)
        self.is_named = run is not None  # and not one that a boot opens
        self.span = telemetry.NO_SPAN  # this process's part of the run
        self._store = store
        self._leases = Leases(store, RUNS.name)
        self._epoch = 0
        self._token: str | None = None
        self._lock = threading.RLock()

    def author(self, branch: str) -> Author:
        """The author of this process's next entry. The first call joins the run, so reading alone joins nothing."""
        with self._lock:
            if self.current is not None and self._token is None:
                self.join(self.current, branch)
            return Author(self.actor, branch, self.current, self._epoch)

    def get(self, run: str) -> Run | None:
        record = self._store.record(RUNS, run)
        return _run(record) if record else None

    def with_status(self, status: str, limit: int | None = None) -> list[Run]:
        """The runs of this git worktree that have a status, newest first."""
        found = self._store.tagged(RUNS, status, limit)
        own = [_run(record) for record in found if self._store.is_from_here(record.seq)]
        if limit and len(own) < len(found) == limit:
            return self.with_status(status, limit * 4)[:limit]
        return own

    def _leases_by_run(self) -> dict[str, dict[str, Liveness]]:
        leases: dict[str, dict[str, Liveness]] = defaultdict(dict)
        for token, liveness in self._leases.holders().items():
            leases[bytes.fromhex(token.partition("-")[0]).decode()][token] = liveness
        return leases

    def liveness(self, run: Run) -> Liveness | None:
        """The best liveness among the run's leases in its present epoch, or None if it has none."""
        states = [
            state for token, state in self._leases_by_run()[run.id].items() if token.split("-")[1] == str(run.epoch)
        ]
        return next((state for state in Liveness if state in states), None)

    def killed(self) -> list[Run]:
        """The runs whose processes have died, and that `record_deaths` has not yet marked."""
        names = [name for name, leases in self._leases_by_run().items() if Liveness.DEAD in leases.values()]
        return [run for run in map(self.get, names) if run and run.status == OPEN and self.state(run) is RunState.DIED]

    def state(self, run: Run) -> RunState:
        if run.status == OPEN:
            return _STATES[self.liveness(run)]
        return RunState.DIED if run.status == DIED else RunState.ENDED

    def _pinned_epoch(self, name: str) -> int | None:
        start, given = pin(self._store, name, ""), os.environ.get(PIN_VARIABLE, "")
        return int(given[len(start) :]) if given.startswith(start) and given[len(start) :].isdecimal() else None

    def pinned_branch(self) -> str | None:
        """In a job's process, the job's branch."""
        run = self.get(self.current) if self.current and self._pinned_epoch(self.current) is not None else None
        return run.branch if run else None

    def join(self, name: str, branch: str, epoch: int | None = None) -> None:
        """Make this process part of a run. With an epoch, given or pinned by the environment, it takes nothing over."""
        with self._lock:
            epoch = self._pinned_epoch(name) if epoch is None else epoch
            while epoch is None:
                with suppress(Conflict):  # another process got there first: look again
                    epoch = self._enter(Author(self.actor, branch, name))
            token = f"{name.encode().hex()}-{epoch}-{os.urandom(6).hex()}"
            self._leases.hold(token, durable=True)
            self.current, self._epoch, self._token = name, epoch, token
            self.span.end()
            self.span = telemetry.begin("coldboot.run", run=name, epoch=epoch, actor=self.actor, branch=branch)

    def _enter(self, author: Author) -> int:
        """Begin, reopen or take over a run as needed, and return its epoch."""
        name = author.run or ""
        with Transaction(self._store, author, fenced=False) as transaction:
            record = transaction.get(RUNS, name)
            if record is None:
                run = Run(name, OPEN, 0, author.actor, author.branch, 0, transaction.as_of)
                kind, summary = RUN_START, f"began run {name}"
            elif record.tag == CLOSED and is_conversation(name):
                run = replace(_run(record), status=OPEN)
                kind, summary = RUN_REOPEN, f"went on with run {name}"
            elif record.tag == CLOSED:
                raise Refused(
                    f"Run {name} was closed by its handoff in entry {record.seq}.",
                    hint="Boot a new run: leave out --run, run= and COLDBOOT_RUN.",
                )
            else:
                run = _run(record)
                liveness = self.liveness(run)
                if run.status == OPEN and liveness in (None, Liveness.ALIVE):
                    return run.epoch
                run = replace(run, status=OPEN, epoch=run.epoch + 1)
                fate = "was paused" if liveness is Liveness.LAPSED else "had died"
                kind, summary = RUN_RESUME, f"took over run {name}, which {fate}"
            _put(transaction, run)
            transaction.commit(kind, summary, RunFacts())
            return run.epoch

    def record_deaths(self, branch: str, commit: Callable[[Transaction, Run], object]) -> None:
        """Mark each run that has died since the last look, and clear away the leases of dead processes.

        `commit` finishes the transaction that marks a run. Of processes that look at the same time, one succeeds.
        """
        for name, leases in self._leases_by_run().items():
            dead = [token for token, liveness in leases.items() if liveness is Liveness.DEAD]
            if not dead or ((known := self.get(name)) and not self._store.is_from_here(known.seq)):
                continue
            with Transaction(self._store, self.author(branch)) as transaction, suppress(Conflict):
                record = transaction.get(RUNS, name)
                if record and record.tag == OPEN and self.liveness(run := _run(record)) is Liveness.DEAD:
                    _put(transaction, replace(run, status=DIED, epoch=run.epoch + 1))
                    commit(transaction, run)
                for token in dead:
                    self._leases.release(token)

    def close(self, transaction: Transaction, run: Run, kind: Kind[F], summary: str, facts: F) -> int:
        """Commit the transaction as the run's last entry. Its other processes can write no more."""
        with self._lock:
            _put(transaction, replace(run, status=CLOSED, epoch=run.epoch + 1))
            seq = transaction.commit(kind, summary, facts)
            self.span.set(entry=seq, handed_off=True)
            self.leave()
            self.current = None
            return seq

    def leave(self) -> None:
        """Release this process's lease. Its next write joins the run again."""
        with self._lock:
            if self._token is not None:
                self._leases.release(self._token)
            self._epoch, self._token = 0, None
            self.span.end()
