"""`[[guard]]` and `[guards]` in the config: checking them, compiling them for the hooks, and adding a rule."""

import json
import math
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from coldboot.base import config, disk, locks, patterns, text
from coldboot.base.errors import BadInput, Refused
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.clients.events import Action, ActionKind, ToolCall
from coldboot.guards.decision import decide
from coldboot.guards.messages import locate
from coldboot.guards.rules import BUILT_IN, Judge, PathPattern, Rule, Rules, read_cache
from coldboot.guards.shell import Budget, TooComplex
from coldboot.guards.shell.bash import MARK, SimpleCommand, parse
from coldboot.store.location import state_of

MAX_RULES = 1000
MAX_PATTERN = 200
MAX_REGEX = 1000
MAX_TEXT = 4000
SUBJECTS = ("command", "path", "tool")  # a rule has at most one of these
MAX_STARS = 6  # in one pattern: matching takes time to the power of their number
Table = dict[str, Any]


def listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _is_patterns(value: Any) -> bool:
    items = [value] if isinstance(value, str) else value
    return config.is_names(items) and all(len(each) <= MAX_PATTERN for each in items)


def _is_line(value: Any) -> bool:
    return isinstance(value, str) and _is_patterns(value)


def _is_regex(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_REGEX


def _text(example: str) -> config.Setting:
    name = f"text of up to {MAX_TEXT:,} characters"
    return config.Setting(name, example, lambda value: isinstance(value, str) and 0 < len(value.strip()) <= MAX_TEXT)


_SHORT = f"of up to {MAX_PATTERN} characters"
_RULE_KEYS = {
    "command": config.Setting(f"a command {_SHORT}, or a list of them", '"grep -r"', _is_patterns),
    "path": config.Setting(f"a pattern {_SHORT}, or a list of them", '"migrations/**"', _is_patterns),
    "tool": config.Setting(f"a tool's name {_SHORT}, or a list of them", '"WebFetch"', _is_patterns),
    "content": config.Setting(f"a regular expression of up to {MAX_REGEX:,} characters", "'\\bprint\\('", _is_regex),
    "script": config.Setting("the path of a file", '"tools/judge.py"', _is_line),
    "say": _text('"Use rg: it skips ignored files."'),
    "read_first": config.Setting("the path of a file", '"docs/migrations.md"', _is_line),
    "name": config.Setting(f"a name {_SHORT}", '"no-force-push"', _is_line),
    "reason": _text('"It once took ten minutes."'),
    "example": _text('"grep -rn TODO ."'),
    "commit": config.SWITCH,
}
_OPTION_KEYS = {
    "wrappers": config.Setting("a list of commands", '["dotenv run"]', _is_patterns),
    "allow_secrets": config.Setting("a list of patterns", '[".env"]', _is_patterns),
    "block_prompts": config.SWITCH,
    "redact_output": config.SWITCH,
}
_SWITCHES = {"block_prompts": ActionKind.PROMPT, "redact_output": ActionKind.OUTPUT}


@dataclass
class RuleConfig:
    """The guards as they are written: the sound parts of the config, and the first fault in the rest."""

    tables: dict[str, Table] = field(default_factory=dict)  # by the rule's name
    options: Table = field(default_factory=dict)
    fault: BadInput | None = None
    own: list[str] = field(default_factory=list)  # the files that are for people

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except BadInput as fault:
            self.fault = self.fault or fault

    @property
    def problem(self) -> str | None:
        return f"{self.fault} {self.fault.hint}" if self.fault else None


def read_config(project: Path) -> RuleConfig:
    """One bad rule does not take the others with it."""
    written = RuleConfig(own=config.for_people(project))
    tables: Table = {}
    with written.noting_faults():
        tables = config.unchecked(project)
        config.check_encoding(project)
        config.checked(tables)
    with written.noting_faults():
        options = tables.get("guards", {})
        config.check_table("guards", options, _OPTION_KEYS)
        compile_rules(project, RuleConfig(options=options))
        written.options = options
    with written.noting_faults():
        for table in _rule_tables(tables.get("guard", [])):
            with written.noting_faults():
                written.tables[check_rule(project, table, written)] = table
    return written


def _rule_tables(found: Any) -> Iterator[Table]:
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise BadInput(f"In {config.NAME}, guard is not a list of tables.", hint="Start each rule with [[guard]].")
    yield from found[:MAX_RULES]
    if len(found) > MAX_RULES:
        raise BadInput(f"{config.NAME} has over {MAX_RULES:,} guards.", hint="One guard can have a list of patterns.")


def check_rule(project: Path, table: Table, others: RuleConfig) -> str:
    """Check one rule, and return its name. No script is run."""
    config.check_table("guard", table, _RULE_KEYS)
    given = [key for key in (*SUBJECTS, "content", "script") if listed(table.get(key))]
    if not given:
        raise BadInput(
            "A guard has neither a command nor a path, tool, content or script.", hint="Give each guard one of them."
        )
    first = listed(table["content" if "content" in given else "script" if "script" in given else given[0]])[0]
    if len(given) > 1 and given != ["path", "content"] and (given[1:] != ["script"] or given[0] == "content"):
        raise BadInput(
            f"A guard has both a {given[0]} and a {given[1]}, {listed(table[given[0]])[0]!r}.",
            hint="Give it one command, path or tool. A script can go with any of those, and content with a path.",
        )
    name = _name(table, first[:MAX_PATTERN], {*BUILT_IN, *others.tables})
    for key in ("read_first", "script"):
        if key in table:
            locate(project, table[key], key)
    try:
        re.compile(table.get("content", ""))
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"The guard {name!r} has a wrong pattern: {error}.", hint="Give a regular expression.") from None
    rules = compile_rules(project, RuleConfig({name: table}, others.options))
    if (example := table.get("example")) and "script" not in table:
        _prove(rules, example)
    return name


def _prove(rules: Rules, example: str) -> None:
    (rule,) = rules.rules
    if rule.content:
        try:
            is_met = bool(patterns.matching_lines(rule.content, example, Judge.seconds_for_patterns)[0])
        except TimeoutError:
            message = f"The pattern of the guard {rule.name!r} takes too long on its own example."
            raise BadInput(message, hint="Simplify it: a repeat inside a repeat can take for ever.") from None
    else:
        is_met = any(hit.rule == rule.name for each in readings(rules, example) for hit in decide(rules, each).hits)
    if not is_met:
        hint = "A command needs the guard's program and each of its words. A path starts from the root."
        raise BadInput(
            f"The example {one_line(example)!r} does not trigger the guard {rule.name!r}.",
            hint="Give text that the pattern matches." if rule.content else "Name the tool." if rule.tools else hint,
        )


def readings(rules: Rules, example: str) -> Iterator[Action]:
    """What an example may stand for: a command, or a path if the rule has paths, or a tool and its arguments."""
    (rule,), project = rules.rules, rules.project
    if rule.paths:
        yield Action(ActionKind.WRITE, project, paths=(example,), call=ToolCall("", {"file_path": example}))
    if rule.tools and (parts := re.fullmatch(r"\s*([\w.:-]+)\s*(.*)", example, re.DOTALL)):
        arguments: object = {"input": parts[2]}
        with suppress(ValueError, RecursionError):
            arguments = json.loads(parts[2])
        yield Action(ActionKind.OTHER, project, parts[2], call=ToolCall(parts[1], arguments))
    yield Action(ActionKind.SHELL, project, example, call=ToolCall("", {"command": example}))


def _name(table: Table, pattern: str, taken: set[str]) -> str:
    if table.get("name") in taken:
        raise BadInput(f"There is already a guard named {table['name']!r}.", hint="Give this one another name.")
    names = (pattern if number == 1 else f"{pattern} ({number})" for number in count(1))
    return str(table.get("name") or next(name for name in names if name not in taken))


def compile_rules(project: Path, written: RuleConfig) -> Rules:
    rules = [
        Rule(
            name=name,
            say=_advice(table),
            doc=table.get("read_first"),
            commands=list(map(_words, listed(table.get("command")))),
            paths=_patterns(listed(table.get("path"))),
            commit=table.get("commit", True),
            tools=_tools(listed(table.get("tool"))),
            content=table.get("content"),
            script=table.get("script"),
        )
        for name, table in written.tables.items()
    ]
    wrappers = list(map(_words, listed(written.options.get("wrappers"))))
    allowed = _patterns(listed(written.options.get("allow_secrets")))
    unsearched = [kind for switch, kind in _SWITCHES.items() if not written.options.get(switch, True)]
    return Rules(
        ospath.slashed(project),
        ospath.slashed(state_of(project)),
        rules,
        wrappers,
        allowed,
        written.problem,
        unsearched,
        written.own,
    )


def _tools(names: list[str]) -> list[str]:
    if odd := next((each for each in names if len(each.split()) > 1 or each.count("*") > MAX_STARS), None):
        raise BadInput(f"{odd!r} is not the name of a tool.", hint="Give it as the client does, as in mcp__github__*.")
    return names


def _advice(table: Table) -> str:
    labels = {"say": "", "reason": "Reason: "}
    return " ".join(label + table[key].strip() for key, label in labels.items() if key in table)


def rules_without_store(project: Path) -> Rules:
    """For when the store cannot be opened. With a broken config, the cache stands in for the journal."""
    project = project.resolve()
    rules = compile_rules(project, read_config(project))
    if rules.problem and (last := read_cache(rules.project, rules.state)[1]):
        return last._replace(problem=rules.problem)
    return rules


def _words(pattern: str) -> list[str]:
    problems: list[str] = []
    try:
        block = parse(pattern, Budget(), problems)
    except TooComplex:
        block = []
    match block:
        case [SimpleCommand(words=[_, *_] as words, outputs=[], assignments=[])] if not problems:
            if MARK not in "".join(words) and not words[0].startswith("-"):
                return list(words)
    raise BadInput(
        f"{pattern!r} is not one plain command.",
        hint='Give a program and the words to look for, as in "git push --force": no pipe, redirection or variable.',
    )


def _patterns(lines: Iterable[str]) -> list[PathPattern]:
    found = list(map(_pattern, lines))
    if found and not any(is_included for _, _, is_included in found):
        raise BadInput("A list of paths has only exceptions.", hint="Put a pattern before those that start with !.")
    return found


def _pattern(pattern: str) -> PathPattern:
    from pathspec import GitIgnoreSpec

    line = re.sub(r"^(!?)\./", r"\1/", pattern.strip())
    is_usable = not (line.startswith("~/") or ".." in line.split("/") or re.search(r"\\[\w.]", line))
    try:
        (found,) = GitIgnoreSpec.from_lines([line]).patterns
        regex = getattr(found, "regex", None)
    except (ValueError, re.error):
        regex = None
    if not is_usable or regex is None or len(re.findall(r"\*+", line)) > MAX_STARS:
        raise BadInput(
            f"{pattern!r} is not a pattern for files of this project.",
            hint=f"Write it as in a .gitignore at the root, with forward slashes and at most {MAX_STARS} stars.",
        )
    literals = [""] if "[" in line or "\\" in line else re.split(r"[*?/]", line.removeprefix("!"))
    return max(literals, key=len), regex.pattern, bool(found.include)


@contextmanager
def editing_config(project: Path) -> Iterator[None]:
    """Keep other editors out for the block."""
    try:
        (project / config.FOLDER).mkdir(exist_ok=True)
        with locks.locked(project / config.FOLDER, seconds=math.inf):
            yield
    except OSError as error:
        raise Refused(f"{config.NAME} cannot be written: {error.strerror}.", hint="Fix that, and try again.") from None


def with_tables(project: Path, tables: Table, is_read_back: Callable[[Table], bool]) -> bytes | None:
    """The config with these at its end, and every byte of it as it is. None if that would not read back."""
    import tomlkit

    saved = config.read_bytes(project, config.FILE) if config.is_present(project, config.FILE) else b""
    content = saved + text.next_paragraph(saved, tomlkit.dumps(tables), config.NAME)
    with suppress(ValueError):
        if is_read_back(tomllib.loads(text.decode(content, config.NAME))):
            return content
    return None


def with_rule(project: Path, table: Table) -> bytes:
    if content := with_tables(project, {"guard": [table]}, lambda read: read["guard"][-1] == table):
        return content
    raise BadInput(
        f"A [[guard]] cannot be added to {config.NAME} as it is written.",
        hint="Write its guards as [[guard]] tables in place of `guard = […]`, and use no control characters.",
    )


def write_config(project: Path, content: bytes) -> None:
    disk.replace(config.locate(project, config.FILE), content)
