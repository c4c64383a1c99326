"""The process group that every rank joins before the user's code runs."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

import torch.distributed as dist

from ..errors import UsageError
from ..model.launcher_variables import tells_a_place
from . import waits
from .hooks.patches import patch
from .hooks.torch_internals import COLLECTIVES, FileStore, HashStore

_PATIENCE = timedelta(seconds=waits.FOR_THE_GROUP)
_SILENT = "dataordersilent"

_init_process_group, _new_group = dist.init_process_group, dist.new_group
_join: Callable[[], None] | None = None
# A gloo group that is freed with the last DDP model joins its threads, while these may wait for the GIL.
_groups: list[Any] = []


def intercept() -> None:
    """Makes the user's own `init_process_group` join our group. Must precede any `from ... import` of it."""

    def init_process_group(*args: Any, **kwargs: Any) -> None:
        if _join and not dist.is_initialized():
            _join()

    def new_group(
        ranks: Any = None, timeout: Any = None, backend: Any = None, pg_options: Any = None, *rest: Any, **more: Any
    ) -> Any:
        _groups.append(_new_group(ranks, timeout, None, None, *rest, **more))  # of our backend, whichever was asked for
        return _groups[-1]

    for owner in (dist, dist.distributed_c10d):
        patch(owner, "new_group").instead(new_group)
        patch(owner, "init_process_group").instead(init_process_group)


def join(folder: Path, rank: int, world_size: int, *, now: bool = True) -> None:
    # A file store, because env:// would listen on every interface.
    attempts = count()

    def join_gloo() -> None:
        store = FileStore(str(folder / f"store-{next(attempts)}"), world_size)
        store.set_timeout(_PATIENCE)
        _init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=_PATIENCE)
        _groups.append(dist.group.WORLD)
        if world_size > 1:
            dist.barrier()  # or a quick rank could be gone while a slow one still connects to it

    _join_with(join_gloo, now=now)


def forget_the_launcher() -> None:
    for name in list(filter(tells_a_place, os.environ)):
        del os.environ[name]


def wait_for_all() -> None:
    """Ranks that cannot communicate do not wait."""
    if dist.is_initialized() and dist.get_backend() != _SILENT:
        dist.barrier()


def join_silently(rank: int, world_size: int, tell: Callable[[UsageError], None]) -> None:
    """A group that knows its rank and size, and refuses to communicate. torch's `fake` would invent answers."""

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
    _join_with(lambda: _init_process_group(_SILENT, store=HashStore(), rank=rank, world_size=world_size))


def _join_with(join: Callable[[], None], *, now: bool = True) -> None:
    global _join
    _join = join
    if now:
        join()
