"""Showing that the journal is whole: verify, seals and their keys, receipts, and the witness."""

from typing import TYPE_CHECKING

import click

import coldboot
from coldboot.base.errors import BadInput, Damaged
from coldboot.base.text import counted, from_json, one_line
from coldboot.cli.common import Invocation, as_json, command, group, option, progress, read_text, say, when

if TYPE_CHECKING:
    from coldboot.seals.chains import Link
    from coldboot.seals.receipts import Fact
    from coldboot.seals.seals import Seal

_LONGEST_REQUEST = 1 << 20
_keys = option(
    "--key KEY", "Trust this key, or a file of keys, in place of the pinned ones.", name="keys", multiple=True
)
_level = option("--level", "Fail unless the seal has this level.", type=click.Choice(["signed", "witnessed", "quoted"]))
_output = option("-o --output FILE", "Write it to this file. [default: standard output]")


@command("verify")
@option("--seal FILE", "Also check that nothing was rewritten since this seal.")
@_keys
@_level
def verify(cli: Invocation, seal: str | None, keys: tuple[str, ...], level: str | None) -> int:
    """Check that nothing stored is damaged or was rewritten.

    It reads every entry, table, value and seal, and exits with 1 if it finds a problem.

    $ coldboot verify
    $ coldboot verify --seal today.seal --key trusted.keys
    """
    from coldboot.seals.audit import Audit

    try:
        seals = cli.open().seals
    except Damaged as error:
        found = Audit.damaged(error)
    else:
        with progress("Verifying") as advance:
            found = seals.verify(seal, keys=keys or None, level=level, progress=advance)
    checked = f"OK: {counted(found.entries, 'entry', 'entries')} and {counted(found.blobs, 'blob')}. Head {found.head}"
    cli.show(found, [*found.notes, *(found.problems or [checked, found.text])])
    if found.ok:
        return 0
    problems = counted(len(found.problems), "problem")
    if found.store_ok:
        say(f"Error: The seals do not vouch for this journal: {problems}. Nothing was changed.")
        say("Hint: Check the seal and the pinned keys. If entries differ, compare them with a backup or the mirror.")
    else:
        say(f"Error: The store is damaged: {problems}. Nothing was changed.")
        say("Hint: Keep a copy of the store, then restore a backup, as with `coldboot import FILE --replace`.")
    return 1


@command("seal")
@_output
@option("--tpm/--no-tpm", "Add a TPM's quote to this seal and later ones, or stop doing so.")
@option("--witness COMMAND", "Have a witness sign it too, as by 'ssh HOST coldboot witness cosign'.")
@option("--restored REASON", "After restoring a backup: record why sealed entries are gone.")
def seal(cli: Invocation, output: str | None, tpm: bool | None, witness: str | None, restored: str | None) -> None:
    """Sign the journal, so that a later rewrite shows.

    Keep the seal somewhere else. The first seal makes a key, and from then on each handoff is sealed too.

    $ coldboot seal -o today.seal
    $ coldboot verify --seal today.seal
    """
    seals = cli.open().seals
    with progress("Sealing") as advance:
        made = seals.seal(tpm=tpm, witness=witness, restored=restored, progress=advance)
    _mention_new_key(made.new_key, made.signer)
    if tpm:
        say("Others have to pin the TPM's key too: `coldboot keys` prints it. An emulator is no evidence of hardware.")
    _write_out(cli, made, made.text, output, _sealed(made))


def _sealed(made: "Seal") -> str:
    return f"Sealed {counted(made.entries, 'entry', 'entries')}, in entry {made.seq}. {_level_of(made)}"


def _level_of(made: "Seal | Fact") -> str:
    parts = [f"Level: {made.level}"]
    if made.witnesses:
        parts.append(f"cosigned by {', '.join(made.witnesses)}")
    if made.counter is not None:
        parts.append(f"at the TPM's counter {made.counter}")
    return ", ".join(parts) + "."


def _mention_new_key(file: str | None, public: str) -> None:
    if file:
        say(f"Made a new signing key in {file}. Handoffs are sealed from now on. Others pin its public key:\n{public}")


def _write_out(cli: Invocation, result: object, content: str, output: str | None, summary: str) -> None:
    """Write a seal, a receipt or a request to the file `output`. Without one, it has standard output to itself."""
    from coldboot.seals.keyring import write_file

    if output is None or output == "-":
        say(summary)
        cli.show(result, content.rstrip("\n"))
    else:
        write_file(output, content)
        cli.show(result, f"{summary} Wrote {output}.")


# Receipts


@group("receipt")
def receipt() -> None:
    """Prove one fact to someone who lacks the workspace.

    $ coldboot receipt make total -o total.receipt
    $ coldboot receipt verify total.receipt
    """


@command("make", receipt)
@click.argument("name")
@option("--kind", "What NAME is.", type=click.Choice(["var", "kv", "effect", "check"]), default="var")
@option("--at SEQ", "Prove it as it was after this entry.", type=int)
@option("--nonce TEXT", "Text that the asker chose. The receipt then also proves that the value is current.")
@option("--full", "Also show the code and the tasks in its chain.")
@_level
@_output
def make_receipt(
    cli: Invocation,
    name: str,
    kind: str,
    at: int | None,
    nonce: str | None,
    full: bool,
    level: str | None,
    output: str | None,
) -> None:
    """Seal, and write a receipt for a variable, key, effect or check.

    $ coldboot receipt make invoice:812 --kind effect -o invoice.receipt
    """
    from coldboot.seals.receipts import Receipt

    if nonce is not None and at is not None:
        raise BadInput("A nonce attests the present value, and --at asks for a past one.", hint="Give one of them.")
    if nonce is not None and full:
        raise BadInput("A receipt that answers a nonce shows no code.", hint="Leave out --full or --nonce.")
    seals = cli.open().seals
    with progress("Sealing"):
        if nonce is None:
            made = seals.receipt(name, kind=kind, at=at, level=level, full=full)
        else:
            made = seals.attest(name, kind=kind, nonce=nonce, level=level)
    _mention_new_key(made.new_key, made.fact.signer)
    summary = f"Proved {kind} {name!r} of entry {made.fact.seq}. {_level_of(made.fact)}"
    _write_out(cli, Receipt(made.fact, made.level, made.text, made.new_key), made.text, output, summary)


@command("verify", receipt)
@click.argument("file")
@_keys
@_level
@option("--nonce TEXT", "Fail unless the receipt was made for this text.")
@option("--value JSON", "Fail unless this is the value, or the effect's result.")
def verify_receipt(
    cli: Invocation, file: str, keys: tuple[str, ...], level: str | None, nonce: str | None, value: str | None
) -> None:
    """Check a receipt, and say what it proves. It needs no workspace.

    $ coldboot receipt verify total.receipt --key trusted.keys --value 42
    """
    cli.here()
    expected = {} if value is None else {"value": from_json(value, "The value")}
    fact = coldboot.verify_receipt(file, keys=keys or None, level=level, nonce=nonce, **expected)
    cli.show(fact, _proved(fact))


def _proved(fact: "Fact") -> list[str]:
    lines = [
        f"OK: {fact.kind} {fact.name!r} was written by {one_line(fact.actor)} in entry {fact.seq}, at {when(fact.at)}.",
        f"{_level_of(fact)} Signer: {_name_of(fact.signer)}. Journal: {fact.journal}.",
        f"Branch: {one_line(fact.branch)}",
        f"Value: {one_line(as_json(fact.value), 500)}" if fact.has_value else "It shows no value.",
    ]
    if fact.status:
        lines.append(f"Status: {one_line(fact.status)}")
    if fact.value_hash:
        lines.append(f"Value hash: {fact.value_hash}")
    if fact.approved_by:
        lines.append(f"Approved by: {one_line(fact.approved_by)}")
    lines += (line for link in fact.chain for line in _link_lines(link))
    if fact.nonce is None:
        return [*lines, "It does not show whether a later entry changed this."]
    return [*lines, f"It was current on {fact.current_on} at entry {fact.entries}, for the nonce {fact.nonce!r}."]


def _link_lines(link: "Link") -> list[str]:
    model = f", model {one_line(link.model)} (task {link.task}, prompt {link.reply})" if link.model else ""
    inputs = f", from {', '.join(map(str, link.inputs))}" if link.inputs else ""
    lines = [f"Chain: entry {link.seq} ({one_line(link.kind)}) by {one_line(link.actor)}{model}{inputs}"]
    lines += (f"  Read {one_line(path, 300)}: sha256 {digest or 'not taken'}" for path, digest in link.files.items())
    if link.typed:
        lines.append(
            f"  {one_line(link.model or link.actor)} typed a value here, and did not compute it from any input."
        )
    return lines + [f"    {one_line(line, 200)}" for line in (link.text or "").splitlines()]


def _name_of(public_key: str) -> str:
    return public_key.partition("+")[0]


# Keys


@group("keys", works_alone=True)
def keys(cli: Invocation) -> None:
    """List the keys whose seals you trust, or change them.

    By itself, it prints the pinned public keys, as a file that others can pin.

    $ coldboot keys > trusted.keys
    """
    _show_keys(cli)


@command("pin", keys)
@click.argument("key", nargs=-1, required=True)
def pin(cli: Invocation, key: tuple[str, ...]) -> None:
    """Trust a signer, a witness or a TPM.

    KEY is a public key, or a file of them.

    $ coldboot keys pin trusted.keys
    """
    from coldboot.seals.keyring import Keyring, keys_from

    cli.here()
    Keyring().pin(keys_from(key))
    _show_keys(cli)


@command("unpin", keys)
@click.argument("key")
def unpin(cli: Invocation, key: str) -> None:
    """Stop trusting a key, such as one that was stolen.

    None of its seals counts any more.

    $ coldboot keys unpin "$STOLEN_KEY"
    """
    from coldboot.seals.keyring import Keyring

    Keyring().unpin(key)
    _show_keys(cli)


@command("rotate", keys)
def rotate(cli: Invocation) -> None:
    """Destroy your private key and make another. Earlier seals stay valid.

    $ coldboot keys rotate
    """
    from coldboot.seals.keyring import Keyring

    say(f"Made a new signing key. Your verifiers and witnesses have to pin it:\n{Keyring().rotate()}")
    _show_keys(cli)


def _show_keys(cli: Invocation) -> None:
    from coldboot.seals.keyring import Keyring

    found = Keyring().describe()
    signer = f"You sign as {_name_of(found.signer)}." if found.signer else "`coldboot seal` makes your own."
    cli.show(found, [f"# {counted(len(found.pinned), 'key')} pinned in {found.folder}. {signer}", *found.pinned])


# The witness


@group("witness")
def witness() -> None:
    """Have another machine or account sign your seals too.

    The witness remembers what it has signed, and refuses a journal that was rewritten or rolled back. Run `init` and
    `cosign` there. If you cannot reach it with a command, carry files with `ask` and `add`.

    $ coldboot seal --witness 'ssh HOST coldboot witness cosign'
    """


@command("init", witness)
@click.argument("key", nargs=-1, required=True)
def init_witness(cli: Invocation, key: tuple[str, ...]) -> None:
    """On the witness: accept a signer's seals, and print its own key.

    KEY is the signer's public key, or a file of them. The signer then pins the key that this prints.

    $ coldboot witness init signer.keys
    """
    from coldboot.seals.keyring import Keyring, keys_from
    from coldboot.seals.signatures import WITNESS

    cli.here()
    keyring = Keyring()
    keyring.pin(keys_from(key))
    signer, new_key = keyring.signer(WITNESS)
    made = f"Made a new witness's key in {new_key}. " if new_key else ""
    say(f"{made}Pin this with `coldboot keys pin KEY`:")
    cli.show({"key": str(signer.key), "new_key": new_key}, str(signer.key))


@command("cosign", witness)
@click.argument("file", default="-")
def cosign_request(cli: Invocation, file: str) -> None:
    """On the witness: sign a request, unless history was rewritten.

    Without FILE, it reads standard input.

    $ coldboot witness cosign request > reply
    """
    from coldboot.seals.keyring import Keyring
    from coldboot.seals.witness import CosignRequest, Stale, cosign

    cli.here()
    try:
        reply = str(cosign(Keyring(), CosignRequest.parse(read_text(file, _LONGEST_REQUEST))))
    except Stale as stale:
        if not cli.json:
            print(stale.size)  # from which the signer asks again
        raise
    cli.show({"cosignature": reply}, reply.rstrip("\n"))


@command("ask", witness)
@option("--since SIZE", "How many entries the witness last saw, if it has told you.", type=int)
@_output
def ask_witness(cli: Invocation, since: int | None, output: str | None) -> None:
    """Seal, and write a request to carry to the witness.

    $ coldboot witness ask -o request
    """
    seals = cli.open().seals
    with progress("Sealing") as advance:
        made = seals.seal(progress=advance)
    _mention_new_key(made.new_key, made.signer)
    request = seals.witness_request(since=since)
    _write_out(cli, {"request": request}, request, output, "Give this to `coldboot witness cosign`.")


@command("add", witness)
@click.argument("file", default="-")
@_output
def add_cosignature(cli: Invocation, file: str, output: str | None) -> None:
    """Record the witness's reply, and write the seal with both signatures.

    Without FILE, it reads standard input.

    $ coldboot witness add reply -o today.seal
    """
    made = cli.open().seals.add_cosignature(read_text(file, _LONGEST_REQUEST))
    _write_out(cli, made, made.text, output, _sealed(made))
