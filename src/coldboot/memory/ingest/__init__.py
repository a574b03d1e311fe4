"""`ws.ingest`: bringing people's files in, as notes or as records.

This chooses the files and where they go. prose.py, csv_file.py and json_file.py read them, and notes.py and
records.py write what has changed since the last time.
"""

from dataclasses import replace
from pathlib import Path

from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.base.text import counted, one_line
from coldboot.memory.ingest import files
from coldboot.memory.ingest.files import PROSE, File, Ingested, IngestOptions, Meter
from coldboot.memory.ingest.notes import ingest_notes
from coldboot.memory.ingest.records import ingest_records
from coldboot.store.model import check_key
from coldboot.store.session import Session
from coldboot.store.transaction import retried
from coldboot.store.verify import Progress

__all__ = ["Ingested", "ingest"]

_READING_SHARE = 0.4  # of the work on notes; the rest is indexing them


def ingest(session: Session, path: Path, options: IngestOptions, progress: Progress | None) -> Ingested:
    """Bring a file or a folder in, all of it or nothing. Doing it again writes only what has changed."""
    return retried(lambda: _ingest(session, path, options, progress))


def _ingest(session: Session, path: Path, options: IngestOptions, progress: Progress | None) -> Ingested:
    folder = path if path.is_dir() else None
    into, formats, notices = _in_folder(path, options) if folder else _named(path, options)
    meter = Meter(sum(each.stat().st_size for each in formats), progress)
    share = _READING_SHARE if into == "notes" else 1

    def on_read(amount: float) -> None:
        meter.advance(amount * share)

    def on_indexed(done: int, total: int) -> None:
        meter.advance(meter.total * (1 - share) / total)

    chosen = [
        File(each, check_key("path", files.name_of(each, session.project)), format, options, on_read, notices)
        for each, format in formats.items()
    ]
    if not folder and not any(chunk.strip() for chunk in chosen[0].chunks()):
        # A failed export leaves one, and it must not take away all that the file brought before.
        raise chosen[0].refusal(None, "it is empty", "Check that it was saved in full.")
    result = ingest_notes(session, chosen, folder, on_indexed) if into == "notes" else ingest_records(session, chosen)
    if not chosen and result.seq is None:
        raise BadInput(
            " ".join([f"{path} has no file to ingest as {into}.", *notices]),
            hint="A folder's Markdown and text go into notes, and its CSV and JSON into records.",
        )
    meter.advance(meter.total)
    return replace(result, notices=notices)


def _named(path: Path, options: IngestOptions) -> tuple[str, dict[Path, str], list[str]]:
    """For one file: where it goes, its format by its path, and no notices."""
    format = options.format or files.format_of_named_file(path)
    return options.into or ("notes" if format in PROSE else "records"), {path: format}, []


def _in_folder(folder: Path, options: IngestOptions) -> tuple[str, dict[Path, str], list[str]]:
    """`_named` for a folder. It goes to one place, so that it is all or nothing: to notes if it has any prose."""
    every = {path: files.format_of(path) for path in files.files_under(folder)}
    has_only_tables = any(every.values()) and not any(format in PROSE for format in every.values())
    is_tabular = options.format not in PROSE if options.format else has_only_tables
    into = options.into or ("records" if is_tabular else "notes")
    wants_prose = into == "notes" and not (options.text or options.fields or has_only_tables)
    taken, skipped = {}, []
    for path, format in every.items():
        is_wanted = format == options.format if options.format else (format in PROSE) == wants_prose
        target = Path(ospath.realpath(path))  # one client's instruction file is often a link to another's
        if format and is_wanted and target.is_file() and target.is_relative_to(folder):
            taken[target] = format
        else:
            skipped.append(path.relative_to(folder).as_posix())
    if not skipped:
        return into, taken, []
    notice = (
        f"Skipped {counted(len(skipped), 'file')} of another kind, or linked from outside the folder: "
        f"{one_line(', '.join(skipped), 300)}. Each can be ingested by name."
    )
    return into, taken, [notice]
