"""Every use of torch's private names."""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch.serialization
from torch._C._distributed_c10d import FileStore, HashStore
from torch.utils.data import IterableDataset
from torch.utils.data._utils.fetch import _IterableDatasetFetcher, _MapDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

__all__ = ["FileStore", "HashStore"]

LoaderIterator = _BaseDataLoaderIter
FILE_WRITER = torch.serialization._open_zipfile_writer_file  # torch.save opens its file in C++, from this class


def before_each_iterator(action: Callable[[Any], None]) -> None:
    """`action(loader)` runs as any DataLoader starts an iterator, before its workers do."""
    start = LoaderIterator.__init__

    def act_and_start(iterator: Any, loader: Any) -> None:
        action(loader)
        start(iterator, loader)

    LoaderIterator.__init__ = act_and_start  # type: ignore[method-assign, assignment]


def after_each_batch(action: Callable[[Any, Any, Any], None]) -> None:
    """`action(dataset, indices, batch)` runs as a DataLoader hands over a batch of a map-style dataset."""
    next_index, next_batch, reset = LoaderIterator._next_index, LoaderIterator.__next__, LoaderIterator._reset

    def note_indices(iterator: Any) -> Any:
        indices = next_index(iterator)  # type: ignore[no-untyped-call]
        if not isinstance(iterator._dataset, IterableDataset) and getattr(iterator, "_in_order", True):
            vars(iterator).setdefault("_dataorder_pending", deque()).append(indices)
        return indices

    def hand_over(iterator: Any) -> Any:
        try:
            batch = next_batch(iterator)
        finally:  # a batch that raised is used up too
            pending = vars(iterator).get("_dataorder_pending")
            indices = pending.popleft() if pending else None
        if indices is not None:
            action(iterator._dataset, indices, batch)
        return batch

    def forget_pending(iterator: Any, *args: Any, **kwargs: Any) -> None:
        vars(iterator).pop("_dataorder_pending", None)
        reset(iterator, *args, **kwargs)

    for name, method in (("_next_index", note_indices), ("__next__", hand_over), ("_reset", forget_pending)):
        setattr(LoaderIterator, name, method)


def around_each_fetch(wrapper: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """`wrapper(fetcher, fetch)` stands in for reading and collating one batch, in forked workers too."""
    for kind in (_MapDatasetFetcher, _IterableDatasetFetcher):

        def wrapped(fetcher: Any, indices: Any, fetch: Any = kind.fetch) -> Any:
            return wrapper(fetcher, lambda: fetch(fetcher, indices))

        kind.fetch = wrapped  # type: ignore[method-assign]


def fetcher_parts(fetcher: Any) -> dict[str, Any]:
    iterator = getattr(fetcher, "dataset_iter", None)
    return {"dataset": fetcher.dataset, "iter(dataset)": iterator, "collate_fn": fetcher.collate_fn}
