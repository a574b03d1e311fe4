"""numpy arrays and pandas objects: where their bytes are, and who else can see them."""

import sys
from collections.abc import Iterator
from typing import Any

from coldboot.runtime.values.chunks import CHUNK_BYTES

_SHORTEST_COLUMN = 32 << 10  # shorter rows than this are not worth a chunk each


def owner_of(array: Any) -> Any:
    """The array or bytearray whose memory this array shows."""
    ndarray = sys.modules["numpy"].ndarray
    owner, base = array, array.base
    while base is not None:
        if isinstance(base, bytearray):
            return base
        if isinstance(base, ndarray):
            owner = base
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    return owner


def start_of(memory: Any) -> int:
    if isinstance(memory, bytearray):
        memory = sys.modules["numpy"].frombuffer(memory, "u1")
    return int(memory.ctypes.data)


def in_memory_order(array: Any) -> Any:
    """The array with its axes sorted so that the last one moves fastest through memory."""
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def is_dense(memory: Any) -> bool:
    """Whether the elements fill one block of memory, in any order of axes."""
    return isinstance(memory, bytearray) or bool(in_memory_order(memory).flags.c_contiguous)


def is_raw(dtype: Any) -> bool:
    """Whether an element's bytes are its whole value."""
    return not dtype.hasobject and dtype.kind in "biufcmMSUV"


def raw_bytes(dense: Any) -> memoryview:
    return memoryview(in_memory_order(dense).reshape(-1).view("u1")) if dense.nbytes else memoryview(bytearray())


def pieces(array: Any) -> Iterator[memoryview]:
    """An array's bytes, a chunk at a time: in memory order if it is dense, else in C order.

    A long row, which is how pandas holds a column, starts a new chunk. So it has the same chunks wherever it moves.
    """
    if is_dense(array):
        array = in_memory_order(array)
    if array.ndim > 1 and array.nbytes // max(len(array), 1) >= _SHORTEST_COLUMN:
        for row in array:
            yield from _in_c_order(row)
    else:
        yield from _in_c_order(array)


def _in_c_order(array: Any) -> Iterator[memoryview]:
    row_bytes = array.nbytes // max(len(array), 1) if array.ndim else 0
    if array.ndim > 1 and row_bytes >= (_SHORTEST_COLUMN if array.flags.c_contiguous else CHUNK_BYTES):
        for row in array:
            yield from _in_c_order(row)
    elif array.flags.c_contiguous:
        data = raw_bytes(array)
        for start in range(0, len(data), CHUNK_BYTES):
            yield data[start : start + CHUNK_BYTES]
    else:  # gathered a piece at a time, so that no second copy of the array is made
        rows = max(CHUNK_BYTES // max(row_bytes, 1), 1)
        for start in range(0, len(array), rows):
            yield from _in_c_order(array[start : start + rows].copy(order="C"))


def columns_of(frame: Any) -> list[Any]:
    """What holds the values of a DataFrame or Series: ndarrays and extension arrays."""
    return [block.values for block in frame._mgr.blocks]


def ndarrays_in(column: Any) -> list[Any]:
    ndarray = sys.modules["numpy"].ndarray
    inner = (getattr(column, name, None) for name in ("_ndarray", "_data", "_mask"))
    return [column] if isinstance(column, ndarray) else [each for each in inner if isinstance(each, ndarray)]


def pandas_copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return int(pandas.__version__.partition(".")[0]) >= 3 or pandas.get_option("mode.copy_on_write") is True
