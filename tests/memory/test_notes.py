"""Notes: keeping, replacing, citing, forgetting, and catching one that is there already."""

import re
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import reduce
from itertools import repeat

import pytest
from support import processes

import coldboot
from coldboot.workspace.internals import internals

DATABASE = ".coldboot/state/journal.db"


def files_with(folder, text):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes().lower()]


def test_a_note_comes_back_with_its_fields(ws):
    note = ws.notes.add("Use port 8080.", topic="ops", thread="t", at="2026-03-01T10:30+01:00")
    assert ws.notes.get(note.id) == note
    assert (note.text, note.topic, note.author, note.thread) == ("Use port 8080.", "ops", "ada", "t")
    assert note.at == datetime(2026, 3, 1, 9, 30, tzinfo=UTC)
    assert ws.notes.recall("port").text == f"2026-03-01\n{note.id} ada: Use port 8080.\n(keyword search)"
    assert ws.notes.get("unknown") is None


def test_a_replaced_note_leaves_recall_and_keeps_its_history(ws):
    ws.notes.add("The broker is Kafka.", id="broker")
    ws.notes.extend([{"id": "broker", "text": "The broker is Redis."}, {"id": "broker", "text": "The broker is NATS."}])
    ws.notes.add("The broker is NATS.", id="broker")
    assert [each.text[14:] for each in ws.notes.history("broker")] == ["Kafka.", "Redis.", "NATS."]
    assert [each.text for each in ws.notes.recall("broker kafka redis").notes] == ["The broker is NATS."]
    assert ws.journal.verify().ok


def test_notes_outlive_undo_a_failed_cell_and_their_branch(either):
    with either.fork("side") as side:
        assert not side.exec("import coldboot; coldboot.current().notes.add('It failed at step two.'); 1 / 0").ok
    either.drop("side")
    assert "step two" in either.exec("import coldboot; coldboot.current().notes.recall('failed').text").value


@pytest.mark.parametrize(
    "bad", [{"text": ""}, {"text": 5}, {"text": "x", "at": "soon"}, {"txt": "x"}, {"text": "x", "topik": "y"}, "x"]
)
def test_extend_is_all_or_nothing_and_names_the_bad_note(ws, bad):
    with pytest.raises(coldboot.Error, match="Note 1201"):
        ws.notes.extend([*({"text": f"note {n}"} for n in range(1200)), bad])
    assert ws.journal.entries() == []


def test_a_replay_adds_no_note(ws):
    run = ws.boot().run
    ws.exec("import coldboot; noted = coldboot.current().notes.add('Posted once.', unique=True).id")
    ws.handoff()
    assert ws.replay(run, confirm=True).divergences == []
    assert len(ws.notes.list()) == 1


def test_a_kill_during_extend_leaves_none_of_its_notes(ws, folder):
    code = """
        import coldboot
        from support.processes import at_point
        ws = coldboot.open()
        at_point(ws, "rows_written")
        ws.notes.extend({"text": f"note {n}"} for n in range(1500))
    """
    processes.run(folder, code, status=processes.KILLED)
    assert ws.notes.list() == []
    assert ws.journal.verify().ok


def test_a_secret_reaches_no_file(ws, folder):
    token = "ghp_" + "a1b2c3d4e5f6" * 3
    with pytest.warns(coldboot.SecretWarning):
        note = ws.notes.add(f"The token is {token}.")
    assert "redacted" in note.text
    assert files_with(folder, token) == []


def test_recall_marks_evidence_that_has_changed(ws, folder):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words], check=True)

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "one")
    (folder / "rates.py").write_text("RATE = 1\n")
    seq = ws.exec("rate = 1").seq
    note = ws.notes.add("The rate is one.", evidence=[seq, "commit:HEAD", "rates.py"])
    (folder / "rates.py").write_bytes(b"RATE = 1\r\n")
    assert "[" not in ws.notes.recall("rate").text
    (folder / "rates.py").write_text("RATE = 2\n")
    ws.exec("rate = 2")
    git("commit", "-q", "--allow-empty", "--amend", "-m", "two")
    text = ws.notes.recall("rate").text
    assert f"[entry {seq} has changed" in text
    assert "is not in the history of HEAD]" in text
    assert "[file rates.py has changed]" in text
    assert all(each.changed for each in ws.notes.get(note.id).evidence)


@pytest.mark.parametrize("cited", [99, "commit:--all", "absent.py", "file:/etc/passwd", "../x", "entry:x", 1.5])
def test_evidence_has_to_exist_within_the_project(ws, cited):
    with pytest.raises(coldboot.Error):
        ws.notes.add("claim", evidence=[cited])


def doubled(times):
    """A list that is small in memory, and has 2 ** times items if it is expanded."""
    return reduce(lambda inner, _: [inner, inner], range(times), ["x"])


@pytest.mark.parametrize(
    "given",
    [
        lambda: {"evidence": ["a/" * 10_000_000]},
        lambda: {"evidence": ["commit:" + "a" * 10_000_000]},
        lambda: {"evidence": [{"kind": "file", "ref": doubled(60)}]},
        lambda: {"evidence": [doubled(60)]},
        lambda: {"evidence": [10**100_000]},
        lambda: {"evidence": repeat(1)},
        lambda: {"at": doubled(60)},
    ],
    ids=["path", "commit", "dict", "list", "number", "endless", "time"],
)
def test_a_huge_citation_or_time_is_refused_at_once(ws, given):
    ws.notes.add("The first entry.")
    fields, began = given(), time.process_time()
    with pytest.raises(coldboot.BadInput) as raised:
        ws.notes.add("claim", **fields)
    assert time.process_time() - began < 1 and len(str(raised.value)) < 200
    assert len(ws.notes.list()) == 1


def test_a_forgotten_note_is_in_no_file_and_its_neighbours_stay(ws, folder):
    ids = ws.notes.extend({"text": text, "thread": "t"} for text in ("Before?", "Zebrafish one.", "After."))
    ws.notes.add("Zebrafish two.", id=ids[1])
    ws.notes.add("Elsewhere.")
    assert "Zebrafish two" in ws.boot("zebrafish").text
    ws.handoff()
    ws.journal.erase(ws.journal.entries(kind="boot")[0].seq)  # the job names it too
    assert ws.notes.forget(ids[1]).versions == 2
    assert files_with(folder, "zebrafish") == []
    assert (ws.notes.get(ids[1]), ws.notes.history(ids[1]), ws.notes.recall("zebrafish").notes) == (None, [], [])
    assert {each.text for each in ws.notes.list()} == {"Before?", "After.", "Elsewhere."}
    assert ws.journal.verify().ok
    with pytest.raises(coldboot.Error, match="no note"):
        ws.notes.forget(ids[1])


def test_a_forgotten_note_leaves_the_files_even_if_the_mirror_then_fails(ws, folder):
    def fail(entries):
        raise coldboot.Error("The mirror cannot be written.", hint="Mend it.")

    note = ws.notes.add("The aquarium holds a zebrafish.")
    internals(ws).store.after_commit = fail
    with pytest.raises(coldboot.Error, match="mirror"):
        ws.notes.forget(note.id)
    assert files_with(folder, "zebrafish") == []


def test_many_notes_with_no_temporary_folder_are_refused_with_a_hint(ws, folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "absent"))
    with pytest.raises(coldboot.Error, match="No note was written") as raised:
        ws.notes.extend({"text": "word " * 200_000} for _ in range(5))
    assert "TMPDIR" in raised.value.hint and ws.notes.list() == []


def test_forgetting_a_note_erases_the_boot_text_that_quoted_it(ws, folder):
    note = ws.notes.add("The aquarium holds a zebrafish.")
    assert "zebrafish" in ws.boot("clean the aquarium").text
    ws.notes.forget(note.id)
    assert files_with(folder, "zebrafish") == []


def test_an_import_has_the_same_index(ws, tmp_path_factory):
    ids = ws.notes.extend([{"text": "kept heron"}, {"text": "lost heron"}, {"text": "old heron", "id": "x"}])
    ws.notes.add("new heron", id="x")
    ws.notes.forget(ids[1])
    other = tmp_path_factory.mktemp("other")
    ws.export(other / "all.coldboot")
    coldboot.import_(other / "all.coldboot", other)
    with coldboot.open(other) as copy:
        assert copy.notes.recall("heron").text == ws.notes.recall("heron").text


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE note_passages SET topic = 'x'",
        "UPDATE note_passages SET terms = ' x '",
        "DELETE FROM note_passages",
        "UPDATE note_totals SET length = 9",
        "INSERT INTO note_index (rowid, terms) VALUES (7, 'planted')",
        "INSERT INTO note_index (note_index) VALUES ('delete-all')",
        "INSERT INTO note_vectors VALUES (7, 'model', x'00')",
    ],
)
def test_verify_finds_a_changed_index_and_gc_builds_it_again(ws, statement):
    ws.notes.add("A heron stands in the pond.")
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute(statement)
    assert "search index" in " ".join(ws.journal.verify().problems)
    ws.gc()
    assert ws.journal.verify().ok
    assert len(ws.notes.recall("heron").notes) == 1


POSTS = ["Why SQLite is enough for most agents", "Ten habits of calm teams", "A tour of our build cache"]


@pytest.mark.parametrize(
    "again",
    [
        "why sqlite is enough for most agents!",
        "Why SQLite is good enough for most agents",
        "For most agents, SQLite is enough: here is why",
    ],
)
def test_unique_refuses_a_near_duplicate_and_names_the_earlier_note(ws, again):
    ids = ws.notes.extend({"text": f"Published: {title}", "topic": "posts"} for title in POSTS)
    with pytest.raises(coldboot.Duplicate, match=ids[0]) as refusal:
        ws.notes.add(f"Published: {again}", topic="posts", unique=True)
    assert refusal.value.earlier == ws.notes.similar(f"Published: {again}")[0].note.id == ids[0]
    ws.notes.add(f"Published: {again}", topic="drafts", unique=True)
    ws.notes.add("Published: Why tests are not enough", topic="posts", unique=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("port 8080", "port 9090"),
        ("port 8080", "not port 8080"),
        ("a_side.py", "b_side.py"),
        ("node Oslo", "node Lima"),
        ("three replicas", "five replicas"),
        ("三台机器", "五台机器"),
        ("caching on", "caching off"),
        ("locked tables", "unlocked tables"),
        ("load > 4", "load < 4"),
        ("a route from east to west", "a route from west to east"),
        ("a limit of 30 seconds", "a limit of 30 minutes"),
        ("a window at 9 am", "a window at 9 pm"),
        ("a link of 100 MB", "a link of 100 Mb"),
        ("a plan for $40", "a plan for €40"),
        ("plan A", "plan B"),
        ("code in C++", "code in C#"),
        ("the flag -v", "the flag -V"),
        ("load > 4", "load >= 4"),
        ("a cache that is on", "a cache that was on"),
        ("a margin of 5%", "a margin of 5"),
        ("a daily backup", "a weekly backup"),
        ("keys for all tenants", "keys for some tenants"),
        ("no cache and a pool", "no cache and no pool"),
    ],
)
def test_different_facts_in_similar_words_are_kept_with_a_warning(ws, first, second):
    said = "After the long migration last spring the staging proxy for internal billing traffic uses {}."
    earlier = ws.notes.add(said.format(first))
    with pytest.warns(UserWarning, match=f"much like {earlier.id}"):
        ws.notes.add(said.format(second), unique=True)
    assert len(ws.notes.list()) == 2


@pytest.mark.parametrize(
    "said",
    [
        "Der Dienst darf am Freitag nach dem Mittag [nicht ]ausgerollt werden",
        "周五下午[不]可以把计费服务部署到生产环境",
        "Новую версию сервиса оплаты [не ]нужно выкатывать в пятницу вечером после обеда",
        "Novou verzi fakturační služby pro velké zákazníky v pátek odpoledne po obědě na hlavní server [ne]nasazujeme",
        "Layanan penagihan baru [tidak ]boleh dirilis pada hari Jumat sore setelah makan siang",
        "Deploy of the billing service from this branch: 周五下午[不]可以部署到生产环境",
    ],
)
def test_in_any_language_the_opposite_is_kept_and_the_same_words_are_refused(ws, said):
    ws.notes.add(re.sub(r"\[.*]", "", said))
    with pytest.raises(coldboot.Duplicate):
        ws.notes.add(re.sub(r"\[.*]", "", said).upper() + "!", unique=True)
    with pytest.warns(UserWarning, match="much like"):
        ws.notes.add(re.sub(r"[][]", "", said), unique=True)


@pytest.mark.parametrize("piece", ["aa", "\u20d0\u20e8"], ids=["letters", "marks"])
def test_one_very_long_word_hangs_neither_the_index_nor_the_check_for_duplicates(ws, piece):
    ws.notes.add(f"Copies: one {piece * 150_000}")
    assert ws.notes.similar(f"Copies: two {piece * 150_000}")[0].differs == "one has 1 where the other has 2"


def test_of_writers_racing_to_add_one_unique_note_one_wins(ws):
    def add(_):
        with coldboot.open() as own:
            try:
                return bool(own.notes.add("Published: the same post", unique=True))
            except coldboot.Duplicate:
                return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(add, range(12))) == 1
