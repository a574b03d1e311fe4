"""Routines: adding, pausing and removing them, and queueing what has become due.

A firing's id is its routine and tick, and the commit that queues it also moves the routine past that tick. So one
tick is one job, however many workers look at once and wherever they are killed.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice, takewhile

from coldboot.base.errors import BadInput, Conflict, Refused
from coldboot.base.text import counted
from coldboot.jobs import cron, overview, records
from coldboot.jobs.records import (
    ACTIVE,
    ALL,
    MOST_COUNTED,
    PARKED,
    PAUSED,
    QUEUED,
    RETRYING,
    ROUTINE_PAUSE,
    SKIP,
    UNDER_WAY,
    WORK,
    JobFacts,
    JobRecord,
    Period,
    RoutineFacts,
    RoutineRecord,
    Terms,
    Work,
)
from coldboot.store.kinds import Kind
from coldboot.store.model import ROUTINES, Author
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction, retried

SCHEDULER = Author("scheduler")
ON_TIME = timedelta(seconds=90)  # enough for a cron line that looks once a minute
_MOST_AT_ONCE = 100
_STAMP = "%Y%m%dT%H%M%SZ"


class FiringFacts(RoutineFacts):
    jobs: list[str]
    missed: int


ROUTINE_ADD = Kind("routine.add", RoutineFacts, "A routine was added or replaced.")
ROUTINE_RESUME = Kind("routine.resume", RoutineFacts, "A paused routine was resumed.")
ROUTINE_REMOVE = Kind("routine.remove", RoutineFacts, "A routine was removed.")
ROUTINE_FIRE = Kind("routine.fire", FiringFacts, "A routine's ticks were queued as jobs, or passed over.")
JOB_WAKE = Kind("job.wake", JobFacts, "A job that had waited for a time or a decision was queued again.")


# What a person does


def checked_routine(
    name: str, terms: Terms, *, line: str | None, zone: str, on_missed: str, overlap: bool
) -> RoutineRecord:
    records.check_name("a routine's name", name)
    cron.time_zone(zone)
    line = None if line is None else cron.checked(line, zone).cron
    return RoutineRecord(name, ACTIVE, terms, line, zone, on_missed, overlap, records.now().isoformat())


def add_routine(session: Session, wanted: RoutineRecord, work: Work, *, replacing: bool) -> RoutineRecord:
    """Add or replace a routine. Adding the very same one again changes nothing, so a set-up script can run twice."""
    session.require("routines.add")
    records.check_for_secrets(session.store, work)
    name, wanted = wanted.name, replace(wanted, terms=replace(wanted.terms, branch=session.branch))

    def attempt() -> None:
        with session.begin() as transaction:
            if old := records.find_routine(transaction, name):
                new = replace(wanted, status=old.status, since=old.since, job=old.job, missed=old.missed, owed=old.owed)
                if (old.cron, old.zone) != (wanted.cron, wanted.zone):
                    new = replace(new, since=wanted.since, owed=_owed(old, datetime.fromisoformat(wanted.since)))
                if replace(old, work_in=None, seq=0) == new and records.work_of(session.store, old) == work:
                    return
                if not replacing:
                    raise Refused(
                        f"There is already a routine {name!r}, which differs. Nothing was changed.",
                        hint="Pass --replace, or use another name.",
                    )
            else:
                new = replace(wanted, job=_left_under_way(session, name))
            records.put_routine(transaction, new)
            transaction.attach(WORK, work)
            summary = f"{'replaced' if old else 'added'} routine {name}"
            transaction.commit(ROUTINE_ADD, summary, RoutineFacts(routine=name))

    retried(attempt)
    return records.get_routine(session.store, name)


def _owed(routine: RoutineRecord, now: datetime) -> tuple[Period, ...]:
    """The periods with ticks that are due, which must not be lost with the schedule."""
    with suppress(BadInput):  # this machine lacks its time zone, which may be the reason for the change
        return tuple(period for period in routine.due(now) if period.latest())
    return ()


def _paused(routine: RoutineRecord, now: datetime) -> RoutineRecord:
    """The routine, paused. A tick that is due counts as missed, unless the routine wants every one."""
    paused, owed = replace(routine, status=PAUSED, since=now.isoformat()), _owed(routine, now)
    if routine.on_missed == ALL:
        return replace(paused, owed=owed)
    missed = islice((tick for period in owed for tick in period.ticks()), MOST_COUNTED)
    return replace(paused, owed=(), missed=routine.missed + len(list(missed)))


def _left_under_way(session: Session, name: str) -> str | None:
    """The firing of a removed routine of this name that is still under way. The new one must not overlap it."""
    under_way = (job for status in UNDER_WAY for job in records.jobs(session.store, status))
    return next((job.id for job in under_way if job.routine == name), None)


def set_status(session: Session, name: str, status: str, *, seq: int | None = None) -> RoutineRecord:
    """Pause or resume. The ticks that pass during a pause are not made up."""
    verb, kind = ("resume", ROUTINE_RESUME) if status == ACTIVE else ("pause", ROUTINE_PAUSE)
    session.require(f"routines.{verb}")

    def attempt() -> None:
        with session.begin() as transaction:
            routine = records.get_routine(transaction, name)
            records.require_unchanged(f"Routine {name}", routine, seq)
            if routine.status != status:
                now = records.now()
                resumed = replace(routine, status=ACTIVE, since=now.isoformat())
                records.put_routine(transaction, resumed if status == ACTIVE else _paused(routine, now))
                transaction.commit(kind, f"{verb}d routine {name}", RoutineFacts(routine=name))

    retried(attempt)
    return records.get_routine(session.store, name)


def remove_routine(session: Session, name: str) -> RoutineRecord:
    """Remove a routine. Its firings stay on record, and those that are unfinished go on."""
    session.require("routines.remove")

    def attempt() -> RoutineRecord:
        with session.begin() as transaction:
            routine = records.get_routine(transaction, name)
            transaction.delete(ROUTINES, name)
            transaction.commit(ROUTINE_REMOVE, f"removed routine {name}", RoutineFacts(routine=name))
            return routine

    return retried(attempt)


# Firing


def fire_due(store: Store, routine: RoutineRecord, now: datetime) -> list[JobRecord]:
    """Deal with a routine's ticks up to now, and return the firings that this call has queued."""
    if not _ticks(routine, now, 1):
        return []
    with Transaction(store, SCHEDULER) as transaction, suppress(Conflict):  # another worker was quicker
        if records.find_routine(transaction, routine.name) != routine or records.in_the_way(transaction, routine):
            return []
        fired, since, missed = _plan(routine, now)
        firings = (_firing(routine, f"{routine.name}@{tick:{_STAMP}}", tick) for tick in fired)
        jobs = [job for job in firings if records.find_job(transaction, job.id) is None]  # a clock may be set back
        for job in jobs:
            records.put_job(transaction, job)
        last = jobs[-1].id if jobs else routine.job
        records.put_routine(transaction, replace(routine.past(since), job=last, missed=routine.missed + missed))
        summary = f"{routine.name}: fired {counted(len(jobs), 'tick')}" + (f", and missed {missed:,}" if missed else "")
        facts = FiringFacts(routine=routine.name, jobs=[job.id for job in jobs], missed=missed)
        transaction.commit(ROUTINE_FIRE, summary, facts)
        return jobs
    return []


def _ticks(routine: RoutineRecord, now: datetime, most: int) -> list[datetime]:
    return list(islice(takewhile(lambda tick: tick <= now, routine.ticks()), most))


def _plan(routine: RoutineRecord, now: datetime) -> tuple[list[datetime], datetime, int]:
    """The ticks to fire, the last that is dealt with, and how many are passed over."""
    if routine.on_missed == ALL:
        ticks = _ticks(routine, now, _MOST_AT_ONCE if routine.overlap else 1)
        return ticks, ticks[-1], 0
    ticks = _ticks(routine, now, MOST_COUNTED)
    latest = ticks[-1]
    if len(ticks) == MOST_COUNTED:
        latest = max(filter(None, (period.latest() for period in routine.due(now))))
    fired = [] if routine.on_missed == SKIP and now - latest > ON_TIME else [latest]
    return fired, latest, len(ticks) - len(fired)


def _firing(routine: RoutineRecord, id: str, tick: datetime) -> JobRecord:
    local = tick.astimezone(cron.time_zone(routine.zone)).isoformat(timespec="seconds")
    return JobRecord(id, QUEUED, routine.terms, routine.work_in, routine.name, local)


def fire_now(session: Session, name: str) -> JobRecord:
    """Queue an extra firing, outside the schedule.

    Raises:
        Refused: another is under way, and the routine allows no overlap.
    """
    session.require("routines.run")

    def attempt() -> JobRecord:
        with session.begin() as transaction:
            routine, now = records.get_routine(transaction, name), records.now()
            if other := records.in_the_way(transaction, routine):
                raise records.overlapping(other)
            job = _firing(routine, f"{name}@{now:{_STAMP}}-{os.urandom(3).hex()}", now)
            records.put_job(transaction, job)
            records.put_routine(transaction, replace(routine, job=job.id))
            transaction.commit(
                ROUTINE_FIRE, f"{name}: fired by hand", FiringFacts(routine=name, jobs=[job.id], missed=0)
            )
            return job

    return retried(attempt)


# Waking


def sleepers(store: Store) -> Iterator[JobRecord]:
    """The jobs that wait for a time or for a person, oldest first."""
    return (job for status in (RETRYING, PARKED) for job in reversed(records.jobs(store, status)))


def wake(store: Store, job: JobRecord, now: datetime) -> bool:
    """Queue a job again if its wait is over."""
    if job.is_imported or (job.not_before and datetime.fromisoformat(job.not_before) > now):
        return False
    if overview.undecided(store, job):
        return False
    with Transaction(store, SCHEDULER) as transaction, suppress(Conflict):
        woken = replace(job, setbacks=0) if job.status == PARKED else job
        if records.find_job(transaction, job.id) == job and records.requeue(transaction, woken) is None:
            why = "its effects are decided" if job.status == PARKED else "its wait is over"
            transaction.commit(JOB_WAKE, f"queued job {job.id} again: {why}", JobFacts(job=job.id))
            return True
    return False
