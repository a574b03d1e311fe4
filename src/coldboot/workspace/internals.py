"""The one interface by which doors, the agent and jobs reach inside a workspace. It is not public.

It imports no room, so a command can import it without slowing `--help`.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from coldboot.effects.ledger import StoreLedger
    from coldboot.runtime.host.runtime import Runtime
    from coldboot.store.runs import Runs
    from coldboot.store.session import Session
    from coldboot.store.store import Store


class RuntimeOnDemand:
    """A workspace's runtime, which is made on first use: most commands run no cell, and need not import one."""

    def __init__(self, make: Callable[[], "Runtime"]) -> None:
        self._make = make
        self._lock = threading.RLock()
        self._is_closed = False
        self.made: Runtime | None = None

    def get(self) -> "Runtime":
        if self.made is None:
            with self._lock:
                self.made = self.made or self._make()
                if self._is_closed:
                    self.made.close()
        return self.made

    def close(self) -> None:
        self._is_closed = True
        if self.made:
            self.made.close()


@dataclass(frozen=True)
class Internals:
    """What a workspace is made of."""

    session: "Session"
    ledger: "StoreLedger"
    on_demand: "RuntimeOnDemand"
    runtime_kind: str  # inline, worker or sandbox
    count_tokens: Callable[[str], int]
    connection: "SharedStore"

    @property
    def store(self) -> "Store":
        return self.session.store

    @property
    def runtime(self) -> "Runtime":
        return self.on_demand.get()


class _Workspace(Protocol):
    _internals: Internals


def internals(workspace: _Workspace) -> Internals:
    """Keep the workspace too, since it is closed when the last reference to it goes."""
    return workspace._internals


class SharedStore:
    """A store, shared by a workspace and its forks until the last of them closes. Its tenants keep it open too."""

    def __init__(self, store: "Store", home: "SharedStore | None" = None) -> None:
        self._store, self._home = store, home
        self._users = self._tenants = 0
        if home:
            with home._lock:
                home._tenants += 1
        self._lock: threading.RLock = threading.RLock()  # a workspace that is collected leaves at any moment

    def join(self) -> None:
        with self._lock:
            self._users += 1

    def leave(self, runtime: RuntimeOnDemand, runs: "Runs") -> None:
        runtime.close()
        with self._lock:
            self._users -= 1
            if not self._users:
                if self._tenants:
                    runs.leave()
                runs.span.end()
                self._close_if_unused()

    def _close_if_unused(self) -> None:
        if self._users or self._tenants:
            return
        self._store.close()
        if home := self._home:
            with home._lock:
                home._tenants -= 1
                home._close_if_unused()
