"""How a call to the MCP server finds its conversation's run and worktree.

A client does not tell the server which conversation is calling, but it shows each call to the before-tool hook
first. The hook leaves a ticket named after the call, and the server takes it. A ticket holds none of the arguments.
"""

import json
import os
import time
import zlib
from collections.abc import Container

from coldboot.base.light_typing import NamedTuple
from coldboot.base.system import ospath

_FOLDER = "tickets"
_VALID_SECONDS = 24 * 3600  # a person may take that long to allow the call


class Ticket(NamedTuple):
    run: str
    actor: str
    project: str  # where the conversation is now
    home: str  # where it began, and so where its server was started
    call: str = ""  # the client's id for the call


def _checksum(*values: object) -> str:
    return f"{zlib.crc32(json.dumps(values, sort_keys=True).encode()):08x}"


def leave(state: str, tool: str, arguments: dict[str, object], ticket: Ticket) -> None:
    folder = ospath.join(state, _FOLDER)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    name = f"{_checksum(tool, arguments)}-{_checksum(ticket.run, ticket.project)}"
    with open(ospath.join(folder, name), "w") as file:
        json.dump(ticket, file)


def take(
    state: str, tool: str, arguments: dict[str, object], *, home: str, usual_run: str | None, ids: Container[object]
) -> Ticket | None:
    """The ticket for a call to the server that was started in `home`. `ids` are those that came with the call.

    Several agents may have made the same call, so the surest sign decides, and then the later ticket.
    """
    folder, name, found = ospath.join(state, _FOLDER), _checksum(tool, arguments), []
    home = ospath.realpath(home)
    for each in os.listdir(folder) if os.path.isdir(folder) else ():
        path = ospath.join(folder, each)
        try:
            if (left := os.stat(path).st_mtime) < time.time() - _VALID_SECONDS:
                os.unlink(path)
            elif each.startswith(name):
                with open(path, "rb") as file:
                    ticket = Ticket(*map(str, json.load(file)))
                is_named = bool(ticket.call) and ticket.call in ids
                signs = (is_named, ticket.run == usual_run, ticket.home == home, ticket.project == home)
                if any(signs):
                    found.append((signs[:3], left, path, ticket))
        except (OSError, ValueError, TypeError):  # another server took it, or its hook is still writing it
            continue
    for *_, path, ticket in sorted(found, reverse=True):
        try:
            os.unlink(path)
        except OSError:
            continue
        return ticket
    return None
