"""What one viewer keeps between requests. None of it is needed for the workspace to be right."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from coldboot.web.checker import Checker
from coldboot.workspace.facade import Workspace
from coldboot.workspace.projects import outside_run

_SAME_CLICK_SECONDS, _MOST_REPORTS = 3, 200


class Report(NamedTuple):
    """What an action did, and how things stand after it."""

    text: str
    link: str | None = None  # to its entry, if it wrote one
    seq: int | None = None
    warnings: tuple[str, ...] = ()


class Viewer:
    def __init__(self, workspace: Workspace, root: str) -> None:
        self.workspace = workspace
        self.root = root  # the secret path under which all pages are
        self.checker = Checker(self.opened, workspace.tenant)
        self.caches: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # by journal
        self.reports = dict[int, Report]()
        self._acting = threading.Lock()
        self._last: tuple[Hashable, float, int] = None, 0, 0  # the last form, its time and its report's number

    @contextmanager
    def opened(self, tenant: str | None, branch: str | None = None, *, may_write: bool = False) -> Iterator[Workspace]:
        """The workspace or one of its tenants, in no run."""
        home = self.workspace
        with (
            home.tenants.open(tenant, create=False) if tenant and home.tenant is None else nullcontext(home) as whose,
            outside_run(whose, branch, mirrored=may_write) as ws,
        ):
            yield ws

    def act_once(self, form: Hashable, act: Callable[[], Report]) -> int:
        """Returns the number of the report. The same form, sent again by a second click, gets that of the first."""
        with self._acting:
            if self._last[0] != form or time.monotonic() - self._last[1] > _SAME_CLICK_SECONDS:
                report = act()
                self._last = form, time.monotonic(), self._last[2] + 1
                self.reports[self._last[2]] = report
                self.reports.pop(self._last[2] - _MOST_REPORTS, None)
            return self._last[2]

    @property
    def actions(self) -> int:
        """How many there have been. Not all of them write an entry here."""
        return self._last[2]
