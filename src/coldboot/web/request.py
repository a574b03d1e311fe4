"""A request for a page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from coldboot.base.errors import BadInput
from coldboot.base.text import one_line
from coldboot.store.model import Entry, Record, Space, check_key
from coldboot.store.queries import NEWEST
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

PageData = dict[str, Any]  # the variables of a template
USE_THE_LINKS = "Go by the viewer's own links and buttons."
_MOST_DIGITS = 18
_VERSIONS_ON_A_PAGE = 20


class KeyVersion(NamedTuple):
    """What one entry wrote to a key."""

    entry: Entry
    record: Record | None  # None if it deleted the key


@dataclass(frozen=True)
class PageRequest:
    """The workspace, and the fields of the address or the form. A field is checked when it is read."""

    ws: Workspace
    fields: Mapping[str, str]
    root: str  # the secret path under which all pages are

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

    def url(self, page: str = "", /, **fields: object) -> str:
        """A link to a page. Names go in the query, since a browser would resolve one such as `..` in a path."""
        fields = {"tenant": self.ws.tenant} | fields if page.partition("/")[0] != "static" else fields
        query = urlencode({name: value for name, value in fields.items() if value not in (None, "")}, errors="replace")
        return f"{self.root}{page}?{query}" if query else f"{self.root}{page}"

    def versions(self, space: Space, key: str, before: int | None) -> tuple[list[KeyVersion], int | None]:
        """One page of a key's versions, the newest first, and the `before` of the next page if there is one."""
        found: list[KeyVersion] = []
        at = NEWEST if before is None else before - 1
        with self.store.snapshot() as snapshot:
            while version := snapshot.version(space, key, on=self.ws.branch, at=at):
                if len(found) == _VERSIONS_ON_A_PAGE:
                    return found, at + 1
                record = None if version.tag is None else snapshot.read(version)
                found.append(KeyVersion(snapshot.entry(version.seq), record))
                at = version.seq - 1
        return found, None


def _missing(field: str) -> BadInput:
    return BadInput(f"This request has no `{field}`.", hint=USE_THE_LINKS)
