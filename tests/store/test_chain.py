"""Golden vectors. If one of these has to change, the on-disk format has changed."""

import json
from hashlib import sha256

import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from coldboot.store import blobs, chain
from coldboot.store.model import Author, Part

SALT = bytes(range(16))


def test_the_tree_head_matches_the_certificate_transparency_vector():
    leaves = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
    root = chain.tree_root([chain.leaf_hash(bytes.fromhex(leaf)) for leaf in leaves])
    assert root.hex() == "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"


def test_a_blob_is_addressed_by_blake3():
    assert blobs.address_of(b"") == "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"


def test_an_entry_is_encoded_as_the_manual_says():
    parts = [chain.encode_part(part, SALT) for part in (Part("about", "é"), Part("value", {"n": 1}, ("ab" * 32,)))]
    bodies = [(b'["about","\\u00e9"]', b""), (b'["value",{"n":1}]', b"\xab" * 32)]
    digests = [sha256(b"\0" + SALT + len(body).to_bytes(8) + body + listed).digest() for body, listed in bodies]
    root = sha256(b"\1" + b"".join(digests)).hexdigest()

    at, author = "2026-01-02T03:04:05.000006Z", Author("Zoë")
    header = chain.encode_header(
        journal="j", seq=1, at=at, author=author, kind="cell", commit="c", prev="0", parts=parts
    )

    assert header.decode() == (
        '{"actor":"Zoë","at":"2026-01-02T03:04:05.000006Z","branch":"main","commit":"c","format":2,"journal":"j",'
        f'"kind":"cell","parts":"{root}","prev":"0","run":null,"seq":1}}'
    )
    assert chain.index(header, [])[0].hash == sha256(b"\0" + header).hexdigest()


@given(text=st.text(), run=st.none() | st.text(), seq=st.integers(1, (1 << 53) - 1))
def test_a_header_is_rfc_8785_json_whatever_its_text(text, run, seq):
    author = Author(f'\x00\x1f\x7f\u2028"\\\U0001f600{text}', text, run)
    header = chain.encode_header(journal=text, seq=seq, at="", author=author, kind=text, commit="", prev="", parts=[])
    assert header == rfc8785.dumps(json.loads(header))
