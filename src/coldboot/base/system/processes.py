"""Starting other programs so that they do not outlive this one, reading their output, and ending them.

A `Group` is a process with all that it starts. These make one, and take the options of `subprocess.Popen`:

- `start` leaves the rest to the caller.
- `watched` and `watched_shell` end it with their block, or with this process however that dies.
- `tied` is for a command in the foreground. It ends if this process is killed, but may leave a daemon behind.

`processes_posix` does that with process groups and a watcher, and `processes_windows` with job objects.
"""

import selectors
import sys

SocketSelector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # it opens no descriptor

if sys.platform == "win32":
    from coldboot.base.system.processes_windows import *  # noqa: F403
else:
    from coldboot.base.system.processes_posix import *  # noqa: F403
