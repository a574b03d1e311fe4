"""A list that grows and a large dict that is edited: disk, time and restoring, in the release and in this version."""

import os
import random
import tempfile
from contextlib import ExitStack
from pathlib import Path

from measure import heading, median, ratio, row
from release import both_versions

APPENDS, BYTES = int(os.environ.get("APPENDS", "3000")), 1000
SETUP = """
import cloudpickle, random, string
chance = random.Random(0)
words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randrange(2, 10))) for _ in range(20_000)]
def message():
    return {"role": "user", "content": " ".join(chance.choices(words, k=200))[:1000]}
def reopened(name):
    ws = coldboot.open(name)
    ws.provide("message", message)
    return ws
ws, seqs = reopened("plain"), []
cell(ws, "history = []")
"""
APPEND = "seqs.append(ws.exec('history.append(message())').seq)"
INDEX = 'index = {f"key{n}": {"id": n, "score": n / 7, "tags": [f"t{n % 50}"]} for n in range(200_000)}'


def on_disk(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file() and "journal.db-" not in each.name)


def typical(version, code, rounds):
    return median([version.run(code) for _ in range(rounds)]).cpu


def appends(version):
    version.run(SETUP)
    costs = [version.run(APPEND) for _ in range(APPENDS)]
    early, late = (median(costs[end - 40 : end]).cpu for end in (APPENDS // 10 + 20, APPENDS))
    version.run("ws.close()")
    disk = on_disk(version.folder / "plain") / (APPENDS * BYTES)
    version.run("ws, whole = reopened('plain'), reopened('worker')")
    restoring = []
    for place in [APPENDS - 1, *random.Random(0).sample(range(APPENDS), 8)]:
        version.run(f"whole.vars['history'] = ws.vars.as_of(seqs[{place}], 'history')")
        old = typical(version, f"ws.vars.as_of(seqs[{place}], 'history')", 7)
        restoring.append(old / typical(version, "whole.vars['history']", 7))
    return [disk, late / early, max(restoring)], (early, late)


def large_dict(version):
    version.run(f"{INDEX}\nlarge = coldboot.open('large'); cell(large, {INDEX!r})")
    cells = "len(index)", "sizes = [len(index)]", "index['key100000']['score'] += 1"
    pickling = typical(version, "cloudpickle.dumps(index)", 7)
    faster = [pickling / typical(version, f"cell(large, {code!r})", 7) for code in cells]
    version.run("large.close()")
    before = on_disk(version.folder / "large")
    version.run("large = coldboot.open('large')")
    version.run('cell(large, f\'index["key{chance.randrange(200_000)}"]["score"] += 1\')', 20)
    version.run("large.close()")
    return [*faster, (on_disk(version.folder / "large") - before) / 20 / 20_000]


def main():
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        versions = both_versions(Path(name).resolve(), stack)
        grown = [appends(each) for each in versions]
        figures = [[*found, *large_dict(each)] for (found, _), each in zip(grown, versions, strict=True)]
    heading("Growing containers", "", "The release", "This version", "Target")
    targets = {
        f"{APPENDS:,} appends of 1 kB: disk, against their size": {"at_most": 6},
        "The last append, against the one a tenth of the way": {"at_most": 2},
        "Loading a version, against the same value stored at once: the worst of 9": {"at_most": 2},
        "200,000 entries: `len(index)`, faster than cloudpickle": {"at_least": 3.5},
        "A read that cannot be proved one": {"at_least": 3.5},
        "Changing an entry": {"at_least": 2},
        "What that adds to the disk, against 20 kB": {"at_most": 1},
    }
    for (label, target), old, new in zip(targets.items(), *figures, strict=True):
        row(label, f"{old:.2f}x", *ratio(new, **target))
    row("Those two appends, CPU ms", *(f"{early * 1000:.1f}, {late * 1000:.1f}" for _, (early, late) in grown), "")
