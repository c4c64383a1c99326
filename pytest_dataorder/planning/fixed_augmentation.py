"""Augmentation makes a sample look new each time. With its draws held still, it can be recognised."""

from __future__ import annotations

from dataclasses import replace

from ..compare import samples
from ..records.plan import Probe
from .thresholds import MOST_DRAWING_LINES
from .trial import Trial


def with_fixed_augmentation(trial: Trial) -> Trial | None:
    """None if that does not help. A line whose draws only pick or order samples goes on drawing."""
    if trial.has_fixed_augmentation:
        return None
    plan = replace(
        trial.discovery_plan, name="draws held still", watch_draws=False, probe=Probe(), fixed_rng_lines=frozenset()
    )
    plain = trial.runs.run(replace(plan, probe=Probe(finds_draws=True)))
    lines = plain.streams[0].facts.drawing_lines
    if plain.fault or not 0 < len(lines) <= MOST_DRAWING_LINES:
        return None
    all_still = replace(plan, fixed_rng_lines=lines)
    freed = {line: replace(plan, fixed_rng_lines=lines - {line}) for line in lines}
    trial.runs.run_all([all_still, *freed.values()])
    augmenting = frozenset(
        line for line in lines if not samples.look_the_same(trial.runs.run(freed[line]), trial.runs.run(all_still))
    )
    if augmenting and samples.samples_identifiable_with_fixed_rng(
        plain, trial.runs.run(replace(plan, fixed_rng_lines=augmenting))
    ):
        return replace(trial, fixed_rng_lines=trial.fixed_rng_lines | augmenting, has_fixed_augmentation=True)
    return None
