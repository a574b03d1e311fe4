"""Proof that a cell only read its variables, so that the commit need not look at them.

It holds for a cell in which every operation is on a short list of harmless ones, and every object is plain data or a
table. Such a cell has nothing to call that could change a value. Whatever is not listed fails the proof, and then the
values are compared as usual.
"""

import ast
import builtins
import sys
from dataclasses import dataclass, field

from coldboot.base import libraries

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


def only_reading(tree: ast.Module) -> Reading | None:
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
