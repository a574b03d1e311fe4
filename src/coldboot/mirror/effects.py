"""Effects as cards: one for an intent and one for its outcome, with a hash in place of the arguments."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from coldboot.base import config, data, secrets
from coldboot.base.errors import BadInput
from coldboot.base.text import one_line
from coldboot.effects import clones
from coldboot.effects.arguments import fingerprints
from coldboot.effects.continuity import Continuity
from coldboot.effects.keys import alias_of, hash_of
from coldboot.effects.model import DONE, FAILED, PENDING, UNKNOWN
from coldboot.effects.register import EFFECTS, attempts_behind, is_blank
from coldboot.mirror.cards import ENTRY, Card, CardKind, Taken, broken, own_entry, redacted, versions_in
from coldboot.mirror.folder import MANY, label_in, slug
from coldboot.store.model import Version, check_key
from coldboot.store.queries import NEWEST, Snapshot

MAX_RESULT_BYTES = 1 << 20
_STATUSES = (PENDING, DONE, FAILED, UNKNOWN)  # requests and approvals never leave the journal
_OUTLIVE_ERASURE = ("kind", "key", "status", "attempts", ENTRY)


class EffectCards(CardKind):
    name = "effect"
    space = EFFECTS
    is_piecemeal = False  # an intent without its failure would block a key that is free

    def subject_for(self, key: str) -> str:
        return key if redacted(key) == key else alias_of(key)

    def label(self, card: Card) -> str:
        return f"{card.need('status')} {self.subject(card)}"

    def card(self, snapshot: Snapshot, version: Version) -> Card | None:
        if version.tag not in _STATUSES:
            return None
        record, entry = snapshot.read(version), snapshot.entry(version.seq)
        stored = record.value or {}
        has_result = version.tag == DONE and "result" in stored and not stored["unstored"]
        return Card.of(
            _shareable(stored["result"]) if has_result and self._shares_results() else "",
            kind=self.name,
            key=alias_of(version.key) if record.erased else self.subject_for(version.key),
            status=version.tag,
            function=redacted(stored.get("function")),
            actor=redacted(entry.actor),
            at=entry.at.isoformat(),
            attempts=attempts_behind(snapshot, version),
            arguments_hash=stored.get("fingerprints") if is_blank(record) else fingerprints(stored),
            interrupted_at=version.tag == UNKNOWN and stored.get("interrupted_at"),
        )

    def told_by(self, snapshot: Snapshot, seq: int) -> Iterator[Card]:
        """What an entry learnt from files, as cards again. Each has its file."""
        for version in versions_in(snapshot, seq, (EFFECTS, clones.USES)):
            stored = snapshot.read(version).value or {}
            for use in (each for each in stored.get("uses", ()) if each["source"]):
                card = Card.of(
                    kind=self.name,
                    key=stored.get("key", version.key),
                    status=use["status"],
                    attempts=use["attempts"],
                    arguments_hash=use["source"] == stored.get("source") and stored["fingerprints"],
                )
                yield Card(card.fields, file=use["source"])

    def may_hold(self, file: str, key: str) -> bool:
        """Whether a file that cannot be read has the name of one that would block this key."""
        spellings = key, alias_of(key)
        labels = {slug(f"{status} {each}") for status in (PENDING, DONE, UNKNOWN) for each in spellings}
        return label_in(file, self.name) in {MANY, *labels}

    def _shares_results(self) -> bool:
        with suppress(BadInput):
            return config.mirror_settings(self.session.project).results
        return False

    def check(self, card: Card) -> None:
        check_key("effect's key", self.subject(card))
        if card.need("status") not in _STATUSES:
            raise broken(f"its status is not one of {', '.join(_STATUSES)}")
        _report(card)

    def take(self, cards: Sequence[Card]) -> Taken:
        reports = defaultdict(list)
        with self.session.store.snapshot() as snapshot:
            for card in cards:
                if not own_entry(snapshot, card):
                    reports[self.subject_for(self.subject(card))].append(_report(card))
        if not reports:
            return Taken()
        waiting = clones.take_reports(self.session, reports)
        Continuity(self.session).record()
        return Taken(waiting=waiting)

    def blanked(self, snapshot: Snapshot, card: Card, key: str) -> Card | None:
        """A hash of its key and its status stay, so that it goes on blocking."""
        version = snapshot.version(EFFECTS, key, at=own_entry(snapshot, card) or NEWEST)
        if snapshot.is_present(version):  # the key was tried again after the erasure
            return None
        kept = {name: value for name, value in card.fields.items() if name in _OUTLIVE_ERASURE}
        kept["key"] = alias_of(key)
        if card.edit:
            kept["status"] = _report(card).status
        return Card(kept) if card.text or kept != card.fields else None

    def unnamed(self, card: Card, key: str) -> Card | None:
        """A handoff lists its run's effects."""
        said = card.fields.get("witnessed")
        listed = rf"(?<=[:,] ){re.escape(key)}(?= \([a-z]+\))"
        if not isinstance(said, str) or (hidden := re.sub(listed, alias_of(key), said)) == said:
            return None
        return Card({**card.fields, "witnessed": hidden}, card.text)


def _shareable(result: Any) -> str:
    """A result as JSON, or nothing if it is large or has a secret in it: a redacted result would be a wrong one."""
    text = json.dumps(result, indent=2, sort_keys=False)
    if len(text) > MAX_RESULT_BYTES or any(secrets.redact(each).kinds for each in (text, *_texts(data.decode(result)))):
        return ""
    return text


def _texts(value: object) -> Iterator[str]:
    """The texts in a value as they are, since JSON hides a line break in an escape, and bytes in base64."""
    if isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str | bytes | bytearray):
        yield value if isinstance(value, str) else value.decode(errors="replace")


def _report(card: Card) -> clones.CloneReport:
    """What a card says. An edited one still blocks, but its word is not taken for a failure or a result."""
    status, has_result, result = card.need("status"), False, None
    if card.text and not card.edit:
        with suppress(Exception):  # whatever stops it from loading, the effect is done and has no result
            data.decode(stored := json.loads(card.text))
            json.dumps(stored, allow_nan=False)
            has_result, result = True, stored
    return clones.CloneReport(
        status=UNKNOWN if card.edit and status == FAILED else status,
        source=card.file,
        attempts=card.all("attempts") or [hash_of(card.file)],
        function=one_line(redacted(card.get("function"))) or None,
        fingerprints=card.all("arguments_hash"),
        has_result=has_result,
        result=result,
        is_attempt=bool(card.all("attempts")),
        interrupted_at=float(at) if re.fullmatch(r"\d{1,12}(\.\d+)?", at := card.get("interrupted_at") or "") else None,
    )
