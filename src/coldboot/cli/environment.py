"""Running cells in the project's own Python environment, when coldboot was installed as a tool in one of its own.

The whole command moves there, since its cells need the project's libraries both to run and to load their values.
"""

import os
import sys
from pathlib import Path

from coldboot.base import git, libraries
from coldboot.cli.common import Invocation, say

_USUAL = (".venv", "venv", "env")


def enter(cli: Invocation) -> None:
    """Start this command again in that environment, or say why not. Call it before reading any input."""
    if libraries.installer() == "pip":
        return
    from coldboot.base.system import processes

    folder = _environment_of(project := cli.project())
    if obstacle := _obstacle(project, folder):
        say(f"Cells run in coldboot's own environment, without your libraries: {obstacle}.")
    elif folder and not folder.samefile(sys.prefix):
        os.chdir(cli.began_in)
        processes.become([str(_python_in(folder)), "-P", "-m", "coldboot", *sys.argv[1:]])


def _environment_of(project: Path) -> Path | None:
    places = [project / name for name in (os.environ.get("VIRTUAL_ENV"), *_USUAL) if name]
    return next((each for each in places if (each / "pyvenv.cfg").is_file() and _python_in(each)), None)


def _python_in(folder: Path) -> Path | None:
    return next(filter(Path.exists, (folder / "bin/python", folder / "Scripts/python.exe")), None)


def _obstacle(project: Path, folder: Path | None) -> str | None:
    from importlib.metadata import distributions, version

    if folder is None:
        return "the project has no virtual environment"
    packages = [str(each) for pattern in ("lib/*/site-packages", "Lib/site-packages") for each in folder.glob(pattern)]
    theirs = next((each.version for each in distributions(name="coldboot", path=packages)), None)
    if theirs != (ours := version("coldboot")):
        return f"{folder} has {f'coldboot {theirs}' if theirs else 'no coldboot'}, so install coldboot {ours} there"
    if folder.is_relative_to(project) and git.tracks(folder):
        return f"git tracks {folder}, so it could run anyone's code"
    return None
