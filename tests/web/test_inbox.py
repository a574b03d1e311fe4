"""What needs a person stays until it is put right or dismissed, in the viewer and in `status` alike."""

import re
import sys

import pytest
from support import commands, processes

import coldboot
from coldboot.jobs import attempt
from coldboot.jobs.process import Flag

pytestmark = pytest.mark.on_each_store
FAILS = ["sh", "-c", "seq 500; echo the disk is full >&2; exit 3"]
ASKS = [*commands.COMMAND, "once", "post", "--approval", "--", "true"]


def kill_a_run(folder, job):
    code = "import coldboot, sys, support.processes as p; (ws := coldboot.open()).boot(sys.argv[1]); p.die()"
    processes.run(folder, code, job, status=processes.KILLED)


def kinds(ws):
    assert ws.status().inbox == ws.inbox.list()
    return [each.kind for each in ws.inbox.list()]


def fire(name, *command, status=1):
    commands.coldboot("routine", "add", name, "--", *command)
    commands.coldboot("routine", "run", name, status=status)


def test_five_deaths_outlast_other_work_until_each_is_closed(viewer, ws, folder):
    for number in range(5):
        kill_a_run(folder, f"Job {number}")
    fire("tick", "true", status=0)
    for _ in range(2):
        ws.boot()
        ws.handoff("Did something else.")
    assert kinds(ws) == ["run"] * 5 and len(ws.status().runs) == 5
    assert "5 things need you" in viewer.get().text
    kill_a_run(folder, "The last")
    for _ in range(6):
        assert "Dismissed: Run" in viewer.press("", "dismiss")
    ws.boot()
    assert kinds(ws) == [] and ws.journal.entries(kind="run.dismiss")[0].actor == "grace"


def test_a_routines_failures_outlast_its_later_firings_and_show_the_end_of_the_output(viewer, ws):
    fire("report", *FAILS), fire("report", *FAILS)
    commands.coldboot("routine", "add", "report", "--replace", "--", "true")
    commands.coldboot("routine", "run", "report")
    assert re.search("The routine report failed 2 times.*exit status 3.*500 the disk is full", viewer.get().text)
    assert "The routine report is paused" in viewer.press("", "pause")
    assert "is active" in viewer.press("routines", "resume")
    assert "is queued. No worker serves its queue" in viewer.press("", "retry")
    assert "is cancelled" in viewer.press("routines", "cancel", ws.jobs.list(status="queued")[0].id)
    viewer.press("", "dismiss")
    assert kinds(ws) == [] and {each.status for each in ws.jobs.list()} == {"cancelled", "done"}


def test_an_action_is_refused_once_what_was_shown_has_changed(viewer, ws):
    fire("report", *FAILS)
    forms = [
        viewer.form(*each) for each in (("", "retry"), ("", "dismiss"), ("routines", "retry"), ("routines", "pause"))
    ]
    commands.coldboot("job", "retry", ws.jobs.list()[0].id)
    commands.coldboot("routine", "run", "--due", status=1)
    commands.coldboot("routine", "add", "report", "--replace", "--", "true")
    before = ws.journal.entries()
    assert [viewer.post(*each).status for each in forms] == [409] * 4
    assert ws.journal.entries() == before


def test_a_parked_job_says_how_its_effect_stands_and_a_denial_is_named(viewer, ws):
    fire("blog", *ASKS)
    assert kinds(ws) == ["approval", "job"]
    said = viewer.press("", "deny", reason="Not today.")
    assert "was denied, so it goes on when a worker next looks" in said and "needs approval" not in said
    commands.coldboot("routine", "run", "--due", status=1)
    assert "effect post was denied" in viewer.get().text and ws.effects.list()[0].reason == "Not today."


def test_a_job_that_is_retrying_or_whose_worker_was_killed_is_shown_as_that(viewer, ws, folder):
    ws.jobs.add(command=FAILS, id="flaky", retries=50)
    code = """
    import coldboot, sys, support.processes as p
    from coldboot.jobs import attempt
    ws = coldboot.open()
    ws.jobs.add(command=["true"], id="lost")
    claimed = attempt.claim(ws._store, "lost", "w1")
    p.die()
    """
    attempt.JobAttempt(ws._session, attempt.claim(ws._store, "flaky", "w0"), lambda _: None, Flag()).run()
    processes.run(folder, code, status=processes.KILLED)
    text = viewer.get().text
    assert re.search("Job flaky will be tried again.*the disk is full", text) and "Job lost was interrupted" in text
    assert (
        "interrupted" in viewer.get("job", id="lost").text and "interrupted" in commands.coldboot("job", "list").stdout
    )


def test_a_command_in_doubt_shows_the_end_of_its_error_output(viewer, ws):
    commands.coldboot(
        "once", "upload", "--", "sh", "-c", "seq 99999 >&2; printf 'gateway %s' timeout >&2; exit 7", status=7
    )
    assert "99999 gateway timeout" in viewer.get().text
    assert "gateway timeout" in commands.coldboot("inbox").stdout


def test_a_dead_worker_and_guards_without_a_client_can_be_cleared(viewer, ws, folder):
    (folder / ".coldboot/config.toml").write_text('[[guard]]\ncommand = "rm"\nsay = "No."\n')
    code = """
    import coldboot, support.processes as p
    from coldboot.jobs.worker import Roster
    ws = coldboot.open()
    Roster(ws._store, "w1", ["default"], 2).keep()
    p.die()
    """
    processes.run(folder, code, status=processes.KILLED)
    assert kinds(ws) == ["guards", "worker"]
    viewer.press("", "dismiss", "worker:w1")
    commands.coldboot("inbox", "dismiss", "guards:hooks")
    assert kinds(ws) == [] and ws.status().fleet.workers == []


def test_a_check_shows_the_end_of_its_output_and_comes_back_when_it_fails_again(viewer, ws, folder):
    run = f"{sys.executable} -c 'print(chr(120) * 9000); print(6 * 7, chr(33)); exit(1)'"
    (folder / ".coldboot/config.toml").write_text(f'[checks.tests]\nrun = "{run}"\n')
    ws.tasks.add("Ship it", checks=["tests"])
    ws.check()
    seq = ws.journal.entries(kind="check")[0].seq
    assert all("42 !" in viewer.get(page).text for page in ("", f"entries/{seq}"))
    assert "needs tests failing" in (text := viewer.get("tasks").text) and "coldboot show" not in text
    viewer.press("", "dismiss")
    assert kinds(ws) == []
    ws.check()
    assert kinds(ws) == ["check"]


def test_proposed_rules_and_changes_are_decided_and_only_by_a_person(viewer, ws, folder):
    ws.exec("import coldboot; coldboot.current().notes.add('Never push on Friday.', topic='rules')")
    ws.reviews.propose(".coldboot/soul.md", "Be kind.\n", reason="It was empty.")
    ws.provide("dismiss", lambda: ws.inbox.dismiss(ws.inbox.list()[0].id))
    assert ws.exec("dismiss()").error.type == "Refused"
    assert "+Be kind." in viewer.get().text
    assert "This rule is in force: Never push on Friday." in viewer.press("", "accept", "rule:")
    viewer.press("", "accept", "review:")
    assert (kinds(ws), (folder / ".coldboot/soul.md").read_text()) == ([], "Be kind.\n")


def test_a_long_list_is_paged_and_spans_tenants(viewer, ws, ask):
    for number in range(60):
        ask(f"pay:{number}")
    with ws.tenants.open("bo b") as tenant:
        tenant.jobs.add(command=FAILS, id="theirs")
    commands.coldboot("routine", "run", "--due", status=1)
    pages = [viewer.get("", start=start).text for start in (0, 25, 50)]
    assert len(set(re.findall(r"pay:\d+", " ".join(pages)))) == 60 and "Job theirs failed" in pages[-1]
    assert "coldboot --tenant='bo b' job retry theirs" in ws.status().text
    viewer.press("?start=50", "dismiss", "theirs")
    assert kinds(ws) == ["approval"] * 60


def test_a_tenants_hint_names_the_tenant(ws):
    with ws.tenants.open("bo") as tenant, pytest.raises(coldboot.ApprovalNeeded) as needed:
        tenant.effects.once("refund", int, approval=True)
    commands.coldboot(*needed.value.hint.split("`")[1].split()[1:])
    assert ws.tenants.waiting() == []
