"""The rules of the house that import-linter cannot see."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import coldboot

SOURCE = Path(coldboot.__file__).parent
OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}


def private_names(tree):
    """The private attributes that a module defines, and those that it takes from objects other than `self`."""
    defined, taken = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            (defined if is_own else taken).add(node.attr)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("coldboot"):
            taken.update(alias.name for alias in node.names)
    return [{name for name in names if name.startswith("_") and not name.endswith("__")} for names in (defined, taken)]


def back_doors(source):
    defined, taken = defaultdict(set), defaultdict(set)
    for file in source.rglob("*.py"):
        room = file.relative_to(source).parts[0]
        for table, names in zip((defined, taken), private_names(ast.parse(file.read_bytes())), strict=True):
            table[room] |= names
        defined[room].add(file.stem)
    ours = set().union(*defined.values()) - OF_NAMED_TUPLES  # any other name is a library's
    return {(room, name) for room, names in taken.items() for name in (names & ours) - defined[room]}


def test_no_room_uses_a_private_name_of_another():
    assert back_doors(SOURCE) == set()


def test_such_a_use_is_found(folder):
    (folder / "hall.py").write_text("class Door:\n    def __init__(self):\n        self._key = 1")
    (folder / "yard.py").write_text("print(door._key, sys._getframe())")
    assert back_doors(folder) == {("yard.py", "_key")}


def test_only_the_room_for_the_system_asks_which_one_it_is_on():
    asking = re.compile(
        r"sys\.platform|os\.name\b|\bIS_LINUX\b|^\s*import (platform|fcntl|msvcrt|_winapi)\b", re.MULTILINE
    )
    source = Path(coldboot.__file__).parent
    found = {
        file.parent.relative_to(source).as_posix() for file in source.rglob("*.py") if asking.search(file.read_text())
    }
    assert found == {"base/system"}
