"""A ledger that has lost effects sends no new one until a person accepts that, and nothing else stalls."""

import os
import shutil
from contextlib import suppress

import pytest
from support import postgres, processes
from support.clones import Clone
from support.commands import coldboot as cli

import coldboot

pytestmark = [
    pytest.mark.on_files,
    pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning"),
]


def never(*arguments):
    pytest.fail("It was called.")


def time_out():
    raise TimeoutError


def refuse():
    raise coldboot.NotDone


def send(path, key):
    with coldboot.open(path) as ws:
        return ws.effects.once(key, lambda: "sent")


def assert_held(path):
    with coldboot.open(path) as ws, pytest.raises(coldboot.EffectUnknown) as refusal:
        ws.effects.once("new", never)
    assert "`coldboot effects accept`" in refusal.value.hint


class Backup:
    def __init__(self, project):
        self.project, self.state = project, project / ".coldboot/state"
        with coldboot.open(project) as ws:
            ws.export(project.parent / "export")
        self.copy = shutil.copytree(self.state, project.parent / "copy")

    def delete_the_state(self):
        shutil.rmtree(self.state)

    def put_back_the_database(self):
        shutil.copy(self.copy / "journal.db", self.state)

    def put_back_the_state(self):
        self.delete_the_state()
        shutil.copytree(self.copy, self.state)

    def import_over_a_damaged_store(self):
        (self.state / "journal.db").write_bytes(bytes(100))
        coldboot.import_(self.project.parent / "export", self.project, replace=True)


LOSSES = [Backup.delete_the_state, Backup.put_back_the_database, Backup.put_back_the_state]
LOSSES += [Backup.import_over_a_damaged_store]


@pytest.fixture(params=["git", "no git"])
def project(request, folder):
    (folder / "project").mkdir()
    if request.param == "git":
        Clone(folder / "project").git("init", "-q")
    return folder / "project"


@pytest.mark.parametrize("lose", LOSSES)
def test_a_loss_holds_new_effects_until_it_is_accepted_and_the_lost_keys_block_for_good(project, lose):
    backup = Backup(project)
    with coldboot.open(project) as ws:
        ws.effects.once("paid", lambda: "sent")
        for key, function in (("in doubt", time_out), ("free", refuse)):
            with suppress(TimeoutError, coldboot.NotDone):
                ws.effects.once(key, function)
    lose(backup)
    with coldboot.open(project) as ws:
        for number in range(10):  # the journal grows past where it was
            ws.kv.put("n", number)
        assert all("lost the record of 2 effects" in text for text in (ws.boot().text, ws.status().text))
    assert_held(project)
    with coldboot.open(project) as ws:
        assert sorted(each.status for each in ws.effects.accept()) == ["done", "unknown"]
        assert isinstance(ws.effects.once("paid", never), coldboot.ResultNotStored)
        with pytest.raises(coldboot.EffectUnknown, match="its record was lost"):
            ws.effects.once("in doubt", never)
        ws.effects.resolve("in doubt", done=False)
        assert [ws.effects.once(key, lambda: "sent") for key in ("new", "free", "in doubt")] == ["sent"] * 3
        assert (ws.effects.accept(), ws.effects.notice, ws.journal.verify().problems) == (None, None, [])
    lose(backup)
    assert_held(project)


def test_a_held_ledger_still_replays_what_it_has(project):
    send(project, "early")
    backup = Backup(project)
    send(project, "late")
    backup.put_back_the_database()
    assert send(project, "early") == "sent"
    assert_held(project)


def test_a_write_ahead_log_that_was_cut_is_a_loss(project):
    code = "import coldboot, support.processes as p; (ws := coldboot.open()).effects.once('k', int); p.die()"
    processes.run(project, code, status=processes.KILLED)
    os.truncate(project / ".coldboot/state/journal.db-wal", 5000)
    assert_held(project)


def test_a_backup_brings_back_no_approval_that_was_taken_back(project):
    with coldboot.open(project) as ws:
        with pytest.raises(coldboot.ApprovalNeeded):
            ws.effects.once("k", never, approval=True)
        ws.effects.approve("k")
    backup = Backup(project)
    with coldboot.open(project) as ws:
        ws.effects.deny("k")
    backup.put_back_the_state()
    with coldboot.open(project) as ws:
        with pytest.raises(coldboot.EffectUnknown):
            ws.effects.once("k", never, approval=True)
        ws.effects.accept()
        with pytest.raises(coldboot.ApprovalNeeded):
            ws.effects.once("k", never, approval=True)


def test_a_new_approval_after_a_harmless_loss_holds_nothing(project):
    def ask(ws):
        with pytest.raises(coldboot.ApprovalNeeded):
            ws.effects.once("k", time_out, approval=True)

    with coldboot.open(project) as ws:
        ask(ws)
    backup = Backup(project)
    with coldboot.open(project) as ws:
        ws.effects.approve("k"), ws.effects.deny("k")
    backup.put_back_the_state()
    with coldboot.open(project) as ws:
        ws.effects.approve("k")
        with pytest.raises(TimeoutError):
            ws.effects.once("k", time_out, approval=True)


def test_the_command_line_names_the_way_on_from_any_folder(folder):
    (repository := Clone(folder)).git("init", "-q")
    (scripts := folder / "scripts").mkdir()
    (scripts / "pay").touch()
    repository.commit()
    send(folder, "paid")
    repository.git("clean", "-ffdx")
    assert "`coldboot effects accept`" in cli("once", "new", "--", "echo", "sent", cwd=scripts, status=2).stderr
    assert "1 effect" in cli("effects", "accept", cwd=scripts).stdout
    assert cli("once", "new", "--", "echo", "sent", cwd=scripts).stdout == "sent\n"
    assert not (scripts / ".coldboot").exists()


@pytest.mark.cold  # a process has to descend from the cell
def test_a_cell_cannot_accept(folder, runtime):
    send(folder, "paid")
    shutil.rmtree(folder / ".coldboot/state")
    with coldboot.open(runtime=runtime) as ws:
        assert "A cell cannot" in ws.exec("import coldboot; coldboot.current().effects.accept()").error.message
        ws.exec("import subprocess, sys; subprocess.run([sys.executable, '-m', 'coldboot', 'effects', 'accept'])")
    assert_held(folder)


@pytest.mark.parametrize("is_lost_first", [False, True])
def test_destroy_is_a_decision_to_start_again(project, is_lost_first):
    send(project, "paid")
    if is_lost_first:
        shutil.rmtree(project / ".coldboot/state")
    cli("destroy", "--yes", cwd=project)
    assert not any(project.rglob("*coldboot"))
    assert send(project, "paid") == "sent"


@pytest.mark.parametrize("lose", LOSSES)
def test_a_loss_that_takes_no_effect_holds_nothing(project, lose):
    send(project, "early")
    backup = Backup(project)
    with coldboot.open(project) as ws:
        ws.kv.put("cursor", 1)
    lose(backup)
    if lose is Backup.delete_the_state:
        coldboot.import_(project.parent / "export", project)
    assert send(project, "new") == "sent"


def test_an_import_that_keeps_the_effects_holds_nothing(project):
    Backup(project)
    send(project, "late")
    coldboot.import_(project.parent / "export", project, replace=True)
    assert send(project, "new") == "sent"


@pytest.mark.parametrize("mirror", [True, False])
def test_a_fresh_clone_is_not_a_lost_ledger(remote, here, mirror):
    with here.open() as ws:
        ws.init(mirror=mirror)
    send(here.path, "paid")
    here.share()
    shutil.rmtree(here.path)
    assert send(remote.clone(here.path.name).path, "new") == "sent"


def test_a_runner_goes_on_while_the_mirror_has_every_effect(here):
    for day in range(3):
        assert send(here.path, f"post:{day}") == "sent"
        here.commit()
        here.git("clean", "-ffdx")
    assert isinstance(send(here.path, "post:0"), coldboot.ResultNotStored)
    send(here.path, "never committed")
    here.git("clean", "-ffdx")
    assert_held(here.path)


def test_a_hold_ends_when_the_missing_files_arrive_even_those_of_another_clone(here, there):
    send(there.path, "paid")
    there.share()
    here.pull()
    with here.open() as ws:
        ws.status()
    here.git("switch", "-q", "--detach", "HEAD~1")
    here.git("clean", "-ffdx")
    assert_held(here.path)
    here.git("switch", "-q", "main")
    assert send(here.path, "new") == "sent"


@pytest.mark.parametrize("lose", LOSSES)
def test_the_mirrors_files_block_a_key_whatever_the_database_remembers(here, there, lose):
    backup = Backup(here.path)
    send(there.path, "theirs")
    there.share()
    here.pull()
    send(here.path, "ours")
    shutil.rmtree(here.path / ".git/coldboot")
    lose(backup)
    with here.open() as ws:
        assert all(isinstance(ws.effects.once(key, never), coldboot.ResultNotStored) for key in ("ours", "theirs"))
        assert ws.effects.once("new", lambda: "sent") == "sent"
    assert len(here.files()) == 6


def test_where_git_cannot_be_written_nothing_is_blocked_and_a_loss_still_shows(folder):
    (repository := Clone(folder)).git("init", "-q")
    shutil.rmtree(folder / ".git/info")
    for name in ("info", "coldboot"):  # files in the folders' places stop even root
        (folder / ".git" / name).touch()
    assert send(folder, "paid") == "sent"
    assert repository.changes() == []
    repository.git("clean", "-fdx")
    assert send(folder, "next") == "sent"
    shutil.rmtree(folder / ".coldboot/state")
    assert_held(folder)


def test_a_torn_mark_holds_nothing_and_forgets_nothing(folder):
    send(folder, "paid")
    with (folder / ".coldboot/ledger/local").open("ab") as mark:
        mark.write(b"\npending 12\xff")
    assert send(folder, "next") == "sent"
    shutil.rmtree(folder / ".coldboot/state")
    with coldboot.open() as ws:
        assert len(ws.effects.accept()) == 2


def test_the_mark_has_no_key_in_it(folder):
    send(folder, "refund:quokka")
    assert b"quokka" not in (folder / ".coldboot/ledger/local").read_bytes()


# On a server


@pytest.fixture
def use(monkeypatch):
    return lambda url: monkeypatch.setenv("COLDBOOT_STORE", url)


@pytest.fixture
def url():
    return postgres.shared().new_workspace()


@pytest.mark.parametrize("way", ["import", "deleting the note"])
@pytest.mark.system
def test_moving_back_waits_for_a_person(folder, use, url, way):
    coldboot.open().close()
    use(url)
    with coldboot.open() as ws:
        ws.export("back")
    use("")
    if way == "import":
        coldboot.import_("back", replace=True)
    else:
        (folder / ".coldboot/state/elsewhere").unlink()
    assert_held(folder)
    with coldboot.open() as ws:
        assert ws.effects.accept() == []
    assert send(folder, "new") == "sent"


@pytest.mark.system
def test_an_empty_workspace_in_place_of_a_local_ledger_waits_and_the_next_does_not(folder, use, url):
    send(folder, "paid")
    use(url)
    assert_held(folder)
    with coldboot.open() as ws:
        ws.effects.accept()
    assert isinstance(send(folder, "paid"), coldboot.ResultNotStored)
    for each in (f"{url}-other", url):
        use(each)
        assert send(folder, "new") == "sent"


@pytest.mark.system
def test_a_move_that_takes_the_effects_along_holds_nothing(folder, use, url):
    send(folder, "paid")
    with coldboot.open() as ws:
        ws.export("there")
    use(url)
    coldboot.import_("there")
    assert send(folder, "new") == "sent"


@pytest.mark.parametrize("place", ["", "-restored"])
@pytest.mark.system
def test_an_older_copy_on_the_server_waits(folder, use, url, place):
    use(url)
    with coldboot.open(folder / "app") as ws:
        ws.export("backup")
    send(folder / "app", "late")
    coldboot.open(folder / "admin").destroy()
    use(url + place)
    coldboot.import_("backup", folder / "admin")
    assert_held(folder / "app")
