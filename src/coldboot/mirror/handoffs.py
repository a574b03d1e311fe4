"""Handoffs as cards. The text is the agent's claim; what its journal witnessed is in the front matter."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from coldboot.base.text import one_line
from coldboot.memory.notes.note import stored_time
from coldboot.mirror.cards import EDIT, HANDOFF_TITLES, Card, CardFacts, CardKind, Taken, broken, redacted
from coldboot.store.kinds import ABSENT, Kind
from coldboot.store.model import HANDOFFS, Version, check_key
from coldboot.store.queries import Snapshot

HANDOFF = Kind("mirror.handoff", CardFacts, "A handoff was taken in from the mirror.", titles=HANDOFF_TITLES)
_KEY = re.compile(r"\d{8}T\d{12}Z-.+")
_COMMIT = re.compile("[0-9a-f]{7,64}")
_WORDS = ("job", "actor", "run", "witnessed")


class HandoffCards(CardKind):
    name = "handoff"
    space = HANDOFFS

    def subject_for(self, key: str) -> str:
        stamp, _, run = key.partition("-")
        return f"{stamp}-{redacted(run)}"

    def label(self, card: Card) -> str:
        return ""

    def card(self, snapshot: Snapshot, version: Version) -> Card | None:
        value = snapshot.read(version).value
        if not value:
            return None
        return Card.of(
            redacted(value["text"]),
            kind=self.name,
            key=self.subject_for(version.key),
            **{name: redacted(value[name]) for name in _WORDS},
            **{name: value.get(name) for name in ("at", "commit", "git_branch", "reconstructed")},
        )

    def check(self, card: Card) -> None:
        if not card.has("erased"):
            self._value(card)
        if not _KEY.fullmatch(check_key("handoff's key", self.subject(card))):
            raise broken("its key is not a time and a run, such as 20260301T093000000000Z-r1")

    def _value(self, card: Card) -> dict[str, Any]:
        from coldboot.context.handoff import MAX_CHARACTERS  # here, since every read imports this module

        words = {name: redacted(card.get(name)) or None for name in _WORDS}
        if max(len(each or "") for each in (card.text, *words.values())) > MAX_CHARACTERS:
            raise broken(f"a handoff holds at most {MAX_CHARACTERS:,} characters")
        commit = card.get("commit")
        return words | {
            "text": redacted(card.text).strip() or None,
            "actor": one_line(words["actor"] or "someone", 200),
            "run": words["run"] and one_line(words["run"]),
            "witnessed": words["witnessed"] or "",
            "at": datetime.fromisoformat(stored_time(card.need("at"))).isoformat(),
            "commit": commit if commit and _COMMIT.fullmatch(commit) else None,
            "git_branch": redacted(card.get("git_branch")) or None,
            "reconstructed": card.has("reconstructed"),
            "source": card.file,
        }

    def take(self, cards: Sequence[Card]) -> Taken:
        for card in cards:
            if not card.has("erased"):
                self._take(card)
        return Taken()

    def _take(self, card: Card) -> None:
        """Each handoff has an entry of its own, so that it can be erased alone."""
        from coldboot.context.handoff import attach_words

        key, value = self.subject(card), self._value(card)
        with self.session.begin() as transaction:
            current = transaction.get(HANDOFFS, key)
            if current and (current.erased or not card.edit or self._has_said(key, value)):
                return
            job_in = self.session.store.facts(current.seq, CardFacts).job_in if current else None
            if current:  # a person can correct the words, but not what was witnessed
                value = current.value | {name: value[name] for name in ("text", "job", "source")}
            transaction.put(HANDOFFS, key, value, tag="" if value["reconstructed"] else value["actor"])
            if job_in:
                attach_words(transaction, value)
            kind, what = (EDIT, "a person's edit of the handoff") if card.edit else (HANDOFF, "the handoff")
            facts = CardFacts(file=card.file, job_in=job_in if current else ABSENT)
            transaction.commit(kind, f"took in {what} in {card.file}", facts)

    def _has_said(self, key: str, value: dict[str, Any]) -> bool:
        with self.session.store.snapshot() as snapshot:
            earlier = [snapshot.read(each).value for each in snapshot.history(HANDOFFS, key)]
        return any(each and (each["text"], each["job"]) == (value["text"], value["job"]) for each in earlier)

    def blanked(self, snapshot: Snapshot, card: Card, key: str) -> Card | None:
        if _has_its_words(snapshot, key):  # so it was the job that was erased
            rest = {name: value for name, value in card.fields.items() if name != "job"}
            return Card(rest, card.text) if rest != card.fields else None
        return None if card.has("erased") else Card.of(kind=self.name, key=self.subject(card), erased=True)


def _has_its_words(snapshot: Snapshot, key: str) -> bool:
    from coldboot.context.handoff import OWN_PARTS

    versions = snapshot.history(HANDOFFS, key)
    return all(any(part.name in OWN_PARTS for part in snapshot.parts(each.seq)) for each in versions)
