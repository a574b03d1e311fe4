"""The folder of a local store: making, replacing and removing it. After a kill at any instant it is whole."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from coldboot.base.errors import StoreError
from coldboot.base.locks import is_locked, locked
from coldboot.base.system import fs
from coldboot.store import state_folder
from coldboot.store.chain import NO_HASH
from coldboot.store.place import LOCAL
from coldboot.store.sqlite import schema
from coldboot.store.sqlite.connections import database_errors, disconnect_from, write_lock
from coldboot.store.state_folder import DATABASE

NOTICE = "notice"
SCRUB_MARKER = "needs-scrub"  # it is there from an erasure until the erased bytes are gone from the disk
ZEROED = "zeroed"  # it is there if all that the database has freed since it was made or vacuumed has been zeroed


def exists(state: Path) -> bool:
    """Whether a store was made here, even one that has since lost its database."""
    with database_errors(state):
        if not state.exists() and state.with_suffix(".ready").exists():  # an import was killed between two renames
            with locked(state.parent), suppress(FileNotFoundError):
                _put_in_place(state)
        return any((state / name).exists() for name in (DATABASE, f"{DATABASE}-wal", "packs"))


def create(state: Path, *, journal: str | None = None, notice: str | None = None) -> None:
    """Make an empty store unless there is one. It appears whole or not at all."""
    with database_errors(state):
        state.parent.mkdir(parents=True, exist_ok=True)
        state.mkdir(mode=0o700, exist_ok=True)
        with write_lock(state):
            if exists(state):
                return
            (state / ".gitignore").write_text("*\n")
            if notice:
                (state / NOTICE).write_text(notice, encoding="utf-8")
            (state / ZEROED).touch()
            for leftover in state.glob("draft.db*"):
                leftover.unlink()
            _write_empty_database(state / "draft.db", journal or os.urandom(16).hex())
            fs.replace(state / "draft.db", state / DATABASE)
            for folder in (state, state.parent, state.parent.parent):
                fs.sync_folder(folder)


def _write_empty_database(path: Path, journal: str) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as draft:
        draft.execute("PRAGMA fullfsync = ON")
        schema.create(draft)
        draft.execute("INSERT INTO journal VALUES (?, 0, ?)", (journal, NO_HASH))
        draft.commit()
        if draft.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
            raise StoreError(
                f"The file system that holds {path.parent} does not support SQLite's WAL mode.",
                hint="Keep the project on a local disk, not a network share.",
            )


def mark_for_scrub(state: Path, tables: Iterable[str]) -> None:
    """Add a line with the tables that have to be rewritten. A scrub can then tell that another erasure has begun."""
    with (state / SCRUB_MARKER).open("a") as marker:
        marker.write(" ".join([os.urandom(8).hex(), *tables]) + "\n")
    fs.sync_folder(state)


@contextmanager
def draft_beside(state: Path) -> Iterator[Path]:
    """A folder in which to build a store. It is removed afterwards, unless it has been installed."""
    draft = state.with_suffix(f".draft-{os.urandom(4).hex()}")
    with database_errors(state):
        is_first = not state.parent.exists()
        state.parent.mkdir(parents=True, exist_ok=True)
        draft.mkdir(mode=0o700)
    try:
        with locked(draft, shared=True):
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_first:
            with suppress(OSError):
                state.parent.rmdir()


@contextmanager
def no_writers(state: Path) -> Iterator[None]:
    with database_errors(state):
        if state.is_dir():
            with write_lock(state):
                yield
        else:
            yield


def install(draft: Path, state: Path, *, keep_old: bool = False) -> Path | None:
    """Put a finished store in the place of the current one, and say where that is kept. Hold `no_writers` meanwhile."""
    kept = state.with_suffix(f".damaged-{os.urandom(4).hex()}") if keep_old else None
    with locked(state.parent):
        ready = state.with_suffix(".ready")
        shutil.rmtree(ready, ignore_errors=True)
        _rename(draft, ready)
        if kept:
            (state / ".gitignore").write_text("*\n")
            _rename(state, kept)
        discard(state)
        _put_in_place(state)
    state_folder.protect_from_git(state)
    remove_leftovers(state)
    return kept


def _put_in_place(state: Path) -> None:
    """What stays on this machine is in no export, so it moves over from the store that has just been set aside."""
    ready = state.with_suffix(".ready")
    aside = [*state.parent.glob(f"{state.name}.old-*/{LOCAL}"), *state.parent.glob(f"{state.name}.damaged-*/{LOCAL}")]
    if aside and not (ready / LOCAL).exists():
        max(aside, key=lambda each: fs.stat(each.parent).st_ctime_ns).rename(ready / LOCAL)
    _rename(ready, state)
    fs.sync_folder(state.parent)


def _rename(old: Path, new: Path) -> None:
    disconnect_from(old)
    fs.replace(old, new)


def destroy(state: Path) -> None:
    with no_writers(state):
        shutil.rmtree(state.with_suffix(".ready"), ignore_errors=True)
        for each in (state, *state.parent.glob(f"{state.name}.damaged-*")):
            discard(each)
        remove_leftovers(state)
        state_folder.remove_gitignore(state.parent)
        with suppress(OSError):  # it stays if people keep their own files in it
            state.parent.rmdir()


def discard(state: Path) -> None:
    """Take a store out of use in one step. What is left of it is one of the `leftovers`."""
    if state.exists():
        _rename(state, state.with_suffix(f".old-{os.urandom(4).hex()}"))
        fs.sync_folder(state.parent)


def leftovers(state: Path) -> list[Path]:
    """What a killed import or destroy left beside the store."""
    ready = [state.with_suffix(".ready")] if state.exists() else []
    found = [*state.parent.glob(f"{state.name}.old-*"), *state.parent.glob(f"{state.name}.draft-*"), *ready]
    return [path for path in found if path.is_dir() and not is_locked(path, even_shared=True)]


def remove_leftovers(state: Path) -> None:
    for path in leftovers(state):
        fs.remove_tree(path)
