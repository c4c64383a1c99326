"""The driver for Megatron Energon's savable loaders, which save and restore the state of each rank separately."""

from pathlib import Path
from typing import Any

from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver | None:
    return Energon(loader) if hasattr(loader, "save_state_rank") else None


class Energon(LoaderDriver):
    name = "energon"

    def save(self, folder: Path) -> Any:
        return self.loader.save_state_rank()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.restore_state_rank(state)
