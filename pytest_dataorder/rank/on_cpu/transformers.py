"""`TrainingArguments` refuses a GPU's number formats unless it is told to use the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..imports import after_import


def use_cpus(note: Callable[[], None]) -> None:
    def patch(module: Any) -> None:
        validate = module.TrainingArguments.__post_init__

        def validate_for_cpus(arguments: Any) -> None:
            if not arguments.use_cpu and (arguments.bf16 or arguments.fp16 or arguments.tf32):
                note()
                arguments.bf16 = arguments.fp16 = arguments.bf16_full_eval = arguments.fp16_full_eval = False
            arguments.use_cpu, arguments.tf32, arguments.ddp_backend = True, None, None
            validate(arguments)

        module.TrainingArguments.__post_init__ = validate_for_cpus

    after_import("transformers.training_args", patch)
