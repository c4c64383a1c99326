"""Keeps trackers off, and refuses uploads."""

from __future__ import annotations

import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from ...errors import UsageError
from ..hooks.patches import patch
from .callers import called_by_data_code

_TRACKERS = (
    *("wandb", "mlflow", "comet_ml", "neptune", "neptune_scale", "clearml", "dvclive", "aim", "swanlab"),
    *("trackio", "litlogger", "litmodels", "codecarbon"),
)
# Every HTTP library ends in one of these.
_SENDERS = ((socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send"), (ssl.SSLObject, "write"))
_WRITING_REQUEST = re.compile(rb"(?:POST|PUT|PATCH|DELETE) [^\s?]+")


def is_from_tracker(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in _TRACKERS for base in kind.__mro__)


@contextmanager
def no_uploads() -> Iterator[None]:
    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, WANDB_MODE="disabled"))  # it uploads from its own process
        for owner, name in _SENDERS:
            patches.enter_context(patch(owner, name).before(_refuse_an_upload))
        yield


def _refuse_an_upload(connection: object, data: Any, *rest: object) -> None:
    if (request := _WRITING_REQUEST.match(bytes(data[:100]))) and not called_by_data_code():
        raise UsageError(
            f"the job tried to send `{request[0].decode(errors='replace')}`, and a test run uploads nothing: "
            "leave that callback out of the test, or turn that option off"
        )
