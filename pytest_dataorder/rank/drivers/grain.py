"""The driver for grain, which keeps its state on the iterator and not on the loader."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .base import comes_from
from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver | None:
    return Grain(loader) if comes_from(loader, "grain") else None


class Grain(LoaderDriver):
    name = "grain"
    _iterator: Any = None  # None between epochs

    def save(self, folder: Path) -> Any:
        return None if self._iterator is None else self._iterator.get_state()

    def load(self, folder: Path, state: Any) -> None:
        if state is not None:
            self._iterator = iter(self.loader)
            self._iterator.set_state(state)

    def batches(self, done: int, beat: Callable[[], None]) -> Iterator[Any]:
        if self._iterator is None:
            self._iterator = iter(self.loader)
        yield from self._iterator
        self._iterator = None
