"""Having pandas, polars and pyarrow report the files that they open in native code, with no audit event."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from coldboot.base.system import ospath

EVENT = "coldboot.write"  # its one argument is a file or a folder
READ = "coldboot.read"  # likewise, or a pattern
_SOURCES = ("source", "path", "input_file", "path_or_paths")
_KEYWORDS = ("path", "path_or_buf", "file", "target", "where", "base_dir", "dest", "output_file", "sink")
# In each of these, the path is the second argument, after the table or `self`.
_WRITERS = {
    "pandas": [f"DataFrame.to_{each}" for each in ("parquet", "feather", "orc", "hdf")],
    "polars": [
        *(f"DataFrame.write_{each}" for each in ("csv", "json", "ndjson", "parquet", "ipc", "ipc_stream", "avro")),
        *(f"LazyFrame.sink_{each}" for each in ("csv", "ndjson", "parquet", "ipc")),
        "DataFrame.write_delta",
    ],
    "pyarrow.csv": ["write_csv"],
    "pyarrow.dataset": ["write_dataset"],
    "pyarrow.feather": ["write_feather"],
    "pyarrow.ipc": ["RecordBatchFileWriter.__init__", "RecordBatchStreamWriter.__init__"],
    "pyarrow.orc": ["ORCWriter.__init__"],
    "pyarrow.parquet": ["ParquetWriter.__init__"],
}


# And in these it is the first. pandas opens its files in Python.
_READERS = {
    "polars": [f"{verb}_{each}" for verb in ("read", "scan") for each in ("csv", "ndjson", "parquet", "ipc")],
    "pyarrow.csv": ["read_csv"],
    "pyarrow.feather": ["read_table"],
    "pyarrow.parquet": ["read_table"],
}


def wrap_on_import() -> None:
    """Wrap the libraries that are loaded, and the others as they come to be."""
    sys.meta_path.insert(0, _Finder())
    for name in _WRITERS.keys() & sys.modules.keys():
        _wrap_module(name, sys.modules[name])


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _WRITERS else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_wrap(module: ModuleType) -> None:
                load(module)
                _wrap_module(name, module)

            vars(spec.loader)["exec_module"] = load_and_wrap
        return spec


def _wrap_module(name: str, module: ModuleType) -> None:
    for *classes, function in (each.split(".") for each in (*_WRITERS[name], *_READERS.get(name, ()))):
        owner = getattr(module, classes[0], None) if classes else module
        if owner is not None and (writer := getattr(owner, function, None)):  # not every version has them all
            wrapped = _reporting(writer, is_reader=function in _READERS.get(name, ()))
            if not classes:
                wrapped.__module__ = name  # where pickle will look for it
            setattr(owner, function, wrapped)


def _reporting(writer: Callable[..., Any], *, is_reader: bool) -> Callable[..., Any]:
    event, place, keywords = (READ, 0, _SOURCES) if is_reader else (EVENT, 1, _KEYWORDS)

    @functools.wraps(writer)
    def write(*args: Any, **kwargs: Any) -> Any:
        path = args[place] if len(args) > place else next((kwargs[name] for name in keywords if name in kwargs), None)
        if isinstance(path, str | os.PathLike):
            sys.audit(event, ospath.expanduser(path))
        return writer(*args, **kwargs)

    return write
