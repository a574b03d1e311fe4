"""Participants are told of each step of a cell, and a cell's entry says in typed facts how it ended."""

from dataclasses import replace

import pytest
from support import processes

import coldboot
from coldboot.runtime.host.cell_entries import CELL, CellOrigin, record_dead_cells
from coldboot.runtime.host.runtime import Runtime
from coldboot.store.session import Participant
from coldboot.workspace.internals import internals


class Listener(Participant):
    def __init__(self):
        self.heard = []

    def cell_begin(self, cell):
        self.heard.append("begin")

    def cell_prepare(self, cell):
        self.heard.append("prepare, with its process gone" if cell.process_ended else "prepare")

    def cell_commit(self, cell, seq):
        self.heard.append(seq)

    def cell_abort(self, cell):
        self.heard.append("abort")

    def cell_recover(self, seq):
        self.heard.append(f"recover {seq}")


@pytest.fixture
def listener(monkeypatch):
    """It takes part in the cells of every workspace that is opened later."""
    listener, init = Listener(), Runtime.__init__

    def with_listener(runtime, session, kind, wiring):
        init(runtime, session, kind, replace(wiring, participants=[*wiring.participants, listener]))

    monkeypatch.setattr(Runtime, "__init__", with_listener)
    return listener


def test_a_cell_and_a_recipe_end_in_a_commit_or_an_abort(listener, either):
    committed = either.exec("x = 1").seq
    either.exec("1 / 0")
    derived = either.derive("y", "x").seq
    assert listener.heard == [each for end in (committed, "abort", derived) for each in ("begin", "prepare", end)]


def test_a_cell_that_loses_a_conflict_is_aborted(listener, ws, folder):
    with coldboot.open(folder) as other:
        ws.provide("interfere", lambda: other.vars.update(x=2))
        with pytest.raises(coldboot.Conflict):
            ws.exec("x = 1; interfere()")
    assert listener.heard == ["begin", "prepare", "abort"]


def test_a_cell_that_takes_its_worker_down_is_aborted(listener, folder):
    with coldboot.open(folder, runtime="worker") as ws:
        ws.exec("import os; os._exit(1)")
    assert listener.heard == ["begin", "prepare, with its process gone", "abort"]


def test_a_participant_can_stop_a_cell_before_it_runs(listener, ws, folder):
    listener.cell_begin = lambda cell: 1 / 0
    with pytest.raises(ZeroDivisionError):
        ws.exec("open('ran', 'w')")
    assert not (folder / "ran").exists() and ws.journal.entries() == []


def test_a_cell_whose_host_died_is_recovered_once(ws, folder):
    processes.run(
        folder, "import coldboot; coldboot.open().exec('import os; os.kill(os.getpid(), 9)')", status=processes.KILLED
    )
    session, listener = internals(ws).session, Listener()
    session.participants = [listener]
    [seq] = record_dead_cells(session) + record_dead_cells(session)
    assert listener.heard == [f"recover {seq}"]


def test_a_failed_cells_entry_has_the_key_that_stopped_it_and_what_it_was_run_for(either):
    inner = internals(either)
    code = "import coldboot; coldboot.current().effects.once('pay:1', abs, args=(1,), approval=True)"
    cell = inner.runtime.exec(code, None, CellOrigin(job="j", step=2))
    facts = inner.store.entry(cell.seq, CELL).facts
    assert (facts.error, facts.blocked, facts.job, facts.step) == ("ApprovalNeeded", ["pay:1"], "j", 2)
    assert "blocked" not in either.journal.show(either.exec("1 / 0").seq).facts
