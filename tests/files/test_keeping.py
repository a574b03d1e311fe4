"""Where the bytes stay, what vouches for them, and how they go."""

import os
import random
import sqlite3
import time
from contextlib import closing

import pytest
from support import processes
from support.commands import coldboot as command
from support.hooks import configure
from support.trees import holding, make

import coldboot

RECORD = ".coldboot/state/local/files"
DAY = 24 * 3600


def saved(ws, **files):
    make(ws.path, files)
    return ws.files.save()


def edits(count, size=100_000):
    chance = random.Random(1)
    data = bytearray(chance.randbytes(size))
    for _ in range(count):
        for place in chance.sample(range(size - 8), 2):
            data[place : place + 8] = chance.randbytes(8)
        yield bytes(data)


def test_every_version_reads_back_after_packing_and_small_edits_take_little_room(ws):
    versions = [*edits(40), b"", *edits(5)]  # the last five come for a second time
    points = [saved(ws, a=each) for each in versions]
    assert [ws.files.read("a", at=each) for each in points] == versions
    assert ws.status().files.bytes < 1_500_000 and ws.journal.verify().ok


@pytest.mark.on_each_store
def test_bytes_and_commands_stay_out_of_the_journal_and_exports(project, ws, chat, tmp_path_factory, monkeypatch):
    chat.run("echo a-private-plan > plan.txt")
    file, elsewhere = tmp_path_factory.mktemp("out") / "export", tmp_path_factory.mktemp("elsewhere")
    assert "Left out: the bytes and commands behind 2 changes" in command("export", file).stdout
    assert b"a-private-plan" not in file.read_bytes() and b"MODE=dev" not in file.read_bytes()
    assert not any("a-private-plan" in str(ws.journal.show(each.seq)) for each in ws.journal.entries())
    monkeypatch.delenv("COLDBOOT_STORE", raising=False)
    coldboot.import_(file, elsewhere)
    with coldboot.open(elsewhere) as other:
        change, checked = other.files.log()[0], other.journal.verify()
        assert (change.paths, change.cause, checked.ok) == (["plan.txt"], "Bash", True)
        assert "not on this machine" in checked.notes[0]
        with pytest.raises(coldboot.Refused, match="--files"):
            other.files.undo(change.seq)


def test_an_export_that_is_asked_to_takes_the_bytes_along(ws, tmp_path_factory):
    versions = list(edits(15))
    points = [saved(ws, a=each) for each in versions]
    file, elsewhere = tmp_path_factory.mktemp("out") / "export", tmp_path_factory.mktemp("elsewhere")
    assert not ws.export(file, files=True).left_out
    coldboot.import_(file, elsewhere)
    with coldboot.open(elsewhere) as other:
        assert [other.files.read("a", at=each) for each in points] == versions
        other.files.restore(points[-2], paths="a")
        assert (elsewhere / "a").read_bytes() == versions[-2] and other.journal.verify().notes == []


@pytest.mark.on_each_store
def test_an_import_that_replaces_keeps_the_record_even_of_what_came_after_the_export(project, ws, tmp_path_factory):
    first = saved(ws, a="one")
    ws.export(file := tmp_path_factory.mktemp("out") / "export")
    ws.kv.put("later", 1), saved(ws, a="two"), saved(ws, a="three"), ws.close()
    coldboot.import_(file, project, replace=True)
    with coldboot.open(project) as again:
        assert [again.files.read("a", at=each.seq) for each in again.files.log("a")] == [b"three", b"two", b"one"]
        assert again.files.log()[-1].seq == first and again.journal.verify().ok


def test_an_import_that_is_killed_between_its_renames_keeps_it_too(project, ws, tmp_path_factory):
    first = saved(ws, a="one")
    ws.export(file := tmp_path_factory.mktemp("out") / "export"), ws.close()
    program = """
        import sys, coldboot
        from coldboot.store.sqlite import folder
        from support.processes import die
        folder._put_in_place = lambda state: die()
        coldboot.import_(sys.argv[1], replace=True)
    """
    processes.run(project, program, file, status=processes.KILLED)
    with coldboot.open(project) as again:
        assert again.files.read("a", at=first) == b"one"


@pytest.mark.on_each_store
@pytest.mark.parametrize("later", [0, 25], ids=["in the spool", "packed"])
def test_erase_reaches_every_copy_of_the_bytes_and_spares_the_other_versions(project, ws, later):
    secret, (one, two, *rest) = os.urandom(64), edits(2 + later)
    first, doomed = saved(ws, a=one), saved(ws, a=two + secret)
    points = [saved(ws, a=each) for each in (two, *rest)]
    assert holding(project, secret)
    ws.journal.erase(doomed)
    assert not holding(project, secret) and ws.journal.verify().ok
    assert [ws.files.read("a", at=each) for each in (first, *points)] == [one, two, *rest]
    with pytest.raises(coldboot.NotFound):
        ws.files.read("a", at=doomed)


def test_erase_reaches_a_command_and_says_who_else_holds_the_bytes(project, ws, chat):
    chat.prompt("Write it down")
    chat.run("echo a-private-plan > a")
    chat.run("cp a b; rm a")
    second, first = (each.seq for each in ws.files.log(last=2))
    *prompts, other = ws.journal.erase(first).shared_with
    assert other == second and ws.files.log()[1].cause == "(erased)"
    for each in (second, *prompts):  # the conversation has the command too
        ws.journal.erase(each)
    assert not holding(project, b"a-private-plan")
    assert ws.files.read("b", at=ws.files.save()) == b"a-private-plan\n"  # it is still on disk


def test_an_erase_that_is_killed_before_the_bytes_is_finished(project, ws):
    secret = os.urandom(64)
    saved(ws)
    doomed = saved(ws, a=secret)
    saved(ws, a="other")
    program = f"import coldboot; from support import processes; ws = coldboot.open(); processes.at_point(ws, 'committed'); ws.journal.erase({doomed})"  # noqa: E501
    processes.run(project, program, status=processes.KILLED)
    ws.files.log()
    assert not holding(project, secret)


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE versions SET new_hash = old_hash WHERE old_hash != x''",
        "UPDATE versions SET path = CAST('b' AS BLOB) WHERE path = CAST('a' AS BLOB)",
        "DELETE FROM blobs WHERE size = 3",
        None,
    ],
)
def test_verify_and_seals_notice_a_changed_record(project, ws, harm):
    saved(ws, a="one"), saved(ws, a="two"), ws.seals.seal()
    assert ws.seals.verify().ok
    if harm:
        with closing(sqlite3.connect(project / RECORD / "files.db")) as database, database:
            database.execute(harm)
    else:
        (pack := project / RECORD / "1.pack").write_bytes(pack.read_bytes().replace(b"two", b"owt"))
        with pytest.raises(coldboot.StoreError, match="were changed"):
            ws.files.read("a", at=ws.files.log()[0].seq)
    assert not ws.journal.verify().ok and "changed" in command("verify", status=1).stdout


def test_retention_keeps_two_weeks_whole_then_each_days_last_and_never_the_present_or_a_variable(ws, monkeypatch):
    now, clock = time.time() // DAY * DAY + 3600, time.time
    ws.vars["x"] = 1
    first = ws.journal.entries()[-1].seq
    ws.vars["x"] = 2

    def on_day(day, **files):
        monkeypatch.setattr(time, "time", lambda: now + day * DAY + clock() % 1)
        return saved(ws, **files)

    def left(points):
        found = []
        for point in points:
            try:
                found.append(ws.files.read("a", at=point).decode())
            except coldboot.NotFound as error:
                assert "removed for their age" in str(error)
        return found

    points = [on_day(0, a="morning", b="untouched"), on_day(0.5, a="evening"), on_day(1, a="next"), on_day(9, a="late")]
    on_day(14)
    assert left(points) == ["morning", "evening", "next", "late"]
    on_day(15)
    assert left(points) == ["evening", "next", "late"]
    on_day(400)
    assert left(points) == ["late"] and ws.files.read("b", at=points[0]) == b"untouched"
    assert list(ws.files.restore(points[0]).kept) == ["a"] and ws.journal.verify().ok
    ws.restore(first)
    assert ws.vars["x"] == 1


def test_retention_gives_the_room_back(project, ws, monkeypatch):
    configure(project, "[files]\nkeep_days = 1\n")
    for _ in range(8):
        saved(ws, a=os.urandom(700_000))
    later = time.time() + 7 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    processes.wait_until(lambda: ws.files.log() and ws.status().files.bytes < 1_500_000)
    assert sum(each.stat().st_size for each in (project / RECORD).glob("*.pack")) < 1_500_000


def test_only_its_owner_can_read_the_record_and_destroy_removes_it(project, ws):
    saved(ws)
    assert (project / RECORD).stat().st_mode & 0o077 == 0
    ws.destroy()
    assert not (project / ".coldboot/state").exists()


def test_forgetting_rewrites_neither_the_journal_nor_the_variables(project, ws):
    ws.vars["filler"] = os.urandom(20_000)
    for number in range(300):
        ws.notes.add(f"The lift of block {number} is zebra{number:03}quartz. " * 5, id=f"n{number}")
    database = project / ".coldboot/state/journal.db"
    for number in random.Random(1).sample(range(300), 25):
        with closing(sqlite3.connect(database)) as other:
            schema = other.execute("PRAGMA schema_version").fetchall()  # a vacuum raises it
        ws.notes.forget(f"n{number}")
        with closing(sqlite3.connect(database)) as other:
            assert other.execute("PRAGMA schema_version").fetchall() == schema
        ws.close()
        assert not holding(project, b"%03dquartz" % number)
        ws = coldboot.open(project)
    assert ws.journal.verify().ok
    ws.close()
