"""A request for a page."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple, ParamSpec, TypeVar, Unpack
from urllib.parse import urlencode

from coldboot.base.errors import BadInput
from coldboot.base.text import one_line
from coldboot.store.kinds import Facts
from coldboot.store.model import MAIN, Entry, Point, Record, Space, check_key
from coldboot.store.queries import NEWEST, Filter, Queries
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.web.viewer import Viewer
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

PageData = dict[str, Any]  # the variables of a template
USE_THE_LINKS = "Go by the viewer's own links and buttons."
_MOST_DIGITS = 18
_VERSIONS_ON_A_PAGE = 20
_NO_TIME = datetime.fromtimestamp(0, UTC)
_Given = ParamSpec("_Given")
_Found = TypeVar("_Found")


class KeyVersion(NamedTuple):
    """What one entry wrote to a key."""

    entry: Entry
    record: Record | None  # None if it deleted the key


@dataclass(frozen=True)
class PageRequest:
    """The workspace, and the fields of the address or the form. A field is checked when it is read."""

    ws: Workspace
    fields: Mapping[str, str]
    viewer: Viewer
    unread: list[Exception] = dataclasses.field(default_factory=list)  # the damage that it has met

    @property
    def session(self) -> Session:
        return internals(self.ws).session

    @property
    def store(self) -> Store:
        return self.session.store

    def name(self, field: str) -> str | None:
        given = self.fields.get(field)
        return check_key(field, given) if given else None

    def number(self, field: str) -> int | None:
        given = self.fields.get(field)
        if given and not (given.isascii() and given.isdigit() and len(given) <= _MOST_DIGITS):
            raise BadInput(f"{one_line(given, 40)!r} is not a whole number.", hint=f"Give one for `{field}`.")
        return int(given) if given else None

    def needed_name(self, field: str) -> str:
        if (name := self.name(field)) is None:
            raise _missing(field)
        return name

    def needed_number(self, field: str) -> int:
        if (number := self.number(field)) is None:
            raise _missing(field)
        return number

    @property
    def cache(self) -> dict[str, Any]:
        """What the viewer keeps of this journal between requests."""
        return self.viewer.caches[self.store.journal_id]

    def url(self, page: str = "", /, **fields: object) -> str:
        """A link to a page. Names go in the query, since a browser would resolve one such as `..` in a path."""
        fields = {"tenant": self.ws.tenant} | fields if page.partition("/")[0] != "static" else fields
        query = urlencode({name: value for name, value in fields.items() if value not in (None, "")}, errors="replace")
        return f"{self.viewer.root}{page}?{query}" if query else f"{self.viewer.root}{page}"

    def versions(self, space: Space, key: str, on: Point | str = MAIN) -> tuple[list[KeyVersion], int | None]:
        """The page of a key's versions that `before` asks for, the newest first, and the `before` of the next."""
        at = NEWEST if (before := self.number("before")) is None else before - 1
        with self.store.snapshot() as snapshot:
            versions = list(islice(snapshot.versions_back(space, key, on, at), _VERSIONS_ON_A_PAGE + 1))
            found = [
                KeyVersion(
                    self.entry(each.seq, snapshot), None if each.tag is None else self.sound(snapshot.read, each)
                )
                for each in versions[:_VERSIONS_ON_A_PAGE]
            ]
        return found, found[-1].entry.seq if versions[_VERSIONS_ON_A_PAGE:] else None

    def for_tenant(self, name: str | None) -> AbstractContextManager[Workspace]:
        return nullcontext(self.ws) if name is None else self.viewer.opened(name)

    # Damage in one place must not take the whole page with it.

    def sound(self, read: Callable[_Given, _Found], /, *args: _Given.args, **kwargs: _Given.kwargs) -> _Found | None:
        """None if it meets damage, which the page then tells of."""
        try:
            return read(*args, **kwargs)
        except Exception as error:
            if not self.viewer.checker.is_damage(self.session, error):
                raise
            self.unread.append(error)
            return None

    def entry(self, seq: int, queries: Queries | None = None) -> Entry:
        """One that is damaged has a stand-in, with no hash."""
        found = self.sound(_whole_entry, queries or self.store, seq)
        return found or Entry(seq, _NO_TIME, "", None, MAIN, "damaged", "This entry is missing or was changed.", "")

    def entries(self, kind: str | None = None, **where: Unpack[Filter]) -> list[Entry]:
        """The newest first."""
        where["newest_first"] = True
        with self.store.snapshot() as snapshot:
            return [self.entry(row.seq, snapshot) for row in list(snapshot.rows(kind, **where))]


def _whole_entry(queries: Queries, seq: int) -> Entry:
    queries.facts(seq, Facts)
    return queries.entry(seq)


def _missing(field: str) -> BadInput:
    return BadInput(f"This request has no `{field}`.", hint=USE_THE_LINKS)
