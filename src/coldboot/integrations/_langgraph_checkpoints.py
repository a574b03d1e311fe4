"""LangGraph's checkpoints in the journal. Each stores only what differs from its parent.

A channel's value is a run of *pieces*: the items of a list, the pairs of a dict, or else the whole value. LangGraph's
serializer makes and reads each piece, and nothing else does. A checkpoint stores a channel in one of two ways:

    {"same": ID}                                  as that checkpoint has it
    {"shape": …, "base": ID, "edits": […]}        each edit is [START, COUNT] of the base's pieces, or a new piece
"""

import threading
import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from langgraph.checkpoint.base import WRITES_IDX_MAP, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from coldboot.base.errors import BadInput, NotFound
from coldboot.integrations._owners import digest
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Record, Space
from coldboot.store.queries import Queries
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, Transaction, retried

CHECKPOINTS = Space("graph")  # THREAD/NAMESPACE/ID, of which the first two are digests
LATEST = Space("graph.latest")  # THREAD/NAMESPACE/
WRITES = Space("graph.writes")  # THREAD/NAMESPACE/ID/TASK
SAVED = Kind("graph.step", Facts, "A LangGraph checkpoint was stored, or the writes of one of its tasks.")
REMOVED = Kind("graph.delete", Facts, "LangGraph checkpoints were deleted.")
COPIED = Kind("graph.copy", Facts, "A LangGraph thread was copied.")

Piece = tuple[str, bytes]  # as the serializer gives it
_LONGEST_INLINE, _BLOB_BYTES = 2048, 16 << 20
_MOST_REMEMBERED, _READ_ONE_BY_ONE = 256, 4


class Value(NamedTuple):
    shape: str  # list, dict or whole
    pieces: list[Piece]
    holder: str  # the checkpoint that stores it


class Saved(NamedTuple):
    """A checkpoint, whose values have not been read yet."""

    thread: str
    namespace: str
    id: str
    parent: str | None
    record: Record


class Write(NamedTuple):
    task: str
    channel: str
    value: Any


class _Known(NamedTuple):
    versions: dict[str, Any]
    values: dict[str, Value]


# The last checkpoints that this process wrote or read, by their entries. The next is compared with one of them.
_remembered: dict[tuple[str, str, int], _Known] = {}
_lock = threading.Lock()


def _folder(thread: str, namespace: str | None = None) -> str:
    start = f"{digest(thread)[:24]}/"
    return start if namespace is None else f"{start}{namespace and digest(namespace)[:24]}/"


def _name(text: str) -> str:
    return quote(text, safe="", errors="surrogatepass")


class Checkpoints:
    """Those of one workspace."""

    def __init__(self, session: Session, serde: SerializerProtocol) -> None:
        self._session, self._store, self._serde = session, session.store, serde

    # Finding

    def find(self, thread: str, namespace: str, id: str | None) -> Saved | None:
        """With no id, the latest."""
        folder, branch = _folder(thread, namespace), self._session.branch
        with self._store.snapshot() as snapshot:
            if not id and (latest := snapshot.record(LATEST, folder, on=branch)):
                id = latest.value
            record = snapshot.record(CHECKPOINTS, folder + _name(id), on=branch) if id else None
        return _saved(record) if record else None

    def every(self, thread: str | None, namespace: str | None = None) -> list[Saved]:
        """The newest first."""
        prefix = "" if thread is None else _folder(thread, namespace)
        found = map(_saved, self._store.records(CHECKPOINTS, prefix, on=self._session.branch))
        return sorted((each for each in found if namespace in (None, each.namespace)), key=lambda e: e.id, reverse=True)

    # Reading

    def metadata(self, saved: Saved) -> Any:
        return self._serde.loads_typed(self._piece(saved.record.value["metadata"]))

    def checkpoint(self, saved: Saved) -> Any:
        loads, values = self._serde.loads_typed, {}
        for channel, (shape, pieces, _) in self._known(saved.record).values.items():
            items = list(map(loads, pieces))
            values[channel] = items if shape == "list" else dict(items) if shape == "dict" else items[0]
        return loads(self._piece(saved.record.value["checkpoint"])) | {"channel_values": values}

    def writes(self, saved: Saved) -> list[Write]:
        found = []
        for record in self._store.records(WRITES, f"{saved.record.key}/", on=self._session.branch):
            task, path = unquote(record.key.rpartition("/")[2], errors="surrogatepass"), record.value["path"]
            for place, channel, piece in record.value["writes"]:
                write = Write(task, channel, self._serde.loads_typed(self._piece(piece)))
                found.append((writes_sort_key(path, task, place), write))
        return [write for _, write in sorted(found, key=lambda each: each[0])]

    def _piece(self, stored: Mapping[str, Any]) -> Piece:
        if "blobs" in stored:
            return stored["type"], b"".join(map(self._store.blob, stored["blobs"]))
        return stored["type"], zlib.decompress(b64decode(stored["zlib"]))

    def _known(self, record: Record) -> _Known:
        if (known := _remembered.get(self._tag(record.key, record.origin))) is None:
            with self._store.snapshot() as snapshot:
                thread = _Thread(snapshot, self._session.branch, record)
                values = {channel: self._value(thread, record, channel) for channel in record.value["channels"]}
            versions = self._serde.loads_typed(self._piece(record.value["checkpoint"]))["channel_versions"]
            self._remember(record.key, record.origin, known := _Known(versions, values))
        return known

    def _value(self, thread: "_Thread", record: Record, channel: str) -> Value:
        if holder := (stored := record.value["channels"][channel]).get("same"):
            stored = (record := thread.get(holder)).value["channels"][channel]
        chain, pieces = [stored], list[Piece]()
        while base := chain[-1]["base"]:
            chain.append(thread.get(base).value["channels"][channel])
        for each in reversed(chain):
            edits, earlier = each["edits"], pieces
            if edits[:1] == [[0, len(earlier)]] and all(isinstance(edit, dict) for edit in edits[1:]):
                pieces += map(self._piece, edits[1:])  # an append, which must not copy what it follows
                continue
            pieces = []
            for edit in edits:
                pieces += [self._piece(edit)] if isinstance(edit, dict) else earlier[edit[0] : edit[0] + edit[1]]
        return Value(stored["shape"], pieces, _saved(record).id)

    def _tag(self, key: str, seq: int) -> tuple[str, str, int]:
        return self._store.journal_id + self._store.cache_key, key, seq

    def _remember(self, key: str, seq: int, known: _Known, instead_of: tuple[str, str, int] | None = None) -> None:
        with _lock:
            _remembered.pop(instead_of or ("", "", 0), None)
            _remembered[self._tag(key, seq)] = known
            if len(_remembered) > _MOST_REMEMBERED:
                del _remembered[next(iter(_remembered))]

    # Writing

    def put(
        self, thread: str, namespace: str, parent: str | None, checkpoint: Any, metadata: Any, changed: Collection[str]
    ) -> None:
        folder, id, versions = _folder(thread, namespace), checkpoint["id"], dict(checkpoint["channel_versions"])
        bare = {name: value for name, value in checkpoint.items() if name != "channel_values"}
        about = {"checkpoint": self._dumps(bare, "The checkpoint"), "metadata": self._dumps(metadata, "Its metadata")}

        def attempt() -> None:
            with self._session.begin() as transaction:
                latest = transaction.get(LATEST, folder)
                if latest and id <= latest.value and transaction.get(CHECKPOINTS, folder + _name(id)):
                    self._detach(transaction, folder, {id})
                record = transaction.get(CHECKPOINTS, folder + _name(parent)) if parent and parent != id else None
                was = self._known(record) if record else _Known({}, {})
                values, channels, entry = {}, dict[str, Any](), _Entry(transaction)
                for channel, value in checkpoint["channel_values"].items():
                    old = was.values.get(channel)
                    is_same = (
                        channel not in changed
                        and channel in versions
                        and was.versions.get(channel) == versions[channel]
                    )
                    new = old if old and is_same else self._cut(channel, value, id)
                    if old and old[:2] == new[:2]:
                        values[channel], channels[channel] = old, {"same": old.holder}
                    else:
                        values[channel], channels[channel] = new, entry.edits(new, old)
                stored = {"thread": thread, "namespace": namespace, "parent": parent, "channels": channels}
                entry.put(CHECKPOINTS, folder + _name(id), stored | {n: entry.piece(e) for n, e in about.items()})
                if latest is None or id > latest.value:
                    transaction.put(LATEST, folder, id)
                seq = transaction.commit(SAVED, "stored a checkpoint")
                self._remember(
                    folder + _name(id),
                    seq,
                    _Known(versions, values),
                    self._tag(record.key, record.origin) if record else None,
                )

        retried(attempt)

    def put_writes(self, saved: tuple[str, str, str], task: str, path: str, writes: Sequence[tuple[str, Any]]) -> None:
        """A task's ordinary writes stand once they are stored. Its error or interrupt replaces the last."""
        thread, namespace, id = saved
        key = f"{_folder(thread, namespace)}{_name(id)}/{_name(task)}"
        pieces = [
            (WRITES_IDX_MAP.get(channel, place), channel, self._dumps(value, f"The write to {channel!r}"))
            for place, (channel, value) in enumerate(writes)
        ]

        def attempt() -> None:
            with self._session.begin() as transaction:
                record = transaction.get(WRITES, key)
                entry = _Entry(transaction, record.blobs if record else ())
                stored = {each[0]: each for each in record.value["writes"]} if record else {}
                if new := [each for each in pieces if each[0] < 0 or each[0] not in stored]:
                    stored |= {place: [place, channel, entry.piece(piece)] for place, channel, piece in new}
                    entry.put(WRITES, key, {"path": path, "writes": list(stored.values())})
                    transaction.commit(SAVED, "stored a task's writes")

        retried(attempt)

    def _cut(self, channel: str, value: Any, id: str) -> Value:
        what = f"The channel {channel!r}"
        if type(value) is list:
            shape, items = "list", value
        elif type(value) is dict and all(type(key) is str for key in value):
            shape, items = "dict", list(map(list, value.items()))
        else:
            return Value("whole", [self._dumps(value, what)], id)
        with suppress(Exception):
            return Value(shape, list(map(self._serde.dumps_typed, items)), id)
        for place, item in enumerate(value) if shape == "list" else value.items():
            self._dumps(item, f"{what} at [{place!r}]")
        return Value("whole", [self._dumps(value, what)], id)

    def _dumps(self, value: Any, what: str) -> Piece:
        try:
            return self._serde.dumps_typed(value)
        except Exception as error:
            raise BadInput(
                f"{what}, of the type {type(value).__name__}, cannot be stored: {error}. The step was not saved.",
                hint="Keep data in the graph's state, and pass live objects in its context.",
            ) from error

    # Removing and copying

    def remove(self, doomed: Sequence[Saved]) -> None:
        """Those that stay and were stored as changes to these are stored whole."""
        folders: dict[str, set[str]] = {}
        for each in doomed:
            folders.setdefault(_folder(each.thread, each.namespace), set()).add(each.id)

        def attempt() -> None:
            with self._session.begin() as transaction:
                for folder, ids in folders.items():
                    staying = self._detach(transaction, folder, ids)
                    gone = {folder + _name(id) for id in ids}
                    for space in (CHECKPOINTS, WRITES):
                        for key in transaction.keys(space, folder):
                            if (key if space is CHECKPOINTS else key.rpartition("/")[0]) in gone:
                                transaction.delete(space, key, mode=Mode.BLIND)
                    if staying:
                        transaction.put(LATEST, folder, max(staying))
                    else:
                        transaction.delete(LATEST, folder)
                transaction.commit(REMOVED, f"deleted {len(doomed)} of the checkpoints")

        if doomed:
            retried(attempt)

    def _detach(self, transaction: Transaction, folder: str, ids: Collection[str]) -> list[str]:
        """Make the other checkpoints independent of these, and return their ids."""
        transaction.watch(CHECKPOINTS, folder)
        staying = [
            each
            for each in map(_saved, self._store.records(CHECKPOINTS, folder, on=transaction.point))
            if each.id not in ids
        ]
        heirs: dict[tuple[str, str], str] = {}  # by a channel and its old holder
        for saved in staying:
            channels, entry = dict(saved.record.value["channels"]), _Entry(transaction, saved.record.blobs)
            for channel, stored in channels.items():
                if (source := stored.get("same") or stored["base"]) not in ids:
                    continue
                if "same" in stored and (channel, source) in heirs:
                    channels[channel] = {"same": heirs[channel, source]}
                    continue
                channels[channel] = entry.edits(self._known(saved.record).values[channel], None)
                if "same" in stored:
                    heirs[channel, source] = saved.id
            if channels != saved.record.value["channels"]:
                entry.put(CHECKPOINTS, saved.record.key, saved.record.value | {"channels": channels})
        return [each.id for each in staying]

    def delete_thread(self, thread: str) -> None:
        def attempt() -> None:
            with self._session.begin() as transaction:
                transaction.watch(CHECKPOINTS, _folder(thread))
                for space, key in (keys := list(self._keys_of(transaction, thread))):
                    transaction.delete(space, key, mode=Mode.BLIND)
                if keys:
                    transaction.commit(REMOVED, "deleted a thread")

        retried(attempt)

    def copy_thread(self, source: str, target: "Checkpoints", name: str) -> None:
        with self._session.view() as past:
            records = [(space, past.peek(space, key)) for space, key in self._keys_of(past, source)]
        with target._session.begin() as transaction:
            if records and any(self._keys_of(transaction, name)):
                raise BadInput(
                    f"The thread {name!r} exists. Nothing was copied.", hint="Delete it first, or name another."
                )
            for space, record in records:
                assert record is not None
                value = record.value | {"thread": name} if space is CHECKPOINTS else record.value
                blobs = [transaction.add_blob(self._store.blob(each)) for each in record.blobs]
                transaction.put(space, _folder(name) + record.key.partition("/")[2], value, blobs=blobs)
            if records:
                transaction.commit(COPIED, "copied a thread")

    def _keys_of(self, transaction: Transaction, thread: str) -> Iterator[tuple[Space, str]]:
        return (
            (space, key) for space in (CHECKPOINTS, LATEST, WRITES) for key in transaction.keys(space, _folder(thread))
        )


def _saved(record: Record) -> Saved:
    id, value = unquote(record.key.rpartition("/")[2], errors="surrogatepass"), record.value
    return Saved(value["thread"], value["namespace"], id, value["parent"], record)


class _Thread:
    """The checkpoints beside one. Past the first few it reads them all at once, which a server does far sooner."""

    def __init__(self, queries: Queries, branch: str, record: Record) -> None:
        self._queries, self._branch = queries, branch
        self._folder = record.key.rpartition("/")[0] + "/"
        self._read: dict[str, Record | None] = {}

    def get(self, id: str) -> Record:
        if (key := self._folder + _name(id)) not in self._read:
            if len(self._read) == _READ_ONE_BY_ONE:
                self._read |= {
                    each.key: each for each in self._queries.records(CHECKPOINTS, self._folder, on=self._branch)
                }
            else:
                self._read[key] = self._queries.record(CHECKPOINTS, key, on=self._branch)
        if (record := self._read.get(key)) is None:
            raise NotFound(
                f"The checkpoint {id}, which a later one of its thread builds on, has been erased or undone.",
                hint="Go on from an earlier checkpoint, or delete the thread.",
            )
        return record


class _Entry:
    """One record in the making, with the blobs that it needs."""

    def __init__(self, transaction: Transaction, blobs: Sequence[str] = ()) -> None:
        self._transaction, self._blobs = transaction, set(blobs)

    def piece(self, piece: Piece) -> dict[str, Any]:
        kind, data = piece
        if len(data) <= _LONGEST_INLINE:
            return {"type": kind, "zlib": b64encode(zlib.compress(data, 1, wbits=11)).decode()}
        blobs = [
            self._transaction.add_blob(data[start : start + _BLOB_BYTES]) for start in range(0, len(data), _BLOB_BYTES)
        ]
        self._blobs.update(blobs)
        return {"type": kind, "blobs": blobs}

    def edits(self, value: Value, base: Value | None) -> dict[str, Any]:
        earlier, pieces = base.pieces if base else [], value.pieces
        edits: list[Any] = []
        if earlier and pieces[: len(earlier)] == earlier:
            edits = [[0, len(earlier)], *map(self.piece, pieces[len(earlier) :])]
        else:
            places = {(kind, bytes(data)): place for place, (kind, data) in reversed(list(enumerate(earlier)))}
            for piece in pieces:
                run = edits[-1] if edits and isinstance(edits[-1], list) else None
                if run and earlier[sum(run) : sum(run) + 1] == [piece]:
                    run[1] += 1
                else:
                    place = places.get((piece[0], bytes(piece[1])))
                    edits.append(self.piece(piece) if place is None else [place, 1])
        has_base = base and any(isinstance(edit, list) for edit in edits)
        return {"shape": value.shape, "base": base.holder if base and has_base else None, "edits": edits}

    def put(self, space: Space, key: str, value: Any) -> None:
        self._transaction.put(space, key, value, blobs=sorted(self._blobs))
