"""Lists of a framework's own items, such as a chat's messages. Each is stored as it is."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from coldboot.base import data
from coldboot.base.errors import BadInput
from coldboot.integrations._owners import digest
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Space
from coldboot.store.transaction import Mode, Transaction, retried
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

LISTS = Space("plugin.list")  # by the digests of its path: its length, its time, and what its plug-in keeps about it
ITEMS = Space("plugin.item")  # under its list's key, by its place
IDS = Space("plugin.id")  # likewise, by the digest of an item's id
CHANGED = Kind("plugin.items", Facts, "Items were added to a framework's session, or taken from it.")


def key_of(*path: object) -> str:
    return "".join(f"{digest(each)}/" for each in path)


class ItemList:
    def __init__(self, ws: Workspace, *path: object) -> None:
        self._session, self._key = internals(ws).session, key_of(*path)

    def _place(self, number: int) -> str:
        return f"{self._key}#{number:010}"

    def append(
        self,
        items: Sequence[Any],
        *,
        id_of: Callable[[Any], object] = lambda item: None,
        about: Callable[[Any, list[Any]], Any] = lambda earlier, new: None,
    ) -> None:
        """Add all or none. One whose id is known is left out. `about` brings up to date what is kept about the list."""
        stored = [_stored(place, item) for place, item in enumerate(items)]

        def attempt() -> None:
            with self._session.begin() as transaction:
                record, new = transaction.get(LISTS, self._key), list[Any]()
                head: dict[str, Any] = record.value if record else {"length": 0, "at": 0, "about": None}
                for item, value in zip(items, stored, strict=True):
                    if id := id_of(item):
                        if transaction.peek(IDS, key := f"{self._key}#{digest(id)}"):
                            continue
                        transaction.put(IDS, key, True, mode=Mode.BLIND)
                    transaction.put(ITEMS, self._place(head["length"] + len(new)), value, mode=Mode.BLIND)
                    new.append(item)
                if new:
                    at, kept = max(time.time_ns() // 10**6, head["at"] + 1), about(data.decode(head["about"]), new)
                    now = {"length": head["length"] + len(new), "at": at, "about": data.encode(kept)}
                    transaction.put(LISTS, self._key, now)
                    transaction.commit(CHANGED, f"added {len(new)} to a session's items")

        retried(attempt)

    def read(self, last: int | None = None) -> list[Any] | None:
        """None if there is no such list."""
        store, branch = self._session.store, self._session.branch
        with store.snapshot() as snapshot:
            if (head := snapshot.record(LISTS, self._key, on=branch)) is None:
                return None
            if last is None or last >= (length := head.value["length"]):
                records = snapshot.records(ITEMS, f"{self._key}#", on=branch)
            else:
                places = map(self._place, range(length - last, length))
                records = list(filter(None, (snapshot.record(ITEMS, each, on=branch) for each in places)))
        return [data.decode(each.value) for each in records]

    def pop(self) -> Any:
        def attempt() -> Any:
            with self._session.begin() as transaction:
                if not ((head := transaction.get(LISTS, self._key)) and (length := head.value["length"])):
                    return None
                record = transaction.get(ITEMS, key := self._place(length - 1))
                transaction.delete(ITEMS, key)
                transaction.put(LISTS, self._key, head.value | {"length": length - 1})
                transaction.commit(CHANGED, "took the last of a session's items")
                return record and data.decode(record.value)

        return retried(attempt)

    def delete(self) -> None:
        """It takes the lists whose paths go on from its own with it."""
        retried(partial(self._delete, self._key))

    def _delete(self, prefix: str) -> None:
        with self._session.begin() as transaction:
            transaction.watch(LISTS, prefix)
            if _delete_all(transaction, prefix):
                transaction.commit(CHANGED, "deleted a session's items")

    def below(self) -> list[tuple[int, Any]]:
        """The time in milliseconds and the `about` of each list whose path goes on from its own."""
        records = self._session.store.records(LISTS, self._key, on=self._session.branch)
        return [(each.value["at"], data.decode(each.value["about"])) for each in records if each.key != self._key]


def _delete_all(transaction: Transaction, prefix: str) -> bool:
    keys = [(space, key) for space in (LISTS, ITEMS, IDS) for key in transaction.keys(space, prefix)]
    for space, key in keys:
        transaction.delete(space, key, mode=Mode.BLIND)
    return bool(keys)


def _stored(place: int, item: Any) -> Any:
    try:
        return data.encode(item)
    except data.NoStoredForm as problem:
        raise BadInput(
            f"Item {place} of this batch cannot be stored: {problem}. None of them was.", hint="Give plain data."
        ) from None
