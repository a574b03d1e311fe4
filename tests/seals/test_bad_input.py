"""Whatever is given as a seal, a receipt, a request or a key: a clear refusal, and never a pass."""

import codecs
import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import thorough
from support.commands import coldboot as cli
from support.systems import WINDOWS

import coldboot
from coldboot.base.errors import BadInput
from coldboot.seals import keyring, signatures, witness
from coldboot.seals.keyring import Keyring
from coldboot.seals.signatures import Quote

ODD = ["", "\n", "\n\n", " ", "0", "-", "=", "+", "—", "\0", "\r", "\ud800", "٣", '"', "\\", "[", "9" * 5000, "null"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


def mutants(text, count):
    rng = random.Random(0)
    for _ in range(count):
        changed = text
        for _ in range(rng.choice([1, 1, 1, 2, 5])):
            at, source = rng.randrange(len(changed) + 1), rng.randrange(len(text))
            piece = rng.choice(
                [rng.choice(ODD), chr(rng.randrange(32, 127)), text[source : source + rng.randrange(50)]]
            )
            changed = changed[:at] + piece + changed[at + rng.choice([0, 1, 1, 1, 4, 40, len(text)]) :]
        yield changed


def outcomes(read, text, count):
    """What `read` makes of those mutants that it accepts. It has to refuse most, and only with a coldboot.Error."""
    accepted = []
    for mutant in mutants(text, count):
        with suppress(coldboot.Error):
            accepted.append(read(mutant))
    assert len(accepted) < count / 2
    return accepted


def test_no_mutant_of_a_seal_passes_for_another_checkpoint(sealed):
    pins, text = Keyring().pins(), sealed.read_text()
    parsed = outcomes(lambda each: signatures.parse_seal(each, "It"), text, 5000)
    assert {note.body for note in parsed if not pins.judge(note).objection()} == {
        signatures.SignedNote.parse(text).body
    }


@pytest.mark.parametrize("count", thorough.beyond(1, [1000, 4000], "system"))
def test_no_mutant_of_a_receipt_proves_another_fact(sealed, ws, count):
    receipt = ws.seals.attest("key 17", kind="kv", nonce="n")
    facts = outcomes(lambda each: coldboot.verify_receipt(each, nonce="n"), receipt.text, count)
    assert facts and all(fact == receipt.fact for fact in facts)


@pytest.mark.parametrize("count", thorough.beyond(1, [60, 300], "system"))
def test_no_field_of_a_receipt_can_be_replaced_to_prove_another_fact(sealed, ws, count):
    receipt = ws.seals.attest("key 17", kind="kv", nonce="n")

    @settings(max_examples=count)
    @given(st.data(), JSON)
    def replace_one(data, value):
        fields = json.loads(receipt.text)
        holder = data.draw(st.sampled_from([fields, *fields["parts"]]))
        holder[data.draw(st.sampled_from(sorted(holder)))] = value
        with suppress(coldboot.Error):
            assert coldboot.verify_receipt(json.dumps(fields), nonce="n") == receipt.fact

    replace_one()


def test_no_mutant_of_a_request_gets_another_checkpoint_cosigned(sealed, ws):
    def cosigned(text):
        witness.cosign(Keyring(), request := witness.CosignRequest.parse(text))
        return request.note.body

    cosigned(ws.seals.witness_request())
    ws.kv.put("later", 1)
    assert set(outcomes(cosigned, ws.seals.witness_request(since=40), 1000)) == {ws.seals.seal().text.split("\n—")[0]}


def test_no_mutant_of_a_key_reads_as_another_key(sealed):
    [key] = Keyring().pinned()
    assert set(outcomes(signatures.Key.parse, str(key), 3000)) == {key}


@given(
    st.lists(st.binary(max_size=5).map(lambda each: len(each).to_bytes(2) + each) | st.binary(max_size=3), max_size=7)
)
def test_a_quote_has_one_spelling(pieces):
    with suppress(signatures.Malformed):
        assert bytes(Quote.parse(data := b"".join(pieces))) == data


FILES = {
    "empty": b"",
    "binary": bytes(range(256)),
    "prose": b"Dear auditor,\n\nall is well.\n",
    "nested": b'{"a":' * 100_000,
    "other JSON": b'{"format": "coldboot/receipt/v2"}',
    "many signatures": (f"a\n1\n{'A' * 43}=\n\n" + "— a AAAAAAAA\n" * 101).encode(),
}


@pytest.mark.parametrize("name", [*FILES, "missing", "folder", "oversized"])
def test_what_is_no_seal_or_receipt_is_refused_by_name(name, ws):
    if name in FILES:
        Path(name).write_bytes(FILES[name])
    Path("folder").mkdir()
    with open("oversized", "wb") as sparse:
        sparse.truncate(1 << 28 if WINDOWS else 1 << 36)  # where it takes the room
    for read in (ws.seals.verify, coldboot.verify_receipt, lambda path: ws.seals.verify(keys=path)):
        with pytest.raises(BadInput, match=name):
            read(name)


def test_the_command_tells_unreadable_input_from_a_seal_that_fails(sealed, elsewhere):
    Path("prose").write_bytes(FILES["prose"])
    assert "prose is not a seal" in cli("verify", "--seal", "prose", status=2).stderr
    assert "cannot be written" in cli("seal", "-o", "no/such/folder", status=2).stderr
    with coldboot.open(elsewhere) as other:
        other.kv.put("a", 1)
    failed = cli("verify", "--seal", sealed, cwd=elsewhere, status=1)
    assert "is of another journal" in failed.stdout and "OK" not in failed.stdout


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
        lambda text: f"\n{text}\n\n".replace("\n", "  \n").encode(),
    ],
    ids=["notepad", "powershell", "no last newline", "padded"],
)
def test_files_as_people_save_them_read_the_same(save, sealed, ws):
    receipt = ws.seals.receipt("key 1", kind="kv")
    for name, text in {"seal": sealed.read_text(), "receipt": receipt.text, "keys": receipt.fact.signer + "\n"}.items():
        Path(name).write_bytes(save(text))
    assert ws.seals.verify("seal", keys="keys").covered == 40
    assert coldboot.verify_receipt("receipt", keys="keys") == receipt.fact


def test_a_stray_file_among_the_mirrors_seals_is_named_and_raises_no_alarm(sealed, ws, folder):
    seals = folder / ".coldboot/history/seals" / ws._store._backend.journal_id
    seals.mkdir(parents=True)
    (seals / "torn.seal").write_text(sealed.read_text()[:50])
    (seals / "link.seal").symlink_to(folder)
    found = ws.seals.verify()
    assert (found.ok, found.covered, len(found.notes)) == (True, 40, 2)


def test_an_output_file_replaces_only_an_earlier_one(sealed, ws):
    for earlier in ("", sealed.read_text(), ws.seals.receipt("key 1", kind="kv").text, ws.seals.witness_request()):
        Path("out").write_text(earlier)
        keyring.write_file("out", "new")
        assert Path("out").read_text() == "new"
    assert "left alone" in cli("seal", "-o", ".coldboot/state/journal.db", status=2).stderr
    assert ws.seals.verify().ok
