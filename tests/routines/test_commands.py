"""The command line, and the examples for people who have no worker."""

import os
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from support.clones import Remote
from support.commands import COMMAND, coldboot, json_of
from support.fleet import patiently

from coldboot.base.system import interrupts
from coldboot.jobs import records

EXAMPLES = Path(__file__).parents[2] / "examples/routines"


def test_a_routine_is_added_listed_paused_run_and_removed():
    added = coldboot(
        *("routine", "add", "twice", "--cron", "0 7 * * MON-FRI", "--zone", "Asia/Tokyo"),
        *("--function", "chores:double", "--arg", "value=[1]"),
    )
    assert "No worker serves it" in added.stderr
    [listed] = json_of("routine", "list")
    assert (listed["what"], listed["next"][11:]) == ("chores:double(value=[1])", "22:00:00+00:00")
    assert json_of("routine", "pause", "twice")["next"] is None
    [job] = json_of("routine", "run", "twice")
    assert (job["routine"], job["status"], job["result"]) == ("twice", "done", [1, 1])
    assert json_of("routine", "resume", "twice")["last"]["id"] == job["id"]
    coldboot("routine", "remove", "twice")
    assert "no routine 'twice'" in coldboot("routine", "run", "twice", status=2).stderr


def test_a_job_is_queued_shown_retried_and_cancelled(ws):
    assert coldboot("job", "add", "--id", "j", "--", "sh", "-c", "echo oh; exit 3").stdout == "j\n"
    assert coldboot("routine", "run", "--due", status=1).stdout == "j is failed: it ended with exit status 3.\n"
    assert coldboot("job", "show", "j").stdout.endswith("Output:\noh\n")
    assert json_of("job", "retry", "j")["status"] == "queued"
    coldboot("job", "cancel", "j")
    assert [job["status"] for job in json_of("job", "list")] == ["cancelled"]


def test_a_detached_firing_is_only_queued(ws, add_routine):
    add_routine("r")
    assert ws.jobs.get(coldboot("routine", "run", "r", "--detach").stdout.strip()).status == "queued"


def test_a_bad_schedule_makes_no_workspace(folder):
    assert "bad minute" in coldboot("routine", "add", "r", "--cron", "61 * * * *", "--", "true", status=2).stderr
    assert not (folder / ".coldboot").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, interrupts.KILL])
def test_the_next_look_finishes_what_an_interrupted_one_began(ws, run_due, number):
    ws.jobs.add(command=["sh", "-c", "[ -e began ] || { touch began; sleep 600; }"])
    with subprocess.Popen([*COMMAND, "routine", "run", "--due"], stdout=subprocess.DEVNULL) as first:
        patiently((ws.path / "began").exists)
        assert run_due() == []
        first.send_signal(number)
    [job] = run_due()
    assert (job.status, job.attempts) == ("done", 2)


def test_the_cron_line_fires_a_tick_once(ws, add_routine, monkeypatch):
    home, now = Path.home(), records.now()
    (home / "project").symlink_to(ws.path)
    (ws.path / ".venv").symlink_to(sys.prefix)
    monkeypatch.setattr(records, "now", lambda: now - timedelta(days=366))
    add_routine("r", "@yearly", command=["coldboot", "note", "A new year."])
    *schedule, command = (EXAMPLES / "crontab").read_text().splitlines()[-1].split(maxsplit=5)
    assert schedule == ["*"] * 5 and "%" not in command  # cron would cut the command there
    for _ in range(2):
        subprocess.run(["/bin/sh", "-c", command], cwd=home, env={"HOME": home, "PATH": "/usr/bin:/bin"}, check=True)
    assert [note.text for note in ws.notes.list()] == ["A new year."]
    assert (home / "coldboot.log").read_text().count(" is done.") == 1


@pytest.mark.system
def test_the_github_workflow_remembers_from_one_fresh_clone_to_the_next(folder):
    remote, sent = Remote(folder), folder / "sent"
    script = remote.first.path / "report.sh"
    script.write_text(f"#!/bin/sh -e\ncoldboot boot\ncoldboot once report:1 -- sh -c 'echo sent >> {sent}'\n")
    script.chmod(0o755)
    (remote.first.path / "requirements.txt").write_text("--no-index\ncoldboot\n")
    remote.first.share()
    [job] = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"].values()
    environment = os.environ | job["env"] | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for day in ("monday", "tuesday"):
        clone = remote.clone(day, "--depth=1", "--no-local")
        for step in filter(None, (step.get("run") for step in job["steps"])):
            done = subprocess.run(
                ["bash", "-ec", step], cwd=clone.path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
    assert sent.read_text() == "sent\n"
    assert "Last handoff, from routine:report" in done.stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("job add --function chores:double --arg value=False", "Write false"),
        ("routine add r --cron @reboot -- true", "@daily"),
        ("routine run r --queue mail", "goes with --due"),
    ],
)
def test_a_call_that_would_be_misread_is_refused(line, said):
    assert said in coldboot(*line.split(), status=2).stderr
