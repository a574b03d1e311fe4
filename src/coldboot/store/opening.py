"""Finding a project's store, and making one."""

from pathlib import Path

from coldboot import git
from coldboot.errors import BadInput, NotFound, Refused
from coldboot.store.sqlite import backend as sqlite
from coldboot.store.store import Store

FOLDER = ".coldboot"


def has_store(project: Path) -> bool:
    return sqlite.exists(project / FOLDER / "state")


def open_store(project: Path, *, create: bool) -> Store:
    state = project / FOLDER / "state"
    if not has_store(project):
        if not create:
            raise NotFound(
                f"There is no workspace in {project}.",
                hint="Check the folder. To start a workspace there, run `coldboot boot` or pass create=True.",
            )
        if project.is_file():
            raise BadInput(f"{project} is a file.", hint="Give the project's folder.")
        sqlite.create(state)
    elif git.tracks(state):
        raise Refused(
            f"git tracks {state}. It holds pickles, so a copy from a repository could run anyone's code.",
            hint=f"If you made it or trust it, run `git rm -r --cached {FOLDER}/state`. If not, delete it.",
        )
    return Store(sqlite.SQLiteBackend(state))
