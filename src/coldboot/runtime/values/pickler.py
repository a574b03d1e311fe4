"""The pickler: how each type of object is reduced, and what becomes of one that cannot be."""

import abc
import copyreg
import functools
import gc
import itertools
import math
import operator
import os
import pickle
import re
import struct
import sys
import types
import typing
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import cloudpickle

from coldboot.base import libraries
from coldboot.runtime import source
from coldboot.runtime.output import type_name, without_secrets
from coldboot.runtime.protocol import Bytes
from coldboot.runtime.values import arrays, containers, imported, restore, traits
from coldboot.runtime.values.placeholder import Placeholder
from coldboot.runtime.values.survey import Group
from coldboot.runtime.values.traits import captured_globals, class_attributes, virtual_subclasses

Reduced = tuple[Any, ...]
PROTOCOL = 5
_FRAME_HEADER = 9  # bytes
_WRITEABLE = 0x400  # among an array's flags
_IN_BAND_BYTES = 16 << 10  # smaller arrays and buffers ride in the stream, not in chunks of their own
_SHORT_PARTS_BYTES = 1 << 20  # allowed for, beside the long containers of a value
_MAKERS = (list, set, dict, zip)
_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__"),
    *("__dict__", "__type_params__"),
)
# These go in as the class is made: making it needs them, or type.__setattr__ would take them for its own.
_SEEDED = ("__module__", "__doc__", "__slots__", "__dict__", "__name__", "__class__", "__orig_bases__")
_DICT_VIEWS = {type({}.keys()): "keys", type({}.values()): "values", type({}.items()): "items"}


@dataclass(frozen=True)
class LiveObject:
    """An object with no stored form, such as a file. A pickle has its token, by which this process finds it again."""

    thing: object
    token: str
    kind: str
    reason: str


@dataclass
class PickleContext:
    """What the picklers of one save share. `anchors` and `class_keys` give names by id."""

    anchors: Mapping[int, str]
    class_keys: Mapping[int, str]
    from_host: bool  # the host's own modules may not be there when a cell loads the value
    live: dict[int, LiveObject] = field(default_factory=dict)  # by id, so that a live object keeps its token
    singletons: traits.Singletons = field(default_factory=traits.Singletons)

    def live_object(self, thing: object, reason: str) -> LiveObject:
        if id(thing) not in self.live:
            self.live[id(thing)] = LiveObject(thing, os.urandom(8).hex(), type_name(type(thing)), reason)
        return self.live[id(thing)]


class LoadTimeCall:
    """Pickles as a call, made at this point of the load."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.reduced = function, arguments


class NeedsMemo(Exception):
    """A long container holds more than plain data, or would be much larger if what it repeats were written out."""


class Pickler(pickle.Pickler):
    """Pickles one group. The classes in `home` are written out, and other cells' classes are referred to by key.

    Each reducer returns what `__reduce__` would, or NotImplemented to leave the object to pickle.
    """

    def __init__(self, context: PickleContext, home: set[int], group: Group) -> None:
        self.file = Unframed()
        self.arrays: list[Any] = []
        self.buffers: list[memoryview] = []
        self.live: dict[str, LiveObject] = {}
        self.classes: dict[str, type] = {}  # those referred to by key
        self.modules: set[str] = set()  # those that it names
        self.postponed: list[LoadTimeCall] | None = None  # for very deep values: states to set afterwards
        self._context = context
        self._home = home
        self._group = group
        self._own_globals: dict[int, dict[str, Any]] = {}
        self._reducers: dict[type, Callable[[Any, Any], Any]] = {}
        super().__init__(self.file, PROTOCOL, buffer_callback=functools.partial(_divert, self.buffers))

    @property
    def met_only_builtins(self) -> bool:
        return not self._reducers

    def add(self, name: str | None, value: object) -> None:
        """Append a pickle of a name and its value. They all share one memo."""
        self.file.begin_pickle()
        self.dump((name, value))

    def add_long(self, name: str, value: object, repeated: list[object]) -> None:
        """`add` for a value with long containers of plain data, in a quarter of the time, or raise NeedsMemo.

        Only the `repeated` containers and the names of fields go into the memo, so an edit also renumbers nothing.
        """
        long_ones = containers.long_ones_in(value)
        samples = list(map(containers.sample, long_ones))
        expected = sum(
            _plain_size(items) / containers.share_of_sample(each)
            for items, each in zip(samples, long_ones, strict=True)
        )
        self.add(None, [name for items in samples for name in containers.field_names(items)])
        self.add(None, repeated)
        self.fast, self.file.room = True, 2 * expected + _SHORT_PARTS_BYTES
        try:
            self.add(name, _in_one_piece(value, set(map(id, repeated))))
        finally:
            self.fast, self.file.room = False, math.inf

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if self.fast:
            if kind is not LoadTimeCall and not any(thing is each for each in _MAKERS):
                raise NeedsMemo
            return thing.reduced if kind is LoadTimeCall else NotImplemented
        if id(thing) in self._context.anchors:
            return restore.anchor, (self._context.anchors[id(thing)],)
        if (reducer := self._reducers.get(kind)) is None:
            reducer = self._reducers[kind] = _choose(kind)
        try:
            return reducer(self, thing)
        except (RecursionError, MemoryError):
            raise
        except Exception as error:
            return self.lose(thing, _reason(error))

    def lose(self, thing: object, reason: str) -> Reduced:
        """Reduce an object that has no stored form."""
        live = self._context.live_object(thing, reason)
        self.live[live.token] = live
        return restore.lost, (live.token, live.kind, live.reason)

    def _singleton(self, thing: object) -> Reduced | None:
        where = self._context.singletons.of_type(type(thing)).get(id(thing))
        return (restore.attribute, where) if where else None

    def _as_usual(self, thing: object) -> Any:
        return NotImplemented

    def _handle(self, thing: object) -> Reduced:
        return self._singleton(thing) or self.lose(thing, "it stands for something outside this process's memory")

    def _placeholder(self, thing: Placeholder) -> Reduced:
        if thing._coldboot_recipe is None:
            raise thing._coldboot_error()
        function, arguments = thing._coldboot_recipe
        if function is restore.lost:
            self.live[arguments[0]] = LiveObject(thing, *arguments)
        return function, arguments

    def _plain(self, thing: Any) -> Any:
        if singleton := self._singleton(thing):
            return singleton
        registered = copyreg.dispatch_table.get(type(thing))
        reduced: Any = registered(thing) if registered else thing.__reduce_ex__(PROTOCOL)
        if isinstance(reduced, str):
            return self._named(thing, reduced)
        if self.postponed is not None and len(reduced) > 2 and not hasattr(type(thing), "__setstate__"):
            self.postponed.append(LoadTimeCall(restore.fill, thing, (reduced[2], object, [], [], {})))
            return (*reduced[:2], None, *reduced[3:])
        return reduced

    def _hooked(self, thing: Any) -> Any:
        """An instance whose class has hooks that would run on a half-built object."""
        postponed, self.postponed = self.postponed, None
        try:
            reduced = self._plain(thing)
        finally:
            self.postponed = postponed
        if reduced is NotImplemented or reduced[0] is restore.attribute:
            return reduced
        reduced = _bypassing_hooks(thing, reduced)
        if postponed is not None and reduced[-1] is restore.fill and not hasattr(type(thing), "__setstate__"):
            postponed.append(LoadTimeCall(restore.fill, thing, reduced[2]))
            return reduced[:2]
        return reduced

    def _named(self, thing: Any, name: str) -> Any:
        """An object that asks to be found by its name, which works unless a cell made it."""
        if getattr(thing, "__module__", None) != "__main__":
            pickle.dumps(thing, PROTOCOL)
            return NotImplemented
        kind = type(thing)
        if kind.__module__ != "typing":
            return restore.instance, (kind, object, (), False, {}), vars(thing)
        definition = [getattr(thing, each) for each in ("__supertype__", "__value__") if hasattr(thing, each)]
        return restore.typing_form, (kind, name, *definition)

    def _module(self, thing: types.ModuleType) -> Any:
        if thing.__name__ == "__main__":
            return restore.anchor, ("<main>",)
        if traits.is_registered(thing):
            self.modules.add(thing.__name__)
            return restore.module, (thing.__name__, _file_of(thing.__name__))
        contents = {
            name: value for name, value in vars(thing).items() if name not in ("__builtins__", "__loader__", "__spec__")
        }
        return types.ModuleType, (thing.__name__,), contents

    def _code(self, thing: types.CodeType) -> Reduced:
        return restore.code, source.dump_code(thing)

    def _cell(self, thing: types.CellType) -> Reduced:
        try:
            return restore.cell, (), (thing.cell_contents,), None, None, restore.fill_cell
        except ValueError:  # its variable is not assigned yet
            return restore.cell, ()

    def _function(self, thing: types.FunctionType) -> Any:
        self.modules.add(thing.__module__)
        if traits.is_importable(thing):
            return NotImplemented
        home: Any = None
        captured = {}
        if (scope := self._group.scopes.get(id(thing.__globals__))) is not None:
            home = scope if isinstance(scope, dict) else LoadTimeCall(vars, scope)
        elif not traits.is_cell_globals(thing.__globals__):
            home = traits.module_of_globals(thing.__globals__)
            if home is None or (self._context.from_host and not traits.is_installed(home)):
                home, captured = self._own_globals.setdefault(id(thing.__globals__), {}), captured_globals(thing)
        attributes = {name: getattr(thing, name) for name in _FUNCTION_ATTRIBUTES if hasattr(thing, name)}
        arguments = thing.__code__, home, thing.__closure__
        return restore.function, arguments, (attributes, captured), None, None, restore.fill_function

    def _method(self, thing: Any) -> Any:
        owner = thing.__self__
        if id(owner) in self._context.anchors and getattr(owner, thing.__name__, None) == thing:
            return restore.member, (owner, thing.__name__)
        return (types.MethodType, (thing.__func__, owner)) if type(thing) is types.MethodType else self._plain(thing)

    def _cached_function(self, thing: Any) -> Any:
        self.modules.add(thing.__module__)
        if traits.is_importable(thing):
            return NotImplemented
        settings = thing.cache_parameters()
        attributes = {name: value for name, value in vars(thing).items() if name != "cache_parameters"}
        return restore.cached, (thing.__wrapped__, settings["maxsize"], settings["typed"]), attributes

    def _class(self, thing: type) -> Any:
        self.modules.add(thing.__module__)
        if traits.is_native(thing) and not traits.found_by_name(thing):
            for name, value in vars(types).items():
                if value is thing:
                    return restore.attribute, ("types", name)
            pickle.dumps(thing, PROTOCOL)
        if traits.is_importable(thing):
            return NotImplemented
        key = self._context.class_keys.get(id(thing))
        if key is not None and id(thing) not in self._home:
            self.classes[key] = thing
            return restore.class_of, (key,)
        attributes = class_attributes(thing)
        if (generic := attributes.get("__pydantic_generic_metadata__")) and generic["origin"]:
            return operator.getitem, (generic["origin"], generic["args"])  # pydantic has to find it in its own cache
        seed = {name: attributes.pop(name) for name in _SEEDED if name in attributes}
        seed["__qualname__"] = thing.__qualname__
        # Methods go first: an instance kept in a class attribute may need them as it loads.
        names = sorted(attributes, key=lambda name: not hasattr(type(attributes[name]), "__get__"))
        steps = [LoadTimeCall(restore.set_class_attribute, thing, name, attributes[name]) for name in names]
        steps += [LoadTimeCall(abc.ABCMeta.register, thing, each) for each in virtual_subclasses(thing)]
        arguments = key, type(thing), thing.__name__, thing.__bases__, seed
        return restore.empty_class, arguments, steps, None, None, restore.done

    def _member(self, thing: Enum) -> Any:
        kind = type(thing)
        is_elsewhere = id(kind) in self._context.class_keys and id(kind) not in self._home
        if not is_elsewhere and id(kind) not in self._context.anchors:
            return _reduce_member(thing)
        return (getattr, (kind, thing._name_)) if thing._name_ in kind.__members__ else (kind, (thing._value_,))

    def _array(self, thing: Any) -> Any:
        dtype, writeable = thing.dtype, bool(thing.flags.num & _WRITEABLE)  # to ask by name warns of a broadcast
        if not arrays.is_raw(dtype) and dtype.kind != "O":
            return NotImplemented
        owner = arrays.owner_of(thing)
        is_view = id(thing) in self._group.views or (thing.size > 1 and 0 in thing.strides)  # or a broadcast
        if is_view and owner is not thing and thing.size and arrays.is_dense(owner):
            offset = arrays.start_of(thing) - arrays.start_of(owner)
            return restore.view, (owner, offset, dtype, thing.shape, thing.strides, writeable)
        strides = None if thing.flags.c_contiguous or not arrays.is_dense(thing) else thing.strides
        if dtype.kind == "O":
            items = (arrays.in_memory_order(thing) if strides else thing).ravel().tolist()
            arguments = dtype, thing.shape, strides, None, True
            return restore.array, arguments, (items, writeable), None, None, restore.fill_objects
        if thing.nbytes < _IN_BAND_BYTES:
            return restore.array, (dtype, thing.shape, strides, b"".join(arrays.pieces(thing)), writeable)
        self.arrays.append(thing)
        return restore.array, (dtype, thing.shape, strides, len(self.arrays) - 1, writeable)

    def _frame(self, thing: Any) -> Reduced:
        reduced: Reduced = thing.__reduce_ex__(PROTOCOL)
        is_default = _definer(type(thing), "__reduce__") is object
        state = reduced[2], arrays.own_attributes(thing)
        return (*reduced[:2], state, None, None, restore.fill_frame) if is_default else reduced

    def _block(self, thing: Any) -> Reduced:
        """Some of a frame's columns. pandas' own pickle would copy them first, if they are strided."""
        make = sys.modules["pandas._libs.internals"]._unpickle_block
        return make, (thing.values, thing.mgr_locs.indexer, thing.ndim)

    def _figure(self, thing: Any) -> Reduced:
        make, arguments, state = thing.__reduce_ex__(PROTOCOL)[:3]
        state.pop("_restore_to_pylab", None)  # if it is open, its manager is stored too
        return make, arguments, state, None, None, restore.fill_figure

    def _manager(self, thing: Any) -> Reduced:
        return restore.figure_manager, (thing.num, thing.canvas.figure)

    def _log_handler(self, thing: Any) -> Any:
        """A logging handler. A file is opened again, to append, when there is next something to write."""
        state = vars(thing) | {"lock": None}
        if libraries.is_a(thing, "logging", "FileHandler"):
            state |= {"stream": None, "mode": "a", "_builtin_open": open}
            state |= {name: -1 for name in ("dev", "ino") if name in state}
        elif "stream" in state:
            with suppress(AttributeError, KeyError, OSError, ValueError):  # a worker has new streams for each cell
                state["stream"] = LoadTimeCall(
                    restore.attribute, "sys", {1: "stdout", 2: "stderr"}[state["stream"].fileno()]
                )
        return restore.log_handler, (type(thing),), state, None, None, restore.fill_log_handler

    def _callbacks(self, thing: Any) -> Any:
        """Pickling one of matplotlib's callback registries advances its counter, so no figure would look unchanged."""
        reduced = thing.__reduce_ex__(PROTOCOL)
        if isinstance(next_id := reduced[2].get("_cid_gen"), int):
            thing._cid_gen = itertools.count(next_id)
        return reduced


class AnchoringPickler(Pickler):
    """For a group that reaches an anchor or a module's object. That may be a list, which no reducer gets to see."""

    def __init__(self, context: PickleContext, home: set[int], group: Group) -> None:
        super().__init__(context, home, group)
        self.modules.update(imported.BY_ID[identity].module for identity in group.imported)
        self._references = {
            identity: _reference(imported.BY_ID[identity], is_pinned=group.shares_parts)
            for identity in (() if context.from_host else group.imported)
            if imported.BY_ID[identity].is_the_modules
        }

    def persistent_id(self, thing: object) -> object:
        return self._context.anchors.get(id(thing)) or self._references.get(id(thing))


class Unframed:
    """A file for the C pickler that keeps what it writes, less the frame headers.

    Frames are optional, and their 64 KiB rhythm would shift against the content after every insertion.
    """

    def __init__(self) -> None:
        self.pieces: list[Bytes] = []
        self.room: float = math.inf
        self._payload_is_next = False

    def begin_pickle(self) -> None:
        self._payload_is_next = False

    def write(self, written: Any) -> None:
        data = pickle.PickleBuffer(written).raw()
        self.room -= len(data)
        if self.room < 0:
            raise NeedsMemo
        if self._payload_is_next:
            self._payload_is_next = False
            self.pieces.append(data)
            return
        if bytes(data[:1]) == pickle.PROTO:
            self.pieces.append(data[:2])
            data = data[2:]
        framed = 0
        if bytes(data[:1]) == pickle.FRAME:
            framed = int.from_bytes(data[1:_FRAME_HEADER], "little")
            data = data[_FRAME_HEADER:]
        self.pieces.append(data)
        # Bytes after the frame are the opcode of a large string, whose content comes in a write of its own.
        self._payload_is_next = len(data) > framed


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, thing: object) -> Any:
        raise NeedsMemo


def _plain_size(items: list[object]) -> int:
    file = Unframed()
    _PlainPickler(file, PROTOCOL).dump(items)
    return sum(map(len, file.pieces))


def _in_one_piece(value: Any, repeated: set[int]) -> object:
    """The value with its long containers as tuples: pickle marks every thousandth item of others, and marks move."""
    kind = type(value)
    if id(value) in repeated or kind not in (list, set, dict) or not containers.long_ones_in(value):
        return value
    if len(value) >= containers.LONG:
        items = LoadTimeCall(zip, tuple(value), tuple(value.values())) if kind is dict else tuple(value)
        return LoadTimeCall(kind, items)
    if kind is list:
        return [_in_one_piece(item, repeated) for item in value]
    return {key: _in_one_piece(item, repeated) for key, item in value.items()}


def _reference(each: imported.ModuleObject, *, is_pinned: bool) -> LoadTimeCall:
    """The call that finds a module's object. `is_pinned` stores its contents too, since a variable may hold a part."""
    is_changed = each.changed_by is not None or is_pinned or each.differs()
    contents = each.contents()
    where = each.module, _file_of(each.module), each.name
    return LoadTimeCall(restore.imported, *where, contents, is_changed and contents is not None)


def _file_of(module: str) -> str | None:
    return None if traits.is_installed(module) else getattr(sys.modules.get(module), "__file__", None)


def _divert(buffers: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    """Keep a large buffer out of the stream. Returns whether it stays in."""
    data = buffer.raw()
    if len(data) >= _IN_BAND_BYTES:
        buffers.append(data)
    return len(data) < _IN_BAND_BYTES


def _reason(error: Exception) -> str:
    text = " ".join(without_secrets(str(error)).split())[:200]
    return "it has no pickled form" if text.startswith("cannot pickle") else f"{type(error).__name__}: {text}"


# Choosing a reducer


def _choose(kind: type) -> Callable[[Pickler, Any], Any]:
    """The reducer for a type."""
    if kind in _METHODS:
        return _METHODS[kind]
    if kind in _FUNCTIONS:
        return lambda pickler, thing: _FUNCTIONS[kind](thing)
    if issubclass(kind, type):
        return Pickler._class
    if issubclass(kind, types.ModuleType):
        return Pickler._module
    if traits.is_handle_type(kind):
        return Pickler._handle
    if kind in libraries.loaded("numpy", "ndarray"):
        return Pickler._array
    if issubclass(kind, libraries.loaded("pandas", "DataFrame", "Series")):
        return Pickler._frame
    if kind in libraries.loaded("pandas.core.internals.blocks", "NumpyBlock"):
        return Pickler._block
    if issubclass(kind, libraries.loaded("matplotlib.figure", "Figure")):
        return Pickler._figure
    if issubclass(kind, libraries.loaded("matplotlib.backend_bases", "FigureManagerBase")):
        return Pickler._manager
    if issubclass(kind, libraries.loaded("logging", "Handler")):
        return Pickler._log_handler
    if issubclass(kind, libraries.loaded("asyncio", "Lock", "Event", "Semaphore", "Queue")):
        return lambda pickler, thing: _without_loop(thing)
    if kind in libraries.loaded("matplotlib.cbook", "CallbackRegistry"):
        return Pickler._callbacks
    if issubclass(kind, Enum) and not traits.is_importable(kind):
        return Pickler._member
    if kind.__module__ in ("datetime", "decimal", "uuid") and traits.is_value_type(kind):
        return Pickler._as_usual  # they come by the million
    return Pickler._hooked if _has_hooks(kind) else Pickler._plain


def _weak_reference(thing: weakref.ref[Any]) -> Reduced:
    target = thing()
    return (restore.dead_reference, ()) if target is None else (type(thing), (target,))


def _without_loop(thing: Any) -> Reduced:
    """An asyncio lock or queue binds itself to whichever loop next uses it."""
    return *thing.__reduce_ex__(PROTOCOL)[:2], {name: value for name, value in vars(thing).items() if name != "_loop"}


def _match(thing: re.Match[Any]) -> Reduced:
    for start in (thing.pos, thing.start()):
        for method in (thing.re.search, thing.re.fullmatch):
            again = method(*(arguments := (thing.string, start, thing.endpos)))
            if again and again.regs == thing.regs:
                return method, arguments
    raise TypeError("cannot pickle this match")


def _cached_property(thing: functools.cached_property[Any]) -> Reduced:
    return type(thing), (thing.func,), {name: value for name, value in vars(thing).items() if name != "lock"}


def _counter(thing: Any) -> Reduced:
    """Python 3.14 no longer pickles one. A whole number that goes up by one shows only in the repr."""
    numbers = tuple(each for each in gc.get_referents(thing) if each is not itertools.count)
    return itertools.count, numbers if len(numbers) == 2 else (int(repr(thing).removeprefix("count(")[:-1]),)


def _weak_mapping(thing: Any) -> Reduced:
    return type(thing), (), None, None, iter(list(thing.items()))


_METHODS: dict[type, Callable[[Pickler, Any], Any]] = {
    LoadTimeCall: lambda pickler, call: call.reduced,
    Placeholder: Pickler._placeholder,
    types.CodeType: Pickler._code,
    types.CellType: Pickler._cell,
    types.FunctionType: Pickler._function,
    types.MethodType: Pickler._method,
    types.BuiltinMethodType: Pickler._method,
    functools._lru_cache_wrapper: Pickler._cached_function,
    pickle.PickleBuffer: Pickler._as_usual,
}
_FUNCTIONS: dict[type, Callable[[Any], Any]] = {
    **{
        kind: cloudpickle.Pickler.dispatch_table[kind]
        for kind in (classmethod, staticmethod, property, types.GetSetDescriptorType, typing.TypeVar)
    },
    **dict.fromkeys((weakref.ref, weakref.WeakMethod), _weak_reference),
    **dict.fromkeys((weakref.WeakKeyDictionary, weakref.WeakValueDictionary), _weak_mapping),
    **dict.fromkeys(
        _DICT_VIEWS, lambda view: (restore.call_method, (*gc.get_referents(view), _DICT_VIEWS[type(view)]))
    ),
    types.MappingProxyType: lambda proxy: (types.MappingProxyType, tuple(gc.get_referents(proxy))),
    weakref.WeakSet: lambda members: (weakref.WeakSet, (list(members),)),
    struct.Struct: lambda layout: (struct.Struct, (layout.format,)),
    functools.cached_property: _cached_property,
    re.Match: _match,
    itertools.count: _counter,
    # An abstract class's caches, which are made anew. From Python 3.14 its annotations' closure reaches them.
    type(vars(abc.ABC)["_abc_impl"]): lambda caches: (types.NoneType, ()),
}


# Instances whose default pickle would dump but not load
#
# Pickle calls a class's own `__new__`, `__init__`, `__getattr__`, `__setitem__` and `__hash__` on a half-built object.
# Library authors allow for that. Someone who writes a class in a cell does not.

_NEW = copyreg.__newobj__  # type: ignore[attr-defined]
_HOOKS = ("__new__", "__getattr__", "__getattribute__", "__hash__", "__slots__")


def _has_hooks(kind: type) -> bool:
    """Whether the default pickle of an instance may dump and then not load."""
    if issubclass(kind, BaseException):
        return True
    if traits.is_importable(kind):
        return hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__")
    own = [each for each in kind.__mro__ if not traits.is_importable(each)]
    has_hook = any(vars(each).get(name) is not None for each in own for name in _HOOKS)
    return has_hook or _native_base(kind) is not object or _definer(kind, "__reduce__") is not object


def _bypassing_hooks(thing: Any, reduced: Reduced) -> Reduced:
    """Rewrite a default reduction to go around the class's own hooks. One that the class wrote is left alone."""
    kind = type(thing)
    make, arguments, state, items, pairs, setter = [*reduced, None, None, None, None][:6]
    author = _definer(kind, "__reduce__") or object
    is_error = isinstance(thing, BaseException)
    if setter or _definer(kind, "__reduce_ex__") is kind or not traits.is_importable(author):
        return reduced
    forced: dict[str, Any] = {}
    if make is kind and is_error and traits.is_native(author):
        make, arguments = restore.instance, (kind, _first_native(kind), arguments, True, {})
        forced = {"args": thing.args, "__cause__": thing.__cause__, "__suppress_context__": thing.__suppress_context__}
    elif make is kind and not traits.is_importable(kind):
        make, arguments = restore.instance, (kind, author, arguments, True, {})
        if state is None:
            state = getattr(thing, "__dict__", None) or None
    elif make is _NEW and not traits.is_importable(kind):
        base = _native_base(kind)
        if base is tuple:
            make, arguments = restore.instance, (kind, base, (tuple.__getitem__(thing, slice(None)),), False, {})
        elif traits.is_native(_definer(kind, "__getnewargs__") or object):
            make, arguments = restore.instance, (kind, base, reduced[1][1:], False, _needed_for_hash(kind, state))
    elif author in libraries.loaded("numpy", "ndarray") and not traits.is_importable(kind):
        forced = dict(getattr(thing, "__dict__", {}))
    elif make is not _NEW:
        return reduced
    if isinstance(thing, dict) and getattr(thing, "__dict__", None) is thing:
        state, forced = None, {"__dict__": thing}
    if pairs is not None and _native_base(kind) is dict:
        pairs = dict.items(thing)  # its own `items` may show something else
    contents = state, _first_native(kind), list(items or ()), list(pairs or ()), forced
    if state is None and not any(contents[2:]):
        return make, arguments
    return make, arguments, contents, None, None, restore.fill


def _needed_for_hash(kind: type, state: Any) -> dict[str, Any]:
    """The plain attributes to set first, since in a cycle an object joins a set before its state arrives."""
    if _definer(kind, "__hash__") is object or kind.__hash__ is None or hasattr(kind, "__setstate__"):
        return {}
    halves = state if isinstance(state, tuple) else (state,)
    return {name: value for half in halves for name, value in (half or {}).items() if traits.is_constant(value)}


def _reduce_member(member: Enum) -> Reduced:
    """An enum member, built from scratch beside its class."""
    kind = type(member)
    base: Any = _native_base(kind)
    arguments = base.__getnewargs__(member) if hasattr(base, "__getnewargs__") else ()
    if base is not object and not arguments:
        arguments = base.__reduce__(member)[1]
    making = kind, base, arguments, False, {"_name_": member._name_}
    return restore.instance, making, (vars(member), base, [], [], {}), None, None, restore.fill


def _definer(kind: type, name: str) -> type | None:
    """The class from which another has an attribute."""
    return next((each for each in kind.__mro__ if name in vars(each)), None)


def _native_base(kind: type) -> type:
    return next(each for each in kind.__mro__ if traits.is_native(each) and "__new__" in vars(each))


def _first_native(kind: type) -> type:
    return next(each for each in kind.__mro__ if traits.is_native(each))
