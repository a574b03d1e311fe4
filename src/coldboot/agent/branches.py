"""The branches on which attempts and sub-agents work. Each action is safe to repeat, since a kill may follow it."""

from contextlib import suppress

from coldboot.agent.results import AFRESH, ANSWER, Halt, Stop
from coldboot.base.errors import Error
from coldboot.runtime.host.records import VARIABLES
from coldboot.runtime.inspection.diff import shown_names
from coldboot.store import branches
from coldboot.store.kv import KV
from coldboot.store.model import BRANCHES
from coldboot.store.transaction import Transaction, retried
from coldboot.workspace.facade import Workspace, on_branch
from coldboot.workspace.internals import internals

LONG_OUTPUT = "_output_"  # with a step's number, the variable that holds its output if that is too long to show
_LONGEST_ANSWER = 100_000


def exists(workspace: Workspace, name: str) -> bool:
    return internals(workspace).store.record(BRANCHES, name) is not None


def starting_with(workspace: Workspace, prefix: str) -> list[str]:
    return list(internals(workspace).store.versions(BRANCHES, prefix))


def fork_or_open(parent: Workspace, name: str, *, tools_of: Workspace | None = None) -> Workspace:
    """A workspace on a branch of `parent`, with the provided objects of that one or of `tools_of`."""
    if not exists(parent, name):
        session = internals(parent).session
        branches.fork(session.store, session.author(), name)
    return on_branch((tools_of or parent), name)


def drop_all(workspace: Workspace, prefix: str) -> None:
    for name in starting_with(workspace, prefix):
        workspace.drop(name)


def changed_since_fork(home: Workspace, name: str) -> list[str]:
    """The names that have changed on `home` since the branch was forked from it."""
    with internals(home).store.snapshot() as snapshot:
        return shown_names(snapshot.keys_between(snapshot.point(name)[1:], snapshot.point(home.branch)))


def answer_in_words(workspace: Workspace, after: int | None = None) -> str:
    """The answer itself if it is text, and else its description. `after` is an entry, to have it as it was then."""
    store = internals(workspace).store
    record = store.record(VARIABLES, ANSWER, on=store.point_after(after) if after else workspace.branch)
    if record is None or record.erased:
        return ""
    about = record.value["about"]
    if about["type"] == "str" and about["size"] <= _LONGEST_ANSWER:
        with suppress(Error):
            return str(workspace.vars.as_of(after, ANSWER) if after else workspace.vars[ANSWER])
    return str(about["summary"])


def forget_answer(transaction: Transaction) -> bool:
    """Delete `answer`, so that it exists only once the model has set it. Returns whether there was one."""
    if not transaction.peek(VARIABLES, ANSWER):
        return False
    transaction.delete(VARIABLES, ANSWER)
    return True


def merge(home: Workspace, name: str, prefer: str | None) -> list[str]:
    """Merge a branch into `home`, and return the names that both had changed.

    Raises:
        Halt: there are such names, and no preference. Nothing was merged.
    """
    session = internals(home).session
    clashes: list[tuple[str, str]] = []

    def choose(space: str, key: str) -> str:
        if space == VARIABLES.name and (key == ANSWER or key.startswith(LONG_OUTPUT)):
            return "theirs"  # of the loop's own variables, the latest always wins
        clashes.append((space, key))
        if prefer is None:
            raise Halt(
                Stop.CONFLICT,
                f"The task is done, but {_named(clashes)[0]} changed on {home.branch} meanwhile. Nothing was merged.",
                f"Look at `coldboot diff {home.branch} {name}`. Then run the same task again, with "
                'prefer="theirs" (--prefer theirs) for the agent\'s values or prefer="ours" (--prefer ours). '
                f"Or have it done anew, with {AFRESH}.",
            )
        return prefer

    def attempt() -> None:
        clashes.clear()
        branches.merge(session.store, session.author(), name, prefer, choose=choose, strict=(VARIABLES.name, KV.name))

    retried(attempt)
    return _named(clashes)


def _named(keys: list[tuple[str, str]]) -> list[str]:
    return shown_names(keys) or [key for _, key in keys]
