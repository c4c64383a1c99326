"""Prints the seconds that the rules take on a packed stream of this many tokens: for a resume, and for `partition`."""

import sys
import time
from pathlib import Path

import numpy

from pytest_dataorder.checks.batches import resume
from pytest_dataorder.checks.partition import coverage
from pytest_dataorder.records.history import History
from pytest_dataorder.records.options import Allow

sys.path.append(str(Path(__file__).parents[1] / "support"))
from packing import recorded

BATCH = (8, 512)
STEPS = int(sys.argv[1]) // (BATCH[0] * BATCH[1])
WEIGHTS = 1 / numpy.arange(1, 50_000)
TEXT = numpy.random.default_rng(0).choice(len(WEIGHTS), (STEPS + 1) * BATCH[0] * BATCH[1], p=WEIGHTS / WEIGHTS.sum())


def run_on(text, steps):
    return recorded(text[: steps * BATCH[0] * BATCH[1]].reshape(steps, *BATCH), step_bound=True)


def seconds(judge):
    started = time.perf_counter()
    result = judge()
    return result, time.perf_counter() - started


whole = run_on(TEXT, STEPS)
cut = STEPS // 2
restart = run_on(TEXT[cut * BATCH[0] * BATCH[1] + 37 :], STEPS - cut)
failure, resuming = seconds(lambda: resume.continues(History([whole]), [cut], History([restart]), Allow(), ""))
assert "37 tokens were skipped" in failure.details

ranks = History([run_on(TEXT[rank * len(TEXT) // 4 :], STEPS // 4) for rank in range(2)])
result, sharing = seconds(lambda: coverage.compare(ranks, [[0], [1]], whole, workers=0).result)
assert (result.status, result.warnings) == ("passed", ())
print(resuming, sharing)
