"""How the record of conversations follows the journal: it holds some entries' words, and goes when they are erased.

Every workspace has this participant, so it imports the record only when there is one.
"""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from coldboot.base import git
from coldboot.base.errors import Error
from coldboot.base.system import ospath
from coldboot.store.erasure import ERASE
from coldboot.store.kinds import Facts, Kind
from coldboot.store.location import state_for
from coldboot.store.place import local_folder
from coldboot.store.session import LocalRecord

if TYPE_CHECKING:
    from coldboot.memory.conversations.record import Record

PARTS = {"prompt": "prompt", "stop": "claim"}  # by kind of entry, the part that is kept here
_FIRST_FEW = 5
_CATCH_UP_SECONDS = 1.0


class Spoken(Facts):
    words: str = ""  # a salted hash of what was said, which is in the record of conversations


class IngestFacts(Facts):
    batch: str = ""
    turns: int = 0


INGEST = Kind("conversation.ingest", IngestFacts, "Conversations were brought in from transcripts.", work="looking")
FORGET = Kind("conversation.forget", IngestFacts, "Turns of a conversation were forgotten.", work="looking")


class ConversationRecord(LocalRecord):
    @cached_property
    def state(self) -> str:
        return ospath.slashed(state_for(self._project, self._store))

    @property
    def exists(self) -> bool:
        return os.access(f"{local_folder(self.state)}/conversations", os.F_OK)

    @property
    def has_any(self) -> bool:
        """Whether there is a record, or the journal has words from which one can be made."""
        if self.exists:
            return True
        return any(self._store.content(row.seq, "prompt") for row in self._store.rows("prompt", limit=_FIRST_FEW))

    @contextmanager
    def opened(self, patience: float = 60) -> Iterator["Record"]:
        """The record, with every erasure applied: also one that was killed, or was made on another machine."""
        from coldboot.memory.conversations import database
        from coldboot.memory.conversations.record import Record

        with database.opened(self.state, patience) as connection:
            self._apply_erasures(record := Record(connection))
            yield record

    def _apply_erasures(self, record: "Record") -> None:
        database, last = record.database, next(self._store.rows(ERASE, newest_first=True, limit=1), None)
        if last is None or (applied := database.one("SELECT value FROM meta WHERE name = 'erased'")) == last.commit_id:
            return
        with database.transaction():
            for row in self._store.rows(ERASE, newest_first=True):
                if row.commit_id == applied:
                    break
                self._remove(record, self._store.entry(row.seq, ERASE).facts.target)
            database.run("INSERT OR REPLACE INTO meta VALUES ('erased', ?)", (last.commit_id,))
            record.settle()

    def _remove(self, record: "Record", seq: int) -> None:
        if row := record.vouched(self._store.facts(seq, Spoken).words or self._store.row(seq).commit_id):
            record.remove([row.turn])
        elif self._store.row(seq).kind == INGEST:
            begun = record.database.run(
                "SELECT id FROM turns WHERE batch = ?", (self._store.facts(seq, IngestFacts).batch,)
            )
            record.remove([id for (id,) in begun.fetchall()])

    def words_of(self, seq: int) -> str | None:
        """What was said in an entry, if this machine has it."""
        if not (self.exists and (digest := self._store.facts(seq, Spoken).words)):
            return None
        with self.opened() as record:
            return (row.step.text or None) if (row := record.vouched(digest)) else None

    def local_parts(self, seq: int) -> dict[str, str]:
        part = PARTS.get(self._store.row(seq).kind)
        return {part: words} if part and (words := self.words_of(seq)) else {}

    def last_run(self, command: str) -> tuple[float, str] | None:
        if not self.exists:
            return None
        from coldboot.memory.conversations import commands, settings
        from coldboot.memory.conversations.intake import Intake

        with self.opened() as record:
            intake = Intake(record, self.state, lambda: git.worktrees(self._project), settings.read(self._project)[0])
            intake.catch_up(time.monotonic() + _CATCH_UP_SECONDS)
            return commands.latest(record, command, self._store.worktree or "")

    def after_erase(self, entries: Collection[int]) -> list[int]:
        """Returns the prompts of the turns in which those changes of files were made: they still have the commands."""
        if not self.exists:
            return []
        from coldboot.memory.conversations import settings
        from coldboot.memory.conversations.intake import Intake

        with self.opened() as record:
            Intake(record, self.state, dict, settings.read(self._project)[0]).drain_all()
            with record.database.transaction():
                for seq in entries:
                    self._remove(record, seq)
                record.settle()
        changes = [row for row in map(self._store.row, entries) if row.kind == "files.change" and row.run]
        asked = (self._store.last("prompt", before=row.seq, run=row.run) for row in changes)
        return [each.seq for each in asked if each and self.words_of(each.seq)]

    def after_gc(self) -> None:
        if self.exists:
            from coldboot.memory.conversations import upkeep

            with self.opened() as record:
                upkeep.repair(record)

    def verify(self) -> tuple[list[str], list[str]]:
        if not self.exists:
            return [], []
        from coldboot.memory.conversations import upkeep

        try:
            with self.opened() as record:
                return upkeep.problems(record), []
        except Error as error:
            return [str(error)], []
