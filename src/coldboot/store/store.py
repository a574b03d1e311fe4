"""A workspace's store, as the rooms see it: its queries, and what belongs to this copy of it."""

import shlex
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar, cast

from coldboot.base.errors import Damaged
from coldboot.store.address import Address
from coldboot.store.backend import Backend, Reader, ServerBackend, Writer
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import CALLS, MAIN, Author, Bytes, Head, Liveness, Space, Version
from coldboot.store.queries import Queries, Snapshot
from coldboot.store.tenant import Tenant

_Result = TypeVar("_Result")


class RunCheck(NamedTuple):
    """The last check of a run that passed. It is skipped while the head is unchanged."""

    author: Author
    head: Head
    run: Version


class Committed(NamedTuple):
    """What `Store.after_commit` is told of a new entry."""

    kind: Kind[Any]
    spaces: Collection[Space]  # those that it wrote in
    erased: bool


class Batch(Snapshot):
    """The store under its write lock. It sees the entries that `Transaction.commit_in` has added to it so far."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._writer = writer
        self.entries_added: list[Committed] = []


class Store(Queries):
    """An open store. Each query reads its newest state."""

    def __init__(
        self,
        backend: Backend,
        worktree: str | None = None,
        address: Address | None = None,
        clone: str | None = None,
        tenant: Tenant | None = None,
    ) -> None:
        self._backend = backend  # the other modules of store/ use it too
        self.address = address  # None if it is in the project's state/ folder
        self.worktree = worktree  # the linked git worktree that it was opened from, which each new entry names
        self.clone = clone  # likewise, of the folders that share a store on a server
        self.tenant = tenant  # None for the project's own
        self.home: Store | None = None  # for a tenant's: the project's own
        self.directory: Store | None = None  # of its tenants, once that is open
        self.directory_lock = threading.Lock()
        self.after_commit: Callable[[Sequence[Committed]], None] | None = None  # called with no lock held
        self.last_run_check: RunCheck | None = None

    @property
    def _server(self) -> ServerBackend:
        assert self.address
        return cast(ServerBackend, self._backend)

    @property
    def home_branch(self) -> str:
        """The default branch of this worktree."""
        return f"worktree/{self.worktree}" if self.worktree else MAIN

    @property
    def command(self) -> str:
        """How a command line for this store begins."""
        return f"coldboot --tenant={shlex.quote(self.tenant.name)}" if self.tenant else "coldboot"

    @property
    def journal_id(self) -> str:
        return self._backend.journal_id

    @property
    def cache_key(self) -> str:
        """Goes into the name of a local cache that holds for this copy of the journal only."""
        return self._backend.cache_key

    @property
    def is_shared(self) -> bool:
        """Whether other machines may write to it."""
        return self._backend.is_shared

    def _reading(self) -> AbstractContextManager[Reader]:
        return self._backend.reading()

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self._backend.reading() as reader:
            yield Snapshot(reader)

    def tip(self) -> Head:
        return self._backend.head()

    def write(self, action: Callable[[Batch], _Result]) -> _Result:
        """Run `action` under the write lock. All that it writes becomes durable together. It may be run again."""

        def attempt(writer: Writer) -> tuple[_Result, list[Committed]]:
            batch = Batch(writer)
            return action(batch), batch.entries_added

        result, added = self._backend.write(attempt)
        if added and self.after_commit:
            self.after_commit(added)
        return result

    def check_writable(self) -> None:
        """Raise now if a commit is sure to be refused, before any work is done for it."""
        self._backend.check_writable()

    def probe(self, point: str) -> None:
        """Name a point at which a test can stop the process."""
        self._backend.probe(point)

    def notice(self) -> str | None:
        """A warning that belongs to this copy of the store and not to its journal."""
        return self._backend.notice()

    def set_notice(self, text: str | None) -> None:
        self._backend.set_notice(text)

    def scrub(self, *, compact: bool = False) -> None:
        """Rewrite storage so that nothing erased is left in it. To `compact` it too takes as long as a copy."""
        self._backend.scrub(compact=compact)

    def needs_scrub(self) -> bool:
        return self._backend.needs_scrub()

    def is_from_here(self, seq: int) -> bool:
        """Whether an entry was written in this git worktree."""
        return self.facts(seq, Facts).worktree == self.worktree

    def is_from_this_folder(self, seq: int) -> bool:
        """`is_from_here`, and of the clones that share a store on a server, in this one."""
        facts = self.facts(seq, Facts)
        return facts.worktree == self.worktree and facts.clone in (None, self.clone)

    def calls_in_flight(self) -> set[str]:
        """The attempts whose callers have not ended, even if they are paused."""
        return {token for token, state in self._backend.leases.holders(CALLS).items() if state is not Liveness.DEAD}

    def blob(self, address: str) -> Bytes:
        try:
            return super().blob(address)
        except Damaged:  # gc may have moved it to another pack just now
            return super().blob(address)

    def close(self) -> None:
        if self.directory:
            self.directory.close()
        self._backend.close()
