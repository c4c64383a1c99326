"""The drivers that need no library."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ..calling import needs_argument
from ..resumable import Resumable
from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver:
    if isinstance(loader, Resumable):
        return UserDriven(loader)
    if isinstance(loader, str | bytes) or not (isinstance(loader, Iterable) or hasattr(loader, "__getitem__")):
        raise UsageError(
            f"the factory returned {type(loader).__name__!r}, which is not a loader; "
            "return a loader or a trainer, or run your own loop and return nothing"
        )
    return Stateful(loader) if hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict") else Replay(loader)


class Replay(LoaderDriver):
    name = "replay"

    def batches(self, done: int, beat: Callable[[], None]) -> Iterator[Any]:
        for step, batch in enumerate(self.loader):
            if step < done:
                beat()
            else:
                yield batch


class Stateful(LoaderDriver):
    name = "state_dict"

    def save(self, folder: Path) -> Any:
        return self.loader.state_dict()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.load_state_dict(state)


class UserDriven(LoaderDriver):
    name = "Resumable"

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
        (self._given.set_epoch or super().set_epoch)(epoch)
