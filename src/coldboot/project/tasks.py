"""Tasks: work that is done only when a check says so.

`StoredTask` is a task as history keeps it, `Board` reads those and shows each as a `Task`, and `Tasks` changes them.
"""

import builtins
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from coldboot.base import secrets
from coldboot.base.errors import BadInput, NotFound, Refused, SecretWarning
from coldboot.base.text import one_line, storable
from coldboot.project.changes import Inspection
from coldboot.project.checks import EVIDENCE, PASSING, SUSPECT, CheckStatus, check_command, chosen, defined, key_of
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Record, Space, check_key, known_to
from coldboot.store.runs import RunState
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, Transaction, retried

TASKS = Space("task", history=True)
OPEN, CLAIMED, DONE, UNVERIFIED, DROPPED = "open", "claimed", "done", "unverified", "dropped"
UNFINISHED = (OPEN, CLAIMED)
STATUSES = (*UNFINISHED, DROPPED, UNVERIFIED, DONE)  # of two clones' changes at once, the later in this list stands
MAX_TITLE, MAX_DESCRIPTION = 1000, 100_000
_USUAL_PRIORITY = 2
MAX_LINKS = 100  # checks of one task, and tasks that it comes after
ERASED = "(erased)"
LATEST = 20  # of the finished tasks, how many a list shows
_SHORTEST_PREFIX = 3
_HINT = "`coldboot task list --all` shows the tasks."


class TaskFacts(Facts):
    task: str


ADD = Kind("task.add", TaskFacts, "A task was added.", noun="task added")
EDIT = Kind("task.edit", TaskFacts, "A task's title, checks or dependencies were changed.")
CLAIM = Kind("task.claim", TaskFacts, "A task was claimed.", noun="task claimed")
RELEASE = Kind("task.release", TaskFacts, "The claim of a task was given up.")
FINISH = Kind("task.done", TaskFacts, "A task was finished, or with no check, reported.", noun="task finished")
DROP = Kind("task.drop", TaskFacts, "A task was given up.")
REOPEN = Kind("task.reopen", TaskFacts, "A finished task was opened again.")


class Revision(NamedTuple):
    """A version's place among those of all clones. It needs no clock."""

    round: int = 0  # how often the task has been reopened
    step: int = 0
    nonce: str = ""

    def __str__(self) -> str:
        return f"{self.round}.{self.step}.{self.nonce}"

    @classmethod
    def parse(cls, spelled: str) -> "Revision":
        round, step, nonce = spelled.split(".")
        return cls(int(round), int(step), nonce)

    def next(self, *, reopens: bool = False) -> "Revision":
        return Revision(self.round + 1 if reopens else self.round, self.step + 1, os.urandom(4).hex())


@dataclass(frozen=True)
class StoredTask:
    id: str
    status: str
    title: str = ERASED
    checks: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    actor: str | None = None  # with the next two: who has claimed it, or who finished it
    run: str | None = None
    worktree: str | None = None
    evidence: dict[str, int] = field(default_factory=dict)  # by check, the entry that it was done on
    revision: Revision = field(default_factory=Revision)
    edits: list[str] = field(default_factory=list)  # people's edits of its files that have been taken in
    source: str | None = None  # the mirror file that its status came from
    description: str = ""
    priority: int | None = None  # from 0, the most urgent, to 4
    imported: str = ""  # a hash of what it was made from, if it came from a file
    doubts: list[str] = field(default_factory=list)  # about its evidence. It is unverified until a person accepts them
    seq: int = 0

    @classmethod
    def of(cls, record: Record) -> "StoredTask":
        stored = cls(record.key, record.tag, seq=record.seq, **known_to(cls, record.value or {}))
        return replace(stored, revision=Revision(*stored.revision))

    def put(self, transaction: Transaction, mode: Mode = Mode.CHECKED) -> None:
        value: dict[str, Any] = {key: each for key, each in asdict(self).items() if key not in ("id", "status", "seq")}
        transaction.put(TASKS, self.id, value | {"revision": list(self.revision)}, tag=self.status, mode=mode)

    @property
    def order(self) -> tuple[int, bool, int, int, str]:
        """Of two clones' versions, the greater stands. Only a reopening undoes a finish."""
        round, step, nonce = self.revision
        return round, self.status not in UNFINISHED, step, STATUSES.index(self.status), nonce


@dataclass(frozen=True)
class Task:
    id: str
    title: str
    status: str  # open, claimed, done, unverified or dropped
    checks: list[str]
    after: list[str]
    waits_for: list[str]  # those of `after` that are not finished
    actor: str | None  # who has claimed it, or who finished it
    run: str | None
    evidence: dict[str, int]  # by check, the entry that it was done on
    source: str | None  # the mirror file that its status came from
    note: str
    seq: int
    description: str = ""
    priority: int | None = None  # from 0, the most urgent, to 4

    @property
    def line(self) -> str:
        priority = "" if self.priority is None else f"P{self.priority} "
        line = f"{self.id} [{self.status}] {priority}{one_line(self.title, 200)}"
        return f"{line} ({self.note})" if self.note else line


def reaches(starts: Iterable[str], goal: str, after: Callable[[str], Iterable[str]]) -> bool:
    """Whether `goal` is among these tasks, or among all that they come after."""
    seen, waiting = set[str](), list(starts)
    while waiting and goal not in seen:
        if (each := waiting.pop()) not in seen:
            seen.add(each)
            waiting += after(each)
    return goal in seen


class Board:
    """Reads tasks. How a claim stands depends on whether its run still lives, so that is worked out here."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store

    def stored(self, id: str) -> StoredTask | None:
        record = self._store.record(TASKS, id)
        return StoredTask.of(record) if record else None

    def resolve(self, id: str) -> str:
        """The whole id of the task whose id is this, or starts with it."""
        if self.stored(id := check_key("task's id", id, 100).strip()):
            return id
        found = list(self._store.versions(TASKS, id)) if len(id) >= _SHORTEST_PREFIX else []
        if len(found) > 1:
            raise BadInput(f"{len(found)} tasks begin with {id!r}.", hint=f"Give more of the id. {_HINT}")
        if not found:
            raise NotFound(f"There is no task {id!r}.", hint=_HINT)
        return found[0]

    def with_status(self, status: str, limit: int | None = None) -> Iterator[Task]:
        """Those that changed last come first."""
        return (self.shown(StoredTask.of(record)) for record in self._store.tagged(TASKS, status, limit))

    def unfinished(self, limit: int | None = None) -> list[Task]:
        """Claimed, then ready, then waiting, each by priority and then in the order of their last change."""
        found = [task for status in (CLAIMED, OPEN) for task in self.with_status(status, limit)]
        found.sort(key=lambda task: (_USUAL_PRIORITY if task.priority is None else task.priority, task.seq))
        return sorted(found, key=lambda task: (task.status == OPEN, bool(task.waits_for)))

    def finished(self, limit: int | None = None, *, with_dropped: bool = False) -> list[Task]:
        """The latest first."""
        statuses = (UNVERIFIED, DONE, DROPPED) if with_dropped else (UNVERIFIED, DONE)
        found = [task for status in statuses for task in self.with_status(status, limit)]
        return sorted(found, key=lambda task: -task.seq)[:limit]

    def waits_for(self, task: StoredTask) -> list[str]:
        """The unfinished tasks that it comes after. An unknown one may be on another git branch, and counts."""
        return [id for id in task.after if (other := self.stored(id)) is None or other.status in UNFINISHED]

    def claiming_run(self, task: StoredTask) -> RunState | None:
        """What has become of the run that claimed it, if that is one of this workspace."""
        run = self._session.runs.get(task.run) if task.run and not task.source else None
        return self._session.runs.state(run) if run else None

    def claimant(self, task: StoredTask) -> str:
        who = one_line(task.actor or "someone", 60)
        if task.source:
            return f"{who} in another clone"
        if task.worktree != self._store.worktree:
            who += f" in worktree {one_line(task.worktree or 'main', 60)}"
        if task.run is None:
            return who
        if task.run == self._session.runs.current:
            return "this run"
        state = self.claiming_run(task)
        return f"{who}, whose run {task.run} {state.value if state else 'is not known here'}"

    def shown(self, task: StoredTask) -> Task:
        status, waits_for = task.status, self.waits_for(task) if task.status in UNFINISHED else []
        if status == DONE and task.source:
            status, note = UNVERIFIED, "done by its mirror file, not verified here"
        elif status == UNVERIFIED and task.doubts:
            note = f"its evidence is suspect: coldboot review show {task.doubts[0]}"
        elif status == UNVERIFIED:
            note = "reported, with no check"
        elif status == DONE:
            note = ", ".join(f"{name} passed in entry {seq}" for name, seq in task.evidence.items())
        else:
            notes = [f"by {self.claimant(task)}"] if status == CLAIMED else []
            if waits_for:
                notes.append(f"waits for {', '.join(waits_for)}")
            note = "; ".join(notes)
        names = ("checks", "after", "actor", "run", "evidence", "source", "description", "priority")
        shared = {name: getattr(task, name) for name in names}
        return Task(task.id, task.title, status, waits_for=waits_for, note=note, seq=task.seq, **shared)


_Change = Callable[[Transaction, StoredTask], StoredTask]


class Tasks:
    """`ws.tasks`. They are history, so each change commits at once and no undo reverts it.

    Each method that takes an id also takes its start, and raises Refused if the change is not allowed.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._board = Board(session)

    def get(self, id: str) -> Task:
        self._session.refresh()
        return self._shown(self._board.resolve(id))

    def list(self, *, all: bool = False) -> builtins.list[Task]:
        """The unfinished, then the latest that are unverified or done. `all` lists every one, the dropped too."""
        self._session.refresh()
        return self._board.unfinished() + (
            self._board.finished(with_dropped=True) if all else self._board.finished(LATEST)
        )

    def add(self, title: str, *, checks: Iterable[str] | None = None, after: Iterable[str] = ()) -> Task:
        """Without `checks`, it needs all that the project has now. With none, it can only be reported."""
        self._session.refresh()
        names = [*defined(self._session.project)] if checks is None else self._checks(checks)
        task = StoredTask("", OPEN, _title(title), names, self._ids(after), revision=Revision().next())

        def attempt() -> str:
            with self._session.begin() as transaction:
                while transaction.get(TASKS, id := "t" + os.urandom(5).hex()):
                    pass
                _commit(transaction, ADD, replace(task, id=id))
                return id

        return self._shown(retried(attempt))

    def edit(
        self,
        id: str,
        *,
        title: str | None = None,
        checks: Iterable[str] | None = None,
        after: Iterable[str] | None = None,
    ) -> Task:
        """Replace what is given, in a task that is not finished."""
        self._session.refresh()
        words = None if title is None else _title(title)
        names = None if checks is None else self._checks(checks)
        earlier = None if after is None else self._ids(after)

        def change(transaction: Transaction, task: StoredTask) -> StoredTask:
            def after_of(other: str) -> Iterable[str]:
                record = transaction.get(TASKS, other)
                return StoredTask.of(record).after if record else ()

            _refuse_if_finished(task)
            if looping := [each for each in earlier or () if reaches([each], task.id, after_of)]:
                raise BadInput(
                    f"{task.id} cannot come after {looping[0]}: it would then wait for itself.",
                    hint="Take one of those dependencies out first.",
                )
            if names is not None and set(task.checks).intersection(defined(self._session.project)).difference(names):
                self._session.require("tasks.loosen")
            checks, after = task.checks if names is None else names, task.after if earlier is None else earlier
            return replace(task, title=words or task.title, checks=checks, after=after)

        return self._change(EDIT, id, change)

    def claim(self, id: str, *, take_over: bool = False) -> Task:
        """The claim of a run that died or ended is free. `take_over` takes any other, unless its run is working."""

        def change(transaction: Transaction, task: StoredTask) -> StoredTask:
            _refuse_if_finished(task)
            self._refuse_if_waiting(task)
            claimed = self._by_us(transaction, task, CLAIMED)
            if claimed.run and (task.status, task.run, task.actor) == (CLAIMED, claimed.run, claimed.actor):
                return claimed
            if self._is_held(task) and (not take_over or self._board.claiming_run(task) == RunState.WORKING):
                raise self._taken(task)
            return claimed

        return self._change(CLAIM, id, change)

    def release(self, id: str) -> Task:
        """Give up a claim, or clear that of a run which died or ended."""

        def change(transaction: Transaction, task: StoredTask) -> StoredTask:
            _refuse_if_finished(task)
            self._refuse_if_theirs(transaction, task)
            return opened(task)

        return self._change(RELEASE, id, change)

    def done(self, id: str) -> Task:
        """Finish a task on fresh, passing evidence. With no check, or on suspect evidence, it is `unverified`."""

        def change(transaction: Transaction, task: StoredTask) -> StoredTask:
            if task.status == DROPPED:
                _refuse_if_finished(task)
            if task.status not in UNFINISHED and not task.doubts and (task.evidence or not task.checks):
                return task
            self._refuse_if_waiting(task)
            self._refuse_if_theirs(transaction, task)
            proof = self._proof(transaction, task)
            doubts, evidence = (
                [each.doubt for each in proof if each.doubt],
                {each.name: each.seq or 0 for each in proof},
            )
            finished = self._by_us(transaction, task, DONE if proof and not doubts else UNVERIFIED)
            return replace(finished, evidence=evidence, doubts=doubts)

        return self._change(FINISH, id, change)

    def drop(self, id: str) -> Task:
        """Give a task up. Those that come after it no longer wait for it."""

        def change(transaction: Transaction, task: StoredTask) -> StoredTask:
            _refuse_if_finished(task)
            self._refuse_if_theirs(transaction, task)
            return self._by_us(transaction, task, DROPPED)

        return self._change(DROP, id, change)

    def reopen(self, id: str) -> Task:
        return self._change(REOPEN, id, lambda _, task: task if task.status in UNFINISHED else opened(task))

    def _change(self, kind: Kind[TaskFacts], id: str, change: _Change) -> Task:
        self._session.refresh()
        id = self._board.resolve(id)

        def attempt() -> None:
            with self._session.begin() as transaction:
                record = transaction.get(TASKS, id)
                assert record is not None
                task = StoredTask.of(record)
                if (changed := change(transaction, task)) != task:
                    _commit(transaction, kind, replace(changed, revision=task.revision.next(reopens=kind == REOPEN)))

        retried(attempt)
        return self._shown(id)

    def _shown(self, id: str) -> Task:
        stored = self._board.stored(id)
        assert stored is not None
        return self._board.shown(stored)

    def _checks(self, names: Iterable[str]) -> builtins.list[str]:
        return [chosen(self._session.project, name)[0].name for name in _names("checks", names)]

    def _ids(self, ids: Iterable[str]) -> builtins.list[str]:
        return list(dict.fromkeys(map(self._board.resolve, _names("after", ids))))

    def _by_us(self, transaction: Transaction, task: StoredTask, status: str) -> StoredTask:
        author, worktree = transaction.author, self._session.store.worktree
        return replace(task, status=status, actor=author.actor, run=author.run, worktree=worktree, source=None)

    def _is_held(self, task: StoredTask) -> bool:
        if task.status != CLAIMED:
            return False
        state = self._board.claiming_run(task)
        return not (state and state.is_over)

    def _refuse_if_theirs(self, transaction: Transaction, task: StoredTask) -> None:
        """An agent's shell is in no run and has the user's name, so it cannot be told from the agent's own run."""
        author = transaction.author
        is_here = not task.source and task.worktree == self._session.store.worktree
        could_be_ours = bool(author.run) != bool(task.run) or (author.run, author.actor) == (task.run, task.actor)
        if self._is_held(task) and not (is_here and could_be_ours):
            raise self._taken(task)

    def _taken(self, task: StoredTask) -> Refused:
        hint = f"If that is you, go on with it. If they have gone, run `coldboot task claim {task.id} --take-over`."
        if self._board.claiming_run(task) == RunState.WORKING:
            hint = "Pick another from `coldboot task list`."
        return Refused(f"Task {task.id} is claimed by {self._board.claimant(task)}.", hint=hint)

    def _refuse_if_waiting(self, task: StoredTask) -> None:
        if waits_for := self._board.waits_for(task):
            raise Refused(
                f"Task {task.id} waits for {', '.join(waits_for)}.",
                hint=f"Finish that first, or change what it comes after with `coldboot task edit {task.id}`.",
            )

    def _proof(self, transaction: Transaction, task: StoredTask) -> builtins.list[CheckStatus]:
        """How each of its checks stands. Raises Refused if one has not passed."""
        inspection = Inspection(self._session)
        for name in task.checks:
            key = key_of(self._session.store, self._session.branch, name)
            transaction.get(EVIDENCE, key)  # it could fail meanwhile
            if name not in inspection.checks:
                raise Refused(
                    f"Task {task.id} needs the check {name}, which the config no longer has.",
                    hint=f"Put it back, or run `coldboot task edit {task.id} --check NAME`.",
                )
        statuses = [inspection.check_status(name) for name in task.checks]
        if owed := [each for each in statuses if each.status not in (PASSING, SUSPECT)]:
            raise Refused(
                f"Task {task.id} has no fresh, passing evidence. {'; '.join(each.line for each in owed)}.",
                hint=f"Run `{check_command([each.name for each in owed])}`, fix what fails, then try again.",
            )
        return statuses


def _commit(transaction: Transaction, kind: Kind[TaskFacts], task: StoredTask) -> None:
    task.put(transaction)
    transaction.commit(kind, f"{task.id} is {task.status}: {one_line(task.title, 80)}", TaskFacts(task=task.id))


def resting_on(transaction: Transaction, doubt: str) -> list[StoredTask]:
    """The tasks that were finished on this suspect evidence."""
    found = (each for each in transaction.store.tagged(TASKS, UNVERIFIED) if doubt in StoredTask.of(each).doubts)
    return [StoredTask.of(transaction.get(TASKS, each.key) or each) for each in found]


def opened(task: StoredTask) -> StoredTask:
    return replace(task, status=OPEN, actor=None, run=None, worktree=None, evidence={}, source=None, doubts=[])


def _refuse_if_finished(task: StoredTask) -> None:
    if task.status not in UNFINISHED:
        raise Refused(f"Task {task.id} is {task.status}.", hint=f"To work on it, run `coldboot task reopen {task.id}`.")


def _title(title: object) -> str:
    if not isinstance(title, str) or not title.strip() or len(title) > MAX_TITLE:
        raise BadInput(f"A task's title is text of 1 to {MAX_TITLE:,} characters.", hint="Put the details in a note.")
    cleaned, kinds = secrets.redact(storable(title))
    if kinds:
        warnings.warn(f"The title was redacted, since it held: {', '.join(kinds)}.", SecretWarning, stacklevel=3)
    return " ".join(cleaned.split())


def _names(what: str, given: object) -> list[str]:
    names = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else None
    if names is None or len(names) > MAX_LINKS or not all(isinstance(each, str) for each in names):
        raise BadInput(f"{what} is not a list of up to {MAX_LINKS} names.", hint="Give each as text.")
    return list(dict.fromkeys(names))
