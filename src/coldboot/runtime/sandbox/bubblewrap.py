"""Starting bubblewrap, saying why it did not start, and holding it to its limits. There is no fallback to less."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from coldboot.base.errors import Refused
from coldboot.base.system import linux
from coldboot.base.text import one_line
from coldboot.runtime.sandbox import confine, mounts
from coldboot.runtime.sandbox.mounts import MountPlan
from coldboot.runtime.sandbox.settings import MIB, SandboxSettings

_ISOLATION = ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--hostname", "sandbox"]
_TO_LEAVE_ROOT = ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_DAC_OVERRIDE")
_RESERVED_MB_A_CORE = 64  # numerical libraries map this much for each thread, and leave most of it untouched
_INSTALL = (
    "Install bubblewrap 0.8 or later: `sudo apt install bubblewrap` (or dnf, pacman, apk). The package of Ubuntu 22.04 "
    "is older, so there put conda-forge's first on the PATH: `conda install -c conda-forge bubblewrap`."
)
_PROFILE = "bwrap-userns-restrict"  # at boot, AppArmor loads only what is in /etc/apparmor.d
_OFF = {
    "user/max_user_namespaces": ("0", "15000"),
    "kernel/unprivileged_userns_clone": ("0", "1"),
}


def require_bubblewrap() -> str:
    """The path of `bwrap`. Raises Refused if this machine cannot have a sandbox."""
    if not linux.has_sandbox(confine.MACHINES):
        raise Refused(
            "The sandbox needs Linux, on x86-64 or ARM64. Nothing was run.",
            hint="Run it in a Linux virtual machine or container, or under WSL 2. To run code that you trust without "
            'a sandbox, use runtime="worker", or --unconfined with `coldboot run`.',
        )
    if (program := shutil.which("bwrap")) is None:
        raise Refused(
            "The sandbox needs bubblewrap, and `bwrap` is not on the PATH. Nothing was run.",
            hint=_INSTALL,
        )
    return program


def launch(
    layout: MountPlan, settings: SandboxSettings, descriptors: list[int]
) -> tuple["subprocess.Popen[bytes]", int | None]:
    """Start a sandbox, which dies with the calling thread. Returns it, and its first process's id if it has one."""
    is_root = _is_root()
    orders = {
        "is_root": is_root,
        "limits": _limits(settings),
        "path": list(map(str, mounts.import_path())),
        "descriptors": descriptors,
    }
    with ExitStack() as ours:
        with ExitStack() as theirs:
            news, tell = _pipe(ours, theirs)
            wait, release = _pipe(theirs, ours)
            words = [*_ISOLATION, "--cap-drop", "ALL", "--info-fd", str(tell), *layout.arguments()]
            passed = [*descriptors, tell, wait]
            if is_root:
                words += ["--userns-block-fd", str(wait), *(w for c in _TO_LEAVE_ROOT for w in ("--cap-add", c))]
            else:
                words += ["--block-fd", str(wait)]
            for name, content in _identity(is_root).items():
                passed.append(_memory_file(content, theirs))
                words += ["--perms", "0444", "--file", str(passed[-1]), name]
            words += ["--remount-ro", "/", "--chdir", str(layout.start_folder())]
            python = [str(mounts.executable()), "-I", "-S", "-X", "utf8", confine.__file__, json.dumps(orders)]
            process = subprocess.Popen(
                [require_bubblewrap(), *words, "--", *python],
                env={},  # not --clearenv, which leaves the host's in /proc/1/environ
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=passed,
                start_new_session=True,
            )
        first = None
        with suppress(ValueError), open(news, "rb", closefd=False) as file:
            first = int(json.load(file)["child-pid"])
        with suppress(OSError):  # then it fails to start, and says why
            if first is not None:
                _prepare(first, is_root=is_root)
            os.write(release, b".")
    return process, first


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _memory_file(content: str, stack: ExitStack) -> int:
    stack.callback(os.close, descriptor := os.memfd_create("coldboot"))
    os.pwrite(descriptor, content.encode(), 0)
    return descriptor


def _identity(is_root: bool) -> dict[str, str]:
    """The files that name the sandbox's user. With no environment, this is where programs find a home."""
    user, group = (confine.NOBODY,) * 2 if is_root else (os.getuid(), os.getgid())
    return {
        "/etc/passwd": f"sandbox:x:{user}:{group}::/tmp:/bin/sh\n",
        "/etc/group": f"sandbox:x:{group}:\n",
        "/etc/hosts": "127.0.0.1 localhost sandbox\n",
    }


def _limits(settings: SandboxSettings) -> dict[str, int]:
    cores = len(os.sched_getaffinity(0))
    return {
        "RLIMIT_DATA": (settings.memory_mb + _RESERVED_MB_A_CORE * cores) * MIB,
        "RLIMIT_NPROC": settings.processes,
        "RLIMIT_FSIZE": settings.disk_mb * MIB,
        "RLIMIT_NOFILE": 4096,
        "RLIMIT_CORE": 0,
    }


def _ranges(kind: str) -> list[tuple[int, int]]:
    rows = (line.split() for line in Path(f"/proc/self/{kind}").read_text().splitlines())
    return [(int(start), int(count)) for start, _, count in rows]


def _is_root() -> bool:
    """Whether the kernel takes this process for root. The root of a container that has no other user is not."""
    return os.getuid() == 0 and any(0 <= confine.NOBODY - start < count for start, count in _ranges("uid_map"))


def _prepare(first: int, *, is_root: bool) -> None:
    for kind in ("uid_map", "gid_map") if is_root else ():
        Path(f"/proc/{first}/{kind}").write_text("".join(f"{at} {at} {count}\n" for at, count in _ranges(kind)))
    linux.kill_first_when_out_of_memory(first)


def cannot_start(said: str) -> Refused:
    """The error for a sandbox that did not start. `said` is what bubblewrap or Python printed."""
    last = one_line((said.strip().splitlines() or ["it ended without a word"])[-1], 300)
    return Refused(f"The sandbox cannot start: {last.rstrip('.')}. Nothing was run.", hint=_remedy(last))


def _remedy(said: str) -> str:
    if "Unknown option" in said:
        return f"This bubblewrap is too old. {_INSTALL}"
    if not any(word in said for word in ("namespace", "not permitted", "uid map", "RTM_NEW", "Failed to make /")):
        return "Check the declared folders and the limits. Python has to be able to start within them."
    for name, (off, on) in _OFF.items():
        if _kernel_setting(name) == off:
            return (
                f"User namespaces are off. Turn them on for good: `echo {name.replace('/', '.')}={on} | "
                "sudo tee /etc/sysctl.d/99-userns.conf && sudo sysctl --system`."
            )
    if _kernel_setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor keeps bwrap from making a user namespace. Allow it for /usr/bin/bwrap, which has to be the first "
            "on the PATH: `sudo apt install bubblewrap apparmor-profiles && "
            f"sudo install -m 644 /usr/share/apparmor/extra-profiles/{_PROFILE} /etc/apparmor.d/ && "
            f"sudo apparmor_parser -r /etc/apparmor.d/{_PROFILE}`."
        )
    return (
        "It needs user namespaces, which a container's default profile forbids. With Docker, pass --security-opt "
        "for each of seccomp=unconfined, apparmor=unconfined and systempaths=unconfined."
    )


def _kernel_setting(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", name).read_text().strip()
    return None


# Limits

MAX_FILES = 100_000
_BUSY_SECONDS, _IDLE_SECONDS = 0.05, 0.25
_SHARE_OF_TIME = 0.1  # that measuring may take
_BYTES_A_FILE = 1024  # of the kernel's memory, for an empty one in /tmp
_Launch = Callable[[], tuple["subprocess.Popen[bytes]", int | None]]


class Breach(NamedTuple):
    """A limit that a sandbox has passed."""

    setting: str
    how: str  # completes "The sandbox ..."


class Watchdog:
    """Enforces for the sandbox as a whole the limits that Linux keeps only for one process or one file.

    It has a thread of its own, so it still acts while the host is stuck in a message that never ends. That thread also
    starts the sandbox, since bubblewrap dies with the thread that started it.
    """

    def __init__(self, launch: _Launch, settings: SandboxSettings, working: Path | None) -> None:
        self.breach: Breach | None = None
        self.deadline: float | None = None  # while a cell runs
        self._is_ready = False  # before that, its /proc is still the host's
        self.overfull = Breach("disk_mb", f"filled its own folder with {too_much(settings)}")
        self._settings, self._working = settings, working
        self._idle_since: float | None = None  # in seconds of the sandbox's CPU
        self._next_walk = 0.0
        self._over = threading.Event()
        started: Future[tuple[subprocess.Popen[bytes], int | None]] = Future()
        threading.Thread(target=self._watch, args=(launch, started), name="coldboot watchdog", daemon=True).start()
        self.process, self._first = started.result()

    def begin(self) -> None:
        """Start to measure, once the worker is up. A sandbox that cannot be measured is refused."""
        if not _usage(self._root)[0]:
            raise cannot_start("its processes cannot be read in /proc")
        self._is_ready = True

    @property
    def _root(self) -> str:
        return f"/proc/{self._first}/root"

    def signal(self, number: int) -> None:
        if self._first is not None and self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._first, number)  # when the first process of a namespace dies, they all do

    def dismiss(self) -> None:
        self._over.set()

    def _watch(self, launch: _Launch, started: "Future[tuple[subprocess.Popen[bytes], int | None]]") -> None:
        try:
            started.set_result(launch())
        except BaseException as error:
            return started.set_exception(error)
        while not self._over.wait(_IDLE_SECONDS if self.deadline is None else _BUSY_SECONDS):
            if self._is_ready and (breach := self._find_breach()):
                self.breach = breach
                return self.signal(signal.SIGKILL)
        return None

    def _find_breach(self) -> Breach | None:
        settings, deadline, root = self._settings, self.deadline, self._root
        if deadline is not None and time.monotonic() > deadline:
            return Breach("seconds", "did not stop when its time was up")
        resident, seconds, threads = _usage(root)
        if threads > settings.processes + 1:  # the kernel refuses them first, unless it takes the sandbox for root
            return Breach("processes", f"started more than {settings.processes:,} processes and threads")
        most = settings.memory_mb * MIB - _BYTES_A_FILE * _temporary_files(root)
        # Forked processes share pages, which takes longer to find out.
        if sum(resident.values()) > most and sum(_own_share(*each) for each in resident.items()) > most:
            return Breach("memory_mb", f"used more than {settings.memory_mb:,} MiB of memory")
        if deadline is not None:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = seconds
        elif seconds - self._idle_since > settings.seconds:
            return Breach("seconds", "went on working after its cell")
        if self._working and (began := time.monotonic()) > self._next_walk:
            if is_overfull(self._working, settings):
                return self.overfull
            self._next_walk = began + (time.monotonic() - began) / _SHARE_OF_TIME
        return None


def _usage(root: str) -> tuple[dict[str, int], float, int]:
    """The bytes that each process holds, and the CPU seconds and the threads of all."""
    resident, ticks, threads = {}, 0, 0
    with suppress(OSError):
        for process in (f"{root}/proc/{name}" for name in os.listdir(f"{root}/proc") if name.isdigit()):
            with suppress(OSError, IndexError):
                fields = _status(process)
                ticks += sum(map(int, fields[11:15]))
                threads += int(fields[17])
                if fields[0] == b"Z":  # its first thread has ended, and only the others show its memory
                    process += "/task/" + os.listdir(f"{process}/task")[-1]
                    fields = _status(process)
                resident[process] = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return resident, ticks / os.sysconf("SC_CLK_TCK"), threads


def _status(process: str) -> list[bytes]:
    return Path(process, "stat").read_bytes().rpartition(b")")[2].split()


def _own_share(process: str, resident: int) -> int:
    """A process's memory, counting only its share of the pages that others have too."""
    try:
        return int(Path(process, "smaps_rollup").read_bytes().partition(b"\nPss:")[2].split()[0]) << 10
    except (FileNotFoundError, ProcessLookupError):
        return 0
    except (OSError, IndexError):
        return resident


def _temporary_files(root: str) -> int:
    count = 0
    for folder in ("tmp", "dev/shm"):
        with suppress(OSError):
            usage = os.statvfs(f"{root}/{folder}")
            count += usage.f_files - usage.f_ffree
    return count


def too_much(settings: SandboxSettings) -> str:
    return f"more than {settings.disk_mb:,} MiB or {MAX_FILES:,} files, or a folder that cannot be read"


def is_overfull(folder: Path, settings: SandboxSettings) -> bool:
    """Whether the sandbox's own folder holds too much. A part that cannot be measured counts as too much."""
    pending, room, files = [str(folder)], settings.disk_mb * MIB, 0
    try:
        while pending and room >= 0 and files <= MAX_FILES:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    files += 1
                    with suppress(FileNotFoundError):
                        room -= entry.stat(follow_symlinks=False).st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
    except OSError:
        return True
    return room < 0 or files > MAX_FILES
