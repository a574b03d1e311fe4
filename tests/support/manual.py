"""The manual's pages, and running the examples in them.

A page's `python` blocks are one program, and a `text output` block is what the block before it prints. Its `sh` and
`console` blocks are one shell session, in which a block such as `python file=pay.py` is saved first. A `console` block
shows each command after `$ `, with its output. `console unchecked` needs something that a test does not have, and
`console demo` is a part of what the demo prints.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
RELEASE = "7dfbbf8e584de0c042ed2c2c1e37aeb8c2c797a2"  # the commit whose manual programs rely on
HOME = "/home/ada"  # what the manual calls the test's home folder

_FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```", re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_END_OF_STEP = "\x1e"
_DIFFERS_EACH_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+(?:Z|[+-]\d\d:\d\d)?)?"  # a time
    r"|\d{8}T\d{6}Z-?\w*|\b[rt]?[0-9a-f]{7,}\b"  # an id
    r"|\b[\d.]+ (?:m?s|[kKM]?i?B)\b"  # a duration or a size
)


class Step(NamedTuple):
    code: str
    shown: str | None = None  # its output in the manual, if that shows any


def with_the_release(folder, program):
    """The program, made to import the release's source, which is unpacked in this folder."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "src"], capture_output=True)
    if archive.returncode:
        pytest.skip("This checkout does not have the release's commit.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    prelude = f"import sys; sys.path.insert(0, {str(folder / 'src')!r}); import coldboot"
    return f"{prelude}; assert coldboot.__file__.startswith(sys.path[0])\n{textwrap.dedent(program)}"


def blocks(page, language):
    found = [body for info, body in _FENCE.findall(page.read_text()) if info == language]
    return [block for block in found if not block.startswith("make ")]


def python_steps(page):
    steps = []
    for info, body in _FENCE.findall(page.read_text()):
        if info == "python":
            steps.append(Step(body))
        elif info == "text output":
            steps[-1] = Step(steps[-1].code, body)
    return steps


def shell_steps(page):
    steps = []
    for info, body in _FENCE.findall(page.read_text()):
        if saved := re.fullmatch(r"\w+ (file|append)=(\S+)", info):
            steps.append(Step(f"printf %s {shlex.quote(body)} {'>' if saved[1] == 'file' else '>>'} {saved[2]}"))
        elif info == "sh" and not body.startswith("make "):
            steps.append(Step(body))
        elif info == "console":
            steps += [Step(*each) for each in _COMMAND.findall(body)]
    return steps


def run_python(steps):
    """What each step prints."""
    program = "".join(f"{step.code}\nprint({_END_OF_STEP!r}, end='')\n" for step in steps)
    return _run([sys.executable, "-u", "-c", program], subprocess.PIPE)


def run_shell(steps):
    """What each step prints on either stream. Only a command whose output is shown may fail."""
    lines = (f"set {'-e' if each.shown is None else '+e'}\n{each.code}\nprintf '{_END_OF_STEP}'\n" for each in steps)
    return _run(["bash", "-c", "".join(lines)], subprocess.STDOUT)


def _run(words, errors):
    home = os.environ["HOME"]
    folder = Path(home, "project")
    folder.mkdir()
    Path(home, ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "LOGNAME": "ada", "COLUMNS": "120"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors}
    done = subprocess.run(words, cwd=folder, env=environment, text=True, **streams)
    assert done.returncode == 0, done.stdout + (done.stderr or "")
    return done.stdout.replace(home, HOME).split(_END_OF_STEP)[:-1]


def agrees(shown, printed):
    """Whether the manual shows this output, apart from ids, times and spacing. In the manual, … is any text."""
    shown, printed = (" ".join(_DIFFERS_EACH_TIME.sub("#", each).split()) for each in (shown, printed))
    return bool(re.fullmatch(".*".join(re.escape(each.strip()) for each in shown.split("…")), printed))


def shell(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, encoding="utf-8", **options).stdout
