"""What is no object, such as a list of shadow weights or the best score so far, shows in what a restart saves later."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..records.history import History
from ..records.state import SavedFile, Sketch
from ..records.words import listed
from .differences import Difference, relative_error


class Finding(NamedTuple):
    difference: Difference
    is_weights: bool  # other tensors may be a log


class Slack(NamedTuple):
    """The relative error that rounding explains."""

    general: float
    by_size: Mapping[int, float]  # the size is all that ties a saved tensor to a parameter

    def of(self, tensor: Sketch) -> float:
        return max(self.general, self.by_size.get(tensor.size, 0))


def compare(reference: History, start: int, restarted: History, ignore: Sequence[str], slack: Slack) -> list[Finding]:
    """For a restart that trained as the reference did, but for rounding."""
    expected, read = _saves(reference), {path for stream in restarted.streams for path in stream.facts.files_read}
    is_timely = all(each.streams[0].facts.script.saves_in_step for each in (reference, restarted))
    found = []
    for got in _saves(restarted):
        at, alike = start + got.position, [each for each in expected if each.tensors.keys() == got.tensors.keys()]
        if is_timely or not reference.is_script:
            twins = [each for each in alike if each.position == at]
        else:  # in the background, only a number in its name tells the step
            twins = [each for each in alike if each.path == got.path and re.search(r"\d", got.path)]
        left_alone = [each for each in alike if each.path == got.path and 0 < each.position <= start < at]
        keys = min((list(_differing(each, got, ignore, slack)) for each in twins), key=len, default=[])
        if keys:
            keys = [key for key in keys if got.tensors[key].is_like_a_parameter] or keys
            where = f" in {listed((f'`{key}`' for key in keys), 2)}" * all(keys)
            text = f"the model trains alike, but {_shown(got)} has other values{where}"
            found.append(Finding(Difference("saved", at, text), _are_weights(got, keys)))
        elif left_alone and not twins and got.path not in read:
            kept = left_alone[0]
            if _are_weights(got, list(_differing(kept, got, ignore, slack))):
                text = f"{_shown(got)} is overwritten, which the reference left alone since batch {kept.position:,}"
                found.append(Finding(Difference("saved", at, text), is_weights=True))
    return found


def has_the_name(history: History, name: str) -> bool:
    """Whether `ignore` can mean a saved file by it, or a key in one."""
    return any(_is_named(file, key, name) for file in _saves(history) for key in file.tensors)


def _is_named(file: SavedFile, key: str, name: str) -> bool:
    return name in (_shown(file), _shown(file).rpartition("/")[2], key) or key.startswith((f"{name}.", f"{name}["))


def _differing(old: SavedFile, new: SavedFile, ignore: Collection[str], slack: Slack) -> Iterator[str]:
    for key, tensor in new.tensors.items():
        before, now = old.tensors[key].sketch, tensor.sketch
        differs = relative_error([(before, now)]) > slack.of(now) if slack.general else before.digest != now.digest
        if differs and old.tensors[key].shape == tensor.shape and not any(_is_named(new, key, n) for n in ignore):
            yield key


def _are_weights(file: SavedFile, keys: Sequence[str]) -> bool:
    """One row of numbers may have the length of a bias by chance."""
    shapes = [file.tensors[key].shape for key in keys if file.tensors[key].is_like_a_parameter]
    return sum(map(len, shapes)) > 1


def _saves(history: History) -> list[SavedFile]:
    return [file for stream in history.streams for file in stream.facts.state.saves]


def _shown(file: SavedFile) -> str:
    return file.path.partition("/")[2]
