"""A call that timed out or was cancelled may go on in another thread. This finds that work, and waits for its end."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType

from coldboot.base import collector
from coldboot.base.system import at_fork

_GAVE_UP = re.compile(r"timed?[ _-]?out|deadline|cancel", re.IGNORECASE)
_POOL_LOOPS = {
    ("concurrent.futures.thread", "_worker"),
    ("multiprocessing.pool", "worker"),
    ("anyio._backends._asyncio", "WorkerThread.run"),
}
_HOUSEKEEPING = ("Pool._handle_", "_ExecutorManagerThread.")  # these last as long as their pool
_POLL_SECONDS = 0.05
_reading_frames = threading.RLock()
at_fork(before=_reading_frames.acquire, after_in_parent=_reading_frames.release, after_in_child=_reading_frames.release)


def is_timeout(error: BaseException) -> bool:
    """Whether it is a timeout or a cancellation. Libraries share no class for these, so their words have to tell."""
    return any(not isinstance(each, Exception) or _GAVE_UP.search(_words(each)) for each in _causes(error))


def _words(error: BaseException) -> str:
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    with suppress(Exception):
        return f"{names} {str(error)[:1000]}"
    return names


def _causes(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        inner = [each.__cause__, each.__context__, *getattr(each, "exceptions", ()), *each.args]
        found += [one for one in inner if isinstance(one, BaseException) and all(one is not seen for seen in found)]


def work_in_threads(*, with_this_one: bool = False) -> set[FrameType]:
    """For each thread, the frame that lasts as long as its present work: a pool's one task, or else the thread."""
    # In Python 3.11, a collection while another thread's frame is being read lets that thread free the frame.
    with _reading_frames, collector.paused():
        frames = sys._current_frames()
        own = frames.pop(threading.get_ident()).f_back
        return set(filter(None, map(_work, [*frames.values(), own if with_this_one else None])))


def _work(frame: FrameType | None) -> FrameType | None:
    called = None
    while frame:
        name = frame.f_code.co_qualname
        is_ours = name == "Thread.run" and called and called.f_globals.get("__name__", "").startswith("coldboot.")
        if is_ours or name.startswith(_HOUSEKEEPING):
            return None
        if (frame.f_globals.get("__name__"), name) in _POOL_LOOPS:
            return None if called is None or called.f_code.co_name == "get" else called
        called, frame = frame, frame.f_back
    return called


def when_over(work: set[FrameType], then: Callable[[], None]) -> None:
    """Call `then`, in a thread, once all of this work has ended."""

    def wait() -> None:
        while work & work_in_threads():
            time.sleep(_POLL_SECONDS)
        work.clear()
        then()

    threading.Thread(target=wait, name="coldboot settling", daemon=True).start()
