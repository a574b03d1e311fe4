"""COLDBOOT_GIT: committing `.coldboot/` and the outputs, and pushing those commits, a run's own, and no others."""

import random
import re
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from coldboot.base import git
from coldboot.base.config import FOLDER
from coldboot.base.errors import Refused
from coldboot.base.secrets import redact
from coldboot.base.text import counted, one_line
from coldboot.store.location import HISTORY

_CLUTTER = re.compile(r"(?:^|/)(?:\.|__pycache__/|node_modules/|Thumbs\.db$)|(?:~|\.(?:tmp|bak|log|swp))$")
_WHICH_RULE = "`git check-ignore -v` on it shows the rule to change."
_PUSHES = 30
_TIMEOUT = 120
_PULL = "Run `git pull --rebase`, then try again."


class _Upstream(NamedTuple):
    branch: str
    remote: str
    ref: str

    @property
    def copy(self) -> str:
        return f"refs/remotes/{self.remote}/{self.ref.removeprefix('refs/heads/')}"


class Repository:
    """The project's git repository, for one use under a lock. It raises Refused for whatever it cannot do."""

    def __init__(self, project: Path, outputs: Sequence[str], own_commits: Callable[[], Collection[str]]) -> None:
        self._project, self._own_commits = project, own_commits
        self._outputs = list(map(git.pathspec, outputs))
        if not git.in_repository(project):
            raise Refused(f"{project} is not in a git repository.", hint="Run `git init`, or unset COLDBOOT_GIT.")
        if doing := git.unfinished(project) or (self._git("ls-files", "--unmerged", ":/") and "conflict"):
            raise Refused(f"git is in the middle of a {doing}.", hint="Finish it or abort it first.")

    def _ask(self, *words: str, **environment: str) -> git.GitResult:
        for pause in (0.05, 0.2, 0.5, 1, 0):
            answer = git.run(self._project, *words, timeout=_TIMEOUT, environment=environment)
            if answer.ok or "index.lock" not in answer.error:
                break
            time.sleep(pause)
        return answer

    def _git(self, *words: str, hint: str = "Fix that, then try again.", **environment: str) -> str:
        answer = self._ask(*words, **environment)
        if not answer.ok:
            raise _failed(words[0], answer, hint)
        return answer.out.rstrip("\n")

    def _value(self, *words: str) -> str | None:
        answer = self._ask(*words)
        return answer.out.strip() if answer.ok else None

    # Committing

    def commit(self, folder: str, subject: str, files: Sequence[str] = ()) -> None:
        """Commit a folder, and some more files. Whatever else is staged stays staged. The user's hooks run."""
        paths = ["--", folder, *files, f":(exclude,glob){FOLDER}/stat[e]*/**"]
        self._git("add", "--all", *paths, hint=f"See that git does not ignore {FOLDER}/.")
        if not self._ask("diff", "--cached", "--quiet", *paths).ok:
            self._git("commit", "--quiet", "--only", "-m", subject, "-m", git.TRAILER, *paths, **self._identity)

    def changed_outputs(self) -> dict[str, list[str]]:
        """By pathspec, the files that are not committed as they are. One that git ignores would seem to have landed."""
        found = {}
        for spec in self._outputs:
            staged = self._ask("diff", "--cached", "--name-only", "--relative", "-z", "--", spec).out
            listed = self._git("ls-files", "-z", "--modified", "--others", "--exclude-standard", "--", spec)
            if names := list(dict.fromkeys(filter(None, f"{listed}\0{staged}".split("\0")))):
                found[spec] = names
            elif ignored := [each for each in self._ignored(spec) if not _CLUTTER.search(each)]:
                raise Refused(f"git ignores the output {ignored[0]}.", hint=_WHICH_RULE)
        return found

    def _ignored(self, spec: str) -> list[str]:
        listed = self._git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", spec)
        return list(filter(None, listed.split("\0")))

    @cached_property
    def _identity(self) -> dict[str, str]:
        """Variables that give git a name and an address, if it has none, as on an unattended machine."""
        lacking = [role for role in ("AUTHOR", "COMMITTER") if not self._value("var", f"GIT_{role}_IDENT")]
        stand_in = {"NAME": "coldboot", "EMAIL": "coldboot@localhost"}
        return {f"GIT_{role}_{name}": value for role in lacking for name, value in stand_in.items()}

    # Pushing

    @cached_property
    def _upstream(self) -> _Upstream:
        """The branch's own, or else the branch of the same name on the only remote or on origin."""
        head = self._value("symbolic-ref", "--quiet", "HEAD")
        if head is None:
            raise Refused("HEAD is detached, so there is no branch to push.", hint="Switch to a branch.")
        branch, remotes = head.removeprefix("refs/heads/"), self._git("remote").split()
        remote, ref = (self._value("config", f"branch.{branch}.{name}") for name in ("remote", "merge"))
        if remote in remotes and ref:
            return _Upstream(branch, str(remote), ref)
        if len(remotes) == 1 or "origin" in remotes:
            return _Upstream(branch, remotes[0] if len(remotes) == 1 else "origin", head)
        raise Refused(f"Branch {branch} has no remote to push to.", hint=f"Run `git push -u REMOTE {branch}` once.")

    def _fetch(self) -> str | None:
        """The remote branch's commit, if there is such a branch."""
        _, remote, ref = upstream = self._upstream
        answer = self._ask(
            "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", remote, f"+{ref}:{upstream.copy}"
        )
        if answer.ok:
            return self._git("rev-parse", upstream.copy)
        if "couldn't find remote ref" in answer.error:
            return None
        raise _failed("fetch", answer, f"See that {remote} can be reached without a prompt.")

    def catch_up(self) -> str | None:
        """Put our commits on top of the remote's, as `git pull --rebase` would. Returns the remote's commit."""
        tip = self._fetch()
        head = self._refuse_to_carry_others(tip)
        if tip is None or self._ask("merge-base", "--is-ancestor", tip, head).ok:
            return tip
        if (self._project / HISTORY).exists():  # a file that both sides have forgotten from must not be in the way
            self.commit(HISTORY, "Record history")
        head = self._refuse_to_carry_others(tip)
        new = tip if self._ask("merge-base", "--is-ancestor", head, tip).ok else self._replayed(head, tip)
        self._git("checkout", "--quiet", "--no-overwrite-ignore", "-B", self._upstream.branch, new, hint=_PULL)
        return tip

    def _refuse_to_carry_others(self, tip: str | None) -> str:
        """Returns HEAD's commit. One of ours has our trailer and one parent, and changes only what we commit."""
        head = self._git("rev-parse", "--verify", "HEAD", hint="Make a first commit, and push it.")
        unpushed = [head, "--not", tip or f"--remotes={self._upstream.remote}"]
        others = set(self._git("rev-list", *unpushed, "--").split())
        if others:
            others -= set(self._git("rev-list", "--no-merges", f"--grep=^{git.TRAILER}$", *unpushed, "--").split())
            not_ours = [f":(exclude){FOLDER}", *(spec.replace(":(", ":(exclude,", 1) for spec in self._outputs)]
            others |= set(self._git("rev-list", "--full-history", *unpushed, "--", ":/", *not_ours).split())
        if others:
            others -= {
                *self._own_commits(),
                *self._ask("rev-list", self._replayed_ref, *unpushed[1:], "--").out.split(),
            }
        if others:
            listed = ", ".join(sorted(each[:10] for each in others)[:3])
            raise Refused(
                f"Branch {self._upstream.branch} has {counted(len(others), 'unpushed commit')} that coldboot did not "
                f"make, nor the run ({listed}), and it will not push those.",
                hint="Push them yourself, or work on another branch.",
            )
        return head

    @property
    def _replayed_ref(self) -> str:
        """It marks a run's commits that were put on the remote's, and so no longer have their ids."""
        return f"refs/coldboot/replayed/{self._upstream.branch}"

    def _replayed(self, head: str, tip: str) -> str:
        """Our changes on `tip`, made without touching the work tree or the index. A run's commits stay apart."""
        base = self._git("merge-base", head, tip, hint=_PULL)
        ours = set(self._git("rev-list", f"--grep=^{git.TRAILER}$", f"{base}..{head}").split())
        commits = self._git("rev-list", "--reverse", "--first-parent", f"{base}..{head}").split()
        if ours.issuperset(commits):
            return self._put_on(tip, base, head, ["-m", "Record history", "-m", git.TRAILER], {})
        for commit in commits:
            *author, message = self._git(
                "log", "-1", "--no-show-signature", "--format=%an%n%ae%n%aI%n%B", commit
            ).split("\n", 3)
            names = (f"GIT_AUTHOR_{each}" for each in ("NAME", "EMAIL", "DATE"))
            tip, base = self._put_on(tip, base, commit, ["-m", message], dict(zip(names, author, strict=True))), commit
        self._git("update-ref", self._replayed_ref, tip)
        return tip

    def _put_on(self, tip: str, base: str, head: str, message: list[str], author: dict[str, str]) -> str:
        """What changed from `base` to `head`, as one commit on `tip`."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self._git("read-tree", "-m", "-i", "--aggressive", base, head, tip, hint=_PULL, **index)
            merged = self._ask("write-tree", **index)
        tree = merged.out.strip() if merged.ok else self._merged_by_lines(tip, base, head)
        if tree is None:
            raise Refused(f"A file was changed both here and on {self._upstream.remote}.", hint=_PULL)
        if tree == self._git("rev-parse", f"{tip}^{{tree}}"):
            return tip
        sign = ["-S"] if self._value("config", "--type=bool", "commit.gpgSign") == "true" else []
        return self._git("commit-tree", *sign, "-p", tip, *message, tree, **self._identity | author)

    def _merged_by_lines(self, tip: str, base: str, head: str) -> str | None:
        """It needs git 2.38, which finds the base by itself. So the remote's files are first given that parent."""
        theirs = self._git("commit-tree", "-p", base, "-m", "theirs", f"{tip}^{{tree}}", **self._identity)
        return self._value("merge-tree", "--write-tree", head, theirs)

    def push(self, folder: str, subject: str, is_wanted: Callable[[], bool] = lambda: True) -> bool:
        """Commit a folder and push it, unless `is_wanted` says no once the remote's commits are here.

        The remote takes a push only on top of its last commit, so `is_wanted` has seen all that came before.
        """
        _, remote, ref = self._upstream
        tip, stalls = self.catch_up(), 0
        for attempt in range(_PUSHES):
            if not is_wanted():
                return False
            self.commit(folder, subject)
            head = self._refuse_to_carry_others(tip)
            answer = self._ask(
                "push", "--quiet", "--no-follow-tags", "--no-recurse-submodules", remote, f"{head}:{ref}"
            )
            if answer.ok:
                return True
            time.sleep(random.SystemRandom().uniform(0, 0.05 * (attempt + 1)))
            earlier, tip = tip, self.catch_up()
            stalls = stalls + 1 if tip == earlier else 0
            if stalls > 1:  # nobody else is pushing, so it is we who are refused
                break
        raise _failed("push", answer, f"See that {remote} accepts a push to this branch.")

    def refuse_if_ignored(self) -> None:
        """An intent that git ignores would seem to have been pushed."""
        if ignored := self._ignored(f"{HISTORY}/*.md"):
            raise Refused(f"git ignores {ignored[0]}.", hint=_WHICH_RULE)


def _failed(command: str, answer: git.GitResult, hint: str) -> Refused:
    said = one_line(redact(answer.error or answer.out).text, 400).removesuffix(".")  # a URL may hold a token
    return Refused(f"`git {command}` failed: {said}.", hint=hint)
