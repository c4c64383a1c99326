"""Keeps a script's `StepRecord`s small, since a long run has one for each batch.

Every record has a digest of the weights. Their values are needed only at a step that a checkpoint may hold, in case
it was saved in 16 bits or is loaded in part. So the other records lose theirs, once no save can hold them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ....records.training import StepRecord, Weights, Write

SAVE_SHOWS_WITHIN = 10  # batches. A copy of the folder may hold an older step, as after a save in the background
_FIRST_STEPS = 500  # these keep their values in any case, for a checkpoint that holds a much older step
_NO_VALUES: Weights = {}


class StepLog:
    """Appends to `records`. `writes` grows as the script's files change, and `copies` are the planned checkpoints."""

    def __init__(self, records: list[StepRecord], writes: Sequence[Write], copies: Collection[int]) -> None:
        self._records = records
        self._writes = writes
        self._writes_seen = 0
        self._saved_at = set(copies)
        self._last_by_line: dict[str, StepRecord] = {}

    def append(self, record: StepRecord) -> None:
        """Shares the parts that most steps have in common, which are then also pickled just once."""
        last = self._last_by_line.get(record.line)
        if last and (last.modules, last.lineage) == (record.modules, record.lineage):
            record = record._replace(line=last.line, modules=last.modules, lineage=last.lineage)
        self._last_by_line[record.line] = record
        self._records.append(record)

    def forget_old_values(self, *, saves_in_step: bool) -> None:
        """Call this once for each batch. Even a save in the loop may come before the batch's optimizer step."""
        self._saved_at.update(write.position for write in self._writes[self._writes_seen :] if write.binary)
        self._writes_seen = len(self._writes)
        position = len(self._records) - 1 - SAVE_SHOWS_WITHIN
        delay = 1 if saves_in_step else SAVE_SHOWS_WITHIN
        if position >= _FIRST_STEPS and self._saved_at.isdisjoint(range(position, position + delay + 1)):
            self._records[position] = self._records[position]._replace(weights=_NO_VALUES)
