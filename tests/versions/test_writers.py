"""kv, and many writers on one workspace."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support import processes, thorough

import coldboot
from coldboot.base.system import lineage
from coldboot.store.model import Liveness
from coldboot.store.sqlite import leases


def test_compare_and_set(ws):
    first = ws.kv.put("a", {"cost": Decimal("1.10")}, if_version=0)
    for stale in (0, first + 1):
        with pytest.raises(coldboot.Conflict, match="at version 1, written by ada") as conflict:
            ws.kv.put("a", 2, if_version=stale)
        assert conflict.value.names == ["a"]
    assert (ws.kv.get("a").value, ws.kv.get("a").version, ws.kv.get("b")) == ({"cost": Decimal("1.10")}, first, None)
    second = ws.kv.put("a", None, if_version=first)
    with pytest.raises(coldboot.Conflict):
        ws.kv.delete("a", if_version=first)
    assert [ws.kv.delete("a", if_version=second), ws.kv.delete("a")] == [True, False]
    ws.kv.put("a", 3, if_version=0), ws.kv.put("ab", 4), ws.kv.put("b", 5)
    assert [(item.key, item.value) for item in ws.kv.list("a")] == [("a", 3), ("ab", 4)]


def test_a_version_is_never_used_again_after_an_undo(ws):
    first = ws.kv.put("a", 1)
    ws.kv.put("a", 2), ws.undo()
    with pytest.raises(coldboot.Conflict):
        ws.kv.put("a", 3, if_version=first)


@pytest.mark.parametrize(
    ("key", "value"),
    [("", 1), ("k" * 1025, 1), (None, 1), ("k", object()), ("k", {1}), ("k", "v" * (5 << 20))],
    ids=range(6),
)
def test_a_bad_key_or_value_is_refused(either, key, value):
    with pytest.raises(coldboot.Error):
        either.kv.put(key, value)
    assert either.journal.entries() == []
    assert either.exec("import coldboot; coldboot.current().kv.put('k', object())").error.hint


COUNTER = """
import sys, coldboot
ws = coldboot.open(runtime=sys.argv[2])
def through_kv():
    item = ws.kv.get("n")
    ws.kv.put("n", item.value + 1, if_version=item.version)
def through_cells():
    assert ws.exec("n += 1").ok
added = 0
while added < int(sys.argv[3]):
    try:
        globals()[sys.argv[1]]()
        added += 1
    except coldboot.Conflict:
        pass
"""


@pytest.mark.parametrize("way", ["through_kv", "through_cells"])
@pytest.mark.parametrize("each", thorough.beyond(1, [10, 200], "system"))
def test_eight_processes_that_add_to_one_counter_lose_no_addition(folder, ws, way, each):
    ws.kv.put("n", 0), ws.exec("n = 0")
    runtimes = ["worker"] * 2 + ["inline"] * 6
    adders = [processes.start(folder, COUNTER, way, runtime, each) for runtime in runtimes]
    assert [adder.communicate() and adder.returncode for adder in adders] == [0] * 8  # any other error would end one
    assert ws.kv.get("n").value + ws.vars["n"] == 8 * each
    assert (len(ws.journal.entries()), ws.journal.verify().ok) == (8 * each + 2, True)


def test_threads_share_one_workspace(either):
    def work(number):
        either.kv.put("last", number)
        either.vars[f"own{number}"] = number
        return either.exec(f"n += 1; print(own{number})").stdout

    either.exec("n = 0")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(30))) == [f"{number}\n" for number in range(30)]
    assert either.vars["n"] == 30


def overlapping(folder, runtime, *codes):
    """Run cells so that each has begun before any commits. Gives each one's result or error."""
    barrier = threading.Barrier(len(codes))

    def run(actor, code):
        with coldboot.open(folder, actor=actor, runtime=runtime) as ws:
            ws.provide("meet", lambda: barrier.wait(30))
            try:
                return ws.exec(f"{code}; meet(); print({actor!r})")
            except coldboot.Conflict as conflict:
                return conflict

    with ThreadPoolExecutor(len(codes)) as pool:
        return list(pool.map(run, ["ada", "bob"], codes))


def test_cells_on_different_variables_both_commit(folder, ws, runtime):
    ws.exec("class Box: pass\na, b, rate = Box(), Box(), 2")
    shared = "import os.path, random; random.random()"
    cells = overlapping(folder, runtime, f"{shared}; a.n = rate", f"{shared}; b.n = rate")
    assert [cell.stdout for cell in cells] == ["ada\n", "bob\n"]
    assert ws.exec("a.n, b.n").value == "(2, 2)"


@pytest.mark.parametrize(
    ("mine", "theirs", "names"),
    [
        ("y = x[0]", "x = [5]", ["x"]),
        ("x = 1", "x = 2", ["x"]),
        ("y = len('')", "len = 3", ["len"]),
        ("x.append(1)", "del x", ["x"]),
    ],
)
def test_a_stale_cell_gets_a_conflict_and_the_next_sees_the_winner(either, folder, mine, theirs, names):
    either.exec("x = [0]")
    with coldboot.open(folder, actor="bob") as other:
        either.provide("race", lambda: other.exec(theirs).ok)
        with pytest.raises(coldboot.Conflict, match="changed by bob in entry 2") as conflict:
            either.exec(f"{mine}; race()")
        assert conflict.value.names == names
        assert either.exec("globals().get('x'), 'y' in dir()").value == other.exec("globals().get('x'), False").value


def test_a_large_value_can_be_made_again_after_losing_a_conflict(ws, folder):
    code = "import random; x = random.Random(0).randbytes(900_000)"
    with coldboot.open(folder) as other:
        ws.provide("race", lambda: other.vars.update(x=1))
        with pytest.raises(coldboot.Conflict):
            ws.exec(f"{code}; race()")
        assert not list(folder.glob(".coldboot/state/packs/*"))
        assert ws.exec(code).ok
        assert len(other.vars["x"]) == 900_000


def test_joining_a_live_run_and_starting_a_new_one_fence_nobody(folder, ws):
    run = ws.boot().run
    processes.run(folder, "import coldboot; coldboot.open().kv.put('joined', 1)", env={"COLDBOOT_RUN": run})
    processes.run(folder, "import coldboot; ws = coldboot.open(); ws.boot(); ws.handoff()")
    assert ws.exec("n = 1").ok
    assert ws.journal.entries(kind="kv.put")[0].run == run
    assert ws.journal.entries(kind="run.resume") == []


def test_processes_that_join_a_dead_run_together_take_it_over_once(folder, ws):
    joiner = """
        import coldboot, sys
        ws = coldboot.open(run="r")
        for value in (1, 2):
            input(), ws.kv.put(sys.argv[1], value), print()
    """
    processes.run(folder, "import coldboot, os; ws = coldboot.open(run='r'); ws.boot(); os._exit(0)")
    joiners = [processes.start(folder, joiner, number) for number in range(4)]
    for each in joiners:
        print(file=each.stdin, flush=True)
    assert [each.stdout.readline() for each in joiners] == ["\n"] * 4
    assert [each.communicate("\n") and each.returncode for each in joiners] == [0] * 4
    assert len(ws.journal.entries(kind="run.resume")) == 1


def test_a_lease_is_renewed_while_its_process_runs_and_lapses_when_it_cannot(folder, ws, monkeypatch):
    program = """
        import coldboot.store.sqlite.leases
        coldboot.store.sqlite.leases.LEASE_SECONDS = 0.1
        ws = coldboot.open()
        ws.boot(), print(), input()
    """
    holder = processes.start(folder, program)
    holder.stdout.readline()
    [file] = folder.glob(".coldboot/state/holds/run.*")
    first_beat = file.read_bytes()
    processes.wait_until(lambda: file.read_bytes() != first_beat)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(lineage, "is_stopped", lambda pid: False)  # as on a system that does not say
    holder.send_signal(signal.SIGSTOP)
    processes.wait_until(lambda: list(ws._store._backend.leases.holders("run").values()) == [Liveness.LAPSED])
    processes.kill(holder)
