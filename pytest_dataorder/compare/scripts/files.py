"""Tells a script's checkpoints from its logs by how their files change, without knowing any format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...records.training import Write

_NO_CHECKPOINT = re.compile(r"\.(png|jpe?g|gif|pdf|wav|mp4|pyc)$|tfevents")


@dataclass(frozen=True)
class Files:
    writes: Sequence[Write]

    @cached_property
    def logs(self) -> set[str]:
        """They only ever grow at their end."""
        grew = {write.path for write in self.writes if write.appended}
        seen, rewritten = set(), set()
        for write in self.writes:
            if write.path in seen and not write.appended:
                rewritten.add(write.path)
            seen.add(write.path)
        return grew - rewritten

    @cached_property
    def _kept(self) -> list[Write]:
        return [write for write in self.writes if write.path not in self.logs and not _NO_CHECKPOINT.search(write.path)]

    def changes(self, end: int) -> list[int]:
        """The positions before `end` at which something other than a log is new."""
        return sorted({write.position for write in self._kept if write.size is not None and 0 < write.position < end})

    def saves(self) -> list[int]:
        """The positions at which there is something new that looks like a checkpoint."""
        return sorted({write.position for write in self._kept if likely_checkpoints([write], "output")} - {0})

    def at(self, position: int) -> dict[str, Write]:
        """The last write of each file that is there. What came before the first batch is left out."""
        last = {write.path: write for write in self._kept if write.position <= position}
        return {path: write for path, write in last.items() if write.size is not None and write.position}

    def bytes_to_copy(self, positions: Iterable[int]) -> int:
        return sum(write.size or 0 for write in {write for at in positions for write in self.at(at).values()})


def likely_checkpoints(writes: Iterable[Write], under: str) -> list[str]:
    prefix = f"{under}/"
    return [write.path.removeprefix(prefix) for write in writes if write.binary and write.path.startswith(prefix)]


def kinds(paths: Iterable[str]) -> set[str]:
    """`step-5/model.pt` and `step-10/model.pt` are one kind of file."""
    return {re.sub(r"\d+", "#", path) for path in paths}


def shown(paths: Iterable[str]) -> list[str]:
    """As the script knows them."""
    return sorted(path.partition("/")[2] for path in paths)
