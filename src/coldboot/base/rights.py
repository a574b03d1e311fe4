"""What a cell may do. This is the only declaration, and it is plain data so that a worker can read it too.

A cell reaches its workspace in two ways. `coldboot.current()` offers the `SERVICES` and refuses all else. But a cell
can also get hold of the host's own workspace, or open another. So each action in `HOST_ONLY` and `PEOPLE_ONLY` begins
with `session.require(name)`. Those in `NOT_FOR_AGENTS` are also refused to an agent that comes by any other door.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


def _methods(**by_part: str) -> frozenset[str]:
    return frozenset(f"{part}.{method}" for part, methods in by_part.items() for method in methods.split())


# The host's methods behind `coldboot.current()`. `ledger` serves its `effects`.
_OWN_STATE = _methods(
    kv="get put delete list",
    vars="describe descriptions why",
    records="add query tables delete drop",
    notes="get list topics recall similar",
)
_ACTING = _methods(notes="add extend history", ledger="notice warnings accept claim finish looked_up decide list")
_THE_PAST = _methods(journal="entries show verify", seals="attest receipt", workspace="diff")

SERVICES = _OWN_STATE | _ACTING | _THE_PAST
ROLLOUT_SERVICES = _OWN_STATE | _ACTING  # the past would show it the answers of other attempts
CONVERSATION_SERVICES = _OWN_STATE  # for a plug-in's cells, which must not see other users' conversations

# The public names of a workspace that `coldboot.current()` lacks.
WITHHELD_PARTS = (
    *("aio", "conversations", "files", "guards", "inbox", "jobs", "reviews"),
    *("rules", "runs", "skills", "soul", "tasks", "tenants"),
)
WITHHELD_PROPERTIES = ("path", "run", "tenant")
WITHHELD_METHODS = (
    *("exec", "aexec", "provide", "derive", "ingest", "placement", "init", "close", "transaction"),
    *("undo", "restore", "branches", "fork", "merge", "drop", "replay"),
    *("boot", "handoff", "context", "windows", "check", "why", "status", "habits", "export", "gc", "destroy"),
)

# The next three tables complete the sentence "A cell cannot ...".

# Refused on the workspace that runs the cell, since they would commit or wait beside its open transaction.
HOST_ONLY = {
    "exec": "run another cell in its own workspace",
    "derive": "derive a variable",
    "vars.derived": "read the derived {!r} through the host's ws.vars",
    "ingest": "ingest",
    "init": "run init",
    "transaction": "begin a transaction, since it is one",
    "tenants": "reach tenants",
    "close": "close its own workspace",
    "undo": "undo",
    "restore": "restore",
    "files": "save, undo or restore files",
    "fork": "fork",
    "merge": "merge",
    "drop": "drop a branch",
    "replay": "replay a run",
    "rollouts": "score rollouts",
    "boot": "boot",
    "handoff": "hand off",
    "runs.dismiss": "dismiss a run",
    "context": "use a context window",
    "skills.load": "load a skill",
    "skills.unload": "unload a skill",
    "seals.attest": "attest through the host's workspace (coldboot.current().seals.attest can)",
}

# Refused to every agent, as `store/callers.py` knows them. An agent can only propose these.
NOT_FOR_AGENTS = {
    "rules.accept": "accept a rule",
    "rules.share": "share a rule",
    "rules.drop": "drop a rule",
    "soul.accept": "accept a change to the soul",
    "soul.reject": "reject a change to the soul",
    "reviews.accept": "accept a proposed change or suspect evidence",
    "reviews.reject": "reject a proposed change or suspect evidence",
    "guards.trust": "trust a guard's script",
    "guards.override": "override the guard on the settings",
    "inbox.dismiss": "dismiss what needs a person",
    "tasks.loosen": "take a check off a task",
}

# Refused on every workspace of the cell's project, and to the processes that the cell starts.
PEOPLE_ONLY = {
    **NOT_FOR_AGENTS,
    "effects.approve": "approve an effect",
    "effects.deny": "deny an effect",
    "effects.resolve": "resolve an effect",
    "effects.accept": "accept a ledger that has lost effects",
    "effects.accept_key": "accept an effect that happened twice",
    "viewer": "start the viewer, where people approve effects",
    "seals.accept": "accept a restore, or turn the TPM off",
    "seals.first_key": "make the first signing key (`coldboot seal` does)",
    "jobs.add": "queue a job",
    "jobs.retry": "retry a job",
    "jobs.cancel": "cancel a job",
    "routines.add": "add a routine",
    "routines.pause": "pause a routine",
    "routines.resume": "resume a routine",
    "routines.remove": "remove a routine",
    "routines.run": "run a routine",
    "worker": "start a worker",
    "tenants.erase": "erase a tenant",
    "notes.forget": "forget a note",
    "journal.erase": "erase an entry",
    "gc": "run gc",
    "import": "import a workspace",
    "destroy": "destroy its workspace",
}

# These belong to the project as a whole. Each completes "A tenant cannot ...".
NOT_FOR_TENANTS = {
    "init": "run init",
    "routines.add": "have a routine. One of the project's can queue a job for each tenant",
    "worker": "have a worker of its own, since the project's serve it",
    "destroy": "be destroyed, which would free its effects' keys. `tenants erase` removes it",
    "soul.accept": "change the soul, which all tenants share",
}

# Who else can write a file while a cell runs. A rollback keeps those files. Each completes "It is kept, since ...".
BY_EFFECT = "an effect wrote it"
BY_PROVIDED = "the host's own code wrote it"
BY_OTHER_THREAD = "a thread that is not the cell's wrote it"
A_LOG = "it is a log"
A_DATABASE = "it is a database"
KEEPERS = (BY_EFFECT, BY_PROVIDED, BY_OTHER_THREAD, A_LOG, A_DATABASE)


@dataclass(frozen=True)
class Rights:
    """What one workspace lets its cells do.

    Args:
        services: those that `coldboot.current()` offers.
        sandbox: a sandbox's folders and limits, as they were given to `coldboot.open`.
        sees_conversations: whether its cells may recall coding clients' conversations. A sandbox's never may.
        trust: whether this process may load what a sandbox wrote, and so run its code.
        rehearses_notes: the notes that a cell adds are not kept, as in a replay.
        is_rollout: it is a throw-away fork for scoring. It writes no history, cannot be forked, and its cells cannot
            write to the real workspace.
    """

    services: frozenset[str] = SERVICES
    sandbox: Mapping[str, Any] | None = None
    trust: bool = False
    rehearses_notes: bool = False
    is_rollout: bool = False
    sees_conversations: bool = True
