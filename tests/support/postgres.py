"""A real PostgreSQL server, which the tests install and start by themselves. It listens on a unix socket only."""

import atexit
import os
import shutil
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path
from urllib.parse import quote

from support.programs import lacking, need, only_in_system_tests
from support.systems import WINDOWS

# PostgreSQL refuses to run as root.
if not WINDOWS:
    import pwd

_OWNER = pwd.getpwnam("nobody") if not WINDOWS and os.geteuid() == 0 else None
_AS_OWNER = {"user": _OWNER.pw_uid, "group": _OWNER.pw_gid, "extra_groups": []} if _OWNER else {}
_ACCESS = "local all postgres trust\nlocal all all scram-sha-256\n"  # so every other role needs its password


def _install_place():
    place = Path(__file__).parents[2] / ".venv/postgres"
    is_reachable = not _OWNER or all(each.stat().st_mode & 0o001 for each in place.parents)
    return place if is_reachable else Path("/var/cache/coldboot-tests/postgres")


def _from_conda_forge():
    place, micromamba = _install_place(), shutil.which("micromamba")
    if micromamba and not (place / "installed").exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        with open(place.with_suffix(".lock"), "w") as lock:
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (place / "installed").exists():
                shutil.rmtree(place, ignore_errors=True)
                options = ["--root-prefix", f"{place}-packages", "--override-channels", "-c", "conda-forge"]
                home = {"HOME": pwd.getpwuid(os.geteuid()).pw_dir}  # a test's own has none of the user's settings
                command = [micromamba, "create", "-qy", "-p", place, *options, "postgresql", "pgvector"]
                if subprocess.run(command, env=os.environ | home).returncode == 0:
                    (place / "installed").touch()
    return place / "bin" if (place / "installed").exists() else None


def _on_this_machine():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return next((Path(each).resolve().parent for each in found if each), None)


@cache
def programs():
    """The folder with initdb, pg_dump and the rest."""
    return _from_conda_forge() or _on_this_machine() or lacking("neither micromamba nor PostgreSQL is installed")


class Server:
    """A new cluster, started. Without `durable` it syncs nothing, which only a power cut could show."""

    def __init__(self, *, durable=False, **settings):
        only_in_system_tests("PostgreSQL")
        self._programs = programs()
        self.folder = Path(tempfile.mkdtemp(prefix="coldboot-pg-", dir="/tmp"))  # a socket's path has to be short
        self.socket = self.folder / ".s.PGSQL.5432"
        self.data = self.folder / "data"
        atexit.register(self.close)
        if _OWNER:
            os.chown(self.folder, _OWNER.pw_uid, _OWNER.pw_gid)
        # A collation that is not byte order, as most real databases have. Version 14 cannot take it from ICU.
        icu = ["--locale-provider=icu", "--icu-locale=en"] * ("--icu-locale" in self._run("initdb", "--help"))
        self._run("initdb", "-D", self.data, "-U", "postgres", "-E", "UTF8", "--no-sync", "--locale=C", *icu)
        (self.data / "pg_hba.conf").write_text(_ACCESS)
        settings = {"listen_addresses": "", "unix_socket_directories": self.folder, "fsync": durable} | settings
        with open(self.data / "postgresql.conf", "a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.start()
        self.has_pgvector = bool(self.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"))
        if self.has_pgvector:
            self.sql("CREATE EXTENSION vector")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        environment = {"PATH": os.defpath, "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, **_AS_OWNER)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self):
        self._run("pg_ctl", "-D", self.data, "-l", self.folder / "log", "-w", "-t", "120", "start")

    def stop(self, mode="immediate"):
        """In immediate mode there is no checkpoint, so the next start recovers as after a crash."""
        self._run("pg_ctl", "-D", self.data, "-m", mode, "-w", "stop")

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    def close(self):
        if (self.data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, workspace=None, *, database="postgres", user="postgres", host=None):
        """`user` may end in `:password`."""
        url = f"postgresql://{user}@/{database}?host={host or self.folder}"
        return url if workspace is None else f"{url}&workspace={quote(workspace)}"

    def new_workspace(self, **options):
        """The URL of one that nothing has used."""
        return self.url(os.urandom(6).hex(), **options)

    def new_database(self):
        """The name of an empty one, without pgvector."""
        name = f"test_{os.urandom(6).hex()}"
        self.sql(f"CREATE DATABASE {name}")
        return name

    def sql(self, statement, parameters=None, **options):
        import psycopg

        with psycopg.connect(self.url(**options), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []


class PgBouncer:
    """The real one, in transaction mode, on a socket in front of a server. `sessions` is how many it has to give."""

    def __init__(self, server, *, sessions):
        self._server = server
        self.folder = Path(tempfile.mkdtemp(prefix="pooler-", dir=server.folder))
        if _OWNER:
            os.chown(self.folder, _OWNER.pw_uid, _OWNER.pw_gid)
        (self.folder / "users").write_text('"postgres" ""\n')
        settings = {"listen_addr": "", "listen_port": 5432, "unix_socket_dir": self.folder, "auth_type": "trust"}
        settings |= {"auth_file": "users", "pool_mode": "transaction", "default_pool_size": sessions}
        lines = ["[databases]", f"* = host={server.folder}", "[pgbouncer]"]
        (self.folder / "ini").write_text("\n".join([*lines, *(f"{name} = {each}" for name, each in settings.items())]))
        with open(self.folder / "log", "w") as log:
            self._process = subprocess.Popen([need("pgbouncer"), "ini"], cwd=self.folder, stderr=log, **_AS_OWNER)
        while not self._is_listening():
            assert self._process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.01)

    def _is_listening(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.folder / self._server.socket.name)) == 0

    def close(self):
        self._process.kill()
        self._process.wait()


def shared():
    only_in_system_tests("PostgreSQL")
    return _shared()


@cache
def _shared():
    """This process's server, for the tests that never stop it."""
    return Server()


def rows_with(server, text, **options):
    """The tables, in any schema, with a live row that has this text, also among its bytes."""
    tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname LIKE 'coldboot%'"
    test = "SELECT FROM {} t WHERE strpos(t::text, %s) > 0 OR strpos(t::text, %s) > 0 LIMIT 1"
    found = (table for (table,) in server.sql(tables, **options))
    return [
        each
        for each in found
        if server.sql(f"SELECT 1 FROM ({test.format(each)}) hit", (text, text.encode().hex()), **options)
    ]
