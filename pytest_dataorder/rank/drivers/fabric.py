"""The driver for loaders that Lightning Fabric has set up.

Fabric's wrapper hides the state of the loader inside it, and counts the epochs itself.
"""

from pathlib import Path
from typing import Any

from ...errors import UsageError
from .iterables import Replay
from .loop import LoaderDriver

_FILE = "fabric.ckpt"


def driver_for(made: Any) -> LoaderDriver | None:
    fabric, loader = made if isinstance(made, tuple | list) and len(made) == 2 else (None, made)
    if hasattr(loader, "setup_dataloaders") or not (fabric is None or hasattr(fabric, "setup_dataloaders")):
        raise UsageError("for Fabric, return (fabric, loader) or the training loader alone")
    inner = getattr(loader, "_dataloader", loader)
    if not hasattr(inner, "state_dict"):
        return Replay(loader) if fabric else None
    return Fabric(loader, inner, fabric)


class Fabric(LoaderDriver):
    """Saves the inner loader through `fabric.save` if the factory returned a Fabric, or else through `state_dict`."""

    name = "fabric"

    def __init__(self, loader: Any, inner: Any, fabric: Any) -> None:
        super().__init__(loader)
        self._inner, self._fabric = inner, fabric

    def save(self, folder: Path) -> Any:
        if self._fabric is None:
            return self._inner.state_dict()
        return self._fabric.save(folder / _FILE, {"loader": self._inner})

    def load(self, folder: Path, state: Any) -> None:
        if self._fabric is None:
            self._inner.load_state_dict(state)
        else:
            self._fabric.load(folder / _FILE, {"loader": self._inner})
