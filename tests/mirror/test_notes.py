"""Notes and handoffs through real git."""

import os
import shutil

import pytest
from support import processes
from support.clones import texts
from support.commands import coldboot as cli

import coldboot


def test_two_clones_merge_without_conflict_and_a_third_recalls_both_and_repeats_neither(remote, here, there):
    for clone, name in ((here, "zebra"), (there, "walrus")):
        cli("boot", "--run", "nightly", cwd=clone.path)
        cli("note", f"The {name} service restarts at noon", "--run", "nightly", cwd=clone.path)
        cli("once", f"mail:{name}", "--", "sh", "-c", "echo sent >> ../sent", cwd=clone.path)
        cli("handoff", f"Fed the {name}", "--run", "nightly", cwd=clone.path)
    here.share()
    there.share()
    third = remote.clone("third")
    recalled = cli("recall", "which service restarts", cwd=third.path).stdout
    assert "zebra service" in recalled
    assert "walrus service" in recalled
    for name in ("zebra", "walrus"):
        said = cli("once", f"mail:{name}", "--", "sh", "-c", "echo sent >> ../sent", cwd=third.path).stderr
        assert f"done-mail-{name}" in said
    assert (remote.path.parent / "sent").read_text() == "sent\nsent\n"
    assert "Fed the walrus" in cli("boot", cwd=third.path).stdout
    assert third.changes() == []
    cli("verify", cwd=third.path)


def test_a_replacement_is_a_new_file_and_a_clone_gets_the_whole_history(remote, here, ours):
    for day in ("Monday", "Tuesday", "Friday"):
        ours.notes.add(f"Deploys are on {day}", id="deploys")
        assert [line[:2] for line in here.changes()] == ["??"]
        here.share()
    with remote.clone("fresh").open() as ws:
        assert ws.notes.get("deploys").text == "Deploys are on Friday"
        assert [each.text for each in ws.notes.history("deploys")] == [
            each.text for each in ours.notes.history("deploys")
        ]


def test_clones_that_replace_one_note_at_once_agree_on_the_later(remote, here, there, ours, theirs):
    ours.notes.add("first", id="x")
    here.share()
    there.pull()
    assert theirs.notes.get("x").text == "first"
    theirs.notes.add("second", id="x")
    ours.notes.add("third", id="x")
    here.share()
    there.share()
    here.pull()
    with remote.clone("fresh").open() as fresh:
        assert [ws.notes.get("x").text for ws in (ours, theirs, fresh)] == ["third"] * 3


def test_every_field_of_a_note_reaches_a_clone(here, there, ours, theirs):
    fields = {"id": "007", "topic": "no", "author": "Zoë: #1", "at": "2020-02-03T04:05", "thread": "1.10"}
    ours.notes.add("  indented\r\n---\nkind: note\n<<<<<<< HEAD\n", evidence=["file:app.py"], **fields)
    here.share()
    there.pull()
    assert vars(theirs.notes.get("007")) | {"seq": 0} == vars(ours.notes.get("007")) | {"seq": 0}


def test_ids_that_differ_only_in_case_or_look_like_paths_get_safe_files_of_their_own(here, there, ours, theirs):
    ids = ["Key", "key", "../../outside", "/etc/x", "CON", "a" * 200, "日本語", "*?:", ".git"]
    for each in ids:
        ours.notes.add(f"about {each}", id=each)
    assert len({str(each).lower() for each in here.files()}) == len(ids)
    assert all(each.parent.parent == here.history and each.name.isascii() for each in here.files())
    here.share()
    there.pull()
    assert texts(theirs) == texts(ours)


def test_an_edit_comes_in_once_as_a_witnessed_entry_and_travels(remote, here, ours):
    note = ours.notes.add("Deploys are on Monday")
    file = here.edit("Monday", "Friday")  # at once, and at the same size
    assert "Friday" in ours.notes.recall("deploys").text
    [entry] = ours.journal.entries(kind="mirror.edit")
    assert here.path / ours.journal.show(entry.seq).facts["file"] == file
    assert len(ours.notes.history(note.id)) == 2
    here.edit("Friday", "Sunday")
    assert texts(ours) == ["Deploys are on Sunday"]
    shutil.rmtree(here.path / ".coldboot/state/mirror")
    with here.open() as again:
        assert texts(again) == ["Deploys are on Sunday"]
        assert len(again.journal.entries(kind="mirror.edit")) == 2
    assert here.files() == [file]
    here.share()
    with remote.clone("fresh").open() as ws:
        assert texts(ws) == ["Deploys are on Sunday"]
    ours.notes.add("Deploys are daily", id=note.id)
    here.share()
    with remote.clone("later").open() as ws:
        assert texts(ws) == texts(ours) == ["Deploys are daily"]


def test_a_persons_edit_wins_over_a_replacement_that_had_not_seen_it(here, there, ours, theirs):
    ours.notes.add("It is Monday", id="x")
    here.share()
    there.pull()
    there.edit("Monday", "Friday")
    assert texts(theirs) == ["It is Friday"]
    ours.notes.add("It is Tuesday", id="x")
    there.share()
    here.share()
    there.pull()
    assert texts(ours) == texts(theirs) == ["It is Friday"]


@pytest.mark.parametrize("count", [3, 600])
def test_an_edit_in_place_is_seen_among_many_notes_even_if_it_keeps_the_files_time(here, ours, count):
    ours.notes.extend({"text": f"fact <{number}>", "id": str(number)} for number in range(count))
    assert len(here.files()) == 1 + count // 250
    for number in range(count // 5):
        (here.history / f"{number}.md").write_text(f"By hand, {number}")
    for _ in range(3):
        ours.notes.get("1")
    before = here.file_with("fact <1>").stat()
    os.utime(here.edit("fact <1>", "FACT <1>"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ours.notes.get("1").text == "FACT <1>"
    assert ours.journal.entries(kind="mirror.edit")[-1].summary == "replaced 1"
    (here.history / "new").mkdir()
    (here.history / "new/one.md").write_text("---\nid: hand\ntopic: ops\n---\nWritten by hand\n")
    assert ours.notes.get("hand").topic == "ops"


def test_a_file_written_by_hand_is_a_note_that_can_be_edited_and_forgotten(here, ours):
    (here.history / "tips.md").write_text("# Tips\nStaging is slow\n")
    [note] = ours.notes.list()
    assert (note.text, note.source) == ("# Tips\nStaging is slow", ".coldboot/history/tips.md")
    here.edit("slow", "fast")
    assert ours.notes.get(note.id).text.endswith("fast")
    ours.notes.forget(note.id)
    assert (texts(ours), here.holding("Staging")) == ([], [])
    (here.history / "tips.md").write_text("Other words")
    with pytest.warns(coldboot.MirrorWarning, match="was forgotten"):
        assert texts(ours) == []
    (here.history / "tips.md").rename(here.history / "more.md")
    assert texts(ours) == ["Other words"]


def test_missing_and_older_files_mean_nothing(here, ours):
    ours.notes.add("Deploys are on Monday", id="x")
    ours.notes.add("The password hint is quokka", id="gone")
    here.commit()
    here.git("branch", "old")
    here.edit("Monday", "Friday")
    ours.notes.add("Only on main")
    ours.notes.forget("gone")
    here.commit()
    expected, head = texts(ours), ours.journal.entries()[-1].seq
    for branch in ("old", "main", "old"):
        here.git("switch", "-q", branch)
        assert texts(ours) == expected == ["Deploys are on Friday", "Only on main"]
        assert here.changes() == []
    shutil.rmtree(here.history)
    assert (texts(ours), ours.journal.entries()[-1].seq) == (expected, head)


def test_a_forgotten_note_leaves_every_clone_and_the_command_says_that_git_still_has_it(remote, here, there, theirs):
    with here.open() as ws:
        ws.notes.add("The quokka is in the attic", id="x")
    here.share()
    there.pull()
    theirs.notes.get("x")
    theirs.notes.add("The quokka moved to the cellar", id="x")
    said = cli("forget", "x", cwd=here.path)
    assert "git" in said.stdout + said.stderr
    assert here.holding("quokka") == []
    here.share()
    there.share()
    assert not theirs.notes.recall("quokka").notes
    assert (texts(theirs), there.holding("quokka")) == ([], [])
    with (fresh := remote.clone("fresh")).open() as ws:
        assert (texts(ws), fresh.holding("quokka")) == ([], [])
    assert theirs.journal.verify().ok


def test_a_forgotten_id_can_be_written_anew_and_forgotten_again(remote, here, there, ours, theirs):
    for text in ("one", "two", "three"):
        ours.notes.add(text, id="x")
        here.share()
        there.pull()
        with remote.clone(text).open() as fresh:
            assert texts(theirs) == texts(fresh) == [text]
        ours.notes.forget("x")
    here.share()
    there.pull()
    theirs.notes.add("four", id="x")  # with no read in between
    there.share()
    here.pull()
    assert texts(ours) == texts(theirs) == ["four"]


def test_clones_that_forget_neighbours_in_one_file_do_not_conflict(here, there, ours, theirs):
    ours.notes.extend({"text": f"fact <{number}>", "id": str(number)} for number in range(5))
    here.share()
    there.pull()
    for ws, ids in ((ours, "14"), (theirs, "24")):
        for each in ids:
            ws.notes.forget(each)
    here.share()
    there.share()
    here.pull()
    assert texts(ours) == texts(theirs) == ["fact <0>", "fact <3>"]


def test_erased_content_leaves_the_files_and_does_not_come_back(remote, here, there, ours, theirs):
    ours.notes.add("harmless", id="x")
    note = ours.notes.add("quokka note", id="x")
    ours.boot("a job")
    handoff = ours.handoff("quokka handoff")
    here.share()
    there.pull()
    for seq in (note.seq, handoff.seq):
        ours.journal.erase(seq)
    theirs.journal.erase(theirs.notes.get("x").seq)
    assert here.holding("quokka") == there.holding("quokka note") == []
    there.git("restore", ".")
    assert texts(theirs) == []
    here.share()
    with remote.clone("fresh").open() as ws:
        assert texts(ws) == texts(ours) == []
    here.git("checkout", "HEAD~", "--", ".coldboot")
    assert "quokka" not in ours.boot().text


def test_what_an_ingest_retires_leaves_recall_in_a_clone_too(here, there, ours, theirs):
    (here.path / "NOTES.md").write_text("# One\nalpha\n\n# Two\nbeta\n")
    ours.ingest(here.path / "NOTES.md")
    here.share()
    there.pull()
    theirs.ingest(there.path / "NOTES.md")
    assert there.changes() == []
    for content in ("# One\nalpha\n", "# One\nalpha\n\n# Two\nbeta\n"):
        (here.path / "NOTES.md").write_text(content)
        ours.ingest(here.path / "NOTES.md")
        here.share()
    there.git("fetch", "-q")
    for commit, count in (("origin/main~", 1), ("origin/main", 2)):
        there.git("merge", "-q", commit)
        assert len(texts(theirs)) == count


def test_an_edit_of_a_handoff_changes_its_words_but_not_what_was_witnessed(here, ours):
    ours.boot("a job")
    ours.kv.put("cursor", 1)
    witnessed = ours.handoff("Next, fix the parser").witnessed
    here.edit("parser", "lexer")
    here.edit("witnessed: ", "witnessed: All tests pass\nformerly: ")
    page = ours.boot().text
    assert ("fix the lexer" in page, witnessed in page, "All tests pass" in page) == (True, True, False)
    assert len(ours.journal.entries(kind="mirror.edit")) == 1


def test_a_kill_between_the_commit_and_its_file_loses_nothing(here):
    code = """
        import coldboot, os
        from support.processes import die
        ws = coldboot.open()
        from coldboot.base.system import fs
        fs.replace = lambda *paths: die()
        ws.notes.add("written just before the end")
    """
    processes.run(here.path, code, status=processes.KILLED)
    assert here.files() == []
    cli("recall", "anything", cwd=here.path)
    assert here.file_with("just before the end")


def test_a_history_that_cannot_be_written_is_named_and_written_later(here, ours):
    shutil.rmtree(here.history)
    here.history.write_text("in the way")
    with pytest.warns(coldboot.MirrorWarning, match="journal is ahead"):
        ours.notes.add("kept all the same")
    here.history.unlink()
    assert texts(ours) == ["kept all the same"]
    assert here.file_with("kept all the same")
