"""`fs` on Windows.

A file is opened in binary, and so that it can be renamed or removed meanwhile. A status has the time of the last
change in `st_ctime`, where Python has that of creation. What a virus scanner holds open is waited for.
"""

import sys

assert sys.platform == "win32"

import _thread
import _winapi
import ctypes
import errno
import msvcrt
import os
import re
import stat as modes
import time
from collections.abc import Callable
from contextlib import suppress

from coldboot.base.light_typing import Any
from coldboot.base.system import win32

_AnyPath = str | os.PathLike[str]

NO_FOLLOW, NO_WAIT = 1 << 30, 0  # no file here makes its opener wait
_READ, _WRITE, _APPEND, _ATTRIBUTES = 0x80000000, 0x40000000, 0x120114, 0x80  # access
_SHARE_ALL = 7
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_EVEN_A_FOLDER, _THE_LINK_ITSELF = 0x02000000, 0x00200000
_ACCESS_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION, _IS_MAPPED = 5, 32, 33, 1224  # errors
_IS_A_LINK = 0x20000000  # in a reparse tag, as of a symbolic link or a junction. OneDrive's files lack it
_EPOCH = 116_444_736_000_000_000
_FAR_PAST_THE_END = 1 << 62  # a locked byte cannot be read by others, so it is one that no file has
_PATIENCE = 5.0  # seconds
_ACCESS_LIST, _NOT_INHERITED = 4, 0x80000000
_OWNER_AND_SYSTEM = "D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;SY)"
_seeking = _thread.RLock()


def _patiently(action: Callable[[], Any], *, if_denied: float) -> Any:
    """Access is also denied to a file on its way out, or one to replace that is open. That is often for good."""
    began, pause = time.monotonic(), 0.001
    while True:
        try:
            return action()
        except OSError as error:
            patience = {_SHARING_VIOLATION: _PATIENCE, _IS_MAPPED: _PATIENCE, _ACCESS_DENIED: if_denied}
            if time.monotonic() - began >= patience.get(error.winerror, 0):
                if error.winerror == _ACCESS_DENIED:
                    error.strerror = "Access is denied, or another program has it open"
                raise
        time.sleep(pause := min(pause * 2, 0.05))


def _handle(path: _AnyPath, access: int, creation: int = _OPEN_EXISTING, flags: int = 0) -> int:
    try:
        return _winapi.CreateFile(os.fspath(path), access, _SHARE_ALL, 0, creation, flags, 0)
    except OSError as error:
        error.filename = os.fspath(path)
        raise


def open(path: _AnyPath, flags: int, mode: int = 0o777) -> int:
    if flags & NO_FOLLOW and os.path.lexists(path) and modes.S_ISLNK(lstat(path).st_mode):
        raise OSError(errno.ELOOP, "It is a link", os.fspath(path))
    writing = _APPEND if flags & os.O_APPEND else _WRITE  # with the first, the system itself appends in one step
    access = writing if flags & os.O_WRONLY else _READ | writing if flags & os.O_RDWR else _READ
    creation = _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS if flags & os.O_CREAT else _OPEN_EXISTING
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    handle = _patiently(lambda: _handle(path, access | _ATTRIBUTES, creation), if_denied=0.2)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT | (flags & os.O_APPEND))


def read_at(descriptor: int, size: int, start: int, /) -> bytes:
    return bytes(_at(descriptor, start, lambda: os.read(descriptor, size)))


def write_at(descriptor: int, data: bytes | memoryview, start: int, /) -> int:
    return int(_at(descriptor, start, lambda: os.write(descriptor, data)))


def _at(descriptor: int, start: int, action: Callable[[], Any]) -> Any:
    with _seeking:
        before = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, start, os.SEEK_SET)
        try:
            return action()
        finally:
            os.lseek(descriptor, before, os.SEEK_SET)


def replace(old: _AnyPath, new: _AnyPath) -> None:
    with suppress(OSError):
        if modes.S_ISREG(mode := os.lstat(new).st_mode) and not mode & modes.S_IWRITE:
            os.chmod(new, modes.S_IWRITE)
    _patiently(lambda: os.replace(old, new), if_denied=_PATIENCE)


def remove(path: _AnyPath) -> None:
    if modes.S_ISREG(mode := os.lstat(path).st_mode) and not mode & modes.S_IWRITE:
        os.chmod(path, modes.S_IWRITE)
    _patiently(lambda: os.remove(path), if_denied=0.2)


def sync(descriptor: int) -> None:
    os.fsync(descriptor)


def sync_folder(folder: _AnyPath) -> None:
    with suppress(PermissionError):  # not every file system lets a folder be opened so
        descriptor = msvcrt.open_osfhandle(_handle(folder, _WRITE, flags=_EVEN_A_FOLDER), os.O_NOINHERIT)
        with suppress(OSError):
            os.fsync(descriptor)
        os.close(descriptor)


# Statuses


def stat(path: _AnyPath) -> os.stat_result:
    return _status(path, os.stat(path), _EVEN_A_FOLDER)


def lstat(path: _AnyPath) -> os.stat_result:
    return _status(path, os.lstat(path), _EVEN_A_FOLDER | _THE_LINK_ITSELF)


def fstat(descriptor: int) -> os.stat_result:
    status = os.fstat(descriptor)
    is_file = modes.S_ISREG(status.st_mode)
    return _as_elsewhere(status, _info(msvcrt.get_osfhandle(descriptor)).changed) if is_file else status


def _status(path: _AnyPath, status: os.stat_result, flags: int) -> os.stat_result:
    try:
        handle = _handle(path, _ATTRIBUTES, flags=flags)
    except PermissionError:
        return _as_elsewhere(status, 0)
    try:
        return _as_elsewhere(status, _info(handle).changed)
    finally:
        _winapi.CloseHandle(handle)


def _info(handle: int) -> win32.BasicInfo:
    info = win32.BasicInfo()
    with suppress(OSError):  # a device has none
        win32.get_file_info(handle, 0, ctypes.byref(info), ctypes.sizeof(info))
    return info


def _as_elsewhere(status: os.stat_result, changed: int) -> os.stat_result:
    """FAT keeps no time of change. Python makes a mode from the name's ending, and gives all users every right."""
    changed = (changed - _EPOCH) * 100 if changed else status.st_mtime_ns
    kind = modes.S_IFLNK if status.st_reparse_tag & _IS_A_LINK else modes.S_IFMT(status.st_mode)
    rights = 0o755 if kind == modes.S_IFDIR else status.st_mode & 0o644
    times = {"st_ctime": changed / 1e9, "st_ctime_ns": changed}
    times |= {name: getattr(status, name) for name in ("st_mtime", "st_mtime_ns")}
    return os.stat_result((kind | rights, *status[1:9], changed // 10**9), times)


def set_mode(descriptor: int, mode: int, /) -> None:
    """Only whether it is read-only."""
    handle = msvcrt.get_osfhandle(descriptor)
    if not mode & modes.S_IWRITE:
        info = win32.BasicInfo(attributes=_info(handle).attributes | modes.FILE_ATTRIBUTE_READONLY)
        win32.set_file_info(handle, 0, ctypes.byref(info), ctypes.sizeof(info))


def set_time(descriptor: int, nanoseconds: int) -> None:
    info = win32.BasicInfo(written=nanoseconds // 100 + _EPOCH)
    win32.set_file_info(msvcrt.get_osfhandle(descriptor), 0, ctypes.byref(info), ctypes.sizeof(info))


# Locks


def open_lock(path: _AnyPath, flags: int, *, is_bare: bool) -> tuple[int, int]:
    """A folder cannot be locked, nor renamed while a file in it is open. So its lock, like a bare one, is a byte of
    one empty file that all of the machine's users share, chosen by the identity of what is locked.
    """
    if not is_bare and not os.path.isdir(path):
        return open(path, flags), _FAR_PAST_THE_END
    if flags & os.O_CREAT and not os.path.lexists(path):
        os.close(open(path, flags))
    status, shared = os.stat(path), os.path.join(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "coldboot.locks")
    return open(shared, os.O_RDONLY | os.O_CREAT), hash((status.st_dev, status.st_ino)) % _FAR_PAST_THE_END


def try_lock(descriptor: int, place: int = _FAR_PAST_THE_END, *, shared: bool = False) -> bool:
    handle, where = msvcrt.get_osfhandle(descriptor), ctypes.byref(win32.Overlapped(offset=place))
    with suppress(OSError):  # a second lock takes the place of the first
        win32.unlock_range(handle, 0, 1, 0, where)
    try:
        win32.lock_range(handle, 1 if shared else 3, 0, 1, 0, where)  # without waiting, and exclusive
    except OSError as error:
        if error.winerror != _LOCK_VIOLATION:
            raise
        return False
    return True


# Who may use a file


def is_own(status: os.stat_result) -> bool:
    return True  # each user has a temporary folder of their own


def is_private(path: _AnyPath) -> bool:
    """Whether it gives no right to everyone, to all users, or to all who are signed in."""
    found, text = ctypes.create_string_buffer(1 << 16), ctypes.c_wchar_p()
    win32.get_security(os.fspath(path), _ACCESS_LIST, found, len(found), ctypes.byref(ctypes.c_uint32()))
    win32.security_to_text(found, 1, _ACCESS_LIST, ctypes.byref(text), None)
    try:
        return not re.search(r"\(A;[^)]*;(?:WD|BU|AU|IU|BG|AN)\)|NO_ACCESS_CONTROL", text.value or "")
    finally:
        win32.kernel32.LocalFree(text)


def make_private(path: _AnyPath) -> None:
    made = ctypes.c_void_p()
    win32.text_to_security(_OWNER_AND_SYSTEM, 1, ctypes.byref(made), None)
    try:
        win32.set_security(os.fspath(path), _ACCESS_LIST | _NOT_INHERITED, made)
    finally:
        win32.kernel32.LocalFree(made)
