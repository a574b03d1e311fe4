"""CHOFF markers act in the agent's own text, when that is switched on, and nowhere else."""

import re
import subprocess
import sys

import pytest
from support.shared import data

import coldboot


def say(window, text):
    return window.add(text, kind="assistant")


def branch_names(ws):
    return [each.name for each in ws.branches()[1:]]


def test_state_and_patterns_are_stored_with_the_window(ws):
    say(
        ws.context(budget=500, choff=True), "{state:calm} &pattern:bisect|rising| {state:weighted|wary[0.6]|keen[0.4]|}"
    )
    with coldboot.open() as again:
        say(again.context(), "&pattern:bisect|steady| &pattern:retry|falling|")
        stance = again.context().stance
        assert "State: wary 0.6, keen 0.4" in again.context().render().text
    assert stance.state == {"wary": 0.6, "keen": 0.4}
    assert stance.patterns == {"bisect": "steady", "retry": "falling"}


def test_a_pattern_weighs_on_what_is_collected(ws):
    def survives(name, choff):
        window = ws.context(name, budget=350, choff=choff)
        say(window, "&pattern:deadlock_hunt|rising|")
        clue = window.add("A deadlock needs both locks.", kind="document")
        other = window.add("A spare laptop is in the drawer.", kind="document")
        for n in range(99):
            say(window, f"Tick{n}.")
            if window.get(other.id).form == "stored":
                return window.get(clue.id).form == "whole"
        raise AssertionError("nothing was collected")

    assert survives("on", True)
    assert not survives("off", False)


def test_markers_do_nothing_in_code_tool_output_recalled_text_or_when_off(ws):
    markers = "{state:angry} [context:billing] {branch:x}"
    say(ws.context("off", budget=500), markers)
    window = ws.context(budget=900, choff=True)
    say(window, f"```\n{markers}\n```\nand `{markers}`")
    window.add("{}", kind="tool_call", tool="read")
    window.add(markers, kind="tool_result")
    window.add(markers)
    window.quote(note=ws.notes.add(markers).id)
    window.render("angry billing")
    assert window.stance.line() == ws.context("off").stance.line() == ""
    assert branch_names(ws) == []


def test_context_loads_the_module_and_the_notes_of_that_name_and_then_lets_them_go(ws, folder):
    skill = folder / ".coldboot/skills/billing"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: billing\ndescription: Invoices.\n---\nAmounts are in cents.\n")
    ws.notes.add("Refunds need approval.", topic="billing")
    window = ws.context(budget=2000, choff=True)
    say(window, "[context:billing] Let me look.")
    assert "Amounts are in cents." in window.render().text
    assert "Refunds need approval." in window.render().text
    assert [each.name for each in ws.skills.active()] == ["billing"]
    say(window, "[context:lunch]")
    assert "cents" not in window.render().text
    assert "Refunds" not in window.render().text


def test_a_branch_is_a_real_one_with_its_own_variables_until_it_is_merged(ws):
    window = ws.context(budget=900, choff=True)
    say(window, "Two ideas. {branch:cache|Stale cache} Perhaps the cache.")
    assert window.branch == "main.cache"
    with coldboot.open(branch=window.branch) as side:
        side.vars["hits"] = 3
    say(window, "{branch_end:cache} Back.")
    assert window.branch == "main"
    assert "Perhaps the cache" not in window.render().text
    assert "hits" not in ws.vars
    say(window, "→merge{branch:cache}")
    assert "Perhaps the cache" in window.render().text
    assert ws.vars["hits"] == 3


def test_what_a_marker_cannot_do_is_told_in_the_window(ws):
    window = ws.context(budget=900, choff=True)
    say(window, "{branch:a} {branch:b} inner {branch_end:a} →merge{branch:nowhere}")
    assert window.branch == "main"
    with coldboot.open(branch="main.a") as side:
        side.vars["x"] = 1
    ws.vars["x"] = 2
    say(window, "→merge{branch:a}")
    assert "no branch nowhere" in window.render().text
    assert "Both main and main.a changed 'x'" in window.render().text
    assert ws.vars["x"] == 2


def test_a_marker_whose_name_cannot_be_seen_does_nothing(ws):
    window = ws.context(budget=500, choff=True)
    say(window, "[context:\u200b] {branch:\u200b} Onward.")
    assert (window.branch, window.stance.context) == ("main", None)


@pytest.mark.system
def test_the_essay_on_context_opens_and_merges_its_five_branches(ws):
    essay = (data("choff") / "context_as_runtime_exploration.md").read_text(encoding="utf-8")
    window = ws.context(budget=8000, choff=True)
    say(window, essay)
    ids = ["living_space", "runtime_props", "choff_runtime", "persistence", "phenomenology"]
    assert branch_names(ws) == [f"main.{id}" for id in ids]
    assert [each.summary for each in ws.journal.entries(kind="merge")] == [f"merged main.{id}" for id in ids]
    assert "".join(each.text for each in window.items(stored=True)) == essay
    assert window.stance.state
    code = "import coldboot; w = coldboot.open().context(); print(ascii([w.branch, w.stance, w.render().text]))"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert found == ascii(["main", window.stance, window.render().text]) + "\n"


def test_branches_opened_one_after_another_are_siblings(ws):
    window = ws.context(budget=900, choff=True)
    say(window, "Three ideas. {branch:a} Try zebra. {branch:b} Try quartz. {branch:c} Try walrus.")
    for id, word in {"a": "zebra", "b": "quartz", "c": "walrus"}.items():
        with coldboot.open(branch=f"main.{id}") as side:
            side.vars[id] = 1
            assert re.findall("zebra|quartz|walrus", side.context().render().text) == [word]
    say(window, "→merge{branch:b}")
    assert (window.branch, list(ws.vars)) == ("main", ["b"])
    assert "quartz" in window.render().text and "walrus" not in window.render().text
    assert "Not merged: a, c." in ws.boot().text
