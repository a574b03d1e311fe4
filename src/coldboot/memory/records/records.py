"""`ws.records`: rows in tables, which belong to a branch and are read with SQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

from coldboot.base.errors import BadInput, Refused
from coldboot.base.text import counted, size
from coldboot.memory.records import batches
from coldboot.memory.records.batches import RowBatch
from coldboot.memory.records.sql import POSITIONS, Params, QueryDatabase, Selected, no_table, quoted
from coldboot.memory.records.temporary import temporary_database
from coldboot.memory.records.values import ROW_NUMBER, Row, folded, rows_in, table_name
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import ROWS, check_count
from coldboot.store.session import Session
from coldboot.store.transaction import Transaction, retried

ADD = Kind("records.add", Facts, "Rows were added to a table.")
DELETE = Kind("records.delete", Facts, "Rows were deleted from a table.")
DROP = Kind("records.drop", Facts, "A table was dropped.")
TIMEOUT = 10.0
MAX_ROWS = 100_000
_LONGEST_IN_A_CELL = 60.0  # the host runs the query, and cannot stop the cell until it ends
_BYTES_A_ROW = 1000  # on average, so that allowing more rows allows more bytes


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    columns: dict[str, str]  # each with its type
    bytes: int  # of its batches as JSON, before compression
    seq: int  # the last entry that wrote any of what it holds
    sources: list[str]  # the files that its rows were ingested from


class Records:
    """`ws.records`. Rows are state: they can be undone, forked and merged, and commit or roll back with a cell."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def add(self, table: str, rows: object) -> int:
        """Add dicts, dataclasses or a DataFrame's rows, all or none, and return how many. A new table is made."""
        with self._changing() as transaction:
            writer = batches.BatchWriter(transaction, table_name(table))
            for row in rows_in(rows):
                writer.add(row)
            writer.finish()
            if writer.count:
                self._commit(transaction, ADD, f"added {counted(writer.count, 'row')} to {table}")
        return writer.count

    def query(
        self, sql: str, params: Params = (), *, timeout: float = TIMEOUT, max_rows: int = MAX_ROWS
    ) -> list[dict[str, object]]:
        """The rows of one read-only SQLite statement.

        Raises:
            Refused: it would write, it ran past `timeout` seconds, or its result is too large. None is ever cut.
        """
        return self.select(sql, params, timeout=timeout, max_rows=max_rows).rows

    def select(
        self, sql: str, params: Params = (), *, timeout: float = TIMEOUT, max_rows: int = MAX_ROWS, cut: bool = False
    ) -> Selected:
        """`query` for those who show the result: it has the columns too, and with `cut` says if rows were left."""
        most_bytes = max(check_count("max_rows", max_rows), MAX_ROWS) * _BYTES_A_ROW
        with self._session.view() as transaction, temporary_database() as connection:
            found = QueryDatabase(connection, transaction).select(
                sql, params, self._seconds(timeout), max_rows, most_bytes
            )
        if found.more and not cut:
            raise Refused(
                f"The result is over {counted(max_rows, 'row') if len(found.rows) == max_rows else size(most_bytes)}.",
                hint="Sum it up in the SQL, page through it with LIMIT and OFFSET, or raise max_rows (--max-rows).",
            )
        return found

    def tables(self) -> list[Table]:
        """By name. No row is loaded."""
        with self._session.view() as transaction:
            found = sorted(batches.read(transaction, ""), key=_table_key)
        return [_table(list(group)) for _, group in groupby(found, _table_key)]

    def delete(self, table: str, where: str, params: Params = (), *, timeout: float = TIMEOUT) -> int:
        """Remove the rows that match an SQL condition, and return how many. The table keeps its columns."""
        if not isinstance(where, str) or not where.strip():
            raise BadInput("The condition is missing.", hint="Give one in SQL, such as 'id = ?', or 'true' for all.")
        sql = f"SELECT {ROW_NUMBER} - 1 FROM {quoted(table_name(table))} WHERE ({where}\n) ORDER BY 1"
        return retried(lambda: self._delete(table, sql, params, self._seconds(timeout)))

    def _delete(self, table: str, sql: str, params: Params, timeout: float) -> int:
        with self._changing() as transaction, temporary_database() as connection:
            copy = QueryDatabase(connection, transaction)
            with copy.running(sql, params, timeout) as cursor:
                places = groupby((divmod(number, POSITIONS) for (number,) in cursor), lambda place: place[0])
                doomed = {batch: [position for _, position in run] for batch, run in places}
            found = copy.tables[folded(table)]
            for number, positions in doomed.items():
                batches.delete(transaction, found[number], positions)
            kept = [each for number, each in enumerate(found) if len(doomed.get(number, ())) < max(each.count, 1)]
            _keep_columns(transaction, found, kept)
            if count := sum(map(len, doomed.values())):
                self._commit(transaction, DELETE, f"deleted {counted(count, 'row')} from {table}")
        return count

    def drop(self, table: str) -> int:
        """Remove a table, and return how many rows it had. This can be undone."""
        return retried(lambda: self._drop(table))

    def _drop(self, table: str) -> int:
        with self._changing() as transaction:
            prefix = batches.prefix_of(table_name(table))
            if not (found := batches.read(transaction, prefix)):
                raise no_table(transaction, table)
            for key in transaction.keys(ROWS, prefix):
                transaction.delete(ROWS, key)
            self._commit(transaction, DROP, f"dropped table {table}")
        return sum(batch.count for batch in found)

    @contextmanager
    def _changing(self) -> Iterator[Transaction]:
        """The enclosing transaction, or else a new one."""
        with self._session.view() if self._session.enclosing() else self._session.begin() as transaction:
            yield transaction

    def _commit(self, transaction: Transaction, kind: Kind[Facts], summary: str) -> None:
        if not self._session.enclosing():
            transaction.commit(kind, summary)

    def _seconds(self, timeout: object) -> float:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
            raise BadInput(f"A query's timeout cannot be {timeout!r}.", hint="Give a number of seconds above 0.")
        return min(timeout, _LONGEST_IN_A_CELL) if self._session.cell() else timeout


def _table_key(batch: RowBatch) -> str:
    return batch.record.key.partition("/")[0]


def _table(found: list[RowBatch]) -> Table:
    values = [batch.record.value for batch in found]
    return Table(
        name=values[0]["table"],
        rows=sum(batch.count for batch in found),
        columns=batches.columns_of(batch.columns for batch in found),
        bytes=sum(value["bytes"] for value in values),
        seq=max(each.seq for batch in found for each in (batch.record, *batch.deletions)),
        sources=sorted({value["source"] for value in values} - {None}),
    )


def _keep_columns(transaction: Transaction, before: list[RowBatch], after: list[RowBatch]) -> None:
    """Declare the columns that only the deleted batches had, so that a query which worked still does."""
    had, has = (batches.columns_of(batch.columns for batch in side) for side in (before, after))
    if len(has) < len(had):
        writer = batches.BatchWriter(transaction, before[0].record.value["table"])
        writer.declare(Row(tuple(had), [], 0))
        writer.finish()
