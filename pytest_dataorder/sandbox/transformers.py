"""Sandboxes a transformers `Trainer` while it is being built.

Its constructor makes its output folder, its hub repository and its trackers. That happens in the user's factory, which
otherwise runs outside the sandbox.
"""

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
    """Patches `Trainer` for the rest of the process. Call this before the factory runs."""

    def build_sandboxed(build: Any, /, *args: Any, **kwargs: Any) -> None:
        with patch_python(bounds()):
            build(*args, **kwargs)

    patch(_TRAINER, "__init__").around(build_sandboxed)
    patch("transformers.trainer:CallbackHandler", "add_callback").around(_add_unless_tracker)
    for name in ("init_hf_repo", "push_to_hub", "_push_from_checkpoint"):
        patch(_TRAINER, name).instead(lambda *args, **kwargs: None)


def _add_unless_tracker(add: Any, handler: Any, callback: Any) -> None:
    integrations = import_module("transformers.integrations.integration_utils").INTEGRATION_TO_CALLBACK
    callback_class = callback if isinstance(callback, type) else type(callback)
    if not (issubclass(callback_class, tuple(integrations.values())) or is_from_tracker(callback_class)):
        add(handler, callback)
