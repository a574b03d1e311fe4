"""Conversations a page at a time, for the viewer."""

import math
from typing import NamedTuple

from coldboot.memory.conversations.record import Record
from coldboot.memory.conversations.turn import StepKind, Turn, turn_id


class PlacedTurn(NamedTuple):
    turn: Turn
    number: int  # in its conversation, from 1
    until: float  # when the next began


class Stretch(NamedTuple):
    turns: list[PlacedTurn]
    total: int


def stretch(record: Record, run: str, start: int, limit: int) -> Stretch:
    """Some turns, from number `start` on, counting from 0. Those that were forgotten are left out."""
    sql = "SELECT id, at FROM turns WHERE run = ? ORDER BY at, id LIMIT ? OFFSET ?"
    rows = [*record.database.run(sql, (run, limit + 1, start)), (0, math.inf)]
    found = ((record.turn(id), place) for place, (id, _) in enumerate(rows[:-1][:limit]))
    turns = [PlacedTurn(turn, start + place + 1, rows[place + 1][1]) for turn, place in found if turn]
    return Stretch(turns, record.database.one("SELECT count(*) FROM turns WHERE run = ?", run))


def place_of(record: Record, number: int) -> tuple[str, int] | None:
    """A turn's conversation, and how many turns come before it."""
    sql = """SELECT run, (SELECT count(*) FROM turns WHERE run = own.run AND (at, id) < (own.at, own.id))
             FROM turns own WHERE id = ? AND NOT is_removed"""
    found: tuple[str, int] | None = record.database.run(sql, (number,)).fetchone()
    return found


def turn_at(record: Record, run: str, moment: float) -> tuple[str, str] | None:
    """The id and the prompt of the turn that a conversation was in at a moment."""
    sql = "SELECT id, is_removed FROM turns WHERE run = ? AND at <= ? ORDER BY at DESC, id DESC LIMIT 1"
    for id, is_removed in record.database.run(sql, (run, moment)):
        if not is_removed:
            prompt = record.database.one("SELECT text FROM steps WHERE turn = ? AND +kind = ?", id, StepKind.PROMPT)
            return turn_id(id), prompt or ""
    return None
