"""Where the record is, and the files in which the hooks of tool calls leave steps until a turn's hook takes them in.

Every tool call imports this, so it stays light.
"""

import json
import os
from contextlib import suppress
from functools import partial

from coldboot.base.system import fs
from coldboot.clients.steps import Outcome, Step, StepKind
from coldboot.store.place import local_folder

_NEW, _TAKEN = ".steps", ".taken"


def folder_of(state: str) -> str:
    return f"{local_folder(state)}/conversations"


def append(state: str, run: str, steps: list[Step]) -> None:
    """One write, which outlives a killed client. It is not synced, since the client's transcript has the same."""
    lines = "".join(f"\n{json.dumps(list(step))}" for step in steps)  # a torn line spoils no other
    with open(f"{folder_of(state)}/{run}{_NEW}", "ab", buffering=0, opener=partial(fs.open, mode=0o666)) as file:
        file.write(lines.encode())


def waiting(state: str) -> set[str]:
    """The runs that have steps here."""
    return {name.partition(".")[0] for name in os.listdir(folder_of(state)) if name.endswith((_NEW, _TAKEN))}


def take(state: str, run: str) -> list[Step]:
    """Set a run's steps aside, and return them. They come again until `discard` is called."""
    stem, found = f"{folder_of(state)}/{run}", []
    with suppress(FileNotFoundError):
        if not os.path.exists(stem + _TAKEN):
            fs.replace(stem + _NEW, stem + _TAKEN)
        with open(stem + _TAKEN, "rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):
                    kind, at, text, paths, outcome, *rest = json.loads(line)
                    found.append(Step(StepKind(kind), at, text, tuple(paths), Outcome(outcome), *rest))
    return found


def discard(state: str, run: str) -> bool:
    """Returns whether there was anything to discard."""
    with suppress(FileNotFoundError):
        os.unlink(f"{folder_of(state)}/{run}{_TAKEN}")
        return True
    return False
