"""A nodes.Loader that was resumed from an epoch's last batch goes on reporting that position."""

from torchdata.nodes import IterableWrapper, Loader

first, second, third = (Loader(IterableWrapper(range(4))) for _ in range(3))
items = iter(first)
for _ in range(4):
    next(items)
second.load_state_dict(first.state_dict())
next(iter(second))
third.load_state_dict(second.state_dict())
assert (got := list(third)) == [1, 2, 3], got
