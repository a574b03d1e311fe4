"""Holding the garbage collector back, where it would only cost time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_OF_IMPORTS = 200_000


@contextmanager
def paused() -> Iterator[None]:
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


def postpone() -> None:
    """Put off the first collection until after a command's imports, in which it would find nothing."""
    usual = gc.get_threshold()

    def restore(phase: str, info: dict[str, int]) -> None:
        if gc.get_threshold()[0] == _OBJECTS_OF_IMPORTS:
            gc.set_threshold(*usual)

    gc.set_threshold(_OBJECTS_OF_IMPORTS)
    gc.callbacks.append(restore)
