"""Every use of torch's private names."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch.serialization
from torch._C._distributed_c10d import FileStore, HashStore, ProcessGroup
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import IterableDataset
from torch.utils.data._utils.fetch import _IterableDatasetFetcher, _MapDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .patches import patch

__all__ = ["FileStore", "HashStore"]

LoaderIterator = _BaseDataLoaderIter
FILE_WRITER = torch.serialization._open_zipfile_writer_file  # torch.save opens its file in C++, from this class
MODULE_TO = torch._C._nn._parse_to  # reads the arguments of Module.to
without_modes = torch._C.DisableTorchFunction
without_transforms = torch._C._DisableFuncTorch  # those of torch.func
COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "barrier", "monitored_barrier", "gather", "scatter"),
    *("allgather", "allgather_coalesced", "_allgather_base", "allgather_into_tensor_coalesced", "all_gather_single"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced", "reduce_scatter_single"),
    *("alltoall", "alltoall_base", "all_to_all_single", "send", "recv", "recv_anysource"),
)


def before_each_iterator(action: Callable[[Any], None]) -> None:
    """`action(loader)` runs as any DataLoader starts an iterator, before its workers do."""
    patch(LoaderIterator, "__init__").before(lambda iterator, loader: action(loader))


class LoaderPass:
    """One iterator going through its loader once."""

    def __init__(self, iterator: Any) -> None:
        self.dataset, self.workers = iterator._dataset, iterator._num_workers
        self.drops_last = iterator._drop_last if iterator._auto_collation else None
        self.has_indices = not isinstance(self.dataset, IterableDataset) and getattr(iterator, "_in_order", True)
        self.pending: deque[Any] = deque()  # indices that were asked for
        self.handed_over = 0
        self.exhausted = False
        self.length: int | None = None
        with suppress(Exception):  # loaders have many ways to say that they do not know
            self.length = len(iterator) if self.has_indices else None


def after_each_hand_over(action: Callable[[], None]) -> None:
    patch(LoaderIterator, "__next__").after(lambda iterator: action())


def after_each_batch(action: Callable[[LoaderPass, Any, Any], None]) -> None:
    """`action(loader_pass, indices, batch)` runs as a DataLoader hands over a batch. A stream has no indices."""
    _follow_passes().append(action)


@cache
def _follow_passes() -> list[Callable[[LoaderPass, Any, Any], None]]:
    actions: list[Callable[[LoaderPass, Any, Any], None]] = []

    def pass_of(iterator: Any) -> LoaderPass:
        if "_dataorder_pass" not in vars(iterator):
            iterator._dataorder_pass = LoaderPass(iterator)
        return iterator._dataorder_pass  # type: ignore[no-any-return]

    def note_indices(next_index: Any, iterator: Any) -> Any:
        indices = next_index(iterator)
        if (current := pass_of(iterator)).has_indices:
            current.pending.append(indices)
        return indices

    def hand_over(next_batch: Any, iterator: Any) -> Any:
        try:
            batch = next_batch(iterator)
        except StopIteration:
            pass_of(iterator).exhausted = True
            raise
        finally:  # a batch that raised is used up too
            current = pass_of(iterator)
            indices = current.pending.popleft() if current.pending else None
        current.handed_over += 1
        for action in actions:
            action(current, indices, batch)
        return batch

    patch(LoaderIterator, "_next_index").around(note_indices)
    patch(LoaderIterator, "__next__").around(hand_over)
    patch(LoaderIterator, "_reset").before(lambda iterator, *_, **__: vars(iterator).pop("_dataorder_pass", None))
    return actions


def around_each_backward(wrapper: Callable[[Sequence[Any], Sequence[Any] | None, Callable[[], Any]], Any]) -> None:
    """`wrapper(roots, inputs, run)` stands in for each backward pass. Without inputs, it fills in `.grad`."""

    def wrapped(run: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(roots, None if kwargs["accumulate_grad"] else args[3], lambda: run(roots, *args, **kwargs))

    patch(torch.autograd, "_engine_run_backward").around(wrapped)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """What a transform of torch.func was given."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def version_of(tensor: torch.Tensor) -> int:
    """Counts the changes in place."""
    return 0 if tensor.is_inference() else tensor._version


def before_each_save(action: Callable[[str], None]) -> None:
    """`action(path)` runs as torch.save opens a file, which no audit event tells of."""
    patch(FILE_WRITER, "__init__").before(lambda writer, name, *_, **__: action(str(name)))


def before_each_collective(action: Callable[..., None]) -> None:
    """`action(name, group, *arguments)`"""
    methods = [(ProcessGroup, name) for name in COLLECTIVES if hasattr(ProcessGroup, name)]
    for owner, name in (*methods, (torch.distributed, "_broadcast_coalesced")):
        patch(owner, name).before(partial(action, name))


def around_each_fetch(wrapper: Callable[[Any, Any, Callable[[], Any]], Any]) -> None:
    """`wrapper(fetcher, indices, fetch)` stands in for reading and collating one batch, in forked workers too."""
    for kind in (_MapDatasetFetcher, _IterableDatasetFetcher):
        patch(kind, "fetch").around(
            lambda fetch, fetcher, indices: wrapper(fetcher, indices, lambda: fetch(fetcher, indices))
        )


def fetcher_parts(fetcher: Any) -> dict[str, Any]:
    iterator = getattr(fetcher, "dataset_iter", None)
    return {"dataset": fetcher.dataset, "iter(dataset)": iterator, "collate_fn": fetcher.collate_fn}


def unsync_batch_norm() -> None:
    """SyncBatchNorm and DDP both refuse to do it on CPUs."""
    patch(torch.nn.SyncBatchNorm, "forward").instead(torch.nn.BatchNorm1d.forward)
    patch(DistributedDataParallel, "_passing_sync_batchnorm_handle").instead(lambda *args: None)


def saved_buffers(model: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """Those that a state_dict holds. The others are caches."""
    return [
        (f"{prefix}.{name}".lstrip("."), buffer)
        for prefix, module in model.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in getattr(module, "_non_persistent_buffers_set", ())
    ]


def is_wrapper(tensor: torch.Tensor) -> bool:
    """A subclass whose data lies in other tensors, or nowhere."""
    kind = type(tensor)
    return (
        kind is not torch.Tensor
        and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        and not tensor.is_nested
    )
