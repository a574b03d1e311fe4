"""A tool's arguments and results, on their way into the ledger and back."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from coldboot.base import data
from coldboot.effects.arguments import restored


def fields_of(value: object) -> dict[str, Any] | None:
    return dict(value) if isinstance(value, dict) else data.fields_of(value, init_only=True)


def storable(value: Any) -> Any:
    """The value if the ledger can keep it, or else the form in which pydantic would send it."""
    try:
        data.encode(value)
    except data.NoStoredForm:
        if isinstance(value, set | frozenset):  # whose order changes from one process to the next
            return sorted(map(storable, value), key=repr)
        if isinstance(value, list | tuple):
            return list(map(storable, value))
        if (fields := fields_of(value)) is not None:
            return {name: storable(each) for name, each in fields.items()}
        return to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>")
    return value


class Arguments:
    """A call's arguments by name: as the framework has `given` them, and as they are `stored`."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self.stored = {name: storable(value) for name, value in given.items()}

    def as_of(self, recorded: dict[str, Any]) -> dict[str, Any]:
        """The given ones, with the recorded values wherever the ledger has others, as after an approver's edit."""
        changed = {name: value for name, value in recorded.items() if value is not self.stored[name]}
        return (
            self.given | {name: self._typed(name, value) for name, value in changed.items()} if changed else self.given
        )

    def _typed(self, name: str, recorded: Any) -> Any:
        stored = data.encode(recorded)
        return self.given[name] if stored == data.encode(self.stored[name]) else restored(self.given[name], stored)


def as_declared(function: Callable[..., Any] | None, stored: Any) -> Any:
    """A stored result in the type that its function is declared to return. If it does not fit, as it is stored."""
    with suppress(Exception):  # the user's own annotations and validators
        assert function is not None
        adapter = TypeAdapter(get_type_hints(function, localns=_names_around(function), include_extras=True)["return"])
        with suppress(ValueError):
            return adapter.validate_python(stored)
        return adapter.validate_python(stored, strict=False, by_name=True)  # it is stored by its fields' names
    return stored


def _names_around(function: Callable[..., Any]) -> dict[str, Any]:
    with suppress(TypeError, ValueError):
        return dict(inspect.getclosurevars(inspect.unwrap(function)).nonlocals)
    return {}
