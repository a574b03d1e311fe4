"""CHOFF branches in the agent's reply. Those of one reply are siblings, and each is a task of its own on a fork.

A sibling's prompt is its parent's window and its own stretch of the reply, so it sees nothing of the others. All that
is needed to go on after a kill follows from the replies in the journal.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from coldboot.agent import branches, prompt, replies
from coldboot.agent.config import AgentConfig, Sibling, TaskCall
from coldboot.agent.replies import Message
from coldboot.agent.results import ANSWER, GO_ON, Halt, Result, Stop
from coldboot.agent.transcript import AgentTask, Step
from coldboot.context.choff import Marker, parse
from coldboot.context.window.contents import short_name
from coldboot.workspace.facade import Workspace

Solve = Callable[[Workspace, AgentConfig, TaskCall], Result]
BRANCHED = "branched"  # the status of a step that ran siblings
MOST_SIBLINGS, _DEEPEST = 8, 3


class Reply(NamedTuple):
    """A reply, as its markers divide it."""

    preface: str
    stretches: dict[str, str]  # by branch
    merges: list[str]
    ends: list[str]
    settings: list[Marker]  # those outside any branch


def read(text: str) -> Reply:
    markers = [each for each in parse(text).markers if short_name(each.name)]
    moves = [each for each in markers if each.kind in ("branch", "branch_end", "merge")]
    stretches: dict[str, str] = {}
    for marker, following in zip(moves, [*moves[1:], None], strict=False):
        if marker.kind == "branch":
            is_its_end = following and following.kind == "branch_end" and following.name == marker.name
            end = None if following is None else following.end if is_its_end else following.start
            id = short_name(marker.name)
            stretches[id] = stretches.get(id, "") + text[marker.start : end]
    first = next((each.start for each in moves if each.kind == "branch"), len(text))
    merges, ends = ([short_name(each.name) for each in moves if each.kind == kind] for kind in ("merge", "branch_end"))
    settings = [each for each in markers if each not in moves and each.start < first]
    return Reply(text[:first].strip(), stretches, merges, ends, settings)


class Siblings:
    """The branches of one attempt, which is on the branch `fork`."""

    def __init__(self, fork: Workspace, config: AgentConfig, call: TaskCall, task: AgentTask, solve: Solve) -> None:
        self._fork, self._config, self._call, self._task, self._solve = fork, config, call, task, solve

    def _branches_of(self, step: Step) -> dict[str, str]:
        return {id: f"{self._fork.branch}.b{step.number}-{n}" for n, id in enumerate(read(step.text).stretches, 1)}

    def objection(self, reply: Reply) -> str | None:
        if len(self._call.above) >= _DEEPEST:
            return "No more branches can be opened from here. Go on without them."
        return f"Open at most {MOST_SIBLINGS} branches at once." if len(reply.stretches) > MOST_SIBLINGS else None

    def explore(self, step: Step, reply: Reply, window: Sequence[Message]) -> str:
        """Run the reply's branches side by side, and return what came of each.

        Raises:
            Halt: one of them needs a person, or its model gave no reply.
        """
        config, names = self._config_for(len(reply.stretches)), self._branches_of(step)
        call = TaskCall(
            "", self._call.driver.child(None), self._call.listener, above=(*self._call.above, self._task.id)
        )
        quotes = [each.entry.seq for each in step.replies]

        def run(id: str, stretch: str) -> tuple[Result, list[str]]:
            own = Sibling(id, [*window], reply.preface, stretch, quotes)
            with branches.fork_or_open(self._fork, names[id]) as home:
                result = self._solve(
                    home, config, replace(call, task=f"Branch {id} of: {self._call.task}", sibling=own)
                )
                changed = [name for name in branches.changed_since_fork(home, home.branch) if name != ANSWER]
                return result, changed

        ended = call.driver.in_parallel([partial(run, *each) for each in reply.stretches.items()])
        for result, _ in ended:
            if result.resumable:
                raise Halt(result.stop, result.message, result.hint or f"{GO_ON}.", result.keys)
        return prompt.branched({id: _finding(*each) for id, each in zip(names, ended, strict=True)})

    def _config_for(self, count: int) -> AgentConfig:
        """The model that is at work, and a share of the money and the time that are left."""
        config, tier = self._config, min(self._task.attempts[-1].tier, len(self._config.models) - 1)
        spent = sum(each.cost or 0 for each in self._task.replies)
        cost = config.max_cost and max((config.max_cost - spent) / count, 1e-9)
        seconds = config.max_seconds and max(config.seconds_left(self._task), 0.001)
        return replace(config, models=[config.models[tier]], max_cost=cost, max_seconds=seconds, skip=False, choff=True)

    def merge(self, ids: Sequence[str], step: Step) -> list[str]:
        """Bring these branches' variables and keys into the attempt. Returns what to tell the model."""
        known: dict[str, str] = {}
        for each in self._task.attempts[-1].steps:
            if each is step or (each.observation and each.observation.status == BRANCHED):
                known |= self._branches_of(each)
        told = []
        for id in ids:
            if id not in known or not branches.exists(self._fork, known[id]):
                told.append(prompt.no_branch(id))
                continue
            with branches.fork_or_open(self._fork, known[id]) as theirs:
                if ANSWER in theirs.vars:
                    del theirs.vars[ANSWER]
            told.append(prompt.merged(id, branches.merge(self._fork, known[id], "theirs")))
        return told


def _finding(result: Result, changed: list[str]) -> str:
    if result.stop != Stop.DONE:
        return f"did not finish. {result.message}"
    return replies.storable(f"{result.words}" + (f" It set {', '.join(changed[:20])}." if changed else ""))
