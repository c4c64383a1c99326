"""Fixes the RNG of a job's augmentation, so that its samples can be recognised.

Augmentation makes a sample look new each time. The engine uses this module when a check could not tell samples apart.
"""

from __future__ import annotations

from dataclasses import replace

from ..compare import samples
from ..records.plan import Probe
from .thresholds import MOST_DRAWING_LINES
from .trial import Trial


def with_fixed_augmentation(trial: Trial) -> Trial | None:
    """Returns the trial with a fixed RNG on the source lines that augment, or None if that does not help.

    It takes one run for each line that uses random numbers. A line that only picks or orders samples stays random.
    """
    if trial.has_fixed_augmentation:
        return None
    plan = replace(
        trial.discovery_plan,
        name="draws held still",
        watch_dataset_rngs=False,
        probe=Probe(),
        fixed_rng_lines=frozenset(),
    )
    plain = trial.runs.run(replace(plan, probe=Probe(finds_draws=True)))
    lines = plain.streams[0].facts.drawing_lines
    if plain.fault or not 0 < len(lines) <= MOST_DRAWING_LINES:
        return None
    all_fixed = replace(plan, fixed_rng_lines=lines)
    all_fixed_but = {line: replace(plan, fixed_rng_lines=lines - {line}) for line in lines}
    trial.runs.run_all([all_fixed, *all_fixed_but.values()])
    # A line augments if the samples look different once it alone is random again.
    augmenting = frozenset(
        line
        for line in lines
        if not samples.look_the_same(trial.runs.run(all_fixed_but[line]), trial.runs.run(all_fixed))
    )
    if not augmenting:
        return None
    unaugmented = trial.runs.run(replace(plan, fixed_rng_lines=augmenting))
    if samples.samples_identifiable_with_fixed_rng(plain, unaugmented):
        return replace(trial, fixed_rng_lines=trial.fixed_rng_lines | augmenting, has_fixed_augmentation=True)
    return None
