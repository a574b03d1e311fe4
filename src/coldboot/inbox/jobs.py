"""The items of jobs, routines, queues and workers."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from coldboot.base.text import counted, one_line
from coldboot.inbox.leads import Lead, end_of
from coldboot.jobs import overview, records
from coldboot.jobs.jobs import Jobs
from coldboot.jobs.records import ACTIVE, FAILED, PARKED, RETRYING, RUNNING
from coldboot.store.model import JOBS, Version
from coldboot.store.session import Session

_GO_ON = "Start `coldboot worker`, or call `coldboot routine run --due`."


def failed_jobs(session: Session) -> dict[str, list[Version]]:
    """By item, the newest first. All the failed firings of a routine are one item."""
    found = defaultdict(list)
    for version in session.store.tagged_versions(JOBS, FAILED):
        routine, is_firing, _ = version.key.partition("@")
        found[f"firings:{routine}" if is_firing else f"job:{version.key}"].append(version)
    return found


def jobs(session: Session) -> Iterator[Lead]:
    store = session.store
    for id, failed in failed_jobs(session).items():
        kind, _, subject = id.partition(":")
        version = f"{failed[0].seq}/{len(failed)}"
        yield Lead(kind, subject, version, partial(_failed, session, failed[0].key, len(failed)), failed[0].seq)
    stuck = [job for status in (PARKED, RETRYING) for job in records.jobs(store, status) if not job.is_imported]
    stuck += [job for job in records.jobs(store, RUNNING) if overview.is_abandoned(store, job)]
    for job in (*stuck, *records.imported(store)):
        yield Lead("job", job.id, str(job.seq), partial(_stuck, session, job), job.seq)


def _can_pause(session: Session, job: overview.Job) -> list[str]:
    routine = records.find_routine(session.store, job.routine)
    return ["pause"] if routine and routine.status == ACTIVE else []


def _failed(session: Session, id: str, times: int) -> dict[str, Any]:
    job = Jobs(session).get(id)
    title, cause = f"Job {id} failed", f"{job.reason}. It runs `{job.what}`."
    if job.routine:
        title = f"The routine {job.routine} failed" + (f" {times:,} times" if times > 1 else "")
        cause = f"in {'the latest, ' * (times > 1)}job {id}, {cause}"
    return {
        "title": title,
        "cause": cause,
        "advice": "Fix the cause, then retry it.",
        "command": f"{session.store.command} job retry {shlex.quote(id)}",
        "actions": ["retry", *_can_pause(session, job)],
        "output": end_of(job.output),
        "is_failure": True,
        "at": job.at,
    }


def _stuck(session: Session, record: records.JobRecord) -> dict[str, Any]:
    job, prefix = Jobs(session).get(record.id), session.store.command
    actions, command = ["cancel", *_can_pause(session, job)], None
    advice = "A worker will take it up." if overview.is_served(session.store, job.queue) else _GO_ON
    if record.is_imported:
        state, advice, actions = "is held", "Retry it, if the original has not run it.", ["retry", "cancel"]
        command = f"{prefix} job retry {shlex.quote(job.id)}"
    elif job.status == PARKED:
        state = "is parked"
        if overview.undecided(session.store, record):
            advice, command = "Decide that, and it goes on.", f"{prefix} effects list"
    elif job.status == RETRYING:
        state = f"will be tried again, after {counted(job.attempts, 'attempt')}"
    else:
        state = "was interrupted"
    return {
        "title": f"Job {job.id} {state}",
        "cause": f"{job.reason or 'another firing of its routine is in the way'}.",
        "advice": advice,
        "command": command,
        "actions": actions,
        "output": end_of(job.output) if job.status == RETRYING else None,
        "at": job.at,
    }


def fleet(session: Session) -> Iterator[Lead]:
    store = session.store
    for record in records.routines(store, ACTIVE):
        if overview.routine(store, record).overdue:
            late = {"title": f"The routine {record.name} is overdue", "cause": "it has waited over five minutes."}
            yield Lead(
                "routine",
                record.name,
                str(record.seq),
                partial(dict, late, advice=_GO_ON, actions=["pause"]),
                record.seq,
            )
    for queue in records.queues(store):
        if (waiting := records.backlog(store, [queue])) and not overview.is_served(store, queue):
            cause = f"{counted(len(waiting), 'job waits', 'jobs wait')} in it."
            fields = {"title": f"No worker serves the queue {queue}", "cause": cause, "advice": _GO_ON}
            yield Lead("queue", queue, str(waiting[0][0]), fields.copy, waiting[0][0])
    for worker in () if store.tenant else overview.workers(store, []):
        if worker.status != overview.ALIVE:
            fate = {"title": f"Worker {worker.id} is {worker.status}", "advice": "Start another, then dismiss this."}
            cause = f"it ran on {one_line(worker.host)}, as process {worker.pid}."
            yield Lead("worker", worker.id, worker.status, partial(dict, fate, cause=cause))
