"""A cell whose process dies is journaled by the next boot."""

import shutil

import pytest
from support import processes

import coldboot
from coldboot.runtime.host import cell_entries
from coldboot.workspace.internals import internals

KILL = "import os\nnightly_export = 1\nos.kill(os.getpid(), 9)"


def cells(ws):
    cell_entries.record_dead_cells(internals(ws).session)
    return [ws.journal.show(each.seq) for each in ws.journal.entries() if each.kind == "cell"]


@pytest.mark.on_each_store
@pytest.mark.parametrize(
    ("runtime", "code", "status"),
    [
        ("inline", KILL, processes.KILLED),
        ("inline", "import ctypes\nnightly_export = ctypes.string_at(0)", -11),
        ("worker", "import os\nnightly_export = 1\nos.kill(os.getppid(), 9); os.pause()", processes.KILLED),
    ],
    ids=["kill", "segfault", "a worker's host"],
)
def test_boot_names_the_cell_in_which_a_run_died(folder, runtime, code, status):
    opened = f"import coldboot; ws = coldboot.open(actor='ada', runtime={runtime!r}); ws.boot('work')"
    processes.run(folder, f"{opened}; ws.exec('a_long_earlier_cell = 1; ' * 9); ws.exec({code!r})", status=status)
    with coldboot.open(folder, actor="bo") as ws:
        assert "nightly_export" in ws.boot().text
        _, died = cells(ws)
        assert (died.parts["code"], died.facts["error"], died.entry.actor) == (code, "ProcessDied", "ada")
        assert ws.journal.verify().ok and ws.replay(died.entry.run, confirm=True).ok


@pytest.mark.parametrize("store_kind", ["postgres"], indirect=True)
def test_a_long_cell_on_a_server_is_named_even_if_its_machines_disk_has_gone(folder):
    cell = "nightly_export = 1\nwait()\nimport os; os.kill(os.getpid(), 9)"
    program = f"""
import coldboot
from coldboot.runtime.host import cell_entries
from coldboot.store.claims import Leases
from coldboot.workspace.internals import internals
from support import processes
cell_entries.LONG_SECONDS = 0.01
ws = coldboot.open()
ws.provide("wait", lambda: processes.wait_until(Leases(internals(ws).store, "cell").holders))
ws.exec({cell!r})
"""
    processes.run(folder, program, status=processes.KILLED)
    shutil.rmtree(folder / ".coldboot/state/running")
    with coldboot.open(folder) as ws:
        assert [each.parts["code"] for each in cells(ws)] == [cell] == [each.parts["code"] for each in cells(ws)]


@pytest.mark.parametrize(("point", "error"), [("begin", "ProcessDied"), ("committed", None)])
def test_a_cell_is_journaled_once_wherever_its_process_dies(folder, point, error):
    code = f"import coldboot; from support import processes; ws = coldboot.open(); processes.at_point(ws, {point!r})"
    processes.run(folder, f"{code}; ws.exec('x = 1')", status=processes.KILLED)
    with coldboot.open(folder) as ws:
        assert [each.facts["error"] for each in cells(ws)] == [error] == [each.facts["error"] for each in cells(ws)]


def test_a_cell_that_is_running_or_has_ended_is_not_taken_for_dead(ws, folder):
    processes.run(
        folder, "import coldboot, os; coldboot.open().exec('x = 1'); os.kill(os.getpid(), 9)", status=processes.KILLED
    )
    with coldboot.open(folder) as other:
        ws.provide("count", lambda: len(cells(other)))
        assert ws.exec("count()").value == "1"


def test_the_note_of_a_running_cell_holds_no_secret(folder):
    token = "ghp_" + "aB3dE5fG7h" * 3 + "J9kL1m"
    cell = f"key = {token!r}\n{KILL}"
    processes.run(folder, f"import coldboot; coldboot.open().exec({cell!r})", status=processes.KILLED)
    assert not any(token.encode() in each.read_bytes() for each in folder.rglob("*") if each.is_file())
