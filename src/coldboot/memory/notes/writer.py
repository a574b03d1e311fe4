"""Writing, retiring and forgetting notes."""

import errno
import json
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from coldboot.base import secrets
from coldboot.base.errors import BadInput, Conflict, DiskFull, Error, Refused, SecretWarning, StoreError
from coldboot.base.text import counted, one_line
from coldboot.memory.notes import rules
from coldboot.memory.notes.note import (
    FORGOTTEN,
    MAX_TEXT_BYTES,
    RETIRED,
    Draft,
    Note,
    checked_text,
    cite,
    is_ingested,
    is_live,
    is_removed,
    live_tag,
    note_id,
    revision_at,
    stored_time,
)
from coldboot.memory.proposals import REJECTED, WAITING
from coldboot.store import chain, erasure, removals
from coldboot.store.kinds import Facts, Kind
from coldboot.store.location import is_mirrored
from coldboot.store.model import NOTES, Record, Space, check_key
from coldboot.store.session import Session
from coldboot.store.store import Batch, Store
from coldboot.store.transaction import Mode, retried
from coldboot.store.verify import Progress

NOTE = Kind("note", Facts, "Notes were added or replaced.", common=True)
FILES = Space("ingested", history=True, kept=True)  # the name of each file that notes were taken from
ELSEWHERE = "elsewhere"  # its value, if only another clone has read the file
_NOTES_AN_ENTRY = 500
_CHARACTERS_AN_ENTRY = 4 << 20
_PROPOSED = ("author", "at", "thread", "evidence")
_COMPARED = ("text", "topic", "author", "at", "thread", "source", "evidence", "revision")


@dataclass
class Written:
    ids: list[str] = field(default_factory=list)  # but for drafts with a `file`, of which there may be millions
    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    retired: int = 0
    proposed: int = 0  # changes to the rules that wait for a person. `ids` has the proposal's id for each
    seq: int | None = None  # the last entry, if any was needed


def write(
    session: Session,
    drafts: Iterable[Draft],
    *,
    kind: Kind[Any] = NOTE,
    facts: Facts | None = None,
    retire: Iterable[str] = (),
    first: Callable[[Batch], None] | None = None,
    progress: Progress | None = None,
) -> Written:
    """Write any number of notes, all or none, in bounded memory.

    The drafts are checked and set aside first, so that no caller's generator runs under the write lock. `retire` is
    read after them. `first` runs under the lock, before any note is written, and may raise to write none.

    Only a person or their own program makes or changes a rule. From an agent or a file, such a draft is a proposal.
    """
    store, redacted, total, agent = session.store, Counter[str](), 0, session.agent()
    store.check_writable()
    with SpooledTemporaryFile(_CHARACTERS_AN_ENTRY, "w+", encoding="ascii") as spool:
        for total, draft in enumerate(drafts, 1):
            try:
                line = chain.to_json(_prepare(session, draft, redacted, agent))
            except Error as error:
                if draft.source or total > 1:
                    error.args = (f"{one_line(str(draft.source or f'Note {total}'))}: {error} No note was written.",)
                raise
            _set_aside(spool, line)
        retiring = list(retire)
        if not total and not retiring:
            return Written()
        session.author()  # joining a run writes an entry, which cannot happen under the lock

        def write_all(batch: Batch) -> Written:
            if first:
                first(batch)
            spool.seek(0)
            entries = _Entries(session, batch, kind, facts)
            for done, line in enumerate(spool, 1):
                entries.put(**json.loads(line))
                if progress:
                    progress(done, total)
            for each in retiring:
                entries.retire(each)
            entries.flush()
            store.probe("rows_written")
            return entries.written

        written = store.write(write_all)
    if redacted:
        notice = f"Redacted {counted(redacted.total(), 'secret')} ({', '.join(redacted)}) before storing the text."
        warnings.warn(notice, SecretWarning, stacklevel=3)
    return written


def reword(session: Session, shown: Note, text: str) -> Written:
    """Replace a note's words, unless it has changed since it was shown. Its evidence was for the old words."""

    def check(batch: Batch) -> None:
        if (now := batch.record(NOTES, shown.id)) is None or now.seq != shown.seq or not is_live(now):
            raise Conflict(f"Note {shown.id} has changed meanwhile. Nothing was written.", hint="Look at it again.")

    return write(session, [Draft(text, shown.id, shown.topic, thread=shown.thread)], first=check)


def _set_aside(spool: IO[str], line: str) -> None:
    try:
        spool.write(line + "\n")
    except OSError as error:
        failure = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else StoreError
        raise failure(
            f"A temporary file could not be written: {error.strerror}. No note was written.",
            hint="Free some space in the temporary folder, or point TMPDIR to another.",
        ) from None


def _prepare(session: Session, draft: Draft, redacted: Counter[str], agent: str | None) -> dict[str, Any]:
    """A draft checked and redacted, as the arguments of `_Entries.put`."""

    def clean(text: str) -> str:
        result = secrets.redact(text)
        redacted.update(result.kinds)
        return result.text

    def label(what: str, given: object) -> str | None:
        return None if given is None else clean(check_key(what, given))

    text = checked_text(draft.text, "note", MAX_TEXT_BYTES)
    if not text.strip():
        raise BadInput("The note is empty.", hint="Give it some text.")
    if draft.id is not None and secrets.redact(check_key("note id", draft.id, 200)).kinds:
        raise BadInput("The note's id looks like a secret, and ids cannot be erased.", hint="Choose another id.")
    value: dict[str, Any] = {
        "text": clean(text),
        "topic": clean(check_key("topic", draft.topic)),
        "author": label("author", draft.author),
        "at": None if draft.at is None else stored_time(draft.at),
        "thread": label("thread", draft.thread),
        "source": label("source", draft.source),
        "evidence": cite(session, draft.evidence) if draft.evidence != () else [],
        "revision": draft.revision,
        "replaces": draft.replaces,
    }
    if draft.by_agent or (agent and not draft.revision and not draft.file):
        value["by_agent"] = True
    tag, proposer = draft.tag or live_tag(draft.file), None
    if not draft.revision:  # the mirror has judged what it brings
        proposer = value["source"] if draft.file else agent
        if not proposer and rules.is_topic(draft.topic):
            tag = rules.RULE
    return {"key": draft.id, "tag": tag, "value": value, "proposer": proposer}


class _Entries:
    """Gathers writes into entries of a bounded size, all within one database transaction."""

    def __init__(self, session: Session, batch: Batch, kind: Kind[Any], facts: Facts | None) -> None:
        self.written = Written()
        self._session = session
        self._batch = batch
        self._kind = kind
        self._facts = facts
        self._now = chain.now()
        self._pending: dict[str, tuple[str, dict[str, Any]]] = {}
        self._proposals: dict[str, tuple[str, str, dict[str, Any]]] = {}  # by id: the text, the reason and the change
        self._characters = 0

    def _current(self, key: str) -> Record | None:
        if key in self._pending:  # each version needs an entry of its own
            self.flush()
        return self._batch.record(NOTES, key)

    def _new_id(self) -> str:
        while self._current(key := note_id()):
            pass
        return key

    def put(self, key: str | None, tag: str, value: dict[str, Any], proposer: str | None) -> None:
        old = self._current(key) if key else None
        if proposer and (rules.is_rule(old) or rules.is_topic(value["topic"])):
            self._propose(key, old, value, proposer, is_from_a_file=is_ingested(tag))
            return
        key = key or self._new_id()
        if not is_ingested(tag):
            self.written.ids.append(key)
        if rules.is_rule(old) and tag != rules.RULE and not value["revision"]:
            self.retire(key)  # other clones let a rule go only when they are told so
            old = self._current(key)
        if old and is_live(old):
            if _says_the_same(old, tag, value):
                self.written.unchanged += 1
                return
            self.written.replaced += 1
        elif old and is_removed(old) and is_ingested(tag):  # an ingest does not bring back what was taken out
            self.written.unchanged += 1
            return
        else:
            self.written.added += 1
        defaults = {"author": self._session.runs.actor, "at": self._now}
        self._queue(key, tag, value | {name: value[name] or usual for name, usual in defaults.items()}, old)

    def _propose(
        self, key: str | None, old: Record | None, value: dict[str, Any], proposer: str, *, is_from_a_file: bool
    ) -> None:
        """Words that are a rule already, or wait, are not proposed again. Nor are a file's, once they are settled."""
        text, is_change = value["text"], rules.is_rule(old)
        target = key if is_change or not is_from_a_file else None
        in_force = self._rules.get(rules.gist(text))
        id = in_force or rules.proposal_id(text, target)
        earlier = self._batch.version(rules.PROPOSALS.space, id)
        if not is_from_a_file:
            self.written.ids.append(id)
        is_known = bool(earlier or (old and is_live(old) and _is_in_the_topic_already(old, text)))
        if in_force or (is_from_a_file and (is_known or id in self._proposals)):
            self.written.unchanged += 1
            return
        if earlier and earlier.tag == REJECTED:
            raise Refused(f"A person rejected this rule in entry {earlier.seq}.", hint="Do not propose it again.")
        self.written.proposed += 1
        if not (earlier and earlier.tag == WAITING and self._batch.is_present(earlier)):
            change = {"id": target, "replaces": is_change} | {name: value[name] for name in _PROPOSED}
            self._proposals[id] = text, f"from {proposer}", change
            self._grow(text)

    @cached_property
    def _rules(self) -> dict[str, str]:
        """The id of each rule, by its gist."""
        found = filter(rules.is_rule, self._batch.tagged(NOTES, rules.RULE))
        return {rules.gist(record.value["text"]): record.key for record in found}

    def retire(self, key: str) -> None:
        if (old := self._current(key)) and is_live(old):
            self.written.retired += 1
            self._queue(key, RETIRED, old.value | {"revision": None, "replaces": None}, old)

    def _queue(self, key: str, tag: str, value: dict[str, Any], old: Record | None) -> None:
        value["revision"] = value["revision"] or revision_at(time.time_ns())
        value["replaces"] = value["replaces"] or (old.value["revision"] if old and old.value else None)
        self._pending[key] = tag, value
        self._grow(value["text"])

    def _grow(self, text: str) -> None:
        self._characters += len(text)
        if len(self._pending) + len(self._proposals) >= _NOTES_AN_ENTRY or self._characters >= _CHARACTERS_AN_ENTRY:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self._write_notes()
        if self._proposals:
            self._write_proposals()
        self._pending, self._proposals, self._characters = {}, {}, 0

    def _write_proposals(self) -> None:
        with self._session.begin() as transaction:
            for id, proposal in self._proposals.items():
                rules.PROPOSALS.put(transaction, id, *proposal)
            what = f"{id} as a rule" if len(self._proposals) == 1 else counted(len(self._proposals), "rule")
            self.written.seq = transaction.commit_in(self._batch, rules.PROPOSE, f"proposed {what}")

    def _write_notes(self) -> None:
        with self._session.begin() as transaction:
            for key, (tag, value) in self._pending.items():
                transaction.put(NOTES, key, value, tag=tag, mode=Mode.BLIND)
            for name in self._files_read_elsewhere():
                transaction.put(FILES, name, ELSEWHERE, mode=Mode.BLIND)
            verb = "retired" if tag == RETIRED else "replaced" if value["replaces"] else "noted"
            summary = f"{verb} {key}" if len(self._pending) == 1 else f"wrote {counted(len(self._pending), 'note')}"
            self.written.seq = transaction.commit_in(self._batch, self._kind, summary, self._facts)

    def _files_read_elsewhere(self) -> list[str]:
        """The files that came with the mirror's notes. An ingest lists its own before it writes any note."""
        tags = {value["source"]: tag for tag, value in self._pending.values() if value["source"]}
        names = (name for name, tag in tags.items() if tag == live_tag(name))
        return [name for name in names if not self._batch.record(FILES, name)]


def _is_in_the_topic_already(old: Record, text: str) -> bool:
    """An earlier version ingested it as a note, which waits for a person as a proposal does."""
    return bool(old.value["topic"] == rules.TOPIC and old.value["text"] == text)


def _says_the_same(old: Record, tag: str, value: dict[str, Any]) -> bool:
    """Whether a new version would change nothing. An author, a time or a revision that is not given is no change."""
    given = [name for name in _COMPARED if value[name] is not None or name not in ("author", "at", "revision")]
    return tag in (old.tag, live_tag(None)) and all(value[name] == old.value[name] for name in given)


FORGET = Kind("forget", Facts, "A note was forgotten, with every version and all that quoted it.", always_named=True)


@dataclass(frozen=True)
class Forgotten:
    id: str
    seq: int
    versions: int
    in_git: bool  # the mirror is on, so git's history holds the text if it was ever committed


def forget(session: Session, key: str, *, kind: Kind[Facts] = FORGET, scrub: bool = True) -> Forgotten:
    """Erase every version of a note and all that quotes it, and leave a tombstone.

    A caller that forgets many notes can leave `scrub` to the last one.
    """
    store, began_after, versions = session.store, session.store.head(), 0

    def attempt() -> int:
        nonlocal versions
        with session.begin() as transaction:
            for each in _ingested_fingerprints(store, key):
                transaction.put(PASSAGES, each, None, mode=Mode.BLIND)
            versions = erasure.erase_key(transaction, NOTES, key)
            for each in _proposals_behind(store, key):
                versions += erasure.erase_key(transaction, rules.PROPOSALS.space, each)
            transaction.put(NOTES, key, None, tag=FORGOTTEN)
            return transaction.commit(kind, f"forgot note {key}")

    try:
        seq = retried(attempt)
    finally:  # the mirror can fail once the entry is durable, and the text has to leave the store's files all the same
        tombstone = store.version(NOTES, key)
        if tombstone and tombstone.tag == FORGOTTEN and tombstone.seq > began_after:
            removals.remember(session, tombstone.seq)
            if scrub and versions:
                store.scrub()
    return Forgotten(key, seq, versions, not session.store.tenant and is_mirrored(session.project))


def _proposals_behind(store: Store, key: str) -> set[str]:
    """The proposals that have this id, or the words of a rule with this id."""
    records = filter(rules.is_rule, map(store.read, store.history(NOTES, key)))
    return {key, *(rules.proposal_id(each.value["text"], target) for each in records for target in (None, key))}


# Fingerprints, by which an ingest knows a forgotten passage wherever it turns up

PASSAGES = Space("forgotten.passage", history=True, kept=True)  # by fingerprint
SHORTEST_PASSAGE = 20  # a shorter paragraph, such as "To be done.", tells nothing without its heading
_PARAGRAPH_START = re.compile(r"(?<=\n\n)(?=[^\n])|(?<=\n)(?=[-*+] |[0-9]+\. )")
_MARKER = re.compile(r"\A(?:[-*+]|[0-9]+\.) (?:\[[ xX]\] )?|^> ?", re.MULTILINE)  # of a list's item or a quotation


def fingerprint(text: str) -> str:
    """A short hash of a text, which is the same however the lines are wrapped."""
    return note_id(" ".join(text.split()))


def without_forgotten(text: str, forgotten: Container[str]) -> str:
    """A text less the paragraphs with these fingerprints. It is empty if only a heading would be left."""
    heading, _, body = text.partition("\n")
    if fingerprint(text) in forgotten or fingerprint(body) in forgotten:
        return ""
    parts = _PARAGRAPH_START.split(body)
    kept = [each for each in parts if not any(found in forgotten for found in _of_paragraph(each))]
    if kept == parts:
        return text
    return f"{heading}\n{''.join(kept)}".rstrip() if kept else ""


def _fingerprints(text: str) -> set[str]:
    """Those of a text and of its paragraphs, with and without its first line, which may be a heading."""
    body = text.partition("\n")[2]
    parts = [body, *_PARAGRAPH_START.split(body), _PARAGRAPH_START.split(text)[0]]
    return {fingerprint(text)}.union(*(_of_paragraph(each) for each in parts if len(each.strip()) >= SHORTEST_PASSAGE))


def _of_paragraph(text: str) -> set[str]:
    """A paragraph is the same one when it becomes an item of a list or a quotation, or ceases to be one."""
    bare = _MARKER.sub("", text)
    return {fingerprint(each) for each in {text, bare if len(bare.strip()) >= SHORTEST_PASSAGE else text}}


def _ingested_fingerprints(store: Store, key: str) -> list[str]:
    values = [store.read(each).value for each in store.history(NOTES, key) if is_ingested(each.tag)]
    return sorted({each for value in values if value for each in _fingerprints(value["text"])})
