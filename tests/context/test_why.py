"""From a file, through a model's cells, to a payment: `why`, and the same chain in a receipt."""

import json
from hashlib import sha256

import pytest
from support import programs
from support.commands import coldboot as command
from support.commands import json_of
from support.scripted import Scripted

import coldboot
from coldboot.runtime.host.typed import TypedValues

CSV = b"item,cents\na,1200\nb,3621\n"
DIGEST = sha256(CSV).hexdigest()
READING = "import csv\nrows = list(csv.DictReader(open('due.csv')))"


def pay(invoice, cents):
    return f"paid {cents}"


def paid(ws, *cells):
    (ws.path / "due.csv").write_bytes(CSV)
    ws.provide("pay", ws.effects.wrap(pay, key="pay:{invoice}", approval=True))
    agent = coldboot.Agent(ws, [Scripted(*cells, name="tiny")])
    assert (paused := agent.run("Pay what is due.")).stop == "approval", paused.message
    command("--actor", "grace", "effects", "approve", "pay:7")
    assert agent.run("Pay what is due.").ok


@pytest.mark.parametrize("runtime", ["inline", "worker", pytest.param("sandbox", marks=pytest.mark.system)])
def test_one_why_leads_from_a_payment_to_its_file_and_a_receipt_carries_the_same(folder, runtime):
    options = {"sandbox": {"read": [folder / "due.csv"]}} if runtime == "sandbox" and programs.need("bwrap") else {}
    (folder / "due.csv").write_bytes(CSV)
    with coldboot.open(folder, runtime=runtime, **options) as ws:
        paid(ws, READING, "total = sum(int(row['cents']) for row in rows)", "answer = pay(7, total)")
        said, receipt = command("why", "pay:7").stdout, ws.seals.receipt("pay:7", kind="effect")
        full = ws.seals.receipt("pay:7", kind="effect", full=True).text
    for fact in (DIGEST, "tiny", "Pay what is due.", "DictReader", "total = sum", "pay(7, total)", "by grace"):
        assert fact in said and (fact in full or fact == "by grace")
    assert "changed" not in said and "argument cents" not in said
    assert "DictReader" not in receipt.text and "Pay what" not in receipt.text and "rows" not in receipt.text
    (folder / "due.csv").write_bytes(CSV + b"c,1\n")
    assert "due.csv has changed since it was read" in command("why", "pay:7").stdout
    fact = coldboot.verify_receipt(receipt.text, keys=[receipt.fact.signer])
    cells = [link for link in fact.chain if link.kind == "cell"]
    assert (fact.approved_by, [link.model for link in cells], cells[-1].files) == (
        "grace",
        ["function:tiny"] * 3,
        {"due.csv": DIGEST},
    )
    (folder / "receipt").write_text(receipt.text)
    assert DIGEST in command("receipt", "verify", "receipt").stdout


def test_a_chain_that_was_changed_or_cut_is_refused(ws):
    paid(ws, READING, "answer = pay(7, len(rows))")
    ws.exec("other = 1"), ws.exec("more = other")
    text = ws.seals.receipt("pay:7", kind="effect").text
    whole, foreign = json.loads(text), json.loads(ws.seals.receipt("more").text)["chain"]
    forgeries = [text.replace(DIGEST, "0" * 64), text.replace("tiny", "huge")]
    forgeries += (json.dumps(whole | {"chain": chain}) for chain in (whole["chain"][:-1], whole["chain"] + foreign))
    for forged in forgeries:
        with pytest.raises(coldboot.Refused, match="not genuine"):
            coldboot.verify_receipt(forged)


def test_a_value_that_a_model_typed_says_so_also_where_it_is_used(ws):
    paid(ws, f"{READING}\nprint(rows)\ntotal = 4800", "copy = total\nanswer = pay(7, total)")
    assert "tiny typed total" in ws.why("total").text and "tiny typed copy" in ws.why("copy").text
    assert "typed" not in ws.why("rows").text, ws.why("rows").text
    assert "the argument cents" in ws.why("pay:7").text
    assert ws.seals.receipt("total").fact.chain[0].typed and not ws.seals.receipt("rows").fact.chain[0].typed
    ws.exec("own = 5")
    assert "typed" not in ws.why("own").text


@pytest.mark.parametrize(
    ("code", "typed"),
    [
        ("a = 1; b = round(a * 1.19, 2); c = f'{b} EUR'", "a b c"),
        ("a = df.sum(); b = a + 1", ""),
        ("a = 0\nfor row in rows:\n    a += row", ""),
        ("a = 1\nif df.empty:\n    a = 2", ""),
        ("a = []\na.append(df)", ""),
        ("a = {}\nfill(a)", ""),
        ("a = [1, 2]\nprint(a)", "a"),
        ("a = 1\ndef f():\n    global a\n    a = df", ""),
        ("with open('x') as f:\n    a = 5\n    b = f.read()", "a"),
        ("a = df.sum()\na = 7", "a"),
        ("%time a = 1", ""),
    ],
)
def test_typed_is_what_no_input_can_have_changed(code, typed):
    assert TypedValues(code, {}).names.keys() == set(typed.split())


@pytest.mark.parametrize(
    "code",
    [
        "import pandas; x = len(pandas.read_csv('due.csv'))",
        "import polars; name = 'due' + '.csv'; x = len(polars.read_csv(name))",
        "import pyarrow.csv; x = len(pyarrow.csv.read_csv('due.csv'))",
        "import pathlib; x = len(pathlib.Path('due.csv').read_bytes())",
        "import subprocess; x = subprocess.check_output(['wc', 'due.csv'])",
        "open('out.txt', 'w').write(open('due.csv').read()); x = open('out.txt').read()",
    ],
)
def test_a_file_is_seen_however_a_cell_reads_it(ws, code):
    (ws.path / "due.csv").write_bytes(CSV)
    assert ws.exec(code).ok
    assert [(each.path, each.sha256, each.state) for each in ws.why("x").files] == [("due.csv", DIGEST, "same")]


def test_the_chain_goes_through_tables_keys_recipes_and_the_hosts_own_call(ws):
    (ws.path / "due.csv").write_bytes(CSV), (ws.path / "fee.txt").write_text("100")
    ws.ingest("due.csv", into="records")
    ws.derive("fee", "int(open('fee.txt').read())")
    ws.exec(
        "import coldboot; now = coldboot.current()\n"
        "now.kv.put('due', now.records.query('select sum(cents) s from due')[0]['s'])"
    )
    ws.exec("total = now.kv.get('due').value + fee")
    ws.effects.once("pay:7", pay, (7, ws.vars["total"]))
    assert {each.path for each in ws.why("pay:7").files} == {"due.csv", "fee.txt"}
    assert [each["path"] for step in json_of("why", "due")["chain"] for each in step["files"]] == ["due.csv"]
    (ws.path / "fee.txt").unlink()
    assert ws.why("fee").files[0].state == "changed" and "fee.txt has gone" in ws.why("pay:7").text
    ws.effects.once("pay:8", pay, (8, 123456))
    assert "nothing shows where" in ws.why("pay:8").text


def test_a_name_of_several_kinds_says_so(ws):
    ws.vars["due"] = 1
    ws.kv.put("due", 2)
    assert "also a key: add --kind kv" in ws.why("due").text and ws.why("due", kind="kv").chain[0].kind == "kv.put"
    with pytest.raises(coldboot.NotFound):
        ws.why("due", kind="effect")
