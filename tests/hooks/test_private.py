"""Installing for a team that has not chosen coldboot, and for whichever clients are there."""

import os
import shutil

import pytest
from support import trees
from support.clones import Clone
from support.commands import coldboot, json_of
from support.hooks import Chat

from coldboot import clients


@pytest.fixture
def team(folder):
    repository = Clone(folder)
    trees.make(folder, {"app.py": "one\n", ".claude/settings.json": "{}\n", ".mcp.json": '{"mcpServers": {}}\n'})
    trees.make(folder, {".husky/pre-commit": "#!/bin/sh\n"})
    repository.git("init", "-q")
    repository.commit()
    return repository


def test_after_a_days_work_git_shows_only_the_users_own_changes(team, folder):
    assert "MCP server was left out" in coldboot("install", "claude", "--private").stderr
    for client in clients.NAMES[1:]:
        coldboot("install", client, "--private")
    coldboot("init")
    assert team.changes() == []
    chat = Chat("claude", folder)
    assert chat.start().context
    chat.prompt("Remember: never use pip here.")
    chat.edit("app.py", "two\n")
    for line in (
        "note Totals",
        "task add Ship",
        "exec -c x=1",
        "guard add --tool Grep --say No --reason Slow --example Grep",
        "handoff Done",
    ):
        coldboot(*line.split())
    chat.stop()
    chat.end()
    assert team.changes() == [" M app.py"]
    for client in clients.NAMES:
        coldboot("uninstall", client)
    assert team.changes() == [" M app.py"]
    assert not (folder / ".github").exists()


def test_git_hooks_that_are_in_the_work_tree_are_left_alone(team):
    team.git("config", "core.hooksPath", ".husky")
    assert "none was written" in coldboot("install", "codex", "--private").stderr
    assert team.changes() == []


@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_client_whose_only_settings_git_would_show_is_refused(team, folder, is_tracked):
    trees.make(folder, {".gemini/settings.json": '{"theme": "dark"}'})
    if is_tracked:
        team.commit()
    before = team.changes()
    assert "git tracks or shows" in coldboot("install", "gemini", "--private", status=1).stderr
    assert (team.changes(), (folder / ".gemini/settings.json").read_text()) == (before, '{"theme": "dark"}')


def test_a_team_that_takes_it_up_later_can_share_the_settings(team):
    coldboot("install", "codex", "--private")
    coldboot("init")
    coldboot("install", "codex")
    assert {"?? .codex/hooks.json", "?? .coldboot/config.toml"} <= set(team.changes())
    team.commit()
    assert "your team uses coldboot already" in coldboot("install", "codex", "--private", status=1).stderr


def test_plain_install_sets_up_the_clients_that_it_finds(team, folder, tmp_path_factory, monkeypatch):
    shutil.rmtree(folder / ".claude")
    places = os.environ["PATH"].split(os.pathsep)
    bare = [each for each in places if not any(shutil.which(name, path=each) for name in clients.NAMES)]
    programs = tmp_path_factory.mktemp("programs")
    if not shutil.which("git", path=os.pathsep.join(bare)):
        (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), *bare]))
    assert "No coding client was found" in coldboot("install", status=2).stderr
    assert not (folder / ".coldboot").exists()
    for name in ("opencode", "opencode.cmd"):
        (programs / name).touch(0o755)
    (folder / ".gemini").mkdir()
    assert [each["client"] for each in json_of("install")] == ["gemini", "opencode"]
    assert "The plug-in is in .opencode" in coldboot("doctor", "opencode").stdout
