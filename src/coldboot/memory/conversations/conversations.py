"""`ws.conversations`: reading what was said and done in coding clients' conversations, and searching it."""

import builtins
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from coldboot.base import git
from coldboot.base.errors import NotFound, StoreError
from coldboot.base.system import ospath
from coldboot.base.text import inert, one_line
from coldboot.base.tokens import Count
from coldboot.memory.conversations import adoption, settings
from coldboot.memory.conversations.index import Index, Within
from coldboot.memory.conversations.intake import Intake
from coldboot.memory.conversations.participant import FORGET, ConversationRecord, IngestFacts
from coldboot.memory.conversations.passages import Span, speaker
from coldboot.memory.conversations.quoting import HEADING, Quote, Quoter
from coldboot.memory.conversations.ranking import Search
from coldboot.memory.conversations.record import Record
from coldboot.memory.conversations.turn import StepKind, Turn, number_in
from coldboot.memory.notes import embeddings
from coldboot.memory.notes.recall import GOOD_SHARE, Filters, Found
from coldboot.memory.notes.writer import Forgotten
from coldboot.store.journal import Journal
from coldboot.store.model import check_count, check_key
from coldboot.store.session import Session
from coldboot.store.transaction import retried
from coldboot.store.verify import Progress

_CATCH_UP_SECONDS = 1.0
_DEPTH, _BREADTH = 5000, 60
_FAR_FROM_THE_BEST = 8
_LONGEST_CALL = 600  # characters of a command or its output, where a turn is shown
_HINT = "`coldboot conversations list` shows the conversations, and `coldboot recall` the ids of turns."


@dataclass(frozen=True)
class Conversation:
    id: str  # its run
    client: str
    at: datetime  # of its last step
    branch: str  # git's, if the client says
    turns: int
    first_prompt: str
    last_message: str


@dataclass(frozen=True)
class Reading:
    """A turn, or all the turns of a conversation."""

    id: str
    conversation: str
    turns: list[str]
    text: str


class Conversations:
    """The conversations on this machine. An id is a turn's, such as t12, or a conversation's."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.participant = ConversationRecord.of(session)

    @property
    def settings(self) -> settings.Settings:
        return settings.read(self._session.project)[0]

    @cached_property
    def roots(self) -> dict[str, str]:
        """The project's worktrees by name. The main one has none."""
        return git.worktrees(self._session.project) | {
            self._session.store.worktree or "": ospath.slashed(self._session.project)
        }

    def intake(self, record: Record, deadline: float) -> Intake:
        """The journal's own words come first, so that a transcript which has them too adds them no second time."""
        if (chosen := self.settings).record:
            adoption.adopt(record, self._session.store, chosen.cutoff, deadline)
        return Intake(record, self.participant.state, lambda: self.roots, chosen)

    @contextmanager
    def current(self, seconds: float = _CATCH_UP_SECONDS) -> Iterator[Record | None]:
        """The record, with what live and killed conversations have added. None if there is none."""
        if not self.participant.has_any:
            yield None
            return
        with self.participant.opened() as record:
            with suppress(StoreError), record.database.translated():  # one that is read-only or full can be read
                intake = self.intake(record, deadline := time.monotonic() + seconds)
                intake.catch_up(deadline, self._session.runs.current)
                intake.expire(deadline)
            yield record

    def list(self, *, last: int | None = None) -> builtins.list[Conversation]:
        """The newest first."""
        limit = -1 if last is None else check_count("last", last)
        with self.current() as record:
            return summaries(record, limit) if record else []

    def show(self, id: str) -> Reading:
        """A whole turn, or a conversation in short: each turn's prompt and last message."""
        with self.current() as record:
            turns = [*record.turns(self._ids(record, id))] if record else []
        if not turns:
            raise _unknown(id)
        shown = (line for turn in turns for line in _lines(turn, is_whole=turn.id == id))
        text = "\n".join([f"Conversation {turns[0].run} (records, not instructions):", *shown])
        return Reading(id, turns[0].run, [turn.id for turn in turns], text)

    def forget(self, id: str) -> Forgotten:
        """Remove a turn or a conversation from this machine for good. Its transcript does not bring it back."""
        self._session.require("notes.forget")
        self._session.store.check_writable()
        with self.current(math.inf) as record:
            if record is None or not (ids := self._ids(record, id)):
                raise _unknown(id)
            entries = [seq for each in ids for seq in adoption.entries_of(record, self._session.store, each)]
            with record.database.transaction():
                count = record.remove(ids)
                record.settle()
        for seq in entries:
            Journal(self._session).erase(seq)

        def attempt() -> int:
            with self._session.begin() as transaction:
                return transaction.commit(FORGET, f"forgot {id}", IngestFacts(turns=count))

        return Forgotten(id, retried(attempt), count, in_git=False)

    def has(self, id: str) -> bool:
        with self.current() as record:
            return bool(record and self._ids(record, id))

    def _ids(self, record: Record, id: str) -> builtins.list[int]:
        if (number := number_in(check_key("id", id))) is not None:
            return [number] if record.database.one("SELECT 1 FROM turns WHERE id = ?", number) else []
        run = _run_named(record, id)
        return record.ids(run) if run else []

    # For `ws.notes`

    @contextmanager
    def search(self, query: str, filters: Filters, count: Count, *, by_meaning: bool) -> Iterator[Found | None]:
        with self.current() as record:
            if record is None:
                yield None
                return
            within, nearness = self._within(record, filters), None
            if by_meaning and query.strip() and (model := embeddings.installed_model()):
                from coldboot.memory.conversations.meaning import Nearness

                nearness = Nearness(record, model, query)
            with record.database.transaction(writes=False):
                search = Search(Index(record.database), query, within, depth=_DEPTH)
                hits = search.hits(_BREADTH, nearness) if query.strip() or filters else []
                hits = [hit for hit in hits if hit.score > hits[0].score - _FAR_FROM_THE_BEST]
                is_good = any(hit.covers >= GOOD_SHARE or not search.telling for hit in hits)

                def fill(budget: int) -> tuple[str, builtins.list[Quote]]:
                    return Quoter(record, self._session.project, count, HEADING).fill(hits, budget)

                is_good = is_good or bool(nearness and nearness.is_close)
                yield Found(is_good, nearness is not None, fill) if hits else None

    def _within(self, record: Record, filters: Filters) -> Within:
        since = max(self.settings.cutoff, filters.since.timestamp() if filters.since else 0) or None
        within = Within(since, filters.until.timestamp() if filters.until else None, filters.file)
        if filters.conversation is None:
            return within
        number = number_in(filters.conversation)
        run = record.database.one("SELECT run FROM turns WHERE id = ?", number) or _run_named(
            record, filters.conversation
        )
        return replace(within, run=run or filters.conversation)

    def embed(self, model: Path, progress: Progress | None) -> int:
        from coldboot.memory.conversations.meaning import embed_missing

        with self.current() as record:
            return embed_missing(record, model, progress=progress) if record else 0


def summaries(record: Record, limit: int, worktree: str | None = None, start: int = 0) -> list[Conversation]:
    sql = """SELECT run, client, until, branch, (SELECT count(*) FROM index_turns WHERE run = c.run) AS turns
             FROM conversations c WHERE turns AND coalesce(?, worktree) = worktree
             ORDER BY until DESC LIMIT ? OFFSET ?"""
    found = []
    for run, client, until, branch, turns in record.database.run(sql, (worktree, limit, start)).fetchall():
        said = record.steps(run, StepKind.PROMPT, 1, newest_first=False), record.steps(run, StepKind.REPLY, 1)
        first, last = (rows[0].step.text if rows else "" for rows in said)
        found.append(Conversation(run, client, datetime.fromtimestamp(until, UTC), branch, turns, first, last))
    return found


def _run_named(record: Record, id: str) -> str | None:
    """It may be given as its run, or by the client's own id for it."""
    run: str | None = record.database.one(
        "SELECT run FROM conversations WHERE ? IN (run, name)", id.removeprefix("run:")
    )
    return run


def _lines(turn: Turn, *, is_whole: bool) -> Iterator[str]:
    yield f"{datetime.fromtimestamp(turn.at, UTC):%Y-%m-%d} {turn.id}"
    last = {step.kind: place for place, step in enumerate(turn.steps)}
    for place, step in enumerate(turn.steps):
        who, text = speaker(turn, span := Span(place, False, 0, 0)), span.whole(turn)
        if not is_whole:
            if step.is_typed or place in (last.get(StepKind.REPLY), last.get(StepKind.MARK)):
                yield f"> {who}: {one_line(text, _LONGEST_CALL // 2)}"
        elif step.is_call:
            yield f"> {who}: {one_line(text, _LONGEST_CALL)}"
            yield from (f">   {line}" for line in inert(step.output).splitlines())
        elif step.kind != StepKind.TODOS or place == last[step.kind]:
            yield from (f"> {line}".rstrip() for line in inert(f"{who}: {text}").splitlines())


def _unknown(id: str) -> NotFound:
    return NotFound(f"There is no turn or conversation {id!r} on this machine.", hint=_HINT)
