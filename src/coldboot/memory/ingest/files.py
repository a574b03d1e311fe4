"""What all of an ingest's readers share: its options, its files, and each file as a stream of text."""

import codecs
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.base.text import NOT_TEXT, one_line, undecodable
from coldboot.memory.records.values import MAX_ROW_BYTES, table_name
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import check_count, check_key
from coldboot.store.verify import Progress

INGEST = Kind("ingest", Facts, "Files were brought in, as notes or as rows.")
PROSE = ("markdown", "text")
TRANSCRIPT, BEADS = "transcript", "beads"
FORMATS = (*PROSE, "csv", "tsv", "json", "jsonl", TRANSCRIPT, BEADS)
NOTE_FIELDS = ("id", "topic", "author", "at", "thread")
_CHOICES = {
    "into": ("notes", "records"),
    "format": FORMATS,
    "decimal": (".", ","),
    "dates": ("dmy", "mdy"),
    "totals": ("skip", "keep"),
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t"}
LONGEST = MAX_ROW_BYTES  # in characters: a line, a cell, a JSON item or a block of Markdown


@dataclass(frozen=True)
class Ingested:
    """What came of an ingest. The counts are of notes or rows: an edited row is one removed and one added."""

    into: str
    files: list[str]
    tables: list[str]
    added: int
    replaced: int
    removed: int
    unchanged: int
    notices: list[str]  # what was skipped, and how anything doubtful was read
    seq: int | None  # the last entry, or None if nothing had changed


@dataclass
class IngestOptions:
    """What a caller may say about an ingest. Each has a flag of the same name."""

    into: str | None = None
    table: str | None = None
    topic: str | None = None
    text: Sequence[str] = ()  # the columns that make a note's text
    fields: Mapping[str, str] = field(default_factory=dict)  # a note's other fields, each with its column
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None  # 0 if there is none
    decimal: str | None = None
    dates: str | None = None
    latest_year: int | None = None  # that two digits can stand for
    totals: str | None = None  # what to do with a row that may be one of totals
    missing: Sequence[str] = ()  # the cells that mean "no value", in place of the usual ones
    keep_text: Sequence[str] = ()  # columns that are never numbers or dates
    key: str | None = None  # of the list of rows in a JSON object


def checked_options(given: Mapping[str, Any]) -> IngestOptions:
    options = IngestOptions(**{name: value for name, value in given.items() if value is not None})
    for name, choices in _CHOICES.items():
        if getattr(options, name) not in (None, *choices):
            raise _wrong(name, getattr(options, name), f"Use one of: {', '.join(map(repr, choices))}.")
    for name in ("text", "missing", "keep_text"):
        setattr(options, name, _texts(name, getattr(options, name)))
    if not isinstance(options.fields, Mapping) or not all(
        name in NOTE_FIELDS and isinstance(column, str) for name, column in options.fields.items()
    ):
        raise _wrong("fields", options.fields, f"Give a column for any of: {', '.join(NOTE_FIELDS)}.")
    if options.latest_year is not None and not 1100 <= check_count("latest_year", options.latest_year) <= 9999:
        raise _wrong("latest_year", options.latest_year, "Give a year with four digits.")
    options.table = None if options.table is None else table_name(options.table)
    options.topic = None if options.topic is None else check_key("topic", options.topic)
    options.header_line = None if options.header_line is None else check_count("header_line", options.header_line)
    options.delimiter = None if options.delimiter is None else _delimiter(options.delimiter)
    options.encoding = None if options.encoding is None else _encoding(options.encoding)
    options.into = _destination(options)
    if options.format in (TRANSCRIPT, BEADS) and any(
        v not in (None, [], {}) for k, v in vars(options).items() if k != "format"
    ):
        raise BadInput(f"The format {options.format} takes no other option.", hint="Leave them out.")
    return options


def _destination(options: IngestOptions) -> str | None:
    """Notes or records, if the options say or imply which."""
    wants_records = options.into == "records" or options.table
    wants_notes = options.into == "notes" or options.topic or options.text or options.fields
    if wants_records and wants_notes:
        raise BadInput(
            "The options ask for both notes and records.",
            hint="--table is for records, and --topic, --text and --field are for notes. Ingest twice to have both.",
        )
    return "records" if wants_records else "notes" if wants_notes else None


def _texts(name: str, given: object) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Sequence) or not all(isinstance(each, str) for each in texts):
        raise _wrong(name, given, "Give a string, or a list of them.")
    return list(texts)


def _delimiter(given: object) -> str:
    delimiter = _DELIMITER_NAMES.get(given, given) if isinstance(given, str) else ""
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise _wrong("delimiter", given, "Give one character, or 'tab'.")
    return delimiter


def _encoding(given: str) -> str:
    try:
        b"x".decode(given, errors="ignore")
        return codecs.lookup(given).name
    except (LookupError, TypeError, ValueError):
        raise _wrong("encoding", given, "Use a name that Python knows, such as cp1251 or shift_jis.") from None


def _wrong(name: str, given: object, hint: str) -> BadInput:
    return BadInput(f"The option {name} cannot be {one_line(repr(given))}.", hint=hint)


_SUFFIXES = {
    "markdown": ".md .markdown .mdown .mdc .mdx",
    "text": ".txt .text .rst .org",
    "csv": ".csv",
    "tsv": ".tsv .tab",
    "json": ".json",
    "jsonl": ".jsonl .ndjson",
}
_FORMAT_OF = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_NOT_THEIRS = ("node_modules", "__pycache__", "site-packages")


def resolved(path: str | os.PathLike[str]) -> Path:
    try:
        found = Path(path).expanduser().resolve(strict=True)
    except (TypeError, ValueError, OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise BadInput(f"{path} cannot be read: {reason}.", hint="Give a file or a folder that exists.") from None
    if not (found.is_file() or found.is_dir()):
        raise BadInput(f"{path} is not a file or a folder.", hint="Save it to a file first, since it is read twice.")
    return found


def files_under(folder: Path) -> Iterator[Path]:
    """Its files in order of name, but for hidden ones and installed packages. Links to folders are not followed."""

    def refuse(error: OSError) -> None:
        raise BadInput(f"{error.filename} cannot be read: {error.strerror}.", hint="Check its permissions.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_THEIRS)
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def name_of(path: Path, project: Path) -> str:
    """What a file is called in the workspace. Within the project, that is the same from any folder or clone."""
    name = ospath.slashed(path.relative_to(project) if path.is_relative_to(project) else path)
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in name)


def is_gone(name: str, project: Path) -> bool:
    """Whether a file that was ingested is no longer there.

    One that has become a link is gone, and is read under its target's name. An escaped name cannot be looked up.
    """
    path = project / name
    return "\\" not in name and (os.path.islink(path) or not os.path.isfile(path))


def format_of(path: Path) -> str | None:
    return _FORMAT_OF.get(path.suffix.lower())


def format_of_named_file(path: Path) -> str:
    """The format of a file that was asked for by name. With no suffix, as in README, it is text."""
    if found := format_of(path) or (None if path.suffix else "text"):
        return found
    raise BadInput(
        f"{path.name} is not a kind of file that ingest knows.",
        hint=f"Export it as CSV or text, or pass --format with one of: {', '.join(FORMATS)}.",
    )


_CHUNK_BYTES = 256 << 10
_OTHER_FORMATS = {
    b"PK\3\4": "a workbook, a document or an archive",
    b"\xd0\xcf\x11\xe0": "a workbook or a document",
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "compressed",
}
_NAME_THE_ENCODING = "Save it as UTF-8, or pass --encoding with the one that it has, such as cp1252 for Excel's CSV."


class TableCell(NamedTuple):
    """A table's cell, for a message."""

    line: int
    text: str

    def __str__(self) -> str:
        return repr(one_line(self.text, 40))


@dataclass
class Meter:
    """Progress, in bytes of input. Work that goes over them twice counts a share each time."""

    total: int
    report: Progress | None
    done: float = 0

    def advance(self, amount: float) -> None:
        self.done = min(self.done + amount, self.total)
        if self.report:
            self.report(int(self.done), self.total)


@dataclass
class File:
    """A file as a stream of text, however it was saved, with a place for what its reader has to say about it."""

    path: Path
    name: str  # from the project's folder if it is in there: the source of its notes and rows
    format: str
    options: IngestOptions
    advance: Callable[[float], None] = lambda amount: None
    notices: list[str] = field(default_factory=list)

    def notice(self, text: str) -> None:
        if (line := f"{self.name}: {text}") not in self.notices:
            self.notices.append(line)

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def refusal(self, line: int | None, problem: str, hint: str) -> BadInput:
        return BadInput(f"{self.place(line) if line else self.name}: {problem}. Nothing was ingested.", hint=hint)

    def lines(self, share: float = 0) -> Iterator[str]:
        """Its lines, each ending in a line break. Reading them all is `share` of the work on this file."""
        rest, count = "", 0
        for chunk in self.chunks(share):
            *lines, rest = (rest + chunk).split("\n")
            count += len(lines)
            yield from (line + "\n" for line in lines)
            if len(rest) > LONGEST:
                raise self.too_long(count + 1, "the line")
        if rest:
            yield rest + "\n"

    def too_long(self, line: int, what: str) -> BadInput:
        return self.refusal(line, f"{what} is over {LONGEST >> 20} MiB", "Split it, or check the file's format.")

    def chunks(self, share: float = 0) -> Iterator[str]:
        newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        decoder = self._decoder()
        for number, content in enumerate(self._contents()):
            if not number:
                self._refuse_other_formats(content)
            try:
                text = newlines.decode(decoder.decode(content, final=not content), final=not content)
            except UnicodeDecodeError as error:
                within, problem = undecodable(error)
                raise self.refusal(line + within - 1, f"it {problem}", _NAME_THE_ENCODING) from None
            except UnicodeError as error:  # such as utf-16 for a file with no BOM
                raise self.refusal(line, f"it is not {self.options.encoding}: {error}", _NAME_THE_ENCODING) from None
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise self.refusal(line, f"it {NOT_TEXT}", "Save it as UTF-8 text, or pass --encoding.")
            line += text.count("\n")
            text = text.removesuffix("\x1a") if len(content) < _CHUNK_BYTES else text  # DOS ends a file with it
            yield text if number else text.lstrip("\ufeff")
            self.advance(len(content) * share)

    def _decoder(self) -> webencodings.IncrementalDecoder | codecs.IncrementalDecoder:
        """A BOM outranks `--encoding`, which may be meant for the other files of a folder."""
        codec = codecs.lookup(self.options.encoding or "utf-8")
        if codec.name.startswith(("utf-16", "utf-32")):  # these read their own, and UTF-32's starts like UTF-16's
            return codec.incrementaldecoder()
        return webencodings.IncrementalDecoder(webencodings.Encoding(codec.name, codec), errors="strict")

    def _refuse_other_formats(self, start: bytes) -> None:
        for magic, kind in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise self.refusal(None, f"it is {kind}, not text", "Unpack it, or export it as CSV or text.")

    def _contents(self) -> Iterator[bytes]:
        """Its bytes in chunks, of which the last is empty. Every pass has to see the same file."""
        try:
            with self.path.open("rb") as file:
                content = b" "
                while content:
                    expected = self._stamp
                    content = file.read(_CHUNK_BYTES)
                    if _stamp(os.fstat(file.fileno())) != expected:
                        raise self.refusal(None, "it changed while it was read", "Try again once it is written.")
                    yield content
        except OSError as error:
            raise self.refusal(None, f"it cannot be read ({error.strerror})", "Check the file's permissions.") from None

    @cached_property
    def _stamp(self) -> tuple[int, ...]:
        return _stamp(self.path.stat())


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
