"""numpy arrays and pandas objects: where their bytes are, who else can see them, and how they are cut into chunks."""

import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from xxhash import xxh3_128_hexdigest

CHUNK_BYTES = 256 << 10
_SHORTEST_COLUMN = 32 << 10  # shorter rows than this are not worth a chunk each


# Memory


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
    """The address of the first byte of an array or a bytearray."""
    if isinstance(memory, bytearray):
        memory = sys.modules["numpy"].frombuffer(memory, "u1")
    return int(memory.__array_interface__["data"][0])


def in_memory_order(array: Any) -> Any:
    """The array with its axes sorted so that the last one moves fastest through memory."""
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def is_dense(memory: Any) -> bool:
    """Whether the elements fill one block of memory, in any order of axes."""
    return isinstance(memory, bytearray) or bool(
        memory.flags.c_contiguous or in_memory_order(memory).flags.c_contiguous
    )


def is_raw(dtype: Any) -> bool:
    """Whether an element's bytes are its whole value."""
    return not dtype.hasobject and dtype.kind in "biufcmMSUV"


def raw_bytes(dense: Any) -> memoryview:
    """A dense array's memory."""
    ordered = dense if dense.flags.c_contiguous else in_memory_order(dense)
    return memoryview(ordered.reshape(-1).view("u1")) if dense.nbytes else memoryview(bytearray())


# Chunks


def pieces(array: Any) -> Iterator[memoryview]:
    """An array's bytes, a chunk at a time: in memory order if it is dense, else in C order.

    Each column starts a new chunk, so it has the same chunks wherever it moves.
    """
    return chain.from_iterable(map(_column_chunks, _columns(_in_storing_order(array))))


def by_size(data: memoryview) -> Iterator[memoryview]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


class ChunkHashes:
    """The xxh3 of each of an array's pieces. A column that has been hashed once in a save is not hashed again.

    Args:
        same: hashes of memory that has not been written since.
        older: hashes from an earlier save, of which only those that go by content are used.
    """

    def __init__(self, same: "ChunkHashes | None" = None, older: "ChunkHashes | None" = None) -> None:
        # By where a column lies. With each goes its owner, so that its address cannot come to mean other memory.
        self._known: dict[object, tuple[list[str], Callable[[], Any]]] = dict(same._known) if same else {}
        self._used: set[object] = set()
        self._gathered: dict[object, list[str]] = {}  # of strided columns, by their place in an owner's content
        earlier = older or same
        self._gathered_before: dict[object, list[str]] = earlier._gathered if earlier else {}
        self._owners: dict[int, str] = {}

    def of(self, array: Any) -> list[str]:
        hashes = []
        for column in _columns(_in_storing_order(array)):
            where = start_of(column), column.shape, column.strides, column.itemsize
            if where not in self._known or self._known[where][1]() is None:
                self._known[where] = self._hash(column), partial(owner_of, column)
            self._used.add(where)
            hashes += self._known[where][0]
        return hashes

    def _hash(self, column: Any) -> list[str]:
        """To gather a strided column reads all of its owner. So the owner is hashed once, in place of each column."""
        owner = column if column.flags.c_contiguous or column.nbytes < CHUNK_BYTES else owner_of(column)
        if owner is column or isinstance(owner, bytearray) or not (is_dense(owner) and is_raw(owner.dtype)):
            return list(map(xxh3_128_hexdigest, _column_chunks(column)))
        if id(owner) not in self._owners:
            self._owners[id(owner)] = xxh3_128_hexdigest(raw_bytes(owner))
        offset = start_of(column) - start_of(owner)
        key = self._owners[id(owner)], offset, column.shape, column.strides, column.itemsize
        self._gathered[key] = self._gathered_before.get(key) or list(map(xxh3_128_hexdigest, _column_chunks(column)))
        return self._gathered[key]

    def detached(self, *, of_frames: bool) -> "ChunkHashes":
        """A copy to keep between cells, which keeps no array alive. Only for frames does it say where columns lie."""
        copy = ChunkHashes()
        copy._gathered = self._gathered or self._gathered_before
        for where in self._used if of_frames else ():  # numpy refuses to resize an array that has a weak reference
            hashes, owner = self._known[where]
            if not isinstance(owner(), bytearray | None):
                copy._known[where] = hashes, weakref.ref(owner())
        return copy


def _in_storing_order(array: Any) -> Any:
    return in_memory_order(array) if not array.flags.c_contiguous and is_dense(array) else array


def _columns(array: Any) -> Iterator[Any]:
    """The array in storing order, split at each long row, which is how pandas holds a column."""
    if array.ndim > 1 and array.nbytes // max(len(array), 1) >= _SHORTEST_COLUMN:
        for row in array:
            yield from _columns(row)
    else:
        yield array


def _column_chunks(column: Any) -> Iterator[memoryview]:
    if column.flags.c_contiguous:
        yield from by_size(raw_bytes(column))
        return
    rows = max(CHUNK_BYTES * len(column) // max(column.nbytes, 1), 1)
    for start in range(0, len(column), rows):  # gathered a piece at a time, so that no second copy is made
        yield from by_size(raw_bytes(column[start : start + rows].copy(order="C")))


# pandas


def columns_of(frame: Any) -> list[Any]:
    """What holds the values of a DataFrame or Series: ndarrays and extension arrays."""
    return [block.values for block in frame._mgr.blocks]


def own_attributes(frame: Any) -> dict[str, object]:
    """Those that a user set, as in `frame.name = "sales"`. pandas' own pickle drops them."""
    return {name: value for name, value in vars(frame).items() if not name.startswith("_")}


def ndarrays_in(column: Any) -> list[Any]:
    """The arrays that hold a pandas column's values."""
    ndarray = sys.modules["numpy"].ndarray
    inner = (getattr(column, name, None) for name in ("_ndarray", "_data", "_mask"))
    return [column] if isinstance(column, ndarray) else [each for each in inner if isinstance(each, ndarray)]


def pandas_copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return int(pandas.__version__.partition(".")[0]) >= 3 or pandas.get_option("mode.copy_on_write") is True
