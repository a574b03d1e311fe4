"""Telling a log that is kept as a Markdown list from a list in prose. Each item of a log is a note of its own."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from coldboot.memory.ingest.cells import DATE_ORDERS, read_date

_NAMED = re.compile(r"(?i)(?<![a-z])(?:(?:change|work|post)?log|journal|diary|posts|published|feedback)(?![a-z])")
_MARKER = re.compile(r"\A\s*(?:[-*+]|[0-9]+[.)]) +")
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[ T]\d\d:\d\d(?::\d\d)?Z?)?"
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d? \w{3,9} \d{4}|\w{3,9} \d\d?, \d{4}"
)
_LEADING = re.compile(rf"[*_\[(`]*({_DAY})[*_\])`:]*(?:\s*[-\u2013\u2014:|,]\s*|\s+)")
_TRAILING = re.compile(rf"(?: +[-\u2013\u2014|] +| *\(|, )[*_]*({_DAY})[*_]*\)?\.?\s*\Z")


class LogItem(NamedTuple):
    text: str  # without its marker and its date, so that it reads as it would if it were added as a note
    at: str | None


def is_log(items: Sequence[str], names: Sequence[str]) -> bool:
    """`names` are those of its file and of the headings above it."""
    if any(_NAMED.search(name) or day_in(name) for name in names):
        return True
    return sum(item_of(each).at is not None for each in items) * 2 > len(items)


def item_of(source: str) -> LogItem:
    first, *rest = _MARKER.sub("", source).strip().split("\n")
    for found in (_LEADING.match(first), _TRAILING.search(first[-60:])):
        if found and (day := day_in(found[1])) and (words := first.replace(found[0], "", 1).strip()):
            return LogItem("\n".join([words, *map(str.strip, rest)]), day)
    return LogItem("\n".join([first, *map(str.strip, rest)]), None)


def day_in(text: str) -> str | None:
    """None unless it is a date that can be read in only one way."""
    readings = {day for order in DATE_ORDERS if (day := read_date(order, text.strip()))}
    return readings.pop() if len(readings) == 1 else None
