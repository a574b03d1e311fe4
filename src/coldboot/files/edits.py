"""The shortcut for an edit tool, whose hooks look at only a few small files. They skip the database altogether.

Each hook sets aside what it saw in a file of its own. Whoever next opens the record takes those in first, in order.
"""

import json
import os
import stat
import time
from collections.abc import Iterator, Sequence

from coldboot.base import disk, locks
from coldboot.base.light_typing import Any
from coldboot.base.system import fs
from coldboot.files.site import APPLYING, EDITS, UNJOURNALED, Site

_MOST_LOOKS, _MOST_BYTES = 40, 1 << 20  # that may wait. Past either, a hook goes the long way, and takes them in
_FIELDS = ("st_ctime", "st_ctime_ns", "st_mtime_ns")


def set_aside(site: Site, call: Sequence[object], paths: Sequence[str], *, is_over: bool, patience: float) -> bool:
    """Keep what is at these paths, before a call or after it. False if the shortcut does not suit them."""
    if not site.exists or os.access(site.flag(APPLYING), os.F_OK):
        return False
    with locks.locked(site.folder, seconds=patience):
        waiting, seen, data = site.names_in(EDITS), dict[str, object](), list[bytes]()
        room = _MOST_BYTES - sum(int(name.partition("-")[2] or 0) for name in waiting if name[0].isdecimal())
        for path in paths:
            for step in _steps(path):
                status = fs.lstat(whole) if os.path.lexists(whole := f"{site.project}/{step}") else None
                seen[step] = status and [tuple(status), {name: getattr(status, name) for name in _FIELDS}]
            if status and not (stat.S_ISREG(status.st_mode) and (room := room - status.st_size) >= 0):
                return False
            data.append(_content(whole, status) if status else b"")
            if status and len(data[-1]) != status.st_size:
                return False
        if len(waiting) >= _MOST_LOOKS:
            return False
        header = json.dumps([call, is_over, seen, dict(zip(paths, map(len, data), strict=True))]).encode()
        folder, content = site.make_folder(EDITS), b"".join([header, b"\n", *data])
        number = max(time.time_ns(), *(int(name.partition("-")[0]) + 1 for name in waiting if name[0].isdecimal()), 0)
        site.raise_flag(UNJOURNALED)
        # What a call has written is on the disk anyway, so only what it is about to replace needs a sync.
        file, draft = f"{folder}/{number:020}-{len(content)}", f"{folder}/draft"
        disk.replace(file, content, mode=0o600, safety="cache" if is_over else "durable", draft=draft)
    return True


def _steps(path: str) -> Iterator[str]:
    names = path.split("/")
    return ("/".join(names[:count]) for count in range(1, len(names) + 1))


def _content(path: str, status: os.stat_result) -> bytes:
    """Empty if it cannot be read, or changes meanwhile."""
    try:
        with open(fs.open(path, os.O_RDONLY | fs.NO_FOLLOW | fs.NO_WAIT), "rb") as file:
            data = file.read(status.st_size + 1)
            return data if fs.fstat(file.fileno()).st_ctime_ns == status.st_ctime_ns else b""
    except OSError:
        return b""


class Look:
    """What one hook set aside. Raises ValueError if a power cut has torn it."""

    def __init__(self, content: bytes) -> None:
        header, _, rest = content.partition(b"\n")
        self.call: list[Any]
        self.call, self.is_over, seen, sizes = json.loads(header)
        self.statuses = {path: os.stat_result(*each) if each else None for path, each in seen.items()}
        self.data: dict[str, bytes] = {}
        if len(rest) != sum(sizes.values()):
            raise ValueError
        for path, size in sizes.items():
            self.data[path], rest = rest[:size], rest[size:]
