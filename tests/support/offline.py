"""Starting a program whose only network is a socket of ours.

Run as a script, this is the launcher. Inside a new network namespace it opens a listening socket on loopback, hands
that to the test, and becomes the program. Where namespaces are not permitted, it does the same without one.
"""

import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from functools import cache

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


@cache
def namespace():
    """The words that start a command in a network namespace of its own, or none if that cannot be done here."""
    unshare = shutil.which("unshare")
    for words in ([unshare, "--net"], [unshare, "--net", "--map-root-user"]) if unshare else ():
        if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return words
    return []


def start(prepare, **options):
    """`prepare(port)` gives the command and its whole environment. Returns the process and the listening socket."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            launcher = [sys.executable, "-I", "-S", __file__, str(theirs.fileno()), *["isolated"] * bool(namespace())]
            process = subprocess.Popen([*namespace(), *launcher], env={}, pass_fds=[theirs.fileno()], **options)
        [descriptor] = socket.recv_fds(ours, 1, 1)[1]
        listener = socket.socket(fileno=descriptor)
        ours.sendall(json.dumps(prepare(listener.getsockname()[1])).encode())
    return process, listener


def _launch(descriptor, isolated=False):
    with socket.socket(fileno=int(descriptor)) as test, socket.socket() as listener:
        if isolated:
            import fcntl

            fcntl.ioctl(listener, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        socket.send_fds(test, [b"."], [listener.fileno()])
        with test.makefile() as orders:
            command, environment = json.load(orders)
    os.execve(command[0], command, environment)


if __name__ == "__main__":
    _launch(*sys.argv[1:])
