"""Quotes and the counter, on swtpm."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import forgery, processes
from support.commands import coldboot as cli
from support.programs import need
from support.swtpm import Swtpm

import coldboot
from coldboot.base.errors import Refused
from coldboot.seals import signatures, witness
from coldboot.seals.keyring import Keyring
from coldboot.seals.signatures import TPM, WITNESS, Quote, SignedNote


@pytest.fixture
def chip(monkeypatch):
    with Swtpm() as started:
        monkeypatch.setenv("TPM2TOOLS_TCTI", started.tcti)
        yield started


def quoted(folder, value=None):
    with coldboot.open(folder) as ws:
        ws.kv.put("balance", value)
        return ws.seals.seal(tpm=True)


@pytest.mark.system
def test_a_quoted_seal_verifies_without_a_tpm_and_only_by_the_pinned_key(chip, folder, elsewhere, monkeypatch):
    first, second = quoted(folder), quoted(folder)
    assert (second.level, second.counter) == ("quoted", first.counter + 1)
    (elsewhere / "seal").write_text(second.text)
    keys = list(map(str, Keyring().pinned()))
    chip.cut_power()
    monkeypatch.setenv("HOME", str(elsewhere))
    with coldboot.open(folder) as ws:
        assert ws.seals.verify(elsewhere / "seal", keys=keys, level="quoted").level == "quoted"
        assert ws.seals.verify(elsewhere / "seal", keys=second.signer).level == "signed"
        assert not ws.seals.verify(elsewhere / "seal", keys=second.signer, level="quoted").ok


@pytest.mark.system
def test_tpm2_checkquote_accepts_our_quote(chip, folder):
    note = SignedNote.parse(quoted(folder).text)
    quote, [key] = Quote.parse(note.signatures[1].data), [each for each in Keyring().pinned() if each.kind == TPM]
    public = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), key.public)
    Path("k").write_bytes(
        public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    Path("m").write_bytes(quote.platform.message), Path("s").write_bytes(quote.platform.signature)

    def accepts(body):
        words = ["-u", "k", "-m", "m", "-s", "s", "-g", "sha256", "-q", signatures.challenge(body, quote.nonce).hex()]
        return subprocess.run([need("tpm2_checkquote"), *words], capture_output=True).returncode == 0

    assert accepts(note.body) and not accepts("another checkpoint")


@pytest.mark.on_each_store
@pytest.mark.parametrize("quoted_before", [True, False])
@pytest.mark.system
def test_an_old_copy_of_the_whole_store_and_keys_shows_under_the_counter(quoted_before, chip, folder, elsewhere):
    with coldboot.open(folder) as ws:
        ws.kv.put("balance", 100)
        ws.seals.seal(tpm=quoted_before)
        ws.export(elsewhere / "old")
    shutil.copytree(Keyring().folder / "sealed", elsewhere / "sealed")
    latest = quoted(folder, 0)
    forgery.put_back(folder, elsewhere / "old")
    forgery.forget_what_was_signed()
    shutil.copytree(elsewhere / "sealed", Keyring().folder / "sealed")

    why = f"old copy: the TPM's counter for it is at {latest.counter}"
    with coldboot.open(folder) as ws:
        found = ws.seals.verify()
        assert (found.ok, found.store_ok) == (False, True) and why in found.problems[0]
        with pytest.raises(Refused, match=why):
            ws.seals.seal(tpm=True)
        with pytest.raises(Refused, match=why):
            ws.seals.attest("balance", kind="kv", nonce="n")
        assert ws.seals.seal(tpm=True, restored="the disk failed").counter == latest.counter + 1
        assert ws.seals.verify(level="quoted").ok


@pytest.mark.system
def test_a_replayed_quote_is_refused_on_a_seal_and_on_attested_state(chip, folder, elsewhere):
    old, new = SignedNote.parse(quoted(folder).text), SignedNote.parse(quoted(folder).text)
    (elsewhere / "seal").write_text(str(new.signed(old.signatures[1:])))
    with coldboot.open(folder) as ws:
        assert "is replayed here" in ws.seals.verify(elsewhere / "seal").problems[0]
        monday, tuesday = (ws.seals.attest("balance", kind="kv", nonce=day, level="quoted") for day in ("mon", "tue"))
    assert coldboot.verify_receipt(tuesday.text, nonce="tue", level="quoted").counter == monday.fact.counter
    with pytest.raises(Refused, match="made for another nonce"):
        coldboot.verify_receipt(json.dumps(json.loads(tuesday.text) | {"seal": json.loads(monday.text)["seal"]}))


@pytest.mark.system
def test_no_change_to_a_quote_passes(chip, folder):
    note, pins = SignedNote.parse(quoted(folder).text), Keyring().pins()
    line = note.signatures[1]
    data, quote = line.data, Quote.parse(line.data)
    changed = [data[:n] + bytes([data[n] ^ 1 << n % 8]) + data[n + 1 :] for n in range(len(data))]
    changed += [data[:n] for n in range(len(data))] + [
        data + b"\0",
        bytes(Quote(quote.nonce, quote.certified, quote.platform)),
    ]
    for each in changed:
        support = pins.judge(note.signed([line._replace(data=each)]))
        assert support.level == "chained" and "TPM quote fails" in support.objection()


@pytest.mark.parametrize("point", ["counter_started", "announced", "counted", "remembered"])
@pytest.mark.system
def test_a_kill_while_the_counter_is_raised_is_not_taken_for_a_rollback(point, chip, folder):
    code = """
    import sys, coldboot, support.processes
    ws = coldboot.open()
    ws.kv.put("a", 1)
    support.processes.at_point(ws, sys.argv[1])
    ws.seals.seal(tpm=True)
    """
    processes.run(folder, code, point, status=processes.KILLED)
    with coldboot.open(folder) as ws:
        assert ws.seals.verify().problems == []
        assert ws.seals.seal(tpm=True).level == ws.seals.verify().level == "quoted"


@pytest.mark.system
def test_power_cuts_gc_export_and_import_raise_no_alarm(chip, folder, elsewhere):
    for number in range(4):
        quoted(folder, number)
        chip.cut_power()
        chip.start()
    with coldboot.open(folder) as ws:
        ws.gc(keep_days=0)
        ws.export(elsewhere / "export")
    forgery.put_back(folder, elsewhere / "export")
    with coldboot.open(folder) as ws:
        ws.handoff("done")
        found = ws.seals.verify(level="quoted")
        assert (found.problems, found.uncovered) == ([], 0)


@pytest.mark.system
def test_without_a_tpm_the_command_says_so_and_seals_nothing(ws):
    need("tpm2_quote")
    ws.kv.put("a", 1)
    assert "cannot be used: none answers there" in cli("seal", "--tpm", "-o", "seal", status=1).stderr
    assert not Path("seal").exists() and ws.journal.entries(kind="seal") == []


def test_without_the_tools_it_says_so(ws, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Refused, match="was not found"):
        ws.seals.seal(tpm=True)


@pytest.mark.system
def test_a_tpm_that_goes_away_never_lowers_the_level_silently(chip, folder):
    quoted(folder)
    chip.cut_power()
    with coldboot.open(folder) as ws:
        with pytest.warns(coldboot.SealWarning, match="TPM"):
            ws.handoff("done")
        with pytest.raises(Refused, match="TPM"):
            ws.seals.seal()
        assert "counter was not checked" in ws.seals.verify().notes[0]
        assert not ws.seals.verify(level="quoted").ok
        assert ws.seals.seal(tpm=False).level == "signed"


@pytest.mark.system
def test_a_deleted_counter_or_another_tpm_shows(chip, folder, monkeypatch):
    seal = quoted(folder)
    chip.tool("nvundefine", "-C", "o", hex(signatures.counter_index(seal.text.split()[0])))
    with coldboot.open(folder) as ws:
        assert "no longer has this journal's counter" in ws.seals.verify().problems[0]
        assert ws.seals.seal(restored="it was deleted").counter > seal.counter
        with Swtpm() as other:
            monkeypatch.setenv("TPM2TOOLS_TCTI", other.tcti)
            assert "not the one that was set up" in ws.seals.verify().problems[0]
            assert ws.seals.seal(tpm=True, restored="a new board").level == ws.seals.verify().level == "quoted"


@pytest.mark.system
def test_an_auditors_copy_may_fall_behind_the_counter_but_is_then_not_quoted(chip, folder, elsewhere):
    quoted(folder)
    with coldboot.open(folder) as ws:
        ws.export(elsewhere / "export")
    quoted(folder, 1)
    coldboot.import_(elsewhere / "export", elsewhere)
    with coldboot.open(elsewhere) as copy:
        found = copy.seals.verify()
        assert found.ok and "old copy" in found.notes[0]
        assert (found.level, found.levels) == ("signed", {"signed": 1})
        assert not copy.seals.verify(level="quoted").ok


@pytest.mark.filterwarnings("error::coldboot.SealWarning")
@pytest.mark.system
def test_a_machine_without_the_tpm_says_once_that_its_seals_have_no_quote(chip, folder, elsewhere, monkeypatch):
    quoted(folder)
    monkeypatch.setenv("HOME", str(elsewhere))
    assert "your seals carry no quote" in cli("seal").stderr
    with coldboot.open(folder) as ws:
        assert ws.handoff("done").seq == ws.seals.verify(level="signed").covered


@pytest.mark.system
def test_what_a_witness_covers_is_not_reported_as_what_the_quotes_cover(chip, ws, folder):
    first, keyring = quoted(folder), Keyring()
    keyring.pin([keyring.signer(WITNESS)[0].key])
    ws.seals.add_cosignature(str(witness.cosign(keyring, witness.CosignRequest.parse(ws.seals.witness_request()))))
    second = quoted(folder, 1)
    for level, seal in (("witnessed", first), ("quoted", second)):
        found = ws.seals.verify(level=level)
        assert (found.level, found.covered) == (level, seal.entries)
