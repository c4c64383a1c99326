"""Compares the files that a restart saves with those that the uninterrupted run (the reference) saved.

This finds lost state in plain variables, such as a list of EMA tensors or the best score so far. No object with that
state can be watched, but the next checkpoint differs. It is asked only once the training itself has matched.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...records.files import Files
from ...records.history import History
from ...records.state import SavedFile, Sketch
from ...records.words import listed
from ..thresholds import BATCHES_OF_NOISE, NEAR_THE_WEIGHTS, NOISE_FACTOR, ROUNDING
from .pairing import Difference, distance, norm
from .training import Errors


class Finding(NamedTuple):
    """A saved file that differs from the reference's."""

    difference: Difference
    is_weights: bool  # only then does the check fail, since other tensors may be a log


def compare(reference: History, start: int, restarted: History, ignore: Sequence[str], errors: Errors) -> list[Finding]:
    """Returns the saved files that differ. `errors` says how far noise has moved the restart's own training."""
    expected = _saves(reference)
    files_read = {path for stream in restarted.streams for path in stream.facts.files_read}
    saves_in_step = all(run.streams[0].facts.script.saves_in_step for run in (reference, restarted))
    files = Files(reference.streams[0].facts.script.writes)
    findings = []
    for got in _saves(restarted):
        if not errors.is_exact and not _is_noise_known(errors, got.position):
            continue
        position = start + got.position
        same_keys = [file for file in expected if file.tensors.keys() == got.tensors.keys()]
        same_path = [file for file in same_keys if file.path == got.path]
        if saves_in_step or not reference.is_script:
            # A name may hold the time of day, so any file with these keys will do if none has this name.
            counterparts = [file for file in same_path or same_keys if file.position == position]
        else:
            # For a file written in the background, only a number in its path tells the step.
            counterparts = same_path if files.numbered_checkpoint(got.path) else []
        saved_earlier = [file for file in same_path if 0 < file.position <= start < position]
        keys = min((_differing(file, got, ignore, errors) for file in counterparts), key=len, default=[])
        if keys:
            findings.append(_other_values(got, keys))
        elif saved_earlier and not counterparts and got.path not in files_read:
            kept = saved_earlier[0]
            if _are_weights(got, _differing(kept, got, ignore, errors)):
                text = f"{got.shown} is overwritten, but the uninterrupted run keeps it from batch {kept.position:,}"
                findings.append(Finding(Difference("saved", text, batch=got.position - 1), is_weights=True))
    return findings


def unreadable(runs: Sequence[History], ignore: Collection[str]) -> dict[str, str]:
    """Returns, by name, the error of each saved file that we cannot read.

    A restart that we stopped early does not count, since it may have been in the middle of a save.
    """
    streams = [stream for run in runs for stream in run.streams if not stream.facts.script.was_stopped_early]
    files = [file for stream in streams for file in stream.facts.state.saves if file.error]
    errors = {file.shown: file.error for file in files if not any(file.is_named("", name) for name in ignore)}
    return dict(sorted(errors.items()))


def _is_noise_known(errors: Errors, position: int) -> bool:
    """Whether an update was compared shortly before this position, or after it."""
    return errors.largest_update_norm > 0 and position <= errors.batches[-1].batch + BATCHES_OF_NOISE


def _other_values(file: SavedFile, keys: list[str]) -> Finding:
    """Describes a file whose tensors differ under `keys`. If some look like parameters, only those are named."""
    keys = [key for key in keys if file.tensors[key].is_like_a_parameter] or keys
    where = ""
    if all(keys):
        where = f" in {listed((f'`{key}`' for key in keys), 2)}"
    text = f"the model trains the same, but {file.shown} has other values{where}"
    return Finding(Difference("saved", text, batch=file.position - 1), _are_weights(file, keys))


def _differing(old: SavedFile, new: SavedFile, ignore: Collection[str], errors: Errors) -> list[str]:
    """Returns the keys of the tensors that have the same shape but other values, beyond what noise explains."""
    pairs = {}
    for key, tensor in new.tensors.items():
        if old.tensors[key].shape == tensor.shape and not any(new.is_named(key, name) for name in ignore):
            pairs[key] = old.tensors[key].sketch, tensor.sketch
    if errors.is_exact:
        return [key for key, (before, now) in pairs.items() if before.digest != now.digest]

    # Tensors that resemble no weights, such as an optimizer's moments, are as noisy as the gradients.
    unlike = {key: before for key, (before, _) in pairs.items() if not _resembles_weights(before, errors)}
    noise_of_the_unlike = max(ROUNDING, NOISE_FACTOR * errors.largest_gradient_error) * math.hypot(
        *map(norm, unlike.values())
    )
    keys = []
    for key, (before, now) in pairs.items():
        allowed = NOISE_FACTOR * errors.drift(before.size) + 2 * before.epsilon * norm(before)
        if key in unlike:
            allowed += noise_of_the_unlike
        if distance(before, now) > allowed:
            keys.append(key)
    return keys


def _resembles_weights(saved: Sketch, errors: Errors) -> bool:
    of_that_size = (
        parameter.weights for parameter, _ in errors.drifts.values() if parameter.weights.size == saved.size
    )
    return any(distance(weights, saved) <= NEAR_THE_WEIGHTS * norm(saved) for weights in of_that_size)


def _are_weights(file: SavedFile, keys: Sequence[str]) -> bool:
    """True if the tensors under `keys` look like model weights.

    A single vector is not enough, since it may have the length of a bias by chance.
    """
    shapes = [file.tensors[key].shape for key in keys if file.tensors[key].is_like_a_parameter]
    return sum(map(len, shapes)) > 1


def _saves(history: History) -> list[SavedFile]:
    return [file for stream in history.streams for file in stream.facts.state.saves if not file.error]
