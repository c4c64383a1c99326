"""Histories made by hand, for the checks, which are pure functions of them."""

from pytest_dataorder.history import Batch, Facts, Field, History, Stream


def stream(epochs, *, ids=True, salt=lambda position: 0, offers=None):
    """`epochs` is a list of lists of batches, each a tuple of sample ids. `salt` changes a batch's contents."""
    flat = [(label, batch) for label, epoch in enumerate(epochs) for batch in epoch]
    batches = [
        Batch(
            batch if ids else None, {"id": Field(hash(batch), "ids", batch), "x": Field(salt(at), "int", (salt(at),))}
        )
        for at, (_, batch) in enumerate(flat)
    ]
    digests = [hash((batch, salt(at))) for at, (_, batch) in enumerate(flat)]
    keys = [hash(batch) for _, batch in flat] if ids else digests
    if offers is None:
        ends = [sum(map(len, epochs[: index + 1])) for index in range(len(epochs))]
        offers = sorted([*range(1, len(flat) + 1), *ends])
    return Stream([label for label, _ in flat], digests, keys, batches, offers, Facts(offered_at_start=True))


def distinct_epochs(count, size):
    return [
        [(100 * (epoch * size + step), 100 * (epoch * size + step) + 1) for step in range(size)]
        for epoch in range(count)
    ]


def history(*streams):
    return History(streams)
