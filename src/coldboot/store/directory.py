"""The directory of a workspace's tenants: their names, where each one's store is, and what erased ones have left.

It is a small journal of its own, beside the workspace's. So no export, import or undo of that one reaches it, and its
random id, which is shown nowhere, is the key of its hashes.
"""

import hmac
import shutil
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path

from coldboot.base.errors import BadInput, NotFound, Refused, StoreError
from coldboot.base.system import ospath
from coldboot.store import ledger_mark
from coldboot.store.kinds import Facts, Kind
from coldboot.store.location import Location, state_of
from coldboot.store.model import Author, Record, Space
from coldboot.store.place import local_folder
from coldboot.store.queries import Snapshot
from coldboot.store.sqlite import folder
from coldboot.store.sqlite.backend import SQLiteBackend
from coldboot.store.store import Store
from coldboot.store.tenant import Tenant
from coldboot.store.transaction import Mode, Transaction, retried

LONGEST_NAME = 200  # bytes
TENANTS = Space("tenant", history=True)  # by a keyed hash of the name
SPENT = Space("tenant.spent", history=True, kept=True)  # by that, and a keyed hash of an effect's key
_LIVE, _ERASING, _ERASED = "open", "erasing", "erased"

ADD = Kind("tenant.add", Facts, "In the directory of tenants: one was added, or stays after all.")
ERASING = Kind("tenant.erasing", Facts, "In the directory of tenants: the keys of one's effects were kept as hashes.")
ERASE = Kind("tenant.erase", Facts, "In the directory of tenants: one's journal has gone, and its name was erased.")

# Gives the aliases of the keys that must go on blocking, or raises Refused if the tenant cannot go yet.
Spent = Callable[[Snapshot], Iterable[str]]


class Directory:
    """The tenants of one open store. Nothing is made before the first tenant is."""

    def __init__(self, project: Path, home: Store, actor: str, spent: Spent) -> None:
        self._project, self._home, self._author, self._spent = project, home, Author(actor), spent
        self._state = state_of(project)
        self._folder = Path(local_folder(ospath.slashed(self._state)), "tenants")

    def _own(self, *, create: bool = False) -> Store | None:
        """The directory's store, which closes with the workspace's."""
        home = self._home
        with home.directory_lock:
            if home.directory is None:
                if home.address:
                    with suppress(NotFound):
                        home.directory = Store(home._server.beside(home.address.of_tenant(""), create=create))
                elif create or folder.exists(self._folder / "state"):
                    folder.create(self._folder / "state")
                    home.directory = Store(SQLiteBackend(self._folder / "state", home=self._state))
            return home.directory

    @property
    def _store(self) -> Store:
        store = self._own(create=True)
        assert store is not None
        return store

    def _hash(self, *parts: str) -> str:
        return _keyed(self._store.journal_id, *parts)

    # Finding

    def names(self) -> list[str]:
        store = self._own()
        return sorted(
            each.value["name"] for tag in (_LIVE, _ERASING) for each in (store.tagged(TENANTS, tag) if store else ())
        )

    def name_of(self, ref: str) -> str | None:
        """None if that tenant has been erased since."""
        record = self._store.record(TENANTS, ref.partition("-")[0]) if self._own() else None
        return record.value["name"] if record and record.tag != _ERASED and _ref(record) == ref else None

    def with_open(self, watched: str) -> list[str]:
        """The names of the tenants that may have a key as one of `WATCHED` has it. The others cost nothing."""
        if self._own() is None:
            return []
        if self._home.address:
            refs = self._home._server.tenants_with_open(watched)
        else:
            refs = [each.name for each in (self._folder / "open" / watched).glob("*")]
        return sorted(filter(None, map(self.name_of, refs)))

    def location(self, name: str) -> Location:
        """For an import. It adds the tenant if need be."""
        with closing(self.open(name, create=True)) as store:
            return Location.of_open(self._project, store)

    # Opening

    def open(self, name: str, *, create: bool) -> Store:
        while True:
            record = self._find(name, create=create)
            if record.tag == _ERASING:  # a kill cut that short
                with suppress(Refused, NotFound):
                    self.erase(name)
                continue
            try:
                opened = self._open(record)
            except (StoreError, NotFound):
                if self._store.record(TENANTS, record.key) == record:
                    raise
                continue
            if opened.head() or self._store.record(TENANTS, record.key) == record:
                return opened
            opened.close()  # it was erased just now, and this may have made its store again
            if self.name_of(_ref(record)) is None:
                self._drop(record, lambda _: None)

    def _find(self, name: str, *, create: bool) -> Record:
        check_name(name)
        name = name.encode().decode()  # such as a StrEnum

        def attempt() -> Record | None:
            if self._own(create=create) is None:
                return None
            record = self._store.record(TENANTS, id := self._hash(name))
            if record and record.tag != _ERASED:
                return record
            if not create:
                return None
            with Transaction(self._store, self._author) as transaction:
                if transaction.get(TENANTS, id) == record:
                    erasures = record.value["erasures"] if record else 0
                    transaction.put(TENANTS, id, {"name": name, "erasures": erasures}, tag=_LIVE)
                    transaction.commit(ADD, "added a tenant")
            return attempt()

        if found := retried(attempt):
            return found
        raise NotFound(f"There is no tenant {name!r}.", hint="`coldboot tenants list` shows them.")

    def _open(self, record: Record) -> Store:
        store = self._location(record).open(create=True, beside=self._home)
        store.home = self._home
        return store

    def _location(self, record: Record) -> Location:
        name, erasures, ref = record.value["name"], record.value["erasures"], _ref(record)
        was_spent = partial(self._was_spent, record.key) if erasures else lambda _: False
        state, flags = self._folder / ref / "state", self._folder / "open"
        tenant = Tenant(name, ref, state, self._marks(name, erasures), self._state, flags, was_spent)
        return Location(self._project, self._home.address and self._home.address.of_tenant(ref), tenant)

    def _was_spent(self, id: str, alias: str) -> bool:
        return self._store.version(SPENT, f"{id}/{self._hash(id, alias)}") is not None

    def _marks(self, name: str, erasures: int) -> list[Path]:
        """They go by a key of their own, so that they are still found if the directory is lost with the stores."""
        key, folders = self._mark_key
        return [each / ledger_mark.TENANTS / _keyed(key, name, str(erasures)) for each in folders]

    @cached_property
    def _mark_key(self) -> tuple[str, list[Path]]:
        folders = ledger_mark.folders(self._state)
        return ledger_mark.key_for_tenants(folders), folders

    # Erasing

    def erase(self, name: str) -> None:
        """Safe to kill: whoever opens or erases the tenant next finishes it."""
        record = self._find(name, create=False)

        def keep_keys(tenants: Snapshot) -> None:
            try:
                aliases = list(self._spent(tenants))
            except Refused:
                if record.tag == _ERASING:
                    self._write(record, _LIVE, ADD, "kept a tenant")
                raise
            self._write(record, _ERASING, ERASING, "began to erase a tenant", aliases)
            self._store.probe("tenant_keys_kept")

        self._drop(record, keep_keys)
        self._store.probe("tenant_dropped")
        retried(partial(self._erase_name, record))
        self._store.scrub()

    def _drop(self, record: Record, first: Callable[[Snapshot], None]) -> None:
        """Remove all of a tenant's, once `first` has seen its last state. No writer comes between the two."""
        where = self._location(record)
        with closing(self._open(record)) as store:
            store._backend.drop(lambda reader: first(Snapshot(reader)))
        for each in (where.state.parent, *where.marks):
            shutil.rmtree(each, ignore_errors=True)

    def _write(self, record: Record, tag: str, kind: Kind[Facts], summary: str, aliases: Iterable[str] = ()) -> None:
        with Transaction(self._store, self._author) as transaction:
            if _still_stands(transaction, record):
                for alias in aliases:
                    transaction.put(SPENT, f"{record.key}/{self._hash(record.key, alias)}", None, mode=Mode.BLIND)
                transaction.put(TENANTS, record.key, record.value, tag=tag)
                transaction.commit(kind, summary)

    def _erase_name(self, record: Record) -> None:
        with Transaction(self._store, self._author) as transaction:
            if _still_stands(transaction, record):
                named = filter(self._store.is_present, self._store.history(TENANTS, record.key))
                transaction.erase((each.origin, each.origin_part) for each in named)
                transaction.put(TENANTS, record.key, {"erasures": record.value["erasures"] + 1}, tag=_ERASED)
                transaction.commit(ERASE, "erased a tenant")


def _still_stands(transaction: Transaction, record: Record) -> bool:
    """False once another has finished erasing it, even since the transaction began."""
    now = transaction.get(TENANTS, record.key)
    return now is not None and not now.erased and _ref(now) == _ref(record)


def _ref(record: Record) -> str:
    return f"{record.key}-{record.value['erasures']}"


def _keyed(key: str, *parts: str) -> str:
    return hmac.new(key.encode(), ascii(parts).encode(), "sha256").hexdigest()[:32]


def check_name(name: object) -> None:
    if not isinstance(name, str):
        problem = f"must be text, not {type(name).__name__}"
    elif not name:
        problem = "is empty"
    elif len(encoded := name[: LONGEST_NAME + 1].encode(errors="replace")) > LONGEST_NAME:
        problem = f"is longer than {LONGEST_NAME} bytes"
    elif encoded.decode() != name:
        problem = "is not valid Unicode"
    else:
        return
    raise BadInput(f"The tenant's name {problem}.", hint="Give the customer's id as text, such as str(user.id).")
