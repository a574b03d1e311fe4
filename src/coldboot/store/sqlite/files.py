"""Syncs and file locks. The kernel drops a lock when its process dies, however it dies."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from coldboot.errors import StoreError

LOCK_WAIT_SECONDS = 60


def sync(descriptor: int) -> None:
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):  # on macOS, fsync stops at the drive's cache
        with suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


class _LockFile:
    """An open lock file that a forked child lets go of, so that the lock dies with this process."""

    _open: set["_LockFile"] = set()  # noqa: RUF012

    def __init__(self, path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> None:
        self._descriptor = os.open(path, flags, 0o600)
        self._open.add(self)

    def try_lock(self, mode: int = fcntl.LOCK_EX) -> bool:
        try:
            fcntl.flock(self._descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        if self in self._open:
            self._open.remove(self)
            os.close(self._descriptor)

    @classmethod
    def close_all(cls) -> None:
        for file in list(cls._open):
            file.close()


os.register_at_fork(after_in_child=_LockFile.close_all)


@contextmanager
def write_lock(state: Path) -> Iterator[None]:
    """Taken around every write, checkpoint and close: SQLite before 3.51.3 can lose commits if they overlap."""
    file = _LockFile(state / "lock")
    try:
        deadline, pause = time.monotonic() + LOCK_WAIT_SECONDS, 0.0002
        while not file.try_lock():
            if time.monotonic() > deadline:
                raise StoreError(
                    f"Another process has held the write lock in {state} for {LOCK_WAIT_SECONDS} seconds.",
                    hint="It is probably stopped. Continue it or end it, then try again.",
                )
            time.sleep(pause)
            pause = min(pause * 1.5, 0.004)
        yield
    finally:
        file.close()


class Holds:
    """One locked file a hold. A file that nobody has locked was left by a process that died."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[Path, tuple[int, _LockFile]] = {}
        self._lock = threading.Lock()

    def _path(self, group: str, token: str) -> Path:
        return self._folder / f"{sha256(group.encode()).hexdigest()[:24]}.{token}"

    def hold(self, group: str, token: str, *, durable: bool) -> None:
        path = self._path(group, token)
        with self._lock:
            if path in self._held:
                return
            self._folder.mkdir(mode=0o700, exist_ok=True)
            # It gets its name only once it is locked, or it could be taken for dead.
            draft = path.with_name(f"new.{token}")
            file = _LockFile(draft)
            self._held[path] = os.getpid(), file
            file.try_lock()
            draft.rename(path)
        if durable:
            sync_folder(self._folder)

    def release(self, group: str, token: str) -> None:
        self._release(self._path(group, token))

    def _release(self, path: Path) -> None:
        pid, file = self._held.pop(path, (os.getpid(), None))
        if pid == os.getpid():
            with suppress(OSError):
                path.unlink()
        if file:
            file.close()

    def holders(self, group: str) -> dict[str, bool]:
        holders = {}
        for path in self._folder.glob(self._path(group, "*").name):
            with suppress(FileNotFoundError):
                file = _LockFile(path, os.O_RDONLY)
                alive = not file.try_lock(fcntl.LOCK_SH)
                file.close()
                if alive or path.exists():  # not released while we looked
                    holders[path.suffix[1:]] = alive
        return holders

    def release_all(self) -> None:
        for path in list(self._held):
            self._release(path)
