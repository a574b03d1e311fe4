"""What a note is, how it is stored, and the evidence that it cites."""

import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, time
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

from blake3 import blake3

from coldboot.base import data, git, secrets
from coldboot.base.errors import BadInput, NotFound, Refused
from coldboot.base.rights import SERVICES
from coldboot.base.text import one_line
from coldboot.store import chain, search
from coldboot.store.model import EVERY_BRANCH, Passage, Record, Space, known_to
from coldboot.store.queries import Queries
from coldboot.store.session import Session

MAX_TEXT_BYTES = 1 << 20
RETIRED, FORGOTTEN = "retired", "forgotten"
_ID_DIGITS = 12  # digits cost a third of the tokens of hex, and recall shows an id on every line


@dataclass(frozen=True)
class Evidence:
    """Something that a note cites, with its hash at that time."""

    kind: str  # entry, commit, file or run
    ref: str
    hash: str
    changed: str | None = None  # what has happened to it since, if anything
    outcome: str | None = None  # of a command that was run, such as "exit 1, no output"


@dataclass(frozen=True)
class Draft:
    """A note as it is asked for."""

    text: str
    id: str | None = None
    topic: str = "notes"
    author: str | None = None
    at: datetime | date | str | None = None
    thread: str | None = None
    source: str | None = None
    evidence: Iterable[Any] = ()
    file: str | None = None  # what it was ingested from, so that the next ingest can find it
    revision: str | None = None  # names this version in every clone
    replaces: str | None = None
    tag: str | None = None  # of a note that another clone ingested, or made a rule
    by_agent: bool = False  # as another clone knows. Here it goes by the caller


@dataclass(frozen=True)
class Note:
    """A note as it comes back."""

    id: str
    text: str
    topic: str
    author: str
    at: datetime
    thread: str | None
    source: str | None
    evidence: tuple[Evidence, ...]
    seq: int
    is_proposal: bool = False  # it would make or change a rule, so it waits for a person, and `id` is the proposal's
    by_agent: bool = False  # an agent or a cell wrote it, and not a person or their own program

    def marks(self) -> list[str]:
        """What a reader has to know of its evidence: a command's outcome, what has changed, or that there is none."""
        if self.by_agent and not self.evidence:
            return ["agent's own word"]
        ran = [f"ran `{one_line(each.ref, 200)}`: {each.outcome}" for each in self.evidence if each.outcome]
        return ran + [f"{each.kind} {each.ref} {each.changed}" for each in self.evidence if each.changed]


def note_id(seed: str | None = None) -> str:
    """A new id, or the one that always goes with this seed."""
    drawn = os.urandom(16) if seed is None else sha256(seed.encode(errors="surrogatepass")).digest()
    lowest = 10 ** (_ID_DIGITS - 1)  # no leading zero for YAML or a spreadsheet to drop
    return str(lowest + int.from_bytes(drawn) % (9 * lowest))


def revision_at(nanoseconds: int) -> str:
    """A new revision's name. They sort by time, so clones that replace one note at once agree on the later."""
    return f"{nanoseconds:016x}{os.urandom(3).hex()}"


def live_tag(file: str | None) -> str:
    """The tag of a live note. Tags are never erased, so it holds only a hash of the file that it came from."""
    return search.LIVE if file is None else f"{search.LIVE}:{note_id(file)}"


def is_live(record: Record | None) -> bool:
    return record is not None and not record.erased and record.tag.startswith(search.LIVE)


def is_ingested(tag: str | None) -> bool:
    return bool(tag and tag.startswith(f"{search.LIVE}:"))


def is_removed(record: Record) -> bool:
    """Whether someone took it out on purpose."""
    return record.tag == FORGOTTEN or record.erased


def note_from(key: str, value: dict[str, Any], seq: int) -> Note:
    return Note(
        id=key,
        text=value["text"],
        topic=value["topic"],
        author=value["author"],
        at=datetime.fromisoformat(value["at"]),
        thread=value["thread"],
        source=value["source"],
        evidence=tuple(Evidence(**known_to(Evidence, each)) for each in value["evidence"]),
        seq=seq,
        by_agent=bool(value.get("by_agent")),
    )


def note_at(queries: Queries, passage: Passage) -> Note:
    return note_from(passage.key, value_at(queries, passage), search.place_of(passage.id)[0])


def value_at(queries: Queries, passage: Passage) -> dict[str, Any]:
    """A note's stored value. It comes from the journal, checked against its hash: the index only says where to look."""
    seq, position = search.place_of(passage.id)
    part = queries.part(seq, position)
    if part.name != chain.VALUE:
        raise chain.damaged_entry(seq)
    return dict(part.content)


def stored_time(given: object) -> str:
    """A time in UTC, in a form that sorts. One without a zone is read as UTC."""
    try:
        moment = datetime.fromisoformat(given.strip()) if isinstance(given, str) else given
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment, time())  # type: ignore[arg-type]
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
        return datetime.isoformat(moment.replace(tzinfo=None), timespec="microseconds") + "Z"
    except (ValueError, TypeError, OverflowError):
        hint = "Give a datetime, or ISO text such as 2026-03-01T09:30Z."
        raise BadInput(f"{_shown(given)} is not a time.", hint=hint) from None


def checked_text(text: object, what: str, limit: int) -> str:
    """Text of at most `limit` bytes. Half of a surrogate pair, which UTF-8 cannot hold, is spelled out."""
    if not isinstance(text, str):
        raise BadInput(f"The {what} must be text, not {type(text).__name__}.", hint="Pass a string.")
    encoded = text[: limit + 1].encode(errors="backslashreplace")
    if len(encoded) > limit:
        raise BadInput(f"The {what} is over {limit >> 20} MiB.", hint="Split it, or keep it in a file and cite that.")
    return encoded.decode()


def _shown(given: object) -> str:
    """The start of a wrong argument, for a message. A huge one is not expanded."""
    is_huge = not isinstance(given, str) and data.is_over(given, _LONGEST_CITATION)
    return f"A large {type(given).__name__}" if is_huge else repr(str(given)[:60])


MAX_CITATIONS = 50
_LONGEST_CITATION = 4096  # bytes, as for a path
_LONGEST_COMMAND, _LATEST_CHECKS = 900, 200
_HASH_LENGTH = 32
_HEX = re.compile("[0-9a-f]{7,64}")
_FORMS = "Cite entry:NUMBER, commit:REVISION, file:PATH or run:COMMAND."


def cite(session: Session, given: Any) -> list[dict[str, str]]:
    """One citation or several, each as it is now, in stored form."""
    if given is None:
        return []
    is_one = isinstance(given, str | int | os.PathLike | dict | Evidence) or not isinstance(given, Iterable)
    citations = [given] if is_one else list(islice(given, MAX_CITATIONS + 1))
    if len(citations) > MAX_CITATIONS:
        raise BadInput(f"A note cites at most {MAX_CITATIONS} things.", hint="Cite the commit that holds them.")
    cited = (_cite(session, each) for each in citations)
    return [{name: value for name, value in asdict(each).items() if value is not None} for each in cited]


def _cite(session: Session, given: object) -> Evidence:
    if data.is_over(os.fspath(given) if isinstance(given, os.PathLike) else given, _LONGEST_CITATION):
        raise BadInput(f"A citation has at most {_LONGEST_CITATION:,} bytes.", hint=_FORMS)
    match asdict(given) if isinstance(given, Evidence) else given:
        case {"kind": "entry" | "commit" | "file" as kind, "ref": str(ref), "hash": str(digest)} if (
            _HEX.fullmatch(digest) and ref.isprintable() and len(ref) < 1024
        ):
            if kind == "file":
                _check_in_reach(session, ref)
            return Evidence(kind, ref, digest)
        case {"kind": "run", "ref": str(ref), "outcome": str(outcome), "hash": digest} if digest == _run_hash(
            ref, outcome
        ):
            return Evidence("run", ref, digest, outcome=outcome)
        case int(seq) if not isinstance(seq, bool):
            return _entry(session, seq)
        case os.PathLike() as path:
            return _file(session, os.fsdecode(path))
        case str(text):
            return _spelled(session, text)
    raise BadInput(f"{_shown(given)} cannot be cited.", hint=_FORMS)


def _spelled(session: Session, text: str) -> Evidence:
    """`KIND:REF`, or a bare reference, whose kind is guessed."""
    kind, _, ref = text.partition(":")
    if kind == "run":
        return _run(session, " ".join(ref.split()))
    if kind not in ("entry", "commit", "file"):
        kind, ref = _likely_kind(session.project, text), text
    if kind == "file":
        return _file(session, ref)
    if kind == "commit":
        return _commit(session, ref)
    if not _is_number(ref):
        raise BadInput(f"{ref[:60]!r} is not the number of an entry.", hint="`coldboot log` lists the entries.")
    return _entry(session, int(ref))


def _likely_kind(project: Path, ref: str) -> str:
    if os.path.lexists(project / ref):
        return "file"
    if _is_number(ref):
        return "entry" if len(ref) < 7 else "commit"
    return "commit" if _HEX.fullmatch(ref) else "file"


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def _entry(session: Session, seq: int) -> Evidence:
    return Evidence("entry", str(seq), session.store.entry(seq).hash[:_HASH_LENGTH])


def _commit(session: Session, ref: str) -> Evidence:
    answer = git.run(session.project, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if not answer.ok or not _HEX.fullmatch(full := answer.out.strip()):
        raise NotFound(f"{ref[:60]!r} is not a commit of this project's git repository.", hint=_FORMS)
    return Evidence("commit", full[:12], full)


def _run(session: Session, command: str) -> Evidence:
    """Its latest run that coldboot saw: as a check, or in a conversation if the caller may see those."""
    if not command or not command.isprintable() or len(command) > _LONGEST_COMMAND:
        raise BadInput(f"A command to cite has 1 to {_LONGEST_COMMAND:,} characters.", hint="Write run:COMMAND.")
    command = secrets.redact(command).text
    rights, cell = session.rights, session.cell()
    may_look = rights.sees_conversations and rights.services == SERVICES and not (cell and cell.writable() is not None)
    seen = [_last_check(session, command), *(each.last_run(command) for each in session.participants if may_look)]
    if not (found := max(filter(None, seen), default=(0, ""))[1]):
        raise NotFound(
            f"No run of `{one_line(command, 200)}` was witnessed here, so nothing was written.",
            hint="Run it by itself in a coding client, or as a check. Then cite it exactly as it was typed.",
        )
    return Evidence("run", command, _run_hash(command, found), outcome=found)


def _last_check(session: Session, command: str) -> tuple[float, str] | None:
    store = session.store
    for row in store.rows("check", newest_first=True, limit=_LATEST_CHECKS):
        if " ".join(str(store.content(row.seq, "command")).split()) == command and store.is_from_here(row.seq):
            return (entry := store.entry(row.seq)).at.timestamp(), entry.summary
    return None


def _run_hash(command: str, outcome: str) -> str:
    """It shows an edit of either in the mirror."""
    return sha256(f"{command}\n{outcome}".encode(errors="replace")).hexdigest()[:16]


def _file(session: Session, name: str) -> Evidence:
    _check_in_reach(session, name)
    digest = _file_hash(session.project, name) if name.isprintable() else None
    if digest is None:
        raise NotFound(f"{name[:200]!r} is not a file in the project, {session.project}.", hint=_FORMS)
    return Evidence("file", (session.project / name).resolve().relative_to(session.project).as_posix(), digest)


def _check_in_reach(session: Session, name: str) -> None:
    if (cell := session.cell()) and name.isprintable() and not cell.can_read(session.project / name):
        raise Refused(f"A sandbox cannot cite {name[:200]!r}, which was not declared.", hint="Cite an entry.")


def _file_hash(project: Path, name: str) -> str | None:
    """The hash of a file in the project. CRLF counts as LF, so that a checkout on another system is no change."""
    try:
        path = (project / name).resolve()
        if not path.is_relative_to(project) or not path.is_file():
            return None
        digest = blake3()
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                if chunk.endswith(b"\r"):
                    chunk += file.read(1)
                digest.update(chunk.replace(b"\r\n", b"\n"))
        return digest.hexdigest()[:_HASH_LENGTH]
    except (OSError, ValueError, RuntimeError):
        return None


class EvidenceChecker:
    """Finds what has become of the things that notes cite. It looks at each thing once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: dict[Evidence, Evidence] = {}

    def checked(self, note: Note) -> Note:
        return replace(note, evidence=tuple(map(self._check, note.evidence))) if note.evidence else note

    def _check(self, cited: Evidence) -> Evidence:
        if cited not in self._seen:
            look = {"entry": self._entry, "commit": self._commit, "file": self._file}.get(cited.kind)
            self._seen[cited] = replace(cited, changed=look(cited) if look else None)
        return self._seen[cited]

    def _file(self, cited: Evidence) -> str | None:
        now = _file_hash(self._session.project, cited.ref)
        if now is None:
            return "is gone"
        return None if now == cited.hash else "has changed"

    def _commit(self, cited: Evidence) -> str | None:
        is_ancestor = git.run(self._session.project, "merge-base", "--is-ancestor", cited.hash, "HEAD").ok
        return None if is_ancestor else "is not in the history of HEAD"

    def _entry(self, cited: Evidence) -> str | None:
        seq = int(cited.ref) if _is_number(cited.ref) else 0
        with self._session.store.snapshot() as snapshot:
            row = snapshot.row(seq) if 1 <= seq <= snapshot.head() else None
            if row is None or not row.hash.startswith(cited.hash):
                return "is in another journal"
            if snapshot.part(seq, 0) is chain.ERASED:
                return "was erased"
            try:
                point = snapshot.point(row.branch)
            except NotFound:
                return "is on a dropped branch"
            for then in snapshot.written_by(seq):
                now = snapshot.version(Space(then.space, history=then.branch == EVERY_BRANCH), then.key, on=point)
                if now and (now.origin, now.origin_part) != (then.origin, then.origin_part):
                    return f"has changed: see entry {now.seq}"
        return None
