"""`processes` on Windows. A group is a job object, whose processes end when its one handle closes."""

import sys

assert sys.platform == "win32"

import _thread
import _winapi
import ctypes
import errno
import os
import re
import select
import selectors
import shutil
import signal
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hmac import compare_digest
from typing import Any, NoReturn

from coldboot.base.system import interrupts, win32

_SUSPENDED = 0x4
_EXTENDED_LIMITS, _KILL_ON_CLOSE, _MAY_BREAK_AWAY = 9, 0x2000, 0x800
_KILLED = 128 + interrupts.KILL  # the exit status, as a shell would give it elsewhere
_SYNTAX_OF_CMD = re.compile(r'[\r\n"%!^&|<>]')
_LOOK_SECONDS = 0.002
_PASSWORD_BYTES = 16


class Group:
    def __init__(self, words: Sequence[str] | str, **options: Any) -> None:
        """The process runs only once it is in the job, so nothing that it starts can be outside."""
        self._job = win32.create_job(None, None)
        self.close = weakref.finalize(self, _winapi.CloseHandle, self._job)
        self.close.atexit = False
        self.limit(_KILL_ON_CLOSE | _MAY_BREAK_AWAY)
        flags = options.pop("creationflags", subprocess.CREATE_NEW_PROCESS_GROUP) | _SUSPENDED
        command = words if isinstance(words, str) else _with_program(words, options.get("cwd"), options.get("env"))
        self.process: subprocess.Popen[bytes] = subprocess.Popen(command, creationflags=flags, **options)
        handle = int(self.process._handle)  # type: ignore[attr-defined]
        try:
            win32.assign_to_job(self._job, handle)
        except OSError:
            self.process.kill()
            raise
        ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(handle))  # Popen has closed the thread's handle

    def limit(self, flags: int) -> None:
        limits = win32.JobLimits(flags=flags)
        win32.set_job_info(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))

    def terminate(self) -> None:
        try:
            os.kill(self.process.pid, signal.CTRL_BREAK_EVENT)
        except (OSError, SystemError):  # there is no console to ask by
            self.kill()

    def kill(self) -> None:
        if self.close.alive:
            win32.terminate_job(self._job, _KILLED)


def _with_program(words: Sequence[str], folder: object, environment: dict[str, str] | None) -> list[str]:
    """Windows itself finds only an .exe, and only from our own folder and PATH. `npm` and its like are batch files."""
    name = os.path.join(str(folder or ""), words[0]) if os.path.dirname(words[0]) else words[0]
    endings = ("", *os.environ.get("PATHEXT", ".EXE").split(os.pathsep))
    places = [""] if os.path.dirname(name) else (environment or os.environ).get("PATH", "").split(os.pathsep)
    paths = (os.path.join(place, name + ending) for place in places for ending in endings if place or places == [""])
    program = next((each for each in paths if os.path.splitext(each)[1] and os.path.isfile(each)), name)
    if program.lower().endswith((".bat", ".cmd")) and any(map(_SYNTAX_OF_CMD.search, words[1:])):
        raise OSError(errno.EINVAL, 'It is a batch file, so an argument with any of "%!^&|<> would be run as code')
    return [os.path.normpath(program), *words[1:]]


start = Group


@contextmanager
def watched(words: Sequence[str] | str, leftover: str = "", **options: Any) -> Iterator[Group]:
    """Windows itself removes a temporary file."""
    group = Group(words, **options)
    with group.process:
        try:
            yield group
        finally:
            group.kill()
            group.close()


@contextmanager
def watched_shell(command: str, **options: Any) -> Iterator[Group]:
    if "\n" in command.strip():  # cmd would drop all but the first line, and report its success
        raise OSError(errno.EINVAL, "cmd runs only one line, so join the lines with &&")
    line = f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{command.strip()}"'
    with watched(line, stdin=subprocess.DEVNULL, **options) as group:
        yield group


@contextmanager
def tied(words: Sequence[str], **options: Any) -> "Iterator[subprocess.Popen[bytes]]":
    """It shares our console, and so hears a Ctrl-C itself."""
    group = Group(words, creationflags=0, **options)
    with ExitStack() as stack, group.process:
        if threading.current_thread() is threading.main_thread():
            for each in interrupts.ENDINGS:
                stack.callback(signal.signal, each, signal.signal(each, lambda *_: None))
        yield group.process
    group.limit(0)


def become(words: list[str]) -> NoReturn:
    with tied(words) as process:
        process.wait()
    os._exit(process.returncode)


class Selector(selectors.SelectSelector):
    """Only sockets can be waited for, so pipes are looked at in between. It is for reading alone."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        deadline, keys = time.monotonic() + (float("inf") if timeout is None else timeout), self.get_map().values()
        sockets = {key.fileobj: key for key in keys if isinstance(key.fileobj, socket.socket)}
        while True:
            ready = [key for key in keys if key.fileobj not in sockets and interrupts.is_ready(key.fd)]
            pause = 0 if ready else max(0, min(_LOOK_SECONDS, deadline - time.monotonic()))
            if sockets:
                ready += [sockets[each] for each in select.select(sockets, [], [], pause)[0]]
            else:
                time.sleep(pause)
            if ready or time.monotonic() >= deadline:
                return [(key, selectors.EVENT_READ) for key in ready]


def read_ready(descriptor: int) -> bytes | None:
    return os.read(descriptor, 1 << 16) if interrupts.is_ready(descriptor) else None


def shell_line(words: Sequence[str]) -> str:
    is_plain = re.compile(r"[\w./\\:=+@,*?-]+").fullmatch
    quoted = (re.sub(r'(\\*)("|$)', lambda end: end[1] * 2 + end[2] * 2, word) for word in words)
    return " ".join(word if is_plain(word) else f'"{inner}"' for word, inner in zip(words, quoted, strict=True))


def posix_shell() -> str:
    """Git for Windows has one. It is seldom on the PATH, and a `bash` there is usually WSL's."""
    git = shutil.which("git")
    beside_git = [os.path.join(git, up, "bin", "sh.exe") for up in ("../..", "../../..")] if git else []
    if found := shutil.which("sh") or next(filter(os.path.isfile, map(os.path.normpath, beside_git)), None):
        return found
    raise FileNotFoundError(errno.ENOENT, "It needs `sh`, which comes with Git for Windows")


def script_words(script: str) -> list[str]:
    os.stat(script)
    match os.path.splitext(script)[1].lower():
        case ".py":
            return [sys.executable, script]
        case ".ps1":
            return ["powershell", "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", script]
        case ".bat" | ".cmd" | ".exe":
            return [script]
    return [posix_shell(), "-c", '"$0"', script.replace("\\", "/")]  # which follows its #! line


# A worker and its host


class WorkerLink:
    """The job ends the worker with its host. A second socket carries requests to stop, since there are no signals.

    A socket cannot be handed through the launcher of a virtual environment, so the worker connects, with a password.
    """

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.handles = [self._listener.getsockname()[1], int.from_bytes(os.urandom(_PASSWORD_BYTES))]
        self._held = ExitStack()

    def start(self, words: Sequence[str], **options: Any) -> Group:
        group = Group(words, **options)
        self._held.callback(group.close)
        self.socket, self._stops = (self._held.enter_context(self._accept(group)) for _ in range(2))
        return group

    def _accept(self, group: Group) -> socket.socket:
        self._listener.settimeout(0.05)
        while group.process.poll() is None:
            with suppress(OSError), ExitStack() as stack:
                connection = stack.enter_context(self._listener.accept()[0])
                connection.settimeout(5)
                if compare_digest(connection.recv(_PASSWORD_BYTES), self.handles[1].to_bytes(_PASSWORD_BYTES)):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    stack.pop_all()
                    return connection
        last_words = group.process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"it exited with status {group.process.returncode}: {last_words}")

    def close_theirs(self) -> None:
        self._listener.close()

    def interrupt(self, process: "subprocess.Popen[bytes]") -> None:
        with suppress(OSError):
            self._stops.send(b".")

    def close(self) -> None:
        self._held.close()


def join_host(port: int, password: int, /) -> socket.socket:
    def connect() -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(password.to_bytes(_PASSWORD_BYTES))
        return connection

    def listen() -> None:
        with suppress(OSError):
            while stops.recv(1):
                interrupts.stop_main_thread(0)

    ours, stops = connect(), connect()
    signal.signal(interrupts.STOP, lambda *_: None)  # one can come between two cells
    _thread.start_new_thread(listen, ())  # which `threading` does not count, so it is not taken for a cell's
    return ours
