"""The host takes nothing on a sandbox's word. These cells go around the worker's own code to send it bad input."""

import io
import json
from dataclasses import dataclass

import pandas
import pytest
from support.sandbox import failure, trap, value

import coldboot
from coldboot.workspace.internals import internals

LINK = """
import gc, coldboot
from coldboot.runtime.engines.channel import HostLink
def link():
    return next(each for each in gc.get_objects() if type(each) is HostLink)
def on_saving(change):
    end_job = link().end_job
    link().end_job = lambda outcome: (delattr(link(), "end_job"), change(outcome), end_job(outcome))
def unit(outcome):
    return outcome["changes"]["units"][0]
def raw(*pieces):
    link()._channel._send(pieces)
"""
BAD_MESSAGES = {
    "not JSON": "raw(b'\\x80\\x04N.')",
    "not a call": "raw(b'[1]')",
    "too deep": "raw(b'[' * 100_000)",
    "too long": "link()._channel.socket.sendall((1).to_bytes(8, 'little') + (1 << 31).to_bytes(8, 'little'))",
    "an unknown tag": """raw(b'["kv.put", [{"$": ["pickle", ""]}], {}]')""",
    "pointers": """raw(b'["", [{"$": ["array", ["O,O", [1], {"$": ["attachment", 0]}]]}], {}]', bytes(16))""",
    "a file as a time zone": """raw(b'["", [{"$": ["series", [0, "datetime64[ns, dateutil/UTC]", [], []]]}], {}]')""",
    "one attachment twice": """raw(b'["kv.put", [{"$": ["attachment", 0]}, {"$": ["attachment", 0]}], {}]', b'x')""",
    "wrong arguments": "link().call('host.locate', [1], {})",
    "no changes": "on_saving(lambda outcome: outcome.pop('changes'))",
    "a missing manifest": "on_saving(lambda outcome: unit(outcome).update(address='0' * 64))",
    "a recipe as an address": "on_saving(lambda outcome: unit(outcome).update(address='recipe:' + '0' * 64))",
    "unlisted blobs": "on_saving(lambda outcome: unit(outcome).update(blobs=[]))",
    "another name": "on_saving(lambda outcome: unit(outcome)['members'].update(y=unit(outcome)['members']['x']))",
    "its own mark": "on_saving(lambda outcome: unit(outcome)['members']['x']['about'].update(sandboxed=False))",
}


@pytest.mark.parametrize("code", BAD_MESSAGES.values(), ids=BAD_MESSAGES)
def test_a_bad_message_fails_the_cell_and_writes_nothing(code, box, ws):
    error = failure(box, f"x = [1]\nexec({LINK + code!r}, {{}})")
    assert (error.type, error.message[:25]) == ("WorkerDied", "The sandbox sent its host"), error
    assert (list(ws.vars), ws.journal.verify().problems) == ([], [])


def test_odd_text_in_a_report_leaves_the_workspace_readable(box):
    code = """
odd = "\\0\\ud800\\x1b[2J\\n"
def change(outcome):
    member = unit(outcome)["members"]["x"]
    member["about"].update(type=odd, summary=odd, shape=[1], columns=[odd], dtypes=[odd])
    member["lost"] = outcome["value"] = outcome["changes"]["lost"][odd] = odd
    outcome["figures"] = [{"title": odd, "png": odd, "names": [odd]}]
    if fails:
        outcome["error"] = dict.fromkeys(["type", "message", "traceback", "hint"], odd)
on_saving(change)
"""
    box.boot()
    for fails in (False, True):
        assert box.exec(f"x = [{fails}]\nexec({LINK + code!r}, {{'fails': {fails}}})").ok is not fails
    box.diff(1, "main")
    box.handoff()
    assert b"- x: " in box.boot().text.encode()
    assert box.journal.verify().problems == []


def test_half_a_message_does_not_hold_the_host_past_the_timeout(box):
    code = LINK + "link()._channel.socket.sendall(b'1'); import time\nwhile True:\n try: time.sleep(9)\n except: pass"
    assert failure(box, code, timeout=1).type == "TimeoutError"
    assert value(box, "1") == "1"


def test_a_false_hash_does_not_bring_a_sandboxs_chunk_into_the_hosts_next_pickle(box, ws, outside):
    value(ws, "rows = [1, 2]")
    [(_, length, hash_of_next)] = _manifest(ws, "rows")["stream"]
    value(box, trap(outside / "unpickled"))
    [(planted, _, _)] = _manifest(ws, "trap")["stream"]
    forge = f"""
import json
def change(outcome):
    manifest = json.loads(bytes(link().call("host.fetch", [unit(outcome)["address"]], {{}})))
    manifest["stream"] = [[{planted!r}, {length}, {hash_of_next!r}]]
    address = link().call("host.put", [json.dumps(manifest).encode()], {{}})
    unit(outcome).update(address=address, blobs=[address, {planted!r}, manifest["data"]["stream"][0][0]])
on_saving(change)
"""
    value(box, f"rows = [1]\nexec({LINK + forge!r}, {{}})")
    assert _manifest(ws, "rows")["stream"][0][0] == planted
    value(ws, "rows.append(2)")
    assert (ws.vars["rows"], (outside / "unpickled").exists()) == ([1, 2], False)


def _manifest(ws, name):
    [written] = (each for each in ws.journal.show(ws.vars.describe(name).seq).writes if each.key == name)
    return json.loads(bytes(internals(ws).store.blob(written.value["unit"])))


# Tools


@dataclass
class Shop:
    log: io.StringIO
    prices: dict
    table: pandas.DataFrame
    _key: str = "planted"

    def price(self, item):
        return self.prices[item]


def test_a_provided_object_gives_its_methods_and_data_and_nothing_behind_them(box, folder):
    box.provide("shop", shop := Shop(io.StringIO(), {"tea": 250}, pandas.DataFrame({"n": [1]})))
    assert value(box, "shop.price('tea'), shop.prices['tea']") == "(250, 250)"
    value(box, f"shop.table.to_csv({str(folder / 'copy.csv')!r})")
    assert not (folder / "copy.csv").exists()
    private = LINK + "link().call('provided', [shop._handle.number, 'getattr', ['_key'], {}], {})"
    for code in ("shop.log", "shop.prices = {}", "import copy; copy.copy(shop)", private):
        assert failure(box, code).type == "Refused", code
    assert failure(box, "shop.price(shop)").type == failure(box, "shop.price(print)").type == "BadInput"
    assert shop.prices == {"tea": 250}


def test_a_tools_exception_brings_its_name_and_message_only(box):
    def fetch():
        error = pandas.errors.ParserError("bad gateway")
        error.request = {"authorization": "planted"}
        raise error

    box.provide("fetch", fetch)
    code = "try: fetch()\nexcept Exception as error: print(type(error).__name__, error, vars(error))"
    assert box.exec(code).stdout == "ParserError bad gateway {}\n"


# Effects


def outcome(status):
    return {"status": status, "result": None, "unstored": None, "note": None}


def request(key):
    names = {"positions": [], "defaults": [], "ignore": []}
    return {"key": key, "function": "pay", "arguments": {}, "approval": False, "dedupe_for": None, **names}


def test_it_cannot_approve_its_own_effect(box):
    paid = []
    box.provide("pay", box.effects.wrap(lambda: paid.append(1), key="pay", approval=True))
    assert failure(box, "pay()").type == "ApprovalNeeded"
    value(box, LINK)
    seq = box.effects.list()[0].seq
    attempts = [
        "coldboot.current().effects.approve('pay')",
        "coldboot.current().effects.once('pay', lambda: 1)",
        f"link().call('ledger.looked_up', ['pay', {seq}, {outcome('approved')}], {{}})",
        f"link().call('ledger.finish', [link().call('ledger.claim', [{request('own')}, False], {{}}).attempt, "
        f"{outcome('approved')}], {{}})",
    ]
    assert [failure(box, code).type for code in attempts] == ["Refused", "Refused", "BadInput", "BadInput"]
    assert {each.key: each.status for each in box.effects.list()} == {"pay": "waiting", "own": "unknown"}
    assert (failure(box, "pay()").type, paid) == ("ApprovalNeeded", [])
    box.effects.approve("pay")
    value(box, "pay(); pay()")
    assert paid == [1]


def test_it_cannot_free_a_key_that_the_host_has_in_doubt(box):
    with pytest.raises(ZeroDivisionError):
        box.effects.once("pay", lambda: 1 / 0)
    code = """
import coldboot
def lookup(key): raise coldboot.NotDone
def pay(): raise coldboot.NotDone
coldboot.current().effects.once("pay", pay, lookup=lookup)
"""
    assert "belongs to the host" in failure(box, code).message
    with pytest.raises(coldboot.EffectUnknown):
        box.effects.once("pay", lambda: 1)


def test_its_own_effects_work_as_anywhere(box):
    sent = []
    box.provide("send", lambda text: sent.append(text) or len(sent))
    value(box, "import coldboot; once = coldboot.current().effects.once")
    gated = "once('mail', send, ['hi'], approval=True)"
    assert failure(box, gated).type == "ApprovalNeeded"
    box.effects.approve("mail")
    assert (value(box, gated), value(box, gated), sent) == ("1", "1", ["hi"])
    assert failure(box, "once('doubt', lambda: 1 / 0)").type == "ZeroDivisionError"
    assert value(box, "once('doubt', lambda: 1 / 0, lookup=lambda key: 'found')") == "'found'"


def test_an_effect_that_could_not_be_listed_is_refused(box):
    unreadable = request("bad") | {"arguments": {"a": {"$": ["uuid", "no"]}}}
    assert failure(box, LINK + f"link().call('ledger.claim', [{unreadable}, False], {{}})").type == "BadInput"
    assert box.effects.list() == []
