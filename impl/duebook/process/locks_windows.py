"""Holder locks on Windows. The lock is a handle that shares no access, so it is as old as its file."""

import ctypes
import sys
from ctypes import wintypes

assert sys.platform == "win32"

_GENERIC_READ, _GENERIC_WRITE = 0x80000000, 0x40000000
_SHARE_READ, _SHARE_DELETE = 1, 4
_CREATE_ALWAYS, _OPEN_EXISTING = 2, 3
_SHARING_VIOLATION = 32

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = wintypes.HANDLE


def create_locked(path: str) -> int:
    return _open(path, _GENERIC_WRITE, _SHARE_DELETE, _CREATE_ALWAYS)


def release(handle: int) -> None:
    _kernel.CloseHandle(wintypes.HANDLE(handle))


def is_locked(path: str) -> bool:
    try:
        release(_open(path, _GENERIC_READ, _SHARE_READ | _SHARE_DELETE, _OPEN_EXISTING))
    except OSError as error:
        if error.winerror == _SHARING_VIOLATION:
            return True
        raise
    return False


def _open(path: str, access: int, share: int, disposition: int) -> int:
    handle: int = _kernel.CreateFileW(path, wintypes.DWORD(access), share, None, disposition, 0, None)
    if handle == wintypes.HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return handle
