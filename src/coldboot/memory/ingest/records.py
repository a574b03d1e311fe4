"""Files as rows of tables, in one entry. A second ingest writes only the difference."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import PurePath

from blake3 import blake3

from coldboot.base.text import counted, one_line
from coldboot.memory.ingest import json_file, prose
from coldboot.memory.ingest.cells import is_number, is_unsorted_date
from coldboot.memory.ingest.csv_file import CsvFile
from coldboot.memory.ingest.files import INGEST, PROSE, File, Ingested, is_gone
from coldboot.memory.records import batches
from coldboot.memory.records.batches import BatchWriter, RowBatch
from coldboot.memory.records.temporary import RowPlace, UnmatchedRows, temporary_database
from coldboot.memory.records.values import Row, Value, folded, is_reserved, row_from
from coldboot.store.model import ROWS
from coldboot.store.session import Session
from coldboot.store.sources import Sources, digest_of
from coldboot.store.transaction import Transaction

_MOST_HASHED = 200
_ROWS_LOOKED_AT = 20
_PASSAGE_COLUMNS = ("file", "line", "heading", "text")
_SAMPLED_BATCHES, _SAMPLED_ROWS = 3, 1000


def ingest_records(session: Session, files: list[File]) -> Ingested:
    """Make each file's rows in its table match the file."""
    names, pairs = [file.name for file in files], [(file, _table_of(file)) for file in files]
    by_table = defaultdict(list)
    for file, table in pairs:
        by_table[table].append(file)
    with session.begin() as transaction:
        synced = [_sync(transaction, table, file.name, *_rows(file)) for file, table in pairs]
        moved = sum(_drop_moved(session, transaction, table, own) for table, own in by_table.items())
        for (file, table), done in zip(pairs, synced, strict=True):
            if done.added and not file.options.table and _is_shared(transaction, table, file.name):
                file.notice(f"table {table} also has rows from elsewhere. --table chooses another.")
        added, removed = sum(each.added for each in synced), moved + sum(each.removed for each in synced)
        seq = None
        if moved or any(each.is_changed for each in synced):
            summary = f"added {counted(added, 'row')}" + (f", removed {removed:,}" if removed else "")
            _sources_of(files).attach_to(transaction)
            seq = transaction.commit(INGEST, f"ingested {one_line(', '.join(names))}: {summary}")
    unchanged = sum(each.unchanged for each in synced)
    return Ingested("records", names, list(by_table), added, 0, removed, unchanged, [], seq)


def _sources_of(files: list[File]) -> Sources:
    found = Sources(more_files=max(len(files) - _MOST_HASHED, 0))
    for file in files[:_MOST_HASHED]:
        with suppress(OSError):  # such as a pipe
            found.files[file.name] = digest_of(file.path)
    return found


def _table_of(file: File) -> str:
    """A file's table. Unless it is given, that is the file's name in a form that SQL needs no quotes for."""
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", file.path.stem)).strip("_").lower()[:45] or "data"
    return file.options.table or (f"t_{name}" if name[0].isdigit() or is_reserved(name) else name)


def _rows(file: File) -> tuple[Row | None, Iterator[Row]]:
    """A file's header, if its format has one, and its rows."""
    if file.format in PROSE:
        return None, (
            Row(_PASSAGE_COLUMNS, [file.name, each.line, " > ".join(each.headings), each.body], each.line, file.name)
            for each in prose.passages(file)
        )
    if file.format in ("csv", "tsv"):
        table = CsvFile(file)
        return table.header, table.rows()
    return None, _json_rows(file)


def _json_rows(file: File) -> Iterator[Row]:
    """The rows as they are: JSON says what type each value has."""
    for number, (line, item) in enumerate(json_file.json_items(file)):
        row = row_from(item, line, file.name)
        if number < _ROWS_LOOKED_AT:
            for name, value in zip(row.names, row.values, strict=True):
                if isinstance(value, str) and is_unsorted_date(value):
                    file.notice(f"the dates in column {name!r} are not ISO 8601, so SQL compares them as plain text.")
                elif isinstance(value, str) and not value.isalnum() and is_number(value):
                    file.notice(f"column {name!r} has numbers as text. CAST it to compare it with a number.")
        yield row


@dataclass(frozen=True)
class _Synced:
    added: int
    removed: int
    unchanged: int
    is_changed: bool


def _sync(transaction: Transaction, table: str, source: str, header: Row | None, rows: Iterable[Row]) -> _Synced:
    """Write the difference. Rows are matched by content and counted, so repeats stay and order does not matter."""
    stem = _stem(source)
    prefix = batches.prefix_of(table)
    old = batches.read(transaction, prefix + stem)
    before = transaction.keys(ROWS, prefix)
    writer = BatchWriter(transaction, table, source, _Namer(stem, old))
    removed = 0
    unchanged, places, rows = _past_common_start(_places(transaction, old), iter(rows))
    with temporary_database() as database:
        unmatched = UnmatchedRows(database, places)
        for row in rows:
            if unmatched.had_any and unmatched.match(_hash(row.names, row.values)):
                unchanged += 1
            else:
                writer.add(row)
        kept = dict(enumerate(old))
        for number, positions in unmatched.by_batch():
            removed += len(positions)
            batches.delete(transaction, old[number], positions)
            if len(positions) == old[number].count:
                del kept[number]
    known = {folded(name) for batch in kept.values() for name in batch.columns}
    if header and not writer.count and not known.issuperset(map(folded, header.names)):
        writer.declare(header)
    written = set(writer.finish())
    for key in before:
        if key.rpartition("/")[0] in written:  # a merge kept this deletion from an earlier batch of the same name
            transaction.delete(ROWS, key)
    return _Synced(writer.count, removed, unchanged, bool(written or removed))


class _Namer:
    """Names that follow from the content, so that two branches which ingest the same file merge to one copy."""

    def __init__(self, stem: str, old: list[RowBatch]) -> None:
        self._stem = stem
        self._hash = blake3(" ".join(sorted(batch.record.key for batch in old)).encode())
        self._count = 0

    def __call__(self, content: bytes) -> str:
        self._count += 1
        return f"{self._stem}{self._count:06x}{self._hash.update(content).hexdigest(10)}"


def _stem(source: str) -> str:
    """How the names of a file's batches begin."""
    return f"{blake3(source.encode()).hexdigest(8)}-"


def _places(transaction: Transaction, old: list[RowBatch]) -> Iterator[RowPlace]:
    for number, batch in enumerate(old):
        names = tuple(batch.columns)
        yield from ((_hash(names, row), number, at) for at, row in batch.rows(transaction).items())


def _past_common_start(
    places: Iterator[RowPlace], rows: Iterator[Row]
) -> tuple[int, Iterator[RowPlace], Iterator[Row]]:
    """How many rows both begin with, and the rest of each. A file that has only grown then needs no index."""
    same = 0
    for place in places:
        row = next(rows, None)
        if row is None or _hash(row.names, row.values) != place[0]:
            return same, chain([place], places), rows if row is None else chain([row], rows)
        same += 1
    return same, places, rows


@lru_cache(64)
def _by_name(names: tuple[str, ...]) -> list[tuple[str, int]]:
    return sorted((folded(name), place) for place, name in enumerate(names))


def _hash(names: tuple[str, ...], values: list[Value]) -> bytes:
    """A row's hash. A missing column is an empty one, and the order and case of the names do not count."""
    fields = [(name, values[place]) for name, place in _by_name(names) if values[place] is not None]
    return blake3(repr(fields).encode()).digest(16)


def _is_shared(transaction: Transaction, table: str, source: str) -> bool:
    """Whether the table also has rows from elsewhere."""
    prefix = batches.prefix_of(table)
    return any(not key.startswith(prefix + _stem(source)) for key in transaction.keys(ROWS, prefix))


def _drop_moved(session: Session, transaction: Transaction, table: str, files: list[File]) -> int:
    """Take out the rows of each file that has gone, if most of them are in these files now. Returns how many.

    The others stay: last month's export may have been deleted once it was ingested.
    """
    sources, removed = _by_source(transaction, table), 0
    present = [batch for file in files for batch in sources.pop(file.name, [])]
    gone = {name: found for name, found in sources.items() if is_gone(name, session.project)}
    for name, share in _shares_in(transaction, gone, present).items():
        namesake = next((file for file in files if file.path.name == PurePath(name).name), None)
        if share > 0.5 or (namesake and share == 0.5):
            removed += _sync(transaction, table, name, None, ()).removed
            (namesake or files[0]).notice(f"has the rows of {name}, which has gone, so they are counted once.")
        elif namesake or share:
            (namesake or files[0]).notice(f"table {table} keeps the rows of {name}, which has gone, beside these.")
    return removed


def _by_source(transaction: Transaction, table: str) -> dict[str, list[RowBatch]]:
    """The batches that were ingested, by their file. The commit does not depend on the others."""
    prefix, found = batches.prefix_of(table), {}
    stems = {
        key[: key.index("-", len(prefix)) + 1] for key in transaction.keys(ROWS, prefix) if "-" in key[len(prefix) :]
    }
    for stem in sorted(stems):
        if own := batches.read(transaction, stem):
            found[own[0].record.value["source"]] = own
    return found


def _hashes_by_value(transaction: Transaction, found: list[RowBatch], columns: frozenset[str]) -> Iterator[bytes]:
    """Hashes of these columns of each row. 5.0 is 5, since one new row with a fraction makes a whole column real."""
    for batch in found:
        places = {name: place for place, name in enumerate(batch.columns) if folded(name) in columns}
        names = tuple(places)
        for row in batch.rows(transaction).values():
            values = (row[place] for place in places.values())
            yield _hash(names, [int(each) if type(each) is float and each.is_integer() else each for each in values])


def _shares_in(
    transaction: Transaction, sources: dict[str, list[RowBatch]], others: list[RowBatch]
) -> dict[str, float]:
    """For each source, the share of its rows that `others` have too, going by a sample. They may have more columns."""
    room, shares = sum(batch.count for batch in others), dict[str, float]()
    by_columns: dict[frozenset[str], dict[str, list[bytes]]] = defaultdict(dict)
    for name, found in sources.items():
        if 0 < sum(batch.count for batch in found) <= 2 * room:
            columns = frozenset(folded(column) for batch in found for column in batch.columns)
            sampled = found[:: math.ceil(len(found) / _SAMPLED_BATCHES)]
            if hashes := list(_hashes_by_value(transaction, sampled, columns)):
                by_columns[columns][name] = hashes[:: len(hashes) // _SAMPLED_ROWS + 1]
    for columns, samples in by_columns.items():
        missing = set(chain.from_iterable(samples.values()))
        missing.difference_update(_hashes_by_value(transaction, others, columns))
        shares |= {name: sum(each not in missing for each in sample) / len(sample) for name, sample in samples.items()}
    return shares
