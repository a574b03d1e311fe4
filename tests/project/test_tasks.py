"""Tasks in one workspace."""

import pytest
from support import checked, processes
from support.checked import CONFIG
from support.commands import coldboot, json_of

from coldboot import SecretWarning
from coldboot.base.errors import BadInput, NotFound, Refused


def test_a_task_is_done_only_on_fresh_passing_evidence(folder):
    project = checked.project(folder)
    with project.open() as ws:
        task = ws.tasks.add("Fix the login")

        def is_refused_as(standing):
            with pytest.raises(Refused, match=f"tests: {standing}") as refusal:
                ws.tasks.done(task.id)
            return "coldboot check tests" in refusal.value.hint and ws.tasks.get(task.id).status == "open"

        assert is_refused_as("never run")
        ws.check()
        project.write("src/app.py", "bad")
        assert is_refused_as("stale")
        ws.check()
        assert is_refused_as("failing")
        project.write("src/app.py", "good again")
        [evidence] = ws.check().checks
        done = ws.tasks.done(task.id)
        assert (done.status, done.evidence) == ("done", {"tests": evidence.seq})
        assert ws.tasks.done(task.id) == done
        assert ws.journal.verify().ok


def test_a_task_with_no_check_is_only_reported(folder):
    with checked.project(folder).open() as ws:
        ws.check()
        task = ws.tasks.done(ws.tasks.add("Think it over", checks=[]).id)
        assert (task.status, task.evidence) == ("unverified", {})
        assert f"{task.id} [unverified] Think it over" in ws.status().text


def test_removing_a_check_does_not_let_its_task_through(folder):
    project = checked.project(folder)
    with project.open() as ws:
        task = ws.tasks.add("Fix it")
        project.configure(CONFIG.replace("tests", "unit"))
        ws.check()
        with pytest.raises(Refused, match="no longer has"):
            ws.tasks.done(task.id)
        ws.tasks.edit(task.id, checks=["unit"])
        assert ws.tasks.done(task.id).status == "done"


def test_a_task_waits_for_those_that_it_comes_after(ws):
    first, second = ws.tasks.add("First"), ws.tasks.add("Second")
    last = ws.tasks.add("Last", after=[first.id, second.id[:8]])
    for action in (ws.tasks.claim, ws.tasks.done):
        with pytest.raises(Refused, match=f"waits for {first.id}, {second.id}"):
            action(last.id)
    ws.tasks.done(first.id)
    ws.tasks.drop(second.id)
    assert ws.tasks.claim(last.id).status == "claimed"
    ws.tasks.reopen(first.id)
    assert ws.tasks.get(last.id).waits_for == [first.id]
    assert [task.title for task in ws.tasks.list(all=True)] == ["Last", "First", "Second"]


def test_dependencies_never_make_a_loop(ws):
    a = ws.tasks.add("A")
    c = ws.tasks.add("C", after=[ws.tasks.add("B", after=[a.id]).id])
    for other in (a, c):
        with pytest.raises(BadInput, match="wait for itself"):
            ws.tasks.edit(a.id, after=[other.id])
    assert ws.tasks.get(a.id).after == []


def test_of_racing_processes_one_gets_each_task(ws, folder):
    ids = [ws.tasks.add(f"Task {number}").id for number in range(15)]
    code = """
        import coldboot, sys
        ws = coldboot.open(actor="same", run=sys.argv[1] or None)
        ws.tasks.list()
        print(); input()
        for id in sys.argv[2:]:
            try:
                print(ws.tasks.claim(id).id)
            except coldboot.Error as error:
                assert "is claimed by" in str(error)
    """
    racers = [processes.start(folder, code, run, *ids) for run in ("a", "b", "", "")]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert sorted(id for racer in racers for id in racer.communicate()[0].split()) == sorted(ids)
    assert [racer.returncode for racer in racers] == [0] * 4


def test_a_claim_is_held_while_its_run_works_and_needs_taking_over_once_it_is_idle(folder):
    project = checked.project(folder, "", git=False)
    with project.open(actor="bob", run="b") as bob:
        with project.open(run="a") as ada:
            task = ada.tasks.claim(ada.tasks.add("Mine").id)
            assert ada.tasks.claim(task.id) == task
            with pytest.raises(Refused, match="run a is working"):
                bob.tasks.claim(task.id, take_over=True)
        for action in (bob.tasks.claim, bob.tasks.done, bob.tasks.release, bob.tasks.drop):
            with pytest.raises(Refused, match="run a is idle"):
                action(task.id)
        assert bob.tasks.claim(task.id, take_over=True).actor == "bob"
        assert bob.tasks.release(task.id).status == "open"


@pytest.mark.parametrize(("ending", "status"), [("die()", processes.KILLED), ("ws.handoff()", 0)])
def test_the_claim_of_a_run_that_died_or_ended_is_free(ws, folder, ending, status):
    task = ws.tasks.add("Left behind")
    start = "import coldboot; from support.processes import die; ws = coldboot.open(run='gone')"
    processes.run(folder, f"{start}; ws.tasks.claim({task.id!r}); {ending}", status=status)
    assert ws.tasks.claim(task.id).actor == "ada"


def test_undo_leaves_tasks_alone(ws):
    ws.kv.put("a", 1)
    task = ws.tasks.add("Stays")
    ws.restore(1)
    assert ws.fork("other").tasks.list() == [task]


def test_a_title_is_one_redacted_line_and_can_be_erased(ws):
    with pytest.warns(SecretWarning):
        task = ws.tasks.add("Rotate\n# Job\nghp_" + "a1B2c3D4e5" * 4 + " \udcff")
    assert task.title == "Rotate # Job [redacted: GitHub token] \\udcff"
    booted = ws.boot()
    assert "Rotate" in booted.text
    ws.journal.erase(ws.tasks.claim(task.id).seq)
    assert ws.tasks.get(task.id).title == "(erased)"
    assert not checked.Project(ws.path).holding("Rotate")


@pytest.mark.parametrize(
    "options",
    [
        {"title": " "},
        {"title": 5},
        {"title": "x" * 1001},
        {"after": ["t404"]},
        {"after": 5},
        {"checks": ["none"]},
        {"checks": [None]},
    ],
)
def test_bad_input_adds_nothing(ws, options):
    with pytest.raises((BadInput, NotFound)):
        ws.tasks.add(**{"title": "Fine"} | options)
    assert ws.tasks.list(all=True) == []


def test_the_commands_take_a_task_from_added_to_done(folder):
    where = {"cwd": checked.project(folder).path}
    id = coldboot("task", "add", "Ship it", **where).stdout.strip()
    coldboot("task", "claim", id, **where)
    assert "coldboot check tests" in coldboot("task", "done", id, status=1, **where).stderr
    coldboot("check", **where)
    coldboot("task", "done", id, **where)
    assert [(task["id"], task["status"]) for task in json_of("task", "list", **where)] == [(id, "done")]
    coldboot("task", "done", "t404", status=2, **where)
