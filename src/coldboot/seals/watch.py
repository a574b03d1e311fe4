"""Checking a store again and again. A check goes on from where the last one stopped, unless it has to be a full one."""

import time
from contextlib import suppress
from dataclasses import replace

from coldboot.base.errors import Error
from coldboot.seals import audit
from coldboot.seals.journal import SealedJournal, recorded_seals
from coldboot.seals.signatures import CHAINED, LEVELS, Malformed, SignedNote
from coldboot.store import chain, verified
from coldboot.store.model import Head
from coldboot.store.queries import Snapshot
from coldboot.store.session import Session
from coldboot.store.tree import Frontier
from coldboot.store.verified import Verified
from coldboot.store.verify import Progress, is_sound_after


def check(session: Session, after: Verified | None, progress: Progress) -> Verified:
    """Check what has been added `after` an earlier check. With none, or at the least doubt, check everything."""
    journal = SealedJournal(session)
    if after and not after.problems:
        with suppress(Error, Malformed, ValueError, LookupError, TypeError):
            found = _later_entries(journal, after, progress)
            if found and not ((other := verified.last(session)) and other.problems):  # as from a `verify` meanwhile
                return verified.keep(session, found)
    began = time.monotonic()
    full = audit.audit(journal, None, None, CHAINED, progress, session.participants)
    if not full.ok:
        return verified.failed(session, full.problems, is_damage=not full.store_ok, seconds=time.monotonic() - began)
    frontier = Frontier()
    with session.store.snapshot() as snapshot:
        _grow(frontier, snapshot, full.entries, set(), progress)
    now, edge = time.time(), [each.hex() for each in frontier.edge]
    sound = {"entries": full.entries, "head": full.head, "edge": edge, "level": full.level, "covered": full.covered}
    found = Verified(journal.id, now, full_at=now, full_seconds=time.monotonic() - began, **sound)  # type: ignore[arg-type]
    return verified.keep(session, found)


def _later_entries(journal: SealedJournal, after: Verified, progress: Progress) -> Verified | None:
    pins, best = journal.keyring.pins(), (after.covered, LEVELS.index(after.level))
    with journal.store.snapshot() as snapshot:
        head = snapshot.tip()
        if not is_sound_after(snapshot, journal.id, Head(after.entries, after.head), progress):
            return None
        new = (copy for seq, copy in recorded_seals(snapshot, head.seq - after.entries) if seq > after.entries)
        notes = [SignedNote.parse(copy.text) for copy in new]
        frontier = Frontier(after.entries, [bytes.fromhex(each) for each in after.edge])
        roots = _grow(frontier, snapshot, head.seq, {note.checkpoint.size for note in notes}, progress)
    for note in notes:
        verdict, checkpoint = pins.judge(note), note.checkpoint
        if verdict.signers or verdict.faults:
            if verdict.faults or checkpoint.origin != journal.origin or roots.get(checkpoint.size) != checkpoint.root:
                return None
            best = max(best, (checkpoint.size, LEVELS.index(verdict.level)))
    if not audit.state(journal, 1).holds:
        return None
    edge = [each.hex() for each in frontier.edge]
    return replace(
        after, at=time.time(), entries=head.seq, head=head.hash, edge=edge, covered=best[0], level=LEVELS[best[1]]
    )


def _grow(frontier: Frontier, snapshot: Snapshot, upto: int, sizes: set[int], progress: Progress) -> dict[int, bytes]:
    """Add the entries that the frontier lacks. Returns the tree heads at these sizes."""
    roots = {frontier.size: frontier.root()}
    for row in snapshot.rows(after=frontier.size, before=upto + 1):
        frontier.add(chain.leaf_hash(row.header))
        if frontier.size in sizes:
            roots[frontier.size] = frontier.root()
        progress(frontier.size, upto)
    return roots
