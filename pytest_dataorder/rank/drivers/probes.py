"""Reaches inside a loader's wrappers, to deliver `set_epoch` or to save and restore the RNGs there.

Only experiments do this, such as those that look for the cause of a failure. An ordinary run never does.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from ...patching.draws import KINDS
from ...patching.torch_internals import LoaderIterator, before_each_iterator
from ...records.history import Facts, ProbedPart
from ..recording.recorder import Recorder

_MOST_PARTS = 500  # the search inside a loader stops once it has seen this many objects


class EpochDelivery:
    """Calls `set_epoch` on every part of a loader as each iterator starts.

    It also records which epoch the job itself had given each part, which shows where the job's own call stops.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._loop_epoch: int | None = None  # the standard loop knows its epoch; another loop's is inferred
        self._told: dict[int, tuple[object, object]] = {}  # by id: the part, which keeps the id taken, and its epoch
        self._unaware: dict[int, tuple[int, int, int]] = {}  # by id: epoch it lacked, index in `probed`, position
        self._delivering = False
        before_each_iterator(self._deliver)
        sys.setprofile(self._overhear)

    def enter(self, loader: Any, epoch: int) -> None:
        """Delivers the epoch that the standard loop is about to start."""
        self._loop_epoch = epoch
        self._deliver(loader)

    def _overhear(self, frame: FrameType, event: str, argument: object) -> None:
        """The profile hook, which records the job's own `set_epoch` calls. It runs on every function call."""
        code = frame.f_code
        if event == "call" and code.co_name == "set_epoch" and code.co_argcount > 1 and not self._delivering:
            part, epoch = (frame.f_locals[name] for name in code.co_varnames[:2])
            self._told[id(part)] = part, epoch
            missing_epoch, index, position = self._unaware.pop(id(part), (None, 0, 0))
            if missing_epoch == epoch and position == self._recorder.position:
                probed = self._recorder.facts.probed
                probed[index] = probed[index]._replace(told_late=True)

    def _deliver(self, loader: Any) -> None:
        """Sets the current epoch on each part that has `set_epoch`, and records whether it already knew it."""
        recorder, epoch = self._recorder, self._loop_epoch
        if epoch is None:
            position = recorder.earlier + recorder.position
            epoch = [label for start, label in recorder.plan.probe.epoch_starts if start <= position][-1]
        self._delivering = True
        for path, part, wrappers in _parts(loader):
            if part is not loader and callable(getattr(type(part), "set_epoch", None)):
                part.set_epoch(epoch)
                told = self._told.get(id(part), (part, None))[1]
                probed = ProbedPart(path, wrappers, told == epoch, None if told is None else str(told))
                if probed not in recorder.facts.probed:
                    recorder.facts.probed.append(probed)
                if told != epoch and self._loop_epoch is None:
                    self._unaware[id(part)] = epoch, recorder.facts.probed.index(probed), recorder.position
        self._delivering = False


def own_generator_states(loader: Any) -> dict[str, Any]:
    """Returns the state of each RNG inside a loader, by its attribute path."""
    return {path: KINDS[type(part)].get_state(part) for path, part, _ in _parts(loader) if type(part) in KINDS}


def restore_own_generators(loader: Any, states: dict[str, Any], facts: Facts) -> None:
    """Restores the states from `own_generator_states`, and records in `facts` which RNGs it reached."""
    for path, part, _ in _parts(loader):
        if path in states:
            KINDS[type(part)].set_state(part, states[path])
            facts.probed.append(ProbedPart(path))


def _parts(loader: Any) -> Iterator[tuple[str, Any, tuple[str, ...]]]:
    """Yields (attribute path, object, wrappers) for each object inside a loader, breadth first.

    The wrappers are the names of the classes on the way to the object that lack `set_epoch`.
    """
    queue: deque[tuple[str, Any, tuple[str, ...]]] = deque([("loader", loader, ())])
    seen = {id(loader)}
    while queue and len(seen) < _MOST_PARTS:
        path, part, wrappers = queue.popleft()
        yield path, part, wrappers
        if isinstance(part, list | tuple):
            inside = [(f"{path}[{index}]", item) for index, item in enumerate(part[:16])]
        else:
            # accelerate forwards attributes to its base_dataloader, so users never spell that step out.
            inside = [
                (path if name == "base_dataloader" else f"{path}.{name}", item)
                for name, item in getattr(part, "__dict__", {}).items()
                if not isinstance(item, LoaderIterator)
            ]
            if path != "loader" and not hasattr(part, "set_epoch"):
                wrappers = (*wrappers, type(part).__name__)
        for inner_path, item in inside:
            if id(item) not in seen and _can_hold_state(item):
                seen.add(id(item))
                queue.append((inner_path, item, wrappers))


def _can_hold_state(item: Any) -> bool:
    if type(item) in KINDS or isinstance(item, list | tuple):
        return True
    ours = type(item).__module__.startswith("pytest_dataorder.")
    return hasattr(item, "__dict__") and not (ours or type(item).__module__ == "builtins" or torch.is_tensor(item))
