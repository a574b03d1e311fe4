"""The stored form of routines and jobs. Their records are structure, while their work is a part and can be erased."""

import os
import re
import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain, takewhile
from typing import Any

from coldboot.base import data, secrets
from coldboot.base.errors import BadInput, Conflict, NotFound, Refused, SecretWarning
from coldboot.base.text import one_line
from coldboot.jobs.cron import Schedule
from coldboot.store import address
from coldboot.store.claims import Leases
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import (
    JOB_ACTOR,
    JOBS,
    MAIN,
    ROUTINE_ACTOR,
    ROUTINES,
    Author,
    Record,
    Space,
    check_key,
    known_to,
)
from coldboot.store.store import Store
from coldboot.store.transaction import Mode, Transaction

QUEUES = Space("queue", history=True, kept=True)
WORKERS = Space("queue.worker", history=True, kept=True)
LEASES, HEARTBEATS = "job", "worker"  # groups of leases: one for each attempt, and one for each worker
WORK = "work"  # the part that says what to do
Work = dict[str, Any]
MAX_BYTES = 1 << 20  # of a job's work, and of its result

ACTIVE, PAUSED = "active", "paused"
QUEUED, RUNNING, RETRYING, PARKED = "queued", "running", "retrying", "parked"
DONE, FAILED, CANCELLED = "done", "failed", "cancelled"
STATUSES = (PARKED, FAILED, RUNNING, RETRYING, QUEUED, CANCELLED, DONE)  # those that need a person come first
UNDER_WAY = (QUEUED, RUNNING, RETRYING)
ALL, SKIP = "all", "skip"  # what a routine does with missed ticks, if it does not fire only the latest
DEFAULT_QUEUE = "default"
_HELD = "(imported)"  # in a tag, in place of the queue, so that no worker finds the job
MOST_RETRIES, LONGEST_TIMEOUT = 100, 366 * 86400
MOST_COUNTED = 10_000  # missed ticks, at one look
_FUNCTION = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+(\.(?!\d)\w+)*")


class RoutineFacts(Facts):
    routine: str


class JobFacts(Facts):
    job: str


class WorkerFacts(Facts):
    worker: str


WORKER_LOST = Kind("worker.lost", WorkerFacts, "A worker that had been dead or paused for ten minutes was forgotten.")
ROUTINE_PAUSE = Kind("routine.pause", RoutineFacts, "A routine was paused, by a person or after an import.")


@dataclass(frozen=True)
class Terms:
    """Where and how a job runs. A firing has those that its routine had then."""

    queue: str
    branch: str
    timeout: float | None
    retries: int


@dataclass(frozen=True)
class Period:
    """The ticks that a schedule has after one time, and up to another."""

    cron: str
    zone: str
    since: str
    until: str

    def ticks(self) -> Iterator[datetime]:
        until = datetime.fromisoformat(self.until)
        later = Schedule(self.cron, self.zone).after(datetime.fromisoformat(self.since))
        return takewhile(lambda tick: tick <= until, later)

    def latest(self) -> datetime | None:
        tick = Schedule(self.cron, self.zone).latest(datetime.fromisoformat(self.until))
        return tick if tick and tick > datetime.fromisoformat(self.since) else None


@dataclass(frozen=True)
class RoutineRecord:
    """A routine as it is stored."""

    name: str
    status: str
    terms: Terms
    cron: str | None
    zone: str
    on_missed: str
    overlap: bool
    since: str  # ticks up to this time have been dealt with
    work_in: int | None = None  # the entry that holds the work; stored as null by that entry itself
    job: str | None = None  # the firing that was last set going
    missed: int = 0  # how many ticks it has passed over
    owed: tuple[Period, ...] = ()  # ticks that were due when its schedule was changed, or when it was paused
    seq: int = 0

    @property
    def schedule(self) -> Schedule | None:
        return Schedule(self.cron, self.zone) if self.cron and self.status == ACTIVE else None

    def ticks(self) -> Iterator[datetime]:
        """The ticks that have not been dealt with, whether or not their time has come."""
        owed = (tick for period in self.owed for tick in period.ticks()) if self.status == ACTIVE else ()
        return chain(owed, self.schedule.after(datetime.fromisoformat(self.since)) if self.schedule else ())

    def due(self, moment: datetime) -> tuple[Period, ...]:
        """The periods that hold its ticks up to this moment."""
        if self.cron is None or self.status != ACTIVE:
            return self.owed
        return (*self.owed, Period(self.cron, self.zone, self.since, moment.isoformat()))

    def past(self, tick: datetime) -> "RoutineRecord":
        """The routine with every tick up to this one dealt with."""

        def later(since: str) -> str:
            return max(datetime.fromisoformat(since), tick).isoformat()

        owed = (replace(each, since=later(each.since)) for each in self.owed)
        return replace(self, since=later(self.since), owed=tuple(each for each in owed if each.latest()))


@dataclass(frozen=True)
class JobRecord:
    """A job as it is stored. One that a routine has queued is called a firing."""

    id: str  # its run's too
    status: str
    terms: Terms
    work_in: int | None = None
    routine: str | None = None
    tick: str | None = None
    attempts: int = 0
    failures: int = 0  # the attempts that count against its retries
    setbacks: int = 0  # those that were cut short through no fault of its own
    worker: str | None = None
    lease: str | None = None
    not_before: str | None = None
    waits_for: list[str] = field(default_factory=list)
    is_imported: bool = False  # held until a person says that this copy is the one to run it
    reason: str | None = None  # in our own words, never the job's: it cannot be erased
    ended_in: int | None = 0  # the entry with its last attempt's output and result; null in that entry, as `work_in` is
    seq: int = 0

    @property
    def actor(self) -> str:
        """Each routine is an actor of its own, so that its boot tells what has happened since its last handoff."""
        return ROUTINE_ACTOR + self.routine if self.routine else JOB_ACTOR


def now() -> datetime:
    return datetime.now(UTC)


# Reading


def _fields(kind: type, record: Record) -> dict[str, Any]:
    value = known_to(kind, record.value)
    own_entry = {name: record.seq for name in ("work_in", "ended_in") if value.get(name, 0) is None}
    return value | own_entry | {"terms": Terms(**known_to(Terms, value["terms"])), "seq": record.seq}


def _as_routine(record: Record) -> RoutineRecord:
    owed = tuple(Period(**known_to(Period, each)) for each in record.value.get("owed", ()))
    return replace(RoutineRecord(record.key, record.tag, **_fields(RoutineRecord, record)), owed=owed)


def _as_job(record: Record) -> JobRecord:
    return JobRecord(record.key, record.tag.partition(" ")[0], **_fields(JobRecord, record))


def _get(source: Store | Transaction, space: Space, key: str) -> Record | None:
    if not key.isprintable():
        return None
    return source.record(space, key) if isinstance(source, Store) else source.get(space, key)


def find_routine(source: Store | Transaction, name: str | None) -> RoutineRecord | None:
    record = _get(source, ROUTINES, name) if name else None
    return _as_routine(record) if record else None


def find_job(source: Store | Transaction, id: str | None) -> JobRecord | None:
    record = _get(source, JOBS, id) if id else None
    return _as_job(record) if record else None


def get_routine(source: Store | Transaction, name: str) -> RoutineRecord:
    if routine := find_routine(source, name):
        return routine
    raise NotFound(f"There is no routine {one_line(name)!r}.", hint="`coldboot routine list` shows them.")


def get_job(source: Store | Transaction, id: str) -> JobRecord:
    if job := find_job(source, id):
        return job
    raise NotFound(f"There is no job {one_line(id)!r}.", hint="`coldboot job list` shows them.")


def require_unchanged(what: str, record: RoutineRecord | JobRecord, seq: int | None) -> None:
    """`seq` is the version that a person was shown, if they were shown one."""
    if seq not in (None, record.seq):
        raise Conflict(
            f"{what} changed in entry {record.seq}, after you were shown it. It is {record.status}. "
            "Nothing was written.",
            hint="Look at it as it is now, then decide again.",
        )


def routines(store: Store, *statuses: str) -> list[RoutineRecord]:
    found = (_as_routine(record) for status in statuses for record in store.tagged(ROUTINES, status))
    return sorted(found, key=lambda routine: routine.name)


def queues(store: Store) -> list[str]:
    return list(store.versions(QUEUES))


def jobs(store: Store, status: str, limit: int | None = None) -> list[JobRecord]:
    """The jobs that have a status, newest first."""
    tags = [_tag(status, queue) for queue in (*queues(store), _HELD)] if status == QUEUED else [status]
    found = (_as_job(record) for tag in tags for record in store.tagged(JOBS, tag, limit))
    return sorted(found, key=lambda job: -job.seq)[:limit]


def imported(store: Store) -> list[JobRecord]:
    """The jobs that an import has held, oldest first."""
    found = (_as_job(record) for tag in (_tag(QUEUED, _HELD), PARKED) for record in store.tagged(JOBS, tag))
    return sorted((job for job in found if job.is_imported), key=lambda job: job.seq)


def backlog(store: Store, names: list[str]) -> list[tuple[int, str]]:
    """The version and id of each job in these queues, oldest first. It reads only the index."""
    with store.snapshot() as snapshot:
        found = [each for name in names for each in snapshot.tagged_versions(JOBS, _tag(QUEUED, name))]
    return sorted((version.seq, version.key) for version in found)


def work_of(store: Store, owner: RoutineRecord | JobRecord) -> Work | None:
    """What a routine or a job does, or None if that was erased."""
    work: Work | None = store.content(owner.work_in or 0, WORK)
    return work


# Writing


def _tag(status: str, queue: str) -> str:
    return f"{status} {queue}" if status == QUEUED else status


def _value(record: RoutineRecord | JobRecord, key: str) -> dict[str, Any]:
    return {name: value for name, value in asdict(record).items() if name not in (key, "status", "seq")}


def put_routine(transaction: Transaction, routine: RoutineRecord) -> None:
    transaction.put(ROUTINES, routine.name, _value(routine, "name"), tag=routine.status)


def put_job(transaction: Transaction, job: JobRecord) -> None:
    if job.status == QUEUED and transaction.peek(QUEUES, job.terms.queue) is None:
        transaction.put(QUEUES, job.terms.queue, {}, mode=Mode.BLIND)
    queue = _HELD if job.is_imported else job.terms.queue
    transaction.put(JOBS, job.id, _value(job, "id"), tag=_tag(job.status, queue))


def remove_worker(store: Store, author: Author, worker: str, kind: Kind[WorkerFacts], fate: str) -> None:
    """Take a worker off the roster. If it lives after all, it adds itself again."""
    with Transaction(store, author) as transaction, suppress(Conflict):
        if transaction.get(WORKERS, worker):
            transaction.delete(WORKERS, worker)
            transaction.commit(kind, f"worker {worker} {fate}", WorkerFacts(worker=worker))
    Leases(store, HEARTBEATS).release(worker)


def in_the_way(transaction: Transaction, routine: RoutineRecord) -> JobRecord | None:
    """The firing that has to end before another of this routine begins. A parked or held one does not count."""
    last = None if routine.overlap else find_job(transaction, routine.job)
    return last if last and last.status in UNDER_WAY and not last.is_imported else None


def requeue(transaction: Transaction, job: JobRecord) -> JobRecord | None:
    """Set a job going again, unless another firing of its routine is in the way: then return that one."""
    if (routine := find_routine(transaction, job.routine)) and routine.job != job.id:
        if other := in_the_way(transaction, routine):
            return other
        put_routine(transaction, replace(routine, job=job.id))
    put_job(transaction, replace(job, status=QUEUED, not_before=None, waits_for=[], is_imported=False))
    return None


def overlapping(other: JobRecord) -> Refused:
    return Refused(
        f"Routine {other.routine!r} has a firing under way: {other.id} is {other.status}. Nothing was started.",
        hint=f"Wait for it, or run `coldboot job cancel {shlex.quote(other.id)}`.",
    )


# Checking what a person gives


def check_name(what: str, name: object, longest: int = 60) -> str:
    if not isinstance(name, str) or len(name) > longest or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]*", name):
        raise BadInput(
            f"{one_line(repr(name))} cannot be {what}.",
            hint=f"Use up to {longest} letters, digits and _ . : -, starting with a letter or a digit.",
        )
    return name


def checked_terms(queue: str, timeout: float | None, retries: int, branch: str = MAIN) -> Terms:
    is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
    if timeout is not None and not (is_number and 0 < timeout <= LONGEST_TIMEOUT):
        raise BadInput(f"The timeout is {timeout!r}.", hint="Give a number of seconds, above 0 and up to a year.")
    if type(retries) is not int or not 0 <= retries <= MOST_RETRIES:
        raise BadInput(f"The number of retries is {retries!r}.", hint=f"Give one from 0 to {MOST_RETRIES}.")
    return Terms(check_name("a queue's name", queue), branch, timeout, retries)


def checked_queues(names: Sequence[str]) -> list[str]:
    return [check_name("a queue's name", each) for each in dict.fromkeys(names)]


def checked_work(
    *,
    command: Sequence[str | os.PathLike[str]] | None = None,
    function: str | Callable[..., Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    task: str | None = None,
    models: Sequence[str] = (),
    check: str | None = None,
    choff: bool = False,
) -> Work:
    """What a job does, in its stored form: a command, a function or an agent's task. Nothing is imported or run."""
    if sum(each is not None for each in (command, function, task)) != 1:
        raise BadInput("A job is one of: a command, a function, a task.", hint="Give exactly one of them.")
    if kwargs and function is None:
        raise BadInput("Only a function takes named arguments.", hint="Leave them out, or give a function.")
    if (models or check or choff) and task is None:
        raise BadInput("Only a task has models, a check and CHOFF.", hint="Leave them out, or give a task.")
    if data.is_over([command, kwargs, task, models], MAX_BYTES):
        raise BadInput(f"This job is over {MAX_BYTES >> 20} MiB.", hint="Pass a path or a key in place of the content.")
    if command is not None:
        return {"command": _command(command)}
    if function is not None:
        return {"function": _function(function), "kwargs": _arguments({} if kwargs is None else kwargs)}
    return _task(task, models, check) | ({"choff": True} if choff else {})


def check_for_secrets(store: Store, work: Work) -> None:
    """Refuse work that holds the store's password, and warn of any other secret, since it is stored as it is."""
    if has_store_password(store, _spelled(work)):
        hint = f"A job has its worker's environment: let it read {address.VARIABLE} there."
        raise BadInput("This job holds the store's password. Nothing was stored.", hint=hint)
    if kinds := secrets.redact(_spelled(work)).kinds:
        message = f"The job seems to hold a secret ({', '.join(kinds)}), and is stored as it is."
        warnings.warn(f"{message} Keep secrets in the worker's environment.", SecretWarning, stacklevel=3)


def has_store_password(store: Store, text: str) -> bool:
    """Whether a URL or a setting in the text has it. By itself, a password such as `postgres` may be any word."""
    passwords = store.address.passwords if store.address else ()
    return any(f":{each}@" in text or f"password={each}".lower() in text.lower() for each in passwords)


def redacted(store: Store, text: str) -> str:
    """A job's output without secrets. It has the worker's environment, so it may print the store's password too."""
    return secrets.redact(store.address.without_password(text) if store.address else text).text


def _command(command: object) -> list[str]:
    listed = command if isinstance(command, list | tuple) else []
    words = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed]
    if not words or not words[0] or not all(isinstance(each, str) and _is_text(each) for each in words):
        hint = 'Give one such as ["./report", "--daily"]. For a pipe, use ["sh", "-c", "..."].'
        raise BadInput("A command is a list of words, each valid text.", hint=hint)
    return words


def _is_text(word: str) -> bool:
    return re.search("[\0\ud800-\udfff]", word) is None


def _function(function: object) -> str:
    name = function
    if callable(function) and not hasattr(function, "__self__"):
        name = f"{getattr(function, '__module__', '?')}:{getattr(function, '__qualname__', '?')}"
    if not isinstance(name, str) or not _FUNCTION.fullmatch(name) or re.match(r"__main__:|.*\.py:", name):
        raise BadInput(
            f"A worker could not import {one_line(repr(name))}.",
            hint="Put the function at the top level of a module, and name it as in billing.invoices:send.",
        )
    return name


def _arguments(kwargs: object) -> Any:
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise BadInput("A function's arguments are given by name.", hint='Pass them as in kwargs={"invoice": 812}.')
    try:
        return data.encode(dict(kwargs), limit=MAX_BYTES)
    except data.NoStoredForm as error:
        raise BadInput(f"The job's arguments cannot be stored: {error}.", hint="Give plain data.") from None


def _task(task: object, models: object, check: str | None) -> Work:
    if not isinstance(task, str) or not task.strip() or not _is_text(task):
        raise BadInput("A task is text that says what to do.", hint="Describe it in a sentence or more.")
    if not isinstance(models, list | tuple) or not models:
        raise BadInput("A task needs a list of models.", hint="Name one or more, the cheapest first.")
    names = [check_key("model's name", each) for each in models]
    return {"task": task, "models": names, "check": None if check is None else check_key("check's name", check)}


def _spelled(work: Work) -> str:
    if "command" in work:
        return shlex.join(work["command"])
    if "function" in work:
        arguments = data.decode(work["kwargs"]).items()
        return f"{work['function']}({', '.join(f'{name}={value!r}' for name, value in arguments)})"
    return str(work["task"])


def describe_work(work: Work | None) -> str:
    """One line, without secrets."""
    return "(erased)" if work is None else one_line(secrets.redact(_spelled(work)[:4000]).text, 200)
