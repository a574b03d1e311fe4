"""An open folder, whose contents are reached by name and never through a link.

Where the system can, the folder is held by a descriptor, so that it does not matter what happens to its path meanwhile.
Windows has only the path, which is checked at each step.
"""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from coldboot.base.system import fs

Name = str | bytes

if sys.platform != "win32":

    class Folder:
        """Close it after use. `child` raises OSError for a link or a file."""

        def __init__(self, path: Name, above: int | None = None, flags: int = 0) -> None:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | flags, dir_fd=above)
            self.lstat: Callable[[Name], os.stat_result] = partial(os.lstat, dir_fd=self._descriptor)

        def close(self) -> None:
            os.close(self._descriptor)

        def child(self, name: Name) -> "Folder":
            return Folder(name, self._descriptor, os.O_NOFOLLOW)

        def status(self) -> os.stat_result:
            return os.fstat(self._descriptor)

        def entries(self) -> Iterator[tuple[str, os.stat_result | None]]:
            """Each name, with its status unless it is a folder's."""
            with os.scandir(self._descriptor) as entries:
                for each in entries:
                    with suppress(FileNotFoundError):
                        is_folder = each.is_dir(follow_symlinks=False)
                        yield each.name, None if is_folder else each.stat(follow_symlinks=False)

        def open(self, name: str, flags: int) -> int:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self._descriptor)

        def read_link(self, name: str) -> bytes:
            return os.readlink(os.fsencode(name), dir_fd=self._descriptor)

        def make_link(self, name: str, target: bytes) -> None:
            os.symlink(target, name, dir_fd=self._descriptor)

        def make_folder(self, name: str, mode: int = 0o777) -> None:
            os.mkdir(name, mode, dir_fd=self._descriptor)

        def remove(self, name: str) -> None:
            os.unlink(name, dir_fd=self._descriptor)

        def remove_folder(self, name: str) -> None:
            os.rmdir(name, dir_fd=self._descriptor)

        def rename(self, old: str, new: str) -> None:
            os.rename(old, new, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

        def set_mode(self, mode: int) -> None:
            os.fchmod(self._descriptor, mode)

        def give(self, name: str, owner: os.stat_result) -> None:
            """Root, as in a container, must not leave files that the project's owner cannot write."""
            with suppress(OSError):
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=self._descriptor, follow_symlinks=False)

else:

    class Folder:
        def __init__(self, path: str) -> None:
            if not stat.S_ISDIR(os.stat(path).st_mode):
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
            self._path = path

        def _at(self, name: Name) -> str:
            return f"{self._path}/{os.fsdecode(name)}"

        def close(self) -> None:
            pass

        def child(self, name: Name) -> "Folder":
            if stat.S_ISLNK(self.lstat(name).st_mode):
                raise OSError(errno.ELOOP, "It is a link", self._at(name))
            return Folder(self._at(name))

        def status(self) -> os.stat_result:
            return fs.stat(self._path)

        def lstat(self, name: Name) -> os.stat_result:
            return fs.lstat(self._at(name))

        def entries(self) -> Iterator[tuple[str, os.stat_result | None]]:
            for name in os.listdir(self._path):
                with suppress(FileNotFoundError):
                    status = self.lstat(name)
                    yield name, None if stat.S_ISDIR(status.st_mode) else status

        def open(self, name: str, flags: int) -> int:
            return fs.open(self._at(name), flags | fs.NO_FOLLOW)

        def read_link(self, name: str) -> bytes:
            return os.fsencode(os.readlink(self._at(name)))

        def make_link(self, name: str, target: bytes) -> None:
            os.symlink(
                os.fsdecode(target), self._at(name), os.path.isdir(os.path.join(self._path, os.fsdecode(target)))
            )

        def make_folder(self, name: str, mode: int = 0o777) -> None:
            os.mkdir(self._at(name))

        def remove(self, name: str) -> None:
            fs.remove(self._at(name))

        def remove_folder(self, name: str) -> None:
            os.rmdir(self._at(name))

        def rename(self, old: str, new: str) -> None:
            fs.replace(self._at(old), self._at(new))

        def set_mode(self, mode: int) -> None:
            pass  # a folder has none

        def give(self, name: str, owner: os.stat_result) -> None:
            pass  # a new file inherits the rights of its folder
