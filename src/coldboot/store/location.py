"""Where a project's store is, and opening, making and destroying it.

A store is in the project's state/ folder, or on a PostgreSQL server. Then state/ has only caches.
"""

import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from coldboot.base import config, git, libraries, secrets, system
from coldboot.base.config import FOLDER
from coldboot.base.errors import BadInput, LedgerWarning, MirrorWarning, NotFound, Refused
from coldboot.base.system import ospath
from coldboot.store import branches, ledger_mark, place, state_folder
from coldboot.store.address import VARIABLE, Address, environment_for_child, from_environment, parse
from coldboot.store.backend import Backend
from coldboot.store.model import BRANCHES, MAIN, Author
from coldboot.store.sqlite import folder
from coldboot.store.sqlite.backend import SQLiteBackend
from coldboot.store.store import Store
from coldboot.store.tenant import VARIABLE as TENANT_VARIABLE
from coldboot.store.tenant import Tenant

_ANY_DISK = "COLDBOOT_ANY_DISK"
HISTORY = f"{FOLDER}/history"
_STATE_WAS_GONE = (
    "This store was started in a .coldboot folder that already existed but had no state, as after a fresh clone or "
    "a deletion. Effects made before then, or in another copy, are not on record here, and their keys would run again."
)
_STARTED_ON_SERVER = (
    "This workspace was started empty in PostgreSQL, for a project that already had a .coldboot folder. Effects made "
    "before then, in a local store or another workspace, are not on record here, and their keys would run again."
)
_LEFT_BEHIND = (
    f"{VARIABLE} is set, so this project now uses {{address}}, and its own store in {{state}} is out of use. Effects "
    "that only that one has on record would run again."
)


@dataclass(frozen=True)
class Location:
    """A project and the place of its store, which need not exist yet. As text, it can go in a sentence."""

    project: Path
    address: Address | None  # None for the local store
    tenant: Tenant | None = None

    @classmethod
    def of(cls, project: Path, url: str | None = None) -> "Location":
        """The store at `url`, or else where COLDBOOT_STORE says, or else in the project's own folder."""
        return cls(project, from_environment() if url is None else parse(url.strip()))

    @classmethod
    def of_open(cls, project: Path, store: Store) -> "Location":
        return cls(project, store.address, store.tenant)

    def __str__(self) -> str:
        if self.tenant:
            return f"the tenant {self.tenant.name!r}"
        return str(self.address or self.project / FOLDER)

    @cached_property
    def state(self) -> Path:
        return self.tenant.state if self.tenant else state_of(self.project)

    @cached_property
    def marks(self) -> list[Path]:
        """The folders in which its ledger's mark may be."""
        return self.tenant.marks if self.tenant else ledger_mark.folders(self.state)

    @property
    def is_mirrored(self) -> bool:
        return not self.tenant and is_mirrored(self.project)

    def exists(self) -> bool:
        if self.address is None:
            return folder.exists(self.state)
        with libraries.needing("postgres"):
            from coldboot.store.postgres import backend as server
        return server.exists(self.address)

    def had_effects(self) -> bool:
        """Whether a ledger has been used here, even one that is gone."""
        patterns = [ledger_mark.LOCAL, *([ledger_mark.name_on_server(self.address, "*")] if self.address else [])]
        return any(mark.last() for mark in ledger_mark.find(self.marks, *patterns))

    # Opening

    def open(self, *, create: bool, to_replace: bool = False, beside: Store | None = None) -> Store:
        """Open the store. A clone of a mirrored project gets one even without `create`, to take its history in.

        An import opens the old store `to_replace` it, which ignores the mark of a move to a server, and leaves none.
        A tenant's store shares the connections of the project's, which it is opened `beside`.
        """
        state = self.state
        if self.tenant:
            return self._open_tenant(self.tenant, beside)
        if os.path.lexists(state) and git.tracks(state):
            raise Refused(
                f"git tracks {state}. It holds pickles, so a copy from a repository could run anyone's code.",
                hint=f"If you made it or trust it, run `git rm -r --cached {FOLDER}/state`. If not, delete it.",
            )
        worktree = found.name if (found := self._sharing_worktree()) else None
        if self.address:
            backend = self._open_on_server(self.address, create=create, marking=not to_replace)
            return Store(backend, worktree, self.address, self._clone_id())
        if not to_replace:
            state_folder.refuse_if_moved(state)
        if not folder.exists(state):
            self._create_locally(is_wanted=create)
        store = Store(SQLiteBackend(state), worktree)
        state_folder.protect_from_git(state)
        return store

    def _open_tenant(self, tenant: Tenant, beside: Store | None) -> Store:
        if self.address is None:
            if not folder.exists(self.state):
                folder.create(self.state)
            return Store(SQLiteBackend(self.state, home=tenant.home, tenant=tenant), tenant=tenant)
        if beside:
            return Store(beside._server.beside(self.address, create=True), address=self.address, tenant=tenant)
        from coldboot.store.postgres.backend import PostgresBackend

        backend = PostgresBackend(self.address, lambda: None, self.project, claim=False)
        return Store(backend, address=self.address, tenant=tenant)

    def _sharing_worktree(self) -> git.Worktree | None:
        """The linked worktree that the project is in, if it uses the main worktree's state/."""
        return None if self.state.parent == self.project / FOLDER else git.linked_worktree(self.project)

    def _clone_id(self) -> str:
        """Tells apart the folders that share a store. Only an entry's own folder mirrors it, or git could not pull."""
        return sha256(os.fsencode(f"{system.machine_name()} {ospath.realpath(self.state)}")).hexdigest()[:12]

    def _was_set_up(self) -> bool:
        """Whether a store was here before. The folder alone does not say, since another process may be making it."""
        return any(os.path.lexists(self.project / FOLDER / name) for name in (config.FILE, config.SOUL))

    def _create_locally(self, *, is_wanted: bool) -> None:
        project, state = self.project, self.state
        if is_wanted or is_mirrored(project):
            _refuse_unsafe_disk(state)
        if is_mirrored(project):
            return folder.create(state)
        if self.had_effects():
            if not is_wanted:
                raise NotFound(
                    f"{state.parent} has no state, so the effects that were on record here are lost.",
                    hint="Import a backup if there is one. "
                    "To go on without, a person can run `coldboot effects accept`.",
                )
            return folder.create(state)
        was_gone = self._was_set_up()
        if not is_wanted:
            raise NotFound(
                f"{state.parent} has no state, so its effects and variables are not here."
                if was_gone
                else f"There is no workspace in {project}.",
                hint="Check the folder, or `coldboot import` a backup. To start afresh there, run `coldboot boot`.",
            )
        if project.is_file():
            raise BadInput(f"{project} is a file.", hint="Give the project's folder.")
        return folder.create(state, notice=_STATE_WAS_GONE if was_gone else None)

    def _open_on_server(self, address: Address, *, create: bool, marking: bool) -> Backend:
        with libraries.needing("postgres"):
            from coldboot.store.postgres import owner
            from coldboot.store.postgres.backend import PostgresBackend
        project, state = self.project, self.state

        def if_missing() -> str | None:
            if not create and not is_mirrored(project):
                raise _none_at(address)
            if (last := state_folder.last_address(state)) and last != str(address):  # as after a slip in the name
                return f"{_STARTED_ON_SERVER} Until then, the project used {last}"
            is_known = folder.exists(state) or (self._was_set_up() and not is_mirrored(project))
            return _STARTED_ON_SERVER if is_known else None

        for password in address.passwords:
            secrets.watch_for(password)
        backend = PostgresBackend(address, if_missing, project, claim=marking)
        if marking and (create or place.has_folder(ospath.slashed(project))):
            if not backend.is_new and folder.exists(state) and not state_folder.has_moved(state):
                warnings.warn(_LEFT_BEHIND.format(state=state, address=address), LedgerWarning, stacklevel=4)
            self.mark_as_moved()
            owner.write_id(project, backend.owner)
        return backend

    def mark_as_moved(self) -> None:
        """If the store is on a server, say so in state/, so that a process without the address uses no local one."""
        if self.address and not self.tenant:
            with suppress(OSError):  # a read-only project does without
                state_folder.mark_as_moved(self.state, self.address)
                state_folder.protect_from_git(self.state)
                ledger_mark.note_move(self.marks)

    # Destroying

    def destroy(self) -> None:
        """Delete the store without opening it, since it may be damaged. The mirror's files stay."""
        is_mirror_on = is_mirrored(self.project)
        if self.address:
            self._destroy_on_server(self.address)
        else:
            self._destroy_locally()
        if (self.project / HISTORY).is_dir():
            again = ", and the next command would take them in again" if is_mirror_on else ""
            message = f"{HISTORY}/ was left as it is. It still holds notes, effects and handoffs{again}."
            warnings.warn(f"{message} To be rid of them, delete it; git keeps what was committed.", MirrorWarning, 3)

    def _destroy_on_server(self, address: Address) -> None:
        with libraries.needing("postgres"):
            from coldboot.store.postgres import backend as server
            from coldboot.store.postgres import owner
        project, state = self.project, self.state
        if not (server.destroy(address, project) or is_mirrored(project) or self.had_effects()):
            raise _none_at(address)
        if not address.is_named:
            owner.remove_id(project)
        ledger_mark.forget(state, address)
        if folder.exists(state):  # a local store is another workspace, and stays
            state_folder.unmark_as_moved(state)
        elif state.is_dir():
            folder.destroy(state)

    def _destroy_locally(self) -> None:
        project, state = self.project, self.state
        self.refuse_if_shared("destroy")
        state_folder.refuse_if_moved(state)
        if not (folder.exists(state) or folder.leftovers(state) or is_mirrored(project) or self.had_effects()):
            raise NotFound(f"There is no workspace in {project}.", hint="Check the folder.")
        ledger_mark.forget(state, None)
        folder.destroy(state)

    def refuse_if_shared(self, action: str) -> None:
        """A linked worktree may not destroy or replace the local store that the others use too."""
        worktree = None if self.tenant else self._sharing_worktree()
        if worktree and not worktree.is_bare and folder.exists(self.state):
            raise Refused(
                f"{self.project} is a linked git worktree, and shares {self.state} with the others. "
                "Nothing was changed.",
                hint=f"To {action} it for all of them, do so in {self.state.parent.parent}.",
            )


def _none_at(address: Address) -> NotFound:
    return NotFound(
        f"There is no workspace at {address}.",
        hint=f"Check {VARIABLE}, or `coldboot import` an export. To start afresh there, run `coldboot boot`.",
    )


def find_project(here: Path) -> Path:
    """The nearest folder with a workspace, up to the root of the repository. Failing that, `here`."""
    found = place.find(here)
    return Path(found.project) if found else here


def state_of(project: Path) -> Path:
    """A project's state/ folder. A linked worktree uses the main worktree's, so that all of them have one ledger."""
    own, worktree = project / FOLDER / "state", git.linked_worktree(project)
    if worktree is None or os.path.lexists(own):
        return own
    return worktree.main / own.relative_to(worktree.root)


def state_for(project: Path, store: Store) -> Path:
    """The folder for what belongs to one store and stays on this machine."""
    return store.tenant.state if store.tenant else state_of(project)


def environment_for(project: Path, store: Store) -> dict[str, str]:
    """This process's environment, for a child in which `coldboot.open()` should give the same workspace."""
    own = {TENANT_VARIABLE: f"{store.tenant.ref} {project}"} if store.tenant else {}
    return {
        name: value for name, value in environment_for_child(store.address).items() if name != TENANT_VARIABLE
    } | own


def _refuse_unsafe_disk(state: Path) -> None:
    from coldboot.base.system import disks

    if not os.environ.get(_ANY_DISK) and (hazard := disks.hazard(state.parent.parent)):
        raise Refused(
            f"The project is {hazard}, where a database can lose what it has committed. No workspace was made.",
            hint=f"Move the project to a local folder, or keep its workspace in PostgreSQL. If no other machine uses "
            f"this folder and no program syncs {FOLDER}/state, set {_ANY_DISK}=1 for this one command.",
        )


def is_mirrored(project: Path) -> bool:
    """Whether the git mirror is on. If the config does not say, or cannot be read, the presence of history/ does."""
    enabled = config.mirror_switch(project)
    return os.path.lexists(project / HISTORY) if enabled is None else enabled


def default_branch(store: Store, project: Path, actor: str) -> str:
    """The branch to use when none is named. A linked worktree has its own, forked from main on first use."""
    name = store.home_branch
    if name != MAIN and store.record(BRANCHES, name) is None:
        with suppress(BadInput):  # another process has just made it
            branches.fork(store, Author(actor), name)
    return name
