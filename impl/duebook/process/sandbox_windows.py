"""The sandbox on Windows: a restricted token, and access lists that deny it the store.

Access is checked once more against a token's restricting SIDs. Those are the user's own and RESTRICTED,
so the command may do what its user may, except where an access list denies RESTRICTED.
"""

import sys
from typing import Any

import ntsecuritycon
import pywintypes
import win32api
import win32con
import win32security as security

from duebook.process.start import Guarded, NoSandbox

assert sys.platform == "win32"

_RESTRICTED, _OWNER_RIGHTS = "S-1-5-12", "S-1-3-4"
_DISABLE_MAX_PRIVILEGE = 1
_SE_GROUP_ENABLED = 4
_DACL = security.DACL_SECURITY_INFORMATION
_INHERITED = security.OBJECT_INHERIT_ACE | security.CONTAINER_INHERIT_ACE

# The stubs of pywin32 leave most of these calls untyped.
_security: Any = security


def sandbox_problem() -> str | None:
    try:
        confine(Guarded()).Close()
    except NoSandbox as error:
        return error.reason
    return None


def confine(guarded: Guarded) -> Any:
    """Guard the paths, and give the token to run the command with.

    Windows itself refuses to rename a folder above an open file, and the runner holds the store open.
    """
    try:
        guarded.reserve()
        for path in guarded.files + guarded.folders:
            found = _security.GetNamedSecurityInfo(path, security.SE_FILE_OBJECT, _DACL)
            access = _denying(found, _INHERITED if path in guarded.folders else 0)
            _security.SetNamedSecurityInfo(path, security.SE_FILE_OBJECT, _DACL, None, None, access, None)
        return _restricted_token()
    except (OSError, pywintypes.error) as error:
        raise NoSandbox(str(error)) from None


def guard_this_process() -> None:
    """Keep the command from opening its runner."""
    process = win32api.GetCurrentProcess()
    access = _denying(_security.GetSecurityInfo(process, security.SE_KERNEL_OBJECT, _DACL), 0)
    _security.SetSecurityInfo(process, security.SE_KERNEL_OBJECT, _DACL, None, None, access, None)


def _denying(descriptor: Any, inheritance: int) -> Any:
    access = descriptor.GetSecurityDescriptorDacl()
    if access is None:
        raise NoSandbox("the store's file system has no access lists.")
    access.SetEntriesInAcl(
        [
            _entry(_RESTRICTED, security.DENY_ACCESS, ntsecuritycon.GENERIC_ALL, inheritance),
            # Without an entry for it, an owner may rewrite the list whatever the list says.
            _entry(_OWNER_RIGHTS, security.GRANT_ACCESS, ntsecuritycon.READ_CONTROL, inheritance),
        ]
    )
    return access


def _entry(sid: str, mode: int, rights: int, inheritance: int) -> dict[str, object]:
    trustee = {
        "MultipleTrustee": None,
        "MultipleTrusteeOperation": 0,
        "TrusteeForm": security.TRUSTEE_IS_SID,
        "TrusteeType": security.TRUSTEE_IS_WELL_KNOWN_GROUP,
        "Identifier": _security.ConvertStringSidToSid(sid),
    }
    return {"AccessPermissions": rights, "AccessMode": mode, "Inheritance": inheritance, "Trustee": trustee}


def _restricted_token() -> Any:
    own = _security.OpenProcessToken(win32api.GetCurrentProcess(), win32con.TOKEN_ALL_ACCESS)
    groups = _security.GetTokenInformation(own, security.TokenGroups)
    restricting = [
        _security.GetTokenInformation(own, security.TokenUser)[0],
        *(sid for sid, attributes in groups if attributes & _SE_GROUP_ENABLED),
        _security.ConvertStringSidToSid(_RESTRICTED),
    ]
    return _security.CreateRestrictedToken(
        own, _DISABLE_MAX_PRIVILEGE, None, None, [(sid, 0) for sid in restricting]
    )
