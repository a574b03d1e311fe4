"""Export and import. The file is a journal and its blobs as a flat run of records, and names no path or back end.

An import builds a new store beside the old one, checks all of it, and only then puts it in place.
"""

import json
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import chain as chained
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

from coldboot.base import disk, libraries
from coldboot.base.errors import BadInput, Damaged, LedgerWarning, MirrorWarning, Refused, StoreError
from coldboot.base.system import fs
from coldboot.base.text import one_line
from coldboot.store import blobs, chain, formats, ledger_mark, removals, state_folder
from coldboot.store.address import VARIABLE, Address
from coldboot.store.backend import Backend, PartRow, Reader, StoredBlob, Writer
from coldboot.store.kinds import Kind
from coldboot.store.location import HISTORY, Location
from coldboot.store.model import Bytes
from coldboot.store.queries import Snapshot
from coldboot.store.sqlite import folder
from coldboot.store.sqlite.backend import SQLiteBackend
from coldboot.store.store import Store
from coldboot.store.transaction import append_entry
from coldboot.store.verify import Progress, verify

MAGIC = b"coldboot export\n"
_START, _BLOB, _PART, _ENTRY, _LOCAL, _END = b"SBPELZ"
_RECORD = struct.Struct(">BI")
_PART_FIELDS = struct.Struct(">32sQII")  # digest, erased by, length of salt, length of body
_LONGEST_RECORD = 256 << 20
_SMALL_BLOB, _GREATEST_RATIO = 1 << 20, 200  # a blob over 1 MiB may expand 200 times at most
# What reading a record raises if its bytes are not what an export has there.
_MALFORMED = (
    *(Damaged, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError),
    *(struct.error, zstandard.ZstdError),
)


@dataclass(frozen=True)
class ExportHeader:
    """What an export holds, as its first record says."""

    journal: str
    entries: int
    head: str
    exported: str
    left_out: Sequence[str] = ()  # what stayed on the machine that made it


# Export


def export(
    store: Store,
    path: Path,
    state: Path,
    progress: Progress | None = None,
    *,
    local: Iterable[bytes] = (),
    left_out: Sequence[str] = (),
) -> ExportHeader:
    """Write one moment of the store. The file appears whole or not at all, and others can go on writing.

    `local` are records of content that is kept outside the store. They mean nothing here.
    """
    if path.is_relative_to(state) or (path.exists() and not _is_export(path)):
        raise BadInput(
            f"{path} is in the store, or is something other than an earlier export.", hint="Choose a new name."
        )
    backend = store._backend
    try:
        disk.remove_abandoned(path.parent, ".*.????????.part", MAGIC)  # a killed export of release 0.1.0 leaves one
        with disk.replacing(path, 0o600, safety="durable") as file, backend.steady(), backend.reading() as reader:
            head, digest, counts = reader.journal.head(), sha256(MAGIC), reader.journal.counts()
            contents = ExportHeader(backend.journal_id, head.seq, head.hash, chain.now(), list(left_out))
            file.write(MAGIC)
            records = chained(_records(reader, contents, backend.is_shared), ((_LOCAL, each) for each in local))
            for done, (kind, payload) in enumerate(records):
                for piece in (_RECORD.pack(kind, len(payload)), payload):
                    digest.update(piece)
                    file.write(piece)
                if progress:
                    progress(done, counts["entries"] + counts["parts"] + counts["blobs"])
            file.write(_RECORD.pack(_END, digest.digest_size) + digest.digest())
    except OSError as error:
        raise StoreError(f"{path} cannot be written: {error.strerror}.", hint="Choose another place.") from None
    return contents


def _is_export(path: Path) -> bool:
    """An empty file counts as one."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC)) in (MAGIC, b"")
    return False


def _records(reader: Reader, contents: ExportHeader, is_shared: bool) -> Iterator[tuple[int, Bytes]]:
    yield _START, json.dumps({"format": formats.current(), **vars(contents), "server": is_shared}).encode()
    for address in reader.blobs.addresses():
        blob = reader.blobs.get(address)
        plain = blobs.unpack(address, blob)  # a damaged store must not pass for a good backup
        if _expands_too_far(blob):
            blob = StoredBlob(False, plain)
        yield _BLOB, bytes.fromhex(address) + bytes([blob.compressed]) + blob.data
    for seq in range(1, contents.entries + 1):
        row = Snapshot(reader).row(seq)
        if chain.leaf_hash(row.header).hex() != row.hash:
            raise chain.damaged_entry(seq)
        for part in reader.journal.parts(seq):
            chain.decode_part(part, seq)
            fields = _PART_FIELDS.pack(part.digest, part.erased_by or 0, len(part.salt), len(part.body))
            yield _PART, fields + part.salt + part.body + part.blobs
        yield _ENTRY, row.header


def _expands_too_far(blob: StoredBlob) -> bool:
    limit = max(_SMALL_BLOB, _GREATEST_RATIO * len(blob.data))
    return blob.compressed and zstandard.frame_content_size(blob.data) > limit


# Import


def import_archive(
    location: Location,
    path: Path,
    *,
    actor: str,
    needing_trust: Mapping[str, str],
    replace: bool,
    reconcile: Callable[[Store | None, Store], None],
    take_local: Callable[[Callable[[], Iterable[bytes]]], None],
    progress: Progress | None = None,
) -> ExportHeader:
    """Make the export in `path` the store at a location.

    `reconcile(old, new)` carries over what must outlive an old store. `needing_trust` has the spaces that are
    refused, each with what it holds. `take_local` can read the export's local records, once the store is in place.
    """
    address, state = location.address, location.state
    if address is None:
        location.refuse_if_shared("replace")
    with ExitStack() as until_the_end, ExitStack() as stack:
        try:
            archive = Archive(path, until_the_end.enter_context(path.open("rb")))
        except OSError as error:
            raise BadInput(f"{path} cannot be read: {error.strerror}.", hint="Check the path.") from None
        if address:
            with libraries.needing("postgres"):
                from coldboot.store.postgres.backend import fingerprint
            fingerprint(address, location.project)  # a refusal, or an outage, should show before the long work
            if not replace:
                _refuse_if_behind(state, path, archive.contents)
        draft = stack.enter_context(state_folder.scratch() if address else folder.draft_beside(state))
        folder.create(draft, journal=archive.contents.journal, notice=_notice(archive.contents))
        new = stack.enter_context(closing(Store(SQLiteBackend(draft))))
        _load_and_check(archive, new, needing_trust, progress)

        def carry_over(old: Store | None) -> None:
            removals.apply(new, actor, [*removals.listed_in(state), *(removals.recorded_in(old) if old else ())])
            reconcile(old, new)

        take_over = partial(_take_over, location, replace, carry_over)
        if address:
            with _local_store(state) as local:  # it goes out of use, so its effects have to come along
                carry_over(local)
            was_damaged, kept = _install_on_server(address, location, new, take_over, progress), None
        else:
            with folder.no_writers(state):
                was_damaged = take_over()
                removals.add_to_list(draft, removals.recorded_in(new))
                new.close()
                if archive.is_from_server or state_folder.has_moved(state):  # effects may have gone on there since
                    ledger_mark.note_move(location.marks)
                kept = folder.install(draft, state, keep_old=was_damaged)
        stack.close()
        if not address:
            _finish_erasing(state)
        take_local(archive.local_records)
    if was_damaged:
        message = "The store that was replaced is damaged, so its effects since the export were not kept"
        wait = "Unless the mirror has them, new effects wait until a person runs `coldboot effects accept`."
        where = f" It is now {kept}: delete that when you no longer need it." if kept else ""
        warnings.warn(f"{message}. {wait}{where}", LedgerWarning, stacklevel=3)
    if location.is_mirrored:
        message = (
            f"The mirror is on. What {HISTORY}/ holds will be taken in on top of the import, and the "
            "imported notes, effects and handoffs will be written there, for git to track."
        )
        warnings.warn(message, MirrorWarning, stacklevel=3)
    return archive.contents


def _load_and_check(
    archive: "Archive", new: Store, needing_trust: Mapping[str, str], progress: Progress | None
) -> None:
    """Fill an empty store, verify it, and bring its content to the current format."""
    archive.load_into(new._backend, progress)
    for problem in verify(new, progress, damage_only=True).problems:
        raise archive.refuse(f"does not verify: {problem.removesuffix('.')}")
    if risks := dict.fromkeys(what for space, what in needing_trust.items() if space in archive.spaces):
        raise Refused(
            f"{archive.path} holds {', and '.join(risks)}. Nothing was changed.",
            hint="If you trust whoever made it, pass --trust.",
        )
    if archive.format < formats.current():
        new._backend.write(lambda writer: formats.convert(writer, archive.format))


def _take_over(location: Location, replace: bool, carry_over: Callable[[Store | None], None]) -> bool:
    """Carry over from the old store, if it may be replaced. Returns whether it was too damaged to read."""
    if not location.exists():
        carry_over(None)
        return False
    try:
        with closing(location.open(create=False, to_replace=True)) as old:
            if not replace and _has_own_work(old):
                raise Refused(
                    f"{f'The tenant {old.tenant.name!r}' if old.tenant else old.address or location.project} "
                    f"already has a workspace, with {old.head()} entries. "
                    "Nothing was changed.",
                    hint="Import it elsewhere, or pass --replace: that discards all of it but its effects.",
                )
            if old.calls_in_flight():
                raise Refused(
                    f"An effect in {old.address or location.project} is in flight, and the new store could not "
                    "hear how it ends. Nothing was changed.",
                    hint="Wait for it, or end its process, then import again.",
                )
            carry_over(old)
            return False
    except Damaged:
        if not replace:
            raise
    carry_over(None)
    return True


def _has_own_work(store: Store) -> bool:
    """A clone that has only been read holds nothing that its files do not."""
    return any(not Kind.named(entry.kind).is_from_mirror for entry in store.rows())


def _notice(contents: ExportHeader) -> str:
    return (
        f"This store was imported from an export made at {contents.exported}, with {contents.entries} entries. "
        "Effects made since then in the original, or in another copy, may not be on record here, and their keys "
        "would run again."
    )


def _refuse_if_behind(state: Path, path: Path, contents: ExportHeader) -> None:
    """A move to a server must not leave behind the work that went with an effect."""
    with _local_store(state) as local:
        if local is None or state_folder.has_moved(state) or local.journal_id != contents.journal:
            return
        if any(entry.kind.startswith("effect.") for entry in local.rows(after=contents.entries)):
            raise Refused(
                f"This project has recorded effects since {path} was made, so that export is out of date. "
                "Nothing was changed.",
                hint=f"Stop its writers, and export it again with {VARIABLE} unset.",
            )


@contextmanager
def _local_store(state: Path) -> Iterator[Store | None]:
    """The project's local store, whether or not it is in use. A damaged one counts as none."""
    with suppress(Damaged), ExitStack() as stack:
        local = None
        with suppress(Damaged):
            local = stack.enter_context(closing(Store(SQLiteBackend(state)))) if folder.exists(state) else None
        yield local


def _finish_erasing(state: Path) -> None:
    with closing(SQLiteBackend(state)) as backend:
        if backend.needs_scrub():
            backend.scrub()


def _install_on_server(
    address: Address, location: Location, new: Store, take_over: Callable[[], bool], progress: Progress | None
) -> bool:
    """Copy a checked store to the server, in one transaction. Returns what `take_over` did."""
    from coldboot.store.postgres import owner
    from coldboot.store.postgres.backend import fingerprint, replacing

    # First without the lock, since reading beside it takes a second connection, which a pooler may not have.
    project = location.project
    before, was_damaged = fingerprint(address, project), take_over()
    with replacing(address, project) as replacement:
        if replacement.fingerprint != before:
            was_damaged = take_over()
        with new._backend.reading() as reader:
            stored = ((each, reader.blobs.get(each)) for each in reader.blobs.addresses())
            with replacement.filling(new.journal_id, new.notice(), stored) as writer:
                _copy_entries(reader, writer, progress)
    location.mark_as_moved()
    owner.write_id(project, replacement.owner)
    return was_damaged


def _copy_entries(reader: Reader, writer: Writer, progress: Progress | None) -> None:
    snapshot = Snapshot(reader)
    last = snapshot.head()
    for entry in snapshot.rows():
        rows = reader.journal.parts(entry.seq)
        append_entry(writer, entry.header, [chain.decode_part(row, entry.seq) for row in rows], rows)
        if progress:
            progress(entry.seq, last)


class Archive:
    """An export being read. Every fault in it is a BadInput."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._digest = sha256(MAGIC)
        if file.read(len(MAGIC)) != MAGIC:
            raise BadInput(f"{path} is not a coldboot export.", hint="Give a file that `coldboot export` wrote.")
        self.format, self.contents, self.is_from_server = self._start()
        self.spaces: set[str] = set()  # those in which it has values
        self._local: list[tuple[int, int]] = []  # where each local record is

    def refuse(self, problem: str) -> BadInput:
        return BadInput(f"{self.path} {problem}. Nothing was changed.", hint="Copy it again, or make a new export.")

    def local_records(self) -> Iterator[bytes]:
        return (fs.read_at(self._file.fileno(), length, start) for start, length in self._local)

    def _next(self) -> tuple[int, bytes]:
        prefix = self._file.read(_RECORD.size)
        kind, length = _RECORD.unpack(prefix) if len(prefix) == _RECORD.size else (0, self._size)
        if length > min(_LONGEST_RECORD, self._size - self._file.tell()):
            raise self.refuse("is cut short or was changed")
        payload = self._file.read(length)
        if kind != _END:
            self._digest.update(prefix)
            self._digest.update(payload)
        return kind, payload

    def _start(self) -> tuple[int, ExportHeader, bool]:
        kind, payload = self._next()
        fields: Any = None
        with suppress(ValueError, RecursionError):
            fields = json.loads(payload) if kind == _START else None
        match fields:
            case {"format": int(number)} if number > formats.current():
                message = f"{self.path} has format {number}, newer than {formats.current()}."
                raise BadInput(message, hint="Upgrade coldboot.")
            case {
                "format": int(number),
                "journal": str(journal),
                "entries": int(count),
                "head": str(head),
                "exported": str(at),
            } if (
                number >= formats.FIRST and re.fullmatch("[0-9a-f]{32}", journal) and at.isprintable() and len(at) < 40
            ):
                said = fields.get("left_out")
                left_out = [one_line(str(each), 200) for each in said[:10]] if isinstance(said, list) else []
                return number, ExportHeader(journal, count, head, at, left_out), fields.get("server") is True
        raise self.refuse("was changed")

    def load_into(self, backend: Backend, progress: Progress | None = None) -> None:
        """Fill an empty store. Only `verify` can then say whether the chain holds."""
        staging = backend.stage()
        parts: list[PartRow] = []
        try:
            with backend.writing() as writer:
                while (record := self._next())[0] != _END:
                    kind, payload = record
                    if kind == _BLOB:
                        blob = StoredBlob(bool(payload[32]), memoryview(payload)[33:])
                        if _expands_too_far(blob):
                            raise self.refuse("holds a blob that expands far more than any export's does")
                        staging.add(payload[:32].hex(), blob)
                    elif kind == _PART:
                        parts.append(_part(payload))
                    elif kind == _LOCAL:
                        self._local.append((self._file.tell() - len(payload), len(payload)))
                    else:
                        decoded = [chain.decode_part(part, 0) for part in parts]
                        self.spaces |= append_entry(writer, payload, decoded, parts)[1]
                        parts = []
                    if progress:
                        progress(self._file.tell(), self._size)
                is_whole = record[1] == self._digest.digest() and not self._file.read(1) and not parts
                if not is_whole or writer.journal.head() != (self.contents.entries, self.contents.head):
                    raise self.refuse("was changed")
                staging.flush()
                writer.blobs.adopt(staging)
        except BadInput:
            raise
        except _MALFORMED:
            raise self.refuse("was changed") from None
        finally:
            staging.discard()


def _part(payload: bytes) -> PartRow:
    digest, erased_by, salt_length, body_length = _PART_FIELDS.unpack_from(payload)
    salt_end = _PART_FIELDS.size + salt_length
    body_end = salt_end + body_length
    if body_end > len(payload):
        raise ValueError
    return PartRow(
        payload[_PART_FIELDS.size : salt_end], payload[salt_end:body_end], payload[body_end:], digest, erased_by or None
    )
