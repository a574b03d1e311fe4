"""Random histories over every operation agree with a simple model, and verify holds after each step."""

import random
from dataclasses import dataclass, field
from itertools import count

import pytest
from support import thorough

import coldboot

pytestmark = pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
NAMES = ["var a", "var b", "var c", "kv a", "kv b"]


@dataclass(frozen=True)
class Slot:
    value: int | None  # every write has a new number; None is a deletion
    stored_by: int  # the entry that holds the value


@dataclass(frozen=True)
class Snapshot:
    """A branch after some entry. `past` holds the entries of other branches that it has seen."""

    slots: dict = field(default_factory=dict)
    past: frozenset = frozenset()

    def value(self, name):
        return self.slots[name].value if name in self.slots else None


class Machine:
    def __init__(self, folder, chance):
        self.folder, self.chance, self.numbers = folder, chance, count(1)
        self.branches = {"main": Snapshot()}
        self.to_undo = {"main": []}  # snapshots before and after each change
        self.after = {}  # by entry: its branch and that branch's snapshot
        self.writes = {}  # by entry: the slots that it wrote
        self.erased, self.collected = set(), set()
        self.effects, self.sent = {}, []
        self.ws = coldboot.open(folder)

    def switch(self, branch=None):
        self.ws.close()
        self.ws = coldboot.open(self.folder, branch=branch or self.chance.choice(list(self.branches)))

    @property
    def here(self):
        return self.branches[self.ws.branch]

    def commit(self, seq, slots, past=None, undoable=True):
        before = self.here
        after = Snapshot(before.slots | slots, before.past if past is None else past)
        self.branches[self.ws.branch], self.after[seq], self.writes[seq] = after, (self.ws.branch, after), slots
        if undoable and (slots or after.past != before.past):
            self.to_undo[self.ws.branch].append((before, list(slots)))

    def write(self):
        name, number = self.chance.choice(NAMES), next(self.numbers)
        space, key = name.split()
        deleting = self.visible().get(name) and self.chance.random() < 0.2
        if space == "var":
            seq = self.ws.exec(f"del {key}" if deleting else f"{key} = [{number}] * 9000").seq
        else:
            self.ws.kv.delete(key) if deleting else self.ws.kv.put(key, [number])
            seq = self.ws.journal.entries(last=1)[0].seq
        self.commit(seq, {name: Slot(None if deleting else number, seq)})

    def fail(self):
        assert not self.ws.exec("import coldboot; a = [0]; coldboot.current().kv.put('b', [0]); 1 / 0").ok

    def put_back(self, action, old, names, **options):
        slots = {name: old.slots.get(name, Slot(None, 0)) for name in names}
        if any(slot.value in self.collected for slot in slots.values()):
            with pytest.raises(coldboot.Error, match="removed by gc"):
                action()
            return False
        self.commit(action().seq, slots, **options)
        return True

    def undo(self):
        stack = self.to_undo[self.ws.branch]
        if not stack:
            with pytest.raises(coldboot.Error, match="nothing to undo"):
                self.ws.undo()
        elif self.put_back(self.ws.undo, *stack[-1], past=stack[-1][0].past, undoable=False):
            stack.pop()

    def restore(self):
        own = [seq for seq, (branch, _) in self.after.items() if branch == self.ws.branch]
        if own:
            seq = self.chance.choice(own)
            old = self.after[seq][1]
            names = [name for name in NAMES if old.value(name) != self.here.value(name)]
            self.put_back(lambda: self.ws.restore(seq), old, names, past=old.past)

    def seen_by(self, branch):
        return self.branches[branch].past | {seq for seq, (own, _) in self.after.items() if own == branch}

    def fork(self):
        name = f"b{next(self.numbers)}"
        self.ws.fork(name).close()
        self.branches[name], self.to_undo[name] = Snapshot(self.here.slots, self.seen_by(self.ws.branch)), []

    def merge(self):
        other, prefer = self.chance.choice(list(self.branches)), self.chance.choice([None, "ours", "theirs"])
        if other == self.ws.branch:
            return
        common, theirs = sorted(self.seen_by(other) & self.seen_by(self.ws.branch)), self.branches[other]
        base = {name: slot.value for seq in common for name, slot in self.writes[seq].items()}
        changed = [name for name in NAMES if theirs.value(name) not in (base.get(name), self.here.value(name))]
        changed = [name for name in changed if theirs.value(name) not in self.erased]
        conflicts = [name for name in changed if self.here.value(name) != base.get(name)]
        if conflicts and prefer is None:
            with pytest.raises(coldboot.Conflict) as conflict:
                self.ws.merge(other)
            assert sorted(conflict.value.names) == sorted(name.split()[1] for name in conflicts)
            return
        seq = self.ws.merge(other, prefer=prefer).seq
        assert (seq is not None) == bool(changed)
        if changed:
            taken = [name for name in changed if prefer == "theirs" or name not in conflicts]
            slots = {name: theirs.slots.get(name, Slot(None, 0)) for name in taken}
            self.commit(seq, slots, past=self.here.past | self.seen_by(other))

    def drop(self):
        name = self.chance.choice(list(self.branches))
        if name not in ("main", self.ws.branch):
            self.ws.drop(name)
            del self.branches[name]

    def effect(self):
        key, fate = f"pay:{self.chance.randrange(6)}", self.chance.choice(["done", "failed", "unknown"])
        status, gated = self.effects.get(key), key < "pay:2"

        def pay():
            self.sent += [key] * (fate != "failed")
            if fate != "done":
                raise coldboot.NotDone if fate == "failed" else TimeoutError

        options = {"approval": gated, "ignore": ["captured.fate"]}  # that is the receiver's doing
        if status in (None, "failed"):
            status = "waiting" if gated and status is None else "approved"  # an approval outlasts a failure
        self.effects[key] = fate if status == "approved" else status
        raised = (
            {"failed": coldboot.NotDone, "unknown": TimeoutError, "done": None}[fate] if status == "approved" else None
        )
        raised = {
            "waiting": coldboot.ApprovalNeeded,
            "denied": coldboot.ApprovalNeeded,
            "unknown": coldboot.EffectUnknown,
        }.get(status, raised)
        if raised:
            with pytest.raises(raised):
                self.ws.effects.once(key, pay, **options)
        else:
            self.ws.effects.once(key, pay, **options)

    def decide(self):
        for key, status in self.effects.items():
            if status == "unknown":
                self.effects[key] = self.ws.effects.resolve(key, done=True).status
            elif status in ("waiting", "denied"):
                approve = self.chance.random() < 0.7
                (self.ws.effects.approve if approve else self.ws.effects.deny)(key)
                self.effects[key] = "approved" if approve else "denied"

    def gc(self):
        self.ws.gc(keep_days=0)
        in_use = {slot.value for branch in self.branches.values() for slot in branch.slots.values()}
        stored = {slot.value for slots in self.writes.values() for slot in slots.values()}
        self.collected |= stored - in_use - self.erased - {None}

    def erase(self):
        done = [effect.seq for effect in self.ws.effects.list(status="done")]
        if candidates := [*self.writes, *done]:
            seq = self.chance.choice(candidates)
            self.ws.journal.erase(seq)
            slots = self.writes.get(seq, {}).values()
            self.erased |= {slot.value for slot in slots if slot.stored_by == seq} - self.collected - {None}

    def export_and_import(self):
        self.ws.export(self.folder / "backup")
        branch = self.ws.branch
        self.ws.close()
        coldboot.import_(self.folder / "backup", self.folder, trust=True, replace=True)
        for key, status in self.effects.items():
            if status == "approved" or (status == "failed" and key < "pay:2"):  # an import brings no approval
                self.effects[key] = "waiting"
        self.switch(branch)

    def visible(self):
        values = {name: self.here.value(name) for name in NAMES}
        return {name: value for name, value in values.items() if value is not None and value not in self.erased}

    def check(self):
        actual = {f"var {name}": value[0] for name, value in self.ws.vars.items()}
        assert actual | {f"kv {item.key}": item.value[0] for item in self.ws.kv.list()} == self.visible()
        assert {effect.key: effect.status for effect in self.ws.effects.list()} == self.effects
        assert sorted(self.sent) == sorted(key for key, status in self.effects.items() if status in ("done", "unknown"))
        assert self.ws.journal.verify().problems == []


WEIGHTS = {
    "write": 10, "fail": 1, "undo": 4, "restore": 2, "fork": 2, "switch": 4, "merge": 4, "drop": 1,
    "effect": 4, "decide": 2, "gc": 1, "erase": 1, "export_and_import": 1,
}  # fmt: skip


@pytest.mark.parametrize("seed", [*thorough.beyond(1, range(4), "system"), *thorough.beyond(0, range(4, 10))])
def test_a_random_history_matches_the_model(folder, seed):
    chance = random.Random(seed)
    machine = Machine(folder, chance)
    for step in chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=120):
        print(step, machine.ws.branch)  # shown if it fails
        getattr(machine, step)()
        machine.check()
    machine.ws.close()
