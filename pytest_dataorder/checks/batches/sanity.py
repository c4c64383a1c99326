"""Finds reasons why a run cannot support a verdict: it did not finish, or its data could not show a bug.

The checks call this before they compare runs, and report the result in place of a comparison.
"""

from ...records.history import OWN_LOOP, History, RunError, Source, Stream
from ...records.results import Result, failed, inconclusive
from ...records.words import count
from .samples import all_alike


def of_run_error(
    fault: RunError, history: History, when: str, offset: int = 0, reference: Stream | None = None
) -> Result:
    """Returns the result for a run that did not finish.

    It is inconclusive if the cause lies in the test's setup or the machine, and a failure otherwise. `when` opens the
    headline. For a restart, `offset` is the position in `reference` from which it resumed.
    """
    if fault.kind in ("misuse", "disk-full", "skip", "limit", "sandbox"):
        return inconclusive(fault.headline, *fault.details, fix=fault.fix, rank=fault.rank, fault=fault)
    stream = history.streams[fault.rank]
    timeline = stream if reference is None else reference
    epoch, step = timeline.locate(offset + len(stream))
    return failed(
        fault.kind, f"{when}, {fault.headline}", *fault.details, rank=fault.rank, epoch=epoch, step=step, fault=fault
    )


def nothing_to_check(history: History, *, workers: int, epochs: int, needs_offers: bool) -> Result | None:
    """Returns an inconclusive result if the run recorded too little to check, and otherwise None.

    With `needs_offers`, the job must also have offered a point at which it could save.
    """
    first = history.streams[0]
    own_loop = first.facts.driver == OWN_LOOP
    if not len(first) and own_loop:
        fix = "return the loader, or call job.record(batch, epoch=...) for each batch"
        return inconclusive("nothing was recorded on rank 0", fix=fix)
    if not len(first):
        return inconclusive("nothing was recorded on rank 0, since the loader is empty")
    if short := _short_epoch(history, epochs):
        return short
    if unfit := nothing_to_compare(history, workers=workers):
        return unfit
    if needs_offers and not first.offers and not first.facts.offered_at_start:
        return inconclusive("the loop never calls job.checkpoint", fix="call it wherever the job could save")
    return None


def nothing_to_compare(history: History, *, workers: int) -> Result | None:
    """Returns an inconclusive result if any order would pass or the loader ignores `workers`, and otherwise None."""
    streams, first = history.streams, history.streams[0]
    if all(len(set(stream.digests)) <= 1 for stream in streams):
        return inconclusive("all batches are equal, so any order would pass", fix="use data whose samples differ")
    if _differs_only_in_size(first) and all_alike(history):
        return inconclusive("all samples are equal, so any order would pass", fix="use data whose samples differ")
    if workers and all(stream.facts.workers == 0 for stream in streams):
        return inconclusive(
            f"the test asks for {count(workers, 'worker')}, and the loader has none",
            fix=f"pass {'{workers}' if history.is_script else 'job.workers'} to it, or set workers=0",
        )
    return None


def _differs_only_in_size(stream: Stream) -> bool:
    """False if two batches of one size differ, which equal samples cannot cause.

    Ordinary data shows that within a few batches, whereas `all_alike` reads the whole run from disk.
    """
    digest_by_size: dict[tuple[int, ...], int] = {}
    for digest, batch in zip(stream.digests, stream.batches, strict=True):
        size = tuple(len(rows) for view, rows in batch.views.items() if view.source in (Source.NUMBERS, Source.ROWS))
        if digest_by_size.setdefault(size, digest) != digest:
            return False
    return True


def _short_epoch(history: History, epochs: int) -> Result | None:
    """Returns an inconclusive result if an epoch has only one batch or none, and otherwise None."""
    first = history.streams[0]
    sizes = [len(span) for span in first.epochs]
    epochs_entered = first.facts.epochs_entered
    if len(sizes) > 1 and not epochs_entered:
        sizes.pop()  # outside the standard loop, a step limit may end the last epoch anywhere
    if 1 in sizes:
        reason = f"epoch {sizes.index(1)} has one batch, so no checkpoint can lie inside it"
        return inconclusive(reason, fix="use more samples or smaller batches")
    # In the user's own loop, the only sign of empty epochs is that it keeps offering to save after its last batch.
    idle_offers = len(first.offers) > 2 and first.offers[-3] == len(first)
    ran_dry = first.facts.driver == OWN_LOOP and "epochs" in history.read and idle_offers
    expected_epochs = epochs if ran_dry else epochs_entered
    if len(first.epochs) < expected_epochs:
        return inconclusive(
            f"only {len(first.epochs)} of {epochs} epochs had any batch. An iterator is used up after one pass",
            fix="return a loader that starts over, or set steps= or epochs=1",
        )
    return None
