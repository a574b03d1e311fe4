"""A lead is an item that has been found in an index, and not yet read. So a long list is cheap to count and to page."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from coldboot.base.errors import Damaged
from coldboot.base.text import one_line
from coldboot.project.inbox_item import InboxItem

# In the order in which they are listed
KINDS = (
    *("damage", "doubt", "approval", "ledger", "run", "job", "firings", "check", "claim", "unpushed", "problem"),
    *("review", "rule", "soul", "guards", "routine", "queue", "worker"),
)
_LAST_CHARACTERS, _LAST_LINES = 2000, 15


class Lead(NamedTuple):
    kind: str
    subject: str
    version: str
    describe: Callable[[], dict[str, Any]]  # gives the item's other fields
    seq: int = 0
    tenant: str | None = None

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.subject}"

    @property
    def mark(self) -> str:
        """Its key once it is dismissed."""
        return fingerprint(f"{self.id}\n{self.version}", 32)

    def read(self) -> InboxItem:
        try:
            fields = self.describe()
        except Damaged as error:
            fields = unreadable(one_line(self.id), error)
        fields.setdefault("seq", self.seq or None)
        return InboxItem(self.kind, self.subject, self.version, **fields, tenant=self.tenant)


def said(kind: str, sentence: str, **fields: Any) -> Lead:
    """An item that is known only by its sentence."""
    return Lead(kind, fingerprint(sentence), "", partial(dict, cause=sentence, **fields))


def unreadable(what: str, error: Exception) -> dict[str, Any]:
    advice = getattr(error, "hint", "")
    return {
        "title": f"{what} could not be read",
        "cause": one_line(str(error), 600),
        "advice": advice,
        "is_failure": True,
    }


def fingerprint(text: str, length: int = 8) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def end_of(output: str | None) -> str | None:
    return "\n".join(output[-_LAST_CHARACTERS:].rstrip().splitlines()[-_LAST_LINES:]) or None if output else None
