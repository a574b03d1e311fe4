"""Running blocking work beside an event loop.

The threads are our own. In the loop's few, calls that wait for a lock would hold up all else that uses them.
"""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import ParamSpec, TypeVar

from coldboot.base.system import at_fork

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MOST_THREADS = 64


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, "coldboot aio")


at_fork(after_in_child=_pool.cache_clear)


def started(call: Callable[[], _Result]) -> Future[_Result]:
    """Begin a call in a thread, with the caller's context variables."""
    return _pool().submit(contextvars.copy_context().run, call)


async def in_thread(
    call: Callable[_Arguments, _Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Result:
    """Cancelling it does not stop a call that has begun."""
    return await asyncio.wrap_future(started(partial(call, *args, **kwargs)))
