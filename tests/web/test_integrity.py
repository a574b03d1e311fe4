"""A page claims no more than has been checked, and damage takes only its own part of the viewer with it."""

import re

import pytest
from support import commands, forgery, tampering, thorough
from support.processes import wait_until
from support.viewer import serving

import coldboot
from coldboot.seals import watch
from coldboot.store import verified
from coldboot.web.checker import Checker
from coldboot.workspace.internals import internals

CLAIMS = re.compile("Signed|All clear|Nothing needs you|signed(?= *[0-9])")
EDITS = {
    "an amount": lambda ws: tampering.change_part(ws, 6, b"500", b"900"),
    "a header": lambda ws: tampering.change_header(ws, 3),
    "two entries": lambda ws: tampering.sql(ws, "DELETE FROM entries WHERE seq IN (3, 4)"),
    "the first entry": lambda ws: tampering.sql(ws, "DELETE FROM entries WHERE seq = 1"),
    "the last entry": lambda ws: tampering.change_header(ws, ws._store.head()),
    "a summary": lambda ws: tampering.change_part(ws, 1, b"began", b"ended"),
    "facts": lambda ws: tampering.change_part(ws, 3, b'"ok"', b'"no"'),
    "a note": lambda ws: tampering.change_part(ws, 7, b"lift", b"door"),
    "a part": lambda ws: tampering.sql(ws, "DELETE FROM parts WHERE seq = 3 AND position = 2"),
    "a status": lambda ws: tampering.sql(ws, "UPDATE latest SET tag = 'failed' WHERE key = 'pay'"),
    "an index row": lambda ws: tampering.sql(ws, "DELETE FROM versions WHERE key = 'total'"),
    "a value": lambda ws: tampering.sql(ws, "DELETE FROM blobs WHERE 1 = 1"),
}


@pytest.fixture
def sealed(ws):
    ws.boot("Pay.")
    ws.exec("rate = [2]")
    ws.exec("total = rate * 3")
    ws.effects.once("pay", int, ("500",))
    ws.notes.add("The lift is stuck.")
    ws.tasks.add("Mend it")
    ws.handoff("Paid.")
    ws.seals.seal()
    return ws


def claims_in(viewer):
    pages = viewer.crawl(lambda page: "compare" not in page)
    return {page: found for page, answer in pages.items() if (found := CLAIMS.findall(answer.text))}


@pytest.mark.on_each_store
@pytest.mark.parametrize("edit", thorough.beyond(3, list(EDITS), "system"))
def test_after_an_edit_no_page_says_that_all_is_well_and_every_page_opens(sealed, edit):
    EDITS[edit](sealed)
    with serving(sealed) as viewer:
        assert not CLAIMS.search(viewer.get().text)
        wait_until(lambda: "The store is damaged" in viewer.get().text)
        assert claims_in(viewer) == {}
        assert "restore a backup" in viewer.get("damage").text
        assert "task added" in viewer.get("timeline").text or "Mend it" in viewer.get("tasks").text


@pytest.mark.on_each_store
def test_a_rewrite_with_a_new_chain_is_found_by_its_seal(sealed, folder):
    sealed.close()
    forgery.rewrite(folder, lambda entries: entries.__setitem__(5, entries[5].edited(b"500", b"900")))
    with coldboot.open() as ws, serving(ws) as viewer:
        wait_until(lambda: "The seals cannot be confirmed" in viewer.get().text)
        assert claims_in(viewer) == {}


def test_nothing_is_claimed_before_the_first_check_even_if_an_earlier_viewer_made_one(sealed, monkeypatch):
    with serving(sealed) as viewer:
        wait_until(lambda: "Signed up to entry" in viewer.get().text)
    monkeypatch.setattr(Checker, "_attend", lambda *_: None)
    with serving(sealed) as viewer:
        assert claims_in(viewer) == {} and "Not verified yet" in viewer.get("seals").text


@pytest.mark.on_each_store
def test_a_failure_of_verify_is_remembered_until_it_is_mended(sealed):
    with serving(sealed) as viewer:
        wait_until(lambda: "All clear" in viewer.get().text)
        tampering.change_part(sealed, 6, b"500", b"9E2")  # which no hash in the entry can happen to hold
        commands.coldboot("verify", status=1)
        assert not CLAIMS.search(viewer.get().text)
    sealed.kv.put("other", "work")
    assert "The store is damaged" in sealed.status().text
    with pytest.raises(coldboot.Refused):
        sealed.inbox.dismiss("damage:store")
    tampering.change_part(sealed, 6, b"9E2", b"500")
    commands.coldboot("verify")
    assert sealed.inbox.list() == []


@pytest.mark.on_each_store
def test_a_check_goes_on_from_where_the_last_stopped_and_counts_a_new_seal(sealed):
    session, steps = internals(sealed).session, []
    first = watch.check(session, None, lambda *_: None)
    sealed.vars["more"] = "x" * 100_000
    sealed.seals.seal()
    second = watch.check(session, first, lambda *step: steps.append(step))
    assert (second.full_at, second.entries, second.covered) == (first.full_at, first.entries + 2, first.entries + 1)
    assert len(steps) == 4 and verified.last(session) == second
    tampering.change_part(sealed, sealed.kv.put("amount", 500), b"500", b"900")
    assert "its content was changed" in watch.check(session, second, lambda *_: None).problems[0]
