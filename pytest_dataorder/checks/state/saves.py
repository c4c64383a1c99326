"""Compares the files that a restart saves with those that the uninterrupted run (the reference) saved.

This finds lost state in plain variables, such as a list of EMA tensors or the best score so far. No object with that
state can be watched, but the next checkpoint differs. `steps.compare` calls this once the training itself has matched.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...records.history import History
from ...records.state import SavedFile, Sketch
from ...records.words import listed
from .differences import Difference, relative_error


class Finding(NamedTuple):
    """A saved file that differs from the reference's."""

    difference: Difference
    is_weights: bool  # only then does the check fail, since other tensors may be a log


class Slack(NamedTuple):
    """The relative error in saved tensors that rounding explains. If `general` is 0, they must match bit for bit."""

    general: float
    by_size: Mapping[int, float]  # the size is all that ties a saved tensor to a parameter

    def of(self, tensor: Sketch) -> float:
        return max(self.general, self.by_size.get(tensor.size, 0))


def compare(reference: History, start: int, restarted: History, ignore: Sequence[str], slack: Slack) -> list[Finding]:
    """Returns the saved files that differ, for a restart that trained like the reference apart from rounding.

    `start` is the position in the reference from which the restart resumed.
    """
    expected = _saves(reference)
    files_read = {path for stream in restarted.streams for path in stream.facts.files_read}
    saves_in_step = all(run.streams[0].facts.script.saves_in_step for run in (reference, restarted))
    findings = []
    for got in _saves(restarted):
        position = start + got.position
        same_keys = [file for file in expected if file.tensors.keys() == got.tensors.keys()]
        if saves_in_step or not reference.is_script:
            counterparts = [file for file in same_keys if file.position == position]
        else:
            # For a file written in the background, only a number in its name tells the step.
            counterparts = [file for file in same_keys if file.path == got.path and re.search(r"\d", got.path)]
        saved_earlier = [file for file in same_keys if file.path == got.path and 0 < file.position <= start < position]
        keys = min((list(_differing(file, got, ignore, slack)) for file in counterparts), key=len, default=[])
        if keys:
            findings.append(_other_values(got, keys, position))
        elif saved_earlier and not counterparts and got.path not in files_read:
            kept = saved_earlier[0]
            if _are_weights(got, list(_differing(kept, got, ignore, slack))):
                text = f"{got.shown} is overwritten, which the reference left alone since batch {kept.position:,}"
                findings.append(Finding(Difference("saved", position, text), is_weights=True))
    return findings


def _other_values(file: SavedFile, keys: list[str], position: int) -> Finding:
    """Describes a file whose tensors differ under `keys`. If some look like parameters, only those are named."""
    keys = [key for key in keys if file.tensors[key].is_like_a_parameter] or keys
    where = ""
    if all(keys):
        where = f" in {listed((f'`{key}`' for key in keys), 2)}"
    text = f"the model trains alike, but {file.shown} has other values{where}"
    return Finding(Difference("saved", position, text), _are_weights(file, keys))


def _differing(old: SavedFile, new: SavedFile, ignore: Collection[str], slack: Slack) -> Iterator[str]:
    """Yields the keys of the tensors that have the same shape but other values, unless they are ignored."""
    for key, tensor in new.tensors.items():
        before, now = old.tensors[key].sketch, tensor.sketch
        differs = relative_error([(before, now)]) > slack.of(now) if slack.general else before.digest != now.digest
        if not differs or old.tensors[key].shape != tensor.shape:
            continue
        if not any(new.is_named(key, name) for name in ignore):
            yield key


def _are_weights(file: SavedFile, keys: Sequence[str]) -> bool:
    """True if the tensors under `keys` look like model weights.

    A single vector is not enough, since it may have the length of a bias by chance.
    """
    shapes = [file.tensors[key].shape for key in keys if file.tensors[key].is_like_a_parameter]
    return sum(map(len, shapes)) > 1


def _saves(history: History) -> list[SavedFile]:
    return [file for stream in history.streams for file in stream.facts.state.saves]
