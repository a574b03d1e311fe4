"""What becomes of a job. Its processes are real, and this one stands in for the worker."""

import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from support import processes
from support.systems import WINDOWS

import coldboot
from coldboot.base.errors import BadInput, Refused
from coldboot.jobs import attempt, jobs, process, records, routines
from coldboot.jobs.attempt import JobAttempt
from coldboot.jobs.foreground import Foreground
from coldboot.jobs.process import Flag
from coldboot.store.claims import Leases
from coldboot.store.kinds import Kind


def shell(script):
    return ["sh", "-c", script]


def kinds(ws, job):
    return [entry.kind for entry in ws.journal.entries() if entry.run == job.id]


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, which are noted and not made."""
    noted = []
    monkeypatch.setattr(Flag, "wait", lambda flag, seconds: noted.append(round(seconds + 0.49)))
    return noted


@pytest.mark.cold
@pytest.mark.on_each_store
def test_a_function_runs_between_a_boot_and_a_handoff(ws, run_due):
    ws.jobs.add(function="chores:double", kwargs={"value": Decimal("0.1")})
    [job] = run_due()
    assert (job.status, job.result, ws.kv.get("doubled_in").value) == ("done", Decimal("0.2"), job.id)
    assert kinds(ws, job) == ["run.start", "boot", "kv.put", "handoff"]
    assert ws.journal.verify().ok


def test_a_command_is_in_its_run_and_on_its_branch(ws, run_due):
    with ws.fork("trial") as trial:
        trial.jobs.add(command=shell("coldboot kv put mine 1 >/dev/null; echo $COLDBOOT_RUN; printf 'caf\\351' >&2"))
        [job] = run_due()
        assert (job.output, trial.kv.get("mine").value, ws.kv.get("mine")) == (f"{job.id}\ncaf\\xe9", 1, None)


@pytest.mark.on_each_store
def test_a_job_opens_its_workspaces_store_whatever_the_environment_has_come_to_say(ws, run_due, monkeypatch):
    monkeypatch.setenv("COLDBOOT_STORE", "not an address")
    ws.jobs.add(function="chores:double", kwargs={"value": 1})
    [job] = run_due()
    assert (job.status, ws.kv.get("doubled_in").value) == ("done", job.id)


def test_a_routine_boots_with_its_own_last_handoff(ws, add_routine, run_due):
    add_routine("news", function="chores:remember", kwargs={"words": "Next is page 2."})
    add_routine("other", command=["false"])
    for name in ("news", "other", "news"):
        routines.fire_now(ws._session, name)
        [job] = run_due()
    assert "> Next is page 2." in job.result
    assert kinds(ws, job).count("handoff") == 1


def test_jobs_do_not_bury_a_persons_handoff(ws, run_due):
    ws.boot()
    ws.handoff("The parser is next.")
    ws.jobs.add(command=["false"])
    run_due()
    assert "> The parser is next." in ws.boot().text


@pytest.mark.parametrize(
    ("what", "reason", "output"),
    [
        ({"command": shell("echo oh; exit 3")}, "it ended with exit status 3", "oh"),
        ({"command": ["./missing"]}, "it could not be started", "not found" if WINDOWS else "No such file"),
        ({"command": shell("kill -s ABRT $$")}, "it was ended by signal 6 (Aborted)", ""),
        ({"function": "chores:broken"}, "it raised ValueError", "no such invoice"),
        ({"function": "nowhere:f"}, "it raised ModuleNotFoundError", "'nowhere'"),
        ({"function": "chores:lazy"}, "it raised TypeError", "is a generator"),
    ],
)
def test_a_failure_is_handed_off_and_shown(ws, run_due, what, reason, output):
    ws.jobs.add(**what)
    [job] = run_due()
    assert (job.status, job.reason, job.attempts, kinds(ws, job)[-1]) == ("failed", reason, 1, "handoff")
    assert output in (job.output or "")
    assert f"Job {job.id} failed: {reason}" in ws.status().text


def test_a_coroutine_is_awaited_and_a_result_that_cannot_be_kept_is_named(ws, run_due):
    ws.jobs.add(function="chores:later")
    ws.jobs.add(function="chores:unstorable")
    awaited, unstored = run_due()
    assert (awaited.result, unstored.status, unstored.result) == ("awaited", "done", None)
    assert "result was not stored" in unstored.output


def test_retries_wait_longer_each_time_in_one_run(ws, run_due, waits):
    ws.jobs.add(command=shell("echo $COLDBOOT_RUN >> runs; false"), retries=3)
    [job] = run_due()
    assert (job.status, (ws.path / "runs").read_text().split(), len(waits)) == ("failed", [job.id] * 4, 3)
    assert waits[0] <= 2 < waits[1] <= 4 < waits[2] <= 8
    assert kinds(ws, job).count("handoff") == 1


def test_a_retry_is_not_made_before_its_time(ws):
    ws.jobs.add(id="j", command=["false"], retries=1)
    job = attempt.judge(records.get_job(ws._store, "j"), attempt.AttemptOutcome("it failed"), [], [])
    with ws._session.begin() as transaction:
        records.put_job(transaction, job)
        transaction.commit(Kind.named("job.retrying"), "")
    [job] = routines.sleepers(ws._store)
    assert not routines.wake(ws._store, job, records.now() - timedelta(seconds=1))
    assert routines.wake(ws._store, job, records.now() + timedelta(seconds=2))


def test_running_a_routine_now_waits_for_a_worker_that_was_quicker(ws, add_routine, monkeypatch):
    add_routine("r", command=["sleep", "0.5"])
    fire_now = routines.fire_now

    def fire_and_lose_the_race(session, name):
        job = fire_now(session, name)
        threads.submit(JobAttempt(session, attempt.claim(ws._store, job.id, "quick"), print, Flag()).run)
        return job

    monkeypatch.setattr(routines, "fire_now", fire_and_lose_the_race)
    with ThreadPoolExecutor() as threads:
        [job] = map(ws.jobs.get, Foreground(ws._session, print).run_now("r"))
    assert (job.status, job.worker, job.attempts) == ("done", "quick", 1)


def test_a_failed_job_can_be_set_going_again(ws, run_due):
    ws.jobs.add(id="j", command=["test", "-e", "ready"])
    assert run_due()[0].status == "failed"
    (ws.path / "ready").touch()
    assert run_due() == []
    jobs.retry_job(ws._session, "j")
    assert run_due()[0].status == "done"
    with pytest.raises(Refused, match="is done"):
        jobs.retry_job(ws._session, "j")


def test_a_job_that_is_always_killed_fails_in_the_end(ws, run_due, waits):
    ws.jobs.add(command=shell("kill -s KILL $$"))
    [job] = run_due()
    assert (job.status, job.attempts) == ("failed", 11)


def test_a_timeout_ends_all_of_its_processes(ws, run_due, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.2)
    ws.jobs.add(command=shell("trap '' TERM; sleep 600 & echo $!; wait"), timeout=2)
    [job] = run_due()
    assert (job.status, job.reason, job.attempts) == ("failed", "it ran past its timeout of 2 s", 1)
    processes.wait_until(lambda: not processes.is_running(int(job.output)))


def test_a_log_gets_no_secret_and_one_that_cannot_be_written_fails_no_job(ws):
    def to_a_full_disk(text):
        shown.append(text)
        raise OSError(errno.ENOSPC, "No space left on device")

    shown = []
    (ws.path / "url").write_text("postgresql://ada:Tr0ub4dor@/db\n")
    ws.jobs.add(id="j", command=["cat", "url"])
    Foreground(ws._session, to_a_full_disk).run_due(["default"])
    assert (ws.jobs.get("j").status, shown) == ("done", ["postgresql://ada:[redacted: password]@/db\n"])


@pytest.mark.on_each_store
def test_a_dead_workers_leases_are_cleared_away(ws, folder, run_due):
    ws.jobs.add(id="j", command=["true"])
    program = """
        import coldboot
        from coldboot.jobs import attempt
        from coldboot.store.claims import Leases
        from support import processes
        store = (ws := coldboot.open())._store
        Leases(store, "job").hold("unused")
        attempt.claim(store, "j", "doomed")
        processes.die()
    """
    processes.run(folder, program, status=processes.KILLED)
    processes.wait_until(run_due)
    assert (ws.jobs.get("j").status, Leases(ws._store, records.LEASES).holders()) == ("done", {})


def test_only_the_end_of_a_flood_of_output_is_kept(ws, run_due):
    ws.jobs.add(command=["seq", "100000"])
    [job] = run_due()
    assert job.output.endswith("\n100000\n") and len(job.output) < 66_000
    assert "earlier characters" in job.output.partition("\n")[0]


@pytest.mark.on_each_store
def test_an_effect_in_doubt_parks_its_job_until_a_person_decides(ws, run_due, bank):
    ws.jobs.add(function="chores:pay", kwargs={"port": bank.port, "then_die": True}, retries=5)
    ws.jobs.add(command=["true"])
    parked, other = run_due()
    assert (parked.status, parked.waits_for, other.status, run_due()) == ("parked", ["pay"], "done", [])
    assert f"Job {parked.id} is parked: effect pay is in doubt" in ws.status().text
    ws.effects.resolve("pay", done=True, result="by hand")
    [job] = run_due()
    assert (job.id, job.status, job.result, bank.keys()) == (parked.id, "done", "by hand", ["pay"])


@pytest.mark.parametrize(
    ("help", "status", "requests"),
    [({"dedupe_for": 3600}, "done", 2), ({"lookup": True}, "done", 1), ({"dedupe_for": 0.001}, "parked", 1)],
)
def test_a_job_settles_its_own_doubt_if_the_receiver_helps(ws, run_due, bank, help, status, requests):
    ws.jobs.add(function="chores:pay", kwargs={"port": bank.port, "then_die": True, **help})
    [job] = run_due()
    assert (job.status, job.attempts, len(bank.requests)) == (status, 2, requests)


def test_after_its_timeout_a_job_waits_out_the_settling_time_and_needs_no_person(ws, run_due):
    ws.jobs.add(function="chores:pay_slowly", kwargs={"settle_for": 6}, timeout=4, retries=1)
    [job] = run_due()
    assert job.status == "done" and job.result > 6


def test_a_job_is_parked_only_for_the_calls_that_its_rule_wants_approved(ws, run_due):
    ws.jobs.add(function="chores:pay_large_ones_if_approved", kwargs={"amounts": [5, 500]})
    assert [(job.status, job.waits_for) for job in run_due()] == [("parked", ["pay:500"])]
    ws.effects.approve("pay:500")
    assert [job.result for job in run_due()] == [[5, 500]]


def test_a_job_is_not_done_while_an_earlier_attempts_effect_is_in_doubt(ws, run_due, bank):
    ws.jobs.add(id="j", function="chores:pay_on_the_first_attempt", kwargs={"port": bank.port})
    run_due()
    jobs.retry_job(ws._session, "j")
    [job] = run_due()
    assert (job.status, job.attempts, job.waits_for) == ("parked", 2, ["pay"])


@pytest.mark.parametrize(("decision", "status", "paid"), [("approve", "done", ["pay"]), ("deny", "failed", [])])
def test_a_job_waits_for_an_approval(ws, run_due, bank, decision, status, paid):
    ws.jobs.add(function="chores:pay", kwargs={"port": bank.port, "approval": True})
    assert run_due()[0].reason == "effect pay needs approval"
    getattr(ws.effects, decision)("pay")
    assert (run_due()[0].status, bank.keys()) == (status, paid)


def test_a_script_that_ignores_a_doubt_is_parked_and_holds_up_no_later_firing(ws, add_routine, run_due):
    add_routine("r", command=shell("coldboot once send -- false; true"))
    routines.fire_now(ws._session, "r")
    assert run_due()[0].status == "parked"
    assert routines.fire_now(ws._session, "r").status == "queued"


def test_the_same_job_under_the_same_id_is_queued_once(ws, run_due):
    for _ in range(2):
        ws.jobs.add(id="once", command=shell("echo ran >> log"))
        run_due()
    assert (ws.path / "log").read_text() == "ran\n"
    with pytest.raises(Refused, match="something else"):
        ws.jobs.add(id="once", command=["true"])
    with pytest.raises(Refused, match="another queue"):
        ws.jobs.add(id="once", command=shell("echo ran >> log"), queue="mail")


def test_an_erased_command_is_nowhere_in_its_run_and_its_id_takes_no_other(ws, run_due):
    added = ws.jobs.add(id="j", command=["test", "ada@example.org"])
    assert run_due()[0].status == "done"
    ws.journal.erase(added.seq)
    assert "ada@example.org" not in repr([ws.journal.show(entry.seq) for entry in ws.journal.entries()])
    with pytest.raises(Refused, match="erased"):
        ws.jobs.add(id="j", command=["true"])


def test_the_last_output_outlasts_a_cancel_and_a_retry(ws, run_due):
    assert ws.jobs.add(id="j", command=shell("echo why; false")).output is None
    run_due()
    for change in (jobs.cancel_job, jobs.retry_job):
        change(ws._session, "j")
        assert ws.jobs.get("j").output == "why\n"


def test_a_routine_that_is_removed_and_added_again_does_not_overlap_itself(ws, add_routine):
    add_routine("r")
    routines.fire_now(ws._session, "r")
    routines.remove_routine(ws._session, "r")
    add_routine("r")
    with pytest.raises(Refused, match="under way"):
        routines.fire_now(ws._session, "r")


def test_a_field_that_a_later_version_added_stops_nothing(ws, add_routine, run_due):
    add_routine("r")
    job = routines.fire_now(ws._session, "r")
    with ws._session.begin() as transaction:
        for space, key in ((records.JOBS, job.id), (records.ROUTINES, "r")):
            old = transaction.get(space, key)
            later = old.value | {"priority": 1, "terms": old.value["terms"] | {"memory": 512}}
            transaction.put(space, key, later | {"work_in": old.value["work_in"] or old.seq}, tag=old.tag)
        transaction.commit(Kind.named("job.prioritise"), "a later version's entry")
    assert [job.status for job in run_due()] == ["done"]
    assert ws.status().fleet.routines[0].last.status == "done"


def test_a_job_whose_work_or_branch_is_gone_fails_with_the_cause(ws, run_due):
    ws.journal.erase(ws.jobs.add(command=["touch", "ran"]).seq)
    with ws.fork("trial") as trial:
        trial.jobs.add(command=["touch", "ran"])
    ws.drop("trial")
    assert [job.reason for job in run_due()] == ["what it was to do has been erased", "its branch 'trial' was dropped"]
    assert not (ws.path / "ran").exists()
    assert ws.journal.verify().ok


def test_a_broken_config_fails_the_job_before_it_runs(ws, run_due):
    ws.jobs.add(command=["touch", "ran"])
    (ws.path / ".coldboot/config.toml").write_text("[boot")
    [job] = run_due()
    assert (job.status, job.reason, (ws.path / "ran").exists()) == ("failed", "its run could not boot", False)
    assert "config.toml" in job.output


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"command": "ls -l"},
        {"command": []},
        {"command": ["a\0"]},
        {"command": ["x" * (2 << 20)]},
        {"command": ["true"], "function": "a:b"},
        {"command": ["true"], "kwargs": {"a": 1}},
        {"command": ["true"], "timeout": float("nan")},
        {"command": ["true"], "retries": -1},
        {"command": ["true"], "queue": "a b"},
        {"command": ["true"], "id": "../x"},
        {"function": lambda ws: 1},
        {"function": "chores.py:double"},
        {"function": "a:b", "kwargs": {"file": sys.stdout}},
        {"task": " ", "models": ["m"]},
        {"task": "Count.", "models": "m"},
    ],
)
def test_a_job_that_could_not_run_is_refused(ws, given):
    with pytest.raises(BadInput):
        ws.jobs.add(**given)
    assert ws.jobs.list() == []


def test_a_cell_cannot_queue_a_job(ws):
    ws.provide("queue", lambda: ws.jobs.add(command=["true"]))
    assert (ws.exec("queue()").error.type, ws.jobs.list()) == ("Refused", [])


def test_an_export_with_jobs_needs_trust(ws, folder):
    ws.jobs.add(command=["true"])
    ws.export("backup")
    os.mkdir("elsewhere")
    with pytest.raises(Refused):
        coldboot.import_("backup", "elsewhere")


@pytest.mark.parametrize(("mode", "hint"), [(0o644, "chmod +x"), (0o755, "#!")])
def test_a_script_that_cannot_start_says_what_it_lacks(ws, run_due, mode, hint):
    (ws.path / "report").write_text("echo hello\n")
    (ws.path / "report").chmod(mode)
    ws.jobs.add(command=["./report"])
    assert hint in run_due()[0].output
