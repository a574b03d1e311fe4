"""One attempt at a job: claim it, boot its run, run its process, judge how that ended, and record it."""

import errno
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

from coldboot.base import git, secrets, telemetry
from coldboot.base.errors import Conflict, Error, Refused, StoreError, Unreachable
from coldboot.base.system import interrupts
from coldboot.base.text import one_line
from coldboot.context.boot import begin_run
from coldboot.context.handoff import hand_off
from coldboot.effects.continuity import REMEDY, Continuity
from coldboot.effects.ledger import StoreLedger
from coldboot.effects.model import DENIED, PENDING, UNKNOWN, WAITING, Effect
from coldboot.effects.register import EFFECTS, INTENT, Register, settles_in
from coldboot.jobs import jobs, process, records
from coldboot.jobs.process import Flag
from coldboot.jobs.records import DONE, FAILED, LEASES, PARKED, QUEUED, RETRYING, RUNNING, JobFacts, JobRecord
from coldboot.store import location, runs
from coldboot.store.claims import Claim, Leases
from coldboot.store.kinds import Kind
from coldboot.store.model import JOBS, Author, Liveness
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction, retried

# The kind of an attempt's last entry, unless that is its run's handoff.
ENDINGS = {
    DONE: Kind("job.done", JobFacts, "A job was done, after its handoff."),
    FAILED: Kind("job.failed", JobFacts, "A job failed, after its handoff."),
    PARKED: Kind("job.parked", JobFacts, "A job stopped to wait for a person's decision on an effect."),
    RETRYING: Kind("job.retrying", JobFacts, "An attempt at a job failed, and another will follow."),
    QUEUED: Kind("job.queued", JobFacts, "A worker that was stopped gave its job back to the queue."),
}
MOST_SETBACKS = 10
_LONGEST_RETRY_WAIT, _LONGEST_SETBACK_WAIT = 3600, 60
_PATIENCE_SECONDS = 300  # with a store that cannot be reached
_OUTAGE_SECONDS = 8
_START_HINTS = {errno.EACCES: "Make it executable: chmod +x.", errno.ENOEXEC: "Start the script with a #! line."}
_Answer = TypeVar("_Answer")


# Claiming


@dataclass(frozen=True)
class ClaimedJob:
    job: JobRecord  # as the claim wrote it
    epoch: int  # of its run
    claim: Claim
    taken_from: str | None  # the worker that had died or was paused


def abandoned(store: Store, queues: list[str]) -> list[JobRecord]:
    """The running jobs whose workers are dead or paused, oldest first. Dead ones' leases are cleared away."""
    running = [job for job in records.jobs(store, RUNNING) if job.terms.queue in queues]
    leases = Leases(store, LEASES).sweep() if running else {}
    return [job for job in reversed(running) if leases.get(job.lease or "") is not Liveness.ALIVE]


def refuse_if_behind(session: Session) -> None:
    """Raise Refused if the store has lost effects. It has then lost the endings of jobs too, which would run again."""
    session.refresh()
    if problem := Continuity(session).problem():
        raise Refused(f"No job is started: {problem}.", hint=f"Cancel those that have run since. {REMEDY}")


def claim(store: Store, id: str, worker: str) -> ClaimedJob | None:
    """Take a job that is queued or abandoned. Of any number that try, one succeeds, and has to run a `JobAttempt`.

    One commit marks the job as running and opens its run in a new epoch, which fences whoever had it.
    """
    ours, won = Claim(store, LEASES, field="lease"), None
    ours.hold()
    try:
        with suppress(Conflict):
            won = retried(lambda: _take(store, id, worker, ours))
        return won
    finally:
        if won is None:
            _release(ours)


def _take(store: Store, id: str, worker: str, claim: Claim) -> ClaimedJob | None:
    job = records.find_job(store, id)
    if job is None or job.is_imported or job.status not in (QUEUED, RUNNING):
        return None
    with Transaction(store, Author(job.actor, jobs.branch_of(store, job), id), fenced=False) as transaction:
        record = transaction.get(JOBS, id)
        if record is None or record.seq != job.seq or not claim.is_free(record):
            return None
        epoch = runs.seize(transaction, id, job.actor, transaction.author.branch)
        taken_from = job.worker if job.status == RUNNING else None
        job = replace(job, status=RUNNING, worker=worker, lease=claim.token, attempts=job.attempts + 1)
        if taken_from:
            job = replace(job, setbacks=job.setbacks + 1)
            kind, summary = runs.RUN_RESUME, f"took over run {id} from worker {taken_from}"
        elif epoch:
            kind, summary = runs.RUN_REOPEN, f"went on with run {id}"
        else:
            kind, summary = runs.RUN_START, f"began run {id}"
        records.put_job(transaction, job)
        seq = transaction.commit(kind, summary, runs.RunFacts(job=id, worker=worker))
    return ClaimedJob(replace(job, seq=seq), epoch, claim, taken_from)


def _release(claim: Claim) -> None:
    with suppress(StoreError):  # it lapses all the same
        claim.release()


# Running


@dataclass(frozen=True)
class AttemptOutcome:
    """How an attempt's process ended."""

    failure: str | None = None  # in our own words
    setback: str | None = None  # what went wrong around the job, and may be why it failed
    timed_out: bool = False
    halted: bool = False  # by its worker, so not even an exit status of 0 says that it is done
    asked: dict[str, bool] = field(default_factory=dict)  # effects' keys, and whether a lookup or resend was on offer
    parts: dict[str, Any] = field(default_factory=dict)  # output and result
    words: str | None = None  # an agent's, for the handoff


class JobAttempt:
    """Runs a claimed job once. Setting `halt` ends the job's processes and gives it back to the queue."""

    def __init__(self, shared: Session, claimed: ClaimedJob, echo: Callable[[str], None], halt: Flag) -> None:
        self._shared = shared
        self._store = shared.store
        self._job, self._epoch, self._claim = claimed.job, claimed.epoch, claimed.claim
        self._echo = echo
        self._halt = halt
        self._lost = Flag()
        self._heard_at, self._saw_outage = 0.0, False

    def run(self) -> JobRecord | None:
        """Returns the job as this attempt has left it, or None if it was taken over or cancelled meanwhile."""
        job = self._job
        try:
            with telemetry.span("coldboot.firing", routine=job.routine, run=job.id, attempt=job.attempts) as span:
                ended = self._run_in(self._patiently(lambda: jobs.session_for(self._shared, job)))
                span.set(outcome=ended.status if ended else "lost")
                if ended and ended.failures > job.failures:
                    span.fail("JobFailed")
                return ended
        finally:
            _release(self._claim)

    def _run_in(self, session: Session) -> JobRecord | None:
        try:
            self._patiently(lambda: session.runs.join(self._job.id, session.branch, self._epoch))
            with session.runs.span.current():
                outcome = self._perform(session)
            return self._patiently(lambda: retried(lambda: self._record(session, outcome)))
        finally:
            with suppress(StoreError):
                session.runs.leave()

    def _patiently(self, action: Callable[[], _Answer]) -> _Answer:
        """Repeat an action for as long as an outage of the store may last."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return action()
            except Unreachable:
                if self._halt.wait(0.5) or time.monotonic() > deadline:
                    raise

    def _perform(self, session: Session) -> AttemptOutcome:
        job, what = self._job, self._patiently(lambda: records.work_of(self._store, self._job))
        if what is None:
            return AttemptOutcome("what it was to do has been erased")
        if session.branch != job.terms.branch:
            return AttemptOutcome(f"its branch {job.terms.branch!r} was dropped")
        if job.setbacks > MOST_SETBACKS:  # it may be what kills them
            return AttemptOutcome(f"it was cut short {job.setbacks} times, the last by the loss of its worker")
        # A command stays out of the title, which the run's entries and the mirror keep after the job is erased.
        title = what.get("task") or (f"routine {job.routine}" if job.routine else f"job {job.id}")
        title = records.redacted(self._store, title)
        try:
            self._patiently(lambda: begin_run(session, StoreLedger(session), title))
        except StoreError:
            raise
        except Error as error:
            return self._not_started("its run could not boot", f"{error} {error.hint}")
        runtime = "sandbox" if "task" in what else "inline"
        command = what.get("command") or [sys.executable, "-Pum", "coldboot.jobs.child", runtime]
        try:
            with self._watching_the_journal():
                cutoffs = process.Cutoffs(job.terms.timeout, gently=self._halt, at_once=self._lost)
                ending = process.run(command, session.project, self._environment(), self._echo, cutoffs)
        except OSError as error:
            usual = f"It runs in {session.project}, with no shell: for a pipe, use sh -c."
            hint = _START_HINTS.get(error.errno or 0, usual)
            return self._not_started("it could not be started", f"{command[0]!r}: {error.strerror}. {hint}")
        return self._outcome(ending)

    def _not_started(self, failure: str, detail: str) -> AttemptOutcome:
        self._echo(f"{detail}\n")
        return AttemptOutcome(failure, parts={"output": records.redacted(self._store, detail)})

    def _environment(self) -> dict[str, str]:
        return {
            **location.environment_for(self._shared.project, self._store),
            **telemetry.variables(),
            "COLDBOOT_RUN": self._job.id,
            "COLDBOOT_ACTOR": self._job.actor,
            "GIT_REFLOG_ACTION": git.JOB_ACTION,
            "COLDBOOT_TICK": self._job.tick or "",
            runs.PIN_VARIABLE: runs.pin(self._store, self._job.id, self._epoch),
        }

    @contextmanager
    def _watching_the_journal(self) -> Iterator[None]:
        """Notice if the job is taken over or cancelled. A thread looks, so a silent store holds up nothing else."""
        over, self._heard_at = threading.Event(), time.monotonic()

        def watch() -> None:
            while not over.wait(1):
                with suppress(Error):
                    if records.get_job(self._store, self._job.id).lease != self._claim.token:
                        self._lost.set()
                    self._heard_from_store()

        threading.Thread(target=watch, name=f"coldboot job {self._job.id}", daemon=True).start()
        try:
            yield
        finally:
            over.set()
            self._heard_from_store()

    def _heard_from_store(self) -> None:
        """Note that the store has answered. A command cannot report an outage, so a long gap stands for one."""
        now = time.monotonic()
        self._saw_outage |= now - self._heard_at > _OUTAGE_SECONDS
        self._heard_at = now

    def _outcome(self, ending: process.ProcessResult) -> AttemptOutcome:
        told = {name: value for line in ending.report for name, value in line.items()}
        failure: str | None
        if ending.timed_out:
            failure = f"it ran past its timeout of {self._job.terms.timeout:g} s"
        elif ending.status < 0:
            failure = f"it was ended by signal {-ending.status} ({signal.strsignal(-ending.status)})"
        elif "raised" in told:
            failure = f"it raised {one_line(told['raised'], 100)}"
        elif "stopped" in told:
            failure = f"its agent stopped: {told['stopped']}"
        else:
            failure = f"it ended with exit status {ending.status}" if ending.status else None
        setback = None
        if -ending.status in (signal.SIGTERM, interrupts.KILL):  # as when its machine shuts down
            setback = failure
        elif told.get("unreachable") or self._saw_outage:
            setback = "the store could not be reached"
        parts = {"output": records.redacted(self._store, ending.output) or None, "result": told.get("result")}
        return AttemptOutcome(
            failure,
            setback=setback,
            timed_out=ending.timed_out,
            halted=ending.halted,
            asked={line["key"]: line["settles"] for line in ending.report if "key" in line},
            parts={name: content for name, content in parts.items() if content is not None},
            words=told.get("words"),
        )

    def _effects(self, register: Register, outcome: AttemptOutcome) -> tuple[list[Effect], list[str]]:
        """The effects that the job has asked for or ever sent, and the keys in doubt whose requests may yet arrive."""
        intents = self._store.entries(INTENT, run=self._job.id)
        keys = dict.fromkeys([*outcome.asked, *(each.facts.key for each in intents)])
        effects = [effect for key in keys if (effect := register.get(key))]
        doubts = (self._store.record(EFFECTS, each.key) for each in effects if each.status == UNKNOWN)
        return effects, [each.key for each in doubts if each and (register.has_caller(each) or settles_in(each))]

    def _record(self, session: Session, outcome: AttemptOutcome) -> JobRecord | None:
        """Write what has become of the job: in its run's handoff if it is over, or else in an entry of its own."""
        job, ledger = self._job, StoreLedger(session)
        if (now := records.get_job(self._store, job.id)).lease != self._claim.token:
            was_ours = self._store.entry(now.seq).run == job.id and now.attempts == job.attempts
            return now if was_ours else None  # ours if only the reply to the commit was lost
        run = session.runs.get(job.id)
        is_held = run is not None and run.epoch == self._epoch
        if run and not is_held and run.status != runs.CLOSED:
            outcome = replace(outcome, setback="its run was taken over")
        if outcome.timed_out or outcome.halted:
            for key in outcome.asked:
                StoreLedger(jobs.session_for(self._shared, job)).timed_out(key)  # its own run may be closed
        ended = judge(job, outcome, *self._effects(ledger.register, outcome))

        def write(transaction: Transaction) -> None:
            self._claim.check(transaction.get(JOBS, job.id))
            records.put_job(transaction, replace(ended, ended_in=None))
            for name, content in outcome.parts.items():
                transaction.attach(name, content)

        words = (ended.reason and f"The job failed: {ended.reason}.") or outcome.words
        if ended.status in (DONE, FAILED) and git.writes_back() and not self._store.tenant:
            # The job is not done before its work has landed, so its end gets an entry after the handoff's.
            if is_held:
                hand_off(session, ledger, words, writes_back=False)
            is_held, (ended, outcome) = False, self._write_back(session, ended, outcome)
        elif is_held and ended.status in (DONE, FAILED):
            seq = hand_off(session, ledger, words, write).seq
            return replace(ended, seq=seq, ended_in=seq)
        with Transaction(self._store, Author(job.actor, session.branch, job.id), fenced=False) as transaction:
            write(transaction)
            if is_held:
                runs.fence(transaction, job.id)
            summary = f"job {job.id} is {ended.status}" + (f": {ended.reason}" if ended.reason else "")
            seq = transaction.commit(ENDINGS[ended.status], summary, JobFacts(job=job.id))
            return replace(ended, seq=seq, ended_in=seq)

    def _write_back(
        self, session: Session, job: JobRecord, outcome: AttemptOutcome
    ) -> tuple[JobRecord, AttemptOutcome]:
        """A job that failed keeps its outputs to itself. It is not tried again for this, since its work is done."""
        try:
            session.write_back(job.id, with_outputs=job.status == DONE)
        except Error as error:
            self._echo(said := records.redacted(self._store, f"{error} {error.hint}\n"))
            parts = outcome.parts | {"output": outcome.parts.get("output", "") + said}
            reason = job.reason or "its work was not written back to git"
            failures = job.failures + (job.status == DONE)
            return replace(job, status=FAILED, reason=reason, failures=failures), replace(outcome, parts=parts)
        return job, outcome


# Judging


def judge(job: JobRecord, outcome: AttemptOutcome, effects: list[Effect], in_flight: Collection[str]) -> JobRecord:
    """What becomes of a job after an attempt: it is done, failed, parked, or to be tried again.

    `job` is as its claim left it, and `effects` are those of all its attempts, as they stand now.
    `in_flight` has the keys that a paused or fenced process could still send, or that timed out a moment ago.
    """
    job = replace(job, lease=None)
    if outcome.halted:
        return replace(job, status=QUEUED, reason="its worker was stopped")
    asked = [each for each in effects if each.key in outcome.asked]
    doubts = [each for each in asked if each.status == UNKNOWN]
    passing = [each for each in doubts if _could_settle(job, outcome, each, in_flight)]
    if held := [each for each in doubts if each not in passing] + [each for each in asked if each.status == WAITING]:
        return _parked(job, held)
    setback = f"effect {_name(passing[0])} was interrupted" if passing else _setback_behind(job, outcome, asked)
    if setback and job.setbacks < MOST_SETBACKS and not outcome.timed_out:
        wait = min(2**job.setbacks - 1, _LONGEST_SETBACK_WAIT)
        return _retrying(replace(job, setbacks=job.setbacks + 1, reason=setback), wait)
    job = replace(job, failures=job.failures + 1 if outcome.failure else job.failures, reason=outcome.failure)
    if outcome.failure and (denied := next((each for each in asked if each.status == DENIED), None)):
        job = replace(job, reason=f"effect {_name(denied)} was denied, and then {outcome.failure}")
    if outcome.failure and job.failures <= job.terms.retries:
        return _retrying(job, min(2**job.failures, _LONGEST_RETRY_WAIT))
    if unsettled := [each for each in effects if each.status == UNKNOWN]:  # even one that it no longer asks for
        return _parked(job, unsettled)
    return replace(job, status=FAILED if outcome.failure else DONE)


def _could_settle(job: JobRecord, outcome: AttemptOutcome, doubt: Effect, in_flight: Collection[str]) -> bool:
    """Whether another attempt's lookup or resend may do what this one's could not."""
    return outcome.asked[doubt.key] and (doubt.seq > job.seq or doubt.key in in_flight or bool(outcome.setback))


def _setback_behind(job: JobRecord, outcome: AttemptOutcome, effects: list[Effect]) -> str | None:
    """Why a failure is not the job's own, such as that a person was approving its effect at that moment."""
    if outcome.failure is None:
        return None
    for each in effects:
        if each.status == PENDING or (each.seq > job.seq and each.run != job.id):
            return f"effect {_name(each)} was in other hands"
    return outcome.setback


def _parked(job: JobRecord, held: list[Effect]) -> JobRecord:
    reason = f"effect {_name(held[0])} {'is in doubt' if held[0].status == UNKNOWN else 'needs approval'}"
    if len(held) > 1:
        reason += f", and {len(held) - 1:,} more wait"
    return replace(job, status=PARKED, waits_for=[each.key for each in held], reason=reason)


def _retrying(job: JobRecord, seconds: float) -> JobRecord:
    return replace(job, status=RETRYING, not_before=(records.now() + timedelta(seconds=seconds)).isoformat())


def _name(effect: Effect) -> str:
    return one_line(secrets.redact(effect.key).text)
