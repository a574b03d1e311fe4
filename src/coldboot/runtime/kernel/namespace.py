"""A cell's globals. They are empty when it starts and fill as it reads names, so what is there at the end was touched.

The globals are an exact dict, so Python reads them at full speed. A name that is not in it falls through to the
builtins, and those are a dict subclass that asks a hook first.
"""

import builtins
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType
from typing import Any

from coldboot.base.errors import Error, Refused
from coldboot.runtime import source
from coldboot.runtime.databases import DatabaseTransactions
from coldboot.runtime.kernel.reading import Prover, Reading
from coldboot.runtime.kernel.recipes import RecipeBuilder
from coldboot.runtime.protocol import RESERVED, Changes, Host, IsDerived, is_class_key, is_setting, is_variable_name
from coldboot.runtime.settings.tracker import CellSettings
from coldboot.runtime.source import Compiled, HiddenAccess
from coldboot.runtime.values.heap import Heap, Unit, save
from coldboot.runtime.values.placeholder import Placeholder, refuse_if_placeholder

INTROSPECTORS = ("globals", "locals", "vars", "dir")
# Builtins are copied into the globals on first use, since a miss is slow. Those that people patch are not.
_CACHED_BUILTINS = {
    name: value
    for name, value in vars(builtins).items()
    if not name.startswith("_") and name not in ("open", "print", "input", *INTROSPECTORS)
}
_ABSENT = object()


class Namespace:
    """The globals of one kernel's cells: `begin` a cell, `prepare` its code, `save` if it succeeded, and `end`."""

    def __init__(self, project: str) -> None:
        self.module = make_main(self._find)
        self.globals: dict[str, Any] = vars(self.module)
        self.heap = Heap(self.globals, project)
        self.heap.anchor(own_objects(self.module))
        self.provided: dict[str, object] = {}
        self.extra_builtins: dict[str, object] = {
            name: introspector(name, self.globals, self.names, self._globals_for) for name in INTROSPECTORS
        }
        for name, function in self.extra_builtins.items():
            self.heap.anchor({f"<{name}()>": function})
        self.transactions = DatabaseTransactions()
        self.builder = RecipeBuilder(self, project)
        self._lock = threading.RLock()
        self._prover = Prover(self.heap)
        self._pid: int | None = None  # of the process in which a cell is running
        self._reset()

    def _reset(self) -> None:
        """Forget all that belongs to one cell."""
        self.reach = HiddenAccess()  # of the cell's code, and of every function that it has loaded
        self.inputs: set[str] = set()  # the variables that it has read
        self._bound: set[str] = set()  # variables put in the globals. One that is gone again was deleted
        self._borrowed: dict[
            str, object
        ] = {}  # what is put there but never saved: builtins, provided or derived values
        self._absent: set[str] = set()  # names that the store does not have
        self._preloaded: set[str] = set()
        self._scanned_texts: set[str] = set()
        self._followed_units: set[Unit] = set()
        self._keys_asked: tuple[str, set[str]] | None = None  # a cell's file, and all that it asks of `globals()`
        self._exposed = False
        self._codes: list[CodeType] = []  # of the cell, and any that its magics ran
        self._saved: dict[str, object] = {}

    def provide(self, provided: dict[str, object]) -> None:
        self.provided = provided
        self.heap.anchor(provided)

    def begin(self, host: Host, before_seeding: Callable[[], None], settings: CellSettings) -> None:
        """Start a cell. `before_seeding` is called before any code that may seed a stream of random numbers."""
        with self._lock:
            self.settings, self.transactions = settings, DatabaseTransactions(others=self.provided.values())
            self._before_seeding = before_seeding
            self.heap.begin(host)
            self._started_empty = self.globals.keys() <= RESERVED
            self._pid = os.getpid()

    def prepare(self, cell: Compiled) -> None:
        """Load what this code could reach without the hook noticing."""
        reach = source.reach_of(cell.codes)
        with self._lock:
            if reach.reads & {"globals", "locals", "vars"}:
                keys = source.keys_asked_of_globals(cell.tree)
                self._keys_asked = None if keys is None else (cell.filename, keys)
            self.reach.add(reach)
            self._codes += cell.codes
            if any(isinstance(constant, CodeType) for constant in cell.body.co_consts):  # it may define a class
                self._preload(source.annotation_words(cell.tree))
            self._follow_reach()

    # The hook, which Python calls for a name that is not in the globals

    def _find(self, name: str) -> object:
        """The value of a variable, provided object, export or builtin. Raises KeyError if there is none."""
        if name in self._absent and name not in _CACHED_BUILTINS:
            return self._builtin(name)
        if self._pid != os.getpid():  # in a forked child, or in a thread that outlived its cell
            return self._find_loaded(name)
        with self._lock:
            if self._pid is None:
                return self._find_loaded(name)
            if name in self.globals:  # another thread was first
                return self.globals[name]
            if self._bind(name):
                if name not in self.provided:
                    self.inputs.add(name)
                value = self.globals[name]
                self._follow_reach()
                return value
            value = self._builtin(name)
            if (
                _CACHED_BUILTINS.get(name) is value
                and not self._exposed
                and name not in self.reach.deletes | self._bound
            ):
                self.globals[name] = self._borrowed[name] = value
            return value

    def _builtin(self, name: str) -> object:
        return self.extra_builtins.get(name) or vars(builtins)[name]

    def _find_loaded(self, name: str) -> object:
        """`_find` without the store."""
        if name in self.provided:
            return self.provided[name]
        with suppress(KeyError):
            return self.heap.warm_value(name)
        return self._builtin(name)

    def _bind(self, name: str) -> bool:
        """Put a variable, provided object or export in the globals, unless there is none or the cell has deleted it."""
        if name in self._absent or name in self._bound:
            return False
        if name in self.provided:
            self.settings.track_libraries()
            self.globals[name] = self._borrowed[name] = self.provided[name]
            return True
        value, recipe = _ABSENT, None
        try:
            value = self.heap.value_of(name)
        except IsDerived as derived:
            recipe = derived.address
        except KeyError:
            pass
        if value is _ABSENT:  # out here, so that a failure is not chained to either of those
            return self._bind_derived(name, recipe) if recipe else self._bind_export(name)
        self.globals[name] = refuse_if_placeholder(name, value)
        if name in self.heap.touched:  # and not borrowed from a load that is still under way
            self._bound.add(name)
        else:
            self._borrowed[name] = value
        if self.reach.peeks:
            self.reach.texts.update(source.texts_in(value))
        return True

    def _bind_derived(self, name: str, recipe: str) -> bool:
        self.settings.track_libraries()
        is_only_deleted = name in self.reach.deletes and not (self.reach.reads or self.reach.peeks)
        self.globals[name] = self._borrowed[name] = None if is_only_deleted else self.builder.value_of(name, recipe)
        self.transactions.watch([self.globals[name]])
        self._bound.add(name)
        return True

    def _bind_export(self, name: str) -> bool:
        if name not in vars(builtins) and name in (exported := self.heap.exported(name)):
            self.settings.track_libraries()
            self.globals[name] = self._borrowed[name] = exported[name]
            return True
        self._absent.add(name)
        return False

    # What the hook cannot see

    def _follow_reach(self) -> None:
        """Follow the reach of the cell and of each function loaded so far, until it adds no more names."""
        while not self.heap.is_loading:
            self.settings.after_load()
            progress = len(self._preloaded), len(self._followed_units)
            for unit in set(self.heap.touched.values()) - self._followed_units:
                self._followed_units.add(unit)
                self.reach.add(unit.reach)
                if not unit.is_plain_data and not all(map(is_setting, unit.values)):
                    self.settings.track_libraries()
                self.transactions.watch(self.heap.live_objects(unit.values), unit.modules)
            self._make_deletable(self.reach.deletes)
            if self.reach.seeds:
                self._before_seeding()
            if self.reach.exposes:
                self._expose()
            if self.reach.ships:
                self._preload(self.reach.reads)
            if self.reach.peeks:
                self._preload_words()
            if progress == (len(self._preloaded), len(self._followed_units)):
                return

    def _preload(self, names: Iterable[str]) -> None:
        for name in set(names) - self._preloaded - RESERVED:
            self._preloaded.add(name)
            with suppress(Error):  # it fails if and when it is used
                self._bind_as_input(name)

    def _bind_as_input(self, name: str) -> None:
        if name not in self.globals and self._bind(name) and name not in self.provided:
            self.inputs.add(name)

    def _preload_words(self) -> None:
        """Load the variables that the code's strings spell, as in `df.query("n > @low")`."""
        texts = self.reach.texts - self._scanned_texts
        self._scanned_texts |= texts
        words = set[str]()
        for text in texts:
            found, start = source.words_in(text)
            words |= found | set(self.heap.host.names(start) if start and start.endswith("_") else ())
        candidates = sorted(words - self._preloaded - self._absent)
        addresses = self.heap.host.locate(candidates, False) if candidates else []
        self._preload(name for name, at in zip(candidates, addresses, strict=True) if at or name in self.provided)

    def _make_deletable(self, names: Iterable[str]) -> None:
        """Put names in the globals, where `del` looks. It has to work even on a value that does not load."""
        for name in names:
            if (
                self.globals.get(name, _ABSENT) is _CACHED_BUILTINS.get(name)
                and name in self._borrowed.keys() - self._bound
            ):
                del self.globals[name], self._borrowed[name]
            if name not in self.globals and name not in self._borrowed:
                try:
                    self._bind(name)
                except Error as error:
                    self._bind_placeholder(name, error)

    def _bind_placeholder(self, name: str, error: Error) -> None:
        self.globals[name] = self._borrowed[name] = Placeholder(partial(type(error), str(error), hint=error.hint))
        self._bound.add(name)

    def _expose(self) -> None:
        """Make the globals what they would be in plain Python: every variable, and no builtin."""
        if self._exposed:
            return
        self._exposed = True
        for name in self._borrowed.keys() & _CACHED_BUILTINS.keys() - self.provided.keys() - self._bound:
            if self.globals.get(name) is self._borrowed.pop(name):
                del self.globals[name]
        self._bind_all([*self.heap.host.names(""), *self.provided])

    def _bind_all(self, names: Iterable[str]) -> None:
        for name in names:
            try:
                self._bind_as_input(name)
            except Error as error:
                if not isinstance(error, NameError):  # what was never stored is simply not there
                    self._bind_placeholder(name, error)

    def _globals_for(self, caller: FrameType) -> dict[str, Any]:
        """What `globals()` returns to a caller: the globals, with all that it may look up in them."""
        with self._lock:
            if self._pid != os.getpid():
                return self.globals
            if (
                self._keys_asked
                and self._keys_asked[0] == caller.f_code.co_filename
                and not self._keys_asked[1] & _CACHED_BUILTINS.keys()
            ):
                self._bind_all(self._keys_asked[1])
            else:
                self.reach.exposes = True
            self._follow_reach()
            return self.globals

    def names(self) -> list[str]:
        """Every name that plain Python would have in these globals. Nothing is loaded."""
        with self._lock:
            stored = set(self.heap.host.names("")) - self._bound if self._pid else set()
            here = {name for name in list(self.globals) if not self._is_borrowed(name)}
            return sorted(stored | here | self.provided.keys() | (self._bound & self.globals.keys()))

    def load_for_others(self) -> None:
        """Load all that the cell's functions name, for a thread or process that cannot ask the store."""
        if self._pid == os.getpid():
            with self._lock:
                self.reach.ships = True
                self._follow_reach()

    # `current().vars`

    def variables(self) -> list[str]:
        return [name for name in self.names() if name not in RESERVED and name not in self.provided]

    def get(self, name: str) -> object:
        with self._lock:
            self._require_cell()
            self.builder.note_read(name)
            self._prover.named_by_functions.add(name)
            if name not in self.variables():
                raise KeyError(name)
            return self.globals[name] if name in self.globals and name not in self._borrowed else self._find(name)

    def delete(self, name: str) -> None:
        with self._lock:
            self._require_cell()
            self._make_deletable([name])
            del self.globals[name]

    def setting(self, name: str) -> object:
        """A stored setting's value."""
        with self._lock:
            self._require_cell()
            value = self.heap.value_of(name)
            self._follow_reach()
            return value

    def _require_cell(self) -> None:
        if self._pid != os.getpid():
            raise Refused("The cell that this belongs to has ended.", hint="Use it while a cell is running.")

    # For recipes

    def assigned(self) -> set[str]:
        """The names that the cell has assigned without reading them first."""
        return {name for name in list(self.globals) if not self._is_borrowed(name)} - self._bound

    def in_play(self) -> set[str]:
        """The names whose values may no longer be the stored ones."""
        held = {name for unit in self.heap.held for name in unit.values}
        return self.assigned() | self._bound | self.heap.touched.keys() | held

    def given(self, name: str, *, load: bool = True) -> list[object]:
        """The value of a name or a class's key in a list, which is empty if there is none or it is a builtin."""
        if is_class_key(name):
            unit = self.heap.touch(name) if load else self.heap.warm.get(name)
            return [unit.values[name]] if unit and name in unit.values else []
        if load and name not in self.globals:
            with suppress(KeyError):
                self._find(name)
        is_builtin = self._is_borrowed(name) and name in self._absent
        return [self.globals[name]] if name in self.globals and not is_builtin else []

    def _is_borrowed(self, name: str) -> bool:
        return name in self._borrowed and self._borrowed[name] is self.globals.get(name, _ABSENT)

    # Ending a cell

    def save(self, cell: Compiled, settings: dict[str, object], ended: set[str]) -> Changes:
        """Write what the cell changed. `settings` are saved along with the variables, and those in `ended` deleted."""
        with self._lock:
            if self.builder.used:  # to assign a derived variable its own value makes it an ordinary one
                for name in self.builder.used & source.surely_assigned(cell.tree):
                    self._borrowed.pop(name, None)
            bindings, ignored = self._bindings()
            bindings |= settings
            settings.clear()  # or it would seem that an outsider holds them
            for name in self.builder.release(bindings) & self.globals.keys() - bindings.keys():
                ignored[name] = "it is derived, so the change to it lasted for this cell only"
            deleted = self._bound - self.globals.keys()
            touched = list(self.heap.touched)
            reading = self._proof_of_reading(cell)
            if reading:
                self._codes.clear()  # its functions can only read too
            passed_over = self._prover.pass_over(bindings) if reading and not reading.given_columns else {}
        changes = save(self.heap, bindings, deleted | ended, wrote_no_array=reading is not None)
        derived = [self.globals.get(name) for name in self.builder.used]
        self.transactions.find_open([*self.heap.live_objects([*touched, *bindings]), *derived])
        changes["lost"] |= ignored
        self.builder.settle(changes)
        self._saved = bindings | passed_over
        return changes

    def _proof_of_reading(self, cell: Compiled) -> Reading | None:
        """What the cell names, if it can have done no more than read data and replace columns of frames."""
        if self.reach.exposes or self.builder.used or not self._started_empty:
            return None
        if any(_CACHED_BUILTINS.get(name) is not each for name, each in self._borrowed.items()):
            return None
        return self._prover.prove(cell.tree, self.extra_builtins.keys())

    def _bindings(self) -> tuple[dict[str, object], dict[str, str]]:
        """The variables that are in the globals, and why each other name there will not be stored."""
        bindings: dict[str, object] = {}
        ignored = {}
        for name, value in list(self.globals.items()):
            if name in RESERVED or self._borrowed.get(name, _ABSENT) is value:
                continue
            if name in self.provided:
                ignored[name] = "the host provides this name, so the assignment lasted for this cell only"
            elif not is_variable_name(name):
                ignored[repr(name)[:80]] = "a variable's name has to be a short line of printable text"
            else:
                bindings[name] = value
        return bindings, ignored

    def find_open_transactions(self) -> None:
        """Find those of a cell that has failed. `save` does it for one that succeeded."""
        own = [value for name, value in list(self.globals.items()) if name not in RESERVED | self.provided.keys()]
        self.transactions.find_open([*self.heap.live_objects(self.heap.touched), *own])

    def roll_back_transactions(self) -> None:
        """Roll back what was found. Where that fails the connection is closed, so that it commits nothing later."""
        notices, stuck = self.transactions.roll_back()
        print(notices, end="", file=sys.stderr)
        for connection in stuck:
            self.heap.forget_live(connection)
            with suppress(Exception):
                if not inspect.iscoroutinefunction(connection.close):
                    connection.close()

    def clear(self) -> None:
        for name in list(self.globals):
            if name not in RESERVED or name in ("__annotations__", "__warningregistry__"):
                self.globals.pop(name, None)

    def end(self) -> None:
        """Empty the globals, but for what a thread has assigned since they were saved: the next cell commits that."""
        with self._lock:
            saved = self._saved
            late = {
                name: self.globals[name] for name in saved if self.globals.get(name, saved[name]) is not saved[name]
            }
            self._prover.note_functions(self._codes, self._followed_units, self.reach)
            self._pid = None
            self.clear()
            self.globals.update(late, __name__="__main__", __doc__=None)
            self._reset()


# The module


def make_main(find: Callable[[str], object]) -> types.ModuleType:
    """A `__main__` module. `find` returns a missing name's value, builtins included, or raises KeyError."""

    class Main(types.ModuleType):
        def __getattr__(self, name: str) -> object:
            try:
                if not name.startswith("__") and (value := find(name)) is not vars(builtins).get(name, find):
                    return value
            except KeyError:
                pass
            if name.startswith("__") or host_main is None:
                raise AttributeError(name)
            return getattr(host_main, name)  # the host's threads still look for their own classes here

    host_main = sys.modules.get("__main__")
    module = Main("__main__")
    vars(module)["__builtins__"] = _Builtins(vars(module), find)
    return module


def own_objects(module: types.ModuleType) -> dict[str, object]:
    """The namespace's own parts, by anchor. A variable can come to hold one, as after `exec(text, scope)`."""
    namespace = vars(module)
    return {"<main>": module, "<globals>": namespace, "<hook>": namespace["__builtins__"], "<builtins>": vars(builtins)}


class _Builtins(dict[str, Any]):
    """Builtins that ask a hook. It holds the real ones too, since Python reads a few without `__getitem__`."""

    def __init__(self, serves: dict[str, Any], find: Callable[[str], object]) -> None:
        super().__init__(vars(builtins))
        self.serves = serves
        self._find = find

    def __getitem__(self, name: str) -> object:
        # `eval(text, {})` inherits these builtins, and must not see the variables.
        if sys._getframe(1).f_globals.get("__name__") != "__main__":
            return vars(builtins)[name]
        return self._find(name)


def introspector(
    name: str, own: dict[str, Any], names: Callable[[], list[str]], whole: Callable[[types.FrameType], dict[str, Any]]
) -> Callable[..., object]:
    """A builtin such as `dir`, made to show also the variables that are not yet loaded into the globals `own`."""
    real = vars(builtins)[name]

    def introspect(*arguments: object) -> object:
        if arguments:
            return real(*arguments)
        frame = sys._getframe(1)
        scope = frame.f_globals if name == "globals" else frame.f_locals
        if scope is not own or (frame.f_code.co_flags & CO_OPTIMIZED and name != "globals"):
            return sorted(scope) if name == "dir" else scope
        return names() if name == "dir" else whole(frame)

    introspect.__name__ = introspect.__qualname__ = name
    return introspect
