"""`Workspace`. Each method hands its work to one room, which it imports on first use to keep opening quick."""

import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, cast

from coldboot.base.disk import AnyPath, absolute
from coldboot.effects.model import Effect
from coldboot.files.participant import FileRecord
from coldboot.store import blocks, branches, cells, erasure, location
from coldboot.store.journal import Journal
from coldboot.store.kv import KeyValues
from coldboot.store.model import check_key
from coldboot.store.session import Session
from coldboot.store.verify import Progress
from coldboot.workspace import memory
from coldboot.workspace.internals import Internals, internals
from coldboot.workspace.wiring import assemble, runtime_for

if TYPE_CHECKING:
    from coldboot.context.boot import Boot
    from coldboot.context.handoff import Handoff
    from coldboot.context.placement import Placed
    from coldboot.context.runs import RunLog
    from coldboot.context.skills import Skills
    from coldboot.context.soul import Soul
    from coldboot.context.why import Why
    from coldboot.context.window import Window
    from coldboot.context.window.edit import Summarise
    from coldboot.effects.once import Effects
    from coldboot.files.files import Files
    from coldboot.guards.guards import Guards
    from coldboot.inbox.inbox import Inbox
    from coldboot.jobs.jobs import Jobs
    from coldboot.memory.conversations.conversations import Conversations
    from coldboot.memory.ingest import Ingested
    from coldboot.memory.notes import Notes
    from coldboot.memory.records import Records
    from coldboot.memory.rules.book import Rules
    from coldboot.mirror.init import Setup
    from coldboot.project.checks import Checked
    from coldboot.project.habits import Habits
    from coldboot.project.reviews import Reviews
    from coldboot.project.status import Status
    from coldboot.project.tasks import Tasks
    from coldboot.runtime.host.cell_entries import Cell
    from coldboot.runtime.host.runtime import Runtime
    from coldboot.runtime.host.variables import Variable, Variables
    from coldboot.runtime.inspection.diff import Diff
    from coldboot.runtime.inspection.replay import Replay
    from coldboot.seals.seals import Seals
    from coldboot.store.archive import ExportHeader
    from coldboot.workspace import aio_types
    from coldboot.workspace.tenants import Tenants

_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Rewind:
    """Entry `seq` undid entry `target`, or restored the state after it."""

    seq: int
    target: int
    names: list[str]
    effects: list[Effect]  # dispatched by the work that was rewound; they stand
    files: list[str] = field(default_factory=list)  # that an undone cell had written, and that went back with it
    files_kept: dict[str, str] = field(default_factory=dict)  # those of them that did not, and why


@dataclass(frozen=True)
class Merge:
    """What a merge took from the other branch."""

    seq: int | None  # None if there was nothing to merge
    names: list[str]
    conflicts: list[str]  # the names that `prefer` settled


class Workspace:
    """One branch of a project's durable state. Get one from `coldboot.open`. Safe to share between threads."""

    def __init__(self, inner: Internals) -> None:
        self._internals = inner
        self._session, self._store, self._ledger = inner.session, inner.store, inner.ledger
        self._count = inner.count_tokens
        self.kv = self._part(KeyValues(inner.session))
        self.journal = self._part(Journal(inner.session))
        inner.connection.join()
        # At exit too, so that a run whose process simply ends is not taken for one that died.
        self._finalizer = weakref.finalize(self, inner.connection.leave, inner.on_demand, inner.session.runs)

    @property
    def _runtime(self) -> "Runtime":
        return self._internals.runtime

    @cached_property
    def vars(self) -> "Variables":
        return self._part(copy(self._runtime.variables))  # the finalizer holds the runtime, which must not hold this

    @cached_property
    def effects(self) -> "Effects":
        from coldboot.effects.once import Effects

        return self._part(Effects(self._ledger, lambda: not cells.calling()))

    @cached_property
    def files(self) -> "Files":
        from coldboot.workspace.files import files_of

        return self._part(files_of(self._session))

    @cached_property
    def notes(self) -> "Notes":
        return self._part(memory.notes_of(self._session, self._count, with_conversations=True))

    @cached_property
    def conversations(self) -> "Conversations":
        from coldboot.memory.conversations.conversations import Conversations

        return self._part(Conversations(self._session))

    @cached_property
    def rules(self) -> "Rules":
        from coldboot.memory.rules.book import Rules

        return self._part(Rules(self._session, self.guards.add))

    @cached_property
    def records(self) -> "Records":
        from coldboot.memory.records import Records

        return self._part(Records(self._session))

    @cached_property
    def skills(self) -> "Skills":
        from coldboot.context.skills import Skills

        return self._part(Skills(self._session, self._runtime, self._count))

    @cached_property
    def soul(self) -> "Soul":
        from coldboot.context.soul import Soul

        return self._part(Soul(self._session, self._count))

    @cached_property
    def runs(self) -> "RunLog":
        from coldboot.context.runs import RunLog

        return self._part(RunLog(self._session, self._ledger))

    @cached_property
    def guards(self) -> "Guards":
        from coldboot.guards.guards import Guards

        return self._part(Guards(self._session))

    @cached_property
    def tasks(self) -> "Tasks":
        from coldboot.project.tasks import Tasks

        return self._part(Tasks(self._session))

    @cached_property
    def reviews(self) -> "Reviews":
        from coldboot.project.reviews import Reviews

        return self._part(Reviews(self._session))

    @cached_property
    def inbox(self) -> "Inbox":
        from coldboot.inbox.inbox import Inbox
        from coldboot.workspace.tenants import each_with_open

        return self._part(Inbox(self._session, partial(each_with_open, self._session)))

    @cached_property
    def jobs(self) -> "Jobs":
        from coldboot.jobs.jobs import Jobs

        return self._part(Jobs(self._session))

    @cached_property
    def seals(self) -> "Seals":
        from coldboot.seals.seals import Seals

        return self._part(Seals(self._session, self.vars.__getitem__))

    @cached_property
    def tenants(self) -> "Tenants":
        from coldboot.workspace.tenants import Tenants

        return self._part(Tenants(self._internals, Workspace))

    @cached_property
    def aio(self) -> "aio_types.AsyncWorkspace":
        """The same calls as coroutines, none of which blocks the event loop."""
        from coldboot.workspace.aio import AsyncWorkspace

        return cast("aio_types.AsyncWorkspace", AsyncWorkspace(self))

    def _part(self, part: _Part) -> _Part:
        """`coldboot.open().kv` has to keep working, so each part keeps the workspace alive."""
        vars(part)["_workspace"] = self
        return part

    @property
    def path(self) -> Path:
        return self._session.project

    @property
    def branch(self) -> str:
        return self._session.branch

    @property
    def run(self) -> str | None:
        return self._session.runs.current

    @property
    def tenant(self) -> str | None:
        """The name of the tenant whose workspace this is."""
        return self._store.tenant.name if self._store.tenant else None

    def __repr__(self) -> str:
        whose = "" if self.tenant is None else f" of {self.tenant!r}"
        return f"<coldboot workspace{whose} in {self.path}, on {self.branch}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aio.close()

    def close(self) -> None:
        """End the worker and let go of the store. An open run becomes idle."""
        self._session.require("close")
        try:
            for participant in () if self._session.is_closed else self._session.participants:
                participant.before_close()
        finally:
            self._session.is_closed = True
            self._finalizer()

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """A block whose writes of keys, variables and rows are committed together at its end, or not at all.

        Raises:
            Conflict: another writer changed something that the block read or wrote.
        """
        with (block := blocks.Block(self._session)).entered():
            yield self
            block.commit()

    # Runtime

    def exec(self, code: str, *, timeout: float | None = None) -> "Cell":
        """Run code as one transaction. An exception in the code is a result, and rolls the cell back.

        Raises:
            Conflict: another writer changed something that the cell read or wrote. It is never retried.
        """
        return self._runtime.exec(code, timeout)

    async def aexec(self, code: str, *, timeout: float | None = None) -> "Cell":
        """`exec` without blocking the event loop. Cancelling it stops the cell and rolls it back."""
        if self._internals.runtime_kind == "inline":
            cells.watch_shared_threads()
        return await self._runtime.aexec(code, timeout)

    def provide(self, name: str, obj: object, *, doc: str | None = None) -> None:
        """Let cells use a live object of the host's. It is described at boot, and never stored or rolled back."""
        self._runtime.provide(name, obj, doc)

    def derive(self, name: str, code: str, *, files: Iterable[AnyPath] = ()) -> "Variable":
        """Keep a variable as its recipe. It is built now, and again on first use after a restart or a changed input."""
        return self._runtime.derive(name, code, files)

    # Memory

    def ingest(
        self,
        path: AnyPath,
        *,
        into: str | None = None,
        table: str | None = None,
        topic: str | None = None,
        text: str | Sequence[str] = (),
        fields: Mapping[str, str] | None = None,
        format: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        header_line: int | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        latest_year: int | None = None,
        totals: str | None = None,
        missing: str | Sequence[str] = (),
        keep_text: str | Sequence[str] = (),
        key: str | None = None,
        progress: Progress | None = None,
    ) -> "Ingested":
        """Bring a file or a folder in as notes or records, all of it or nothing. Or transcripts, or a beads file.

        A second time, it writes only what changed. The result's `notices` say what was skipped, and how anything
        doubtful was read.
        """
        options = {name: value for name, value in locals().items() if name not in ("self", "path", "progress")}
        return memory.ingest(self._session, path, progress, options)

    def placement(self) -> list["Placed"]:
        """Every piece of state, with its tier, its size and when it was last used. No value is loaded."""
        from coldboot.context.placement import placement

        return placement(self._session, self._count, self.context)

    # Versions

    def undo(self) -> Rewind:
        """Revert this actor's latest change of state that is not yet undone. Repeat it to walk further back.

        If that is a cell, the files that it wrote go back too.

        Raises:
            Conflict: someone has changed those names since.
        """
        self._session.require("undo")
        with FileRecord.of(self._session).following_undo() as files:
            done = branches.undo(self._store, self._session.author())
        rewind = self._rewind(done, self._ledger.register.dispatched_by(done.target))
        return replace(rewind, files=files.paths, files_kept=files.kept)

    def restore(self, seq: int) -> Rewind:
        """Set the whole branch to what it was after entry `seq`. This can be undone, and touches no file."""
        self._session.require("restore")
        done = branches.restore(self._store, self._session.author(), seq)
        return self._rewind(done, self._ledger.register.dispatched_since(seq, self.branch))

    def _rewind(self, done: branches.Rewound, effects: list[Effect]) -> Rewind:
        from coldboot.runtime.inspection import diff

        return Rewind(done.seq, done.target, diff.shown_names(done.keys), effects)

    def diff(self, a: int | str, b: int | str | None = None) -> "Diff":
        """What changed from `a` to `b`: entries, branches, runs or dates. No value is loaded.

        Given only an entry or a run, it says what that changed by itself.
        """
        from coldboot.workspace.files import diff_with_files

        return diff_with_files(self._session, a, b)

    def branches(self) -> list[branches.Branch]:
        """Every branch of the workspace."""
        return branches.list_branches(self._store)

    def fork(self, name: str, *, at: int | None = None) -> "Workspace":
        """A workspace on a new branch that starts from this one, or from entry `at`. It shares this one's run."""
        self._session.require("fork")
        branches.fork(self._store, self._session.author(), name, at)
        return on_branch(self, name)

    def merge(self, name: str, *, prefer: str | None = None) -> Merge:
        """Take what changed on branch `name` since the two last met.

        Raises:
            Conflict: both changed the same `.names`, and `prefer` is neither "ours" nor "theirs".
        """
        self._session.require("merge")
        done = branches.merge(self._store, self._session.author(), name, prefer)
        from coldboot.runtime.inspection import diff

        return Merge(done.seq, diff.shown_names(done.keys), done.conflicts)

    def drop(self, name: str) -> None:
        """Remove a branch. Its entries and effects stay in the journal."""
        self._session.require("drop")
        branches.drop(self._store, self._session.author(), name)

    def replay(
        self, run: str, *, confirm: bool = False, timeout: float | None = None, progress: Progress | None = None
    ) -> "Replay":
        """Run a run's cells again on a scratch branch, and report where the outcome differs.

        Effects and provided functions return what was recorded, or raise. A cell's own file and network calls do
        happen again, which is what `confirm=True` accepts.
        """
        self._session.require("replay")
        from coldboot.effects.restricted import ReplayLedger
        from coldboot.runtime.inspection import replay

        replay.require_consent(confirm)

        def make_runtime(scratch: Session, sandboxed: bool) -> "Runtime":
            kind = "sandbox" if sandboxed or self._internals.runtime_kind == "sandbox" else "worker"
            scratch.rights = replace(scratch.rights, rehearses_notes=True)
            return runtime_for(scratch, kind, ReplayLedger(scratch), self._count)

        run = check_key("run id", run).removeprefix("run:")
        return replay.replay(self._session, run, make_runtime, list(self._runtime.provided), timeout, progress)

    # Runs

    def boot(self, job: str | None = None, *, budget: int | None = None) -> "Boot":
        """Open a run, or render the live one again: identity, constraints, history, then the job."""
        from coldboot.context.boot import boot

        self._session.require("boot")
        runtime = self._internals.on_demand.made
        return boot(self._session, self._ledger, runtime.descriptions if runtime else {}, self._count, job, budget)

    def handoff(self, text: str | None = None) -> "Handoff":
        """Close the run with a note for the next. Without text, it is written from the journal."""
        from coldboot.context.handoff import hand_off

        self._session.require("handoff")
        return hand_off(self._session, self._ledger, text)

    def context(
        self,
        name: str = "main",
        *,
        budget: int | None = None,
        choff: bool | None = None,
        summarise: "Summarise | None" = None,
    ) -> "Window":
        """A durable context window. It keeps its `budget` and `choff`, so only a new one needs them."""
        from coldboot.context.skills import Skills
        from coldboot.context.window import Window

        skills = partial(Skills, runtime=self._runtime, count=self._count)
        window = Window(self._session, skills, self._count, name, budget=budget, choff=choff, summarise=summarise)
        return self._part(window)

    def windows(self) -> list[str]:
        """The names of this branch's context windows."""
        from coldboot.context.window.window import window_names

        return window_names(self._session)

    # Evidence

    def check(self, name: str | None = None) -> "Checked":
        """Run one of the config's checks, or all of them, and record the evidence. A check that fails is a result."""
        from coldboot.project.checks import check

        return check(self._session, name)

    def why(self, name: str, *, kind: str | None = None) -> "Why":
        """Trace a variable, a key or an effect back to the files, cells, models and approval behind it."""
        from coldboot.context.why import why

        return why(self._session, name, kind)

    def status(self) -> "Status":
        """What needs a person, and the changes, checks, tasks, jobs and the guards' health. It runs no check."""
        from coldboot.inbox.inbox import leads
        from coldboot.project.status import status
        from coldboot.workspace.tenants import each_with_open

        each_tenant = partial(each_with_open, self._session)
        return status(self._session, lambda parts: [each.read() for each in leads(self._session, each_tenant, parts)])

    def habits(self, *, runs: int | None = None) -> "Habits":
        """How the latest runs worked, the trend, and any drift from what the config values."""
        from coldboot.project.habits import habits

        return habits(self._session, runs)

    # Upkeep

    def init(self, *, mirror: bool | None = None) -> "Setup":
        """Write the config and the soul if they are missing. In a git repository, turn the mirror on unless told."""
        from coldboot.mirror.init import init

        return init(self._session, mirror=mirror)

    def export(
        self, file: AnyPath, *, files: bool = False, conversations: bool = False, progress: Progress | None = None
    ) -> "ExportHeader":
        """Write the workspace, as of one moment, to one file. Others can go on writing.

        The recorded bytes of `files`, and `conversations`, go in only if asked for. The result's `left_out` says so.
        """
        from coldboot.workspace.exports import export

        return export(self._session, absolute(file), progress, with_files=files, with_conversations=conversations)

    def gc(self, *, keep_days: float = erasure.KEEP_DAYS, dry_run: bool = False) -> erasure.Collected:
        """Remove the values that no branch has had in the last `keep_days`. The journal and effects stay."""
        self._session.require("gc")
        return erasure.gc(self._session, keep_days, dry_run=dry_run)

    def destroy(self) -> None:
        """Delete all state and history, effects included. Files that people wrote in .coldboot/ stay."""
        self._session.require("destroy")
        self.close()
        location.Location(self.path, self._store.address).destroy()


def on_branch(workspace: Workspace, branch: str, *, services: frozenset[str] | None = None) -> Workspace:
    """The same workspace, with its run and what it provides, on an existing branch.

    `services` are all that its cells may use. `base/rights.py` has the sets.
    """
    inner = internals(workspace)
    session = inner.session.on(branch)
    if services is not None:
        session.rights = replace(session.rights, services=services)
    other = assemble(inner.connection, session, inner.runtime_kind, inner.count_tokens)
    inner.runtime.share_with(other.runtime)
    return Workspace(other)
