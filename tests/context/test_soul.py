"""The soul's report, and additions to it."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support import processes
from support.commands import coldboot as command
from support.commands import json_of

import coldboot
from coldboot.context.soul_text import SCAFFOLD

FOUR = "I keep the books.\nCafé owners trust me.\nTruth beats speed.\nI say what I do not know.\n"
ADDITION = "A correction is worth more than a café's praise."


@pytest.fixture
def soul(ws, folder):
    (folder / ".coldboot/soul.md").write_text(FOUR)
    return folder / ".coldboot/soul.md"


def test_length_is_in_words_against_the_configured_limit(ws, soul):
    (soul.parent / "config.toml").write_text("[soul]\nlimit = 15")
    soul.write_text(f"{SCAFFOLD}# Soul\n\n- {FOUR}<!-- not\nshown -->正直に書く。")
    assert "Length: 22 of 15 words: 7 over the limit" in command("soul").stdout


def test_a_scaffold_or_no_file_is_a_soul_not_yet_written(ws, soul):
    soul.write_text(SCAFFOLD)
    report = ws.soul.report()
    assert (report.words, report.stands_alone, report.operational, soul.read_text()) == (0, False, [], SCAFFOLD)
    soul.unlink()
    assert ws.soul.report() == report


@pytest.mark.parametrize(
    ("text", "flaw"),
    [
        (FOUR, None),
        (f"# Soul\n\n{FOUR}\nMore follows.", None),
        (f"Soul\n====\n{FOUR}More follows.", None),
        ("Honest\nPlain\nKind\nBrief\nCurious", None),
        ("A.\nB.\nC.\nI hold that money is\nonly trust.", "middle of a sentence"),
        ("A.\nB.\nC.\nI am kind and\nI say why.", "middle of a sentence"),
        ("A.\nB.\nC.\nI value:\n\n- truth", "introducing"),
        ("A.\nB.\n- truth\n- care\n- speed", "middle of a list"),
        ("A.\nMy values are listed below.\nC.\nD.\nE.", "points to"),
        ("Word " * 130 + ".", "not short"),
        ("Remember to run the tests.\nB.", "operational"),
    ],
)
def test_whether_the_first_four_lines_stand_alone(ws, soul, text, flaw):
    soul.write_text(text)
    report = ws.soul.report()
    assert (report.stands_alone, [flaw in each for each in report.flaws]) == (not flaw, [True] * bool(flaw))


@pytest.mark.parametrize(
    ("line", "belongs"),
    [
        ("Remember to update the changelog.", "note"),
        ("- **Don\u2019t forget to** tell Bo.", "note"),
        ("TODO: rotate the keys", "note"),
        ("I care. Make sure the feed validates.", "note"),
        ("Run `make lint` first.", "note"),
        ("1. Always run the tests before committing.", "guard"),
        ("Never push to main.", "guard"),
        ("Do not edit files in migrations/ by hand.", "guard"),
        ("Never use git push --force.", "guard"),
        ("Never lie to a reader.", None),
        ("Always prefer the plain word.", None),
        ("Remember that readers are people.", None),
        ("I write to make sure nobody is misled.", None),
        ("I never commit to what I cannot do -- and I say so.", None),
        ("Use well-worn words, and/or none.", None),
    ],
)
def test_operational_lines_are_told_from_values(ws, soul, line, belongs):
    soul.write_text(f"<!--\nRemember to answer.\n-->\n{FOUR}{line}\n")
    assert [(each.line, each.belongs) for each in ws.soul.report().operational] == [(8, belongs)] * bool(belongs)


def test_the_command_that_moves_a_line_keeps_it_as_text(ws, soul):
    soul.write_text(f"{FOUR}- Remember to run `touch a` and $(touch b), as Bo's\n  script does; touch c\n")
    [line] = ws.soul.report().operational
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(line.command, shell=True, check=True, env=os.environ | {"PATH": path})
    assert ws.notes.list()[0].text == "Remember to run `touch a` and $(touch b), as Bo's script does; touch c"
    assert os.listdir() == [".coldboot"]


def test_growth_is_seen_by_boots(ws, soul):
    assert ws.soul.report().growth is None
    ws.boot()
    soul.write_text(FOUR + "More. " * 5)
    growth = ws.soul.report().growth
    assert (growth.words, growth.is_fast) == (5, False)


def test_growth_is_seen_by_git_over_the_last_thirty_days(ws, soul):
    subprocess.run(["git", "init", "-q"], check=True)
    for days, words in ((90, 10), (40, 100), (10, 130)):
        soul.write_text("word " * words, encoding="utf-16")
        at = f"{datetime.now(UTC) - timedelta(days):%Y-%m-%dT%H:%M:%SZ}"
        script = (
            f"git add {soul} && GIT_COMMITTER_DATE={at} git -c user.name=t -c user.email=t@example.com commit -qm m"
        )
        subprocess.run(script, shell=True, check=True)
    soul.write_text("word " * 160)
    growth = ws.soul.report().growth
    assert (growth.words, growth.words_a_week, growth.is_fast) == (60, 14.0, True)


def test_an_agent_proposes_and_only_a_persons_acceptance_changes_the_soul(ws, soul):
    key = json_of("--actor", "agent", "soul", "propose", ADDITION, "--reason", "A reader thanked us.")["id"]
    page = ws.boot().text
    assert (soul.read_text(), key in page, ADDITION in page) == (FOUR, True, False)
    assert "Because: A reader thanked us." in command("soul").stdout
    command("--actor", "bo", "soul", "accept", key)
    assert (ws.soul.accept(key).status, soul.read_text()) == ("accepted", f"{FOUR}\n{ADDITION}\n")
    entries = [(entry.kind, entry.actor) for entry in ws.journal.entries() if entry.kind.startswith("soul")]
    assert (entries, ws.soul.report().proposals) == ([("soul.propose", "agent"), ("soul.accept", "bo")], [])


@pytest.mark.parametrize("verb", ["accept", "reject"])
def test_a_cell_cannot_settle_a_proposal(ws, soul, verb):
    key = ws.soul.propose(ADDITION, reason="Earned.").id
    ws.provide("host", ws)
    assert "A cell cannot" in ws.exec(f"host.soul.{verb}({key!r})").error.message
    assert (soul.read_text(), len(ws.soul.report().proposals)) == (FOUR, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("newline", "text"), [("\n", FOUR), ("\r\n", FOUR.strip()), ("\r", FOUR + "\n")])
def test_an_addition_keeps_the_files_encoding_and_line_ends(ws, soul, encoding, newline, text):
    soul.write_text(text, encoding=encoding, newline=newline)
    ws.soul.accept(ws.soul.propose(ADDITION, reason="Earned.").id)
    assert soul.read_bytes() == f"{FOUR}\n{ADDITION}\n".replace("\n", newline).encode(encoding)


def test_an_addition_to_a_file_in_another_encoding_still_waits(ws, soul):
    soul.write_text(f"Café.\n{FOUR}", encoding="cp1252")
    with pytest.raises(coldboot.Error, match="line 1 is not valid UTF-8"):
        ws.soul.accept(proposal := ws.soul.propose(ADDITION, reason="Earned.").id)
    soul.write_text(FOUR)
    assert [each.id for each in ws.soul.report().proposals] == [proposal]


def test_accepting_again_finishes_an_acceptance_that_was_killed(ws, folder, soul):
    key = ws.soul.propose(ADDITION, reason="Earned.").id
    program = "import coldboot; from support import processes; ws = coldboot.open()\n"
    processes.run(
        folder, f"{program}processes.at_point(ws, 'committed'); ws.soul.accept({key!r})", status=processes.KILLED
    )
    ws.soul.accept(key)
    assert (soul.read_text(), len(ws.journal.entries(kind="soul.accept"))) == (f"{FOUR}\n{ADDITION}\n", 1)


def test_additions_are_rare_and_earned(ws, soul):
    def refusal(text, reason="Earned."):
        with pytest.raises(coldboot.Error) as error:
            ws.soul.propose(text, reason=reason)
        return f"{error.value} {error.value.hint}"

    assert "reason is empty" in refusal(ADDITION, " ")
    assert "coldboot note 'Remember to lint.'" in refusal("Remember to lint.")
    assert "over 1,000" in refusal("Long. " * 200)
    rejected = ws.soul.reject(ws.soul.propose(ADDITION, reason="Earned.").id)
    assert "rejected this" in refusal(ADDITION.upper())
    with pytest.raises(coldboot.Error, match="was rejected"):
        ws.soul.accept(rejected.id)
    assert len({ws.soul.propose(text, reason="Earned.").id for text in ("A.", "B.", "A.", "C.")}) == 3
    assert "3 proposals are waiting" in refusal("D.")
    assert soul.read_text() == FOUR
