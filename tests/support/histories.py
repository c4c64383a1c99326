"""Histories made by hand, for the checks, which are pure functions of them."""

from pytest_dataorder.records.history import Batch, Facts, Field, History, Source, Stream, View


def stream(epochs, *, ids=True, salt=lambda position: 0, offers=None, **facts):
    """`epochs` is a list of lists of batches, each a tuple of sample ids. `salt` changes a batch's contents."""
    flat = [(label, batch) for label, epoch in enumerate(epochs) for batch in epoch]
    batches = [
        Batch(
            batch if ids else None,
            {"id": Field(hash(batch), "ids", batch), "x": Field(salt(at), "int", (salt(at),))},
            {} if ids else {View(Source.NUMBERS, "id"): batch},
        )
        for at, (_, batch) in enumerate(flat)
    ]
    digests = [hash((batch, salt(at))) for at, (_, batch) in enumerate(flat)]
    keys = [hash(batch) for _, batch in flat] if ids else digests
    if offers is None:
        ends = [sum(map(len, epochs[: index + 1])) for index in range(len(epochs))]
        offers = sorted([*range(1, len(flat) + 1), *ends])
    return Stream(
        [label for label, _ in flat], digests, keys, batches, offers, Facts(**{"offered_at_start": True, **facts})
    )


def distinct_epochs(count, size):
    return [
        [(100 * (epoch * size + step), 100 * (epoch * size + step) + 1) for step in range(size)]
        for epoch in range(count)
    ]


def dealt(orders, ranks, size=4, **more):
    """One stream per rank, with each epoch's order dealt out in turns."""
    return [stream([batched(order[rank::ranks], size) for order in orders], **more) for rank in range(ranks)]


def batched(samples, size=4):
    return [tuple(samples[at : at + size]) for at in range(0, len(samples), size)]


def history(*streams):
    return History(streams)
