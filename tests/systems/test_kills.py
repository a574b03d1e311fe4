"""Kills at random moments, by whatever means the system has."""

import subprocess
import sys

import pytest
from support import processes, storms
from support.commands import COMMAND
from support.hooks import configure

import coldboot

SLEEPER = "import os, time\nopen('pid.new', 'w').write(str(os.getpid()))\nos.rename('pid.new', 'pid')\ntime.sleep(600)"


@pytest.mark.system
@pytest.mark.on_wine
@pytest.mark.timeout(900)
def test_a_hundred_kills_lose_nothing_and_repeat_nothing(folder):
    acknowledged, _ = storms.kill_cells(folder, kills=40, seed=1)
    payments = storms.kill_payer(folder, "lookup", total=400, kills=60, seed=1)
    assert (acknowledged >= 36, payments.kills, payments.duplicates, payments.missing) == (True, 60, 0, set())
    with coldboot.open(folder) as ws:
        assert ws.journal.verify().problems == []


@pytest.mark.parametrize(
    "words",
    [
        [*COMMAND, "once", "k", "--", sys.executable, "sleeper.py"],
        [*COMMAND, "check"],
        [sys.executable, "-c", "import coldboot; coldboot.open(runtime='worker').exec(open('sleeper.py').read())"],
    ],
    ids=["effect", "check", "worker"],
)
def test_what_coldboot_runs_does_not_outlive_it(folder, ws, words):
    (folder / "sleeper.py").write_text(SLEEPER)
    configure(folder, f"[checks.slow]\nrun = '{sys.executable} sleeper.py'")
    with subprocess.Popen(words) as host:
        processes.wait_until((folder / "pid").exists)
        host.kill()
    processes.wait_until(lambda: not processes.is_running((folder / "pid").read_text()))
