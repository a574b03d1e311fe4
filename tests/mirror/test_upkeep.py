"""Where the mirror meets erase, forget, export and the config."""

import pytest
from support import processes
from support.clones import texts
from support.commands import coldboot as command

import coldboot


@pytest.mark.parametrize("is_edited", [False, True])
def test_erasing_a_job_takes_every_copy_and_leaves_the_handoffs_words(remote, here, ours, is_edited):
    ours.boot("quokka job")
    handoff = ours.handoff("wombat words")
    if is_edited:
        here.edit("wombat words", "wombat phrases")
    ours.journal.erase(ours.journal.entries(kind="boot")[0].seq)
    assert here.holding("quokka") == []
    here.share()
    with remote.clone("fresh").open() as theirs:
        for ws in (ours, theirs):
            assert ("wombat phrases" if is_edited else "wombat words") in ws.boot().text
    ours.journal.erase(handoff.seq)
    assert not any("wombat" in file.read_text() for file in here.files())
    assert ours.journal.verify().ok


def test_forget_admits_a_broken_file_and_blanks_it_once_it_is_mended(here, ours):
    ours.notes.add("quokka", id="animal")
    file = here.edit("quokka", "<<<<<<< HEAD\nquokka\n=======\n>>>>>>> side")
    said = command("forget", "animal", cwd=here.path)
    assert "may still hold it" in said.stdout and file.name in said.stderr
    file.write_text(file.read_text().replace("<<<<<<< HEAD\nquokka\n=======\n>>>>>>> side", "quokka"))
    with here.open() as ws:
        assert ws.notes.list() == []
    assert here.holding("quokka") == []


def test_a_fresh_clone_lists_and_exports_the_history_that_it_came_with(remote, here, ours, folder):
    ours.effects.once("pay", lambda: 1)
    here.share()
    with remote.clone("lists").open() as ws:
        assert ws.journal.entries()
    with remote.clone("exports").open() as ws:
        assert ws.export(folder / "backup").entries


@pytest.mark.parametrize("mistake", ["[boot]\nbudjet = 1", "[boot", "resultz = true"])
def test_a_mistake_in_the_config_does_not_turn_the_mirror_back_on(here, mistake):
    (here.path / ".coldboot/config.toml").write_text(f"[mirror]\nenabled = false\n{mistake}\n")
    with coldboot.open(here.path) as ws:
        ws.notes.add("private")
    assert here.files() == []


def test_a_writer_that_is_stopped_as_it_renames_a_file_blocks_no_reader(here, there, theirs):
    program = """
        import os, signal, coldboot
        from coldboot.base.system import fs
        move = fs.replace
        fs.replace = lambda a, b: (str(b).endswith(".md") and os.kill(os.getpid(), signal.SIGSTOP), move(a, b))
        coldboot.open().notes.add("Written by the stopped one")
    """
    theirs.notes.add("Pulled meanwhile")
    there.share()
    writer = processes.start(here.path, program)
    try:
        processes.wait_until_stopped(writer)
        here.pull()
        with here.open() as ws:  # one that waited out the lock would warn, which is an error here
            assert texts(ws) == ["Pulled meanwhile", "Written by the stopped one"]
            assert (bool(ws.journal.entries()), ws.status().problems) == (True, [])
    finally:
        processes.kill(writer)
    with here.open() as ws:
        assert (len(texts(ws)), len(here.files())) == (2, 2)


def test_an_erasure_reaches_the_copies_in_other_clones_but_never_the_original(remote, here, there, ours, theirs):
    ours.boot("a job")
    ours.notes.add("kept")
    note, handoff = ours.notes.add("quokka"), ours.handoff("wombat words")
    here.share()
    there.pull()
    assert "wombat" in theirs.boot().text
    for seq in (note.seq, handoff.seq):
        ours.journal.erase(seq)
    here.share()
    there.pull()
    assert (texts(theirs), there.holding("quokka"), there.holding("wombat")) == (["kept"], [], [])
    assert theirs.journal.verify().problems == []
    theirs.journal.erase(theirs.notes.list()[0].seq)
    there.share()
    here.pull()
    assert texts(ours) == ["kept"]
