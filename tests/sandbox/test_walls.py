"""What a cell cannot reach. Every server, file and variable here is the test's own."""

import os
import socket
import subprocess

import pytest
from support import processes
from support.sandbox import failure, value

import coldboot
from coldboot.base.errors import BadInput
from coldboot.seals.keyring import Keyring


def test_a_loopback_server_that_a_worker_reaches_is_out_of_reach(box, folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"__import__('socket').create_connection({server.getsockname()}, 30).close()"
        error = failure(box, code)
        assert (error.type, "no network" in error.hint) == ("ConnectionRefusedError", True)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        with coldboot.open(folder, runtime="worker") as worker:
            value(worker, code)
        server.accept()[0].close()


def test_a_socket_or_pipe_in_a_declared_folder_leads_nowhere(confined, folder):
    (folder / "data").mkdir()
    os.mkfifo("data/pipe")
    box = confined(read=["data"])
    assert value(box, "import os, stat; stat.S_ISFIFO(os.stat('data/pipe').st_mode)") == "False"
    with socket.socket(socket.AF_UNIX) as server:  # made after the sandbox has started
        server.bind("data/socket")
        server.listen()
        assert failure(box, "import socket; socket.socket(socket.AF_UNIX).connect('data/socket')").type == (
            "PermissionError"
        )


def test_only_declared_files_can_be_read(confined, folder, outside):
    (folder / "data").mkdir()
    planted = [outside / "key", folder / ".env", os.path.expanduser("~/key")]
    for path in [*planted, folder / "data/rows.csv"]:
        with open(path, "w") as file:
            file.write("planted")
    (folder / "data/link").symlink_to(outside / "key")
    box = confined(read=["data"])
    assert value(box, "open('data/rows.csv').read()") == "'planted'"
    for path in [*planted, "data/link", "data/../.env", f"/proc/{os.getpid()}/root{outside}/key"]:
        assert failure(box, f"open({str(path)!r}).read()").type == "FileNotFoundError", path


def test_only_folders_declared_for_writing_change(confined, folder):
    (folder / "data").mkdir()
    box = confined(read=["data"], write=["out"])
    value(box, "open('out/a', 'w').write('a'); import os; assert os.system('echo b > out/b && echo c > own') == 0")
    for path in ("data/a", coldboot.__file__ + "~", "/planted"):
        assert "Read-only" in failure(box, f"open({path!r}, 'w')").message
    assert sorted(os.listdir(folder)) == [".coldboot", "data", "out"]
    assert (sorted(os.listdir("out")), os.listdir("data")) == (["a", "b"], [])
    assert value(confined(), "open('own').read()") == "'c\\n'"


def test_the_environment_is_empty(confined, ws, monkeypatch):
    monkeypatch.setenv("PLANTED", "by-the-host")
    value(ws, "import os; os.environ['STORED'] = 'by-a-cell'")
    box = confined()
    assert value(box, "dict(os.environ)") == "{}"
    assert value(box, "b'by-the-host' in open('/proc/self/environ', 'rb').read()") == "False"
    assert "by-" not in box.exec("os.system('env; cat /proc/[0-9]*/environ')").stdout


def test_the_store_the_config_and_git_are_hidden_in_a_declared_project(confined, folder, ws):
    subprocess.run(["git", "init", "-q"], check=True)
    (folder / ".coldboot/config.toml").write_text("[boot]\n")
    (folder / "rows.csv").write_text("1")
    box = confined(read=["."])
    assert value(box, "import os; os.listdir('.coldboot'), os.listdir('.git'), open('rows.csv').read()") == (
        "([], [], '1')"
    )
    for path in (".coldboot/state/journal.db", ".coldboot/config.toml"):
        assert (
            failure(box, f"import os; os.system('echo x >> {path}') and open({path!r}, 'rb')").type
            == "FileNotFoundError"
        )
    failure(box, "import coldboot; coldboot.open().kv.put('planted', 1)")
    assert (folder / ".coldboot/config.toml").read_text() == "[boot]\n"
    assert (ws.kv.get("planted"), ws.journal.verify().problems) == (None, [])


def test_writing_to_the_stores_path_leaves_the_store_alone(box, folder):
    value(box, "import os; os.makedirs('.coldboot/state'); open('.coldboot/state/journal.db', 'w').write('x')")
    assert box.journal.verify().problems == []
    with coldboot.open(folder) as again:
        assert list(again.vars) == ["os"]


@pytest.mark.parametrize("variable", [None, "XDG_CONFIG_HOME", "COLDBOOT_KEYS"])
def test_signing_keys_are_hidden_even_if_they_are_made_later(variable, confined, outside, monkeypatch):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv(variable or "HOME", str(outside / "user"))
    (outside / "seen").write_text("")
    box = confined(read=[outside])
    value(box, f"open({str(outside / 'seen')!r}).close()")
    Keyring().folder.mkdir(parents=True, exist_ok=True)
    (key := Keyring().folder / "key.pem").write_text("planted")
    assert failure(box, f"open({str(key)!r}).read()").type == "FileNotFoundError"
    with pytest.raises(BadInput, match="belongs to coldboot"):
        confined(read=[key]).exec("")


def test_what_tools_run_from_a_writable_folder_cannot_be_changed(confined, folder):
    (folder / "out/repo/.git").mkdir(parents=True)
    (folder / "out/repo/.envrc").write_text("")
    box = confined(write=["out"])
    for code in ("open('out/repo/.envrc', 'w')", "open('out/repo/.git/config', 'w')", "os.rename('out/repo', 'out/x')"):
        assert failure(box, f"import os; {code}").type == "OSError", code


def test_a_note_cannot_have_the_host_hash_an_undeclared_file(confined, folder):
    for name in ("rows.csv", ".env"):
        (folder / name).write_text("1")
    box = confined(read=["rows.csv"])
    add = "import coldboot; coldboot.current().notes.add('n', evidence=[{!r}]) and None"
    value(box, add.format("file:rows.csv"))
    for citation in ("file:.env", "file:absent", {"kind": "file", "ref": ".env", "hash": "ab" * 8}):
        assert "was not declared" in failure(box, add.format(citation)).message


def test_cells_can_use_threads_processes_and_their_own_loopback(box):
    value(
        box,
        """
import asyncio, multiprocessing, socket, subprocess, sys, tempfile
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
assert subprocess.check_output([sys.executable, "-c", "import coldboot; print(1)"]) == b"1\\n"
with socket.create_server(("localhost", 0)) as server:
    socket.create_connection(server.getsockname()).close()
tempfile.TemporaryFile().close()
await asyncio.to_thread(print)
""",
    )


def test_the_sandbox_and_all_it_started_die_with_a_killed_host(folder):
    code = """
        import coldboot
        ws = coldboot.open(runtime="sandbox", sandbox={"write": ["out"]})
        ws.provide("say", print)
        ws.exec('''
        import fcntl, os, time
        fcntl.flock(file := open("out/lock", "w"), fcntl.LOCK_EX)
        if os.fork() == 0:
            os.setsid()
        else:
            say("locked")
        time.sleep(600)
        ''')
    """
    host = processes.start(folder, code)
    assert host.stdout.readline() == "locked\n"
    is_free = ["flock", "--nonblock", "out/lock", "true"]
    assert subprocess.run(is_free).returncode == 1
    processes.kill(host)
    processes.wait_until(lambda: subprocess.run(is_free).returncode == 0)
