"""Sets up the ranks' process group, and makes the job's own `init_process_group` join it.

The group meets through a file, whichever address the job names. It uses gloo, unless the rank has real GPUs. A process
calls `intercept`, and then chooses how it joins: `join`, `join_as_asked` or `join_silently`.

A script may also start a rendezvous or a store by itself. `meet_through_a_file` and `keep_stores_local` keep those on
this machine, and off the network.
"""

from __future__ import annotations

import inspect
import os
import socket
from collections.abc import Callable
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import parse_qsl, urlsplit

import torch.distributed as dist
from torch.distributed import device_mesh

from ..disk.journal import TAKES_RANKS, RunFolder
from ..errors import UsageError
from ..patching.patches import patch
from ..patching.torch_internals import COLLECTIVES, FileStore, HashStore
from ..records.launch_command import PLACE_VARIABLE, Layout, tells_a_place
from ..records.plan import Plan
from ..records.warnings import RanOnFewerRanks
from . import waits

OWNERS = dist, dist.distributed_c10d, device_mesh  # the modules that expose the functions that make groups
_PATIENCE = timedelta(seconds=waits.FOR_THE_GROUP)
_SILENT = "dataordersilent"

_init_process_group = dist.init_process_group
_PARAMETERS = tuple(inspect.signature(_init_process_group).parameters)
_new_group = dist.new_group
_join: Callable[..., None] | None = None  # what the job's `init_process_group` does
# Set in a rank with real GPUs. Given a world size, it tells whether two ranks may have the same GPU.
_shares_a_gpu: Callable[[int], bool] | None = None
# Keeps all groups alive. A gloo group that is freed with the last DDP model joins its threads, which may be waiting
# for the GIL, and so it can deadlock.
_groups: list[Any] = []

LAUNCH_AGENT = "torch.distributed.launcher.api", "launch_agent"  # torchrun ends there, and so do most other launchers
_ADDRESS = "127.0.0.1"
_STORE_PARAMETERS = ("host_name", "port", "world_size", "is_master", "timeout", "wait_for_workers", "multi_tenant")


def intercept() -> None:
    """Makes the user's own `init_process_group` join our group. Must precede any `from ... import` of it."""

    def init_process_group(*args: Any, **kwargs: Any) -> None:
        if _join and not dist.is_initialized():
            _join(*args, **kwargs)

    def new_group(
        ranks: Any = None, timeout: Any = None, backend: Any = None, pg_options: Any = None, *rest: Any, **more: Any
    ) -> Any:
        if _shares_a_gpu is None:
            backend = pg_options = None  # so it is of our backend
        _groups.append(_new_group(ranks, timeout, backend, pg_options, *rest, **more))
        return _groups[-1]

    for owner in OWNERS:
        patch(owner, "new_group").instead(new_group)
        patch(owner, "init_process_group").instead(init_process_group)
    # On CPUs, DeepSpeed would compile its own all-reduce. That names its shared memory by the port, as all runs would.
    patch("deepspeed.comm.torch", "build_shm_op").instead(lambda: None)


def use_the_jobs_backend(shares_a_gpu: Callable[[int], bool]) -> None:
    """From now on, a group has the backend that the job asks for."""
    global _shares_a_gpu
    _shares_a_gpu = shares_a_gpu


def join(folder: Path, rank: int, world_size: int, *, now: bool = True, backend: str = "gloo") -> None:
    """Joins the run's group at once, or with `now=False` only when the job calls `init_process_group`.

    `backend` is for a rank with real GPUs that joins at once.
    """
    attempts = count()

    def join_there(*args: Any, **kwargs: Any) -> None:
        _join_at(folder / f"store-{next(attempts)}", rank, world_size, _arguments(*args, **kwargs))

    _join_with(join_there, now=False)
    if now:
        join_there(backend)


def join_as_asked(folder: RunFolder, tell: Callable[[int, int], None]) -> None:
    """Makes `init_process_group` join with the rank and world size that it is given, and pass both to `tell`.

    This is for external ranks, where only that call says which rank a process is.
    """

    def join_there(*args: Any, **kwargs: Any) -> None:
        rank, world_size = asked_for(*args, **kwargs)
        tell(rank, world_size)
        attempt = folder.mark(f"joins-{rank}-of-{world_size}")
        _join_at(folder.path / f"store-{attempt}-of-{world_size}", rank, world_size, _arguments(*args, **kwargs))

    _join_with(join_there, now=False)


def asked_for(*args: Any, **kwargs: Any) -> tuple[int, int]:
    """Returns the rank and the world size that `init_process_group` would use with these arguments."""
    given = _arguments(*args, **kwargs)
    in_the_url = dict(parse_qsl(urlsplit(given.get("init_method") or "").query))

    def number(name: str, default: int) -> int:
        candidates = (given.get(name), in_the_url.get(name), os.environ.get(name.upper()), default)
        return next(int(value) for value in candidates if value not in (None, "", -1))

    return number("rank", 0), number("world_size", 1)


def _arguments(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Returns the arguments of a call of `init_process_group` by name."""
    return {**dict(zip(_PARAMETERS, args, strict=False)), **kwargs}


def _join_at(file: Path, rank: int, world_size: int, asked: dict[str, Any]) -> None:
    store = FileStore(str(file), world_size)  # env:// would listen on every interface
    store.set_timeout(_PATIENCE)
    chosen: dict[str, Any] = {"backend": "gloo"}
    if _shares_a_gpu:
        chosen = {name: asked[name] for name in ("backend", "pg_options", "device_id") if name in asked}
        if _shares_a_gpu(world_size):  # NCCL refuses two ranks on one GPU, unless they seem to be on different machines
            os.environ["NCCL_HOSTID"] = f"dataorder-{rank}"
    _init_process_group(store=store, rank=rank, world_size=world_size, timeout=_PATIENCE, **chosen)
    _groups.append(dist.group.WORLD)
    # A quick rank could be gone while a slow one still connects to it. NCCL connects only once the job has a device.
    if world_size > 1 and "gloo" in str(chosen.get("backend")) and "device_id" not in chosen:
        dist.barrier()


def forget_the_launcher() -> None:
    """Removes the environment variables by which a launcher tells a process its rank."""
    for name in list(filter(tells_a_place, os.environ)):
        del os.environ[name]


def wait_for_all() -> None:
    """Waits at a barrier, unless there is no group or it is one that cannot communicate."""
    if dist.is_initialized() and dist.get_backend() != _SILENT:
        dist.barrier()


def join_silently(rank: int, world_size: int, tell: Callable[[UsageError], None]) -> None:
    """Joins a group that knows its rank and size, but refuses to communicate. This is for `collectives=False`.

    Each collective passes a `UsageError` to `tell`, and raises it. torch's `fake` backend would invent answers instead.
    """

    def refusal(name: str) -> Callable[..., NoReturn]:
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            error = UsageError(f"the job tried to communicate ({name}), which collectives=False rules out")
            tell(error)
            raise error

        return refuse

    methods: dict[str, Any] = {name: refusal(name) for name in COLLECTIVES}
    # A group without a backend has nowhere to keep its name, by which a device mesh knows it.
    methods |= {
        "getBackendName": lambda self: _SILENT,
        "setGroupName": lambda self, name: setattr(self, "_name", name),
        "getGroupName": lambda self: getattr(self, "_name", ""),
    }
    silent = type("SilentGroup", (dist.ProcessGroup,), methods)
    dist.Backend.register_backend(_SILENT, lambda store, rank, size, timeout: silent(rank, size), devices=["cpu"])
    _join_with(lambda *_, **__: _init_process_group(_SILENT, store=HashStore(), rank=rank, world_size=world_size))


def _join_with(join: Callable[..., None], *, now: bool = True) -> None:
    global _join
    _join = join
    if now:
        join()


def meet_through_a_file(folder: RunFolder, plan: Plan) -> None:
    """Makes torchrun start the ranks of all its machines on this one, with no restarts and a file for its rendezvous.

    Its TCP store would listen on every interface, and on a port that other runs may want.
    """

    def rearrange(config: Any, *args: object, **kwargs: object) -> None:
        layout = Layout(config.max_nodes, config.nproc_per_node)
        # `{ranks}` counts all ranks, and so does a lock from the time when only one machine's ranks were run.
        is_complete = folder.marks(TAKES_RANKS) or (plan.counting.as_locked and layout.ranks_per_machine == plan.ranks)
        if not is_complete:
            config.nproc_per_node = layout.on_one_machine().ranks
        if config.nproc_per_node < layout.ranks:
            folder.add_warning(RanOnFewerRanks(layout.machines, layout.ranks, config.nproc_per_node))
        os.environ[PLACE_VARIABLE] = f"{plan.resumes} {layout.ranks_per_machine}"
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
