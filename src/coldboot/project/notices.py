"""Telling a person, through Apprise, of requests for approval, effects in doubt and failed jobs.

The address comes from the environment or the user's own config, so that a clone cannot send them elsewhere. A notice
is journaled once it has gone out. One that did not goes with the next.
"""

import logging
import os
import threading
import time
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from coldboot.base import libraries, secrets, system, text
from coldboot.base.errors import BadInput, Error
from coldboot.effects.model import UNKNOWN, WAITING
from coldboot.effects.register import OUTCOMES, REQUEST, Register
from coldboot.jobs import records
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import JOBS, Author, Space
from coldboot.store.runs import RUN_RESUME
from coldboot.store.session import Participant, Session
from coldboot.store.store import Committed
from coldboot.store.transaction import Mode, Transaction

VARIABLE, FILE = "COLDBOOT_NOTIFY", "config.toml"
TOLD = Space("notice", history=True, kept=True)  # by the entry that it was about
NOTICE = Kind("notice", Facts, "A person was sent a notice.", work="bookkeeping")

_OCCASIONS = (REQUEST, OUTCOMES[UNKNOWN], RUN_RESUME, "boot")  # the last two follow a kill, which writes nothing
_MOST_LOOKED_AT, _MOST_LINES, _REST_SECONDS = 200, 20, 60
_failed_at: dict[tuple[str, ...], float] = {}  # an address that is down must not slow every request
_log = logging.getLogger("coldboot")


def addresses() -> list[str]:
    """The variable outranks the file, even if it is empty."""
    if VARIABLE in os.environ:
        return os.environ[VARIABLE].split()
    file = Path(system.config_folder(), FILE)
    try:
        given = tomllib.loads(text.decode(file.read_bytes(), str(file))).get("notify", [])
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise BadInput(f"{file} cannot be read: {error}.", hint="Fix it, or remove it.") from None
    found = [given] if isinstance(given, str) else given
    if not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
        raise BadInput(f"notify in {file} is not a list of addresses.", hint='Write notify = ["ntfy://topic"].')
    return found


class Notifier(Participant):
    """A failure is only logged, since what it is about is on record and the work must go on."""

    def __init__(self, session: Session) -> None:
        self._session, self._store = session, session.store
        self._lock = threading.Lock()

    def after_commit(self, entries: Sequence[Committed]) -> None:
        if any(each.kind in _OCCASIONS or JOBS in each.spaces for each in entries):
            self.effect_doubt()

    def effect_doubt(self) -> None:
        try:
            with self._lock:
                self._tell(tuple(addresses()))
        except Error as error:
            _log.warning("coldboot: no notice was sent. %s %s", error, error.hint)

    def _tell(self, to: tuple[str, ...]) -> None:
        if not to or (to in _failed_at and time.monotonic() - _failed_at[to] < _REST_SECONDS):
            return
        if not (news := {seq: line for seq, line in self._concerns() if not self._store.version(TOLD, str(seq))}):
            return
        lines = [text.one_line(secrets.redact(line).text, 300) for line in news.values()]
        more = [f"And {len(lines) - _MOST_LINES} more."] if len(lines) > _MOST_LINES else []
        tenant = f", for {text.one_line(self._store.tenant.name)}" if self._store.tenant else ""
        _send(to, f"coldboot needs you in {self._session.project.name}{tenant}", "\n".join(lines[:_MOST_LINES] + more))
        with Transaction(self._store, Author(self._session.runs.actor)) as transaction:
            for seq in news:
                transaction.put(TOLD, str(seq), None, mode=Mode.BLIND)
            transaction.commit(NOTICE, f"sent a notice of {text.counted(len(news), 'thing')}")

    def _concerns(self) -> Iterator[tuple[int, str]]:
        """They hold no arguments and no output, since a notice passes through other people's servers."""
        register = Register(self._session)
        for status, words in ((UNKNOWN, "may or may not have happened"), (WAITING, "needs your approval")):
            yield from ((each.seq, f"Effect {each.key} {words}.") for each in register.find(status, _MOST_LOOKED_AT))
        for job in records.jobs(self._store, records.FAILED, _MOST_LOOKED_AT):
            yield job.seq, f"Job {job.id} failed: {job.reason}."


def _send(to: tuple[str, ...], title: str, body: str) -> None:
    _failed_at[to] = time.monotonic()
    with libraries.needing("notify"):
        import apprise

    sender = apprise.Apprise()
    for number, address in enumerate(to, 1):
        if not sender.add(address):  # it is not quoted, since it holds a token
            raise BadInput(f"Apprise does not know address {number}.", hint=f"Check {VARIABLE}, or `notify` in {FILE}.")
    if not sender.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        raise Error("An address could not be reached.", hint="It is tried again with a later notice.")
    del _failed_at[to]
