"""Settings that libraries and modules hold for a cell: options, pyplot's figures, and the objects of a module.

Each is a value in the heap under a name that no variable can have. So it can hold a cell's functions and share
objects with variables, and it rolls back as they do. It is put in place once its library is imported, and not before.
"""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from enum import Enum, auto
from typing import Any, Protocol

from coldboot.base import libraries
from coldboot.base.errors import LoadError
from coldboot.runtime import source
from coldboot.runtime.databases import DatabaseTransactions
from coldboot.runtime.protocol import setting_name
from coldboot.runtime.settings import options
from coldboot.runtime.settings.figures import OpenFigures
from coldboot.runtime.settings.options import Options, State, is_same
from coldboot.runtime.values import imported, traits
from coldboot.runtime.values.heap import Heap
from coldboot.runtime.values.imported import Attribute, ModuleObject

_OBJECT, _ATTRIBUTE = "object ", "attribute "  # and then its module and name
_WITHOUT_A_LIBRARY = frozenset({"python", "warnings"})  # the options that bear on any code


class RunningCell(Protocol):
    """The cell that is running."""

    heap: Heap
    globals: dict[str, Any]
    transactions: DatabaseTransactions

    def setting(self, name: str) -> object: ...


class _ChangedBy(Enum):
    """Whose code changed an option."""

    CELL = auto()
    MODULE = auto()  # one of the user's own, as it is imported
    LIBRARY = auto()


class CellSettings:
    """The settings during one cell: `enter`, then `changes` or `roll_back`, then `leave`.

    `stored` has the record of each setting, by key.
    """

    def __init__(self, namespace: RunningCell, stored: dict[str, Any]) -> None:
        self.sources: dict[str, int] = {}  # the files of the user's modules that it imported, with their times
        self._namespace = namespace
        self._heap = namespace.heap
        self._stored = stored
        self._tracked: dict[str, _TrackedOptions] = {}
        self.figures: OpenFigures | None = None
        self._objects: set[ModuleObject] = set()  # those that the cell may change
        self._mentions = source.Mentions()
        self._attributes: dict[Attribute, object] = {}  # those that it may assign, with what they were
        self._waiting = {key for key in stored if key in _WITHOUT_A_LIBRARY or key.startswith((_OBJECT, _ATTRIBUTE))}
        self._importing: list[str] = []
        self._pid = os.getpid()
        self._tracks_libraries = self._is_postponed = self._is_over = False
        self._token: Token[CellSettings | None] | None = None

    def enter(self, mentions: source.Mentions) -> None:
        """Put in place what applies so far, and start to follow imports."""
        self._mentions = mentions
        for each in imported.changed_ones():
            if _key_of(each) not in self._stored:  # it was undone, or is another branch's
                each.reset()
        for attribute in list(imported.ASSIGNED):
            if _attribute_key(attribute) not in self._stored:
                imported.assign(attribute, imported.ASSIGNED.pop(attribute))
        _machinery._find_and_load = _import
        self._token = _active.set(self)
        with _lock:
            for tracked in list(_running[-1]._tracked.values()) if _running else ():
                tracked.suspend()
            _running.append(self)
        if mentions.may_import:
            self.track_libraries()
        else:
            self._apply_waiting()
        self._watch([each for unit in self._heap.held for each in unit.imported])

    def track_libraries(self) -> None:
        """Call this before the cell can reach a library. A cell that works on plain data alone pays for none."""
        if not self._tracks_libraries:
            self._tracks_libraries = True
            self._waiting |= options.BY_NAME.keys() - _WITHOUT_A_LIBRARY.intersection(self._stored)
            self._apply_waiting()

    def _apply_waiting(self) -> None:
        """Put in place each setting whose library has been imported by now."""
        if self._is_over:
            return
        for key in sorted(self._waiting):
            module = options.BY_NAME[key].module if key in options.BY_NAME else _module_of(key)
            if key not in self._waiting or not self._is_imported(module):  # loading one may come here again
                continue
            if setting_name(key) in self._heap.loading:
                self._is_postponed = True
            else:
                self._waiting.remove(key)
                self._put_in_place(key)
        if self._tracks_libraries and self.figures is None and self._is_imported(OpenFigures.MODULE):
            self.figures = OpenFigures(self._stored, self._load)
        if self._mentions.modules or self._mentions.attributes:
            self._watch_mentioned()

    def _watch_mentioned(self) -> None:
        """Watch the objects, attributes and connections of modules that the cell's code names."""
        for module, names in self._mentions.modules.items():
            if self._is_imported(module):
                imported.notice(sys.modules[module], names)
                self._namespace.transactions.watch((), [module, *(f"{module}.{name}" for name in names)])
        self._watch(imported.named(self._mentions.attributes.union(*self._mentions.modules.values())))
        self._attributes = imported.attributes_named(self._mentions.assigned) | self._attributes

    def after_load(self) -> None:
        """Put in place what had to wait for a variable to load, as when loading it imported the setting's library."""
        if self._is_postponed or (self._mentions.attributes and imported.has_modules()):  # a load may have brought one
            self._is_postponed = False
            self._apply_waiting()

    def _is_imported(self, module: str) -> bool:
        return sys.modules.get(module) is not None and module not in self._importing

    def _put_in_place(self, key: str) -> None:
        if key in options.BY_NAME:
            stored = (self._warm(key) or self._load(key)) if key in self._stored else None
            with _lock, suppress(AttributeError):  # some other module has the library's name
                self._tracked[key] = _TrackedOptions(options.BY_NAME[key](), stored or {})
        elif key.startswith(_ATTRIBUTE):
            for value in self._load(key) or ():
                attribute = _module_of(key), key.rpartition(".")[2]
                imported.ASSIGNED.setdefault(attribute, imported.value_of(attribute))
                imported.assign(attribute, value)
                self._attributes[attribute] = value
        else:
            self._fill_object(key)

    def _fill_object(self, key: str) -> None:
        """Load a module's object, which gives it its stored contents."""
        unit = self._heap.warm.get(name := setting_name(key))
        objects = imported.among([unit.values[name]]) if unit and name not in self._heap.touched else set()
        if unit and any(each.changed_by is not self._heap.identity for each in objects):
            self._heap.evict(unit)  # another branch has had the object meanwhile
        for each in imported.among([self._load(key)]):
            each.changed_by = self._heap.identity

    def _warm(self, key: str) -> Any:
        """A library's loaded options, if they are plain values. Those cannot change in place, so need no checks."""
        unit = self._heap.warm.get(name := setting_name(key))
        if unit is None or unit.address != self._stored[key]["unit"]:
            return None
        return unit.values[name] if _is_plain(unit.values[name]) else None

    def _load(self, key: str) -> Any:
        try:
            return self._namespace.setting(setting_name(key))
        except LoadError as error:
            print(f"coldboot: the cell runs without an earlier one's setting. {error}", file=sys.stderr)
            return None

    def _watch(self, objects: list[ModuleObject]) -> None:
        for each in set(objects) - self._objects:
            self._objects.add(each)
            if each.changed_by is None:
                each.remember()  # what the host or the module has done to it so far is no cell's change

    def before_import(self, module: str) -> bool:
        """Returns whether to call `after_import`. A library's own imports need no attention."""
        importer = self._importing[-1].partition(".")[0] if self._importing else None
        is_library = importer in sys.modules and not traits.is_users(importer)
        if self._is_over or is_library or self._pid != os.getpid():  # a forked child cannot ask the store
            return False
        self.track_libraries()
        self._credit(_ChangedBy.MODULE if self._importing else _ChangedBy.CELL)
        self._importing.append(module)
        return True

    def after_import(self, module: str) -> None:
        self._importing.pop()
        is_own = traits.is_users(module)
        self._credit(_ChangedBy.MODULE if is_own else _ChangedBy.LIBRARY)
        if is_own:
            imported.notice(sys.modules[module])
            with suppress(OSError, TypeError):
                file: Any = getattr(sys.modules[module], "__file__", None)
                self.sources[file] = os.stat(file).st_mtime_ns
            self._namespace.transactions.watch((), [module])
        self._apply_waiting()

    def _credit(self, by: _ChangedBy) -> None:
        with _lock:
            for each in list(self._tracked.values()):
                each.credit(by)

    @contextmanager
    def restoring_options(self) -> Iterator[None]:
        """Options that the block sets end with it."""
        self._credit(_ChangedBy.CELL)
        before = {key: each.by_cells for key, each in self._tracked.items()}
        try:
            yield
        finally:
            for key, each in self._tracked.items():
                each.by_cells = before.get(key, each.entered)
                each.apply()

    # At the end of a cell

    def changes(self) -> tuple[dict[str, object], set[str], dict[str, Any]]:
        """The settings to save, those to delete, and those to store as JSON. After this, pyplot is the host's again."""
        self._is_over = True
        with _lock:
            changed: dict[str, object] = {key: tracked.to_store() for key, tracked in self._tracked.items()}
        bindings: dict[str, object] = {setting_name(key): state for key, state in changed.items() if state is not None}
        for each in self._in_use():
            if each.changed_by is None and each.is_the_modules and each.differs():
                each.changed_by = self._heap.identity
                bindings[_name_of(each)] = each.thing
        for attribute, before in self._attributes.items():
            if (now := imported.value_of(attribute)) is not before and now is not imported.ABSENT:
                imported.ASSIGNED.setdefault(attribute, before)
                bindings[setting_name(_attribute_key(attribute))] = [now]
        if self.figures is None:
            return bindings, set(), {}
        managers, closed, order = self.figures.changes()
        self.figures.leave()
        return bindings | managers, closed, order

    def _in_use(self) -> set[ModuleObject]:
        """The modules' objects that the cell may have changed."""
        loaded = {each for unit in self._heap.touched.values() for each in unit.imported}
        return self._objects | loaded | imported.among(self._namespace.globals.values())

    def roll_back(self) -> None:
        for each in self._in_use():
            if _key_of(each) not in self._stored and each.differs():
                each.reset()
        while self._attributes:
            imported.assign(*self._attributes.popitem())
        self.leave()

    def leave(self) -> None:
        """Give the process its own settings back."""
        self._is_over = True
        with _lock:
            while self._tracked:
                self._tracked.popitem()[1].leave()
            if self in _running:
                _running.remove(self)
                for tracked in list(_running[-1]._tracked.values()) if _running else ():
                    tracked.resume()
        if self.figures:
            self.figures.leave()
        if self._token:
            _active.reset(self._token)
        self._token = self.figures = None


class _TrackedOptions:
    """One library's options during a cell: the process's own, and on top of them what cells have set.

    What an import sets belongs to the process, as the module does. If the module is the user's, that is stored too,
    since a later process may use the library without it. Handlers and filters are not, or the import would double them.
    """

    def __init__(self, library: Options, stored: State) -> None:
        self._library = library
        self._stored = stored
        self._is_suspended = False
        self._by_imports: State = dict(stored.get("imports", {}))
        self._process = library.changed(library.read(), self._by_imports)
        self.by_cells: State = stored.get("cells", {})
        if stored:
            self.apply()
            self.credit(_ChangedBy.CELL)
        self.entered: State = self.by_cells  # without those that this process has already, or does not take

    def apply(self) -> None:
        if not self._is_suspended:
            self._library.write(self._library.changed(self._process, self.by_cells))

    def suspend(self) -> None:
        """Make way for another cell in this process, so that neither takes the other's options for its own."""
        if self._library.is_shared:
            self.credit(_ChangedBy.CELL)
            self.leave()
            self._is_suspended = True

    def resume(self) -> None:
        if self._is_suspended:
            self._is_suspended, self._process = False, self._library.read()
            self.apply()

    def credit(self, by: _ChangedBy) -> None:
        """Take in what has changed since the last call, as the doing of the code that has run since."""
        if self._is_suspended:
            return
        library, now = self._library, self._library.read()
        if by is _ChangedBy.CELL:
            self.by_cells = library.change(self._process, now)
            return
        change = library.change(library.changed(self._process, self.by_cells), now)
        self._process = library.changed(self._process, change)
        if by is _ChangedBy.MODULE:
            new = {
                name: value
                for name, value in change.items()
                if not library.is_list(name) and not is_same(self._by_imports.get(name, self), value)
            }
            self._by_imports |= new
            self.by_cells = {name: value for name, value in self.by_cells.items() if name not in new}
        self.apply()

    def to_store(self) -> State | None:
        """The new state to store, or None if the stored one still holds."""
        self.credit(_ChangedBy.CELL)
        if is_same((self.by_cells, self._by_imports), (self.entered, self._stored.get("imports", {}))):
            return None
        dormant = {name: value for name, value in self._stored.get("cells", {}).items() if name not in self.entered}
        return {"cells": dormant | self.by_cells, "imports": dict(self._by_imports)}

    def leave(self) -> None:
        if not self._is_suspended:
            self._library.write(self._process)


def _key_of(each: ModuleObject) -> str:
    return f"{_OBJECT}{each.module}.{each.name}"


def _name_of(each: ModuleObject) -> str:
    return setting_name(_key_of(each))


def _attribute_key(attribute: Attribute) -> str:
    return _ATTRIBUTE + ".".join(attribute)


def _module_of(key: str) -> str:
    return key.partition(" ")[2].rpartition(".")[0]


def _is_plain(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, value.values() if type(value) is dict else value))
    return traits.is_constant(value) or libraries.is_a(value, "cycler", "Cycler")


# Following imports

_running: list[CellSettings] = []  # the last one's options are in place
_lock = threading.RLock()
_active: ContextVar[CellSettings | None] = ContextVar("settings", default=None)
# Python has no event for the end of an import. Every way to import a module calls this function by its name.
_machinery: Any = vars(importlib)["_bootstrap"]
_find_and_load = _machinery._find_and_load


def _import(name: str, *arguments: object) -> object:
    """Python's own import function, which also tells the running cell's settings."""
    settings = _active.get()
    if settings is None or name in sys.modules or not settings.before_import(name):
        return _find_and_load(name, *arguments)
    try:
        return _find_and_load(name, *arguments)
    finally:
        settings.after_import(name)


# Warnings and tracebacks pass over the frames of the import machinery, which they know by this file name.
_import.__code__ = _import.__code__.replace(co_filename=_find_and_load.__code__.co_filename)
