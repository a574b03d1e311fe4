"""Building derived variables where cells run, and keeping each value for as long as its inputs stand.

An input that the cell has not used is checked by its address in the store, and is not loaded. One that the cell may
have changed is checked by its fingerprint, so a recipe sees what the cell has done so far.
"""

import copy
import dis
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from inspect import CO_COROUTINE
from types import CodeType
from typing import Any, Protocol

from coldboot.base.errors import BadInput, Error, LoadError, Refused, StoreError
from coldboot.runtime.databases import is_connection
from coldboot.runtime.kernel import recipe_files
from coldboot.runtime.kernel.recipe_files import FileRecorder
from coldboot.runtime.output import Redactions, noting_redactions
from coldboot.runtime.protocol import (
    RECIPE,
    RESERVED,
    Build,
    BuildRecord,
    Changes,
    FileState,
    Recipe,
    is_class_key,
)
from coldboot.runtime.settings.process import ProcessState
from coldboot.runtime.settings.tracker import CellSettings
from coldboot.runtime.source import HiddenAccess, compile_cell, reach_of, texts_in, words_in
from coldboot.runtime.values import traits
from coldboot.runtime.values.descriptions import describe
from coldboot.runtime.values.heap import Heap
from coldboot.runtime.values.pickler import LiveObject, PickleContext
from coldboot.runtime.values.survey import Group, Survey
from coldboot.runtime.values.units import PickledGroup

MAX_DEPTH = 50


class BuildScope(Protocol):
    """The cell in which a value is wanted."""

    heap: Heap
    globals: dict[str, Any]
    provided: dict[str, object]
    inputs: set[str]
    settings: CellSettings

    def in_play(self) -> set[str]: ...
    def assigned(self) -> set[str]: ...
    def given(self, name: str, *, load: bool = True) -> list[object]: ...


@dataclass
class _Basis:
    """All that a value was built from, through other derived variables too."""

    fingerprints: dict[str, "Fingerprint | None"] = field(default_factory=dict)  # None for a name that was no variable
    versions: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, FileState] = field(default_factory=dict)
    environment: dict[str, str | None] = field(default_factory=dict)
    provided: dict[str, object] = field(default_factory=dict)
    classes: dict[str, object] = field(default_factory=dict)

    def add(self, other: "_Basis") -> None:
        """Take in the basis of an input that is derived too. Where both have a name, the older counts."""
        for name, known in vars(self).items():
            known |= getattr(other, name)


@dataclass
class _Built:
    """A derived value in memory."""

    address: str
    value: object
    fingerprint: "Fingerprint"
    basis: _Basis
    about: dict[str, Any]
    redacted: Redactions


class RecipeBuilder:
    """Builds derived values for one namespace, and keeps them from cell to cell."""

    def __init__(self, scope: BuildScope, project: str) -> None:
        self._scope = scope
        self._heap = scope.heap
        self._project = project
        self._built: dict[str, _Built] = {}
        self._stack: list[str] = []  # the recipes that are being built, outermost first
        self._in_play: set[str] = set()  # when the outermost build began
        self._fresh: dict[str, set[str]] = {}  # built in this cell, with the inputs that may differ from the store's
        self._asked: dict[str, set[str]] = {}  # by recipe: what it has read through `current().vars`
        self._side_effect: Error | None = None  # of a recipe in this cell
        self.used: set[str] = set()  # handed to this cell
        self.seen: dict[str, BuildRecord] = {}  # by this cell or its recipes, even if it then changes their inputs

    # During a cell

    def value_of(self, name: str, address: str) -> object:
        """A derived value for the running cell. It is built unless the one in memory is current."""
        value = self._get(name, address).value
        self.used.add(name)
        return value

    def note_read(self, name: str) -> None:
        """If a recipe is running, count as its input a variable that it asked `current().vars` for."""
        if self._stack:
            self._asked.setdefault(self._stack[-1], set()).add(name)

    def try_out(self, name: str, address: str) -> None:
        """Build a new recipe, to see that it works."""
        self._built.pop(name, None)
        self._get(name, address)

    def copy(self, name: str, address: str) -> dict[str, str]:
        """Give the host a derived value, stored as units. Returns their addresses by name."""
        built = self._get(name, address)
        return built.fingerprint.store(built.value)

    def _get(self, name: str, address: str) -> _Built:
        self._refuse_cycle(name, self._stack)
        if len(self._stack) >= MAX_DEPTH:
            raise Refused(f"Recipes are nested over {MAX_DEPTH} deep.", hint="Store one of the values on the way.")
        if not self._stack:
            self._in_play = self._scope.in_play()
        self._stack.append(name)
        try:
            if name not in self._built or not self._is_current(name, address):
                self._built.pop(name, None)  # first, to make room
                self._built[name] = self._build(name, address)
                self._fresh[name] = self._in_play
        finally:
            self._stack.pop()
        basis = self._built[name].basis
        self._scope.inputs.update(each for each in basis.versions if not is_class_key(each))
        self.seen[name] = BuildRecord(inputs=dict(basis.versions), files={}, about=self._built[name].about)
        return self._built[name]

    def _refuse_cycle(self, name: str, path: list[str]) -> None:
        if name in path:
            circle = " needs ".join([*path[path.index(name) :], name])
            raise Refused(f"{name!r} would be derived from itself: {circle}.", hint="Give the result another name.")

    def _is_current(self, name: str, address: str) -> bool:
        """Whether the value in memory is what the recipe would give now."""
        built = self._built[name]
        basis = built.basis
        if built.address != address or basis.versions.keys() & set(self._stack):
            return False
        if any(self._scope.provided.get(each, self) is not thing for each, thing in basis.provided.items()):
            return False
        if any(os.getenv(each) != value for each, value in basis.environment.items()):
            return False
        if any(self._heap.class_keys.get(id(kind)) != key for key, kind in basis.classes.items()):
            return False  # a class was loaded again, and the value has instances of the old one
        versions = self._heap.host.versions(list(basis.versions))
        moved = {each for each in versions if versions[each] != basis.versions[each]}
        files = {path: recipe_files.file_state(self._project, path, seen) for path, seen in basis.files.items()}
        if moved - self._in_play or any(files[path]["content"] != basis.files[path]["content"] for path in files):
            return False
        if not all(self._is_as_it_was(each, basis, load=True) for each in self._in_play & versions.keys()):
            return False
        basis.versions, basis.files = versions, files
        if moved:
            self._fresh[name] = self._in_play
        return True

    def _is_as_it_was(self, name: str, basis: _Basis, *, load: bool) -> bool:
        fingerprint, now = basis.fingerprints[name], self._scope.given(name, load=load)
        return fingerprint.matches(now[0]) if fingerprint and now else not (fingerprint or now)

    def _build(self, name: str, address: str) -> _Built:
        recipe = Recipe.load(self._heap.host.fetch(address.removeprefix(RECIPE)))
        program = RecipeProgram(recipe)
        basis = _Basis(files={path: recipe_files.file_state(self._project, path) for path in recipe.files})
        spelled = list(program.reach.texts)
        inputs = self._gather(program.reach, basis)
        if program.reach.mentioned & {"environ", "getenv"}:
            basis.environment = {text: os.getenv(text) for text in program.reach.texts if text.isidentifier()}
        recorder = FileRecorder(self._project, recipe.files, RecipeProgram.run.__code__)
        with self._without_side_effects(name, inputs, basis, seeds=program.reach.seeds):
            try:
                with recorder.recording([*spelled, *program.reach.texts], program.reach.mentioned):
                    value = program.run(inputs)
            except (StoreError, MemoryError):
                raise
            except (Exception, SystemExit) as error:
                raise LoadError(
                    f"The recipe of {name!r} failed: {type(error).__name__}: {error}",
                    hint=getattr(error, "hint", None) or "Put back what it needs, or derive it again with other code.",
                ) from error
        if asked := self._asked.pop(name, set()) - basis.fingerprints.keys():
            program.reach.reads |= asked
            inputs |= self._gather(program.reach, basis)
        for each in inputs.keys() & self.used & self._built.keys():
            if inputs[each] is self._built[each].value:
                basis.add(self._built[each].basis)
        value = _apart_from(self._heap, inputs, value)
        fingerprint, redacted = Fingerprint(self._heap, name, value), Redactions()
        # A connection sees each change by itself, and to replace it would drop its open transaction.
        basis.files = recorder.files(with_databases=not fingerprint.has_connection) | basis.files
        with noting_redactions(redacted, f"the description of {name}"):
            about = describe(value, name) | {"size": fingerprint.size}
        return _Built(address, value, fingerprint, basis, about, redacted)

    def _gather(self, reach: HiddenAccess, basis: _Basis) -> dict[str, object]:
        """Load the names that a recipe reads, and those that the functions and classes among them read."""
        inputs: dict[str, object] = {}
        while wanted := (reach.reads | self._spelled(reach)) - RESERVED - basis.fingerprints.keys():
            for name in sorted(wanted):
                self._refuse_cycle(name, self._stack)
                basis.fingerprints[name] = None
                for value in self._scope.given(name):
                    inputs[name] = value
                    fingerprint = basis.fingerprints[name] = Fingerprint(self._heap, name, value)
                    reach.add(reach_of(fingerprint.code))
                    reach.reads |= fingerprint.stored_classes
                    reach.texts.update(texts_in(value))
        basis.provided |= {name: inputs[name] for name in inputs.keys() & self._scope.provided.keys()}
        basis.classes |= {name: inputs[name] for name in inputs if is_class_key(name)}
        basis.versions = self._heap.host.versions(sorted(basis.fingerprints))
        return inputs

    def _spelled(self, reach: HiddenAccess) -> set[str]:
        """Variables that a library or `globals()` will look up by a name in a string, as in `df.query("n > @low")`."""
        if not reach.peeks and "globals" not in reach.reads:
            return set()
        words = sorted({word for text in reach.texts for word in words_in(text)[0]} - set(self._stack))
        found = zip(words, self._heap.host.locate(words, False), strict=True)
        return {word for word, address in found if address or word in self._scope.provided or word in self._in_play}

    @contextmanager
    def _without_side_effects(
        self, name: str, inputs: dict[str, object], basis: _Basis, *, seeds: bool
    ) -> Iterator[None]:
        """Run a recipe, undo its changes to settings, and raise Refused if it changed a variable.

        A recipe runs at moments that nobody chose, so nothing may depend on whether it has.
        """
        names = self._scope.globals
        before = dict(names)
        ambient = ProcessState(self._project, {"cwd": "."})
        if seeds:
            ambient.watch_random_streams()
        self._heap.host.building(True)
        try:
            with self._scope.settings.restoring_options():
                yield
        finally:
            ambient.leave()
            self._heap.host.building(False)
            changed = {each for each in before if names.get(each, self) is not before[each]}
            changed |= self._scope.assigned() - before.keys()
            changed |= {each for each in inputs if (was := basis.fingerprints[each]) and not was.matches(inputs[each])}
            if changed := changed - RESERVED:
                self._side_effect = Refused(
                    f"The recipe of {name!r} changed {', '.join(sorted(changed))}. Nothing was written.",
                    hint="A recipe may only read variables. Have it work on a copy.",
                )
                raise self._side_effect

    # At the end of a cell

    def release(self, bindings: dict[str, object]) -> set[str]:
        """Take back the values that a cell was given, and return the names of those that it changed."""
        if self._side_effect:  # and the cell caught the error
            raise self._side_effect
        if not self.used:
            return set()
        altered = self._forget_altered()
        for name in self.used & self._built.keys():
            built = self._built[name]
            if (value := _apart_from(self._heap, bindings, built.value)) is not built.value:
                built.value, built.fingerprint = value, Fingerprint(self._heap, name, value)
        return altered

    def _forget_altered(self) -> set[str]:
        """Drop the values that the cell changed in place, and those built from them. Returns the names of the first."""
        used = self.used & self._built.keys()
        altered = {name for name in used if not self._built[name].fingerprint.matches(self._built[name].value)}
        self._forget(
            altered | {name for name in self._fresh_ones() if altered & self._built[name].basis.versions.keys()}
        )
        return altered

    def settle(self, changes: Changes) -> None:
        """Keep for the next cell each value that was built from what this cell has now saved."""
        if not self._built:
            return
        written: dict[str, str | None] = dict.fromkeys(changes["deleted"])
        written |= {name: unit["address"] for unit in changes["units"] for name in unit["members"]}
        self._forget(written.keys() & self._built.keys())
        for name in self._fresh_ones():
            basis = self._built[name].basis
            in_doubt = basis.versions.keys() & {*written, *self._fresh[name]}
            if all(self._is_as_it_was(each, basis, load=False) for each in in_doubt):
                basis.versions |= {each: written[each] for each in basis.versions.keys() & written.keys()}
            else:
                del self._built[name]

    def roll_back(self, *, hurry: bool) -> None:
        """Drop the values that a failed cell changed, or built from its own changes."""
        self._forget(
            {name for name in self._fresh_ones() if self._fresh[name] & self._built[name].basis.versions.keys()}
        )
        if hurry or self._side_effect:
            self._forget({*self.used, *self._fresh})
        try:
            self._forget_altered()
        except Exception:  # the cell has failed already
            self._built.clear()

    def end(self) -> dict[str, Build]:
        """End the cell. Returns what was built in it and holds for the stored inputs."""
        builds = {}
        for name in self._fresh_ones():
            built = self._built[name]
            basis = built.basis
            sighting = BuildRecord(inputs=basis.versions, files=basis.files, about=built.about)
            builds[name] = Build(address=built.address, sighting=sighting, redacted=built.redacted)
        self._forget(
            {name for name in self.used & self._built.keys() if self._built[name].fingerprint.is_spent_by_reading}
        )
        self.used, self._fresh, self._asked, self._side_effect = set(), {}, {}, None
        self.seen = {}
        return builds

    def _fresh_ones(self) -> list[str]:
        return [name for name in self._fresh if name in self._built]

    def _forget(self, names: set[str]) -> None:
        for name in names:
            self._built.pop(name, None)


class RecipeProgram:
    """A recipe's compiled code. As in a function, the names that it assigns are its own."""

    def __init__(self, recipe: Recipe) -> None:
        self._name = recipe.name
        self._cell = cell = compile_cell(recipe.code)
        codes = cell.codes
        self.reach = reach_of(codes)
        self.reach.reads = set()
        self._assigned: set[str] = set()
        for name, is_read in (use for code in codes for use in _uses(code)):
            if name not in self._assigned:
                (self.reach.reads if is_read else self._assigned).add(name)
        if any(code.co_flags & CO_COROUTINE for code in codes):
            raise BadInput("A recipe cannot use `await`.", hint="Await it in a cell, and keep the result.")
        if recipe.name not in self._assigned and cell.last_expression is None:
            raise BadInput(
                f"The recipe gives {recipe.name!r} no value.",
                hint=f"End it with an expression, or have it assign to `{recipe.name}`.",
            )

    def run(self, inputs: dict[str, Any]) -> object:
        scope = inputs | {"__name__": "__main__", "__builtins__": __builtins__}
        exec(self._cell.body, scope)
        last = eval(self._cell.last_expression, scope) if self._cell.last_expression else None
        if self._name not in self._assigned:
            return last
        if self._name not in scope:
            raise NameError(f"it ended without assigning {self._name!r}")
        return scope[self._name]


def _uses(code: CodeType) -> Iterator[tuple[str, bool]]:
    """In order, each global name that top-level code mentions, and whether that is a read or an assignment."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL", "STORE_NAME", "STORE_GLOBAL"):
            yield instruction.argval, instruction.opname.startswith("LOAD")
        elif isinstance(instruction.argval, CodeType):
            inner = instruction.argval  # a function that calls itself reads no variable of its name
            yield from ((name, True) for name in reach_of([inner]).reads - {inner.co_name})


class Fingerprint:
    """A hash of a value as it is now, by which to tell later whether it has changed.

    It keeps no reference to the value, since that would look like an outsider's.
    """

    def __init__(self, heap: Heap, name: str, value: object) -> None:
        self._heap = heap
        self._name = name
        # New classes and live objects get random names, which a later fingerprint has to use again.
        self._classes: dict[str, object] = {}
        self._live: dict[int, LiveObject] = {}
        self.stored_classes: set[str] = set()
        self.code: list[CodeType] = []  # of the cell functions in it
        self.size = 0
        self._digests = []
        for group, packed in self._packed(value):
            self._digests.append(packed.fingerprint)
            self.code += group.code
            self.size += packed.size

    @property
    def is_spent_by_reading(self) -> bool:
        return any(traits.is_spent_by_reading(each.thing) for each in self._live.values())

    @property
    def has_connection(self) -> bool:
        return any(is_connection(each.thing) for each in self._live.values())

    def matches(self, value: object) -> bool:
        return [packed.fingerprint for _, packed in self._packed(value)] == self._digests

    def store(self, value: object) -> dict[str, str]:
        """Store the value. Returns the addresses of its unit, and of its classes that are stored nowhere else."""
        host, with_data = self._heap.host, self._heap.stores_data
        units = [(group.values, packed.store(host, with_data=with_data)) for group, packed in self._packed(value)]
        return {name: stored.address for names, stored in units for name in names}

    def _packed(self, value: object) -> Iterator[tuple[Group, PickledGroup]]:
        heap = self._heap
        survey = Survey(heap.anchor_names, heap.class_keys | {id(kind): key for key, kind in self._classes.items()})
        groups = survey.groups(self._classes | {self._name: value})
        found = survey.findings
        self._classes = {key: kind for key, kind in found.roots.items() if is_class_key(key) and key != self._name}
        self.stored_classes = found.classes_elsewhere
        context = PickleContext(heap.anchor_names, found.class_keys, False, self._live)
        return ((group, PickledGroup(group, context)) for group in groups)


def _apart_from(heap: Heap, others: Mapping[str, object], value: object) -> object:
    """The value, or a copy if it shares objects or memory with the others, so that neither side changes the other."""
    if not others:
        return value
    groups = Survey(heap.anchor_names, heap.class_keys).groups({**others, "": value})
    if any(group.borrows or ("" in group.values and group.values.keys() & others.keys()) for group in groups):
        with suppress(Exception):  # a live object has no copy
            return copy.deepcopy(value, {id(anchor): anchor for anchor in heap.anchors.values()})
    return value
