"""Reading a transcript's file from where the last reading ended, in bounded memory, whatever state it is in."""

import codecs
import io
import json
import os
import re
import stat
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import IO
from zlib import crc32

from coldboot.base.errors import BadInput
from coldboot.base.system import fs
from coldboot.base.text import counted
from coldboot.clients.events import Json
from coldboot.clients.transcripts import client_of, reader_of
from coldboot.clients.transcripts.reader import Item, Reader

LONGEST_RECORD = 32 << 20
_HEAD, _PIECE, _CHECKED = 4096, 1 << 20, 256
_RECORDS_TO_RECOGNISE = 1000
# Files that do not have a record on each line: UTF-16, a list, records over several lines, and CR as the line end
_NOT_LINES = re.compile(rb"\xff\xfe|\xfe\xff|(?:\xef\xbb\xbf)?\s*(?:\[\s*\{|\{[ \t]*[\r\n]|[^\n]*\}\r\{)")
_LIST_OF_MESSAGES = re.compile(r'\s*(\{[^{\[]*"sessionId"[^{\[]*)"messages"\s*:\s*\[(?!\])')
_BETWEEN_RECORDS = re.compile(r"[\s,\[\ufeff]*")
_UNEXPECTED_SHAPE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


@dataclass
class Cursor:
    """How far a transcript has been read. It is JSON, and only `words` holds anything that was said."""

    client: str = ""
    offset: int = 0  # in bytes, or in a file that is not read by lines, in records
    checksum: int = 0  # by which a file that was written anew is told from one that has grown
    reader: Json = field(default_factory=dict)
    words: Json = field(default_factory=dict)


class Transcript:
    """An open transcript. Its client is known by its content: `reader` is None if it is no client's.

    Raises OSError if it cannot be opened.
    """

    def __init__(self, path: str, cursor: Cursor | None = None) -> None:
        self.path = path
        self._file = open(fs.open(path, os.O_RDONLY | fs.NO_WAIT), "rb")  # noqa: SIM115  # a pipe must not hold it up
        try:
            self._begin(cursor)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> "Transcript":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def _begin(self, cursor: Cursor | None) -> None:
        self.status = os.fstat(self._file.fileno())
        if not stat.S_ISREG(self.status.st_mode):
            raise OSError(0, "it is not a file")
        head = self._file.read(_HEAD)
        self._is_compressed = head.startswith(b"\x28\xb5\x2f\xfd")
        is_one_object = _LIST_OF_MESSAGES.match(head.decode("utf-8-sig", "replace"))
        self._is_by_lines = not (self._is_compressed or is_one_object or _NOT_LINES.match(head))
        self._offset = cursor.offset if cursor else 0
        self._forget_faults()
        self.reader: Reader | None = None
        if cursor and cursor.client and cursor.checksum == self._checksum():
            self.reader = reader_of(cursor.client)(self.path)
            vars(self.reader).update(cursor.reader, words=cursor.words)
            return
        self._offset = 0
        client = next(filter(None, map(client_of, islice(self._records(), _RECORDS_TO_RECOGNISE))), None)
        self.reader = reader_of(client)(self.path) if client else None
        self._offset = 0
        self._forget_faults()

    def _forget_faults(self) -> None:
        self._damaged = self._too_long = self._unexpected = 0
        self._is_cut_off = False

    @property
    def cursor(self) -> Cursor:
        if self.reader is None:
            return Cursor()
        state = {name: value for name, value in vars(self.reader).items() if name != "words"}
        return Cursor(self.reader.client.name, self._offset, self._checksum(), state, self.reader.words)

    @property
    def bytes_read(self) -> int:
        return self._offset if self._is_by_lines else min(self._file.tell(), self.status.st_size)

    @property
    def faults(self) -> list[str]:
        """What could not be read so far, each as the rest of a sentence that begins with the file's name."""
        told = {
            f"has {counted(self._damaged, 'line')} that is not JSON": self._damaged == 1,
            f"has {counted(self._damaged, 'line')} that are not JSON": self._damaged > 1,
            f"has {counted(self._too_long, 'record')} of over {LONGEST_RECORD >> 20} MiB": self._too_long,
            f"has {counted(self._unexpected, 'record')} of an unknown form": self._unexpected,
            "is cut off, or is still being written": self._is_cut_off,
        }
        return [sentence for sentence, holds in told.items() if holds]

    def items(self) -> Iterator[list[Item]]:
        """What each further record adds. After any of them, `cursor` is the place from which to go on."""
        reader = self.reader
        if reader is None:
            return
        for record in self._records():
            found: list[Item] = []
            try:
                found.extend(reader.read(record))
            except (*_UNEXPECTED_SHAPE, BadInput):
                self._unexpected += 1
            yield found
        yield list(reader.flush())

    def _checksum(self) -> int:
        if not self._is_by_lines:
            return crc32(f"{self.status.st_size} {self.status.st_mtime_ns}".encode())
        number, length = self._file.fileno(), min(self._offset, _CHECKED)
        return crc32(fs.read_at(number, length, 0) + fs.read_at(number, length, self._offset - length))

    def _records(self) -> Iterator[Json]:
        if self._is_by_lines:
            return self._lines()
        return self._counted(self._values())

    def _lines(self) -> Iterator[Json]:
        """It stops at the size that the file had when it was opened, since it may grow as fast as it is read."""
        file = self._file
        file.seek(self._offset)
        while self._offset < self.status.st_size and (line := file.readline(LONGEST_RECORD)):
            record = None
            if len(line) == LONGEST_RECORD:
                self._too_long += 1
                while line and not line.endswith(b"\n"):
                    line = file.readline(_PIECE)
            elif line := line.lstrip(b"\0 \t\r\n").rstrip(b"\x1a"):  # a crash can leave a run of NULs
                with suppress(ValueError, RecursionError):
                    record = json.loads(line.removeprefix(codecs.BOM_UTF8).decode(errors="replace"), strict=False)
                if record is None and not line.endswith(b"\n"):
                    self._is_cut_off = True
                    return
                self._damaged += not isinstance(record, dict)
            self._offset = file.tell()
            if isinstance(record, dict):
                yield record

    def _counted(self, values: Iterator[object]) -> Iterator[Json]:
        for value in islice(values, self._offset, None):
            self._offset += 1
            if isinstance(value, dict):
                yield value

    def _values(self) -> Iterator[object]:
        """The JSON values of a file that is not read by lines. Nothing can be read past a fault in it."""
        import zstandard

        self._file.seek(0)
        source: IO[bytes] = self._file
        if self._is_compressed:
            frames = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True, closefd=False)
            source = io.BufferedReader(frames)
        try:
            self._is_cut_off = not (yield from _values_in(source))
        except zstandard.ZstdError:
            self._is_cut_off = True


def _values_in(source: IO[bytes]) -> Generator[object, None, bool]:
    """Returns whether it got to the end. An object with a list of messages comes as its header, and then those."""
    first = source.read(_PIECE)
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first))("replace")
    text, start, parser = decoder.decode(first), 0, json.JSONDecoder(strict=False)
    if opening := _LIST_OF_MESSAGES.match(text, 0, _HEAD):
        text = f"{opening[1].rstrip().removesuffix(',')}}}{text[opening.end() :]}"
    while True:
        start = gap.end() if (gap := _BETWEEN_RECORDS.match(text, start)) else start
        if text.startswith(("]", "\x1a"), start):
            return True
        try:
            value, start = parser.raw_decode(text, start)
        except (ValueError, RecursionError):
            text, start = text[start:], 0
            if len(text) > LONGEST_RECORD or not (more := source.read(max(len(text), _PIECE))):
                return not text
            text += decoder.decode(more)
        else:
            yield value
