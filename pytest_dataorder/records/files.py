"""Tells a script's checkpoints from its logs by how their files change, without knowing any file format.

Rank 0 records each change to a file as a `Write`. The checks use `Files` to find the positions at which a
script saved, and so where to interrupt it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from .sandbox import LAYERS
from .training import Write

# A long script is ended early only after this many checkpoints. That is enough for it to delete an old one, and for
# a second restart.
CHECKPOINTS_OF_A_LONG_SCRIPT = 6

_NO_CHECKPOINT = re.compile(r"\.(png|jpe?g|gif|pdf|wav|mp4|pyc)$|tfevents")


@dataclass(frozen=True)
class Files:
    """The changes that one run made to its files. A position counts the batches before a change."""

    writes: Sequence[Write]

    @cached_property
    def logs(self) -> set[str]:
        """The paths of the files that only ever grow at their end."""
        grew = {write.path for write in self.writes if write.appended}
        seen, rewritten = set(), set()
        for write in self.writes:
            if write.path in seen and not write.appended:
                rewritten.add(write.path)
            seen.add(write.path)
        return grew - rewritten

    @cached_property
    def _possible_checkpoint_writes(self) -> list[Write]:
        return [write for write in self.writes if write.path not in self.logs and may_be_a_checkpoint(write.path)]

    def changes(self, end: int) -> list[int]:
        """Returns the positions between the first batch and `end` at which a possible checkpoint file was written."""
        writes = self._possible_checkpoint_writes
        return sorted({write.position for write in writes if write.size is not None and 0 < write.position < end})

    @cached_property
    def saves_elsewhere(self) -> bool:
        """True if no likely checkpoint was written to {dir} after the first batch, as when the command has no {dir}."""
        return not any(write.binary and is_in_the_output(write.path) for write in self.during_training)

    @cached_property
    def during_training(self) -> list[Write]:
        """The writes of possible checkpoint files after the first batch."""
        return [write for write in self._possible_checkpoint_writes if write.position]

    def likely_checkpoints(self, among: Iterable[Write] | None = None) -> list[Write]:
        """Returns the writes of binary files after the first batch. Those outside {dir} count only if it has none."""
        writes = self.during_training if among is None else among
        return [write for write in writes if write.binary and (self.saves_elsewhere or is_in_the_output(write.path))]

    def saves(self) -> list[int]:
        """Returns the positions after the first batch at which a likely checkpoint was written."""
        return sorted({write.position for write in self.likely_checkpoints()})

    def at(self, position: int) -> dict[str, Write]:
        """Returns the last write of each possible checkpoint file that exists at `position`.

        Files that were last written before the first batch are left out.
        """
        last = {write.path: write for write in self._possible_checkpoint_writes if write.position <= position}
        return {path: write for path, write in last.items() if write.size is not None and write.position}

    @cached_property
    def _series(self) -> set[tuple[str, str]]:
        """Each folder and kind of name under which new files or folders keep appearing, as `step-#` does in `runs`."""
        first_positions: dict[str, int] = {}
        for write in self.writes:
            for path in _with_its_folders(write.path):
                first_positions.setdefault(path, write.position)
        positions = defaultdict(set)
        for path, position in first_positions.items():
            positions[_folder_and_kind(path)].add(position)
        return {series for series in positions if len(positions[series]) > 1}

    def numbered_checkpoint(self, path: str) -> str | None:
        """Returns the outermost file or folder on this path whose number changes from save to save, if there is one.

        That is `exp1/step-5` for `exp1/step-5/rank0.pt`, although two more of its names have a number.
        """
        return next((part for part in _with_its_folders(path) if _folder_and_kind(part) in self._series), None)

    def bytes_to_copy(self, positions: Iterable[int]) -> int:
        """Returns the size of copies of the files at these positions. Copies share the files that did not change."""
        versions = {write for position in positions for write in self.at(position).values()}
        return sum(write.size or 0 for write in versions)


def _with_its_folders(path: str) -> list[str]:
    """Returns "a", "a/b" and "a/b/c" for "a/b/c"."""
    return list(accumulate(path.split("/"), lambda folder, name: f"{folder}/{name}"))


def _folder_and_kind(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, kind_of(name)


def is_in_the_output(path: str) -> bool:
    """Whether a path in a run's home lies in {dir}, and not in one of the sandbox's layers."""
    return path.startswith("output/")


def real_path(path: str) -> str:
    """Returns the absolute path by which a job knows a file in one of the sandbox's layers."""
    return "/" + path.partition("/")[2]


def kinds(paths: Iterable[str]) -> set[str]:
    """Masks the numbers in paths, so that `step-5/model.pt` and `step-10/model.pt` are one kind of file."""
    return set(map(kind_of, paths))


def kind_of(path: str) -> str:
    return re.sub(r"\d+", "#", path)


def may_be_a_checkpoint(path: str) -> bool:
    """False for pictures, sounds and the like, going by the file's name."""
    return not _NO_CHECKPOINT.search(path)


def shown_path(path: str) -> str:
    """Returns a path as the job knows it: absolute if it was redirected, and otherwise within the job's own folder."""
    top_folder, _, rest = path.partition("/")
    return real_path(path) if top_folder in LAYERS else rest


def shown(paths: Iterable[str]) -> list[str]:
    return sorted(map(shown_path, paths))
