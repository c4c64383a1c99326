"""Works out the position in the uninterrupted run (the reference) from which a restart resumed.

A job that we ask to save resumes at that offer, the point at which it saved. A script saves when it likes, so its
position is found from the weights that it starts with. `judge.py` calls `place`, and compares the data from there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..records.history import History
from ..records.training import Write
from . import state
from .checkpoint import Checkpoint, Positions
from .scripts import weights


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
    has_loaded = state.has_the_weights(expected.state, saved_at[0], got.state)
    is_also_fresh = has_loaded and state.has_the_weights(expected.state, 0, got.state)
    if has_loaded is None or is_also_fresh:  # The weights do not tell.
        has_loaded = has_read
    return [saved_at] if has_loaded else [(0,) * len(saved_at), saved_at]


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
    matching = weights.matches(moments, got[0].weights) if got else []
    if checkpoint.tear:
        # The files of a torn checkpoint may come from several saves, or from none.
        saved = {0, *chain.files.changes(len(moments))}
        fitting = {position for step in weights.candidates(moments, matching, []) for position in step}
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
            steps = [[position] for position in written if weights.is_near(moments, position, got[0].weights)]
    elif 0 in matching and not loaded and goes_on_from((0,) * ranks):
        steps = []  # It started from scratch.
    else:
        in_time = [position for position in matching if position <= max(written, default=0)]
        steps = weights.candidates(moments, in_time or matching, written if chain.saves_in_step else ())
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
