"""A shell command as an effect."""

import os
import re
import selectors
import shutil
import stat
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import file_digest
from itertools import pairwise
from typing import IO, Any, TypedDict

from coldboot.base import data, secrets
from coldboot.base.data import conforms
from coldboot.base.errors import BadInput, NotDone
from coldboot.base.system import processes
from coldboot.effects.model import CommandFailed, ResultNotStored
from coldboot.effects.once import Effects

KEY_VARIABLE = "COLDBOOT_EFFECT_KEY"
KEPT_BYTES = 1 << 20  # of each stream
INPUT_SECONDS = 10.0  # for which standard input may be silent, when it is read for an approval
_INTERPRETER = re.compile(r"(?:ba|da|k|z)?sh|python[\d.]*|node|ruby|perl|php")
_SOURCES = (".sh", ".py", ".js", ".mjs", ".ts", ".rb", ".pl", ".php")
_WORD = re.compile(r"""[^\s;&|()'"`]+""")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_OF_THE_SESSION = re.compile(r"COLDBOOT_\w+|PATH|(?:OLD)?PWD|SHLVL|TERM|_")  # they differ between a shell and a job
_LAST_CHARACTERS = 2000  # of its standard error, if it ends in doubt
_TIMED_OUT = (28, 124)  # as curl and timeout exit

Echo = Callable[[str, bytes], None]


@dataclass(frozen=True)
class CommandResult:
    key: str
    status: str  # done, failed (surely not done) or unknown
    exit_status: int | None  # None, like the output, if a replay has no result
    stdout: bytes | None
    stderr: bytes | None
    cut: bool  # it printed more than was kept
    replayed: bool
    note: str | None = None  # why a replay has no output


class _Ran(TypedDict):
    exit_status: int
    stdout: bytes
    stderr: bytes
    cut: bool


class CommandTimedOut(CommandFailed):
    """Or was ended by a signal."""


def run_once(
    effects: Effects,
    key: str,
    command: Sequence[str],
    echo: Echo,
    *,
    done: Collection[int] = (),
    not_done: Collection[int] = (),
    folder: str = "",
    **options: Any,
) -> CommandResult:
    """Run a command unless its key is on record, passing its output to `echo` either way.

    Exit status 0, or one in `done`, means that it was done. One in `not_done` frees the key. Any other leaves it in
    doubt: a command can fail after it has acted. `folder` is where it runs, from the root of the project.
    """
    if both := {0, *done} & {*not_done}:
        raise BadInput(f"Exit status {min(both)} cannot mean both done and not done.", hint="Name it only once.")
    ran: dict[str, Any] = {}
    stdin: bytes | None = None  # unless it is read for an approval, the command has ours

    def carried() -> dict[str, Any]:
        nonlocal stdin
        stdin = _read_input(key) if stdin is None else stdin
        found = {"stdin": _as_text(stdin), "folder": folder, **_script_and_variables(command)}
        return {name: value for name, value in found.items() if value}

    def shell(command: list[str]) -> dict[str, Any]:
        last_words: deque[int] = deque(maxlen=8 * _LAST_CHARACTERS)  # more than is kept, since half a secret is missed

        def listen(stream: str, piece: bytes) -> None:
            last_words.extend(piece[-8 * _LAST_CHARACTERS :] if stream == "stderr" else b"")
            echo(stream, piece)

        with _as_file(stdin) as file:
            ran.update(_run(command, key, listen, file))
        if ran["exit_status"] in not_done:
            raise NotDone(f"exit status {ran['exit_status']}")
        if ran["exit_status"] not in (0, *done):
            is_timeout = ran["exit_status"] in _TIMED_OUT or ran["exit_status"] > 128
            said = secrets.redact(bytes(last_words).decode(errors="replace")).text[-_LAST_CHARACTERS:]
            raise (CommandTimedOut if is_timeout else CommandFailed)(f"exit status {ran['exit_status']}", said)
        return ran

    shell.__qualname__ = "command"
    vars(shell)["stands_for"] = carried
    try:
        stored = effects.once(key, shell, (list(command),), **options)
    except (NotDone, CommandFailed) as error:
        if not ran:
            raise
        return CommandResult(key, "failed" if isinstance(error, NotDone) else "unknown", **ran, replayed=False)
    if ran:
        return CommandResult(key, "done", **ran, replayed=False)
    if not conforms(stored, _Ran):  # a person resolved it, it was erased, or another clone ran it
        note = stored.note if isinstance(stored, ResultNotStored) else "its result is not that of a command"
        return CommandResult(key, "done", None, None, None, cut=False, replayed=True, note=note)
    echo("stdout", stored["stdout"])
    echo("stderr", stored["stderr"])
    return CommandResult(key, "done", **stored, replayed=True)


def _read_input(key: str) -> bytes:
    """All of standard input. A terminal or another device gives none, since what it will give cannot be shown."""
    content = bytearray()
    try:
        if stat.S_ISCHR(os.fstat(0).st_mode):
            return b""
        (waiting := processes.Selector()).register(0, selectors.EVENT_READ)
        while len(content) <= data.MAX_BYTES and waiting.select(INPUT_SECONDS):
            if not (piece := os.read(0, 1 << 20)):
                return bytes(content)
            content += piece
    except OSError:  # it is closed
        return b""
    is_large = len(content) > data.MAX_BYTES
    problem = f"is over {data.MAX_BYTES >> 20} MiB" if is_large else f"has been silent for {INPUT_SECONDS:g} s"
    raise BadInput(
        f"Effect {key!r} needs approval, and its standard input cannot be shown: it {problem}. Nothing was sent.",
        hint="Give it from a file, or add `< /dev/null` if the command needs none.",
    )


def _as_text(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


@contextmanager
def _as_file(content: bytes | None) -> Iterator[IO[bytes] | None]:
    if content is None:
        yield None
        return
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


def _script_and_variables(command: Sequence[str]) -> dict[str, str]:
    """These are to a command what its code and its globals are to a function."""
    scripts, text = [], " ".join(command)
    for name, path, is_source in _programs(command):
        with suppress(OSError), open(path, "rb") as file:
            is_script = is_source or file.peek(2).startswith(b"#!")
            if is_script or os.path.dirname(name):
                text += f" {file.read(KEPT_BYTES).decode(errors='replace')}" if is_script else ""
                file.seek(0)
                scripts.append(f"{name} (sha256 {file_digest(file, 'sha256').hexdigest()[:32]})")
    found = {"script": ", ".join(dict.fromkeys(scripts))}
    named = (each for each in _VARIABLE.findall(text) if not _OF_THE_SESSION.fullmatch(each))
    return found | {f"environ.{each}": os.environ.get(each, "") for each in named}


def _programs(command: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """The files that a command may run, also behind `env` or in `sh -c`: name, path, and whether it is source code."""
    if not _is_interpreter(command[0]) and (path := shutil.which(command[0])):
        yield command[0], path, False
    words = [word for each in command for word in ([each] if os.path.isfile(each) else _WORD.findall(each))]
    awaits_script = False
    for before, word in pairwise(["", *words]):
        name = f"{word.replace('.', '/')}.py" if awaits_script and before == "-m" else word
        if not _is_interpreter(word) and os.path.isfile(name):
            is_source = awaits_script or name.endswith(_SOURCES)
            if is_source or (os.path.dirname(name) and os.access(name, os.X_OK)):
                yield name, name, is_source
        awaits_script = _is_interpreter(word) or (awaits_script and word.startswith("-"))


def _is_interpreter(word: str) -> bool:
    return _INTERPRETER.fullmatch(os.path.basename(word).removesuffix(".exe")) is not None


def _run(command: list[str], key: str, echo: Echo, stdin: IO[bytes] | None) -> dict[str, Any]:
    """The command ends if this process is killed. Left running, it could act after someone resolved it."""
    kept, pipe = {"stdout": bytearray(), "stderr": bytearray()}, subprocess.PIPE
    starting = processes.tied(command, env=os.environ | {KEY_VARIABLE: key}, stdin=stdin, stdout=pipe, stderr=pipe)
    with ExitStack() as stack:
        try:
            process = stack.enter_context(starting)
        except (OSError, ValueError) as error:
            hint = "Check that it can be run." if shutil.which(command[0]) else "Check its name. For a pipe, use sh -c."
            cause = getattr(error, "strerror", error)
            raise NotDone(f"{command[0]!r} could not be started: {cause}.", hint=hint) from None
        for name, piece in _output_of(process):
            kept[name] += piece[: KEPT_BYTES + 1 - len(kept[name])]
            echo(name, piece)
    status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    cut = any(len(each) > KEPT_BYTES for each in kept.values())
    return {"exit_status": status, "cut": cut, **{name: bytes(each[:KEPT_BYTES]) for name, each in kept.items()}}


def _output_of(process: "subprocess.Popen[bytes]") -> Iterator[tuple[str, bytes]]:
    """Until it exits: a daemon that it leaves behind may keep the pipes open for ever."""
    with processes.Selector() as selector:
        for name in ("stdout", "stderr"):
            selector.register(getattr(process, name), selectors.EVENT_READ, name)
        reads_after_exit = 64
        while selector.get_map() and reads_after_exit:
            has_exited = process.poll() is not None
            events = selector.select(0 if has_exited else 0.1)
            reads_after_exit = (reads_after_exit - 1 if events else 0) if has_exited else reads_after_exit
            for ready, _ in events:
                if piece := os.read(ready.fd, 1 << 16):
                    yield ready.data, piece
                else:
                    selector.unregister(ready.fileobj)
