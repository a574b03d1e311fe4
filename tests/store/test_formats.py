"""A later format, tried with the migrations in support/migrations.py. This process stays the older coldboot."""

import random
import sqlite3
import time
from contextlib import closing

import pytest
from support import migrations, postgres, processes
from support.commands import coldboot as command

import coldboot
from coldboot.base import errors
from coldboot.runtime.values import former_names
from coldboot.store import formats

TOO_NEW = f"has format {formats.current() + 2}, which is newer than this coldboot reads"


@pytest.fixture(autouse=True)
def _in_the_first_format(folder):
    with coldboot.open(folder) as ws:
        ws.notes.add("The lift is stuck.", id="lift")
        ws.vars["x"] = [1]
        ws.effects.once("pay", abs, args=(-5,))


def start_newer(folder, code, *, at=None, then="processes.die()", count=2, **options):
    """A coldboot that has `count` migrations. It runs `then` when they reach the point `at`."""
    lines = [
        "import time, coldboot",
        "from support import migrations, processes",
        f"migrations.install({count}, at={at!r}, then=lambda: {then})",
        code,
    ]
    return processes.start(folder, "\n".join(lines), **options)


def newer(folder, code="migrations.check_whole()", *, status=0, **options):
    with start_newer(folder, code, **options) as process:
        output = process.communicate(timeout=120)[0]
    assert process.returncode == status
    return output


def assert_still_in_the_first_format():
    with coldboot.open() as ws:
        assert (ws.vars["x"], ws.notes.recall("lift").notes[0].id) == ([1], "lift")
        assert ws.kv.put("after", 1) and ws.journal.verify().problems == []


@pytest.mark.on_each_store
def test_opening_runs_each_migration_once_and_in_order(folder):
    opening = "coldboot.open().close(); print(*migrations.converted)"
    assert newer(folder, opening, count=1) == "second\n"
    assert newer(folder, opening) == "third\n"
    assert newer(folder, opening) == "\n"
    newer(folder)


@pytest.mark.on_each_store
def test_of_many_that_open_it_at_once_one_migrates(folder):
    openers = [start_newer(folder, "input(); coldboot.open(); print(*migrations.converted)") for _ in range(3)]
    for opener in openers:
        print(file=opener.stdin, flush=True)
    assert sorted(opener.communicate()[0] for opener in openers) == ["\n", "\n", "second third\n"]
    newer(folder)


@pytest.mark.on_each_store
@pytest.mark.parametrize("point", migrations.POINTS)
def test_a_kill_in_a_migration_leaves_the_old_format_whole(folder, point):
    newer(folder, "coldboot.open()", at=point, status=processes.KILLED)
    assert_still_in_the_first_format()
    newer(folder)


@pytest.mark.system
@pytest.mark.on_each_store
def test_kills_at_random_moments_leave_one_format_or_the_other(folder):
    chance = random.Random(0)
    for count in range(1, 13):
        victim = start_newer(folder, "import coldboot.workspace.projects; coldboot.open(); input()", count=count,
                             at="emptied", then="print()")  # fmt: skip
        victim.stdout.readline()
        time.sleep(chance.uniform(0, 0.01 * count))
        processes.kill(victim)
        newer(folder, count=count)


@pytest.mark.on_each_store
def test_a_migration_that_fails_changes_nothing(folder):
    failing = "import pytest\nwith pytest.raises(ZeroDivisionError): coldboot.open()"
    newer(folder, failing, at="emptied", then="1 / 0")
    assert_still_in_the_first_format()


@pytest.mark.on_each_store
def test_an_older_coldboot_is_refused_whether_it_was_open_or_not(folder, ws):
    ws.export("old.coldboot")
    ws.kv.put("before", 1)
    newer(folder)
    for attempt in (
        lambda: ws.kv.put("after", 1),
        lambda: ws.kv.get("before"),
        lambda: ws.effects.once("refund", pytest.fail),
        ws.gc,
        coldboot.open,
        lambda: coldboot.import_("old.coldboot", trust=True, replace=True),
    ):
        with pytest.raises(coldboot.StoreError, match=TOO_NEW):
            attempt()
    assert "Upgrade coldboot" in command("exec", "-c", "y = 1", status=1).stderr
    assert newer(folder, "print(*(item.key for item in migrations.check_whole().kv.list()))") == "before\n"


@pytest.mark.on_each_store
@pytest.mark.parametrize("when", ["before its commit", "while its commit waits"])
def test_a_write_that_began_before_a_migration_does_not_land_after_it(folder, ws, when):
    def migrate():
        if when == "before its commit":
            newer(folder)
        else:
            migrator = start_newer(folder, "coldboot.open()", at="emptied", then="(print(), time.sleep(0.2))")
            migrators.append(migrator)
            migrator.stdout.readline()

    migrators = []
    processes.at_point(ws, "blobs_durable", migrate)
    with pytest.raises(coldboot.StoreError, match=TOO_NEW):
        ws.kv.put("late", 1)
    for migrator in migrators:
        migrator.communicate()
    assert newer(folder, "print(migrations.check_whole().kv.list())") == "[]\n"


@pytest.mark.on_each_store
def test_no_migration_starts_while_an_older_coldboot_has_an_effect_in_flight(folder, ws):
    refused = "import pytest\nwith pytest.raises(coldboot.Refused, match='effect in flight'): coldboot.open()"
    assert ws.effects.once("slow", lambda: newer(folder, refused)) == ""
    newer(folder)


@pytest.mark.on_each_store
def test_a_new_workspace_starts_in_the_newest_format(folder, ws):
    ws.destroy()
    made = "ws = coldboot.open(); print(migrations.converted, migrations.steps(), ws.journal.verify().problems)"
    assert newer(folder, made) == "[] [] []\n"
    with pytest.raises(coldboot.StoreError, match=TOO_NEW):
        coldboot.open()


@pytest.mark.on_each_store
def test_an_older_export_is_imported_through_the_migrations_and_a_newer_one_is_refused(folder, ws):
    ws.export("old.coldboot")
    ws.destroy()
    program = """
coldboot.import_("old.coldboot", trust=True)
print(*migrations.converted)
migrations.check_whole(imported=True).export("new.coldboot")
coldboot.open().destroy()"""
    assert newer(folder, program) == "second third\n"
    with pytest.raises(coldboot.BadInput, match=f"has format {formats.current() + 2}, newer than {formats.current()}"):
        coldboot.import_("new.coldboot", trust=True)
    assert newer(folder, 'coldboot.import_("new.coldboot", trust=True); print(migrations.converted)') == "[]\n"


@pytest.mark.system
@pytest.mark.parametrize("store_kind", ["postgres"], indirect=True)
def test_migrating_one_workspace_on_a_server_holds_up_no_other(folder, monkeypatch):
    server = postgres.shared()
    database = server.new_database()  # so that the migration has to make its table, too
    urls = {name: server.url(name, database=database) for name in ("migrating", "upgraded too", "left as it is")}
    opened = {}
    for name, url in urls.items():
        (folder / name).mkdir()
        monkeypatch.setenv("COLDBOOT_STORE", url)
        opened[name] = coldboot.open(folder / name)

    def store(name):
        return {"env": {"COLDBOOT_STORE": urls[name]}}

    wait = "(print(), input())"
    migrator = start_newer(folder / "migrating", "coldboot.open()", at="emptied", then=wait, **store("migrating"))
    migrator.stdout.readline()
    try:
        assert opened["left as it is"].kv.put("during", 1)
        newer(folder / "upgraded too", "assert coldboot.open().kv.put('during', 1)", **store("upgraded too"))
        assert opened["migrating"].kv.list() == []  # even its own readers go on
    finally:
        migrator.communicate("\n")
    assert migrator.returncode == 0
    with pytest.raises(coldboot.StoreError, match=TOO_NEW):
        opened["migrating"].kv.put("after", 1)
    with coldboot.open(folder / "left as it is") as ws:
        assert ws.kv.put("after", 1) and ws.journal.verify().problems == []
    for ws in opened.values():
        ws.close()
    for name in urls:
        newer(folder / name, "coldboot.open().destroy()", **store(name))
    assert server.sql("SELECT * FROM coldboot.steps", database=database) == []


def test_a_newer_format_is_refused_untouched(folder):
    database = folder / ".coldboot/state/journal.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    assert "Upgrade coldboot" in command("exec", "-c", "x = 1", status=1).stderr
    assert database.read_bytes() == before


def test_errors_that_the_first_release_stored_still_load_and_public_ones_are_stored_by_their_public_names(ws):
    for name in ("NotFound", "Damaged"):
        assert former_names.loads(b"ccoldboot.errors\n%s\n." % name.encode()) is getattr(errors, name)
    assert {getattr(errors, name).__module__ for name in coldboot.__all__ if hasattr(errors, name)} == {"coldboot"}
    assert ws.exec("import coldboot; failure = coldboot.NotFound('No such thing.', hint='Look again.')").ok
    with coldboot.open() as again:
        assert (type(again.vars["failure"]), again.vars["failure"].hint) == (coldboot.NotFound, "Look again.")
