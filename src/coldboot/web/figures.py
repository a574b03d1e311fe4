"""The figures that cells drew."""

import struct
import zlib
from typing import NamedTuple

from starlette.responses import Response

from coldboot.base.errors import NotFound, Refused
from coldboot.runtime.host.cell_entries import CELL, FIGURES_PART, CellFacts
from coldboot.store.model import Entry
from coldboot.store.queries import Queries
from coldboot.web.request import PageData, PageRequest

_FIGURES_ON_A_PAGE, _CELLS_SEARCHED = 24, 400


class ShownFigure(NamedTuple):
    entry: Entry
    title: str
    link: str | None  # None if it has no picture
    names: list[str] | None  # the variables that hold it. Release 0.1.0 did not say


def figures(request: PageRequest) -> PageData:
    found, older = latest_figures(request, request.number("before"), cells=_CELLS_SEARCHED, most=_FIGURES_ON_A_PAGE)
    return {"figures": found, "older": older, "searched": _CELLS_SEARCHED}


def latest_figures(
    request: PageRequest, before: int | None, *, cells: int, most: int
) -> tuple[list[ShownFigure], int | None]:
    """The figures of the latest cells, and the `before` from which to search on."""
    with request.store.snapshot() as snapshot:
        searched = [row.seq for row in snapshot.rows(CELL, before=before, newest_first=True, limit=cells)]
        with_figures = [seq for seq in searched if request.sound(_count, snapshot, seq)]
    found: list[ShownFigure] = []
    for seq in with_figures:
        found += request.sound(figures_of, request, request.entry(seq)) or []
        if len(found) >= most:
            return found, seq
    return found, searched[-1] if len(searched) == cells else None


def _count(queries: Queries, seq: int) -> int:
    return queries.facts(seq, CellFacts).figures


def figures_of(request: PageRequest, entry: Entry) -> list[ShownFigure]:
    return [
        ShownFigure(
            entry, each["title"], each["png"] and request.url(f"entries/{entry.seq}/figures/{place}"), each.get("names")
        )
        for place, each in enumerate(request.store.content(entry.seq, FIGURES_PART) or [])
    ]


def picture(request: PageRequest) -> Response:
    seq, place = request.needed_number("seq"), request.needed_number("place")
    drawn = request.store.content(seq, FIGURES_PART) or []
    if place >= len(drawn) or not drawn[place]["png"]:
        raise NotFound(f"Entry {seq} has no figure {place}.", hint="It may have been erased.")
    return Response(checked_png(bytes(request.store.blob(drawn[place]["png"]))), media_type="image/png")


# A picture is bytes that a cell chose, so it is taken apart and checked before a browser gets it.

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_LONGEST_SIDE, _MOST_PIXELS = 8192, 16 << 20
_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type; matplotlib writes none with a palette


def checked_png(stored: bytes) -> bytes:
    """The same pixels, with nothing else: no text, no other chunk, and no bytes after the end."""
    try:
        chunks = _png_chunks(stored)
        kind, header = chunks[0]
        width, height, depth, colour, *methods = struct.unpack(">IIBBBBB", header)
        is_sound = kind == b"IHDR" and depth == 8 and not any(methods) and 0 < width * height <= _MOST_PIXELS
        if is_sound and max(width, height) <= _LONGEST_SIDE:
            packed = b"".join(data for kind, data in chunks if kind == b"IDAT")
            size, inflater = height * (1 + width * _CHANNELS[colour]), zlib.decompressobj()
            if len(inflater.decompress(packed, size + 1)) == size and inflater.eof and not inflater.unused_data:
                return PNG_SIGNATURE + png_chunk(b"IHDR", header) + png_chunk(b"IDAT", packed) + png_chunk(b"IEND", b"")
    except (ValueError, LookupError, struct.error, zlib.error):
        pass
    raise Refused("This figure is not a sound PNG image, so it is not shown.", hint="Have the cell draw it again.")


def _png_chunks(stored: bytes) -> list[tuple[bytes, bytes]]:
    """The kind and the data of each. Raises ValueError or struct.error if one is damaged."""
    if not stored.startswith(PNG_SIGNATURE):
        raise ValueError
    chunks: list[tuple[bytes, bytes]] = []
    start = len(PNG_SIGNATURE)
    while not chunks or chunks[-1][0] != b"IEND":
        length, kind = struct.unpack_from(">I4s", stored, start)
        data, end = stored[start + 8 : start + 8 + length], start + 12 + length
        if stored[start:end] != png_chunk(kind, data):
            raise ValueError
        chunks.append((kind, data))
        start = end
    return chunks


def png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
