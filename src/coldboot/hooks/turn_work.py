"""What the hooks of a turn do with the record of conversations: keep it up, recall from it, and keep rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from coldboot.base.text import one_line
from coldboot.files import kinds as file_kinds
from coldboot.hooks.call import HookCall, describe
from coldboot.memory.conversations import settings
from coldboot.project import claims, turns
from coldboot.store.session import Session

if TYPE_CHECKING:
    from coldboot.memory.conversations.hearing import Listener
    from coldboot.memory.conversations.record import Row

_MOST_REMEMBERED, _MOST_CHANGES, _MOST_FILES, _LATEST_STEPS = 500, 200, 50, 100


class TurnWork:
    def __init__(self, call: HookCall, session: Session) -> None:
        self._call, self._session = call, session
        self._settings, self._fault = settings.read(session.project)

    @contextmanager
    def listening(self) -> Iterator["Listener | None"]:
        """None if the project keeps no conversations."""
        call, event = self._call, self._call.event
        call.state.is_kept = self._settings.record
        if not self._settings.record:
            yield None
            return
        from coldboot.memory.conversations.hearing import Origin, listening

        worktree = self._session.store.worktree or ""
        origin = Origin(call.state.run, call.client.name, one_line(event.conversation, 200), worktree=worktree)
        with listening(self._session, origin, call.client.transcripts_of(event)) as listener:
            yield listener

    def start(self) -> None:
        self._call.problems += [describe(self._fault)] if self._fault else []
        with self.listening():
            pass

    def end(self) -> None:
        with self.listening() as listener:
            if listener:
                listener.end()

    def prompt(self, budget: int, *, is_refused: bool) -> tuple[str, str, list[str]]:
        """Keep what the person typed. Returns its hash, what it calls back within a budget, and what to tell them."""
        from coldboot.clients.transcripts import reader_of
        from coldboot.memory.conversations import reminders
        from coldboot.memory.conversations.index import Within

        state, recalled = self._call.state, ""
        with self.listening() as listener:
            if listener is None:
                return "", "", []
            words, row = listener.prompt(reader_of(self._call.client.name).typed(self._call.event.prompt))
            if row is None or is_refused:
                return words, "", []
            if budget > 0:
                within = Within(since=self._settings.cutoff or None, but_run=state.run)
                with listener.record.database.transaction(writes=False):
                    project, typed = self._session.project, row.step.text
                    recalled, shown = reminders.for_prompt(
                        listener.record, project, typed, within, budget, state.passages
                    )
                state.passages = [*state.passages, *shown][-_MOST_REMEMBERED:]
            return words, recalled, [*self._keep_rules(listener, row), *self._suggest_guards(listener, row)]

    def _keep_rules(self, listener: "Listener", row: "Row") -> Iterator[str]:
        from coldboot.memory.notes.rules import gist
        from coldboot.memory.rules import book

        heard = book.heard(row.step.text)
        known = {gist(each.text) for each in book.shared(self._session.store)} if heard else set()
        status = book.PROPOSED if self._call.is_from_a_program else book.LOCAL
        for id, text in heard.items():
            if (
                gist(text) not in known
                and listener.record.add_rule(id, text, status, "user", row)
                and status == book.LOCAL
            ):
                yield (
                    f'Kept as a rule, on this machine: "{one_line(text, 200)}" To drop it: coldboot rules drop {id}. '
                    f"To share it in git: coldboot rules share {id}."
                )

    def _suggest_guards(self, listener: "Listener", row: "Row") -> Iterator[str]:
        from coldboot.memory.rules import corrections

        if self._call.is_from_a_program or not corrections.may_object(row.step.text):
            return
        for options in corrections.guards_for(row.step.text, listener.steps()[-_LATEST_STEPS:]):
            if listener.record.count_correction(options, row) == 2:
                yield corrections.suggestion(options)

    def stop(self, *, may_send_back: bool | None) -> tuple[str, claims.ClaimVerdict]:
        """Keep the agent's last message, with the files that its turn changed.

        Returns its hash, and what comes of its claims. They are not judged if `may_send_back` is None.
        """
        store, run = self._session.store, self._call.state.run
        asked = store.last(turns.PROMPT, run=run)
        changes = store.rows(file_kinds.CHANGE, run=run, after=asked.seq if asked else 0, limit=_MOST_CHANGES)
        parts = filter(None, (store.content(row.seq, file_kinds.PART) for row in changes))
        changed = list(dict.fromkeys(path for part in parts for path in part["paths"]))[:_MOST_FILES]
        with self.listening() as listener:
            if listener is None:
                return "", claims.ClaimVerdict()
            words = listener.stop(message := self._call.event.last_message, changed)
            if may_send_back is None:
                return words, claims.ClaimVerdict()
            verdict = claims.judge(self._session, listener.steps(), message, may_send_back=may_send_back)
            if verdict.mark:
                listener.mark(verdict.mark)
            return words, verdict
