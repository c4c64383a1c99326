"""Notices that a script is configured for something that its libraries silently leave out on CPUs.

accelerate, for one, runs an FSDP job as plain DDP there. The engine then gives the job the simulated GPU. Each patch
takes effect only once the job imports that library.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..patching.patches import patch
from ..records.history import GpuNeed
from ..records.launch_command import MULTI_GPU_VARIABLE
from .trainers import around_each_connector

# For each strategy: the variable that `accelerate launch` sets for it, and the argument of `AcceleratorState`.
_STRATEGIES = {
    "FSDP": ("ACCELERATE_USE_FSDP", "fsdp_plugin"),
    "DeepSpeed": ("ACCELERATE_USE_DEEPSPEED", "deepspeed_plugin"),
    "Megatron-LM": ("ACCELERATE_USE_MEGATRON_LM", "megatron_lm_plugin"),
}


class GpuNeedWatch:
    """Calls `tell` with each need that it finds, unless the job itself has chosen the CPU."""

    def __init__(self, tell: Callable[[GpuNeed], None]) -> None:
        self._tell = tell
        self._has_chosen_the_cpu = False
        patch("accelerate.accelerator:Accelerator", "__init__").before(self._see_an_accelerator)
        patch("transformers.training_args:TrainingArguments", "__post_init__").around(self._see_training_arguments)
        around_each_connector(self._see_a_connector)

    def _see_an_accelerator(self, accelerator: object, *args: object, **given: Any) -> None:
        if given.get("cpu") or self._has_chosen_the_cpu:
            return
        for strategy, (variable, plugin) in _STRATEGIES.items():
            if given.get(plugin) or given.get(f"{plugin}s") or os.environ.get(variable, "").lower() == "true":
                self._tell(GpuNeed(strategy, is_essential=True))
        precision = str(given.get("mixed_precision") or os.environ.get("ACCELERATE_MIXED_PRECISION"))
        if precision in ("fp16", "fp8"):  # bf16 works on CPUs too
            self._tell(GpuNeed(precision))
        if MULTI_GPU_VARIABLE in os.environ:
            self._tell(GpuNeed("several GPUs"))

    def _see_training_arguments(self, finish: Callable[[Any], None], arguments: Any) -> None:
        self._has_chosen_the_cpu = arguments.use_cpu
        if not arguments.use_cpu:
            for strategy in ("FSDP", "DeepSpeed"):
                if getattr(arguments, strategy.lower()):
                    self._tell(GpuNeed(strategy, is_essential=True))
            for precision in ("fp16", "bf16"):
                if getattr(arguments, precision):
                    self._tell(GpuNeed(precision))
        finish(arguments)

    def _see_a_connector(self, connect: Callable[..., None], connector: object, **given: Any) -> None:
        """On CPUs, Lightning trains in bf16 in place of fp16, and so has no loss scaler."""
        if given.get("accelerator") != "cpu" and str(given.get("precision")) in ("16", "16-mixed"):
            self._tell(GpuNeed("fp16"))
        connect(connector, **given)
