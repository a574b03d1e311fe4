"""`routine run`: the same steps as a worker's, one job at a time in this process, and with no DBOS."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from coldboot.base.errors import BadInput, NotFound
from coldboot.base.system import interrupts
from coldboot.jobs import attempt, records, routines
from coldboot.jobs.attempt import JobAttempt
from coldboot.jobs.jobs import Jobs
from coldboot.jobs.overview import Job
from coldboot.jobs.process import Flag
from coldboot.jobs.records import ACTIVE, QUEUED, RETRYING, UNDER_WAY, JobRecord
from coldboot.store.session import Session
from coldboot.workspace import tenants


class Foreground:
    """Runs jobs here, and returns the ids of those that it dealt with. A signal ends a job, and leaves it queued."""

    def __init__(self, session: Session, echo: Callable[[str], None]) -> None:
        session.require("routines.run")
        self._session = session
        self._store = session.store
        self._show = echo
        self._name = f"f{os.urandom(4).hex()}"
        self._halt = Flag()

    def _echo(self, text: str) -> None:
        with suppress(OSError):  # a full disk or a closed pipe under the log must not end the job
            self._show(records.redacted(self._store, text))

    def run_now(self, name: str) -> list[str]:
        """Fire a routine. What its earlier firings left unfinished comes first, since there may be no worker."""
        queues = [records.get_routine(self._store, name).terms.queue]
        with self._heeding_signals():
            ran = self._run_waiting(queues, lambda job: job.routine == name)
            if not self._halt.is_set:
                ran.append(routines.fire_now(self._session, name).id)
                self._await(ran[-1])
        return ran

    def _await(self, id: str) -> None:
        """Run a job to its end, or wait for that if a worker is quicker to take it or one of its retries."""
        while not self._halt.is_set and (job := records.get_job(self._store, id)).status in UNDER_WAY:
            if job.status == RETRYING:
                routines.wake(self._store, job, records.now())
            if not self._run_job(id):
                self._halt.wait(0.5)

    def run_due(self, queues: list[str]) -> list[str]:
        """Fire the ticks up to now, and run every job of these queues that can go on."""
        queues = records.checked_queues(queues)
        began, ran = records.now(), list[str]()
        unusable: BadInput | None = None
        with self._heeding_signals():
            while not self._halt.is_set:
                active = [each for each in records.routines(self._store, ACTIVE) if each.terms.queue in queues]
                for routine in active:
                    try:
                        routines.fire_due(self._store, routine, began)
                    except BadInput as error:  # this machine lacks its time zone, which must not stop the others
                        unusable = BadInput(f"Routine {routine.name!r} cannot fire here. {error}", hint=error.hint)
                if not (more := self._run_waiting(queues, lambda job: True)):
                    break
                ran += more
        if unusable:
            raise unusable
        return list(dict.fromkeys(ran))

    def run_tenants(self, queues: list[str]) -> list[Job]:
        """Run every tenant's jobs of these queues that can go on, and return them as they ended."""
        ran: list[Job] = []
        with self._heeding_signals():
            for name in tenants.with_jobs(self._session):
                with suppress(NotFound), tenants.session_of(self._session, name) as session:
                    theirs, ids = Foreground(session, self._show), list[str]()
                    theirs._halt = self._halt
                    while not self._halt.is_set and (more := theirs._run_waiting(queues, lambda job: True)):
                        ids += more
                    ran += map(Jobs(session).get, dict.fromkeys(ids))
        return ran

    def _run_waiting(self, queues: list[str], is_wanted: Callable[[JobRecord], bool]) -> list[str]:
        for job in routines.sleepers(self._store):
            if job.terms.queue in queues and is_wanted(job):
                routines.wake(self._store, job, records.now())
        queued = [records.get_job(self._store, id) for _, id in records.backlog(self._store, queues)]
        waiting = filter(is_wanted, attempt.abandoned(self._store, queues) + queued)
        return [job.id for job in waiting if self._run_job(job.id)]

    def _run_job(self, id: str) -> bool:
        """Run a job, with its retries. False if someone else had taken it."""
        attempt.refuse_if_behind(self._session)
        was_ours = False
        while not self._halt.is_set and (claimed := attempt.claim(self._store, id, self._name)):
            job, was_ours = JobAttempt(self._session, claimed, self._echo, self._halt).run(), True
            if job is None or job.status not in (RETRYING, QUEUED):
                break
            if job.not_before:
                due = datetime.fromisoformat(job.not_before)
                wait = max((due - records.now()).total_seconds(), 0)
                self._echo(f"Job {id} is tried again in {wait:.0f} s: {job.reason}.\n")
                if not self._halt.wait(wait):
                    routines.wake(self._store, job, due)
        return was_ours

    @contextmanager
    def _heeding_signals(self) -> Iterator[None]:
        earlier = {number: signal.signal(number, lambda *_: self._halt.set()) for number in interrupts.ENDINGS}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
