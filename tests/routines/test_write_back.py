"""A routine's outputs and commits reach the remote with its handoff, or its job fails."""

import json
import os
import re
import subprocess

import pytest
from support.clones import Remote
from support.commands import COMMAND
from support.programs import need
from support.provider import Provider, says
from support.scripted import block

import coldboot

CONFIG = '[boot]\ntopics = ["posts", "feedback"]\nrecent = 30\n\n[mirror]\nenabled = true\noutputs = ["posts/"]\n'
WRITE = "mkdir -p posts; echo one > posts/one.md; echo scratch > scratch.txt"


@pytest.fixture
def remote(folder):
    made = Remote(folder)
    (made.first.path / ".coldboot/config.toml").write_text(CONFIG)
    made.first.share()
    return made


def fire(clone, *what, status=0, **environment):
    """As a throwaway runner does. Returns the job."""
    options = {"cwd": clone.path, "env": os.environ | {"COLDBOOT_GIT": "push"} | environment, "capture_output": True}
    subprocess.run([*COMMAND, "routine", "add", "blog", *what], check=True, **options)
    done = subprocess.run([*COMMAND, "routine", "run", "blog"], text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    with clone.open() as ws:
        return ws.jobs.get(max(ws.jobs.list(), key=lambda job: job.seq).id)


def files(remote):
    return [name for name in remote.git("ls-tree", "-r", "--name-only", "main").split() if not name.startswith(".")]


@pytest.mark.system
@pytest.mark.timeout(600)
def test_one_task_line_writes_14_daily_posts_each_from_a_fresh_clone(remote):
    need("bwrap")
    (remote.first.path / "log.md").write_text("# Post log\n\n- 2026-01-02: Saving seeds\n- 2026-01-01: Worm bins\n")
    with remote.first.open() as ws:
        ws.ingest(remote.first.path / "log.md", topic="posts")
        ws.notes.add("Shorter paragraphs, please.", topic="feedback")
    remote.first.share()
    titles = ["Saving seeds", "Worm bins"]

    def write(handler):
        day = len(set(re.findall(r"Topic (\d+)x", json.dumps(handler.body)))) + 1
        code = f"""import coldboot
open("posts/{day:02}.md", "w").write("About {day}.")
answer = coldboot.current().notes.add("Topic {day}x", topic="posts", unique=True).text"""
        says(block(code))(handler)

    with Provider(write) as provider:
        for day in range(1, 15):
            line = ("--task", "Write today's post into posts/.", "--model", "ollama:m")
            fire(remote.clone(f"day-{day}"), *line, OLLAMA_BASE_URL=provider.url, OLLAMA_API_KEY="none")
            assert all(each in provider.prompt() for each in [*titles, "Shorter paragraphs, please."])
            assert day == 1 or f"Its answer is unverified: Topic {day - 1}x" in provider.prompt()
            titles.append(f"Topic {day}x")
        assert len(provider.requests) == 14
        remote.hook("pre-receive", "exit 1")
        job = fire(
            clone := remote.clone("refused"), *line, status=1, OLLAMA_BASE_URL=provider.url, OLLAMA_API_KEY="none"
        )
    assert job.status == "failed" and "Not pushed:" in clone.open().status().text
    assert files(remote) == ["app.py", "log.md", *(f"posts/{day:02}.md" for day in range(1, 15))]
    assert {each.text for each in remote.clone("reader").open().notes.list(topic="posts")} == set(titles)


def test_outputs_go_with_the_handoff_and_other_files_do_not(remote):
    assert fire(clone := remote.clone("runner"), "--", "sh", "-c", WRITE).status == "done"
    assert files(remote) == ["app.py", "posts/one.md"] and clone.open().status().unpushed == []


def test_a_refused_push_fails_the_job_and_the_next_run_catches_up(remote):
    remote.hook("pre-receive", "echo 'It is frozen.'; exit 1")
    job = fire(clone := remote.clone("runner"), "--retries", "2", "--", "sh", "-c", WRITE, status=1)
    assert (job.status, job.attempts) == ("failed", 1) and "not written back" in job.reason and "frozen" in job.output
    assert any("Record a handoff" in each for each in clone.open().status().unpushed)
    remote.hook("pre-receive", "exit 0")
    assert fire(clone, "--retries", "2", "--", "sh", "-c", WRITE).status == "done" and "posts/one.md" in files(remote)


def test_the_runs_own_commits_go_too_also_when_the_remote_has_moved(remote):
    clone = remote.clone("runner")
    (remote.first.path / "news.txt").write_text("new"), remote.first.share()
    script = (
        f"{WRITE}; echo two >> app.py; git -c user.name=Bot -c user.email=b@example.com commit -qam 'Extend the app'"
    )
    assert fire(clone, "--", "sh", "-c", script).status == "done"
    assert files(remote) == ["app.py", "news.txt", "posts/one.md"]
    assert "Bot Extend the app" in remote.git("log", "--format=%an %s", "main").splitlines()


def test_a_persons_commit_is_never_pushed_and_so_the_job_fails(remote):
    clone = remote.clone("runner")
    (clone.path / "private.txt").write_text("mine"), clone.commit()
    assert "will not push" in fire(clone, "--", "sh", "-c", WRITE, status=1).output and files(remote) == ["app.py"]


def test_a_programs_own_run_pushes_what_it_committed_since_it_booted(remote, monkeypatch):
    monkeypatch.setenv("COLDBOOT_GIT", "push")
    with (clone := remote.clone("runner")).open() as ws:
        ws.boot()
        (clone.path / "made.txt").write_text("made"), clone.commit()
        ws.handoff()
    assert "made.txt" in files(remote)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"{WRITE}; exit 3", ""),
        (f"{WRITE}; echo posts/ > .gitignore", "git ignores the output"),
        (f"{WRITE}; echo ghp_$(echo aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zC2) >> posts/one.md", "secret"),
        ("ln -s /tmp posts", "leads outside"),
    ],
)
def test_an_output_that_must_not_or_cannot_land_does_not_and_the_job_fails(remote, script, said):
    job = fire(remote.clone("runner"), "--", "sh", "-c", script, status=1)
    assert job.status == "failed" and said in (job.output or "") and files(remote) == ["app.py"]


@pytest.mark.parametrize("path", ["../posts", "/tmp", "posts/../..", ".git/hooks", "~/posts", ".", ".coldboot/state"])
def test_an_output_outside_the_project_is_refused(ws, path):
    (ws.path / ".coldboot/config.toml").write_text(f'[mirror]\noutputs = ["{path}"]\n')
    with pytest.raises(coldboot.BadInput, match="inside the project"):
        ws.boot()
