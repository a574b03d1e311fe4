"""A short description of a value, made when it is committed so that reading it later runs no code."""

import inspect
import reprlib
import types
from collections.abc import Sized
from typing import Any

from coldboot.runtime.values import kinds

MAX_COLUMNS = 200
_SHOWN_COLUMNS = 12
_LONGEST_SUMMARY = 320
_LONGEST_NAME = 80


class _Preview(reprlib.Repr):
    """Shows plain data, and only the type of anything else: a user's `__repr__` could be slow or change things."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 60, 60
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdict = 5

    def repr1(self, x: Any, level: int) -> str:
        kind = type(x)
        if kind is int and x.bit_length() > 512:
            return f"<{x.bit_length()} bits>"
        if kind is float or kind is bool or (kind is str and len(x) < 50) or (kind is int and x.bit_length() < 99):
            return repr(x)
        if kind is bytes:
            return repr(x[:24]) + "..." * (len(x) > 24)
        if kind is dict and x and level > 0:  # reprlib would sort all of its keys
            pairs = [f"{self.repr1(k, level - 1)}: {self.repr1(x[k], level - 1)}" for k, _ in zip(x, range(4))]  # noqa: B905
            return "{" + ", ".join(pairs + ["..."] * (len(x) > 4)) + "}"
        if kind in (set, frozenset) and len(x) > 1000:
            return "{...}"
        if kind in kinds.BUILTIN_CONTAINERS - {bytearray} or (
            kinds.is_value_type(kind) and not hasattr(kind, "__len__")
        ):
            return super().repr1(x, level)
        return super().repr1(x, level) if kind is str else f"<{kind.__name__}>"


preview = _Preview().repr


def describe(value: object) -> dict[str, Any]:
    """`type` and a one-line `summary`; for arrays and tables also `shape`, `columns` and `dtypes`."""
    facts: dict[str, Any] = {"type": kinds.type_name(type(value))}
    try:
        detail = _table(value, facts) or _detail(value)
    except Exception:
        detail = ""
    summary = " ".join(f"{facts['type']} {detail}".split())
    if len(summary) > _LONGEST_SUMMARY:
        summary = summary[: _LONGEST_SUMMARY - 3] + "..."
    return facts | {"summary": summary}


def _table(value: Any, facts: dict[str, Any]) -> str:
    names: Any = None
    if kinds.is_a(value, "pandas", "DataFrame") or kinds.is_a(value, "polars", "DataFrame"):
        names, dtypes = value.columns, value.dtypes
    elif kinds.is_a(value, "pyarrow", "Table", "RecordBatch"):
        names, dtypes = value.schema.names, value.schema.types
    elif hasattr(type(value), "shape") and hasattr(type(value), "dtype") and value.shape != ():
        dtypes = [value.dtype]
    else:
        return ""
    facts["shape"] = [int(length) for length in value.shape]
    facts["dtypes"] = [str(each)[:_LONGEST_NAME] for each in list(dtypes)[:MAX_COLUMNS]]
    shape = " x ".join(map(str, facts["shape"]))
    if names is None:
        return f"{shape} of {facts['dtypes'][0]}"
    facts["columns"] = [str(each)[:_LONGEST_NAME] for each in names[:MAX_COLUMNS]]
    shown = [f"{name} {dtype}" for name, dtype in zip(facts["columns"], facts["dtypes"], strict=True)][:_SHOWN_COLUMNS]
    if len(names) > _SHOWN_COLUMNS:
        shown.append(f"and {len(names) - _SHOWN_COLUMNS} more")
    return f"{shape}: {', '.join(shown)}"


def _detail(value: Any) -> str:
    kind = type(value)
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, type):
        return f"{value.__name__} {_first_line(vars(value).get('__doc__'))}"
    if inspect.isroutine(value):
        return f"{getattr(value, '__name__', '')}{_signature(value)} {_first_line(value.__doc__)}"
    if kind in kinds.BUILTIN_CONTAINERS or (kind in (str, bytes) and len(value) > 50):
        return f"of {len(value)}: {preview(value)}"
    if isinstance(value, Sized) and kind is not str and kind is not bytes and kinds.is_importable(kind):
        return f"of {len(value)}"
    if kinds.is_value_type(kind):
        return "" if value is None else preview(value)
    fields = [] if kinds.is_importable(kind) else list(getattr(value, "__dict__", {}).items())[:6]
    return ", ".join(f"{name}={preview(item)}" for name, item in fields)


def _signature(function: Any) -> str:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return "(...)"
    parameters = [
        each if each.default is each.empty else each.replace(default=_Text(preview(each.default)))
        for each in signature.parameters.values()
    ]
    return str(signature.replace(parameters=parameters))


class _Text(str):
    __repr__ = str.__str__


def _first_line(doc: object) -> str:
    return f"- {doc.strip().splitlines()[0]}" if isinstance(doc, str) and doc.strip() else ""
