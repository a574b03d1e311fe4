"""Proof that a cell only read its variables, so that the commit need not look at them.

It holds for a cell in which every operation is on a short list of harmless ones, and every object is plain data or a
table. Such a cell has nothing to call that could change a value. Whatever is not listed fails the proof, and then the
values are compared as usual.
"""

import ast
import builtins
import sys
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from types import CodeType

from coldboot.base import libraries
from coldboot.runtime import source
from coldboot.runtime.protocol import RESERVED, is_setting
from coldboot.runtime.values.arrays import pandas_copies_on_write
from coldboot.runtime.values.heap import Heap, Unit
from coldboot.runtime.values.survey import shares_nothing

_SYNTAX = (
    *(ast.Module, ast.Expr, ast.Assign, ast.If, ast.For, ast.Assert, ast.Pass, ast.Break, ast.Continue),
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.JoinedStr, ast.FormattedValue, ast.Starred, ast.Slice),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Lambda, ast.arguments, ast.NamedExpr),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.comprehension),
    *(ast.boolop, ast.operator, ast.unaryop, ast.cmpop, ast.Load, ast.Store),
)
_FUNCTIONS = {
    name: vars(builtins)[name]
    for name in """
    abs all any bool dict enumerate float frozenset int isinstance len list max min print range repr reversed round set
    sorted str sum tuple zip
    """.split()  # noqa: SIM905
}
# Of containers, text, arrays and tables. None changes its object when it is given one argument by position.
_ATTRIBUTES = frozenset(
    """
    get keys values items count index copy most_common
    startswith endswith lower upper strip split splitlines join find
    shape size ndim dtype dtypes columns empty T iloc loc at iat str len contains
    sum mean median min max std var any all argmin argmax idxmin idxmax abs round quantile corr item tolist to_list
    head tail describe unique nunique value_counts isna notna isin between nlargest nsmallest groupby sort_values
    dropna to_dict
    """.split()  # noqa: SIM905
)
_WRITING_KEYWORDS = frozenset({None, "out", "inplace", "into"})  # None stands for `**options`
_LIBRARIES = ("numpy", "pandas")
_QUICK_TO_COMPARE = 32 << 10  # bytes
_ABSENT = object()


@dataclass
class Reading:
    """What a cell that only reads does name."""

    names: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    given_columns: set[str] = field(default_factory=set)  # each `name` in `name["text"] = ...`: its one way to write

    def calls_what_it_seems_to(self) -> bool:
        """Whether the builtins and the tables' methods that it names are the real ones."""
        if any(vars(builtins)[name] is not _FUNCTIONS[name] for name in self.names & _FUNCTIONS.keys()):
            return False
        kinds = libraries.loaded("pandas", "DataFrame", "Series", "Index")
        found = (getattr(kind, name, None) for kind in kinds for name in self.attributes)
        codes = filter(None, (getattr(each, "__code__", None) for each in found))
        homes = tuple(sys.modules[name].__path__[0] for name in _LIBRARIES if name in sys.modules)
        return all(code.co_filename.startswith(homes) for code in codes)


class Prover:
    """Proves it for the cells of one heap."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        # A thread or a signal handler can run an earlier cell's function at any time, and reach these variables.
        self.named_by_functions: set[str] = set()
        self._was_exposed = False

    def _touched(self) -> dict[str, Unit]:
        return {name: unit for name, unit in self._heap.touched.items() if not is_setting(name)}

    def _is_out_of_reach(self, unit: Unit) -> bool:
        """Whether only the cell's own code can have changed it."""
        return unit.is_inert and unit not in self._heap.held and self.named_by_functions.isdisjoint(unit.values)

    def prove(self, tree: ast.Module, own_builtins: Set[str]) -> Reading | None:
        """For a cell that has run, and was given nothing but variables and builtins."""
        units = self._touched().values()
        if self._was_exposed or sum(unit.size for unit in units) < _QUICK_TO_COMPARE:
            return None
        reading = _only_reading(tree) if all(map(self._is_out_of_reach, units)) else None
        if reading is None or reading.names & {*RESERVED, *own_builtins}:
            return None
        frames, values = libraries.loaded("pandas", "DataFrame"), self._heap.globals
        if not all(type(values.get(name)) in frames and pandas_copies_on_write() for name in reading.given_columns):
            return None
        return reading if reading.calls_what_it_seems_to() else None

    def pass_over(self, bindings: dict[str, object]) -> dict[str, object]:
        """Take the variables that were only read out of the save, unless a new one may hold a part of them."""
        touched = self._touched()
        assigned = {
            name
            for name, value in bindings.items()
            if not is_setting(name) and (name not in touched or touched[name].values.get(name, _ABSENT) is not value)
        }
        if not all(shares_nothing(bindings[name]) for name in assigned):
            return {}
        units = [unit for unit in set(touched.values()) if assigned.isdisjoint(unit.values)]
        for unit in units:
            self._heap.leave_unchecked(unit)
        return {name: bindings.pop(name) for unit in units for name in unit.values if name in bindings}

    def note_functions(self, codes: Iterable[CodeType], loaded: Iterable[Unit], reach: source.HiddenAccess) -> None:
        """Remember which variables the functions of a cell, and those that it loaded, could reach later."""
        self._was_exposed |= reach.exposes or not reach.reads.isdisjoint(("exec", "eval"))
        for unit in loaded:
            self.named_by_functions |= unit.reach.reads
        for code in codes:
            for inner in source.nested_code(code):
                if inner is not code and not inner.co_name.endswith("comp>"):
                    self.named_by_functions |= source.globals_read(inner)


def _only_reading(tree: ast.Module) -> Reading | None:
    """None unless all that the cell does is harmless, given that its variables are plain data or tables."""
    reading = Reading()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Load()) if name in _FUNCTIONS or not hasattr(builtins, name):
                reading.names.add(name)
            case ast.Name(name, ast.Store()) | ast.arg(name) if not hasattr(builtins, name):
                reading.assigned.add(name)
            case ast.Attribute(_, name, ast.Load()) if name in _ATTRIBUTES:
                reading.attributes.add(name)
            case ast.Subscript(ast.Name(name), ast.Constant(str()), ast.Store()):
                reading.given_columns.add(name)
            case ast.Call(ast.Name(name)) if name in _FUNCTIONS:
                pass
            case ast.Call(ast.Attribute(_, name), arguments) if name == "get" or _is_at_most_one(arguments):
                pass  # numpy takes `out` by position too
            case ast.Subscript(ctx=ast.Load()):
                pass
            case ast.keyword(name) if name not in _WRITING_KEYWORDS:
                pass
            case _ if not isinstance(node, _SYNTAX):
                return None
    return None if reading.given_columns & reading.assigned else reading


def _is_at_most_one(arguments: list[ast.expr]) -> bool:
    return len(arguments) <= 1 and not any(isinstance(each, ast.Starred) for each in arguments)
