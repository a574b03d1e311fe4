"""What was erased or forgotten, in a form that holds none of it. An import applies it to an older export.

It is read from the journal that is replaced. A list in the project's state/ folder stands in where that journal is
damaged, or is on a server that the import cannot see.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from coldboot.store import chain, erasure, location
from coldboot.store.erasure import ERASE, ERASED_AGAIN, ErasedAgainFacts, EraseFacts
from coldboot.store.kinds import GC, Facts
from coldboot.store.model import NOTES, Author, EntryRow, Space, known_to
from coldboot.store.queries import Snapshot
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction

_LIST = "removed"


@dataclass(frozen=True)
class Removal:
    """One erase or forget. Entries are known by their hashes, which are the same in every copy of a journal."""

    hash: str  # of the entry that did it
    journal: str
    at: str
    target: int | None  # the entry that `erase` was given
    hashes: dict[str, str]  # by number, of the entries that it reached
    places: list[list[int]]
    tombstones: list[dict[str, Any]]  # its write of each note that it forgot, with the `value`
    kept: list[dict[str, Any]]  # its other writes of history, such as the fingerprints by which ingest knows a note


def remember(session: Session, seq: int) -> None:
    """Add what an entry removed to the project's list."""
    with session.store.snapshot() as snapshot:
        removal = _removal(snapshot, snapshot.row(seq))
    add_to_list(location.state_for(session.project, session.store), [removal])


def add_to_list(state: Path, removals: Iterable[Removal]) -> None:
    if lines := "".join(f"\n{json.dumps(asdict(each))}" for each in removals):  # a torn line spoils no other
        with suppress(OSError), (state / _LIST).open("a") as file:  # the journal has them too
            file.write(lines)


def listed_in(state: Path) -> list[Removal]:
    removals = []
    with suppress(OSError):
        for line in (state / _LIST).read_bytes().splitlines():
            with suppress(ValueError, TypeError, AttributeError):
                removals.append(Removal(**known_to(Removal, json.loads(line))))
    return removals


def recorded_in(store: Store) -> list[Removal]:
    """Those that a journal has made, or has repeated in an import."""
    removals = list[Removal]()
    with store.snapshot() as snapshot:
        for row in snapshot.rows():
            if row.kind == ERASED_AGAIN:
                repeated = snapshot.facts(row.seq, ErasedAgainFacts).removals
                removals += (Removal(**known_to(Removal, each)) for each in repeated)
            elif row.kind != GC and snapshot.facts(row.seq, Facts).erased:
                removals.append(_removal(snapshot, row))
    return removals


def _removal(snapshot: Snapshot, row: EntryRow) -> Removal:
    header, places = json.loads(row.header), [list(place) for place in snapshot.facts(row.seq, Facts).erased]
    writes = [
        (after.name, write.content | {"value": after.content})
        for write, after in pairwise(snapshot.parts(row.seq))
        if write.name == chain.WRITE and write.content["history"]
    ]
    return Removal(
        hash=row.hash,
        journal=header["journal"],
        at=header["at"],
        target=snapshot.facts(row.seq, EraseFacts).target if row.kind == ERASE else None,
        hashes={str(seq): snapshot.row(seq).hash for seq in {seq for seq, _ in places}},
        places=places,
        tombstones=[each for name, each in writes if name == chain.VALUE and each["space"] == NOTES.name],
        kept=[each for name, each in writes if name == chain.KEPT_VALUE],
    )


def apply(store: Store, actor: str, removals: Iterable[Removal]) -> None:
    """Repeat the removals that a store has not had. Even those that find nothing are recorded, for the next import."""
    missing = {each.hash: each for each in removals}
    for each in recorded_in(store) if missing else ():
        missing.pop(each.hash, None)
    if not missing:
        return
    with Transaction(store, Author(actor)) as transaction:
        doomed: set[erasure.Place] = set()
        with store.snapshot() as snapshot:
            for removal in missing.values():
                doomed.update(_places(snapshot, removal))
                for tombstone in removal.tombstones:
                    if _is_same_note(snapshot, store.journal_id, removal, tombstone["key"]):
                        doomed.update(erasure.places_of_key(snapshot, NOTES, tombstone["key"]))
                        transaction.put(NOTES, tombstone["key"], tombstone["value"], tag=tombstone["tag"])
                for write in removal.kept:
                    space = Space(write["space"], history=True, kept=True)
                    transaction.put(space, write["key"], write["value"], tag=write["tag"])
        transaction.erase(sorted(doomed))
        summary = f"repeated {len(missing)} erasures that the export did not have"
        transaction.commit(
            ERASED_AGAIN, summary, ErasedAgainFacts(removals=[asdict(each) for each in missing.values()])
        )


def _shared_entries(snapshot: Snapshot, removal: Removal) -> set[int]:
    """The entries that it reached and that this journal has too."""
    head = snapshot.head()
    reached = {int(seq): hash for seq, hash in removal.hashes.items()}
    return {seq for seq, hash in reached.items() if seq <= head and snapshot.row(seq).hash == hash}


def _places(snapshot: Snapshot, removal: Removal) -> Iterator[erasure.Place]:
    shared = _shared_entries(snapshot, removal)
    yield from ((seq, position) for seq, position in removal.places if seq in shared)
    if removal.target in shared:  # this copy may have quoted it since, or still have a value that gc took from that one
        yield from erasure.reach_of(snapshot, removal.target).parts


def _is_same_note(snapshot: Snapshot, journal: str, removal: Removal, key: str) -> bool:
    """Whether the note with this id is the one that was forgotten.

    Another may have taken the id later. And in another journal, an id that is a word may mean something else.
    """
    if journal != removal.journal and not key.isdigit():
        return False
    latest = snapshot.version(NOTES, key)
    if latest is None or latest.seq in _shared_entries(snapshot, removal):
        return True
    return snapshot.entry(latest.seq).at <= datetime.fromisoformat(removal.at)
