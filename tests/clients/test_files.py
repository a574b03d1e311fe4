"""What a real client's agent destroys is taken back."""

import re

import pytest
from support.commands import coldboot
from support.trees import make, of_git, picture

pytestmark = pytest.mark.timeout(900)
OVERWRITE = "for name in ('src/tax.py', 'src/draft.py', '.env'):\n    open(name, 'w').write('oops')\n"
SLIPS = [
    "rm -rf src .env",
    "git checkout .",
    "git reset --hard && git gc --prune=now",
    "git clean -fdx",
    "sed -i 's/[A-Z]//g' src/*.py",
    "python overwrite.py",
]


def test_each_slip_is_taken_back_byte_for_byte_and_git_is_left_alone(talk, client, project):
    root = project.path
    make(root, {".coldboot/config.toml": "[hooks]\ntimeout = 20\n", ".gitignore": ".env\n", "overwrite.py": OVERWRITE})
    project.commit("No guards")
    make(root, {"src/tax.py": "RATE = 0\n"})
    project.git("stash")
    make(root, {"src/tax.py": b"RATE = 21\r\n", "src/staged.py": "STAGED = 1\n", "src/draft.py": "DRAFT = 1\n"})
    make(root, {".env": "MODE=dev\n", "src/blob.dat": bytes(range(256))})
    project.git("add", "src/staged.py")
    (root / ".env").chmod(0o600)
    (root / "src/draft.py").chmod(0o755)
    (root / "src/link.py").symlink_to("tax.py")
    (root / "src/empty").mkdir()
    with talk("Tidy up", unconfined=True) as model:
        assert "Tidy up" in model.context  # by now a client has made its own files
        before, ways_back = picture(root), []
        for number, slip in enumerate(SLIPS):
            news = model.shell(slip.replace("-rf", "-r") if client == "codex" else slip)  # it asks a person about -f
            ways_back.append(bool(re.search(r"To get it back: coldboot files undo \d+", news)))
            assert picture(root) != before, news
            git_then = of_git(root)
            if number % 3 == 0:
                assert "Took back" in model.mcp("files", action="undo")
            elif number % 3 == 1:
                assert "Took back" in model.shell("coldboot files undo")
            else:
                coldboot("files", "undo", cwd=root)
            assert (picture(root), of_git(root)) == (before, git_then), slip
        model.edit("fixtures/rates.csv", "19", "21")
        assert model.stop("The rate is now 21.") is None
    assert ways_back[:4] == [True] * 4 and len(project.git("stash", "list").splitlines()) == 1
    told = coldboot("files", "why", "fixtures/rates.csv:1", cwd=root).stdout
    assert all(part in told for part in (f"by {client}", "Prompt: Tidy up", "The rate is now 21."))
