"""Where a restart stands. The offer that it resumes from says so, or else the weights that it begins with."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..records.history import History
from ..records.training import Write
from . import state
from .checkpoint import Checkpoint, Positions
from .scripts import weights


class ResumePosition(NamedTuple):
    places: list[Positions]  # from which its data may go on, the likeliest first; none if it loaded no checkpoint
    written_at: int  # when the files that it read were written
    loaded: tuple[Write, ...] = ()  # those files
    has_known_weights: bool = True  # if not, it was placed by that time
    is_sure: bool = True


def place(checkpoint: Checkpoint, restarted: History, goes_on_from: Callable[[Positions], bool]) -> ResumePosition:
    if checkpoint.life.history.is_script:
        return _by_weights(checkpoint, restarted, goes_on_from)
    return ResumePosition(_by_offer(checkpoint, restarted), checkpoint.positions[0])


def _by_offer(checkpoint: Checkpoint, restarted: History) -> list[Positions]:
    """The folder holds this one checkpoint, so the job stands at the cut. From a torn one it may load nothing."""
    cut = checkpoint.positions
    if not checkpoint.tear:
        return [cut]
    expected, got = (history.streams[0].facts for history in (checkpoint.life.history, restarted))
    read = [path for stream in restarted.streams for path in stream.facts.files_read]
    has_read = any(each.endswith(path[path.index("/") :]) for path in checkpoint.tear.whole_files for each in read)
    if expected.in_standard_loop:  # which knows its place anyway
        return [cut] if has_read or restarted.fault else []
    has_loaded = state.has_the_weights(expected.state, cut[0], got.state)
    is_also_fresh = has_loaded and state.has_the_weights(expected.state, 0, got.state)
    if has_loaded is None or is_also_fresh:  # the weights do not tell
        has_loaded = has_read
    return [cut] if has_loaded else [(0,) * len(cut), cut]


def _by_weights(
    checkpoint: Checkpoint, restarted: History, goes_on_from: Callable[[Positions], bool]
) -> ResumePosition:
    life, stream, ranks = checkpoint.life, restarted.streams[0], len(checkpoint.positions)
    moments, got = life.moments[: checkpoint.positions[0] + 1], stream.facts.script.moments
    ties = weights.matches(moments, got[0].weights) if got else []
    if checkpoint.tear:  # its files may be of several saves, or of none
        saved = {0, *life.files.changes(len(moments))}
        fitting = {at for step in weights.candidates(moments, ties, []) for at in step} | (set(ties) & saved)
        positions = [] if stream.facts.script.unmatched else sorted(fitting or saved, reverse=True)
        return ResumePosition([(at,) * ranks for at in positions], checkpoint.positions[0])

    read = [write for path, write in checkpoint.files.items() if path in stream.facts.files_read]
    loaded = [write for write in read if write.binary] or read  # beside weights, a record of metrics says nothing
    # Native code reads unheard, and then it may be the newest.
    written = sorted({write.position for write in loaded} or {checkpoint.newest} - {0})
    if not got:
        steps = []
    elif not ties:
        is_fresh = len(stream) == len(life.expected.streams[0]) and not loaded
        steps = [] if is_fresh else [[at] for at in written if weights.is_near(moments, at, got[0].weights)]
    elif 0 in ties and not loaded and goes_on_from((0,) * ranks):
        steps = []
    else:
        in_time = [at for at in ties if at <= max(written, default=0)]
        steps = weights.candidates(moments, in_time or ties, written if life.saves_in_step else ())
        # In the background, a save from before the first batch can show late.
        may_be_at_the_start = loaded and not life.saves_in_step and len(steps) > 1
        steps = [step for step in steps if any(step) or may_be_at_the_start]
    return ResumePosition(
        [(at,) * ranks for step in reversed(steps) for at in step],
        max(written, default=checkpoint.positions[0]),
        tuple(loaded),
        has_known_weights=bool(ties),
        is_sure=not steps or (len(steps) == 1 and (bool(ties) or life.saves_in_step)),
    )
