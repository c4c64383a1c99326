"""Keeps a job away from the user's services. `python_patches.py` installs all of this.

A request that would change something on another machine, such as an HTTP POST, is refused. `check_outgoing` looks at
everything that Python code sends through a socket.

Experiment trackers, such as wandb and MLflow, open no runs, but their calls still work. The drivers use
`is_from_tracker` to drop a trainer's loggers and callbacks.
"""

import os
import re
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..errors import UsageError
from ..patching.patches import Function, Patch, patch
from .bounds import Bounds
from .callers import is_data_code

# Every client that is written in Python ends in one of these.
_SENDERS = {"socket:socket": ("send", "sendall"), "ssl:SSLSocket": ("send",), "ssl:SSLObject": ("write",)}
# How such a request begins in HTTP, FTP and SMTP.
_CHANGES = re.compile(rb"(?:POST|PUT|PATCH|DELETE|STOR|APPE|DELE|MKD|RMD|RNFR) [^\s?]+|(?i:MAIL FROM)")

_TRACKERS = (
    *("wandb", "mlflow", "comet_ml", "neptune", "neptune_scale", "clearml", "dvclive", "aim", "swanlab"),
    *("trackio", "litlogger", "litmodels", "codecarbon"),
)
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "TRACKIO_WEBHOOK_URL": "",
}
_MODES = {("wandb", "init"): "disabled", ("swanlab", "init"): "disabled", ("neptune:Run", "__init__"): "debug"}
# These are read on import, which may be in a fork server.
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def senders() -> list[Patch]:
    return [patch(owner, name) for owner, names in _SENDERS.items() for name in names]


def check_outgoing(connection: object, data: Any, *rest: object) -> None:
    if request := _CHANGES.match(bytes(data[:100])):
        refuse_to_send(f"`{request[0].decode(errors='replace')}`")


def refuse_to_send(what: str) -> None:
    """Raises UsageError, except in data code, since object stores take a POST or a PUT for a listing or a token."""
    if not is_data_code():
        raise UsageError(
            f"the job tried to send {what}, and a test run uploads nothing: "
            "leave that callback out of the test, or turn that option off"
        )


def is_from_tracker(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in _TRACKERS for base in kind.__mro__)


def tracker_variables(bounds: Bounds) -> dict[str, str]:
    """Returns the environment variables that turn trackers off, and give MLflow a local store."""
    home = os.path.dirname(bounds.diverted)  # a restart shares that with its first run, whose id it may take up
    return {**_TRACKERS_OFF, "MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db"}


def turn_trackers_off(bounds: Bounds) -> list[ExitStack]:
    """Patches the trackers, since the variables are not enough.

    An argument overrides a variable, and a tracker that is imported already has read its variables.
    """
    store = tracker_variables(bounds)["MLFLOW_TRACKING_URI"]
    return [
        *(patch(*start).around(partial(_in_mode, mode)) for start, mode in _MODES.items()),
        # trackio then logs to local files, which are redirected like any others.
        patch("trackio.utils", "resolve_space_id_and_server_url").instead(lambda *args, **kwargs: (None, None)),
        patch("trackio", "init").around(_without_trackios_remotes),
        patch("swanlab", "login").instead(lambda *args, **kwargs: True),
        patch("clearml:Task", "init").before(lambda *_, **__: sys.modules["clearml"].Task.set_offline(True)),
        # Offline too, it would ask for updates and spend seconds on listing the project's requirements.
        patch("clearml:Task", "_update_repository").instead(lambda task: None),
        patch("mlflow", "set_tracking_uri").instead(lambda uri: None),
        patch("mlflow.tracking._tracking_service.client:TrackingServiceClient", "__init__").around(
            lambda connect, client, *args, **kwargs: connect(client, store)
        ),
        # Its requests come from a program of its own, which would retry until it times out.
        patch("wandb.apis.public.api:Api", "__init__").before(lambda *_, **__: refuse_to_send("`wandb.Api` requests")),
    ]


def _without_trackios_remotes(init: Function, /, *args: Any, **kwargs: Any) -> Any:
    remotes = ("space_id", "dataset_id", "bucket_id", "webhook_url")
    return init(*args, **{name: value for name, value in kwargs.items() if name not in remotes})


def _in_mode(mode: str, start: Function, /, *args: Any, **kwargs: Any) -> Any:
    return start(*args, **{**kwargs, "mode": mode})
