"""Installs what a run's plan asks for, before the job's own code runs. `main` and `external_rank` both use it."""

from __future__ import annotations

from ..fake_cuda.machine import simulate_gpus
from ..fake_cuda.trainers import use_one_device_each
from ..patching.torch_internals import turn_compiling_off
from .injection.fixed_augmentation import FixedAugmentation
from .injection.fixed_rng import fix_the_rng
from .injection.permutations import watch_permutations
from .recording.recorder import Recorder


def give_gpus(recorder: Recorder, number: int) -> None:
    """Simulates `number` GPUs, if the plan asks for GPUs and no real ones are available."""
    if recorder.plan.gpu and simulate_gpus(number):
        recorder.facts.has_simulated_gpu = True
        use_one_device_each(number)
        turn_compiling_off()


def start_experiments(recorder: Recorder) -> None:
    """Installs the plan's experiments that watch or fix shuffles and random numbers."""
    plan = recorder.plan
    if plan.probe.fixed_permutations or plan.probe.epoch_starts:
        watch_permutations(recorder.facts, plan.probe)
    if plan.probe.fixed_rng:
        fix_the_rng()
    if plan.probe.fixed_rng or plan.probe.finds_draws or plan.fixed_rng_lines:
        FixedAugmentation(plan, recorder.folder, lambda: recorder.position)
