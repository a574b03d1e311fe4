"""Which workspace a plug-in's run works in: the one that it was given, or that of the run's tenant."""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from coldboot.base.disk import AnyPath, absolute
from coldboot.base.errors import BadInput, NotFound, StoreError
from coldboot.store.directory import check_name
from coldboot.workspace import projects
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

Where = Workspace | AnyPath | None
ToTenant = Callable[[Any], str] | None

_MOST_KEPT = 512  # of one project's tenants. A workspace that is idle holds no connection
_kept: "weakref.WeakKeyDictionary[Workspace, dict[str, Workspace]]" = weakref.WeakKeyDictionary()
_open: "weakref.WeakValueDictionary[object, Workspace]" = weakref.WeakValueDictionary()
_lock, _opening = threading.Lock(), threading.Lock()
_log = logging.getLogger("coldboot")


class Places:
    """A missing workspace is made. `options` are for opening it."""

    def __init__(self, where: Where, tenant: ToTenant, *, has_effects: bool, **options: Any) -> None:
        if not (tenant is None or callable(tenant)):
            hint = (
                "Give a function from the run to a name. For one tenant, pass ws.tenants.open(NAME) as the workspace."
            )
            raise BadInput(f"tenant is {tenant!r}.", hint=hint)
        self.has_tenants, self._tenant = tenant is not None, tenant
        self.home = where if isinstance(where, Workspace) else _shared(where, has_effects, options)

    def of(self, run: object, *, is_start: bool = False) -> Workspace:
        """Only the start of a run makes a tenant again that was erased. Later in a run, that would write it back."""
        if self._tenant is None:
            return self.home
        try:
            name = self._tenant(run)
        except (LookupError, AttributeError) as error:
            raise BadInput(
                f"The tenant of this call is not known: its function raised {error!r}.",
                hint="Pass what that function reads. Outside a run, give ws.tenants.open(NAME) as the workspace.",
            ) from error
        check_name(name)
        with _lock:
            kept = _kept.setdefault(self.home, {})
            if ws := kept.pop(name, None):
                kept[name] = ws
        if ws and not (is_start and _has_gone(ws)):
            return ws
        opened = self.home.tenants.open(name)
        with _lock:
            if kept.get(name) is ws:
                kept[name] = opened
            found = kept.setdefault(name, opened)
            dropped = [kept.pop(next(iter(kept))) for _ in range(len(kept) - _MOST_KEPT)]
        dropped.clear()  # each closes once the runs that have it are over
        return found


def _has_gone(ws: Workspace) -> bool:
    with suppress(StoreError):
        internals(ws).store.tip()
        return False
    return True


def _shared(folder: AnyPath | None, has_effects: bool, options: dict[str, Any]) -> Workspace:
    """A server makes a plug-in for each request, and all that would open the same workspace get one."""
    if options:  # it runs cells, and provides them with its own tools
        return _opened(folder, has_effects, options)
    settings = sorted(each for each in os.environ.items() if each[0].startswith("COLDBOOT_"))
    which = os.getpid(), folder is None, absolute(folder or "."), *settings
    with _opening:
        if (ws := _open.get(which)) is None or _has_gone(ws):
            ws = _open[which] = _opened(folder, has_effects, options)
        return ws


def _opened(folder: AnyPath | None, has_effects: bool, options: dict[str, Any]) -> Workspace:
    try:
        return projects.open(folder, create=False, **options)
    except NotFound:
        ws = projects.open(folder, **options)
    if has_effects:  # in the wrong folder it would pay again
        _log.warning("coldboot: made a new workspace in %s, which knows of no earlier effect.", ws.path)
    return ws
