"""Loaders that accelerate prepared. They know their last batch, so a checkpoint there enters the next epoch."""

from collections.abc import Callable, Iterable
from typing import Any

from accelerate.data_loader import DataLoaderAdapter, skip_first_batches

from .iterables import Stateful
from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver | None:
    if not isinstance(loader, DataLoaderAdapter):  # one of its samplers or datasets
        return None
    return Restoring(loader) if loader.use_stateful_dataloader else Skipping(loader)


class Restoring(Stateful):
    name = "accelerate state_dict"
    after_last_batch = "next"


class Skipping(LoaderDriver):
    name = "accelerate skip_first_batches"
    after_last_batch = "next"

    def batches(self, done: int, beat: Callable[[], None]) -> Iterable[Any]:
        return skip_first_batches(self.loader, done) if done else self.loader  # type: ignore[no-any-return]
