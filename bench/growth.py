"""Whether cost stays flat as the workspace and its journal grow tenfold."""

import tempfile
from contextlib import ExitStack
from functools import partial

from measure import cost_of, heading, median, ratio, row, side_by_side, succeed

import coldboot


def grown(stack, variables, entries):
    """A workspace whose entries are cells and kv writes, with all of its variables loaded."""
    ws = stack.enter_context(coldboot.open(stack.enter_context(tempfile.TemporaryDirectory())))
    succeed(ws, f"globals().update({{f'v{{n}}': [n, {{'n': n}}] for n in range({variables})}}); small = 0")
    for number in range(1, entries):
        succeed(ws, "small += 1") if number % 20 == 0 else ws.kv.put(f"key{number % 100}", number)
    return ws


def open_and_close(ws):
    coldboot.open(ws.path).close()


def undo(ws):
    succeed(ws, "small += 1")
    return cost_of(ws.undo)


def main():
    with ExitStack() as stack:
        sizes = [grown(stack, 100, 10_000), grown(stack, 1000, 100_000)]
        heading(
            "Ten times the variables and the journal: CPU ms (wall ms)",
            *("", "100 variables, 10,000 entries", "1,000 variables, 100,000 entries", "Ratio", "Target"),
        )
        for label, action in {
            "Trivial cell": lambda ws: succeed(ws, "small += 1"),
            "`open`": open_and_close,
            "`log`": lambda ws: ws.journal.entries(last=50),
            "`diff`, entry 1 to the head": lambda ws: ws.diff(1, "main"),
            "`diff`, entries 5,000 to 5,100": lambda ws: ws.diff(5000, 5100),
        }.items():
            report(label, *side_by_side([partial(action, ws) for ws in sizes], 101))
        report("`undo`", *map(median, zip(*([undo(ws) for ws in sizes] for _ in range(101)), strict=True)))


def report(label, small, large):
    row(label, small, large, *ratio(max(large.cpu / small.cpu, large.wall / small.wall), at_most=1.5))
