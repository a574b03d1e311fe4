"""A daily blog routine with no machine of its own: each run is a fresh process in a fresh clone, and some are killed.

    python examples/blog_routine.py

Each post is drafted, and waits for an editor's approval. A script stands in for the model: it keeps coming back to
old ideas, and never words a draft the same way twice. Everything else is real: the git remote, the blog on loopback,
the SIGKILL. `routine` is the part to copy; the rest stands in for a scheduler and for the editor.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import coldboot

FILES = {
    "soul.md": "I write for people who grow food on a balcony.\nOne useful thing a day beats three clever ones.\n",
    "constraints.md": "Publish at most one post a day.\nNever repeat a topic.\n",
    "config.toml": '[boot]\ntopics = ["posts", "mistakes"]\nrecent = 5\n\n[mirror]\nenabled = true\n',
}
IDEAS = """Pruning tomatoes; Watering before dawn; Compost without smell; Saving bean seeds; Aphids and ladybirds;
Basil from cuttings; Windbreaks for railings; Choosing clay pots; Growing garlic indoors; Mulch made of cardboard;
Strawberries in gutters; Testing soil acidity; Mint needs walls; Frost cloth basics; Radishes within weeks;
Pollinating chillies yourself; Worm bins; Shade loving salads; Collecting rainwater; Potatoes inside sacks;
Dwarf lemon trees; Reusing tired earth; Peas up strings; Slugs after storms; Drying thyme; Holiday drip feeders"""
# The runs that are killed, and where. The scheduler tries their day again, except after run 17.
KILLS = {4: "booted", 6: "waiting", 8: "sending", 12: "sent", 17: "sent", 21: "logged", 26: "published"}
ASKING = "There is a draft for the editor."


def routine(day: int, blog: "Blog") -> None:
    with coldboot.open(actor="writer") as ws:
        print(ws.boot(f"Publish the post for day {day}.").text, flush=True)
        reached("booted")

        for effect in ws.effects.list(status="unknown"):  # an earlier run died while it was publishing
            is_out = blog.has(effect.key)
            ws.effects.resolve(effect.key, done=is_out)
            ws.notes.add(
                f"A run died while sending {effect.key}. It had {'' if is_out else 'not '}gone out.", topic="mistakes"
            )

        key = f"post-{day}"
        entry = ws.notes.get(key) or choose_topic(ws, key, day)
        reached("logged")
        print(ASKING, file=sys.stderr, flush=True)
        # Once a draft is on record, that one is approved and sent, however a later run words it.
        ws.effects.once(
            key, blog.publish, (key, entry.text, draft(entry.text)), approval=True, ignore=["body"], wait=600
        )
        reached("published")
        ws.handoff(f"Day {day} is out: {entry.text}.")


def draft(title: str) -> str:
    return f"{title}, in {random.randrange(2, 10**9)} easy steps."


def choose_topic(ws, key, day):
    """The log is written before the post goes out, so it is pushed with the intent and no kill can lose it."""
    ideas = [idea.strip() for idea in IDEAS.split(";")]
    stale = [ideas[day // 3 - 1].lower() + "!"] if day % 3 == 0 else []
    for idea in [*stale, *ideas[day - 1 :]]:
        try:
            return ws.notes.add(idea, id=key, topic="posts", unique=True)
        except coldboot.Duplicate as repeat:
            ws.notes.add(f"On day {day} I nearly repeated {repeat.earlier}.", topic="mistakes")
    raise SystemExit("There are no ideas left.")


class Blog:
    def __init__(self, url: str) -> None:
        self._url = url
        self._open = build_opener(ProxyHandler({})).open

    def publish(self, key: str, title: str, body: str) -> None:
        reached("sending")
        self._open(f"{self._url}/{quote(key)}", json.dumps({"title": title, "body": body}).encode(), timeout=30).close()
        reached("sent")

    def has(self, key: str) -> bool:
        try:
            self._open(f"{self._url}/{quote(key)}", timeout=30).close()
        except HTTPError as error:
            if error.code != 404:
                raise
            return False
        return True


def reached(step: str) -> None:
    if Path(".git", f"kill-at-{step}").exists():
        os.kill(os.getpid(), signal.SIGKILL)


# The scheduler


@dataclass(frozen=True)
class Run:
    day: int
    killed_at: str | None
    page: str
    approved: str | None  # the draft, if the editor approved one


def git(folder: Path, *words: str) -> None:
    author = ["-c", "user.name=Gardener", "-c", "user.email=gardener@example.com", "-c", "commit.gpgSign=false"]
    subprocess.run(["git", *author, *words], cwd=folder, check=True, capture_output=True)


def set_up(folder: Path) -> None:
    git(folder, "init", "--bare", "remote.git")
    git(folder, "clone", "remote.git", "first")
    (folder / "first/.coldboot").mkdir()
    for name, text in FILES.items():
        (folder / "first/.coldboot" / name).write_text(text)
    git(folder / "first", "add", ".")
    git(folder / "first", "commit", "-m", "Start the blog")
    git(folder / "first", "push", "origin", "HEAD")


def month(folder: Path, url: str):
    set_up(folder)
    day = 1
    for number in range(1, 31):
        git(folder, "clone", "remote.git", f"run-{number}")
        yield (run := run_once(folder / f"run-{number}", day, url, KILLS.get(number)))
        day += not run.killed_at or number == 17


def run_once(clone: Path, day: int, url: str, kill_at: str | None) -> Run:
    (order := clone / ".git" / f"kill-at-{kill_at}").touch()
    with subprocess.Popen(
        [sys.executable, Path(__file__).resolve(), str(day), url],
        cwd=clone,
        env=os.environ | {"COLDBOOT_GIT": "push"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        errors, approved = "", None
        for line in process.stderr:
            errors += line
            if line.strip() == ASKING:
                approved = edit(clone, process, kill_at)
        page = process.stdout.read()
    order.unlink()
    if process.returncode != (-signal.SIGKILL if kill_at else 0):
        raise RuntimeError(f"The run in {clone.name} failed:\n{errors}")
    return Run(day, kill_at, page, approved)


def edit(clone: Path, process: subprocess.Popen, kill_at: str | None) -> str | None:
    """What a person does with `coldboot effects approve`, or in the viewer."""
    with coldboot.open(clone, actor="editor") as ws:
        while process.poll() is None:
            for request in ws.effects.list(status="waiting"):
                if kill_at == "waiting":
                    process.kill()
                    process.wait()
                ws.effects.approve(request.key, reason="It reads well.")
                return request.arguments["body"]
            time.sleep(0.02)
    return None


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from support.receiver import Bank  # it books every POST, and would book a repeat too

    with tempfile.TemporaryDirectory() as folder, Bank() as blog:
        for number, run in enumerate(month(Path(folder), f"http://127.0.0.1:{blog.port}"), 1):
            fate = f"killed at '{run.killed_at}'" if run.killed_at else "handed off"
            print(f"Run {number:2}, day {run.day:2}: {fate:21}  posts on the blog: {len(blog.payments)}", flush=True)
        print(f"\nThe last run's page:\n\n{run.page}")
        print(f"{len(blog.payments)} posts in {run.day} days, and {blog.duplicates()} of them twice.")


if __name__ == "__main__":
    routine(int(sys.argv[1]), Blog(sys.argv[2])) if sys.argv[1:] else main()
