"""Editing a test's own store behind the journal's back, on either back end."""

import sqlite3
from contextlib import closing

from support import postgres


def sql(ws, statement, *values):
    """The statement ends with a WHERE clause, and has ? for its values."""
    if ws._store.address is None:
        with closing(sqlite3.connect(ws.path / ".coldboot/state/journal.db")) as database, database:
            database.execute(statement, values)
    else:
        own = f"{statement} AND workspace = {ws._store._backend._found.id} RETURNING 1".replace("?", "%s")
        for table in ("parts", "entries", "versions", "latest", "blobs"):
            own = own.replace(f" {table} ", f" coldboot.{table} ")
        assert postgres.shared().sql(own, values)


def change_part(ws, seq, old, new):
    position, row = next((at, row) for at, row in enumerate(ws._store.part_rows(seq)) if old in row.body)
    sql(ws, "UPDATE parts SET body = ? WHERE seq = ? AND position = ?", row.body.replace(old, new), seq, position)


def change_header(ws, seq):
    header = ws._store.row(seq).header
    sql(ws, "UPDATE entries SET header = ? WHERE seq = ?", header.replace(b'"ada"', b'"eve"'), seq)
