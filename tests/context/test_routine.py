"""The daily blog routine of examples/, held to what it is there to show."""

import runpy
import subprocess
from itertools import islice
from pathlib import Path

import pytest
from support.receiver import Bank

import coldboot

EXAMPLE = Path(__file__).parents[2] / "examples/blog_routine.py"
SECTIONS = ["# Identity", "# Constraints", "# History", "# Job"]


def run_the_blog(folder, count, kills=None):
    """The first runs of the example, each with its page checked, and the blog's posts."""
    example = runpy.run_path(EXAMPLE)
    if kills:
        example["KILLS"].clear()
        example["KILLS"].update(kills)
    with Bank() as blog:
        runs = list(islice(example["month"](folder, f"http://127.0.0.1:{blog.port}"), count))
    titles = {post["key"]: post["title"] for post in blog.requests}
    assert len({title.lower().rstrip("!") for title in titles.values()}) == len(titles)

    approved = {f"post-{run.day}": run.approved for run in runs if run.approved}
    assert all(post["body"] == approved[post["key"]] for post in blog.requests)

    last_words = None
    for before, run in zip([None, *runs], runs, strict=False):
        assert [line for line in run.page.splitlines() if line.startswith("# ")] == SECTIONS
        history = run.page.partition("# History\n")[2]
        was_in_flight = before is not None and before.killed_at in ("sending", "sent")
        assert history.startswith("Effects in doubt") == was_in_flight
        assert not was_in_flight or f"\n- post-{before.day}: " in history.partition("\n\n")[0]
        assert run.day == 1 or f"writer: {titles[f'post-{run.day - 1}']}" in history
        assert run.day <= 3 or "I nearly repeated post-" in history
        assert last_words is None or f"\n> {last_words}" in history
        last_words = last_words if run.killed_at else f"Day {run.day} is out"
    return runs, [post["key"] for post in blog.requests]


def check_a_fresh_clone(folder, *, near_repeats, deaths, handoffs, posts):
    subprocess.run(["git", "clone", "--quiet", "remote.git", "reader"], check=True)
    with coldboot.open(folder / "reader") as ws:
        mistakes = [note.text for note in ws.notes.list(topic="mistakes")]
        assert sum("nearly repeated" in text for text in mistakes) == near_repeats
        assert sum("died" in text for text in mistakes) == deaths
        assert [run.status for run in ws.runs.list()] == ["closed"] * handoffs
        assert [effect.status for effect in ws.effects.list()] == ["done"] * posts
        assert ws.journal.verify().ok


def test_runs_in_fresh_clones_publish_once_a_day_and_never_repeat_a_topic(folder):
    _, posts = run_the_blog(folder, 4, kills={2: "sent"})
    assert posts == ["post-1", "post-2", "post-3"]
    check_a_fresh_clone(folder, near_repeats=1, deaths=1, handoffs=3, posts=3)


@pytest.mark.parametrize("step", ["sent", "published", "logged", "sending"])
def test_a_run_that_comes_back_to_its_folder_posts_the_draft_that_was_approved(folder, step):
    example = runpy.run_path(EXAMPLE)
    example["set_up"](folder)
    with Bank() as blog:
        url = f"http://127.0.0.1:{blog.port}"
        first, *_ = [example["run_once"](folder / "first", 1, url, kill_at) for kill_at in ("waiting", step, None)]
    assert [post["body"] for post in blog.requests] == [first.approved]


@pytest.mark.system
def test_thirty_runs_with_seven_kills_do_the_same(folder):
    runs, posts = run_the_blog(folder, 30)
    assert (len(runs), sum(bool(run.killed_at) for run in runs)) == (30, 7)
    assert posts == [f"post-{day}" for day in range(1, 25)]
    check_a_fresh_clone(folder, near_repeats=8, deaths=3, handoffs=23, posts=24)
