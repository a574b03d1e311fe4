"""A SIGKILL at any instant loses nothing that was acknowledged, and leaves nothing half done."""

import pytest
from support import processes, storms, thorough

import coldboot

POINTS = ["blob_written", "begin", "blobs_durable", "locked", "rows_written", "committed"]


@pytest.mark.parametrize("kills", thorough.beyond(1, [4, 20], "system"))
def test_kills_at_random_moments(folder, kills):
    acknowledged, _ = storms.kill_cells(folder, kills=kills, seed=1)
    assert acknowledged >= kills - kills // 10


def test_those_are_all_of_the_named_points(ws):
    ws.exec(storms.FIRST_CELL)
    reached = []
    ws._store._backend.probe = reached.append
    ws.exec(storms.NEXT_CELL)
    assert list(dict.fromkeys(reached)) == POINTS


@pytest.mark.parametrize("runtime", thorough.beyond(1, ["inline", "worker"], "system"))
@pytest.mark.parametrize("point", POINTS)
def test_a_kill_at_each_point_of_the_commit_path(folder, runtime, point):
    program = f"""
        import coldboot
        from support import processes, storms
        ws = coldboot.open(runtime={runtime!r})
        ws.exec(storms.FIRST_CELL)
        processes.at_point(ws, {point!r})
        ws.exec(storms.NEXT_CELL)
    """
    processes.run(folder, program, status=processes.KILLED)
    with coldboot.open(folder) as ws:
        survived = point == "committed"
        assert storms.cells_applied(ws) == survived
        assert ws.journal.verify().problems == []
        assert ws.exec(storms.NEXT_CELL).value == str(survived + 1)


def test_many_first_opens_make_one_store(folder):
    program = "import coldboot, sys; input(); ws = coldboot.open(); ws.kv.put(sys.argv[1], 1); print(ws.effects.notice)"
    openers = [processes.start(folder, program, number) for number in range(6)]
    for opener in openers:
        print(file=opener.stdin, flush=True)
    assert [opener.communicate()[0] for opener in openers] == ["None\n"] * 6
    with coldboot.open(folder) as ws:
        assert len(ws.kv.list()) == 6


def test_a_forked_child_loses_no_commit_when_its_parent_closes(folder):
    program = """
        import os, sys, coldboot
        ws = coldboot.open()
        ws.kv.put("parent", 1)
        opened, closed = os.pipe(), os.pipe()
        if os.fork() == 0:
            own = coldboot.open()
            own.kv.put("before", 1)
            os.write(opened[1], b"."), os.read(closed[0], 1)
            own.kv.put("after", 1), ws.kv.put("inherited", 1)
            os._exit(0)
        os.read(opened[0], 1)
        ws.kv.put("parent", 2), ws.close()
        os.write(closed[1], b".")
        assert os.wait()[1] == 0
    """
    processes.run(folder, program)
    with coldboot.open(folder) as ws:
        assert [item.key for item in ws.kv.list()] == ["after", "before", "inherited", "parent"]
