"""Reasons why an uninterrupted run cannot support a verdict."""

from ..records.history import OWN_LOOP, Fault, History, Stream
from ..records.results import Result, failed, inconclusive
from ..records.words import count
from .samples import all_alike

_MOST_SIZES = 16  # of batches; with more different ones than this, their samples differ too


def of_fault(fault: Fault, history: History, when: str, offset: int = 0, reference: Stream | None = None) -> Result:
    """The result of a run that did not finish."""
    if fault.kind in ("misuse", "disk-full", "skip", "limit", "sandbox"):
        return inconclusive(fault.headline, *fault.lines, rank=fault.rank, fault=fault)
    stream = history.streams[fault.rank]
    epoch, step = (stream if reference is None else reference).locate(offset + len(stream))
    return failed(
        fault.kind, f"{when}, {fault.headline}", *fault.lines, rank=fault.rank, epoch=epoch, step=step, fault=fault
    )


def nothing_to_check(history: History, *, workers: int, epochs: int, needs_offers: bool) -> Result | None:
    first = history.streams[0]
    own_loop = first.facts.driver == OWN_LOOP
    if not len(first):
        advice = (
            "return the loader, or call job.record(batch, epoch=...) for each batch"
            if own_loop
            else "the loader is empty"
        )
        return inconclusive(f"nothing was recorded on rank 0: {advice}")
    if short := _short_epoch(history, epochs):
        return inconclusive(short)
    if unfit := nothing_to_compare(history, workers=workers):
        return unfit
    if needs_offers and not first.offers and not first.facts.offered_at_start:
        return inconclusive("no checkpoint was offered: call job.checkpoint(save) wherever the job could save")
    return None


def nothing_to_compare(history: History, *, workers: int) -> Result | None:
    streams, first = history.streams, history.streams[0]
    if all(len(set(stream.digests)) <= 1 for stream in streams):
        return inconclusive("all batches are equal, so any order would pass: use data whose samples differ")
    if len(set(first.digests)) <= _MOST_SIZES and all_alike(history):
        return inconclusive("all samples are equal, so any order would pass: use data whose samples differ")
    if workers and all(stream.facts.workers == 0 for stream in streams):
        return inconclusive(
            f"the cell asks for {count(workers, 'worker')} and the loader has none: "
            f"pass {'{workers}' if history.is_script else 'job.workers'} to it, or set workers=0"
        )
    return None


def _short_epoch(history: History, epochs: int) -> str | None:
    first = history.streams[0]
    sizes = [len(span) for span in first.epochs]
    standard = first.facts.epochs_entered
    if len(sizes) > 1 and not standard:
        sizes.pop()  # a step count may end another loop anywhere
    if 1 in sizes:
        return f"epoch {sizes.index(1)} has one batch, so it cannot be cut: use more samples or smaller batches"
    # An own loop shows its empty epochs only by going on offering after its last batch.
    idle_offers = len(first.offers) > 2 and first.offers[-3] == len(first)
    ran_dry = first.facts.driver == OWN_LOOP and "epochs" in history.read and idle_offers
    if len(first.epochs) < (epochs if ran_dry else standard):
        return (
            f"only {len(first.epochs)} of {epochs} epochs had any batch: a generator or iterator is used up after one "
            "pass; return a loader that starts over, or set steps= or epochs=1"
        )
    return None
