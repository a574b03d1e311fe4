"""Compiled rules, what they say of an action, and the file from which a hook reads them without parsing TOML."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from zlib import crc32

from coldboot.base.light_typing import NamedTuple
from coldboot.base.system import fs, ospath

PEOPLE, SETTINGS, SECRETS, REDACTION, LIMITS = "people", "settings", "secrets", "redaction", "limits"
BUILT_IN = {  # the rules that every project has
    PEOPLE: "Commands that are for people, and writes to .coldboot/state",
    SETTINGS: "Edits to the config, the soul, the voice, the constraints and hook settings",
    SECRETS: "Secrets in prompts, commands, writes, output and commits",
    REDACTION: "A redaction mark written over the value that it hid",
    LIMITS: "Commands too long or too deeply nested to judge",
}
_CACHE_VERSION = 3
_MOST_BYTES = 2 << 20  # more than a config may have

PathPattern = tuple[str, str, bool]  # text that each match holds, the regex, and False if it is an exception
judged_project: ContextVar[str] = ContextVar("project", default="")  # whose file system says if case matters


class Rule(NamedTuple):
    """One `[[guard]]`, compiled."""

    name: str
    say: str
    doc: str | None  # relative to the project
    commands: list[list[str]]  # the words of each
    paths: list[PathPattern]
    commit: bool  # whether the pre-commit hook applies it
    tools: Sequence[str] = ()
    content: str | None = None  # a regular expression. The rule is then only about that text in its paths
    script: str | None = None  # relative to the project


class Rules(NamedTuple):
    """All that is needed to judge an action in one project."""

    project: str
    state: str
    rules: list[Rule]
    wrappers: list[list[str]]
    allowed_secrets: list[PathPattern]  # the paths to which secrets may be written
    problem: str | None  # why the config cannot be used, in which case these are the last good rules
    unsearched: Sequence[str] = ()  # the kinds of action in which secrets are not looked for
    for_people: Sequence[str] = ()  # the files that an agent can only propose changes to


class RuleMatch(NamedTuple):
    """A rule that an action has met."""

    rule: str
    what: str  # a sentence that says what was matched
    say: str
    doc: str | None = None


class Judge:
    """What is kept while one action is judged."""

    seconds_for_patterns = 1.0  # that are left

    def __init__(self) -> None:
        self.troubles: list[str] = []
        self.faults: list[str] = []


class Decision(NamedTuple):
    hits: list[RuleMatch]
    changes: bool = False  # whether the action may change anything
    writes: Sequence[str] = ()  # the paths in the project that it plainly writes, relative to it
    unread: str | None = None  # why part of a command could not be parsed
    troubles: Sequence[str] = ()  # for the user: the scripts and patterns that gave no verdict this time
    faults: Sequence[str] = ()  # and the scripts that cannot be asked at all

    @property
    def is_clear(self) -> bool:
        """If not, `Guards.review` has the last word."""
        return not self.hits and self.unread is None


def doc_stamp(project: str, doc: str) -> str:
    """A text that changes whenever the doc does, and sometimes when it does not."""
    try:
        status = fs.stat(ospath.join(project, doc))
    except OSError:
        return "missing"
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


# The cache, which is kept beside the store. The journal has the truth.


def config_stamp(project: str) -> str:
    """It is made from the content, since an edit can leave a file's size and time as they were."""
    try:
        with open(fs.open(f"{project}/.coldboot/config.toml", os.O_RDONLY | fs.NO_WAIT), "rb") as file:
            content = file.read(_MOST_BYTES) or b""
    except OSError as error:
        return f"error {error.errno}"
    return f"{len(content)}:{crc32(content)}"


def cached_rules(project: str, state: str) -> Rules | None:
    """None unless they were compiled from the config as it is now."""
    project = ospath.realpath(project)
    stamp, rules = read_cache(project, state)
    return rules if stamp == config_stamp(project) else None


def read_cache(project: str, state: str) -> tuple[str | None, Rules | None]:
    """The rules that were cached last, after the stamp of their config."""
    with suppress(OSError, ValueError, TypeError, RecursionError), open(_cache_file(project, state), "rb") as file:
        version, stamp, fields = json.loads(file.read())
        rules = Rules(*fields)
        if (version, rules.project) == (_CACHE_VERSION, project):
            return stamp, rules._replace(state=state, rules=[Rule(*rule) for rule in rules.rules])
    return None, None


def write_cache(rules: Rules, stamp: str) -> None:
    from coldboot.base import disk

    content = json.dumps([_CACHE_VERSION, stamp, rules]).encode()
    with suppress(OSError):  # that costs only time: the next hook compiles them again
        disk.replace(_cache_file(rules.project, rules.state), content, safety="cache")


def _cache_file(project: str, state: str) -> str:
    return f"{state}/rules-{crc32(os.fsencode(project)):08x}.json"  # worktrees share the folder
