"""`coldboot hook CLIENT`. Whatever happens, it exits 0 in time, having printed one JSON object or nothing.

Exit status 2 would block the agent's action, and any other output would void a refusal.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from coldboot import clients
from coldboot.base.errors import Error, NotFound
from coldboot.base.system import interrupts, ospath
from coldboot.clients import heartbeat
from coldboot.clients.client import Client, malformed, map_texts
from coldboot.clients.events import Answer, Event, EventKind
from coldboot.hooks import responder
from coldboot.hooks.call import HookCall, describe, launch_folder
from coldboot.store.place import Place, find

MAX_PAYLOAD_BYTES = 64 << 20
PROBE_VARIABLE = "COLDBOOT_PROBE"  # set by `doctor`, whose call is neither a sign of life nor history
_INPUT_SECONDS, _WORK_SECONDS = 5, 22  # together, less than HOOK_SECONDS
_SMALL_PAYLOAD = 1 << 20
_QUIET_WITHOUT_WORKSPACE = (EventKind.MODEL_REQUEST, EventKind.NOTICE, EventKind.SUB_AGENT_REPORT)


class _OutOfTime(BaseException):
    """Not an Exception, so that no handler on the way swallows it."""


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in clients.NAMES:
        names = ", ".join(clients.NAMES)
        print(f"Error: The hook needs its client's name.\nHint: Give one of: {names}.", file=sys.stderr)
        return 1
    client, event, answer = _answer(clients.named(arguments[0]))
    if reply := client.render(event, answer):
        # A client's parser may refuse half of a surrogate pair, and would then let the action through.
        whole = map_texts(reply, lambda text, _: text.encode(errors="replace").decode())
        with suppress(OSError), open(1, "wb", closefd=False) as out:
            out.write(json.dumps(whole).encode() + b"\n")
    return 0


def _answer(client: Client) -> tuple[Client, Event | None, Answer]:
    """A failure of any kind allows the event, and is told to the user."""
    event, place, here = None, None, "/"
    is_probe = PROBE_VARIABLE in os.environ
    with suppress(OSError):
        here = ospath.getcwd()
    try:
        client = clients.sender_of(payload := _payload(), client)
        with interrupts.time_limit(_WORK_SECONDS, _OutOfTime):
            event = client.read(payload, here)
            place = _find_place(client, event.cwd, here)
            if event.kind == EventKind.UNUSED or _is_needless(client, event, place):
                return client, event, Answer()
            if place is None:
                raise NotFound(
                    f"There is no workspace in {event.cwd} or above it, so nothing is guarded or remembered.",
                    hint=f"Run `coldboot init` in the project, or `coldboot uninstall {client.name}`.",
                )
            if not is_probe:
                with suppress(OSError):  # the responder cannot write there either, and says so
                    heartbeat.beat(place.state, client.name)
            call = HookCall(client, event, place)
            answer = responder.by_rules_alone(call) if is_probe else responder.respond(call)
            if _stands_for_its_repeats(client, event, answer):
                heartbeat.note_handled(place.state, client.name, event.payload)
        problems = call.problems
    except _OutOfTime:
        answer, problems = Answer(), [f"The hook gave up after {_WORK_SECONDS} seconds, and checked nothing."]
    except Exception as error:
        answer, problems = Answer(), [describe(error)]
    with suppress(OSError, _OutOfTime), interrupts.time_limit(1, _OutOfTime):
        if problems and not is_probe and (place := place or _find_place(client, here)):
            for problem in problems:
                heartbeat.record_error(place.state, client.name, problem)
    return client, event, answer.with_notices(*problems)


def _is_needless(client: Client, event: Event, place: Place | None) -> bool:
    """A plug-in's hooks run in every project, even beside the project's own."""
    is_from_a_plug_in = (client.plug_in_variable or "") in os.environ
    if place is None:
        return is_from_a_plug_in or event.kind in _QUIET_WITHOUT_WORKSPACE
    if is_from_a_plug_in:
        return heartbeat.is_installed(launch_folder(client) or place.project, client)
    return client.repeats_events and heartbeat.has_handled(place.state, client.name, event.payload)


def _stands_for_its_repeats(client: Client, event: Event, answer: Answer) -> bool:
    """A refused call is judged each time, since two calls at the same instant look like one."""
    is_refused_call = answer.refusal and event.kind in (EventKind.TOOL_CALL, EventKind.TOOL_RESULT)
    return client.repeats_events and "timestamp" in event.payload and not is_refused_call


def _find_place(client: Client, *folders: str) -> Place | None:
    """The agent may have moved out of the project, so the folder in which the client was started is tried last."""
    return next(filter(None, map(find, filter(None, (*folders, launch_folder(client))))), None)


def _payload() -> object:
    """The JSON on standard input. It does not wait for the end of the input once that holds a whole object."""
    content = bytearray()
    with suppress(_OutOfTime, OSError), interrupts.time_limit(_INPUT_SECONDS, _OutOfTime):
        while chunk := interrupts.read_input(1 << 20):
            if len(content) <= MAX_PAYLOAD_BYTES:  # the rest is read too, or the client's write would fail
                content += chunk
            if len(content) < _SMALL_PAYLOAD and chunk.rstrip().endswith(b"}"):
                with suppress(Error):
                    return _parsed(content)
    if len(content) > MAX_PAYLOAD_BYTES:
        raise malformed(f"is over {MAX_PAYLOAD_BYTES >> 20} MiB")
    return _parsed(content)


def _parsed(content: bytearray) -> object:
    try:
        return json.loads(content.decode(json.detect_encoding(content), errors="replace"), strict=False)
    except RecursionError:
        raise malformed("is nested too deeply") from None
    except ValueError:
        raise malformed("is not valid JSON" if content.strip() else "is empty") from None
