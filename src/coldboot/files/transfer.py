"""The record of files in an export and an import. It stays behind unless it is asked for."""

import json
from collections.abc import Iterable, Iterator

from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.base.text import counted, size
from coldboot.files import entries, kinds, model, worktree
from coldboot.files.history import History
from coldboot.files.model import ELSEWHERE, UNKNOWN, State, StoredChange, Version
from coldboot.files.recorder import Recorder
from coldboot.store.kinds import Facts
from coldboot.store.store import Store

_PIECE_BYTES = 32 << 20
_BEFORE_ALL = -(1 << 40)  # plus its entry's number: the id of a change from elsewhere, which precedes those made here


class _FileFacts(Facts):
    cause: str = model.CELL
    tool: str = ""
    files: int = 0


def left_out(recorder: Recorder) -> list[str]:
    with recorder.transaction():
        changes, total = recorder.database.one("SELECT count(*) FROM changes"), recorder.contents.total()
    return [f"the bytes and commands behind {counted(changes, 'change')} of files ({size(total)})"] if changes else []


def records(recorder: Recorder) -> Iterator[bytes]:
    """Each change, and then those of its bytes that have not come yet. A record is a line of JSON and some data."""
    with recorder.transaction():
        trees = [tree for (tree,) in recorder.database.run("SELECT DISTINCT tree FROM changes")]
    sent = {b""}
    for history in (History(recorder.database, tree) for tree in trees):
        for change in (each for each in history.newest_first() if each.seq and each.fate != ELSEWHERE):
            with recorder.transaction():
                versions = history.versions(change.id)
            listed = [[each.path, *_spelled(each.old), *_spelled(each.new), each.note] for each in versions]
            yield _record({"change": change._replace(text=b"")._asdict() | {"text": change.text.hex()}}, listed)
            for hash in {change.text, *(each.new.hash for each in versions)} - sent:
                sent.add(hash)
                yield from _blob_records(recorder, hash)


def _spelled(state: State) -> list[object]:
    return [state.mode, state.hash.hex()]


def _record(header: dict[str, object], data: object) -> bytes:
    return json.dumps(header).encode() + b"\n" + (data if isinstance(data, bytes) else json.dumps(data).encode())


def _blob_records(recorder: Recorder, hash: bytes) -> Iterator[bytes]:
    with recorder.transaction():
        if (blob := recorder.contents.blob(hash)) is None:
            return
        data, salt = b"" if blob.removed else recorder.contents.read(hash), blob.salt or recorder.contents.salt
    header: dict[str, object] = {"hash": hash.hex(), "salt": salt.hex(), "size": len(data), "removed": blob.removed}
    for start in range(0, len(data) or 1, _PIECE_BYTES):
        yield _record(header, data[start : start + _PIECE_BYTES])


def take_in(recorder: Recorder, store: Store, given: Iterable[bytes]) -> None:
    """After an import: keep what the export brought, and list the changes whose bytes it did not."""
    wanted, data = set[bytes](), b""
    try:
        for line, _, rest in (record.partition(b"\n") for record in given):
            header = json.loads(line)
            if "change" in header:
                wanted |= _take_change(recorder, store, header["change"], json.loads(rest))
            elif len(data := data + rest) >= header["size"]:
                if (hash := bytes.fromhex(header["hash"])) in wanted:
                    _take_blob(recorder, hash, header, data)
                data = b""
    except (ValueError, TypeError, LookupError) as error:
        hint = "The rest was imported. Make the export again."
        raise BadInput(f"The export's record of files cannot be read: {error}.", hint=hint) from None
    for kind in (*kinds.KINDS, "cell"):
        for row in (each for each in store.rows(kind) if store.facts(each.seq, _FileFacts).files):
            _list_change(recorder, store, row.seq, row.commit_id)
    if recorder.site.exists:
        entries.journal(recorder, store)


def _take_change(recorder: Recorder, store: Store, fields: dict[str, object], listed: list[list[str]]) -> set[bytes]:
    """Returns the hashes that it holds. Only what the journal vouches for is taken."""
    change = StoredChange(**fields | {"text": bytes.fromhex(str(fields["text"]))})  # type: ignore[arg-type]
    versions = [
        Version(path, State(int(a), bytes.fromhex(b)), State(int(c), bytes.fromhex(d)), note)
        for path, a, b, c, d, note in listed
    ]
    entry = store.first(commit_id=change.uid)
    part = store.content(entry.seq, kinds.PART) if entry else None
    if not entry or not part or part["digest"] != entries.digest_of(change, versions):
        return set()
    with recorder.transaction():
        known = recorder.history.with_uid(change.uid)
        # A path outside the project meant something only on the machine that it came from.
        if (known and known.fate != ELSEWHERE) or any(worktree.ROOT_END in each.path for each in versions):
            return set()
        recorder.history.insert(change._replace(id=_BEFORE_ALL + entry.seq, seq=entry.seq, undoes=None, fate=""))
        recorder.database.run("DELETE FROM versions WHERE change = ?", _BEFORE_ALL + entry.seq)
        recorder.history.put_versions(_BEFORE_ALL + entry.seq, versions)
    return {change.text, *(each.new.hash for each in versions)}


def _take_blob(recorder: Recorder, hash: bytes, header: dict[str, object], data: bytes) -> None:
    with recorder.transaction():
        if header["removed"] and recorder.contents.blob(hash) is None:
            sql = "INSERT INTO blobs VALUES (?, 0, 0, 0, 0, 2, NULL, 0, NULL, NULL, 0, ?)"
            recorder.database.run(sql, hash, "removed before they were exported")
        elif not header["removed"]:
            if recorder.contents.add(data, bytes.fromhex(str(header["salt"]))) != hash:
                raise ValueError("some bytes are not those that their hash names")
            recorder.pack()


def _list_change(recorder: Recorder, store: Store, seq: int, uid: str) -> None:
    entry, facts, part = store.entry(seq), store.facts(seq, _FileFacts), store.content(seq, kinds.PART)
    if not part or facts.worktree != store.worktree:
        return
    with recorder.transaction():
        if recorder.history.with_uid(uid) is None:
            id, said = _BEFORE_ALL + seq, (facts.cause, entry.actor, entry.run, facts.tool, b"", None, ELSEWHERE)
            recorder.history.insert(StoredChange(id, uid, recorder.site.tree, seq, entry.at.timestamp(), *said))
            paths = (path for path in part["paths"] if worktree.is_reachable(path) and not ospath.isabs(path))
            note = "was recorded on another machine"
            recorder.history.put_versions(id, [Version(path, UNKNOWN, UNKNOWN, note) for path in paths])
