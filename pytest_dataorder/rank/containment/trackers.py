"""Keeps a script's experiment trackers from opening runs. Their calls still work."""

from __future__ import annotations

import os

from ...disk.journal import RunFolder
from ..hooks.patches import patch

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
    # An argument beats a variable.
    patch("wandb", "init").around(lambda start, *args, **kwargs: start(*args, **{**kwargs, "mode": "disabled"}))
    patch("mlflow", "set_tracking_uri").instead(lambda uri: None)
