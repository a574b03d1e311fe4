"""Holding the agent's answer to what its cells did, as a coding client's last message is held to its commands."""

import ast
import re
from collections.abc import Iterator, Sequence

from coldboot.agent import replies
from coldboot.agent.transcript import Step
from coldboot.base.system import ospath
from coldboot.clients import steps as said
from coldboot.files import kinds as file_kinds
from coldboot.project import boasts, witnessing
from coldboot.project.witnessing import Unwitnessed
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

SENT_BACK = "unwitnessed"  # the status of a step whose answer was not taken
_MAY_CHECK = re.compile(r"(?i)test|check|verif|lint|build|compil|exec|eval|subprocess|system|popen|spawn|runpy")


def unwitnessed(fork: Workspace, steps: Sequence[Step], answer: str, tools: Sequence[str]) -> list[Unwitnessed]:
    """`tools` are the names that cells can call, any of which may run tests."""
    if not boasts.boasts_in(answer):
        return []
    return witnessing.unwitnessed(list(_as_calls(fork, steps, tools)), answer, ospath.slashed(fork.path))


def _as_calls(fork: Workspace, steps: Sequence[Step], tools: Sequence[str]) -> Iterator[said.Step]:
    for cell in (step.cell for step in steps if step.cell and step.cell.ok):
        if part := internals(fork).store.content(cell.entry.seq, file_kinds.PART):
            yield said.Step(said.StepKind.EDIT, 0, paths=tuple(part["paths"]), outcome=said.Outcome.OK)
        if _may_check(cell.code, tools):
            yield said.Step(said.StepKind.TOOL, 0, outcome=said.Outcome.OK)


def _may_check(code: str, tools: Sequence[str]) -> bool:
    if (tree := replies.tree_of(code)) is None:  # it has magics, which run commands
        return True
    for node in ast.walk(tree):
        name = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "module", None)
        name = node.name if isinstance(node, ast.alias) else name
        if isinstance(node, ast.Assert) or (name and (name in tools or _MAY_CHECK.search(name))):
            return True
    return False
