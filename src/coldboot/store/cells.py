"""The cells that are running, and how to tell that code was called by one: in this thread, or in a child process."""

import os
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypedDict

from coldboot.base.errors import refused_in_cell
from coldboot.base.rights import PEOPLE_ONLY, Rights
from coldboot.base.system import at_fork, lineage, ospath
from coldboot.store.address import Address
from coldboot.store.transaction import Transaction

CELL_VARIABLE = "COLDBOOT_CELL"  # in a worker and its children: the project whose cell they are running


class EffectUse(TypedDict):
    """An effect that a cell asked for, as the cell's entry stores it. No rollback undoes it."""

    key: str
    status: str
    replayed: bool  # it was done before, and was not sent again
    entry: int


class _Session(Protocol):
    project: Path
    rights: Rights


@dataclass(eq=False)
class OpenCell:
    """A cell from its begin to its commit or abort."""

    session: _Session
    transaction: Transaction
    is_on_the_stack: Callable[[], bool]  # whether its code is the caller, as in a thread that it started
    can_read: Callable[[Path], bool]  # a sandbox cannot have its host look at other files for it
    code: str | None = None  # None for a recipe's build
    # For a sandbox, the folders that it can write: each as it sees it, and as the host does.
    writable: Callable[[], Mapping[str, str] | None] = lambda: None
    # A participant sets this, to hear of each file before a write. It returns why that is refused, if it is.
    claim: Callable[[str, bool, str], str] | None = None
    has_failed: bool = False  # from `cell_prepare` on
    files: list[str] = field(default_factory=list)  # those that it changed
    parts: dict[str, Any] = field(default_factory=dict)  # that participants add to its entry
    remarks: list[str] = field(default_factory=list)  # that they add to its traceback
    effects: list[EffectUse] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)  # the keys of effects that the ledger did not let through
    threads: list[object] = field(default_factory=list)  # those that it started, where a thread inherits no mark
    process_ended: bool = False  # its worker has gone, and with it every thread that it started
    committed: int | None = None  # the entry that holds its writes


_running: list[OpenCell] = []
_entered: ContextVar[tuple[OpenCell, ...]] = ContextVar("cells", default=())


@contextmanager
def running(cell: OpenCell) -> Iterator[None]:
    """For as long as a cell's code runs."""
    _mark_at_start()
    if not lineage.MARKS_EACH_THREAD:
        watch_shared_threads()
    earlier = lineage.mark()
    lineage.set_mark(_mark_for(cell.session.project))
    _running.append(cell)
    try:
        with inside(cell):
            yield
    finally:
        _running.remove(cell)
        lineage.set_mark(earlier)


@contextmanager
def inside(cell: OpenCell) -> Iterator[None]:
    """Act on a running cell's behalf, as the host does when it serves a worker's call."""
    token = _entered.set((*_entered.get(), cell))
    try:
        yield
    finally:
        _entered.reset(token)


def calling() -> list[OpenCell]:
    """The cells on whose behalf the caller is running, outermost first."""
    return [cell for cell in list(_running) if cell in _entered.get() or cell.is_on_the_stack()]


def is_caller(project: Path) -> bool:
    """Whether the caller is any cell, or a process that a cell of this project started."""
    return bool(calling() or os.environ.get(CELL_VARIABLE)) or _mark_at_start() == _mark_for(project)


def require_person(action: str, project: Path, address: Address | None) -> None:
    """Refuse an action in `PEOPLE_ONLY` to a cell of this project or this server, and to its child processes."""
    words, cells = PEOPLE_ONLY[action], calling()
    projects = [os.environ.get(CELL_VARIABLE), *(ospath.slashed(cell.session.project) for cell in cells)]
    if ospath.slashed(project) in projects or (
        address and any(cell.transaction.store.address == address for cell in cells)
    ):
        raise refused_in_cell(words)
    if _mark_at_start() == _mark_for(project):
        raise refused_in_cell(f"{words}, nor can a process that it started")


# A cell's thread has a mark, which the processes that it starts inherit.


def _mark_for(project: Path) -> int:
    return 1 + zlib.crc32(os.fsencode(project)) % 99_999


@cache
def _mark_at_start() -> int:
    """What this process inherited. It is read before any cell of its own has changed it."""
    return lineage.mark()


at_fork(after_in_child=_mark_at_start.cache_clear)


@cache
def watch_shared_threads() -> None:
    """Cells that await share the host's threads, so from now on a thread is marked as it starts a process."""
    import threading

    unmarked = _mark_at_start()

    def responsible() -> list[OpenCell]:
        return calling() or [cell for cell in list(_running) if threading.current_thread() in cell.threads]

    def adopt(event: str, details: tuple[object, ...]) -> None:
        if event == lineage.STARTS_A_THREAD:
            for cell in responsible():
                cell.threads.append(details[0])

    lineage.mark_new_processes(lambda: next((_mark_for(cell.session.project) for cell in responsible()), unmarked))
    if not lineage.MARKS_EACH_THREAD:
        lineage.report_new_threads()
        sys.addaudithook(adopt)
