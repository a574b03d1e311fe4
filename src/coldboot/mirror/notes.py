"""Notes as cards: one for each version, and a tombstone for each time that one is forgotten.

A *life* is the number of times that a note had been forgotten when a version was written. A tombstone ends one life,
so a note that is forgotten and then written anew is told apart from its old text without trusting any clock.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from coldboot.base.text import counted
from coldboot.memory.notes import note as evidence
from coldboot.memory.notes import rules, writer
from coldboot.memory.notes.note import FORGOTTEN, MAX_TEXT_BYTES, RETIRED, Draft, checked_text, note_id, stored_time
from coldboot.mirror.cards import EDIT, Card, CardFacts, CardKind, Taken, broken, own_entry, redacted
from coldboot.store import search
from coldboot.store.kinds import ABSENT, Facts, Kind
from coldboot.store.model import NOTES, Space, Version, check_key
from coldboot.store.queries import NEWEST, Snapshot
from coldboot.store.transaction import Mode

NOTE = Kind("mirror.note", CardFacts, "Notes were taken in from the mirror.")
FORGET = Kind("mirror.forget", Facts, "A note that another clone had forgotten was forgotten here.", always_named=True)
TOMBSTONES = Kind("mirror.tombstones", Facts, "The mirror told how often notes had been forgotten.")
LIVES = Space("life", history=True, kept=True)  # by note id, as the mirror last told it
_EDITED = "+"  # the revision of a person's edit is that of the card, this, and a hash of the new content
_LED_TO = " => "  # between a cited command and its outcome
ERASED = "erased"
_LABELS = ("topic", "author", "thread", "source")
_NOTES_AN_ENTRY = 500
_NUMBER = re.compile("[0-9]{1,12}")
_REVISION = re.compile("[0-9a-zA-Z+]{0,200}")
RULE = "rule"  # the flag of a rule's card. It counts only while the card is as coldboot wrote it
_STILL_A_RULE = "It would end rule {0}, which only a person can, with `coldboot rules drop {0}`. The rule stands."


class NoteRevision(NamedTuple):
    """The name by which every clone knows one version of a note."""

    name: str
    replaces: str | None

    @property
    def edited(self) -> str | None:
        """The revision that a person changed to make this one."""
        return self.name.rpartition(_EDITED)[0] if _EDITED in self.name else None


class Lineage:
    """The versions of one note that this journal has."""

    def __init__(self, snapshot: Snapshot, note: str) -> None:
        self._snapshot = snapshot
        self._note = note
        self.versions = snapshot.history(NOTES, note)

    def life(self, at: int = NEWEST) -> int:
        told = self._snapshot.record(LIVES, self._note, at=at)
        since, life = (told.seq, int(told.value)) if told else (0, 0)
        return life + sum(each.tag == FORGOTTEN and since < each.seq <= at for each in self.versions)

    def this_life(self) -> list[Version]:
        ended = max((each.seq for each in self.versions if each.tag == FORGOTTEN), default=0)
        return [each for each in self.versions if each.seq > ended]

    def revision(self, version: Version) -> NoteRevision:
        """It is in the entry's facts if the version was erased, or is a retirement that was taken in."""
        value = self._snapshot.read(version).value or {}
        told: Mapping[str, str] = {}
        if not value or version.tag == RETIRED:
            told = self._snapshot.facts(version.seq, CardFacts).revisions
        return NoteRevision(told.get(self._note) or value.get("revision") or "", value.get("replaces"))

    def erased(self) -> list[Version]:
        return [each for each in self.this_life() if not self._snapshot.is_present(each)]


class NoteCards(CardKind):
    name = "note"
    space = NOTES

    def subject(self, card: Card) -> str:
        return card.get("id") or note_id(card.file)

    # To files

    def card(self, snapshot: Snapshot, version: Version) -> Card | None:
        lineage = Lineage(snapshot, version.key)
        life, value = lineage.life(version.seq - 1), snapshot.read(version).value
        head: dict[str, Any] = {"kind": self.name, "id": version.key, "life": life}
        if version.tag == FORGOTTEN:
            return Card.of(**head, forgotten=True)
        if value is None:  # erased before it had a file: it still has to supersede the version before it
            written = snapshot.entry(version.seq).at.timestamp()
            return (
                Card.of(**head, erased=True, revision=f"{int(written * 1e9):016x}") if life == lineage.life() else None
            )
        descent = {name: value[name] for name in ("revision", "replaces")}
        if version.tag == RETIRED:
            return Card.of(**head, retired=True, **descent)
        return Card.of(
            value["text"],  # notes are redacted as they are written, all but the default author
            **head,
            **{name: value[name] for name in _LABELS} | {"author": redacted(value["author"]), "at": value["at"]},
            evidence=list(map(_spelled, value["evidence"])),
            agent=bool(value.get("by_agent")),
            ingested=(version.tag or "").partition(":")[2],
            rule=version.tag == rules.RULE,
            **descent,
        )

    def blanked(self, snapshot: Snapshot, card: Card, key: str) -> Card | None:
        """Every clone leaves the same lines, so two that forget the same note do not conflict."""
        lineage, life, revision = Lineage(snapshot, key), _life(card), _revision(card)
        head: dict[str, Any] = {"kind": self.name, "id": key, "life": life}
        if life < lineage.life():
            if _is_by_hand(card) and revision.name not in (lineage.revision(each).name for each in lineage.versions):
                return None  # new words in an old file's place, of which this is the only copy
            return None if card.has(FORGOTTEN) and not card.edit else Card.of(**head, forgotten=True)
        if card.text and _was_erased(snapshot, lineage, card):
            return Card.of(**head, erased=True, revision=revision.name, replaces=revision.replaces)
        return None

    def erased_by(self, snapshot: Snapshot, card: Card) -> list[Version]:
        lineage = Lineage(snapshot, self.subject(card))
        return [each for each in lineage.versions if lineage.revision(each).name == _revision(card).name]

    # From files

    def check(self, card: Card) -> None:
        key = check_key("note id", self.subject(card), 200)
        if redacted(key) != key:
            raise broken("its id looks like a secret")
        if not all(_NUMBER.fullmatch(card.get(name) or "0") for name in ("life", "ingested")):
            raise broken("its life and ingested have to be numbers")
        if not all(_REVISION.fullmatch(card.get(name) or "") for name in ("revision", "replaces")):
            raise broken("its revision and replaces have to be letters and digits")
        if not card.has(FORGOTTEN) and not _is_textless(card):
            self._draft(card)

    def _draft(self, card: Card) -> Draft:
        if not checked_text(card.text, "note", MAX_TEXT_BYTES).strip():
            raise broken(f"it has no text; to remove the note, run `coldboot forget {self.subject(card)}`")
        labels = {name: check_key(name, value) for name in _LABELS if (value := card.get(name))}
        at, ingested, revision = card.get("at"), card.get("ingested"), _revision(card)
        return Draft(
            text=card.text,
            id=self.subject(card),
            topic=labels.get("topic", "notes"),
            author=labels.get("author"),
            at=at and stored_time(at),
            thread=labels.get("thread"),
            source=labels.get("source", card.file if _is_by_hand(card) else None),
            evidence=evidence.cite(self.session, list(map(_citation, card.all("evidence")))) or (),
            by_agent=card.has("agent"),
            revision=revision.name,
            replaces=None if card.edit else revision.replaces,
            tag=rules.RULE if _is_rule(card) else ingested and f"{search.LIVE}:{ingested}",
        )

    def take(self, cards: Sequence[Card]) -> Taken:
        by_note = defaultdict(list)
        for card in cards:
            by_note[self.subject(card)].append(card)
        with self.session.store.snapshot() as snapshot:
            unvouched = [card for key, each in by_note.items() for card in _hold_back(snapshot, key, each)]
        by_note = defaultdict(list, {key: each for key, each in by_note.items() if each})
        lives = self._follow_tombstones(by_note)
        with self.session.store.snapshot() as snapshot:
            plans = [_plan(snapshot, key, each, lives[key]) for key, each in by_note.items()]
        for step in zip_longest(*filter(None, plans)):
            self._append([card for card in step if card])
        self._propose([card for card in unvouched if _has_words(card)])
        endings = {card.file: _STILL_A_RULE.format(self.subject(card)) for card in unvouched if not _has_words(card)}
        dead = [(key, card) for key, each in by_note.items() for card in each if _life(card) < lives[key]]
        why = "Note {} was forgotten. To keep this text, give the file another name, or the note another id."
        return Taken(
            forgotten={key for key, _ in dead},
            skipped=endings | {card.file: why.format(key) for key, card in dead if _is_by_hand(card)},
        )

    def _propose(self, cards: list[Card]) -> None:
        """Nothing shows who edited a file, so what an edit says of the rules waits for a person."""
        drafts = (
            replace(self._draft(card), topic=rules.TOPIC, source=card.file, file=card.file, revision=None, tag=None)
            for card in cards
        )
        writer.write(self.session, drafts)

    def _follow_tombstones(self, by_note: dict[str, list[Card]]) -> dict[str, int]:
        """Forget what another clone has forgotten, and return each note's life."""
        with self.session.store.snapshot() as snapshot:
            lineages = {key: Lineage(snapshot, key) for key in by_note}
            lives = {key: lineage.life() for key, lineage in lineages.items()}
        told = {key: max(_life(card) + card.has(FORGOTTEN) for card in each) for key, each in by_note.items()}
        ended = {key: life for key, life in told.items() if life > lives[key]}
        if not ended:
            return lives
        for key in ended:
            if lineages[key].this_life() or not lineages[key].versions:
                writer.forget(self.session, key, kind=FORGET, scrub=False)
        if self.session.store.needs_scrub():
            self.session.store.scrub()
        with self.session.begin() as transaction:
            for key, life in ended.items():
                transaction.put(LIVES, key, life, mode=Mode.BLIND)
            transaction.commit(TOMBSTONES, f"took in {counted(len(ended), 'tombstone')}")
        return lives | ended

    def _append(self, cards: list[Card]) -> None:
        """One version each of different notes. A person's edit gets an entry that names its file."""
        groups = defaultdict(list)
        for card in cards:
            groups[card.file if card.edit else None].append(card)
        for file, group in groups.items():
            for start in range(0, len(group), _NOTES_AN_ENTRY):
                batch = group[start : start + _NOTES_AN_ENTRY]
                revisions = {self.subject(card): _revision(card).name for card in batch}
                writer.write(
                    self.session,
                    [self._draft(card) for card in batch if not _is_textless(card)],
                    kind=EDIT if file else NOTE,
                    retire=[self.subject(card) for card in batch if _is_textless(card)],
                    facts=CardFacts(revisions=revisions, file=file or ABSENT),
                )


def _life(card: Card) -> int:
    return int(card.get("life") or 0)


def _is_by_hand(card: Card) -> bool:
    return bool(card.text) and not card.get("revision")


def _has_words(card: Card) -> bool:
    return not card.has(FORGOTTEN) and not _is_textless(card)


def _is_rule(card: Card) -> bool:
    return card.has(RULE) and not card.edit


def _hold_back(snapshot: Snapshot, key: str, cards: list[Card]) -> list[Card]:
    """Take out of one note's cards those that would make, change or end a rule with no person's word for it.

    Returns those of them that are news.
    """
    stored = snapshot.version(NOTES, key)
    in_force: tuple[int, str] | None = None  # the life and the revision of the rule
    if (stored and stored.tag == rules.RULE) or any(map(_is_rule, cards)):
        ends = [card for card in cards if not card.edit and not _has_words(card)]
        known = [(_place(card), _is_rule(card)) for card in cards if _is_rule(card) or card in ends]
        if stored:
            lineage = Lineage(snapshot, key)
            decisive = [each for each in lineage.this_life() if each.tag in (rules.RULE, RETIRED)]
            known.append(((lineage.life(), ""), False))
            known += [((lineage.life(), lineage.revision(each).name), each.tag == rules.RULE) for each in decisive]
        place, is_rule = max(known)
        in_force = place if is_rule else None

    def is_held(card: Card) -> bool:
        if card.edit:
            return bool(in_force) or (_has_words(card) and rules.is_topic(card.get("topic") or ""))
        return in_force is not None and _has_words(card) and not _is_rule(card) and _place(card) > in_force

    held = list(filter(is_held, cards))
    cards[:] = [card for card in cards if card not in held] if held else cards
    return [card for card in held if not (in_force and card.get("revision") and _place(card) < in_force)]


def _place(card: Card) -> tuple[int, str]:
    """Where a card stands among those of its note. A tombstone begins the next life."""
    return _life(card) + card.has(FORGOTTEN), card.get("revision") or ""


def _is_textless(card: Card) -> bool:
    return card.has(RETIRED) or card.has(ERASED)


def _revision(card: Card) -> NoteRevision:
    name = card.get("revision") or ""
    return NoteRevision(f"{name}{_EDITED}{card.edit}" if card.edit else name, card.get("replaces"))


def _spelled(cited: Mapping[str, str]) -> str:
    outcome = f"{_LED_TO}{cited['outcome']}" if "outcome" in cited else ""
    return f"{cited['kind']}:{cited['ref']}{outcome}@{cited['hash']}"


def _citation(spelled: str) -> dict[str, str]:
    cited, _, digest = spelled.rpartition("@")
    kind, _, ref = cited.partition(":")
    if kind == "run":
        ref, _, outcome = ref.rpartition(_LED_TO)
        return {"kind": kind, "ref": ref, "outcome": outcome, "hash": digest}
    return {"kind": kind, "ref": ref, "hash": digest}


def _was_erased(snapshot: Snapshot, lineage: Lineage, card: Card) -> bool:
    erased = lineage.erased()
    own = own_entry(snapshot, card) if erased and not card.edit else None
    return any(each.seq == own or lineage.revision(each).name == _revision(card).name for each in erased)


def _plan(snapshot: Snapshot, key: str, cards: list[Card], life: int) -> list[Card]:
    """The cards of one note that the journal should add, in order."""
    lineage = Lineage(snapshot, key)
    living = [card for card in cards if _life(card) == life and not _was_erased(snapshot, lineage, card)]
    arrivals = {_revision(card): card for card in living if card.edit or not own_entry(snapshot, card)}
    known = [lineage.revision(each) for each in lineage.this_life()] if arrivals else []
    return [arrivals[each] for each in _to_append(known, list(arrivals))]


def _to_append(known: Sequence[NoteRevision], arrivals: Sequence[NoteRevision]) -> list[NoteRevision]:
    """The new revisions in the order to write them, or none if the last known one stays current.

    Of those that nothing replaces, a person's edit wins, and then the latest. Every clone comes to the same answer.
    """
    names = {each.name for each in known}
    new = sorted({each.name: each for each in arrivals if each.name not in names}.values())
    replaced = {each.replaces for each in (*known, *arrivals)} | {each.edited for each in (*known, *new)}
    edited_again = {each.edited for each in new} - {None}
    rivals = [*(each for each in known[-1:] if each.edited not in edited_again), *new]
    if not new:
        return []
    winner = max(rivals, key=lambda each: (each.name not in replaced, each.edited is not None, each.name))
    return [*(each for each in new if each != winner), winner] if winner in new else []
