"""What a tenant's store knows of its place among the others. `directory.py` hands these out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

VARIABLE = "COLDBOOT_TENANT_REF"  # in a tenant's job or check: its `ref`, and the project

# What has to be found across all tenants without opening each: a space, and how the tags begin.
EFFECTS_OPEN, JOBS_OPEN, JOBS_FAILED = "effect", "queue.job", "failed"
WATCHED = {
    EFFECTS_OPEN: ("effect", ["waiting", "pending", "unknown"]),
    JOBS_OPEN: ("queue.job", ["queued ", "running", "retrying", "parked"]),
    JOBS_FAILED: ("queue.job", ["failed"]),
}


@dataclass(frozen=True)
class Tenant:
    name: str
    ref: str  # a keyed hash of the name, and how often it has been erased
    state: Path  # its own state/ folder. On a server that has only caches
    marks: list[Path]  # the folders of its ledger's mark
    home: Path  # the project's state/ folder
    flags: Path  # in a local store: has a folder for each of WATCHED, with a file for each tenant to look at
    was_spent: Callable[[str], bool]  # whether it had done the effect with this alias before it was erased

    def __repr__(self) -> str:
        return f"Tenant({self.name!r})"
