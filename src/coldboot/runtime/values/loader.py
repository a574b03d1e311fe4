"""Loading a unit from its manifest, or as much of it as can be had. Also loading the code that skills export."""

import gc
import importlib.util
import inspect
import io
import json
import linecache
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar, Protocol

from coldboot.base import collector, libraries
from coldboot.base.errors import LoadError, Refused, StoreError, Untrusted
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.runtime.protocol import Bytes, Export, Host, is_class_key
from coldboot.runtime.values import arrays, former_names, restore, streams, traits
from coldboot.runtime.values.pickler import LiveObject
from coldboot.runtime.values.placeholder import Placeholder, StandIns, not_stored
from coldboot.runtime.values.units import Chunk, StoredUnit, chunks_of


class Surroundings(Protocol):
    """What a stored value can refer to outside itself."""

    globals: dict[str, Any]
    anchors: dict[str, object]
    from_host: bool

    def fetch(self, address: str) -> Bytes: ...
    def listed(self, address: str) -> list[str]: ...
    def anchored_export(self, anchor: str) -> object: ...
    def class_of(self, key: str) -> type: ...
    def submodules(self, package: str) -> list[str]: ...


class UnitLoader:
    """One load of one unit. The functions in `restore.py` call back into it."""

    def __init__(self, address: str, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._manifest = json.loads(bytes(surroundings.fetch(address)))
        self._address = address
        self._stream: list[streams.Chunk] = []
        self._live: Mapping[str, LiveObject] = {}
        self.names: list[str] = self._manifest["names"]
        self.globals = surroundings.globals
        self.gives_copies = surroundings.from_host
        self.values: dict[str, object] = {}
        self.classes: dict[str, type] = {}
        self.columns: dict[int, object] = {}
        self.stand_ins: StandIns | None = None
        self.missing_anchors: set[str] = set()

    def stored(self) -> StoredUnit:
        """The unit's chunks, so that its next version need not write them again."""
        return StoredUnit(self._address, [], chunks_of(self._manifest), self._stream)

    def load(self, live: Mapping[str, LiveObject]) -> dict[str, str]:
        """Fill `values`, and return why each name that is not there failed. `live` are this process's live objects."""
        self._live = live
        token = restore.LOADER.set(self)
        try:
            try:
                self.stand_ins = StandIns()
                self._read(_Unpickler)
                self.stand_ins.require_none()
            except (MemoryError, StoreError):
                raise
            except Exception as error:
                if len(self.names) == 1 and isinstance(error, Untrusted):
                    raise
                if len(self.names) == 1:
                    self.values.clear()
                    return {self.names[0]: f"{type(error).__name__}: {error}"}
                self.stand_ins = None  # salvaging has to see each failure where it happens
                return self._read(SalvagingUnpickler).remove_failed(self.values)  # type: ignore[no-any-return]
            return {}
        finally:
            restore.LOADER.reset(token)

    def _read(self, kind: Any) -> Any:
        for found in (self.values, self.classes, self.columns):
            found.clear()
        file = io.BufferedReader(ChunkReader(self._stream_chunks()), 1 << 16)
        unpickler = kind(file, buffers=map(self._joined, self._manifest["buffers"]))
        # Collections, which find nothing while a long value is being built, would take half of the time.
        with collector.paused() if isinstance(self._manifest["stream"], str) else nullcontext():
            while file.peek(1):
                name, value = unpickler.load()
                if name is not None:
                    self.values[name] = value
        return unpickler

    def _stream_chunks(self) -> Iterator[Bytes]:
        named, self._stream = self._manifest["stream"], []
        for address in self._surroundings.listed(named) if isinstance(named, str) else [each[0] for each in named]:
            data = self._surroundings.fetch(address)
            self._stream.append(streams.Chunk.of(address, data))
            yield data

    def _joined(self, segment: list[Chunk]) -> bytearray:
        buffer = bytearray(sum(length for _, length, _ in segment))
        self._fill(segment, memoryview(buffer))
        return buffer

    def _fill(self, segment: list[Chunk], target: memoryview) -> None:
        start = 0
        for address, length, _ in segment:
            target[start : start + length] = self._surroundings.fetch(address)
            start += length

    def read_array(self, index: int, target: memoryview) -> None:
        self._fill(self._manifest["arrays"][index], target)

    def class_of(self, key: str) -> type:
        return self._surroundings.class_of(key)

    def submodules(self, package: str) -> list[str]:
        return self._surroundings.submodules(package)

    def live_object(self, token: str, kind: str, reason: str) -> object:
        if token in self._live:
            return self._live[token].thing
        return Placeholder(partial(not_stored, kind, reason), (restore.lost, (token, kind, reason)))

    def anchor(self, name: str) -> object:
        if name.startswith(EXPORT_ANCHOR):
            return self._surroundings.anchored_export(name)
        if name in self._surroundings.anchors:
            return self._surroundings.anchors[name]
        self.missing_anchors.add(name)
        message = f"This refers to {name!r}, which the host provided once but has not provided in this process."
        error = partial(Refused, message, hint=f"Call ws.provide({name!r}, ...) before the cell.")
        return Placeholder(error, (restore.anchor, (name,)))


class _Unpickler(former_names.Unpickler):
    def persistent_load(self, identifier: object) -> object:
        return restore.persistent(identifier)


class ChunkReader(io.RawIOBase):
    """Reads stored chunks as one file, holding one at a time."""

    def __init__(self, chunks: Iterator[Bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._chunks, b""))
        count = min(len(target), len(self._rest))
        target[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count


class PlainLoader(UnitLoader):
    """Loads a unit that a sandbox wrote by its plain data alone. Its pickles are never fetched."""

    def stored(self) -> StoredUnit:
        """No chunks to reuse: under a false hash, a sandbox's chunk would become part of the next pickle saved here."""
        return StoredUnit(self._address, [], {}, [])

    def load(self, live: Mapping[str, LiveObject]) -> dict[str, str]:
        from coldboot.runtime import plain

        try:
            data = self._manifest["data"]
            document = self._joined(data["stream"])
            values, refused = plain.read(document, lambda place: self._joined(data["buffers"][place]))
        except StoreError:
            raise
        except BaseException as error:
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # polars' is no Exception
                raise
            values, refused = {}, dict.fromkeys(self.names, f"its data does not read ({error})")
        self.values = {name: value for name, value in values.items() if not is_class_key(name)}
        missing = (name for name in self.names if name not in self.values)
        return {name: one_line(refused.get(name, "it is code"), 200) for name in missing}


# Salvage

# For each opcode that can run other code: how many stack items it uses (None: up to the mark), and if it leaves one.
_RISKY: dict[bytes, tuple[int | None, bool]] = {
    pickle.REDUCE: (2, True),
    pickle.NEWOBJ: (2, True),
    pickle.NEWOBJ_EX: (3, True),
    pickle.STACK_GLOBAL: (2, True),
    pickle.FROZENSET: (None, True),
    pickle.BUILD: (1, False),
    pickle.APPEND: (1, False),
    pickle.SETITEM: (2, False),
    pickle.APPENDS: (None, False),
    pickle.SETITEMS: (None, False),
    pickle.ADDITEMS: (None, False),
}


class _Failed:
    """Stands for an object that could not be made."""


def _guarded(opcode: bytes) -> Callable[["SalvagingUnpickler"], None]:
    """An opcode's step, made to note a failure and to leave the stack as a success would."""
    step: Any = pickle._Unpickler.dispatch[opcode[0]]
    used, leaves_result = _RISKY[opcode]

    def guarded(self: "SalvagingUnpickler") -> None:
        stack = self.metastack[-1] if used is None else self.stack
        depth = len(stack) - (used or 0)
        operands = list(self.stack) if used is None else stack[depth:]
        try:
            step(self)
            reason = self.reason_among(operands) if leaves_result else None
        except (MemoryError, StoreError):
            raise
        except Exception as error:
            reason = self.reason_among(operands) or f"{type(error).__name__}: {error}"
            del stack[depth:]
            if leaves_result:
                stack.append(_Failed())
        if reason is not None:
            # A state setter's result is dropped: what it spoils is its first argument.
            sets_state = opcode == pickle.REDUCE and any(operands[0] is each for each in restore.STATE_SETTERS)
            spoiled = operands[1][0] if sets_state else stack[-1]
            if type(spoiled) not in traits.SCALARS:
                self.failures[id(spoiled)] = spoiled, reason

    return guarded


class SalvagingUnpickler(former_names.Upgrading, pickle._Unpickler):
    """Goes on past an object that cannot be made, so that one value does not cost its neighbours in the unit.

    It is pickle's slow implementation in Python, with a guard around each opcode that can fail.
    """

    stack: list[Any]
    metastack: list[list[Any]]
    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {each[0]: _guarded(each) for each in _RISKY}

    def __init__(self, file: Any, **options: Any) -> None:
        super().__init__(file, **options)
        self.failures: dict[int, tuple[object, str]] = {}

    def persistent_load(self, identifier: object) -> object:
        return restore.persistent(identifier)

    def reason_among(self, operands: list[Any]) -> str | None:
        arguments = [item for each in operands if type(each) is tuple for item in each]
        return next((self.failures[id(each)][1] for each in operands + arguments if id(each) in self.failures), None)

    def remove_failed(self, values: dict[str, object]) -> dict[str, str]:
        """Remove each value that contains a failure, and say why."""
        reasons = {name: reason for name, value in values.items() if (reason := self._failure_in(value))}
        for name in reasons:
            del values[name]
        return reasons

    def _failure_in(self, value: object) -> str | None:
        seen: dict[int, object] = {}
        pending = [value]
        while pending:
            thing: Any = pending.pop()
            if id(thing) in self.failures:
                return self.failures[id(thing)][1]
            if id(thing) in seen or type(thing) in traits.SCALARS or isinstance(thing, types.ModuleType):
                continue
            seen[id(thing)] = thing
            if isinstance(thing, type | types.FunctionType) and traits.is_importable(thing):
                continue
            if hasattr(type(thing), "__globals__"):
                seen.update({id(each): each for each in (thing.__globals__, thing.__builtins__)})
            elif libraries.is_a(thing, "numpy", "ndarray") and thing.dtype.kind == "O":
                pending += arrays.owner_of(thing).ravel("K").tolist()
            pending += gc.get_referents(thing)
        return None


# What active skills export
#
# A skill's stored source is run where the cell runs, when one of its names is first used. The module is not left in
# `sys.modules`, since two branches in one process may have different versions of it. Stored values find its exported
# functions and classes again through anchors.


EXPORT_ANCHOR = "<export>"  # and then the name. Stored pickles mention it.


class SkillExports:
    """The skills' modules that one heap has run."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._imported: dict[tuple[str, str], dict[str, object]] = {}

    def with_name(self, name: str, host: Host) -> dict[str, object]:
        """All that the skill with this export gives, by name. Empty if no active skill has it."""
        export = host.export(name)
        if export is None:
            return {}
        key = export["file"], export["source"]
        if key not in self._imported:
            path = ospath.join(self._project, ospath.expanduser(export["file"]))
            self._imported[key] = _run_skill(export, path, bytes(host.fetch(export["source"])).decode())
        return self._imported[key]


def export_anchors(exported: dict[str, object]) -> dict[str, object]:
    """The exported functions and classes, by anchor. Exported data is stored by value, as any library's is."""
    return {
        EXPORT_ANCHOR + name: each
        for name, each in exported.items()
        if inspect.isfunction(each) or inspect.isclass(each)
    }


def _run_skill(export: Export, path: str, source: str) -> dict[str, object]:
    module = types.ModuleType(f"<skill {export['skill']}>")
    module.__file__ = path
    linecache.cache[path] = len(source), None, [f"{line}\n" for line in source.split("\n")], path  # as it was stored
    try:
        with _registered({module.__name__: module} | _cave_agent(source)):  # dataclasses look their module up
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        if hasattr(module, "__all__"):
            return {name: getattr(module, name) for name in export["names"]}
        values = [each.func if hasattr(each, "func") else each.value for each in module.__exports__]
        return dict(zip(export["names"], values, strict=True))
    except Exception as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
        where = f"on line {lines[-1]}" if lines else "as it was imported"
        raise LoadError(
            f"The code of skill {export['skill']!r} failed {where}: {type(error).__name__}: {error}",
            hint=f"Fix {export['file']} and load the skill again, or install what it needs.",
        ) from None


@contextmanager
def _registered(modules: dict[str, types.ModuleType]) -> Iterator[None]:
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)


def _cave_agent(source: str) -> dict[str, types.ModuleType]:
    """Stand-ins for the wrappers in an `__exports__` list, so that skills written for cave-agent do not need it."""
    if "cave_agent" not in source or "cave_agent" in sys.modules or importlib.util.find_spec("cave_agent"):
        return {}

    def wrap(value: object = None, *details: object, func: object = None, **more: object) -> Any:
        return types.SimpleNamespace(value=value if func is None else func)

    def variable(name: str, value: object = None, description: object = None) -> Any:
        return wrap(value)

    package = types.ModuleType("cave_agent")
    vars(package).update(Function=wrap, Type=wrap, Variable=variable, runtime=package)
    return {"cave_agent": package, "cave_agent.runtime": package}
