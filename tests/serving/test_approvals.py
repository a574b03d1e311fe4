"""A decision says who made it and why, may edit the call, can be waited for, and reaches a person."""

import asyncio
import json
import subprocess
import threading
import warnings
from decimal import Decimal
from pathlib import Path

import pytest
from support.commands import COMMAND
from support.receiver import Bank

import coldboot
from coldboot.project import notices

pytestmark = pytest.mark.on_each_store
sent = []


def refund(order, amount, memo="none"):
    sent.append((order, amount, memo))
    return len(sent)


@pytest.fixture
def call(ws):
    sent.clear()

    def once(amount=Decimal("40.00"), **options):
        return ws.effects.once("refund:A-7", refund, ("A-7", amount), approval=True, **options)

    with pytest.raises(coldboot.ApprovalNeeded):
        once()
    return once


def test_an_edited_call_is_sent_as_edited_whichever_version_the_caller_repeats(ws, call):
    decided = ws.effects.approve(
        "refund:A-7", by="grace", reason="Half was used.", arguments={"amount": "20", "memo": "half"}
    )
    assert (decided.approved_by, decided.actor, decided.reason) == ("grace", "ada", "Half was used.")
    assert call() == call() == 1 and sent == [("A-7", Decimal("20"), "half")]
    assert ws.effects.once("refund:A-7", refund, ("A-7", Decimal("20"), "half")) == 1
    assert ws.effects.list()[0].requested["amount"] == 40 and "grace" in ws.why("refund:A-7").text
    with pytest.raises(coldboot.EffectMismatch):
        call(Decimal(30))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"arguments": {"amuont": 1}}, "no argument"),
        ({"arguments": {"amount": "lots"}}, "of the type Decimal"),
        ({"arguments": {"order": "A-8"}}, "part of the key"),
        ({"arguments": {"memo": object()}}, "cannot be recorded"),
        ({"arguments": [1]}, "by name"),
        ({"by": "a\nb"}, "by is"),
        ({"reason": 7}, "reason"),
    ],
)
def test_a_wrong_decision_approves_nothing(ws, call, options, said):
    with pytest.raises(coldboot.BadInput, match=said):
        ws.effects.approve("refund:A-7", **options)
    assert ws.effects.list()[0].status == "waiting"


def test_the_command_line_edits_and_gives_reasons(ws, call):
    subprocess.run([*COMMAND, "effects", "deny", "refund:A-7", "--by", "grace", "--reason", "Too late."], check=True)
    with pytest.raises(coldboot.ApprovalNeeded, match=r"denied by grace \(Too late"):
        call(wait=600)
    subprocess.run(
        [*COMMAND, "effects", "approve", "refund:A-7", "--set", "amount=9.5", "--set", "memo=12"], check=True
    )
    assert call() == 1 and sent == [("A-7", Decimal("9.5"), "12")]


def test_callers_wait_for_the_decision_and_one_of_them_sends(ws, call):
    with pytest.raises(coldboot.ApprovalNeeded):
        call(wait=0.05)

    async def main():
        waiting = [
            ws.aio.effects.once("refund:A-7", refund, ("A-7", Decimal("40.00")), approval=True, wait=60)
            for _ in range(3)
        ]
        return await asyncio.gather(*waiting, asyncio.to_thread(call, wait=60))

    threading.Timer(0.3, lambda: coldboot.open(ws.path).effects.approve("refund:A-7")).start()
    assert asyncio.run(main()) == [1] * 4 and len(sent) == 1


def flaky(cents):
    if Path("down").exists():
        raise coldboot.NotDone
    return cents


def test_an_approval_outlasts_an_attempt_that_was_not_sent_and_nothing_else(ws, folder):
    def once(key, cents=5):
        return ws.effects.once(key, flaky, (cents,), approval=True)

    (folder / "down").touch()
    for key in "abcd":
        with pytest.raises(coldboot.ApprovalNeeded):
            once(key)
        ws.effects.approve(key)
        with pytest.raises(coldboot.NotDone):
            once(key)
    (folder / "down").unlink(), ws.effects.deny("c"), ws.export("backup")
    assert once("a") == 5
    for key, cents in (("b", 6), ("c", 5)):
        with pytest.raises(coldboot.ApprovalNeeded):
            once(key, cents)
    with warnings.catch_warnings(action="ignore"):
        coldboot.import_("backup", replace=True)
    statuses = {each.key: each.status for each in coldboot.open().effects.list()}
    assert statuses == {"a": "done", "b": "waiting", "c": "denied", "d": "waiting"}


@pytest.fixture
def phone(monkeypatch):
    with Bank() as made:
        monkeypatch.setenv("COLDBOOT_NOTIFY", f"json://127.0.0.1:{made.port}/notice")
        yield made
    notices._failed_at.clear()


def test_a_person_hears_once_of_a_request_a_doubt_and_a_failed_job(phone, folder):
    with coldboot.open(folder) as ws:
        for _ in range(2):
            with pytest.raises(coldboot.ApprovalNeeded):
                ws.tenants.open("ada").effects.once("refund:1", refund, ("private", 1), approval=True)
        subprocess.run([*COMMAND, "once", "mail:1", "--", "sh", "-c", "kill -9 $PPID"])
        ws.boot(), ws.boot(), ws.jobs.add(id="j", command=["false"])
    subprocess.run([*COMMAND, "routine", "run", "--due"])
    assert [each["message"] for each in phone.requests] == [
        "Effect refund:1 needs your approval.",
        "Effect mail:1 may or may not have happened.",
        "Job j failed: it ended with exit status 1.",
    ]
    assert "for ada" in phone.requests[0]["title"] and "private" not in json.dumps(phone.requests)


def test_a_notice_that_did_not_arrive_goes_with_the_next(phone, folder, caplog):
    with coldboot.open(folder) as ws:
        for key, phone.status in (("a", 500), ("b", 200)):
            with pytest.raises(coldboot.ApprovalNeeded):
                ws.effects.once(key, int, approval=True)
            notices._failed_at.clear()
    assert "no notice was sent" in caplog.text and phone.requests[-1]["message"].count("needs your approval") == 2


def test_only_the_users_own_config_can_set_the_address(phone, folder, monkeypatch):
    setting = f'notify = "json://127.0.0.1:{phone.port}/notice"\n'
    monkeypatch.delenv("COLDBOOT_NOTIFY")
    coldboot.open(folder).close()
    for key, place in (("project", folder / ".coldboot"), ("own", Path.home() / ".config/coldboot")):
        place.mkdir(parents=True, exist_ok=True), (place / "config.toml").write_text(setting)
        with coldboot.open(folder) as ws, pytest.raises(coldboot.ApprovalNeeded):
            ws.effects.once(key, int, approval=True)
        assert len(phone.requests) == (key == "own")
