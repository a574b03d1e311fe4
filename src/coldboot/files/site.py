"""Where a work tree's record is."""

import os
from zlib import crc32

from coldboot.base.system import fs, ospath
from coldboot.store.place import local_folder

# Flags
UNJOURNALED = "unjournaled"  # it is there while a change may be waiting for its entry
APPLYING = "applying"  # it is there while a change may be half written
EDITS = "edits"  # a folder, with what the hooks of edit tools have seen and the database has not
OPEN_CALLS = "calls"  # a folder
OPEN_CELLS = "cells"  # a folder. A change whose uid is in it is that cell's to journal


class Site:
    def __init__(self, project: str, state: str) -> None:
        self.project, self.state = project, state = ospath.slashed(project), ospath.slashed(state)
        self.folder = f"{local_folder(state)}/files"
        # Its name among the worktrees, which stays the same when they all move
        self.tree = ospath.relpath(project, state.rsplit("/", 2)[0] or "/").encode(errors="replace").decode()

    @property
    def exists(self) -> bool:
        return os.access(f"{self.folder}/files.db", os.F_OK)

    def flag(self, name: str) -> str:
        """The path of a small file about this work tree, for what has to be known without opening the database."""
        return f"{self.folder}/{name}.{crc32(self.tree.encode()):08x}"

    def raise_flag(self, name: str) -> None:
        os.close(fs.open(self.flag(name), os.O_CREAT | os.O_WRONLY, 0o600))

    def names_in(self, flag: str) -> list[str]:
        return sorted(os.listdir(folder)) if os.access(folder := self.flag(flag), os.F_OK) else []

    def make_folder(self, flag: str = "") -> str:
        """The record's own folder, or one in it."""
        path = self.flag(flag) if flag else self.folder
        if not os.path.isdir(path):
            for each in (self.state, local_folder(self.state), self.folder, path):
                os.makedirs(each, mode=0o700, exist_ok=True)
        return path
