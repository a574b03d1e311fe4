"""Loading coldboot's own objects from a pickle that an earlier version stored.

A variable can hold any object that coldboot gives a user, and its pickle names the class's module. So whoever moves or
renames such a class after a release adds a row here, and updates the rows that lead to it. No row is ever removed.
A field that is added to such a class needs a default.
"""

import dataclasses
import io
import pickle
from collections.abc import Callable
from typing import Any

# The module that a release had them in, the one that has them now, and the names. `Old=New` is one that was renamed.
_MOVES = [
    ("agent.model", "agent.results", "Event Result Stop"),
    ("agent.rewards.exporting", "agent.rewards", "Exported export"),
    ("agent.rewards.rollouts", "agent.rewards", "Reward Score"),
    ("agent.routing.reporting", "agent.routing", "Report=RoutingReport Tier=ModelReport report"),
    ("context.boot.page", "context.boot", "Boot"),
    ("context.skills.model", "context.skill_files", "Catalog Problem Skill"),
    ("context.skills.model", "context.skills", "LoadedSkill"),
    ("context.soul.growth", "context.soul", "Growth"),
    ("context.soul.proposals", "memory.proposals", "Proposal"),
    ("context.soul.prose", "context.soul_text", "Operational"),
    ("context.soul.soul", "context.soul", "Report=SoulReport"),
    ("context.window.model", "context.window.contents", "Item"),
    ("context.window.rendering", "context.window.edit", "Rendered"),
    ("context.window.report", "context.window.window", "Cost"),
    ("context.window.stance", "context.window.contents", "Stance"),
    ("data", "base.data", "NoStoredForm"),
    ("errors", "base.errors", "ApprovalNeeded BadInput Conflict Damaged Duplicate EffectError EffectMismatch"),
    ("errors", "base.errors", "EffectPending EffectUnknown Error LedgerWarning LoadError MirrorWarning NotDone"),
    ("errors", "base.errors", "NotFound NotStored Refused SealWarning SecretWarning StoreError Unreachable Untrusted"),
    ("extras", "base.libraries", "MissingExtra"),
    ("guards.checks.checking", "project.checks", "Checked Evidence"),
    ("guards.checks.evidence", "project.checks", "Standing=CheckStatus"),
    ("guards.habits", "project.habits", "Habits RunHabits Trend"),
    ("guards.rules.guards", "guards.guards", "Guard Override"),
    ("guards.rules.model", "guards.rules", "Rule Rules"),
    ("guards.rules.reviewing", "guards.review", "Verdict"),
    ("guards.status", "project.status", "GuardHealth Status UnfinishedRun"),
    ("guards.tasks.model", "project.tasks", "Task"),
    ("inside", "workspace.current", "CellWorkspace current"),
    ("integrations._pydantic_ai.capability", "integrations._pydantic_ai", "DurableCapability"),
    ("integrations._smolagents.executor", "integrations._smolagents", "DurableExecutor"),
    ("jobs.jobs", "jobs.overview", "Job"),
    ("jobs.overview", "jobs.overview", "Queue=QueueStatus Worker=WorkerStatus"),
    ("memory.ingest.result", "memory.ingest.files", "Ingested"),
    ("memory.notes.evidence", "memory.notes.note", "Evidence"),
    ("memory.notes.forgetting", "memory.notes.writer", "Forgotten"),
    ("memory.notes.likeness", "memory.notes.duplicates", "Match"),
    ("memory.notes.model", "memory.notes.note", "Note"),
    ("memory.records.scratch", "memory.records.sql", "Selected"),
    ("runtime.cell", "runtime.host.cell_entries", "Cell CellEffect CellError"),
    ("runtime.diff", "runtime.inspection.diff", "Change Diff"),
    ("runtime.magics", "runtime.kernel.magics", "UsageError"),
    ("runtime.recipes", "runtime.protocol", "IsDerived"),
    ("runtime.replay", "runtime.inspection.replay", "Divergence Replay"),
    ("runtime.variables", "runtime.host.variables", "Provenance Variable"),
    ("runtime.variables", "runtime.host.lineage", "Source"),
    ("seals.model", "seals.receipts", "Attested Fact Receipt"),
    ("seals.model", "seals.audit", "Audit SealInfo SealState"),
    ("seals.model", "seals.seals", "Seal"),
    ("shapes", "base.data", "Malformed"),
    ("store.archive", "store.archive", "Contents=ExportHeader"),
    ("store.upkeep", "store.erasure", "Collected Erased"),
    ("workspace.results", "workspace.facade", "Merge Rewind"),
]
MOVED = {
    (f"coldboot.{former}", name.partition("=")[0]): (f"coldboot.{present}", name.rpartition("=")[2])
    for former, present, names in _MOVES
    for name in names.split()
}


def present_name(module: str, name: str) -> tuple[str, str]:
    """The module and the name by which to import what a pickle names. `name` may be dotted, as a method's is."""
    first, dot, rest = name.partition(".")
    module, first = MOVED.get((module, first), (module, first))
    return module, first + dot + rest


class Upgrading:
    """A mixin for an unpickler. It finds what has moved, and gives an object the fields that its class has gained."""

    _with_factories: frozenset[type] = frozenset()  # a plain default needs no help, since the class has it

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(*present_name(module, name))  # type: ignore[misc]
        if module.startswith("coldboot.") and isinstance(found, type) and _factories(found):
            self._with_factories |= {found}
        return found

    def load(self) -> Any:
        value = super().load()  # type: ignore[misc]
        made = self.memo.copy() if self._with_factories else {}  # type: ignore[attr-defined]
        for thing in made.values():
            if type(thing) in self._with_factories:
                for name, make in _factories(type(thing)).items():
                    if not hasattr(thing, name):
                        object.__setattr__(thing, name, make())
        return value


def _factories(kind: type) -> dict[str, Callable[[], object]]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {each.name: each.default_factory for each in fields if each.default_factory is not dataclasses.MISSING}


class Unpickler(Upgrading, pickle.Unpickler):
    """Loads a pickle that any version of coldboot stored."""


def loads(pickled: bytes) -> Any:
    return Unpickler(io.BytesIO(pickled)).load()
