"""The coding clients. All that is known of one is in the file of its name, and no other room names a client.

To add a client, subclass `Client` (see `client.py`) in a new file, end that file with `CLIENT = YourClass()`, and add
its name to `NAMES`.

`events.py` has the words in which the other rooms hear from a client. `heartbeat.py` and `tickets.py` are the small
files that a client's hooks leave for `status` and for the MCP server. `site.py` and `jsonc.py` read its settings.

Every hook call imports this package, so only `site.py` and `jsonc.py` may import pathlib or dataclasses.
"""

import os
from importlib import import_module

from coldboot.clients.client import Client

NAMES = ("claude", "codex", "gemini", "copilot", "opencode")


def named(name: str) -> Client:
    client: Client = import_module(f"{__name__}.{name}").CLIENT
    return client


def every() -> list[Client]:
    return [named(name) for name in NAMES]


def sender_of(payload: object, named_in_the_hook: Client) -> Client:
    """Copilot CLI also runs the hooks in Claude Code's settings."""
    is_borrowed = named_in_the_hook.name == "claude" and isinstance(payload, dict) and "timestamp" in payload
    return named("copilot") if is_borrowed and "COPILOT_PROJECT_DIR" in os.environ else named_in_the_hook


def top_level_names() -> list[str]:
    """The files and folders at the top of a project from which a client may run commands."""
    paths = (path for client in every() for path in (client.folder, *client.settings_files))
    return list(dict.fromkeys(path.partition("/")[0] for path in paths))
