"""Leases as locked files. An unlocked file was left by a process that died; a locked one carries its heartbeat."""

import os
import struct
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from coldboot.base.locks import LockFile
from coldboot.base.system import fs, lineage
from coldboot.store.model import Liveness
from coldboot.store.sqlite.connections import Connections
from coldboot.store.state_folder import translated

LEASE_SECONDS = 30.0
_BEAT = struct.Struct("<qd")  # process id, and the monotonic clock: it stands still while a laptop sleeps


class SQLiteLeases:
    """The LeaseStorage in state/holds/. One thread renews all of this back end's leases."""

    def __init__(self, state: Path, connections: Connections) -> None:
        self._errors = translated(state)
        self._connections = connections
        self._folder = state / "holds"
        self._held: dict[str, LockFile] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None

    def hold(self, group: str, token: str, *, durable: bool = False) -> None:
        path = f"{self._folder}/{group}.{token}"
        with self._errors:
            self._connections.check()
            if self._renewer is None:
                self._folder.mkdir(mode=0o700, exist_ok=True)
            self._held[path] = LockFile.created_locked(path, _beat())
            if durable:
                fs.sync_folder(self._folder)
        with self._lock:
            if self._renewer is None or not self._renewer.is_alive():
                self._renewer = threading.Thread(target=self._renew, name="coldboot leases", daemon=True)
                self._renewer.start()

    def _renew(self) -> None:
        while not self._closed.wait(LEASE_SECONDS / 10):
            with self._lock, suppress(OSError):
                if not self._held:  # or each of a thousand tenants would keep a thread
                    self._renewer = None
                    return
                for file in list(self._held.values()):
                    fs.write_at(file.descriptor, _beat(), 0)

    def release(self, group: str, token: str) -> None:
        self._release(f"{self._folder}/{group}.{token}")

    def _release(self, path: str) -> None:
        with self._lock:
            file = self._held.pop(path, None)
            if file is None or file.is_open:  # in a forked child it is closed already, and the parent's
                with suppress(OSError):
                    os.unlink(path)
            if file:
                file.close()

    def holders(self, group: str) -> dict[str, Liveness]:
        holders = {}
        with self._errors:
            for path in self._folder.glob(f"{group}.*"):
                with suppress(FileNotFoundError), closing(LockFile(path, os.O_RDONLY)) as file:  # or it was released
                    alive, beat = not file.try_lock(shared=True), fs.read_at(file.descriptor, _BEAT.size, 0)
                    holders[path.suffix[1:]] = _liveness(beat) if alive else Liveness.DEAD
        return holders

    def close(self) -> None:
        self._closed.set()
        for path in list(self._held):
            self._release(path)


def _beat() -> bytes:
    return _BEAT.pack(os.getpid(), time.monotonic())


def _liveness(beat: bytes) -> Liveness:
    """Of a process that still has its lock. One that is stopped cannot renew, so its lease counts as run out."""
    pid, at = _BEAT.unpack(beat)
    return Liveness.LAPSED if time.monotonic() - at > LEASE_SECONDS or lineage.is_stopped(pid) else Liveness.ALIVE
