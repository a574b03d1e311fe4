"""Stopping a running cell from outside, by raising an exception in it.

The main thread is reached by a signal, which also ends a sleep or a wait. Any other thread can only be reached
between two bytecodes. Neither way stops one long call into C: that takes a worker, which can be killed.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 2% of a small cell's cost
import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from coldboot.base.system import interrupts

_REPEAT_SECONDS = 0.1

# Why a cell was stopped. Each is also the name of its error.
TIMEOUT, INTERRUPT, CANCELLED, FLOOD = "TimeoutError", "KeyboardInterrupt", "CancelledError", "OutputLimit"


class Stopped(BaseException):
    """Raised in a cell to stop it. It is no Exception, so that the cell's own handlers let it through."""


class Stopper:
    """Stops one cell. It interrupts a thread only while that thread is in `exposed`."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._thread: int | None = None  # the one that may be interrupted just now
        self._signalled: int | None = None  # the one that has our signal handler
        self._lock = threading.RLock()
        self._over = threading.Event()

    def stop(self, reason: str) -> None:
        """Ask the cell to stop, and keep asking in case it catches the exception."""
        if self.reason is None:
            self.reason = reason
            threading.Thread(target=self._insist, daemon=True).start()

    def stop_after(self, seconds: float) -> None:
        def wait() -> None:
            if not self._over.wait(min(seconds, threading.TIMEOUT_MAX)):
                self.stop(TIMEOUT)

        threading.Thread(target=wait, daemon=True).start()

    def finish(self) -> None:
        """The cell has ended, so interrupt nothing any more."""
        self._thread = None
        self._over.set()

    def check(self) -> None:
        """Raise Stopped if the cell has been asked to stop."""
        if self.reason is not None:
            raise Stopped

    def _insist(self) -> None:
        while not self._over.is_set():
            with self._lock:
                if self._thread is not None and self._thread == self._signalled:
                    interrupts.stop_main_thread(self._thread)
                elif self._thread is not None:
                    _raise_in(self._thread, Stopped)
            self._over.wait(_REPEAT_SECONDS)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """On the main thread, handle the stop signal, and tell a real Ctrl-C from `raise KeyboardInterrupt`."""
        earlier: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            earlier[interrupts.STOP] = _signal.signal(interrupts.STOP, self._on_signal)
            if _signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                earlier[signal.SIGINT] = _signal.signal(signal.SIGINT, self._on_signal)
            self._signalled = threading.get_ident()
        try:
            yield
        finally:
            for number, handler in earlier.items():
                _signal.signal(number, _signal.SIG_DFL if handler is None else handler)

    def hears_ctrl_c(self) -> bool:
        return self._signalled == threading.get_ident()

    def _on_signal(self, number: int, frame: object) -> None:
        self.reason = self.reason or (INTERRUPT if number == signal.SIGINT else TIMEOUT)
        if self._thread == threading.get_ident():
            raise Stopped

    def _aim_at(self, thread: int | None) -> None:
        """Choose the thread to interrupt, and take back an exception that is on its way to the one before."""
        with self._lock:
            previous, self._thread = self._thread, thread
            if self.reason and previous is not None and previous != self._signalled:
                _take_back(previous)

    @contextmanager
    def exposed(self) -> Iterator[None]:
        """The calling thread may be interrupted inside this block."""
        try:
            self._aim_at(threading.get_ident())
            yield
        finally:
            self._aim_at(None)

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """A stop waits for the end of this block."""
        me = threading.get_ident()
        if self._thread != me:
            yield
            return
        self._aim_at(None)
        try:
            yield
        finally:
            self._aim_at(me)
        self.check()


def _raise_in(thread: int, exception: type[BaseException] | None) -> None:
    """Have a thread raise at its next bytecode. This replaces an exception that it has not raised yet."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception and ctypes.py_object(exception))


def _take_back(thread: int) -> None:
    """Cancel the exception that a thread has not raised yet."""
    if thread != threading.get_ident():
        return _raise_in(thread, None)
    # To cancel with None leaves a flag set, on which Python 3.11 spins for ever once a profiler or a tracer is on.
    # Only raising clears the flag, so the thread raises something harmless.
    with suppress(_TakenBack):
        _raise_in(thread, _TakenBack)
        for _ in range(1000):
            pass
    return None


class _TakenBack(BaseException):
    pass
