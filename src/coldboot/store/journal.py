"""`ws.journal`: the public view of the journal."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from coldboot.store import chain, erasure, removals, verified
from coldboot.store.kinds import Facts
from coldboot.store.model import Entry, check_count, check_key
from coldboot.store.session import Session
from coldboot.store.verify import Progress, Verification, verify


@dataclass(frozen=True)
class Write:
    """One key that an entry set or deleted."""

    space: str
    key: str
    deleted: bool
    value: Any  # None if it is deleted, erased, or held by the entry `origin`
    origin: int | None


@dataclass(frozen=True)
class Detail:
    """An entry with all that it holds."""

    entry: Entry
    facts: dict[str, Any]
    parts: dict[str, Any]  # by name, such as a cell's `code` and `stdout`
    writes: list[Write]
    erased_parts: int


class Journal:
    """A workspace's entries: list, show, verify and erase."""

    def __init__(self, session: Session, *, shows_local_parts: bool = True) -> None:
        self._session, self._shows_local_parts = session, shows_local_parts
        self._store = session.store

    def entries(self, *, since: int = 0, kind: str | None = None, last: int | None = None) -> list[Entry]:
        """The entries after number `since`, on every branch, oldest first. `last` keeps only the newest."""
        after = check_count("since", since)
        wanted = None if kind is None else check_key("kind", kind)
        limit = None if last is None else check_count("last", last)
        self._session.refresh()
        return list(self._store.entries(wanted, after=after, newest_first=True, limit=limit))[::-1]

    def show(self, seq: int) -> Detail:
        """One entry with its content, including any output that was cut. No value is loaded."""
        entry, parts = self._store.entry(seq), self._store.parts(seq)
        writes = [
            Write(
                space=part.content["space"],
                key=part.content["key"],
                deleted=part.content["tag"] is None,
                value=following.content if following.name in (chain.VALUE, chain.KEPT_VALUE) else None,
                origin=part.content["origin"] and part.content["origin"][0],
            )
            for part, following in zip(parts, [*parts[1:], chain.ERASED], strict=True)
            if part.name == chain.WRITE
        ]
        facts = vars(self._store.facts(seq, Facts))
        contents = self._store.contents(seq)
        for participant in self._session.participants if self._shows_local_parts else ():
            contents |= participant.local_parts(seq)
        return Detail(entry, facts, contents, writes, parts.count(chain.ERASED))

    def verify(self, *, progress: Progress | None = None) -> Verification:
        """Check every entry, table and blob. `progress` is called with the work done and the total."""
        found = verify(self._store, progress, self._session.participants)
        if found.ok:
            verified.passed(self._session, with_seals=False)
        else:
            verified.failed(self._session, found.problems, is_damage=True)
        return found

    def erase(self, seq: int) -> erasure.Erased:
        """Remove an entry's code, output and values from every file of the store, for good.

        Its header and the names of its keys stay, so the chain still verifies and no effect's key is freed.
        """
        self._session.require("journal.erase")
        self._session.refresh()
        session = self._session
        done = erasure.erase(self._store, session.author(), seq, partial(removals.remember, session))
        sharing = {each for participant in session.participants for each in participant.after_erase([seq])}
        return replace(done, shared_with=sorted(sharing.union(done.shared_with)))
