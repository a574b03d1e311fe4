"""A session, which says where a workspace's reads and writes go and who they are from, and its participants."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from coldboot.base import telemetry
from coldboot.base.errors import Refused, closed_workspace, refused_in_cell
from coldboot.base.rights import HOST_ONLY, NOT_FOR_AGENTS, NOT_FOR_TENANTS, Rights
from coldboot.store import callers, cells
from coldboot.store.cells import OpenCell
from coldboot.store.model import Author
from coldboot.store.runs import Runs
from coldboot.store.store import Committed, Store
from coldboot.store.transaction import Transaction

open_blocks: ContextVar[Mapping["Session", Transaction]] = ContextVar("transactions", default=MappingProxyType({}))


@dataclass(eq=False)
class Session:
    """One actor's use of one branch. Work goes into the cell that is running, or else into a transaction of its own."""

    project: Path
    store: Store
    runs: Runs
    branch: str
    rights: Rights = field(default_factory=Rights)
    participants: Sequence["Participant"] = ()
    is_closed: bool = field(default=False, init=False)

    def on(self, branch: str) -> "Session":
        """The same actor and run, on another branch."""
        return replace(self, branch=branch)

    # Writing and reading

    def author(self) -> Author:
        """Who the next entry is from. The first call joins the run that was asked for."""
        if self.is_closed:  # the store may still be open for a fork
            raise closed_workspace()
        if not self.rights.is_rollout and any(cell.session.rights.is_rollout for cell in cells.calling()):
            raise Refused("A rollout cannot write to the real workspace.", hint="Give it a stand-in for this tool.")
        return self.runs.author(self.branch)

    def begin(self) -> Transaction:
        """A transaction of its own, even in a cell."""
        self.store.check_writable()
        return Transaction(self.store, self.author(), state_only=self.rights.is_rollout)

    def enclosing(self) -> Transaction | None:
        """The transaction that the caller's writes of state go into: its cell's, or that of `ws.transaction()`."""
        if cell := self.cell():
            return cell.transaction
        block = open_blocks.get().get(self)
        return block if block and not block.is_over else None

    @contextmanager
    def view(self) -> Iterator[Transaction]:
        """For reading state. In a cell or a transaction's block, it sees the writes of that."""
        if enclosing := self.enclosing():
            yield enclosing
        else:
            with Transaction(self.store, Author(self.runs.actor, self.branch)) as transaction:
                yield transaction

    def span(self, name: str, **attributes: Any) -> telemetry.Span:
        """A span of work in this session's run."""
        return telemetry.begin(name, self.runs.span, run=self.runs.current, branch=self.branch, **attributes)

    # Participants

    def refresh(self) -> list[str]:
        """Call it before reading history. Returns a sentence for each thing that could not be brought in."""
        return [sentence for participant in self.participants for sentence in participant.before_read()]

    def committed(self, entries: Sequence[Committed]) -> None:
        """For `Store.after_commit`."""
        for participant in self.participants:
            participant.after_commit(entries)

    def write_back(self, run: str | None, *, with_outputs: bool = True) -> None:
        """Call it once a run's handoff is durable and sealed. It raises if what was asked for does not land."""
        for participant in self.participants:
            participant.write_back(run, with_outputs=with_outputs)

    # Cells

    def cell(self) -> OpenCell | None:
        """The cell of this workspace on whose behalf the caller is running."""
        return next((cell for cell in cells.calling() if cell.session is self), None)

    def cell_on_any_branch(self) -> OpenCell | None:
        """`cell`, or a fork's, since a tool that was made with this workspace is provided to its forks too."""
        return self.cell() or next((cell for cell in cells.calling() if cell.transaction.store is self.store), None)

    # Rights

    def agent(self) -> str | None:
        """The agent that is calling, as a phrase such as "a cell". None for a person or their own program."""
        return callers.agent(self.project, self.store.journal_id, self.runs.current)

    def require(self, action: str, *details: str) -> None:
        """Raise Refused if the caller is a cell or an agent that may not do this. `base/rights.py` has the actions."""
        if action == "fork" and self.rights.is_rollout:
            hint = "It is a fork already, so the check may change it freely."
            raise Refused("A rollout cannot be forked.", hint=hint)
        if self.store.tenant and action in NOT_FOR_TENANTS:
            raise Refused(f"A tenant cannot {NOT_FOR_TENANTS[action]}.", hint="Use the project's own workspace.")
        if action not in HOST_ONLY:
            cells.require_person(action, self.project, self.store.address)
        elif self.cell():
            raise refused_in_cell(HOST_ONLY[action].format(*details))
        elif action not in ("vars.derived", "tenants") and self.enclosing():
            raise Refused(
                f"{action} cannot be part of a transaction.",
                hint="Keys, variables and rows can. Do the rest before the block, or after it.",
            )
        if action in NOT_FOR_AGENTS and (agent := self.agent()):
            raise Refused(
                f"Only a person can {NOT_FOR_AGENTS[action]}, and this call comes from {agent}.",
                hint="Tell the user what you need and why, and let them do it in their own terminal.",
            )


class Participant:
    """A room that takes part in cells, effects or history without being called by name. Override the steps it needs.

    The ledger takes part in cells, to learn of calls that one left in flight. The mirror takes part in effects, to
    push an intent before the call, and in history, to keep its files in step. The record of files takes part in cells,
    to roll their files back, and in history, since it holds content that the journal only vouches for.
    """

    is_in_a_hurry = False  # set by a hook, which has to answer in time: `before_read` may then put off a backlog
    has_put_off = False

    # A cell

    def cell_begin(self, cell: OpenCell) -> None:
        """Its code is about to run. Raising stops it."""

    def cell_prepare(self, cell: OpenCell) -> None:
        """Its code has stopped, for whatever reason, and nothing is committed yet."""

    def cell_commit(self, cell: OpenCell, seq: int) -> None:
        """Its writes are durable, as entry `seq`."""

    def cell_abort(self, cell: OpenCell) -> None:
        """Its writes are dropped: it failed, was stopped, or lost to another writer."""

    def cell_recover(self, seq: int) -> None:
        """A cell whose process died has been journaled, as entry `seq`."""

    # An effect

    def effect_begin(self, key: str) -> None:
        """The ledger is about to look the key up. Raising stops the call."""

    def effect_prepare(self, key: str) -> bool:
        """The intent is durable, and the call is next. Raise to stop it, or return False to have it begin again."""
        return True

    def effect_commit(self) -> None:
        """An outcome or a person's decision is durable."""

    def effect_abort(self) -> None:
        """An intent was taken back before its call, since `effect_prepare` objected."""

    def effect_doubt(self) -> None:
        """A caller has found that an effect is in doubt."""

    def effect_recover(self) -> None:
        """The ledger has recorded what became of an interrupted call, or of effects that it had lost."""

    # History

    def before_read(self) -> list[str]:
        """Add what the journal lacks. Returns a sentence for each thing that had to be skipped."""
        return []

    def after_commit(self, entries: Sequence[Committed]) -> None:
        """These entries are durable, whichever session of the store wrote them."""

    def write_back(self, run: str | None, *, with_outputs: bool) -> None:
        """A handoff is durable and sealed. Pass it on, or raise. It may be called again for the same one."""

    def before_close(self) -> None:
        """The workspace is about to be closed."""

    def after_erase(self, entries: Collection[int]) -> list[int]:
        """Remove what is kept outside the store for these entries. Returns others that hold some of the same."""
        return []

    def local_parts(self, seq: int) -> dict[str, str]:
        """The parts of an entry that are kept outside the store, by name."""
        return {}

    def last_run(self, command: str) -> tuple[float, str] | None:
        """When it last saw a shell command run, and how that ended."""
        return None

    def after_gc(self) -> None:
        """Repair what is derived from the content that is kept outside the store."""

    def verify(self) -> tuple[list[str], list[str]]:
        """Check what is kept outside the store. Returns the problems, and notes."""
        return [], []


class LocalRecord(Participant):
    """A participant that keeps content on this machine, outside the store. There is one for each open store."""

    def __init__(self, project: Path, store: Store) -> None:
        self._project, self._store = project, store

    @classmethod
    def of(cls, session: Session) -> Self:
        found = (each for each in session.participants if isinstance(each, cls))
        return next(found, None) or cls(session.project, session.store)


@contextmanager
def joined(cell: OpenCell, participants: Sequence[Participant]) -> Iterator[None]:
    """Tell participants of a cell's begin and end. It is aborted unless the block sets `cell.committed`."""
    begun = []
    try:
        for participant in participants:
            participant.cell_begin(cell)
            begun.append(participant)
        yield
    finally:
        for participant in reversed(begun):
            if cell.committed is None:
                participant.cell_abort(cell)
            else:
                participant.cell_commit(cell, cell.committed)
