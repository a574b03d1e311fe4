"""`ws.tenants`: a workspace of its own for each customer, which shares only the project's config and connections."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from coldboot.base import data
from coldboot.base.errors import NotFound, Refused, StoreError, closed_workspace
from coldboot.effects import keys
from coldboot.effects.model import DONE, PENDING, UNKNOWN, WAITING, Effect
from coldboot.effects.register import EFFECTS, Register
from coldboot.store.directory import Directory
from coldboot.store.queries import Snapshot
from coldboot.store.session import Session
from coldboot.store.tenant import EFFECTS_OPEN, JOBS_OPEN, WATCHED
from coldboot.workspace.internals import Internals, SharedStore
from coldboot.workspace.wiring import assemble, session_in

if TYPE_CHECKING:
    from coldboot.workspace.facade import Workspace

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class TenantEffect(Effect):
    tenant: str = field(kw_only=True)


class Tenants:
    """A project's tenants, each known by any text of up to 200 bytes."""

    def __init__(self, home: Internals, facade: "Callable[[Internals], Workspace]") -> None:
        self._home, self._session, self._facade = home, home.session, facade
        self._known = directory_of(home.session)

    @property
    def _directory(self) -> Directory:
        if self._session.is_closed:
            raise closed_workspace()
        return self._known

    def open(self, name: str, *, create: bool = True, run: str | None = None, branch: str | None = None) -> "Workspace":
        """A tenant's workspace, which is made on first use. Close it when you are done, or just let go of it."""
        self._session.require("tenants")
        home = self._home
        store = self._directory.open(name, create=create)
        session = session_in(self._session.project, store, self._session.runs.actor, run, branch, self._session.rights)
        # Inline cells share the process's environment and folder, so tenants' would see one another's.
        kind = "worker" if home.runtime_kind == "inline" else home.runtime_kind
        return self._facade(assemble(SharedStore(store, home.connection), session, kind, home.count_tokens))

    def list(self) -> builtins.list[str]:
        """Their names, in order."""
        self._session.require("tenants")
        return self._directory.names()

    def waiting(self) -> builtins.list[TenantEffect]:
        """Every tenant's effects in doubt, and then their requests for approval. Of each, the oldest first."""
        self._session.require("tenants")
        found = []
        for name in self._directory.with_open(EFFECTS_OPEN):
            with suppress(NotFound), session_of(self._session, name) as session:
                effects = [each for status in (UNKNOWN, WAITING) for each in Register(session).find(status, None)]
                found += [TenantEffect(**vars(each), tenant=name) for each in effects]
        return sorted(found, key=lambda each: (each.status != UNKNOWN, each.at))

    def erase(self, name: str) -> None:
        """Remove all that a tenant has stored, and its name. Its open workspaces can write no more.

        The keys of the effects that it had done still block, also if the name is used again.

        Raises:
            Refused: one of its effects is pending or in doubt.
        """
        self._session.require("tenants.erase")
        self._directory.erase(name)


def directory_of(session: Session) -> Directory:
    if tenant := session.store.tenant:
        raise Refused(f"The tenant {tenant.name!r} has no tenants.", hint="Ask the project's own workspace.")
    return Directory(session.project, session.store, session.runs.actor, _spent)


def _spent(tenant: Snapshot) -> Iterator[str]:
    if unsettled := [each.key for status in (PENDING, UNKNOWN) for each in tenant.tagged_versions(EFFECTS, status, 1)]:
        raise Refused(
            f"Its effect {unsettled[0]!r} is being sent, or is in doubt. Nothing was erased.",
            hint="Wait for it, or check with the receiver and run `coldboot --tenant NAME effects resolve`.",
        )
    for record in tenant.tagged(EFFECTS, DONE):
        arguments = data.decode((record.value or {}).get("arguments", {}))
        spellings = keys.spellings(record.key, keys.numbers_in(record.key, arguments.values()), lambda _: ())
        yield from map(keys.alias_of, {record.key, *spellings})


# For those who go through tenants without a facade: workers, the inbox, and `waiting`


def with_jobs(home: Session) -> list[str]:
    """The names of the tenants that have unfinished jobs."""
    return [] if home.store.tenant else directory_of(home).with_open(JOBS_OPEN)


def each_with_open(home: Session, action: Callable[[Session], list[_Found]]) -> Iterator[_Found]:
    """What an action finds in each tenant that has an open effect, or a job that is unfinished or has failed."""
    if not home.store.tenant:
        directory = directory_of(home)
        for name in sorted({name for watched in WATCHED for name in directory.with_open(watched)}):
            with suppress(NotFound), session_of(home, name) as session:
                yield from action(session)


@contextmanager
def session_of(home: Session, name: str) -> Iterator[Session]:
    """Raises NotFound if the tenant has been erased, also if that happens during the block."""
    directory = directory_of(home)
    with closing(directory.open(name, create=False)) as store:
        try:
            yield session_in(home.project, store, home.runs.actor, None, None, home.rights)
        except StoreError:
            if store.tenant and directory.name_of(store.tenant.ref) is None:
                raise NotFound(f"The tenant {name!r} has been erased.", hint="Leave it be.") from None
            raise
