"""The calls of Windows that Python does not offer. Each raises OSError when it fails."""

import sys

assert sys.platform == "win32"

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_int64, c_size_t, c_uint32, c_void_p, c_wchar_p

from coldboot.base.light_typing import Any

kernel32, advapi32 = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))


def _declared(function: Any, *parameters: type, returns: type = c_int) -> Callable[..., Any]:
    def check(result: object, *_: object) -> object:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    function.argtypes, function.restype, function.errcheck = parameters, returns, check
    return function  # type: ignore[no-any-return]


_HANDLE = _POINTER = c_void_p
_DWORD = c_uint32


class Overlapped(ctypes.Structure):
    _fields_ = (("internal", c_size_t * 2), ("offset", c_int64), ("event", _HANDLE))


class BasicInfo(ctypes.Structure):
    """FILE_BASIC_INFO. A time is in tenths of a microsecond since 1601, and 0 leaves it as it is."""

    _fields_ = (*((name, c_int64) for name in ("created", "read", "written", "changed")), ("attributes", _DWORD))


class JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION"""

    _fields_ = (
        *(("times", c_int64 * 2), ("flags", _DWORD), ("working_set", c_size_t * 2), ("processes", _DWORD)),
        *(("affinity", c_size_t), ("classes", _DWORD * 2), ("counters", c_int64 * 6), ("memory", c_size_t * 4)),
    )


lock_range = _declared(kernel32.LockFileEx, _HANDLE, _DWORD, _DWORD, _DWORD, _DWORD, _POINTER)
unlock_range = _declared(kernel32.UnlockFileEx, _HANDLE, _DWORD, _DWORD, _DWORD, _POINTER)
get_file_info = _declared(kernel32.GetFileInformationByHandleEx, _HANDLE, c_int, _POINTER, _DWORD)
set_file_info = _declared(kernel32.SetFileInformationByHandle, _HANDLE, c_int, _POINTER, _DWORD)
create_job = _declared(kernel32.CreateJobObjectW, _POINTER, c_wchar_p, returns=_HANDLE)
set_job_info = _declared(kernel32.SetInformationJobObject, _HANDLE, c_int, _POINTER, _DWORD)
assign_to_job = _declared(kernel32.AssignProcessToJobObject, _HANDLE, _HANDLE)
terminate_job = _declared(kernel32.TerminateJobObject, _HANDLE, _DWORD)
get_security = _declared(advapi32.GetFileSecurityW, c_wchar_p, _DWORD, _POINTER, _DWORD, _POINTER)
set_security = _declared(advapi32.SetFileSecurityW, c_wchar_p, _DWORD, _POINTER)
security_to_text = _declared(
    advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW, _POINTER, _DWORD, _DWORD, _POINTER, _POINTER
)
text_to_security = _declared(
    advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW, c_wchar_p, _DWORD, _POINTER, _POINTER
)
drive_type = _declared(kernel32.GetDriveTypeW, c_wchar_p)
