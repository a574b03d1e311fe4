"""Through PgBouncer in transaction mode, all works, and the next program to get a session finds it untouched."""

import os
import signal
import threading

import psycopg
import pytest
from support import postgres, processes
from support.fleet import Worker

import coldboot
from coldboot.store.model import Liveness
from coldboot.store.postgres import connections as link
from coldboot.store.postgres import leases as holds

SESSION = """SELECT name, setting FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT 'prepared', name FROM pg_prepared_statements
    UNION ALL SELECT 'listening', pg_listening_channels()
    UNION ALL SELECT 'lock', objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'temporary', relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()"""


@pytest.fixture
def through_pooler(server, point_at):
    """Start one with this many sessions, for a database whose defaults do not suit us. Returns the URL for libpq."""
    database, started = server.new_database(), []
    for default in ("synchronous_commit = off", "default_transaction_isolation = serializable"):
        server.sql(f"ALTER DATABASE {database} SET {default}")

    def start(sessions):
        started.append(pooler := postgres.PgBouncer(server, sessions=sessions))
        point_at(url := server.url(database=database, host=pooler.folder))
        return url

    yield start
    for pooler in started:
        pooler.close()


def session_at(url):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(f"{SESSION} UNION ALL SELECT 'pid', pg_backend_pid()::text").fetchall()


@pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
def test_one_session_is_enough_for_everything_and_is_left_as_it_was(through_pooler):
    before = session_at(url := through_pooler(1))
    with coldboot.open() as ws, coldboot.open(actor="bob") as other:
        ws.boot("count the stock")
        ws.vars["large"] = large = os.urandom(5 << 20)
        ws.journal.erase(ws.exec("token = 'oops'").seq)
        ws.notes.extend({"text": f"Shelf {n} holds lamps.", "id": f"shelf-{n}"} for n in range(5))
        ws.notes.forget("shelf-3")
        ws.records.add("stock", [{"count": 3}])
        assert ws.effects.once("pay", lambda: "sent") == other.effects.once("pay", pytest.fail)
        ws.status(), ws.handoff(), ws.seals.seal(), ws.gc(keep_days=0), ws.export("all.coldboot")
        assert (other.vars["large"] == large, other.notes.recall("shelf 4").notes[0].id) == (True, "shelf-4")
        assert ws.seals.verify().problems == []
        assert ws._store._backend._pool.rows("SHOW synchronous_commit") == [("on",)]
    coldboot.import_("all.coldboot", trust=True, replace=True)
    coldboot.open().destroy()
    assert session_at(url) == before


def test_writers_that_swap_sessions_lose_nothing_and_keep_to_their_schemas(through_pooler, point_at):
    url, opened = through_pooler(2), []
    for schema in ("red", "tan", "red", "tan"):
        point_at(f"{url}&schema={schema}&workspace=shop")
        opened.append((schema, coldboot.open()))

    def write(number, schema, ws):
        for count in range(15):
            ws.kv.put(f"{number}/{count}", schema)

    writers = [threading.Thread(target=write, args=(number, *each)) for number, each in enumerate(opened)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    for schema, ws in opened:
        with ws:
            assert ([item.value for item in ws.kv.list()], ws.journal.verify().problems) == ([schema] * 30, [])


def test_a_slow_statement_is_not_taken_for_a_lost_one(through_pooler, monkeypatch):
    through_pooler(2)
    with coldboot.open() as ws:
        monkeypatch.setattr(link, "STALL_SECONDS", 0.2)
        connection = ws._store._backend._pool.connect()
        assert connection.rows("SELECT 1 FROM pg_sleep(1.6)") == [(1,)]
        connection.close()


def test_a_paused_holder_is_not_dead_because_the_pooler_closed_its_session(folder, server, through_pooler, monkeypatch):
    database = psycopg.conninfo.conninfo_to_dict(through_pooler(2))["dbname"]
    monkeypatch.setattr(holds, "LEASE_SECONDS", 0.0)
    monkeypatch.setattr(holds, "HUNG_UP_SECONDS", 0.0)
    program = """
        import coldboot
        from coldboot.store.postgres import leases
        leases._own_process = lambda: "another-machine 1 1"
        (ws := coldboot.open())._store._backend.leases.hold("job", "a")
        print(); input()
    """
    holder = processes.start(folder, program)
    try:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        server.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [database])
        with coldboot.open() as ws:
            assert ws._store._backend.leases.holders("job") == {"a": Liveness.LAPSED}
    finally:
        processes.kill(holder)


def test_a_caller_that_was_killed_on_this_machine_is_seen_to_be_dead(folder, through_pooler, monkeypatch):
    through_pooler(1)
    monkeypatch.setattr(holds, "LEASE_SECONDS", 1.5)
    program = "import coldboot, os; coldboot.open().effects.once('pay', lambda: os.kill(os.getpid(), 9))"
    processes.run(folder, program, status=processes.KILLED)
    with coldboot.open() as ws, pytest.raises(coldboot.EffectUnknown):
        assert ws._store.calls_in_flight() == set()
        ws.effects.once("pay", pytest.fail)


def test_workers_that_start_at_once_run_jobs_and_leave_nothing_behind(folder, through_pooler):
    before = session_at(url := through_pooler(1))
    with coldboot.open() as ws:
        job, workers = ws.jobs.add(command=["true"]), [Worker(folder) for _ in range(2)]
        try:
            for worker in workers:
                worker.wait_for("worker.started")
            processes.wait_until(lambda: ws.jobs.get(job.id).status == "done", 120)
            assert session_at(url) == before
            assert [(worker.drain(), worker.events("error")) for worker in workers] == [(0, [])] * 2
        finally:
            for worker in workers:
                worker.close()


def test_a_user_that_the_pooler_does_not_know_is_refused_at_once(through_pooler, point_at):
    point_at(through_pooler(1).replace("postgres@", "nobody@") + "&connect_timeout=100000")
    with pytest.raises(coldboot.StoreError, match="was refused"):
        coldboot.open()
