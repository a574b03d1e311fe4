"""How a check's command sees the branch that is being checked, such as an agent's attempt, without being told of it."""

from pathlib import Path

from coldboot.store import location
from coldboot.store.callers import CHECKING_VARIABLE
from coldboot.store.store import Store


def environment_for_check(project: Path, store: Store, branch: str) -> dict[str, str]:
    """It names the journal too, since a check may open other workspaces."""
    return location.environment_for(project, store) | {CHECKING_VARIABLE: f"{store.journal_id} {branch}"}
