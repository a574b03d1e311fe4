"""Runs that ended without a handoff. Each stays unfinished until its work is finished, or it is dismissed.

The first boot that finds such a run notes the files that it left, since later changes are not that run's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from coldboot.base import git
from coldboot.base.errors import Error
from coldboot.base.system import ospath
from coldboot.base.text import storable
from coldboot.clients import heartbeat
from coldboot.files import kinds as file_kinds
from coldboot.project import turns
from coldboot.project.changes import BOOT, HANDOFF, Inspection, TreeFacts
from coldboot.store import location
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import JOBS, RUNS, Record, Space
from coldboot.store.runs import CLOSED, DIED, OPEN, Run, RunState, is_conversation
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, Transaction

UNFINISHED = Space("run.unfinished", history=True, kept=True)  # by run
NOTED, FINISHED, DISMISSED = "noted", "finished", "dismissed"
PASSED_BY = (
    "passed"  # a later run was told of it and did other work. Boots drop it, but a person has yet to see a death
)
IDLE, PAUSED, INTERRUPTED = "idle", "paused", "interrupted"
HOW_TO_DISMISS = "Once a run's work is done or no longer wanted: coldboot runs dismiss ID"
_FATES = {RunState.IDLE: IDLE, RunState.PAUSED: PAUSED, RunState.DIED: DIED, RunState.ENDED: INTERRUPTED}
_TALK = ("run.start", "run.reopen", BOOT, turns.PROMPT, turns.STOP, turns.END, "guard.", "check")  # how kinds begin
_LOOK_BACK, _MOST_NOTED = 20, 50


class DismissFacts(Facts):
    runs: Sequence[str]


DISMISS = Kind("run.dismiss", DismissFacts, "Unfinished runs were dismissed.", work="bookkeeping")


@dataclass(frozen=True)
class Leftover:
    """What a run left behind."""

    run: Run
    fate: str  # died, paused, idle, or interrupted: its conversation was ended in the middle of a turn
    files: list[str]  # those that it changed
    uncommitted: list[str]  # of those, the ones that still wait for a commit
    is_here: bool  # whether it worked in this folder. If not, its files are not known
    noted_in: int | None  # the boot that first told of it as it is now


def ending(fate: str) -> str:
    """A fate, as the words that follow a run's name."""
    return {DIED: "died", INTERRUPTED: "was interrupted in mid-turn"}.get(fate, f"is {fate}, with no handoff")


def deaths(session: Session) -> dict[str, int]:
    """The runs that died, and whose work nobody has finished or dismissed. Each has the entry that last changed it.

    A job's run is left out, since the job tells of it. Of the runs on record as dead, it reads only the index.
    """
    killed = {run.id: run.seq for run in session.runs.killed()}  # first, since it takes a connection of its own
    with session.store.snapshot() as snapshot:
        died = killed | {each.key: each.seq for each in snapshot.tagged_versions(RUNS, DIED)}
        tags = (FINISHED, DISMISSED) if died else ()
        settled = {each.key: each.seq for tag in tags for each in snapshot.tagged_versions(UNFINISHED, tag)}
        return {run: seq for run, seq in died.items() if settled.get(run, 0) < seq and not snapshot.version(JOBS, run)}


class UnfinishedRuns:
    """The unfinished runs of this worktree, at one moment."""

    def __init__(self, inspection: Inspection, *, most: int | None = _MOST_NOTED) -> None:
        self._inspection, self._most = inspection, most
        self._session = inspection.session
        self._store = inspection.session.store
        self._news: dict[str, tuple[str, dict[str, Any]]] = {}  # by run: the tag and the value to note
        others = (run for run in self._candidates().values() if run.id != self._session.runs.current)
        found = filter(None, map(self._left_by, others))
        self.runs = sorted(found, key=lambda left: (not left.uncommitted, -left.run.began_after))  # weightiest first

    def note(self, transaction: Transaction) -> None:
        """Have a boot keep what this has found."""
        transaction.conflict_if_appended(DISMISS)
        for run, (tag, value) in self._news.items():
            transaction.put(UNFINISHED, run, value, tag=tag, mode=Mode.BLIND)

    def note_interrupted(self, transaction: Transaction, run: str) -> None:
        """Keep a run unfinished although it is being closed, if it leaves files uncommitted."""
        value = self._seen_now(run, is_here=True) | {"interrupted": True}
        if value["uncommitted"]:
            transaction.put(UNFINISHED, run, value, tag=NOTED, mode=Mode.BLIND)

    def settle(self, transaction: Transaction, run: str, how: str) -> None:
        """Mark a run as FINISHED, PASSED_BY or DISMISSED. If it goes on after all, it can become unfinished again."""
        transaction.put(UNFINISHED, run, {"active": self._active(run)}, tag=how, mode=Mode.BLIND)

    def _candidates(self) -> dict[str, Run]:
        """The runs that are noted, and those that no boot has yet had the chance to note."""
        store, registry = self._store, self._session.runs
        changers = {
            entry.run
            for entry in store.rows(turns.FIRST_CHANGE, newest_first=True, limit=_LOOK_BACK)
            if entry.run and store.is_from_here(entry.seq)
        }
        noted = [record.key for record in store.tagged(UNFINISHED, NOTED, self._most)]
        found = {run.id: run for run in map(registry.get, noted) if run and self._belongs_here(run)}
        recent = [run for status in (DIED, OPEN) for run in registry.with_status(status, _LOOK_BACK)]
        recent += [run for run in map(registry.get, changers) if run and run.status != CLOSED]
        seen_until = self._seen_until() if recent else 0
        return found | {run.id: run for run in recent if self._last_entry(run) > seen_until}

    def _seen_until(self) -> int:
        """The last boot of the last run that handed off here."""
        store = self._store
        for entry in store.rows(HANDOFF, newest_first=True, limit=_LOOK_BACK):
            if entry.run and store.is_from_here(entry.seq) and not store.facts(entry.seq, TreeFacts).reconstructed:
                boot = next(store.rows(BOOT, run=entry.run, newest_first=True, limit=1), None)
                return boot.seq if boot else 0
        return 0

    def _last_entry(self, run: Run) -> int:
        """A change of files gets its entry some time after it was made, so that is no sign of life."""
        rows = self._store.rows(run=run.id, newest_first=True)
        return max(run.seq, next((row.seq for row in rows if row.kind != file_kinds.CHANGE), 0))

    def _first_changes(self, run: Run) -> list[int]:
        """A conversation has one in each worktree that it changed."""
        return [entry.seq for entry in self._store.rows(turns.FIRST_CHANGE, run=run.id)]

    def _belongs_here(self, run: Run) -> bool:
        return any(map(self._store.is_from_here, [run.seq, *self._first_changes(run)]))

    def _left_by(self, run: Run) -> Leftover | None:
        """None if the run is not unfinished. What a boot should note of it goes into `_news`."""
        record = self._store.record(UNFINISHED, run.id)
        is_here = any(map(self._store.is_from_this_folder, self._first_changes(run) or [run.seq]))
        current = record if record and self._is_current(record, run, is_here) else None
        if current and current.tag != NOTED:
            return None
        if run.status == CLOSED and not (current and current.value.get("interrupted")):
            self._news[run.id] = FINISHED, {}
            return None
        fate = _FATES.get(self._session.runs.state(run))
        if fate is None:  # it is at work, and may end without another entry
            if not (record and record.tag == NOTED):
                self._news[run.id] = NOTED, {}
            return None
        if fate == IDLE and self._only_talked(run):
            if record and record.tag == NOTED:
                self._news[run.id] = FINISHED, {}
            return None
        if current is None:
            seen = self._seen_now(run.id, is_here=is_here)
            self._news[run.id] = NOTED, seen
            return Leftover(run, fate, seen["files"], seen["uncommitted"], is_here, None)
        waiting = current.value["uncommitted"]
        if waiting and is_here and not (waiting := self._still_uncommitted(waiting, run)):
            self._news[run.id] = FINISHED, {"active": self._active(run.id)}
            return None
        return Leftover(run, fate, current.value["files"], waiting, is_here, current.seq)

    def _only_talked(self, run: Run) -> bool:
        """Whether it is a conversation that has changed nothing, and owes no answer."""
        entries = self._store.rows(run=run.id)
        if not is_conversation(run.id) or not all(entry.kind.startswith(_TALK) for entry in entries):
            return False
        return turns.has_answered(self._store, run.id) or not self._store.last(turns.PROMPT, run=run.id)

    def _is_current(self, record: Record, run: Run, is_here: bool) -> bool:
        """Whether the run has done nothing since, and the note says all that can be seen from here."""
        if not record.value or self._last_entry(run) > record.seq:
            return False
        if not is_here:
            return True
        is_complete = record.tag != NOTED or record.value["is_here"]
        return bool(is_complete and self._active(run.id) <= record.value["active"])

    def _active(self, run: str) -> int:
        """When its hooks last saw it change something."""
        return heartbeat.last_change(ospath.slashed(location.state_of(self._session.project)), run)

    def _seen_now(self, run: str, *, is_here: bool) -> dict[str, Any]:
        active = self._active(run)  # first, so that a change made meanwhile is noticed
        files = (self._inspection.files_of(run) or []) if is_here else []
        uncommitted = list(self._uncommitted(files)) if files else []
        return {"files": files, "uncommitted": uncommitted, "is_here": is_here, "active": active}

    def _uncommitted(self, files: list[str]) -> Iterator[str]:
        """Those of the files that wait for a commit. Outside git, all of them do."""
        tree = self._inspection.tree
        loose = set(map(storable, tree.uncommitted))
        return (name for name in files if name in loose or not tree.git)

    def _still_uncommitted(self, files: list[str], run: Run) -> list[str]:
        """As `_uncommitted`, but files that may have gone into a stash still count."""
        try:
            if waiting := list(self._uncommitted(files)):
                return waiting
        except Error:
            return files
        stashed = git.run(self._session.project, "log", "-1", "--no-show-signature", "--format=%ct", "refs/stash", "--")
        began = self._store.entry(run.began_after + 1).at.timestamp()
        return files if stashed.ok and int(stashed.out or 0) >= int(began) else []
