"""The two tests of a model's work: the check that its answer must pass, and the rules that its code must keep."""

import ast
import inspect
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from coldboot.agent import replies
from coldboot.agent.driver import Driver
from coldboot.agent.results import AFRESH, GO_ON
from coldboot.base.errors import BadInput, NotFound, StoreError
from coldboot.base.text import one_line
from coldboot.project import checks
from coldboot.workspace.facade import Workspace

Check = Callable[[Workspace], Any] | str  # a function of the attempt's workspace, or the name of a configured check
_LONGEST_REASON = 2000
_RETURNED_NONE = "The check returned None. It has to return True to pass."

_RULE_KINDS = ("imports", "calls", "attributes", "patterns")
_SHELLS = re.compile(r"os\.(system|popen)|subprocess\.(run|call|check_call|check_output|Popen|get(status)?output)")
_WRITERS = re.compile(
    r".*\.((to|write)_(csv|json|parquet|excel|pickle|html)|savefig)|os\.(remove|unlink)|shutil\.rmtree"
)
_MAGIC = re.compile(r"^([ \t]*)(?:\w+ *= *)?([!%])(.*)$", re.MULTILINE)
_SHELL_CELL = re.compile(r"\s*%%(?:bash|sh)\b.*\n")


# The answer


def check_name(workspace: Workspace, check: object) -> str | None:
    """A check's name for the journal. Raises BadInput for one that could never run, before any model is paid."""
    if isinstance(check, str):
        return checks.chosen(workspace.path, check)[0].name
    if check is None:
        return None
    try:
        inspect.signature(check).bind(workspace)  # type: ignore[arg-type]
    except TypeError:
        raise BadInput(
            "check is neither a function of one argument nor the name of a check.",
            hint='Pass one such as `lambda ws: ws.vars["answer"] > 0`.',
        ) from None
    except ValueError:  # a built-in that gives no signature
        pass
    return one_line(getattr(check, "__name__", type(check).__name__), 80)


def resumed_check(workspace: Workspace, name: str | None) -> str | None:
    """The check for a task that is resumed without one. Leaving it out must not get an answer past it."""
    try:
        return name and check_name(workspace, name)
    except (BadInput, NotFound):
        raise BadInput(
            f"This task was begun with the check {name}, and cannot go on without it.",
            hint=f"Pass the check again, or start afresh with {AFRESH}.",
        ) from None


def judge(workspace: Workspace, check: Check, driver: Driver) -> tuple[bool, str, bool]:
    """Whether an attempt passes, anything that the check said, and whether its evidence is suspect."""
    if isinstance(check, str):
        checked = workspace.check(check)
        return checked.ok, checked.text, any(each.suspect for each in checked.checks)
    return *_call(workspace, check, driver), False


def _call(workspace: Workspace, check: Callable[[Workspace], Any], driver: Driver) -> tuple[bool, str]:
    """An exception is a failure."""
    try:
        returned = check(workspace)
        if inspect.isawaitable(pending := returned):
            returned = driver.wait(lambda: pending)
    except StoreError:
        raise
    except Exception as error:
        return False, f"{type(error).__name__}: {error}"[:_LONGEST_REASON].removesuffix(": ")
    verdict, reason = verdict_of(returned)
    if verdict is None:
        return False, reason or _RETURNED_NONE
    if isinstance(verdict, int | float | list | tuple | dict | set) and not verdict:  # as from `rows and ...`
        return False, reason[:_LONGEST_REASON]
    if verdict is not True:  # a list of faults, an exit status and a generator are all truthy
        raise BadInput(
            f"The check returned neither True nor False, but a value of type {type(verdict).__name__}.",
            hint=f"Have it return one of those. {GO_ON}.",
        )
    return True, reason[:_LONGEST_REASON]


def verdict_of(returned: Any) -> tuple[Any, str]:
    """The verdict in what a check returned, and the reason. Words alone are a complaint, and a cell is its `ok`."""
    match returned:
        case str(reason):
            return False, reason
        case (verdict, str() | None as reason) if isinstance(returned, tuple):
            return verdict_of(verdict)[0], reason or ""
    verdict = getattr(returned, "ok", returned)
    is_numpy_scalar = getattr(verdict, "shape", None) == ()
    return verdict.item() if is_numpy_scalar else verdict, ""


# The code


@dataclass(frozen=True)
class CodeRules:
    """What `forbid=` bars from a model's code. Like the project's guards, it reads the code and does not run it.

    That catches a careless model. Only the sandbox stops a hostile one.
    """

    imports: Sequence[str] = ()
    calls: Sequence[str] = ()
    attributes: Sequence[str] = ()
    patterns: Sequence[str] = ()

    @classmethod
    def checked(cls, given: Mapping[str, Sequence[str]] | None) -> "CodeRules":
        hint = f'Give lists of text under any of {", ".join(_RULE_KINDS)}, as in {{"imports": ["socket"]}}.'
        if not isinstance(given, Mapping | None):
            raise BadInput(f"forbid is a {type(given).__name__}, not a dict.", hint=hint)
        for kind, names in (given or {}).items():
            is_list = isinstance(names, list | tuple | set) and all(isinstance(each, str) and each for each in names)
            if kind not in _RULE_KINDS or not is_list:
                raise BadInput(f"forbid has {kind!r}: {names!r}.", hint=hint)
        rules = cls(**{kind: sorted(names) for kind, names in (given or {}).items()})
        for pattern in rules.patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise BadInput(
                    f"The pattern {pattern!r} is wrong: {error}.", hint="Give a regular expression."
                ) from None
        return rules

    def described(self) -> list[str]:
        return [f"{kind}: {', '.join(names)}" for kind in _RULE_KINDS if (names := getattr(self, kind))]

    def objection(self, workspace: Workspace, code: str) -> str | None:
        """Why these rules or the project's guards refuse the code, if they do. A guard's refusal is journaled."""
        tree = replies.tree_of(code)
        magics = [] if tree else _MAGIC.findall(code)
        tree = tree or replies.tree_of(_MAGIC.sub(r"\1pass", code)) or ast.Module([], [])
        if (self.imports or self.calls or self.attributes) and magics:
            return "Write plain Python, with no line that starts with % or !."
        names = _Names(tree)
        if broken := next(self._broken(code, tree, names), None):
            return f"It {broken}, which is not allowed. Find another way."
        commands = [rest for _, mark, rest in magics if mark == "!"] + list(_commands(tree, names))
        if shell_cell := _SHELL_CELL.match(code):
            commands.append(code[shell_cell.end() :])
        verdicts = chain(
            (workspace.guards.check(command) for command in commands),
            (workspace.guards.check(path=path) for path in _written_paths(tree, names)),
        )
        return next((each.message for each in verdicts if not each.allowed), None)

    def _broken(self, code: str, tree: ast.Module, names: "_Names") -> Iterator[str]:
        for module in names.imported:
            yield from (f"imports {rule}" for rule in self.imports if f"{module}.".startswith(f"{rule}."))
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and node.attr in self.attributes:
                yield f"uses the attribute {node.attr}"
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):  # `f = eval` too
                yield from (f"uses {rule}" for rule in self.calls if names.of(node).removeprefix("builtins.") == rule)
        yield from (f"matches {pattern!r}" for pattern in self.patterns if re.search(pattern, code))


class _Names:
    """What the code's names stand for, given its imports."""

    def __init__(self, tree: ast.Module) -> None:
        self.imported: list[str] = []
        self._aliases: dict[str, str] = {}
        for node in ast.walk(tree):
            match node:
                case ast.Import(aliases):
                    self.imported += [alias.name for alias in aliases]
                    self._aliases |= {alias.asname: alias.name for alias in aliases if alias.asname}
                case ast.ImportFrom(module, aliases):
                    self.imported += [f"{module}.{alias.name}" for alias in aliases]
                    self._aliases |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in aliases}
                case ast.Call(
                    ast.Name("__import__" | "import_module") | ast.Attribute(_, "import_module"),
                    [ast.Constant(str(module)), *_],
                ):
                    self.imported.append(module)

    def of(self, node: ast.expr) -> str:
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        return ".".join([self._aliases.get(node.id, node.id) if isinstance(node, ast.Name) else "?", *attributes])


def _text(node: ast.expr) -> str | None:
    """A string or a command line, with `_` for each piece that is only known when the code runs."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(pieces):
            return "".join(_text(piece) or "_" for piece in pieces)
        case ast.List(words) | ast.Tuple(words):
            return shlex.join(_text(word) or "_" for word in words)
    return None


def _commands(tree: ast.Module, names: _Names) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and node.args and _SHELLS.fullmatch(names.of(node.func)):
            yield from filter(None, [_text(node.args[0])])


def _written_paths(tree: ast.Module, names: _Names) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("open"), [path, *rest], keywords):
                modes = [*rest[:1], *(each.value for each in keywords if each.arg == "mode")]
                yield from filter(None, (_text(path) for mode in modes if set(_text(mode) or "") & set("wax+")))
            case ast.Call(ast.Attribute(ast.Call(_, [path]), "write_text" | "write_bytes" | "unlink")):
                yield from filter(None, [_text(path)])
            case ast.Call(function, [path, *_]) if _WRITERS.fullmatch(names.of(function)):
                yield from filter(None, [_text(path)])
