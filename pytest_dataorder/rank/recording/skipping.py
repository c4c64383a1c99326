"""Counts the batches that the training loader returns before a run's first trained batch.

A restart that skips forward by reading, as with `islice(loader, step, None)`, has more of them than a fresh run. The
`Recorder` stores the count in `Facts`, and `checks/runs/rereading.py` compares the two runs.
"""

from __future__ import annotations

from typing import Any

from ...patching.torch_internals import LoaderPass, after_each_batch
from .indices import Provenance


class SkipCounter:
    """Follows all DataLoaders until the first trained batch, and does nothing from then on."""

    def __init__(self) -> None:
        self._passes: list[LoaderPass] | None = []  # the one that returned a batch most recently comes last
        after_each_batch(self._note)

    def finish(self, source: Provenance | None) -> int | None:
        """Returns the count, or None if no DataLoader has returned a batch.

        `source` says where the first trained batch came from. If that is unknown, the training loader is taken to be
        the one that was read last, and the count includes the batches that the job has fetched ahead.
        """
        passes, self._passes = self._passes, None
        if not passes:
            return None
        training = source.loader_pass if source else passes[-1]
        # A job may skip whole epochs too, each with an iterator or a loader of its own.
        earlier = {other for other in passes if other.dataset is training.dataset and other is not training}
        in_this_pass = source.number if source else training.handed_over - 1
        return in_this_pass + sum(other.handed_over for other in earlier)

    def _note(self, loader_pass: LoaderPass, indices: Any, batch: Any) -> None:
        if self._passes is not None and self._passes[-1:] != [loader_pass]:
            self._passes.append(loader_pass)
