"""Bringing in coding clients' transcripts: those at a path, or all that this machine has of the project."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from coldboot import clients
from coldboot.base.errors import BadInput, Refused
from coldboot.base.system import ospath
from coldboot.base.text import counted, some
from coldboot.clients.transcripts import reader_of
from coldboot.clients.transcripts.file import Transcript
from coldboot.memory.conversations.conversations import Conversations
from coldboot.memory.conversations.intake import worktree_of
from coldboot.memory.conversations.participant import INGEST, IngestFacts
from coldboot.memory.conversations.record import Record
from coldboot.memory.ingest.files import Ingested, Meter
from coldboot.memory.rules import book
from coldboot.store import place
from coldboot.store.session import Session
from coldboot.store.transaction import retried
from coldboot.store.verify import Progress

SUFFIXES = (".jsonl", ".json", ".zst")
_MOST_FAULTS, _FILES_TO_TELL = 20, 10
_RECORDS_TO_PLACE = 200  # within which a transcript says where it is from


def are_transcripts(path: Path) -> bool:
    """Whether a file is a transcript, or the first JSON files of a folder mostly are."""

    def is_transcript(file: Path) -> bool:
        with suppress(OSError), Transcript(str(file)) as transcript:
            return transcript.reader is not None
        return False

    found = list(map(is_transcript, islice(_files_at(path), _FILES_TO_TELL)))
    return 2 * sum(found) >= len(found) > 0


def _files_at(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if name != ".git")
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(SUFFIXES))


def ingest_transcripts(session: Session, path: Path, progress: Progress | None) -> Ingested:
    done = _bring_in(session, list(_files_at(path)), progress)
    if not done.files:
        raise BadInput(
            " ".join(
                [f"{path} {'holds no' if path.is_dir() else 'is not a'} transcript that can be read.", *done.notices]
            ),
            hint="Those of Claude Code, Codex, Gemini CLI and Copilot CLI can. `coldboot install` finds a project's.",
        )
    return done


def ingest_earlier(session: Session, progress: Progress | None) -> Ingested:
    """The conversations that any client on this machine has had in the project, or in its worktrees."""
    roots = Conversations(session).roots
    folders = [Path(each) for each in roots.values()]
    found = [(each, name) for name in clients.NAMES for each in reader_of(name).candidates(folders)]
    state = place.find(session.project)

    def is_ours(path: Path, client: str) -> bool:
        with suppress(OSError), Transcript(str(path)) as transcript:
            if reader := transcript.reader:
                any(reader.folder for _ in islice(transcript.items(), _RECORDS_TO_PLACE))
                if not reader.folder:
                    return not reader_of(client).files_by_day
                nearest = place.find(folder := ospath.realpath(reader.folder)) if os.path.isdir(reader.folder) else None
                is_anothers = nearest and state and nearest.state != state.state
                return worktree_of(folder if nearest else reader.folder, roots) is not None and not is_anothers
        return False

    return _bring_in(session, [path for path, client in found if is_ours(path, client)], progress)


def _bring_in(session: Session, paths: Sequence[Path], progress: Progress | None) -> Ingested:
    """Each step is kept, so it is safe to kill. A sub-agent's transcript lies deeper, and comes after its parent's."""
    session.store.check_writable()
    conversations = Conversations(session)
    if not conversations.settings.record:
        raise Refused("This project keeps no conversations.", hint="Take `record = false` out of [conversations].")
    sizes = {path: _size(path) for path in sorted(paths, key=lambda path: (len(path.parts), _age(path)))}
    if not sizes:
        return Ingested("conversations", [], [], 0, 0, 0, 0, [], None)
    meter, folders, unknown = Meter(sum(sizes.values()), progress), dict[str, str](), list[str]()
    with conversations.participant.opened() as record:
        intake = conversations.intake(record, math.inf)
        record.batch, before = os.urandom(8).hex(), record.count()
        for path, size in sizes.items():
            start = meter.done
            folder = intake.read(str(path), on_read=lambda read, start=start: meter.advance(start + read - meter.done))  # type: ignore[misc]
            meter.advance(start + size - meter.done)
            if folder is None:
                unknown.append(str(path))
            else:
                folders[str(path)] = folder
        added, proposals = record.count() - before, _propose_rules(record)
    notices = intake.faults[:_MOST_FAULTS]
    if len(intake.faults) > _MOST_FAULTS:
        notices.append(f"There were {len(intake.faults) - _MOST_FAULTS:,} more such faults.")
    if unknown:
        notices.append(f"Skipped {counted(len(unknown), 'file')} of no known client or version: {some(unknown, 3)}.")
    if foreign := [each for each in folders.values() if each and worktree_of(each, conversations.roots) is None]:
        where = some(list(dict.fromkeys(foreign)), 3)
        notices.append(f"{counted(len(foreign), 'transcript')} came from outside this project: {where}.")
    if proposals:
        notices.append(f"{counted(proposals, 'rule')} that you once asked for can be accepted: see `coldboot rules`.")

    def attempt() -> int:
        with session.begin() as transaction:
            facts = IngestFacts(batch=record.batch or "", turns=added)
            return transaction.commit(INGEST, f"brought in {counted(added, 'turn')} of conversations", facts)

    return Ingested("conversations", list(folders), [], added, 0, 0, 0, notices, retried(attempt) if added else None)


def _propose_rules(record: Record) -> int:
    """A transcript is a file that anyone may have written, so what it asks for waits for a person."""
    with record.database.transaction():
        return sum(
            record.add_rule(id, text, book.PROPOSED, "user", row)
            for row in record.prompts(record.begun)
            for id, text in book.heard(row.step.text).items()
        )


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _age(path: Path) -> float:
    """The older comes first, so that what a fork repeats stays with the conversation that it began in."""
    with suppress(OSError):
        return path.stat().st_mtime
    return 0
