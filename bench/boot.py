"""Whether a boot costs its budget, and not the length of the journal or the size of the workspace."""

import random
import subprocess
import tempfile
import time
from contextlib import ExitStack
from unittest import mock

from measure import cost_of, heading, median, ratio, row, succeed

import coldboot
from coldboot.store.sqlite.blobs import SQLiteBlobs

JOB = "Check why the export of invoices rounds totals"
WORDS = [*JOB.lower().split(), *(f"word{number}" for number in range(2000))]


def grown(stack, entries):
    """Runs of 100 entries: keys, notes, a cell, an effect and a handoff. Variables and notes grow with the journal."""
    folder, chance = stack.enter_context(tempfile.TemporaryDirectory()), random.Random(0)
    with coldboot.open(folder, actor="daily") as ws:
        (ws.path / ".coldboot/soul.md").write_text("I keep the books.\n" * 10)
        (ws.path / ".coldboot/config.toml").write_text('[boot]\ntopics = ["mistakes"]\n')
        for day in range(entries // 100):
            ws.boot("The day's work", budget=300)
            succeed(ws, f"globals().update({{f'v{day}_{{n}}': [n] * 1000 for n in range(3)}})")
            ws.effects.once(f"report:{day}", int)
            for topic in ("mistakes", "notes", "notes", "notes"):
                ws.notes.add(" ".join(chance.choices(WORDS, k=15)), topic=topic)
            for number in range(90):
                ws.kv.put(f"key{number}", day)
            ws.handoff(f"Day {day} is done.")
    return folder


def boot(folder, actor, budget):
    """From `open` on, as a new process would. The handoff that ends the run is not timed."""
    with ExitStack() as stack:
        opened = []

        def open_and_boot():
            opened.append(stack.enter_context(coldboot.open(folder, actor=actor)))
            opened[0].boot(JOB, budget=budget)

        cost = cost_of(open_and_boot)
        if actor == "daily":
            opened[0].handoff("Checked.")
    return cost


def compare(label, folders, actor="daily", budget=2000):
    turns = ([boot(folder, actor, budget) for folder in folders] for _ in range(31))
    few, many = map(median, zip(*turns, strict=True))
    row(label, few, many, *ratio(max(many.cpu / few.cpu, many.wall / few.wall), at_most=1.5))


def start_mirror(folder):
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    with coldboot.open(folder) as ws:
        ws.init()


def main(small=10_000):
    with ExitStack() as stack:
        folders = [grown(stack, small), grown(stack, 10 * small)]
        heading("Boot: CPU ms (wall ms)", "", f"{small:,} entries", f"{10 * small:,} entries", "Ratio", "Target")
        with mock.patch.object(SQLiteBlobs, "get", autospec=True, side_effect=SQLiteBlobs.get) as blob:
            compare("2,000 tokens", folders)
            compare("500 tokens", folders, budget=500)
            compare("2,000 tokens, for an actor who never handed off", folders, actor="new")
            for folder in folders:
                start_mirror(folder)
            time.sleep(2)  # files younger than this are read again at every look
            compare("2,000 tokens, with the git mirror on", folders)
        print(f"\nStored values loaded by those boots: {blob.call_count}")
