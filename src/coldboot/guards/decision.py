"""Holding one action to the rules. Nothing is written."""

from collections.abc import Iterator, Mapping

from coldboot.base.secrets.model import MARK
from coldboot.base.system import ospath
from coldboot.clients.events import Action, ActionKind
from coldboot.guards.leaks import secret_hits
from coldboot.guards.rules import LIMITS, Decision, Judge, RuleMatch, Rules, doc_stamp, judged_project
from coldboot.guards.shell import TooComplex


def decide(rules: Rules, action: Action, seen: Mapping[str, str] = {}) -> Decision:
    """`seen` has the stamp of each doc that the agent has been shown. A rule is met if its doc still has that stamp."""
    decision = _decided_once(rules, action)
    first: dict[str, RuleMatch] = {}
    for hit in decision.hits:
        if hit.doc is None or seen.get(hit.doc) != doc_stamp(rules.project, hit.doc):
            first.setdefault(hit.rule, hit)
    return decision._replace(hits=list(first.values()))


def _decided_once(rules: Rules, action: Action) -> Decision:
    """A hook asks several times about one call, and neither a script nor a slow pattern may run each time."""
    if action.call is None or not any(rule.script or rule.content for rule in rules.rules):
        return _decided(rules, action)
    if (key := (action, ascii(rules))) not in action.call.decisions:
        action.call.decisions[key] = _decided(rules, action)
    decision: Decision = action.call.decisions[key]
    return decision


def _decided(rules: Rules, action: Action) -> Decision:
    judge = Judge()
    judged_project.set(rules.project)
    try:
        decision = _judge(rules, action, judge)
    except TooComplex as limit:
        decision = Decision(
            [RuleMatch(LIMITS, f"This is {limit}, so it cannot be judged.", "Split it up.")], changes=True
        )
    hits = [*decision.hits, *(_tool_hits(rules, action.call.name) if action.call else ())]
    if any(rule.script for rule in rules.rules):
        hits = list(_with_scripts(rules, action, hits, judge))
    return decision._replace(hits=hits, troubles=judge.troubles, faults=judge.faults)


def _judge(rules: Rules, action: Action, judge: Judge) -> Decision:
    match action.kind:
        case ActionKind.SHELL:
            from coldboot.guards.commands import judge_command

            return judge_command(rules, action, judge)
        case ActionKind.WRITE | ActionKind.COMMIT:
            return _judge_write(rules, action, judge)
        case ActionKind.OTHER if MARK in action.text:
            from coldboot.guards import redaction

            return Decision(list(redaction.of_other_tool(action, rules.project)))
        case ActionKind.OTHER:
            return Decision([])
    return Decision(secret_hits(rules, action))


def _judge_write(rules: Rules, action: Action, judge: Judge) -> Decision:
    from coldboot.guards.paths import WrittenFiles, path_hits, settings_hits, state_hits

    paths = (
        ospath.expanduser("~") + path[1:] if path.startswith("~/") else path for path in map(ospath.typed, action.paths)
    )
    reach = WrittenFiles(rules.project, [(ospath.join(action.cwd, path), False) for path in paths], expand=False)
    hits = [*state_hits(rules, reach), *path_hits(rules, reach, is_commit=action.kind == ActionKind.COMMIT)]
    if action.kind == ActionKind.WRITE:  # people commit their settings
        hits += settings_hits(rules, reach)
        if MARK in action.text or len(action.paths) > 1:
            from coldboot.guards import redaction

            hits += redaction.of_write(action, reach.paths)
    if any(rule.content for rule in rules.rules):
        from coldboot.guards import content

        hits += content.of_write(rules, action, reach, judge)
    hits += secret_hits(rules, action, lambda _: reach.paths, holder=", ".join(reach.named))
    return Decision(hits, changes=True, writes=reach.named)


def _tool_hits(rules: Rules, tool: str) -> Iterator[RuleMatch]:
    for rule in rules.rules:
        if tool and any(_names(pattern, tool) for pattern in rule.tools):
            verb = "is governed by a doc" if rule.doc else "is not allowed in this project"
            yield RuleMatch(rule.name, f"The tool {tool[:200]} {verb}.", rule.say, rule.doc)


def _names(pattern: str, tool: str) -> bool:
    if "*" not in pattern:
        return pattern.lower() == tool.lower()
    from fnmatch import fnmatchcase

    return fnmatchcase(tool[:200].lower(), pattern.lower())


def _with_scripts(rules: Rules, action: Action, hits: list[RuleMatch], judge: Judge) -> Iterator[RuleMatch]:
    """A rule with a script leaves it the last word. Its command, path or tool only says when it is asked."""
    scripted = {rule.name: rule for rule in rules.rules if rule.script}
    yield from (hit for hit in hits if hit.rule not in scripted)
    call, met = action.call, {hit.rule for hit in hits}
    for rule in scripted.values():
        if call and (rule.name in met or not (rule.commands or rule.paths or rule.tools)):
            from coldboot.guards import scripts

            yield from scripts.hits(rules, rule, action, call, judge)
