"""The chain in a receipt: the entries that its fact was made from, each with a proof that the sealed journal has it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from coldboot.store import sources
from coldboot.store.model import Space, Version
from coldboot.store.queries import Snapshot
from coldboot.store.sources import Sources, mark

WORDS = ("code", "task")  # the parts that only a full receipt shows
_DECISIONS = ("effect.approve", "effect.resolve")


@dataclass(frozen=True)
class Link:
    """One entry of a receipt's chain."""

    seq: int
    kind: str
    at: datetime
    actor: str
    files: dict[str, str | None]  # that it read, each with its SHA-256 unless it was too large
    inputs: list[int]  # the entries whose values it read
    model: str | None
    task: int | None  # the entry that gave the model its task
    reply: int | None  # the entry with the model's prompt and its reply
    typed: bool  # an agent typed a value that the chain takes from it, and did not compute that
    text: str | None = None  # in a full receipt: a cell's code, or a task


def entries_behind(snapshot: Snapshot, version: Version, size: int) -> list[int]:
    """The entries of a fact's chain that a seal of this size covers."""
    starts, decisions = [version.origin], []
    if version.space == "effect":
        own = [
            each.seq for each in snapshot.history(Space("effect", history=True), version.key) if each.seq <= version.seq
        ]
        starts = sources.behind_effect(snapshot, version.key, own)
        decisions = [seq for seq in own if snapshot.row(seq).kind in _DECISIONS]
    elif version.space == "var" and (value := snapshot.read(version).value):
        starts = [value.get("since") or version.origin]
    covered = [seq for seq in starts if seq <= size]
    found = [seq for seq, _ in sources.chain(covered, lambda seq: _behind(sources.of_entry(snapshot, seq)))]
    is_bare = found == [version.origin] and not sources.of_entry(snapshot, version.origin).part()
    return [] if is_bare else [*decisions, *found]


def links(shown: Sequence[tuple[bytes, Mapping[str, Any]]], wanted: Sequence[str]) -> list[Link]:
    """From each entry's header and parts, which have been proved. `wanted` are the marks of the fact itself."""
    entries = [(json.loads(header), Sources.read(parts.get(sources.PART)), parts) for header, parts in shown]
    return [
        Link(
            seq=header["seq"],
            kind=header["kind"],
            at=datetime.fromisoformat(header["at"]),
            actor=header["actor"],
            files=dict(found.files),
            inputs=list(dict.fromkeys(seq for seq, _ in found.inputs)),
            model=found.model,
            task=found.task,
            reply=found.reply,
            typed=not {*wanted, *_taken_from(header["seq"], [each for _, each, _ in entries])}.isdisjoint(found.typed),
            text=next((str(parts[name]) for name in WORDS if parts.get(name)), None),
        )
        for header, found, parts in entries
    ]


class Start(NamedTuple):
    """The fact that a chain is of, and the entry that wrote it."""

    space: str
    key: str
    seq: int


def is_whole(shown: Sequence[tuple[bytes, Mapping[str, Any]]], fact: Start) -> bool:
    """Whether these are just the entries that the fact leads to. No chain at all claims nothing."""
    headers = [json.loads(header) for header, _ in shown]
    found = {
        header["seq"]: Sources.read(parts.get(sources.PART))
        for header, (_, parts) in zip(headers, shown, strict=True)
        if fact.space != "effect" or header["kind"] not in _DECISIONS
    }
    starts = [seq for seq, each in found.items() if mark(fact.space, fact.key) in each.effects][:1]
    reached = sources.chain(starts if fact.space == "effect" else [fact.seq], lambda seq: _behind(found.get(seq)))
    return not found or {seq for seq, _ in reached} == found.keys()


def _behind(found: Sources | None) -> list[int]:
    return [*(seq for seq, _ in found.inputs), *filter(None, [found.task, found.reply])] if found else []


def _taken_from(seq: int, readers: Sequence[Sources]) -> Iterator[str]:
    return (marked for reader in readers for source, marked in reader.inputs if source == seq)


def marks_of(space: str, key: str, value: object) -> list[str]:
    """Those of a variable or a key, or of an effect's arguments."""
    arguments = value.get("arguments") if space == "effect" and isinstance(value, dict) else None
    return [mark(space, key, name) for name in arguments or [""]]
