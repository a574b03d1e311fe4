"""Taking steps into the record: those that hooks have spooled, and what is new in the clients' transcripts."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from coldboot.base.system import ospath
from coldboot.base.text import storable
from coldboot.clients.steps import Ending, Step, kept, within
from coldboot.memory.conversations import spool
from coldboot.memory.conversations.record import Origin, Record
from coldboot.memory.conversations.settings import Settings
from coldboot.store.runs import conversation_id

if TYPE_CHECKING:
    from coldboot.clients.transcripts.file import Transcript

_STEPS_AT_ONCE, _BYTES_AT_ONCE = 1000, 8 << 20
_TURNS_AT_ONCE = 20
_FOLLOWED_SECONDS = 7 * 24 * 3600  # after its last change: a killed client never says that it has ended


class Intake:
    """`roots` gives the project's worktrees by name, of which the main one has none."""

    def __init__(self, record: Record, state: str, roots: Callable[[], dict[str, str]], settings: Settings) -> None:
        self._record, self._database = record, record.database
        self._state, self._roots, self._settings = state, roots, settings
        self.faults: list[str] = []  # a sentence for each thing that could not be read

    def follow(self, origin: Origin, paths: Sequence[str]) -> None:
        """Note a live conversation and its transcripts, so that they are read even if its client is killed."""
        with self._database.transaction():
            self._database.run("INSERT OR IGNORE INTO conversations VALUES (?, ?, ?, ?, ?, 0)", origin)
            sql = """INSERT INTO transcripts VALUES (?1, ?2, '{}', '', ?3)
                     ON CONFLICT DO UPDATE SET run = ?2, followed_in = ?3 WHERE followed_in IS NOT ?3"""
            self._database.run_many(sql, [(os.fsencode(path), origin.run, origin.run) for path in paths])

    def catch_up(self, deadline: float, first: str | None = None, *, only: bool = False) -> None:
        """Take in what the live conversations have added, beginning with one run. The rest waits for the next time."""
        sql = "SELECT followed_in, path FROM transcripts WHERE followed_in IS NOT NULL"
        paths = defaultdict(list)
        for run, path in self._database.run(sql).fetchall():
            paths[run].append(os.fsdecode(path))
        for run in sorted({*paths, *spool.waiting(self._state)}, key=lambda run: run != first):
            if run != first and (only or time.monotonic() > deadline):
                break
            self._drain(origin := self._record.origin(run))
            for path in paths[run] if self._settings.record else ():
                self._read_followed(origin, path, deadline)

    def drain_all(self) -> None:
        for run in spool.waiting(self._state):
            self._drain(self._record.origin(run))

    def expire(self, deadline: float) -> None:
        cutoff = self._settings.cutoff
        while self._database.one("SELECT 1 FROM turns WHERE at < ?", cutoff) and time.monotonic() < deadline:
            with self._database.transaction():
                self._record.expire(cutoff, _TURNS_AT_ONCE)
                self._record.settle()

    def _drain(self, origin: Origin) -> None:
        for _ in range(2):  # what a killed process had set aside, and then what is new
            if (steps := spool.take(self._state, origin.run)) and self._settings.record:
                with self._database.transaction():
                    self._record.witness(origin, steps)
                    self._record.settle()
            if not spool.discard(self._state, origin.run):
                return

    def _read_followed(self, origin: Origin, path: str, deadline: float) -> None:
        changed_at = self._database.one("SELECT until FROM conversations WHERE run = ?", origin.run) or 0
        with suppress(FileNotFoundError):  # a client makes it late, or is told to keep none
            changed_at = os.stat(path).st_mtime
        if changed_at and os.path.exists(path):
            self.read(path, origin=origin, deadline=deadline)
        if time.time() - changed_at > _FOLLOWED_SECONDS and changed_at and time.monotonic() < deadline:
            self._database.run("UPDATE transcripts SET followed_in = NULL WHERE path = ?", (os.fsencode(path),))

    # Transcripts

    def read(
        self,
        path: str,
        *,
        origin: Origin | None = None,
        deadline: float = math.inf,
        on_read: Callable[[int], None] = lambda position: None,
    ) -> str | None:
        """Take in what a transcript has gained. Returns the folder that it is from, or None if it is no transcript."""
        sql = "SELECT cursor, stamp FROM transcripts WHERE path = ?"
        stored, stamp = self._database.run(sql, (os.fsencode(path),)).fetchone() or ("{}", "")
        fields = json.loads(stored)
        try:
            if stamp == _stamp(os.stat(path)) and fields.get("client"):
                return str(fields["reader"]["folder"])
            from coldboot.clients.transcripts.file import Cursor, Transcript

            with Transcript(path, Cursor(**fields)) as transcript:
                if transcript.reader is None:
                    return None
                for batch, is_last in self._batches(transcript, origin, deadline):
                    self._keep(transcript, batch, origin, is_whole=is_last)
                    on_read(transcript.bytes_read)
                self.faults += [f"{path} {each}." for each in transcript.faults]
                return transcript.reader.folder
        except OSError as error:
            self.faults.append(f"{path} cannot be read: {error.strerror}.")
            return ""

    def _batches(
        self, transcript: "Transcript", origin: Origin | None, deadline: float
    ) -> Iterator[tuple[dict[Origin, list[Step | Ending]], bool]]:
        """Each with whether it reaches the end. While one is handled, the transcript's cursor stands after it."""
        batch, count, start = defaultdict[Origin, list[Step | Ending]](list), 0, transcript.bytes_read
        for items in transcript.items():
            if items:
                theirs, root = self._origin_of(transcript)
                batch[origin._replace(branch=theirs.branch) if origin else theirs] += self._fit(items, transcript, root)
                count += len(items)
            is_late = time.monotonic() > deadline
            if is_late or count >= _STEPS_AT_ONCE or transcript.bytes_read - start >= _BYTES_AT_ONCE:
                yield batch, False
                if is_late:
                    return
                batch, count, start = defaultdict(list), 0, transcript.bytes_read
        yield batch, True

    def _origin_of(self, transcript: "Transcript") -> tuple[Origin, str]:
        """With the folder from which its paths start."""
        reader, roots = transcript.reader, self._roots()
        assert reader
        worktree = worktree_of(reader.folder, roots)
        name = reader.conversation or os.path.basename(transcript.path)
        own, branch = (storable(each[:200]) for each in (name, reader.branch))
        origin = Origin(conversation_id(reader.client.name, name), reader.client.name, own, branch, worktree or "")
        return origin, reader.folder if worktree is None else roots[worktree]

    def _fit(self, items: list[Step | Ending], transcript: "Transcript", root: str) -> Iterator[Step | Ending]:
        cutoff = self._settings.cutoff
        for item in items:
            if isinstance(item, Ending):
                yield item
            elif (at := item.at if item.at > 0 else transcript.status.st_mtime) >= cutoff:
                step = kept(within(root, item._replace(at=at)))
                if step.text or step.paths:
                    yield step

    def _keep(
        self,
        transcript: "Transcript",
        batch: dict[Origin, list[Step | Ending]],
        origin: Origin | None,
        *,
        is_whole: bool,
    ) -> None:
        run = (origin or self._origin_of(transcript)[0]).run
        with self._database.transaction():
            for each, items in batch.items():
                self._record.add(each, items)
            self._record.settle()
            place = json.dumps(asdict(transcript.cursor)), _stamp(transcript.status) if is_whole else ""
            self._database.run(
                """INSERT INTO transcripts VALUES (?, ?, ?, ?, NULL)
                   ON CONFLICT DO UPDATE SET cursor = excluded.cursor, stamp = excluded.stamp""",
                (os.fsencode(transcript.path), run, *place),
            )


def worktree_of(folder: str, roots: dict[str, str]) -> str | None:
    """The name of the worktree that holds a folder, if one does."""
    inside = (name for name, root in roots.items() if ospath.is_within(ospath.slashed(folder), root))
    return max(inside, key=lambda name: len(roots[name]), default=None)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"
