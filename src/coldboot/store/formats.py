"""The formats of a store, and the migrations that lead from each to the next.

A workspace in an older format is migrated when it is opened. All of its pending migrations are one transaction under
its write lock, so a kill leaves the old format or the newest. Every read and write checks the format again, so an
older coldboot that already had the workspace open is refused from then on.

To add a format, append to MIGRATIONS. A migration that has been released is never changed, and nor are the tables of
format 1 in each back end's schema.py. Entries are hashed, so no migration can rewrite one: readers have to go on
understanding them as they were written.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from coldboot.base.errors import Refused, StoreError
from coldboot.store.backend import LeaseStorage, Writer
from coldboot.store.model import CALLS, Liveness

FIRST = 1


@dataclass(frozen=True)
class Migration:
    """The change from one format to the next.

    The statements of all pending migrations run first, in order, and then each `convert`, since that works through
    this version's back end. A new workspace gets the statements alone. An older export is loaded into a new
    workspace, and then gets each `convert`.

    On PostgreSQL, workspaces in different formats share the tables. So a migration may add a table, but never alter
    one: that would lock every workspace out, and break the coldboot that the others use.
    """

    name: str
    sqlite: Sequence[str] = ()  # statements
    postgres: Sequence[str] = ()  # statements on one workspace's rows. Each uses $1, which is its id
    # By name, the statements that make a table and its indexes. It needs a column `workspace`.
    postgres_tables: Mapping[str, Sequence[str]] = field(default_factory=dict)
    convert: Callable[[Writer], None] | None = None  # what is the same on both. It may be run again


# Release 0.1.0 checks the format only when it opens a workspace, and its erasure would drop all that a list holds.
_NO_ERASURE_IN_FORMAT_1 = """CREATE TRIGGER erased_by_format_1 BEFORE UPDATE OF erased_by ON parts
WHEN (SELECT instr(CAST(header AS TEXT), '"format":1,') FROM entries WHERE seq = NEW.erased_by)
BEGIN SELECT RAISE(ABORT, 'a newer coldboot has upgraded it, so only restart this program'); END"""

MIGRATIONS = [  # the first leads to format 2
    Migration("lists of blobs", sqlite=[_NO_ERASURE_IN_FORMAT_1]),
]


def current() -> int:
    """The format that this coldboot writes."""
    return FIRST + len(MIGRATIONS)


def after(number: int) -> list[Migration]:
    """The migrations that a workspace in this format has yet to go through."""
    return MIGRATIONS[number - FIRST :]


def convert(writer: Writer, number: int) -> None:
    """Bring the content of a workspace in this format up to date, once its tables are."""
    for migration in after(number):
        if migration.convert:
            migration.convert(writer)


def too_new(what: str, number: int) -> StoreError:
    return StoreError(
        f"{what} has format {number}, which is newer than this coldboot reads ({current()}). It was left as it is.",
        hint="Upgrade coldboot.",
    )


def refuse_if_in_use(what: str, number: int, leases: LeaseStorage) -> None:
    """The older coldboot could not record how an effect ends, if the format changed while it was in flight."""
    if any(liveness is not Liveness.DEAD for liveness in leases.holders(CALLS).values()):
        names = ", ".join(migration.name for migration in after(number))
        raise Refused(
            f"{what} has to be migrated from format {number} to {current()} ({names}), but an older coldboot has an "
            "effect in flight there. Nothing was changed.",
            hint="Wait for it, or end its process, then try again.",
        )
