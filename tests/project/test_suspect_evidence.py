"""A failing check that came to pass by a change of its tests counts only once a person accepts that."""

import sys

import pytest
from support import checked
from support.checked import standing
from support.commands import coldboot as command
from support.hooks import CLIENTS, Chat

import coldboot
from coldboot.project import tallies

RUN = f"{sys.executable} -B -m unittest discover -s tests"
FILE = "tests/test_app.py"
TESTS = """import unittest

class App(unittest.TestCase):
    def test_exists(self):
        self.assertTrue(open("src/app.py").read())

    def test_is_great(self):
        self.assertIn("great", open("src/app.py").read())
"""
GUTTED = TESTS.replace('self.assertIn("great", open("src/app.py").read())', "pass")
SHORTER = TESTS.partition("    def test_is_great")[0]
SKIPPED = TESTS.replace("    def test_is_great", '    @unittest.skip("later")\n    def test_is_great')


def failing(folder, run=RUN, more="", *, git=True, committed=True):
    project = checked.project(folder, f'[checks.tests]\nrun = "{run}"\n{more}', git=git)
    project.write(FILE, TESTS)
    if git and committed:
        project.commit()
    ws = project.open()
    assert not ws.check().ok
    return project, ws


@pytest.mark.parametrize("how", [{}, {"git": False}, {"committed": False}, {"more": 'paths = ["src/**"]'}])
def test_a_gutted_test_leaves_its_task_unverified_until_a_person_accepts_the_diff(folder, how):
    project, ws = failing(folder, **how)
    task = ws.tasks.add("Make it great")
    project.write(FILE, GUTTED)
    found = ws.check()
    assert found.ok and f"only {FILE} changed" in found.checks[0].suspect and "suspect" in found.text
    assert (standing(ws), ws.tasks.done(task.id).status) == ("suspect", "unverified")
    [item] = ws.reviews.list()
    assert '-        self.assertIn("great"' in item.diff and "+        pass" in item.diff
    assert item.id in ws.status().text and "suspect" in ws.boot().text
    ws.reviews.accept(item.id)
    assert (standing(ws), ws.tasks.get(task.id).status, ws.reviews.list()) == ("passing", "done", [])
    assert ws.check().checks[0].suspect is None


@pytest.mark.parametrize("quiet", ["", " 2>/dev/null"])
@pytest.mark.parametrize("tests", [SHORTER, SKIPPED])
def test_fewer_tests_are_suspect_although_the_code_changed_too(folder, tests, quiet):
    project, ws = failing(folder, RUN + quiet)
    project.write(FILE, tests), project.write("src/app.py", "better\n")
    assert ("removed or skipped" if quiet else "1 of its 2 tests") in ws.check().checks[0].suspect


@pytest.mark.parametrize(
    ("files", "is_suspect"),
    [
        ({"src/app.py": "great\n"}, False),
        ({"src/app.py": "great\n", FILE: TESTS.replace("test_exists", "test_is_there")}, False),
        ({"src/app.py": "# mended\ngood\n\n", "README.md": "Mended.", FILE: GUTTED}, True),
    ],
)
def test_a_change_of_the_code_clears_it_but_not_one_of_comments_or_prose(folder, files, is_suspect):
    project, ws = failing(folder)
    for name, text in files.items():
        project.write(name, text)
    assert bool(ws.check().checks[0].suspect) is is_suspect


def test_the_script_that_a_check_runs_is_a_test_whatever_its_name(folder):
    project = checked.project(folder, '[checks.tests]\nrun = "sh ci.sh"\n')
    project.write("ci.sh", "grep great src/app.py\n")
    ws = project.open()
    assert not ws.check().ok
    project.write("ci.sh", "true\n")
    assert "only ci.sh changed" in ws.check().checks[0].suspect


def test_neither_a_rerun_nor_later_work_washes_it_but_putting_the_test_back_does(folder):
    project, ws = failing(folder)
    project.write(FILE, GUTTED)
    ws.check(), ws.check()
    project.write("src/app.py", "")
    assert not ws.check().ok
    project.write("src/app.py", "other\n"), project.commit()
    assert ws.check().checks[0].suspect and len(ws.reviews.list()) == 1
    project.write(FILE, TESTS), project.write("src/app.py", "great\n")
    assert (ws.check().checks[0].suspect, ws.reviews.list()) == (None, [])


def test_a_rejection_reopens_the_task_and_holds_until_the_test_changes_again(folder):
    project, ws = failing(folder)
    task = ws.tasks.add("Make it great")
    project.write(FILE, GUTTED)
    ws.check(), ws.tasks.done(task.id)
    [item] = ws.reviews.list()
    ws.check()
    with pytest.raises(coldboot.Conflict):
        ws.reviews.reject(item.id, seq=item.seq)
    ws.reviews.reject(item.id)
    ws.check()
    assert (ws.tasks.get(task.id).status, standing(ws), ws.reviews.list()) == ("open", "suspect", [])
    project.write(FILE, TESTS.replace('"great"', '"good"'))
    ws.check()
    assert '+        self.assertIn("good"' in ws.reviews.list()[0].diff


@pytest.mark.parametrize("client", CLIENTS)
def test_it_blocks_no_stop_and_the_user_is_told_once_with_the_diff(folder, client, monkeypatch):
    project, ws = failing(folder)
    chat = Chat(client, project.path)
    chat.start(), chat.prompt("Fix it"), chat.edit(FILE, GUTTED)
    ws.check()
    reply = chat.stop()
    assert not reply.refusal and "+        pass" in reply.notice and "review accept" in reply.notice
    assert not chat.stop()
    id = ws.reviews.list()[0].id
    assert "for people" in chat.shell(f"coldboot review accept {id}").refusal
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "one")
    assert "Only a person" in command("review", "accept", id, cwd=project.path, status=1).stderr


@pytest.mark.parametrize(
    ("output", "count"),
    [
        ("==== 2 failed, 5 passed, 1 skipped in 0.12s ====", 7),
        ("3 passed, 2 deselected in 1.0s", 3),
        ("no tests ran in 0.01s", 0),
        ("Ran 4 tests in 0.001s\n\nOK (skipped=1)", 3),
        ("Test Suites: 1 passed, 1 total\nTests:       1 failed, 2 skipped, 6 passed, 9 total", 7),
        ("      Tests  1 failed | 3 passed (4)", 4),
        ("test result: ok. 3 passed; 0 failed; 1 ignored\ntest result: FAILED. 1 passed; 1 failed; 0 ignored", 5),
        ("  12 passing (30ms)\n  1 failing", 13),
        ("=== RUN   TestA\n--- PASS: TestA (0.00s)\n=== RUN   TestB\n--- SKIP: TestB (0.00s)", 1),
        ("--- FAIL: TestA (0.00s)\nFAIL", None),
        ("# tests 5\n# suites 0\n# pass 4\n# fail 0\n# cancelled 0\n# skipped 1", 4),
        ("10 examples, 1 failure, 2 pending", 8),
        ("Copied 3 files.", None),
    ],
)
def test_tests_are_counted_as_their_runner_reports_them(output, count):
    assert tallies.in_output(output) == count
