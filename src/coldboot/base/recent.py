"""A bound on how many objects hold something scarce, such as open files or a process."""

import threading
import weakref
from typing import Protocol

from coldboot.base.system import at_fork


class Resting(Protocol):
    def rest(self) -> bool:
        """Let go of what it holds, and get that again on its next use. False if it is in use. It must not wait."""


class MostRecent:
    """Has all but the most recently used objects rest. It keeps none of them alive."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._awake: dict[weakref.ref[Resting], None] = {}  # the least recently used first
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def used(self, thing: Resting) -> None:
        with self._lock:
            self._awake.pop(newest := weakref.ref(thing), None)
            self._awake[newest] = None
            surplus = list(self._awake)[: -self._most] if len(self._awake) > self._most else []
            for each in surplus:
                del self._awake[each]
        if busy := [each for each in surplus if (old := each()) is not None and not old.rest()]:
            with self._lock:
                self._awake = dict.fromkeys(busy) | self._awake
