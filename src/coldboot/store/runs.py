"""Runs: one life of an agent, which may span processes.

Each process that writes in a run takes a hold on it, and releases it when it leaves. So a run with a live hold
is working, one with no hold is idle, and one whose only holds belong to dead processes has died.
"""

import os
import threading
from dataclasses import dataclass, replace
from typing import Any

from coldboot.errors import Conflict, Refused
from coldboot.store.model import MAIN, RUNS, Author, Record
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction

OPEN, DIED, CLOSED = "open", "died", "closed"


@dataclass(frozen=True)
class Run:
    id: str
    status: str
    actor: str
    branch: str
    job: str | None
    epoch: int
    began_after: int
    seq: int  # the entry that gave it this status


def _run(record: Record) -> Run:
    return Run(id=record.key, status=record.tag, seq=record.seq, **record.value)


def _put(transaction: Transaction, run: Run) -> None:
    value = {name: getattr(run, name) for name in ("actor", "branch", "job", "epoch", "began_after")}
    transaction.put(RUNS, run.id, value, tag=run.status)


def new_id() -> str:
    return "r" + os.urandom(6).hex()


class Runs:
    """The runs of a workspace, and this process's place in one of them."""

    def __init__(self, store: Store, author: Author) -> None:
        self._store = store
        self._author = author
        self._token: str | None = None
        self._lock = threading.RLock()

    @property
    def current(self) -> str | None:
        return self._author.run

    def author(self) -> Author:
        """Whom to write as. The first call joins the run that was asked for, so reading joins nothing."""
        with self._lock:
            if self._author.run is not None and self._token is None:
                self.join(self._author.run)
            return self._author

    def get(self, run: str) -> Run | None:
        record = self._store.get(MAIN, RUNS, run)
        return _run(record) if record else None

    def with_status(self, status: str, limit: int | None = None) -> list[Run]:
        return [_run(record) for record in self._store.tagged(RUNS, status, limit)]

    def liveness(self, run: str) -> str:
        """For an open run: `working`, `idle` or `dead`."""
        alive = self._store.backend.holders(_group(run)).values()
        return "working" if any(alive) else "dead" if alive else "idle"

    def join(self, name: str, job: str | None = None) -> None:
        """Join a run. One that is new begins, and one that died is taken over in a new epoch."""
        with self._lock:
            token = self._token or os.urandom(8).hex()
            dead = self._dead_holds(name)
            self._store.backend.hold(_group(name), token, durable=True)
            try:
                epoch = self._enter(name, job, taking_over=bool(dead))
            except BaseException:
                self._store.backend.release(_group(name), token)
                raise
            self._token, self._author = token, replace(self._author, run=name, epoch=epoch)
            self._clear(name, dead)

    def _enter(self, name: str, job: str | None, *, taking_over: bool) -> int:
        while True:
            with Transaction(self._store, replace(self._author, run=name)) as transaction:
                record = transaction.get(RUNS, name)
                if record is None:
                    author = transaction.author
                    run = Run(name, OPEN, author.actor, author.branch, job, 0, transaction.snapshot, 0)
                    kind, summary = "run.start", f"began run {name}"
                elif record.tag == CLOSED:
                    raise Refused(
                        f"Run {name} was closed by its handoff in entry {record.seq}.",
                        hint="Boot a new run: leave out --run, run= and COLDBOOT_RUN.",
                    )
                elif record.tag == OPEN and not taking_over:
                    return _run(record).epoch
                else:
                    run = replace(_run(record), status=OPEN, epoch=record.value["epoch"] + 1)
                    kind, summary = "run.resume", f"took over run {name}, which had died"
                _put(transaction, run)
                try:
                    transaction.commit(kind, summary)
                except Conflict:
                    taking_over = False  # another process got there first: join it
                    continue
                return run.epoch

    def record_deaths(self) -> None:
        """Journal each run that has died since the last look."""
        for run in self.with_status(OPEN):
            with Transaction(self._store, self.author()) as transaction:
                record = transaction.get(RUNS, run.id)
                dead = self._dead_holds(run.id)
                if not dead or record is None or record.seq != run.seq:
                    continue
                _put(transaction, replace(run, status=DIED))
                try:
                    transaction.commit("run.died", f"found that run {run.id} had died")
                except Conflict:
                    continue
            self._clear(run.id, dead)

    def close(self, transaction: Transaction, run: Run, kind: str, summary: str, **facts: Any) -> int:
        """Commit the transaction as the run's last entry. Its other processes can write no more."""
        with self._lock:
            _put(transaction, replace(run, status=CLOSED, epoch=run.epoch + 1))
            seq = transaction.commit(kind, summary, **facts)
            self.leave()
            self._author = replace(self._author, run=None, epoch=0)
            return seq

    def leave(self) -> None:
        with self._lock:
            if self._token is not None and self._author.run is not None:
                self._store.backend.release(_group(self._author.run), self._token)
            self._token = None

    def _dead_holds(self, run: str) -> list[str]:
        """The holds on a run, if all of their processes are dead."""
        holders = self._store.backend.holders(_group(run))
        return [] if any(holders.values()) else list(holders)

    def _clear(self, run: str, tokens: list[str]) -> None:
        for token in tokens:
            self._store.backend.release(_group(run), token)


def _group(run: str) -> str:
    return f"run:{run}"
