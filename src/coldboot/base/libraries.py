"""Optional libraries: recognising their objects without importing them, and saying how to install one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from coldboot.base.errors import Refused

_MARKS = {"uv tool": "uv-receipt.toml", "pipx": "pipx_metadata.json"}


def loaded(module: str, *names: str) -> tuple[type, ...]:
    """Those of a module's classes that exist so far. Without the module there can be no instance of them."""
    attributes = getattr(sys.modules.get(module), "__dict__", {})
    return tuple(attributes[name] for name in names if isinstance(attributes.get(name), type))


def is_a(thing: object, module: str, *names: str) -> bool:
    return isinstance(thing, loaded(module, *names))


class MissingExtra(Refused, ImportError):
    """A library that an extra brings is not installed."""


def installer() -> str:
    """What made this environment. All but pip make one for coldboot alone."""
    return next((name for name, mark in _MARKS.items() if os.path.exists(os.path.join(sys.prefix, mark))), "pip")


def missing(extra: str, module: str) -> MissingExtra:
    again = f"Install it again with that extra, and those that it has: {installer()} install --force"
    return MissingExtra(
        f"This needs {module}, which comes with coldboot's extra `{extra}`.",
        hint=f"Run: pip install 'coldboot[{extra}]'" if installer() == "pip" else f'{again} "coldboot[{extra}] @ URL"',
    )


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around imports: one that fails names the command that installs this extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "a library").partition(".")[0]
        if module == "coldboot":
            raise
        raise missing(extra, module) from None
