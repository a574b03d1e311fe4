"""Jobs, routines, queues and workers as they are shown: by `ws.jobs`, `status` and the viewer. It writes nothing."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from coldboot.base.errors import BadInput
from coldboot.base.text import counted, one_line, some
from coldboot.effects.model import APPROVED, DENIED, PENDING, UNKNOWN, WAITING
from coldboot.effects.register import EFFECTS
from coldboot.jobs import records
from coldboot.jobs.records import (
    ACTIVE,
    FAILED,
    HEARTBEATS,
    LEASES,
    PARKED,
    PAUSED,
    QUEUED,
    RETRYING,
    RUNNING,
    WORKERS,
    JobRecord,
    RoutineRecord,
)
from coldboot.store.claims import Leases
from coldboot.store.model import Liveness, known_to
from coldboot.store.store import Store

ALIVE = "alive"
OVERDUE_AFTER = timedelta(minutes=5)
_MOST_JOBS = 100
_STATES = {Liveness.ALIVE: ALIVE, Liveness.LAPSED: PAUSED, Liveness.DEAD: "dead"}


@dataclass(frozen=True)
class Job:
    """One piece of queued work, and what has become of it."""

    id: str  # its run has the same
    status: str  # queued, running, retrying, parked, done, failed or cancelled
    routine: str | None
    tick: datetime | None
    queue: str
    what: str
    attempts: int
    worker: str | None  # the last that ran it
    waits_for: list[str]  # the keys of the effects that it is parked for
    reason: str | None  # why its last attempt did not finish it
    seq: int  # the entry that last changed it
    at: datetime
    result: Any = None  # `get` gives these two: what a function returned, or an agent answered
    output: str | None = None  # and the end of what its last attempt printed
    is_abandoned: bool = False  # it counts as running until a worker takes it over, but its own has died or is paused

    @property
    def state(self) -> str:
        return "interrupted" if self.is_abandoned else self.status


@dataclass(frozen=True)
class Routine:
    """Work that is queued on a schedule, or by hand."""

    name: str
    status: str  # active or paused
    cron: str | None
    zone: str
    queue: str
    what: str
    next: datetime | None  # the first tick that has not been dealt with, which may have passed
    overdue: bool  # that tick, or the last firing, has waited five minutes, or a clock has used up ticks early
    last: Job | None
    missed: int  # the ticks that it has passed over in all

    @property
    def line(self) -> str:
        parts = [f"{self.cron} ({self.zone})" if self.cron else "no schedule"]
        if self.status == PAUSED:
            parts.append(PAUSED)
        if self.overdue:
            parts.append("OVERDUE")
        if self.next:
            parts.append(f"next {self.next:%Y-%m-%d %H:%M:%S}Z")
        parts.append(f"last firing {self.last.status}" if self.last else "never fired")
        return f"{self.name}: {', '.join(parts)}"


@dataclass(frozen=True)
class WorkerStatus:
    id: str
    status: str  # alive, paused or dead
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    since: datetime
    jobs: list[str]


@dataclass(frozen=True)
class QueueStatus:
    name: str
    queued: int
    running: int
    workers: int  # those that are alive and serve it

    @property
    def line(self) -> str:
        served = counted(self.workers, "worker") if self.workers else "NO WORKER"
        return f"Queue {self.name}: {self.queued:,} queued, {self.running:,} running, {served}"


@dataclass(frozen=True)
class Overview:
    routines: list[Routine]
    workers: list[WorkerStatus]
    queues: list[QueueStatus]  # those that have jobs or workers
    running: list[Job]
    parked: list[Job]  # the latest 100
    failed: list[Job]  # likewise, until each is retried or cancelled
    imported: int = 0  # the jobs that an import has held
    retrying: list[Job] = field(default_factory=list)

    def lines(self) -> list[str]:
        workers = [
            f"Worker {each.id} ({one_line(each.host)}, pid {each.pid}): {each.status}, {counted(len(each.jobs), 'job')}"
            for each in self.workers
        ]
        lines = [*(each.line for each in self.routines), *(each.line for each in self.queues), *workers]
        if self.imported:
            lines.append(
                f"Held after an import: {counted(self.imported, 'job')}. To run: coldboot job retry --imported"
            )
        return [f"- {line}" for line in lines]


def overview(store: Store) -> Overview:
    running, parked, failed, retrying = (
        [shown(store, job) for job in records.jobs(store, status, limit)]
        for status, limit in ((RUNNING, None), (PARKED, _MOST_JOBS), (FAILED, _MOST_JOBS), (RETRYING, _MOST_JOBS))
    )
    every, known = routines(store), workers(store, running)
    queues, imported = _queues(store, known, running), len(records.imported(store))
    return Overview(every, known, queues, running, parked, failed, imported, retrying)


def shown(store: Store, job: JobRecord) -> Job:
    abandoned = is_abandoned(store, job)
    return Job(
        id=job.id,
        status=job.status,
        routine=job.routine,
        tick=datetime.fromisoformat(job.tick) if job.tick else None,
        queue=job.terms.queue,
        what=records.describe_work(records.work_of(store, job)),
        attempts=job.attempts,
        worker=job.worker,
        waits_for=job.waits_for,
        reason="its worker died or is paused, so it waits for another" if abandoned else _reason(store, job),
        seq=job.seq,
        at=store.entry(job.seq).at,
        is_abandoned=abandoned,
    )


def is_abandoned(store: Store, job: JobRecord) -> bool:
    if job.status != RUNNING or Leases(store, LEASES).holders().get(job.lease or "") is Liveness.ALIVE:
        return False
    return records.find_job(store, job.id) == job  # or it has only just ended


def undecided(store: Store, job: JobRecord) -> list[str]:
    """The keys that a parked job still waits for."""
    return [key for key, status in _awaited(store, job).items() if status in (UNKNOWN, PENDING, WAITING)]


def _awaited(store: Store, job: JobRecord) -> dict[str, str | None]:
    return {key: (version := store.version(EFFECTS, key)) and version.tag for key in job.waits_for}


def _reason(store: Store, job: JobRecord) -> str | None:
    """What a job was parked for may have been decided since."""
    if job.status != PARKED or job.is_imported or (waiting := undecided(store, job)) == job.waits_for:
        return job.reason
    if waiting:
        return f"it still waits for effect {some(waiting)}"
    key, status = next(iter(_awaited(store, job).items()))
    fate = status if status in (APPROVED, DENIED) else "resolved"
    return f"effect {some([key])} was {fate}, so it goes on when a worker next looks"


def routines(store: Store) -> list[Routine]:
    return [routine(store, each) for each in records.routines(store, ACTIVE, PAUSED)]


def routine(store: Store, record: RoutineRecord) -> Routine:
    job, late = records.find_job(store, record.job), records.now() - OVERDUE_AFTER
    was_early = datetime.fromisoformat(record.since) > records.now() + OVERDUE_AFTER  # by a clock that was ahead
    last = shown(store, job) if job else None
    try:
        tick = next(record.ticks(), None)
    except BadInput:  # this machine does not know its time zone
        tick = None
    return Routine(
        name=record.name,
        status=record.status,
        cron=record.cron,
        zone=record.zone,
        queue=record.terms.queue,
        what=records.describe_work(records.work_of(store, record)),
        next=tick,
        overdue=bool((tick and (tick < late or was_early)) or (last and last.status == QUEUED and last.at < late)),
        last=last,
        missed=record.missed,
    )


def is_served(store: Store, queue: str) -> bool:
    """Whether a live worker takes jobs from this queue."""
    return any(each.status == ALIVE and queue in each.queues for each in workers(store, []))


def workers(store: Store, running: list[Job]) -> list[WorkerStatus]:
    store = store.home or store  # the project's workers serve its tenants too
    known = store.tagged(WORKERS, "")
    holders = Leases(store, HEARTBEATS).holders() if known else {}
    return [
        WorkerStatus(
            id=each.key,
            status=_STATES[holders.get(each.key, Liveness.DEAD)],
            since=store.entry(each.seq).at,
            jobs=[job.id for job in running if job.worker == each.key],
            **known_to(WorkerStatus, each.value),
        )
        for each in reversed(known)
    ]


def _queues(store: Store, workers: list[WorkerStatus], running: list[Job]) -> list[QueueStatus]:
    served = [name for each in workers if each.status == ALIVE for name in each.queues]
    busy = [job.queue for job in running]
    found = (
        QueueStatus(name, len(records.backlog(store, [name])), busy.count(name), served.count(name))
        for name in sorted({*records.queues(store), *served, *busy})
    )
    return [each for each in found if each.queued or each.running or each.workers]
