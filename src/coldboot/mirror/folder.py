"""The files of history/: their names, reading and writing them, and finding which have changed.

A repository can hold any link, so no path here ever follows one.
"""

import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from coldboot.base import disk
from coldboot.base.errors import BadInput, StoreError
from coldboot.base.system import fs, linux
from coldboot.base.system.folder import Folder
from coldboot.store.location import HISTORY

CLOCK_TICK = 2_000_000_000  # nanoseconds: the coarsest time that a file system keeps
MAX_FILE_BYTES = 32 << 20
MAX_DEPTH = 8
_DRAFT = ".writing.tmp"
_AGAIN = "-again"
_OUR_NAME = re.compile(r"(.*/\d{6}-([a-z]+)-)(?:([^/]*)-)?([0-9a-f]{16}(?:-\d+)?\.md)")
MANY = "many"  # the label of a file with several cards
PACKS = f"{HISTORY}/*-{MANY}-*-0*.md"  # as a pathspec
_PACK_NAME = re.compile(rf"-{MANY}-[0-9a-f]{{16}}-0(\d{{1,12}})\.md$")
_MANY_FILES = 20
_SWEEP_EVERY = 200  # times what a sweep takes: inotify misses what another machine writes to a shared disk


class FileContent(NamedTuple):
    """A file's bytes, with a stamp that changes when they do."""

    data: bytes
    stamp: str  # empty if the file is so new that another edit could leave its stamp the same


# Names


def slug(name: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", name.lower()))[:40].strip("-")


def run_folder(began: datetime, run: str | None) -> str:
    if run is None:
        return f"{began:%Y-%m-%d}-no-run"
    name = run if slug(run) == run else f"{slug(run) or 'run'}-{sha256(run.encode()).hexdigest()[:8]}"
    return f"{began:%Y-%m-%d}-{name}"


def file_name(at: datetime, kind: str, label: str, commit: str, number: int) -> str:
    """The name of an entry's file. Its commit id is random, so two clones never choose the same."""
    return "-".join(filter(None, [f"{at:%H%M%S}", kind, slug(label), commit[:16], str(number or "")])) + ".md"


def has_our_name(file: str) -> bool:
    return bool(_OUR_NAME.fullmatch(file))


def label_in(file: str, kind: str) -> str | None:
    """The label in a file's name, or None if it is not one of our files of that kind."""
    found = _OUR_NAME.fullmatch(file)
    return found[3] or "" if found and found[2] == kind else None


def kind_in(file: str) -> str | None:
    found = _OUR_NAME.fullmatch(file)
    return found[2] if found else None


def pack_name(first: str, span: int) -> str:
    """The name of a pack that begins with the cards of this file, and ends with those of the entry `span` later."""
    found = _OUR_NAME.fullmatch(first)
    assert found
    return f"{found[1]}{MANY}-{found[4][:16]}-0{span}.md"


def span_in(file: str) -> int:
    """How many entries after its first a pack ends, or 0 for another file. The parts of one entry have no zero."""
    found = _PACK_NAME.search(file)
    return int(found[1]) if found else 0


def relabelled(file: str, label: str) -> str:
    found = _OUR_NAME.fullmatch(file)
    return f"{found[1]}{slug(label)}-{found[4]}" if found else file


def beside_stashed(file: str) -> str:
    """Another name for a file, out of the way of one that git may bring back."""
    folder, _, name = file.rpartition("/")
    return f"{folder}/again/{name}" if folder == HISTORY else f"{folder}{_AGAIN}/{name}"


def originals_of(file: str) -> Iterator[str]:
    """The files from which `beside_stashed` leads to this one."""
    folder, _, name = file.rpartition("/")
    while folder.endswith(_AGAIN):
        folder = folder.removesuffix(_AGAIN)
        yield f"{folder}/{name}"
    if folder == f"{HISTORY}/again":
        yield f"{HISTORY}/{name}"


# Reading and writing


class HistoryFolder:
    """history/. Its files are named from the project's root, as people and git name them."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self._root = f"{project}/"

    def check(self) -> None:
        """Raise StoreError if it is a link, or is in one."""
        if os.path.islink(self._root + HISTORY) or os.path.islink(self._root + os.path.dirname(HISTORY)):
            raise StoreError(
                f"{HISTORY} leads through a symbolic link, so git cannot carry it.",
                hint="Put a folder in the link's place, or run `coldboot init --no-mirror`.",
            )

    def stamps(
        self, entering: Callable[[str], None] = lambda folder: None, cache: "FolderCache | None" = None
    ) -> Iterator[tuple[str, str]]:
        """Each file that the cache cannot vouch for, with a stamp that changes when it does.

        What cannot be entered is listed as a file.
        """
        folders = [HISTORY] if os.path.isdir(self._root + HISTORY) else []
        while folders:
            entering(folder := folders.pop())
            if cache and (inner := cache.unchanged(folder)) is not None:
                folders += (f"{folder}/{name}" for name in inner)
                continue
            try:
                entries = list(os.scandir(self._root + folder))
            except FileNotFoundError:
                continue
            except OSError:
                yield folder, "unreadable"
                continue
            if cache:
                files = [each.name for each in entries if not each.is_dir(follow_symlinks=False)]
                inner = [each.name for each in entries if each.is_dir(follow_symlinks=False) and each.name[0] != "."]
                cache.note(folder, files, inner)
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if stamp := self.stamp(file := f"{folder}/{entry.name}"):
                        yield file, stamp
                elif folder.count("/") > MAX_DEPTH:
                    yield f"{folder}/{entry.name}", "too deep"
                elif not entry.name.startswith("."):
                    folders.append(f"{folder}/{entry.name}")

    def stamp(self, file: str) -> str | None:
        """None if it is gone, or is nothing that the mirror reads."""
        name = file.rpartition("/")[2]
        with suppress(OSError):
            status = fs.lstat(self._root + file)
            if _counts(name) or (stat.S_ISLNK(status.st_mode) and not name.startswith(".")):
                return _stamp(status)
        return None

    def read(self, file: str) -> FileContent | None:
        """None if it is gone."""
        path = self._root + file
        if os.path.islink(path):
            raise BadInput("It is a symbolic link.", hint="Put the file or folder itself in its place.")
        try:
            with open(path, "rb", opener=_without_links) as opened:
                status = fs.fstat(opened.fileno())
                if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
                    raise BadInput(f"It is not a plain file of at most {MAX_FILE_BYTES >> 20} MiB.", hint="Move it.")
                data = opened.read(status.st_size + 1)
        except FileNotFoundError:
            return None
        except IsADirectoryError:
            raise BadInput(f"It is over {MAX_DEPTH} folders deep.", hint="Move its files up.") from None
        except OSError as error:
            raise BadInput(f"It cannot be read: {error.strerror}.", hint="Check its permissions.") from None
        return FileContent(data, "" if abs(time.time_ns() - status.st_mtime_ns) < CLOCK_TICK else _stamp(status))

    def exists(self, file: str) -> bool:
        return os.path.lexists(self._root + file)

    def make(self) -> None:
        """Make the folder, with a file in it, so that git carries it before there is any history."""
        (self.project / HISTORY).mkdir(parents=True, exist_ok=True)
        if not self.exists(f"{HISTORY}/.gitignore"):
            self.write(f"{HISTORY}/.gitignore", f"/{_DRAFT}\n".encode())

    def write(self, file: str, data: bytes) -> FileContent:
        """Write a file whole or not at all. Hold the mirror's lock, since there is one draft."""
        path, draft = self._root + file, f"{self._root}{HISTORY}/{_DRAFT}"
        if os.path.islink(folder := os.path.dirname(path)):
            raise StoreError(f"{os.path.dirname(file)} is a symbolic link.", hint="Put a folder in its place.")
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        dated = (time.time_ns() // CLOCK_TICK - 2) * CLOCK_TICK  # in the past, so that even an instant edit shows
        with disk.replacing(path, draft=draft) as opened:
            opened.write(data)
            opened.flush()
            fs.set_time(opened.fileno(), dated)
        status = fs.lstat(path)
        return FileContent(data, _stamp(status) if status.st_mtime_ns == dated else "")

    def remove(self, file: str) -> None:
        fs.remove(self._root + file)
        with suppress(OSError):  # git would show nothing of an empty folder, and never remove it
            os.rmdir(self._root + os.path.dirname(file))

    def discard_draft(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._root}{HISTORY}/{_DRAFT}")


def _without_links(path: str, flags: int) -> int:
    return fs.open(path, flags | fs.NO_FOLLOW | fs.NO_WAIT)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}.{status.st_mtime_ns}.{status.st_ctime_ns}"


def size_in(stamp: str) -> int:
    size = stamp.partition(".")[0]
    return int(size) if size.isdecimal() else 0


def _counts(name: str) -> bool:
    """Editors leave hidden files beside the one that is open."""
    return name.lower().endswith(".md") and not name.startswith((".", "~$")) and name.lower() != "readme.md"


# Finding changes


class FileChanges(NamedTuple):
    stamps: dict[str, str]  # of the files that changed since the last look, and perhaps of all others
    may_be_gone: Callable[[str], bool] | None  # None if no file has gone since then


class Watcher:
    """Finds the files that may have changed. In a large folder on Linux, inotify spares it a look at every file."""

    def __init__(self, folder: HistoryFolder, cache_file: Path) -> None:
        self._folder = folder
        self._cache_file = cache_file
        self._cache: FolderCache | None = None
        self._inotify: linux.Inotify | None = None
        self._is_large = False
        self._next_sweep = 0.0

    def look(self, also: Iterable[str]) -> FileChanges:
        """What has changed since the last look. The files in `also` count as changed."""
        inotify = self._inotify
        is_trusted = inotify and inotify.owner == os.getpid() and time.monotonic() < self._next_sweep
        changed = inotify.drain() if inotify and is_trusted else None
        if changed is None:
            return self._sweep()
        changed.update(also)
        stamps = {file: stamp for file in changed if (stamp := self._folder.stamp(file))}
        gone = {file for file in changed - stamps.keys() if file.endswith(".md")}
        return FileChanges(stamps, gone.__contains__ if gone else None)

    def settle(self, unsettled: Iterable[str]) -> None:
        """The last look has been taken in, but for these files."""
        if self._cache:
            self._cache.save(unsettled)
        self._cache = None

    def lose_track(self) -> None:
        self._next_sweep = 0.0

    def _sweep(self) -> FileChanges:
        if (
            self._inotify is None or self._inotify.owner != os.getpid()
        ):  # a forked child must not take its parent's events
            self._inotify = linux.Inotify.open() if self._is_large else None
        began, inotify = time.monotonic(), self._inotify
        if inotify:
            inotify.restart()
        self._cache = cache = FolderCache(self._folder.project, self._cache_file)
        stamps = dict(
            self._folder.stamps(partial(inotify.watch, self._folder.project) if inotify else lambda folder: None, cache)
        )
        self._is_large, now = len(stamps) + cache.files >= _MANY_FILES, time.monotonic()
        self._next_sweep = now + (now - began) * _SWEEP_EVERY
        if cache.vouched and not cache.has_listed:
            return FileChanges(stamps, None)
        return FileChanges(stamps, lambda file: file not in stamps and file.rpartition("/")[0] not in cache.vouched)


class FolderCache:
    """The folders in which nothing has changed, so that a new process need not list them or look their files up.

    For each it keeps the sum of its own and its files' change times, those files, and its subfolders. An edit in place
    shows only on the file itself, so it still takes one `lstat` a file.
    """

    def __init__(self, project: Path, file: Path) -> None:
        self.files = 0  # in the folders that were found unchanged
        self.vouched: set[str] = set()  # those folders
        self.has_listed = False  # whether any other was looked into
        self._root = f"{project}/"
        self._file = file
        self._found: dict[str, list[str]] = {}
        self._saved: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, ValueError):  # a kill can tear it
            self._saved = json.loads(file.read_bytes())

    def _times(self, folder: str, files: str) -> list[int]:
        if os.path.islink(self._root + folder):
            raise NotADirectoryError(folder)
        with closing(Folder(self._root + folder)) as opened:
            return [opened.lstat(name).st_ctime_ns for name in files.split("/")]

    def unchanged(self, folder: str) -> list[str] | None:
        """Its subfolders, if it is as it was."""
        if known := self._saved.get(folder):
            with suppress(OSError):
                if str(sum(self._times(folder, known[1]))) == known[0]:
                    self._found[folder] = known
                    self.vouched.add(folder)
                    self.files += known[1].count("/")
                    return known[2:]
        return None

    def note(self, folder: str, files: list[str], subfolders: list[str]) -> None:
        """Call it after the folder is listed and before its files are looked at."""
        self.has_listed = True
        with suppress(OSError):
            times = self._times(folder, names := "/".join([".", *files]))
            if time.time_ns() - max(times) > CLOCK_TICK:  # or a second change might leave the same time
                self._found[folder] = [str(sum(times)), names, *subfolders]

    def save(self, unsettled: Iterable[str]) -> None:
        """Call it once all that was found has been taken in, but for these files."""
        for file in unsettled:
            self._found.pop(file.rpartition("/")[0], None)
        if self._found != self._saved:
            self._file.write_text(json.dumps(self._found))
