"""The drivers for the loaders of Energon, Fabric, grain, lhotse, litdata, torchdata.nodes and mosaicml-streaming.

Each runs in the standard loop, and says only how its library saves and resumes. `__init__.py` lists which `for_*`
function gets which loader. A job has only some of these libraries, so none is imported at the top.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from ...errors import UsageError
from .base import comes_from
from .iterables import Replay, Stateful
from .loop import LoaderDriver

_FABRIC_FILE = "fabric.ckpt"


def for_energon(loader: Any) -> LoaderDriver | None:
    return Energon(loader) if hasattr(loader, "save_state_rank") else None


class Energon(LoaderDriver):
    """Megatron Energon's savable loaders save and restore the state of each rank separately."""

    name = "energon"

    def save(self, folder: Path) -> Any:
        return self.loader.save_state_rank()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.restore_state_rank(state)


def for_fabric(made: Any) -> LoaderDriver | None:
    fabric, loader = made if isinstance(made, tuple | list) and len(made) == 2 else (None, made)
    if hasattr(loader, "setup_dataloaders") or not (fabric is None or hasattr(fabric, "setup_dataloaders")):
        raise UsageError("for Fabric, return (fabric, loader) or the training loader alone")
    inner = getattr(loader, "_dataloader", loader)
    if not hasattr(inner, "state_dict"):
        return Replay(loader) if fabric else None
    return Fabric(loader, inner, fabric)


class Fabric(LoaderDriver):
    """Saves the inner loader through `fabric.save` if the factory returned a Fabric, or else through `state_dict`.

    Lightning Fabric's wrapper hides the state of the loader inside it, and counts the epochs itself.
    """

    name = "fabric"

    def __init__(self, loader: Any, inner: Any, fabric: Any) -> None:
        super().__init__(loader)
        self._inner, self._fabric = inner, fabric

    def save(self, folder: Path) -> Any:
        if self._fabric is None:
            return self._inner.state_dict()
        return self._fabric.save(folder / _FABRIC_FILE, {"loader": self._inner})

    def load(self, folder: Path, state: Any) -> None:
        if self._fabric is None:
            self._inner.load_state_dict(state)
        else:
            self._fabric.load(folder / _FABRIC_FILE, {"loader": self._inner})


def for_grain(loader: Any) -> LoaderDriver | None:
    return Grain(loader) if comes_from(loader, "grain") else None


class Grain(LoaderDriver):
    """grain keeps its state on the iterator, and not on the loader."""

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


def for_lhotse(loader: Any) -> LoaderDriver | None:
    if hasattr(loader, "state_dict"):  # a StatefulDataLoader, or the sampler alone
        return None
    sampler = getattr(loader, "sampler", None)
    return Lhotse(loader) if hasattr(sampler, "state_dict") else None


class Lhotse(LoaderDriver):
    """In a DataLoader over one of lhotse's samplers, the sampler holds the state."""

    name = "lhotse"

    def save(self, folder: Path) -> Any:
        return self.loader.sampler.state_dict()

    def load(self, folder: Path, state: Any) -> None:
        self.loader.sampler.load_state_dict(state)


def for_litdata(loader: Any) -> LoaderDriver:
    if not isinstance(loader, DataLoader):
        raise UsageError("a litdata dataset keeps no position of its own: return it inside a StreamingDataLoader")
    return LitData(loader)


class LitData(Stateful):
    """litdata's `StreamingDataLoader` has a `state_dict`, and counts its own epochs."""

    name = "litdata"
    after_last_batch = "next"

    def set_epoch(self, epoch: int) -> None:
        """Does nothing: the loader counts epochs itself, from 1, and passes them to its dataset."""


def for_nodes(loader: Any) -> LoaderDriver | None:
    """Wraps a bare node of `torchdata.nodes` in a `Loader`, which has the `state_dict`."""
    from torchdata.nodes import Loader

    if isinstance(loader, tuple | list):
        return None
    return Nodes(loader if isinstance(loader, Loader) else Loader(loader))


class Nodes(Stateful):
    name = "torchdata.nodes"

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        # Such a loader starts over by itself when it is handed an exhausted state.
        self.after_last_batch = "next" if loader.restart_on_stop_iteration else "same"


def for_streaming(loader: Any) -> LoaderDriver | None:
    if comes_from(loader, "streaming.base.dataloader"):
        return Streaming(loader)
    if comes_from(loader, "streaming.base.dataset"):
        raise UsageError("a StreamingDataset does not count its own samples: return it inside a StreamingDataLoader")
    return None


class Streaming(Stateful):
    """mosaicml-streaming's `StreamingDataLoader` has a `state_dict`."""

    name = "mosaicml-streaming"
    runs_alone = True  # it coordinates through shared memory that all jobs on a machine see
