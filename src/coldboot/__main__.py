"""The console script. A hook runs at every tool call, so it is answered before the command line is imported."""

import gc
import os
import sys

from coldboot.base.errors import Refused, explained
from coldboot.base.system import check_system


def main() -> None:
    try:
        check_system()
    except Refused as error:
        sys.exit(explained(error))
    if sys.argv[1:2] == ["hook"] and not {"-h", "--help"}.intersection(sys.argv):
        gc.disable()  # collections during the imports would take a twentieth of a hook's time
        from coldboot.hooks import entry

        os._exit(entry.main(sys.argv[2:]))  # its output is written, and Python's own shutdown takes milliseconds
    from coldboot.base import collector

    collector.postpone()
    from coldboot import cli

    try:
        cli.main()
    finally:
        if "coldboot.runtime.kernel.kernel" not in sys.modules:  # no user's object waits to be collected
            gc.freeze()  # which spares the collections of Python's shutdown


if __name__ == "__main__":
    main()
