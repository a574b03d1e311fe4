"""The changes that a person makes to a request's arguments as they approve it."""

import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from coldboot.base import data
from coldboot.base.errors import BadInput


def edited(key: str, stored: Mapping[str, Any], edits: Mapping[str, Any]) -> dict[str, Any]:
    """What changes in a request. It keeps what was `requested`, since its caller will come back with that."""
    was = data.decode(stored["arguments"])
    arguments = dict(stored["arguments"])
    for name, value in data.decode(edits).items():
        if name not in was:
            raise BadInput(
                f"Effect {key!r} has no argument {reprlib.repr(name)}. Nothing was approved.",
                hint=f"Its arguments are: {', '.join(was) or '(none)'}.",
            )
        if (value := _like(was[name], value, name)) != was[name] and _is_in_key(was[name], key):
            raise BadInput(
                f"{name} is part of the key {key!r}, so another value would be another action. Nothing was approved.",
                hint="Deny this request, and have the right one made.",
            )
        arguments[name] = data.encode(value)
    if arguments == stored["arguments"]:
        return {}
    return {"arguments": arguments, "requested": stored.get("requested", stored["arguments"])}


def _like(old: object, new: Any, name: str) -> Any:
    """The new value in the type of the old. A form or a shell has no way to write a Decimal or a date."""
    if old is None or new is None or type(old) is type(new):
        return new
    with suppress(ValueError, ArithmeticError):
        if isinstance(old, float) and type(new) is int:
            return float(new)
        if type(old) is int and isinstance(new, float) and new.is_integer():
            return int(new)
        if isinstance(old, Decimal) and type(new) in (str, int, float):
            return Decimal(str(new))
        if isinstance(new, str) and hasattr(old, "fromisoformat"):
            return old.fromisoformat(new)
    raise BadInput(
        f"{name} is of the type {type(old).__name__}, and {reprlib.repr(new)} is not. Nothing was approved.",
        hint=f"Write it like {reprlib.repr(old)}.",
    )


def _is_in_key(value: object, key: str) -> bool:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None or isinstance(value, bool | list | dict) else str(value)
    return bool(text and len(text) <= len(key) and re.search(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])", key))
