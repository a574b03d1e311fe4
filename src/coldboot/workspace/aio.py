"""`ws.aio`: each call of the workspace as a coroutine that makes the plain call in a thread.

Nothing is listed here but the few calls that have a better way to wait. `aio_types.py` has the signatures.
"""

from collections.abc import AsyncIterator, Callable, ItemsView, Iterator, KeysView, ValuesView
from contextlib import asynccontextmanager
from functools import cached_property, wraps
from typing import Any

from coldboot.base.threads import in_thread
from coldboot.effects.once import Effects
from coldboot.store import blocks, cells
from coldboot.workspace.internals import internals


class Threaded:
    """An object's methods as coroutines. `get` gives the object, and is called in the thread unless it `is_ready`."""

    def __init__(self, get: Callable[[], Any], *, is_ready: bool = True) -> None:
        self._get, self._is_ready = get, is_ready

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(*args: Any, **kwargs: Any) -> Any:
            found = getattr(self._get(), name)
            result = found(*args, **kwargs) if callable(found) else found
            return (
                list(result) if isinstance(result, Iterator | KeysView | ValuesView | ItemsView) else result
            )  # it would read in the loop

        async def method(*args: Any, **kwargs: Any) -> Any:
            return await in_thread(call, *args, **kwargs)

        if not self._is_ready:
            return method
        declared = getattr(type(self._get()), name, None)
        if declared is None:
            return getattr(self._get(), name)
        return wraps(declared.__get__(self._get()))(method) if callable(declared) else method

    async def __getitem__(self, name: str) -> Any:
        return await in_thread(lambda: self._get()[name])


class AsyncEffects(Threaded):
    def __init__(self, ws: Any) -> None:
        super().__init__(lambda: ws.effects)
        self._effects = ws._part(Effects(internals(ws).ledger, lambda: not cells.calling(), calls_in_thread=True))
        self.wrap, self.current_key = self._effects.wrap, self._effects.current_key

    @wraps(Effects.once)
    async def once(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self._effects.once(*args, **kwargs)


class AsyncWorkspace(Threaded):
    def __init__(self, ws: Any) -> None:
        super().__init__(lambda: ws)
        self._ws = ws
        self.exec, self.effects = ws.aexec, AsyncEffects(ws)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        ws, declared = self._ws, getattr(type(self._ws), name, None)
        if isinstance(declared, property):  # such as `branch`, which reads nothing
            return getattr(ws, name)
        if isinstance(declared, cached_property) or name in vars(ws):
            return Threaded(lambda: getattr(ws, name), is_ready=name in vars(ws))
        return super().__getattr__(name)

    async def context(self, *args: Any, **kwargs: Any) -> Threaded:
        window = await in_thread(lambda: self._ws.context(*args, **kwargs))
        return Threaded(lambda: window)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator["AsyncWorkspace"]:
        block = await in_thread(blocks.Block, internals(self._ws).session)
        with block.entered():
            yield self
            await in_thread(block.commit)
