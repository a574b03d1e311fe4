"""Tenants are kept apart, cost little, and can be erased without freeing their effects' keys."""

import json
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support import postgres, processes
from support.commands import COMMAND

import coldboot
from coldboot.store.model import Liveness

pytestmark = pytest.mark.on_each_store
MARKER = "zq7marker4471"


def command(*words, status=0):
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def ask(ws, key, cents=5):
    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once(key, pay, (cents,), approval=True)


def pay(cents):
    return {"paid": cents}


def doubt(ws, key):
    with pytest.raises(ZeroDivisionError):
        ws.effects.once(key, lambda: 1 / 0)


def traces(folder, store_kind):
    found = [
        each
        for each in folder.rglob("*")
        if MARKER in each.name or (each.is_file() and MARKER.encode() in each.read_bytes())
    ]
    return found + (postgres.rows_with(postgres.shared(), MARKER) if store_kind == "postgres" else [])


def test_names_stay_text_and_never_meet(ws, folder):
    names = [
        "ada",
        "Ada",
        "ada ",
        "../x",
        "/etc",
        "a'; DROP TABLE x;--",
        '"',
        "\u00e9",
        "e\u0301",
        "a\nb",
        "\0",
        " ",
        "y" * 200,
    ]
    for name in names:
        with ws.tenants.open(name) as tenant:
            tenant.kv.put("who", name)
    assert ws.tenants.list() == sorted(names) and ws.kv.get("who") is None
    assert [ws.tenants.open(name).kv.get("who").value for name in names] == names
    assert [each.name for each in folder.iterdir()] == [".coldboot"]


@pytest.mark.parametrize("name", ["", None, 7, "\u00e9" * 101, "\ud800"])
def test_a_name_that_cannot_be_one_is_refused(ws, name):
    with pytest.raises(coldboot.BadInput, match="tenant's name"):
        ws.tenants.open(name)
    assert ws.tenants.list() == []


def test_a_tenant_has_its_own_state_notes_and_keys_and_outlives_the_projects_handle(folder):
    with coldboot.open(folder) as ws:
        ws.notes.add("The project's own note.")
        ada, bob = ws.tenants.open("ada"), ws.tenants.open("bob")
    ada.notes.add("Ada's gate code."), ada.exec("x = 1")
    assert [each.effects.once("refund:1", lambda: each.tenant) for each in (ada, bob)] == ["ada", "bob"]  # noqa: B023
    assert bob.notes.list() == [] and "x" not in bob.vars and "Ada" not in bob.boot("gate code").text
    assert ada.journal.verify().ok and ada.status().problems == []
    with pytest.raises(coldboot.NotFound, match="no tenant"):
        coldboot.open(folder, tenant="eve", create=False)


def test_nothing_of_a_tenant_enters_git_or_is_sealed_or_recorded_unasked(ws, folder):
    subprocess.run(["git", "init", "-q"], check=True)
    ws.init(), ws.seals.seal()
    before = set((folder / ".coldboot/history").rglob("*"))
    with ws.tenants.open("private") as tenant:
        tenant.boot("private"), tenant.notes.add("private"), tenant.effects.once("private", int)
        assert not tenant.exec("open('left.txt', 'w').close(); 1 / 0").files and (folder / "left.txt").exists()
        assert "Only a person" in tenant.exec("open('.coldboot/soul.md', 'w')").error.message
        tenant.handoff("private")
        assert tenant.seals.state().level == "chained" and tenant.seals.seal().level == "signed"
        assert coldboot.verify_receipt(tenant.seals.receipt("private", kind="effect").text).name == "private"
        for refused in (tenant.files.save, tenant.init, tenant.destroy, lambda: tenant.tenants):
            with pytest.raises(coldboot.Refused):
                refused()
    assert set((folder / ".coldboot/history").rglob("*")) == before


def test_concurrent_cells_of_two_tenants_share_neither_environment_nor_folder(ws, folder):
    code = """import os, time, pathlib
os.environ["WHO"] = {0!r}; os.mkdir({0!r}); os.chdir({0!r})
while not pathlib.Path("../ada").exists() or not pathlib.Path("../bob").exists(): time.sleep(0.01)
time.sleep(0.2); os.environ["WHO"], os.path.basename(os.getcwd())"""
    with ThreadPoolExecutor() as pool:
        seen = list(
            pool.map(lambda name: ws.tenants.open(name).exec(code.format(name), timeout=60).value, ["ada", "bob"])
        )
    assert seen == ["('ada', 'ada')", "('bob', 'bob')"] and "WHO" not in os.environ


def test_many_open_tenants_hold_few_files_threads_and_workers(ws):
    def held():
        return len(os.listdir("/proc/self/fd"))

    before, tenants = held(), [ws.tenants.open(f"customer {number}") for number in range(80)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: each.effects.once("hello", int), tenants))
    assert [each.exec("n = 1").ok for each in tenants[:12]] == [True] * 12
    assert sum(each._runtime._engine is not None for each in tenants) == 8 and held() - before < 170
    assert tenants[0].exec("n + 1").value == "2" and all(each.effects.list()[0].status == "done" for each in tenants)


def test_one_query_lists_what_waits_in_all_of_them(ws):
    ada, bob, eve = map(ws.tenants.open, ["ada", "bob", "eve"])
    ask(ada, "refund:1"), doubt(bob, "refund:1"), eve.effects.once("refund:1", int), ask(ws, "own")
    found = [(each.tenant, each.key, each.status, each.arguments) for each in ws.tenants.waiting()]
    assert found == [("bob", "refund:1", "unknown", {}), ("ada", "refund:1", "waiting", {"cents": 5})]
    assert [each["tenant"] for each in json.loads(command("tenants", "waiting", "--json"))] == ["bob", "ada"]
    command("--tenant", "ada", "effects", "deny", "refund:1"), bob.effects.resolve("refund:1", done=True)
    assert ws.tenants.waiting() == [] and ws.tenants._known.with_open("effect") == []


def test_a_caller_that_was_killed_shows_as_a_doubt_and_holds_up_the_erasure(ws):
    code = "import coldboot, os; coldboot.open(tenant='ada').effects.once('refund:1', lambda: os.kill(os.getpid(), 9))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == processes.KILLED
    assert [(each.tenant, each.status) for each in ws.tenants.waiting()] == [("ada", "unknown")]
    with pytest.raises(coldboot.Refused, match="in doubt"):
        ws.tenants.erase("ada")
    ws.tenants.open("ada").effects.resolve("refund:1", done=True)
    ws.tenants.erase("ada")


def test_an_erasure_is_refused_during_a_call(ws):
    def during():
        with pytest.raises(coldboot.Refused, match="being sent"):
            ws.tenants.erase("ada")
        return "sent"

    assert ws.tenants.open("ada").effects.once("refund:1", during) == "sent"


def test_an_erased_tenant_leaves_no_trace_and_its_keys_still_block(ws, folder, store_kind):
    paid, name = [], f"{MARKER}@example.com"
    old, other = ws.tenants.open(name), ws.tenants.open("bob")
    old.boot(MARKER), old.notes.add(MARKER), old.exec(f"x = {MARKER!r} * 9000"), old.context(budget=500).add(MARKER)
    old.effects.once(f"refund:{MARKER}", paid.append, (1,)), old.effects.once("pay:812.0", paid.append, (812.0,))
    old.jobs.add(id=MARKER, command=["echo", MARKER]), ask(old, f"ask:{MARKER}"), other.kv.put("kept", 1)
    assert traces(folder, store_kind)
    ws.tenants.erase(name)

    assert traces(folder, store_kind) == [] and ws.tenants.list() == ["bob"] and ws.tenants.waiting() == []
    for write in (
        lambda: old.kv.put("k", MARKER),
        lambda: old.effects.once("new", paid.append, (2,)),
        lambda: old.exec("1"),
    ):
        with pytest.raises(coldboot.StoreError):
            write()
    old.close()
    assert traces(folder, store_kind) == [] and other.kv.get("kept").value == 1
    for _ in range(2):
        new = ws.tenants.open(name)
        assert isinstance(new.effects.once(f"refund:{MARKER}", paid.append, (1,)), coldboot.ResultNotStored)
        assert isinstance(new.effects.once("pay:812", paid.append, (812,)), coldboot.ResultNotStored)
        assert new.notes.list() == [] and paid == [1, 812.0]
        ws.tenants.erase(name)
    other.effects.once(f"refund:{MARKER}", paid.append, (3,))
    assert paid[-1] == 3 and ws.tenants._known._store.head() > 0
    ws.tenants.erase("bob")  # other tests search the same server


@pytest.mark.parametrize("point", ["tenant_keys_kept", "tenant_dropped"])
def test_an_erasure_that_is_killed_is_finished_by_the_next_opening(ws, folder, store_kind, point):
    with ws.tenants.open("ada") as ada:
        ada.effects.once("refund:1", str, (MARKER,))
    code = f"""import coldboot, os
tenants = coldboot.open().tenants
tenants._known._store._backend.probe = lambda point: point == {point!r} and os.kill(os.getpid(), 9)
tenants.erase("ada")"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == processes.KILLED
    assert isinstance(ws.tenants.open("ada").effects.once("refund:1", str, ("again",)), coldboot.ResultNotStored)
    assert traces(folder, store_kind) == []


def test_effects_that_race_with_erasures_are_each_sent_once(ws):
    paid, over = [], threading.Event()

    def refund():
        while not over.is_set():
            with suppress(coldboot.Error), ws.tenants.open("ada") as ada:
                for number in range(max(len(paid) - 3, 0), len(paid) + 1):
                    ada.effects.once(f"refund:{number}", paid.append, (number,))
            time.sleep(0.01)

    with ThreadPoolExecutor() as pool:
        racers, erased = [pool.submit(refund) for _ in range(2)], 0
        try:
            while erased < 8 and not any(each.done() for each in racers):
                with suppress(coldboot.Refused, coldboot.NotFound):
                    time.sleep(0.03), ws.tenants.erase("ada")
                    erased += 1
        finally:
            over.set()
    assert [each.result() for each in racers] == [None, None] and paid == sorted(set(paid)) != []


@pytest.mark.on_files
def test_a_tenant_whose_store_was_lost_sends_nothing_until_a_person_accepts(folder):
    with coldboot.open(folder, tenant="ada") as ada:
        ada.effects.once("refund:1", int)
    subprocess.run(["rm", "-rf", folder / ".coldboot/state"], check=True)
    with coldboot.open(folder, tenant="ada") as ada:
        with pytest.raises(coldboot.EffectUnknown, match="lost the record of 1 effect"):
            ada.effects.once("refund:1", int)
        ada.effects.accept()
        assert isinstance(ada.effects.once("refund:1", int), coldboot.ResultNotStored)


def test_a_tenant_is_exported_and_imported_alone(ws, folder):
    with ws.tenants.open("ada") as ada:
        ada.notes.add("Likes tea."), ask(ada, "refund:1")
    command("--tenant", "ada", "export", "ada.coldboot"), command("--tenant", "copy", "import", "ada.coldboot")
    assert "already has" in command("--tenant", "ada", "import", "ada.coldboot", status=1)
    assert [each.text for each in ws.tenants.open("copy").notes.list()] == ["Likes tea."] and ws.notes.list() == []
    assert {each.tenant for each in ws.tenants.waiting()} == {"ada", "copy"}
    ws.export("home.coldboot")
    with warnings.catch_warnings(action="ignore"):
        coldboot.import_("home.coldboot", replace=True)
    assert coldboot.open().tenants.list() == ["ada", "copy"]


def test_the_command_line_never_makes_a_tenant_by_a_slip_or_acts_on_the_project_in_its_name(ws):
    assert "no tenant 'adda'" in command("--tenant", "adda", "once", "refund:1", "--", "true", status=2)
    assert "no --tenant" in command("--tenant", "ada", "destroy", "--yes", status=2)
    command("--tenant", "ada", "kv", "put", "plan", "1")
    assert command("tenants", "list") == "ada\n" and "--yes" in command("tenants", "erase", "ada", status=1)
    assert not ws.guards.check("coldboot --tenant ada effects approve x").allowed
    assert not ws.guards.check("coldboot tenants erase ada --yes").allowed


def test_destroying_the_project_takes_its_tenants_along(ws, folder, store_kind):
    with ws.tenants.open(MARKER) as tenant:
        tenant.effects.once("refund:1", str, (MARKER,))
    ws.destroy()
    assert traces(folder, store_kind) == [] and coldboot.open(folder).tenants.list() == []


JOB = """
def refund(ws, cents):
    return [ws.tenant, ws.effects.once("refund", str, (cents,), approval=True)]
"""


def test_the_projects_queue_runs_a_tenants_jobs_in_that_tenant(ws, folder):
    (folder / "billing.py").write_text(JOB)
    ada, bob = ws.tenants.open("ada"), ws.tenants.open("bob")
    ada.jobs.add(id="j", function="billing:refund", kwargs={"cents": 5})
    bob.jobs.add(id="j", command=[*COMMAND, "kv", "put", "ran", "true"])
    command("routine", "run", "--due", status=1)
    assert (ada.jobs.get("j").status, bob.kv.get("ran").value, ws.kv.get("ran")) == ("parked", True, None)
    ada.effects.approve("refund"), command("routine", "run", "--due")
    assert ada.jobs.get("j").result == ["ada", "5"] and ws.tenants._known.with_open("queue.job") == []


@pytest.mark.system
def test_a_worker_serves_tenants_and_another_takes_over_from_it(ws, folder):
    def until(test):
        deadline = time.monotonic() + 120
        while not test():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    (folder / "billing.py").write_text(JOB)
    ada, bob = ws.tenants.open("ada"), ws.tenants.open("bob")
    ada.jobs.add(id="j", function="billing:refund", kwargs={"cents": 5})
    bob.jobs.add(id="j", command=["sh", "-c", "test -e began || { touch began; sleep 600; }"])
    for is_first in (True, False):
        with subprocess.Popen([*COMMAND, "worker", "--concurrency", "2"]) as worker:
            try:
                if is_first:
                    until(lambda: ada.jobs.get("j").status == "parked" and (folder / "began").exists())
                    assert [each.status for each in ada.status().fleet.workers] == [Liveness.ALIVE.value]
                else:
                    ada.effects.approve("refund")
                    until(lambda: ada.jobs.get("j").status == bob.jobs.get("j").status == "done")
            finally:
                worker.kill()
    assert (ada.jobs.get("j").result, bob.jobs.get("j").attempts) == (["ada", "5"], 2)


def test_a_window_can_be_cleared_or_deleted(ws):
    window = ws.context("chat", budget=500)
    window.add("Be brief.", kind="system"), window.add("My gate code is 4471.")
    window.clear()
    assert (window.items(stored=True), window.budget, "4471" in window.render("gate code?").text) == ([], 500, False)
    window.delete()
    assert ws.windows() == []
