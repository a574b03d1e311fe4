"""What belongs to a class or a function, for both the survey and the pickler."""

import sys
import types
from typing import Any

from coldboot.runtime.reach import globals_read
from coldboot.runtime.values import kinds


def class_attributes(kind: type) -> dict[str, Any]:
    """What a class defines, less what Python makes or caches for it."""
    made_by_python = (types.GetSetDescriptorType, types.MemberDescriptorType)
    return {
        name: value
        for name, value in vars(kind).items()
        if name not in ("_abc_impl", "__slotnames__")
        and not (isinstance(value, made_by_python) and value.__objclass__ is kind)
        and not (name == "__annotations__" and value == {})
    }


def virtual_subclasses(kind: type) -> list[type]:
    if "_abc_impl" not in vars(kind):
        return []
    registered = (reference() for reference in sys.modules["abc"]._get_dump(kind)[0])
    return sorted((each for each in registered if each is not None), key=lambda each: each.__qualname__)


def captured_globals(function: types.FunctionType) -> dict[str, object]:
    """The globals that a function needs when neither the cells nor a module can supply them."""
    names = {name for code in kinds.nested_code(function.__code__) for name in globals_read(code)}
    return {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
