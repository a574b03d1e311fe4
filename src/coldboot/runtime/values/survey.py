"""Finding which variables share objects, and which of them something outside can reach.

One walk over the garbage collector's view of the values answers both. An object with a single reference cannot be
shared, so only the others are remembered. For those, a reference count higher than the references that the walk
found means that a module, a thread or the host holds the object too.
"""

import functools
import gc
import os
import sys
import types
import typing
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import compress
from typing import Any

from coldboot.base import libraries
from coldboot.runtime.protocol import CLASS_PREFIX, is_class_key
from coldboot.runtime.values import arrays, containers, imported, traits
from coldboot.runtime.values.containers import PLAIN
from coldboot.runtime.values.placeholder import Placeholder
from coldboot.runtime.values.traits import captured_globals, class_attributes, virtual_subclasses

_LONGEST_UNSHARED_TEXT = 64
_NOT_FOLLOWED = (
    *(types.FrameType, types.TracebackType, Placeholder, typing.TypeVar, typing.ForwardRef),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType, types.MethodDescriptorType),
)


@dataclass
class Group:
    """Names that have to be stored together, largest first. A cell's class has a key of its own among them."""

    values: dict[str, object] = field(default_factory=dict)
    views: set[int] = field(default_factory=set)  # arrays to store as views of their owner
    code: list[types.CodeType] = field(default_factory=list)  # of the cell functions in it
    scopes: dict[int, object] = field(default_factory=dict)  # by id of a function's own globals: the value that is them
    anchors: set[str] = field(default_factory=set)
    imported: set[int] = field(default_factory=set)  # objects that belong to a module
    repeated: set[int] = field(default_factory=set)  # objects that it reaches more than once
    kinds: set[type] = field(default_factory=set)  # of its objects, less some that are plain data
    shares_parts: bool = False  # two of its names reach some other object, which may be a part of one of those
    held: bool = False  # something outside the variables can change it
    borrows: bool = False  # it shares memory with another group in a way that storing does not keep


def _count_of_a_sole_child() -> int:
    """What `getrefcount` says of an object with one parent, in a loop over a layer."""
    parent: list[object] = [[]]
    for thing in gc.get_referents(parent):
        count = sys.getrefcount(thing)
    return count


_SOLE = _count_of_a_sole_child()


class Survey:
    """One walk over some values, a layer of referents at a time. `anchors` and `class_keys` give names by id."""

    def __init__(self, anchors: Mapping[int, str], class_keys: Mapping[int, str]) -> None:
        self.findings = Findings(class_keys)
        self._anchors = anchors
        self._singletons = traits.Singletons()
        self._ignored: set[type] = set(traits.SCALARS)
        self._visitors: dict[type, Callable[[Any], None]] = {}
        self._pending: list[str] = []
        self._root = ""
        self._watching = True
        self._is_sole = False  # whether the object being visited has one reference only
        self._parents: list[object] = []  # whose referents make up the next layer
        self._children: list[object] = []
        self._unwatched: list[object] = []  # walked last: others may hold these without being able to change a value
        self._drawing_parts: list[object] = []
        self._in_drawing = False

    def groups(
        self, roots: dict[str, object], together: Iterable[list[str]] = (), holders: Iterable[object] = ()
    ) -> list[Group]:
        """Partition the roots.

        Args:
            together: lists of names that stay in one group in any case.
            holders: the caller's own containers, whose references are no outsider's.
        """
        self.findings.roots = dict(roots)
        self._pending = list(roots)
        try:
            for name in self._pending:  # grows as new classes are met
                self._walk(name)
        finally:
            self._visitors.clear()  # they make a cycle, which would keep every value referenced until the next gc
        self._parents = []
        return self.findings.conclude(together, [roots, *holders])

    def _walk(self, name: str) -> None:
        self._root, self._watching = name, True
        if is_class_key(name):
            self._open_class(self.findings.roots[name])
        else:
            self._children.append(self.findings.roots[name])
        self._drain()
        self._watching = False
        while self._unwatched:
            self._children, self._unwatched = self._unwatched, []
            self._drain()
        self._in_drawing = True
        while self._drawing_parts or self._unwatched:
            self._children, self._drawing_parts, self._unwatched = self._drawing_parts + self._unwatched, [], []
            self._drain()
        self._in_drawing = False

    def _drain(self) -> None:
        """Visit layer after layer, until one is empty."""
        ignored, count = self._ignored, sys.getrefcount
        while self._parents or self._children:
            layer = gc.get_referents(*self._parents)
            layer += self._children  # in place: a copy would be two more passes over every object
            self.findings.weight[self._root] += len(layer)
            self._children = []
            if len(layer) >= containers.LONG:
                layer, weight = containers.without_trees(layer)
                self.findings.weight[self._root] += weight
            types_here = set(map(type, layer))
            self.findings.found[self._root].kinds |= types_here
            if not types_here.isdisjoint(ignored):
                types_here -= ignored
                layer = list(compress(layer, map(types_here.__contains__, map(type, layer)))) if types_here else []
            # Large plain data is a tree, and passes a whole layer at a time without a loop in Python.
            if types_here <= PLAIN and max(map(count, layer), default=0) <= containers.SOLE:
                self._parents = layer
                continue
            self._parents = parents = []
            for thing in layer:
                kind = type(thing)
                if kind in PLAIN and count(thing) == _SOLE:
                    parents.append(thing)
                elif id(thing) in self._anchors:
                    self.findings.found[self._root].anchors.add(self._anchors[id(thing)])
                else:
                    self._is_sole = count(thing) == _SOLE
                    if not self._is_sole and id(thing) in imported.BY_ID:
                        self.findings.found[self._root].imported.add(id(thing))
                    (self._visitors.get(kind) or self._choose(kind))(thing)

    def _choose(self, kind: type) -> Callable[[Any], None]:
        """The visitor for a type. Each visitor queues the parts of an object that are to be walked."""
        visitor: Callable[[Any], None]
        unstored = libraries.loaded("unittest.mock", "MagicMixin") + libraries.loaded("asyncio", "AbstractEventLoop")
        if issubclass(kind, _NOT_FOLLOWED + unstored) or traits.is_value_type(kind):
            self._ignored.add(kind)
            visitor = self._skip
        elif issubclass(kind, type):
            visitor = self._class
        elif issubclass(kind, types.ModuleType):
            visitor = self._module
        elif issubclass(kind, libraries.loaded("pandas", "Index")):
            visitor = self._index
        elif issubclass(kind, Enum):
            visitor = self._member
        elif issubclass(kind, libraries.loaded("numpy", "ndarray")):
            visitor = self._array
        elif issubclass(kind, libraries.loaded("pandas", "DataFrame", "Series")):
            visitor = self._frame
        elif issubclass(kind, _drawing_kinds()):
            visitor = self._drawing
        elif issubclass(kind, weakref.ref):
            visitor = self._weak_reference
        elif kind.__module__ == "typing" or kind in (types.GenericAlias, types.UnionType):
            visitor = self._annotation
        else:
            special: dict[type, Callable[[Any], None]] = {
                tuple: self._tuple,
                frozenset: self._tuple,
                types.FunctionType: self._function,
                types.BuiltinFunctionType: self._builtin,
                functools._lru_cache_wrapper: self._cached_function,
            }
            visitor = special.get(kind, self._object)
        self._visitors[kind] = visitor
        return visitor

    def _is_new(self, thing: object, *, references: int = 1, watched: bool = True) -> bool:
        """Count a reference to a mutable object, and say whether its contents are still to be walked."""
        if self._is_sole and not weakref.getweakrefcount(thing):
            return True
        if seen := self.findings.shared.get(id(thing)):
            seen.references += references
            self.findings.found[self._root].repeated.add(id(thing))
            if seen.root != self._root and not (seen.in_drawing and self._in_drawing):
                self.findings.unite(seen.root, self._root)
                self.findings.found[self._root].shares_parts |= id(thing) not in imported.BY_ID
            return False
        self.findings.shared[id(thing)] = SharedObject(
            thing, self._root, references, watched and self._watching, self._in_drawing
        )
        return True

    def _skip(self, thing: object) -> None:
        pass

    def _object(self, thing: object) -> None:
        if not self._is_sole and id(thing) in self._singletons.of_type(type(thing)):
            return
        if self._is_new(thing, watched=type(thing) is not object):
            self._parents.append(thing)

    def _tuple(self, thing: tuple[object, ...]) -> None:
        if not self._is_constant(thing, depth=4):
            self._object(thing)

    def _is_constant(self, thing: Any, depth: int) -> bool:
        return depth > 0 and all(
            type(item) in self._ignored
            or (type(item) in (tuple, frozenset) and self._is_constant(item, depth - 1))
            or (isinstance(item, type) and traits.is_importable(item))
            for item in thing
        )

    def _builtin(self, thing: types.BuiltinFunctionType) -> None:
        if not isinstance(thing.__self__, types.ModuleType | type | None) and self._is_new(thing):
            owner = thing.__self__
            if id(owner) in self._singletons.of_type(type(owner)):
                self.findings.shared.pop(id(thing), None)  # such as random.random, which is the library's too
            else:
                self._parents.append(thing)

    def _function(self, thing: Any) -> None:
        if traits.is_importable(thing) or not self._is_new(thing):
            return
        home = thing.__globals__
        hidden = (id(home), id(thing.__builtins__), id(thing.__annotations__))
        self._children += [each for each in gc.get_referents(thing) if id(each) not in hidden]
        self._unwatched += thing.__annotations__.values()
        if traits.is_cell_globals(home):
            self.findings.found[self._root].code.append(thing.__code__)
        elif traits.module_of_globals(home) is None:
            self.findings.own_globals[id(home)].add(self._root)
            self._unwatched += captured_globals(thing).values()

    def _module(self, thing: types.ModuleType) -> None:
        if not traits.is_registered(thing) and self._is_new(thing):
            self.findings.scopes[id(vars(thing))] = thing, self._root
            self._unwatched += [value for name, value in vars(thing).items() if not name.startswith("__")]

    def _drawing(self, thing: object) -> None:
        """A part of a figure. Those include defaults that every other figure holds too, and that nothing changes."""
        was_inside, self._in_drawing = self._in_drawing, False
        if self._is_new(thing):
            self._drawing_parts += gc.get_referents(thing)
        self._in_drawing = was_inside

    def _index(self, thing: object) -> None:
        self.findings.indexes[id(thing)].add(self._root)

    def _cached_function(self, thing: Any) -> None:
        if not traits.is_importable(thing) and self._is_new(thing):
            # Its cache may hold variables. The marker and the CacheInfo class are functools' own.
            self._unwatched += [each for each in gc.get_referents(thing) if type(each) not in (object, type)]

    def _annotation(self, thing: object) -> None:
        self._unwatched += [getattr(thing, name, None) for name in ("__origin__", "__supertype__")]
        self._unwatched += [*getattr(thing, "__args__", ()), *getattr(thing, "__metadata__", ())]

    def _weak_reference(self, thing: weakref.ref[Any]) -> None:
        target = weakref.ref.__call__(thing)
        if seen := self.findings.shared.get(id(target)):
            self.findings.unite(seen.root, self._root)
        else:
            self._unwatched.append(target)

    def _class(self, thing: type) -> None:
        key = self.findings.class_keys.get(id(thing))
        if key is None:
            if traits.is_importable(thing):
                return
            key = self.findings.class_keys[id(thing)] = (
                f"{CLASS_PREFIX}{ascii(thing.__name__)[1:-1][:60]} {os.urandom(6).hex()}>"
            )
            self.findings.roots[key] = thing
            self._pending.append(key)
        elif key not in self.findings.roots:
            self.findings.classes_elsewhere.add(key)
        self.findings.uses[self._root].add(key)

    def _open_class(self, thing: Any) -> None:
        self._unwatched += [type(thing), *thing.__bases__, *virtual_subclasses(thing)]
        for name, value in class_attributes(thing).items():
            is_data = not name.startswith("__") and not hasattr(type(value), "__get__")
            (self._children if is_data else self._unwatched).append(value)

    def _member(self, thing: Enum) -> None:
        if anchor := self._anchors.get(id(type(thing))):  # a skill exports its class
            self.findings.found[self._root].anchors.add(anchor)
            return
        self._class(type(thing))
        if self.findings.roots[self._root] is type(thing) and self._is_new(thing, watched=False):
            self._parents.append(thing)

    def _array(self, thing: Any) -> None:
        owner = arrays.owner_of(thing)
        if type(thing) is sys.modules["numpy"].ndarray and (arrays.is_raw(thing.dtype) or thing.dtype == object):
            self.findings.arrays[id(owner)][id(thing)] = self._root
            self.findings.weight[self._root] += thing.nbytes >> 8
            self._array_chain(thing)
        elif self._is_new(thing):
            self._parents.append(thing)
            self._view_from_inside(thing, copies_on_write=False)

    def _array_chain(self, array: Any) -> None:
        ndarray = sys.modules["numpy"].ndarray
        while self._is_new(array):
            if not isinstance(array.base, ndarray):
                self._children.append(array.base)
                if array.dtype.hasobject and array.base is None:
                    self._children += array.ravel("K").tolist()
                return
            array, self._is_sole = array.base, False

    def _frame(self, thing: Any) -> None:
        if not self._is_new(thing):
            return
        self._class(type(thing))
        self._unwatched += [thing.attrs, *(getattr(thing, name, None) for name in thing._metadata)]
        self._unwatched += arrays.own_attributes(thing).values()
        for axis in thing.axes:
            self.findings.axes[id(axis)].add(self._root)
        for column in arrays.columns_of(thing):
            for array in arrays.ndarrays_in(column):
                self.findings.weight[self._root] += array.nbytes >> 8
                self._view_from_inside(array, copies_on_write=arrays.pandas_copies_on_write())

    def _view_from_inside(self, array: Any, *, copies_on_write: bool) -> None:
        """Note an array that is stored as a copy of its own, even if its memory is shared now."""
        owner = arrays.owner_of(array)
        viewers = self.findings.other_viewers[id(owner)]
        viewers[self._root] = viewers.get(self._root, True) and copies_on_write
        if getattr(owner, "base", None) is not None:  # such as a mapped file, which others can write
            self.findings.found[self._root].kinds.add(type(owner.base))
        if array.dtype.kind == "O":
            kinds = set(map(type, array.ravel("K").tolist())) - self._ignored
            mutable = not all(map(traits.is_value_type, kinds))
            self._is_sole = False
            if mutable and self._is_new(owner, references=0, watched=False):
                self._children += owner.ravel("K").tolist()


def shares_nothing(value: Any) -> bool:
    """Whether a value is a number or a short text, which is stored by itself wherever it came from."""
    if type(value) in (str, bytes):
        return len(value) <= _LONGEST_UNSHARED_TEXT
    return type(value) in traits.SCALARS or isinstance(value, libraries.loaded("numpy", "number", "bool_"))


def _drawing_kinds() -> tuple[type, ...]:
    frames = libraries.loaded("matplotlib.backend_bases", "FigureManagerBase", "FigureCanvasBase")
    return frames + libraries.loaded("matplotlib.artist", "Artist")


@dataclass(slots=True)
class SharedObject:
    """An object with more than one reference."""

    thing: object
    root: str  # the name from which it was first reached
    references: int  # that the walk has found
    watched: bool  # more references than those mean that an outsider holds it
    in_drawing: bool  # it was first seen as a part of a figure


class Findings:
    """What a walk saw, by the root from which it saw it. Roots that share objects are united, as in union-find."""

    def __init__(self, class_keys: Mapping[int, str]) -> None:
        self.class_keys = dict(class_keys)
        self.classes_elsewhere: set[str] = set()  # known classes that were reached but are not among the roots
        self.shared: dict[int, SharedObject] = {}
        self._leader: dict[str, str] = {}
        self.roots: dict[str, object] = {}
        self.found: dict[str, Group] = defaultdict(Group)
        self.weight: dict[str, int] = defaultdict(int)
        self.uses: dict[str, set[str]] = defaultdict(set)
        self.arrays: dict[int, dict[int, str]] = defaultdict(dict)  # by owner: each array on it, and its root
        self.other_viewers: dict[int, dict[str, bool]] = defaultdict(dict)  # by owner: root, and if it copies on write
        self.indexes: dict[int, set[str]] = defaultdict(set)  # pandas indexes that are values in their own right
        self.axes: dict[int, set[str]] = defaultdict(set)  # and those of frames
        self.scopes: dict[int, tuple[object, str]] = {}  # the dicts of modules that cannot be imported
        self.own_globals: dict[int, set[str]] = defaultdict(set)

    def conclude(self, together: Iterable[list[str]], holders: list[object]) -> list[Group]:
        for names in together:
            for name in names:
                self.unite(names[0], name)
        self._unite_identical_roots()
        self._unite_indexes()
        self._unite_scopes()
        self._unite_classes()
        self._note_held(holders)
        self._note_memory()
        return self._collect()

    def _leader_of(self, name: str) -> str:
        while (leader := self._leader.get(name, name)) != name:
            self._leader[name] = name = self._leader.get(leader, leader)
        return name

    def unite(self, first: str, second: str) -> None:
        if first != second:
            self._leader[self._leader_of(second)] = self._leader_of(first)

    def _unite_identical_roots(self) -> None:
        """Two names for one class, table or long string stay one object, although it is not walked."""
        first_name: dict[int, str] = {}
        for name, value in self.roots.items():
            if self._keeps_its_identity(value):
                self.unite(first_name.setdefault(id(value), name), name)

    def _keeps_its_identity(self, value: Any) -> bool:
        if type(value) in (str, bytes):
            return len(value) > _LONGEST_UNSHARED_TEXT
        if type(value) in (tuple, frozenset):
            return len(value) > 0
        return id(value) in self.class_keys or hasattr(type(value), "shape")

    def _unite_indexes(self) -> None:
        """Frames often share an index, which is no reason to store them together unless a value holds it too."""
        for identity, roots in self.indexes.items():
            first, *others = roots | self.axes.get(identity, set())
            for other in others:
                self.unite(first, other)

    def _unite_scopes(self) -> None:
        """A function made by `exec(text, scope)` stays tied to that scope if a value holds it."""
        for identity, roots in self.own_globals.items():
            seen = self.shared.get(identity)
            if scope := (seen.thing, seen.root) if seen else self.scopes.get(identity):
                self.found[scope[1]].scopes[identity] = scope[0]
                for root in roots:
                    self.unite(scope[1], root)
                if seen:
                    seen.watched = False  # each function refers to it

    def _unite_classes(self) -> None:
        """A group that defines a class takes in every class that it uses, so that units form no cycle."""
        while True:
            defining = {self._leader_of(name) for name in self.roots if is_class_key(name)}
            links = [
                (name, key)
                for name, keys in self.uses.items()
                if self._leader_of(name) in defining
                for key in keys - self.classes_elsewhere
                if self._leader_of(key) != self._leader_of(name)
            ]
            if not links:
                return
            for name, key in links:
                self.unite(name, key)

    def _note_held(self, holders: list[object]) -> None:
        # The walk counted one reference to each root, which stands for the one in self.roots.
        for identity in map(id, gc.get_referents(*holders)):
            if seen := self.shared.get(identity):
                seen.references += 1
        for seen in self.shared.values():
            if seen.watched and sys.getrefcount(seen.thing) - 2 > seen.references:
                self.found[seen.root].held = True

    def _note_memory(self) -> None:
        """Mark the arrays to store as views, and the groups whose memory another can see."""
        for owner, on_it in self.arrays.items():
            if len(on_it) > 1 or (owner not in on_it and self._is_a_root_bytearray(owner)):
                for identity, root in on_it.items():
                    self.found[root].views.add(identity)
        for owner, viewers in self.other_viewers.items():
            writers = {*self.arrays.get(owner, {}).values(), *(root for root in viewers if not viewers[root])}
            if len({self._leader_of(root) for root in writers | viewers.keys()}) > 1:
                for root in writers:
                    self.found[root].borrows = True

    def _is_a_root_bytearray(self, identity: int) -> bool:
        return identity in self.shared and isinstance(self.shared[identity].thing, bytearray)

    def _collect(self) -> list[Group]:
        groups: dict[str, Group] = defaultdict(Group)
        for name in sorted(self.roots, key=self._storing_order):
            group, found = groups[self._leader_of(name)], self.found[name]
            group.values[name] = self.roots[name]
            group.views |= found.views
            group.repeated |= found.repeated
            group.kinds |= found.kinds
            group.code += found.code
            group.scopes |= found.scopes
            group.anchors |= found.anchors
            group.imported |= found.imported
            group.shares_parts |= found.shares_parts
            group.held |= found.held
            group.borrows |= found.borrows
        self.shared.clear()
        return list(groups.values())

    def _storing_order(self, name: str) -> tuple[int, int, str]:
        value: Any = self.roots[name]
        return (0, len(value.__mro__), name) if is_class_key(name) else (1, -self.weight[name], name)
