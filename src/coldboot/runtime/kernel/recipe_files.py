"""The files that a recipe reads: finding out which they are, and noticing when they change.

Python reports each file that it opens and each folder that it lists. Code in C, Rust or another process does not, so
a path also counts if the recipe spells it, or passes it to a function that is named like a reader.
"""

import glob
import os
import re
import stat
import sys
import threading
import time
import urllib.parse
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from xxhash import xxh3_128

from coldboot.base.errors import BadInput
from coldboot.base.system import fs, ospath
from coldboot.runtime.protocol import FileState

MAX_FILES = 100_000
LISTING = "/"  # after a folder, when only the names in it count
_SKIPPED = (".coldboot", ".git", "__pycache__")
_CLOCK_STEP_NS = 2 * 10**9  # a file this fresh can change again and keep its times


def stored_paths(project: str, files: Any) -> list[str]:
    """Check the `files` that were given to `derive`, and return them in their stored form."""
    paths = [files] if isinstance(files, str | bytes | os.PathLike) or not isinstance(files, Iterable) else files
    return sorted({_checked_path(project, path) for path in paths})


def _checked_path(project: str, given: Any) -> str:
    if not isinstance(given, str | os.PathLike) or not (text := os.fsdecode(given)) or not text.isprintable():
        raise BadInput(f"{given!r} cannot be used as a path.", hint="Give `files` a list of paths.")
    path = stored_path(project, ospath.abspath(ospath.join(project, ospath.expanduser(text))))
    count = len(_files(project, path))
    if count > MAX_FILES:
        raise BadInput(f"{text} has over {MAX_FILES:,} files.", hint="Name a smaller folder, or use a pattern.")
    if not count and not os.path.isdir(ospath.join(project, path)):
        raise BadInput(f"There is no file {text}.", hint=f"Check the path. A relative one starts from {project}.")
    return path


def stored_path(project: str, path: str) -> str:
    """A path made relative to the project if it is inside, so that the project can move."""
    for each in (path, ospath.join(ospath.realpath(os.path.dirname(path)), os.path.basename(path))):
        if ospath.is_within(each, project):
            return ospath.relpath(each, project)
    return path


def is_direct(project: str, path: str) -> bool:
    """Whether looking at a path reads only what is at that very place: it has no link and is no pattern or tree."""
    whole = ospath.normpath(ospath.join(project, path))
    is_tree = glob.has_magic(path) or (os.path.isdir(whole) and not path.endswith(LISTING))
    return not is_tree and ospath.realpath(ospath.join(project, path)) == whole


def file_state(project: str, path: str, before: FileState | None = None) -> FileState:
    """The state of a file, a folder or a pattern. No content is read if sizes and times are as they were `before`."""
    if before and before.get("direct") and not is_direct(project, path):
        return FileState(content="", stamp=None)
    if path.endswith(LISTING):
        names: list[str] = []
        with suppress(OSError):
            names = sorted(set(os.listdir(ospath.join(project, path))) - set(_SKIPPED))
        return FileState(content=xxh3_128(ascii(names).encode()).hexdigest(), stamp=None)
    files = _files(project, path)
    if path.endswith("-wal"):  # SQLite leaves an empty one beside a database that is only being read
        files = [(name, info) for name, info in files if info.st_size]
    marks = [(name, info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino) for name, info in files]
    stamp = xxh3_128(ascii(marks).encode()).hexdigest()
    if before and before["stamp"] == stamp:
        return before
    is_settled = all(time.time_ns() - info.st_ctime_ns > _CLOCK_STEP_NS for _, info in files)
    content = xxh3_128()
    for name, info in files:
        content.update(ascii((name, info.st_size)).encode())
        with suppress(OSError), open(ospath.join(project, name), "rb") as file:
            while piece := file.read(1 << 20):
                content.update(piece)
    return FileState(content=content.hexdigest(), stamp=stamp if is_settled else None)


def _files(project: str, path: str) -> list[tuple[str, os.stat_result]]:
    is_plain = os.path.lexists(ospath.join(project, path))
    matches = [path] if is_plain else glob.iglob(path, root_dir=project, recursive=True)
    found = (file for match in matches for file in _under(project, match))
    return sorted(dict(islice(found, MAX_FILES + 1)).items())


def _under(project: str, path: str, *, follow: bool = True) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files at or under a path. To read a pipe or a device could take for ever."""
    with suppress(OSError):
        info = fs.stat(whole := ospath.join(project, path))
        if stat.S_ISREG(info.st_mode):
            yield path, info
        elif stat.S_ISDIR(info.st_mode) and (follow or not os.path.islink(whole)):
            for name in os.listdir(whole):
                if name not in _SKIPPED:
                    yield from _under(project, ospath.join(path, name), follow=False)


# Recording

_NATIVE_READERS = frozenset({"pandas", "polars", "pyarrow", "duckdb", "h5py", "xarray", "geopandas"})
_READER = re.compile("read_|scan_|open_|load_|dataset$")
_PATH_LIKE = re.compile(r"""[^\s'"`,;()<>|=]*[./][^\s'"`,;()<>|]+""")
_EXISTENCE_TESTS = frozenset({"exists", "lexists", "isfile", "is_file"})
_FILE_NAME = re.compile(r"[\w./ -]{0,250}\.\w{1,10}")
_LONGEST_TEXT, _MOST_TEXTS = 4096, 5000
_NOT_DATA = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/usr/lib/",
    "/usr/share/zoneinfo/",
    ospath.slashed(os.path.dirname(os.__file__)) + "/",
)
_recorders: list["FileRecorder"] = []


class FileRecorder:
    """Collects the files that one build reads. Each is hashed before it is read, so a change in between is seen."""

    def __init__(self, project: str, known: Iterable[str], entry: CodeType) -> None:
        """`known` are the paths that count anyway, and `entry` is the code of the function that runs the recipe."""
        self._entry = entry
        self._project = project
        self._files: dict[str, FileState] = {}
        self._databases: set[str] = set()
        self._passed_over = set(known)
        self._other_threads = set(threading.enumerate()) - {threading.current_thread()}
        self._busy = threading.local()

    def files(self, *, with_databases: bool) -> dict[str, FileState]:
        if len(self._files) > MAX_FILES:
            raise BadInput(f"The recipe reads over {MAX_FILES:,} files.", hint="Store its value instead.")
        return {
            path: seen
            for path, seen in self._files.items()
            if with_databases or not (path in self._databases or path.endswith((".db", ".duckdb")))
        }

    @contextmanager
    def recording(self, texts: Iterable[str], names: Collection[str]) -> Iterator[None]:
        """Record during the block. `texts` are the recipe's and its inputs' strings, and `names` those in its code."""
        _install_audit_hook()
        asks_if_there = not _EXISTENCE_TESTS.isdisjoint(names)  # Python reports no such call
        for text in islice(texts, _MOST_TEXTS):
            if asks_if_there and _FILE_NAME.fullmatch(text) and not os.path.lexists(text):
                self._note(text, is_written=False)
            for word in {text, *_PATH_LIKE.findall(text)} if len(text) <= _LONGEST_TEXT else ():
                self._spelled(word, is_read=False)
        follows_calls = sys.getprofile() is None and not _NATIVE_READERS.isdisjoint({*sys.modules, *names})
        _recorders.append(self)
        try:
            if follows_calls:
                sys.setprofile(self._on_call)
            yield
        finally:
            if follows_calls:
                sys.setprofile(None)
            _recorders.remove(self)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and _is_reader(frame.f_code.co_name) and not _is_importing(self._entry):
            for value in list(frame.f_locals.values())[:2]:
                for each in value[:MAX_FILES] if type(value) in (list, tuple) else [value]:
                    if isinstance(each, str | PurePath):
                        self._spelled(str(each), is_read=True)

    def _spelled(self, text: str, *, is_read: bool) -> None:
        """Note a text if it names files. A folder counts only if it is surely read: any word could name one."""
        if len(text) > _LONGEST_TEXT or not text.isprintable():
            return
        path = ospath.expanduser(text)
        is_pattern = glob.has_magic(path) and re.search(r"\.\w+$", path) is not None
        is_there = any(glob.iglob(path, recursive=True)) if is_pattern else os.path.isfile(path)
        if is_there or (is_read and os.path.isdir(path) and path.strip("./")):
            self._note(path, is_written=False)

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (
            threading.current_thread() in self._other_threads
            or isinstance(arguments[0], int)
            or _is_importing(self._entry)
        ):
            return
        path = os.fsdecode(arguments[0] or ".")
        if event == "open":
            self._note(path, is_written=bool(arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)), is_file=True)
        elif event != "sqlite3.connect":
            self._note(path, is_written=False, suffix=LISTING)
        elif ":memory:" not in path and arguments[0]:
            if path.startswith("file:"):
                path = urllib.parse.unquote(urllib.parse.urlsplit(path).path)
            for each in (path, f"{path}-wal"):
                self._note(each, is_written=False)
                self._databases.add(stored_path(self._project, ospath.abspath(each)))

    def _note(self, given: str, *, is_written: bool, is_file: bool = False, suffix: str = "") -> None:
        whole = ospath.abspath(given)
        if vars(self._busy).get("is_looking") or not is_data(whole) or (is_file and os.path.isdir(whole)):
            return
        path = stored_path(self._project, whole) + suffix
        if is_written:  # it is an output, whatever is read from it
            self._files.pop(path, None)
            self._passed_over.add(path)
        elif path not in self._passed_over and path not in self._files and len(self._files) <= MAX_FILES:
            self._busy.is_looking = True
            try:
                self._files[path] = file_state(self._project, path)
            finally:
                self._busy.is_looking = False


@cache
def _is_reader(name: str) -> bool:
    return _READER.match(name) is not None


def is_data(path: str) -> bool:
    is_ours = "/.coldboot/state/" in f"{path}/" and "/.coldboot/state/sandbox" not in path
    return path.isprintable() and not (is_ours or "-packages/" in path or path.startswith(_NOT_DATA))


def _is_importing(entry: CodeType) -> bool:
    """Whether the calling thread is importing a module for the recipe, whose files are no inputs."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not entry:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


@cache
def _install_audit_hook() -> None:
    """Done only once a recipe runs, since the hook cannot be removed and costs the whole process a little."""
    events = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:
            for recorder in _recorders[:]:
                with suppress(OSError, TypeError, ValueError):  # the call itself will say what is wrong
                    recorder.on_audit_event(event, arguments)

    sys.addaudithook(hook)
