"""The plug-in for Claude Code, installed from this repository's marketplace by the real client."""

import json
import subprocess

import pytest
from support import offline
from support.coding_clients import CLIENTS, INSTALLED
from support.commands import coldboot
from support.manual import ROOT

from coldboot import clients

pytestmark = [pytest.mark.timeout(900), pytest.mark.parametrize("client", ["claude"])]
PLUG_IN = ROOT / "plugins/claude"


def claude(home, *words):
    environment = {"HOME": str(home), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "PATH": "/usr/bin:/bin"}
    command = [*offline.namespace(), INSTALLED / "claude", "plugin", *words]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def with_the_plug_in(monkeypatch):
    launch = CLIENTS["claude"].launch

    def installing(home, project, url):
        claude(home, "marketplace", "add", ROOT)
        claude(home, "install", "coldboot@coldboot")
        words, environment = launch(home, project, url)
        return [each.replace("mcp__coldboot", "mcp__plugin_coldboot_coldboot") for each in words], environment

    monkeypatch.setattr(CLIENTS["claude"], "launch", installing)


def test_it_is_valid_and_has_every_hook(folder, client):
    for each in (ROOT, PLUG_IN):
        assert "Validation passed" in claude(folder, "validate", each)
    assert json.loads((PLUG_IN / "hooks/hooks.json").read_text())["hooks"].keys() == clients.named(client).events.keys()


@pytest.mark.parametrize("has_settings", [False, True])
def test_the_client_works_through_it_and_nothing_is_journaled_twice(talk, project, with_the_plug_in, has_settings):
    if not has_settings:
        coldboot("uninstall", "claude", cwd=project.path)
    with talk("Tidy up") as model:
        assert model.context.count("Amounts are whole cents.") == 1
        assert "coldboot files undo" in model.call("Skill", skill="coldboot:coldboot")
        assert "It is generated" in model.edit("fixtures/golden.txt", "old", "new")
        assert "Kept as note" in model.call("mcp__plugin_coldboot_coldboot__note", text="Nothing to tidy")
        assert model.stop("Done.") is None
    with project.open() as ws:
        [boot], [prompt], [note] = (ws.journal.entries(kind=kind) for kind in ("boot", "prompt", "note"))
    assert boot.run == prompt.run == note.run


def test_it_is_silent_in_a_project_without_a_workspace(talk, folder, with_the_plug_in):
    (other := folder / "other").mkdir()
    with talk("Look around", where=other) as model:
        model.shell("touch made")
        assert "no workspace" not in model.context.lower() and model.stop("Done.") is None
    assert [each.name for each in other.iterdir()] == ["made"]
