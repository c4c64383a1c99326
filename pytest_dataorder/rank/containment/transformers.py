"""A transformers `Trainer` makes its folder, its hub repository and its trackers while it is being built."""

from __future__ import annotations

from functools import wraps
from importlib import import_module
from typing import Any

from ...model.journal import RunFolder
from ..imports import after_import
from .files import Diversion
from .services import is_from_tracker


def contain_trainers(folder: RunFolder) -> None:
    """Has to precede the factory."""
    after_import("transformers.trainer", lambda module: _patch(module, folder))


def _patch(module: Any, folder: RunFolder) -> None:
    build, add_callback = module.Trainer.__init__, module.CallbackHandler.add_callback
    integrations = import_module("transformers.integrations.integration_utils").INTEGRATION_TO_CALLBACK

    @wraps(build)
    def build_contained(trainer: Any, *args: Any, **kwargs: Any) -> None:
        with Diversion(folder).in_force():
            build(trainer, *args, **kwargs)

    def add_unless_tracker(handler: Any, callback: Any) -> None:
        kind = callback if isinstance(callback, type) else type(callback)
        if not (issubclass(kind, tuple(integrations.values())) or is_from_tracker(kind)):
            add_callback(handler, callback)

    def stay_local(*args: Any, **kwargs: Any) -> None:
        pass

    module.Trainer.__init__, module.CallbackHandler.add_callback = build_contained, add_unless_tracker
    module.Trainer.init_hf_repo = module.Trainer.push_to_hub = module.Trainer._push_from_checkpoint = stay_local
