"""`processes` on Linux and macOS. A watcher reads a pipe that only this process holds, to learn of its death."""

import sys

assert sys.platform != "win32"

import fcntl
import os
import selectors
import shlex
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

from coldboot.base.system import IS_LINUX, interrupts, linux

_PR_SET_PDEATHSIG = 1
_DEAF = 'trap "" HUP INT TERM; '
_LEADS_A_GROUP = _DEAF + 'read -r line; rm -f -- "$1"; kill -s KILL 0'
_WATCHES_ONE = _DEAF + 'read -r pid; read -r line; kill -s KILL "$pid"'
_BESIDE_A_SHELL = """exec 3<&0 </dev/null
( (trap '' TERM; read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & )
exec /bin/sh -c "$1" 3<&-"""

Selector = selectors.PollSelector  # unlike the default one, it takes a file too, and opens no descriptor


class Group:
    def __init__(self, process: "subprocess.Popen[bytes]", id: int) -> None:
        self.process = process
        self._id = id

    def terminate(self) -> None:
        """Ask them all to end."""
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
            os.killpg(self._id, number)


def start(words: Sequence[str | bytes], **options: Any) -> Group:
    process = subprocess.Popen(words, start_new_session=True, **options)
    return Group(process, process.pid)


@contextmanager
def _watcher(script: str, *words: str) -> "Iterator[subprocess.Popen[bytes]]":
    command, nowhere = ["/bin/sh", "-c", script, "coldboot-watcher", *words], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, process_group=0) as watcher:
        try:
            yield watcher
        finally:
            Group(watcher, watcher.pid).kill()


@contextmanager
def watched(words: Sequence[str], leftover: str, **options: Any) -> Iterator[Group]:
    """`leftover` is a temporary file, to remove if this process dies."""
    with (
        _watcher(_LEADS_A_GROUP, leftover) as watcher,
        subprocess.Popen(words, process_group=watcher.pid, **options) as process,
    ):
        try:
            yield Group(process, watcher.pid)
        finally:
            process.kill()  # it may have left the group


@contextmanager
def watched_shell(command: str, **options: Any) -> Iterator[Group]:
    """A line for the system's shell, which has no input and no terminal."""
    group = start(["/bin/sh", "-c", _BESIDE_A_SHELL, "sh", command.encode()], stdin=subprocess.PIPE, **options)
    with group.process:
        try:
            yield group
        finally:
            group.kill()


@contextmanager
def tied(words: Sequence[str], **options: Any) -> "Iterator[subprocess.Popen[bytes]]":
    """A request to end this process is passed on to it, so that the caller sees how it ends."""
    with ExitStack() as stack:
        pipe = None if IS_LINUX else stack.enter_context(_watcher(_WATCHES_ONE)).stdin

        def tie() -> None:
            if pipe:  # the child has the pipe until its exec, so the watcher cannot miss it
                os.write(pipe.fileno(), b"%d\n" % os.getpid())
            else:
                linux.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

        process = stack.enter_context(subprocess.Popen(words, preexec_fn=tie, **options))
        if threading.current_thread() is threading.main_thread():
            for each in (*interrupts.ENDINGS, *interrupts.HANG_UP):
                stack.callback(signal.signal, each, signal.signal(each, lambda number, _: process.send_signal(number)))
        yield process


def become(words: list[str]) -> NoReturn:
    """Have another program take this one's place."""
    os.execv(words[0], words)


def read_ready(descriptor: int) -> bytes | None:
    """What is waiting in a pipe. None if there is nothing yet, and empty at its end."""
    os.set_blocking(descriptor, False)
    try:
        return os.read(descriptor, 1 << 16)
    except BlockingIOError:
        return None


def shell_line(words: Sequence[str]) -> str:
    """For `watched_shell`."""
    return shlex.join(words)


def posix_shell() -> str:
    return "/bin/sh"


def script_words(script: str) -> list[str]:
    """The command that runs a script."""
    with open(script, "rb") as source:
        names_its_program = source.read(2) == b"#!" and os.access(script, os.X_OK)
    return [script] if names_its_program else [sys.executable if script.endswith(".py") else posix_shell(), script]


# A worker and its host


class WorkerLink:
    """The host's socket to a worker that is yet to start, and the lifeline by which that dies with its host."""

    def __init__(self) -> None:
        self.socket, self._theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self.handles = [self._theirs.fileno(), lifeline]  # the arguments of `join_host`

    def start(self, words: Sequence[str], **options: Any) -> Group:
        return start(words, pass_fds=self.handles, **options)

    def close_theirs(self) -> None:
        self._theirs.close()
        os.close(self.handles[1])

    def interrupt(self, process: "subprocess.Popen[bytes]") -> None:
        process.send_signal(interrupts.STOP)

    def close(self) -> None:
        self.socket.close()
        os.close(self._lifeline)


def join_host(connection: int, lifeline: int) -> socket.socket:
    """In a worker: its socket. From now on, its group ends with the host."""
    for descriptor in (connection, lifeline):
        os.set_inheritable(descriptor, False)
    linux.kill_first_when_out_of_memory(os.getpid())
    if sys.platform == "linux" and IS_LINUX:  # it sends the signal itself, with no process to start
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:  # a thread would have to wait while a C call holds the interpreter
        nowhere = subprocess.DEVNULL
        script = f"exec 3<&0; ({_DEAF}read -r line <&3; kill -s KILL 0) &"
        subprocess.run(["/bin/sh", "-c", script], stdin=lifeline, stdout=nowhere, stderr=nowhere, check=True)
    return socket.socket(fileno=connection)
