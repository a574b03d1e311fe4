"""Participants are told of each step of a cell, an effect and history."""

import pytest
from support import processes

import coldboot
from coldboot.store.session import Participant
from coldboot.workspace.facade import on_branch
from coldboot.workspace.internals import internals

STEPS = [name for name in vars(Participant) if not name.startswith("_")]


class Listener(Participant):
    def __init__(self):
        self.steps = []

    def __getattribute__(self, name):
        if name in STEPS:
            self.steps.append(name)
        return super().__getattribute__(name)

    def heard(self, *prefixes):
        steps, self.steps = self.steps, []
        return [step for step in steps if step.startswith(prefixes)]


@pytest.fixture
def listener():
    return Listener()


@pytest.fixture
def joined(ws, listener):
    internals(ws).session.participants = [listener]
    with on_branch(ws, "main") as other:
        yield other


def test_a_cell_ends_in_a_commit_or_an_abort(joined, listener):
    joined.exec("x = 1")
    assert listener.heard("cell") == ["cell_begin", "cell_prepare", "cell_commit"]
    joined.exec("x = 2; 1 / 0")
    assert listener.heard("cell") == ["cell_begin", "cell_prepare", "cell_abort"]


def test_a_cell_whose_process_died_is_recovered_at_the_next_boot(joined, listener, folder):
    processes.run(
        folder, "import coldboot; coldboot.open().exec('import os; os.kill(os.getpid(), 9)')", status=processes.KILLED
    )
    joined.boot()
    assert listener.heard("cell") == ["cell_recover"]


def test_an_effect_is_prepared_before_its_call_and_a_replay_is_not(joined, listener):
    assert joined.effects.once("k", lambda: listener.heard("effect")) == ["effect_begin", "effect_prepare"]
    assert listener.heard("effect") == ["effect_commit"]
    joined.effects.once("k", pytest.fail)
    assert listener.heard("effect") == ["effect_begin"]


def test_a_participant_that_objects_stops_the_call_and_leaves_the_key_free(ws, listener):
    class Objector(Participant):
        def effect_prepare(self, key):
            raise coldboot.Refused("No.", hint="Do not.")

    session = internals(ws).session
    session.participants = [listener, Objector()]
    with pytest.raises(coldboot.Refused):
        ws.effects.once("k", pytest.fail)
    assert listener.heard("effect") == ["effect_begin", "effect_prepare", "effect_abort"]

    session.participants = []
    assert ws.effects.once("k", lambda: "sent") == "sent"


def test_history_is_refreshed_before_a_read_and_each_commit_is_told(joined, listener):
    joined.notes.add("A note.")
    assert "after_commit" in listener.heard("after")
    joined.notes.list()
    assert listener.heard("before", "after") == ["before_read"]
    joined.handoff("Done.")
    assert listener.heard("after", "write")[-1] == "write_back"


def test_a_failed_cell_names_the_effects_that_held_it_back(either):
    cell = either.exec("import coldboot; coldboot.current().effects.once('pay:1', int, approval=True)")
    assert (cell.error.type, either.journal.show(cell.seq).facts["blocked"]) == ("ApprovalNeeded", ["pay:1"])
