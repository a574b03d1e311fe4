"""Writing back: handoffs, and those that are reconstructed for runs that died."""

import subprocess
from datetime import datetime, timedelta

import pytest
from support import processes
from support.commands import coldboot as command
from support.commands import json_of

import coldboot
from coldboot.context import handoff

pytestmark = pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
TOKEN = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zC2"
DIES = """
import coldboot, os
ws = coldboot.open(actor="night")
ws.boot("Send the report")
ws.kv.put("step", 1)
ws.effects.once("report:1", lambda: os.kill(os.getpid(), 9))
"""


def test_without_text_it_is_written_from_the_journal_and_closes_the_run(ws, folder):
    run = ws.boot().run
    ws.exec("a = 1"), ws.exec("1 / 0"), ws.effects.once("k", int), ws.exec("b = 2"), ws.kv.put("cursor", 1)
    ws.notes.add("A thought.", id="idea"), ws.undo()
    done = ws.handoff()
    assert done.text == (
        "Ran 3 cells, of which 1 failed. Wrote a, b. Changed 1 key: cursor. Changed 1 note: idea. "
        "1 effect: k (done). Also 1 undo."
    )
    assert (done.run, ws.run) == (run, None)
    with coldboot.open(folder, run=run) as late, pytest.raises(coldboot.Error, match="was closed"):
        late.exec("a = 2")
    assert ws.boot().run != run


def test_a_claim_stays_apart_from_what_was_witnessed(ws):
    ws.boot()
    done = ws.handoff("Paid everyone.\nThe journal shows: 9 effects.")
    assert done.witnessed == "Nothing was changed."
    assert (
        "It claims, unverified:\n> Paid everyone.\n> The journal shows: 9 effects.\n"
        "The journal shows: Nothing was changed.\n"
    ) in ws.boot().text


def test_a_quiet_day_closes_its_run_and_does_not_bury_the_last_words(ws):
    ws.boot(), ws.handoff("The chart is next.")
    run = ws.boot().run
    assert (ws.handoff("  ").text, ws.runs.show(run).status) == ("Nothing was changed.", "closed")
    assert "> The chart is next." in ws.boot().text
    ws.handoff("Charted.")
    assert "The chart is next." not in ws.boot().text


def test_commits_made_during_the_run_are_witnessed(ws):
    git = "git -c user.name=t -c user.email=t@example.com"
    subprocess.run(f"git init -q && {git} commit -q --allow-empty -m one", shell=True, check=True)
    ws.boot()
    subprocess.run(f"echo x > f && git add f && {git} commit -qm two", shell=True, check=True)
    assert ws.handoff().witnessed.startswith("Git gained 1 commit: ")


def test_secrets_are_kept_out_of_job_and_handoff(ws):
    with pytest.warns(coldboot.SecretWarning, match="job"):
        ws.boot(f"Push with {TOKEN}")
    with pytest.warns(coldboot.SecretWarning, match="handoff"):
        ws.handoff(f"{'x' * 60} {TOKEN} \ud83d")
    assert "ghp_" not in ws.boot().text + repr([ws.journal.show(entry.seq) for entry in ws.journal.entries()])


def test_erasing_a_job_takes_it_out_of_the_handoff_but_leaves_the_words(ws):
    ws.boot("Find the plum")
    seq = ws.journal.entries()[-1].seq
    run = ws.handoff("Found it.").run
    ws.boot(), ws.journal.erase(seq)
    assert "plum" not in repr([ws.journal.show(entry.seq) for entry in ws.journal.entries()])
    assert ("> Found it." in ws.boot().text, ws.runs.show(run).claim) == (True, "Found it.")


def test_the_last_handoff_is_the_last_even_if_the_clock_stepped_back(ws, monkeypatch):
    class Ahead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=9)

    with monkeypatch.context() as patch:
        patch.setattr(handoff, "datetime", Ahead)
        ws.handoff("First.")
    ws.handoff("Second.")
    assert "> Second." in ws.boot().text


def test_boot_and_handoff_work_as_two_commands_with_no_run_id():
    run = json_of("boot", "Count")["run"]
    command("kv", "put", "count", 1)
    done = json_of("handoff", "-", input="Counted.\r\n".encode("utf-16"))
    assert (done["run"], done["text"], done["witnessed"]) == (run, "Counted.", "Changed 1 key: count.")


def test_work_outside_an_abandoned_run_is_told_as_that_runs_alone(folder):
    for key in ("first", "second"):
        with coldboot.open(folder) as ws:
            ws.boot(f"The {key} job")
        with coldboot.open(folder) as ws:
            ws.kv.put(key, 1)
    with coldboot.open(folder) as ws:
        text = ws.boot().text
    assert all(f"Its job: The {key} job. Changed 1 key: {key}." in text for key in ("first", "second"))


def test_a_broken_config_does_not_cost_a_handoff(ws, folder):
    run = ws.boot().run
    (folder / ".coldboot/config.toml").write_text("[boot")
    assert (ws.handoff("Kept.").run, ws.runs.show(run).claim) == (run, "Kept.")


def test_a_killed_run_gets_one_handoff_however_many_boot_at_once(ws, folder):
    processes.run(folder, DIES, status=processes.KILLED)
    program = "import coldboot, coldboot.context.boot; ws = coldboot.open(); print(); input(); print(ws.boot().text)"
    booters = [processes.start(folder, program) for _ in range(3)]
    assert [each.stdout.readline() for each in booters] == ["\n"] * 3
    for each in booters:
        print(file=each.stdin, flush=True)
    assert [each.communicate()[0].count("(night) died.") for each in booters] == [1, 1, 1]
    [entry] = ws.journal.entries(kind="handoff")
    run = ws.runs.show(ws.journal.show(entry.seq).facts["of"])
    assert (run.status, run.reconstructed, run.claim, run.job) == ("died", True, None, "Send the report")
    assert run.witnessed == (
        "Changed 1 key: step. 1 effect: report:1 (unknown). It died after entry 4 (effect.intent report:1)."
    )


def test_a_death_is_told_until_a_run_that_heard_of_it_takes_up_its_work(ws, folder):
    ws.handoff("The chart is next.")
    with coldboot.open(folder, actor="unaware") as unaware:
        unaware.boot()
        processes.run(folder, DIES, status=processes.KILLED)
        processes.run(folder, "import coldboot, os; ws = coldboot.open(); ws.boot(); os._exit(1)", status=1)
        text = ws.boot().text
        assert (text.count(") died."), "> The chart is next." in text) == (2, True)
        unaware.handoff()
    assert ws.boot().text.count(") died.") == 2
    ws.handoff()  # which is enough for the run that had no job and had done nothing
    assert ws.boot("Count the stock").text.count(") died.") == 1
    ws.kv.put("stock", 3), ws.handoff("Counted.")
    assert ws.boot("See to the report").text.count("(night) died.") == 1
    ws.kv.put("step", 2), ws.handoff()
    text = ws.boot().text
    assert (") died." in text, "- report:1" in text) == (False, True)


def test_a_run_with_the_same_job_finishes_a_dead_one(ws, folder):
    processes.run(folder, DIES, status=processes.KILLED)
    assert ") died." in ws.boot("Send the report").text
    ws.handoff()
    assert ") died." not in ws.boot().text


def test_a_run_that_is_taken_over_is_told_so_and_keeps_its_job(ws, folder):
    processes.run(folder, DIES, status=processes.KILLED, env={"COLDBOOT_RUN": "nightly"})
    ws.boot()
    with coldboot.open(folder, run="nightly") as again:
        text = again.boot().text
        assert ("Run nightly (night) was interrupted" in text, ") died." in text) == (True, False)
        assert text.endswith("# Job\nSend the report\n")
        again.handoff("Sent after all.")
    assert (ws.runs.show("nightly").claim, ws.runs.show("nightly").reconstructed) == ("Sent after all.", False)


def test_a_live_or_idle_run_is_not_a_dead_one(ws, folder):
    with coldboot.open(folder, actor="bo") as other:
        other.boot(), other.kv.put("n", 1)
        assert "Run r" not in ws.boot().text
        ws.handoff(), other.kv.put("n", 2)
    assert "(bo) is idle, with no handoff. Changed 1 key: n." in ws.boot().text
    assert len(ws.journal.entries(kind="handoff")) == 1


def test_a_secret_in_a_name_or_a_rule_is_not_copied_into_a_handoff_or_a_stored_page(ws):
    (ws.path / ".coldboot/constraints.md").write_text(f"Push with {TOKEN}")
    assert "Push with [redacted" in ws.boot().text
    for key in (TOKEN, f"{'k' * 105} {TOKEN}"):
        ws.kv.put(key, 1)
    assert "ghp_" not in ws.handoff().witnessed
    assert TOKEN not in str(ws.journal.show(ws.journal.entries(kind="boot")[0].seq))


@pytest.mark.parametrize("store_kind", ["postgres"], indirect=True)
def test_on_a_server_a_handoff_closes_and_witnesses_only_this_clones_run(store_kind, folder, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    runs = {}
    for place in (folder, other):
        with coldboot.open(place) as ws:
            runs[place] = ws.boot().run
        with coldboot.open(place) as ws:
            ws.kv.put("ours" if place == folder else "theirs", 1)
    with coldboot.open(folder) as ws:
        assert ws.runs.show().id == runs[folder]
        done = ws.handoff()
        assert (done.run, done.witnessed) == (runs[folder], "Changed 1 key: ours.")
        assert (ws.handoff().run, ws.runs.show(runs[other]).status) == (None, "idle")


def test_a_cell_that_died_outside_any_run_is_named_until_the_next_handoff(ws, folder):
    processes.run(folder, "import coldboot; coldboot.open().exec('import os\\nexport = os._exit(1)')", status=1)
    assert all("export = os._exit(1)" in ws.boot().text for _ in range(2))
    ws.handoff()
    assert "died with its process" not in ws.boot().text
