"""A DataLoader over one of lhotse's samplers, which hold the state."""

from pathlib import Path
from typing import Any

from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver | None:
    has_its_own = hasattr(loader, "state_dict")  # a StatefulDataLoader, or the sampler alone
    return Lhotse(loader) if not has_its_own and hasattr(getattr(loader, "sampler", None), "state_dict") else None


class Lhotse(LoaderDriver):
    name = "lhotse"

    def save(self, folder: Path) -> Any:
        return self.loader.sampler.state_dict()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.sampler.load_state_dict(state)
