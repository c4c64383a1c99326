"""What a diagnosis may do to a loader, and an ordinary run never does: reach inside its wrappers."""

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

_MOST_PARTS = 500


class EpochDelivery:
    """Sets the epoch all the way down as each iterator starts, and notes what each part had been told."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._loop_epoch: int | None = None  # the standard loop knows its epoch; another loop's is inferred
        self._told: dict[int, tuple[object, object]] = {}  # by id: the part, which keeps the id taken, and its epoch
        self._unaware: dict[int, tuple[int, int, int]] = {}  # by id: the epoch it lacked, its entry, and when
        self._delivering = False
        before_each_iterator(self._deliver)
        sys.setprofile(self._overhear)

    def enter(self, loader: Any, epoch: int) -> None:
        self._loop_epoch = epoch
        self._deliver(loader)

    def _overhear(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if event == "call" and code.co_name == "set_epoch" and code.co_argcount > 1 and not self._delivering:
            part, epoch = (frame.f_locals[name] for name in code.co_varnames[:2])
            self._told[id(part)] = part, epoch
            due, at, position = self._unaware.pop(id(part), (None, 0, 0))
            if due == epoch and position == self._recorder.position:
                probed = self._recorder.facts.probed
                probed[at] = probed[at]._replace(told_late=True)

    def _deliver(self, loader: Any) -> None:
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
    return {path: KINDS[type(part)].get_state(part) for path, part, _ in _parts(loader) if type(part) in KINDS}


def restore_own_generators(loader: Any, states: dict[str, Any], facts: Facts) -> None:
    for path, part, _ in _parts(loader):
        if path in states:
            KINDS[type(part)].set_state(part, states[path])
            facts.probed.append(ProbedPart(path))


def _parts(loader: Any) -> Iterator[tuple[str, Any, tuple[str, ...]]]:
    """Each object inside a loader, nearest first: its path, itself, and the wrappers that lack `set_epoch`."""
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
