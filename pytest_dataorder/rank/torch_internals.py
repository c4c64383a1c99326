"""Every use of torch's private names."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch.serialization
from torch._C._distributed_c10d import FileStore, HashStore
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import IterableDataset
from torch.utils.data._utils.fetch import _IterableDatasetFetcher, _MapDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

__all__ = ["FileStore", "HashStore"]

LoaderIterator = _BaseDataLoaderIter
FILE_WRITER = torch.serialization._open_zipfile_writer_file  # torch.save opens its file in C++, from this class
MODULE_TO = torch._C._nn._parse_to  # reads the arguments of Module.to
without_modes = torch._C.DisableTorchFunction


def before_each_iterator(action: Callable[[Any], None]) -> None:
    """`action(loader)` runs as any DataLoader starts an iterator, before its workers do."""
    start = LoaderIterator.__init__

    def act_and_start(iterator: Any, loader: Any) -> None:
        action(loader)
        start(iterator, loader)

    LoaderIterator.__init__ = act_and_start  # type: ignore[method-assign, assignment]


class LoaderPass:
    """One iterator going through its loader once."""

    def __init__(self, iterator: Any) -> None:
        self.dataset, self.workers = iterator._dataset, iterator._num_workers
        self.drops_last = iterator._drop_last if iterator._auto_collation else None
        self.has_indices = not isinstance(self.dataset, IterableDataset) and getattr(iterator, "_in_order", True)
        self.pending: deque[Any] = deque()  # indices that were asked for
        self.handed_over = 0
        self.exhausted = False


def after_each_batch(action: Callable[[LoaderPass, Any, Any], None]) -> None:
    """`action(loader_pass, indices, batch)` runs as a DataLoader hands over a batch. A stream has no indices."""
    next_index, next_batch, reset = LoaderIterator._next_index, LoaderIterator.__next__, LoaderIterator._reset

    def pass_of(iterator: Any) -> LoaderPass:
        if "_dataorder_pass" not in vars(iterator):
            iterator._dataorder_pass = LoaderPass(iterator)
        return iterator._dataorder_pass  # type: ignore[no-any-return]

    def note_indices(iterator: Any) -> Any:
        indices = next_index(iterator)  # type: ignore[no-untyped-call]
        if (current := pass_of(iterator)).has_indices:
            current.pending.append(indices)
        return indices

    def hand_over(iterator: Any) -> Any:
        try:
            batch = next_batch(iterator)
        except StopIteration:
            pass_of(iterator).exhausted = True
            raise
        finally:  # a batch that raised is used up too
            current = pass_of(iterator)
            indices = current.pending.popleft() if current.pending else None
        current.handed_over += 1
        action(current, indices, batch)
        return batch

    def start_anew(iterator: Any, *args: Any, **kwargs: Any) -> None:
        vars(iterator).pop("_dataorder_pass", None)
        reset(iterator, *args, **kwargs)

    for name, method in (("_next_index", note_indices), ("__next__", hand_over), ("_reset", start_anew)):
        setattr(LoaderIterator, name, method)


def around_each_backward(wrapper: Callable[[Sequence[Any], Callable[[], Any]], Any]) -> None:
    """`wrapper(roots, run)` stands in for each backward pass that computes gradients of parameters."""
    run = torch.autograd._engine_run_backward  # type: ignore[attr-defined]

    def wrapped(roots: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs["accumulate_grad"] or any(isinstance(each, torch.nn.Parameter) for each in args[3]):
            return wrapper(roots, lambda: run(roots, *args, **kwargs))
        return run(roots, *args, **kwargs)

    torch.autograd._engine_run_backward = wrapped  # type: ignore[attr-defined, assignment]


def before_each_save(action: Callable[[str], None]) -> None:
    """`action(path)` runs as torch.save opens a file, which no audit event tells of."""
    start = FILE_WRITER.__init__

    def act_and_start(writer: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        action(str(name))
        start(writer, name, *args, **kwargs)

    FILE_WRITER.__init__ = act_and_start  # type: ignore[method-assign, assignment]


def around_each_fetch(wrapper: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """`wrapper(fetcher, fetch)` stands in for reading and collating one batch, in forked workers too."""
    for kind in (_MapDatasetFetcher, _IterableDatasetFetcher):

        def wrapped(fetcher: Any, indices: Any, fetch: Any = kind.fetch) -> Any:
            return wrapper(fetcher, lambda: fetch(fetcher, indices))

        kind.fetch = wrapped  # type: ignore[method-assign]


def fetcher_parts(fetcher: Any) -> dict[str, Any]:
    iterator = getattr(fetcher, "dataset_iter", None)
    return {"dataset": fetcher.dataset, "iter(dataset)": iterator, "collate_fn": fetcher.collate_fn}


def unsync_batch_norm() -> None:
    """SyncBatchNorm and DDP both refuse to do it on CPUs."""
    torch.nn.SyncBatchNorm.forward = torch.nn.BatchNorm1d.forward  # type: ignore[method-assign]
    DistributedDataParallel._passing_sync_batchnorm_handle = lambda *args: None  # type: ignore[method-assign]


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
