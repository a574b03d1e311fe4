"""What is known of other processes, and the mark that a process hands on to those that it starts."""

import os
import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from functools import cache, wraps

from coldboot.base.system import IS_LINUX, linux

STARTS_A_THREAD = "coldboot.thread"  # an audit event, since Python 3.11 has none for it
STARTS_A_PROCESS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty"})
_MOST_ANCESTORS = 16
_LAUNCHERS = ("python", "coldboot", "cmd", "powershell", "pwsh", "bash", "sh")


def is_stopped(pid: int) -> bool:
    """Whether a process is suspended, as by Ctrl-Z. False where the system does not say."""
    if IS_LINUX:
        with suppress(OSError):
            return linux.ProcessStatus(pid).is_stopped
    elif pid != os.getpid():
        import psutil

        with suppress(psutil.Error):
            return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


def ancestors() -> Iterator[int]:
    """The ids of this process's parent, of that one's, and so on."""
    pid = os.getppid()
    for _ in range(_MOST_ANCESTORS):
        if pid <= 1:
            return
        yield pid
        pid = _parent_of(pid)


def _parent_of(pid: int) -> int:
    if IS_LINUX:
        with suppress(OSError):
            return linux.ProcessStatus(pid).parent
    else:
        import psutil

        with suppress(psutil.Error):
            return int(psutil.Process(pid).ppid())
    return 0


def starter() -> int:
    """The program that asked for this one. On Windows nothing can `exec`, so its shell and launchers lie between."""
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.Error):
            for pid in ancestors():
                if psutil.Process(pid).name().lower().removesuffix(".exe") not in _LAUNCHERS:
                    return pid
    return os.getppid()


@cache
def report_new_threads() -> None:
    import threading

    start = threading.Thread.start

    @wraps(start)
    def report_and_start(thread: threading.Thread) -> None:
        sys.audit(STARTS_A_THREAD, thread)
        start(thread)

    threading.Thread.start = report_and_start  # type: ignore[method-assign, assignment]


# A mark is a number below 100,000. On Linux it is that many more nanoseconds of timer slack, a setting that each thread
# has for itself and hands on through fork and exec. Elsewhere it is a variable, which has to be set just as a process
# starts, since all threads share it.

MARKS_EACH_THREAD = IS_LINUX
_SET_SLACK, _GET_SLACK, _USUAL_SLACK = 29, 30, 50_000
_VARIABLE = "COLDBOOT_MARK"


def mark() -> int:
    """The calling thread's, or else the one that this process was started with."""
    if IS_LINUX:
        return linux.prctl(_GET_SLACK, 0) - _USUAL_SLACK
    return int(given) if (given := os.environ.get(_VARIABLE, "")).isdecimal() else 0


def set_mark(number: int, environment: object = None) -> None:
    """`environment` is the one that a process is just being given, if any."""
    if IS_LINUX:
        linux.prctl(_SET_SLACK, _USUAL_SLACK + number)
        return
    os.putenv(_VARIABLE, str(number))
    for each in (environment, os.environ):
        if isinstance(each, MutableMapping) and (_VARIABLE in each or (number and each is environment)):
            each[_VARIABLE] = str(number)


def mark_new_processes(choose: Callable[[], int]) -> None:
    """From now on, set the mark just as a process starts."""

    def hook(event: str, details: tuple[object, ...]) -> None:
        if event in STARTS_A_PROCESS:
            set_mark(choose(), details[3] if event == "subprocess.Popen" else None)

    sys.addaudithook(hook)
