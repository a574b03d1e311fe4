"""`ws.runs`: listing, showing, comparing and dismissing runs, those of other clones included."""

import builtins
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING

from coldboot.base.errors import NotFound, Refused
from coldboot.base.text import some
from coldboot.context import handoff, work
from coldboot.context.handoff import HANDOFF, StoredHandoff
from coldboot.context.work import BOOT
from coldboot.effects.ledger import StoreLedger
from coldboot.project import turns, unfinished
from coldboot.project.changes import Inspection
from coldboot.store.model import check_count, check_key
from coldboot.store.runs import CLOSED, DIED, OPEN, RUN_START, Run, RunState, is_conversation
from coldboot.store.session import Session
from coldboot.store.transaction import retried

if TYPE_CHECKING:
    from coldboot.runtime.inspection.diff import Diff

_STATUSES = {RunState.IDLE: "idle", RunState.WORKING: "working", RunState.PAUSED: "paused", RunState.DIED: DIED}
_EVERY = 1 << 62
_LATEST_BOOTS = 20


@dataclass(frozen=True)
class RunSummary:
    id: str
    actor: str
    status: str  # working, idle, paused, died or closed
    job: str | None
    began: datetime | None  # None if only its handoff is known, as for a run in another clone
    ended: datetime | None


@dataclass(frozen=True)
class RunDetail(RunSummary):
    claim: str | None  # the agent's own words
    witnessed: str
    reconstructed: bool
    source: str | None  # the mirror file that its handoff came from
    branch: str | None = None
    boot: int | None = None  # the entry that holds its last page; the rest describes that boot
    tokens: int | None = None
    commit: str | None = None
    files: dict[str, str] = field(default_factory=dict)  # each with its SHA-256
    skipped: list[str] = field(default_factory=list)  # mirror files


@dataclass(frozen=True)
class Comparison:
    a: RunDetail
    b: RunDetail
    files: dict[str, str] | None  # those that booted differently: added, removed or changed; None if unknown
    state: "Diff | None"  # from the end of a to the end of b; None unless both ran here


class RunLog:
    def __init__(self, session: Session, ledger: StoreLedger) -> None:
        self._session = session
        self._store = session.store
        self._runs = session.runs
        self._ledger = ledger

    def list(self, *, limit: int | None = None) -> builtins.list[RunSummary]:
        """The runs that ended or began last come first."""
        most = _EVERY if limit is None else check_count("limit", limit)
        self._session.refresh()
        handoffs = {each.name: each for each in reversed([*handoff.newest(self._store, most)])}
        local = {run.id: run for status in (OPEN, DIED, CLOSED) for run in self._runs.with_status(status, most)}
        found = [
            self._summary(name, local.get(name) or self._runs.get(name), handoffs.get(name))
            for name in local | handoffs
        ]
        return sorted(found, key=lambda each: (each.ended or each.began, each.id), reverse=True)[:most]

    def began(self, *, before: int | None, limit: int) -> dict[int, RunSummary]:
        """This workspace's own runs, each by the entry that began it, the newest first."""
        starts = self._store.rows(RUN_START, before=before, newest_first=True, limit=limit)
        runs = {start.seq: self._runs.get(start.run or "") for start in starts}
        return {seq: self._summary(run.id, run, None) for seq, run in runs.items() if run}

    def show(self, id: str | None = None) -> RunDetail:
        """One run with its handoff and what it booted with. Without an id: this run, or else the actor's latest."""
        self._session.refresh()
        name = self._own() if id is None else check_key("run id", id).removeprefix("run:")
        run, stored = self._runs.get(name), self._handoff_of(name)
        if run is None and stored is None:
            raise NotFound(f"There is no run {name!r}.", hint="`coldboot runs list` shows the runs.")
        if run and run.status == OPEN:  # taken over since that handoff was reconstructed
            stored = None
        said = stored if stored and stored.text else turns.last_claim(self._session, name)
        detail = RunDetail(
            **vars(self._summary(name, run, stored)),
            claim=said.text if said else None,
            witnessed=stored.witnessed if stored else self._so_far(name),
            reconstructed=bool(stored and stored.reconstructed),
            source=stored.source if stored else None,
            branch=run.branch if run else None,
        )
        if boot := self._store.last(BOOT, run=name):
            facts, skipped = boot.facts, self._store.content(boot.seq, "skipped") or []
            return replace(
                detail,
                boot=boot.seq,
                tokens=facts.tokens,
                commit=facts.commit,
                files=dict(facts.files),
                skipped=skipped,
            )
        return detail

    def compare(self, a: str, b: str) -> Comparison:
        """What two runs were given, what each did, and how the state that they left differs."""
        first, second = self.show(a), self.show(b)
        files = {
            name: "added" if name not in first.files else "removed" if name not in second.files else "changed"
            for name in first.files | second.files
            if first.files.get(name) != second.files.get(name)
        }
        from coldboot.runtime.inspection import diff

        state = diff.diff(self._store, f"run:{first.id}", f"run:{second.id}") if first.began and second.began else None
        return Comparison(first, second, files if first.boot and second.boot else None, state)

    def dismiss(self, id: str | None = None) -> builtins.list[str]:
        """Stop telling of an unfinished run, or without an id of all of this worktree's. Returns their ids.

        Its entries, files, tasks and effects stay as they are. If the run goes on, it can become unfinished again.
        """
        self._session.require("runs.dismiss")
        handoff.reconstruct(self._session, self._ledger)  # or a later boot would bring the news again
        found = unfinished.UnfinishedRuns(Inspection(self._session), most=None)
        dead = [name for name, seq in unfinished.deaths(self._session).items() if self._store.is_from_here(seq)]
        names = list(dict.fromkeys([*(left.run.id for left in found.runs), *dead]))
        if id is not None:
            run = self.show(id)
            if run.id not in names and (run.status in (CLOSED, "working") or run.id == self._runs.current):
                state = "closed" if run.status == CLOSED else "still at work"
                raise Refused(
                    f"Run {run.id} is {state}, so there is nothing to dismiss.",
                    hint="`coldboot status` shows the unfinished runs.",
                )
            names = [run.id]

        def attempt() -> None:
            with self._session.begin() as transaction:
                for name in names:
                    found.settle(transaction, name, unfinished.DISMISSED)
                transaction.commit(unfinished.DISMISS, f"dismissed {some(names)}", unfinished.DismissFacts(runs=names))

        if names:
            retried(attempt)
        return names

    def _own(self) -> str:
        boots = self._store.rows(BOOT, actor=self._runs.actor, newest_first=True, limit=_LATEST_BOOTS)
        last = max(boots, key=lambda each: (self._store.is_from_this_folder(each.seq), each.seq), default=None)
        if name := self._runs.current or (last and last.run):
            return name
        raise NotFound(f"{self._runs.actor} has had no run here.", hint="`coldboot runs list` shows the runs.")

    def _handoff_of(self, name: str) -> StoredHandoff | None:
        run = self._runs.get(name)
        if run is None:
            return next(handoff.newest(self._store, _EVERY, of=name), None)
        # Another run reconstructs a dead one's handoff, and a conversation may go on after its own.
        own = self._store.last(HANDOFF, run=name)
        return handoff.written_in(self._store, run.seq) or (handoff.written_in(self._store, own.seq) if own else None)

    def _so_far(self, name: str) -> str:
        inspection, run = Inspection(self._session), self._runs.get(name)
        is_live = (
            run is not None and run.status == OPEN and is_conversation(name) and not inspection.starts_afresh(name)
        )
        files = inspection.files_of(name) if is_live else None
        return work.witness(self._store, self._ledger.register, work.of_run(self._store, name), files=files)

    def _summary(self, name: str, run: Run | None, stored: StoredHandoff | None) -> RunSummary:
        if run is None:
            assert stored is not None
            status = DIED if stored.reconstructed else CLOSED
            return RunSummary(name, stored.actor, status, stored.job or None, None, stored.at)
        began, job = next(self._store.entries(run=name, limit=1)).at, work.job_of(self._session, name) or None
        if run.status == OPEN:
            return RunSummary(name, run.actor, _STATUSES[self._runs.state(run)], job, began, None)
        last = self._store.last(run=name)
        return RunSummary(name, run.actor, run.status, job, began, last.at if last else None)
