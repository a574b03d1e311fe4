"""How the record of files takes part in cells and in history. Most cells and reads cost it one system call."""

import os
import time
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from coldboot.base import config, secrets
from coldboot.base.errors import Error
from coldboot.base.locks import LockFile
from coldboot.base.rights import BY_EFFECT
from coldboot.base.system import ospath
from coldboot.files import kinds, model, worktree
from coldboot.files import settings as file_settings
from coldboot.files.model import Cause, Settings
from coldboot.files.site import OPEN_CELLS, UNJOURNALED, Site
from coldboot.store.branches import UNDO
from coldboot.store.cells import OpenCell
from coldboot.store.kinds import Facts
from coldboot.store.location import state_for
from coldboot.store.model import Space
from coldboot.store.session import LocalRecord
from coldboot.store.store import Store

if TYPE_CHECKING:
    from coldboot.files.cells import CellFiles
    from coldboot.files.recorder import Recorder

# A cell that changed files writes a key here, which makes it a change of state that `undo` can take back.
CELLS_WITH_FILES = Space("cell.files", kept=True)
LONGEST_CAUSE = 2000
_LONG_CELL_SECONDS, _LOOK_SECONDS = 0.25, 1.0


class _CellFacts(Facts):
    ok: bool = True


class Undone(NamedTuple):
    paths: list[str]
    kept: dict[str, str]


class FileRecord(LocalRecord):
    def __init__(self, project: Path, store: Store) -> None:
        super().__init__(project, store)
        self._settings: tuple[object, Settings] = object(), Settings()  # after the stamp of the config that gave them
        self._protected: tuple[object, dict[str, str]] = None, {}  # likewise: the files for people, by real path
        self._began: dict[OpenCell, int] = {}
        self._cells: dict[OpenCell, CellFiles] = {}
        self._walk_seconds = 0.0

    @cached_property
    def site(self) -> Site:
        return Site(ospath.slashed(self._project), ospath.slashed(state_for(self._project, self._store)))

    @cached_property
    def _paths(self) -> tuple[str, str, str]:
        return f"{self._project}/{config.NAME}", self.site.flag(OPEN_CELLS), self.site.flag(UNJOURNALED)

    @property
    def settings(self) -> Settings:
        stamp: object = None
        if os.access(self._paths[0], os.F_OK):
            with suppress(OSError):
                stamp = worktree.stamp_of(os.stat(self._paths[0]))
        if stamp != self._settings[0]:
            self._settings = stamp, file_settings.read(self._project)[0]
        return self._settings[1]

    def recorder(self) -> "Recorder":
        from coldboot.files.recorder import Recorder

        return Recorder(self.site, self.settings)

    def journal(self, recorder: "Recorder") -> None:
        from coldboot.files import entries

        entries.journal(recorder, self._store)

    # History

    def before_read(self) -> list[str]:
        try:
            self.recover()
            if os.access(self._paths[2], os.F_OK):
                self._store.check_writable()
                with self.recorder() as recorder:
                    self.journal(recorder)
        except Error as error:
            return [f"The latest changes of files could not be journaled: {error} {error.hint}"]
        return []

    def after_erase(self, entries: Collection[int]) -> list[int]:
        if not self.site.exists:
            return []
        from coldboot.files.entries import erase

        with self.recorder() as recorder:
            return erase(recorder, self._store, entries)

    def verify(self) -> tuple[list[str], list[str]]:
        from coldboot.files import entries

        try:
            with self.recorder() as recorder:
                return entries.verify(recorder if self.site.exists else None, self._store)
        except Error as error:
            return [str(error)], []

    # Cells

    def cell_begin(self, cell: OpenCell) -> None:
        if cell.code is None:
            return
        with suppress(Error):  # the next read tells of it
            self.recover()
        if self.settings.cells:
            self._began[cell] = time.time_ns()
            cell.claim = partial(self._claim, cell)

    def _claim(self, cell: OpenCell, path: str, is_whole: bool, keeper: str) -> str:
        """Returns why the cell may not write there, if it may not."""
        if cell not in self._began:
            return ""
        if keeper in ("", BY_EFFECT) and (name := self._for_people(path, is_whole)):
            return f"Only a person can change {name}."
        if not self._store.tenant:
            self._files_of(cell).claim(path, is_whole, keeper)
        return ""

    def _for_people(self, path: str, is_whole: bool) -> str | None:
        if not path.startswith(f"{self.site.project}/"):
            return None
        if self._protected[0] != (stamp := self._settings[0]) or not self._protected[1]:
            self._protected = stamp, {ospath.realpath(self._project / e): e for e in config.for_people(self._project)}
        return (
            config.NAME if is_whole and path == f"{self.site.project}/{config.FOLDER}" else self._protected[1].get(path)
        )

    def _files_of(self, cell: OpenCell) -> "CellFiles":
        if cell not in self._cells:
            from coldboot.files.cells import CellFiles

            author, code = cell.transaction.author, secrets.redact((cell.code or "")[: 4 * LONGEST_CAUSE]).text
            cause = Cause(model.CELL, author.actor, author.run, text=code[:LONGEST_CAUSE])
            made = CellFiles(self.site, self.settings, cell.transaction.commit_id, cause, cell.writable())
            self._cells.setdefault(cell, made)  # two of its threads may get here at once
        return self._cells[cell]

    def cell_prepare(self, cell: OpenCell) -> None:
        if (began := self._began.pop(cell, None)) is None or self._store.tenant:
            return
        # To find what others changed meanwhile takes a walk, which must stay a small part of a cell that went well.
        seconds = (time.time_ns() - began) / 1e9
        looks = cell.has_failed or seconds > max(_LONG_CELL_SECONDS, 10 * self._walk_seconds)
        if not looks and cell not in self._cells:
            return
        from coldboot.files import entries

        files, start = self._files_of(cell), time.monotonic()
        try:
            files.finish(
                looks_since=began if looks else None, seconds=_LOOK_SECONDS if cell.has_failed else seconds / 10
            )
            self._walk_seconds = time.monotonic() - start if looks else self._walk_seconds
            if files.outcome.change or files.outcome.beside:
                self.journal(files.recorder)  # what came before the cell gets the earlier entries
            if files.outcome.change:
                with files.recorder.transaction():
                    part = entries.part_for(files.recorder.history.change(files.outcome.change), files.outcome.versions)
                cell.files, cell.parts[kinds.PART] = entries.paths_of(files.outcome.versions), part
                if not cell.has_failed and any(not each.note for each in files.outcome.versions):
                    cell.transaction.put(CELLS_WITH_FILES, files.uid, True)
        except (Error, OSError) as error:
            cell.remarks.append(f"Its changes to files could not be recorded: {error}")
        if cell.has_failed:  # its entry's traceback is all that coldboot's own agent is shown
            cell.remarks += files.account()

    def cell_commit(self, cell: OpenCell, seq: int) -> None:
        self._began.pop(cell, None)
        if files := self._cells.pop(cell, None):
            files.close()
            self._journal_cell(files)

    def cell_abort(self, cell: OpenCell) -> None:
        self._began.pop(cell, None)
        if (files := self._cells.pop(cell, None)) is None:
            return
        if not cell.has_failed:  # it lost to another writer
            cell.remarks += files.account()
        from coldboot.files.cells import sentences_for

        try:
            rollback, left = files.roll_back()
        except Error as error:
            files.abandon()
            cell.remarks.append(f"Its files could not be rolled back yet: {error} {error.hint}")
            return
        files.close()
        self._journal_cell(files)
        cell.remarks += sentences_for(left)
        if rollback:
            with suppress(Error), files.recorder, files.recorder.transaction():
                command = f"undo {seq}" if (seq := files.recorder.history.change(rollback).seq) else "log"
                cell.remarks.append(f"To get back what it wrote to files: coldboot files {command}")

    def _journal_cell(self, files: "CellFiles") -> None:
        if files.outcome.change:
            with suppress(Error), files.recorder:  # the next read does it
                self.journal(files.recorder)

    def recover(self) -> None:
        """Roll back the files of each cell whose process has died, and finish an undo that was killed."""
        if not (os.access(self._paths[1], os.F_OK) and os.listdir(self._paths[1])):
            return
        from coldboot.files import cells

        for files in cells.CellFiles.abandoned(self.site, self.settings):
            entry = self._store.first(commit_id=files.uid)
            if files.uid.startswith(model.UNDO):
                self._follow_undos(int(files.uid.removeprefix(model.UNDO).partition("x")[0]), Undone([], {}))
            elif not (entry and self._store.facts(entry.seq, _CellFacts).ok):
                for sentence in cells.sentences_for(files.kept | files.roll_back()[1]):
                    warnings.warn(f"A cell's process died. {sentence}", RuntimeWarning, stacklevel=2)

    # Undoing a cell

    @contextmanager
    def following_undo(self) -> Iterator[Undone]:
        """If the block undoes a cell, its files go back too. The result is filled in when the block has ended."""
        undone = Undone([], {})
        if not (self.site.exists and self.settings.cells):
            yield undone
            return
        head, folder = self._store.head(), self.site.make_folder(OPEN_CELLS)
        marker = LockFile.created_locked(f"{folder}/{model.UNDO}{head}x{os.urandom(4).hex()}")
        try:
            yield undone
            self._follow_undos(head, undone)
        finally:
            os.unlink(marker.path)
            marker.close()

    def _follow_undos(self, after: int, undone: Undone) -> None:
        from coldboot.files import cells, entries

        store = self._store
        with self.recorder() as recorder:
            for undo in [each for each in store.entries(UNDO, after=after) if store.is_from_this_folder(each.seq)]:
                uid = store.row(undo.facts.undid).commit_id
                with recorder.transaction():
                    if (change := recorder.history.with_uid(uid)) is None or change.tree != self.site.tree:
                        continue
                    kept = {each.path: each.note for each in recorder.history.versions(change.id) if each.note}
                    id, left = cells.take_back(recorder, change.id, Cause(model.UNDO, undo.actor, undo.run))
                    undone.paths.extend(entries.paths_of(recorder.history.versions(id)) if id else ())
                undone.kept.update({worktree.shown(path): why for path, why in (kept | left).items()})
            self.journal(recorder)
