"""What the last check of a store found. It is kept in a file, since a damaged store is left alone."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from coldboot.base import disk
from coldboot.store.location import state_for
from coldboot.store.model import known_to
from coldboot.store.session import Session


@dataclass(frozen=True)
class Verified:
    """Times are in seconds since the epoch."""

    journal: str
    at: float
    problems: list[str] = field(default_factory=list)  # they stay until a full check passes
    is_damage: bool = False  # they are in the store itself, and not only between it and its seals
    failed_at: float | None = None  # when they were first found
    entries: int = 0  # how many were found sound
    head: str = ""  # the hash of the last of those
    edge: list[str] = field(default_factory=list)  # of their Merkle tree, from which the next check goes on
    level: str = "chained"
    covered: int = 0  # the entries that a seal of that level was found to cover
    full_at: float = 0  # when all of them were last checked
    full_seconds: float = 0  # and how long that took

    @property
    def advice(self) -> str:
        if self.is_damage:
            return "Keep a copy of the store, then restore a backup, as with `coldboot import FILE --replace`."
        return "Check the seal and the pinned keys. If entries differ, compare them with a backup or the mirror."


def _file(session: Session) -> Path:
    return state_for(session.project, session.store) / f"verified{session.store.cache_key}.json"


def last(session: Session) -> Verified | None:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        found = Verified(**known_to(Verified, json.loads(_file(session).read_bytes())))
        return found if found.journal == session.store.journal_id else None
    return None


def keep(session: Session, found: Verified) -> Verified:
    with suppress(OSError):  # a store that is read-only can still be checked
        disk.replace(_file(session), json.dumps(asdict(found)).encode(), mode=0o600)
    return found


def failed(session: Session, problems: Sequence[str], *, is_damage: bool, seconds: float = 0) -> Verified:
    now, earlier = time.time(), last(session)
    since = (earlier and earlier.failed_at) or now
    found = Verified(session.store.journal_id, now, list(problems), is_damage, since, full_seconds=seconds)
    return keep(session, found)


def passed(session: Session, *, with_seals: bool) -> None:
    """Forget a failure that a full check, of the store alone or `with_seals`, has not found again."""
    if (earlier := last(session)) and earlier.problems and (with_seals or earlier.is_damage):
        with suppress(OSError):
            _file(session).unlink()
