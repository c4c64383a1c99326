"""Loaders that accelerate prepared. They know their last batch, so a checkpoint there enters the next epoch."""

from collections.abc import Callable, Iterable
from typing import Any

from accelerate.data_loader import skip_first_batches

from .base import Driver, Stateful


def driver_for(loader: Any) -> Driver:
    return Restoring(loader) if getattr(loader, "use_stateful_dataloader", False) else Skipping(loader)


class Restoring(Stateful):
    name = "accelerate state_dict"
    after_last_batch = "next"


class Skipping(Driver):
    name = "accelerate skip_first_batches"
    after_last_batch = "next"

    def batches(self, done: int, beat: Callable[[], None]) -> Iterable[Any]:
        return skip_first_batches(self.loader, done) if done else self.loader  # type: ignore[no-any-return]
