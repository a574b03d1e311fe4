"""Trial migrations, which make a process stand for a later coldboot.

Each adds its name to a table `steps`, and makes the search index anew, so one that stops part way shows in `verify`.
"""

import os
import sqlite3
from contextlib import closing
from functools import partial

import coldboot
from coldboot.store import formats
from coldboot.store.model import NOTES

NAMES = ["second", "third", *(f"format {number}" for number in range(4, 20))]
POINTS = ["tables changed", "emptied", "between two", "all converted"]
REAL = len(formats.MIGRATIONS)

converted = []  # the names of those whose `convert` has run in this process


def install(count, *, at, then):
    """Give this process `count` migrations, which call `then` when they reach the point `at`."""

    def reach(point):
        if point == at:
            then()

    def convert(name, writer):
        reach("between two" if converted else "tables changed")
        index = writer.search(NOTES.name)
        passages = index.newest(None, None)
        index.clear()
        index.totals()  # a server has it from here on
        if not converted:
            reach("emptied")
        index.add(passages)
        index.totals()
        converted.append(name)
        if name == NAMES[count - 1]:
            reach("all converted")

    table = "CREATE TABLE steps (workspace bigint NOT NULL, number integer NOT NULL, name text NOT NULL)"
    for number, name in enumerate(NAMES[:count]):
        is_first = number == 0
        step = f"INSERT INTO steps SELECT %s, (SELECT count(*) FROM steps WHERE workspace = %s), '{name}'"
        for_each_workspace = step % (0, 0) + " FROM journal"
        formats.MIGRATIONS.append(
            formats.Migration(
                name,
                sqlite=[table, for_each_workspace] if is_first else [for_each_workspace],
                postgres=[step % ("$1::bigint", "$1")],
                postgres_tables={"steps": [table]} if is_first else {},
                convert=partial(convert, name),
            )
        )


def steps():
    """The names in `steps`, in the order in which they were added."""
    if "COLDBOOT_STORE" not in os.environ:
        with closing(sqlite3.connect(".coldboot/state/journal.db")) as database:
            return [name for (name,) in database.execute("SELECT name FROM steps ORDER BY number")]
    import psycopg

    url, _, workspace = os.environ["COLDBOOT_STORE"].partition("&workspace=")
    sql = """SELECT steps.name FROM coldboot.steps JOIN coldboot.workspaces ON workspace = id
             WHERE workspaces.name = %s ORDER BY number"""
    with psycopg.connect(url) as connection:
        return [name for (name,) in connection.execute(sql, [workspace])]


def check_whole(*, imported=False):
    """Open the workspace that test_formats.py makes, and check that it has all that it had, in the newest format."""
    ws = coldboot.open()
    assert steps() == ([] if imported else NAMES[: len(formats.MIGRATIONS) - REAL])
    assert (ws.vars["x"], ws.notes.recall("lift").notes[0].id) == ([1], "lift")
    assert {effect.key: effect.status for effect in ws.effects.list()}["pay"] == "done"
    assert ws.journal.verify().problems == []
    return ws
