"""`ws.kv`: small JSON values by key, with compare-and-set."""

from dataclasses import dataclass
from typing import Any

from coldboot.base import data
from coldboot.base.errors import BadInput, Conflict
from coldboot.store import sources
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Record, Space, check_count, check_key
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, Transaction

KV = Space("kv")
KV_PUT = Kind("kv.put", Facts, "A key was set.")
KV_DELETE = Kind("kv.delete", Facts, "A key was deleted.")


@dataclass(frozen=True)
class Item:
    """A key with its value. The version is the entry that wrote it."""

    key: str
    value: Any
    version: int


def _item(record: Record) -> Item:
    return Item(record.key, data.decode(record.value), record.seq)


class KeyValues:
    """A workspace's keys. They are state: they belong to a branch, can be undone, and roll back with a cell."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def get(self, key: str) -> Item | None:
        """A key's value and version, or None if it has none."""
        check_key("key", key)
        if enclosing := self._session.enclosing():
            record = enclosing.get(KV, key)
        else:
            record = self._session.store.record(KV, key, on=self._session.branch)
            if record:
                sources.note_read(self._session.store, KV.name, key, record.origin, record.value)
        return _item(record) if record else None

    def list(self, prefix: str = "") -> list[Item]:
        """The items whose keys start with `prefix`, in order of key."""
        if prefix != "":
            check_key("prefix", prefix)
        with self._session.view() as transaction:
            return [_item(record) for key in transaction.keys(KV, prefix) if (record := transaction.get(KV, key))]

    def put(self, key: str, value: Any, *, if_version: int | None = None) -> int:
        """Store a value and return its version.

        Raises:
            Conflict: the key's version is not `if_version`. 0 means that the key must not exist.
        """
        check_key("key", key)
        try:
            stored = data.encode(value, limit=data.MAX_KV_BYTES)
        except data.NoStoredForm as problem:
            raise BadInput(
                f"The value for {key!r} cannot be stored: {problem}.",
                hint="Keep small JSON data here, and the rest in ws.vars.",
            ) from None
        if enclosing := self._session.enclosing():
            self._compare(enclosing, key, if_version)
            enclosing.put(KV, key, stored)
            return enclosing.as_of + 1
        with self._session.begin() as transaction:
            self._compare(transaction, key, if_version)
            transaction.put(KV, key, stored, mode=Mode.BLIND)
            return transaction.commit(KV_PUT, f"put {key}")

    def delete(self, key: str, *, if_version: int | None = None) -> bool:
        """Remove a key, and say whether it was there."""
        check_key("key", key)
        enclosing = self._session.enclosing()
        with self._session.view() if enclosing else self._session.begin() as transaction:
            self._compare(transaction, key, if_version)
            record = transaction.get(KV, key) if enclosing else transaction.peek(KV, key)
            if record is None:
                return False
            transaction.delete(KV, key, mode=Mode.BLIND)
            if not enclosing:
                transaction.commit(KV_DELETE, f"deleted {key}")
            return True

    def _compare(self, transaction: Transaction, key: str, expected: int | None) -> None:
        if expected is None:
            return
        check_count("if_version", expected)
        record = transaction.get(KV, key)
        if (record.seq if record else 0) == expected:
            return
        if record is None:
            found = "does not exist"
        elif record.seq > transaction.as_of:
            found = "was just written by this cell or transaction"
        else:
            found = f"is at version {record.seq}, written by {self._session.store.entry(record.seq).actor}"
        wanted = f"version {expected}" if expected else "a new key"
        raise Conflict(
            f"{key!r} {found}, but {wanted} was expected. Nothing was written.",
            hint="Get it again, and put with the version that you read.",
            names=[key],
        )
