"""The status, by itself and at boot."""

import pytest
from support import checked, processes
from support.checked import CONFIG
from support.commands import coldboot, json_of

from coldboot.clients import heartbeat
from coldboot.guards import precommit

WORK = """
    import coldboot, pathlib
    from support.processes import die
    ws = coldboot.open(actor="bob", run="lost")
    ws.boot()
    ws.tasks.claim(ws.tasks.add("Fix the login").id)
    pathlib.Path("src/login.py").write_text("half")
"""


def test_it_shows_changes_and_each_way_that_a_check_can_stand(folder):
    more = "".join(
        f"[checks.{name}]\nrun = '{run}'\npaths = ['*.md']\n" for name, run in [("a", ":"), ("b", "false"), ("c", ":")]
    )
    project = checked.project(folder, CONFIG + more)
    with project.open() as ws:
        for name in ("tests", "a", "b"):
            ws.check(name)
    project.write("src/\x1b[2J.py", "")
    found = json_of("status", cwd=project.path)
    assert [check["status"] for check in found["checks"]] == ["stale", "passing", "failing", "never run"]
    assert (found["git_branch"], found["commit"]) == ("main", project.git("rev-parse", "HEAD"))
    assert found["changes"] == ["src/\x1b[2J.py"]
    assert "1 file uncommitted: src/\\x1b[2J.py." in coldboot("status", cwd=project.path).stdout


def test_it_names_effects_in_doubt_and_dead_runs_and_writes_nothing(folder):
    project = checked.project(folder)
    processes.run(project.path, WORK + "    ws.effects.once('pay:1', die)", status=processes.KILLED)
    with project.open() as ws:
        entries = len(list(ws.journal.entries()))
        found = ws.status()
        assert found.effects_in_doubt == ["pay:1"]
        assert [(run.id, run.status, run.tasks, run.files) for run in found.runs] == [
            ("lost", "died", [found.tasks[0].id], ["src/login.py"])
        ]
        assert len(list(ws.journal.entries())) == entries


@pytest.mark.parametrize(("ending", "status"), [("die()", processes.KILLED), ("", 0)], ids=["died", "left idle"])
def test_boot_names_the_task_and_files_of_an_unfinished_run_until_a_later_one_takes_it_up(folder, ending, status):
    project = checked.project(folder)
    project.write("src/before.py", "")
    processes.run(project.path, f"{WORK}    {ending}", status=status)
    project.commit()
    with project.open() as ws:
        page = ws.boot().text
        assert "[claimed] Fix the login (by bob, whose run lost" in page
        assert "Changed since it began: src/login.py." in page
        ws.handoff()
        assert [run.id for run in ws.status().runs] == ["lost"]
        ws.boot()
        project.write("src/login.py", "finished = True")
        ws.handoff()
        assert ws.status().runs == []
        assert "[claimed] Fix the login" in ws.boot().text


def test_it_says_when_hooks_have_not_been_heard_from_and_when_the_rules_are_broken(folder):
    project = checked.project(folder, CONFIG + '[[guard]]\ncommand = "grep -r"\nsay = "Use rg."\n')
    project.write(".codex/hooks.json", '{"command": "coldboot hook codex"}')
    with project.open() as ws:
        guards = ws.status().guards
        assert (guards.rules, guards.hooks, guards.pre_commit) == (1, {"codex": None}, False)
        assert all("codex have never been heard from" in each.text for each in (ws.status(), ws.boot()))
        heartbeat.beat(str(project.path / ".coldboot/state"), "codex")
        precommit.install(project.path)
        guards = ws.status().guards
        assert (bool(guards.hooks["codex"]), guards.pre_commit, guards.warnings) == (True, True, [])
        project.configure("[[guard]]\ncomand = 'x'")
        assert all("comand" in each.text for each in (ws.status(), ws.boot()))


def test_boot_keeps_its_budget_and_gives_the_same_page_for_the_same_state(folder):
    project = checked.project(folder)
    for number in range(300):
        project.write(f"src/file{number}.py", "")
    with project.open() as ws:
        for number in range(110):
            ws.tasks.add(f"Task number {number}")
        ws.check()
        assert ws.boot().text == ws.boot().text
        for budget in (150, 400, 2000):
            page = ws.boot(budget=budget)
            assert page.tokens <= budget
            assert any(each.endswith("tasks: coldboot task list") for each in page.left_out)
        assert "tests: passing" in page.text and "300 files uncommitted" in page.text
        assert "There are more" in ws.status().text


def test_outside_git_a_project_with_no_check_is_never_walked(ws, monkeypatch):
    monkeypatch.setattr("coldboot.project.tree.walk", None)
    assert "Git" not in ws.boot().text
    assert "not in git" in ws.status().text
    ws.handoff()
