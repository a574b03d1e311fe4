"""Each real difference between two values is listed, or falls under a line that says that it was not compared."""

import copy
import random
import re

import pandas
import pytest
from support import thorough

SEEDS = thorough.beyond(1, range(5), "system")


def details(ws, old, new):
    ws.vars["v"] = old
    before = ws.vars.describe("v").seq
    ws.vars["v"] = new
    [change] = ws.diff(before, "main").changes
    return change.details


def table_pair(chance):
    size = chance.choice([3, 40, 300, 700, 5000])
    index = chance.choice([range(size), [f"k{number}" for number in range(size)]])
    old = pandas.DataFrame(
        {"n": range(size), "f": [0.5] * size, "s": [f"t{each}" for each in range(size)]}, index=index
    )
    new = old.copy()
    for _ in range(chance.randint(1, 3)):
        column = chance.choice("nfs")
        new.loc[new.index[chance.randrange(size)], column] = {"n": -1, "f": 1.25, "s": "other"}[column]
    act = chance.choice(["nothing", "append", "drop", "shuffle"])
    if act == "append":
        new.loc[size if isinstance(index, range) else "last"] = [7, 0.5, "added"]
    elif act == "drop":
        new = new.drop(new.index[chance.randrange(size)])
    elif act == "shuffle":
        new = new.sample(frac=1, random_state=chance.randrange(99))
    return old, new


def covers(line, column, label, places):
    if line.startswith(f"column {column!r}, row {label!r}:") or re.match(f"(column '{column}', )?row {label!r} ", line):
        return True
    if rows := re.fullmatch(
        rf"(?:column '{column}'|the index) changed within rows (.*)|rows (.*) were not compared", line
    ):
        spans = re.findall(r"(\d+) to (\d+)", (rows[1] or rows[2]).replace(",", ""))
        return any(int(low) <= place <= int(high) for low, high in spans for place in places)
    return (
        line == "its contents were not compared"
        or ("not compared" in line and repr(column) in line)
        or "more change" in line
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_tables(ws, seed):
    chance = random.Random(seed)
    for _ in range(40):
        old, new = table_pair(chance)
        lines, shared = details(ws, old, new), old.index.intersection(new.index)
        assert len(old) == len(new) or any(each.startswith("rows:") for each in lines)
        for column in "nfs":
            for label in shared[old.loc[shared, column] != new.loc[shared, column]]:
                places = old.index.get_loc(label), new.index.get_loc(label)
                assert any(covers(each, column, label, places) for each in lines), (column, label, lines)


def nested(chance, depth=0):
    size = chance.choice([1, 2, 3, 130] if depth < 2 else [1, 2])
    if depth and chance.random() < depth / 7 + 0.3:
        return chance.choice([chance.randrange(99), "text " * chance.choice([1, 90]), None])
    items = [nested(chance, depth + (1 if size < 100 else 9)) for _ in range(size)]
    return items if chance.random() < 0.5 else {f"k{place}": each for place, each in enumerate(items)}


def change_a_leaf(chance, value):
    """Returns its path, as a diff spells it."""
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    step = f"key {key!r}" if isinstance(value, dict) else f"item {key}"
    if isinstance(value[key], dict | list):
        return [step, *change_a_leaf(chance, value[key])]
    value[key] = value[key][:200] + "!" + value[key][200:] if isinstance(value[key], str) else (value[key] or 0) + 1000
    return [step]


@pytest.mark.parametrize("seed", SEEDS)
def test_nested_values(ws, seed):
    chance = random.Random(seed)
    for _ in range(100):
        old = nested(chance)
        new = copy.deepcopy(old)
        paths = [change_a_leaf(chance, new) for _ in range(chance.randint(1, 3))]
        lines = details(ws, old, new)
        for path in paths:
            named = [", ".join(path[:length]) for length in range(1, len(path) + 1)]
            is_listed = any(re.match(rf"{re.escape(each)}(:| changed)", line) for each in named for line in lines)
            within = ("", *(f"{each}, " for each in named))
            is_left = any(
                re.match(rf"{re.escape(each)}(only the first|\d+ \w+ not compared)", line)
                for each in within
                for line in lines
            )
            assert is_listed or is_left, (path, lines)
