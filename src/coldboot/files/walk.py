"""Finding the paths that may have changed, from their stamps alone. It reads no file, and writes nothing.

A folder is listed again only if its own stamp has moved, and its rows are read only if a file's stamp has.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from os import fsdecode, fsencode

from coldboot.base.light_typing import TYPE_CHECKING, NamedTuple
from coldboot.base.system import fs, ospath
from coldboot.base.system.folder import Folder
from coldboot.files import worktree
from coldboot.files.index import Index, Listing, names_in
from coldboot.files.model import ABSENT, TOO_DEEP, UNKNOWN, UNREADABLE, Row, Settings, State
from coldboot.files.worktree import Content, Reading, is_settled, joined, stamp_of, stamp_parts

if TYPE_CHECKING:
    from coldboot.files.ignores import Ignores

MAX_FILES, MAX_DEPTH = 200_000, 100
IS_HOME = "The project is a home folder or the root of a disk"
HAS_TOO_MANY = f"The project has over {MAX_FILES:,} files that are not in ignored folders"
SKIPPED = "skipped"  # as a sighting's gap: it has ceased to be covered
_IGNORE_FILE = b".gitignore"
_NOT_LISTED = Listing(0, 0, 0, b"", b"", b"")
_DAY = 24 * 3600


class Sighting(NamedTuple):
    """A path that may not be what its row says."""

    status: os.stat_result | None  # None if nothing is there
    row: Row | None
    was_absent: bool  # if it has no row: whether it is known not to have been there before
    gap: str = ""

    @property
    def old(self) -> State:
        return self.row.state if self.row else ABSENT if self.was_absent else UNKNOWN


class _Stop(Exception):
    pass


class Walk:
    """One look at a work tree. Without an index, all that it meets is new to it."""

    def __init__(self, project: str, index: Index | None, settings: Settings, deadline: float = float("inf")) -> None:
        self.seen: dict[str, Sighting] = {}
        self.listings: dict[str, Listing] = {}  # to be stored along with the rows of what was seen
        self.dropped: list[str] = []  # the folders whose listings are void
        self.readings: dict[str, Reading] = {}  # of the files that were read when they were seen
        self.refusal = ""
        self.is_cut_short = False
        self.is_whole = False  # it has looked at whole folders, so an absent file needs no row
        self.is_forced = False  # it covers ignored files too, whatever their size
        self._project, self._index, self._settings, self._deadline = project, index, settings, deadline
        self._known: dict[bytes, Listing] = {}
        self._status_of: Callable[[str], os.stat_result | None] = partial(worktree.status_of, project)
        self._count = 0
        self._now = time.time_ns()

    @cached_property
    def ignores(self) -> "Ignores":
        from coldboot.files.ignores import Ignores

        return Ignores(self._project)

    def everything(self) -> "Walk":
        self.is_whole = True
        if self._project in (os.path.dirname(self._project), ospath.realpath(ospath.expanduser("~"))):
            self.refusal = IS_HOME
            return self
        self._known = self._index.listings() if self._index else {}
        # What is ignored can also change unseen, as by `git add -f`, so it is judged afresh each day.
        rules = [self._settings.max_file_mb, self._now // 10**9 // _DAY]
        with suppress(OSError):
            rules.append(stamp_of(fs.stat(f"{self._project}/.git/info/exclude")))
        with suppress(_Stop), worktree.opened(self._project, "") as root:
            assert root is not None
            self._visit(root, b"", hash(tuple(rules)), is_new=False, depth=0)
        return self

    def named(self, paths: Iterable[str], *, forced: bool = False) -> "Walk":
        """Some files, and the folders above them. Unless it is `forced`, not those in an ignored folder."""
        self.is_forced = forced
        for path in filter(worktree.is_reachable, paths):
            steps = [path]
            while (above := worktree.split(steps[-1])[0]) and not above.endswith(worktree.ROOT_END):
                steps.append(above)
            self._descend(steps[::-1])
        return self

    def as_set_aside(self, statuses: dict[str, os.stat_result | None], data: dict[str, bytes]) -> "Walk":
        """`named`, for files as a hook saw them earlier."""
        self._status_of = statuses.get
        for path, content in data.items():
            if status := statuses[path]:
                self.readings[path] = Reading(Content(content, status.st_mode), 0, True)
        return self.named(data)

    def all_under(self, folder: str) -> "Walk":
        """A path and all below it, ignored or not. What has no row there counts as new, so only a second look tells."""
        self.named([folder], forced=True)
        rows = self._index.rows_under(folder) if self._index else {}
        waiting = [folder]
        while waiting and self._count < MAX_FILES:
            with suppress(OSError), worktree.opened(self._project, here := waiting.pop()) as opened:
                if opened is None:
                    continue
                for name, known in opened.entries():
                    if not worktree.is_off_limits(here, name) and name != "__pycache__":
                        status, path = known or opened.lstat(name), joined(here, name)
                        self._compare(path, status, rows.pop(path, None), was_absent=False, retries=True)
                        waiting += [path] if stat.S_ISDIR(status.st_mode) and path.count("/") < MAX_DEPTH else []
                        self._count += 1
        self.is_cut_short |= bool(waiting)
        return self.named([path for path, row in rows.items() if row.state != ABSENT], forced=True)

    def _descend(self, steps: list[str]) -> None:
        index, was_absent = self._index, False
        for path in steps:
            folder, name = worktree.split(path)
            listing, row = (index.listing(folder), index.row(path)) if index else (None, None)
            is_known = listing is not None and fsencode(name) in names_in(listing.folders)
            is_skipped = listing is not None and fsencode(name) in names_in(listing.skipped)
            was_absent = not (is_known or is_skipped) if listing else was_absent
            try:
                status = self._status_of(path)
            except OSError:
                return
            is_folder = status is not None and stat.S_ISDIR(status.st_mode)
            if not self.is_forced and is_folder and not is_known and (is_skipped or self.ignores.skips(path)):
                return
            if status or (row.state != ABSENT if row else not was_absent):
                self._compare(path, status, row, was_absent=was_absent, retries=path == steps[-1])
            was_absent = was_absent or (row is not None and row.state == ABSENT)

    def _compare(
        self, path: str, status: os.stat_result | None, row: Row | None, *, was_absent: bool, retries: bool
    ) -> None:
        if status and row and not (retries and row.gap):
            is_same = (
                row.state.mode == status.st_mode if stat.S_ISDIR(status.st_mode) else row.stamp == stamp_of(status)
            )
            if is_same:
                return
        self.seen[path] = Sighting(status, row, was_absent)

    # The whole tree. This is a hook's inner loop, so names stay bytes until something has changed.

    def _visit(self, opened: Folder, folder: bytes, rules: int, *, is_new: bool, depth: int) -> None:
        old, own = self._known.get(folder), opened.status()
        current = old
        if current is None or not _is_untouched(opened, own, current, rules):
            current = self._list(opened, fsdecode(folder), own, old, rules, is_new=is_new)
        self._count += current.files.count(b"/") + 1
        if self._count > MAX_FILES or time.monotonic() > self._deadline:
            self.refusal, self.is_cut_short = HAS_TOO_MANY if self._count > MAX_FILES else "", True
            raise _Stop
        if current.folders:
            earlier = {*names_in(old.folders), *names_in(old.skipped)} if old else set()
            for name in names_in(current.folders):
                path, is_new_too = folder + b"/" + name if folder else name, name not in earlier if old else is_new
                self._enter(opened, path, name, current.rules, is_new_too, depth + 1)

    def _enter(self, parent: Folder, folder: bytes, name: bytes, rules: int, is_new: bool, depth: int) -> None:
        gap = TOO_DEEP
        if depth <= MAX_DEPTH:
            try:
                opened = parent.child(name)
                try:
                    return self._visit(opened, folder, rules, is_new=is_new, depth=depth)
                finally:
                    opened.close()
            except OSError:
                gap = UNREADABLE
        with suppress(OSError):  # it has just gone, which the next walk sees
            status, row = parent.lstat(name), self._row(path := fsdecode(folder))
            if stat.S_ISDIR(status.st_mode) and not (row and (row.gap, row.state.mode) == (gap, status.st_mode)):
                self.seen[path] = Sighting(status, row, is_new, gap)
        return None

    def _row(self, path: str) -> Row | None:
        return self._index.row(path) if self._index else None

    def _list(
        self, opened: Folder, folder: str, own: os.stat_result, old: Listing | None, rules: int, *, is_new: bool
    ) -> Listing:
        """Compare each thing in a folder with its row."""
        files, folders = self._entries(opened, folder)
        if ignore_file := files.get(fsdecode(_IGNORE_FILE)):
            rules = hash((rules, stamp_of(ignore_file)))
        before = old or _NOT_LISTED
        walked, skipped = (set(map(fsdecode, names_in(each))) for each in (before.folders, before.skipped))
        judged = walked | skipped if rules == before.rules else set()
        ignored = {
            name
            for name in folders
            if (name in skipped if name in judged else self.ignores.skips(joined(folder, name)))
        }
        if folder:
            self._compare(folder, own, self._row(folder), was_absent=is_new, retries=True)
        rows = self._index.rows_in(folder) if self._index else {}
        for name, status in files.items():
            path, was_absent = joined(folder, name), (is_new or old is not None) and name not in skipped
            row = rows.pop(path, None)
            if row and (row.state.is_folder or name in walked):
                self._leave(path, "")
            self._compare(path, status, row, was_absent=was_absent, retries=rules != before.rules)
        for path, row in rows.items():
            name = worktree.split(path)[1]
            is_out = name in ignored or (name in skipped and name not in folders)
            if name not in folders or (is_out and name not in skipped):
                self.seen[path] = Sighting(None, row, True, gap := SKIPPED if is_out else "")
                self._leave(path, gap)
        is_sure = all(is_settled(each, self._now) for each in files.values())
        listing = Listing(
            stamp_of(own) if is_settled(own, self._now) else 0,
            rules,
            hash(tuple(map(stamp_parts, files.values()))) if is_sure else 0,
            *(fsencode("/".join(each)) for each in (files, sorted(set(folders) - ignored), sorted(ignored))),
        )
        if listing != old:
            self.listings[folder] = listing
        return listing

    def _entries(self, opened: Folder, folder: str) -> tuple[dict[str, os.stat_result], list[str]]:
        files, folders = {}, []
        for name, status in opened.entries():
            if worktree.is_off_limits(folder, name):
                continue
            if status is None:
                folders.append(name)
            else:
                files[name] = status
            if len(files) > MAX_FILES:
                self.refusal, self.is_cut_short = HAS_TOO_MANY, True
                raise _Stop
        return files, folders

    def _leave(self, folder: str, gap: str) -> None:
        """All below a folder has gone, or is no longer covered."""
        self.dropped.append(folder)
        for path, row in self._index.rows_under(folder).items() if self._index else ():
            self.seen[path] = Sighting(None, row, True, gap)


def _is_untouched(opened: Folder, own: os.stat_result, listing: Listing, rules: int) -> bool:
    if listing.stamp != stamp_of(own):
        return False
    names, status_of = names_in(listing.files), opened.lstat
    try:
        if _IGNORE_FILE in names:
            rules = hash((rules, stamp_of(status_of(_IGNORE_FILE))))
        return rules == listing.rules and hash(tuple(map(stamp_parts, map(status_of, names)))) == listing.digest
    except OSError:  # a file has just gone
        return False
