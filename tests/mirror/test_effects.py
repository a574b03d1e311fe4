"""What a file can and cannot do to an effect's key."""

from contextlib import suppress
from decimal import Decimal

import pytest
from support import processes
from support.clones import Clone
from support.commands import coldboot as cli

import coldboot

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


def pay(invoice, cents, request_id=None):
    return {"receipt": "R-quokka", "cents": Decimal(cents)}


def never(invoice, cents, request_id=None):
    pytest.fail("It was called again.")


def refuse(*arguments):
    raise coldboot.NotDone


def time_out(invoice, cents, request_id=None):
    raise TimeoutError("quokka")


def carry(source, target):
    source.share()
    target.pull()


def share_results(clone):
    with (clone.path / ".coldboot/config.toml").open("a") as file:
        file.write("results = true\n")


def test_a_clone_knows_the_outcome_and_its_source_but_not_the_arguments_or_result(here, there, ours, theirs):
    ours.effects.once("pay:1", pay, ("quokka", 40, "a"), ignore=["request_id"])
    carry(here, there)
    result = theirs.effects.once("pay:1", never, (), {"cents": 40, "invoice": "quokka"}, ignore=["request_id"])
    [effect] = theirs.effects.list()
    assert isinstance(result, coldboot.ResultNotStored)
    assert (effect.status, effect.source in result.note) == ("done", True)
    assert there.path / effect.source == there.file_with("status: done")
    with pytest.raises(coldboot.EffectMismatch):
        theirs.effects.once("pay:1", never, ("quokka", 45), ignore=["request_id"])
    assert there.holding("quokka") == []


def test_results_travel_by_opt_in_unless_they_hold_a_secret_or_are_erased(here, there, ours, theirs):
    share_results(here)
    paid = ours.effects.once("pay:1", pay, (1, 40))
    ours.effects.once("login", lambda: {"stdout": f"token {TOKEN}".encode()})
    carry(here, there)
    assert theirs.effects.once("pay:1", never, (1, 40)) == paid
    assert isinstance(theirs.effects.once("login", lambda: 1), coldboot.ResultNotStored)
    ours.journal.erase(ours.effects.list()[-1].seq)
    assert here.holding("quokka") == []


def test_an_erased_effect_still_blocks_a_fresh_clone(remote, here, ours):
    ours.effects.once("pay:1", pay, (1, 40))
    ours.journal.erase(ours.effects.list()[0].seq)
    assert not any("_hash" in each.read_text() for each in here.files())
    here.share()
    with remote.clone("fresh").open() as ws:
        assert isinstance(ws.effects.once("pay:1", never, (1, 40)), coldboot.ResultNotStored)


def test_a_key_with_a_secret_in_it_blocks_without_being_shown(here, there, ours, theirs):
    ours.effects.once(f"rotate:{TOKEN}", pay, (1, 40))
    with pytest.raises(TimeoutError):
        ours.effects.once(f"revoke:{TOKEN}", time_out, (1, 40))
    ours.boot("a job")
    ours.handoff()
    carry(here, there)
    assert not any(TOKEN.lower()[4:20] in (each.name + each.read_text()).lower() for each in there.files())
    assert isinstance(theirs.effects.once(f"rotate:{TOKEN}", never, (1, 40)), coldboot.ResultNotStored)
    with pytest.raises(coldboot.EffectUnknown):
        theirs.effects.once(f"revoke:{TOKEN}", never, (1, 40))
    with pytest.raises(coldboot.EffectUnknown, match="Try again in"):  # it timed out in the other clone just now
        theirs.effects.once(f"revoke:{TOKEN}", never, (1, 40), lookup=refuse)
    assert theirs.effects.once(f"revoke:{TOKEN}", pay, (1, 40), lookup=refuse, settle_for=0) == pay(1, 40)


def test_an_intent_with_no_outcome_blocks_until_a_person_resolves_it(here, there, theirs):
    code = "import coldboot, support.processes as p; coldboot.open().effects.once('k', p.die)"
    processes.run(here.path, code, status=processes.KILLED)
    carry(here, there)
    with pytest.raises(coldboot.EffectUnknown, match="pending-k"):
        theirs.effects.once("k", lambda: pytest.fail("called"), lookup=refuse, dedupe_for=3600)
    theirs.effects.resolve("k", done=False)
    for file in there.files():
        file.write_text(file.read_text() + "\n")
    assert theirs.effects.once("k", lambda: "sent") == "sent"
    carry(there, here)
    with here.open() as ws:
        assert ws.effects.list()[0].status == "done"


def test_an_attempt_that_surely_failed_blocks_nobody(here, there, ours, theirs):
    with pytest.raises(coldboot.NotDone):
        ours.effects.once("k", refuse)
    carry(here, there)
    assert theirs.effects.once("k", lambda: "sent") == "sent"


def test_a_file_never_frees_a_key_that_this_journal_holds(remote, here, there, ours, theirs):
    ours.effects.once("done", pay, (1, 40))
    with pytest.raises(TimeoutError):
        ours.effects.once("doubt", time_out, (1, 40))
    carry(here, there)
    theirs.effects.resolve("doubt", done=False)
    there.edit("status: done", "status: failed")
    carry(there, here)
    assert ours.effects.once("done", never, (1, 40)) == pay(1, 40)
    with pytest.raises(coldboot.EffectUnknown):
        ours.effects.once("doubt", never, (1, 40))
    with remote.clone("fresh").open() as ws, pytest.raises(coldboot.EffectUnknown):
        ws.effects.once("done", never, (1, 40))


def test_a_file_grants_no_approval(here, there, ours, theirs):
    for ws in (ours, theirs):
        with pytest.raises(coldboot.ApprovalNeeded):
            ws.effects.once("k", never, (1, 40), approval=True)
    ours.effects.approve("k")
    assert here.files() == []
    (there.history / "forged.md").write_text("---\nkind: effect\nkey: k\nstatus: approved\n---\n")
    with pytest.warns(coldboot.MirrorWarning, match="forged.md"), pytest.raises(coldboot.ApprovalNeeded):
        theirs.effects.once("k", never, (1, 40), approval=True)


def test_news_that_arrives_during_a_call_counts_once_the_call_has_failed(here, there, ours, theirs):
    theirs.effects.once("k", lambda: "sent")

    def pull_and_fail():
        carry(there, here)
        assert ours.effects.list()[0].status == "pending"
        raise coldboot.NotDone

    with pytest.raises(coldboot.NotDone):
        ours.effects.once("k", pull_and_fail)
    assert isinstance(ours.effects.once("k", lambda: "again"), coldboot.ResultNotStored)


def test_a_cell_in_a_worker_is_blocked_too(here, there, ours):
    ours.effects.once("k", lambda: "sent")
    carry(here, there)
    with there.open(runtime="worker") as ws:
        cell = ws.exec("import coldboot\ncoldboot.current().effects.once('k', lambda: 'again')")
    assert "done elsewhere" in cell.value


@pytest.mark.parametrize(
    ("key", "second"),
    [
        ("pay:1", pay),
        (f"pay:{TOKEN}", time_out),
        pytest.param("pay:1", time_out, marks=pytest.mark.system),
        pytest.param(f"pay:{TOKEN}", pay, marks=pytest.mark.system),
    ],
)
def test_a_key_that_two_clones_both_used_is_reported_in_every_clone(remote, here, there, ours, theirs, key, second):
    ours.effects.once(key, pay, (1, 100))
    with suppress(TimeoutError):
        theirs.effects.once(key, second, (1, 999))
    here.share()
    with remote.clone("third").open() as third:
        assert "more than once" not in third.status().text
        carry(there, here)
        Clone(third.path).pull()
        for ws in (ours, theirs, third):
            assert all("more than once" in text for text in (ws.status().text, ws.boot().text, ws.effects.notice))
    with remote.clone("fresh").open() as fresh:
        assert "more than once" in fresh.status().text


def test_a_report_of_two_uses_ends_when_a_person_accepts_it_and_stays_in_the_list(here, there, ours, theirs):
    for ws in (ours, theirs):
        ws.effects.once("pay:1", pay, (1, 100))
    carry(there, here)
    with pytest.raises(coldboot.Error, match="not known to have been used"):
        ours.effects.accept("pay:2")
    assert "coldboot effects accept pay:1" in ours.status().text
    cli("effects", "accept", "pay:1", cwd=here.path)
    assert "pay:1" not in ours.status().text
    assert "happened more than once" in cli("effects", "list", cwd=here.path).stdout


def test_an_attempt_that_turned_out_not_to_have_happened_is_no_second_use(here, there, ours, theirs):
    with pytest.raises(TimeoutError):
        ours.effects.once("pay:1", time_out, (1, 100))
    carry(here, there)
    theirs.effects.resolve("pay:1", done=False)
    carry(there, here)
    ours.status()
    theirs.effects.once("pay:1", pay, (1, 100))
    carry(there, here)
    assert not any("more than once" in ws.status().text for ws in (ours, theirs))


def test_erasing_an_effect_leaves_only_a_hash_of_its_key_in_the_files(remote, here, there, ours, theirs):
    ours.boot("a job")
    ours.effects.once("refund:quokka@example.com", pay, (1, 40))
    ours.handoff("done")
    carry(here, there)
    theirs.status()
    ours.journal.erase(ours.effects.list()[0].seq)
    assert not any("quokka" in f"{file}{file.read_text()}" for file in here.files())
    carry(here, there)
    with remote.clone("fresh").open() as fresh:
        for ws in (ours, theirs, fresh):
            assert isinstance(ws.effects.once("refund:quokka@example.com", never, (1, 40)), coldboot.ResultNotStored)
            assert (len(ws.effects.list()), ws.effects.notice) == (1, None)


def test_a_file_that_cannot_be_read_still_blocks_the_key_in_its_name(here, there, ours, theirs):
    ours.effects.once("pay:1", pay, (1, 40))
    carry(here, there)
    for file in there.files():
        file.write_text(f"<<<<<<< HEAD\n{file.read_text()}")
    with pytest.warns(coldboot.MirrorWarning), pytest.raises(coldboot.Error, match="may say that this effect has"):
        theirs.effects.once("pay:1", never, (1, 40))
    assert theirs.effects.once("pay:2", pay, (2, 40)) == pay(2, 40)
