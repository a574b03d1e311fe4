"""Which project owns a server's unnamed workspace, and whether a folder is that project, or a clone of it.

No one sign survives everything: a clone has another path, a container has no .git, and `git clean` takes an id that
was never committed. So the server keeps all of them, and a folder shows what it has.
"""

import json
import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from coldboot.base import disk, git, system
from coldboot.base.config import FOLDER
from coldboot.base.errors import Refused
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.store.address import VARIABLE, Address
from coldboot.store.model import known_to
from coldboot.store.postgres.connections import Rows

ID_FILE = f"{FOLDER}/id"
# The owner is kept as a lease that never lapses. A column would need a right to alter tables, which many a role lacks.
_STORE = """INSERT INTO holds VALUES ($1, 'owner', '', '', $2, now()) ON CONFLICT (workspace, family, token)
            DO UPDATE SET process = CASE holds.process WHEN $3 THEN $2 ELSE holds.process END RETURNING process"""
_Run = Callable[..., Rows]  # runs a statement with its parameters


@dataclass(frozen=True)
class RepositoryIdentity:
    """What tells one git repository from another."""

    root: str  # of its main worktree
    origin: str | None
    first_commit: str | None  # None in a shallow clone too

    def is_clone_of(self, other: "RepositoryIdentity") -> bool:
        """A first commit alone is not enough: projects that began as one template, or by one script, share it."""
        if self.origin == other.root or other.origin == self.root:
            return True
        if self.origin and other.origin:
            return self.origin == other.origin
        return bool((self.origin or other.origin) and self.first_commit and self.first_commit == other.first_commit)


@dataclass(frozen=True)
class OwningProject:
    """A project, as one of its folders last showed it. What that folder lacked is None."""

    host: str
    path: str
    id: str | None
    name: str | None
    repository: RepositoryIdentity | None
    place: str | None  # within the repository

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = known_to(cls, json.loads(text))
        if fields["repository"]:
            fields["repository"] = RepositoryIdentity(**known_to(RepositoryIdentity, fields["repository"]))
        return cls(**fields)

    def is_same_project(self, other: "OwningProject") -> bool:
        if self.id and self.id == other.id:
            return True
        ours, theirs = self.repository, other.repository
        if ours and theirs and self.place == other.place and ours.is_clone_of(theirs):
            return True
        signs = [(self.id, other.id), (self.name, other.name)]  # many a project's container has it in /app
        if ours and theirs:
            signs += [(ours.origin, theirs.origin), (ours.first_commit, theirs.first_commit)]
        return self.path == other.path and not any(one and another and one != another for one, another in signs)


def admit(run: _Run, address: Address, workspace: int, project: Path, *, claim: bool) -> OwningProject | None:
    """Return the workspace's owner, or raise if that is another project. One that the URL names has none.

    With `claim`, this project takes a workspace that is nobody's, and keeps its own description up to date.
    """
    if address.is_named:
        return None
    if (text := stored(run, workspace)) is None:
        if not claim:
            return None
        here = _describe(project, None)
        first = replace(here, id=here.id or os.urandom(16).hex())
        text = store(run, workspace, first.to_json(), in_place_of=None)  # of two at once, both hear who won
    owner = OwningProject.from_json(text)
    current = _check(project, owner, address)
    if claim and current != owner:
        store(run, workspace, current.to_json(), in_place_of=text)
    return current


def stored(run: _Run, workspace: int) -> str | None:
    rows = run("SELECT process FROM holds WHERE workspace = $1 AND family = 'owner'", workspace)
    return rows[0][0] if rows else None


def store(run: _Run, workspace: int, text: str, *, in_place_of: str | None) -> str:
    """Store an owner, unless another than the expected one is there. Returns the one that is there afterwards."""
    return str(run(_STORE, workspace, text, in_place_of)[0][0])


def _check(project: Path, owner: OwningProject, address: Address) -> OwningProject:
    """Raise unless this is the owner's project. Returns the owner, brought up to date if this is its own folder."""
    here = _describe(project, owner)
    if not here.is_same_project(owner) or _is_copy_beside(project, here, owner):
        raise Refused(
            f"The workspace at {address} belongs to another project, the one in {one_line(owner.path, 300)} on "
            f"{one_line(owner.host, 100)}. Nothing was read or changed.",
            hint=f"Give {project} a workspace of its own: add the parameter workspace=NAME to the URL in {VARIABLE}. "
            f"To share that one, add workspace=default. If this is the same project, bring its {ID_FILE} here.",
        )
    has_moved = here.id == owner.id and not os.path.lexists(Path(owner.path, FOLDER))
    if here.host == owner.host and (here.path == owner.path or has_moved):
        known = {name: value for name, value in vars(here).items() if value is not None}
        return replace(owner, **known)
    return owner


def write_id(project: Path, owner: OwningProject | None) -> None:
    """Write the id in the owner's own folder. In any other clone, an untracked file would be in the way of a pull."""
    home = _home(project)
    if owner and (owner.host, owner.path) == (system.machine_name(), str(home)) and not os.path.lexists(home / ID_FILE):
        with suppress(OSError):  # a read-only project is known by its other signs
            disk.replace(home / ID_FILE, f"{owner.id}\n".encode())


def remove_id(project: Path) -> None:
    """Remove the id, unless it was committed: then it is the clones' too."""
    if _id_in(project) and not git.tracks(project / ID_FILE):
        with suppress(OSError):
            (project / ID_FILE).unlink()


def _is_copy_beside(project: Path, here: OwningProject, owner: OwningProject) -> bool:
    """A folder that was copied within its repository has the id too, but is a second project."""
    if here.place == owner.place or owner.place is None or not (checkout := git.checkout_of(project)):
        return False
    return _id_in(checkout.root / owner.place) == owner.id


def _describe(project: Path, owner: OwningProject | None) -> OwningProject:
    home, checkout, host = _home(project), git.checkout_of(project), system.machine_name()
    id = _id_in(project) or _id_in(home)
    repository = place = None
    if checkout:
        worktree = git.linked_worktree(project)
        # Finding the first commit walks all of git's history, so it is spared where the id leaves no doubt.
        known = owner.repository.first_commit if owner and owner.repository and id == owner.id else None
        root = worktree.main if worktree else checkout.root
        repository = RepositoryIdentity(str(root), _origin(checkout.root), known or _first_commit(checkout.root))
        place = project.relative_to(checkout.root).as_posix()
    return OwningProject(host, str(home), id, _name(project), repository, place)


def _home(project: Path) -> Path:
    worktree = git.linked_worktree(project)
    return worktree.main / project.relative_to(worktree.root) if worktree else project


def _id_in(project: Path) -> str | None:
    with suppress(OSError, ValueError):
        if (project / ID_FILE).is_file():
            with (project / ID_FILE).open(encoding="utf-8-sig") as file:
                id = file.read(100).strip()
            return id if re.fullmatch("[0-9a-f]{32}", id) else None
    return None


def _name(project: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if (project / "pyproject.toml").is_file():
            return str(tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["project"]["name"])
    return None


def _origin(root: Path) -> str | None:
    """The remote, spelled the same for SSH and HTTPS, and without the token that a URL may carry."""
    url = git.run(root, "config", "--get", "remote.origin.url").out.strip().removeprefix("file://")
    if remote := re.fullmatch(r"\w[\w+.-]*://(?:.*@)?([^/:]+)(?::\d*)?/(.*)|(?:[^/]*@)?([^/:]+):(.*)", url):
        host, path = remote[1] or remote[3], remote[2] or remote[4] or ""
        return f"{host}/{path.strip('/').removesuffix('.git')}".lower()
    return ospath.realpath(root / url).removesuffix("/.git") if url else None


def _first_commit(root: Path) -> str | None:
    if git.run(root, "rev-parse", "--is-shallow-repository").out.strip() != "false":
        return None
    return git.run(root, "rev-list", "--max-parents=0", "--first-parent", "HEAD", "--").out.strip() or None
