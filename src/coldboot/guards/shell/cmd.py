"""From a line of Windows' cmd to simple commands. One that touches files becomes the Unix command that does the same.

As with bash, every branch and the body of every loop counts.
"""

import re

from coldboot.guards.shell import Budget
from coldboot.guards.shell.bash import MARK, Block, SimpleCommand

_TOKEN = re.compile(
    r"""(?P<merge>\d?>&\d) | (?P<redirection>\d?>>?|<) | (?P<end>[&|\n()]+)
    |(?P<word>(?:"[^"\n]*+"?|\^.|[^\s"^&|<>()])++)""",
    re.DOTALL | re.VERBOSE,
)
_PIECE = re.compile(r'"([^"]*)"?|\^(.)', re.DOTALL)
_VARIABLE = re.compile(r"%(\w++)%|!(\w++)!")
_SWITCH = re.compile(r"(?:/-?[a-z?]+(?::[^/]*)?)+", re.IGNORECASE)
_UNIX = {
    **dict.fromkeys(["del", "erase", "rd", "rmdir"], "rm"),
    **dict.fromkeys(["copy", "xcopy", "robocopy"], "cp"),
    **dict.fromkeys(["ren", "rename", "move"], "mv"),
    **dict.fromkeys(["md", "mkdir", "mklink", "attrib"], "touch"),
    **dict.fromkeys(["cd", "chdir"], "cd"),
    "type": "cat",
    "dir": "ls",
    "pushd": "pushd",
}
_RECURSIVE = {"s", "e", "mir"}
_TESTS = ("exist", "defined", "errorlevel")


def parse(source: str, budget: Budget) -> Block:
    """Raises TooComplex once the budget is spent."""
    budget.spend(characters=len(source))
    block, command, redirection = Block(), SimpleCommand(), ""
    for token in _TOKEN.finditer(f"{source}\n"):
        budget.spend()
        if token.lastgroup == "end":
            command.words, command.assignments = _translated(command.words)
            block += [command] if command else []
            command = SimpleCommand(piped_from=command if token[0] == "|" else None)
        elif token.lastgroup == "word" and not redirection:
            command.words.append(_unquoted(token[0]))
        elif token.lastgroup == "word" and redirection != "<" and token[0].lower() != "nul":
            command.outputs.append(_unquoted(token[0]))
        redirection = token[0] if token.lastgroup == "redirection" else ""
    return block


def _unquoted(word: str) -> str:
    """Names of variables ignore case."""
    plain = _PIECE.sub(lambda piece: piece[2] or piece[1], word).replace("\\", "/")
    return _VARIABLE.sub(lambda name: MARK + (name[1] or name[2]).upper() + MARK, plain).replace(
        f"{MARK}CD{MARK}", f"{MARK}PWD{MARK}"
    )


def _translated(words: list[str]) -> tuple[list[str], list[str]]:
    """The Unix command, and what it assigns."""
    name, rest = _command(words)
    if name == "set":
        variable, equals, value = " ".join(rest).partition("=")
        return [], [f"{variable.upper()}={value}"] if equals else []
    if name not in _UNIX:
        return [name, *rest] if name not in ("", "rem") else [], []
    switches = {each for word in rest if _SWITCH.fullmatch(word) for each in word.lower().split("/")}
    paths = [word for word in rest if not _SWITCH.fullmatch(word)]
    if name in ("ren", "rename") and len(paths) == 2:
        paths[1] = "".join(paths[0].rpartition("/")[:2]) + paths[1]
    elif name == "robocopy" and len(paths) > 1:
        paths = [f"{paths[0]}/.", paths[1]]
    elif name in ("del", "erase") and "s" in switches:  # it takes the files of that name in every folder below
        paths += ["/*/".join(path.rpartition("/")[::2]).lstrip("/") for path in paths]
    is_recursive = _UNIX[name] in ("rm", "cp") and (switches & _RECURSIVE or name in ("del", "erase", "robocopy"))
    return [_UNIX[name], *(["-r"] if is_recursive else []), "--", *paths], []


def _command(words: list[str]) -> tuple[str, list[str]]:
    """Its name and its arguments, past whatever only says when or how it runs."""
    at = 0
    while at < len(words):
        name = words[at].lstrip("@").lower()
        if name == "if":
            at += 1 + sum(word.lower() in ("not", "/i") for word in words[at + 1 : at + 3])
            at += (
                1 if "==" in "".join(words[at : at + 1]) else 2 if "".join(words[at : at + 1]).lower() in _TESTS else 3
            )
        elif name in ("", "do", "else", "call", "start") or (at and _SWITCH.fullmatch(name)):
            at += 1
        else:
            joined, *switches = name.split("/")  # as in `rd/s/q`
            if joined in _UNIX and _SWITCH.fullmatch(name[len(joined) :]):
                return joined, [*(f"/{each}" for each in switches), *words[at + 1 :]]
            return name.removesuffix(".exe"), words[at + 1 :]
    return "", []
