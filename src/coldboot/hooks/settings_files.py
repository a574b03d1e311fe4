"""coldboot's own entries in a client's settings files: adding them, and taking them out again byte for byte.

A client may ask for approval again whenever a hook's entry changes, so change the entries only with cause.
"""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import tomlkit

from coldboot.base import disk
from coldboot.base.errors import BadInput, Refused
from coldboot.base.system import ospath
from coldboot.base.text import decode_as_saved
from coldboot.clients import heartbeat, jsonc
from coldboot.clients.client import SERVER, Client
from coldboot.clients.events import EventKind
from coldboot.clients.site import own_hooks, read_settings

PATH_SETTING = "coldboot.path"  # in git's config
_LARGEST_FILE = 4 << 20


class SettingsFile:
    """One file, and a copy of its original. Call `put_in` or `take_out` on every file before any `save`.

    Then a fault in one file leaves all as they were.
    """

    def __init__(self, project: Path, state: Path, entries: "Entries") -> None:
        self.name = name = entries.name
        self._entries = entries
        self._project = project
        self._path = Path(ospath.realpath(project / name))
        if not self._path.is_relative_to(project):
            raise Refused(
                f"{name} is a link to {self._path}, outside the project. Nothing was changed.",
                hint="Put a copy in the link's place, so that other projects are not affected.",
            )
        self._state = state
        self._copy = state / "hooks" / f"original.{sha256(os.fsencode(self._path)).hexdigest()[:16]}"
        self._old = self._new = read_settings(self._path, name, _LARGEST_FILE)
        self._original: bytes | None = None
        self._is_adding = False

    def put_in(self) -> None:
        self._new, self._is_adding = self._edited(self._entries.add), True
        self._original = self._without_entries()

    def take_out(self) -> None:
        self._new = self._without_entries()

    def _edited(self, edit: Callable[[str], str]) -> bytes | None:
        """None stands for no file. An edit is saved as UTF-8, which is all that the clients read."""
        before, _ = decode_as_saved(self._old or b"", self.name)
        after = edit(before)
        if after == before:
            return self._old
        return after.encode(errors="surrogateescape") if after else None

    def _without_entries(self) -> bytes | None:
        """The original, if nothing has changed since coldboot wrote the file."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            written, original = json.loads(self._copy.read_bytes())
            if self._old is not None and written == sha256(self._old).hexdigest():
                return None if original is None else bytes.fromhex(original)
        return self._edited(self._entries.remove)

    @property
    def is_all_ours(self) -> bool:
        """Whether it has nothing but coldboot's entries, if it exists."""
        return self._without_entries() is None

    def save(self) -> bool:
        """Whether it changed."""
        if self._new == self._old:
            return False
        try:
            if self._is_adding and self._new is not None:
                heartbeat.folder_in(ospath.slashed(self._state))
                original = None if self._original is None else self._original.hex()
                self._copy.parent.mkdir(parents=True, exist_ok=True)
                disk.replace(self._copy, json.dumps([sha256(self._new).hexdigest(), original]).encode())
            if self._new is None:
                self._delete()
            else:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                disk.replace(self._path, self._new)
            if not self._is_adding:
                self._copy.unlink(missing_ok=True)
        except OSError as error:
            raise Refused(f"{self.name} cannot be written: {error}.", hint="Fix that, and run this again.") from None
        return True

    def _delete(self) -> None:
        self._path.unlink()
        with suppress(OSError):  # one has other files
            for folder in self._path.relative_to(self._project).parents[:-1]:
                (self._project / folder).rmdir()


@dataclass(frozen=True)
class Entries:
    """Our entries in one settings file, as edits of its text."""

    client: Client
    name: str  # the file's
    program_folder: str = ""  # given only outside git. In it, each clone's own config says where the program is
    is_plain: bool = False  # they only name the program, for a system on which a client has no `sh`

    def _groups(self) -> dict[str, dict[str, Any]]:
        events = self.client.events if self.name in self.client.hook_files else {}
        return {event: self.client.hook_group(event, self._command(event)) for event in events}

    def _fields(self) -> Mapping[str, object]:
        return self.client.hook_file_fields if self.name in self.client.hook_files else {}

    def _command(self, event: str) -> str:
        """Without the program it succeeds, and says so once. The inner shell is POSIX, whatever the user has."""
        name, script = self.client.name, 'command -v "$0" >/dev/null && exec "$0" "$@"; '
        if self.is_plain:
            return f"coldboot hook {name}"
        if self.client.events[event] == EventKind.START:
            notice = f"coldboot was not found, so its hooks are off. To use them, run: coldboot install {name}"
            script += f"echo {json.dumps(json.dumps({'systemMessage': notice}))}"
        else:
            script += "cat >/dev/null"  # or the client finds its pipe broken
        return f"{self._prefix()} sh -c {shlex.quote(script)} coldboot hook {name}"

    def _prefix(self) -> str:
        """The folder is never empty, which in a PATH would mean the current one."""
        where = f' -C "${self.client.project_variable}"' if self.client.hooks_follow_cd else ""
        asked = f'"$(git{where} config {PATH_SETTING} || echo /usr/local/bin)"'
        return f'PATH={shlex.quote(self.program_folder) if self.program_folder else asked}:"$PATH" exec'

    def _server(self) -> dict[str, Any]:
        if self.is_plain:
            return {"command": "coldboot", "args": ["mcp", "--coding"]}
        return {"command": "sh", "args": ["-c", f'{self._prefix()} "$0" "$@"', "coldboot", "mcp", "--coding"]}

    def add(self, text: str) -> str:
        if self.client.script:
            script = Path(self.client.script).read_text(encoding="utf-8")
            script = script.replace('FOLDER = ""', f"FOLDER = {json.dumps(self.program_folder)}")
            return text if text.replace("\r\n", "\n") == script else script
        with self._readable():
            if self.name.endswith(".toml"):
                return _add_table(text, self.client.server_table, {**self._server(), **self.client.server_options})
            document = _document(text)
            for key, value in self._fields().items():
                if key not in document.value:
                    document.add([], value, key)
            self._remove_hooks(document, keep=self._groups())
            present = {event for event, _, _ in own_hooks(document.value, self.client.name)}
            for event, group in self._groups().items():
                if event not in present:
                    _ensure(document, ["hooks"], {})
                    _ensure(document, ["hooks", event], [])
                    document.add(["hooks", event], group)
            if self.name == self.client.server_file:
                self._add_server(document)
            return document.text

    def _add_server(self, document: jsonc.JsonDocument) -> None:
        """What a person added to the entry, such as an environment or their trust, stays."""
        steps = [self.client.server_table, SERVER]
        _ensure(document, steps[:1], {})
        _ensure(document, steps, {})
        for key, value in self.client.server_options.items():
            if key not in _at(document, steps):
                document.add(steps, value, key)
        for key, value in self._server().items():
            entry = _at(document, steps)
            if entry.get(key) != value:
                if key in entry:
                    document.remove([*steps, key])
                document.add(steps, value, key)

    def remove(self, text: str) -> str:
        if "coldboot" not in text:
            return text
        if self.client.script:
            return ""
        with self._readable():
            if self.name.endswith(".toml"):
                return _remove_table(text, self.client.server_table)
            document = _document(text)
            before = document.text
            self._remove_hooks(document, keep={})
            servers = document.value.get(self.client.server_table)
            if self.name == self.client.server_file and isinstance(servers, dict) and SERVER in servers:
                _prune(document, [self.client.server_table, SERVER])
            if document.text == before:
                return text
            return "" if document.value == self._fields() and not document.has_comments_in([]) else document.text

    def _remove_hooks(self, document: jsonc.JsonDocument, keep: dict[str, dict[str, Any]]) -> None:
        """All but one for each event that is just as `keep` has it."""
        keep = dict(keep)
        for event, number, place in reversed(list(own_hooks(document.value, self.client.name))):
            groups = document.value["hooks"][event]
            if groups[number] == keep.get(event):
                del keep[event]
            elif len(groups[number]["hooks"]) > 1:
                document.remove(["hooks", event, number, "hooks", place])
            else:
                _prune(document, ["hooks", event, number])

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError) as error:
            raise BadInput(
                f"{self.name} cannot be edited: {error}. Nothing was changed.", hint="Fix the file, and run this again."
            ) from None


# JSON


def _document(text: str) -> jsonc.JsonDocument:
    if jsonc.is_blank(text):
        text += "\n{}\n" if text.strip() else "{}\n"  # it may end in a comment
    document = jsonc.JsonDocument(text)
    if not isinstance(document.value, dict):
        raise ValueError("it is not a JSON object")
    return document


def _at(document: jsonc.JsonDocument, steps: jsonc.Steps) -> Any:
    value = document.value
    for step in steps:
        value = value[step]
    return value


def _ensure(document: jsonc.JsonDocument, steps: list[str], empty: object) -> None:
    """Have a list or an object there, in place of nothing or of null."""
    if _at(document, steps[:-1]).get(steps[-1], empty) is None:
        document.remove(steps)
    if steps[-1] not in _at(document, steps[:-1]):
        document.add(steps[:-1], empty, steps[-1])
    if type(_at(document, steps)) is not type(empty):
        raise ValueError(f"{'.'.join(steps)} is not {'a list' if empty == [] else 'an object'}")


def _prune(document: jsonc.JsonDocument, steps: jsonc.Steps) -> None:
    """Remove a value, and whatever that leaves empty."""
    document.remove(steps)
    if (outer := steps[:-1]) and not _at(document, outer) and not document.has_comments_in(outer):
        _prune(document, outer)


# TOML. The text is edited where that gives the right settings, since tomlkit moves comments with a table.

_TABLE = r"""(?m)(?:^\r?\n)?^[ \t]*\[{}\.coldboot(?:\.[^\]\n]*)?\].*\n?(?:[ \t]*[^\s#\[].*\n?)*"""


def _add_table(text: str, table: str, server: dict[str, Any]) -> str:
    servers = tomllib.loads(text).get(table, {})
    if not isinstance(servers, dict) or not isinstance(servers.get(SERVER, {}), dict):
        raise ValueError(f"{table}.{SERVER} is not a table")
    if SERVER not in servers:
        newline = "\r\n" if "\r\n" in text else "\n"
        lines = f"[{table}.{SERVER}]\n{tomlkit.dumps(server)}"
        if text:
            lines = f"\n{lines}" if text.endswith("\n") else f"\n\n{lines}"
        added = text + lines.replace("\n", newline)
        if _toml(added):
            return added
    document: Any = tomlkit.parse(text)
    entry = document[table].setdefault(SERVER, tomlkit.inline_table())
    for key, value in server.items():
        if key not in entry or (key in ("command", "args") and entry[key] != value):
            entry[key] = value
    return tomlkit.dumps(document)


def _remove_table(text: str, table: str) -> str:
    wanted = tomllib.loads(text)
    servers = wanted.get(table)
    if not isinstance(servers, dict) or servers.pop(SERVER, None) is None:
        return text
    cut = re.sub(_TABLE.format(table), "", text)
    if (left := _toml(cut)) is not None and {table: {}} | left == wanted:
        return cut
    document: Any = tomlkit.parse(text)
    del document[table][SERVER]
    return tomlkit.dumps(document)


def _toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except ValueError:
        return None
