"""Having a child process do a hook's work on the store, so that the hook answers in time even if that is locked.

Only the child imports the store.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from coldboot.base.errors import BadInput, StoreError
from coldboot.base.system import detached
from coldboot.clients.events import Answer, EventKind
from coldboot.hooks.call import HookCall, describe
from coldboot.hooks.config import HookSettings, hook_settings

LONGEST_LIFE = 300  # of the child, in seconds
PATIENCE = 4  # seconds, for a small piece of work on the store


def answer(call: HookCall) -> Answer | None:
    """Do the event's work, and save what it learnt. None if it failed, and StoreError if it is late."""
    try:
        settings = hook_settings(Path(call.place.project))
    except BadInput as error:
        settings = HookSettings()
        call.problems.append(describe(error))
    given, call.problems, learnt = run(partial(_answer, call, settings), _seconds_to_wait(call, settings))
    call.conversation.save(learnt)
    return given and Answer(*given)


def journal_files(call: HookCall) -> None:
    """Give the changes of files that wait their entries. Raises StoreError if it is late."""
    call.problems += run(partial(_journal_files, call), PATIENCE)


def run(work: Callable[[], object], seconds: float) -> Any:
    """See `detached.call`. A child that is late goes on, and writes once a lock is free."""
    try:
        return detached.call(work, LONGEST_LIFE, seconds)
    except TimeoutError:
        raise StoreError(
            f"The store did not answer in {seconds:g} seconds, so it is locked or very busy.",
            hint="`coldboot doctor` says more.",
        ) from None
    except EOFError:
        raise StoreError("The hook's work on the store ended midway.", hint="Run `coldboot verify`.") from None


def _seconds_to_wait(call: HookCall, settings: HookSettings) -> float:
    if call.event.kind == EventKind.END and call.client.seconds_at_end:
        return call.client.seconds_at_end - 1
    is_frequent = call.event.kind in (EventKind.TOOL_CALL, EventKind.TOOL_RESULT)
    return settings.timeout / 2 if is_frequent else settings.timeout


# In the child


def _answer(call: HookCall, settings: HookSettings) -> tuple[Answer | None, list[str], dict[str, Any]]:
    from coldboot.hooks.store_work import StoreWork

    given = (work := StoreWork(call, settings)).answer()
    if work.has_put_off:
        detached.start(partial(_take_in_the_rest, call), LONGEST_LIFE)
    return given, call.problems, call.conversation.changes()


def _take_in_the_rest(call: HookCall) -> None:
    from coldboot.hooks.store_work import session_for

    with session_for(call) as session:
        session.refresh()


def _journal_files(call: HookCall) -> list[str]:
    from coldboot.files.participant import FileRecord
    from coldboot.hooks.store_work import session_for

    with session_for(call) as session:
        return FileRecord.of(session).before_read()
