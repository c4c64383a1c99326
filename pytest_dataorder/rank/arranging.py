"""Puts in place what a plan asks for, before the job's own code runs."""

from __future__ import annotations

from .disturb.permutations import watch_permutations
from .disturb.steady import hold_draws_steady
from .disturb.still import StillDraws
from .hooks.torch_internals import turn_compiling_off
from .on_cpu.machine import stand_in_for_gpus
from .on_cpu.trainers import use_one_device_each
from .watch.recorder import Recorder


def give_gpus(recorder: Recorder, number: int) -> None:
    if recorder.plan.gpu and stand_in_for_gpus(number):
        recorder.facts.has_stand_in = True
        use_one_device_each(number)
        turn_compiling_off()


def start_experiments(recorder: Recorder) -> None:
    plan = recorder.plan
    if plan.probe.fixed_permutations or plan.probe.epoch_starts:
        watch_permutations(recorder.facts, plan.probe)
    if plan.probe.steady_draws:
        hold_draws_steady()
    if plan.probe.steady_draws or plan.probe.finds_draws or plan.still_lines:
        StillDraws(plan, recorder.folder, lambda: recorder.position)
