"""Files as notes. A note's id follows from its file and its place there, which is how a second ingest finds it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from coldboot.base import secrets
from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.base.text import counted, one_line
from coldboot.memory.ingest import json_file, logs, prose
from coldboot.memory.ingest.cells import DATE_ORDERS, century_doubt, has_short_year, read_date
from coldboot.memory.ingest.csv_file import CsvFile
from coldboot.memory.ingest.files import INGEST, NOTE_FIELDS, PROSE, File, Ingested, IngestOptions, is_gone, name_of
from coldboot.memory.notes.note import (
    FORGOTTEN,
    MAX_TEXT_BYTES,
    Draft,
    checked_text,
    is_ingested,
    is_live,
    is_removed,
    live_tag,
    note_id,
    stored_time,
)
from coldboot.memory.notes.writer import (
    ELSEWHERE,
    FILES,
    PASSAGES,
    SHORTEST_PASSAGE,
    fingerprint,
    without_forgotten,
    write,
)
from coldboot.memory.records.temporary import Tally, temporary_database
from coldboot.memory.records.values import sql_value
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import NOTES, check_key
from coldboot.store.session import Session
from coldboot.store.store import Batch, Store
from coldboot.store.transaction import Mode
from coldboot.store.verify import Progress

_SAMPLED_NOTES = 25
_TEXT_COLUMNS = ("text", "body", "content", "note", "message", "memory", "description", "comment")
_USUAL_COLUMNS = {
    "id": ("id",),
    "topic": ("topic",),
    "author": ("author", "speaker"),
    "at": ("at", "date", "timestamp", "created_at", "created"),
    "thread": ("thread",),
}
_EPOCH_SECONDS = 10**8, 10**11  # from 1973 on; above it they are milliseconds
FILES_LISTED = Kind("ingest.files", Facts, "An ingest listed the files that it read for the first time, or found gone.")


class _Seeded(NamedTuple):
    """A note that a file holds, before it has its id."""

    seed: str  # what stays the same about it from one ingest to the next
    draft: Draft
    line: int
    item: prose.ProsePassage | None = None  # of a log, as it is written


def ingest_notes(session: Session, files: list[File], folder: Path | None, progress: Progress) -> Ingested:
    """Make the notes match the files.

    Those whose passage has gone are retired, and so are those of a file that has moved, or gone from `folder`.
    """
    session.refresh()
    store, names = session.store, [file.name for file in files]
    new = [file for file in files if not _was_read_here(store, file.name)]
    former = _former_names(session, new)
    gone = list(dict.fromkeys([*(_vanished(session, folder) if folder else []), *former.values()]))
    forgotten = _Forgotten(store)

    def drafts(ids: _Ids, former_ids: _Ids) -> Iterator[Draft]:
        for file in files:
            before = replace(file, name=former[file.name]) if file.name in former else None
            for each in _seeded(file):
                id = ids.claim(file, each)
                if text := forgotten.rest_of(file, each, id, former_ids.claim(before, each) if before else None):
                    yield replace(each.draft, text=text, id=id, source=file.name, file=file.name)

    def stale(ids: _Ids) -> Iterator[str]:
        for name in names + gone:
            yield from (id for id in store.tagged_keys(NOTES, live_tag(name)) if id not in ids or id in forgotten.ids)

    def list_files(batch: Batch) -> None:
        if new or gone:
            _list_files(session, batch, [file.name for file in new], gone, forgotten.unused_ids)

    with temporary_database() as one, temporary_database() as other:
        ids, former_ids = _Ids(store, Tally(one)), _Ids(store, Tally(other))
        done = write(
            session, drafts(ids, former_ids), kind=INGEST, retire=stale(ids), first=list_files, progress=progress
        )
    unchanged = done.unchanged + len(forgotten.ids)
    return Ingested("notes", names, [], done.added, done.replaced, done.retired, unchanged, [], done.seq)


class _Ids:
    """The ids that this ingest has given out, however many. Equal passages and colliding seeds each get their own."""

    def __init__(self, store: Store, tally: Tally) -> None:
        self._store = store
        self._tally = tally

    def __contains__(self, id: str) -> bool:
        return self._tally.count(id) > 0

    def claim(self, file: File, seeded: _Seeded) -> str:
        if (given := seeded.draft.id) is not None:
            if self._tally.add(given) > 1:
                problem = f"the id {given!r} is on an earlier row too"
                raise file.refusal(seeded.line, problem, "Make it unique, or leave --field id out.")
            return given
        id = first = note_id(f"{file.name}\n{seeded.seed}")
        while self._is_another_files(id, file) or self._tally.add(id) > 1:
            repeats = self._tally.add(f"\n{first}")  # no id has a line break
            id = note_id(f"{first}\n{repeats}")
        return id

    def _is_another_files(self, id: str, file: File) -> bool:
        version = self._store.version(NOTES, id)
        return version is not None and is_ingested(version.tag) and version.tag != live_tag(file.name)


class _Forgotten:
    """Knows a forgotten note that turns up under another id: by its text, or by its id before its file moved."""

    def __init__(self, store: Store) -> None:
        self.ids: set[str] = set()  # those held back
        self.unused_ids: list[str] = []  # a tombstone on each keeps it back when it is edited, and in other clones
        self._store = store
        self._fingerprints = set(store.versions(PASSAGES))

    def rest_of(self, file: File, seeded: _Seeded, id: str, former_id: str | None) -> str:
        """The text, less what was forgotten."""
        text = seeded.draft.text
        if not self._fingerprints and not former_id:
            return text
        if seeded.item and self._was_in_a_forgotten_passage(file, seeded.item) and not self._store.record(NOTES, id):
            self.ids.add(id)
            return ""
        stored = secrets.redact(text).text
        former = self._store.record(NOTES, former_id) if former_id else None
        rest = "" if former and is_removed(former) else without_forgotten(stored, self._fingerprints)
        if rest == stored:
            return text
        current = self._store.record(NOTES, id)
        if any(each and is_live(each) and each.value["text"] == stored for each in (current, former)):
            return text  # it was there beside the one that was forgotten
        if not current or is_live(current):
            file.notice(f"left out what a forgotten note said, from line {seeded.line} on.")
        if not rest:
            self.ids.add(id)
            if not current:
                self.unused_ids.append(id)
        return rest

    def _was_in_a_forgotten_passage(self, file: File, item: prose.ProsePassage) -> bool:
        """Release 0.1.0 kept a log's items together. One that is too short for a fingerprint goes by its section."""
        if not without_forgotten(f"\n{item.body}", self._fingerprints):
            return True
        section = self._store.record(NOTES, note_id(f"{file.name}\nsection {' > '.join(item.log or ())}"))
        return len(item.body) < SHORTEST_PASSAGE and section is not None and is_removed(section)


def _list_files(session: Session, batch: Batch, new: list[str], gone: list[str], tombstones: list[str]) -> None:
    with session.begin() as transaction:
        for name in new:
            transaction.put(FILES, name, None, mode=Mode.BLIND)
        for name in gone:
            transaction.delete(FILES, name, mode=Mode.BLIND)
        for id in tombstones:
            transaction.put(NOTES, id, None, tag=FORGOTTEN, mode=Mode.BLIND)
        changes = [f"{verb} {one_line(', '.join(each), 80)}" for verb, each in (("read", new), ("lost", gone)) if each]
        transaction.commit_in(batch, FILES_LISTED, "; ".join(changes))


def _was_read_here(store: Store, name: str) -> bool:
    record = store.record(FILES, name)
    return record is not None and record.value != ELSEWHERE


def _vanished(session: Session, folder: Path) -> list[str]:
    """The files that have gone from a folder. One that only another clone has read may just be untracked."""
    prefix = "" if folder == session.project else name_of(folder, session.project).rstrip("/") + "/"
    known = [name for name in session.store.versions(FILES, prefix) if prefix or not ospath.isabs(name)]
    return [name for name in known if is_gone(name, session.project) and _was_read_here(session.store, name)]


def _former_names(session: Session, new: list[File]) -> dict[str, str]:
    """For each of these files that has moved, its former name: that of a file which has gone, and said the same."""
    known = session.store.versions(FILES) if new else ()
    samples = {name: _sample(session.store, name) for name in known if is_gone(name, session.project)}
    origins = defaultdict(list)
    for name, sample in samples.items():
        for each in sample:
            origins[each].append(name)
    matches: list[tuple[float, bool, str, str]] = []
    for file in new if samples else ():
        quiet = replace(file, advance=lambda amount: None, notices=[])
        said = {found for each in _seeded(quiet) if (found := fingerprint(each.draft.text)) in origins}
        shares = {
            name: count / len(samples[name]) for name, count in Counter(n for s in said for n in origins[s]).items()
        }
        for name, sample in samples.items():
            is_namesake = PurePath(name).name == file.path.name
            share = shares.get(name, 0) if sample else 0.5  # of one whose notes were all forgotten, only the name tells
            if share > 0.5 or (is_namesake and share == 0.5):
                matches.append((share, is_namesake, file.name, name))
    former: dict[str, str] = {}
    for *_, name, old in sorted(matches, reverse=True):
        if samples.pop(old, None) is not None:
            former.setdefault(name, old)
    return former


def _sample(store: Store, name: str) -> set[str]:
    """The fingerprints of some of a file's notes."""
    ids = list(islice(store.tagged_keys(NOTES, live_tag(name)), _SAMPLED_NOTES))
    records = (store.record(NOTES, id) for id in ids)
    return {fingerprint(record.value["text"]) for record in records if record and is_live(record)}


def _seeded(file: File) -> Iterator[_Seeded]:
    return _from_prose(file) if file.format in PROSE else _from_rows(file)


def _from_prose(file: File) -> Iterator[_Seeded]:
    for passage in prose.passages(file, splits_logs=True):
        if passage.log is not None:
            yield _from_log(file, passage)
            continue
        path = " > ".join(passage.headings)
        text = f"{path}\n{passage.body}".strip("\n")
        seed = f"section {path}" if passage.opens_section else f"passage {text}"
        yield _Seeded(seed, Draft(text, topic=file.options.topic or Draft.topic, thread=file.name), passage.line)


def _from_log(file: File, passage: prose.ProsePassage) -> _Seeded:
    item, days = logs.item_of(passage.body), {each: logs.day_in(each) for each in passage.headings}
    at = item.at or next(filter(None, reversed(days.values())), None)
    path = " > ".join(each for each, day in days.items() if not day and not logs.is_log([], [each]))
    draft = Draft(f"{path}\n{item.text}".strip(), topic=file.options.topic or Draft.topic, at=at, thread=file.name)
    return _Seeded(f"item {at} {draft.text}", draft, passage.line, passage)


def _from_rows(file: File) -> Iterator[_Seeded]:
    unused, without_text, notes = dict[str, None](), list[str](), 0
    columns: dict[str, None] = {}
    for line, row in _rows(file):
        if len(columns) < 100:
            columns |= dict.fromkeys(row)
        try:
            seeded, rest = _note_from(file, line, row)
        except BadInput as error:
            raise BadInput(f"{file.place(line)}: {error} Nothing was ingested.", hint=error.hint) from None
        if len(unused) < 100:
            unused |= dict.fromkeys(rest)
        if seeded:
            notes += 1
            yield seeded
        elif len(without_text) < 6:
            without_text.append(str(line))
    _check_columns(file, list(columns), has_no_text=bool(without_text) and not notes)
    if without_text:
        listed = ", ".join(without_text[:5]) + (" and more" if len(without_text) > 5 else "")
        file.notice(f"skipped the rows that have no text, on line {listed}.")
    if unused:
        shown = f"{counted(len(unused), 'column')} ({one_line(', '.join(unused), 200)})"
        file.notice(f"left {shown} out of the notes. --text adds one, and --into records keeps them all.")


def _rows(file: File) -> Iterator[tuple[int, Mapping[str, Any]]]:
    if file.format in ("csv", "tsv"):
        times = [file.options.fields["at"].lower()] if "at" in file.options.fields else _USUAL_COLUMNS["at"]
        for row in CsvFile(file, is_typed=lambda name: name.lower() in times).rows():
            yield row.number, dict(zip(row.names, row.values, strict=True))
        return
    for line, item in json_file.json_items(file):
        if not isinstance(item, dict | str):
            raise file.refusal(line, "the item is neither an object nor text", "Give each note as one of those.")
        yield line, {"text": item} if isinstance(item, str) else item


def _note_from(file: File, line: int, row: Mapping[str, Any]) -> tuple[_Seeded | None, list[str]]:
    """A row's note if it has any text, and the columns that were not used.

    A column `id` tells the rows of one file apart. It becomes the note's id only on request, since the ids of two
    files would clash.
    """
    options = file.options
    left = {name.lower(): name for name, value in row.items() if value is not None and str(value).strip()}
    present = dict(left)

    def take(*names: str) -> str | None:
        name = next((name.lower() for name in names if name.lower() in present), None)
        left.pop(name or "", None)
        return None if name is None else str(sql_value(row[present[name]]))

    parts = [take(name) for name in options.text] if options.text else [take("title"), take(*_TEXT_COLUMNS)]
    if not (text := checked_text("\n".join(filter(None, parts)), "note", MAX_TEXT_BYTES)):
        return None, []
    found = {
        field: take(options.fields[field]) if field in options.fields else take(*_USUAL_COLUMNS[field])
        for field in NOTE_FIELDS
    }
    id, topic, author, at, thread = (
        None if value is None else check_key(field, " ".join(value.split()), 200) for field, value in found.items()
    )
    topic = options.topic or topic or Draft.topic
    draft = Draft(text, id if "id" in options.fields else None, topic, author, at and _time(at, options), thread)
    return _Seeded(f"text {text}" if id is None else f"id {id}", draft, line), list(left.values())


def _time(given: str, options: IngestOptions) -> str:
    if given.replace(".", "", 1).isdecimal() and _EPOCH_SECONDS[0] <= float(given) < 1000 * _EPOCH_SECONDS[1]:
        seconds = float(given) / (1 if float(given) < _EPOCH_SECONDS[1] else 1000)
        return stored_time(datetime.fromtimestamp(seconds, UTC))
    orders = [options.dates] if options.dates else DATE_ORDERS
    readings = sorted({found for each in orders if (found := read_date(each, given, options.latest_year))})
    if len(readings) > 1:
        raise BadInput(
            f"{given!r} is ambiguous: it could be {' or '.join(readings)}.", hint="Pass --dates dmy or --dates mdy."
        )
    is_open = readings and has_short_year(given, readings[0]) and not options.latest_year
    if is_open and (doubt := century_doubt(readings[0], years_ahead=0)):
        raise BadInput(f"{given!r} {doubt[0]}.", hint=doubt[1])
    return stored_time(readings[0] if readings else given)


def _check_columns(file: File, columns: list[str], *, has_no_text: bool) -> None:
    listed, known = one_line(", ".join(columns), 400), {name.lower() for name in columns}
    for name in (*file.options.text, *file.options.fields.values()):
        if name.lower() not in known and 0 < len(columns) < 100:
            raise file.refusal(None, f"it has no column {name!r}", f"The columns are: {listed}")
    if has_no_text:
        raise file.refusal(None, "no row has text for a note", f"Pass --text with one of its columns: {listed}")
