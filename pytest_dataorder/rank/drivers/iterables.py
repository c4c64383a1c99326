"""The drivers that need no library: for a `Resumable`, a loader with a `state_dict`, and any other iterable.

They take whatever no library's driver does. Several of those drivers build on `Stateful`.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import is_dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from ...errors import UsageError
from ...records.history import RESUMABLE
from ..job import Resumable, needs_argument
from .base import comes_from
from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver:
    if isinstance(loader, Resumable):
        return UserDriven(loader)
    if isinstance(loader, str | bytes) or not (isinstance(loader, Iterable) or hasattr(loader, "__getitem__")):
        raise UsageError(
            f"the factory returned {type(loader).__name__!r}, which is not a loader; "
            "return a loader or a trainer, or run your own loop and return nothing"
        )
    if type(loader) in (tuple, list, dict):
        _refuse_a_bundle(loader)
    if hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict"):
        return Stateful(loader)
    return Replay(loader)


def _refuse_a_bundle(items: Any) -> None:
    """Raises `UsageError` if a tuple, list or dict holds loaders and not batches.

    Examples are a training and a validation loader, or all that `accelerator.prepare` returned.
    """
    values = items.values() if isinstance(items, dict) else items
    for item in islice(values, 16):
        is_loader = isinstance(item, DataLoader | Dataset | Resumable | Iterator) or hasattr(type(item), "state_dict")
        if is_loader or comes_from(item, "accelerate") or _is_only_iterable(item):
            raise UsageError(
                f"the factory returned a {type(items).__name__} that holds a {type(item).__name__}, which is no batch: "
                "return the training loader alone"
            )


def _is_only_iterable(item: Any) -> bool:
    """Whether the item can be iterated but is no container, which makes it a loader and not a batch."""
    return (
        isinstance(item, Iterable)
        and not isinstance(item, Container)
        and not (hasattr(item, "__getitem__") or is_dataclass(item))
    )


class Replay(LoaderDriver):
    """Resumes a loader that has no state: it reads the epoch again and drops the batches that were already seen."""

    name = "replay"
    replays = True

    def batches(self, done: int, beat: Callable[[], None]) -> Iterator[Any]:
        for step, batch in enumerate(self.loader):
            if step < done:
                beat()
            else:
                yield batch


class Stateful(LoaderDriver):
    """Saves and resumes a loader through `state_dict` and `load_state_dict`."""

    name = "state_dict"

    def save(self, folder: Path) -> Any:
        return self.loader.state_dict()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.load_state_dict(state)


class UserDriven(LoaderDriver):
    """Saves and resumes through the functions that the user gave in a `Resumable`."""

    name = RESUMABLE
    is_users_own = True

    def __init__(self, resumable: Resumable) -> None:
        super().__init__(resumable.loader)
        self.after_last_batch = resumable.after_last_batch
        self._given = resumable
        self._by_folder = needs_argument(resumable.save)

    def save(self, folder: Path) -> Any:
        if not self._by_folder:
            return self._given.save()
        self._given.save(folder)
        return None

    def load(self, folder: Path, state: Any) -> None:
        self._given.load(folder if self._by_folder else state)

    def set_epoch(self, epoch: int) -> None:
        set_epoch = self._given.set_epoch or super().set_epoch
        set_epoch(epoch)
