"""What is said of a value when it is committed, so that reading it later runs no code.

A *description* is one line, with the shape of a table. An *outline* has enough of the contents for `diff` to compare
two versions without loading them.
"""

import inspect
import reprlib
import types
from collections import Counter, deque
from collections.abc import Iterable, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from coldboot.base import libraries, secrets
from coldboot.runtime.output import ends_without_secrets, type_name, without_secrets
from coldboot.runtime.values import arrays, traits
from coldboot.runtime.values.arrays import CHUNK_BYTES
from coldboot.runtime.values.imported import FrozenCopy

MAX_COLUMNS = 200
_SHOWN_COLUMNS = 12
_LONGEST_SUMMARY = 320
_LONGEST_NAME = 80
_NUMBERS = (int, float, bool)
_SHORT_INT_BITS = 99  # a preview shows all of its digits


def describe(value: object, name: str = "") -> dict[str, Any]:
    """A value's `type` and one-line `summary`. For tables also `shape`, `columns` and `dtypes`."""
    facts: dict[str, Any] = {"type": type_name(type(value))}
    if type(value) in _NUMBERS:  # most variables of most cells
        return facts | {"summary": f"{facts['type']} {without_secrets(preview(value))}"}
    try:
        detail = _table(value, facts) or _detail(value, name)
    except Exception:
        detail = ""
    summary = " ".join(f"{facts['type']} {without_secrets(detail)}".split())
    if len(summary) > _LONGEST_SUMMARY:
        summary = summary[: _LONGEST_SUMMARY - 3] + "..."
    return facts | {"summary": summary}


def preview(value: object, name: object = "") -> str:
    """A short, redacted repr of a value. `name` is the variable, key or column that holds it."""
    return _PREVIEW.under(name, value, _PREVIEW.maxlevel)


def label(name: object) -> str:
    """A column's or an attribute's name, as it is stored."""
    return without_secrets(str(name))[:_LONGEST_NAME]


def docstring_start(thing: object) -> str:
    """The first line of a function's or a class's own docstring. Empty for anything else."""
    doc = vars(thing).get("__doc__") if isinstance(thing, type) else inspect.isroutine(thing) and thing.__doc__
    return doc.strip().splitlines()[0] if isinstance(doc, str) and doc.strip() else ""


def _table(value: Any, facts: dict[str, Any]) -> str:
    """The summary of a table or an array, whose shape and columns it adds to `facts`. Empty for other values."""
    names: Any = None
    if libraries.is_a(value, "pandas", "DataFrame") or libraries.is_a(value, "polars", "DataFrame"):
        names, dtypes = value.columns, value.dtypes
    elif libraries.is_a(value, "pyarrow", "Table", "RecordBatch"):
        names, dtypes = value.schema.names, value.schema.types
    elif hasattr(type(value), "shape") and hasattr(type(value), "dtype") and value.shape != ():
        dtypes = [value.dtype]
    else:
        return ""
    facts["shape"] = [int(length) for length in value.shape]
    facts["dtypes"] = list(map(label, list(dtypes)[:MAX_COLUMNS]))
    shape = " x ".join(map(str, facts["shape"]))
    if names is None:
        return f"{shape} of {facts['dtypes'][0]}"
    facts["columns"] = list(map(label, names[:MAX_COLUMNS]))
    shown = [f"{name} {dtype}" for name, dtype in zip(facts["columns"], facts["dtypes"], strict=True)][:_SHOWN_COLUMNS]
    if len(names) > _SHOWN_COLUMNS:
        shown.append(f"and {len(names) - _SHOWN_COLUMNS} more")
    return f"{shape}: {', '.join(shown)}"


def _detail(value: Any, name: str) -> str:
    kind = type(value)
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, type) or inspect.isroutine(value):
        head = value.__name__ if isinstance(value, type) else f"{getattr(value, '__name__', '')}{_signature(value)}"
        return f"{head} - {doc}" if (doc := docstring_start(value)) else head
    if kind in traits.BUILTIN_CONTAINERS or (kind in (str, bytes) and len(value) > 50):
        return f"of {len(value)}: {preview(value, name)}"
    if isinstance(value, Sized) and kind is not str and kind is not bytes and traits.is_importable(kind):
        return f"of {len(value)}"
    if traits.is_value_type(kind):
        return "" if value is None else preview(value, name)
    fields = [] if traits.is_importable(kind) else list(getattr(value, "__dict__", {}).items())[:6]
    return ", ".join(f"{field}={preview(item, field)}" for field, item in fields)


def _signature(function: Any) -> str:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return "(...)"
    parameters = [
        each if each.default is each.empty else each.replace(default=_Text(preview(each.default, each.name)))
        for each in signature.parameters.values()
    ]
    return str(signature.replace(parameters=parameters))


class _Text(str):
    """A text whose repr is itself."""

    __repr__ = str.__str__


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
        if kind is float or kind is bool or (kind is int and x.bit_length() < _SHORT_INT_BITS):
            return repr(x)
        if kind is str or kind is bytes:
            return self.under("", x, level)
        if kind is dict and x and level > 0:  # reprlib would sort all of its keys
            pairs = [f"{self.repr1(k, level - 1)}: {self.under(k, x[k], level - 1)}" for k in islice(x, 4)]
            return "{" + ", ".join([*pairs, "..."] if len(x) > 4 else pairs) + "}"
        if kind in (set, frozenset) and len(x) > 1000:
            return "{...}"
        if kind in traits.BUILTIN_CONTAINERS - {bytearray} or (
            traits.is_value_type(kind) and not hasattr(kind, "__len__")
        ):
            return super().repr1(x, level)
        return f"<{kind.__name__}>"

    def under(self, name: object, x: Any, level: int) -> str:
        """The preview of a name's value. Text is redacted before it is cut, so that no part of a secret stays."""
        if type(x) is str:
            x = ends_without_secrets(x, name)
            return repr(x) if len(x) < 50 else self.repr_str(x, level)
        if type(x) is bytes:
            x = without_secrets(x[:400].decode("latin-1"), name).encode("latin-1")
            return f"{x[:24]!r}..." if len(x) > 24 else repr(x)
        return self.repr1(x, level)

    def repr_instance(self, x: Any, level: int) -> str:
        try:
            return super().repr_instance(_Text(ends_without_secrets(repr(x))), level)
        except Exception:
            return f"<{type(x).__name__}>"


_PREVIEW = _Preview()


# Outlines

MAX_ITEMS = 100
BEFORE_DIGEST = "\t"  # in a cell's text, if that does not show all of it. No preview has one.
_MAX_INNER_ITEMS, MAX_DEPTH = 300, 5
_MAX_DIGESTED_BYTES, _MAX_BYTES_OF_ONE = 1 << 20, 128 << 10
MAX_CELLS = 1000  # a table this small keeps the text of every cell
_MAX_BLOCKS = 32
_MOST_KNOWN = 16
_LONGEST_WHOLE = 50
_MAX_LISTED_ROWS = 2000
_HEAD_ROWS, _HEAD_COLUMNS = 10, 20


def outline(value: Any, hashed: arrays.ChunkHashes) -> dict[str, Any]:
    """A container's first `items`, or a table's `columns`: their cells, or a hash of each block of rows.

    Items that a preview does not show whole have `digests`, and some have `inner` outlines. A table also has its
    `index`, digests of the `rest` of it, and its `head` for the viewer.
    """
    try:
        if type(value) not in traits.BUILTIN_CONTAINERS and _is_whole(value):
            return {"whole": True}
        outliner, columns = _Outliner(hashed), _columns(value)
        return outliner.items(value) if columns is None else outliner.table(value, columns) | _head(value, columns)
    except Exception:
        return {}


class Outlines:
    """The outlines of long lists and dicts, by a hash of their first items, which an append leaves as they were."""

    def __init__(self) -> None:
        self._known: dict[object, dict[str, Any]] = {}

    def of(self, value: Any, hashed: arrays.ChunkHashes) -> dict[str, Any]:
        if type(value) not in (list, dict) or len(value) < MAX_ITEMS:
            return outline(value, hashed)
        try:
            first = list(islice(value.items() if type(value) is dict else value, MAX_ITEMS))
            frozen = FrozenCopy(first, _MAX_DIGESTED_BYTES, hashed)
        except Exception:
            return outline(value, hashed)
        if (digest := frozen.digest()) is None:
            return outline(value, hashed)
        key = type(value), xxh3_128_digest(frozen.data), digest, secrets.watched()
        known = self._known.pop(key, None) or outline(value, hashed)
        self._known = dict(list(self._known.items())[-_MOST_KNOWN:]) | {key: known}
        return known and known | {"length": len(value)}


def numbered(labels: Iterable[str]) -> list[str]:
    """Labels that are told apart where two are the same."""
    counts, distinct = Counter[str](), []
    for each in labels:
        counts[each] += 1
        distinct.append(each if counts[each] == 1 else f"{each} #{counts[each]}")
    return distinct


class _Outliner:
    """Makes one outline. Its allowances keep the cost from growing with the value."""

    def __init__(self, hashed: arrays.ChunkHashes) -> None:
        self._hashed = hashed
        self._items_left, self._bytes_left = _MAX_INNER_ITEMS, _MAX_DIGESTED_BYTES

    def items(self, value: Any, depth: int = 0) -> dict[str, Any]:
        if (found := _parts(value)) is None:
            return {}
        noun, length, parts = found
        if depth:
            if depth > MAX_DEPTH or length > min(MAX_ITEMS, self._items_left):
                return {}
            self._items_left -= length
        first = list(islice(parts, MAX_ITEMS))
        items, digests, inner = {}, {}, {}
        for key, (_, name, item) in zip(numbered(each[0] for each in first), first, strict=True):
            shown = preview(item, name)
            items[key] = "" if noun == "member" else shown[:120]
            if not _is_whole(item, shown):
                digests[key] = self._digest(item)
                if self._items_left and (nested := self.items(item, depth + 1)):
                    inner[key] = nested
        return {"noun": noun, "length": length, "items": items, "digests": digests, "inner": inner}

    def _digest(self, item: object) -> str | None:
        if (allowed := min(self._bytes_left, _MAX_BYTES_OF_ONE)) <= 0:
            return None
        try:
            frozen = FrozenCopy(item, allowed, self._hashed)
        except Exception:
            self._bytes_left -= allowed
            return None
        self._bytes_left -= len(frozen.data)
        return frozen.digest()

    def table(self, value: Any, columns: list[tuple[str, Any]]) -> dict[str, Any]:
        rows, block = len(value), 0
        if rows * max(len(columns), 1) > MAX_CELLS or any(getattr(column, "ndim", 1) != 1 for _, column in columns):
            block = 1
            while block * _MAX_BLOCKS < rows:
                block *= 4  # so that adding a few rows seldom moves the blocks
        labels = numbered(label(name) for name, _ in columns)
        made = [self._blocks(column, block) if block else self._cells(column, name) for name, column in columns]
        table = {"block": block, "columns": dict(zip(labels, made, strict=True))}
        if libraries.is_a(value, "pandas", "DataFrame", "Series"):
            categories = [column.dtype for _, column in columns if hasattr(column.dtype, "categories")]
            names = [list(axis.names) for axis in value.axes], getattr(value, "_name", None)
            rest: dict[str, object] = {"names": names, "attributes": (value.attrs, arrays.own_attributes(value))}
            if categories:
                rest["categories"] = [(each.categories.tolist(), each.ordered) for each in categories]
            table["index"] = self._index(value.index, block)
            table["rest"] = {part: self._digest(each) for part, each in rest.items()}
        elif libraries.is_a(value, "polars", "Series"):
            table["rest"] = {"name": self._digest(value.name)}
        return table

    def _index(self, index: Any, block: int) -> list[str] | None:
        if not block:
            return self._cells(index, index.name)
        if libraries.is_a(index, "pandas", "RangeIndex"):
            return [_hash([index[start], index.step]) for start in range(0, len(index), block)]
        is_listed = libraries.is_a(index, "pandas", "MultiIndex", "CategoricalIndex")
        return self._listed_blocks(index, block) if is_listed else self._blocks(index.array, block)

    def _cells(self, column: Any, name: object) -> list[str]:
        return [self._cell(item, preview(item, name)) for item in _as_list(column)]

    def _cell(self, item: object, shown: str) -> str:
        return shown if _is_whole(item, shown) else f"{shown}{BEFORE_DIGEST}{self._digest(item) or ''}"

    def _blocks(self, column: Any, block: int) -> list[str] | None:
        """A hash of each block of a column's rows. None where that would cost about as much as the commit itself."""
        if libraries.is_a(column, "polars", "Series") and libraries.loaded("numpy", "ndarray"):
            column = column.hash().to_numpy()
        backing = arrays.ndarrays_in(column) if libraries.loaded("numpy", "ndarray") else []
        if backing and all(arrays.is_raw(each.dtype) for each in backing):
            return list(map(_hash, zip(*(_array_blocks(each, block, self._hashed) for each in backing), strict=True)))
        return self._listed_blocks(column, block)

    def _listed_blocks(self, column: Any, block: int) -> list[str] | None:
        if len(column) > _MAX_LISTED_ROWS:
            return None
        texts = [item if type(item) is str else self._cell(item, preview(item)) for item in _as_list(column)]
        if any(text.endswith(BEFORE_DIGEST) for text in texts):
            return None
        return [_hash(texts[start : start + block]) for start in range(0, len(texts), block)]


def _is_whole(item: Any, shown: str | None = None) -> bool:
    """Whether its preview tells it from any other value."""
    kind = type(item)
    if kind is float or kind is bool or item is None or (kind is int and item.bit_length() < _SHORT_INT_BITS):
        return True
    if kind is str or kind is bytes:
        return len(item) < _LONGEST_WHOLE and (shown or preview(item)) == repr(item)
    if not traits.is_value_type(kind) or hasattr(kind, "__len__"):
        return False
    return not any(sign in (shown or preview(item)) for sign in ("...", " bits>", "[redacted"))


def _parts(value: Any) -> tuple[str, int, Iterable[tuple[str, object, object]]] | None:
    """What its parts are called, how many there are, and each one's label, name and value."""
    kind = type(value)
    if isinstance(value, dict):
        return "key", len(value), ((preview(key), key, item) for key, item in dict.items(value))
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return "field", len(value), ((name, name, item) for name, item in zip(kind._fields, value, strict=True))
    if kind in (list, tuple, deque):
        return "item", len(value), ((str(place), "", item) for place, item in enumerate(value))
    if kind in (set, frozenset) and len(value) <= MAX_ITEMS:
        return "member", len(value), sorted(((preview(item), "", item) for item in value), key=lambda each: each[0])
    is_own = not traits.is_importable(kind) or traits.is_users(kind.__module__)
    is_model = libraries.is_a(value, "pydantic.main", "BaseModel") and not value.model_extra
    if kind is types.SimpleNamespace or (is_own and (traits.is_all_attributes(kind) or is_model)):
        return "attribute", len(vars(value)), ((label(name), name, item) for name, item in vars(value).items())
    return None


def _columns(value: Any) -> list[tuple[str, Any]] | None:
    """The names and values of a table's columns, or None if it is no table."""
    if libraries.is_a(value, "pandas", "DataFrame"):
        shown = value.columns[:MAX_COLUMNS]
        return [(str(name), value._get_column_array(place)) for place, name in enumerate(shown)]
    if libraries.is_a(value, "pandas", "Series"):
        return [("", arrays.columns_of(value)[0])]
    if libraries.is_a(value, "polars", "Series"):
        return [("", value)]
    if libraries.is_a(value, "polars", "DataFrame") or libraries.is_a(value, "pyarrow", "Table", "RecordBatch"):
        names = getattr(value, "column_names", None) or value.columns
        return [(name, value[name]) for name in names[:MAX_COLUMNS]]
    return [("", value)] if type(value) in libraries.loaded("numpy", "ndarray") and value.ndim else None


def _head(value: Any, columns: list[tuple[str, Any]]) -> dict[str, Any]:
    """A table's first rows, for the viewer."""
    if getattr(value, "ndim", 1) > 2:
        return {}
    if type(value) in libraries.loaded("numpy", "ndarray") and value.ndim == 2:
        columns = [(str(place), column) for place, column in enumerate(value.T[:_HEAD_COLUMNS])]
    columns = columns[:_HEAD_COLUMNS]
    cells = [[_head_cell(item, name) for item in _as_list(column[:_HEAD_ROWS])] for name, column in columns]
    has_index = libraries.is_a(value, "pandas", "DataFrame", "Series")
    index = [_head_cell(item, value.index.name) for item in value.index[:_HEAD_ROWS].tolist()] if has_index else None
    rows = [list(row) for row in zip(*cells, strict=True)]
    return {"head": {"columns": [label(name) for name, _ in columns], "index": index, "rows": rows}}


def _head_cell(item: object, name: object) -> str:
    """Text without its quotes, and times and missing values as a table hashes them."""
    if isinstance(item, date | time | timedelta | Decimal) or type(item).__name__ == "NAType":
        return label(item)
    if type(item) is not str:
        return preview(item, name)[:120]
    text = ends_without_secrets(item, name).encode(errors="backslashreplace").decode()
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."


def _as_list(column: Any) -> list[object]:
    method = next(name for name in ("to_pylist", "to_list", "tolist") if hasattr(column, name))
    return list(getattr(column, method)())


def _array_blocks(array: Any, block: int, hashed: arrays.ChunkHashes) -> list[list[str]]:
    chunks, rest = divmod(block * array.itemsize, CHUNK_BYTES)
    if rest or array.ndim > 1:
        return [hashed.of(array[start : start + block]) for start in range(0, len(array), block)]
    hashes = hashed.of(array)  # the commit has just worked these out
    return [hashes[start : start + chunks] for start in range(0, len(hashes), chunks)]


def _hash(texts: object) -> str:
    return xxh3_64_hexdigest(ascii(texts).encode())[:8]
