"""The config, and the files that it names."""

import os

import pytest

import coldboot
from coldboot.base import config


@pytest.fixture
def project(folder):
    with coldboot.open(folder / "project") as ws:
        (folder / "outside.md").write_text("private")
        (ws.path / ".git").mkdir()
        (ws.path / ".git/config").write_text("private")
        (ws.path / "RULES.md").write_text("Be brief.")
        yield ws


def refusal(ws):
    with pytest.raises(coldboot.Error) as error:
        ws.boot()
    assert (ws.journal.entries(), ws.run) == ([], None)
    return f"{error.value} {error.value.hint}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[boot]\nbugdet = 1", "Did you mean boot.budget?"),
        ("[boot]\nTopic = []", "Did you mean boot.topics?"),
        ("[bot]\nbudget = 1", "Did you mean boot?"),
        ("[miror]\nenabled = true", "Did you mean mirror?"),
        ("budget = 1", "Did you mean budget under [boot]?"),
        ("[soul]\nidentty = []", "Did you mean identity under [boot]?"),
        ("[soul]\nzzz = 1", "The keys here are: limit."),
        ("[boot]\nbudget = '1'", "boot.budget is '1'"),
        ("[boot]\nbudget = true", "not a number of tokens"),
        ("[boot]\nbudget = " + "9" * 5000, "not valid TOML"),
        ("[mirror]\nenabled = 'yes'", "not true or false"),
        ("[boot\n", "line 1"),
        ("[boot]\nidentity = [\u201csoul.md\u201d]", "straight quotes"),
        ('[boot]\nidentity = ["..\\docs\\soul.md"]', "forward slashes"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("[boot]\nbudget =\u00a0900", "no-break space"),
        ("boot = 3", "not a table"),
        ("[boot]\nidentity = 'soul.md'", "not a list"),
        ('[boot]\nidentity = ["a\\u0000"]', "not a list"),
        ("[boot]\nidentity = ['absent.md']", "absent.md is missing"),
        ("[boot]\nconstraints = ['RULES.md']", 'write "../RULES.md"'),
        ("[boot]\nidentity = ['..']", "not a file"),
        (f"[boot]\nidentity = ['{'x' * 300}']", "cannot be read"),
        ("#" * (1 << 20) + "\n", "over 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_config_is_an_error_and_opens_no_run(project, text, said):
    (project.path / ".coldboot/config.toml").write_text(text)
    assert said in refusal(project)


@pytest.mark.parametrize("target", ["../../outside.md", "{folder}/outside.md", "../.git/config", "state/journal.db"])
@pytest.mark.parametrize("by", ["config", "soul.md", "config.toml"])
def test_neither_config_nor_link_reaches_beyond_the_projects_own_files(project, folder, target, by):
    target, files = target.format(folder=folder), project.path / ".coldboot"
    if by == "config":
        (files / "config.toml").write_text(f"[boot]\nconstraints = ['{target}']")
    else:
        (files / by).symlink_to(target)
    said = refusal(project)
    assert ("outside the project" in said, "private" in said) == (True, False)


@pytest.mark.parametrize(
    "make", [lambda path: path.symlink_to("gone"), lambda path: path.symlink_to(path), (lambda path: os.mkfifo(path))]
)
def test_a_usual_file_that_is_there_but_broken_is_not_passed_over(project, make):
    make(project.path / ".coldboot/constraints.md")
    assert "constraints.md" in refusal(project)


def test_files_elsewhere_in_the_project_can_be_named_or_linked(project):
    (project.path / ".coldboot/config.toml").write_text("[boot]\nconstraints = ['../RULES.md']")
    (project.path / ".coldboot/voice.md").symlink_to("../RULES.md")
    assert project.boot().text.startswith("# Identity\nBe brief.\n\n# Constraints\nBe brief.\n")


def test_the_mirrors_switch_may_be_unsaid(project):
    assert config.mirror_settings(project.path) == config.MirrorSettings(enabled=None, results=False)
    (project.path / ".coldboot/config.toml").write_text("[mirror]\nenabled = false\nresults = true")
    assert config.mirror_settings(project.path) == config.MirrorSettings(enabled=False, results=True)
