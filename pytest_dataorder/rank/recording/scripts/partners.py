"""Notes which ranks run one model together, and which average their gradients.

`BatchWatch` feeds it. The groups go into `Partners`, which shows the ranks that take one share of the data between
them.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ....patching.patches import patch
from ....patching.torch_internals import before_each_collective
from ....records.training import Partners

_AVERAGE = ("DistributedDataParallel", "FullyShardedDataParallel")


class PartnerWatch:
    """Infers the groups of a parallel job from its module wrappers, device meshes and collectives."""

    def __init__(self, partners: Partners, is_in_forward: Callable[[], bool]) -> None:
        self._partners = partners
        self._is_in_forward = is_in_forward
        # By the data_ptr of a received tensor: a weak reference to it, and the ranks that sent and received it.
        self._sender_of: dict[int, tuple[Any, frozenset[int]]] = {}
        self.is_a_later_stage = False
        before_each_collective(self._note_a_collective)
        patch("torch.distributed.tensor.experimental", "context_parallel").before(
            lambda mesh, **_: partners.stages.update(_groups_of(mesh))
        )

    def see_a_call(self, module: nn.Module) -> None:
        """Notes the groups that a called module shows.

        FSDP gathers a parameter before it is used, so a parameter that is still sharded means that ranks compute the
        layer together.
        """
        kinds = [kind.__name__ for kind in type(module).__mro__]
        if any(kind in _AVERAGE for kind in kinds):
            self._partners.averaging.add(_ranks_of(module.process_group))
        elif "FSDPModule" not in kinds:
            self._partners.sharing.update(_meshes_of(module.parameters(recurse=False)))

    def see_the_parameters(self, parameters: Iterable[torch.Tensor]) -> None:
        self._partners.sharded.update(_meshes_of(parameters))

    def is_from_a_stage(self, tensor: torch.Tensor) -> bool:
        """True if an earlier pipeline stage sent this tensor and awaits its gradient. That also marks this rank."""
        if not (self._sender_of and tensor.requires_grad and type(tensor) is torch.Tensor and tensor.is_leaf):
            return False
        if received := self._sender_of.get(tensor.data_ptr()):
            self._partners.stages.add(received[1])
            self.is_a_later_stage = True
        return bool(received)

    def _note_a_collective(self, name: str, group: Any = None, *args: Any, **kwargs: Any) -> None:
        if name == "recv" and len(args) > 1:
            pair = frozenset([dist.get_rank(), dist.get_global_rank(group, args[1])])
            self._sender_of = {address: entry for address, entry in self._sender_of.items() if entry[0]() is not None}
            self._sender_of |= {tensor.data_ptr(): (weakref.ref(tensor), pair) for tensor in args[0]}
        elif name == "allreduce" and self._is_in_forward():  # as in a hand-written tensor-parallel layer
            self._partners.sharing.add(_ranks_of(group))


def _meshes_of(parameters: Iterable[torch.Tensor]) -> Iterator[frozenset[int]]:
    """Yields the ranks of each process group in the device meshes of these parameters."""
    for mesh in {getattr(parameter, "device_mesh", None) for parameter in parameters} - {None}:
        yield from _groups_of(mesh)


def _groups_of(mesh: Any) -> Iterator[frozenset[int]]:
    return map(_ranks_of, mesh.get_all_groups())


def _ranks_of(group: Any) -> frozenset[int]:
    return frozenset(dist.get_process_group_ranks(group))
