"""Reports a script that fails before it trains as one failure, and says whose bug that is.

To find out, the script is run once more *unwatched*: still in the sandbox, but without our hooks on torch.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from dataclasses import replace

from ..checks import CHECKS
from ..checks.batches.first_try import rejected_its_arguments
from ..checks.runs.trial import Trial
from ..records.history import History, RunError
from ..records.options import REAL, GpuChoice
from ..records.plan import Probe
from ..records.results import Result, skipped
from . import gpus

_THE_SCRIPTS = "it also fails without our hooks, so the bug is in the script or the command"
_PERHAPS_THE_SANDBOX = (
    "it also fails without our hooks, but that run was in our sandbox too. "
    "Run the command without dataorder. If it trains then, the bug is ours, so please report it"
)
_NO_GPU = "the script needs a GPU, and this run has none. Simulate one with gpu=True"
_OURS = "the script trains without our hooks, so the bug is ours. Please report it"
_ON_THE_SIMULATED_GPU = (
    "it also fails without our hooks, on the simulated GPU. If it trains on a real one, the bug is ours"
)
_UNCLEAR = "the bug may be the script's or ours. Without our hooks it fails in another way: {}"


def fails_before_training(trial: Trial) -> bool:
    """A batch counts once its backward pass begins, which may be the very thing that fails."""
    history = trial.discovery_run
    most_batches = 1 if history.fault else 0
    return history.is_script and len(history.streams[0]) <= most_batches and trial.obstacle is not None


def as_one_failure(trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    """One check reports it, and the others are skipped. That is the first to judge restarts, if it is not excused."""
    reporter = min(results, key=lambda name: (name in trial.options.excused, not CHECKS[name].judges_restarts))
    merged = dict.fromkeys(results, skipped(f"the script does not train, as the {reporter} check reports"))
    merged[reporter] = _with_blame(trial, results[reporter])
    return merged


def _with_blame(trial: Trial, result: Result) -> Result:
    fault = trial.discovery_run.fault
    if fault is None or fault.kind != "crash":
        return result
    may_lack_a_gpu = gpus.crashed_over_a_gpu(trial.discovery_run) and not trial.options.gpu
    if may_lack_a_gpu and gpus.is_helped(trial.discovery_run, trial.with_gpu(True).discovery_run):
        return result.with_fix(_NO_GPU)

    is_real = trial.options.gpu == REAL
    unwatched = _unwatched(trial, gpu=REAL if is_real else False)
    blame = _THE_SCRIPTS
    fails_differently = unwatched.fault and _error_of(unwatched.fault) != _error_of(fault)
    if fails_differently and not is_real and (trial.options.gpu or gpus.crashed_over_a_gpu(unwatched)):
        unwatched = _unwatched(trial, gpu=True)
        blame = _ON_THE_SIMULATED_GPU

    if unwatched.fault is None:
        # A run without a GPU may pass by the code that fails, so it does not show that our hooks are at fault.
        fails_on_the_gpu = trial.options.gpu and _unwatched(trial, gpu=trial.options.gpu).fault
        blame = _ON_THE_SIMULATED_GPU if fails_on_the_gpu else _OURS
        return replace(result, status="inconclusive", symptom=None).with_details(blame)
    if _error_of(unwatched.fault) != _error_of(fault):
        return result.with_details(_UNCLEAR.format(unwatched.fault.headline))
    if not _rules_out_the_sandbox(unwatched, unwatched.fault):
        return result.with_details(_PERHAPS_THE_SANDBOX)
    return result.with_details(blame)


def _rules_out_the_sandbox(history: History, fault: RunError) -> bool:
    """No run goes without the sandbox, so the error itself has to show that. A death in native code never does."""
    if rejected_its_arguments(fault):
        return True
    if not fault.raised or history.sandbox_may_matter:
        return False
    error = getattr(builtins, fault.raised, OSError)  # a library's own error may be about files or programs
    return not issubclass(error, (OSError, RuntimeError))


def _unwatched(trial: Trial, *, gpu: GpuChoice) -> History:
    return trial.runs.history_of(trial.new_plan("unwatched", gpu=gpu, probe=Probe(unwatched=True)))


def _error_of(fault: RunError) -> str:
    """The error's text, without what differs from run to run: ranks, ports, addresses and the run's folders."""
    return re.sub(r"\S*[\d/]\S*", "", fault.headline)
