"""Settings that are stored as JSON: the environment, the folder, the import path, seeds and the like.

They are put in place for each cell and taken away afterwards. So they roll back and survive a restart like variables,
and an inline cell does not leave them changed for the host.
"""

import decimal
import importlib
import os
import random
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from operator import attrgetter
from typing import Any

from coldboot.base.system import ospath


class ProcessState:
    """The process's settings during one cell, from construction to `leave`. `only` names those to put in place."""

    def __init__(self, project: str, stored: dict[str, Any], only: Iterable[str] | None = None) -> None:
        settings = {
            "environ": Environment(),
            "cwd": Folder(project),
            "sys.path": ImportPath(),
            "recursion limit": RecursionLimit(),
            "decimal": DecimalContext(),
            "random": Random(),
            "numpy.random": NumpyRandom(),
        }
        self._settings = {name: settings[name] for name in only or settings}
        self._stored = stored
        self._hosts: dict[str, Any] = {}  # each state as the host had it
        self._entered: dict[str, Any] = {}  # and as the cell found it
        for name, setting in self._settings.items():
            if name in stored or not setting.needs_seeding:
                self._enter(name)

    def _enter(self, name: str) -> None:
        setting = self._settings[name]
        self._hosts[name] = self._entered[name] = setting.read()
        if self._stored.get(name) is not None:
            setting.apply(self._stored[name])
            self._entered[name] = setting.read()

    def watch_random_streams(self) -> None:
        """Start to keep the random streams. Call it before code that may seed one.

        A stream that no cell has seeded is left alone: it cannot be told from a fresh one, and to store it would
        hand two processes the same "random" numbers.
        """
        for name in self._settings.keys() - self._entered.keys():
            self._enter(name)

    def leave(self) -> dict[str, Any]:
        """Give the host its own settings back, and return those to store."""
        changes = {}
        for name, entered in self._entered.items():
            setting = self._settings[name]
            after = setting.read()
            if after != entered:
                changes[name] = setting.to_stored(self._stored.get(name), entered, after)
            if after != self._hosts[name]:
                setting.write(self._hosts[name])
        return changes


class ProcessSetting:
    """One piece of process state. What is stored is JSON; by default it is the state itself."""

    needs_seeding = False  # it is a random stream, and is kept only once a cell may have seeded it

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, state: Any) -> None:
        raise NotImplementedError

    def apply(self, stored: Any) -> None:
        """Put the stored form in place."""
        self.write(stored)

    def to_stored(self, stored: Any, before: Any, after: Any) -> Any:
        """The new stored form, after a cell has changed the state from `before` to `after`."""
        return after


class Environment(ProcessSetting):
    """Stores only the variables that cells set or removed, each with a short hash of the host's value at the time.

    Once the host has another value, that one holds: the cell chose its own without knowing of it.
    """

    def __init__(self) -> None:
        self._hosts = self.read()

    def read(self) -> dict[bytes, bytes]:
        return os.environ._data.copy()  # type: ignore[attr-defined, no-any-return]  # `copy()` would decode them

    def write(self, state: dict[bytes, bytes]) -> None:
        _set_variables(_changed_variables(self.read(), state))

    def apply(self, stored: dict[str, Any]) -> None:
        standing, outranked = {}, []
        for name, entry in stored.items():
            value, against = entry if isinstance(entry, list) else (entry, None)
            if against == self._hash_of(name):
                standing[name] = value
            elif value != os.environ.get(name):
                outranked.append(name)
        _set_variables(standing)
        if outranked:
            names = ", ".join(outranked)
            print(f"coldboot: the host has changed {names} since a cell did, so the host's holds.", file=sys.stderr)

    def _hash_of(self, name: str) -> str | None:
        value = self._hosts.get(os.environ.encodekey(name))  # type: ignore[call-overload]
        return None if value is None else sha256(os.fsencode(name) + b"=" + os.fsencode(value)).hexdigest()[:8]

    def to_stored(self, stored: Any, before: dict[bytes, bytes], after: dict[bytes, bytes]) -> Any:
        changed, own = _changed_variables(before, after), _changed_variables(self._hosts, after)
        kept = {name: entry for name, entry in (stored or {}).items() if name not in changed}
        return kept | {name: [own[name], self._hash_of(name)] for name in changed if name in own}


def _changed_variables(before: dict[bytes, bytes], after: dict[bytes, bytes]) -> dict[str, str | None]:
    changed = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    return {os.fsdecode(name): os.fsdecode(after[name]) if name in after else None for name in changed}


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in values and hasattr(time, "tzset"):
        time.tzset()
    reload = getattr(sys.modules.get("polars._plr"), "config_reload_env_vars", None)  # it keeps its options there
    if reload and any(name.startswith("POLARS_") for name in values):
        reload()


class Folder(ProcessSetting):
    """Stored relative to the project if it is inside, so that the project can move."""

    def __init__(self, project: str) -> None:
        self._project = project

    def read(self) -> str | None:
        with suppress(OSError):
            return ospath.getcwd()
        return None

    def write(self, state: str | None) -> None:
        with suppress(OSError):
            os.chdir(state or self._project)

    def apply(self, stored: str) -> None:
        try:
            os.chdir(ospath.join(self._project, stored))
        except OSError as error:
            print(f"coldboot: an earlier cell moved to {stored!r}, but now: {error.strerror}.", file=sys.stderr)

    def to_stored(self, stored: Any, before: Any, after: str | None) -> str | None:
        is_inside = after and ospath.is_within(after, self._project)
        return ospath.relpath(after or "", self._project) if is_inside else after


class ImportPath(ProcessSetting):
    """Stores the entries that cells added, before and after the host's own."""

    def read(self) -> list[str]:
        return list(sys.path)

    def write(self, state: list[str]) -> None:
        sys.path[:] = state

    def apply(self, stored: list[list[str]]) -> None:
        front, back = stored
        sys.path[:] = [*front, *(entry for entry in sys.path if entry not in front + back), *back]

    def to_stored(self, stored: Any, before: list[str], after: list[str]) -> list[list[str]]:
        hosts = set(before) - {entry for half in stored or () for entry in half}
        first = next((place for place, entry in enumerate(after) if entry in hosts), len(after))
        return [list(dict.fromkeys(str(e) for e in half if e not in hosts)) for half in (after[:first], after[first:])]


class RecursionLimit(ProcessSetting):
    def read(self) -> int:
        return sys.getrecursionlimit()

    def write(self, state: int) -> None:
        sys.setrecursionlimit(state)


class DecimalContext(ProcessSetting):
    _FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")

    def read(self) -> tuple[Any, ...]:
        context = decimal.getcontext()
        return attrgetter(*self._FIELDS)(context), context.traps.copy()

    def write(self, state: tuple[Any, ...]) -> None:
        fields, traps = state
        trapped = [signal for signal in traps if traps[signal]]
        decimal.setcontext(decimal.Context(**dict(zip(self._FIELDS, fields, strict=True)), traps=trapped))

    def apply(self, stored: dict[str, Any]) -> None:
        self.write(
            ([stored[name] for name in self._FIELDS], {getattr(decimal, name): True for name in stored["traps"]})
        )

    def to_stored(self, stored: Any, before: Any, after: tuple[Any, ...]) -> dict[str, Any]:
        fields, traps = after
        trapped = sorted(signal.__name__ for signal in traps if traps[signal])
        return dict(zip(self._FIELDS, fields, strict=True)) | {"traps": trapped}


class Random(ProcessSetting):
    needs_seeding = True

    def read(self) -> Any:
        return random.getstate()

    def write(self, state: Any) -> None:
        random.setstate((state[0], tuple(state[1]), state[2]))


class NumpyRandom(ProcessSetting):
    needs_seeding = True

    def read(self) -> Any:
        generator = getattr(sys.modules.get("numpy.random"), "get_state", None)
        state = generator(legacy=False) if generator else None
        if state is None or state["bit_generator"] != "MT19937":
            return None
        return [state["state"]["key"].tobytes().hex(), state["state"]["pos"], state["has_gauss"], state["gauss"]]

    def write(self, state: Any) -> None:
        with suppress(ImportError):
            numpy = importlib.import_module("numpy")
            if state is None:
                numpy.random.seed()
            else:
                numpy.random.set_state(("MT19937", numpy.frombuffer(bytes.fromhex(state[0]), "u4"), *state[1:]))
