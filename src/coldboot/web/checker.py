"""Verifying in the background, so that a page claims only what has been checked since the viewer started."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from coldboot.base.errors import Damaged, Error, NotFound
from coldboot.seals import watch
from coldboot.store import verified
from coldboot.store.session import Session
from coldboot.store.verified import Verified
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_REST_SECONDS, _UNWATCHED_SECONDS = 1, 60
_QUICK_SECONDS = 10  # a full check that took less than this is the first thing that a viewer does
_SHORTEST_PAUSE, _PAUSE_IN_CHECKS = 5, 50  # between full checks: in seconds, and in times that one takes


class Standing(NamedTuple):
    """What can be said of a store now."""

    found: Verified | None  # None until it has been checked
    is_checking: bool  # a full check has been asked for, and has not ended
    error: str | None  # why the last check could not be made

    @property
    def problems(self) -> list[str]:
        return self.found.problems if self.found else []

    @property
    def is_sound(self) -> bool:
        return bool(self.found and not self.found.problems and not self.error)


@dataclass
class _Watch:
    seen_at: float = field(default_factory=time.monotonic)
    found: Verified | None = None
    error: str | None = None
    asked: int = 0  # how many full checks have been asked for, and how many of those were made
    answered: int = 0
    full_at: float = field(default_factory=time.monotonic)


class _Stopping(BaseException):
    pass


class Checker:
    """It checks the workspaces whose pages are open, each known by its tenant's name or by None."""

    def __init__(self, opened: Callable[[str | None], AbstractContextManager[Workspace]], own: str | None) -> None:
        self._opened = opened
        self._watches: dict[str | None, _Watch] = {own: _Watch()}
        self._wake, self._is_stopping = threading.Event(), False
        self._quiet, self._requests = threading.Condition(), 0

    def _watch(self, session: Session) -> _Watch:
        found = self._watches.setdefault(session.store.tenant.name if session.store.tenant else None, _Watch())
        found.seen_at = time.monotonic()
        return found

    def standing(self, session: Session) -> Standing:
        own, kept = self._watch(session), verified.last(session)
        found = kept if kept and kept.problems else own.found
        if found and not found.problems and not _still_has(session, found):
            found = None
        return Standing(found, own.asked > own.answered, own.error)

    def check_all(self, session: Session) -> None:
        self._watch(session).asked += 1
        self._wake.set()

    def is_damage(self, session: Session, error: Exception) -> bool:
        """Whether an error comes from damage. If that is news, no page says again that all is well."""
        if (found := self.standing(session).found) and found.is_damage:
            return isinstance(error, Damaged | NotFound) or not isinstance(error, Error)
        if isinstance(error, Damaged):
            self._watch(session).found = verified.failed(session, [str(error)], is_damage=True)
            self.check_all(session)
        return isinstance(error, Damaged)

    # The thread

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name="coldboot checker", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_stopping = True
            self._wake.set()
            thread.join(_QUICK_SECONDS)

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """Around a request, which would otherwise wait for the interpreter after each of its queries."""
        with self._quiet:
            self._requests += 1
        try:
            yield
        finally:
            with self._quiet:
                self._requests -= 1
                self._quiet.notify()

    def _step(self, done: int, total: int) -> None:
        if self._is_stopping:
            raise _Stopping
        if self._requests:
            with self._quiet:
                self._quiet.wait_for(lambda: not self._requests, _REST_SECONDS)

    def _run(self) -> None:
        with suppress(_Stopping):
            while not self._is_stopping:
                self._wake.clear()
                for name, each in list(self._watches.items()):
                    if time.monotonic() - each.seen_at < _UNWATCHED_SECONDS or each.asked > each.answered:
                        self._attend(name, each)
                self._wake.wait(_REST_SECONDS)

    def _attend(self, name: str | None, own: _Watch) -> None:
        asked = own.asked
        try:
            with self._opened(name) as ws:
                self._check(internals(ws).session, own, is_asked=asked > own.answered)
            own.error = None
        except Error as error:
            own.error = f"{error} {error.hint}"
        except Exception:
            if not own.error:
                logging.getLogger(__name__).exception("The store could not be checked.")
            own.error = "`coldboot ui` has printed why."
        own.answered = asked

    def _check(self, session: Session, own: _Watch, *, is_asked: bool) -> None:
        kept = verified.last(session)
        last = kept if own.found is None or (kept and kept.problems) else own.found
        if own.found is None:
            is_due = last is None or bool(last.problems) or last.full_seconds < _QUICK_SECONDS
        else:
            is_due = time.monotonic() - own.full_at > max(_SHORTEST_PAUSE, _PAUSE_IN_CHECKS * own.found.full_seconds)
        if is_asked or is_due:
            own.found, own.full_at = watch.check(session, None, self._step), time.monotonic()
        elif last and not last.problems and (own.found is None or session.store.tip() != (last.entries, last.head)):
            own.found = watch.check(session, last, self._step)


def _still_has(session: Session, found: Verified) -> bool:
    with suppress(Error):
        return not found.entries or session.store.row(found.entries).hash == found.head
    return False
