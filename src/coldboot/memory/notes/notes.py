"""`ws.notes`: what agents and people have learnt. Notes are history: one copy per workspace, untouched by undo."""

import builtins
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

from coldboot.base import secrets
from coldboot.base.errors import BadInput, Duplicate, NotFound, StoreError
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.base.tokens import Count
from coldboot.memory.notes import duplicates, embeddings, recall, rules, writer
from coldboot.memory.notes.note import (
    MAX_TEXT_BYTES,
    Draft,
    EvidenceChecker,
    Note,
    checked_text,
    is_live,
    note_at,
    note_from,
    note_id,
    stored_time,
)
from coldboot.store.model import NOTES, check_count, check_key
from coldboot.store.queries import NEWEST, Snapshot
from coldboot.store.session import Session
from coldboot.store.verify import Progress

_FIELDS = ("text", "id", "topic", "author", "at", "thread", "evidence")


Moment = datetime | date | str


class Conversations(Protocol):
    """What recall searches besides the notes."""

    def search(
        self, query: str, filters: recall.Filters, count: Count, *, by_meaning: bool
    ) -> AbstractContextManager[recall.Found | None]: ...

    def has(self, id: str) -> bool: ...

    def forget(self, id: str) -> writer.Forgotten: ...

    def embed(self, model: Path, progress: Progress | None) -> int: ...


class Notes:
    """`ws.notes`. Unless it goes `by_meaning`, recall is by keyword alone and loads no model.

    `conversations` gives those, if there are any that the caller may see.
    """

    def __init__(
        self,
        session: Session,
        count: Count,
        *,
        by_meaning: bool = True,
        conversations: Callable[[], Conversations | None] = lambda: None,
    ) -> None:
        self._conversations = conversations
        self._session = session
        self._store = session.store
        self._count = count
        self._by_meaning = by_meaning

    def add(
        self,
        text: str,
        *,
        id: str | None = None,
        topic: str = "notes",
        author: str | None = None,
        at: datetime | date | str | None = None,
        thread: str | None = None,
        evidence: Iterable[Any] = (),
        unique: bool = False,
    ) -> Note:
        """Keep a note. A known `id` replaces that note, which keeps its history. Secrets are redacted.

        A note in the topic `rules` is a rule. If an agent or a cell would make or change one, it is only a proposal.

        Raises:
            Duplicate: it had to be `unique`, and a note of this topic says the same.
        """
        if self._is_rehearsal:
            return self._rehearse(text, id, topic)
        near: builtins.list[duplicates.Match] = []

        def check(snapshot: Snapshot) -> None:
            near.extend(duplicates.similar(snapshot, secrets.redact(text).text, topic, but=id))
            if near and near[0].duplicate:
                raise _duplicate(near[0].note)

        self._session.refresh()
        draft = Draft(text, id, topic, author, at, thread, evidence=evidence)
        written = writer.write(self._session, [draft], first=check if unique else None)
        if near and near[0].score >= duplicates.DUPLICATE:
            warnings.warn(
                f"The note was added. It is much like {near[0].note.id}, but {near[0].differs}.", stacklevel=2
            )
        if written.proposed and (proposal := rules.PROPOSALS.find(self._store, written.ids[0])):
            said = proposal.id, proposal.text, rules.TOPIC, proposal.actor, proposal.at
            return Note(*said, thread, None, (), proposal.seq, is_proposal=True)
        record = self._store.record(NOTES, written.ids[0], at=written.seq or NEWEST)
        if record is None or record.value is None:
            raise _unknown(written.ids[0])
        return note_from(record.key, record.value, record.seq)

    def extend(self, dicts: Iterable[Mapping[str, Any]]) -> builtins.list[str]:
        """Add many notes, each a dict of `add`'s fields but `unique`: all of them or none. Returns their ids."""
        if self._is_rehearsal:
            return [self.add(**fields).id for fields in dicts]
        self._session.refresh()
        return writer.write(self._session, _drafts(dicts)).ids

    def get(self, id: str) -> Note | None:
        self._session.refresh()
        record = self._store.record(NOTES, check_key("note id", id))
        return self._checked([note_from(id, record.value, record.seq)])[0] if record and is_live(record) else None

    def list(self, *, topic: str | None = None, limit: int | None = None) -> builtins.list[Note]:
        """The newest first, by their own time."""
        self._session.refresh()
        limit = None if limit is None else check_count("limit", limit)
        with self._store.snapshot() as snapshot:
            notes = [note_at(snapshot, each) for each in snapshot.search(NOTES).newest(_topic(topic), limit)]
        return self._checked(notes)

    def topics(self) -> dict[str, int]:
        """Each topic with its number of notes."""
        self._session.refresh()
        with self._store.snapshot() as snapshot:
            return snapshot.search(NOTES).topics()

    def history(self, id: str) -> builtins.list[Note]:
        """Every version of a note that is not forgotten or erased, the oldest first."""
        self._session.refresh()
        records = map(self._store.read, self._store.history(NOTES, check_key("note id", id)))
        return [note_from(id, record.value, record.seq) for record in records if is_live(record)]

    def forget(self, id: str) -> writer.Forgotten:
        """Remove every version of a note from the store's files and the mirror, for good. Or a turn, by its id."""
        self._session.require("notes.forget")
        if not self.history(id) and not rules.PROPOSALS.find(self._store, id):
            if (conversations := self._conversations()) and conversations.has(id):
                return conversations.forget(id)
            raise _unknown(id)
        if rules.is_rule(self._store.record(NOTES, id)):
            self._session.require("rules.drop")
        return writer.forget(self._session, id)

    def similar(self, text: str, *, topic: str | None = None) -> builtins.list[duplicates.Match]:
        """Ask "have I done this already?": the notes most like this text, those that count as duplicates first."""
        self._session.refresh()
        with self._store.snapshot() as snapshot:
            return duplicates.similar(snapshot, checked_text(text, "text", MAX_TEXT_BYTES), _topic(topic))

    def recall(
        self,
        query: str,
        *,
        budget: int = 500,
        topic: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        file: str | os.PathLike[str] | None = None,
        conversation: str | None = None,
    ) -> recall.Recall:
        """The notes and the passages of conversations that best match a query, in at most `budget` tokens.

        The query is never search syntax. With a `topic`, only notes are searched.
        """
        query = checked_text(query, "query", MAX_TEXT_BYTES)
        topic, budget = _topic(topic), check_count("budget", budget)
        within = None if conversation is None else check_key("conversation's id", conversation)
        filters = recall.Filters(_moment(since), _moment(until, is_end=True), self._in_project(file), within)
        self._session.refresh()
        nearness = embeddings.nearness(self._store, query, topic) if self._by_meaning and query.strip() else None
        asked = recall.Query(query, topic, filters, nearness)
        if topic is None and (conversations := self._conversations()):
            try:
                with conversations.search(query, filters, self._count, by_meaning=self._by_meaning) as said:
                    return recall.recall(self._session, self._count, asked, budget, said)
            except StoreError as error:
                warnings.warn(f"Only notes were searched. {error} {error.hint}", stacklevel=2)
        return recall.recall(self._session, self._count, asked, budget)

    def _in_project(self, file: str | os.PathLike[str] | None) -> str | None:
        if file is None:
            return None
        path = ospath.normpath(check_key("file", os.fspath(file) if isinstance(file, os.PathLike) else file))
        project = ospath.slashed(self._session.project)
        return None if path in (".", project) else path.removeprefix(f"{project}/")

    def embed(self, *, progress: Progress | None = None) -> int:
        """Download the model of the `semantic` extra if it is not here, and make the vectors that notes lack."""
        self._session.refresh()
        model = embeddings.installed_model() or embeddings.download_model().folder
        notes, conversations = embeddings.embed_all(self._store, model, progress), self._conversations()
        return notes + (conversations.embed(model, progress) if conversations else 0)

    def _checked(self, notes: builtins.list[Note]) -> builtins.list[Note]:
        return list(map(EvidenceChecker(self._session).checked, notes))

    @property
    def _is_rehearsal(self) -> bool:
        """Whether the caller is a cell of a replay or a rollout, whose notes are not kept."""
        return self._session.rights.rehearses_notes and self._session.cell() is not None

    def _rehearse(self, text: str, id: str | None, topic: str) -> Note:
        """The note that the first run added, if it can still be found, or else a stand-in."""
        for match in self.similar(text, topic=topic):
            if match.note.text == text and id in (None, match.note.id):
                return match.note
        return Note(id or note_id(), text, topic, self._session.runs.actor, datetime.now(UTC), None, None, (), 0)


def _moment(given: Moment | None, *, is_end: bool = False) -> datetime | None:
    """A day that ends a span is a part of it. `7d` is seven days ago."""
    if given is None:
        return None
    if isinstance(given, str) and (ago := re.fullmatch(r"([0-9]{1,4})([hdw])", given.strip())):
        return datetime.now(UTC) - timedelta(hours=int(ago[1]) * {"h": 1, "d": 24, "w": 168}[ago[2]])
    moment = datetime.fromisoformat(stored_time(given))
    is_a_day = len(given.strip()) <= len("2026-05-01") if isinstance(given, str) else not isinstance(given, datetime)
    return moment + timedelta(days=1) if is_end and is_a_day and moment.date() < date.max else moment


def _topic(topic: str | None) -> str | None:
    return None if topic is None else check_key("topic", topic)


def _drafts(dicts: object) -> Iterator[Draft]:
    shape = f"Give a list of dicts with the fields {', '.join(_FIELDS)}. Only text is needed."
    if isinstance(dicts, str | Mapping) or not isinstance(dicts, Iterable):
        raise BadInput(f"The notes are a {type(dicts).__name__}, not a list.", hint=shape)
    for number, fields in enumerate(dicts, 1):
        if not isinstance(fields, Mapping) or "text" not in fields:
            raise BadInput(f"Note {number} is not a dict with a text. No note was written.", hint=shape)
        for name in fields.keys() - _FIELDS:
            if name != "unique" or fields[name]:
                raise BadInput(f"Note {number} has the field {name!r}. No note was written.", hint=shape)
        yield Draft(**{name: fields[name] for name in _FIELDS if fields.get(name) is not None or name == "text"})


def _duplicate(earlier: Note) -> Duplicate:
    return Duplicate(
        f"Note {earlier.id} of {earlier.at:%Y-%m-%d} in {earlier.topic!r} already says this: "
        f"{one_line(earlier.text, 200)!r}. Nothing was written.",
        hint=f"If this is another fact, add it without unique. If it corrects that note, give the id {earlier.id}.",
        earlier=earlier.id,
    )


def _unknown(id: str) -> NotFound:
    return NotFound(f"There is no note {id!r}.", hint="`coldboot recall` and `coldboot notes list` show the ids.")
