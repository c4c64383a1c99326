"""Keeps the rendezvous and the stores that a script starts by itself on this machine, and off the network.

`external_rank` and the script driver install these patches.
"""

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
    """Makes torchrun use one node, no restarts, and a file for its rendezvous.

    Its TCP store would listen on every interface, and on a port that other runs may want.
    """

    def rearrange(config: Any, *args: object, **kwargs: object) -> None:
        config.min_nodes = config.max_nodes = 1
        config.max_restarts = 0
        config.local_addr = _ADDRESS
        config.rdzv_backend = "c10d"
        config.rdzv_configs = {"store_type": "file"}
        config.rdzv_endpoint = str(folder.path / f"rendezvous-{folder.mark('launches')}")
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"

    patch(*LAUNCH_AGENT).before(rearrange)


def keep_stores_local() -> None:
    """Makes a `TCPStore` that the script creates listen and connect on loopback only."""
    served_ports: set[int] = set()

    def make(construct: Callable[..., None], store: Any, *args: Any, **given: Any) -> None:
        positional = dict(zip(_STORE_PARAMETERS, args, strict=False))
        given = {**positional, **given, "host_name": _ADDRESS}
        is_shared = given.get("multi_tenant") and given["port"] in served_ports
        if given.get("is_master") and not is_shared and given.get("master_listen_fd") is None:
            listener = socket.create_server((_ADDRESS, given["port"]))
            port = listener.getsockname()[1]
            served_ports.add(port)
            given |= {"port": port, "master_listen_fd": listener.detach()}
        construct(store, **given)

    patch("torch.distributed:TCPStore", "__init__").around(make)
