"""The server appends an entry after whatever the head is, unless something that the entry depends on has moved."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import processes

import coldboot
from coldboot.base.errors import Conflict


@pytest.fixture
def other(folder):
    with coldboot.open(folder, actor="grace") as workspace:
        yield workspace


def just_before_its_commit(ws, action):
    processes.at_point(ws, "rows_written", action)


def test_an_entry_that_was_encoded_for_an_earlier_head_is_linked_to_the_present_one(folder, other):
    odd = 'a"prev":"é","seq":1'
    with coldboot.open(folder, actor=odd, run=odd) as ws:
        ws.kv.put("first", 0)
        just_before_its_commit(ws, lambda: [other.kv.put("theirs", number) for number in range(12)])
        ws.vars["ours"] = "x" * 3000
        entry = ws.journal.entries(last=1)[0]
        assert (entry.seq, entry.actor, entry.run, ws.vars.why("ours").seq) == (15, odd, odd, 15)
        assert (other.vars["ours"], other.journal.verify().problems) == ("x" * 3000, [])


def test_it_is_refused_if_a_key_that_it_read_has_moved(ws, other):
    just_before_its_commit(ws, lambda: other.kv.put("a", "theirs"))
    with pytest.raises(Conflict, match="grace"):
        ws.kv.put("a", "ours", if_version=0)
    assert ws.kv.get("a").value == "theirs"


def test_it_is_refused_if_its_branch_was_dropped(ws, other):
    with ws.fork("side") as side:
        just_before_its_commit(side, lambda: other.drop("side"))
        with pytest.raises(Conflict, match="dropped"):
            side.kv.put("a", 1)


def test_it_is_refused_if_its_run_was_closed(ws, folder):
    run = ws.boot("Work.").run
    ws.kv.put("a", 1)
    with coldboot.open(folder, actor="ada", run=run) as twin:
        just_before_its_commit(ws, lambda: twin.handoff("Done."))
        with pytest.raises(Conflict, match="closed"):
            ws.kv.put("a", 2)


def test_a_late_copy_of_a_lost_request_adds_nothing(proxy):
    with coldboot.open() as ws:
        processes.at_point(ws, "rows_written", lambda: proxy.lose("request"))
        ws.kv.put("a", 1)
        proxy.held_back()
        assert ws.kv.put("b", 2) == 2


def test_threads_share_transactions_and_lose_no_update(ws, server):
    def count(number):
        for turn in range(15):
            ws.kv.put(f"{number}/{turn}", turn)
        while True:
            try:
                item = ws.kv.get("count")
                return ws.kv.put("count", item.value + 1, if_version=item.version)
            except Conflict:
                continue

    ws.kv.put("count", 0)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(count, range(16)))
    sql = "SELECT count(DISTINCT xmin::text), count(*) FROM coldboot.entries WHERE workspace = %s"
    [(transactions, entries)] = server.sql(sql, [ws._store._backend._found.id])
    assert (ws.kv.get("count").value, entries, ws.journal.verify().problems) == (16, 1 + 16 * 16, [])
    assert transactions < entries
