"""Markdown, text and rows into notes."""

import base64
import json
import random
import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from support.commands import coldboot as run

import coldboot
from coldboot.memory.ingest import notes as ingested_notes
from coldboot.memory.ingest import prose

RULES = """\
---
title: Rules
---
Read this first.

# Project

## Build
Run the tests:

```sh
# not a heading
make test
```

---

Deploy
------
Use the café server.

[wiki]: https://example.com/wiki

## Never push on Friday
"""
NOTES = {
    "title: Rules\n\nRead this first.",
    "Project > Build\nRun the tests:\n\n```sh\n# not a heading\nmake test\n```",
    "Project > Deploy\nUse the café server.\n\n[wiki]: https://example.com/wiki",
    "Project > Never push on Friday",
}


@pytest.fixture
def save(ws, folder):
    def save(content, name="CLAUDE.md", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ws.ingest(name, **options)

    return save


def notes(ws):
    return ws.notes.list(limit=10_000)


def texts(ws):
    return {note.text for note in notes(ws)}


def counts(result):
    return result.added, result.replaced, result.removed, result.unchanged


def test_markdown_is_split_at_its_headings_and_can_be_recalled(ws, save):
    save(RULES, topic="project")
    assert texts(ws) == NOTES
    found = ws.notes.recall("which server do we deploy to?", topic="project").notes[0]
    assert found.text.startswith("Project > Deploy") and found.source == "CLAUDE.md"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saving_it_another_way_changes_nothing(save, encoding):
    save(RULES)
    again = save(RULES.replace("\n", " \r\n").encode(encoding))
    assert (counts(again), again.seq) == ((0, 0, 0, 4), None)


def test_an_edit_replaces_its_note_and_a_section_that_has_gone_is_retired(ws, save):
    save(RULES)
    [deploy] = [note for note in notes(ws) if "Deploy" in note.text]
    edited = RULES.replace("café", "blue").replace("## Never push on Friday", "").replace("## B", "## New\nIt.\n## B")
    assert counts(save(edited)) == (1, 1, 1, 2)
    assert "blue server" in ws.notes.get(deploy.id).text
    assert len(ws.notes.history(deploy.id)) == 2
    assert not any("Friday" in text for text in texts(ws))
    assert (counts(save(RULES)), texts(ws)) == ((1, 1, 1, 2), NOTES)


def test_a_forgotten_note_stays_forgotten(ws, save):
    save(RULES)
    ws.notes.forget(next(note.id for note in notes(ws) if "Friday" in note.text))
    assert save(RULES).added == 0
    assert len(notes(ws)) == 3


@pytest.mark.parametrize(("was", "now"), [("", "- "), ("", "> "), ("- ", ""), ("1. ", "2. "), ("- [ ] ", "- [x] ")])
def test_a_forgotten_paragraph_stays_forgotten_as_an_item_or_a_quotation(ws, save, was, now):
    save(f"# Leave\n{was}Mira is away for surgery in March.\n")
    ws.notes.forget(notes(ws)[0].id)
    save(f"# Away\n{now}Mira is away for surgery in March.\n\nBo is in Oslo.\n")
    assert [note.text for note in notes(ws)] == ["Away\nBo is in Oslo."]


def test_equal_headings_and_ids_that_collide_each_keep_their_note(ws, save, monkeypatch):
    real = ingested_notes.note_id
    monkeypatch.setattr(ingested_notes, "note_id", lambda seed: "1" * 12 if "section" in seed else real(seed))
    for name in ("a.md", "b.md") * 2:
        save("# Fixed\nSame.\n# Fixed\nSame.\n# Other\nThing.\n", name)
    assert (len(notes(ws)), len(ws.journal.entries(kind="ingest"))) == (6, 2)


@pytest.mark.parametrize("name", ["long.md", "long.txt"])
def test_long_text_is_cut_into_short_notes_and_no_word_is_lost(ws, save, name, monkeypatch):
    monkeypatch.setattr(prose, "_WINDOW_CHARACTERS", 500)
    words, chance = (f"w{n}" for n in range(10**6)), random.Random(1)

    def some(most):
        return " ".join(next(words) for _ in range(chance.randint(1, most)))

    shapes = ["{}\n\n", "- {}\n", "```\n# {}\n\n```\n", "> {}\n\n", "## Part\n{}\n"]
    content = "".join(chance.choice(shapes).format(some(chance.choice([5, 50, 500]))) for _ in range(80))
    save(content, name)
    found = re.findall(r"w\d+", " ".join(note.text for note in notes(ws)))
    assert sorted(found) == sorted(re.findall(r"w\d+", content))
    assert all(len(text) < 1300 or "```" in text for text in texts(ws))


def test_a_new_paragraph_of_text_adds_one_note(save):
    save("One.\n\nTwo,\non two lines.\n", "README")
    assert counts(save("Zero.\n\nOne.\n\nTwo,\non two lines.\n", "README")) == (1, 0, 0, 2)


@pytest.mark.parametrize("name", ["key.md", "key.txt"])
def test_cutting_does_not_hide_a_secret_from_redaction(ws, save, name):
    body = base64.encodebytes(random.Random(1).randbytes(2400)).decode()
    kind = "PGP PRIVATE KEY BLOCK"
    with pytest.warns(coldboot.SecretWarning):
        save(f"-----BEGIN {kind}-----\n\n{body}-----END {kind}-----\n", name)
    assert not any(line in text for line in body.split() for text in texts(ws))


def test_a_folder_follows_its_files_as_they_come_and_go(ws, folder):
    for name in ("notes/AGENTS.md", "notes/deep/b.txt", "notes/.git/c.md", "notes/d.png", "notes2/e.md"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"About {name}")
    (folder / "notes/CLAUDE.md").symlink_to("AGENTS.md")
    (folder / "notes/outside.md").symlink_to("../notes2/e.md")
    done = ws.ingest("notes")
    assert done.files == ["notes/AGENTS.md", "notes/deep/b.txt"]
    assert "d.png, outside.md" in done.notices[0]
    assert ws.ingest("notes/CLAUDE.md").unchanged == ws.ingest("notes2").added == 1
    (folder / "notes2/e.md").unlink()
    (folder / "notes/deep/b.txt").unlink()
    assert counts(ws.ingest("notes")) == (0, 0, 1, 1)
    assert texts(ws) == {"About notes/AGENTS.md", "About notes2/e.md"}
    assert counts(ws.ingest(".")) == (0, 0, 1, 1)
    assert ws.journal.verify().ok


def test_one_bad_file_keeps_the_whole_folder_out(ws, folder):
    (folder / "a.md").write_text(RULES)
    (folder / "b.md").write_bytes(b"fine\nand \0 not")
    with pytest.raises(coldboot.Error, match=r"b\.md, line 2"):
        ws.ingest(".")
    assert ws.journal.entries() == []


def test_rows_become_notes_with_the_fields_that_they_name(ws, save):
    content = "ID;Title;Body;Author;Date;Votes\n007;Crash;1.234;Ada;31.01.2024;5\n008;;;Bo;;1\n"
    done = save(content, "bugs.csv", into="notes")
    [note] = notes(ws)
    assert (note.text, note.author, note.at) == ("Crash\n1.234", "Ada", datetime(2024, 1, 31, tzinfo=UTC))
    assert "on line 3" in done.notices[0] and "(Votes)" in done.notices[1]
    assert counts(save(content.replace("Crash", "Hang"), "bugs.csv", into="notes")) == (0, 1, 0, 0)
    assert counts(save(content, "other.csv", into="notes")) == (1, 0, 0, 0)


def test_the_command_maps_columns_to_fields(ws, folder):
    (folder / "chat.jsonl").write_text(json.dumps({"no": "007", "say": "Hello", "ms": 1706659200000}))
    shown = run("ingest", "chat.jsonl", "--text", "say", "--field", "id=no", "--field", "at=ms").stdout
    assert shown == "Ingested chat.jsonl: 1 note added.\n"
    assert ws.notes.get("007").at == datetime(2024, 1, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    ("second", "options", "said"),
    [
        ({"text": "b", "at": "soon"}, {}, "line 2: 'soon' is not a time"),
        ({"text": "b", "at": "01/02/2024"}, {}, "line 2: '01/02/2024' is ambiguous"),
        ({"text": "b", "id": 1}, {"fields": {"id": "id"}}, "line 2: the id '1' is on an earlier row"),
        ({"text": "b" * (2 << 20)}, {}, "line 2: The note is over 1 MiB"),
        ([5], {}, "line 2: the item is neither"),
        ({"text": "b"}, {"text": "txt"}, "no column 'txt'"),
    ],
    ids=range(6),
)
def test_a_row_that_cannot_be_a_note_is_reported_with_its_line(ws, save, second, options, said):
    with pytest.raises(coldboot.Error, match=said):
        save(f'{{"id": 1, "text": "a"}}\n{json.dumps(second)}\n', "n.jsonl", into="notes", **options)
    assert ws.journal.entries() == []


def test_markdown_can_go_into_a_table_too(ws, save):
    save(RULES, table="rules")
    assert ws.records.query("SELECT file, line FROM rules WHERE heading = 'Project > Deploy'") == [
        {"file": "CLAUDE.md", "line": 18}
    ]


def test_a_fresh_clone_knows_which_notes_came_from_a_file(ws, save, folder, tmp_path_factory):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], check=True)

    git("init", "-q")
    ws.init()
    save(RULES)
    git("add", "-A")
    git("commit", "-qm", "Rules")
    clone = tmp_path_factory.mktemp("clone")
    git("clone", "-q", ".", clone)
    (clone / "CLAUDE.md").write_text(RULES.replace("## Never push on Friday", ""))
    with coldboot.open(clone) as other:
        assert counts(other.ingest(clone / "CLAUDE.md")) == (0, 0, 1, 3)


@pytest.mark.parametrize(
    "front",
    [
        "---\n# reviewed each spring\nowner: ops\n---\n",
        '\n---\n\n"the owner": ops\n# reviewed\n...\n',
        "---\n# only a comment\n---\n",
        '+++\n# reviewed\nowner = "ops"\n+++\n',
        "---\n" + "# comment\nkey: value\n" * 150 + "---\n",
    ],
    ids=range(5),
)
def test_front_matter_heads_no_section(ws, save, front):
    save(f"{front}\n## Backups\nThey run at night.\n")
    assert "Backups\nThey run at night." in texts(ws)


def test_a_rule_at_the_top_is_not_front_matter(ws, save):
    save("---\n# One\n\nNote: this.\n\n---\n# Two\nThat.\n")
    assert texts(ws) == {"One\nNote: this.", "Two\nThat."}


@pytest.mark.parametrize("window", [20, 10_000])
@pytest.mark.parametrize(
    ("block", "kept"),
    [
        ("\n<!--\n## Old way\nUse FTP.\n-->\n", ""),
        ("<!-- ## Old way\n\nUse FTP\n---\n--> Really.\n", "Really."),
        ("- Step.\n  <!--\n# Old way\nUse FTP. -->\n", "- Step."),
        ("\n{/*\n## Old way\nUse FTP.\n*/}\n", ""),
        ("\n<PRE>\n# make\n\n# test\n</pre>\n", "# make\n\n# test"),
        ("\n$$\na\n=\nb\n$$\n", "a\n=\nb"),
        ("\n```\n<!--\n```\n", "<!--"),
    ],
    ids=range(7),
)
def test_no_heading_is_found_in_a_comment_or_in_verbatim_text(ws, save, monkeypatch, block, kept, window):
    monkeypatch.setattr(prose, "_WINDOW_CHARACTERS", window)
    save(f"# Deploy\nUse the pipeline.\n{block}\nTag it first.\n# Next\nMore.\n")
    [deploy] = texts(ws) - {"Next\nMore."}
    assert deploy.startswith("Deploy\nUse the pipeline.") and deploy.endswith("Tag it first.")
    assert kept in deploy and "FTP" not in deploy


TEAM = "# Team\n\n## Leave\nMira is away for surgery in March.\n\n## Desk\nSecond floor.\n"


def about(ws, word):
    return [note for note in notes(ws) if word in note.text]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("people.md", TEAM),
        ("people.md", TEAM.replace("March", "May")),
        ("team.md", TEAM.replace("# Team", "# Staff")),
        ("team.md", TEAM.replace("away for", "away\nfor").replace("Leave", "Absence")),
        ("team.md", "# Team\n## Desk\nSecond floor.\n\nMira is away for surgery in March.\n"),
        ("team.txt", "Mira is away for surgery in March.\n\nSecond floor.\n"),
    ],
    ids=["renamed", "renamed and edited", "another title", "wrapped", "in another section", "as plain text"],
)
def test_a_forgotten_note_stays_forgotten_wherever_it_turns_up(ws, save, folder, name, content):
    save(TEAM, "team.md")
    ws.notes.forget(about(ws, "surgery")[0].id)
    (folder / "team.md").unlink()
    assert "forgotten" in save(content, name).notices[0]
    assert about(ws, "Second floor") and not about(ws, "surgery")
    assert save(content, name).seq is None and ws.journal.verify().ok


@pytest.mark.parametrize("exported", ["before the ingest", "after the ingest"])
@pytest.mark.parametrize("name", ["team.md", "people.md"])
def test_a_forgotten_note_stays_out_of_an_ingest_after_an_older_export_is_imported(folder, exported, name):
    (folder / "team.md").write_text(TEAM)
    with coldboot.open(folder) as ws:
        ws.notes.add("An earlier note.")
        if exported == "before the ingest":
            ws.export("older.coldboot")
        ws.ingest("team.md")
        if exported == "after the ingest":
            ws.export("older.coldboot")
        ws.notes.forget(about(ws, "surgery")[0].id)
    coldboot.import_("older.coldboot", replace=True)
    (folder / "team.md").rename(folder / name)
    with coldboot.open(folder) as ws:
        ws.ingest(name)
        assert about(ws, "Second floor") and not about(ws, "surgery")
        assert ws.journal.verify().ok


def test_an_erased_note_stays_erased_when_its_file_moves(ws, save, folder):
    save("# Team\n## Desk\nSecond floor.\n", "team.md")
    ws.journal.erase(save(TEAM, "team.md").seq)
    for old, new in ("team.md", "a.md"), ("a.md", "b.md"):
        (folder / old).rename(folder / new)
        ws.ingest(new)
        assert texts(ws) == {"Team > Desk\nSecond floor."}


def test_forgetting_a_note_holds_back_no_other(ws, save, folder):
    save(TEAM, "team.md"), save(TEAM, "copy.md"), save("# Journal\nIt rained.\n", "monday.md")
    ws.notes.forget(next(note.id for note in about(ws, "surgery") if note.source == "team.md"))
    ws.notes.forget(about(ws, "rained")[0].id)
    (folder / "monday.md").unlink()
    assert save(TEAM, "copy.md").seq is None
    assert save("# Journal\nThe sun shone.\n", "tuesday.md").added == 1
    assert save("# Team\n## Leave\nTwenty days a year.\n", "other.md").added == 1


@pytest.mark.on_files
def test_a_clone_knows_a_file_that_has_moved_and_retires_none_that_it_never_had(ws, save, folder, tmp_path_factory):
    subprocess.run(["git", "init", "-q"], check=True)
    ws.init()
    save(TEAM, "team.md"), save("Not tracked.", "mine.md")
    ws.notes.forget(about(ws, "surgery")[0].id)
    clone = tmp_path_factory.mktemp("clone")
    shutil.copytree(folder / ".coldboot", clone / ".coldboot", ignore=shutil.ignore_patterns("state"))
    (clone / "people.md").write_text(TEAM)
    with coldboot.open(clone) as other:
        other.ingest(clone)
        assert sorted(note.source for note in notes(other)) == ["mine.md", "people.md"]


def test_the_century_of_a_notes_time_is_asked_for(ws, save):
    row = '{"text": "Born", "at": "1/31/68"}'
    with pytest.raises(coldboot.BadInput, match="could be in 1968 or in 2068"):
        save(row, "n.jsonl", into="notes")
    save(row, "n.jsonl", into="notes", latest_year=2027)
    assert notes(ws)[0].at.year == 1968


@pytest.mark.parametrize(
    ("name", "topic", "text"),
    [
        (
            "a.md",
            None,
            "# Done\n\n- 2026-03-03: Worm bins\n- **2026-03-02** - Saving seeds\n* Pruning (1 March 2026)\n",
        ),
        ("post-log.md", None, "# Posts\n\n1. Pruning\n2. Saving seeds\n3. Worm bins\n"),
        ("a.md", "posts", "- Pruning\n- Saving seeds\n- Worm bins\n"),
        ("a.md", None, "# A\n## 2026-03-03\n- Worm bins\n## 2026-03-01\n- Pruning\n- Saving seeds\n"),
    ],
)
def test_a_log_comes_in_as_a_note_for_each_item_with_the_newest_first(ws, name, topic, text):
    (ws.path / name).write_text(text)
    ws.ingest(name, topic=topic)
    assert [each.text for each in ws.notes.list()] == ["Worm bins", "Saving seeds", "Pruning"]
    with pytest.raises(coldboot.Duplicate):
        ws.notes.add("Saving seeds", topic=topic or "notes", unique=True)
    (ws.path / name).write_text(f"{text}- 2026-04-01 Mulch\n")
    assert (ws.ingest(name, topic=topic).added, len(ws.notes.list())) == (1, 4)


def test_a_list_in_prose_stays_whole(ws):
    (ws.path / "setup.md").write_text("# Setup\n\nFirst:\n\n- Clone it\n- Build it\n- Run it\n")
    assert ws.ingest("setup.md").added == 1
