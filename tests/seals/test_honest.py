"""No honest history raises an alarm."""

import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support import forgery, processes, thorough
from support.clones import Remote

import coldboot
from coldboot.base.errors import NotFound, Refused
from coldboot.seals.keyring import Keyring
from coldboot.store.sqlite.journal import SQLiteJournal


def erase_one(ws, rng):
    cells = ws.journal.entries(kind=rng.choice(["cell", "seal", "handoff"]))
    with suppress(Refused, IndexError):
        ws.journal.erase(rng.choice(cells).seq)


def undo(ws, rng):
    with suppress(Refused, NotFound):
        ws.undo()


def branch(ws, rng):
    with ws.fork(name := f"b{rng.getrandbits(32)}") as other:
        other.kv.put(name, 1)
        other.seals.seal()
    ws.merge(name)
    ws.drop(name)


STEPS = [
    lambda ws, rng: ws.exec(f"x = {rng.random()}"),
    lambda ws, rng: ws.exec(f"x = y = [{rng.random()}]"),
    lambda ws, rng: ws.notes.forget(ws.notes.add("soon forgotten").id),
    lambda ws, rng: ws.effects.once(f"pay:{rng.random()}", dict),
    lambda ws, rng: (ws.boot("a job"), ws.handoff("done")),
    lambda ws, rng: ws.gc(keep_days=0),
    lambda ws, rng: Keyring().rotate(),
    erase_one,
    undo,
    branch,
]


@pytest.mark.on_each_store
@pytest.mark.filterwarnings("error::coldboot.SealWarning", "ignore::coldboot.LedgerWarning")
@pytest.mark.parametrize("seed", thorough.beyond(1, range(2), "system"))
def test_every_seal_and_receipt_stays_valid_through_erasure_gc_rotation_export_and_import(seed, folder, elsewhere):
    rng, seals, receipts = random.Random(seed), [], []
    for life in range(3):
        with coldboot.open(folder) as ws:
            ws.exec(f"life = {life}")
            receipts.append(ws.seals.receipt("life").text)
            for step in rng.sample(STEPS, len(STEPS)):
                step(ws, rng)
                if rng.random() < 0.3:
                    seals.append(ws.seals.seal())
            assert (ws.seals.verify().problems, ws.seals.state().problems) == ([], [])
            ws.export(elsewhere / "export")
        forgery.put_back(folder, elsewhere / "export")
    with coldboot.open(folder) as ws:
        assert {"erase", "gc", "forget"} <= {entry.kind for entry in ws.journal.entries()}
        for seal in seals:
            (elsewhere / "seal").write_text(seal.text)
            found = ws.seals.verify(elsewhere / "seal")
            assert (found.problems, found.level, found.covered) == ([], "signed", seal.entries)
    assert [coldboot.verify_receipt(each).value["summary"] for each in receipts] == ["int 0", "int 1", "int 2"]


def test_an_auditors_copy_verifies_while_the_original_works_on(sealed, folder, elsewhere):
    with coldboot.open(folder) as ws:
        ws.export(elsewhere / "export")
        ws.kv.put("later", 1)
        ws.seals.seal()
    coldboot.import_(elsewhere / "export", elsewhere)
    with coldboot.open(elsewhere) as copy:
        found = copy.seals.verify(sealed)
        assert (found.ok, found.covered, copy.seals.state().holds) == (True, 40, True)
        assert "This is a copy that lacks" in found.notes[0]


def test_it_says_how_many_entries_are_covered_and_how_many_are_not(sealed, folder):
    with coldboot.open(folder) as ws:
        assert ws.seals.verify(sealed).text == "Level: signed. 40 entries are covered, and 0 later entries are not."
        ws.kv.put("a", 1), ws.kv.put("b", 2)
        for found in (ws.seals.verify(sealed), ws.seals.state()):
            assert (found.entries, found.covered, found.uncovered) == (43, 40, 2)


def test_with_nothing_new_a_seal_is_the_last_one_again(sealed, ws):
    assert (ws.seals.seal().text, len(ws.journal.entries())) == (sealed.read_text(), 41)


def test_an_empty_journal_can_be_sealed(ws, elsewhere):
    (elsewhere / "seal").write_text(ws.seals.seal().text)
    found = ws.seals.verify(elsewhere / "seal")
    assert (found.ok, found.level, found.covered) == (True, "signed", 0)


def test_reading_makes_no_key_and_no_entry_and_a_handoff_without_a_key_is_not_sealed(ws):
    ws.handoff("done")
    assert ws.seals.state().level == ws.seals.verify().level == "chained"
    assert [entry.kind for entry in ws.journal.entries()] == ["handoff"]
    assert not Keyring().folder.exists()


def test_once_there_is_a_key_each_handoff_is_sealed_and_its_seal_is_not_told_as_work(ws):
    ws.seals.seal()
    for _ in range(2):
        assert "seal" not in ws.boot().text
        handoff = ws.handoff("done")
        assert (ws.seals.state().covered, ws.seals.state().uncovered) == (handoff.seq, 0)
        assert handoff.witnessed == "Nothing was changed."


def test_clones_and_worktrees_with_one_key_do_not_alarm_one_another(folder):
    remote = Remote(folder)
    remote.first.git("worktree", "add", "-q", folder / "linked")
    second = remote.clone("second")
    for place in (remote.first, second, remote.first):
        with place.open(create=True) as ws:
            ws.seals.seal()
            ws.handoff("done")
        place.share()
    for path in (folder / "linked", remote.first.path, second.path):
        with coldboot.open(path) as ws:
            ws.handoff("again")
            found = ws.seals.verify()
            assert (found.problems, found.notes, found.uncovered) == ([], [], 0)


@pytest.mark.on_each_store
def test_sealing_and_verifying_while_others_write_and_seal(folder):
    coldboot.open(folder).close()

    def work(name):
        with coldboot.open(folder) as ws:
            for number in range(6):
                version = ws.kv.put(name, number)
                assert ws.seals.seal().entries >= version
                assert (ws.seals.verify().problems, ws.seals.state().problems) == ([], [])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
    assert len(Keyring().pinned()) == 1


def test_a_kill_between_signing_and_recording_raises_no_alarm(sealed, folder):
    code = """
    import coldboot, support.processes
    ws = coldboot.open()
    ws.kv.put("a", 1)
    support.processes.at_point(ws, "remembered")
    ws.seals.seal()
    """
    processes.run(folder, code, status=processes.KILLED)
    with coldboot.open(folder) as ws:
        assert (ws.seals.verify().ok, ws.seals.seal().entries, ws.seals.verify().uncovered) == (True, 42, 0)


def test_progress_only_rises_and_ends_at_its_total(sealed, ws):
    calls = []
    ws.seals.verify(progress=lambda done, total: calls.append(done / total))
    assert calls == sorted(calls) and len(set(calls)) > 40 and calls[-1] == 1


@pytest.mark.filterwarnings("error::coldboot.SealWarning")
def test_a_folder_that_has_moved_goes_on(sealed, folder, elsewhere):
    (folder / ".coldboot").rename(elsewhere / ".coldboot")
    with coldboot.open(elsewhere) as ws:
        found = ws.seals.verify()
        assert (found.problems, found.notes, found.level) == ([], [], "signed")
        assert ws.handoff("done").seq == ws.seals.verify().covered


def test_a_scratch_copy_that_was_sealed_and_deleted_does_not_fail_its_original(sealed, folder, elsewhere):
    with coldboot.open(folder) as ws:
        ws.export(elsewhere / "export")
    coldboot.import_(elsewhere / "export", elsewhere)
    with coldboot.open(elsewhere) as copy:
        copy.handoff("tried something")
    shutil.rmtree(elsewhere / ".coldboot")
    with coldboot.open(folder) as ws:
        assert (ws.seals.verify().problems, ws.seals.state().problems) == ([], [])
        with pytest.raises(Refused, match=f"last sealed this journal in {elsewhere}"):
            ws.seals.seal()


@pytest.mark.on_each_store
@pytest.mark.filterwarnings("error::coldboot.SealWarning")
@pytest.mark.parametrize("shares_key", [True, False])
def test_two_homes_take_turns_on_one_store(shares_key, ws, elsewhere, monkeypatch):
    ours, theirs = Keyring().folder, elsewhere / "keys"
    signers = [ws.seals.seal().signer]
    if shares_key:
        theirs.mkdir()
        shutil.copy(ours / "signer.pem", theirs)
    for home in (theirs, ours, theirs):
        monkeypatch.setenv("COLDBOOT_KEYS", str(home))
        signers.append(ws.seals.seal().signer)
        handoff = ws.handoff("done")
        for found in (ws.seals.verify(), ws.seals.verify(keys=signers), ws.seals.state()):
            assert (found.problems, found.level, found.covered) == ([], "signed", handoff.seq)


def test_progress_goes_on_while_the_database_checks_itself(sealed, ws, monkeypatch):
    advanced, faults = threading.Event(), SQLiteJournal.faults
    monkeypatch.setattr(SQLiteJournal, "faults", lambda tables: faults(tables) if advanced.wait(60) else ["silence"])
    assert ws.seals.verify(progress=lambda done, total: advanced.set()).problems == []


def test_a_seal_can_be_given_as_its_text(sealed, ws):
    text = sealed.read_text()
    assert [ws.seals.verify(each).covered for each in (text, "\ufeff" + text.replace("\n", "\r\n"))] == [40, 40]
    assert not ws.seals.verify(text.replace("\n40\n", "\n39\n")).ok
