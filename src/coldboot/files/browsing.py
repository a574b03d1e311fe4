"""The record of files, a page at a time, for the viewer. It looks at the record alone, and never at the work tree."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from coldboot.base.errors import NotFound
from coldboot.files import blame, diffs, entries, excerpts, lines, model, plans
from coldboot.files.excerpts import Cursor, Excerpt
from coldboot.files.files import cause_text, ignores_of
from coldboot.files.ignores import Ignores
from coldboot.files.model import ABSENT, MIB, UNKNOWN, State, StoredChange, Version
from coldboot.files.participant import FileRecord
from coldboot.files.recorder import Recorder
from coldboot.store.session import Session

_LARGEST_BLAMED = 2 * MIB
_HINT = "The Files page lists the changes that this machine has recorded."


class Change(NamedTuple):
    seq: int
    at: datetime
    actor: str
    run: str | None
    kind: str
    cause: str
    files: int  # how many
    versions: list[Version]  # those that were asked for
    can_be_undone: bool


class Comparison(NamedTuple):
    version: Version
    excerpt: Excerpt
    why_not: str | None  # completes "It is not shown, since ..."

    @property
    def fate(self) -> str:
        old, new = self.version.old, self.version.new
        return "added" if old == ABSENT else "removed" if new == ABSENT else "found" if old == UNKNOWN else "changed"


class Text(NamedTuple):
    """Some lines of a file, each with the change that wrote it if that was found."""

    lines: list[tuple[str, Change | None]]
    total: int
    why_not: str | None
    may_be_older: bool = False  # some writers were not found, and a deeper look could find them


@contextmanager
def browsing(session: Session) -> Iterator["Browser | None"]:
    """None if nothing is recorded here. Changes that hooks have recorded get their entries first."""
    record = FileRecord.of(session)
    if session.store.tenant or not record.site.exists:
        yield None
        return
    record.before_read()
    with record.recorder() as recorder:
        yield Browser(recorder, session)


class Browser:
    def __init__(self, recorder: Recorder, session: Session) -> None:
        self._recorder, self._history, self._store = recorder, recorder.history, session.store

    @cached_property
    def _ignores(self) -> Ignores:
        return ignores_of(self._recorder)

    # Changes

    def _shown(self, change: StoredChange, start: int = 0, most: int = 4) -> Change:
        is_erased = change.fate == model.ERASED
        with self._recorder.transaction():
            count, versions = (0, []) if is_erased else self._history.files_of(change.id, start, most)
            cause = "(erased)" if is_erased else cause_text(self._recorder, change)
            is_open = not change.fate and change.kind != model.FOUND and not self._history.is_undone(change.id)
        at, who = datetime.fromtimestamp(change.at, UTC), entries.actor_of(change)
        return Change(change.seq or 0, at, who, change.run, change.kind, cause, count, versions, is_open and count > 0)

    def find(self, seq: int, start: int = 0, most: int = 4) -> Change | None:
        with self._recorder.transaction():
            found = self._history.with_uid(self._store.row(seq).commit_id)
        return self._shown(found, start, most) if found and found.tree == self._recorder.site.tree else None

    def change(self, seq: int, start: int, most: int) -> Change:
        if found := self.find(seq, start, most):
            return found
        raise NotFound(f"This worktree has no change of files in entry {seq}.", hint=_HINT)

    def changes(self, before: int | None, limit: int, path: str = "") -> list[Change]:
        """The latest before an entry: all, or those of a file or a folder."""
        with self._recorder.transaction():
            point = self._history.now() if before is None else self._history.point_after(before - 1)
            found = self._history.touching(path, point, limit) if path else None
        latest = self._history.newest_first(point + 1) if found is None else found
        return [self._shown(each) for each in islice((each for each in latest if each.seq), limit)]

    def of_run(self, run: str, since: float, until: float, limit: int) -> list[Change]:
        with self._recorder.transaction():
            found = self._history.of_run_between(run, since, until, limit)
        return [self._shown(each) for each in found if each.seq]

    # Contents

    def state(self, path: str, seq: int) -> State:
        """What was at a path after an entry."""
        self._store.row(seq)
        with self._recorder.transaction():
            state = self._history.state_at(path, self._history.point_after(seq))
        if state is None:
            raise NotFound(f"{path!r} is not on record.", hint=_HINT)
        return state

    def _contents(self, version: Version, largest: float = math.inf) -> tuple[bytes, bytes, str | None]:
        with self._recorder.transaction():
            if why := diffs.why_not_shown(self._recorder, version, self._ignores.has, largest):
                return b"", b"", why
            old, new = (self._recorder.contents.read(each.hash) if each.hash else b"" for each in version[1:3])
        old, new = excerpts.as_utf8(old), excerpts.as_utf8(new)
        return (b"", b"", "it is binary") if lines.is_binary(old) or lines.is_binary(new) else (old, new, None)

    def compare(self, version: Version, start: Cursor, rows: int, largest: float = math.inf) -> Comparison:
        old, new, why_not = self._contents(version, largest)
        found = excerpts.excerpt(old, new, start, rows)
        if not (why_not or found.blocks or start != (0, 0)) and version.old != version.new:
            why_not = (
                "only its mode or its encoding differs" if version.old.hash and version.new.hash else "it is empty"
            )
        return Comparison(version, found, why_not)

    def undoing(self, seq: int) -> list[Version]:
        """What an undo would write. Call it after a dry run, which has recorded how the files are now."""
        with self._recorder.transaction():
            change = self._history.with_uid(self._store.row(seq).commit_id)
            versions = self._history.versions(change.id) if change else []
            planned = plans.undoing(self._recorder, versions).targets.values()
        return [each for each in planned if not each.is_of_a_folder]

    def text(self, path: str, seq: int, start: int, count: int, depth: int) -> Text:
        """Lines from number `start` on, counting from 0. Their writers are looked for in `depth` versions."""
        state = self.state(path, seq)
        _, data, why_not = self._contents(Version(path, ABSENT, state))
        if why_not or not state.hash:
            return Text([], 0, why_not or "it did not exist then")
        every = lines.split(data)
        some = [line[: excerpts.WINDOW // 16] for line in every[start : start + count]]
        shown = excerpts.readable(data, sum(map(len, every[:start])), some)
        with self._recorder.transaction():
            point = self._history.point_after(seq)
        wanted = range(start, start + len(some)) if len(data) <= _LARGEST_BLAMED else ()
        writers = blame.writers_of(self._recorder, path, point, wanted, depth)
        changes = {id: self._shown(each) for id, each in {each.id: each for each in writers.values()}.items()}
        found = [
            (excerpts.cut(line.rstrip("\r\n")), changes[writers[index].id] if index in writers else None)
            for index, line in enumerate(shown, start)
        ]
        return Text(found, len(every), None, len(writers) < len(wanted))
