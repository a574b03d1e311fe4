"""Shared commits. The server links an offered entry to whatever the head is, so no writer thinks under the lock.

The offers that a process's threads make during one commit go together in the next, and share its wait for the disk.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

from coldboot.store import chain, formats
from coldboot.store.backend import Offer
from coldboot.store.model import Head
from coldboot.store.postgres.connections import Interrupted, Pool, Retry, columns
from coldboot.store.postgres.transactions import (
    FORMAT,
    IN_DOUBT,
    NOT_WRITTEN,
    REPLACING_BLOB,
    REPLACING_LATEST,
    TAKE_TURNS,
    BlobRow,
)

_MOST_TOGETHER = 64
# It writes nothing if the journal no longer has the head that the offer began at, or if a condition fails. Either stays
# so, and a commit id is taken once, so an offer that is in doubt can simply be sent again.
_APPEND = f"""
WITH earlier AS (SELECT seq, hash FROM entries WHERE commit_id = $2 AND workspace = $1),
next AS (
    SELECT hash AS prev, head + 1 AS seq, $6 || hash::bytea || $7 || (head + 1)::text::bytea || $8 AS header
    FROM workspaces WHERE id = $1 AND {FORMAT} = $3 AND NOT EXISTS (TABLE earlier)
    AND (hash = $5 OR $4::bigint = 0 OR $5 = (SELECT hash FROM entries WHERE workspace = $1 AND seq = $4))
    AND NOT EXISTS (
        SELECT FROM unnest($9::text[], $10::text[], $11::text[], $12::bigint[]) fixed (branch, space, key, since)
        WHERE since < (SELECT seq FROM latest WHERE workspace = $1
                       AND branch = fixed.branch AND space = fixed.space AND key = fixed.key))
    AND NOT EXISTS (
        SELECT FROM unnest($13::text[], $14::text[]) watched (space, prefix) WHERE (
            SELECT true FROM versions WHERE workspace = $1 AND branch = $17 AND seq > $4 AND part >= 0
            AND space || '' = watched.space AND starts_with(key || '', prefix) LIMIT 1))),
moved AS (UPDATE workspaces SET head = seq, hash = encode(sha256('\\x00' || header), 'hex') FROM next
    WHERE id = $1 AND hash = prev RETURNING id, seq, header, hash),
entry AS (INSERT INTO entries SELECT id, seq, $15, $16, $17, $18, $2, $19, header, hash FROM moved),
part AS (INSERT INTO parts SELECT id, seq, turn - 1, salt, body, blobs, digest FROM moved,
    unnest($20::bytea[], $21::bytea[], $22::bytea[], $23::bytea[]) WITH ORDINALITY p (salt, body, blobs, digest, turn)),
version AS (INSERT INTO versions SELECT id, branch, space, key, seq, part, tag, coalesce(origin, seq), origin_part
    FROM moved, unnest($24::text[], $25::text[], $26::text[], $27::integer[], $28::text[], $29::bigint[],
        $30::integer[]) v (branch, space, key, part, tag, origin, origin_part) RETURNING *),
newest AS (INSERT INTO latest TABLE version {REPLACING_LATEST}),
blob AS (INSERT INTO blobs SELECT id, b.* FROM moved, unnest($31::bytea[], $32::boolean[], $33::bytea[]) b
    {REPLACING_BLOB})
SELECT seq, hash FROM moved UNION ALL TABLE earlier"""


@dataclass(eq=False)
class _Ticket:
    parameters: tuple[object, ...]
    was_sent: bool = False
    is_answered: bool = False
    appended: Head | None = None


class Offers:
    """One workspace's queue of offers. Whoever finds no commit under way sends all that wait."""

    def __init__(self, workspace: int, pool: Pool, one_writer: threading.Lock) -> None:
        self._workspace, self._pool, self._one_writer = workspace, pool, one_writer
        self._waiting: list[_Ticket] = []
        self._is_sending = False
        self._answered = threading.Condition()

    def make(self, offer: Offer, blobs: Iterable[BlobRow]) -> Head | None:
        mine = _Ticket(_parameters(offer, list(blobs)))
        try:
            with self._answered:
                self._waiting.append(mine)
                self._answered.wait_for(lambda: mine.is_answered or not self._is_sending)
                if mine.is_answered:
                    return mine.appended
                others = [each for each in self._waiting if each is not mine and not each.is_answered]
                self._is_sending = True
            try:
                self._send([mine, *others[:_MOST_TOGETHER]])
            finally:  # if it failed, the next of the others tries for itself
                with self._answered:
                    self._is_sending = False
                    self._answered.notify_all()
            return mine.appended
        finally:
            with self._answered:
                self._waiting = [each for each in self._waiting if each is not mine]

    def _send(self, tickets: list[_Ticket]) -> None:
        retry = Retry(self._pool.address)
        while True:
            try:
                with self._one_writer, self._pool.lending() as connection:
                    connection.queue(TAKE_TURNS, self._workspace)
                    for ticket in tickets:
                        connection.queue(_APPEND, self._workspace, *ticket.parameters)
                        ticket.was_sent = True
                    answers = connection.exchange()[-len(tickets) :]  # one flight is one transaction
                break
            except Interrupted as cause:
                retry.wait(cause, IN_DOUBT if tickets[0].was_sent else NOT_WRITTEN)
        for ticket, rows in zip(tickets, answers, strict=True):
            ticket.appended, ticket.is_answered = Head(*rows[0]) if rows else None, True


def _parameters(offer: Offer, blobs: list[BlobRow]) -> tuple[object, ...]:
    entry = offer.entry
    versions = [
        (*each[:3], each.part, each.tag, None if each.origin == entry.seq else each.origin, each.origin_part)
        for each in offer.versions
    ]
    return (
        *(entry.commit_id, formats.current(), *offer.seen, *chain.around_the_link(entry.header)),
        *columns(offer.unchanged, 4),
        *columns(offer.watched, 2),
        *(entry.actor, entry.run, entry.branch, entry.kind, entry.changes_state),
        *columns(offer.parts, 5)[:4],
        *columns(versions, 7),
        *columns(blobs, 3),
    )
