"""OpenCode keeps its conversations in its own database, which is not read. Its plug-in tells of each as it goes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from coldboot.clients.events import Json
from coldboot.clients.opencode import CLIENT
from coldboot.clients.transcripts.reader import Reader, without_wrappers


class OpenCodeReader(Reader):
    client = CLIENT

    @classmethod
    def recognises(cls, record: Json) -> bool:
        return False

    @classmethod
    def candidates(cls, roots: Sequence[Path]) -> Iterator[Path]:
        return iter(())

    @classmethod
    def typed(cls, prompt: str) -> str:
        return without_wrappers(prompt)


READER = OpenCodeReader
