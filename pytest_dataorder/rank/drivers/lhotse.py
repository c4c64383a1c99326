"""The driver for a DataLoader over one of lhotse's samplers. The sampler holds the state, not the loader."""

from pathlib import Path
from typing import Any

from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver | None:
    if hasattr(loader, "state_dict"):  # a StatefulDataLoader, or the sampler alone
        return None
    sampler = getattr(loader, "sampler", None)
    return Lhotse(loader) if hasattr(sampler, "state_dict") else None


class Lhotse(LoaderDriver):
    name = "lhotse"

    def save(self, folder: Path) -> Any:
        return self.loader.sampler.state_dict()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.sampler.load_state_dict(state)
