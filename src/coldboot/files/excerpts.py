"""Texts, and the differences between two, a part at a time. The cost of a part does not grow with the files."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

from coldboot.base import secrets
from coldboot.base.secrets.model import MARK
from coldboot.base.text import legible
from coldboot.files import lines

WINDOW = 256 << 10  # bytes of each side that are lined up at once
_CONTEXT, _LONGEST_LINE = 3, 2000
_AROUND = 8 << 10  # bytes before and after a part in which a secret may begin or end
Cursor = tuple[int, int]  # a place in the bytes of each side


class Block(NamedTuple):
    """Lines that are the same on both sides, or that differ. Lines count from 1."""

    is_same: bool
    old_start: int
    old: list[str]
    new_start: int
    new: list[str]


class Excerpt(NamedTuple):
    blocks: list[Block]  # unchanged lines are left out between those that do not adjoin
    rest: Cursor | None  # from where it goes on


def as_utf8(data: bytes) -> bytes:
    """Without a byte order mark, which may also say that it was UTF-16."""
    has_two_bytes = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return legible(data).encode(errors="replace") if has_two_bytes else data.removeprefix(codecs.BOM_UTF8)


def excerpt(old: bytes, new: bytes, start: Cursor, rows: int) -> Excerpt:
    """The next differences, in about `rows` lines."""
    if (begin := _next_difference(old, new, start)) is None:
        return Excerpt([], None)
    sides = [_window(data, at) for data, at in zip((old, new), begin, strict=True)]
    hunks = lines.hunks(*sides)
    if len(hunks) > 1 and max(len(old) - begin[0], len(new) - begin[1]) > WINDOW:
        hunks.pop()  # it may only be where the windows end
    spans = list(_spans(hunks, len(sides[0]), rows))
    ends = spans[-1][1].stop, spans[-1][2].stop
    a, b = (readable(data, at, side[:end]) for data, at, side, end in zip((old, new), begin, sides, ends, strict=True))
    first = [data.count(b"\n", 0, at) + 1 for data, at in zip((old, new), begin, strict=True)]
    blocks = [
        _block(is_same, first[0] + was.start, a[was.start : was.stop], first[1] + now.start, b[now.start : now.stop])
        for is_same, was, now in spans
    ]
    rest = begin[0] + sum(map(len, sides[0][: ends[0]])), begin[1] + sum(map(len, sides[1][: ends[1]]))
    return Excerpt(blocks, rest if _next_difference(old, new, rest) else None)


def _next_difference(old: bytes, new: bytes, start: Cursor) -> Cursor | None:
    """Where its context begins."""
    (i, j), same, step = start, 0, 1 << 16
    while step:
        if (piece := old[i + same : i + same + step]) and piece == new[j + same : j + same + step]:
            same += len(piece)
        else:
            step //= 16
    if i + same >= len(old) and j + same >= len(new):
        return None
    begin, lowest = i + same, max(i, i + same - _CONTEXT * _LONGEST_LINE)
    if begin - max(old.rfind(b"\n", lowest, begin), lowest) > _LONGEST_LINE // 2:  # it is far into a long line
        return begin - 200, j + same - 200
    begin += 1
    for _ in range(_CONTEXT + 1):
        if (found := old.rfind(b"\n", lowest, begin - 1)) < 0 and lowest > i:
            break
        begin = max(found + 1, i)
        if begin == i:
            break
    return begin, j + begin - i


def _window(data: bytes, at: int) -> list[bytes]:
    found = lines.split(data[at : at + WINDOW])
    return found[:-1] if len(data) > at + WINDOW and len(found) > _CONTEXT + 2 else found


def _spans(hunks: list[lines.Hunk], length: int, rows: int) -> Iterator[tuple[bool, range, range]]:
    """Each hunk with its context, for as long as the rows last."""
    done = 0
    for place, (was, now) in enumerate(hunks):
        if before := min(_CONTEXT, was.start - done):
            yield True, range(was.start - before, was.start), range(now.start - before, now.start)
        yield False, was[:rows], now[:rows]
        if max(len(was), len(now)) > rows:
            return
        following = hunks[place + 1].old.start if place + 1 < len(hunks) else length
        if after := min(_CONTEXT, following - was.stop):
            yield True, range(was.stop, was.stop + after), range(now.stop, now.stop + after)
        done, rows = was.stop + after, rows - before - max(len(was), len(now)) - after
        if rows <= 0:
            return


def _block(is_same: bool, old_start: int, old: list[str], new_start: int, new: list[str]) -> Block:
    """Line ends are shown only where nothing else differs."""
    a, b = ([line.rstrip("\r\n") for line in side] for side in (old, new))
    if not is_same and a == b:
        a, b = ([line.replace("\r", "␍").replace("\n", "␊") for line in side] for side in (old, new))
    return Block(is_same, old_start, list(map(cut, a)), new_start, list(map(cut, b)))


def cut(line: str) -> str:
    more = len(line) - _LONGEST_LINE
    return f"{line[:_LONGEST_LINE]} [and {more:,} more characters]" if more > 0 else line


def readable(data: bytes, at: int, some: list[bytes]) -> list[str]:
    """The lines that begin at a place, with their ends and without secrets."""
    end = at + sum(map(len, some))
    pieces = [data[max(at - _AROUND, 0) : at], *some, data[end : end + _AROUND]]
    texts = [each.decode(errors="backslashreplace") for each in pieces]
    found, start, shown = secrets.find("".join(texts)), 0, []
    for text in texts:
        kept, stop = text, start + len(text.rstrip("\r\n"))
        for secret in (each for each in reversed(found) if each.start < stop and each.end > start):
            low, high = max(secret.start, start) - start, min(secret.end, stop) - start
            kept = f"{kept[:low]}{MARK}{secret.kind}]{kept[high:]}"
        shown.append(kept)
        start += len(text)
    return shown[1:-1]
