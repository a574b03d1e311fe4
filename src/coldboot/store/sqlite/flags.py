"""The files by which tenants with something open are found among thousands of local stores, without opening any."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from coldboot.base.system import fs
from coldboot.store.backend import LAST_CHARACTER
from coldboot.store.tenant import WATCHED, Tenant

_HAS_TAG = """SELECT 1 FROM latest INDEXED BY latest_by_tag
              WHERE branch = '' AND space = ? AND tag >= ? AND tag < ? LIMIT 1"""


class Flags:
    """One tenant's flags. Use them under its write lock."""

    def __init__(self, tenant: Tenant) -> None:
        self._files = {name: tenant.flags / name / tenant.ref for name in WATCHED}

    @contextmanager
    def keeping(self, connection: sqlite3.Connection) -> Iterator[None]:
        """Around a commit. A flag goes up before it and down after it, so a kill can only leave one too many."""
        needless = []
        for name, file in self._files.items():
            space, tags = WATCHED[name]
            is_open = any(connection.execute(_HAS_TAG, (space, tag, tag + LAST_CHARACTER)).fetchall() for tag in tags)
            if file.exists():
                needless += [] if is_open else [file]
            elif is_open:
                for folder in (file.parent.parent, file.parent):
                    if not folder.is_dir():
                        folder.mkdir(mode=0o700, exist_ok=True)
                        fs.sync_folder(folder.parent)
                file.touch()
                fs.sync_folder(file.parent)
        yield
        for file in needless:
            file.unlink(missing_ok=True)

    def clear(self) -> None:
        for file in self._files.values():
            file.unlink(missing_ok=True)
