"""A run's files are joined while git does not have them, and nothing is lost by that."""

import shutil
import subprocess
import sys

import pytest
from support.clones import texts
from support.manual import with_the_release

import coldboot
from coldboot.mirror import sync
from coldboot.mirror.mirror import GitMirror

pytestmark = pytest.mark.on_files


def never():
    pytest.fail("It was called again.")


def work(clone, name, count=10):
    with clone.open() as ws:
        ws.boot(name)
        for number in range(count):
            ws.notes.add(f"{name} {number}", id=f"{name}{number}")
            ws.effects.once(f"{name}:{number}", lambda: 0)
        ws.handoff(f"{name} is done")


def assert_knows(clone, name, count=10):
    with clone.open() as ws:
        assert {f"{name} {number}" for number in range(count)} <= set(texts(ws))
        for number in range(count):
            ws.effects.once(f"{name}:{number}", never)


def test_a_run_leaves_one_file_of_each_kind_and_two_clones_merge(remote, here, there):
    work(here, "ours", 50)
    work(there, "theirs")
    assert sorted(each.name.split("-")[1] for each in here.files()) == ["effect", "handoff", "note"]
    for clone in (here, there, here):
        clone.share()
    with here.open() as ours, there.open() as theirs:
        ours.notes.forget("ours3")
        theirs.notes.forget("ours4")
    for clone in (here, there):
        clone.share()
    assert_knows(fresh := remote.clone("fresh"), "theirs")
    with fresh.open() as ws:
        assert {"ours 2", "ours 3", "ours 4"} & set(texts(ws)) == {"ours 2"}


def test_files_that_git_has_or_a_person_edited_are_left_as_they_are(here, ours):
    ours.notes.add("committed")
    here.commit()
    ours.notes.add("staged")
    here.git("add", "-A")
    ours.notes.add("quokka")
    here.edit("quokka", "wombat")
    before = {each: each.read_bytes() for each in here.files()}
    for number in range(7):
        ours.notes.add(f"more {number}")
    ours.close()
    assert ({each: each.read_bytes() for each in before}, len(here.files())) == (before, 4)


@pytest.mark.parametrize("sweep", ["clean -fd", "stash -u"])
def test_a_pack_that_never_reached_a_commit_is_written_again(remote, here, sweep):
    work(here, "ours")
    here.git(*sweep.split())
    with here.open() as ws:
        ws.status()
        ws.notes.add("later")
    if sweep == "stash -u":
        here.git("stash", "pop")
    here.share()
    assert_knows(remote.clone("fresh"), "ours")


@pytest.mark.parametrize("where", ["uncommitted", "on another branch"])
def test_losing_the_cache_does_not_write_packed_cards_again(here, where):
    here.git("switch", "-q", "-c", "side")
    work(here, "ours")
    if where == "on another branch":
        here.commit()
        here.git("switch", "-q", "main")
    before = here.files()
    shutil.rmtree(here.path / ".coldboot/state/mirror")
    with here.open() as ws:
        ws.status()
    assert here.files() == before


def test_a_reader_in_a_hurry_says_what_it_put_off_and_an_effect_still_waits_for_all(here, there, monkeypatch):
    work(here, "ours")
    here.share()
    there.pull()
    monkeypatch.setattr(sync, "_BYTES_IN_A_HURRY", 1000)
    with there.open() as ws, pytest.warns(coldboot.MirrorWarning, match="still being read"):
        next(each for each in ws._session.participants if isinstance(each, GitMirror)).is_in_a_hurry = True
        page = ws.boot().text
        assert "ours is done" in page and "2 files of notes and effects are still being read" in page
        ws.effects.once("ours:3", never)
    assert_knows(there, "ours")


@pytest.mark.system
def test_a_clone_that_runs_the_release_reads_packs(here, there, folder):
    work(here, "ours")
    here.share()
    there.pull()
    program = """
with coldboot.open() as ws:
    assert ws.notes.get("ours9").text == "ours 9"
    ws.effects.once("ours:9", lambda: sys.exit(1))
    ws.notes.forget("ours0")
"""
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", with_the_release(folder, program)],
        cwd=there.path,
        check=True,
    )
    there.share()
    here.pull()
    with here.open() as ws:
        assert sorted(texts(ws)) == [f"ours {number}" for number in range(1, 10)]
