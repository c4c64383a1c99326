"""Finds save and restore methods of a loader, its sampler or its dataset that the job never uses.

The `Recorder` hands them on as `Facts.unused_methods`.
"""

from __future__ import annotations

import inspect
from typing import Any

from ...patching.patches import patch

_SAVERS = ("state_dict", "get_state", "save_state", "save_state_rank", "save_checkpoint", "checkpoint", "save")
_RESTORERS = (
    *("load_state_dict", "set_state", "load_state", "restore_state", "restore_state_rank"),
    *("load_checkpoint", "restore", "load"),
)
_called: set[tuple[str, str]] = set()  # the class and the name of each save method that was called


class OwnState:
    """Watches the save methods of each part of a loader that has both a save and a restore method."""

    def __init__(self, loader: Any) -> None:
        batch_sampler = getattr(loader, "batch_sampler", None)
        parts = {
            "loader": loader,
            "loader.sampler": getattr(loader, "sampler", None),
            "loader.batch_sampler": batch_sampler,
            "loader.batch_sampler.sampler": getattr(batch_sampler, "sampler", None),
        }
        # A stateful loader may call the dataset's methods in its workers, where we would not see it.
        if not (getattr(loader, "num_workers", 0) and hasattr(loader, "state_dict")):
            parts["loader.dataset"] = getattr(loader, "dataset", None)
        self._methods: dict[str, tuple[str, list[str], list[str]]] = {}  # by class: the part, and its methods
        for path, part in parts.items():
            kind = type(part)
            savers = _methods(kind, _SAVERS)
            restorers = _methods(kind, _RESTORERS)
            # accelerate's loaders have these methods even where they do not work.
            if savers and restorers and not kind.__module__.startswith("accelerate."):
                self._methods.setdefault(kind.__qualname__, (path, savers, restorers))
                for name in savers:
                    _watch(kind, name)

    def unused(self) -> list[str]:
        """Names each part's save and restore method, if none of its save methods was called."""
        return [
            f"{path}.{savers[0]} and {restorers[0]}"
            for kind, (path, savers, restorers) in self._methods.items()
            if not any((kind, name) in _called for name in savers)
        ]


def _methods(kind: type, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if inspect.isfunction(inspect.getattr_static(kind, name, None))]


def _watch(kind: type, name: str) -> None:
    patch(kind, name).before(lambda *_, **__: _called.add((kind.__qualname__, name)))
