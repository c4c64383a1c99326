"""What a Python below a job does as it starts, and once it has imported torch."""

import os
import sys
from pathlib import Path

from ..patching.imports import after_import
from ..sandbox.python_patches import RUN_VARIABLE, sandbox_a_child


def start_up() -> None:
    sandbox_a_child()
    if run := os.environ.get(RUN_VARIABLE):
        after_import("torch", lambda torch: _attach(run))


def _attach(run: str) -> None:
    try:
        from ..disk.journal import RunFolder

        config, folder = RunFolder.opened(Path(run))
        if config.launching.is_hosted:
            from .external_rank import ExternalRank

            ExternalRank(config, folder)
        else:
            from .own_ranks import look_out

            look_out(folder)
    except ModuleNotFoundError as error:
        sys.exit(f"{sys.executable} cannot be watched without {error.name}: install pytest-dataorder there")
