"""Reaching into the work tree. Each step of a path is opened from the one before it and never through a link, so
nothing outside is read or written, whatever happens to the tree meanwhile.

A sandbox can also write to folders that are not among the project's. The path of a file there is `FOLDER//REST`.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter

from coldboot.base.light_typing import NamedTuple
from coldboot.base.system import fs, ospath
from coldboot.base.system.folder import Folder
from coldboot.files.model import LINK

DRAFT = ".restoring.coldboot-draft"  # one name, so that the next write in its folder replaces what a kill left
ROOT_END = "//"
_NO_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_OUR_OWN = ("state", "ledger", "history", "id", ".gitignore")  # in .coldboot/, where people's files are covered
_SECOND, _TICK = 10**9, 20 * 10**6

stamp_parts = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")


class Content(NamedTuple):
    """What is at a path. `mode` is an `st_mode`, so it has the type too. A link's data is its target's name."""

    data: bytes
    mode: int

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def stamp_of(status: os.stat_result) -> int:
    """A write moves it, even one that restores the size and the time."""
    return hash(stamp_parts(status))


def is_settled(status: os.stat_result, now: int) -> bool:
    """Whether a write after `now` would be sure to move its stamp. Some file systems count in steps of two seconds."""
    is_coarse = status.st_ctime_ns % (_TICK // 2) == 0
    longest_write = 5 * status.st_size  # a write moves the stamp when it begins, and not when it ends
    return status.st_ctime_ns < now - longest_write - (2 * _SECOND if is_coarse else _TICK)


def is_off_limits(folder: str, name: str) -> bool:
    """Whether a name is git's or coldboot's own. It is folded, since .GIT is .git on a Mac."""
    name = name.casefold()
    is_ours = folder.rpartition("/")[2].casefold() == ".coldboot" and (name in _OUR_OWN or name.startswith("state."))
    return is_ours or name in (".git", DRAFT)


def is_reachable(path: str) -> bool:
    """Whether a path may be recorded and written."""
    names = path.rpartition(ROOT_END)[2].split("/")
    is_plain = "\0" not in path and {"", ".", ".."}.isdisjoint(names)
    return is_plain and all(map(ospath.is_possible, names)) and not any(map(is_off_limits, ["", *names], names))


def shown(path: str) -> str:
    return path.replace(ROOT_END, "/")


def joined(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and not folder.endswith(ROOT_END) else folder + name


def split(path: str) -> tuple[str, str]:
    """The reverse of `joined`."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/" if folder.endswith("/") else folder, name


def is_within(path: str, folder: str) -> bool:
    return path == folder or (path.startswith(joined(folder, "")) and (ROOT_END in path) == (ROOT_END in folder))


@contextmanager
def opened(project: str, folder: str, make: Callable[[Folder, str], None] | None = None) -> Iterator[Folder | None]:
    """A folder, or None if a step to it is not a real folder. `make` makes a step that is missing."""
    root, _, rest = folder.rpartition(ROOT_END)
    root = ospath.normpath(ospath.join(project, root))
    reached = Folder(root) if ROOT_END not in folder or _is_real_folder(root) else None
    try:
        for name in filter(None, rest.split("/")):
            if (above := reached) is not None:
                reached = _step(above, name, make)
                above.close()
        yield reached
    finally:
        if reached is not None:
            reached.close()


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and ospath.realpath(path) == path


def _step(folder: Folder, name: str, make: Callable[[Folder, str], None] | None) -> Folder | None:
    try:
        return folder.child(name)
    except OSError as error:
        if error.errno not in _NO_FOLDER:
            raise
        if error.errno != errno.ENOENT or make is None:
            return None
    make(folder, name)
    return _step(folder, name, None)


def status_of(project: str, path: str) -> os.stat_result | None:
    """None if it is missing or lies behind a link."""
    above, name = split(path)
    with opened(project, above) as folder, suppress(FileNotFoundError):
        return None if folder is None else folder.lstat(name)
    return None


class Reading(NamedTuple):
    content: Content
    stamp: int  # 0 if the file is too fresh for its stamp to be relied on
    is_steady: bool  # nothing wrote to it meanwhile


class Reader:
    """Reads files whole.

    Closing a file drops all of a process's POSIX locks on it, and SQLite can corrupt a database whose locks it has
    lost. So a file that this process has open already is read through that descriptor.
    """

    def __init__(self, project: str) -> None:
        self._project = project
        self._open_files: dict[tuple[int, int], int] | None = None

    def read(self, path: str, limit: int) -> Reading | None:
        """At most `limit` bytes of it. None if it is missing or lies behind a link."""
        above, name = split(path)
        with opened(self._project, above) as folder:
            return None if folder is None else self.read_in(folder, name, limit)

    def read_in(self, folder: Folder, name: str, limit: int) -> Reading | None:
        try:
            now, before, data = time.time_ns(), folder.lstat(name), b""
            if stat.S_ISLNK(before.st_mode):
                data = folder.read_link(name)
            elif stat.S_ISREG(before.st_mode) and before.st_size and limit:
                data = self._bytes(folder, name, before, min(limit, before.st_size))
            stamp = stamp_of(before)
            is_steady = stamp == stamp_of(folder.lstat(name))
        except FileNotFoundError:
            return None
        content = Content(data, LINK if stat.S_ISLNK(before.st_mode) else before.st_mode)
        return Reading(content, stamp if is_settled(before, now) else 0, is_steady)

    def _bytes(self, folder: Folder, name: str, status: os.stat_result, size: int) -> bytes:
        if self._open_files is None:
            self._open_files = fs.open_files()
        if (held := self._open_files.get((status.st_dev, status.st_ino))) is not None:
            with suppress(OSError):  # it is open only for writing, as no database is
                data = read_at(held, 0, size)
                if os.path.samestat(os.fstat(held), status):
                    return data
        descriptor = folder.open(name, os.O_RDONLY)
        try:
            return read_at(descriptor, 0, size)
        finally:
            os.close(descriptor)


def read_at(descriptor: int, start: int, size: int) -> bytes:
    data = b""
    while len(data) < size and (more := fs.read_at(descriptor, size - len(data), start + len(data))):
        data += more
    return data
