"""The turns on this machine. A step is kept once, whether a hook tells of it first or a transcript does.

A turn that is removed keeps its steps, emptied of their words. So reading its transcript again brings nothing back.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple
from zlib import crc32

from coldboot.clients.steps import Ending, ended
from coldboot.memory.conversations import index
from coldboot.memory.conversations.database import Database
from coldboot.memory.conversations.turn import Outcome, Step, StepKind, Turn, turn_id

_STEP = "kind, at, text, paths, outcome, exit_code, output, agent, call, key, lines"
_LARGEST_TURN, _SIZE_OF_A_STEP = 150_000, 500  # characters. Adding to a turn costs its size, so a longer one is split
_LOOK_BACK = 300  # steps, within which a hook's and a transcript's are matched


class Origin(NamedTuple):
    """The conversation that some steps belong to."""

    run: str
    client: str
    name: str  # the client's id for it
    branch: str = ""
    worktree: str = ""


class Row(NamedTuple):
    id: int
    turn: int
    gist: int  # a checksum, by which it is still matched once its words are gone
    seen_at: float | None  # by a hook
    step: Step


class Record:
    """Use it in a transaction, and call `settle` before that ends."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.batch: str | None = None  # names the ingest, by which erasing its entry finds the turns that it began
        self.begun: set[int] = set()
        self._run, self._one = database.run, database.one
        self._changed: set[int] = set()

    # Writing

    def add(self, origin: Origin, items: Iterable[Step | Ending]) -> None:
        """Take in what a transcript shows."""
        unconfirmed = [row for row in self._latest(origin.run) if not row.step.key]
        for item in items:
            if isinstance(item, Ending):
                self._end(origin.run, item)
            elif not self._one("SELECT 1 FROM steps WHERE key = ?", item.key):  # a fork repeats its parent's records
                if twin := next((row for row in unconfirmed if _is_same(row, item)), None):
                    unconfirmed.remove(twin)
                    self._confirm(origin.run, twin, item)
                else:
                    self._insert(origin, item, None)

    def witness(self, origin: Origin, steps: Iterable[Step]) -> list[Row]:
        """Take in what hooks saw. A call comes twice: as it begins, and with its outcome."""
        latest, found = self._latest(origin.run), []
        for step in steps:
            twin = next((row for row in reversed(latest) if _awaits(row, step, latest[-1])), None)
            if twin is None:
                latest.append(row := self._insert(origin, step, step.at))
            else:
                row = twin._replace(seen_at=step.at)
                if step.outcome and not self._is_removed(row.turn):
                    row = self._set_outcome(row, step)
                self._run("UPDATE steps SET seen_at = ? WHERE id = ?", (step.at, row.id))
                latest[latest.index(twin)] = row
            found.append(row)
        return found

    def restore(self, origin: Origin, step: Step) -> Row | None:
        """Take in a step of an export, unless it is known here."""
        sql = "SELECT 1 FROM steps WHERE key = ? OR (run = ? AND kind = ? AND ? IN (at, seen_at) AND gist = ?)"
        is_known = self._one(sql, step.key, origin.run, step.kind, step.at, _gist(step))
        return None if is_known else self._insert(origin, step, None if step.key else step.at)

    def vouch(self, row: Row, salt: bytes | None = None) -> str:
        """A salted hash of a step's words, for the journal to hold in their place."""
        if known := self._one("SELECT digest FROM steps WHERE id = ?", row.id):
            return str(known)
        digest = digest_of(salt := salt or os.urandom(16), row.step.text)
        self._run("UPDATE steps SET salt = ?, digest = ? WHERE id = ?", (salt, digest, row.id))
        return digest

    def note_files(self, turn: int, fingerprints: dict[str, int | None]) -> None:
        self._run("UPDATE turns SET files = ? WHERE id = ? AND NOT is_removed", (json.dumps(fingerprints), turn))

    def settle(self) -> None:
        """Bring the index up to date."""
        for id in sorted(self._changed):
            if turn := self.turn(id):
                index.add(self.database, turn)
            else:
                index.remove(self.database, turn_id(id))
        self._changed.clear()

    def _insert(self, origin: Origin, step: Step, seen_at: float | None) -> Row:
        turn = self._turn_for(origin.run, step)
        gist, step = _gist(step), _emptied(step) if self._is_removed(turn) else step
        sql = f"INSERT INTO steps (run, turn, gist, seen_at, {_STEP}) VALUES ({', '.join('?' * 15)})"
        stored = step._replace(paths=json.dumps(step.paths), key=step.key or None)  # type: ignore[arg-type]
        id = self._run(sql, (origin.run, turn, gist, seen_at, *stored)).lastrowid
        self._run("UPDATE turns SET size = size + ? WHERE id = ?", (_SIZE_OF_A_STEP + len(step.text), turn))
        self._run(
            """INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
               SET until = max(until, excluded.until), branch = coalesce(nullif(excluded.branch, ''), branch)""",
            (*origin, step.at),
        )
        self._changed.add(turn)
        return Row(id or 0, turn, gist, seen_at, step)

    def _turn_for(self, run: str, step: Step) -> int:
        sql = "SELECT id, size, is_removed FROM turns WHERE run = ? AND at <= ? ORDER BY at DESC, id DESC LIMIT 1"
        earlier, size, is_removed = self._run(sql, (run, step.at)).fetchone() or (0, 0, False)
        if earlier and step.kind != StepKind.PROMPT and (is_removed or size < _LARGEST_TURN):
            return int(earlier)
        id = self._run("INSERT INTO turns VALUES (NULL, ?, ?, 0, ?, '{}', 0)", (run, step.at, self.batch)).lastrowid
        self.begun.add(id or 0)
        return id or 0

    def _confirm(self, run: str, row: Row, step: Step) -> None:
        """The transcript has the better clock, since it orders the step among those that no hook saw."""
        turn = row.turn
        if row.step.kind == StepKind.PROMPT:
            self._run("UPDATE turns SET at = ? WHERE id = ?", (step.at, turn))
        elif not self._is_removed(turn) and self._is_removed(turn := self._turn_for(run, step)):
            turn = row.turn
        sql = "UPDATE steps SET turn = ?, at = ?, key = ?, call = ? WHERE id = ?"
        self._run(sql, (turn, step.at, step.key, step.call, row.id))
        if step.kind == StepKind.COMMAND and not self._is_removed(turn):  # it may say in which folder that ran
            self._run("UPDATE steps SET text = ? WHERE id = ?", (step.text, row.id))
        self._changed |= {row.turn, turn}

    def _end(self, run: str, ending: Ending) -> None:
        for row in self._rows("WHERE run = ? AND call = ? ORDER BY id DESC LIMIT 1", run, ending.call):
            if row.step.is_call and not self._is_removed(row.turn):
                self._set_outcome(row, ended(row.step, ending))

    def _set_outcome(self, row: Row, step: Step) -> Row:
        if step.outcome == Outcome.UNKNOWN and row.step.outcome not in (Outcome.NONE, Outcome.UNKNOWN):
            return row
        sql = "UPDATE steps SET outcome = ?, exit_code = ?, output = ?, lines = ? WHERE id = ?"
        lines = step.lines if row.step.lines is None else row.step.lines  # a transcript may have put words for nothing
        changed = row.step._replace(outcome=step.outcome, exit_code=step.exit_code, output=step.output, lines=lines)
        if changed != row.step:
            self._run(sql, (step.outcome, step.exit_code, step.output, lines, row.id))
            self._changed.add(row.turn)
        return row._replace(step=changed)

    def remove(self, turns: Iterable[int]) -> int:
        """Empty these turns, with the rules that were taken from them. Returns how many still had their words."""
        removed = [id for id in turns if self._one("SELECT NOT is_removed FROM turns WHERE id = ?", id)]
        for id in removed:
            self._run("UPDATE steps SET text = '', paths = '[]', output = '', salt = NULL WHERE turn = ?", (id,))
            self._run("UPDATE turns SET is_removed = 1, files = '{}' WHERE id = ?", (id,))
            self._run("DELETE FROM rules WHERE turn = ?", (id,))
            self._run("DELETE FROM corrections WHERE turn = ?", (id,))
            self._run(
                """UPDATE transcripts SET cursor = json_set(cursor, '$.words', json('{}'))
                   WHERE run = (SELECT run FROM turns WHERE id = ?)""",
                (id,),
            )
        self._changed.update(removed)
        return len(removed)

    def expire(self, cutoff: float, most: int) -> int:
        """Delete the oldest turns that began before a time. Rules stay. Returns how many turns went."""
        old = self._run("SELECT id, run FROM turns WHERE at < ? ORDER BY at LIMIT ?", (cutoff, most)).fetchall()
        for id, run in old:
            self._run("DELETE FROM steps WHERE turn = ?", (id,))
            self._run("DELETE FROM corrections WHERE turn = ?", (id,))
            self._run("DELETE FROM turns WHERE id = ?", (id,))
            if not self._one("SELECT 1 FROM turns WHERE run = ?", run):
                self._run("DELETE FROM conversations WHERE run = ?", (run,))
                self._run("DELETE FROM transcripts WHERE run = ? AND followed_in IS NULL", (run,))
            self._changed.add(id)
        return len(old)

    def add_rule(self, id: str, text: str, status: str, author: str, typed: Row) -> bool:
        """False if it is known. A person who types it anew puts it in force, whatever became of it."""
        sql = "INSERT INTO rules VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO "
        sql += "UPDATE SET text = ?2, status = ?3, turn = ?6 WHERE status != ?3" if typed.seen_at else "NOTHING"
        return bool(self._run(sql, (id, text, status, author, typed.step.at, typed.turn)).rowcount)

    def count_correction(self, what: str, typed: Row) -> int:
        """Returns in how many turns a person has now objected to this."""
        self._run("INSERT OR IGNORE INTO corrections VALUES (?, ?)", (what, typed.turn))
        return int(self._one("SELECT count(*) FROM corrections WHERE what = ?", what))

    def set_rule(self, id: str, status: str, text: str) -> None:
        self._run("UPDATE rules SET status = ?, text = ? WHERE id = ?", (status, text, id))

    # Reading

    def rules(self, *, but: str) -> list[Any]:
        """The id, text, status, author and time of each that has another status, the oldest first."""
        return self._run(
            "SELECT id, text, status, author, at FROM rules WHERE status != ? ORDER BY at", (but,)
        ).fetchall()

    def count(self) -> int:
        return int(self._one("SELECT turns FROM index_totals") or 0)

    def prompts(self, turns: Iterable[int]) -> Iterator[Row]:
        """What was typed in these turns, and no hook saw."""
        for id in sorted(turns):
            yield from self._rows("WHERE turn = ? AND kind IN ('prompt', 'remark') AND seen_at IS NULL", id)

    def turn(self, id: int) -> Turn | None:
        sql = """SELECT client, run, branch, files FROM turns JOIN conversations USING (run)
                 WHERE id = ? AND NOT is_removed"""
        about = self._run(sql, (id,)).fetchone()
        steps = tuple(row.step for row in self._rows("WHERE turn = ? ORDER BY kind != 'prompt', at, id", id))
        return Turn(turn_id(id), about[0], about[1], steps, about[2], json.loads(about[3])) if about and steps else None

    def turns(self, ids: Iterable[int]) -> Iterator[Turn]:
        return filter(None, map(self.turn, ids))

    def ids(self, run: str | None = None) -> list[int]:
        """Of all turns or one conversation's, the oldest first."""
        where, values = ("WHERE run = ?", [run]) if run else ("", [])
        return [id for (id,) in self._run(f"SELECT id FROM turns {where} ORDER BY at, id", values)]

    def origin(self, run: str) -> Origin:
        sql = "SELECT run, client, name, branch, worktree FROM conversations WHERE run = ?"
        return Origin(*self._run(sql, (run,)).fetchone() or (run, "agent", run))

    def last_turn(self, run: str) -> int:
        return int(self._one("SELECT id FROM turns WHERE run = ? ORDER BY at DESC, id DESC", run) or 0)

    def steps(self, run: str, kind: StepKind, limit: int, *, newest_first: bool = True) -> list[Row]:
        order = "DESC" if newest_first else "ASC"
        sql = f"WHERE run = ? AND kind = ? AND (text != '' OR paths != '[]') ORDER BY at {order}, id {order} LIMIT ?"
        return self._rows(sql, run, kind, limit)

    def conversation(self, run: str, limit: int) -> list[Step]:
        """Its latest steps, in order."""
        return [row.step for row in self._rows("WHERE run = ? ORDER BY at DESC, id DESC LIMIT ?", run, limit)][::-1]

    def commands_with(self, word: str, worktree: str) -> list[Step]:
        """The latest commands in a worktree that have this text in them, the newest first."""
        sql = """WHERE kind = 'command' AND instr(text, ?) AND run IN (SELECT run FROM conversations WHERE worktree = ?)
                 ORDER BY at DESC LIMIT 2000"""
        return [row.step for row in self._rows(sql, word, worktree)]

    def vouched(self, digest: str) -> Row | None:
        return next(iter(self._rows("WHERE digest = ?", digest)), None)

    def _latest(self, run: str) -> list[Row]:
        return self._rows("INDEXED BY steps_by_run WHERE run = ? ORDER BY id DESC LIMIT ?", run, _LOOK_BACK)[::-1]

    def _rows(self, where: str, *parameters: object) -> list[Row]:
        found = self._run(f"SELECT id, turn, gist, seen_at, {_STEP} FROM steps {where}", parameters)
        return [Row(*row[:4], _step(row[4:])) for row in found]  # type: ignore[call-arg]

    def _is_removed(self, turn: int) -> bool:
        return bool(self._one("SELECT is_removed FROM turns WHERE id = ?", turn))


def digest_of(salt: bytes, text: str) -> str:
    return blake2b(text.encode(), key=salt, digest_size=16).hexdigest()


def _step(fields: Sequence[Any]) -> Step:
    kind, at, text, paths, outcome, exit_code, output, agent, call, key, lines = fields
    named = tuple(json.loads(paths)) if paths != "[]" else ()
    return Step(StepKind(kind), at, text, named, Outcome(outcome), exit_code, output, agent, call, key or 0, lines)


def _emptied(step: Step) -> Step:
    return step._replace(text="", paths=(), output="")


def _gist(step: Step) -> int:
    return crc32(" ".join([*step.text.split(), *step.paths]).encode())


def _is_same(row: Row, step: Step) -> bool:
    """Whether a hook and a transcript tell of one step. For a hook, the last message may be all of a turn's."""
    known = row.step
    if (known.kind != step.kind and not (known.is_typed and step.is_typed)) or (
        known.call and step.call and known.call != step.call
    ):
        return False
    shorter, longer = sorted((known.text, step.text), key=len)
    is_its_end = bool(shorter) and longer.endswith(shorter)
    return row.gist == _gist(step) or (is_its_end and (step.kind == StepKind.REPLY or bool(known.call and step.call)))


def _awaits(row: Row, step: Step, last: Row) -> bool:
    """Whether a stored step is the one that a hook now tells of, and not an earlier one with the same words."""
    if row.seen_at is None:
        is_open = row is last if step.is_typed else row.turn == last.turn
    else:
        may_end = not row.step.outcome or bool(row.step.key and step.call)  # the transcript may have told first
        is_open = row.seen_at == step.at or (bool(step.outcome) and may_end)
    return is_open and _is_same(row, step)
