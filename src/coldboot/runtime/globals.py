"""A module whose missing globals are fetched on demand.

The globals are an exact dict, so Python reads them at full speed. A name that is not in it falls through to the
builtins, and those are a dict subclass that asks a callback first.
"""

import builtins
import sys
import types
from collections.abc import Callable
from typing import Any

# What Python itself keeps in a module. These are never variables.
RESERVED = frozenset(
    {"__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtins__"}
    | {"__annotations__", "__warningregistry__", "__conditional_annotations__", "__annotate__"}
)


class _Builtins(dict[str, Any]):
    """Holds the real builtins too, since the interpreter reads a few of them without calling `__getitem__`."""

    def __init__(self, serves: dict[str, Any], find: Callable[[str], object]) -> None:
        super().__init__(vars(builtins))
        self.serves = serves
        self._find = find

    def __getitem__(self, name: str) -> object:
        # `eval(text, {})` inherits these builtins, and must not see the variables.
        if sys._getframe(1).f_globals.get("__name__") != "__main__":
            return vars(builtins)[name]
        return self._find(name)


def own_objects(module: types.ModuleType) -> dict[str, object]:
    """What a variable can come to hold, as after `exec(text, scope)`, and must never be stored by value."""
    namespace = vars(module)
    return {"<main>": module, "<globals>": namespace, "<hook>": namespace["__builtins__"], "<builtins>": vars(builtins)}


def make_main(find: Callable[[str], object]) -> types.ModuleType:
    """A `__main__` module. `find` returns a missing name's value, builtins included, or raises KeyError."""

    class Main(types.ModuleType):
        def __getattr__(self, name: str) -> object:
            try:
                if not name.startswith("__") and (value := find(name)) is not vars(builtins).get(name, find):
                    return value
            except KeyError:
                pass
            if name.startswith("__") or host_main is None:
                raise AttributeError(name)
            return getattr(host_main, name)  # the host's threads still look for their own classes here

    host_main = sys.modules.get("__main__")
    module = Main("__main__")
    vars(module)["__builtins__"] = _Builtins(vars(module), find)
    return module
