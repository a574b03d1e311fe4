"""Work that a hook has another process do, which goes on after the hook has answered.

On Linux that process is a fork, which has its imports done. macOS does not allow much in a fork and Windows has none,
so there it is a new Python, which is sent the work as a pickle.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from coldboot.base.light_typing import Any
from coldboot.base.system import IS_LINUX

_START = "import sys; sys.path += sys.argv[1:]; from coldboot.base.system.detached import _main; _main()"


def start(work: Callable[[], object], life: int) -> None:
    """Do it in the background, for at most `life` seconds."""
    os.close(_started(work, life, is_awaited=False)[0])


def call(work: Callable[[], object], life: int, seconds: float) -> Any:
    """What it returns, which has to be JSON.

    Raises:
        TimeoutError: it took longer than `seconds`, and goes on.
        EOFError: it ended midway.
    """
    import json

    deadline, content = time.monotonic() + seconds, b""
    reading, fork = _started(work, life, is_awaited=True)
    with open(reading, "rb", buffering=0) as pipe:
        while not content.endswith(b"\n"):
            if not _is_ready(pipe.fileno(), deadline):
                raise TimeoutError
            if not (chunk := pipe.read(1 << 20)):
                raise EOFError
            content += chunk
    if fork:
        os.waitpid(fork, 0)
    return json.loads(content)


def _is_ready(descriptor: int, deadline: float) -> bool:
    if sys.platform == "win32":
        from coldboot.base.system.interrupts import is_ready

        while not is_ready(descriptor) and time.monotonic() < deadline:
            time.sleep(0.002)
        return is_ready(descriptor)
    import select

    return bool(select.select([descriptor], [], [], max(0, deadline - time.monotonic()))[0])


def _started(work: Callable[[], object], life: int, *, is_awaited: bool) -> tuple[int, int | None]:
    """Returns the pipe by which the result comes, and the process's id if it is a fork."""
    reading, writing = os.pipe()
    fork = None
    if sys.platform == "linux" and IS_LINUX:
        if not (fork := os.fork()):
            os.close(reading)
            os.setsid()
            _serve(work, life, is_awaited, writing)
    else:
        _spawn((work, life, is_awaited), writing)
    os.close(writing)
    return reading, fork


def _spawn(orders: object, writing: int) -> None:
    import pickle
    import subprocess
    import tempfile

    with tempfile.TemporaryFile() as given:
        pickle.dump(orders, given)
        given.seek(0)
        words = [sys.executable, "-P", "-c", _START, *filter(None, sys.path)]
        streams: dict[str, Any] = {"stdin": given, "stdout": writing, "stderr": subprocess.DEVNULL}
        if sys.platform != "win32":
            process = subprocess.Popen(words, start_new_session=True, **streams)
        else:
            flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
            try:
                process = subprocess.Popen(words, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **streams)
            except PermissionError:  # the client's job lets nothing out
                process = subprocess.Popen(words, creationflags=flags, **streams)
    process.returncode = 0  # nobody waits for it


def _main() -> None:
    import pickle

    work, life, is_awaited = pickle.load(sys.stdin.buffer)
    _serve(work, life, is_awaited, os.dup(1))


def _serve(work: Callable[[], object], life: int, is_awaited: bool, writing: int) -> None:
    import gc
    import json

    try:
        gc.enable()  # a hook has it off, but this work can be long
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in {0, 1, 2} - {writing}:  # the client waits for these
            os.dup2(nowhere, stream)
        _end_after(life)
        if sys.platform != "win32" and not is_awaited:
            os.nice(10)
        result = json.dumps(work())
        with suppress(OSError), open(writing, "wb") as pipe:
            pipe.write(f"{result}\n".encode())
    finally:
        os._exit(0)


def _end_after(seconds: int) -> None:
    if sys.platform == "win32":
        import faulthandler

        faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    else:
        import signal

        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(seconds)
