"""What a guard tells the agent, including the docs that it has to read first.

The agent may remember nothing, so each message stands by itself and says what to do next.
"""

import shlex
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from coldboot.base import config, text
from coldboot.base.errors import BadInput
from coldboot.base.secrets import redact
from coldboot.guards.rules import PEOPLE, SETTINGS, RuleMatch, Rules

_MOST_LINES = 10
MAX_SHOWN_BYTES = 24_000  # of a doc: every client passes on a refusal of 30,000 whole


def refusal_without_store(rules: Rules, hits: Sequence[RuleMatch]) -> str:
    """Why an action is refused, for an agent that has been shown no doc yet."""
    if refusing := [hit for hit in hits if not hit.doc]:
        return refused(refusing)
    texts = {}
    for name in {hit.doc for hit in hits if hit.doc}:
        try:
            texts[name] = read_doc(Path(rules.project), name).text
        except BadInput as error:
            texts[name] = str(error)
    return read_first(hits, texts)


def refused(hits: Sequence[RuleMatch]) -> str:
    lines = [f"Refused by the coldboot guard {hit.rule!r}: {_said(hit)}" for hit in hits[:_MOST_LINES]]
    if len(hits) > _MOST_LINES:
        lines.append(f"And {len(hits) - _MOST_LINES:,} more.")
    if {PEOPLE, SETTINGS}.isdisjoint(names := list(dict.fromkeys(hit.rule for hit in hits))):
        commands = " && ".join(map(_override, names[:_MOST_LINES]))
        lines.append(f"If this case is a true exception, record why and try again: {commands}")
    return "\n".join(lines)


def _override(rule: str) -> str:
    words = ["--reason", "WHY", "--", rule] if rule.startswith("-") else [rule, "--reason", "WHY"]
    return shlex.join(["coldboot", "guard", "override", *words])


def read_first(hits: Sequence[RuleMatch], texts: Mapping[str, str]) -> str:
    lines = [f"Not done yet: {_said(hit)}" for hit in hits]
    lines.append("Read what follows, then try again in line with it: this guard will let you through.")
    return "\n".join(lines + [f"\n--- {name} ---\n{doc}\n--- end of {name} ---" for name, doc in texts.items()])


def broken_config(problem: str) -> str:
    return f"The last good rules apply until the config is mended. {problem}"


def _said(hit: RuleMatch) -> str:
    return text.inert(redact(f"{hit.what} {hit.say}".strip()).text)


# Docs. The config is tracked, so they come from the project alone.


class Doc(NamedTuple):
    text: str
    sha256: str


def locate(project: Path, name: str, key: str = "read_first") -> Path:
    try:
        if not name.startswith(("/", "~")):
            return config.locate(project, f"../{name}")
    except BadInput:
        pass
    raise BadInput(
        f"{key} names {name}, which is not one of the project's own files.",
        hint="Keep a copy in the project, and give its path from the project's root.",
    )


def read_doc(project: Path, name: str) -> Doc:
    path = locate(project, name)
    try:
        if not path.is_file():
            raise BadInput(f"A guard's doc, {name}, is missing.", hint="Write it, or give its path from the root.")
        with path.open("rb") as file:
            content = file.read(config.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{name} cannot be read: {error.strerror}.", hint="Check its permissions.") from None
    if len(content) > config.MAX_FILE_BYTES:
        raise BadInput(f"{name} is over {config.MAX_FILE_BYTES >> 20} MiB.", hint="Point the guard to a shorter doc.")
    whole = text.decode_to_show(content, name)
    return Doc(_shown(name, text.inert(redact(whole).text).strip()), sha256(whole.encode()).hexdigest())


def _shown(name: str, whole: str) -> str:
    if len(whole.encode()) <= MAX_SHOWN_BYTES:
        return whole
    start = whole.encode()[:MAX_SHOWN_BYTES].decode(errors="ignore")
    start = start.rpartition("\n")[0] or start
    line = start.count("\n") + 1
    return f"{start}\n[Cut after about line {line:,}. Read the rest in {name}.]"
