"""What a role needs, and servers and tables that are not as coldboot left them."""

import os

import pytest

import coldboot
from coldboot.base.errors import Damaged


@pytest.fixture
def database(server, point_at):
    point_at(server.url(database=(name := server.new_database())))
    return name


@pytest.fixture
def sql(server, database):
    return lambda statement: server.sql(statement, database=database)


@pytest.fixture
def become(server, database, sql, point_at):
    """Go on as a new role, which has only what these statements give to `@`."""

    def role_with(*grants):
        name = f"role_{os.urandom(4).hex()}"
        sql(";".join([f"CREATE ROLE {name} LOGIN PASSWORD 'sesame'", *grants]).replace("@", name))
        point_at(server.url(database=database, user=f"{name}:sesame"))

    return role_with


def use_it_all():
    with coldboot.open() as ws:
        ws.boot()
        ws.journal.erase(ws.exec("x = 1").seq)
        ws.notes.add("The lift is stuck.")
        ws.effects.once("pay", int)
        ws.handoff()
        ws.gc(keep_days=0)
        ws.export("all.coldboot")
        assert (len(ws.notes.recall("lift").notes), ws.journal.verify().problems) == (1, [])
    coldboot.import_("all.coldboot", trust=True, replace=True)
    coldboot.open().destroy()


def test_owning_the_schema_is_enough(become):
    become("CREATE SCHEMA coldboot AUTHORIZATION @")
    use_it_all()


def test_once_the_tables_exist_rights_on_their_rows_are_enough(become):
    coldboot.open().destroy()
    become(
        "GRANT USAGE ON SCHEMA coldboot TO @",
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA coldboot TO @",
    )
    use_it_all()


def test_a_role_that_may_only_read_can_audit_and_runs_no_code(become):
    with coldboot.open() as ws:
        ws.notes.add("The lift is stuck.")
    become("GRANT USAGE ON SCHEMA coldboot TO @", "GRANT SELECT ON ALL TABLES IN SCHEMA coldboot TO @")
    with coldboot.open() as ws:
        ws.status(), ws.export("all.coldboot")
        assert (len(ws.notes.recall("lift").notes), ws.journal.verify().problems) == (1, [])
        for write in (lambda: ws.exec("open('ran', 'w')"), lambda: ws.effects.once("pay", pytest.fail), ws.destroy):
            with pytest.raises(coldboot.StoreError, match="read-only"):
                write()
    assert not os.path.exists("ran")


@pytest.mark.parametrize("has_tables", [False, True])
def test_a_role_with_no_rights_is_told_which_it_needs(become, has_tables):
    if has_tables:
        coldboot.open().close()
    become()
    with pytest.raises(coldboot.StoreError, match="permission denied") as refusal:
        coldboot.open()
    assert "CREATE SCHEMA coldboot AUTHORIZATION" in refusal.value.hint


def test_a_newer_format_is_refused_untouched(sql):
    with coldboot.open() as ws:
        ws.kv.put("a", 1)
        ws.export("all.coldboot")
    sql("UPDATE coldboot.coldboot_format SET number = 99")
    destroy = coldboot.workspace.projects.destroy
    for attempt in (coldboot.open, lambda: coldboot.import_("all.coldboot", replace=True), lambda: destroy(ws.path)):
        with pytest.raises(coldboot.StoreError, match="format 99, which is newer"):
            attempt()
    assert sql("SELECT head FROM coldboot.workspaces") == [(1,)]


def test_a_schema_with_someone_elses_table_in_the_way_is_left_alone(sql):
    sql("CREATE SCHEMA coldboot; CREATE TABLE coldboot.entries AS SELECT 'theirs'")
    with pytest.raises(coldboot.StoreError, match='"entries" already exists') as refusal:
        coldboot.open()
    assert "schema=NAME" in refusal.value.hint
    assert sql("SELECT tablename FROM pg_tables WHERE schemaname = 'coldboot'") == [("entries",)]


def test_a_database_in_another_encoding_is_refused(server, point_at):
    server.sql(f"CREATE DATABASE {(name := f'latin_{os.urandom(4).hex()}')} ENCODING LATIN1 TEMPLATE template0")
    point_at(server.url(database=name))
    with pytest.raises(coldboot.StoreError, match="LATIN1"):
        coldboot.open()


def test_commits_are_durable_whatever_the_database_has_as_its_default(sql, database):
    sql(f"ALTER DATABASE {database} SET synchronous_commit = off")
    with coldboot.open() as ws:
        assert ws._store._backend._pool.rows("SHOW synchronous_commit") == [("on",)]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("UPDATE coldboot.parts SET body = '[\"value\",2]' WHERE seq = 1 AND position = 3", "content was changed"),
        ("DELETE FROM coldboot.entries WHERE seq = 3", "Entry 3 is missing"),
        ("UPDATE coldboot.latest SET seq = 2 WHERE key = 'a'", "the tables disagree"),
        ("UPDATE coldboot.blobs SET data = 'x'", "damaged"),
        ("DELETE FROM coldboot.postings WHERE term = 'lift'", "search index"),
        ("DROP INDEX coldboot.entries_by_commit", "was removed"),
        ("DROP TABLE coldboot.versions", "does not exist"),
    ],
)
def test_verify_finds_rows_that_were_changed_behind_its_back(sql, change, problem):
    with coldboot.open() as ws:
        ws.kv.put("a", 1)
        ws.vars["x"] = os.urandom(5000)
        ws.notes.add("The lift is stuck.")
        sql(change)
        assert problem in " ".join(ws.journal.verify().problems)


def test_a_changed_value_is_never_returned_and_gc_mends_the_search_index(sql):
    with coldboot.open() as ws:
        ws.notes.add("The lift is stuck.")
        sql("DELETE FROM coldboot.postings WHERE term = 'lift'")
        ws.gc()
        assert ws.journal.verify().problems == []
        ws.kv.put("a", 1)
        sql("UPDATE coldboot.parts SET body = '[\"value\",2]' WHERE seq = 2 AND position = 3")
        with pytest.raises(Damaged):
            ws.kv.get("a")
