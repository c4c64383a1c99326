"""Picks the driver that runs what the user's factory returned: a loader, a trainer or a script.

`rank/main.py` calls `driver_for` in each rank. A library's driver is imported only when that library is in use.
"""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from torch.utils.data import DataLoader

from . import iterables
from .base import Driver, comes_from

# The package that a returned object's class comes from, and the module whose `driver_for` gets the object.
# "module:function" names another function of the module.
_LISTED = {
    "transformers.trainer": "transformers",
    "lightning.pytorch.trainer": "lightning",
    "pytorch_lightning.trainer": "lightning",
    "accelerate.data_loader": "accelerate",
    "accelerate.accelerator": "accelerate",
    "lightning.fabric": "loaders:for_fabric",
    "lightning_fabric": "loaders:for_fabric",
    "streaming": "loaders:for_streaming",
    "megatron.energon": "loaders:for_energon",
    "lhotse": "loaders:for_lhotse",
    "torchdata.nodes": "loaders:for_nodes",
    "litdata": "loaders:for_litdata",
    "grain": "loaders:for_grain",
    "pytest_dataorder.rank.script": "script",
}


def driver_for(made: Any) -> Driver:
    """Returns the driver for what a factory returned. For a tuple or a list, the first item decides.

    A listed function may return None to decline. `iterables.py` takes whatever no library's driver does.
    """
    first = made[0] if isinstance(made, tuple | list) and made else made
    if type(made) is DataLoader and comes_from(made.sampler, "lhotse"):  # there the sampler holds the state
        first = made.sampler
    for package, entry in _LISTED.items():
        if not comes_from(first, package):
            continue
        module, _, function = entry.partition(":")
        driver = resolve_name(f"{__name__}.{module}:{function or 'driver_for'}")(made)
        if driver:
            return driver  # type: ignore[no-any-return]
    return iterables.driver_for(made)
