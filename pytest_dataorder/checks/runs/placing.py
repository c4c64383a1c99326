"""Works out the position in the uninterrupted run (the reference) from which a restart resumed.

A job that we ask to save resumes at that offer, the point at which it saved. A script saves when it likes, so its
position is found from the weights that it starts with. `verdict.py` calls `place`, and compares the data from there.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...records.history import History
from ...records.state import Snapshot, TrainingState
from ...records.training import StepRecord, Weights, Write
from ..thresholds import FITTING_VALUES, NEAR_BY_PATH, NEAR_BY_SIZE
from .checkpoint import Checkpoint, Positions


class ResumePosition(NamedTuple):
    """Where a restart may have resumed, and how certain that is."""

    places: list[Positions]  # the candidates, the likeliest first; empty if it loaded no checkpoint
    written_at: int  # the position at which the files that it read were written
    loaded: tuple[Write, ...] = ()  # the files that it read
    has_known_weights: bool = True  # its weights match a step of the reference; if not, the files' times placed it
    is_sure: bool = True  # False if neither the weights nor the files settle the step


def place(checkpoint: Checkpoint, restarted: History, goes_on_from: Callable[[Positions], bool]) -> ResumePosition:
    """Finds where a restart resumed. `goes_on_from` tells whether its data continues from the given positions."""
    if checkpoint.run_chain.history.is_script:
        return _by_weights(checkpoint, restarted, goes_on_from)
    return ResumePosition(_by_offer(checkpoint, restarted), checkpoint.positions[0])


def _by_offer(checkpoint: Checkpoint, restarted: History) -> list[Positions]:
    """Returns the candidates for a job that saved when we asked it to.

    Its folder holds only that checkpoint, so it resumes there. If the checkpoint is torn, it may load nothing.
    """
    saved_at = checkpoint.positions
    if not checkpoint.tear:
        return [saved_at]
    expected = checkpoint.run_chain.history.streams[0].facts
    got = restarted.streams[0].facts
    has_read = _has_read_any(restarted, checkpoint.tear.whole_files)
    if expected.in_standard_loop:  # Our own loop knows its position, whatever was loaded.
        return [saved_at] if has_read or restarted.fault else []
    has_loaded = _has_the_weights(expected.state, saved_at[0], got.state)
    is_also_fresh = has_loaded and _has_the_weights(expected.state, 0, got.state)
    if has_loaded is None or is_also_fresh:  # The weights do not tell.
        has_loaded = has_read
    return [saved_at] if has_loaded else [(0,) * len(saved_at), saved_at]


def _has_the_weights(reference: TrainingState, start: int, resumed: TrainingState) -> bool | None:
    """Whether a run began with the weights that the reference had after `start` batches. None if that is not known."""
    first = resumed.first
    expected = first and reference.snapshots.get(start + first.position)
    if not (first and first.parameters and expected):
        return None
    return _digests_of_weights(expected) == _digests_of_weights(first)


def _digests_of_weights(snapshot: Snapshot) -> list[int]:
    return sorted(parameter.weights.digest for parameter in snapshot.parameters)


def _has_read_any(restarted: History, paths: set[str]) -> bool:
    """True if some rank read one of these files. The first folder of each path is ignored."""
    files_read = [path for stream in restarted.streams for path in stream.facts.files_read]
    return any(file_read.endswith(path[path.index("/") :]) for path in paths for file_read in files_read)


def _by_weights(
    checkpoint: Checkpoint, restarted: History, goes_on_from: Callable[[Positions], bool]
) -> ResumePosition:
    """Places a script at the steps of the reference that have its first weights. The files' times break ties."""
    chain = checkpoint.run_chain
    stream = restarted.streams[0]
    ranks = len(checkpoint.positions)
    moments = chain.moments[: checkpoint.positions[0] + 1]
    got = stream.facts.script.moments
    matching = _matching_positions(moments, got[0]) if got else []
    if checkpoint.tear:
        # The files of a torn checkpoint may come from several saves, or from none.
        saved = {0, *chain.files.changes(len(moments))}
        fitting = {position for step in _resume_candidates(moments, matching, []) for position in step}
        fitting |= set(matching) & saved
        positions = [] if stream.facts.script.unmatched else sorted(fitting or saved, reverse=True)
        return ResumePosition([(position,) * ranks for position in positions], checkpoint.positions[0])

    read = [write for path, write in checkpoint.files.items() if path in stream.facts.files_read]
    loaded = [write for write in read if write.binary] or read  # Beside weights, a file of metrics says nothing.
    # We do not see reads by native code. So if none was seen, the restart may have read the newest file.
    written = sorted({write.position for write in loaded} or ({checkpoint.newest} - {0}))

    # `steps` has, for each optimizer step that the restart may follow, the positions from which its data may go on.
    steps: list[list[int]]
    if not got:
        steps = []
    elif not matching:
        is_fresh = len(stream) == len(chain.expected.streams[0]) and not loaded
        if is_fresh:
            steps = []
        else:
            steps = [[position] for position in written if _is_near(moments, position, got[0].weights)]
    elif 0 in matching and not loaded and goes_on_from((0,) * ranks):
        steps = []  # It started from scratch.
    else:
        in_time = [position for position in matching if position <= max(written, default=0)]
        steps = _resume_candidates(moments, in_time or matching, written if chain.saves_in_step else ())
        # A background save from before the first batch can show up late. Otherwise position 0 is no checkpoint.
        may_be_at_the_start = loaded and not chain.saves_in_step and len(steps) > 1
        steps = [step for step in steps if any(step) or may_be_at_the_start]
    return ResumePosition(
        [(position,) * ranks for step in reversed(steps) for position in step],
        max(written, default=checkpoint.positions[0]),
        tuple(loaded),
        has_known_weights=bool(matching),
        is_sure=not steps or (len(steps) == 1 and (bool(matching) or chain.saves_in_step)),
    )


# Looking for a script's weights in the reference. `moments` has the reference's record for each batch. For each
# parameter, `weights` holds its sum and then a few of its values.


def _matching_positions(moments: Sequence[StepRecord], first: StepRecord) -> list[int]:
    """Returns the positions whose weights fit those of a restart's first step best, or none if even those fit badly.

    Values that have left their initial state count first, so a part of the model that was not restored does no harm.
    """
    start = moments[0].weights
    values = [(name, index, value) for name, row in first.weights.items() for index, value in enumerate(row)]
    moved = []
    for name, index, value in values:
        if index and name in start and not _fits(start, name, index, value):  # index 0 is the sum
            moved.append((name, index, value))

    def score_of(step: StepRecord) -> tuple[int, int]:
        return _count_fits(step.weights, moved), _count_fits(step.weights, values)

    # A step without values fits as well as one that has the same digest.
    scores_with_values = {position: score_of(step) for position, step in enumerate(moments) if step.weights}
    by_digest = {moments[position].weights_digest: score for position, score in scores_with_values.items()}
    by_digest[first.weights_digest] = score_of(first)
    scores = []
    for position, step in enumerate(moments):
        scores.append(scores_with_values.get(position) or by_digest.get(step.weights_digest, (0, 0)))
    best = max(scores)
    fitting_moved, fitting_values = best
    if not fitting_values or fitting_moved < FITTING_VALUES * len(moved):
        return []
    return [position for position, score in enumerate(scores) if score == best]


def _is_near(moments: Sequence[StepRecord], position: int, weights: Weights) -> bool:
    """True if the weights are close to those at `position`.

    An average over the steps so far is close enough, and a new random initialisation is not.
    """
    start: list[float] = []
    then: list[float] = []
    now: list[float] = []
    for name, row in weights.items():
        start_row = moments[0].weights.get(name, ())
        then_row = moments[position].weights.get(name, ())
        if len(start_row) == len(then_row) == len(row):
            start.extend(start_row[1:])  # index 0 is the sum
            then.extend(then_row[1:])
            now.extend(row[1:])
    return math.dist(now, then) <= NEAR_BY_PATH * math.dist(start, then) + NEAR_BY_SIZE * math.hypot(*then)


def _resume_candidates(moments: Sequence[StepRecord], ties: list[int], written: Collection[int]) -> list[list[int]]:
    """For each optimizer step that the restart may have resumed after, returns where its data may go on.

    `ties` are the positions whose weights fit. `written` is when the checkpoint was written, if that is known.
    While gradients accumulate the weights do not change, so the job may take those batches again, or go on from
    where it saved.
    """
    counts_steps = moments[-1].optimizer_steps > 0
    ties_by_step: dict[int, list[int]] = {}
    for position in ties:
        step = moments[position].optimizer_steps if counts_steps else position
        ties_by_step.setdefault(step, []).append(position)
    choices = []
    for positions in ties_by_step.values():
        choices.append([at for at in reversed(positions) if at in written or at == positions[0]])
    return [positions for positions in choices if positions[0] in written] or choices


def _count_fits(weights: Weights, values: list[tuple[str, int, float]]) -> int:
    return sum(_fits(weights, name, index, value) for name, index, value in values)


def _fits(weights: Weights, name: str, at: int, value: float) -> bool:
    """True if `value` is the recorded one, exactly or after rounding. NaN fits NaN."""
    row = weights.get(name, ())
    return at < len(row) and (row[at] == value or value in _rounded(row[at]) or (value != value and row[at] != row[at]))


@lru_cache(1 << 16)
def _rounded(value: float) -> tuple[float, ...]:
    """Returns the value rounded to float32, bfloat16 and float16, in which weights may be saved."""
    if not abs(value) < 65504:  # the largest float16; NaN ends here too
        return ()
    float32 = struct.pack("f", value)
    (bits,) = struct.unpack("I", float32)
    # A bfloat16 is the upper half of a float32, rounded to the nearest with ties to even.
    bfloat16 = struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
    float16 = struct.pack("e", value)
    return *struct.unpack("ff", float32 + bfloat16), *struct.unpack("e", float16)
