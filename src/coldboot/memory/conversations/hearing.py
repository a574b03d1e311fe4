"""What the hooks of a turn tell the record: that a conversation is live, what was typed, and how the turn ended."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from coldboot.clients.steps import AT_THE_STOP, kept
from coldboot.memory.conversations.conversations import Conversations
from coldboot.memory.conversations.quoting import files_of, fingerprint
from coldboot.memory.conversations.record import Origin, Record, Row
from coldboot.memory.conversations.turn import Outcome, Step, StepKind
from coldboot.store.session import Session

__all__ = ["Listener", "Origin", "listening"]

_MOST_STEPS = 2000
_SECONDS, _PATIENCE = 0.5, 3  # to spend on transcripts, and to wait for the record's lock


class Listener:
    """One hook's use of the record, which has caught up with its conversation."""

    def __init__(self, record: Record, origin: Origin, project: Path) -> None:
        self.record, self._origin, self._project = record, origin, project

    def prompt(self, text: str) -> tuple[str, Row | None]:
        """Returns the hash by which the journal vouches for it, and its step."""
        with self.record.database.transaction():
            rows = self._witness(Step(StepKind.PROMPT, time.time(), text))
            return (self.record.vouch(rows[0]), rows[0]) if rows else ("", None)

    def stop(self, message: str, changed: Sequence[str]) -> str:
        """`changed` are the files that the turn changed by any means. Returns the hash of the message."""
        record, now = self.record, time.time()
        with record.database.transaction():
            rows = self._witness(Step(StepKind.REPLY, now, message))
            last = rows[0].turn if rows else record.last_turn(self._origin.run)
            if turn := record.turn(last):
                named = set(turn.edited)
                unnamed = tuple(path for path in changed if path not in named)
                self._witness(
                    Step(StepKind.EDIT, max(turn.at, turn.until - 0.001), "", unnamed, Outcome.OK, call=AT_THE_STOP)
                )
                paths = dict.fromkeys([*unnamed, *files_of(turn)])
                record.note_files(last, {path: fingerprint(self._project / path) for path in paths})
            return record.vouch(rows[0]) if rows else ""

    def steps(self) -> list[Step]:
        """The conversation's latest."""
        return self.record.conversation(self._origin.run, _MOST_STEPS)

    def mark(self, text: str) -> None:
        """Say something of the turn, which recall then shows with each passage of it."""
        with self.record.database.transaction():
            self._witness(Step(StepKind.MARK, time.time(), text))

    def end(self) -> None:
        """Its transcript is no longer watched, unless some of it is still to be read."""
        sql = "UPDATE transcripts SET followed_in = NULL WHERE followed_in = ? AND (stamp != '' OR cursor = '{}')"
        self.record.database.run(sql, (self._origin.run,))

    def _witness(self, step: Step) -> list[Row]:
        step = kept(step)
        rows = self.record.witness(self._origin, [step] if step.text or step.paths else [])
        self.record.settle()
        return rows


@contextmanager
def listening(session: Session, origin: Origin, transcripts: Sequence[str]) -> Iterator[Listener]:
    conversations = Conversations(session)
    with conversations.participant.opened(_PATIENCE) as record:
        intake = conversations.intake(record, deadline := time.monotonic() + _SECONDS)
        intake.follow(origin, transcripts)
        intake.catch_up(deadline, origin.run, only=True)
        yield Listener(record, origin, session.project)
