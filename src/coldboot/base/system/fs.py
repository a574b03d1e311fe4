"""Opening, stamping, locking and syncing files. Windows is made to behave as the others do; see `fs_windows`.

Use these in place of their namesakes in `os`. Hooks import this, so it imports next to nothing.
"""

import os
import sys

__all__ = [
    "NO_FOLLOW", "NO_WAIT", "fstat", "is_own", "is_private", "lstat", "make_private", "open", "open_lock", "read_at",
    "remove", "replace", "set_mode", "set_time", "stat", "sync", "sync_folder", "try_lock", "write_at",
]  # fmt: skip

_AnyPath = str | os.PathLike[str]

if sys.platform == "win32":
    from coldboot.base.system.fs_windows import *  # noqa: F403

    def space(folder: str) -> tuple[int, int]:
        import shutil

        return shutil.disk_usage(folder)[::2]

    def open_files() -> dict[tuple[int, int], int]:
        return {}  # its locks belong to a handle, so closing another drops none

    def path_of(descriptor: int) -> str:
        raise NotADirectoryError

else:
    import fcntl
    from contextlib import suppress
    from os import O_NOFOLLOW as NO_FOLLOW
    from os import O_NONBLOCK as NO_WAIT
    from os import fchmod as set_mode
    from os import fstat, lstat, open, remove, replace, stat
    from os import pread as read_at
    from os import pwrite as write_at

    def set_time(descriptor: int, nanoseconds: int) -> None:
        os.utime(descriptor, ns=(nanoseconds, nanoseconds))

    def sync(descriptor: int) -> None:
        """Wait until what was written to an open file is on the disk."""
        if sys.platform == "darwin":  # there, fsync stops at the drive's cache
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)

    def sync_folder(folder: _AnyPath) -> None:
        """Wait until the names in a folder are on the disk."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)

    def open_lock(path: _AnyPath, flags: int, *, is_bare: bool) -> tuple[int, int]:
        """A descriptor and a place in it, for `try_lock`. A lock that `is_bare` keeps no folder from being renamed."""
        return os.open(path, flags, 0o600), 0

    def try_lock(descriptor: int, place: int = 0, *, shared: bool = False) -> bool:
        """Lock an open file until it is closed, unless someone else has the lock."""
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def space(folder: str) -> tuple[int, int]:
        """The bytes of its disk, and those that are free."""
        status = os.statvfs(folder)
        return status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize

    def is_own(status: os.stat_result) -> bool:
        return status.st_uid == os.geteuid()

    def is_private(path: _AnyPath) -> bool:
        """Whether only its owner can read or change it."""
        return not os.stat(path).st_mode & 0o077

    def make_private(path: _AnyPath) -> None:
        """For a file or folder that was made with a mode for its owner alone, which here is enough."""

    def open_files() -> dict[tuple[int, int], int]:
        """This process's descriptors, by device and inode. Closing any other for such a file drops its POSIX locks."""
        found = {}
        for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
            with suppress(OSError):
                status = os.fstat(descriptor)
                found[status.st_dev, status.st_ino] = descriptor
        return found

    def path_of(descriptor: int) -> str:
        """The path of an open folder."""
        if sys.platform == "darwin":
            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
        return os.readlink(f"/proc/self/fd/{descriptor}")


def remove_tree(folder: _AnyPath) -> None:
    """Remove all that can be removed of a folder, even if its parts are read-only or very deep."""
    import shutil
    import subprocess
    from contextlib import suppress

    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if sys.platform != "win32" and os.path.exists(folder) and not os.path.islink(folder):  # a sandbox left it so
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            with suppress(OSError):
                subprocess.run([*command, os.path.abspath(folder)], capture_output=True, check=False)
