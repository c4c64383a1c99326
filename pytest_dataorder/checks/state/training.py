"""The third question: with the same data, does training go on the same?

For each batch, `measure` takes the relative error of the gradients and of the update of the weights, each as one norm
over all tensors of all ranks. That needs no torch.optim. `first_difference` then tells a bug from noise:

- While both runs still have the same weights, only the kernels' own noise separates them. The tolerance is a floor by
  precision and device, or a multiple of the noise between two equal runs.
- Once the weights differ, that noise grows by itself. An error then counts only if it is gross, sudden and lasting.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...records.history import History
from ...records.results import Cause
from ...records.state import Parameter
from ...records.words import listed
from .. import thresholds
from .pairing import Difference, RankPair, describe_difference, digest, distance, norm, other_setting, paired

_FLOAT32_EPSILON = 2**-23
_Key = tuple[int, int, str]  # a parameter's rank, its index in the reference, and its name


class Noise(NamedTuple):
    """Relative errors of the gradients and of the update."""

    gradients: float = 0
    update: float = 0


@dataclass
class BatchError:
    """How one batch of a restart differs from the reference."""

    batch: int  # counted from the restart's first
    has_equal_weights: bool  # at its start, bit for bit
    has_equal_gradients: bool
    gradients: float = 0
    update: float = 0  # known only if the next batch was recorded too
    worst_gradient: tuple[int, str] = (0, "")  # its rank, and how it differs
    worst_update: tuple[int, str] = (0, "")  # its rank and name


@dataclass
class Errors:
    """How a whole restart differs from the reference."""

    batches: list[BatchError] = field(default_factory=list)
    # For each parameter: its last record in the reference, and the largest distance that its weights have had.
    drifts: dict[_Key, tuple[Parameter, float]] = field(default_factory=dict)
    # The parameters whose gradient is nothing but noise, such as a bias before a normalization. Adam moves them at
    # full speed in a random direction, so their updates are left out.
    erratic: set[_Key] = field(default_factory=set)
    largest_update_norm: float = 0

    @property
    def largest_gradient_error(self) -> float:
        return max((error.gradients for error in self.batches), default=0)

    def drift(self, size: int) -> float:
        """Bounds how far noise has moved a parameter of this size, and so an average of it too.

        A run's last update is not recorded, so its share is estimated from the gradients.
        """
        own = max((drift for old, drift in self.drifts.values() if old.weights.size == size), default=0)
        of_all = math.hypot(*(drift for key, (_, drift) in self.drifts.items() if key not in self.erratic))
        return own + of_all + self.largest_gradient_error * self.largest_update_norm

    @property
    def is_exact(self) -> bool:
        return all(error.has_equal_weights and error.has_equal_gradients for error in self.batches)

    @property
    def first_inexact_batch(self) -> float:
        """The number of the first batch whose gradients differ at all, or infinity."""
        return next((error.batch for error in self.batches if not error.has_equal_gradients), math.inf)

    def noise(self, batch: int) -> Noise:
        """For two equal runs: their largest errors up to a little after this batch, since one alone may be lucky."""
        so_far = self.batches[: batch + thresholds.BATCHES_OF_NOISE]
        return Noise(
            max((error.gradients for error in so_far), default=0), max((error.update for error in so_far), default=0)
        )


_Pairs = dict[_Key, tuple[Parameter, Parameter]]


def measure(ranks: Sequence[RankPair]) -> Errors:
    errors = Errors()
    gradient_scale, update_scale = _Scale(), _Scale()
    previous: _Pairs = {}
    for batch in ranks[0].batches():
        pairs: _Pairs = {}
        for pair in ranks:
            if snapshots := pair.snapshots(batch):
                pairs |= {(pair.rank, index, old.name): (old, new) for index, old, new in paired(*snapshots)}
        if not pairs:
            continue
        if errors.batches and errors.batches[-1].batch == batch - 1:
            _measure_update(errors, previous, pairs, update_scale)
        errors.batches.append(_measure_gradients(errors, batch, pairs, gradient_scale))
        for key, (old, new) in pairs.items():
            so_far = errors.drifts[key][1] if key in errors.drifts else 0
            errors.drifts[key] = old, max(so_far, distance(old.weights, new.weights))
        previous = pairs
    return errors


class _Scale:
    """Turns distances into relative errors. A batch whose norm happens to be tiny is measured by the mean so far."""

    def __init__(self) -> None:
        self._total = 0.0
        self._count = 0

    def error(self, gap: float, size: float) -> float:
        if size:
            self._total += size
            self._count += 1
        return gap / max(size, self._total / self._count) if gap and self._count else 0


def _measure_gradients(errors: Errors, batch: int, pairs: _Pairs, scale: _Scale) -> BatchError:
    error = BatchError(
        batch,
        has_equal_weights=all(old.weights.digest == new.weights.digest for old, new in pairs.values()),
        has_equal_gradients=all(digest(old.gradient) == digest(new.gradient) for old, new in pairs.values()),
    )
    old_norm = math.hypot(*(norm(old.gradient) for old, _ in pairs.values()))
    new_norm = math.hypot(*(norm(new.gradient) for _, new in pairs.values()))
    if not math.isfinite(old_norm):  # an overflow, whose step a loss scaler skips
        return error
    gaps = {key: distance(old.gradient, new.gradient) for key, (old, new) in pairs.items()}
    missing = [key for key, (old, new) in pairs.items() if norm(old.gradient) and new.gradient is None]
    if missing or not math.isfinite(new_norm):
        error.gradients = 1
        worst = missing[0] if missing else next(key for key, gap in gaps.items() if not math.isfinite(gap))
    else:
        error.gradients = scale.error(math.hypot(*gaps.values()), max(old_norm, new_norm))
        worst = max(gaps, key=gaps.__getitem__)
    old, new = pairs[worst]
    error.worst_gradient = worst[0], describe_difference(f"the gradient of `{old.name}`", old.gradient, new.gradient)
    errors.erratic |= {key for key, gap in gaps.items() if gap > thresholds.GROSS_ERROR * norm(pairs[key][0].gradient)}
    return error


def _measure_update(errors: Errors, before: _Pairs, after: _Pairs, scale: _Scale) -> None:
    """Completes the last batch's error, given the weights at its start and at the start of the next."""
    error = errors.batches[-1]
    gaps: dict[_Key, float] = {}
    old_norms, new_norms = [], []
    for key in after.keys() & before.keys() - errors.erratic:
        old_update = _update(before[key][0], after[key][0])
        new_update = _update(before[key][1], after[key][1])
        gap = math.dist(old_update, new_update) if len(old_update) == len(new_update) else 0
        if not math.isfinite(math.hypot(*old_update)):
            continue
        weights = after[key][0].weights
        # Noise in a gradient can tip the rounding of a weight, which in 16 bits is as much as a whole update.
        epsilon = _FLOAT32_EPSILON if error.has_equal_weights and error.has_equal_gradients else weights.epsilon
        gaps[key] = max(0, gap - thresholds.ROUNDINGS * max(epsilon, _FLOAT32_EPSILON) * norm(weights))
        old_norms.append(math.hypot(*old_update))
        new_norms.append(math.hypot(*new_update))
    if not gaps:
        return
    size = max(math.hypot(*old_norms), math.hypot(*new_norms))
    errors.largest_update_norm = max(errors.largest_update_norm, size)
    error.update = scale.error(math.hypot(*gaps.values()), size) if all(map(math.isfinite, new_norms)) else 1
    rank, _, name = max(sorted(gaps), key=gaps.__getitem__)
    error.worst_update = rank, name


def _update(before: Parameter, after: Parameter) -> list[float]:
    return [new - old for old, new in zip(before.weights.projection, after.weights.projection, strict=False)]


def noise_floor(reference: History) -> float:
    """Returns the error that a correct restart's gradients may have, even if two equal runs agree bit for bit."""
    facts = reference.streams[0].facts
    floor = thresholds.ROUNDING
    if facts.model and facts.model.is_on_a_gpu and not facts.has_simulated_gpu:
        is_half = facts.model.precision in ("float16", "bfloat16")
        floor = thresholds.ROUNDING_ON_A_GPU_IN_16_BITS if is_half else thresholds.ROUNDING_ON_A_GPU
    if len(reference.streams) > 2:
        floor = max(floor, thresholds.ROUNDING_IN_A_RING)
    return floor


def first_difference(ranks: Sequence[RankPair], errors: Errors, floor: float, twins: Errors) -> Difference | None:
    """Returns the first difference that noise does not explain. `twins` are the errors between two equal runs."""
    in_settings = next(_in_settings(ranks, errors), None)
    in_training = next(_in_training(errors, floor, twins), None)
    if in_settings and (in_training is None or in_settings.batch <= in_training.batch):
        return in_settings
    return in_training


def _in_training(errors: Errors, floor: float, twins: Errors) -> Iterator[Difference]:
    largest = Noise()  # of the errors that were taken for noise
    suspects: list[Difference] = []  # in consecutive batches
    # The noise between the twins leaves these parameters out, so it says nothing about their updates.
    erratic = {(rank, name) for rank, _, name in twins.erratic}
    for index, error in enumerate(errors.batches):
        was_exact = index > 0 and errors.batches[index - 1].has_equal_gradients
        if error.batch != index and not error.has_equal_weights and not was_exact:
            return  # some batches were not recorded, and noise may have grown by any amount in those
        measured = twins.noise(error.batch)
        if error.has_equal_weights:
            least = Noise(floor, floor if error.has_equal_gradients else max(thresholds.UPDATE_BY_NOISE, 10 * floor))
        else:
            least = Noise(thresholds.GROSS_ERROR, thresholds.GROSS_ERROR)
            measured = Noise(max(measured.gradients, largest.gradients), max(measured.update, largest.update))
        most_update = max(least.update, thresholds.NOISE_FACTOR * measured.update)
        if error.gradients > max(least.gradients, thresholds.NOISE_FACTOR * measured.gradients):
            rank, text = error.worst_gradient
            suspects.append(Difference("gradients", text, rank, error.batch, (_by(error.gradients, "gradients"),)))
        elif error.worst_update not in erratic and error.update > most_update:
            rank, name = error.worst_update
            text = f"`{name}` gets another update, although the gradients agree"
            details = (_by(error.update, "updates"),)
            suspects.append(Difference("gradients", text, rank, error.batch, details, _BY_HAND.text, _BY_HAND.fix))
        else:
            largest = Noise(max(largest.gradients, error.gradients), max(largest.update, error.update))
            if error.gradients or error.update:  # or else it only accumulated gradients
                suspects.clear()
            continue
        if error.has_equal_weights or len(suspects) == thresholds.LASTING_BATCHES:
            yield suspects[0]


_BY_HAND = Cause(
    "the update depends on something outside torch.optim's state",
    "save and load the momentum or the learning rate that you keep by hand",
)


def _by(error: float, what: str) -> str:
    return f"over all tensors, the {what} differ by {100 * error:.3g}%"


def _in_settings(ranks: Sequence[RankPair], errors: Errors) -> Iterator[Difference]:
    """Yields the later steps with other settings.

    Once the gradients differ at all, so may the statistics that an optimizer such as Prodigy keeps among its settings,
    and a rate that follows a score. Then only the learning rate of a job without such a score is compared.
    """
    first_inexact_batch = errors.first_inexact_batch
    for pair in ranks:
        first = pair.resumed.first
        follows_a_score = first is not None and any(part.kind == "scores" for part in first.parts.values())
        for expected, got in pair.steps():
            batch = max(0, got.position - min(1, pair.resumed.steps[0].position))
            if batch <= first_inexact_batch:
                difference = other_setting(expected, got, thresholds.SETTING)
            elif follows_a_score:
                break
            else:
                rates = {key: values for key, values in got.settings.items() if key[1] == "lr"}
                difference = other_setting(expected, got._replace(settings=rates), thresholds.SETTING_AFTER_ROUNDING)
            if difference:
                yield difference._replace(rank=pair.rank, batch=batch)
                break


# Why the gradients differ


def visible_reason(ranks: Sequence[RankPair], batch: int) -> Cause | None:
    """Returns what the restart does differently by this batch, other than its RNGs, if the records show anything."""
    for pair in ranks:
        for reasons in (_other_modes(pair, batch), _dropped_gradients(pair), _other_steps(pair, batch)):
            if reason := next(reasons, None):
                return reason
    return None


def _other_modes(pair: RankPair, batch: int) -> Iterator[Cause]:
    for calls, got in pair.calls(batch):
        if calls and all(call.in_eval_mode != got.in_eval_mode for call in calls):
            before, now = calls[-1].in_eval_mode, got.in_eval_mode
            if names := [f"`{name}`" for name in now if name not in before]:
                yield Cause(
                    f"{names[0]} is in eval mode, and was in training mode", "call train() after loading or validating"
                )
            if names := [f"`{name}`" for name in before if name not in now]:
                yield Cause(
                    f"{names[0]} is in training mode, and was in eval mode", "call eval() on it after a restart too"
                )


def _dropped_gradients(pair: RankPair) -> Iterator[Cause]:
    first = pair.snapshots()
    pairs = paired(*first) if first else []
    if any(old.has_accumulated for _, old, _ in pairs) and not any(new.has_accumulated for _, _, new in pairs):
        yield Cause(
            "the gradients that had accumulated before the checkpoint were dropped",
            "save only right after an optimizer step, or save each parameter's `grad` too",
        )


def _other_steps(pair: RankPair, batch: int) -> Iterator[Cause]:
    snapshots = pair.snapshots(batch)
    pairs = paired(*snapshots) if snapshots else []
    untrained = [f"`{old.name}`" for _, old, new in pairs if old.gradient and not new.gradient]
    stepped_before = any(old.gradient for _, old, _ in pairs)
    steps_now = any(new.gradient for _, _, new in pairs)
    expected_steps = [step.position - pair.start for step in pair.reference.steps if step.position > pair.start]
    steps = [step.position for step in pair.resumed.steps if step.position]
    if stepped_before != steps_now and steps and expected_steps and steps != expected_steps[: len(steps)]:
        yield Cause("the optimizer steps after other batches than it did", "restore the count of accumulated batches")
    if untrained:
        yield Cause(f"no gradient reaches {listed(untrained, 3)} any more", "check requires_grad after loading")
