"""Reads the limits that a container or a scheduler has set on this process's cores and memory.

Python and psutil report those of the whole machine. The limits lie in cgroup files, of version 1 or 2, and each
ancestor of our cgroup may have one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

# A file may be missing, or say "max" for no limit.
_NO_LIMIT = OSError, ValueError, KeyError


def cores(root: Path = Path("/")) -> float:
    """Returns how many cores' worth of time this process may use, or infinity."""
    limits = [math.inf]
    for folder in _folders(root, "cpu"):
        with suppress(*_NO_LIMIT):
            quota, period = (folder / "cpu.max").read_text().split()
            limits.append(int(quota) / int(period))
        with suppress(*_NO_LIMIT):
            limits.append(_number(folder / "cpu.cfs_quota_us") / _number(folder / "cpu.cfs_period_us"))
    return min(limit for limit in limits if limit > 0)  # version 1 has a negative quota for no limit


def free_memory(root: Path = Path("/")) -> float:
    """Returns how many more bytes this process and its children may take, or infinity. Cached files count as free."""
    versions = (
        ("memory.max", "memory.current", ("active_file", "inactive_file")),
        ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    )
    amounts = [math.inf]
    for folder in _folders(root, "memory"):
        for limit, usage, cached in versions:
            with suppress(*_NO_LIMIT):
                left = _number(folder / limit) - _number(folder / usage)
                statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                amounts.append(left + sum(int(statistics[name]) for name in cached))
    return max(0, min(amounts))


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """Yields the folders of our cgroup and its ancestors. Within a container, only some of them exist."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 names none
                group = PurePath(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (group, *group.parents))


def _number(file: Path) -> int:
    return int(file.read_text())
