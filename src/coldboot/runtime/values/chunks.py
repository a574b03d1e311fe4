"""Cutting bytes into chunks so that a small change to a value changes few of them."""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Bytes = bytes | bytearray | memoryview

CHUNK_BYTES = 256 << 10
_SHORTEST, _LONGEST = 128 << 10, 512 << 10
_SCAN = 16 << 10
_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_WINDOW = 16  # the mixer's length in bytes
_CUT_MARK = b"\x5b\xa7"
_FRAME_HEADER = 9


def by_size(data: memoryview) -> Iterator[memoryview]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def by_content(pieces: Iterable[Bytes]) -> Iterator[bytes]:
    """Cut where the bytes themselves say, so that an insertion moves no later cut."""
    pending = bytearray()
    for piece in pieces:
        for part in by_size(memoryview(piece)):
            pending += part
            while len(pending) >= _LONGEST:
                yield _take(pending)
    while pending:
        yield _take(pending)


def _take(pending: bytearray) -> bytes:
    cut = _next_cut(pending)
    chunk = bytes(memoryview(pending)[:cut])
    del pending[:cut]
    return chunk


def _next_cut(data: bytearray) -> int:
    # Multiplying a long integer by a constant mixes each byte with those before it: a rolling hash at C speed.
    end = min(len(data), _LONGEST)
    for start in range(_SHORTEST, end, _SCAN):
        window = data[start - 2 * _WINDOW : min(start + _SCAN + 1, end)]
        mixed = (int.from_bytes(window, "little") * _MIXER).to_bytes(len(window) + _WINDOW, "little")
        if (found := mixed.find(_CUT_MARK, 2 * _WINDOW, len(window))) >= 0:
            return start + found - 2 * _WINDOW
    return end


class Unframed:
    """A file for the C pickler that keeps what it writes, less the frame headers.

    Frames are optional, and their 64 KiB rhythm would shift against the content after every insertion.
    """

    def __init__(self) -> None:
        self.pieces: list[Bytes] = []
        self._payload_is_next = False

    def begin_pickle(self) -> None:
        self._payload_is_next = False

    def write(self, written: Any) -> None:
        data = pickle.PickleBuffer(written).raw()
        if self._payload_is_next:
            self._payload_is_next = False
            self.pieces.append(data)
            return
        if bytes(data[:1]) == pickle.PROTO:
            self.pieces.append(data[:2])
            data = data[2:]
        framed = 0
        if bytes(data[:1]) == pickle.FRAME:
            framed = int.from_bytes(data[1:_FRAME_HEADER], "little")
            data = data[_FRAME_HEADER:]
        self.pieces.append(data)
        # Bytes after the frame are the opcode of a large string, whose content comes in a write of its own.
        self._payload_is_next = len(data) > framed


class ChunkReader(io.RawIOBase):
    """Reads stored chunks as one file, holding one at a time."""

    def __init__(self, addresses: Iterable[str], fetch: Callable[[str], Bytes]) -> None:
        self._addresses = iter(addresses)
        self._fetch = fetch
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._rest and (address := next(self._addresses, None)):
            self._rest = memoryview(self._fetch(address))
        count = min(len(target), len(self._rest))
        target[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count
