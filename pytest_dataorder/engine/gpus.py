"""Tells from a run's history whether the job needs a GPU.

Runs have a real GPU only on request. The engine uses these answers to decide whether to rerun a job with its GPU calls
sent to the CPU, or with a simulated GPU, and to explain a crash.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..checks.base import Check
from ..checks.runs.trial import Needs, Trial
from ..records.history import History
from ..records.results import Result
from .judge import judge

_ABOUT_GPUS = re.compile(r"cuda|gpu|nvidia|accelerator|device_ids|pin_memory", re.IGNORECASE)
_ABOUT_DEVICES = re.compile(r"\bcpu:\d|cuda", re.IGNORECASE)


def asked_for_a_gpu(history: History) -> bool:
    """True if some rank asked for a GPU, and was given the CPU instead."""
    return any(stream.facts.on_cpu for stream in history.streams)


def may_need_the_cpu(history: History) -> bool:
    """True if the run may work once it is given the CPU in place of the GPU it asks for. A script gets that anyway."""
    return crashed_over_a_gpu(history) and not history.is_script and not history.streams[0].facts.has_simulated_gpu


def why_it_may_need_one(history: History) -> str | None:
    """Returns the reason to try the job on a simulated GPU, or None.

    A script can crash for lack of a GPU without mentioning one, so any script that stopped is worth a try.
    """
    if crashed_over_a_gpu(history) or (history.is_script and has_stopped(history)):
        return "does not train without a GPU"
    if any(stream.facts.reads_the_gpus_generator for stream in history.streams):
        return "reads the GPU's random generator"
    return None


def crashes_only_on_cpus(checks: Sequence[Check], trial: Trial, results: Mapping[str, Result]) -> bool:
    """True if a check ended in a crash that does not happen on the simulated GPU.

    A job may train on CPUs and then fail to load there, as transformers does with the device `cpu:0`.
    """
    if trial.options.gpu or trial.obstacle:
        return False
    for check in checks:
        crash = results.get(check.name)
        if crash is None or not is_a_crash(crash):
            continue
        if not (trial.discovery_run.is_script or _ABOUT_DEVICES.search(crash.message)):
            return False
        needs = trial.needs | Needs(only=trial.copies_behind(crash))
        again = judge(check.for_experiments(crash) or check, replace(trial.with_gpu(True), needs=needs))
        return again.status in ("passed", "failed") and again.fault is None
    return False


def is_a_crash(result: Result) -> bool:
    return result.status == "failed" and result.symptom in ("crash", "unsaveable")


def is_helped(without: History, with_one: History) -> bool:
    """True if a simulated GPU makes a difference, given a run without one and a run with one.

    It does if the job then trains, hits one of our own limits, or gets past its GPU error to another error.
    """
    if not has_stopped(with_one):
        return True
    if with_one.fault is None or without.fault is None:
        return False
    if with_one.fault.kind == "limit":
        return True
    return crashed_over_a_gpu(without) and with_one.fault.headline != without.fault.headline


def has_stopped(history: History) -> bool:
    """True if the run crashed, could not save, hit one of our limits, or ended normally without a single batch."""
    if history.fault:
        return history.fault.kind in ("crash", "unsaveable", "limit")
    return not len(history.streams[0])


def crashed_over_a_gpu(history: History) -> bool:
    """True if the run crashed, or could not save, with an error that mentions GPUs."""
    fault = history.fault
    if fault is None or fault.kind not in ("crash", "unsaveable"):
        return False
    return bool(_ABOUT_GPUS.search("\n".join([fault.headline, *fault.lines])))
