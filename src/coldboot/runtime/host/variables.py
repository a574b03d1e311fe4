"""`ws.vars`: the variables as the host sees them, with their descriptions and where they came from."""

import builtins
import threading
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any

from coldboot.base.errors import BadInput, NotFound
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.runtime import output
from coldboot.runtime.host import records
from coldboot.runtime.host.cell_entries import CELL, CellFacts
from coldboot.runtime.host.lineage import Source, lineage_of
from coldboot.runtime.host.records import VARIABLES, TransactionHost, is_derived, is_sandboxed, written_by
from coldboot.runtime.protocol import RESERVED, BuildRecord, IsDerived, is_variable_name
from coldboot.runtime.settings.process import ProcessState
from coldboot.runtime.values.placeholder import refuse_if_placeholder
from coldboot.store import sources
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Record, known_to
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, Transaction

if TYPE_CHECKING:
    from coldboot.runtime.values.heap import Heap

_CELLS_SEARCHED = 2000  # for a variable's last use


class VariableFacts(Facts):
    changed: Sequence[str]  # the one variable


ASSIGN = Kind("assign", VariableFacts, "The host assigned a variable.")
DELETE = Kind("delete", VariableFacts, "The host deleted a variable.")


@dataclass(frozen=True)
class Variable:
    """A variable's description, made when it was committed or, if it is derived, last built.

    `size` is in bytes, before compression. None of a derived variable's are stored.
    """

    name: str
    type: str
    summary: str
    size: int
    seq: int  # the entry that wrote it
    lost: str | None
    shape: list[int] | None = None
    columns: list[str] | None = None
    dtypes: list[str] | None = None
    derived: bool = False
    recipe: str | None = None
    stale: bool = False  # its next use builds it again, and may give something else
    moved: list[str] = field(default_factory=list)  # the variables and files that made it stale
    sandboxed: bool = False  # a sandbox wrote it

    @property
    def remark(self) -> str:
        """What a listing has to say beside the summary, if anything."""
        if self.stale:
            return f"derived, stale: {one_line(', '.join(self.moved), 60)} changed"
        return "derived" if self.derived else self.lost or ""


@dataclass(frozen=True)
class Provenance:
    """Where a variable came from: the entry that wrote it, and what that entry read."""

    name: str
    seq: int
    kind: str
    at: datetime
    actor: str
    run: str | None
    branch: str
    code: str | None
    inputs: dict[str, int]  # the variables that its cell read, each with the entry that wrote what it read
    lineage: list[Source]  # those inputs, and theirs in turn, the nearest first
    put_back_by: int | None  # the undo, restore or merge that made this value current again
    derived: bool  # then `code` is its recipe
    stale: bool
    moved: list[str]
    lineage_is_cut: bool = False


class Variables(MutableMapping[str, Any]):
    """A branch's variables as a mapping. Reading gives a copy, and assigning commits. Nothing else loads a value.

    Args:
        provided: gives the host's objects, to which a stored value may refer.
        build: makes a derived value where cells run, and returns a host that has a copy of it.
    """

    def __init__(
        self,
        session: Session,
        provided: Callable[[], dict[str, object]],
        build: Callable[[Transaction, Record], TransactionHost] | None = None,
    ) -> None:
        self._build = build
        self._session = session
        self._provided = provided
        self._lock = threading.RLock()
        self._is_loading = False

    def __iter__(self) -> Iterator[str]:
        with self._session.view() as transaction:
            return iter(transaction.keys(VARIABLES))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        with self._session.view() as transaction:
            return is_variable_name(name) and transaction.get(VARIABLES, str(name)) is not None

    def __repr__(self) -> str:
        return f"<variables: {', '.join(self)}>"

    def __getitem__(self, name: str) -> Any:
        with self._lock:
            self._forget_globals()
        return self._read(name)

    def _read(self, name: str) -> object:
        with self._session.view() as transaction:
            record, host = self._record(transaction, name), None
            if self._build and is_derived(record):  # without the lock, which a cell that is running may need
                host = self._build(transaction, record)
            with self._lock:
                return self._noted(record, self._copy(transaction, name, host))

    def _noted(self, record: Record, value: object) -> object:
        sources.note_read(self._session.store, VARIABLES.name, record.key, written_by(record), value)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        from coldboot.runtime.values.heap import save

        if not is_variable_name(name) or name in RESERVED or name in self._provided():
            raise BadInput(f"{name!r} cannot be a variable's name.", hint="Use a Python name that is not provided.")
        redacted: output.Redactions = {}
        with self._lock, self._writing(ASSIGN, f"assigned {name}", name, redacted) as transaction:
            with self._using(transaction) as (heap, host):
                changes = save(heap, {name: value}, set())
            for reason in changes["lost"].values():
                raise BadInput(
                    f"{name!r} was not assigned, since it would not be whole ({reason}).",
                    hint="Use ws.provide for a live object.",
                )
            host.write(changes, Mode.BLIND)
            redacted |= changes["redacted"]

    def __delitem__(self, name: str) -> None:
        with self._writing(DELETE, f"deleted {name}", name, {}) as transaction:
            self._record(transaction, name)
            transaction.delete(VARIABLES, name)

    def as_of(self, seq: int, name: str) -> Any:
        """A copy of a variable as it was after an entry, on that entry's branch."""
        with self._lock, self._session.view() as present, Transaction(present.store, present.author) as past:
            past.point = past.store.point_after(seq)
            return self._noted(self._record(past, name), self._copy(past, name))

    def clear(self) -> None:
        for name in self:
            del self[name]

    def describe(self, name: str) -> Variable:
        with self._session.view() as transaction:
            return variable_of(self._session, self._record(transaction, name))

    def descriptions(self) -> list[Variable]:
        with self._session.view() as transaction:
            return [variable_of(self._session, self._record(transaction, name)) for name in transaction.keys(VARIABLES)]

    def why(self, name: str) -> Provenance:
        """Which entry wrote a variable, who ran it, when, and from which inputs."""
        store = self._session.store
        record = store.record(VARIABLES, name, on=self._session.branch) if is_variable_name(name) else None
        if record is None:
            raise self._not_found(name)
        entry, variable = store.entry(written_by(record)), variable_of(self._session, record)
        lineage = lineage_of(store, entry.seq, name)
        return Provenance(
            name=name,
            seq=entry.seq,
            kind=entry.kind,
            at=entry.at,
            actor=entry.actor,
            run=entry.run,
            branch=entry.branch,
            code=store.content(entry.seq, "code"),
            inputs=dict(store.facts(entry.seq, CellFacts).inputs),
            lineage=lineage.sources,
            lineage_is_cut=lineage.is_cut,
            put_back_by=record.seq if record.seq != record.origin else None,
            derived=variable.derived,
            stale=variable.stale,
            moved=variable.moved,
        )

    def _record(self, transaction: Transaction, name: str) -> Record:
        record = transaction.get(VARIABLES, name) if is_variable_name(name) else None
        if record is None:
            raise self._not_found(name)
        return record

    def _not_found(self, name: object) -> NotFound:
        close = get_close_matches(str(name), list(self), n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "`coldboot vars` lists the variables."
        return NotFound(f"There is no variable {name!r} on branch {self._session.branch}.", hint=hint)

    @contextmanager
    def _writing(
        self, kind: Kind[VariableFacts], summary: str, name: str, redacted: output.Redactions
    ) -> Iterator[Transaction]:
        """The enclosing transaction, or else one that is committed as an entry of this kind."""
        seq = None
        if enclosing := self._session.enclosing():
            yield enclosing
        else:
            with self._session.begin() as transaction:
                yield transaction
                seq = transaction.commit(kind, summary, VariableFacts(changed=[name]))
        output.warn_of_redactions(seq, redacted)

    # Copies live in a namespace of their own, so a function read from here sees copies of the globals too.

    @cached_property
    def _heap(self) -> "Heap":
        from coldboot.runtime.kernel.namespace import make_main, own_objects  # a boot lists variables without these
        from coldboot.runtime.values.heap import Heap

        module = make_main(self._find_global)
        heap = Heap(vars(module), ospath.slashed(self._session.project), from_host=True)
        heap.anchor(own_objects(module))
        return heap

    @contextmanager
    def _using(
        self, transaction: Transaction, host: TransactionHost | None = None
    ) -> "Iterator[tuple[Heap, TransactionHost]]":
        """The heap, reading through `host` or else through the transaction. It keeps no value afterwards."""
        heap, outside = self._heap, TransactionHost(transaction, trust=self._session.rights.trust)
        host = host or outside
        heap.anchor(self._provided())
        heap.begin(host)
        ambient = ProcessState(ospath.slashed(self._session.project), outside.stored_settings(), only=["sys.path"])
        self._is_loading = True
        try:
            yield heap, host
        finally:
            self._is_loading = False
            ambient.leave()
            heap.keep_only_classes()

    def _copy(self, transaction: Transaction, name: str, host: TransactionHost | None = None) -> object:
        from coldboot.runtime.values.heap import roll_back

        with self._using(transaction, host) as (heap, _):
            if name in heap.warm:  # a class that was handed out before, and may have been changed since
                heap.touch(name)
                roll_back(heap)
            return refuse_if_placeholder(name, heap.value_of(name))

    def _find_global(self, name: str) -> object:
        """A global of a function that was read from here, or a builtin. Raises KeyError if there is neither."""
        try:
            return self._find_stored(name)
        except IsDerived:
            if self._is_loading:
                raise
        value = self._heap.globals[name] = self._read(name)
        return value

    def _find_stored(self, name: str) -> object:
        with self._lock:
            if name in self._provided():
                return self._provided()[name]
            try:
                if self._is_loading:
                    return self._heap.value_of(name)
                with self._session.view() as transaction:
                    value = self._copy(transaction, name)
            except KeyError:
                value = vars(builtins)[name] if name in vars(builtins) else self._exported(name)
            self._heap.globals[name] = value
            return value

    def _exported(self, name: str) -> object:
        if self._is_loading:
            return self._heap.exported(name)[name]
        with self._session.view() as transaction, self._using(transaction) as (heap, _):
            return heap.exported(name)[name]

    def _forget_globals(self) -> None:
        for name in self._heap.globals.keys() - RESERVED:
            del self._heap.globals[name]


def variable_of(session: Session, record: Record, build: BuildRecord | None = None) -> Variable:
    """The description in a variable's record. A derived one's is that of `build`, or the best, which may be stale."""
    fields = {"name": record.key, "seq": written_by(record), "lost": record.value["lost"]}
    fields["sandboxed"] = is_sandboxed(record)
    about = record.value["about"]
    if is_derived(record):
        moved: list[str] = []
        if build is None:
            with session.view() as transaction:
                build, moved = records.freshness(ospath.slashed(session.project), transaction, record)
        about = build["about"]
        fields |= {"derived": True, "recipe": record.value["recipe"], "stale": bool(moved), "moved": moved}
    return Variable(**known_to(Variable, about) | fields)


def last_used(session: Session) -> dict[str, int]:
    """The entry on this branch that last read or wrote each variable. A read through `ws.vars` leaves no entry.

    Only the newest cells are searched, so a variable that none of them read has the entry that wrote it.
    """
    with session.store.snapshot() as snapshot:
        used = {name: version.seq for name, version in snapshot.versions(VARIABLES, on=session.branch).items()}
        unseen, oldest = set(used), min(used.values(), default=snapshot.head())
        for row in snapshot.rows(CELL, after=oldest, branch=session.branch, newest_first=True, limit=_CELLS_SEARCHED):
            for name in unseen.intersection(snapshot.facts(row.seq, CellFacts).inputs):
                used[name] = max(used[name], row.seq)
                unseen.remove(name)
            if not unseen:
                break
    return used
