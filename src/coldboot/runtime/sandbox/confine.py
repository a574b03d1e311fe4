"""The first code inside the sandbox. It gives up what bubblewrap leaves, for good, and then becomes the worker.

It runs as a script with the standard library alone, before `site`: later, the import path has folders that cells write.
"""

import ctypes
import errno
import importlib
import json
import os
import site
import socket
import struct
import sys

NOBODY = 65534
_DUMPABLE, _SECCOMP, _SECURE_BITS, _NO_NEW_PRIVILEGES = 4, 22, 28, 38  # options of prctl
_KEEP_CAPABILITIES, _DAC_OVERRIDE, _CAPABILITIES_V3 = 1 << 2, 1 << 1, 0x20080522
_NEW_USER_NAMESPACE = 0x10000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06  # classic BPF
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32_CALLS = 0x40000000

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on those machines.
_CLONE, _SOCKET, _SOCKETPAIR = (56, 220), (41, 198), (53, 199)
_DENIED = {
    # In a namespace of its own it could mount, past the limit on disk.
    "unshare": (272, 97),
    "setns": (308, 268),
    "clone3": (435, 435),  # its flags cannot be read here, and libc falls back to clone
    # The user's keyring has no namespace.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Bubblewrap's own first process does not have this filter.
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    # Memory that no process is charged for.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    # Large parts of the kernel that cells do not need. io_uring would also make sockets unseen.
    "io_uring_setup": (425, 425),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}
_Instruction = tuple[int, int, int, int]  # what to do, how far to jump if so and if not, and the operand


def _libc(name: str, *arguments: object) -> None:
    words = [ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*words):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _stop_being_root() -> None:
    """The kernel counts no processes of root's. It keeps root's access to files, of which it has only those mounted."""
    _libc("prctl", _SECURE_BITS, _KEEP_CAPABILITIES, 0, 0, 0)
    os.setgroups([])
    os.setresgid(NOBODY, NOBODY, NOBODY)
    os.setresuid(NOBODY, NOBODY, NOBODY)
    _libc("capset", struct.pack("Ii", _CAPABILITIES_V3, 0), struct.pack("6I", *[_DAC_OVERRIDE] * 3, 0, 0, 0))
    _libc("prctl", _DUMPABLE, 1, 0, 0, 0)


def _limit(limits: dict[str, int]) -> None:
    import resource  # not every system that asks for `MACHINES` has it

    for name, wanted in limits.items():
        present = resource.getrlimit(kind := getattr(resource, name))[1]
        most = wanted if present == resource.RLIM_INFINITY else min(wanted, present)
        resource.setrlimit(kind, (most, most))


def _only(call: int, argument: int, allowed: list[int]) -> list[_Instruction]:
    tests = [(_IF_EQUAL, len(allowed) - place, 0, value) for place, value in enumerate(allowed)]
    body = [(_LOAD, 0, 0, argument), *tests, (_RETURN, 0, 0, _FAIL | errno.EACCES), (_RETURN, 0, 0, _ALLOW)]
    return [(_IF_EQUAL, 0, len(body), call), *body]


def _filter(machine: str) -> list[_Instruction]:
    column = list(MACHINES).index(machine)
    absent, allow = (_RETURN, 0, 0, _FAIL | errno.ENOSYS), (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, MACHINES[machine]), absent]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), absent]
    for numbers in _DENIED.values():
        program += [(_IF_EQUAL, 0, 1, numbers[column]), absent]
    # The network namespace holds these families. It does not hold a socket in a declared folder, or vsock.
    program += _only(_SOCKET[column], _FIRST_ARGUMENT, [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK])
    flags = 0, socket.SOCK_CLOEXEC, socket.SOCK_NONBLOCK, socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK
    program += _only(_SOCKETPAIR[column], _SECOND_ARGUMENT, [socket.SOCK_STREAM | each for each in flags])
    program += [(_IF_EQUAL, 0, 3, _CLONE[column]), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    return [*program, (_IF_ANY_BIT, 0, 1, _NEW_USER_NAMESPACE), absent, allow]


def _filter_system_calls() -> None:
    program = _filter(os.uname().machine)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    _libc("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _libc("prctl", _SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


if __name__ == "__main__":
    orders = json.loads(sys.argv[1])
    if orders["is_root"]:
        _stop_being_root()
    _limit(orders["limits"])
    _filter_system_calls()
    site.main()
    sys.path += orders["path"]
    importlib.import_module("coldboot.child").main(*orders["descriptors"])
