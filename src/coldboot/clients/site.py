"""A client's settings as they are on this machine, and what `doctor` finds in them."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from coldboot.base import git, text
from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.clients import jsonc

OK, NOTE, WARNING, PROBLEM = "ok", "note", "warning", "problem"
_LARGEST_FILE = 256 << 20  # a client may keep its history among its settings


@dataclass(frozen=True)
class Finding:
    level: str  # a problem leaves hooks off, a warning may, and a note is about what cannot be seen from here
    text: str
    fix: str = ""


class Hook(NamedTuple):
    """An entry in a client's settings that runs coldboot."""

    file: Path
    event: str
    group: int  # its group's position in the event's list
    position: int  # its own in the group
    matcher: Any
    entry: dict[str, Any]


class ClientSetting(NamedTuple):
    value: Any
    file: str


class Site:
    """Reads one client's settings for a project, each file once, and collects the findings."""

    def __init__(self, client: str, project: Path, here: Path, *, allows_comments: bool = False) -> None:
        self.project = project
        self.here = here  # where the client would be started
        self.unreadable: list[Finding] = []
        self.findings: list[Finding] = []
        self._client = client
        self._allows_comments = allows_comments
        self._files: dict[Path, Any] = {}

    # Findings

    def ok(self, text: str) -> None:
        self.findings.append(Finding(OK, text))

    def note(self, text: str) -> None:
        self.findings.append(Finding(NOTE, text))

    def warning(self, text: str, fix: str = "") -> None:
        self.findings.append(Finding(WARNING, text, fix))

    def problem(self, text: str, fix: str) -> None:
        self.findings.append(Finding(PROBLEM, text, fix))

    def forbidden(self, text: str) -> None:
        """A problem that only an administrator can fix."""
        self.problem(text, "Ask whoever manages this machine to allow the project's hooks.")

    # Places

    @property
    def in_main_worktree(self) -> Path:
        """The project's folder in the main worktree."""
        worktree = git.linked_worktree(self.project)
        if worktree is None or worktree.is_bare:
            return self.project
        return worktree.main / self.project.relative_to(worktree.root)

    @property
    def main_root(self) -> Path:
        """The root of the main worktree. Outside git, the project."""
        checkout = git.checkout_of(self.in_main_worktree)
        return checkout.root if checkout else self.project

    @property
    def checkout_root(self) -> Path:
        checkout = git.checkout_of(self.project)
        return checkout.root if checkout else self.project

    def path(self, usual: str, *, unless: str = "") -> Path:
        """A place on this machine. `unless` is the variable that can name another."""
        return Path(os.environ.get(unless) or ospath.expanduser(usual))

    def shown(self, path: Path) -> str:
        return ospath.slashed(path.relative_to(self.project) if path.is_relative_to(self.project) else path)

    # Settings

    def get(self, path: Path, *keys: str) -> Any:
        """A setting, or None."""
        if path not in self._files:
            self._files[path] = self._parse(path)
        value = self._files[path]
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def first(self, paths: Sequence[Path], *keys: str) -> ClientSetting:
        """A setting from the first of these files that has it."""
        for path in paths:
            if (value := self.get(path, *keys)) is not None:
                return ClientSetting(value, self.shown(path))
        return ClientSetting(None, "")

    def listing(self, paths: Sequence[Path], names: Sequence[object], *keys: str) -> str | None:
        """The first of these files in which the setting is a list that has one of the names."""
        for path in paths:
            if isinstance(listed := self.get(path, *keys), list) and any(name in listed for name in names):
                return self.shown(path)
        return None

    def hooks(self, *paths: Path) -> list[Hook]:
        found = []
        for path in paths:
            for event, number, position in own_hooks(self.get(path), self._client):
                group = self.get(path, "hooks", event)[number]
                found.append(Hook(path, event, number, position, group.get("matcher"), group["hooks"][position]))
        return found

    def _parse(self, path: Path) -> Any:
        name = self.shown(path)
        try:
            content = read_settings(path, name, _LARGEST_FILE) or b""
            decoded, encoding = text.decode_as_saved(content, name)
            if content and encoding != "utf-8":
                self.unreadable.append(Finding(PROBLEM, f"{name} is not UTF-8.", "Save it as UTF-8."))
            return tomllib.loads(decoded) if path.suffix == ".toml" else self._parse_json(decoded, name)
        except BadInput as error:
            self.unreadable.append(Finding(PROBLEM, str(error), error.hint))
        except (ValueError, RecursionError) as error:
            self.unreadable.append(Finding(PROBLEM, f"{name} cannot be read: {error}.", "Fix the file."))
        return None

    def _parse_json(self, content: str, name: str) -> Any:
        if jsonc.is_blank(content):
            return None
        try:
            return json.loads(content)
        except ValueError:
            value = jsonc.JsonDocument(content).value
        if not self._allows_comments:
            said = f"{name} has comments or trailing commas, for which the client may skip the whole file."
            self.unreadable.append(Finding(WARNING, said, "Take them out."))
        return value


def read_settings(path: Path, name: str, most_bytes: int) -> bytes | None:
    """None if there is no such file. Errors call it `name`."""
    try:
        if not os.path.lexists(path):
            return None
        if not path.is_file():
            raise BadInput(f"{name} is not a file.", hint="Move it out of the way.")
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"{name} cannot be read: {error.strerror}.", hint="Check its permissions.") from None
    if len(content) > most_bytes:
        raise BadInput(f"{name} is over {most_bytes >> 20} MiB.", hint="Check that it is the client's settings.")
    return content


def own_hooks(settings: Any, client: str) -> Iterator[tuple[str, int, int]]:
    """The event, the group and the position in it of each hook that runs coldboot, even one that a person wrote."""
    events = settings.get("hooks") if isinstance(settings, dict) else None
    for event, groups in events.items() if isinstance(events, dict) else ():
        for number, group in enumerate(groups if isinstance(groups, list) else ()):
            hooks = group.get("hooks") if isinstance(group, dict) else None
            for position, hook in enumerate(hooks if isinstance(hooks, list) else ()):
                command = str(hook.get("command")) if isinstance(hook, dict) else ""
                if re.search(rf"""(?:^|[\s/'"])coldboot['"]? +hook +{client}\s*$""", command):
                    yield event, number, position
