"""`ws.jobs`, and what else happens to a job outside a worker: a retry, a cancellation, an import."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from coldboot.base import data
from coldboot.base.errors import BadInput, NotFound, Refused
from coldboot.base.text import counted
from coldboot.effects.ledger import StoreLedger
from coldboot.jobs import records
from coldboot.jobs.overview import Job, shown
from coldboot.jobs.records import (
    ACTIVE,
    CANCELLED,
    DEFAULT_QUEUE,
    DONE,
    FAILED,
    PARKED,
    PAUSED,
    QUEUED,
    RETRYING,
    ROUTINE_PAUSE,
    STATUSES,
    UNDER_WAY,
    WORK,
    JobFacts,
    JobRecord,
    RoutineFacts,
    Terms,
)
from coldboot.store import runs
from coldboot.store.kinds import Kind
from coldboot.store.model import MAIN, RUNS, Author, check_count, check_key
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction, retried

JOB_ADD = Kind("job.add", JobFacts, "A job was queued.")
JOB_RETRY = Kind("job.retry", JobFacts, "A person queued a job again.")
JOB_CANCEL = Kind("job.cancel", JobFacts, "A job was cancelled.")
JOB_IMPORT = Kind("job.import", JobFacts, "After an import, a job was held, or kept as it had ended.")
_IMPORTED = "it is held after an import, since the original may have run it. `coldboot job retry` lets it run here"


class Jobs:
    """Queues one-off jobs, and shows any job."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store

    def add(
        self,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        function: str | Callable[..., Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        task: str | None = None,
        models: Sequence[str] = (),
        check: str | None = None,
        choff: bool = False,
        id: str | None = None,
        queue: str = DEFAULT_QUEUE,
        timeout: float | None = None,
        retries: int = 0,
    ) -> Job:
        """Queue a command, a call of `function(ws, **kwargs)`, or an agent's task, for a worker to run.

        Adding the same job under an `id` that is on record adds nothing, and returns that job.

        Raises:
            Refused: the id belongs to another job.
        """
        self._session.require("jobs.add")
        what = records.checked_work(
            command=command, function=function, kwargs=kwargs, task=task, models=models, check=check, choff=choff
        )
        records.check_for_secrets(self._store, what)
        terms = records.checked_terms(queue, timeout, retries, self._session.branch)
        name = "j" + os.urandom(8).hex() if id is None else records.check_name("a job's id", id, 100)

        def attempt() -> None:
            with self._session.begin() as transaction:
                if known := records.find_job(transaction, name):
                    self._refuse_if_different(known, what, terms)
                    return
                if transaction.get(RUNS, name):
                    raise _taken(name, "a run")
                records.put_job(transaction, JobRecord(name, QUEUED, terms))
                transaction.attach(WORK, what)
                transaction.commit(JOB_ADD, f"queued job {name}", JobFacts(job=name))

        retried(attempt)
        return self.get(name)

    def _refuse_if_different(self, known: JobRecord, what: records.Work, terms: Terms) -> None:
        if (its_work := records.work_of(self._store, known)) is None:
            raise _taken(known.id, "a job whose description was erased")
        if its_work != what:
            raise _taken(known.id, "a job that does something else")
        if known.terms != terms:
            raise _taken(known.id, "a job with another queue, branch, timeout or number of retries")

    def get(self, id: str) -> Job:
        """One job, with its result and the end of its output."""
        job = records.get_job(self._store, check_key("job's id", id))
        parts = self._store.contents(job.ended_in) if job.ended_in else {}
        return replace(shown(self._store, job), result=data.decode(parts.get("result")), output=parts.get("output"))

    def list(self, *, status: str | None = None, limit: int | None = None) -> list[Job]:
        """Those that are parked or failed first, then those under way, and the newest first."""
        if status not in (None, *STATUSES):
            raise BadInput(f"There is no status {status!r}.", hint=f"Use one of: {', '.join(STATUSES)}.")
        limit = None if limit is None else check_count("limit", limit)
        found = [job for each in ([status] if status else STATUSES) for job in records.jobs(self._store, each, limit)]
        return [shown(self._store, job) for job in found[:limit]]


def _taken(id: str, owner: str) -> Refused:
    return Refused(f"The id {id!r} belongs to {owner}. Nothing was queued.", hint="Use another id.")


# Retrying and cancelling


def retry_job(session: Session, id: str, *, seq: int | None = None) -> None:
    """Queue a job that is failed, parked, held or cancelled. It goes on in the same run, with all of its retries."""
    session.require("jobs.retry")

    def attempt() -> None:
        with session.begin() as transaction:
            job = records.get_job(transaction, id)
            records.require_unchanged(f"Job {id}", job, seq)
            if job.status in (*UNDER_WAY, DONE) and not job.is_imported:
                raise Refused(f"Job {id} is {job.status}.", hint="Retry one that is failed, parked or cancelled.")
            reason = None if job.is_imported else job.reason
            if other := records.requeue(transaction, replace(job, failures=0, setbacks=0, reason=reason)):
                raise records.overlapping(other)
            transaction.commit(JOB_RETRY, f"queued job {id} again", JobFacts(job=id))

    retried(attempt)


def retry_imported(session: Session) -> list[str]:
    """Queue the jobs that an import has held, in their order. A firing that would overlap waits for its turn."""
    session.require("jobs.retry")
    held = [job.id for job in records.imported(session.store)]

    def attempt(id: str) -> None:
        with session.begin() as transaction:
            if (job := records.get_job(transaction, id)).is_imported:
                if records.requeue(transaction, replace(job, reason=None)):
                    records.put_job(transaction, replace(job, status=RETRYING, is_imported=False, reason=None))
                transaction.commit(JOB_RETRY, f"queued job {id} again", JobFacts(job=id))

    for id in held:
        retried(partial(attempt, id))
    return held


def cancel_job(session: Session, id: str, *, seq: int | None = None) -> None:
    """End a job that is not done. From this commit on it can neither write nor start an effect.

    Its worker notices, and ends its processes.
    """
    session.require("jobs.cancel")

    def attempt() -> tuple[JobRecord, int | None]:
        with session.begin() as transaction:
            job, run, epoch = records.get_job(transaction, id), transaction.get(RUNS, id), None
            records.require_unchanged(f"Job {id}", job, seq)
            if job.status == DONE:
                raise Refused(f"Job {id} is done.", hint="There is nothing left to cancel.")
            if job.status == CANCELLED:
                return job, None
            if run and run.tag != runs.CLOSED:
                epoch = runs.seize(transaction, id, job.actor, job.terms.branch)
            reason = job.reason if job.status == FAILED else None
            cancelled = replace(job, status=CANCELLED, lease=None, waits_for=[], is_imported=False, reason=reason)
            records.put_job(transaction, cancelled)
            transaction.commit(JOB_CANCEL, f"cancelled job {id}", JobFacts(job=id))
            return job, epoch

    job, epoch = retried(attempt)
    if epoch is not None:
        from coldboot.context.handoff import hand_off  # not at the top, which would slow `job add`

        own = session_for(session, job)
        own.runs.join(id, own.branch, epoch)
        try:
            hand_off(own, StoreLedger(own), f"Cancelled by {session.runs.actor}.")
        finally:
            own.runs.leave()


def session_for(shared: Session, job: JobRecord) -> Session:
    """A session for the job's own actor, which has not joined its run yet."""
    return replace(shared, branch=branch_of(shared.store, job), runs=runs.Runs(shared.store, job.actor, None))


def branch_of(store: Store, job: JobRecord) -> str:
    """The job's branch. If that was dropped the job cannot run, and its failure is recorded on the main one."""
    with suppress(NotFound):
        return store.point(job.terms.branch)[0].branch
    return MAIN


# After an import


def reconcile_jobs(actor: str, old: Store | None, new: Store) -> None:
    """Make an imported store run nothing until a person says so, and nothing that `old`, which it replaces, has run."""
    if old:
        for status in (DONE, FAILED, CANCELLED):
            for job in reversed(records.jobs(old, status)):
                _keep_ending(Author(actor), job, old, new)
    paused, held = _pause_routines(Author(actor), new), _hold_jobs(Author(actor), new)
    if paused:
        warnings.warn(
            f"Paused {counted(paused, 'routine')}, or each tick would fire here and in the original. "
            "`coldboot routine resume NAME` starts one here.",
            stacklevel=2,
        )
    if held:
        warnings.warn(
            f"Held {counted(held, 'unfinished job')}, which the original may have run since the export. "
            "`coldboot job retry ID`, or `--imported` for all, runs them here.",
            stacklevel=2,
        )


def _keep_ending(author: Author, job: JobRecord, old: Store, new: Store) -> None:
    """A job that has ended stays so, and its id stays taken."""
    theirs = records.find_job(new, job.id)
    if theirs and theirs.status in (DONE, job.status):
        return
    if theirs is None and job.routine:  # a firing that the export lacks cannot come again
        return
    parts = old.contents(job.ended_in) if job.ended_in else {}
    with Transaction(new, author) as transaction:
        if theirs is None and (work := records.work_of(old, job)):
            transaction.attach(WORK, work)
        for name in parts.keys() & {"output", "result"}:
            transaction.attach(name, parts[name])
        records.put_job(transaction, replace(job, work_in=theirs.work_in if theirs else None, ended_in=None))
        transaction.commit(JOB_IMPORT, f"kept job {job.id} as {job.status} after an import", JobFacts(job=job.id))


def _pause_routines(author: Author, store: Store) -> int:
    for routine in (active := records.routines(store, ACTIVE)):
        with Transaction(store, author) as transaction:
            records.put_routine(transaction, replace(routine, status=PAUSED, owed=()))
            summary = f"paused routine {routine.name} after an import"
            transaction.commit(ROUTINE_PAUSE, summary, RoutineFacts(routine=routine.name))
    return len(active)


def _hold_jobs(author: Author, store: Store) -> int:
    """Hold each unfinished job in an entry of its own, which keeps their order."""
    unfinished = [job for status in (*UNDER_WAY, PARKED) for job in records.jobs(store, status) if not job.is_imported]
    for job in sorted(unfinished, key=lambda job: job.seq):
        with Transaction(store, author) as transaction:
            status = PARKED if job.status == PARKED else QUEUED
            records.put_job(transaction, replace(job, status=status, is_imported=True, reason=_IMPORTED, lease=None))
            transaction.commit(JOB_IMPORT, f"held job {job.id} after an import", JobFacts(job=job.id))
    return len(unfinished)
