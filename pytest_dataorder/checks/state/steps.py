"""Compares a restart's training state with that of the uninterrupted run (the reference).

The state is the weights, the optimizers, the schedule and the gradients, as recorded at each optimizer step. The check
calls `compare` after the data is judged. Other objects with state are left to `parts.py`, and saved files to
`saves.py`. Throughout, `starts` holds the position in the reference from which each rank resumed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from ...records.history import History
from ...records.results import Curve, Evidence, Result, StateSymptom, failed, passed
from ...records.state import Forward, Sketch, Step, TrainingState
from ...records.warnings import CheckWarning, GradientsDifferSlightly, SavedTensorDiffers
from ..thresholds import GROSS_ERROR, JUMP, OWN_DRIFT, ROUNDING, ROUNDING_IN_A_RING, SETTING, SETTING_AFTER_ROUNDING
from . import parts, saves
from .differences import Difference, describe_difference, digest, never_loaded, relative_error

# The advice for each symptom. Of several differences at one position, the one listed first here is reported.
FIXES: dict[StateSymptom, str] = {
    "weights": "save the model's whole state_dict at full precision, buffers and frozen parameters too, and load it",
    "schedule": "save the state_dict of both the scheduler and the optimizer, and load them after building both",
    "optimizer": "save each optimizer's state_dict, on every rank if it is sharded, and load it",
    "gradients": (
        "all else is equal, so save each rank's random generators and restore them last, as dropout draws from them; "
        "and save only right after an optimizer step, with the loss scaler if there is one"
    ),
    "saved": "save and load what that file is made from, such as shadow weights or the best score, or ignore= it",
}
_GPU_RNG_NOT_RESTORED = (
    "the restart never calls torch.cuda.set_rng_state, and dropout on a GPU draws from that generator"
)
_SETTINGS = {"lr": "the learning rate", "weight_decay": "the weight decay"}
_MOST_POINTS = 400  # in a plotted curve


def compare(
    reference: History,
    starts: Sequence[int],
    resumed: History,
    when: str,
    *,
    has_the_same_data: bool = True,
    grants_draws: bool = False,
    ignore: Sequence[str] = (),
) -> Result:
    """Judges the training state of a restart. `when` opens each message.

    The loaded state is compared before any update, so it does not matter what data follows. Later steps and saved
    files are compared only with `has_the_same_data`. With `grants_draws`, the restart may get other random numbers,
    so a first difference in the gradients passes.
    """
    calls = [call for stream in reference.streams for call in stream.facts.state.forwards]
    ranks = _rank_comparisons(reference, starts, resumed)
    # State that one rank or optimizer has lost reaches the gradients of all, so the loaded state is compared first.
    differences: list[tuple[Difference, int]] = []
    for rank, comparison in enumerate(ranks):
        for difference in (*comparison.in_buffers(calls), *comparison.as_loaded(), *comparison.in_parts(ranks[0])):
            differences.append((difference, rank))
    if not differences:
        if not has_the_same_data:
            return passed()
        for rank, comparison in enumerate(ranks):
            if first := comparison.first_difference():
                differences.append((first, rank))
    if not differences:
        return _judge_saves_and_rounding(reference, starts, resumed, ranks, when, ignore)

    difference, rank = min(differences, key=lambda pair: (pair[0].position, list(FIXES).index(pair[0].symptom)))
    facts = resumed.streams[rank].facts
    if difference.symptom == "gradients" and facts.has_simulated_gpu and "cuda" not in facts.generators_set:
        difference = difference._replace(evidence=_GPU_RNG_NOT_RESTORED)
    if grants_draws and difference.symptom == "gradients":
        return passed()
    return _failure(reference, ranks, rank, difference, when)


def _judge_saves_and_rounding(
    reference: History,
    starts: Sequence[int],
    resumed: History,
    ranks: Sequence[_RankComparison],
    when: str,
    ignore: Sequence[str],
) -> Result:
    """Judges a restart whose steps all matched. Saved weights that differ fail, and lesser differences are warnings."""
    has_saved = any(rank.resumed.saves for rank in ranks)
    findings = saves.compare(reference, starts[0], resumed, ignore, _slack(ranks)) if has_saved else []
    for finding in findings:
        if finding.is_weights:
            return _failure(reference, ranks, 0, finding.difference, when)
    warnings: list[CheckWarning] = [SavedTensorDiffers(f"{when}, {finding.difference.text}") for finding in findings]
    error = max(rank.first_error for rank in ranks)
    if error > ROUNDING:
        warnings.append(GradientsDifferSlightly(when, error))
    return passed(is_whole=True).with_warnings(*warnings)


def evidence(reference: History, starts: Sequence[int], resumed: History) -> Evidence:
    """Counts the weights and optimizer buffers that both runs recorded at the restart's first steps."""
    tensors = 0
    for rank in _rank_comparisons(reference, starts, resumed):
        for expected, got in rank.first_steps():
            for before, now in zip(expected.parameters, got.parameters, strict=False):
                tensors += (before.weights is not None) + len(before.buffers.keys() | now.buffers.keys())
    return Evidence(restarts=1, batches=resumed.batch_count, tensors=tensors)


def step_with_another_scheduler(reference: History, starts: Sequence[int], resumed: History) -> int | None:
    """If a scheduler differs at the restart's first step, returns the index of that step in the reference."""
    rank = _rank_comparisons(reference, starts, resumed)[0]
    if rank.first_pair and any(old.kind == "scheduler" for _, old, *_ in parts.differing(*rank.first_pair)):
        return len(rank.reference.steps) - len(rank.expected_steps)
    return None


def compare_forecasts(reference: History, starts: Sequence[int], resumed: History, when: str) -> Result | None:
    """Returns a failure if a scheduler on rank 0 would give other learning rates in the steps to come."""
    ranks = _rank_comparisons(reference, starts, resumed)
    first_pair = ranks[0].first_pair
    if not first_pair:
        return None
    difference = next(parts.in_forecasts(*first_pair), None)
    return difference and _failure(reference, ranks, 0, difference, when)


def _rank_comparisons(reference: History, starts: Sequence[int], resumed: History) -> list[_RankComparison]:
    tolerance = ROUNDING if len(starts) <= 2 else ROUNDING_IN_A_RING
    streams = zip(reference.streams, starts, resumed.streams, strict=True)
    return [
        _RankComparison(expected.facts.state, start, got.facts.state, tolerance) for expected, start, got in streams
    ]


def _slack(ranks: Sequence[_RankComparison]) -> saves.Slack:
    """Returns how far rounding may have moved the saved tensors, going by how far it moved the live ones.

    If a gradient is nothing but rounding error, its weights and moments drift much further than the rest. So each
    tensor size gets a tolerance of its own.
    """
    by_size: dict[int, float] = {}
    for rank in ranks:
        for size, error in rank.own_drifts():
            by_size[size] = max(by_size.get(size, 0), OWN_DRIFT * error)
    return saves.Slack(JUMP * max(rank.drift for rank in ranks), by_size)


def _failure(
    reference: History, ranks: Sequence[_RankComparison], rank: int, difference: Difference, when: str
) -> Result:
    epoch, step = reference.streams[rank].locate(max(ranks[rank].start, difference.position - 1))
    return failed(
        difference.symptom,
        f"{when}, {difference.text}",
        f"first at rank {rank}, epoch {epoch}, step {step}",
        difference.evidence or FIXES[difference.symptom],
        rank=rank,
        epoch=epoch,
        step=step,
        curves=ranks[rank].curves(difference.setting),
    )


def trains(history: History) -> bool:
    """True if an optimizer step was recorded on any rank."""
    return any(stream.facts.state.steps for stream in history.streams)


def _weights(step: Step) -> list[Sketch | None]:
    return [parameter.weights for parameter in step.parameters]


@dataclass
class _RankComparison:
    """Compares the training state of one rank in the restart with the same rank in the reference.

    `first_difference` updates `rounding` and `first_error` as it walks through the steps. `drift` and `own_drifts`
    depend on `rounding`, so they mean something only after that walk.
    """

    reference: TrainingState
    start: int
    resumed: TrainingState
    tolerance: float
    rounding: float = 0  # the largest relative error of the gradients so far; 0 while all is equal bit for bit
    first_error: float = 0  # of the gradients, before rounding has had time to grow

    @cached_property
    def expected_steps(self) -> list[Step]:
        """The reference's steps that the restart should repeat.

        A loop may record a batch before or after its optimizer step, so a step at the very position of the checkpoint
        may lie on either side of it.
        """
        first = self.resumed.steps[0].position if self.resumed.steps else 1
        return [step for step in self.reference.steps if step.position >= self.start + min(first, 1)]

    @property
    def first_pair(self) -> tuple[Step, Step] | None:
        """The reference's step and the restart's first step, or None if they do not follow the same batch."""
        if not self.expected_steps or not self.resumed.steps:
            return None
        expected, got = self.expected_steps[0], self.resumed.steps[0]
        if expected.position != self.start + got.position:
            return None
        return expected._replace(position=self.start), got

    @property
    def drift(self) -> float:
        """The relative error that rounding has left in the weights, at the last step whose tensors were recorded."""
        if not self.rounding:
            return 0
        recorded = [pair for pair in zip(self.expected_steps, self.resumed.steps, strict=False) if pair[0].parameters]
        weights = []
        if recorded:
            expected, got = recorded[-1]
            weights = list(zip(_weights(expected), _weights(got), strict=False))
        return max(relative_error(weights), SETTING / JUMP)

    def own_drifts(self) -> Iterator[tuple[int, float]]:
        """Yields the size and the relative error of each weight and optimizer buffer, at each step."""
        if not self.rounding:
            return
        for expected, got in zip(self.expected_steps, self.resumed.steps, strict=False):
            for before, now in zip(expected.parameters, got.parameters, strict=False):
                buffers = [(old, now.buffers.get(name)) for name, old in before.buffers.items()]
                for old, new in [(before.weights, now.weights), *buffers]:
                    if old:
                        yield old.size, relative_error([(old, new)])

    def in_parts(self, leader: _RankComparison) -> Iterator[Difference]:
        """Yields differences in the other objects with state, such as an EMA model or a loss scaler, as loaded.

        `leader` is rank 0. A replica may load rank 0's averaged weights, as it does its buffers, since its own are
        saved nowhere.
        """
        if not self.first_pair:
            return
        expected, got = self.first_pair
        # A module that is equal by the end of both runs has lost nothing.
        correct = parts.equal(_last_step_with_parts(self.reference), _last_step_with_parts(self.resumed))
        if leader.first_pair and _weights(leader.first_pair[0]) == _weights(expected):
            correct |= parts.equal(leader.first_pair[0], got)
        yield from parts.as_loaded(self.reference.steps, expected, got, correct)

    def in_buffers(self, calls: Sequence[Forward]) -> Iterator[Difference]:
        """Yields differences in buffers and frozen parameters, at each model's first call in the restart.

        `calls` are the reference's calls on all ranks. Each rank has its own statistics and a checkpoint may keep those
        of any rank, so a match with any of them passes.
        """
        first_calls: dict[object, Forward] = {}
        for call in takewhile(lambda call: call.position == self.resumed.forwards[0].position, self.resumed.forwards):
            first_calls.setdefault((call.model, *call.tensors), call)
        for got in first_calls.values():
            alike = [call.tensors for call in calls if call[:2] == (self.start + got.position, got.model)]
            for name, sketch in got.tensors.items():
                # FSDP may have gathered the tensor in only one run, so tensors of another size are skipped.
                candidates = [
                    tensors[name] for tensors in alike if name in tensors and tensors[name].size == sketch.size
                ]
                if candidates and all(candidate.digest != sketch.digest for candidate in candidates):
                    yield Difference("weights", self.start, describe_difference(f"`{name}`", candidates[0], sketch))

    def first_steps(self) -> Iterator[tuple[Step, Step]]:
        """Yields each optimizer's first step in both runs, unless another one has moved its parameters by then."""
        moved: set[str] = set()
        for expected, got in zip(self.expected_steps, self.resumed.steps, strict=False):
            names = {parameter.name for parameter in got.parameters}
            if expected.position == self.start + got.position and names and moved.isdisjoint(names):
                yield expected, got
            moved |= names

    def as_loaded(self) -> Iterator[Difference]:
        """Yields the first difference in the weights, settings or buffers before each optimizer's first step."""
        for expected, got in self.first_steps():
            yield from islice(_before_a_step(expected._replace(position=self.start), got, is_exact=True), 1)

    def first_difference(self) -> Difference | None:
        """Walks through the steps of both runs, and returns the first difference that rounding does not explain."""
        steps = self.expected_steps
        for expected, got in zip(steps, self.resumed.steps, strict=False):
            if expected.position != self.start + got.position:
                batches = f"after batch {self.start + got.position:,}, and did so after batch {expected.position:,}"
                return Difference("gradients", expected.position, f"{got.optimizer} steps {batches}")
            if difference := next(self._in_a_step(expected, got), None):
                return difference
        if len(steps) != len(self.resumed.steps):
            text = f"the optimizer steps {len(self.resumed.steps):,} more times, and did so {len(steps):,} times"
            return Difference("gradients", steps[-1].position if steps else self.start, text)
        return None

    def curves(self, setting: tuple[int, str]) -> tuple[Curve, ...]:
        """Returns plots of a setting and of the gradient norm, for the first optimizer with that setting."""
        optimizer = next((step.optimizer for step in self.reference.steps if setting in step.schedule), None)
        settings = []
        norms = []
        for offset, run in ((0, self.reference), (self.start, self.resumed)):
            steps = [(offset + step.position, step) for step in run.steps if step.optimizer == optimizer]
            settings.append([(at, step.schedule[setting][0]) for at, step in steps if setting in step.schedule])
            norms.append([(at, step.gradient_norm) for at, step in steps if step.parameters])
        return (
            Curve(_setting_name(setting), self.start, *map(_thinned, settings)),
            Curve("the norm of the gradients", self.start, *map(_thinned, norms)),
        )

    def _in_a_step(self, expected: Step, got: Step) -> Iterator[Difference]:
        yield from _before_a_step(expected, got, is_exact=not self.rounding)
        pairs = list(zip(expected.parameters, got.parameters, strict=False))
        if not pairs:
            self.rounding = self.rounding or 1  # a step with no recorded tensors may have added any error
        elif any(digest(before.gradient) != digest(now.gradient) for before, now in pairs):
            yield from self._in_gradients(expected, got)

    def _in_gradients(self, expected: Step, got: Step) -> Iterator[Difference]:
        """Yields a difference if the gradients are further apart than rounding explains, then records their error.

        All parameters are measured on one scale, since some have a gradient that is nothing but rounding error.
        """
        pairs = list(zip(expected.parameters, got.parameters, strict=False))
        gaps: dict[str, float] = {}
        scale = 0.0
        for before, now in pairs:
            old = before.gradient.values if before.gradient else ()
            new = now.gradient.values if now.gradient else ()
            gaps[before.name] = math.dist(old, new) if len(old) == len(new) else math.hypot(*old, *new)
            scale = max(scale, math.hypot(*old), math.hypot(*new))
        old_norm, new_norm = expected.gradient_norm, got.gradient_norm
        value_error = max(gaps.values()) / (scale or 1)
        norm_error = abs(old_norm - new_norm) / (max(old_norm, new_norm) or 1)
        error = max(value_error, norm_error)
        limit = max(GROSS_ERROR, JUMP * self.rounding) if self.rounding else self.tolerance
        is_broken = math.isfinite(old_norm) and not math.isfinite(new_norm)
        if is_broken or error > limit:
            worst = max(gaps, key=gaps.__getitem__)
            before, now = next(pair for pair in pairs if pair[0].name == worst)
            yield Difference(
                "gradients",
                expected.position,
                describe_difference(f"the gradient of `{before.name}`", before.gradient, now.gradient),
            )
        if not self.rounding:
            self.first_error = error
        self.rounding = max(self.rounding, error, 1e-9)


def _last_step_with_parts(run: TrainingState) -> Step:
    """Returns the last step at which other objects with state were recorded, or else the first step."""
    return next(step for step in reversed(run.steps) if step.parts or step is run.steps[0])


def _before_a_step(expected: Step, got: Step, *, is_exact: bool) -> Iterator[Difference]:
    """Yields differences in what a step starts from: the weights, then the settings, then the optimizer's buffers.

    Once rounding has made the runs differ, `is_exact` is False and only the settings are compared.
    """
    if not is_exact:
        yield from _in_settings(expected, got, SETTING_AFTER_ROUNDING)
        return
    pairs = list(zip(expected.parameters, got.parameters, strict=False))
    at = expected.position
    for before, now in pairs:
        yield from _exact_difference("weights", at, f"`{before.name}`", before.weights, now.weights)
    yield from _in_settings(expected, got, SETTING)
    for before, now in pairs:
        # A step count says less than a moment, so it comes last.
        for name in sorted(before.buffers.keys() | now.buffers.keys(), key=lambda name: (name == "step", name)):
            what = f"`{name}` of {got.optimizer} for `{before.name}`"
            for difference in _exact_difference("optimizer", at, what, before.buffers.get(name), now.buffers.get(name)):
                yield difference._replace(evidence=never_loaded(got.never_loaded))


def _in_settings(expected: Step, got: Step, tolerance: float) -> Iterator[Difference]:
    """Yields differences in the settings of the parameter groups, such as the learning rate."""
    for key in expected.schedule:
        if key not in got.schedule:
            continue
        values = zip(expected.schedule[key], got.schedule[key], strict=False)
        # A NaN in the reference matches anything.
        if not all(math.isclose(old, new, rel_tol=tolerance) or old != old for old, new in values):
            now = ", ".join(f"{value:.7g}" for value in got.schedule[key])
            before = ", ".join(f"{value:.7g}" for value in expected.schedule[key])
            # If there are several optimizers, each has its number in parentheses.
            owner = f" of {got.optimizer}" if "(" in got.optimizer else ""
            text = f"{_setting_name(key)}{owner} is {now}, and was {before}"
            yield Difference("schedule", expected.position, text, key)


def _exact_difference(
    symptom: StateSymptom, at: int, what: str, old: Sketch | None, new: Sketch | None
) -> Iterator[Difference]:
    if digest(old) != digest(new):
        yield Difference(symptom, at, describe_difference(what, old, new))


def _setting_name(setting: tuple[int, str]) -> str:
    group, name = setting
    return f"{_SETTINGS.get(name, f'`{name}`')} of group {group}"


def _thinned(points: list[tuple[int, float]]) -> tuple[tuple[int, float], ...]:
    """Keeps at most `_MOST_POINTS` evenly spaced points, and drops those that are not finite."""
    stride = len(points) // _MOST_POINTS + 1
    return tuple(point for point in points[::stride] if math.isfinite(point[1]))
