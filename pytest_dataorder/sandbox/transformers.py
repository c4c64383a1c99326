"""A transformers `Trainer` makes its folder, its hub repository and its trackers while it is being built."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..patching.patches import patch
from .bounds import Bounds
from .python_patches import patch_python
from .trackers import is_from_tracker

_TRAINER = "transformers.trainer:Trainer"


def sandbox_trainers(bounds: Callable[[], Bounds]) -> None:
    """Has to precede the factory."""

    def build_contained(build: Any, /, *args: Any, **kwargs: Any) -> None:
        with patch_python(bounds()):
            build(*args, **kwargs)

    patch(_TRAINER, "__init__").around(build_contained)
    patch("transformers.trainer:CallbackHandler", "add_callback").around(_add_unless_tracker)
    for name in ("init_hf_repo", "push_to_hub", "_push_from_checkpoint"):
        patch(_TRAINER, name).instead(lambda *args, **kwargs: None)


def _add_unless_tracker(add: Any, handler: Any, callback: Any) -> None:
    integrations = import_module("transformers.integrations.integration_utils").INTEGRATION_TO_CALLBACK
    kind = callback if isinstance(callback, type) else type(callback)
    if not (issubclass(kind, tuple(integrations.values())) or is_from_tracker(kind)):
        add(handler, callback)
