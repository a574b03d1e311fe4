"""A year of history in the git mirror, beside a tenth of it: its files, everyday commands, and a fresh clone."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

from hook import ENVIRONMENT
from measure import heading, misses, ratio, row, side_by_side
from support.hooks import Chat, git

import coldboot
from coldboot.hooks.store_work import HookSettings

RUNS = int(os.environ.get("RUNS", "500"))
NOTES, EFFECTS = 40, 20  # of each run
HOOK_SECONDS = HookSettings().timeout


def live(folder, runs):
    """Each run boots, notes, pays and hands off. A person commits after every tenth."""
    folder.mkdir()
    git(folder, "init", "--quiet")
    for run in range(runs):
        with coldboot.open(folder) as ws:
            if not run:
                ws.init()
            ws.boot(f"Job {run}")
            for number in range(run * NOTES, (run + 1) * NOTES):
                ws.notes.add(f"Service s{number % 997} failed with E{number} on host h{number % 89}", id=f"n{number}")
                if number % (NOTES // EFFECTS) == 0:
                    ws.effects.once(f"pay:{number}", abs, (number,))
            ws.handoff(f"Finished job {run}")
        if run % 10 == 9:
            git(folder, "add", "--all")
            git(folder, "commit", "--quiet", "-m", "Work")


def command(folder, *words, payload=None):
    program = [sys.executable, "-m", "coldboot", *(each() if callable(each) else each for each in words)]
    options = {"cwd": folder, "env": ENVIRONMENT, "capture_output": True, "check": True, "text": True}
    return subprocess.run(program, input=json.dumps(payload), **options).stdout


def commands(small, large):
    heading("Commands, by history: wall ms", "", "A tenth", "A year", "Ratio", "Target")
    numbers = count()
    for words in [
        ("note", "One more"),
        ("recall", "why did s17 fail"),
        ("forget", lambda: f"n{next(numbers)}"),
        ("boot",),
    ]:
        before, after = side_by_side([partial(command, folder, *words) for folder in (small, large)], 9)
        row(
            f"`{words[0]}`",
            f"{before.wall * 1000:.0f}",
            f"{after.wall * 1000:.0f}",
            *ratio(after.wall / before.wall, at_most=1.5),
        )


def fresh_clone(large, clone):
    git(large, "clone", "--quiet", ".", clone)
    command(clone, "install", "claude")
    began = time.perf_counter()
    page = command(clone, "hook", "claude", payload=Chat("claude", clone).payload("start"))
    seconds, is_true = time.perf_counter() - began, f"Finished job {RUNS - 1}" in page
    heading("A fresh clone's start hook", "Seconds", "Share of its time limit", "Target", "Has the last handoff")
    row(f"{seconds:.1f}", *ratio(seconds / HOOK_SECONDS, at_most=1), is_true)
    command(clone, "status")  # which waits for the rest to be read
    misses.extend([] if is_true else [page])


def main():
    with tempfile.TemporaryDirectory() as name:
        small, large, clone = (Path(name).resolve() / each for each in ("small", "large", "clone"))
        with ProcessPoolExecutor(2) as pool:
            list(pool.map(live, (small, large), (RUNS // 10, RUNS)))
        files = len(list(large.glob(".coldboot/history/**/*.md")))
        heading("The mirror", "Runs", "Notes", "Effects", "Files", "For each run", "Target")
        row(RUNS, f"{RUNS * NOTES:,}", f"{RUNS * EFFECTS:,}", f"{files:,}", *ratio(files / RUNS, at_most=4))
        fresh_clone(large, clone)
        commands(small, large)
