"""Which run a task belongs to, and whether an earlier process has begun the same task or finished it."""

import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from weakref import WeakKeyDictionary

from coldboot.agent import branches, transcript
from coldboot.agent.replies import storable
from coldboot.agent.results import LONGEST_WORDS, Stop
from coldboot.agent.transcript import ENDED, LEASES, OPEN, RESUME, START, TASKS, AgentTask
from coldboot.base.errors import Error, NotFound, Refused
from coldboot.base.text import counted, one_line
from coldboot.project.witnessing import named
from coldboot.store.claims import Leases
from coldboot.store.model import Liveness, Record
from coldboot.store.runs import CLOSED, Runs, RunState, is_conversation, new_id
from coldboot.store.session import Session
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_FAILED_TRIES = 5
_LATEST = 50  # of the tasks with one text: how many are looked at


class SharedRun:
    """The run of one open workspace, which all of its agents share. The last task to leave it hands off."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_ours = False  # an agent opened the run, and not the caller
        self.returned: set[str] = set()  # the tasks whose results the caller has had
        self._users = 0
        self._is_booted = False

    def enter(self, session: Session, texts: Sequence[str]) -> None:
        runs = session.runs
        with self.lock:
            if not self._users:
                self.is_ours = runs.current is None or _was_opened_by_an_agent(session, runs.current)
                self._is_booted = not self.is_ours
                if runs.current is None:
                    runs.current = _run_left_behind(session, texts) or new_id()  # its first write joins it
            self._users += 1

    def needs_its_job(self) -> bool:
        """True for the first to ask, in a run that an agent opened. Its task is then the run's job."""
        with self.lock:
            was_booted, self._is_booted = self._is_booted, True
            return not was_booted

    def take_finished(self, workspace: Workspace, text: str, check: str | None, *, again: bool) -> AgentTask | None:
        """A task that ended in this run, whose result the caller has not had. A sub-agent's may be had `again`."""
        session = internals(workspace).session
        run = session.runs.current or ""
        if is_conversation(run) and not again:  # it lives long, and to ask again there is to want it done again
            return None
        with self.lock:
            for task in _finished(session, text) if again else _finished(session, text, run, self.returned):
                if check in (None, task.check):
                    self.returned.add(task.id)
                    return task
        return None

    def leave(self, workspace: Workspace, *, is_orderly: bool) -> None:
        """Hand the run off if all of its tasks have ended. If not, it is left idle for the next process."""
        session = internals(workspace).session
        runs = session.runs
        with self.lock:
            self._users -= 1
            if self._users or not self.is_ours:
                return
            try:
                if is_orderly and not _is_closed(session):
                    tasks = _tasks_in(session, runs.current)
                    if tasks and all(task.ending for task in tasks):
                        workspace.handoff("\n".join(account(workspace, task) for task in tasks[-5:]))
            finally:
                self.returned.clear()
                if runs.current and not runs.is_named:
                    with suppress(Error):
                        runs.leave()
                    runs.current = None
                if runs.current is None:
                    runs.is_named = False


_shared: "WeakKeyDictionary[Runs, SharedRun]" = WeakKeyDictionary()


@contextmanager
def entered(workspace: Workspace, texts: Sequence[str]) -> Iterator[SharedRun]:
    """Work in the caller's run, or else in one where an earlier process left one of these tasks, or in a new one."""
    session = internals(workspace).session
    run = _shared.setdefault(session.runs, SharedRun())
    run.enter(session, texts)
    is_orderly = False
    try:
        yield run
        is_orderly = True
    finally:
        run.leave(workspace, is_orderly=is_orderly)


def account(workspace: Workspace, task: AgentTask) -> str:
    """What the handoff says of a task that has ended."""
    assert task.ending is not None
    if winner := task.winner:
        how = f"passed the check {task.check}" if task.verified else "is unverified"
        last = winner.steps[-1].observation
        assert last is not None
        answer = one_line(storable(branches.answer_in_words(workspace, last.entry.seq)), LONGEST_WORDS)
        mark = f" [Its claim that {named(last.unwitnessed)} passed is unwitnessed.]" if last.unwitnessed else ""
        return f"{winner.model} finished in {counted(len(winner.steps), 'step')}. Its answer {how}: {answer}{mark}"
    return f"No model finished ({task.ending.stop}): entry {task.ending.entry.seq} says why."


def _is_closed(session: Session) -> bool:
    run = session.runs.get(session.runs.current) if session.runs.current else None
    return run is not None and run.status == CLOSED


def _was_opened_by_an_agent(session: Session, run: str) -> bool:
    entries = (session.store.last(RESUME, run=run), session.store.last(START, run=run))
    records = (session.store.record(TASKS, each.facts.job) for each in entries if each)
    return any(each and each.value["runs"][-1] == run and each.value["own_run"] for each in records)


def _run_left_behind(session: Session, texts: Sequence[str]) -> str | None:
    """An ended task counts too, since its process may have died before it could hand off."""
    for status in (OPEN, ENDED):
        for record in (each for text in texts for each in _records(session, status, text)):
            run = session.runs.get(record.value["runs"][-1])
            if not run or not record.value["own_run"] or session.runs.state(run) in (RunState.WORKING, RunState.ENDED):
                continue
            if status == OPEN or all(task.ending for task in _tasks_in(session, run.id)):
                return run.id
    return None


# Finding tasks


def unfinished(session: Session, text: str) -> list[Record]:
    """The open tasks with this text that no live process holds, this run's first.

    A run that was asked for by its id takes only its own, and only its own are taken from a paused process.
    """
    run, leases = session.runs.current or "", Leases(session.store, LEASES)
    keeps_to_itself = session.runs.is_named and not is_conversation(run)
    own, others = [], []
    for record in _records(session, OPEN, text):
        holder = leases.liveness(record.value["holder"])
        if record.value["runs"][-1] == run and holder is not Liveness.ALIVE:
            own.append(record)
        elif holder in (None, Liveness.DEAD) and not keeps_to_itself:
            others.append(record)
    return own + others


def failed_before(session: Session, text: str) -> list[AgentTask]:
    """The latest tries at this task that ended with no answer, back to its last success."""
    tasks = (transcript.read(session.store, record.key) for record in _records(session, ENDED, text))
    return list(islice(takewhile(lambda task: task.winner is None, tasks), _FAILED_TRIES))


def latest_in_run(session: Session) -> AgentTask:
    """The task that `coldboot --run ID run` goes on with: an unfinished one if there is any."""
    run = session.runs.current
    tasks = _tasks_in(session, run)
    if not tasks:
        raise NotFound(f"Run {run} has no agent's task.", hint="Give a task. `coldboot runs` lists the runs.")
    task = max(tasks, key=lambda each: (each.ending is None, each.entry.seq))
    if task.entry.branch != session.branch:
        raise Refused(f"That task is on branch {task.entry.branch}.", hint=f"Add --branch {task.entry.branch}.")
    if not any(_finished(session, task.task) if task.ending else unfinished(session, task.task)):
        raise Refused(
            f"The task of run {run} is in another process's hands, or was erased or abandoned.",
            hint=f"`coldboot runs show {run}` says what has happened.",
        )
    return task


def _finished(session: Session, text: str, run: str | None = None, but: Container[str] = ()) -> Iterator[AgentTask]:
    """The tasks with this text that ended, in `run` if it is given, and were not abandoned. The oldest comes first."""
    for record in reversed(list(_records(session, ENDED, text))):
        if run in (None, record.value["runs"][-1]) and record.key not in but:
            task = transcript.read(session.store, record.key)
            if task.ending and task.ending.stop != Stop.ABANDONED:
                yield task


def _records(session: Session, status: str, text: str) -> Iterator[Record]:
    """The records of the tasks with this text on this branch, newest first."""
    store = session.store
    for record in store.tagged(TASKS, transcript.tag_for(status, session.branch, text), _LATEST):
        start = transcript.start_of(record)
        if store.content(start, "task") == text and store.row(start).branch == session.branch:
            yield record


def _tasks_in(session: Session, run: str | None) -> list[AgentTask]:
    """The tasks that a run began or resumed, without those of sub-agents."""
    store = session.store
    ids = [entry.facts.job for entry in store.entries(START, run=run)]
    ids += [entry.facts.job for entry in store.entries(RESUME, run=run)]
    return [task for id in dict.fromkeys(ids) if (task := transcript.read(store, id)).parent is None]
