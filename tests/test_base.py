"""The one atomic write, and what a child process is told of the store."""

import os

import pytest
from support import processes

from coldboot.base import disk
from coldboot.store import address

URL = "postgresql://ada@db.test/shop?workspace=a"
WAYS = {"nameless": "", "named": "disk._OPEN_FILES = 'absent'", "fixed": "options = {'draft': 'draft'}"}


@pytest.mark.parametrize("way", WAYS)
def test_a_kill_leaves_the_old_file_and_the_next_write_leaves_no_draft(folder, way):
    (folder / "file").write_bytes(b"old")
    (folder / "file").chmod(0o640)
    start = f"from coldboot.base import disk\nfrom support import processes\noptions = {{}}\n{WAYS[way]}\n"
    killed = "with disk.replacing('file', **options) as file: file.write(b'torn'), file.flush(), processes.die()"
    processes.run(folder, start + killed, status=processes.KILLED)
    assert (folder / "file").read_bytes() == b"old"
    processes.run(folder, start + "disk.replace('file', b'new', safety='durable', **options)")
    assert (os.listdir(folder), (folder / "file").read_bytes()) == (["file"], b"new")
    assert (folder / "file").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("draft", [None, "draft"])
def test_a_write_that_fails_leaves_nothing(folder, draft):
    with pytest.raises(ZeroDivisionError), disk.replacing("file", draft=draft) as file:
        file.write(b"%d" % (1 // 0))
    assert os.listdir(folder) == []


def test_a_child_gets_its_workspaces_store_whatever_the_environment_says_and_a_worker_gets_none(monkeypatch):
    monkeypatch.setenv("COLDBOOT_STORE", "postgresql://elsewhere.test/other")
    monkeypatch.setenv("PGPASSWORD", "sesame")
    store = address.parse(URL)
    assert address.environment_for_child(store) == os.environ | {"COLDBOOT_STORE": URL}
    assert "COLDBOOT_STORE" not in address.environment_for_child(None)
    assert not {"COLDBOOT_STORE", "PGPASSWORD"} & set(address.environment_for_worker(store))
