"""`ws.journal`: the public view of the journal."""

from dataclasses import dataclass
from typing import Any

from coldboot.store import chain
from coldboot.store.backend import Query
from coldboot.store.model import Entry
from coldboot.store.store import NEWEST, Store
from coldboot.store.verify import Progress, Verification, verify


@dataclass(frozen=True)
class Detail:
    """An entry with its content: named parts such as `code` and `output`, and the keys that it wrote."""

    entry: Entry
    parts: dict[str, Any]
    writes: list[dict[str, Any]]


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store

    def entries(self, *, since: int = 0, kind: str | None = None, last: int | None = None) -> list[Entry]:
        """The entries after number `since`, on every branch, oldest first. `last` keeps only the newest."""
        query = Query(after=max(0, min(since, NEWEST)), kind=kind, newest_first=True, limit=last)
        return list(self._store.entries(query))[::-1]

    def show(self, seq: int) -> Detail:
        """One entry with its content, including any output that was cut. No value is loaded."""
        detail = Detail(self._store.entry(seq), {}, [])
        for part in self._store.parts(seq):
            if part.name == chain.WRITE:
                detail.writes.append(part.content)
            elif part.blobs:  # a long text: the part has its cut form, and the blobs have all of it
                whole = b"".join(self._store.blob(address) for address in part.blobs)
                detail.parts[part.name] = whole.decode(errors="replace")
            else:
                detail.parts[part.name] = part.content
        return detail

    def verify(self, *, progress: Progress | None = None) -> Verification:
        """Check every entry, table and blob. `progress` is called with the work done and the total."""
        return verify(self._store.backend, progress)
