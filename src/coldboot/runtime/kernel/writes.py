"""Hearing of each write to a file before it happens, and telling whose it is. Reads are heard of too.

Python's audit events report most of them, and `native_writers.py` adds those of the table libraries. A child process or
other native code can write unseen, so for those the host is only told that anything may change.
"""

import glob
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from coldboot.base.errors import Error, Refused
from coldboot.base.rights import A_DATABASE, A_LOG, BY_EFFECT, BY_OTHER_THREAD, BY_PROVIDED
from coldboot.base.system import fs, lineage, ospath
from coldboot.runtime.kernel import native_writers
from coldboot.runtime.kernel.recipe_files import is_data

Claim = Callable[[str, bool, str], str]
"""Takes an absolute path or ANYWHERE, whether all below it is meant too, and why a rollback must keep it, if so.

Returns why the write is refused, if it is.
"""

ANYWHERE = ""
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# By event: the position of each path, that of its folder's descriptor, and whether a link at its end is followed
_PATHS: dict[str, list[tuple[int, int | None, bool]]] = {
    "open": [(0, None, True)],
    "os.truncate": [(0, None, True)],
    "os.chmod": [(0, 2, True)],
    "os.remove": [(0, 1, False)],
    "os.rmdir": [(0, 1, False)],
    "os.mkdir": [(0, 2, False)],
    "os.symlink": [(1, 2, False)],
    "os.link": [(1, 3, False)],
    "os.rename": [(0, 2, False), (1, 3, False)],
    "shutil.rmtree": [(0, None, False)],
    "sqlite3.connect": [(0, None, True)],
    native_writers.EVENT: [(0, None, True)],
}
_WHOLE = ("os.rename", "shutil.rmtree", native_writers.EVENT)

_DEEPEST = 150  # folders. The record goes less far, and resolving a path costs the square of its depth
_PACKAGE = f"{ospath.slashed(Path(__file__).parents[2])}/"
_OUR_OWN = tuple(f"{_PACKAGE}{room}/" for room in ("files", "memory", "mirror", "seals", "store", "runtime/values"))
_LOADS_NAMES = f"{_PACKAGE}runtime/kernel/namespace.py"
_KEEPERS = (
    (f"{_PACKAGE}effects/", BY_EFFECT),
    (f"{ospath.slashed(os.path.dirname(threading.__file__))}/logging/", A_LOG),
)
_CALLS_PROVIDED = {("runtime/host/cell_entries.py", name) for name in ("call", "call_async")}
_CALLS_PROVIDED |= {("runtime/engines/worker.py", "operate")}
_NOISE = ("/__pycache__", *(f"{ospath.realpath(sys.prefix)}/{name}/" for name in ("lib", "Lib")), "/site-packages/")

# Libraries that write from native code and are not wrapped, and words that suggest that a cell has one do so
_NATIVE = frozenset(
    "cv2 duckdb faiss fiona h5py lightgbm lxml netCDF4 pymupdf pyogrio rasterio safetensors soundfile tables "  # noqa: SIM905
    "tensorflow torch xgboost".split()
)
_MAY_WRITE = re.compile(r"save|write|export|dump|copy\s|\.to_|file\(", re.IGNORECASE)
_WRITES_UNSEEN = re.compile(r"\b(ctypes|cffi|multiprocessing|OSFile|CSVWriter|memory_map|(open_)?output_stream)\b")

# A query or a child process reads unseen, so there a file counts if the code spells its name.
_READS_UNSEEN = re.compile(r"\b(?:duckdb|subprocess|read_csv_auto|h5py)\b|^\s*(?:\w+ *= *)?[!%]", re.MULTILINE)
_FILE_NAME = re.compile(r"(?<![\w./~*-])[\w./~*-]{1,200}\.\w{1,8}\b")

_watchers: list["WriteWatcher"] = []
_started: "weakref.WeakKeyDictionary[Any, tuple[object, str]]" = weakref.WeakKeyDictionary()  # by which cell, as whom
_busy = threading.local()


class WriteWatcher:
    """Watches for the length of a `with` block, in whose frame a cell runs.

    The host of a worker gives no `cell_globals`. It hears only of what its provided objects write.
    """

    def __init__(
        self,
        claim: Claim,
        provided: Collection[object],
        cell_globals: dict[str, Any] | None = None,
        cell_file: str = "",
        *,
        in_sandbox: bool = False,
    ) -> None:
        self._claim, self._provided, self._in_sandbox = claim, provided, in_sandbox
        self._globals, self._file = cell_globals, cell_file
        self._entry: FrameType | None = None
        self._told: set[tuple[str, bool, str]] = set()
        self._read: set[str] = set()
        self.on_read: Callable[[str], None] | None = None
        self._pid, self._token = os.getpid(), object()

    def __enter__(self) -> "WriteWatcher":
        _listen()
        self._entry = sys._getframe(1)
        _watchers.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _watchers.remove(self)
        self._entry = None

    def foresee(self, code: str) -> None:
        """Say beforehand if native code may write unseen. A sandbox says so sooner, since it can roll that back."""
        if _READS_UNSEEN.search(code):
            with _telling():
                for word in _FILE_NAME.findall(code[:100_000])[:100]:
                    self._tell_of_read(word)
        if "(" not in code:
            return
        is_likely = self._in_sandbox or _MAY_WRITE.search(code)
        has_library = is_likely and not (
            _NATIVE.isdisjoint(sys.modules) and _NATIVE.isdisjoint(re.findall(r"\w+", code))
        )
        if has_library or _WRITES_UNSEEN.search(code):
            with _telling():
                self._tell(ANYWHERE, True, "")

    def _tell(self, path: str, is_whole: bool, keeper: str) -> None:
        if (path, is_whole, keeper) not in self._told:
            refusal = ""
            with suppress(Error):  # the cell has ended
                refusal = self._claim(path, is_whole, keeper)
            if refusal:
                raise Refused(refusal, hint="Tell the user what should change there, and why.")
            self._told.add((path, is_whole, keeper))

    def _tell_of_read(self, given: str) -> None:
        """What the cell has written itself is no input."""
        if self.on_read is None or given in self._read or given.endswith((".py", ".pyc", ".so")):
            return
        self._read.add(given)
        for path in map(ospath.realpath, glob.glob(given)[:1000] if glob.has_magic(given) else [given]):
            if is_data(path) and (path, False, "") not in self._told and os.path.isfile(path):
                with suppress(Error):
                    self.on_read(path)

    def _writer(self, *, is_unseen: bool) -> str | None:
        """Empty if the caller is the cell, a keeper if it is someone else, and None if it is of no interest."""
        keeper, in_cell, in_this_cell, in_module = "", False, False, False
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not self._entry:
            file = ospath.slashed(frame.f_code.co_filename)
            if frame.f_globals is self._globals:
                in_cell, in_this_cell = True, in_this_cell or file == self._file
            elif not keeper:
                if file == _LOADS_NAMES and in_module:  # a skill's own code, as it is loaded
                    return None
                in_module |= frame.f_code.co_name == "<module>"
                if not in_cell and (file.startswith(_OUR_OWN) or (is_unseen and file.startswith("<frozen importlib"))):
                    return None
                keeper = self._keeper_in(frame)
            frame = frame.f_back
        if self._globals is None:
            return keeper if keeper == BY_PROVIDED else None
        starter, started_as = _started.get(threading.current_thread(), (None, ""))
        if frame is not None or starter is self._token:
            return keeper or ("" if frame else started_as)
        return keeper if in_this_cell or (in_cell and starter is None) else BY_OTHER_THREAD

    def _keeper_in(self, frame: FrameType) -> str:
        code, file = frame.f_code, ospath.slashed(frame.f_code.co_filename)
        if (file.removeprefix(_PACKAGE), code.co_name) in _CALLS_PROVIDED:
            return BY_PROVIDED
        if self._provided and code.co_argcount and code.co_varnames[0] == "self":
            owner = frame.f_locals.get("self")
            if any(owner is each for each in self._provided):
                return BY_PROVIDED
        return next((keeper for start, keeper in _KEEPERS if file.startswith(start)), "")


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    paths = list(_paths(event, arguments)) if event in _PATHS else [ANYWHERE]
    watchers = [each for each in _watchers if each._pid == os.getpid()] if paths else []
    writers = [(each, each._writer(is_unseen=event in lineage.STARTS_A_PROCESS)) for each in watchers]
    is_a_cells = any(writer not in (None, BY_OTHER_THREAD) for _, writer in writers)
    for watcher, writer in writers:
        if writer is None or (writer == BY_OTHER_THREAD and (is_a_cells or event not in _PATHS)):
            continue
        if event == lineage.STARTS_A_THREAD:
            _started[arguments[0]] = watcher._token, writer
        elif event == "sqlite3.connect":
            watcher._tell(paths[0], False, writer or A_DATABASE)
        else:
            for path in paths:
                watcher._tell(path, event in _WHOLE or path == ANYWHERE, writer)


def _on_read(given: object) -> None:
    if isinstance(given, str | bytes | os.PathLike) and is_data(path := ospath.abspath(os.fsdecode(given))):
        for watcher in _watchers:
            if watcher._pid == os.getpid() and watcher._writer(is_unseen=True) in ("", BY_PROVIDED):
                watcher._tell_of_read(path)


def _paths(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    for position, folder_at, follows in _PATHS[event]:
        if isinstance(given := arguments[position], int):
            continue
        folder = -1 if folder_at is None else arguments[folder_at]
        path = ospath.join(fs.path_of(folder) if folder >= 0 else "", os.fsdecode(given))
        if path.count("/") > _DEEPEST:
            continue
        above, name = os.path.split(path.rstrip("/"))
        real = ospath.realpath(path) if follows else ospath.normpath(ospath.join(ospath.realpath(above), name))
        if not any(each in real for each in _NOISE):
            yield real


@contextmanager
def _telling() -> Iterator[None]:
    """What the host does to store the old bytes raises events too."""
    _busy.is_telling = True
    try:
        yield
    finally:
        _busy.is_telling = False


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so it returns at once unless a cell is running."""
    events = frozenset({*_PATHS, native_writers.READ, *lineage.STARTS_A_PROCESS, lineage.STARTS_A_THREAD})

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in events or not _watchers:
            return
        if not vars(_busy).get("is_telling"):
            with (
                _telling(),
                suppress(OSError, TypeError, ValueError, AttributeError),
            ):  # the call will say what is wrong
                is_read = event == native_writers.READ or (event == "open" and not arguments[2] & _WRITING)
                if is_read or event == "sqlite3.connect":
                    _on_read(arguments[0])
                if not is_read:
                    _on_event(event, arguments)

    sys.addaudithook(hook)
    lineage.report_new_threads()
    native_writers.wrap_on_import()
