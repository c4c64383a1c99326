"""`Resumable`, which a factory returns to tell the standard loop how to save and load a loader of any kind."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ..errors import UsageError


@dataclass(frozen=True)
class Resumable:
    """A loader with its own way to save and resume.

    Pass either `save(folder)` and `load(folder)`, or `save() -> state` and `load(state)`.
    """

    loader: Iterable[Any]
    _: KW_ONLY
    save: Callable[..., Any]
    load: Callable[[Any], object]
    set_epoch: Callable[[int], object] | None = None
    after_last_batch: Literal["same", "next"] = "same"

    def __post_init__(self) -> None:
        if self.after_last_batch not in ("same", "next"):
            raise UsageError(f"after_last_batch is 'same' or 'next', not {self.after_last_batch!r}")
        if not (callable(self.save) and callable(self.load)):
            raise UsageError("Resumable takes functions for save= and load=")
