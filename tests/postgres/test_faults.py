"""A network that loses things, a server that crashes, and writers that stall."""

import os
import signal
import threading

import pytest
from support import processes
from support.receiver import Bank, Client

import coldboot
from coldboot.base.errors import Unreachable
from coldboot.store.postgres.connections import Interrupted

# Each takes another way to its commit: one statement, a transaction, an upload, and a writer that its caller holds.
WRITES = {
    "key": lambda ws: ws.kv.put("a", 1, if_version=0),
    "large value": lambda ws: ws.vars.update(a=os.urandom(200_000)),
    "note": lambda ws: ws.notes.add("The lift is stuck."),
}


def lose_at_commit(ws, proxy, what, *, skip=0, **how):
    processes.at_point(ws, "rows_written", lambda: proxy.lose(what, **how), skip=skip)


def assert_whole(ws, entries):
    verified = ws.journal.verify()
    assert (verified.problems, verified.entries) == ([], entries)


@pytest.mark.parametrize("what", ["reply", "request"])
@pytest.mark.parametrize("write", WRITES)
def test_a_commit_is_made_once_whichever_half_of_it_is_lost(proxy, write, what):
    with coldboot.open() as ws:
        lose_at_commit(ws, proxy, what)
        WRITES[write](ws)
        assert proxy.faults == 1
        assert_whole(ws, entries=1)


def test_a_reply_that_is_lost_with_no_hang_up_is_not_awaited_for_ever(proxy):
    with coldboot.open() as ws:
        lose_at_commit(ws, proxy, "reply", silently=True)
        assert (ws.kv.put("a", 1, if_version=0), proxy.faults) == (1, 1)
        assert_whole(ws, entries=1)


def test_a_request_that_arrives_after_its_retry_writes_nothing(proxy):
    with coldboot.open() as ws:
        lose_at_commit(ws, proxy, "request")
        ws.kv.put("a", "first")
        ws.kv.put("a", "second")
        proxy.held_back()
        assert ws.kv.get("a").value == "second"
        assert_whole(ws, entries=2)


@pytest.mark.parametrize("commit", [0, 1], ids=["intent", "outcome"])
def test_a_lost_reply_around_a_payment_pays_once_and_leaves_no_doubt(proxy, commit):
    with Bank() as bank, coldboot.open() as ws:
        lose_at_commit(ws, proxy, "reply", skip=commit)
        assert ws.effects.once("pay", Client(bank.port).pay, ("pay", 100))["receipt"] == 1
        assert (proxy.faults, bank.keys(), [each.status for each in ws.effects.list()]) == (1, ["pay"], ["done"])


def test_a_lost_reply_that_cannot_be_settled_is_not_called_a_failure(proxy, point_at):
    point_at(f"{proxy.url}&connect_timeout=1")
    with coldboot.open() as ws:
        lose_at_commit(ws, proxy, "reply", then_go_down=True)
        with pytest.raises(Unreachable, match="may or may not have been made"):
            ws.kv.put("a", 1)
        with pytest.raises(Unreachable, match="Nothing was written"):
            ws.kv.put("b", 1)
        proxy.is_down = False
        assert [item.key for item in ws.kv.list()] == ["a"]


def test_a_request_that_may_yet_arrive_is_not_called_a_failure(proxy, point_at):
    point_at(f"{proxy.url}&connect_timeout=1")
    with coldboot.open() as ws:

        def break_the_retry_too(point):
            if point == "rows_written" and not proxy.faults:
                proxy.lose("request")
            elif point == "locked" and proxy.faults:
                raise Interrupted("cut")

        ws._store._backend.probe = break_the_retry_too
        with pytest.raises(Unreachable, match="may or may not have been made"):
            ws.exec("import json")  # it needs a check that the server cannot make


def test_with_the_store_out_of_reach_no_payment_is_sent(proxy, point_at):
    point_at(f"{proxy.url}&connect_timeout=1")
    with coldboot.open() as ws:
        lose_at_commit(ws, proxy, "request", then_go_down=True)
        with pytest.raises(Unreachable):
            ws.effects.once("pay", pytest.fail)
        proxy.is_down = False
        assert ws.effects.once("pay", lambda: "sent") == "sent"


def test_with_no_room_on_the_server_for_the_intent_no_payment_is_sent(server, point_at):
    point_at(server.url(database=(database := server.new_database())))
    with coldboot.open() as ws:
        server.sql(
            """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
               CREATE TRIGGER is_full BEFORE INSERT ON coldboot.parts FOR EACH ROW EXECUTE FUNCTION refuse()""",
            database=database,
        )
        with pytest.raises(coldboot.StoreError, match="is full"):
            ws.effects.once("pay", pytest.fail)
        assert "'is_full' was added" in ws.journal.verify().problems[0]
        server.sql("DROP TRIGGER is_full ON coldboot.parts", database=database)
        assert ws.effects.once("pay", lambda: "sent") == "sent"


def test_writers_go_on_through_crashes_of_the_server_and_no_commit_is_lost_or_doubled(own_server, point_at):
    point_at(f"{os.environ['COLDBOOT_STORE']}&connect_timeout=120")
    done, acknowledged, failures = threading.Event(), {}, []

    def write(name):
        try:
            with coldboot.open(run=name) as own:
                while not done.is_set():
                    key = f"{name}/{len(acknowledged)}"
                    acknowledged[key] = own.kv.put(key, 1, if_version=0)
        except Exception as error:
            failures.append(error)

    writers = [threading.Thread(target=write, args=(name,)) for name in "abc"]
    for writer in writers:
        writer.start()
    try:
        for is_last in (False, False, True):
            processes.wait_until(lambda least=len(acknowledged) + 30: failures or len(acknowledged) > least, 120)  # noqa: B008
            if not is_last:
                own_server.restart("immediate")
    finally:
        done.set()
        for writer in writers:
            writer.join()
    assert failures == []
    with coldboot.open() as ws:
        assert {item.key: item.version for item in ws.kv.list()} == acknowledged
        assert_whole(ws, entries=len(acknowledged) + len(writers))


def test_a_payment_in_flight_through_a_crash_is_nobodys_doubt(own_server):
    with coldboot.open(run="nightly") as ws, coldboot.open() as other:

        def pay():
            own_server.restart("immediate")
            with pytest.raises((coldboot.EffectPending, coldboot.EffectUnknown)):
                other.effects.once("pay", pytest.fail, lookup=not_done)
            return "sent"

        def not_done(key):
            raise coldboot.NotDone

        assert ws.effects.once("pay", pay) == other.effects.once("pay", pytest.fail) == "sent"


def test_a_writer_that_stalls_with_the_lock_loses_it_and_commits_when_it_wakes(folder, ws):
    program = """
        import os, signal, coldboot
        from support import processes
        ws = coldboot.open()
        processes.at_point(ws, "rows_written", lambda: os.kill(os.getpid(), signal.SIGSTOP))
        ws.vars["large"] = os.urandom(200_000)
    """
    sleeper = processes.start(folder, program)
    processes.wait_until_stopped(sleeper)
    assert ws.kv.put("a", 1) == 1
    sleeper.send_signal(signal.SIGCONT)
    sleeper.communicate()
    assert (sleeper.returncode, len(ws.vars["large"])) == (0, 200_000)
    assert_whole(ws, entries=2)


def test_first_starts_at_once_make_one_workspace(folder, server, point_at):
    point_at(server.url(database=server.new_database()))
    program = """
        import sys, coldboot, coldboot.workspace, coldboot.store.postgres.backend
        print(); input()
        coldboot.open().kv.put(sys.argv[1], 1)
    """
    starters = [processes.start(folder, program, name) for name in "abcd"]
    for starter in starters:
        starter.stdout.readline()
    for starter in starters:
        print(file=starter.stdin, flush=True)
    assert [(starter.communicate()[0], starter.returncode) for starter in starters] == [("", 0)] * 4
    with coldboot.open(create=False) as ws:
        assert [item.key for item in ws.kv.list()] == list("abcd")
        assert_whole(ws, entries=4)


def test_a_forked_child_and_its_parent_both_go_on(folder, ws):
    program = """
        import os, coldboot
        ws = coldboot.open(run="nightly")
        ws.kv.put("before", 1)
        if not os.fork():
            ws.kv.put("child", 1)
            ws.close()
            os._exit(0)
        assert os.wait()[1] == 0
        ws.kv.put("parent", 1)
        print(ws.runs.show().status)
    """
    assert processes.run(folder, program) == "working\n"
    assert [item.key for item in ws.kv.list()] == ["before", "child", "parent"]


def test_a_small_commit_in_a_run_waits_for_the_server_twice(ws, monkeypatch):
    from coldboot.store.postgres.connections import Connection

    ws.boot()
    ws.kv.put("a", 0)
    waits, receive = [], Connection._receive
    monkeypatch.setattr(Connection, "_receive", lambda link: waits.append(threading.get_ident()) or receive(link))
    ws.kv.put("a", 1)
    assert waits.count(threading.get_ident()) == 2
