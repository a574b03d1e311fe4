"""Shared locks on ranges of a file that nothing else in this process can undo.

POSIX locks are all dropped when any code in the process closes any descriptor of the file. Locks on an open file
description do not have that flaw. Where there are none, a child process holds POSIX locks instead, since it closes
nothing. On Windows every lock belongs to its handle, so there is nothing to do.
"""

import errno
import os
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

# By system: the number of F_OFD_SETLK, and the layout and order of the fields of struct flock.
_DESCRIPTION_LOCKS = {
    "linux": (37, "hhqqi4x", ("kind", "whence", "start", "length", "pid")),
    "darwin": (90, "qqihh", ("start", "length", "pid", "kind", "whence")),
}
_KEEPER = """
import fcntl, os, sys
for each in sys.argv[1:]:
    descriptor, start, length = map(int, each.split())
    fcntl.lockf(descriptor, fcntl.LOCK_SH, length, start)
os.write(1, b".")
os.read(0, 1)
"""


class _Range(NamedTuple):
    descriptor: int
    start: int
    length: int


def hold(wanted: Mapping[str, tuple[int, int]], until: ExitStack) -> None:
    """Lock a start and a length in each of these files that exists."""
    ranges: list[_Range] = []
    for path, (start, length) in wanted.items():
        if sys.platform != "win32" and os.path.exists(path):
            ranges.append(_Range(os.open(path, os.O_RDONLY), start, length))
            until.callback(os.close, ranges[-1].descriptor)
    if not all(map(_lock_description, ranges)):
        until.enter_context(_kept_by_child(ranges))


def _lock_description(where: _Range) -> bool:
    if sys.platform == "win32" or sys.platform not in _DESCRIPTION_LOCKS:
        return False
    import fcntl

    command, layout, order = _DESCRIPTION_LOCKS[sys.platform]
    fields = where._asdict() | {"kind": fcntl.F_RDLCK, "whence": os.SEEK_SET, "pid": 0}
    try:
        fcntl.fcntl(where.descriptor, command, struct.pack(layout, *(fields[name] for name in order)))
    except OSError:  # an old kernel, or a file system without them
        return False
    return True


@contextmanager
def _kept_by_child(ranges: list[_Range]) -> Iterator[None]:
    """The child ends with this process, since its input closes then."""
    import subprocess

    command = [sys.executable, "-I", "-S", "-c", _KEEPER, *(" ".join(map(str, each)) for each in ranges)]
    pipe, descriptors = subprocess.PIPE, [each.descriptor for each in ranges]
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, pass_fds=descriptors, start_new_session=True
    ) as keeper:
        try:
            if not (keeper.stdout and keeper.stdout.read(1)):
                raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))
            yield
        finally:
            keeper.kill()
