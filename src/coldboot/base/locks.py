"""Locks on files and folders. The kernel drops a lock when its process dies, however it dies.

Hooks import this, so it imports next to nothing.
"""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar

from coldboot.base.errors import Busy
from coldboot.base.light_typing import TYPE_CHECKING
from coldboot.base.system import at_fork, fs, ospath

if TYPE_CHECKING:
    from typing import ClassVar

LOCK_WAIT_SECONDS = 60
BRIEF_SECONDS = 1.0
is_brief: ContextVar[bool] = ContextVar("brief", default=False)


@contextmanager
def locked(
    path: str | os.PathLike[str],
    *,
    shared: bool = False,
    flags: int = os.O_RDONLY,
    seconds: float | None = None,
    is_bare: bool = False,
) -> Iterator[None]:
    """Hold the lock on a file or folder, against other threads and processes. `flags` are those of `os.open`.

    A file's lock `is_bare` if its folder may be renamed meanwhile. All who take that lock have to say so.

    Raises:
        Busy: it was not free within `seconds`. The default is a minute, or a second under `briefly`.
    """
    file = LockFile(path, flags, is_bare=is_bare)
    try:
        file.lock(shared=shared, seconds=seconds)
        yield
    finally:
        file.close()


@contextmanager
def briefly() -> Iterator[None]:
    """Wait only a second for any lock. It is for a write that a reader can do without, as to a cache."""
    token = is_brief.set(True)
    try:
        yield
    finally:
        is_brief.reset(token)


def is_locked(path: str | os.PathLike[str], *, even_shared: bool = False) -> bool:
    """Whether a file has an exclusive lock. With `even_shared` any lock counts, and so does another caller's probe."""
    with closing(LockFile(path, os.O_RDONLY)) as file:
        return not file.try_lock(shared=not even_shared)


class LockFile:
    """An open file to hold a lock on. A forked child closes its copy, so that the lock dies with this process."""

    _open: "ClassVar[set[LockFile]]" = set()  # noqa: RUF012

    def __init__(
        self, path: str | os.PathLike[str], flags: int = os.O_RDWR | os.O_CREAT, *, is_bare: bool = False
    ) -> None:
        self.path = path
        self.descriptor, self._place = fs.open_lock(path, flags, is_bare=is_bare)
        self._open.add(self)

    @classmethod
    def created_locked(cls, path: str | os.PathLike[str], content: bytes = b"") -> "LockFile":
        """A new file that gets its name only once it is locked, so that it is never taken for a dead process's."""
        draft = ospath.join(os.path.dirname(path), f"{os.urandom(8).hex()}.new")
        file = cls(draft)
        try:
            file.try_lock()
            os.write(file.descriptor, content)
            fs.replace(draft, path)
        except BaseException:
            file.close()
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise
        file.path = path
        return file

    @property
    def is_open(self) -> bool:
        return self in self._open

    def try_lock(self, *, shared: bool = False) -> bool:
        return fs.try_lock(self.descriptor, self._place, shared=shared)

    def lock(self, *, shared: bool = False, seconds: float | None = None) -> None:
        """Wait for the lock, as `locked` does."""
        if seconds is None:
            seconds = BRIEF_SECONDS if is_brief.get() else LOCK_WAIT_SECONDS
        deadline, pause = time.monotonic() + seconds, 0.0002
        while not self.try_lock(shared=shared):
            if time.monotonic() > deadline:
                raise Busy(
                    f"Another process has held a lock on {self.path} for {seconds:g} seconds.",
                    hint="If it is stopped, continue it or end it. Then try again.",
                )
            time.sleep(pause)
            pause = min(pause * 1.5, 0.004)

    def close(self) -> None:
        if self.is_open:
            self._open.remove(self)
            os.close(self.descriptor)
            self.descriptor = -1

    @classmethod
    def close_all(cls) -> None:
        for file in list(cls._open):
            file.close()


at_fork(after_in_child=LockFile.close_all)
