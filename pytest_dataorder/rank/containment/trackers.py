"""Keeps a script's experiment trackers from opening runs. Their calls still work."""

from __future__ import annotations

import os
from functools import wraps
from typing import Any

from ...model.journal import RunFolder
from ..imports import after_import

_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def turn_trackers_off(folder: RunFolder) -> None:
    os.environ.update(_OFF, MLFLOW_TRACKING_URI=f"sqlite:///{folder.path}/mlflow.db")
    after_import("wandb", _overrule_wandb)
    after_import("mlflow", lambda mlflow: setattr(mlflow, "set_tracking_uri", lambda uri: None))


def _overrule_wandb(wandb: Any) -> None:
    """Its `mode` argument beats the variable."""
    start = wandb.init

    @wraps(start)
    def start_disabled(*args: Any, **kwargs: Any) -> Any:
        return start(*args, **{**kwargs, "mode": "disabled"})

    wandb.init = start_disabled
