"""What only Linux offers. Each of these says what it does elsewhere, and callers do without."""

import io
import os
import sys
from contextlib import suppress

from coldboot.base.light_typing import TYPE_CHECKING
from coldboot.base.system import IS_LINUX

if TYPE_CHECKING:
    from collections.abc import Container, Iterator

_OPEN_FILES = "/proc/self/fd"
_CHANGES = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800  # inotify: modify, attrib, moves, create, deletes


def has_sandbox(machines: "Container[str]") -> bool:
    return sys.platform == "linux" and IS_LINUX and os.uname().machine in machines


# Files


def open_nameless(folder: str, mode: int) -> int | None:
    """A new file that a kill leaves nothing of, until it is given a name. None if there can be none."""
    if sys.platform == "linux" and IS_LINUX and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):  # not every file system has them
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode)
    return None


def give_name(descriptor: int, path: str | os.PathLike[str]) -> None:
    # Only with a descriptor, which goes unused, does Python follow the link.
    os.link(f"{_OPEN_FILES}/{descriptor}", path, src_dir_fd=descriptor)


def write_past_the_cache(descriptor: int, is_wanted: bool) -> None:
    """From now on, or no longer. Raises OSError with EINVAL, here or at the write, if the file system cannot."""
    if sys.platform == "linux" and IS_LINUX:
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT if is_wanted else 0)


class Inotify:
    """Tells of changes to the files in some folders."""

    def __init__(self, descriptor: int) -> None:
        self.owner = os.getpid()
        self._events = io.FileIO(descriptor)
        self._watched: dict[int, str] = {}

    @classmethod
    def open(cls) -> "Inotify | None":
        if sys.platform != "linux" or not IS_LINUX:
            return None
        import ctypes

        descriptor = ctypes.pythonapi.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        return cls(descriptor) if descriptor >= 0 else None

    def __del__(self) -> None:
        self._events.close()

    def restart(self) -> None:
        while self._events.read(1 << 16):
            pass
        self._watched = {}

    def watch(self, root: str | os.PathLike[str], folder: str) -> None:
        import ctypes

        path = os.fsencode(os.path.join(root, folder))
        self._watched[ctypes.pythonapi.inotify_add_watch(self._events.fileno(), path, _CHANGES)] = folder

    def drain(self) -> set[str] | None:
        """The files that changed. None if a folder has no watch, or has come or gone, or events were lost."""
        if not self._watched or -1 in self._watched:
            return None
        changed = set()
        for watch, mask, name in self._waiting():
            if not name or mask & ~_CHANGES or watch not in self._watched:
                return None
            changed.add(f"{self._watched[watch]}/{name}")
        return changed

    def _waiting(self) -> "Iterator[tuple[int, int, str]]":
        import struct

        while data := self._events.read(1 << 16):
            start = 0
            while start < len(data):
                watch, mask, _, length = struct.unpack_from("iIII", data, start)
                start += 16 + length
                yield watch, mask, os.fsdecode(data[start - length : start].rstrip(b"\0"))


# Processes


class ProcessStatus:
    """What /proc says about a process. Raises OSError if there is no such process."""

    def __init__(self, pid: int) -> None:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].decode().split()
        if len(fields) < 20:
            raise OSError(f"/proc/{pid}/stat is incomplete")
        self.is_stopped = fields[0] == "T"
        self.has_ended = fields[0] in ("Z", "X")
        self.parent = int(fields[1])
        self.started = fields[19]  # in clock ticks since boot. It tells a process from a later one with the same id


def process_namespace() -> str | None:
    """A name that processes share if they see the same process ids, as the same user. None elsewhere."""
    if sys.platform != "linux" or not IS_LINUX:
        return None
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            boot = file.read().strip()  # containers share this, but each numbers its processes in its own way
        if os.readlink("/proc/self") != str(os.getpid()):
            return None
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}/{os.geteuid()}"
    except OSError:
        return None


def kill_first_when_out_of_memory(pid: int) -> None:
    """Have this process ended, and not its host, when memory runs out. Elsewhere it does nothing."""
    if IS_LINUX:
        with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as file:
            file.write("1000")


def prctl(option: int, value: int) -> int:
    """Read or change a setting of the calling thread. Call it only on Linux."""
    import ctypes

    return int(ctypes.pythonapi.prctl(option, ctypes.c_ulong(value)))
