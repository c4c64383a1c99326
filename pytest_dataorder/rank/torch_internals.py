"""Every use of torch's private names."""

from collections.abc import Callable
from typing import Any

import torch.serialization
from torch._C._distributed_c10d import FileStore, HashStore
from torch.utils.data.dataloader import _BaseDataLoaderIter

__all__ = ["FILE_WRITER", "FileStore", "HashStore", "LoaderIterator", "before_each_iterator"]

LoaderIterator = _BaseDataLoaderIter
FILE_WRITER = torch.serialization._open_zipfile_writer_file  # torch.save opens its file in C++, from this class


def before_each_iterator(action: Callable[[Any], None]) -> None:
    """`action(loader)` runs as any DataLoader starts an iterator, before its workers do."""
    start = LoaderIterator.__init__

    def act_and_start(iterator: Any, loader: Any) -> None:
        action(loader)
        start(iterator, loader)

    LoaderIterator.__init__ = act_and_start  # type: ignore[method-assign, assignment]
