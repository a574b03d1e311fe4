"""What a durable cell costs on a 496 MB namespace, beside pickling all of it after each cell."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import cloudpickle
from measure import Cost, cost_of, heading, median, ratio, row, side_by_side, succeed
from namespace import CELLS, WORKLOAD
from release import the_release

import coldboot

LOOPS = {
    "Arithmetic at top level": "t = 0\nfor i in range(2_000_000):\n    t += i * 2",
    "Builtins at top level": "t = 0\nfor i in range(1_000_000):\n    t += abs(i) + len('ab') + min(i, 3)",
    "Builtins in a function": "def f():\n    for i in range(3_000_000): abs(i); len('a'); isinstance(i, int)\nf()",
    "A stored variable in a function": "def g():\n    return sum(i + small for i in range(3_000_000))\ng()",
}
RESTORE = """
import json, sys
import cloudpickle, coldboot.workspace.projects, coldboot.runtime.engines.inline, pandas
import coldboot.effects.restricted, coldboot.runtime.host.runtime, coldboot.workspace.current
from measure import cost_of
def baseline():
    with open("snapshot", "rb") as file:
        kept.append(cloudpickle.load(file))
    assert kept[0]["small"] > 0
def ours():
    kept.append(coldboot.open())
    assert int(kept[0].exec("small").value) > 0
kept = []
print(json.dumps(cost_of(globals()[sys.argv[1]])))
"""
MEMORY = """
import re, sys, tracemalloc
import coldboot, pandas
def memory(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
def mark():
    global before
    open("/proc/self/clear_refs", "w").write("5")  # resets the peak
    before = memory("VmRSS")
ws = coldboot.open()
ws.provide("mark", mark)
assert ws.exec(sys.argv[1] + "\\nmark()").changed
print(memory("VmHWM") - before)
"""


class Snapshots:
    """The baseline: run the cell, then write the whole namespace durably."""

    def __init__(self, folder):
        self.path = folder / "snapshot"
        self.namespace = {}

    def exec(self, code):
        exec(code, self.namespace)
        with self.path.open("wb") as file:
            cloudpickle.dump({name: value for name, value in self.namespace.items() if name != "__builtins__"}, file)
            file.flush()
            os.fsync(file.fileno())


def in_new_process(folder, program, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-c", program, *arguments]
    return json.loads(subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def cells(folder, ws, baseline):
    heading(
        f"Cells on {baseline.path.stat().st_size / 1e6:.0f} MB: CPU ms (wall ms)",
        *("", "cloudpickle", "coldboot", "Faster by", "Target", "In a worker", "Faster by", "Target"),
        "The release: faster by",
    )
    with coldboot.open(folder, runtime="worker") as worker, the_release() as release:
        release.run(f"large = coldboot.open('large'); cell(large, {WORKLOAD!r})")
        pid = int(succeed(worker, "__import__('os').getpid()").value)
        for label, code, target in CELLS:
            succeed(ws, code)
            theirs, ours = side_by_side([partial(baseline.exec, code), partial(succeed, ws, code)], 7)
            succeed(worker, code)
            apart = median([cost_of(partial(succeed, worker, code), [pid]) for _ in range(7)])
            before = median([release.run(f"cell(large, {code!r})") for _ in range(7)])
            row(
                label,
                theirs,
                ours,
                *ratio(theirs.cpu / ours.cpu, at_least=target),
                apart,
                *ratio(theirs.cpu / apart.cpu, at_least=target / 2),
                f"{theirs.cpu / before.cpu:.1f}x",
            )
    theirs, ours = (
        median([Cost(*in_new_process(folder, RESTORE, side)) for _ in range(5)]) for side in ("baseline", "ours")
    )
    row("Restore, and read a small variable", theirs, ours, *ratio(theirs.cpu / ours.cpu, at_least=50), "", "", "", "")


def forks(ws, folder):
    def stored():
        return sum(pack.stat().st_size for pack in folder.glob(".coldboot/state/packs/*"))

    names, before = (f"fork{n}" for n in count()), stored()
    cell, fork = side_by_side([partial(succeed, ws, "small += 1"), lambda: ws.fork(next(names)).close()], 50)
    heading("Fork of that workspace: CPU ms (wall ms)", "Trivial cell", "Fork", "Ratio", "Target", "Bytes copied")
    row(cell, fork, *ratio(max(fork.cpu / cell.cpu, fork.wall / cell.wall), at_most=2), stored() - before)


def loops(ws):
    heading("Python loops, commit included: CPU ms (wall ms)", "", "Plain exec", "coldboot", "Ratio", "Target")
    for label, code in LOOPS.items():
        plain, ours = side_by_side([lambda: exec(code, {"small": 1}), partial(succeed, ws, code)], 9)  # noqa: B023
        row(label, plain, ours, *ratio(ours.cpu / plain.cpu, at_most=1.25))


def memory(folder, namespace):
    heading("A commit's extra peak memory (RSS)", "", "Value in memory, MB", "Extra, MB", "Ratio", "Target")
    for label, code, size in [
        ("Change one column", "big['c1'] = big['c1'] * 1.01", namespace["big"].memory_usage().sum()),
        ("Change all of an array", "signal += 1", namespace["signal"].nbytes),
        ("Change one entry of the large dict", "index['key5']['score'] += 1", deep_size(namespace["index"])),
        ("A new 100 MB string", "text = __import__('os').urandom(50_000_000).hex()", 100e6),
    ]:
        extra = in_new_process(folder, MEMORY, code)
        row(label, f"{size / 1e6:.0f}", f"{extra / 1e6:.1f}", *ratio(extra / size, at_most=1.5))


def deep_size(value):
    seen, pending = {}, [value]
    while pending:
        thing = pending.pop()
        if id(thing) not in seen:
            seen[id(thing)] = sys.getsizeof(thing)
            pending += (
                [*thing, *thing.values()] if isinstance(thing, dict) else thing if isinstance(thing, list) else []
            )
    return sum(seen.values())


def main():
    with tempfile.TemporaryDirectory() as name, coldboot.open(name) as ws:
        folder = Path(name)
        baseline = Snapshots(folder)
        baseline.exec(WORKLOAD)
        succeed(ws, WORKLOAD)
        cells(folder, ws, baseline)
        forks(ws, folder)
        loops(ws)
        memory(folder, baseline.namespace)
