"""Habits, from the journal alone."""

import shutil

import pytest
from support import checked, processes
from support.checked import CONFIG
from support.commands import coldboot

from coldboot.base.errors import BadInput
from coldboot.project import stop, turns
from coldboot.workspace.internals import internals


def careful(project, name):
    with project.open(run=name) as ws:
        ws.boot()
        project.write("src/app.py", f"good {name}")
        ws.check()
        project.commit()
        ws.handoff("Done.")


def careless(project, name):
    with project.open(run=name) as ws:
        ws.kv.put("started", name)
        ws.boot()
        project.write(f"src/{name}.py", "")
        stop.judge(internals(ws).session)


def test_each_run_shows_what_the_journal_witnessed_and_no_more(folder):
    project = checked.project(folder)
    careless(project, "careless")
    careful(project, "careful")
    processes.run(
        project.path,
        "import coldboot, os; coldboot.open(run='killed').boot(); os.kill(os.getpid(), 9)",
        status=processes.KILLED,
    )
    with project.open(run="reader") as ws:
        ws.boot()
        shutil.rmtree(project.path / ".git")
        assert {run.id: list(run.habits.values()) for run in ws.habits().runs} == {
            "reader": [None, None, None, None, None],
            "killed": [None, None, None, False, None],
            "careful": [True, True, None, True, True],
            "careless": [False, False, None, False, False],
        }


@pytest.mark.parametrize("seen", [True, False])
def test_hooks_tell_of_orientation_and_of_memory(ws, seen):
    ws.boot()
    for kind, facts in ((turns.FIRST_CHANGE, {"oriented": seen}), (turns.STOP, {"consulted": seen})):
        with internals(ws).session.begin() as transaction:
            transaction.commit(kind, "", kind.facts(**facts))
    habits = ws.habits().runs[0].habits
    assert (habits["orient"], habits["recall"]) == (seen, seen)


def test_only_a_habit_that_the_project_values_can_drift(folder):
    project = checked.project(folder, CONFIG + '[habits]\nvalues = ["verify", "recall"]\nruns = 2')
    for name in "abc":
        careful(project, name)
    with project.open() as ws:
        assert not any(trend.drifting for trend in ws.habits().trends)
        careless(project, "d")
        trends = {trend.habit: trend for trend in ws.habits().trends}
        assert [name for name, trend in trends.items() if trend.drifting] == ["verify"]
        assert not ws.habits(runs=4).trends[0].valued
    shown = coldboot("habits", cwd=project.path).stdout
    assert "- verify (verified its own work): 1 of 2, and 2 of 2 before. DRIFTING" in shown


@pytest.mark.parametrize(
    ("table", "runs"), [('values = ["be nice"]', None), ("at_least = 80", None), ("", 0), ("", "5")]
)
def test_bad_settings_are_refused(folder, table, runs):
    with checked.project(folder, f"[habits]\n{table}", git=False).open() as ws, pytest.raises(BadInput):
        ws.habits(runs=runs)
