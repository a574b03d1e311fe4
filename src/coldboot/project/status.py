"""`ws.status`: where the project stands, from git and the journal. It runs no check, and claims nothing unseen."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TypeVar

from coldboot.base import git
from coldboot.base.errors import Error
from coldboot.base.system import ospath
from coldboot.base.text import ago, counted, one_line, some, storable
from coldboot.clients import heartbeat
from coldboot.effects.continuity import Continuity
from coldboot.effects.model import UNKNOWN
from coldboot.effects.register import Register
from coldboot.files import settings as file_settings
from coldboot.files.coverage import Coverage, coverage
from coldboot.files.participant import FileRecord
from coldboot.guards import precommit, review
from coldboot.guards.guards import Guards
from coldboot.jobs.overview import Overview, overview
from coldboot.project import claims, stop, tasks, unpushed
from coldboot.project.changes import HANDOFF, Inspection, TreeFacts
from coldboot.project.checks import CHECK, PASSING, SUSPECT, CheckStatus, check_command
from coldboot.project.inbox_item import InboxItem
from coldboot.project.reviews import ReviewItem, Reviews
from coldboot.project.tasks import Board, Task
from coldboot.project.unfinished import UNFINISHED, UnfinishedRuns, deaths, ending
from coldboot.store import location, runs
from coldboot.store.model import JOBS
from coldboot.store.session import Session

MOST_TASKS, _MOST_FINISHED, _MOST_RUNS, _MOST_ITEMS, _LOOK_BACK = 100, 5, 3, 100, 20
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class UnfinishedRun:
    id: str
    actor: str
    status: str  # died, paused, interrupted or idle; a client that was killed leaves its run idle
    tasks: list[str]  # those that it has claimed
    files: list[str]  # those that have changed since it began

    @property
    def line(self) -> str:
        return f"Run {self.id} ({one_line(self.actor, 60)}) {ending(self.status)}.{self.leavings}"

    @property
    def leavings(self) -> str:
        claimed = f" It has claimed {some(self.tasks)}." if self.tasks else ""
        return f"{claimed} Changed since it began: {some(self.files, 12)}." if self.files else claimed


@dataclass(frozen=True)
class GuardHealth:
    rules: int  # the project's own
    hooks: dict[str, datetime | None]  # each client that they are installed for, and when they were last heard from
    pre_commit: bool
    warnings: list[str]


@dataclass(frozen=True)
class Status:
    git_branch: str | None
    commit: str | None
    changes: list[str]  # the files that are not committed, the mirror's aside
    checks: list[CheckStatus]
    unverified: list[str]  # the checks that a run stopped without, and that have not passed since
    tasks: list[Task]  # the unfinished, then the latest that were finished
    ledger: list[str] = field(default_factory=list, kw_only=True)  # what it needs a person for
    effects_in_doubt: list[str]
    runs: list[UnfinishedRun]
    fleet: Overview
    guards: GuardHealth
    files: Coverage = field(default_factory=Coverage, kw_only=True)  # what the record of files covers
    reviews: list[ReviewItem] = field(default_factory=list, kw_only=True)  # what waits for a person
    overrides: list[review.Granted] = field(default_factory=list, kw_only=True)  # the latest
    unwitnessed: list[str] = field(default_factory=list, kw_only=True)  # claims that no command bears out
    unpushed: list[str] = field(default_factory=list, kw_only=True)  # what a write-back has yet to get to the remote
    inbox: list[InboxItem] = field(default_factory=list, kw_only=True)  # all that needs a person
    problems: list[str]  # what could not be read
    text: str


class StatusParts:
    """The parts of the status. One that cannot be read is empty, and is named in `problems`."""

    def __init__(self, inspection: Inspection) -> None:
        self._inspection = inspection
        self._session = inspection.session
        self._store = inspection.session.store
        self._board = Board(inspection.session)
        self.problems: dict[str, None] = {}

    def _or(self, empty: _Answer, read: Callable[[], _Answer]) -> _Answer:
        try:
            return read()
        except Error as error:
            self.problems[one_line(f"{error} {error.hint}", 600)] = None
            return empty

    # The work tree

    @cached_property
    def head(self) -> tuple[str | None, str | None]:
        survey = self._or(None, lambda: self._inspection.tree.git)
        return (survey.branch and storable(survey.branch), survey.commit) if survey else (None, None)

    @cached_property
    def changes(self) -> list[str]:
        return list(map(storable, self._inspection.tree.uncommitted)) if any(self.head) else []

    def tree_line(self, most: int) -> str | None:
        branch, commit = self.head
        if not (branch or commit):
            return None
        place = f"On {one_line(branch)}" if branch else "Detached"
        place += f" at {commit[:10]}" if commit else ", with no commit yet"
        if unfinished := git.unfinished(self._session.project):
            place += f", in the middle of a {unfinished}"
        if not self.changes:
            return f"{place}. Nothing is uncommitted."
        return f"{place}. {counted(len(self.changes), 'file')} uncommitted: {some(self.changes, most)}."

    @cached_property
    def unpushed(self) -> list[str]:
        return self._or([], lambda: list(unpushed.lines(self._session.project))) if any(self.head) else []

    @cached_property
    def files(self) -> Coverage:
        def read() -> Coverage:
            if fault := file_settings.read(self._session.project)[1]:
                raise fault
            with FileRecord.of(self._session).recorder() as recorder:
                return coverage(recorder)

        return self._or(Coverage(), read)

    # Checks

    @cached_property
    def checks(self) -> list[CheckStatus]:
        self._or(None, lambda: stop.settings(self._session.project))
        return self._or([], lambda: [self._inspection.check_status(name) for name in self._inspection.checks])

    @cached_property
    def unverified(self) -> list[str]:
        owed = {each.name for each in self.checks if each.status not in (PASSING, SUSPECT)}
        found: set[str] = set()
        for kind in (stop.UNVERIFIED, HANDOFF) if owed else ():
            for seq in self._recent(kind):
                left = self._store.facts(seq, TreeFacts).left
                if left and (names := owed.intersection(left["unverified"]) - found):
                    found |= names - self._passed_since(seq)
        return sorted(found)

    def _passed_since(self, seq: int) -> set[str]:
        later = (self._store.facts(each, CHECK.facts) for each in self._recent(CHECK, seq, 200))
        return {facts.name for facts in later if facts.ok}

    def _recent(self, kind: str, after: int = 0, limit: int = _LOOK_BACK) -> Iterator[int]:
        rows = self._store.rows(kind, after=after, newest_first=True, limit=limit)
        return (row.seq for row in rows if self._store.is_from_here(row.seq))

    def check_lines(self) -> list[str]:
        lines = [f"- {each.line}" for each in self.checks]
        if self.unverified:
            lines.append(f"A run stopped with unverified work. To verify it: {check_command(self.unverified)}")
        return lines

    @cached_property
    def unwitnessed(self) -> list[str]:
        return list(claims.standing(self._store))

    @cached_property
    def reviews(self) -> list[ReviewItem]:
        return Reviews(self._session).list()

    # Tasks

    @cached_property
    def tasks(self) -> list[Task]:
        return self._board.unfinished(MOST_TASKS) + self._board.finished(_MOST_FINISHED)

    @property
    def has_more_tasks(self) -> bool:
        return any(sum(task.status == status for task in self.tasks) == MOST_TASKS for status in tasks.UNFINISHED)

    # Runs

    @cached_property
    def unfinished(self) -> UnfinishedRuns:
        return UnfinishedRuns(self._inspection)

    @cached_property
    def runs(self) -> list[UnfinishedRun]:
        """The latest few that died, or left tasks or files."""
        return [run for _, run in self._leaving_something(self.unfinished)][:_MOST_RUNS]

    @cached_property
    def open_ends(self) -> dict[str, tuple[int, Callable[[], UnfinishedRun]]]:
        """All such runs. Each has the entry that last changed it, and a function that reads the rest."""
        found = self._leaving_something(UnfinishedRuns(self._inspection, most=None))
        read = {run.id: (seq, partial(replace, run)) for seq, run in found if not self._store.version(JOBS, run.id)}
        return read | {
            id: (seq, partial(self._dead, id)) for id, seq in deaths(self._session).items() if id not in read
        }

    def _leaving_something(self, unfinished: UnfinishedRuns) -> Iterator[tuple[int, UnfinishedRun]]:
        for left in unfinished.runs:
            if (claimed := self._claimed_by(left.run.id)) or left.files or left.fate == runs.DIED:
                yield left.run.seq, UnfinishedRun(left.run.id, left.run.actor, left.fate, claimed, left.files)

    def _dead(self, id: str) -> UnfinishedRun:
        run, noted = self._session.runs.get(id), self._store.record(UNFINISHED, id)
        files = (noted.value or {}).get("files", []) if noted else []
        return UnfinishedRun(id, run.actor if run else "", runs.DIED, self._claimed_by(id), files)

    def _claimed_by(self, run: str) -> list[str]:
        return [task.id for task in self.tasks if task.status == tasks.CLAIMED and task.run == run]

    # Guards

    @cached_property
    def guard_warnings(self) -> list[str]:
        project = self._session.project
        found = [
            *heartbeat.warnings(ospath.slashed(project), ospath.slashed(location.state_of(project))),
            Guards(self._session).problem(),
        ]
        return [one_line(each, 600) for each in found if each]

    def guards(self) -> GuardHealth:
        project = self._session.project
        pulses = [
            each
            for each in heartbeat.read(ospath.slashed(project), ospath.slashed(location.state_of(project)))
            if each.installed
        ]
        hooks = {each.client: datetime.fromtimestamp(each.heard, UTC) if each.heard else None for each in pulses}
        rules = sum(not each.built_in for each in Guards(self._session).list())
        return GuardHealth(rules, hooks, precommit.is_installed(project), self.guard_warnings)


def status(session: Session, inbox_of: Callable[[StatusParts], list[InboxItem]]) -> Status:
    skipped = session.refresh()
    parts = StatusParts(Inspection(session))
    in_doubt, guards = [effect.key for effect in Register(session).find(UNKNOWN, None)], parts.guards()
    fleet, ledger = overview(session.store), Continuity(session).warnings()
    more_tasks = ["- There are more: coldboot task list"] if parts.has_more_tasks else []
    overrides = review.granted(session.store, _LOOK_BACK + 1)
    more_overrides = ["- There are more: coldboot log --kind guard.override"] if overrides[_LOOK_BACK:] else []
    files, inbox = parts.files, inbox_of(parts)
    more_items = [f"- And {len(inbox) - _MOST_ITEMS:,} more: coldboot inbox"] if inbox[_MOST_ITEMS:] else []
    sections = {
        f"Needs a person ({len(inbox):,}):": [*(f"- {each.line}" for each in inbox[:_MOST_ITEMS]), *more_items],
        "Changes:": [parts.tree_line(20) or ("Unknown." if parts.problems else "This project is not in git.")],
        "Recorded files:": [f"- {line}" for line in files.lines],
        "Checks:": parts.check_lines() or ["Unknown." if parts.problems else "None is configured."],
        "Tasks:": [*(f"- {task.line}" for task in parts.tasks), *more_tasks],
        "Routines and jobs:": fleet.lines(),
        "Guards:": _guard_lines(guards, in_git=any(parts.head)),
        "Overrides:": [*(f"- {each.line}" for each in overrides[:_LOOK_BACK]), *more_overrides],
    }
    problems = [*parts.problems, *skipped]
    told = {*guards.warnings, *(each.cause for each in inbox)}
    sections["Could not be read:"] = [f"- {each}" for each in problems[:_LOOK_BACK] if each not in told]
    text = "\n\n".join("\n".join([heading, *lines]) for heading, lines in sections.items() if lines)
    return Status(
        *parts.head,
        changes=parts.changes,
        checks=parts.checks,
        unverified=parts.unverified,
        tasks=parts.tasks,
        ledger=ledger,
        effects_in_doubt=in_doubt,
        runs=[read() for _, read in parts.open_ends.values()],
        fleet=fleet,
        guards=guards,
        files=parts.files,
        reviews=parts.reviews,
        overrides=overrides[:_LOOK_BACK],
        unwitnessed=parts.unwitnessed,
        unpushed=parts.unpushed,
        inbox=inbox,
        problems=problems,
        text=text,
    )


def _guard_lines(health: GuardHealth, *, in_git: bool) -> list[str]:
    lines = [f"{counted(health.rules, 'rule')} of the project's own, and the built-in ones."]
    silences = {client: max(0, time.time() - at.timestamp()) for client, at in health.hooks.items() if at}
    lines += [f"Hooks for {client} were last heard from {ago(seconds)}." for client, seconds in silences.items()]
    if not health.hooks:
        lines.append("No client's hooks are installed. To install them: coldboot install CLIENT")
    if in_git:
        lines.append(f"git's pre-commit hook is {'' if health.pre_commit else 'not '}installed.")
    return [f"- {line}" for line in lines]
