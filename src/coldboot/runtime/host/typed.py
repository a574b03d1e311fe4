"""Finding the values that a cell's code spells out, so that they cannot pass for the result of a computation."""

import ast
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress

_PURE = frozenset({"Decimal", "abs", "dict", "float", "int", "list", "max", "min", "round", "str", "sum", "tuple"})
_OF_CONSTANTS = (
    *(ast.Constant, ast.BinOp, ast.UnaryOp, ast.JoinedStr, ast.FormattedValue, ast.Tuple, ast.List, ast.Dict, ast.Set),
    *(ast.operator, ast.unaryop, ast.expr_context, ast.keyword),
)
_LONGEST_CODE = 100_000


class TypedValues:
    """It errs towards "computed": a name that a condition, a loop or a call may have changed does not count.

    Args:
        inputs: the variables that were typed in earlier cells, each with the `repr` of its value.
    """

    def __init__(self, code: str, inputs: Mapping[str, str]) -> None:
        self.names = dict(inputs)  # each with the `repr` of its value, or empty if that is not known
        self.arguments: set[str] = set()  # the `repr` of each that is passed to a call
        self.keys: set[str] = set()  # those that are put with such a value
        self._mutable = {name for name, shown in inputs.items() if not _is_scalar(shown)}
        try:
            with warnings.catch_warnings(action="ignore"):
                self._follow(ast.parse(code if len(code) <= _LONGEST_CODE else "?").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self.names = {}

    def _follow(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.With(body=body) | ast.Try(body=body, handlers=[]):
                    self._forget(*getattr(statement, "items", ()))
                    self._follow([*body, *getattr(statement, "finalbody", ())])
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value) if (
                    self._is_typed(value)
                ):
                    self.names[name] = self._shown(value)
                    is_mutable = any(map(self._may_be_mutable, ast.walk(value)))
                    self._mutable = self._mutable | {name} if is_mutable else self._mutable - {name}
                case _:
                    self._forget(statement)

    def _forget(self, *nodes: ast.AST) -> None:
        inside = [each for node in nodes for each in ast.walk(node)]
        stored = {each.id for each in inside if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
        is_one_step = all(isinstance(node, ast.Assign | ast.Expr) for node in nodes)
        if not is_one_step:  # a loop may use a name after it has changed it
            self._drop(stored)
        for call in (each for each in inside if isinstance(each, ast.Call)):
            self._note_call(call)
        self._drop(stored | set(self._bound_otherwise(inside)))
        printed = {id(each) for call in inside if _calls(call, {"print"}) for each in ast.iter_child_nodes(call)}
        self._drop(
            {each.id for each in inside if isinstance(each, ast.Name) and id(each) not in printed} & self._mutable
        )

    def _drop(self, names: set[str]) -> None:
        self.names = {name: shown for name, shown in self.names.items() if name not in names}

    def _bound_otherwise(self, nodes: list[ast.AST]) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, ast.Global):
                yield from node.names
            elif isinstance(node, ast.alias):
                yield node.asname or node.name
            elif name := getattr(node, "name", None):
                yield name

    def _note_call(self, call: ast.Call) -> None:
        given = [*call.args, *(each.value for each in call.keywords)]
        if not _calls(call, {"print", *_PURE}):
            for each in (part for value in given for part in (value, *_items_of(value))):
                self.arguments.add(self._shown(each) if self._is_typed(each) else "")
        match call:
            case ast.Call(ast.Attribute(_, "put"), [ast.Constant(str(key)), value, *_]) if self._is_typed(value):
                self.keys.add(key)

    def _is_typed(self, value: ast.expr) -> bool:
        functions = {id(node.func) for node in ast.walk(value) if isinstance(node, ast.Call) and _calls(node, _PURE)}
        return all(
            isinstance(node, _OF_CONSTANTS)
            or id(node) in functions
            or _calls(node, _PURE)
            or (isinstance(node, ast.Name) and node.id in self.names)
            for node in ast.walk(value)
        )

    def _may_be_mutable(self, node: ast.AST) -> bool:
        is_named = isinstance(node, ast.Name) and node.id in {*self._mutable, "list", "dict"}
        return is_named or isinstance(node, ast.List | ast.Dict | ast.Set)

    def _shown(self, value: ast.expr) -> str:
        with suppress(ValueError, TypeError):
            return self.names[value.id] if isinstance(value, ast.Name) else repr(ast.literal_eval(value))
        return ""


def _calls(node: ast.AST, names: frozenset[str] | set[str]) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


def _items_of(value: ast.expr) -> list[ast.expr]:
    """`effects.once` takes a function's arguments as a tuple and a dict."""
    return (
        value.elts if isinstance(value, ast.Tuple | ast.List) else value.values if isinstance(value, ast.Dict) else []
    )


def _is_scalar(shown: str) -> bool:
    return shown[:1] in tuple("-0123456789'\"")
