"""`ws.guards`: the project's rules, for hooks and for Python agents alike."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from coldboot.base.errors import BadInput, Error, NotFound, Refused
from coldboot.base.secrets import redact
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.clients.events import Action, ActionKind, ToolCall
from coldboot.guards import definitions
from coldboot.guards.definitions import RuleConfig, Table, listed, read_config, readings
from coldboot.guards.messages import read_doc
from coldboot.guards.review import COUNTS, SHOWN, Review, Verdict, grant_override
from coldboot.guards.rules import BUILT_IN, PEOPLE, SETTINGS, Rules, cached_rules, config_stamp, write_cache
from coldboot.store.kinds import Facts, Kind
from coldboot.store.location import state_of
from coldboot.store.model import Record, Space, check_key
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, retried

RULES = Space("guard.rules", history=True)  # by worktree: the rules as they were last seen
_WHAT_IT_DOES = (*definitions.SUBJECTS, "content", "script", "read_first")
_Path = str | os.PathLike[str]


class RuleChangeFacts(Facts):
    added: Sequence[str]
    changed: Sequence[str]
    removed: Sequence[str]


RULES_CHANGED = Kind(
    "guard.rules", RuleChangeFacts, "The guards in the config changed.", work="looking", noun="change to the guards"
)
RESET = Kind("guard.reset", Facts, "An agent's context was compacted, so docs will be shown again.", work="looking")


@dataclass(frozen=True)
class Guard:
    """A rule as it is written, and how often it has fired."""

    name: str
    command: list[str]
    path: list[str]
    say: str | None
    read_first: str | None
    reason: str | None
    example: str | None
    built_in: bool
    fired: int
    overridden: int
    last_fired: datetime | None  # or was last overridden
    tool: Sequence[str] = ()
    content: str | None = None
    script: str | None = None


@dataclass(frozen=True)
class Override:
    rule: str
    reason: str
    for_run: bool
    seq: int


class Guards:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._own_name = f"process-{os.urandom(6).hex()}"

    def check(
        self,
        command: str | None = None,
        *,
        path: _Path | None = None,
        text: str = "",
        cwd: _Path = ".",
        tool: str | None = None,
        arguments: object = None,
    ) -> Verdict:
        """Ask before running a command, writing `text` to a path, passing `text` on or calling a `tool`.

        A refusal is journaled. `cwd` and `path` start from the project's root. It is the caller who obeys the verdict.
        """
        return self.review_all([self._action(command, path, text, cwd, tool, arguments)])

    def test(
        self,
        command: str | None = None,
        *,
        path: _Path | None = None,
        text: str = "",
        cwd: _Path = ".",
        tool: str | None = None,
        arguments: object = None,
    ) -> Verdict:
        """What `check` would tell a new run. Nothing fires, and no override is used."""
        return Review(self._session, self.rules(), [self._action(command, path, text, cwd, tool, arguments)]).foresee()

    def list(self) -> list[Guard]:
        """The project's rules in force, then the built-in ones."""
        own = [self._guard(name, table) for name, table in self._in_force().tables.items()]
        return own + [self._guard(name, {"say": say}) for name, say in BUILT_IN.items()]

    def add(
        self,
        *,
        reason: str,
        example: str,
        command: str | Sequence[str] = (),
        path: str | Sequence[str] = (),
        tool: str | Sequence[str] = (),
        content: str | None = None,
        script: _Path | None = None,
        say: str | None = None,
        read_first: str | None = None,
        name: str | None = None,
    ) -> Guard:
        """Add a rule to the end of the config, if `example` triggers it.

        To add a `script` is to trust it on this machine. So from an agent, that rule is only proposed.
        """
        project = self._session.project
        if isinstance(script, str | os.PathLike) and script:
            script = ospath.relpath(project / script, project)
        given = {"name": name, "command": _compact(command), "path": _compact(path), "tool": _compact(tool)}
        given |= {"content": content, "script": script, "say": say, "read_first": read_first}
        table: Table = {key: value for key, value in given.items() if value is not None}
        table |= {"reason": reason, "example": example}
        with definitions.editing_config(project):
            written = read_config(project)
            if written.fault:
                raise written.fault
            name = definitions.check_rule(project, table, written)
            self._refuse_if_unfit(table, written)
            edited = definitions.with_rule(project, table)
            if script and self._session.agent():
                from coldboot.guards import proposed

                raise proposed.instead_of_editing(self._session, edited, reason)
            if script:
                self._trust(name, table)
            _record_rules(self._session, written)  # so that an earlier edit is not put down to this one
            definitions.write_config(project, edited)
            self.rules()
        return self._guard(name, table)

    def trust(self, name: str) -> Guard:
        """Let a rule's script run on this machine, as it is now. It has to refuse the rule's example."""
        self._session.require("guards.trust")
        if "script" not in (table := self._in_force().tables.get(name, {})):
            raise NotFound(f"There is no guard {name!r} with a script.", hint="`coldboot guard list` shows the guards.")
        self._trust(name, table)
        return self._guard(name, table)

    def _trust(self, name: str, table: Table) -> None:
        from coldboot.guards import scripts

        rules = definitions.compile_rules(self._session.project, RuleConfig({name: table}))
        mark, example = scripts.mark_of(rules, rule := rules.rules[0]), table.get("example")
        tries = (scripts.verdict(rules, rule, each, each.call) for each in readings(rules, example or "") if each.call)
        if example and all(each is None for each in tries):
            raise BadInput(
                f"The example {one_line(example)!r} does not trigger the guard {name!r}.",
                hint=f"{rule.script} gets the call as JSON on its input, and refuses with status {scripts.REFUSES}.",
            )
        try:
            scripts.trust(mark)
        except OSError as error:
            raise Refused(f"{mark} cannot be written: {error.strerror}.", hint="Fix that, and try again.") from None

    def override(self, rule: str, *, reason: str, for_run: bool = False) -> Override:
        """Let the next action past one rule or, with `for_run`, all of one run's. Unused, it lapses in an hour."""
        if not isinstance(reason, str) or not 0 < len(reason.strip()) <= definitions.MAX_TEXT:
            raise BadInput("An override needs a reason.", hint="Say in a sentence why the rule does not fit this case.")
        if rule == PEOPLE:
            raise Refused(f"The guard {PEOPLE!r} cannot be overridden.", hint="Ask the user to do it themselves.")
        if rule == SETTINGS:
            self._session.require("guards.override")
        if rule not in [each.name for each in self.list()]:
            raise NotFound(f"There is no guard {rule!r}.", hint="`coldboot guard list` shows their names.")
        reason = redact(reason.strip()).text
        return Override(rule, reason, for_run, grant_override(self._session, rule, reason, for_run=for_run))

    def compacted(self, *, agent: str = "") -> None:
        """Say that the agent, or this sub-agent of it, has lost its context, so that each doc is shown again."""
        if not self._session.store.versions(SHOWN, f"{self._reader(agent)}/"):
            return
        with self._session.begin() as transaction:
            for key in transaction.keys(SHOWN, f"{self._reader(agent)}/"):
                transaction.delete(SHOWN, key, mode=Mode.BLIND)
            transaction.commit(RESET, "the context was compacted, so docs will be shown again")

    def problem(self) -> str | None:
        """What is wrong with the config, or with a doc or a script that it names. Nothing is written or run."""
        written = read_config(self._session.project)
        with written.noting_faults():
            for name in {table["read_first"] for table in written.tables.values() if "read_first" in table}:
                read_doc(self._session.project, name)
        scripted = {name: table for name, table in written.tables.items() if "script" in table}
        if written.problem or not scripted:
            return written.problem
        from coldboot.guards import scripts

        rules = definitions.compile_rules(self._session.project, RuleConfig(scripted))
        return " ".join(filter(None, (scripts.why_not_run(rules, rule) for rule in rules.rules))) or None

    # For the hooks

    def rules(self) -> Rules:
        """The rules in force. Any change to them is journaled first, and only then cached for the hooks."""
        project = self._session.project
        cached = cached_rules(ospath.slashed(project), ospath.slashed(state_of(project)))
        if cached and not cached.problem:  # a fault can lie outside the config, in a link
            return cached
        stamp = config_stamp(ospath.slashed(project))
        written = self._in_force()
        rules = definitions.compile_rules(project, written)
        with suppress(Error):  # the next call tries again
            _record_rules(self._session, written)
            if stamp == config_stamp(ospath.slashed(project)):
                write_cache(rules, stamp)
        return rules

    def review_all(self, actions: Sequence[Action], *, agent: str = "") -> Verdict:
        """Judge actions that stand or fall together. `agent` is the sub-agent that asks, if any."""
        return Review(self._session, self.rules(), actions).record(self._reader(agent))

    def _in_force(self) -> RuleConfig:
        """With a broken config, the last good rules, and any new ones that are sound."""
        now = read_config(self._session.project)
        if now.fault is None:
            return now
        last = _recorded(self._session.store.record(RULES, self._session.store.home_branch))
        return RuleConfig(now.tables | last.tables, last.options or now.options, now.fault, now.own)

    def _reader(self, agent: str = "") -> str:
        """Whoever is shown a doc. A sub-agent has a context of its own."""
        name = self._session.runs.current or self._own_name
        return f"{name}:{agent}" if agent else name

    def _guard(self, name: str, table: Table) -> Guard:
        store = self._session.store
        counts = store.record(COUNTS, name)
        return Guard(
            name=name,
            command=listed(table.get("command")),
            path=listed(table.get("path")),
            say=table.get("say"),
            read_first=table.get("read_first"),
            reason=table.get("reason"),
            example=table.get("example"),
            built_in=name in BUILT_IN,
            fired=counts.value["fired"] if counts else 0,
            overridden=counts.value["overridden"] if counts else 0,
            last_fired=store.entry(counts.seq).at if counts else None,
            tool=listed(table.get("tool")),
            content=table.get("content"),
            script=table.get("script"),
        )

    def _action(
        self, command: str | None, path: _Path | None, text: str, cwd: _Path, tool: str | None, given: object
    ) -> Action:
        is_typed = isinstance(command, str | None) and isinstance(text, str) and isinstance(cwd, str | os.PathLike)
        if not is_typed or not isinstance(path, str | os.PathLike | None) or (command is not None and (path or text)):
            raise BadInput("That is not one action.", hint="Give a command as text, or a path with its text, or text.")
        folder, name = (
            ospath.slashed(self._session.project / cwd),
            "" if tool is None else check_key("tool's name", tool),
        )
        if command is not None:
            return Action(ActionKind.SHELL, folder, command, call=ToolCall(name, given or {"command": command}))
        if path is None:
            return Action(ActionKind.TEXT, folder, text, call=ToolCall(name, given or {}) if name else None)
        call = ToolCall(name, given or {"file_path": os.fspath(path), "content": text})
        return Action(ActionKind.WRITE, folder, text, (os.fspath(path),), call=call)

    def _refuse_if_unfit(self, table: Table, written: RuleConfig) -> None:
        if kinds := redact("\n".join(map(str, table.values()))).kinds:
            raise BadInput(
                f"The guard holds a secret ({', '.join(kinds)}).", hint="git tracks the config: leave it out."
            )
        if "read_first" in table:
            read_doc(self._session.project, table["read_first"])
        for name, other in written.tables.items():
            if all(listed(other.get(key)) == listed(table.get(key)) for key in _WHAT_IT_DOES):
                raise Refused(f"The guard {name!r} already does that.", hint="`coldboot guard list` shows the guards.")
        if len(written.tables) >= definitions.MAX_RULES:
            raise Refused(f"There are {definitions.MAX_RULES:,} guards already.", hint="Remove those that never fire.")


def _compact(patterns: str | Sequence[str]) -> object:
    if not isinstance(patterns, list | tuple):
        return patterns
    return patterns[0] if len(patterns) == 1 else list(patterns) or None


def _record_rules(session: Session, now: RuleConfig) -> None:
    """Journal how these differ from the last on record, if they do."""
    key = session.store.home_branch
    value = {"rules": [list(each) for each in now.tables.items()], "options": now.options, "problem": now.problem}

    def is_known(record: Record | None) -> bool:
        return record.value == value if record else not any(value.values())

    def attempt() -> None:
        with session.begin() as transaction:
            if not is_known(record := transaction.get(RULES, key)):
                transaction.put(RULES, key, value)
                transaction.commit(RULES_CHANGED, *_describe_change(_recorded(record), now))

    if not is_known(session.store.record(RULES, key)):
        retried(attempt)


def _recorded(record: Record | None) -> RuleConfig:
    return RuleConfig(dict(record.value["rules"]), record.value["options"]) if record and record.value else RuleConfig()


def _describe_change(before: RuleConfig, now: RuleConfig) -> tuple[str, RuleChangeFacts]:
    facts = RuleChangeFacts(
        added=[name for name in now.tables if name not in before.tables],
        changed=[name for name, table in now.tables.items() if before.tables.get(name, table) != table],
        removed=[name for name in before.tables if name not in now.tables],
    )
    clauses = [f"{verb} {one_line(', '.join(map(repr, names)))}" for verb, names in vars(facts).items() if names]
    if before.options != now.options:
        clauses.append("changed [guards]")
    if now.fault:
        clauses.append("the config is broken")
    if not clauses:
        return "the guards are as before, and the config is sound", facts
    return f"the guards changed: {'; '.join(clauses)}", facts
