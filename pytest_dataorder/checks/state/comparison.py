"""Asks the three questions of one restart, and words the answers as results."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...records.history import Cut, History
from ...records.plan import Plan
from ...records.results import Curve, Evidence, Result, failed, passed
from ...records.state import TrainingState
from ...records.warnings import NoiseDrownsTraining, SavedTensorDiffers
from ..batches.resume import differing_ranks
from ..runs.requests import Runs
from ..thresholds import GROSS_ERROR, NOISE_FACTOR
from . import loaded, rngs, saves, training
from .pairing import Difference, RankPair, norm, rank_pairs, setting_name
from .training import Errors

_UNSEEN = "the data and all state that we can see are the same, so something else feeds the loss"
_MOST_POINTS = 400  # in a plotted curve


@dataclass(frozen=True, eq=False)
class Comparison:
    """A restart's training state beside that of the uninterrupted run (the reference)."""

    reference: History
    starts: tuple[int, ...]  # the position in the reference from which each rank resumed
    resumed: History
    plan: Plan  # of the restart
    cut: Cut | None
    when: str  # opens each message
    saver: History  # the run that saved the checkpoint. That is the reference, unless it got a signal

    @cached_property
    def ranks(self) -> list[RankPair]:
        return rank_pairs(self.reference, self.starts, self.resumed)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(restarts=1, batches=self.resumed.batch_count, tensors=loaded.count_tensors(self.ranks))

    @cached_property
    def has_the_same_data(self) -> bool:
        return not differing_ranks(self.reference, self.starts, self.resumed)

    @cached_property
    def is_comparable(self) -> bool:
        """Whether the restart has to train as the reference did."""
        return self.has_the_same_data and self._saver_is_exact

    @cached_property
    def _saver_is_exact(self) -> bool:
        """False if noise had already parted the run that saved from the reference."""
        if self.saver is self.reference:
            return True
        errors = training.measure(rank_pairs(self.reference, [0] * len(self.starts), self.saver))
        is_equal = [error.has_equal_weights and error.has_equal_gradients for error in errors.batches]
        return all(is_equal[: self.starts[0]])

    # Was it loaded?

    @cached_property
    def _as_saved(self) -> list[RankPair]:
        """The restart beside a run that held exactly what was saved. It is empty if noise has left us none."""
        ranks = self.ranks if self._saver_is_exact else rank_pairs(self.saver, self.starts, self.resumed)
        return ranks if ranks[0].snapshots() else []

    @cached_property
    def lost_modules(self) -> dict[str, Difference]:
        return loaded.lost_modules(self._as_saved) if self._as_saved else {}

    @cached_property
    def scratch_modules(self) -> set[str]:
        return loaded.scratch_modules(self._as_saved) if self._as_saved else set()

    @cached_property
    def _first_loss(self) -> Difference | None:
        return next(loaded.differences(self._as_saved) if self._as_saved else loaded.omissions(self.ranks), None)

    def not_loaded(self, scratch: Collection[str] = ()) -> Result | None:
        """Returns the failure if something was not loaded. `scratch` has the scratch modules that other runs show."""
        lost = [loss for key, loss in self.lost_modules.items() if key not in {*scratch, *self.scratch_modules}]
        difference = self._first_loss or next(iter(lost), None)
        return difference and self.failure(difference)

    def other_rates_ahead(self, runs: Runs) -> Result | None:
        """Returns the failure if a scheduler would give other learning rates later on.

        If its state differs, both runs are repeated, and step a copy of it far ahead.
        """
        first = self.ranks[0].resumed.first
        if first is None or not loaded.has_another_scheduler(self.ranks[0]):
            return None

        def forecasting(plan: Plan, position: int) -> History:
            stop_after = position + 1 if self.reference.is_script else None
            return runs.history_of(replace(plan, probe=replace(plan.probe, forecast=position), stop_after=stop_after))

        reference = forecasting(self.plan.first, self.starts[0] + first.position)
        pair = rank_pairs(reference, self.starts, forecasting(self.plan, first.position))[0]
        difference = next(loaded.in_forecasts(pair), None)
        return difference and self.failure(difference)

    # Are the RNGs the same?

    @cached_property
    def other_rng(self) -> rngs.OtherRng | None:
        return rngs.other_rng(self.ranks, self.resumed)

    # Does training go on the same?

    @cached_property
    def errors(self) -> Errors:
        return training.measure(self.ranks)

    def departure(self, noise: Errors | None = None) -> Difference | None:
        """Returns the first difference in training that neither the floor nor this noise explains."""
        return training.first_difference(
            self.ranks, self.errors, training.noise_floor(self.reference), noise or Errors()
        )

    def noise(self, runs: Runs) -> Errors:
        """Measures the job's own noise, by repeating the restart.

        Two restarts may also differ because of what they fail to restore. So their noise counts only if two
        uninterrupted runs differ too.
        """
        between_restarts = _errors_of_a_repeat(self.plan, runs)
        if between_restarts.is_exact or _errors_of_a_repeat(self.plan.first, runs).is_exact:
            return Errors()
        return between_restarts

    def goes_on(self, noise: Errors | None = None) -> Result:
        """Judges the training and the later saves of a restart that has the same data."""
        if difference := self.departure(noise):
            return self.failure(self._with_reason(difference))
        findings = self._saved_findings
        for finding in findings:
            if finding.is_weights:
                return self.failure(finding.difference)
        result = passed().with_warnings(*(SavedTensorDiffers(f"{self.when}, {it.difference.text}") for it in findings))
        if noise and NOISE_FACTOR * noise.noise(0).gradients > GROSS_ERROR:
            return result.with_warnings(NoiseDrownsTraining(noise.noise(0).gradients))
        return result

    @cached_property
    def _saved_findings(self) -> list[saves.Finding]:
        return saves.compare(self.reference, self.starts[0], self.resumed, self.plan.ignore, self.errors)

    def _with_reason(self, difference: Difference) -> Difference:
        if difference.symptom != "gradients":
            return difference
        cause = training.visible_reason(self.ranks, difference.batch) or (self.other_rng and self.other_rng.cause)
        if cause:
            return difference._replace(cause=cause.text, fix=cause.fix)
        if difference.cause:
            return difference
        return difference._replace(details=(*difference.details, _UNSEEN))

    def failure(self, difference: Difference) -> Result:
        rank = difference.rank
        epoch, step = self.reference.streams[rank].locate(self.starts[rank] + max(0, difference.batch))
        return failed(
            difference.symptom,
            f"{self.when}, {difference.text}",
            f"this first shows at step {step} of epoch {epoch}, on rank {rank}",
            *difference.details,
            causes=(difference.cause,) if difference.cause else (),
            fix=difference.fix,
            rank=rank,
            epoch=epoch,
            step=step,
            cut=self.cut,
            plan=self.plan,
            curves=_curves(self.ranks[rank], difference.setting),
        )


def _errors_of_a_repeat(plan: Plan, runs: Runs) -> Errors:
    """Returns how two runs of one plan differ in training. It is empty if their data differs."""
    first, second = runs.history_of(plan), runs.history_of(replace(plan, attempt=plan.attempt + 1))
    if second.fault or any(
        list(a.digests) != list(b.digests) for a, b in zip(first.streams, second.streams, strict=True)
    ):
        return Errors()
    return training.measure(rank_pairs(first, [0] * plan.ranks, second))


def _curves(pair: RankPair, setting: tuple[int, str]) -> tuple[Curve, ...]:
    """Returns plots of the gradient norm, and of a setting of the first optimizer that has it."""
    optimizer = next((step.optimizer for step in pair.reference.steps if setting in step.settings), None)

    def settings(offset: int, run: TrainingState) -> tuple[tuple[int, float], ...]:
        steps = [step for step in run.steps if step.optimizer == optimizer and setting in step.settings]
        return _thinned([(offset + step.position, step.settings[setting][0]) for step in steps])

    def norms(offset: int, run: TrainingState) -> tuple[tuple[int, float], ...]:
        points = []
        for position, snapshot in run.snapshots.items():
            if total := math.hypot(*(norm(parameter.gradient) for parameter in snapshot.parameters)):
                points.append((offset + position, total))
        return _thinned(points)

    start = pair.start
    curves = [Curve("the norm of the gradients", start, norms(0, pair.reference), norms(start, pair.resumed))]
    if optimizer:
        curves.insert(
            0, Curve(setting_name(setting), start, settings(0, pair.reference), settings(start, pair.resumed))
        )
    return tuple(curves)


def _thinned(points: Sequence[tuple[int, float]]) -> tuple[tuple[int, float], ...]:
    """Keeps at most `_MOST_POINTS` evenly spaced points, and drops those that are not finite."""
    stride = len(points) // _MOST_POINTS + 1
    return tuple(point for point in points[::stride] if math.isfinite(point[1]))
