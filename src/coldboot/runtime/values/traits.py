"""What sort of thing an object is, as far as storing it goes. No optional library is ever imported here."""

import datetime
import decimal
import io
import re
import sys
import sysconfig
import types
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from coldboot.base.libraries import loaded
from coldboot.runtime import source
from coldboot.runtime.source import globals_read

SCALARS: frozenset[type] = frozenset({type(None), bool, int, float, complex, str, bytes})
BUILTIN_CONTAINERS: frozenset[type] = frozenset({list, dict, set, frozenset, tuple, bytearray})
_DATA = frozenset(
    {*SCALARS, *BUILTIN_CONTAINERS, Counter, OrderedDict, deque, range, decimal.Decimal}
    | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
)
_NATIVE_METHODS = (types.MethodDescriptorType, types.ClassMethodDescriptorType, types.WrapperDescriptorType)
_INSTALLED = sysconfig.get_path("purelib")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_STDLIB_VALUES = (
    *SCALARS,
    *(range, re.Pattern, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo),
    *(types.CodeType, types.EllipsisType, types.NotImplementedType),
)
_LIBRARY_VALUES = {
    "fractions": ("Fraction",),
    "pathlib": ("PurePath",),
    "uuid": ("UUID",),
    "logging": ("Logger",),
    "numpy": ("generic", "dtype", "ufunc"),
    "pandas": ("Period", "Interval"),
    "pandas.tseries.offsets": ("BaseOffset",),
    "pandas.api.extensions": ("ExtensionDtype",),
    "pandas.api.typing": ("NAType",),
    "polars": ("DataType",),
    "pyarrow": ("Array", "ChunkedArray", "Table", "RecordBatch", "Schema", "Field", "DataType", "Scalar", "Buffer"),
}
# A copy of one of these would be wrong even where pickle can make it: it stands for something outside.
_HANDLES = {
    "threading": ("Thread", "Event", "Condition", "Semaphore", "Barrier"),
    "concurrent.futures": ("Executor", "Future"),
    "asyncio": ("AbstractEventLoop", "Future"),
    "subprocess": ("Popen",),
    "socket": ("socket",),
    "tempfile": ("TemporaryDirectory", "_TemporaryFileWrapper", "SpooledTemporaryFile"),
    "multiprocessing.process": ("BaseProcess",),
    "multiprocessing.connection": ("Connection",),
    "numpy": ("memmap",),
    "unittest.mock": ("MagicMixin",),
    "sqlalchemy.engine": ("Engine", "Connection", "Transaction"),
    "sqlalchemy.orm": ("Session", "scoped_session"),
}


# Instances


def is_value_type(kind: type) -> bool:
    """Whether instances cannot change, or are found again by name, so that sharing one means nothing."""
    return kind.__module__ != "__main__" and _is_value_type(kind)


@lru_cache(1024)
def _is_value_type(kind: type) -> bool:
    bases = _STDLIB_VALUES + _all_loaded(_LIBRARY_VALUES) + loaded("enum", "Enum")
    return issubclass(kind, bases) and is_importable(kind)


def _all_loaded(table: dict[str, tuple[str, ...]]) -> tuple[type, ...]:
    return tuple(kind for module, names in table.items() for kind in loaded(module, *names))


def is_constant(thing: Any) -> bool:
    """Whether nothing in it can change, so that a copy is as good as the thing."""
    if type(thing) in (tuple, frozenset):
        return all(map(is_constant, thing))
    return is_importable(thing) if isinstance(thing, type) else is_value_type(type(thing))


def is_data_type(kind: type) -> bool:
    """Whether it is one of the well-known types of data, whose instances do not change when they are read."""
    if kind in _DATA or kind in loaded("numpy", "ndarray") + loaded("pandas", "DataFrame", "Series", "Timestamp"):
        return True
    is_librarys = kind.__module__.partition(".")[0] in ("numpy", "pandas")
    return is_librarys and issubclass(kind, loaded("numpy", "generic") + loaded("pandas", "Index"))


def is_handle_type(kind: type) -> bool:
    """Whether instances stand for something outside this process's memory, as a file or a thread does."""
    in_memory = issubclass(kind, io.StringIO | io.BytesIO)
    return is_connection_type(kind) or (not in_memory and issubclass(kind, (io.IOBase, *_all_loaded(_HANDLES))))


def is_connection_type(kind: type) -> bool:
    """Whether it is, or extends, a database driver's connection."""
    if not all(hasattr(kind, name) for name in ("cursor", "commit", "rollback")):
        return False
    return any(is_installed(each.__module__) and "rollback" in vars(each) for each in kind.__mro__)


def is_spent_by_reading(thing: object) -> bool:
    """Whether a live object has a position that a rollback should wind back but cannot."""
    if isinstance(thing, io.IOBase):
        return not thing.closed and not thing.writable()
    is_cursor = hasattr(type(thing), "execute")  # its position belongs to the database, like a file being written
    return not is_cursor and (isinstance(thing, Iterator) or hasattr(type(thing), "__anext__"))


class Singletons:
    """Finds the objects that belong to a library, such as `dataclasses.MISSING` or `os.environ`.

    They are stored by name. An object in the user's own module is stored by value, so that changes to it last,
    unless it has no state to change.
    """

    def __init__(self) -> None:
        self._by_type: dict[type, dict[int, tuple[str, str]]] = {}

    def of_type(self, kind: type) -> dict[int, tuple[str, str]]:
        """The module and name of each such object of this type, by id."""
        if kind not in self._by_type:
            self._by_type[kind] = dict(self._search(kind))
        return self._by_type[kind]

    def _search(self, kind: type) -> Iterator[tuple[int, tuple[str, str]]]:
        for stream in ("stdin", "stdout", "stderr"):
            if type(getattr(sys, stream)) is kind:
                yield id(getattr(sys, stream)), ("sys", stream)
        module = str(kind.__module__)
        if kind is object:  # a bare sentinel could be anybody's
            homes = list(sys.modules)
        elif module == "builtins":
            return
        else:
            homes = [module, module.partition(".")[0]]
        for home in homes:
            attributes = getattr(sys.modules.get(home), "__dict__", {}) if home != "__main__" else {}
            if kind not in set(map(type, list(attributes.values()))):
                continue
            for name, value in list(attributes.items()):
                if type(value) is kind and (is_installed(home) or not getattr(value, "__dict__", None)):
                    yield id(value), (home, name)


# Classes and functions


def is_importable(thing: Any) -> bool:
    """Whether a new process finds this function or class under its own name."""
    return found_by_name(thing) or (isinstance(thing, type) and is_native(thing))


def found_by_name(thing: Any) -> bool:
    """Whether a function's or a class's module has it under its own name."""
    module = getattr(thing, "__module__", None)
    found = sys.modules.get(module) if isinstance(module, str) and module != "__main__" else None
    if found is None:
        return False
    try:
        for name in thing.__qualname__.split("."):
            found = getattr(found, name)
    except Exception:
        return False
    return found is thing


def is_native(kind: type) -> bool:
    """Whether a class was written in C or the like, so that it cannot be rebuilt from its attributes."""
    if not kind.__flags__ & _HEAP_TYPE or kind.__flags__ & _IMMUTABLE_TYPE:
        return True
    if kind.__module__ == "__main__":
        return False
    return any(map(_is_hidden, kind.__bases__)) or any(
        (type(each) in _NATIVE_METHODS and each.__objclass__ is kind)
        or (type(each) is types.BuiltinFunctionType and each.__self__ is kind)
        for each in vars(kind).values()
    )


def _is_hidden(kind: type) -> bool:
    """Whether a class is native and has no name to import, so that only its own extension can subclass it."""
    return not found_by_name(kind) and is_native(kind) and kind not in vars(types).values()


def is_all_attributes(kind: type) -> bool:
    """Whether an instance's `__dict__` is its whole state."""
    return kind is not object and not any(is_native(base) or vars(base).get("__slots__") for base in kind.__mro__[:-1])


def class_attributes(kind: type) -> dict[str, Any]:
    """What a class defines, less what Python makes or caches for it."""
    made_by_python = (types.GetSetDescriptorType, types.MemberDescriptorType)
    return {
        name: value
        for name, value in vars(kind).items()
        if name not in ("_abc_impl", "__slotnames__")
        and not (isinstance(value, made_by_python) and value.__objclass__ is kind)
        and not (name == "__annotations__" and value == {})
    }


def virtual_subclasses(kind: type) -> list[type]:
    """Those that were registered with an abstract class."""
    if "_abc_impl" not in vars(kind):
        return []
    registered = (reference() for reference in sys.modules["abc"]._get_dump(kind)[0])
    return sorted((each for each in registered if each is not None), key=lambda each: each.__qualname__)


def captured_globals(function: types.FunctionType) -> dict[str, object]:
    """The globals that a function needs when neither the cells nor a module can supply them."""
    names = {name for code in source.nested_code(function.__code__) for name in globals_read(code)}
    return {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}


# Modules


def is_registered(module: types.ModuleType) -> bool:
    """Whether importing a module's name gives this very module."""
    name = getattr(module, "__name__", "")
    return name == "__main__" or sys.modules.get(name) is module


@cache
def is_installed(module: str) -> bool:
    """Whether an imported module is a library or a part of Python."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    in_site_packages = "-packages" in file or file.startswith(_INSTALLED)
    return in_site_packages or module.partition(".")[0] in sys.stdlib_module_names


def is_users(module: object) -> bool:
    """Whether a module that has been imported is the user's own code."""
    is_known = isinstance(module, str) and module in sys.modules
    return is_known and str(module).partition(".")[0] not in ("__main__", "coldboot") and not is_installed(module)


def is_cell_globals(namespace: dict[str, Any]) -> bool:
    """Whether a function's globals are those of cells."""
    return getattr(namespace.get("__builtins__"), "serves", None) is namespace


def module_of_globals(namespace: dict[str, Any]) -> str | None:
    """The name of the importable module whose globals these are."""
    name = namespace.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    return name if getattr(module, "__dict__", None) is namespace else None
