"""Runs a command as on another machine: `python machines.py KERNEL USER COMMAND ...`.

A kernel is "overlay" (this one, with user namespaces and Landlock), "landlock" or "none". What it lacks is refused by a
seccomp filter, as Docker's default profile refuses namespaces. A user is "same" or "ordinary".
"""

import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path

ORDINARY = 23456  # the id of a user and a group that own nothing else

_UNSHARE = {"x86_64": 272, "aarch64": 97}
_LANDLOCK = 444, 445, 446
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def machine(kernel, user="same"):
    """The words to put before a command."""
    return [sys.executable, __file__, kernel, user]


def _call(function, *arguments):
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*words) != 0:
        raise OSError(ctypes.get_errno(), function)


def _refuse(errors_by_call):
    load_the_call, jump_if_equal, answer = 0x20, 0x15, 0x06
    steps = [(load_the_call, 0, 0, 0)]
    for call, error in errors_by_call.items():
        steps += [(jump_if_equal, 0, 1, call), (answer, 0, 0, 0x50000 | error)]
    steps.append((answer, 0, 0, 0x7FFF0000))  # allow
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", 38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
    _call("prctl", 22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)  # PR_SET_SECCOMP


def _open_the_way_to(folders):
    """Python may lie in root's home. In a new mount namespace, an open folder takes the place of a closed one."""
    _call("unshare", _CLONE_NEWNS)
    _call("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)
    opened = {folder: os.open(folder, os.O_PATH) for folder in folders}
    for folder, descriptor in opened.items():
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                _call("mount", b"tmpfs", bytes(parent), b"tmpfs", 0, b"mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            _call("mount", f"/proc/self/fd/{descriptor}".encode(), bytes(folder), None, _MS_BIND, None)


def _become_ordinary():
    """The test has given that user the working folder."""
    _open_the_way_to([Path(folder).resolve() for folder in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])])
    os.chown(os.environ["TMPDIR"], ORDINARY, ORDINARY)
    os.environ["USER"] = "ordinary"
    os.setgroups([ORDINARY + 1])
    os.setgid(ORDINARY)
    os.setuid(ORDINARY)


if __name__ == "__main__":
    kernel, user, *command = sys.argv[1:]
    if user == "ordinary" and os.geteuid() == 0:
        _become_ordinary()
    refused = {} if kernel == "overlay" else {_UNSHARE[platform.machine()]: errno.EPERM}
    if kernel == "none":
        refused |= dict.fromkeys(_LANDLOCK, errno.ENOSYS)
    _refuse(refused)
    os.execv(command[0], command)
