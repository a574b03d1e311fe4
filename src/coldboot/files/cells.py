"""A cell as a transaction over files.

Before its code writes to a path, the kernel *claims* it, and the old bytes are stored. Claims go into a locked marker
file, from which the next process rolls back a cell whose own has died. What a cell does unseen, as through a child
process, is found by a walk and is never reverted unasked. Only in a sandbox is that known to be the cell's too.
"""

import _thread
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from coldboot.base.errors import Error
from coldboot.base.locks import LockFile
from coldboot.base.rights import A_DATABASE, A_LOG, BY_OTHER_THREAD
from coldboot.base.system import ospath
from coldboot.base.text import some
from coldboot.files import applying, calls, entries, model, plans, worktree
from coldboot.files.model import ABSENT, UNKNOWN, Cause, Settings, State, Version
from coldboot.files.recorder import Recorder
from coldboot.files.site import OPEN_CELLS, Site
from coldboot.files.walk import Walk
from coldboot.files.worktree import ROOT_END, is_within

UNSEEN = "another process or a native library wrote it"
_SHARED = "another cell wrote it too"
_LATER = "it changed after the cell's process had died"
_LOG_NAME = re.compile(r"\.log([.-][\w.-]+)?$|(^|/)nohup\.out$")
_DATABASE_NAME = re.compile(r"\.(db3?|sqlite3?|duckdb|ddb)([-.](wal|shm|journal))?$")
_SQLITE_START = b"SQLite format 3\0"
_BEAT_SECONDS, _SLACK_SECONDS = 0.1, 1.0
_COPY_SECONDS = 10  # the longest that a cell waits for the first copy
_BESIDE = Cause(model.OUTSIDE)


class Claim(NamedTuple):
    path: str
    is_whole: bool  # all that is below it too
    keeper: str  # why a rollback must leave it, if it must
    point: int  # the record's, when it was made
    stamp: int | None  # the path's then, or None if it was absent

    def covers(self, path: str) -> bool:
        return is_within(path, self.path) if self.is_whole else path == self.path


@dataclass
class Outcome:
    """What a cell did to files."""

    change: int | None = None
    versions: list[Version] = field(default_factory=list)  # a rollback reverts those that have no note
    beside: list[Version] = field(default_factory=list)  # what others changed meanwhile


class CellFiles:
    """The claims of one cell. `writable` is None, or a sandbox's folders: as it sees them, and as the host does."""

    def __init__(
        self, site: Site, settings: Settings, uid: str, cause: Cause, writable: Mapping[str, str] | None = None
    ) -> None:
        self.recorder = Recorder(site, settings)
        self.uid, self.outcome = uid, Outcome()
        self._site, self._cause, self._writable = site, cause, writable
        self._claims: dict[tuple[str, bool], Claim] = {}
        self._failures: dict[str, str] = {}  # by path: why its old bytes could not be stored
        self._is_blind = False
        self._marker: LockFile | None = None
        self._lock = threading.Lock()
        self._ended = threading.Event()

    # While it runs

    def claim(self, given: str, is_whole: bool, keeper: str) -> None:
        """Its code is about to write to an absolute path, or with none, to do something that may write anywhere."""
        with self._lock:
            if self._ended.is_set():
                return
            paths = [self._path_for(given)] if given else list(map(self._path_for, self._writable or ()))
            for path in filter(None, paths):
                try:
                    self._claim(path, is_whole or not given, keeper)
                except (Error, OSError) as error:  # the cell goes on, as it would with no record
                    self._failures[path] = f"its old bytes could not be stored ({str(error).rstrip('.')})"
            if not (given or keeper or self._is_blind) and self._writable is None and self.recorder.settings.record:
                self._is_blind = True
                with suppress(Error):
                    deadline, cause_of = time.monotonic() + _COPY_SECONDS, calls.from_outside(self._site, _BESIDE)
                    self.recorder.scan(cause_of, deadline, narrow=self._without_own)
                    self.recorder.fill(cause_of, deadline)

    def _path_for(self, given: str) -> str | None:
        """As the record knows it. None if it is not the project's, or not the sandbox's to write."""
        project, root = self._site.project, self._site.project
        if self._writable is not None:
            if (
                seen := max((each for each in self._writable if is_within(given, each)), key=len, default=None)
            ) is None:
                return None
            root = self._writable[seen]
            given = root + given.removeprefix(seen)
        if not is_within(given, root):
            return None
        if root == project or (is_within(root, project) and worktree.is_reachable(ospath.relpath(root, project))):
            path = given.removeprefix(project).lstrip("/")
        else:
            start = ospath.relpath(root, project) if is_within(root, project) else root
            path = start + ROOT_END + given.removeprefix(root).lstrip("/")
        return path if path.endswith(ROOT_END) or worktree.is_reachable(path) else None

    def _claim(self, path: str, is_whole: bool, keeper: str) -> None:
        covering = list(self._covering(path, below=is_whole))
        if any(not keeper or each.keeper for each in covering):
            return
        recorder, point = self.recorder, 0
        status = worktree.status_of(self._site.project, f"{path}." if path.endswith(ROOT_END) else path)
        if (status and not keeper) or self._site.exists:
            with recorder.transaction():
                if status and not keeper:  # nothing that is kept has to be put back
                    cause = (
                        self._cause._replace(origin=self.uid) if self._is_blind else _BESIDE._replace(origin=self.uid)
                    )
                    walk = recorder.walk().all_under(path) if is_whole else recorder.walk().named([path], forced=True)
                    if walk.is_cut_short:
                        keeper = "its folder has too many files"
                    recorder.record(self._without_own(walk), calls.from_outside(self._site, cause))
                point = recorder.history.now()
        claim = Claim(path, is_whole, keeper, point, status and worktree.stamp_of(status))
        if earlier := self._claims.get((path, is_whole)):
            claim = earlier._replace(keeper=keeper)
        if self._marker or not keeper:
            self._note(claim)
        self._claims[path, is_whole] = claim

    def _without_own(self, walk: Walk) -> Walk:
        """What the cell has written so far must not go on record as someone else's. Its change comes at the end."""
        own = [path for path in walk.seen if any(self._covering(path))]
        for path in own:
            del walk.seen[path]
            walk.listings.pop(worktree.split(path)[0], None)  # or the next walk would pass over it
        return walk

    def _covering(self, path: str, *, below: bool = False) -> Iterator[Claim]:
        """The claims on a path and on the folders above it. With `below`, only those on all that is below it too."""
        if not below and (claim := self._claims.get((path, False))):
            yield claim
        while path:
            if claim := self._claims.get((path, True)):
                yield claim
            path = "" if path.endswith(ROOT_END) else worktree.split(path)[0]

    def _note(self, claim: Claim) -> None:
        if self._marker is None:
            folder = self._site.make_folder(OPEN_CELLS)
            lines = "".join(f"{json.dumps(each)}\n" for each in [self._cause, *self._claims.values()])
            self._marker = LockFile.created_locked(f"{folder}/{self.uid}", lines.encode())
            # A thread that `threading` does not count, or the kernel would take it for the cell's.
            _thread.start_new_thread(self._beat, (f"{folder}/{self.uid}",))
        os.write(self._marker.descriptor, f"{json.dumps(claim)}\n".encode())

    def _beat(self, marker: str) -> None:
        with suppress(OSError):
            while not self._ended.wait(_BEAT_SECONDS):
                os.utime(marker)

    # Once it has stopped

    def finish(self, *, looks_since: int | None = None, seconds: float = 0, died_at: float | None = None) -> None:
        """Record what it did. With `looks_since`, it also spends some `seconds` on finding what others did since."""
        with self._lock:
            self._ended.set()
        touched = [claim for claim in self._claims.values() if claim.is_whole or self._has_moved(claim)]
        others = self._changed_since(looks_since, seconds) if looks_since and not self._is_blind else []
        if not (touched or others or self._is_blind):
            return
        recorder, outcome = self.recorder, self.outcome
        with recorder.transaction():
            walk = recorder.walk().named([*(each.path for each in touched), *others], forced=True)
            for claim in (each for each in touched if each.is_whole):
                walk.all_under(claim.path)
            seen = {each.path: each for versions in recorder.observe(walk) for each in versions}
            outcome.versions = self._claimed(touched, seen, died_at)
            of_others = {claim.path for claim in self._claims_of_others()}
            rest = [each for path, each in seen.items() if not any(self._covering(path))]
            # The folders above a claimed path were looked at with it.
            outcome.beside = [each for each in rest if each.path in others or each.old != UNKNOWN]
            recorder.add_found([each for each in rest if each.path not in others and each.old == UNKNOWN])
            if self._is_blind and not recorder.refusal:
                unseen = recorder.observe(recorder.walk().everything())
                recorder.add_found(unseen.found)
                outcome.versions += [each._replace(note=UNSEEN) for each in unseen.changed]
            outcome.beside += [each for each in outcome.versions if each.note == BY_OTHER_THREAD]
            outcome.versions = [each for each in outcome.versions if each.note != BY_OTHER_THREAD]
            if outcome.beside:
                recorder.add(_BESIDE, outcome.beside)
                outcome.beside = [each for each in outcome.beside if each.path not in of_others]
            if outcome.versions:
                if self._marker is None:  # it keeps the change from being journaled apart from the cell
                    self._note(Claim("", False, UNSEEN, 0, None))
                outcome.change = recorder.add(self._cause, outcome.versions, uid=self.uid)

    def _has_moved(self, claim: Claim) -> bool:
        try:
            status = worktree.status_of(self._site.project, claim.path)
        except OSError:
            return False
        if status is None or claim.stamp is None:
            return bool(status) != (claim.stamp is not None)
        return not claim.keeper or worktree.stamp_of(status) != claim.stamp  # a quick write can keep the stamp

    def _changed_since(self, began: int, seconds: float) -> list[str]:
        """The files that changed while it ran and that it did not claim. It copies nothing, so it suits any project."""
        recorder, deadline = self.recorder, time.monotonic() + seconds
        if not recorder.settings.record:
            return []
        if self._site.exists:
            with recorder.transaction():
                seen = {} if recorder.refusal else recorder.walk(deadline).everything().seen
        else:
            seen = Walk(self._site.project, None, recorder.settings, deadline).everything().seen

        def is_during(path: str) -> bool:
            status, above = seen[path].status, worktree.split(path)[0]
            if status is None and not seen[path].gap and seen[path].old.hash:  # its folder shows when it went
                status = worktree.status_of(self._site.project, above or ".")
            elif status and seen[path].old != ABSENT and State(status.st_mode).is_folder:
                return False
            return status is not None and status.st_ctime_ns >= began

        return [path for path in seen if not any(self._covering(path)) and is_during(path)]

    def _claimed(self, touched: list[Claim], seen: dict[str, Version], died_at: float | None) -> list[Version]:
        """What became of each claimed path, from the state that it had at its first claim."""
        history, later = self.recorder.history, dict[str, list[Version]]()
        for claim in touched:  # another process may have recorded some of it already
            for version in history.under(claim.path, claim.point):
                if claim.covers(version.path) and version not in later.setdefault(version.path, []):
                    later[version.path].append(version)
        theirs, found = self._claims_of_others(), []
        for path in sorted({*later, *seen, *(each.path for each in touched if not each.path.endswith(ROOT_END))}):
            if not (claims := list(self._covering(path))):
                continue
            first, new = min(claims, key=lambda claim: claim.point), self.recorder.index.state(path)
            steps = [
                *(each for each in later.get(path, ()) if each.change > first.point),
                *filter(None, [seen.get(path)]),
            ]
            old = ABSENT if first.stamp is None else steps[0].old if steps else new
            if old == UNKNOWN and first.is_whole and not first.keeper and not steps[0].note:
                old = ABSENT  # all that was there at the claim has a row
            if old == new and not (new == UNKNOWN and self._was_written(first)):
                continue
            is_shared = any(each.covers(path) for each in theirs) or any(
                each.change and history.change(each.change).kind in (model.CELL, model.ROLLBACK) for each in steps
            )
            status = worktree.status_of(self._site.project, path) if died_at else None
            is_later = died_at and status and status.st_ctime > died_at + _SLACK_SECONDS
            version = Version(path, old, new)
            keepers = (*(each.keeper for each in claims), is_shared and _SHARED, is_later and _LATER)
            found.append(version._replace(note=next(filter(None, keepers), "") or self._own_reason_to_keep(version)))
        return found

    def _was_written(self, claim: Claim) -> bool:
        status = None if claim.is_whole else worktree.status_of(self._site.project, claim.path)
        return status is not None and worktree.stamp_of(status) != claim.stamp

    def _own_reason_to_keep(self, version: Version) -> str:
        if UNKNOWN in (version.old, version.new):
            row = self.recorder.index.row(version.path)
            return f"it {row.gap}" if row and row.gap else "it was too large to store, or could not be read"
        if version.is_of_a_folder:
            return ""
        if _LOG_NAME.search(version.path):
            return A_LOG
        if _DATABASE_NAME.search(version.path):
            return A_DATABASE
        with suppress(OSError):
            reading = worktree.Reader(self._site.project).read(version.path, len(_SQLITE_START))
            return A_DATABASE if reading and reading.content.data == _SQLITE_START else ""
        return ""

    def _claims_of_others(self) -> list[Claim]:
        folder = self._site.flag(OPEN_CELLS)
        names = [name for name in self._site.names_in(OPEN_CELLS) if name != self.uid]
        return [claim for name in names for claim in _read_marker(f"{folder}/{name}")[1] if not claim.keeper]

    @property
    def kept(self) -> dict[str, str]:
        """The files that a rollback leaves, each with the reason."""
        noted = {each.path: each.note for each in self.outcome.versions if each.note and not each.is_of_a_folder}
        return self._failures | noted

    def account(self) -> list[str]:
        """What a rollback does, in sentences."""
        own = entries.paths_of([each for each in self.outcome.versions if not each.note])
        beside = sorted(worktree.shown(each.path) for each in self.outcome.beside if not each.is_of_a_folder)
        told = [f"Rolled back: {some(own, 10)}."] if own else []
        told += sentences_for(self.kept)
        return told + [f"Not rolled back, since something else changed it meanwhile: {some(beside, 10)}."] * bool(
            beside
        )

    def roll_back(self) -> tuple[int | None, dict[str, str]]:
        """Returns the rollback's own change, and why any file could not be rolled back after all."""
        if self.outcome.change is None:
            return None, {}
        return take_back(self.recorder, self.outcome.change, self._cause._replace(kind=model.ROLLBACK, text=""))

    def close(self) -> None:
        self._ended.set()
        self.recorder.database.close()
        if self._marker:
            with suppress(OSError):
                os.unlink(self._marker.path)
            self._marker.close()

    def abandon(self) -> None:
        """Leave the marker, so that the next cell tries again."""
        marker, self._marker = self._marker, None
        self.close()
        if marker:
            marker.close()

    # A cell whose process died

    @classmethod
    def abandoned(cls, site: Site, settings: Settings) -> Iterator["CellFiles"]:
        """Each has been finished, and is closed once the caller has dealt with it."""
        folder = site.flag(OPEN_CELLS)
        for uid in (name for name in site.names_in(OPEN_CELLS) if name.isalnum()):
            with suppress(FileNotFoundError), closing(LockFile(f"{folder}/{uid}", os.O_RDONLY)) as marker:
                if not marker.try_lock() or not os.fstat(marker.descriptor).st_nlink:
                    continue
                cause, claims = _read_marker(f"{folder}/{uid}")
                cell = cls(site, settings, uid, cause)
                cell._claims = {(each.path, each.is_whole): each for each in claims if each.path}
                cell._marker = marker
                with cell.recorder:
                    with cell.recorder.transaction():
                        if change := cell.recorder.history.with_uid(uid):
                            cell.outcome = Outcome(change.id, cell.recorder.history.versions(change.id))
                    if change is None:
                        cell.finish(died_at=os.fstat(marker.descriptor).st_mtime)
                    yield cell
                    cell.close()


def take_back(recorder: Recorder, change: int, cause: Cause) -> tuple[int | None, dict[str, str]]:
    """Revert what a cell provably wrote, unless that was done. Returns the new change, and what had to be left."""
    with recorder.transaction():
        recorder.walk()
        versions = [] if recorder.history.is_undone(change) else recorder.history.versions(change)
        versions = [each for each in versions if not each.note]
        plans.catch_up(recorder, [each.path for each in versions], calls.from_outside(recorder.site, _BESIDE))
        plan = plans.undoing(recorder, versions)
        cause, planned = cause._replace(undoes=change), list(plan.targets.values())
        id, left = applying.apply(recorder.contents, cause, planned) if planned else (None, {})
    return id, plan.kept | plan.conflicts | left


def _read_marker(path: str) -> tuple[Cause, list[Claim]]:
    cause, claims = Cause(model.CELL), list[Claim]()
    with suppress(OSError, ValueError, TypeError), open(path, "rb") as lines:  # a kill can tear the last line
        cause = Cause(*json.loads(lines.readline()))
        claims += (Claim(*json.loads(line)) for line in lines)
    return cause, claims


def sentences_for(kept: Mapping[str, str], verb: str = "Not rolled back") -> list[str]:
    """One for each reason."""
    by_reason: dict[str, list[str]] = {}
    for path, reason in sorted(kept.items()):
        by_reason.setdefault(reason, []).append(worktree.shown(path))
    return [f"{verb}, since {reason}: {some(paths, 10)}." for reason, paths in by_reason.items()]
