"""Interrupting this process: after a time, or from another thread. Hooks import this, so it imports next to nothing."""

import _signal  # type: ignore[import-not-found]  # `signal` builds enums, which takes a millisecond
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform != "win32":
    STOP: int = _signal.SIGURG  # ignored by default, so one that comes late is harmless
    ENDINGS: tuple[int, ...] = (_signal.SIGTERM, _signal.SIGINT)  # by which a process is asked to end
    HANG_UP: tuple[int, ...] = (_signal.SIGHUP,)
    KILL: int = _signal.SIGKILL

    def stop_main_thread(thread: int) -> None:
        """Have it run the handler of `STOP`, even if it is asleep."""
        _signal.pthread_kill(thread, STOP)

    def read_input(size: int) -> bytes:
        """From standard input, in a way that `time_limit` can end."""
        return os.read(0, size)

    @contextmanager
    def _signalled(seconds: float, of_processor: bool) -> Iterator[None]:
        timer = _signal.ITIMER_VIRTUAL if of_processor else _signal.ITIMER_REAL
        _signal.setitimer(timer, seconds)
        try:
            yield
        finally:
            _signal.setitimer(timer, 0)

    _TIMERS = {False: _signal.SIGALRM, True: _signal.SIGVTALRM}

else:
    import _thread
    import _winapi
    import msvcrt

    STOP = _signal.SIGINT  # no other ends a sleep
    ENDINGS = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGBREAK)
    HANG_UP = ()
    KILL = 9

    def stop_main_thread(thread: int) -> None:
        _signal.raise_signal(STOP)

    def is_ready(descriptor: int) -> bool:
        """Whether a read would not wait. A file is always ready, and so is a pipe that has ended."""
        try:
            return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0])
        except OSError:
            return True

    def read_input(size: int) -> bytes:
        while not is_ready(0):
            time.sleep(0.001)
        return os.read(0, size)

    @contextmanager
    def _signalled(seconds: float, of_processor: bool) -> Iterator[None]:
        def interrupt_if_late() -> None:
            if not running.acquire(timeout=seconds):
                _thread.interrupt_main(_TIMERS[False])

        running = _thread.allocate_lock()
        with running:
            _thread.start_new_thread(interrupt_if_late, ())
            yield

    _TIMERS = {False: _signal.SIGABRT}  # only its handler is run


@contextmanager
def time_limit(seconds: float, error: type[BaseException], *, of_processor: bool = False) -> Iterator[None]:
    """Raise `error` in the block once its time is up. Raises ValueError in any thread but the main one.

    The time is `of_processor` only where a timer `ENDS_LONG_CALLS`.
    """

    def give_up(*_: object) -> None:
        raise error

    before = _signal.signal(_TIMERS[of_processor], give_up)
    try:
        with _signalled(seconds, of_processor):
            yield
    finally:
        _signal.signal(_TIMERS[of_processor], before)


# Whether a timer can end one long call that holds the interpreter, as a regular expression does. A thread cannot.
ENDS_LONG_CALLS = sys.platform != "win32"
