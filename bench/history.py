"""A year of history in the git mirror, beside a tenth of it: its files, everyday commands, and a fresh clone."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from measure import heading, median, misses, ratio, row
from release import both_versions
from support.hooks import Chat, git

from coldboot.hooks.config import HookSettings

RUNS = int(os.environ.get("RUNS", "500"))
HOOK_SECONDS = HookSettings().timeout
# Each run boots, writes 40 notes, pays 20 times and hands off.
RUN = """
with coldboot.open(folder) as ws:
    if not run:
        ws.init()
    ws.boot(f"Job {run}")
    for number in range(run * 40, (run + 1) * 40):
        ws.notes.add(f"Service s{number % 997} failed with E{number} on host h{number % 89}", id=f"n{number}")
        if number % 2 == 0:
            ws.effects.once(f"pay:{number}", abs, (number,))
    ws.handoff(f"Finished job {run}")
"""


def live(version):
    """A person commits after every tenth run."""
    for name, runs in {"tenth": RUNS // 10, "year": RUNS}.items():
        (folder := version.folder / name).mkdir()
        git(folder, "init", "--quiet")
        for run in range(runs):
            version.run(f"folder, run = {name!r}, {run}{RUN}")
            if run % 10 == 9:
                git(folder, "add", "--all")
                git(folder, "commit", "--quiet", "-m", "Work")


def files(versions):
    old, new = (len(list(each.folder.glob("year/.coldboot/history/**/*.md"))) for each in versions)
    heading(f"The mirror's files after {RUNS} runs", "The release", "This version", "For each run", "Target")
    row(f"{old:,}", f"{new:,}", *ratio(new / RUNS, at_most=4))


def fresh_clone(version):
    """Wall seconds of the start hook, and whether its page has the last handoff."""
    git(version.folder, "clone", "--quiet", "year", "clone")
    version.command("install", "claude", within="clone")
    payload = Chat("claude", version.folder / "clone").payload("start")
    seconds, page = version.command("hook", "claude", payload=payload, within="clone").wall, version.printed
    version.command("status", within="clone")  # which waits for the rest to be read
    return seconds, f"Finished job {RUNS - 1}" in page


def fresh_clones(versions):
    (old, was_true), (new, is_true) = map(fresh_clone, versions)
    columns = "The release", "Has the last handoff", "This version", "Has it", "Share of its time limit", "Target"
    heading("A fresh clone's start hook, in seconds", *columns)
    row(f"{old:.1f}", was_true, f"{new:.1f}", is_true, *ratio(new / HOOK_SECONDS, at_most=1))
    misses.extend([] if is_true else [new])


def commands(versions):
    heading("Commands, by history: wall ms", "", "The release: ratio", "A tenth", "A year", "Ratio", "Target")
    numbers = count()
    for name, argument in [
        ("note", lambda: "One more"),
        ("recall", lambda: "why did s17 fail"),
        ("forget", lambda: f"n{next(numbers)}"),
        ("boot", lambda: "Go on"),
    ]:
        places = [(version, within) for version in versions for within in ("tenth", "year")]
        turns = [[version.command(name, argument(), within=within) for version, within in places] for _ in range(7)]
        old_tenth, old_year, tenth, year = (median(each).wall * 1000 for each in zip(*turns, strict=True))
        row(
            f"`{name}`",
            f"{old_year / old_tenth:.2f}x",
            f"{tenth:.0f}",
            f"{year:.0f}",
            *ratio(year / tenth, at_most=1.5),
        )


def main():
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        versions = both_versions(Path(name).resolve(), stack)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(live, versions))
        files(versions)
        fresh_clones(versions)
        commands(versions)
