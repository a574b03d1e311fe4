"""Notebook magics. IPython translates the syntax; the magics that make sense in a cell are carried out here.

IPython's own shell is not started, since it would take over the process and fill the namespace with its history.
"""

import os
import re
import shlex
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coldboot.base.system import ospath, processes
from coldboot.base.text import decode

_LOOKS_LIKE_MAGIC = re.compile(r"^\s*(\w+\s*=\s*)?[%!]|\?\s*$", re.MULTILINE)
_NOTEBOOK_ONLY = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload")
_SHELL_PIECE = re.compile(r"""\\.|\{\{|\}\}|\$\$|\$\{[^}]*\}|\{([^{}]+)\}|\$([^\W\d]\w*)|.""", re.DOTALL)


class UsageError(Exception):
    """A magic that cells do not have. IPython's error has the same name."""


def translate(code: str, error: SyntaxError) -> str | None:
    """The code as plain Python, or None if it has no magics or IPython is not installed."""
    if not _LOOKS_LIKE_MAGIC.search(code):
        return None
    try:
        from IPython.core.inputtransformer2 import TransformerManager
    except ImportError:
        error.add_note("Notebook magics need IPython: pip install 'coldboot[magics]'")
        return None
    translated: str = TransformerManager().transform_cell(code)
    return translated if "get_ipython()" in translated else None


class Shell:
    """What `get_ipython()` returns."""

    def __init__(self, namespace: dict[str, Any], run: Callable[[str], object], names: Callable[[], list[str]]) -> None:
        self._globals = namespace
        self._run = run
        self._line_magics: dict[str, Callable[[str], object]] = {
            "time": self._time,
            "timeit": self._timeit,
            "cd": lambda line: os.chdir(ospath.expanduser(" ".join(shlex.split(line)) or "~")),
            "pwd": lambda line: os.getcwd(),
            "env": _env,
            "pip": lambda line: self.system(f"{shlex.quote(sys.executable)} -m pip {line}"),
            "ls": lambda line: self.system(f"ls {line}"),
            "run": lambda line: run(decode(Path(line.strip()).read_bytes(), line.strip(), python=True)),
            "who": lambda line: print(*names()),
            "pinfo": lambda line: help(run(line)),
            **dict.fromkeys(_NOTEBOOK_ONLY, lambda line: None),
        }
        self._cell_magics: dict[str, Callable[[str, str], object]] = {
            "time": lambda line, body: self._time(body),
            "timeit": lambda line, body: self._timeit(f"{line} \n{body}"),
            "bash": lambda line, body: _script("bash", body),
            "sh": lambda line, body: _script("sh", body),
            "writefile": _write_file,
        }

    def run_line_magic(self, name: str, line: str) -> object:
        return _choose("%", name, self._line_magics)(line)

    def run_cell_magic(self, name: str, line: str, body: str) -> object:
        return _choose("%%", name, self._cell_magics)(line, body)

    def system(self, command: str) -> None:
        with self._start(command) as process:
            for line in process.stdout or ():
                sys.stdout.write(line)

    def getoutput(self, command: str) -> list[str]:
        with self._start(command) as process:
            return process.communicate()[0].splitlines()

    def _start(self, command: str) -> "_Command":
        caller = sys._getframe(2)
        scope = caller.f_locals if caller.f_globals is self._globals else self._globals
        return _Command(*_with_values(command, lambda expression: eval(expression, self._globals, scope)))

    def _time(self, code: str) -> object:
        cpu, wall = time.process_time(), time.perf_counter()
        value = self._run(code)
        print(f"CPU time: {time.process_time() - cpu:.3g} s\nWall time: {time.perf_counter() - wall:.3g} s")
        return value

    def _timeit(self, line: str) -> None:
        options = re.match(r"(?:\s*-[nr]\s*\d+)*\s*", line)
        assert options
        counts = {letter: int(count) for letter, count in re.findall(r"-([nr])\s*(\d+)", options[0])}
        timer = timeit.Timer(line[options.end() :], globals=self._globals)
        loops = counts.get("n") or timer.autorange()[0]
        runs = timer.repeat(counts.get("r", 3), loops)
        print(f"{min(runs) / loops:.3g} s per loop (best of {len(runs)} runs, {loops} loops each)")


class _Command(subprocess.Popen[str]):
    """A shell command that does not outlive a cell that is stopped while it runs."""

    def __init__(self, command: str, values: dict[str, str], shell: str = "") -> None:
        super().__init__(
            [shell or processes.posix_shell(), "-c", command],
            env=os.environ | values,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is not None:
            self.kill()
        super().__exit__(kind, error, traceback)


def _with_values(command: str, evaluate: Callable[[str], object]) -> tuple[str, dict[str, str]]:
    """Expand `{expression}` and `$name`. The values travel in the environment, so they are never shell syntax."""
    values: dict[str, str] = {}
    pieces, quote = [], ""
    for match in _SHELL_PIECE.finditer(command):
        piece = match[0]
        expression = match[1] or (match[2] if quote != "'" else None)
        if piece in ("'", '"') and quote in ("", piece):
            quote = "" if quote else piece
        elif piece in ("{{", "}}", "$$"):
            piece = piece[0]
        elif expression:
            try:
                text = str(evaluate(expression))
            except (NameError, SyntaxError):  # the shell's own, such as $HOME or awk's {print $1}
                pass
            else:
                name = f"COLDBOOT_VALUE_{len(values)}"
                values[name], piece = text, f'{quote}"${name}"{quote}'
        pieces.append(piece)
    return "".join(pieces), values


def _choose(sign: str, name: str, magics: dict[str, Any]) -> Any:
    if name not in magics:
        raise UsageError(f"{sign}{name} is not available in a cell. These are: {', '.join(sign + n for n in magics)}.")
    return magics[name]


def _env(line: str) -> object:
    name, *value = re.split(r"\s*=\s*|\s+", line.strip(), maxsplit=1)
    if not value:
        return os.environ[name] if name else sorted(os.environ)
    os.environ[name] = value[0]
    return None


def _script(shell: str, body: str) -> None:
    with _Command(body, {}, shell) as process:
        for line in process.stdout or ():
            sys.stdout.write(line)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, shell)


def _write_file(line: str, body: str) -> None:
    *options, name = shlex.split(line) or [""]
    with open(name, "a" if {"-a", "--append"} & set(options) else "w", encoding="utf-8") as file:
        file.write(body)
    print(f"Wrote {name}")
