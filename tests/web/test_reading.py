"""Conversations, files, notes and rules, as a person reads and changes them."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support.hooks import Chat
from support.transcripts import Transcript

KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEowIBAAKCAQEAx7Qp3vTn0c9yLk2JdW8hZf4uGm6sBr1eYa5oNiXtKqVw\n" * 12
KEY += "-----END RSA PRIVATE KEY-----\n"


def saved(ws, name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ws.files.save()


@pytest.fixture
def talked(ws, folder):
    chat = Chat("claude", folder)
    chat.start()
    chat.prompt("Add a greeting.")
    chat.edit("app.py", "import sys\nprint('hello')\n")
    chat.stop("I added it.")
    chat.prompt("Make it louder.")
    chat.run("sed -i s/hello/HELLO/ app.py")
    chat.stop("It shouts now.")
    return ws.conversations.list()[0].id


@pytest.mark.on_each_store
def test_a_run_reads_as_its_conversation_with_each_calls_changes(viewer, talked):
    answer = viewer.get("run", id=talked)
    turns = r"Add a greeting.*Edited app.py.*added app.py.*'hello'.*I added it"
    turns += r".*louder.*Ran sed.*ok.*'hello'.*'HELLO'.*shouts"
    assert re.search(turns, answer.text) and "Also changed" not in answer.text and b'class="t-nb"' in answer.body
    pages = viewer.crawl()
    assert {"conversations", "files"} <= pages.keys() and not {"variables", "figures", "routines"} & pages.keys()


def test_each_of_several_edits_of_one_file_has_its_own_diff(viewer, ws, folder):
    chat = Chat("claude", folder)
    chat.start()
    chat.prompt("Count.")
    for number in range(3):
        call = {"tool_name": "Write", "tool_input": {"file_path": "n.txt", "content": ""}, "tool_use_id": f"c{number}"}
        chat.send("write", **call)
        Path("n.txt").write_text(f"take{number}\n")
        chat.send("result", **call)
    chat.stop()
    calls = viewer.get("conversation", id=ws.conversations.list()[0].id).text.split("Edited")[1:]
    assert [re.findall(r"take(\d)", each)[-1:] for each in calls] == [["0"], ["1"], ["2"]]


def test_a_files_lines_are_coloured_by_the_turn_that_wrote_them(viewer, talked):
    page = viewer.get("file", path="app.py").page
    assert re.search(r"Add a greeting\. ?1 ?import sys ?Make it louder\. ?2 ?print\('HELLO'\)", page.text)
    assert len({each["class"] for tag, each in page.elements if tag == "tbody"}) == 2


def test_an_undo_is_refused_if_the_file_has_changed_since_its_preview(viewer, ws):
    saved(ws, "a.txt", "one\n\n\ntwo\n")
    seq = saved(ws, "a.txt", "ONE\n\n\ntwo\n")
    form = viewer.form(f"undo?seq={seq}", "", str(seq))
    Path("a.txt").write_text("ONE\n\n\nTWO\n")
    assert (viewer.post(*form).status, Path("a.txt").read_text()) == (409, "ONE\n\n\nTWO\n")
    assert "Later changes are kept" in viewer.press(f"undo?seq={seq}", "", str(seq))
    assert Path("a.txt").read_text() == "one\n\n\nTWO\n"


def test_odd_files_open_and_neither_a_secret_nor_an_ignored_file_is_shown(viewer, ws):
    subprocess.run(["git", "init", "-q"], check=True)
    saved(ws, ".gitignore", ".env\n")
    files = {
        ".env": "A=hunter2\n",
        "key.pem": KEY,
        "logo.png": b"\x89PNG\0\0",
        os.fsdecode(b"caf\xe9 %41.txt"): "odd\n",
    }
    files |= {"wide.txt": "é\n".encode("utf-16"), "empty": "", "ends.txt": "a\r\n"}
    for name, content in files.items():
        saved(ws, name, content)
    saved(ws, "key.pem", KEY.replace("MIIE", "MIIF", 7).replace("MIIF", "MIIE", 6))
    saved(ws, "ends.txt", "a\n")
    text = " ".join(each.text for each in viewer.crawl().values())
    assert not re.search("hunter2|IBAAKCAQ", text)
    assert all(each in text for each in ("it is binary", "it is ignored", r"caf\xe9 %41.txt", "1é", "a␍␊"))


def test_a_large_diff_and_a_long_conversation_come_in_parts(viewer, ws, folder):
    old = "".join(f"line {number}\n" for number in range(300_000))
    a, b = saved(ws, "big.txt", old), saved(ws, "big.txt", old.replace("9\n", "9!\n"))
    first = viewer.get("versions", path="big.txt", a=a, b=b)
    second = viewer.get(first.page.links(rel="next")[0])
    numbers = [int(each) for answer in (first, second) for each in re.findall(r"line (\d+)!", answer.text)]
    assert numbers == list(range(9, numbers[-1] + 1, 10)) and len(first.body) < 300_000
    said = Transcript(folder.with_name("long.jsonl"), folder, at=None)
    for number in range(35):
        said.turn(f"Question {number}?", "Yes.")
    ws.ingest(said.path, format="transcript")
    pages = viewer.crawl(lambda page: page == "" or page.startswith("conversation"))
    asked = [set(re.findall(r"You Question (\d+)", each.text)) for page, each in pages.items() if "id=" in page]
    assert (len(set().union(*asked)), max(map(len, asked))) == (35, 10)


@pytest.mark.on_each_store
def test_one_search_finds_conversations_notes_and_tasks(viewer, ws, folder):
    ws.ingest(
        Transcript(folder.with_name("t.jsonl"), folder, at=None).turn("Why do refunds stall?", "A lock.").path,
        format="transcript",
    )
    ws.notes.add("Refunds take three days.")
    assert "Speed up" not in viewer.get("search", q="refund").text
    task = ws.tasks.add("Speed up refunds")
    assert re.search("Speed up refunds.*three days.*refunds stall", viewer.get("search", q="refund").text)
    ws.journal.erase(task.seq)
    assert "Speed up" not in viewer.get("search", q="refund").text


@pytest.mark.on_each_store
def test_notes_are_counted_paged_edited_and_forgotten(viewer, ws):
    ids = ws.notes.extend({"text": f"Fact {number}.", "topic": "facts"} for number in range(40))
    assert "1 to 30 of 40" in viewer.get("memory").text and ids[0] in viewer.get("memory", start=30).text
    page = f"note?id={ids[0]}"
    stale = viewer.form(page, "forget")
    viewer.press(page, "save", text="Fact, corrected.")
    assert (ws.notes.get(ids[0]).text, ws.notes.get(ids[0]).topic) == ("Fact, corrected.", "facts")
    assert viewer.post(*stale).status == 409
    assert "is forgotten" in viewer.press(page, "forget") and ws.notes.history(ids[0]) == []


def test_a_rule_is_reworded_and_dropped_whether_it_is_shared_or_local(viewer, ws, folder):
    ws.notes.add("Use tabs.", topic="rules")
    Chat("claude", folder).prompt("From now on, never push to main.")
    for rule in ws.rules.list():
        stale = viewer.form("memory", "drop", rule.id)
        viewer.press("memory", "save", rule.id, text=f"Be {rule.status}.")
        assert viewer.post(*stale).status == 409
    assert {(each.status, each.text) for each in ws.rules.list()} == {
        (each, f"Be {each}.") for each in ("shared", "local")
    }
    viewer.press("memory", "drop"), viewer.press("memory", "drop")
    assert ws.rules.list() == []


def test_a_runs_account_has_no_internal_words(viewer, ws):
    run = ws.boot().run
    ws.kv.put("a", 1)
    ws.context(budget=300).quote(key="a")
    ws.handoff()
    assert "to a context window" in (said := ws.runs.show(run).witnessed) and "context." not in said
