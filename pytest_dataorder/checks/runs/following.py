"""How far the default checks follow each restart of a script.

Most bugs show in a restart's first batches. Some show an epoch late, or only at the end of the run, but they do so from
every checkpoint of a kind. So one restart of each kind is followed far, and the others for a few batches. A restart
that differs in those is run again to its end (`restart.py`).

A position counts the batches before it. None stands for the end of the run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from ..thresholds import FEW_BATCHES

Kind = Literal["mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end"]


class Following:
    """Tells `copies.py` for how many batches to follow a restart. None means to the end of the run."""

    def __init__(self, epochs: Sequence[range], workers: int) -> None:
        """`epochs` are the positions of each epoch in the uninterrupted run."""
        self._epochs = epochs
        self._few = max(FEW_BATCHES, 2 * workers)  # each worker may have a position of its own to lose

    def first_restarts(self, saved_at: Mapping[int, int], whole: int) -> dict[int, int | None]:
        """For each copy of the script's folder, by its position: the number of batches to follow its restart for.

        `saved_at` tells when the checkpoint in each copy was written. The copy `whole` is followed to the end.
        """
        lengths = {copy: self.briefly(copy) for copy in saved_at}
        lengths[whole] = None
        by_kind: dict[Kind, list[int]] = {}
        for copy in sorted(saved_at):
            by_kind.setdefault(self._kind_of(saved_at[copy]), []).append(copy)
        for kind, copies in by_kind.items():
            epoch = self._epoch_of(saved_at[copies[0]])
            earliest = [copy for copy in copies if self._epoch_of(saved_at[copy]) == epoch]
            if whole in earliest and len(self._epochs) > 1:
                continue
            # A restart at the start of an epoch has no other epoch to finish first.
            next_epoch = epoch if kind == "epoch-end" else epoch + 1
            if next_epoch < len(self._epochs):
                copy = earliest[-1]  # the cheapest
                lengths[copy] = self._up_to(copy, max(copy, self._epochs[next_epoch].stop) + self._few)
            else:
                lengths[earliest[0]] = None  # the job may have epochs that we cannot see
        return lengths

    def briefly(self, position: int) -> int | None:
        """Returns the length of a restart that is followed for only a few batches."""
        return self._up_to(position, position + self._few)

    def until_it_has_saved(self, position: int, batches_before_the_save: int) -> int | None:
        """Returns the length of a restart that has to get past its own next save."""
        return self._up_to(position, position + max(batches_before_the_save + 1, self._few))

    def into_the_next_epoch(self, position: int) -> int | None:
        """Returns the length of a restart that finishes its epoch and a few batches of the next."""
        return self._up_to(position, self._epochs[self._epoch_of(position)].stop + self._few)

    def _up_to(self, position: int, end: int) -> int | None:
        """Returns the number of batches from `position` to `end`, or None if the run ends soon after anyway."""
        if end + self._few >= self._epochs[-1].stop:
            return None
        return end - position

    def _epoch_of(self, position: int) -> int:
        return sum(epoch.stop <= position for epoch in self._epochs[:-1])

    def _kind_of(self, position: int) -> Kind:
        epoch = self._epoch_of(position)
        if position == self._epochs[epoch].start:
            return "epoch-end"
        if position == self._epochs[epoch].stop - 1:
            return "last-batch"
        return "mid-epoch-n" if epoch else "mid-epoch-0"
