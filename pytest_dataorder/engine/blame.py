"""A script that fails before it trains is one failure, which says whose fault it is."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from dataclasses import replace

from ..checks import CHECKS
from ..compare import gpus
from ..compare.scripts.first_try import rejected_its_arguments
from ..planning.trial import Trial
from ..records.history import Fault, History
from ..records.plan import Probe
from ..records.results import Result, skipped

_THE_SCRIPTS = "the fault is the script's or the command's: it fails unwatched too"
_PERHAPS_THE_SANDBOX = (
    "it fails unwatched too, but that run was also in our sandbox. "
    "Run the command without dataorder: if it trains then, the fault is the plugin's, so please report it"
)
_NO_GPU = "the script needs a GPU, and this run has none: gpu=True gives it a stand-in for one"
_OURS = "the fault is the plugin's: unwatched, the script trains. Please report this"
_ON_THE_STAND_IN = (
    "it fails unwatched too, on the stand-in for a GPU; if it trains on a real one, the fault is the plugin's"
)
_UNCLEAR = "the fault may be the script's or the plugin's: unwatched it fails in another way ({})"


def fails_before_training(trial: Trial) -> bool:
    """A batch counts once its backward pass begins, which may be the very thing that fails."""
    scout = trial.discovery_run
    return scout.is_script and len(scout.streams[0]) <= (scout.fault is not None) and trial.obstacle is not None


def told_once(trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    """By the first check that judges restarts, unless the user has excused it."""
    teller = min(results, key=lambda name: (name in trial.options.excused, not CHECKS[name].judges_restarts))
    others = skipped(f"the script does not train: see {teller}")
    return {name: _with_blame(trial, result) if name == teller else others for name, result in results.items()}


def _with_blame(trial: Trial, result: Result) -> Result:
    fault = trial.discovery_run.fault
    if fault is None or fault.kind != "crash":
        return result
    may_lack_a_gpu = gpus.crashed_over_a_gpu(trial.discovery_run) and not trial.options.gpu
    if may_lack_a_gpu and gpus.is_helped(trial.discovery_run, trial.with_gpu(True).discovery_run):
        return result.with_details(_NO_GPU)
    history, verdict = _unwatched(trial, gpu=False), _THE_SCRIPTS
    is_unlike = history.fault and _error_of(history.fault) != _error_of(fault)
    if is_unlike and (trial.options.gpu or gpus.crashed_over_a_gpu(history)):
        history, verdict = _unwatched(trial, gpu=True), _ON_THE_STAND_IN
    if history.fault is None:
        return replace(result, status="inconclusive", symptom=None).with_details(_OURS)
    if _error_of(history.fault) != _error_of(fault):
        return result.with_details(_UNCLEAR.format(history.fault.headline))
    return result.with_details(verdict if _rules_out_the_sandbox(history, history.fault) else _PERHAPS_THE_SANDBOX)


def _rules_out_the_sandbox(history: History, fault: Fault) -> bool:
    """No run goes without the sandbox, so the error itself has to show that. A death in native code never does."""
    if rejected_its_arguments(fault):
        return True
    if not fault.raised or history.sandbox_may_matter:
        return False
    error = getattr(builtins, fault.raised, OSError)  # a library's own error may be about files or programs
    return not issubclass(error, (OSError, RuntimeError))


def _unwatched(trial: Trial, *, gpu: bool) -> History:
    return trial.runs.run(trial.fresh("unwatched", gpu=gpu, probe=Probe(unwatched=True)))


def _error_of(fault: Fault) -> str:
    """Without what differs from run to run: ranks, ports, addresses and the run's folders."""
    return re.sub(r"\S*[\d/]\S*", "", fault.headline)
