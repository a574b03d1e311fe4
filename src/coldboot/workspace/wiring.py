"""Putting a workspace together: its ledger, its runtime, and the host's end of `coldboot.current()`."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coldboot.base import config, system
from coldboot.base.errors import Error, Refused
from coldboot.base.rights import SERVICES, Rights
from coldboot.effects.continuity import Continuity
from coldboot.effects.ledger import StoreLedger
from coldboot.files.participant import FileRecord
from coldboot.memory.conversations.participant import ConversationRecord
from coldboot.mirror.mirror import GitMirror
from coldboot.store import location
from coldboot.store.callers import CHECKING_VARIABLE
from coldboot.store.journal import Journal
from coldboot.store.kv import KeyValues
from coldboot.store.runs import Runs
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.workspace.internals import Internals, RuntimeOnDemand, SharedStore
from coldboot.workspace.memory import notes_of

if TYPE_CHECKING:
    from coldboot.runtime.engines import Serve
    from coldboot.runtime.host.runtime import Runtime
    from coldboot.runtime.kernel.kernel import Kernel

_MOST_ROWS_FOR_A_SANDBOX = 1_000_000


def session_in(project: Path, store: Store, actor: str, run: str | None, branch: str | None, rights: Rights) -> Session:
    """The first session of a store that was just opened, with its participants. A failure closes the store."""
    try:
        runs = Runs(store, actor, run)
        branch = branch or _branch_being_checked(store) or runs.pinned_branch()
        branch = branch or location.default_branch(store, project, runs.actor)
        store.point(branch)  # raises if there is no such branch
        files = FileRecord(project, store)
        mirror = [] if store.tenant else [GitMirror(project, store, runs)]
        session = Session(project, store, runs, branch, rights, [*mirror, files, ConversationRecord(project, store)])
        if "COLDBOOT_NOTIFY" in os.environ or os.access(f"{system.config_folder()}/{config.FILE}", os.F_OK):
            from coldboot.project.notices import Notifier

            session.participants = [*session.participants, Notifier(session)]
        store.after_commit = session.committed
        Continuity(session).start()
        with suppress(Error):  # the next read tells of it
            files.recover()
        return session
    except BaseException:
        store.close()
        raise


def _branch_being_checked(store: Store) -> str | None:
    journal, _, branch = os.environ.get(CHECKING_VARIABLE, "").partition(" ")
    return branch if journal == store.journal_id else None


def assemble(
    connection: SharedStore, session: Session, kind: str, count: Callable[[str], int], ledger: StoreLedger | None = None
) -> Internals:
    ledger = ledger or StoreLedger(session)
    runtime = RuntimeOnDemand(partial(runtime_for, session, kind, ledger, count))
    if kind != "inline":  # so that a sandbox that cannot be had is refused at once
        runtime.get()
    return Internals(session, ledger, runtime, kind, count, connection)


def runtime_for(session: Session, kind: str, ledger: StoreLedger, count: Callable[[str], int]) -> "Runtime":
    """A runtime whose cells have the services that the session's rights name."""
    from coldboot.effects.restricted import SandboxLedger
    from coldboot.runtime.host.runtime import Runtime, Wiring
    from coldboot.runtime.host.variables import Variables

    offered = {
        "ledger": SandboxLedger(ledger) if kind == "sandbox" else ledger,
        "vars": Variables(session, dict),
        "kv": KeyValues(session),
    }

    def call(service: str, /, *args: Any, **kwargs: Any) -> Any:
        if service == "workspace.diff":
            from coldboot.runtime.inspection import diff

            return diff.diff(session.store, *args, **kwargs, branch=session.branch)
        if service == "records.query" and kind == "sandbox":
            _check_rows(kwargs.get("max_rows"))
        name, method = service.split(".")
        is_trusted = kind != "sandbox" and session.rights.sees_conversations and session.rights.services == SERVICES
        part = offered[name] if name in offered else _made_on_use(name, session, count, sees_conversations=is_trusted)
        return getattr(part, method)(*args, **kwargs)

    def install(kernel: "Kernel", serve: "Serve") -> None:
        from coldboot.workspace.current import install_cell_workspace

        install_cell_workspace(kernel, session.branch, serve)

    wiring = Wiring(
        {service: partial(call, service) for service in session.rights.services},
        install,
        [ledger, *session.participants],
    )
    return Runtime(session, kind, wiring)


def _made_on_use(name: str, session: Session, count: Callable[[str], int], *, sees_conversations: bool) -> object:
    if name == "journal":
        return Journal(session, shows_local_parts=sees_conversations)
    if name == "records":
        from coldboot.memory.records import Records

        return Records(session)
    if name == "notes":
        return notes_of(session, count, with_conversations=sees_conversations)
    from coldboot.runtime.host.variables import Variables
    from coldboot.seals.receipts import plain
    from coldboot.seals.seals import Seals

    committed = session.on(session.branch)  # which sees none of the cell's own writes
    return Seals(committed, lambda name: plain(name, Variables(committed, dict)[name]))


def _check_rows(max_rows: object) -> None:
    """A query's result is gathered in the host's memory, which the sandbox's limit does not cover."""
    if isinstance(max_rows, int) and max_rows > _MOST_ROWS_FOR_A_SANDBOX:
        message = f"A sandbox gets at most {_MOST_ROWS_FOR_A_SANDBOX:,} rows from one query."
        raise Refused(message, hint="Page through them with LIMIT and OFFSET.")
