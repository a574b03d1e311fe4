"""The thirteen ways in which a payment goes wrong, with real processes and a receiver that keeps its own ledger."""

import asyncio
import signal
import socket
import threading
import time

import pytest
from support import processes, storms
from support.receiver import Bank, Client

import coldboot

pytestmark = pytest.mark.on_each_store

KEY = "refund:812"
PAYER = """
import os, signal, sys, coldboot
from support import processes
from support.receiver import Client
bank, ws = Client(sys.argv[1]), coldboot.open(run=os.environ.get("RUN"))
def pay(key="refund:812", request_id="first"):
    return ws.effects.once(key, bank.pay, (key, 4000, request_id), ignore=["request_id"])
def pause():
    os.kill(os.getpid(), signal.SIGSTOP)
def attempt(action):
    try:
        print(action())
    except coldboot.Error as error:
        print(type(error).__name__)
"""


def pay(ws, client, cents=4000, request_id="second", **options):
    return ws.effects.once(KEY, client.pay, (KEY, cents, request_id), ignore=["request_id"], **options)


def killed_at(folder, bank, point, skip=0):
    processes.run(
        folder, f"{PAYER}processes.at_point(ws, {point!r}, skip={skip}); pay()", bank.port, status=processes.KILLED
    )


def status(ws):
    return {effect.key: effect.status for effect in ws.effects.list()}.get(KEY)


def test_1_killed_before_the_intent_commits_nothing_was_sent(folder, ws, bank, client):
    killed_at(folder, bank, "rows_written")
    assert (bank.keys(), status(ws)) == ([], None)
    pay(ws, client)
    assert bank.keys() == [KEY]


@pytest.mark.on_files
def test_1_with_no_room_for_the_intent_nothing_is_sent(folder, ws, bank, client):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, -1)); attempt(pay)"
    assert processes.run(folder, PAYER + full, bank.port) == "StoreError\n"
    assert bank.keys() == []
    pay(ws, client)
    assert bank.keys() == [KEY]


def test_2_killed_before_dispatch_a_lookup_finds_nothing_and_it_is_sent_once(folder, ws, bank, client):
    killed_at(folder, bank, "intent_committed")
    with pytest.raises(coldboot.EffectUnknown):
        pay(ws, client)
    assert (bank.keys(), status(ws)) == ([], "unknown")
    assert pay(ws, client, lookup=client.find) == pay(ws, client)
    assert bank.keys() == [KEY]


@pytest.mark.parametrize(("point", "skip"), [("effect_returned", 0), ("rows_written", 1)])
def test_3_killed_after_the_receiver_acted_a_lookup_finds_it(folder, ws, bank, client, point, skip):
    killed_at(folder, bank, point, skip)
    with pytest.raises(coldboot.EffectUnknown) as doubt:
        pay(ws, client)
    assert (doubt.value.key, "effects resolve refund:812" in doubt.value.hint) == (KEY, True)
    assert pay(ws, client, lookup=client.find)["request_id"] == "first"
    assert (bank.keys(), status(ws)) == ([KEY], "done")


def test_4_killed_after_the_outcome_commits_the_result_is_replayed_and_marked(folder, ws, bank, client):
    killed_at(folder, bank, "committed", skip=1)
    ws.provide("pay", lambda: pay(ws, client))
    cell = ws.exec("pay()['receipt']")
    assert (cell.value, [(each.key, each.replayed) for each in cell.effects]) == ("1", [(KEY, True)])
    assert bank.keys() == [KEY]


def test_5_a_receiver_that_dedupes_gets_the_same_request_again_within_its_retention(folder, ws, bank, client):
    bank.dedupes = True
    killed_at(folder, bank, "effect_returned")
    with pytest.raises(coldboot.EffectUnknown):
        pay(ws, client, dedupe_for=0.001)
    assert pay(ws, client, dedupe_for=3600)["receipt"] == 1
    assert [request["request_id"] for request in bank.requests] == ["first", "first"]
    assert bank.keys() == [KEY]


def test_6_a_restored_model_with_a_new_request_id_gets_the_stored_result(folder, ws, bank, client):
    processes.run(
        folder, f"{PAYER}ws.exec('step = 1'); pay(); ws.restore(0); processes.die()", bank.port, status=processes.KILLED
    )
    assert pay(ws, client, request_id="invented")["request_id"] == "first"
    assert bank.keys() == [KEY]


def test_7_another_amount_is_refused_naming_both_values(folder, ws, bank, client):
    processes.run(folder, f"{PAYER}pay()", bank.port)
    with pytest.raises(coldboot.EffectMismatch, match="cents was 4000, now 4500") as mismatch:
        pay(ws, client, cents=4500)
    assert (mismatch.value.fields, len(bank.requests)) == (["cents"], 1)


def test_8_of_many_callers_one_dispatches_and_its_death_is_noticed_at_once(folder, ws, bank, client):
    reply = threading.Event()
    bank.before_reply = reply.wait
    callers = [processes.start(folder, f"{PAYER}print(); input(); attempt(pay)", bank.port) for _ in range(4)]
    for caller in callers:
        caller.stdout.readline()
    for caller in callers:
        print(file=caller.stdin, flush=True)
    processes.wait_until(lambda: bank.keys() and sum(caller.poll() is None for caller in callers) == 1)
    assert status(ws) == "pending"
    with pytest.raises(coldboot.EffectPending):
        pay(ws, client, lookup=pytest.fail)
    assert sorted(map(processes.kill, callers)) == ["", *["EffectPending\n"] * 3]
    assert (status(ws), bank.keys()) == ("unknown", [KEY])
    reply.set()


def test_9_a_paused_writer_that_was_taken_over_writes_nothing_and_starts_nothing(folder, bank):
    tries = "lambda: ws.exec('n = -1'), lambda: ws.kv.put('k', 1), pay, ws.handoff, ws.undo, ws.boot"
    program = f"{PAYER}ws.exec('n = 1'); pause()\nfor action in {tries}: attempt(action)"
    old = processes.start(folder, program, bank.port, env={"RUN": "nightly"})
    processes.wait_until_stopped(old)
    with coldboot.open(folder, run="nightly") as ws:
        head = ws.exec("m = 2").seq
        old.send_signal(signal.SIGCONT)
        assert old.communicate()[0].split() == ["Conflict"] * 6
        assert (ws.journal.entries(since=head), ws.vars["n"], bank.keys()) == ([], 1, [])


def test_9_what_it_had_in_flight_is_in_doubt_and_an_empty_lookup_does_not_free_it(folder, bank, client):
    program = f"{PAYER}processes.at_point(ws, 'intent_committed', pause); attempt(pay)"
    old = processes.start(folder, program, bank.port, env={"RUN": "nightly"})
    processes.wait_until_stopped(old)
    with coldboot.open(folder, run="nightly") as ws:
        assert KEY in ws.boot().text
        with pytest.raises(coldboot.EffectUnknown, match="proves nothing yet"):
            pay(ws, client, lookup=client.find)
        with pytest.raises(coldboot.Error, match="may yet send"):
            ws.effects.resolve(KEY, done=False)
        old.send_signal(signal.SIGCONT)
        assert (old.communicate()[0], status(ws)) == ("Conflict\n", "unknown")
        assert pay(ws, client, lookup=client.find)["request_id"] == "first"
    assert bank.keys() == [KEY]


def test_9_with_no_takeover_a_paused_writer_carries_on(folder, ws, bank):
    program = f"{PAYER}processes.at_point(ws, 'intent_committed', pause); pay(); print(ws.exec('n = 1').ok)"
    sleeper = processes.start(folder, program, bank.port, env={"RUN": "laptop"})
    processes.wait_until_stopped(sleeper)
    assert "died" not in ws.boot().text
    sleeper.send_signal(signal.SIGCONT)
    assert (sleeper.communicate()[0], status(ws), bank.keys()) == ("True\n", "done", [KEY])


def test_10_rewinding_or_branching_revives_neither_the_payment_nor_its_approval(folder, ws, bank, client):
    before = ws.exec("import coldboot").seq
    ws.provide("pay", lambda: pay(ws, client, approval=True))
    assert ws.exec("receipt = pay()").error.type == "ApprovalNeeded"
    processes.run(folder, f"import coldboot; coldboot.open(actor='boss').effects.approve({KEY!r})")
    ws.exec("receipt = pay()")
    assert (
        [effect.key for effect in ws.undo().effects] == [effect.key for effect in ws.restore(before).effects] == [KEY]
    )
    with ws.fork("earlier", at=before) as earlier:
        for each in (ws, earlier):
            assert pay(each, client, approval=True)["receipt"] == 1
            assert [(effect.status, effect.approved_by) for effect in each.effects.list()] == [("done", "boss")]
    assert bank.keys() == [KEY]


def test_11_a_refused_connection_is_surely_not_done_and_may_be_tried_again(ws):
    with socket.socket() as reserved:  # bound and not listening, so that the port is ours and refuses
        reserved.bind(("127.0.0.1", 0))
        client = Client(reserved.getsockname()[1])
        with pytest.raises(coldboot.NotDone):
            pay(ws, client)
    assert status(ws) == "failed"
    with Bank(port=client.port) as bank:
        pay(ws, client)
        assert bank.keys() == [KEY]


@pytest.mark.parametrize("fault", ["timeout", "500", "cancelled"])
def test_12_a_call_that_ends_badly_is_in_doubt_and_is_not_retried(ws, bank, client, fault):
    async def cancelled():
        async def slowly(key, cents, request_id):
            client.pay(key, cents)
            await asyncio.sleep(600)

        await asyncio.wait_for(ws.effects.once(KEY, slowly, (KEY, 4000, "")), 0.2)

    bank.status = 500 if fault == "500" else 200
    bank.before_reply = lambda: time.sleep(1 if fault == "timeout" else 0)
    with pytest.raises(OSError):
        asyncio.run(cancelled()) if fault == "cancelled" else pay(ws, Client(bank.port, timeout=0.3))
    with pytest.raises(coldboot.EffectUnknown):
        pay(ws, client)
    assert (status(ws), bank.keys()) == ("unknown", [KEY])


def test_13_a_result_with_no_stored_form_is_still_done(ws, bank, client):
    lock = threading.Lock()
    with pytest.warns(coldboot.LedgerWarning, match="result was not stored"):
        assert ws.effects.once(KEY, lambda: client.pay(KEY, 1) and lock) is lock
    again = ws.effects.once(KEY, pytest.fail)
    assert (type(again), "lock" in again.note) == (coldboot.ResultNotStored, True)
    assert (status(ws), bank.keys()) == ("done", [KEY])


@pytest.mark.parametrize("payer", ["lookup", "no lookup"])
def test_random_kills_never_pay_twice(folder, ws, payer):
    result = storms.kill_payer(folder, payer, total=100, kills=15, seed=2)
    doubts = {effect.key for effect in ws.effects.list(status="unknown")}
    assert (result.kills, result.duplicates) == (15, 0)
    assert result.missing <= doubts
    assert bool(doubts) == (payer == "no lookup")
    assert len(ws.effects.list(status="done")) + len(doubts) == 100


def test_the_same_kills_do_catch_a_plain_retry_loop(folder):
    assert storms.kill_payer(folder, "retry loop", total=100, kills=15, seed=2).duplicates > 0
