"""Finishing the first copy of a large project in a process of its own, so that no hook waits for it."""

import os
import time
from functools import partial

from coldboot.base import locks
from coldboot.base.system import detached
from coldboot.files import calls, model
from coldboot.files.database import give_way
from coldboot.files.model import Cause, Settings
from coldboot.files.recorder import Recorder
from coldboot.files.site import Site

_COPYING = "copying"  # a flag, which that process keeps locked
_LONGEST_LIFE, _ROUND_SECONDS = 3600, 2


def is_running(site: Site) -> bool:
    return os.access(site.flag(_COPYING), os.F_OK) and locks.is_locked(site.flag(_COPYING))


def start(site: Site, settings: Settings) -> None:
    """If it is killed, the next hook starts another, which goes on from there."""
    detached.start(partial(_run, site, settings), _LONGEST_LIFE)


def _run(site: Site, settings: Settings) -> None:
    with locks.locked(site.flag(_COPYING), flags=os.O_RDWR | os.O_CREAT, seconds=1):
        with Recorder(site, settings) as recorder:
            _copy(recorder)
        os.unlink(site.flag(_COPYING))


def _copy(recorder: Recorder) -> None:
    is_done = False
    while not is_done and recorder.site.exists:
        cause_of = calls.from_outside(recorder.site, Cause(model.OUTSIDE))
        with recorder.transaction():
            if recorder.is_cut_short:  # each round gets further, since it passes quickly over what is listed
                recorder.scan(cause_of, time.monotonic() + _ROUND_SECONDS)
        give_way()
        is_done = recorder.fill(cause_of, time.monotonic() + _ROUND_SECONDS)
