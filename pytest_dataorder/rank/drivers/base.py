"""The drivers that need no library."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..calling import needs_argument
from ..resumable import Resumable


class Driver:
    """Knows how one kind of loader saves and resumes."""

    name: str
    after_last_batch = "same"

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def save(self, folder: Path) -> Any:
        """Returns this rank's state, which goes through a file and comes back to `load`."""

    def load(self, folder: Path, state: Any) -> None:
        pass

    def batches(self, done: int, beat: Callable[[], None]) -> Iterable[Any]:
        """The rest of an epoch of which `done` batches were seen. `beat` reports progress that yields none."""
        return self.loader  # type: ignore[no-any-return]

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.loader, "set_epoch"):
            self.loader.set_epoch(epoch)
            return
        sampler, batch_sampler, dataset = (
            getattr(self.loader, n, None) for n in ("sampler", "batch_sampler", "dataset")
        )
        parts = (sampler, batch_sampler, getattr(batch_sampler, "sampler", None), dataset)
        for part in {id(part): part for part in parts}.values():
            if part is not None and hasattr(part, "set_epoch"):
                part.set_epoch(epoch)


class Replay(Driver):
    name = "replay"

    def batches(self, done: int, beat: Callable[[], None]) -> Iterator[Any]:
        for step, batch in enumerate(self.loader):
            if step < done:
                beat()
            else:
                yield batch


class Stateful(Driver):
    name = "state_dict"

    def save(self, folder: Path) -> Any:
        return self.loader.state_dict()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.load_state_dict(state)


class UserDriven(Driver):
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
