"""`Reader`: what turns the records of one client's transcript into steps."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import Any, ClassVar

from coldboot.base.system import ospath
from coldboot.clients.client import Client, texts
from coldboot.clients.events import Json
from coldboot.clients.steps import Ending, Step, StepKind

Item = Step | Ending

_MOST_OPEN_CALLS = 200
_OPENING_TAG = re.compile(r"\s*<([a-zA-Z]+(?:[-_ ][a-zA-Z]+)+?)(?: [^<>\n]*=[^<>\n]*)?>")
_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"


class Reader:
    """Reads one transcript, a record at a time. A subclass writes the methods that raise here.

    Its attributes are JSON, so that a later process can go on from `vars(reader)`. Only `words` may hold what anyone
    said, and that without secrets: it is emptied when a turn is forgotten.
    """

    client: ClassVar[Client]
    files_by_day: ClassVar[bool] = False  # and not by project, so only its content says which one a transcript is of

    def __init__(self, path: str) -> None:
        self.conversation = ""  # the client's id for it
        self.agent = ""  # the sub-agent whose records these are, if any
        self.folder = ""  # where the conversation began
        self.cwd = ""
        self.branch = ""
        self.at = 0.0  # the latest time so far, so that steps keep their order
        self.record = ""  # what tells the last record from every other, and is the same in a fork's copy of it
        self.calls: dict[str, str] = {}  # by id, the tools whose results say more than how they ended
        self.words: Json = {}

    @classmethod
    def recognises(cls, record: Json) -> bool:
        """Whether only this client writes such a record."""
        raise NotImplementedError

    @classmethod
    def candidates(cls, roots: Sequence[Path]) -> Iterator[Path]:
        """The transcripts on this machine that may be of conversations in or below these folders."""
        raise NotImplementedError

    @classmethod
    def typed(cls, prompt: str) -> str:
        """What a person typed of a prompt, which may be nothing."""
        raise NotImplementedError

    def read(self, record: Json) -> Iterator[Item]:
        """What a record adds, as yet with its secrets. A record of an unexpected shape may raise anything."""
        raise NotImplementedError

    def flush(self) -> Iterator[Item]:
        """What was held back until the next record, when there is none."""
        yield from ()

    # For subclasses

    def _note_time(self, stamp: object) -> None:
        try:
            moment = datetime.fromisoformat(str(stamp))
        except ValueError:
            return
        self.at = max(self.at, (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())

    def _note_folder(self, cwd: object) -> None:
        if cwd and isinstance(cwd, str):
            self.cwd, self.folder = cwd, self.folder or cwd

    def _expect(self, call: str, tool: str) -> None:
        self.calls[call] = tool
        if len(self.calls) > _MOST_OPEN_CALLS:
            del self.calls[next(iter(self.calls))]

    def _said(self, kind: StepKind, text: str) -> list[Step]:
        """A sub-agent's prompts come from its parent, which is also where its report is read."""
        return [self._placed(Step(kind, self.at, text))] if text.strip() and not self.agent else []

    def _called(self, tool: str, given: Any, call: str) -> list[Step]:
        found = self.client.steps(tool, given, self.cwd, self.at)
        return [self._placed(step._replace(call=call)) for step in found if step.is_call or not self.agent]

    def _called_outside(self, tool: str, given: object, call: str) -> list[Step]:
        if self.client.is_own_tool(tool):
            return []
        arguments = "\n".join(f"{field}: {text}" for field, text in texts(given))
        return [self._placed(Step(StepKind.TOOL, self.at, f"{tool}\n{arguments}", call=call))]

    def _placed(self, step: Step) -> Step:
        key = key_of(self.client.name, self.record, step.kind, step.call, step.text, *step.paths)
        return step._replace(agent=self.agent, key=key)


def key_of(*parts: str) -> int:
    digest = blake2b("\0".join(parts).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def home(usual: str, variable: str) -> Path:
    """A client's own folder, unless the variable names another."""
    return Path(os.environ.get(variable) or ospath.expanduser(usual))


def text_in(content: Any) -> str:
    """The text of a message whose content is text, or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return content if isinstance(content, str) else ""


def between(text: str, tag: str) -> str:
    """What the first element of that name holds."""
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()


def without_wrappers(text: str) -> str:
    """A prompt without the elements that a client or a front end has put around it.

    Each makes up its own, so they are known by their form: a name of several words, which no HTML element has.
    """
    start, stop = 0, len(text := text.rstrip())
    while (tag := _OPENING_TAG.match(text, start)) and (end := text.find(f"</{tag[1]}>", tag.end())) >= 0:
        start = end + len(tag[1]) + 3
    while text.endswith(_REMINDER_END, start, stop) and (opening := text.rfind(_REMINDER, start, stop)) >= 0:
        stop = opening
        while stop > start and text[stop - 1].isspace():
            stop -= 1
    return text[start:stop].strip()
