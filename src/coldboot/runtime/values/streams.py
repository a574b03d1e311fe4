"""Cutting a pickle stream into chunks, so that the next version of a value shares nearly all of them.

New bytes are cut where their content says. A chunk that an edit fell in is split around the edit, so that the next
edit there, such as another append, stores only itself. Chunks are only ever shared whole: a version never keeps bytes
that were removed from the value, so erasing the older versions removes those.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from xxhash import xxh3_128_digest

from coldboot.runtime.protocol import Bytes

LONG_BYTES = 16 << 10  # a shorter stream is one chunk
_HEAD_BYTES = 24
_SHORTEST_SOUGHT = 256  # a shorter chunk could be found by chance, far from its place
_SEARCHED_BYTES, _MOST_TRIES = 256 << 10, 4
_SMALL_BYTES, _LONGEST_RUN = 4 << 10, 16
_LONGEST_SPLIT = 1 << 20


class Chunk(NamedTuple):
    """A stored part of a stream, and what is needed to know it again."""

    address: str
    length: int
    digest: bytes
    head: bytes

    @classmethod
    def of(cls, address: str, data: Bytes) -> "Chunk":
        return cls(address, len(data), xxh3_128_digest(data), bytes(data[:_HEAD_BYTES]))


class Stream:
    """Bytes that lie in several pieces. A large value is never copied whole."""

    def __init__(self, pieces: Iterable[Bytes]) -> None:
        self._pieces = [memoryview(each) for each in pieces if len(each)]
        self._starts = [0, *accumulate(map(len, self._pieces))]
        self.size = self._starts[-1]

    def read(self, start: int, stop: int) -> Bytes:
        starts, stop = self._starts, min(stop, self.size)
        if start >= stop:
            return b""
        first = bisect_right(starts, start) - 1
        if stop <= starts[first + 1]:
            return self._pieces[first][start - starts[first] : stop - starts[first]]
        places = range(first, bisect_right(starts, stop - 1))
        return b"".join([self._pieces[at][max(start - starts[at], 0) : stop - starts[at]] for at in places])

    def has(self, chunk: Chunk, start: int) -> bool:
        return xxh3_128_digest(self.read(start, start + chunk.length)) == chunk.digest


class _Span(NamedTuple):
    start: int
    stop: int
    kept: Chunk | None = None


def store(
    stream: Stream, earlier: Sequence[Chunk], put: Callable[[Bytes], str], fetch: Callable[[str], Bytes]
) -> list[Chunk]:
    """The stream's chunks. Those that the `earlier` version lacks are written."""
    chunks = []
    for span in _merged(_spans(stream, earlier, fetch)):
        if span.kept:
            chunks.append(span.kept)
        else:
            data = bytes(stream.read(span.start, span.stop))  # another thread could change a bytearray in it
            chunks.append(Chunk.of(put(data), data))
    return chunks


def _spans(stream: Stream, earlier: Sequence[Chunk], fetch: Callable[[str], Bytes]) -> Iterator[_Span]:
    """The earlier chunks that are still there, in their order, and new ones between them."""
    done = expected = 0
    from_end = stream.size - sum(chunk.length for chunk in earlier)
    dropped: list[Chunk] = []
    for chunk in earlier:
        start = expected if stream.has(chunk, expected) else _find(stream, chunk, done, expected, from_end)
        from_end += chunk.length
        if start is None:
            dropped.append(chunk)
            expected += chunk.length
            continue
        if start > done:
            yield from _between(stream, done, start, dropped, fetch)
        done = expected = start + chunk.length
        dropped = []
        yield _Span(start, done, chunk)
    yield from _between(stream, done, stream.size, dropped, fetch)


def _find(stream: Stream, chunk: Chunk, earliest: int, expected: int, from_end: int) -> int | None:
    """Where a chunk has moved to: right after the last, as far from the end as it was, or near its old place."""
    for start in (earliest, from_end):
        if start >= earliest and start != expected and stream.has(chunk, start):
            return start
    if chunk.length < _SHORTEST_SOUGHT:
        return None
    offset = max(earliest, expected - _SEARCHED_BYTES)
    window, at = bytes(stream.read(offset, expected + _SEARCHED_BYTES)), -1
    for _ in range(_MOST_TRIES):
        if (at := window.find(chunk.head, at + 1)) < 0:
            break
        if stream.has(chunk, offset + at):
            return offset + at
    return None


def _between(
    stream: Stream, start: int, stop: int, dropped: list[Chunk], fetch: Callable[[str], Bytes]
) -> Iterator[_Span]:
    """Cut the bytes that took the place of some chunks, and apart from the rest those at either end that are old."""
    edges = [start, stop]
    if dropped and len(dropped) <= 2 and stop - start <= _LONGEST_SPLIT:
        old, new = b"".join(fetch(chunk.address) for chunk in dropped), bytes(stream.read(start, stop))
        before = _common_start(old, new)
        after = _common_start(old[before:][::-1], new[before:][::-1])
        edges = [start, start + before, stop - after, stop]
    for first, last in pairwise(edges):
        cuts = [first, *cuts_by_content(stream, first, last)]
        yield from map(_Span, cuts, cuts[1:])


def _common_start(one: bytes, other: bytes) -> int:
    length = min(len(one), len(other))
    return length - ((int.from_bytes(one[:length]) ^ int.from_bytes(other[:length])).bit_length() + 7) // 8


def _merged(spans: Iterable[_Span]) -> Iterator[_Span]:
    """Join each long run of small chunks that edits have left behind, so that a load fetches few."""
    for is_small, group in groupby(spans, lambda span: span.kept is not None and span.kept.length < _SMALL_BYTES):
        run = list(group)
        while is_small and len(run) >= _LONGEST_RUN:
            yield _Span(run[0].start, run[_LONGEST_RUN - 1].stop)
            del run[:_LONGEST_RUN]
        yield from run


# Cutting by content

_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_WINDOW = 16  # the mixer's length in bytes
_FINE, _COARSE = 8 << 10, 128 << 10  # the shortest chunk. The longest is four times that
_MARKS = {_FINE: re.compile(rb"\x5b[\xa0-\xaf]"), _COARSE: re.compile(rb"\x5b\xa7")}
_LONGEST_CUT_FINE = 32 << 20


def cuts_by_content(stream: Stream, start: int, stop: int, *, is_coarse: bool = False) -> Iterator[int]:
    """Where each chunk ends. The bytes themselves say, so an insertion moves no later cut."""
    shortest = _COARSE if is_coarse or stream.size > _LONGEST_CUT_FINE else _FINE
    while start < stop:
        start = _next_cut(stream, start + shortest, min(stop, start + 4 * shortest), shortest)
        yield start


def _next_cut(stream: Stream, first: int, last: int, shortest: int) -> int:
    # Multiplying a long integer by a constant mixes each byte with those before it: a rolling hash at C speed.
    step = shortest // 8
    for start in range(first, last, step):
        window = stream.read(start - 2 * _WINDOW, min(start + step + 1, last))
        mixed = (int.from_bytes(window, "little") * _MIXER).to_bytes(len(window) + _WINDOW, "little")
        if found := _MARKS[shortest].search(mixed, 2 * _WINDOW, len(window)):
            return start + found.start() - 2 * _WINDOW
    return last
