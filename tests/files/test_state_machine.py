"""Two agents, a person, git, cells, undo, restore and kills, in a seeded order, against what must be kept."""

import random
import subprocess
from contextlib import suppress

import pytest
from support import processes
from support.hooks import Chat, git
from support.thorough import beyond
from support.trees import make, numbered, picture

import coldboot

NAMES = ["a.txt", "b.txt", "lib/c.txt", "lib/deep/d.txt", ".env"]
GIT = ["checkout -q .", "reset -q --hard", "clean -qfdx", "stash -qu", "stash pop -q", "add -A", "commit -qam x"]
KILLED = """
import sys, coldboot
from coldboot.base.system import fs
from coldboot.files import writer
from support import processes
ws, steps = coldboot.open(), [int(sys.argv[2])]
def step(*_):
    steps[0] -= 1
    steps[0] or processes.die()
ws._store._backend.probe = step
for module, name in ((writer, "put"), (fs, "sync")):
    setattr(module, name, lambda *given, real=getattr(module, name), **more: (step(), real(*given, **more))[1])
try:
    exec(sys.argv[1])
finally:
    processes.die()
"""


def files_in(project):
    return {path: content for path, (_, content) in picture(project).items() if isinstance(content, bytes)}


class Machine:
    def __init__(self, project, ws, seed):
        self.project, self.ws, self.chance = project, ws, random.Random(seed)
        self.agents = [Chat("claude", project, "one"), Chat("gemini", project, "two")]
        self.points, self.by_hand, self.count = {}, [], 0
        for each in self.agents:
            each.start()

    def pick(self):
        self.count += 1
        return self.chance.choice(NAMES), f"text{self.count}"

    def agent(self):
        return self.chance.choice(self.agents)

    def note_point(self):
        """A recorded point, at which the whole tree has to be on record."""
        self.points[self.ws.files.save()] = files_in(self.project)

    def a_person_edits(self):
        name, text = self.pick()
        lines = (files_in(self.project).get(name) or numbered(12).encode()).splitlines(keepends=True)
        lines[self.chance.randrange(len(lines))] = f"{text}\n".encode()
        make(self.project, {name: b"".join(lines)})
        self.by_hand.append((name, b"".join(lines)))
        self.chance.choice(self.AFTER_A_PERSON)(self)  # with no save between: only what they do themselves keeps it

    def an_agent_edits(self):
        self.agent().edit(*self.pick())

    def an_agent_runs(self):
        (name, text), other = self.pick(), self.chance.choice(NAMES)
        lines = [
            f"rm -f {name}",
            "rm -rf lib",
            f"echo {text} >> {name}",
            f"mv {name} {other}",
            f"sed -i 1s/^/{text}/ {name}",
        ]
        self.agent().run(f"{self.chance.choice(lines)} || true")

    def an_agent_runs_git(self):
        self.agent().run(f"git {self.chance.choice(GIT)} || true")

    def a_client_is_killed(self):
        command = f"rm -f {self.pick()[0]}"
        self.agent().shell(command)
        subprocess.run(command.split(), check=True)

    def _cell(self):
        (name, text), (other, _) = self.pick(), self.pick()
        code = f"import os; os.makedirs('lib/deep', exist_ok=True); open({name!r}, 'a').write('{text}\\n')"
        return f"{code}; os.path.exists({other!r}) and os.remove({other!r}); x = {self.count}"

    def a_cell_runs(self):
        before = picture(self.project)
        assert self.ws.exec(self._cell()).ok
        if self.chance.random() < 0.5:
            self.ws.undo()
            assert picture(self.project) == before

    def a_cell_fails(self):
        before = picture(self.project)
        assert not self.ws.exec(f"{self._cell()}; 1 / 0").ok and picture(self.project) == before

    def a_cell_is_killed(self):
        before = picture(self.project)
        self._kill(f"ws.exec({self._cell()!r})")
        assert self.ws.vars.get("x") == self.count or picture(self.project) == before

    def an_undo(self):
        before = files_in(self.project)
        try:
            done = self.ws.files.undo(self.chance.choice([None, *(each.seq for each in self.ws.files.log(last=6))]))
        except (coldboot.Conflict, coldboot.Refused):
            assert files_in(self.project) == before
        else:
            if done.seq and self.chance.random() < 0.5:
                self.ws.files.undo(done.seq)
                assert files_in(self.project) == before

    def a_restore(self):
        seq = self.chance.choice(list(self.points))
        self._check_restored(seq, self.ws.files.restore(seq).kept)

    def a_restore_is_killed(self):
        seq, before = self.chance.choice(list(self.points)), files_in(self.project)
        self._kill(f"ws.files.restore({seq})")
        if files_in(self.project) != before:
            self._check_restored(seq, [".env"])

    def _check_restored(self, seq, kept):
        assert set(kept) <= {".env"}
        now, then = (
            {k: v for k, v in each.items() if k not in kept} for each in (files_in(self.project), self.points[seq])
        )
        assert now == then

    def _kill(self, code):
        processes.run(self.project, KILLED, code, self.chance.randint(1, 14), status=processes.KILLED)
        self.ws.files.log()

    def a_prompt(self):
        self.agent().prompt("Go on")

    AFTER_A_PERSON = (an_agent_edits, an_agent_runs, an_agent_runs_git, a_client_is_killed, a_cell_runs, a_cell_fails)
    AFTER_A_PERSON += (a_cell_is_killed, an_undo, a_restore, a_restore_is_killed, a_prompt)

    def check(self):
        read, log = self.ws.files.read, self.ws.files.log
        for seq, files in self.points.items():
            found = {}
            for name in {*NAMES, *files}:
                with suppress(coldboot.NotFound):
                    found[name] = read(name, at=seq)
            assert found == files
        versions = set()
        for name in NAMES:
            for change in log(name):
                with suppress(coldboot.NotFound):
                    versions.add((name, read(name, at=change.seq)))
        assert set(self.by_hand) <= versions
        assert self.ws.journal.verify().ok


@pytest.mark.parametrize("seed", [*beyond(1, range(3), "system"), *beyond(0, range(3, 40))])
def test_every_recorded_version_reads_back_and_nothing_that_a_person_wrote_is_lost(project, ws, seed):
    git(project, "config", "merge.conflictStyle", "merge")
    machine = Machine(project, ws, seed)
    for _ in range(60 if seed else 20):
        machine.note_point()
        machine.chance.choice([*Machine.AFTER_A_PERSON, *[Machine.a_person_edits] * 6])(machine)
    machine.note_point()
    machine.check()
