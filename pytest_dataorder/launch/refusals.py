"""Recognizes that the sandbox got in a job's way, so that the job is not blamed for it.

The kernel does not tell us what it refused. But programs name the path in their errors, so we read those. An error
counts only if the sandbox explains it: the user could write to that path, and a program in the sandbox cannot.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..disk.journal import RunFolder
from ..records.history import Refusal
from ..records.sandbox import DIVERTED, EnteredSandbox, Sandbox, is_within

# libsndfile calls every error of the system "System error".
_DENIED = re.compile(r"Permission denied|PermissionError|Operation not permitted|System error", re.IGNORECASE)
# A read-only mount, a file of another owner on an overlay, and a rename or a link across an overlay's edge.
_OF_OUR_MOUNTS = re.compile(r"Read-only file system|Value too large for|cross-device link", re.IGNORECASE)
_MISSING = re.compile(r"No such file|not exist|not found|System error|unable to open", re.IGNORECASE)
_RAISED_BY_PYTHON = "[Errno 2]"  # Python code sees the redirected files, so what it misses is really missing
_QUOTED = re.compile(r"""(?<!\w)['"`\u2018]([^'"`\u2018\u2019]+)['"`\u2019]""")


class RefusalReader:
    """Finds the sandbox's refusals in the errors and the output of one run that has entered its sandbox."""

    def __init__(self, sandbox: Sandbox, entered: EnteredSandbox, folder: RunFolder) -> None:
        self._sandbox, self._entered = sandbox, entered
        self._diverted_trees = folder.diverted, Path(sandbox.shared_data, DIVERTED)

    def refusals(self, lines: Iterable[str]) -> list[Refusal]:
        """Returns the first refusal for each path that these lines name."""
        by_path: dict[str, Refusal] = {}
        for line in lines:
            if refusal := self._refusal_in(line.strip()):
                by_path.setdefault(refusal.path, refusal)
        return list(by_path.values())

    def _refusal_in(self, line: str) -> Refusal | None:
        if not any(error.search(line) for error in (_DENIED, _OF_OUR_MOUNTS, _MISSING)):
            return None
        for named in self._paths_in(line):
            path = os.path.realpath(os.path.join(self._entered.working_folder, named))
            if is_within(path, [*self._sandbox.writable, "/dev", "/proc"]):
                continue
            if _MISSING.search(line) and self._only_python_sees(path, line):
                return Refusal(named, line, is_hidden=True)
            is_refused = _OF_OUR_MOUNTS.search(line) or (_DENIED.search(line) and self._is_closed(path))
            if is_refused and os.access(_nearest_existing(path), os.W_OK):
                return Refusal(named, line, is_hidden=False)
        return None

    @staticmethod
    def _paths_in(line: str) -> Iterator[str]:
        """Yields the paths that an error line may name, the likeliest first.

        A path is quoted, looks like one, or stands beside the error as in `tee: log: ...`.
        """
        if quoted := _QUOTED.findall(line):
            yield from reversed(quoted)  # of a source and a target, the target is the one that is written
            return
        parts = [part.strip() for part in line.split(": ")]
        errors = [index for index, part in enumerate(parts) if _DENIED.search(part) or _OF_OUR_MOUNTS.search(part)]
        for index in reversed(errors or [len(parts) - 1]):
            after = parts[index + 1 : index + 2]
            before = parts[max(index - 1, 0) : index]
            for part in (*after, *before):
                if not any(error.search(part) for error in (_DENIED, _OF_OUR_MOUNTS, _MISSING)):
                    yield part.removeprefix("cannot create ")  # as dash says it
        yield from (word for word in re.split(r"[\s:,()]+", line) if "/" in word)

    def _only_python_sees(self, path: str, line: str) -> bool:
        """Whether the file, or the folder that is to hold it, exists only among the files that we redirected."""
        wanted = [path] if _RAISED_BY_PYTHON in line else [path, os.path.dirname(path)]
        for candidate in wanted:
            is_redirected = any(os.path.lexists(f"{tree}{candidate}") for tree in self._diverted_trees)
            if is_redirected and not os.path.lexists(candidate):
                return True
        return False

    def _is_closed(self, path: str) -> bool:
        """Whether the kernel keeps a sandboxed program from writing there."""
        if not is_within(path, self._entered.covered):
            return self._sandbox.confinement != "none"
        owner = os.stat(_nearest_existing(path))
        return os.geteuid() != 0 and (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid())


def _nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
