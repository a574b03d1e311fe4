"""Running an effect's steps, for plain and for async callers.

An effect is a generator that yields each call into the user's code, and does the ledger's work between them. Under
asyncio that work goes to a thread. A thread cannot be cancelled, so it winds the effect up by itself if its caller is.
"""

import inspect
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from concurrent.futures import Future

current_key: ContextVar[str | None] = ContextVar("effect key", default=None)
_WINDING_UP_SECONDS = 1.0  # for which a cancelled caller waits, so that as a rule it finds the ledger settled


class Step(NamedTuple):
    key: str
    call: Callable[[], Any]
    is_async: bool = False
    pause: float = 0.0  # the seconds that the call only sleeps for
    has_begun: bool = False  # the function was called, and this gives what it returned to await


Steps = Generator[Step, Any, Any]
_Resume = Callable[[], Step]


class Abandoned(BaseException):
    """Thrown at a step that will not be made, since its caller was cancelled first."""


class _End(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def drive(steps: Steps, may_use_threads: Callable[[], bool]) -> Any:
    """Make each call that the steps yield. At the first awaitable, it returns a coroutine for the rest."""
    resume: _Resume = partial(steps.send, None)
    while isinstance(step := _next(resume), Step):
        if isinstance(made := _make(steps, step), Step):
            return AsyncDrive(steps, may_use_threads).run(made)
        resume = made
    return step.result()


def _make(steps: Steps, step: Step) -> _Resume | Step:
    """How to go on after a call. One such as `lambda: client.post()` has not happened yet, and gives a further step."""
    token = current_key.set(step.key)
    try:
        reply = step.call()
    except BaseException as error:
        return partial(steps.throw, error)
    finally:
        current_key.reset(token)
    if inspect.isawaitable(reply):
        return Step(step.key, lambda: reply, is_async=True, has_begun=True)
    return partial(steps.send, reply)


class AsyncDrive:
    """One effect for an async caller. With `calls_in_thread`, the user's plain functions leave the loop too."""

    def __init__(self, steps: Steps, may_use_threads: Callable[[], bool], *, calls_in_thread: bool = False) -> None:
        self._steps = steps
        self._may_use_threads = may_use_threads
        self._calls_in_thread = calls_in_thread
        self._is_cancelled = False

    async def run(self, begun: Step | None = None) -> Any:
        has_threads = _is_in_asyncio() and self._may_use_threads()
        advance = self._in_thread if has_threads else self._here
        step = begun or await advance(partial(self._steps.send, None))
        while isinstance(step, Step):
            token = current_key.set(step.key)
            try:
                reply = sys.modules["asyncio"].sleep(step.pause) if step.pause and _is_in_asyncio() else step.call()
                resume = partial(self._steps.send, await reply if inspect.isawaitable(reply) else reply)
            except Exception as error:
                resume = partial(self._steps.throw, error)
            except BaseException as error:
                if has_threads and isinstance(error, sys.modules["asyncio"].CancelledError):
                    await self._wind_up(self._started(partial(self._steps.throw, error)))
                    raise
                resume, advance = partial(self._steps.throw, error), self._here  # it may not await again
            finally:
                with suppress(ValueError):  # a coroutine that is collected is closed in another context
                    current_key.reset(token)
            step = await advance(resume)
        return step.result()

    async def _here(self, resume: _Resume) -> Step | _End:
        return _next(resume)

    async def _in_thread(self, resume: _Resume) -> Step | _End:
        import asyncio

        work = self._started(resume)
        try:
            return await asyncio.shield(asyncio.wrap_future(work))
        except asyncio.CancelledError:
            await self._wind_up(work)
            raise

    def _started(self, resume: _Resume) -> "Future[Step | _End]":
        from coldboot.base import threads

        return threads.started(partial(self._advance, resume))

    def _advance(self, resume: _Resume) -> Step | _End:
        """Go on to the next step that has to be made in the loop."""
        if self._is_cancelled and inspect.getgeneratorstate(self._steps) == inspect.GEN_CREATED:
            return _End()
        while isinstance(step := _next(resume), Step):
            if self._is_cancelled or step.is_async or step.pause or not self._calls_in_thread:
                break
            if isinstance(made := _make(self._steps, step), Step):
                return made
            resume = made
        return step

    async def _wind_up(self, work: "Future[Step | _End]") -> None:
        import asyncio
        from concurrent.futures import Future

        from coldboot.base import threads

        self._is_cancelled, over = True, Future[None]()

        def abandon(_: object = None) -> None:
            if isinstance(step := work.result(), Step):
                if step.has_begun and inspect.iscoroutine(awaitable := step.call()):
                    awaitable.close()
                _next(partial(self._steps.throw, asyncio.CancelledError() if step.has_begun else Abandoned()))
            over.set_result(None)

        over.set_running_or_notify_cancel()
        if work.done():
            threads.started(abandon)
        else:
            work.add_done_callback(abandon)
        await asyncio.wait([asyncio.wrap_future(over)], timeout=_WINDING_UP_SECONDS)


def _next(resume: _Resume) -> Step | _End:
    try:
        return resume()
    except StopIteration as end:
        return _End(end.value)
    except BaseException as error:
        return _End(error=error)


def _is_in_asyncio() -> bool:
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return False
