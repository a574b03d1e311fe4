"""Running a check, and its definition."""

import os
import sys
import time
from pathlib import Path

import pytest
from support import checked, processes
from support.checked import CONFIG, standing
from support.commands import coldboot, json_of

from coldboot.base.errors import BadInput, NotFound

KEY = "ghp_" + "a1B2c3D4e5" * 4


def running(folder, command, more=""):
    return checked.project(folder, f"[checks.tests]\nrun = '''{command}'''\n{more}")


def ends(pid):
    for _ in range(1000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


def test_a_check_records_its_status_output_commit_and_fingerprint(folder):
    project = running(folder, "echo out; echo err >&2; cat; exit 7")
    with project.open() as ws:
        assert standing(ws) == "never run"
        result = ws.check()
        [found] = result.checks
        assert (result.ok, found.outcome, found.exit_status, found.output) == (False, "failed", 7, "out\nerr\n")
        assert (found.commit, len(found.fingerprint)) == (project.git("rev-parse", "HEAD"), 64)
        assert standing(ws) == "failing"
        assert ws.journal.verify().ok
    assert "out\n" in coldboot("-C", project.path, "show", found.seq).stdout


def test_the_command_runs_every_check_from_the_root_and_fails_if_one_does(folder):
    project = checked.project(folder, '[checks.lint]\nrun = "echo too long; false"\n' + CONFIG)
    result = json_of("check", cwd=project.path / "src", status=1)
    assert [(each["name"], each["ok"]) for each in result["checks"]] == [("lint", False), ("tests", True)]
    assert "too long\nlint: failed with exit status 1" in result["text"]
    coldboot("-C", project.path, "check", "tests")
    assert "lint, tests" in coldboot("-C", project.path, "check", "test", status=2).stderr


def test_a_later_failure_on_the_same_files_replaces_a_pass(folder):
    project = running(folder, "test ! -e broken.log")
    with project.open() as ws:
        assert ws.check().ok
        project.write("broken.log", "")
        ws.check()
        assert standing(ws) == "failing"


@pytest.mark.parametrize(("old", "new"), [("good", "-i good"), ("src/**", "src/*.py"), ("paths", "timeout = 5\npaths")])
def test_changing_a_definition_voids_its_evidence(folder, old, new):
    project = checked.project(folder)
    with project.open() as ws:
        ws.check()
        project.configure(f"# a comment is no change\n{CONFIG}")
        assert standing(ws) == "passing"
        project.configure(CONFIG.replace(old, new))
        assert ws.status().checks[0].line == "tests: stale (its definition has changed)"


def test_a_timeout_ends_the_whole_group_and_is_no_pass_even_if_the_command_exits_well(folder):
    project = running(folder, "(trap '' TERM; exec sleep 99) & echo $!; trap 'exit 0' TERM; wait", "timeout = 0.5")
    with project.open() as ws:
        [found] = ws.check().checks
        assert (found.ok, found.outcome, found.exit_status, standing(ws)) == (False, "timed out", None, "failing")
    assert ends(int(found.output))


def test_a_server_that_a_check_leaves_behind_neither_holds_it_up_nor_survives(folder):
    with running(folder, "sleep 999 & echo $!").open() as ws:
        [found] = ws.check().checks
    assert found.ok
    assert ends(int(found.output))


def test_a_killed_command_is_no_pass(folder):
    with running(folder, "kill -9 $$").open() as ws:
        [found] = ws.check().checks
        assert (found.ok, found.outcome, found.exit_status, standing(ws)) == (False, "killed", 137, "failing")


def test_killing_coldboot_ends_the_check_and_leaves_no_evidence(folder):
    project = running(folder, "sleep 999 & echo $! > pid.log; kill -9 $PPID; wait")
    processes.run(project.path, "import coldboot; coldboot.open().check()", status=processes.KILLED)
    assert ends(int((project.path / "pid.log").read_text()))
    with project.open() as ws:
        assert standing(ws) == "never run"


def test_output_is_bounded_redacted_and_inert(folder):
    script = (
        f"import sys; sys.stdout.buffer.write(b'first {KEY}\\n' + b'x\\xff\\n' * 2000000 + b'\\x1bc \\x1b[K{KEY} last')"
    )
    (folder / "noisy.py").write_text(script)
    project = running(folder, f"{sys.executable} ../noisy.py; false")
    with project.open() as ws:
        result = ws.check()
    output = result.checks[0].output
    assert output.startswith("first [redacted: GitHub token]\n") and output.endswith(" last")
    assert len(output) < 65_000 and "of output was not kept" in output
    assert "\x1b" not in result.text and len(result.text) < 5000
    assert KEY not in output and not project.holding(KEY)


def test_evidence_belongs_to_its_worktree(folder):
    project = checked.project(folder)
    with project.open() as ws, project.worktree("other").open() as other:
        ws.check()
        assert (standing(ws), standing(other)) == ("passing", "never run")


def test_erased_evidence_is_none(folder):
    with checked.project(folder).open() as ws:
        ws.journal.erase(ws.check().checks[0].seq)
        assert standing(ws) == "never run"


def test_paths_that_match_nothing_are_pointed_out(folder):
    with running(folder, "true", 'paths = ["scr/**"]').open() as ws:
        assert "covers no file" in ws.check().text


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ('[checks]\nrun = "true"', "table of its own"),
        ('[[checks]]\nrun = "true"', "table of its own"),
        ("[checks.a]", "has no command"),
        ('[checks.a]\nrun = ["pytest"]', "not a shell command"),
        ('[checks.a]\nrun = "true"\npath = ["a"]', "Did you mean checks.a.paths"),
        ('[checks."a b"]\nrun = "true"', "cannot be the name"),
        *((f'[checks.a]\nrun = "true"\ntimeout = {each}', "seconds") for each in ("0", "inf", "nan", "true", '"5m"')),
        *(
            (f'[checks.a]\nrun = "true"\npaths = {each}', "patterns")
            for each in ('"src"', "[]", '["../x"]', '["[a"]', "['src\\**']", '["*.{js,ts}"]', '["#x"]', '["!"]')
        ),
    ],
)
def test_a_bad_definition_is_refused_with_its_cause(folder, config, said):
    with checked.project(folder, config, git=False).open() as ws:
        with pytest.raises(BadInput) as refusal:
            ws.check()
        assert said in f"{refusal.value} {refusal.value.hint}"
        assert said in ws.status().problems[0]


def test_a_project_with_no_check_is_told_how_to_add_one(ws):
    with pytest.raises(NotFound, match="no checks") as refusal:
        ws.check()
    assert "[checks.tests]" in refusal.value.hint
    assert not os.path.exists(".coldboot/config.toml")
