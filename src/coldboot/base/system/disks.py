"""Places in which a database is not safe: other machines write there, or a program copies its files one by one."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from coldboot.base.system import IS_LINUX

_NETWORK = re.compile(
    r"nfs4?|cifs|smb\w*|afpfs|afs|webdav|davfs|ceph|lustre|fuse\.(sshfs|rclone|s3fs|gcsfuse|glusterfs)"
)
_MARKS = {".dropbox": "Dropbox", ".dropbox.cache": "Dropbox", ".stfolder": "Syncthing"}
_AT_HOME = {"Library/Mobile Documents": "iCloud", "iCloudDrive": "iCloud", "Library/CloudStorage": "a cloud drive"}
_REMOTE_DRIVE = 4


def hazard(folder: Path) -> str | None:
    """What is wrong with a place, as the end of "It is ..."."""
    if kind := _network_of(folder):
        return f"on a network drive ({kind})"
    home = Path(os.path.expanduser("~"))
    roots = {home / name: service for name, service in _AT_HOME.items()}
    roots |= {
        Path(path): "OneDrive" for name, path in os.environ.items() if name.upper().startswith("ONEDRIVE") and path
    }
    for each in (folder, *folder.parents):
        # Dropbox keeps its own settings in a folder of that name, in the home folder.
        marked = (service for name, service in _MARKS.items() if each != home and os.path.lexists(each / name))
        if service := roots.get(each) or next(marked, None):
            return f"in a folder that {service} syncs ({each})"
    return None


def _network_of(folder: Path) -> str | None:
    if sys.platform == "win32":
        from coldboot.base.system import win32

        with suppress(OSError):
            return folder.drive if win32.drive_type(folder.anchor) == _REMOTE_DRIVE else None
        return None
    around = {point: kind for point, kind in _mounts() if folder.is_relative_to(point)}
    kind = around.get(max(around, key=len, default=""), "")
    return kind if _NETWORK.fullmatch(kind) else None


def _mounts() -> list[tuple[str, str]]:
    if not IS_LINUX:
        import psutil

        return [(each.mountpoint, each.fstype) for each in psutil.disk_partitions(all=True)]
    with suppress(OSError):
        lines = map(str.split, os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines())
        return [(fields[1].replace("\\040", " "), fields[2]) for fields in lines]
    return []
