"""Recall finds the note, keeps its budget and says what it did."""

import tempfile
from datetime import datetime, timedelta
from statistics import fmean

import pytest
from hypothesis import strategies as st
from support import locomo, model
from support.properties import given_examples
from support.tokens import exact

import coldboot
from coldboot.base import tokens
from coldboot.memory.notes import embeddings

FILLER = [{"text": f"The {thing} was moved on day {n}."} for n, thing in enumerate(["desk", "lamp", "shelf"] * 10)]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Резервная копия делается ночью.", "КОПИЯ"),
        ("डेटाबेस का बैकअप रात में होता है।", "बैकअप"),
        ("デプロイは金曜日にしない", "金曜日"),
        ("백업은 새벽에 실행됩니다", "백업"),
        ("สำรองข้อมูลทุกคืน", "ข้อมูล"),
        ("يَعْمَلُ الخادم ليلاً", "يعمل"),
        ("我的猫很胖", "猫"),
        ("使用Redis做缓存", "redis"),
        ("Die Straße in Łódź", "strasse lodz"),
        ("Approved 👍🏽", "👍"),
        ("Fails with ECONNRESET, code E0502.", "e0502"),
        (r"See C:\repo\src\main.rs", "src/main.rs"),
        ("getHTTPResponse leaks", "http response"),
        ("The parser is in C++", "c++"),
        ("Pinned to v2.31.0", "v2.31.0"),
        ("She bought a kayak", "buy"),
        ("To be or not to be", "to be or not"),
        ("Ask IT for a badge", "what does IT do"),
        ("It broke at 9f86d081884c7d65", "9f86d08"),
        ("Authentication needs a badge", "auth"),
        ("\x1b[31mFAILED\x1b[0m test_login", "failed"),
    ],
)
def test_names_codes_and_every_script_are_found(ws, text, query):
    ws.notes.extend([*FILLER, {"text": text}, {"text": "The lexer is in C"}])
    assert ws.notes.recall(query).notes[0].text == text


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("کلید انبار در کشو است", "كليد"),
        ("كليد انبار در كشو است", "کلید"),
        ("المكتبة مغلقة اليوم", "مكتبه"),
        ("وصل الطرد إلى المستشفى", "المستشفي"),
        ("سرور را می\u200cخواهیم", "می خواهیم"),
        ("Zapłaciliśmy fakturę wczoraj", "faktura"),
        ("Klucze leżą w magazynie", "Gdzie do magazynu"),
        ("Die Rechnung ist bezahlt", "Rechnungen"),
        ("Le fatture sono pagate", "fattura"),
        ("Avaimet ovat varastossa", "varastosta"),
        ("Kopia bazy jest gotowa", "bazę"),
    ],
)
def test_a_word_is_found_from_another_keyboard_and_with_another_ending(ws, text, query):
    ws.notes.extend([{"text": text}, {"text": "The heron stands in the pond."}])
    assert [note.text for note in ws.notes.recall(query).notes] == [text]


@pytest.mark.parametrize("query", ["market", "contract", "date", "where is the pasta"])
def test_an_english_word_is_not_taken_for_a_form_of_another(ws, query):
    ws.notes.add("Mark the contrast in past data.")
    assert not ws.notes.recall(query).notes


def test_recall_says_what_it_left_out_and_when_nothing_matches_well(ws):
    assert ws.notes.recall("anything").text == "(no good match; keyword search)"
    ws.notes.extend(FILLER)
    found = ws.notes.recall("lamp", budget=60)
    assert 0 < len(found.notes) == 10 - found.left_out < 10
    assert found.text.endswith(f"({found.left_out} left out; keyword search)")
    assert "no good match" in ws.notes.recall("kubernetes ingress certificate lamp renewal").text
    assert ws.notes.recall("zeppelin").notes == ws.notes.recall("lamp", topic="other").notes == []


def test_a_word_that_most_notes_have_still_finds_them(ws):
    ws.notes.extend({"text": f"Job {n} failed", "topic": "log"} for n in range(1200))
    ws.notes.add("The osprey is fine.")
    assert ws.notes.recall("which job 77 failed").notes[0].text == "Job 77 failed"
    assert {"log", "notes"} == {note.topic for note in ws.notes.recall("osprey failed").notes}


def test_a_reply_is_found_by_the_words_of_its_question(ws):
    turns = ["Good morning.", "Which broker did we choose?", "RabbitMQ, in the end.", "Thanks."]
    ws.notes.extend([*FILLER, *({"text": text, "thread": "chat"} for text in turns)])
    assert "RabbitMQ" in ws.notes.recall("broker", budget=55).text


def test_many_copies_and_many_equal_matches_hide_neither_the_other_note_nor_the_newest(ws):
    ws.notes.extend([{"text": "Sign the release tag with the hardware key."}, *[{"text": "Release tag made."}] * 600])
    assert len(ws.notes.recall("release tag", budget=100).notes) == 2
    ws.notes.extend({"text": f"Staging runs build {n}", "at": datetime(2026, 1, 1) - timedelta(n)} for n in range(600))
    assert ws.notes.recall("staging build", budget=60).notes[0].text == "Staging runs build 0"


@pytest.mark.parametrize(
    "query", ["outage on 3 May 2025", "outage May 3rd, 2025", "2025-05-03 outage", "outage in may"]
)
def test_a_date_in_the_query_picks_the_note_of_that_time(ws, query):
    ws.notes.extend({"text": f"An outage of kind {chr(96 + n)}", "at": datetime(2025, n, 3)} for n in range(1, 13))
    assert ws.notes.recall(query).notes[0].at.month == 5


ANY_TEXT = st.builds(str.__mul__, st.text(st.characters(), min_size=1, max_size=30), st.sampled_from([1, 1, 5, 300]))


@given_examples(
    15, 60, st.lists(ANY_TEXT.filter(str.strip), min_size=1, max_size=8), ANY_TEXT, st.integers(0, 300), st.booleans()
)
def test_any_notes_and_any_query_keep_the_budget(texts, query, budget, is_exact):
    with tempfile.TemporaryDirectory() as folder, coldboot.open(folder, count_tokens=exact if is_exact else None) as ws:
        ws.notes.extend({"text": text, "thread": "t"} for text in texts)
        found = ws.notes.recall(f"{query} {texts[0][:50]}", budget=budget)
        assert exact(found.text) <= found.tokens <= budget
        assert ws.journal.verify().ok


def test_the_estimate_errs_high_but_not_by_much_on_prose():
    texts = [note["text"] for note in locomo.conversations()[0].notes]
    assert all(tokens.estimate(text) >= exact(text) for text in texts)
    assert sum(map(tokens.estimate, texts)) < 1.15 * sum(map(exact, texts))


@pytest.mark.system
def test_recall_is_far_ahead_of_plain_bm25_on_a_conversation_that_it_was_not_fitted_to(folder):
    conversation = locomo.conversations()[locomo.KEPT_BACK][0]
    with coldboot.open(count_tokens=exact) as ws:
        ours = fmean(score for (score,) in locomo.recall_scores(ws, conversation, [500], exact))
    assert ours > 0.12 + fmean(score for (score,) in locomo.baseline_scores(conversation, [500], exact))


@pytest.mark.system
def test_the_model_finds_a_note_that_shares_no_word_with_the_query(ws):
    ids = ws.notes.extend([*FILLER, {"text": "My puppy chewed through the sofa."}])
    assert ws.notes.recall("dog damaged furniture").notes == []
    with model.switched(True):
        found = ws.notes.recall("dog damaged furniture", budget=60)
        assert (found.notes[0].id, found.search) == (ids[-1], "hybrid")
        assert found.text.endswith("hybrid search)")
        assert "no good match" in ws.notes.recall("quantum chromodynamics").text
        assert ws.notes.recall("dog", topic="other").notes == []
        later = ws.notes.add("The kitten scratched the curtains.")
        assert ws.notes.recall("cat claws").notes[0].id == later.id
        ws.notes.forget(ids[-1])
        assert "puppy" not in ws.notes.recall("dog damaged furniture").text
        assert ws.notes.embed() == 0
    assert ws.journal.verify().ok


def test_recall_downloads_nothing_and_a_broken_model_falls_back_to_keywords(ws, folder, monkeypatch):
    monkeypatch.setenv("COLDBOOT_SEMANTIC", str(folder / "models"))
    ws.notes.add("The lamp is on.")
    assert ws.notes.recall("lamp").search == "keyword"
    assert not (folder / "models").exists()
    broken = folder / "models" / embeddings.MODEL_NAME.replace("/", "--")
    broken.mkdir(parents=True)
    (broken / "ready").touch()
    with pytest.warns(UserWarning, match="coldboot semantic"):
        assert ws.notes.recall("lamp").search == "keyword"


@pytest.mark.system
def test_the_page_and_a_windows_pull_in_go_by_meaning_too(ws):
    ws.notes.extend({"text": f"Invoice {number} was filed."} for number in range(30))
    ws.notes.add("The physician moved my appointment to Friday.")
    window = ws.context(budget=300)
    window.add("My automobile needs new tyres before winter.", kind="document")
    for number in range(60):
        window.add(f"Checked host {number}.", kind="assistant")
    for is_on in (False, True):
        with model.switched(is_on):
            assert ("physician" in ws.boot("Plan around the doctor's visit").text) is is_on
            assert ("automobile" in window.render("What is wrong with the car?", charge=False).text) is is_on
