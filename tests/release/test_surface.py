"""What the manual shows keeps working. `surface.txt` is that promise, one thing to a line."""

import pytest
from support import programs, surface

import coldboot
from coldboot.store import kinds

FIELDS = {line for line in surface.recorded() if surface.PRINTS in line}
NAMES = surface.recorded() - FIELDS
_NOT_TOURED = ("hook", "mcp", "ui", "worker", "semantic")  # they serve until stopped, or download a model
_BROKEN = "Put it back. Or name it in CHANGELOG.md, as code and with what it belongs to, and record the surface."


def test_no_public_name_has_gone_and_all_that_the_manual_shows_are_recorded(folder):
    offered = surface.offered(folder)
    assert surface.broken(NAMES, offered, surface.CHANGELOG.read_text()) == [], _BROKEN
    assert sorted(surface.shown(offered) - NAMES) == [], "To promise these, run scripts/record_release.py names."


@pytest.mark.system
@pytest.mark.timeout(900)
def test_the_tour_prints_the_promised_fields_and_writes_every_kind_of_entry(folder):
    for name in ("bwrap", "swtpm", "tpm2_quote"):  # the tour runs every command
        programs.need(name)
    printed = surface.toured(folder)
    assert surface.broken(FIELDS, printed, surface.CHANGELOG.read_text()) == [], _BROKEN
    assert sorted(surface.shown(printed) - FIELDS) == [], "To promise these, run scripts/record_release.py surface."
    with coldboot.open(folder / "first", create=False) as ws:
        written = {entry.kind for store in (ws._store, ws.tenants._known._store) for entry in store.entries()}
        assert kinds.known().keys() - written == set(), "Give each a step."


def test_the_tour_has_a_step_for_every_command():
    runnable = [path for path, command in surface.each_command() if not hasattr(command, "commands")]
    silent = {path for path in runnable if f"{path} prints JSON" not in FIELDS}
    assert silent == {f"coldboot {name}" for name in _NOT_TOURED}, "Add the others to the tour, and record the surface."


def test_a_config_key_that_the_code_has_dropped_is_noticed(ws, folder):
    for key in ("recent", "allow_secrets", "at_least", "disk_mb", "paths", "read_first", "mode", "notes"):
        with pytest.raises(AssertionError, match="unknown key"):
            list(surface.config_keys(folder, surface.EVERY_CONFIG_KEY.replace(f"{key} =", "dropped =")))


PROMISED = {"Workspace.f()", "Workspace.f takes a=", "Workspace.f needs a", "Workspace.f().size"}


@pytest.mark.parametrize(
    ("added", "removed", "found"),
    [
        ({"Workspace.f takes b=", "g()", "g needs c"}, set(), []),
        (set(), {"Workspace.f needs a"}, []),
        (set(), {"Workspace.f takes a="}, ["gone: Workspace.f takes a="]),
        ({"Workspace.f takes b=", "Workspace.f needs b"}, set(), ["now Workspace.f needs b"]),
    ],
)
def test_a_removal_or_a_new_demand_is_a_break(added, removed, found):
    assert surface.broken(PROMISED, (PROMISED | added) - removed) == found


@pytest.mark.parametrize(
    ("removed", "notes", "may_leave"),
    [
        (PROMISED, "- `ws.f` is gone.", True),
        (PROMISED, "- `ws.g` is gone, and so is f.", False),
        ({"Workspace.f().size"}, "| The result of `f` has no `size` | Use `len` |", True),
        ({"Workspace.f().size"}, "- `f` is quicker.\n- `g().size` is gone.", False),
        (PROMISED, "### Added\n\n- `ws.f`.", False),
        (PROMISED, "Nothing.\n\n## 0.1.0\n\n- `ws.f` is quicker.", False),
        ({"coldboot job retry takes --all"}, "- `job retry` has lost\n  `--all`.", True),
        ({"coldboot job retry takes --all"}, "- `job retry` has lost `--due`.", False),
    ],
)
def test_a_name_may_leave_when_the_changelog_names_it_and_not_otherwise(removed, notes, may_leave):
    promised = PROMISED | {"coldboot job retry", "coldboot job retry takes --all"}
    found = surface.broken(promised, promised - removed, f"# Changelog\n\n## Unreleased\n\n{notes}\n")
    assert (found == []) == may_leave


def test_only_what_the_manual_spells_is_promised():
    page = (
        """# Undo\n`ws.undo(steps=2)` returns its `seq`. In a shell: `coldboot undo --json names`.\n## Sizes\n`size`"""
    )
    shown = ["Workspace.undo()", "Workspace.undo takes steps=", "Workspace.undo().seq", "coldboot undo prints .seq"]
    hidden = ["Workspace.redo()", "Workspace.undo takes force=", "Workspace.undo().size", "coldboot undo prints .names"]
    assert list(filter(surface.Manual([page]).shows, shown + hidden)) == shown
