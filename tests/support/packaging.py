"""The package as users fetch it, made from a copy of the checkout."""

import shutil
import sys

from support.clones import Clone
from support.manual import ROOT, shell


def url_of(source, folder):
    copy = Clone(folder / "copy")
    shutil.copytree(ROOT / "src", copy.path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy.path)
    if source == "wheel":
        shell(sys.executable, "-m", "build", "--outdir", folder, copy.path)  # by way of the source distribution
        return next(folder.glob("*.whl")).as_uri()
    copy.git("init", "-q")
    copy.commit()
    return f"git+file://localhost{copy.path}"
