"""Keeps what a script starts by itself on this machine, and off the network."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from typing import Any

from ..disk.journal import RunFolder
from ..patching.patches import patch

LAUNCH_AGENT = "torch.distributed.launcher.api", "launch_agent"  # torchrun ends there, and so do most other launchers
_ADDRESS = "127.0.0.1"
_STORE_PARAMETERS = ("host_name", "port", "world_size", "is_master", "timeout", "wait_for_workers", "multi_tenant")


def meet_through_a_file(folder: RunFolder) -> None:
    """torchrun's store would listen on every interface, and on a port that other runs may want."""

    def rearrange(config: Any, *about: object, **more: object) -> None:
        config.min_nodes = config.max_nodes = 1
        config.max_restarts, config.local_addr = 0, _ADDRESS
        config.rdzv_backend, config.rdzv_configs = "c10d", {"store_type": "file"}
        config.rdzv_endpoint = str(folder.path / f"rendezvous-{folder.mark('launches')}")
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"

    patch(*LAUNCH_AGENT).before(rearrange)


def keep_stores_local() -> None:
    """For a script that makes a `TCPStore` of its own."""
    served: set[int] = set()

    def make(construct: Callable[..., None], store: Any, *args: Any, **given: Any) -> None:
        given = {**dict(zip(_STORE_PARAMETERS, args, strict=False)), **given, "host_name": _ADDRESS}
        is_shared = given.get("multi_tenant") and given["port"] in served
        if given.get("is_master") and not is_shared and given.get("master_listen_fd") is None:
            listener = socket.create_server((_ADDRESS, given["port"]))
            served.add(port := listener.getsockname()[1])
            given |= {"port": port, "master_listen_fd": listener.detach()}
        construct(store, **given)

    patch("torch.distributed:TCPStore", "__init__").around(make)
