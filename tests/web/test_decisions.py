"""What a person decides is journaled under their name, and only for what they were shown."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import coldboot
from coldboot.web.actions import ACTIONS


def last(ws):
    entry = ws.journal.entries(last=1)[0]
    return entry.kind, entry.actor


@pytest.mark.on_each_store
def test_effects_are_approved_denied_and_resolved(viewer, ws, ask, doubt):
    for form, verdict, kind, status in [
        (ask("a"), "approve", "effect.approve", "approved"),
        (ask("b"), "deny", "effect.deny", "denied"),
        (doubt("c"), "not-done", "effect.resolve", "failed"),
        (doubt("d") | {"result": '{"receipt": 7}\r\n'}, "done", "effect.resolve", "done"),
    ]:
        answer = viewer.post("effect/decide", form | {"verdict": verdict})
        assert "Journaled as" in viewer.get(answer.headers["Location"]).text
        assert last(ws) == (kind, "grace")
        assert [each.key for each in ws.effects.list(status=status)] == [form["key"]]
    assert ws.effects.list(status="done")[0].result == {"receipt": 7}
    assert ws.journal.verify().ok


def test_an_approval_is_refused_once_the_request_has_changed(viewer, ws, ask):
    shown = ask(cents=500)
    ws.effects.deny("pay:1")
    ask(cents=500_000)
    answer = viewer.post("effect/decide", shown | {"verdict": "approve"})
    assert (answer.status, "after you were shown it" in answer.text) == (409, True)
    assert ws.effects.list()[0].status == "waiting"


def test_arguments_that_do_not_fit_a_card_must_be_read_before_they_are_approved(viewer, ask):
    ask(cents="x" * 5000 + "the end")
    for page in ("", "effects"):
        assert not [tag for tag, attributes in viewer.get(page).page.elements if attributes.get("value") == "approve"]
    whole = viewer.get("effect", key="pay:1").text
    assert "the end" in whole and "Approve" in whole


def test_a_card_shows_ignored_arguments_and_what_the_function_reads(viewer, ws):
    account = "NO-4417"

    def pay(cents, memo, client):
        return cents, account, client

    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once("pay", pay, (5, "rent", object()), ignore=["memo", "client"], approval=True)
    page = viewer.get().text
    assert ("rent" in page, "NO-4417" in page, page.count("Read by the function")) == (True, True, 2)


def test_characters_that_would_hide_or_reorder_an_argument_are_spelled_out(viewer, ask):
    ask(cents="12\u202e00\u200b")
    assert r"'12\u202e00\u200b'" in viewer.get().text


def test_a_proposal_is_accepted_into_the_soul_or_rejected(viewer, ws, folder):
    good, bad = (ws.soul.propose(words, reason="It helped.").id for words in ("Care beats speed.", "Speed is all."))
    assert "Care beats speed." in viewer.get().text
    assert "Added to the soul: Care beats speed." in viewer.press("", "accept", good)
    assert last(ws) == ("soul.accept", "grace")
    viewer.press("", "reject", bad)
    assert last(ws) == ("soul.reject", "grace")
    assert (folder / ".coldboot/soul.md").read_text() == "Care beats speed.\n"


def test_a_bad_form_is_refused_and_writes_nothing(viewer, ws, ask, doubt):
    waiting, unknown = ask(), doubt()
    before = ws.journal.entries()
    for form, status, words in [
        ({}, 400, "has no key"),
        (waiting, 400, "has no verdict"),
        (waiting | {"verdict": "maybe"}, 400, "no verdict 'maybe'"),
        ({"key": "pay:1", "verdict": "approve"}, 400, "has no shown"),
        (waiting | {"key": "nothing", "verdict": "approve"}, 404, "no effect 'nothing'"),
        (waiting | {"verdict": "done"}, 409, "nothing to resolve"),
        (unknown | {"verdict": "approve"}, 409, "nothing to approve"),
        (unknown | {"verdict": "done", "result": '{"half'}, 400, "not valid JSON"),
        (unknown | {"verdict": "done", "result": "[" * 100_000}, 400, "not valid JSON"),
        (unknown | {"verdict": "done", "result": "x" * (1 << 20)}, 413, "over 1 MiB"),
    ]:
        answer = viewer.post("effect/decide", form)
        assert (answer.status, words in answer.text) == (status, True), answer.text
    assert viewer.post("inbox/decide", {"id": "soul:p0", "verdict": "accept"}).status == 409
    assert ws.journal.entries() == before


def test_a_form_cannot_send_the_browser_elsewhere(viewer, ask):
    answer = viewer.post("effect/decide", ask() | {"verdict": "deny", "back": "//evil.example"})
    assert answer.headers["Location"].startswith(f"{viewer.root}?done=")


def test_a_decision_reaches_the_mirror(viewer, ws, folder, doubt):
    subprocess.run(["git", "init", "-q"], check=True)
    ws.init()
    viewer.post("effect/decide", doubt() | {"verdict": "done"})
    assert any("status: done" in file.read_text() for file in folder.glob(".coldboot/history/**/*.md"))


@pytest.mark.on_each_store
def test_a_tenants_request_is_shown_as_text_and_decided_in_its_own_journal(viewer, ws):
    name = "<b>../ada</b>"
    with ws.tenants.open(name) as tenant:
        with pytest.raises(coldboot.ApprovalNeeded):
            tenant.effects.once("refund:1", int, approval=True)
        assert f"Tenant {name}" in viewer.get().text
        assert "refund:1: approved by grace" in viewer.press("", "approve")
        assert [(each.status, each.decided_by) for each in tenant.effects.list()] == [("approved", "grace")]
    assert ws.effects.list() == [] and "refund:1" not in viewer.get().text


@pytest.mark.on_each_store
def test_a_form_that_is_sent_twice_is_one_decision_and_both_answers_report_it(viewer, ws, ask):
    ask("a"), ask("b")
    action, fields = viewer.form("", "approve")
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda _: viewer.post(action, fields), range(2)))
    assert all("a: approved by grace" in viewer.get(each.headers["Location"]).text for each in answers)
    assert len(ws.journal.entries(kind="effect.approve")) == 1


def test_only_the_arguments_that_were_changed_are_edits_and_each_keeps_its_type(viewer, ws):
    def send(memo, amount, to, day):
        return memo

    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once("send", send, ("\na\nb", Decimal("4.50"), ["ada"], "12"), approval=True)
    typed = {"argument.0": "\r\na\r\nb", "argument.1": "3.10", "argument.2": '["ada", "bo"]', "argument.3": "13"}
    viewer.press("", "approve", **typed)
    assert ws.effects.list()[0].arguments == {
        "memo": "\na\nb",
        "amount": Decimal("3.10"),
        "to": ["ada", "bo"],
        "day": "13",
    }


def test_accepting_words_that_no_boot_will_show_says_so(viewer, ws, folder):
    (folder / ".coldboot/voice.md").write_text("Plain.")
    (folder / ".coldboot/config.toml").write_text('[boot]\nidentity = ["voice.md"]\n')
    ws.soul.propose("Care beats speed.", reason="It helped.")
    assert "No boot shows the soul" in viewer.get().text
    assert "No boot shows the soul" in viewer.press("", "accept")


@pytest.mark.parametrize("action", ACTIONS)
def test_every_action_needs_the_token_and_the_viewers_own_origin(viewer, action):
    refusals = [{"Cookie": None}, {"Origin": None}, {"Origin": "http://other.example"}]
    assert [viewer.post(action[1:], {}, **each).status for each in refusals] == [401, 403, 403]
    assert viewer.get(action[1:]).status == 405
