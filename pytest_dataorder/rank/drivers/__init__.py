"""Picks the driver for what a factory returned. A library's driver is imported only when it is in use."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...errors import UsageError
from ..loop import StandardLoop
from ..resumable import Resumable
from .base import Driver, Replay, Stateful, UserDriven

if TYPE_CHECKING:
    from ..job import Job
    from ..probes import EpochDelivery
    from ..recorder import Recorder

_LOADERS = {"accelerate.data_loader": "accelerate", "torchdata.nodes": "nodes", "litdata": "litdata", "grain": "grain"}


def drive(made: Any, recorder: Recorder, job: Job, delivery: EpochDelivery | None) -> None:
    if _comes_from(made, "transformers.trainer"):
        import_module(".transformers", __name__).train(made, recorder, job)
    elif package := _lightning_package(made):
        import_module(".lightning", __name__).fit(package, made, recorder, job)
    else:
        driver = _driver_for(made)
        recorder.facts.driver, recorder.facts.after_last_batch = driver.name, driver.after_last_batch
        StandardLoop(driver, recorder, delivery).run(job.resume_from)


def _driver_for(loader: Any) -> Driver:
    if isinstance(loader, Resumable):
        return UserDriven(loader)
    for package, module in _LOADERS.items():
        if _comes_from(loader, package):
            return import_module(f".{module}", __name__).driver_for(loader)  # type: ignore[no-any-return]
    if isinstance(loader, str | bytes) or not (isinstance(loader, Iterable) or hasattr(loader, "__getitem__")):
        raise UsageError(
            f"the factory returned {type(loader).__name__!r}, which is not a loader; "
            "return a loader or a trainer, or run your own loop and return nothing"
        )
    return Stateful(loader) if hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict") else Replay(loader)


def _lightning_package(made: Any) -> str | None:
    trainer = made[0] if isinstance(made, tuple | list) and made else made
    packages = ("lightning.pytorch", "pytorch_lightning")
    return next((package for package in packages if _comes_from(trainer, f"{package}.trainer")), None)


def _comes_from(value: Any, package: str) -> bool:
    # Not `__class__`, which accelerate's loaders disguise.
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(value).__mro__)
