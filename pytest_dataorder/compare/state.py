"""After a resume on the right data, training must go on as in the reference."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from ..records.history import History
from ..records.results import Curve, Evidence, Result, StateSymptom, failed, passed
from ..records.state import Forward, Sketch, Step, TrainingState
from ..records.warnings import CheckWarning, GradientsDifferSlightly, SavedTensorDiffers
from . import parts, saves
from .differences import Difference, describe_difference, digest, never_loaded, relative_error
from .thresholds import GROSS_ERROR, JUMP, OWN_DRIFT, ROUNDING, ROUNDING_IN_A_RING, SETTING, SETTING_AFTER_ROUNDING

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
_WITHOUT_THE_GPUS = "the restart never calls torch.cuda.set_rng_state, and dropout on a GPU draws from that generator"
_SETTINGS = {"lr": "the learning rate", "weight_decay": "the weight decay"}
_MOST_POINTS = 400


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
    """What was loaded is compared before any update, so whatever data follows. Later steps need the same data."""
    calls = [call for stream in reference.streams for call in stream.facts.state.forwards]
    ranks = _ranks(reference, starts, resumed)
    # What one rank or optimizer has lost reaches the gradients of all, so what was loaded comes first.
    found = [
        (each, rank)
        for rank, one in enumerate(ranks)
        for each in (*one.in_buffers(calls), *one.as_loaded(), *one.in_parts(ranks[0]))
    ]
    if not found and not has_the_same_data:
        return passed()
    found = found or [(each, rank) for rank, one in enumerate(ranks) if (each := one.first_difference())]
    if found:
        difference, rank = min(found, key=lambda each: (each[0].position, list(FIXES).index(each[0].symptom)))
        facts = resumed.streams[rank].facts
        if difference.symptom == "gradients" and facts.has_simulated_gpu and "cuda" not in facts.generators_set:
            difference = difference._replace(evidence=_WITHOUT_THE_GPUS)
        is_granted = grants_draws and difference.symptom == "gradients"
        return passed() if is_granted else _failure(reference, ranks, rank, difference, when)
    has_saved = any(one.resumed.saves for one in ranks)
    findings = saves.compare(reference, starts[0], resumed, ignore, _slack(ranks)) if has_saved else []
    if lost := next((each.difference for each in findings if each.is_weights), None):
        return _failure(reference, ranks, 0, lost, when)
    warnings: list[CheckWarning] = [SavedTensorDiffers(f"{when}, {each.difference.text}") for each in findings]
    if (error := max(one.first_error for one in ranks)) > ROUNDING:
        warnings.append(GradientsDifferSlightly(when, error))
    return passed(is_whole=True).with_warnings(*warnings)


def evidence(reference: History, starts: Sequence[int], resumed: History) -> Evidence:
    """Counts the weights and optimizer buffers that both runs recorded at the restart's first steps."""
    tensors = 0
    for rank in _ranks(reference, starts, resumed):
        for expected, got in rank.first_steps():
            for before, now in zip(expected.parameters, got.parameters, strict=False):
                tensors += (before.weights is not None) + len(before.buffers.keys() | now.buffers.keys())
    return Evidence(restarts=1, batches=resumed.batch_count, tensors=tensors)


def step_with_another_scheduler(reference: History, starts: Sequence[int], resumed: History) -> int | None:
    """The number of the reference's step that the restart's first stands for, if a scheduler differs there."""
    rank = _ranks(reference, starts, resumed)[0]
    if rank.first_pair and any(old.kind == "scheduler" for _, old, *_ in parts.differing(*rank.first_pair)):
        return len(rank.reference.steps) - len(rank.owed)
    return None


def compare_forecasts(reference: History, starts: Sequence[int], resumed: History, when: str) -> Result | None:
    ranks = _ranks(reference, starts, resumed)
    difference = next(parts.in_forecasts(*ranks[0].first_pair), None) if ranks[0].first_pair else None
    return difference and _failure(reference, ranks, 0, difference, when)


def _ranks(reference: History, starts: Sequence[int], resumed: History) -> list[_Rank]:
    tolerance = ROUNDING if len(starts) <= 2 else ROUNDING_IN_A_RING
    streams = zip(reference.streams, starts, resumed.streams, strict=True)
    return [_Rank(expected.facts.state, start, got.facts.state, tolerance) for expected, start, got in streams]


def _slack(ranks: Sequence[_Rank]) -> saves.Slack:
    """Where a gradient is nothing but rounding, its moments and its weights drift much further than the rest."""
    by_size: dict[int, float] = {}
    for rank in ranks:
        for size, error in rank.own_drifts():
            by_size[size] = max(by_size.get(size, 0), OWN_DRIFT * error)
    return saves.Slack(JUMP * max(rank.drift for rank in ranks), by_size)


def _failure(reference: History, ranks: Sequence[_Rank], rank: int, difference: Difference, when: str) -> Result:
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
    return any(stream.facts.state.steps for stream in history.streams)


def has_the_weights(reference: TrainingState, start: int, resumed: TrainingState) -> bool | None:
    """Whether a run began with the weights that the reference had after `start` batches. None if that is not known."""
    if not resumed.steps or not resumed.steps[0].parameters:
        return None
    first = resumed.steps[0]
    expected = next((step for step in reference.steps if step.position >= start + first.position), None)
    if expected is None or not expected.parameters:
        return None
    return _weights(expected) == _weights(first)


def _weights(step: Step) -> list[Sketch | None]:
    return [each.weights for each in step.parameters]


@dataclass
class _Rank:
    reference: TrainingState
    start: int
    resumed: TrainingState
    tolerance: float
    rounding: float = 0  # the largest relative error of the gradients so far; 0 while all is equal bit for bit
    first_error: float = 0  # of the gradients, before rounding has had time to grow

    @cached_property
    def owed(self) -> list[Step]:
        """A loop records a batch before its step or after it, so a step right at the cut may lie on either side."""
        first = self.resumed.steps[0].position if self.resumed.steps else 1
        return [step for step in self.reference.steps if step.position >= self.start + min(first, 1)]

    @property
    def first_pair(self) -> tuple[Step, Step] | None:
        if self.owed and self.resumed.steps and self.owed[0].position == self.start + self.resumed.steps[0].position:
            return self.owed[0]._replace(position=self.start), self.resumed.steps[0]
        return None

    @property
    def drift(self) -> float:
        """The relative error that rounding has left in the weights."""
        pairs = [pair for pair in zip(self.owed, self.resumed.steps, strict=False) if pair[0].parameters][-1:]
        both = [
            (a.weights, b.weights) for old, new in pairs for a, b in zip(old.parameters, new.parameters, strict=False)
        ]
        return max(relative_error(both), SETTING / JUMP) if self.rounding else 0

    def own_drifts(self) -> Iterator[tuple[int, float]]:
        """The size and the relative error of each weight and each buffer of an optimizer, at each step."""
        for expected, got in zip(self.owed, self.resumed.steps, strict=False) if self.rounding else ():
            for before, now in zip(expected.parameters, got.parameters, strict=False):
                buffers = [(old, now.buffers.get(name)) for name, old in before.buffers.items()]
                for old, new in [(before.weights, now.weights), *buffers]:
                    if old:
                        yield old.size, relative_error([(old, new)])

    def in_parts(self, leader: _Rank) -> Iterator[Difference]:
        """A replica may get rank 0's averaged weights, as it gets its buffers. Its own are saved nowhere."""
        if self.first_pair:
            old, new = (
                next(s for s in reversed(run.steps) if s.parts or s is run.steps[0])
                for run in (self.reference, self.resumed)
            )
            sound = parts.equal(old, new)  # by the end
            if leader.first_pair and _weights(leader.first_pair[0]) == _weights(self.first_pair[0]):
                sound |= parts.equal(leader.first_pair[0], self.first_pair[1])
            yield from parts.as_loaded(self.reference.steps, *self.first_pair, sound)

    def in_buffers(self, calls: Sequence[Forward]) -> Iterator[Difference]:
        """At each model's first call. Ranks have their own statistics, and a checkpoint may keep those of any one."""
        firsts: dict[object, Forward] = {}
        for call in takewhile(lambda call: call.position == self.resumed.forwards[0].position, self.resumed.forwards):
            firsts.setdefault((call.model, *call.tensors), call)
        for got in firsts.values():
            alike = [call.tensors for call in calls if call[:2] == (self.start + got.position, got.model)]
            for name, sketch in got.tensors.items():
                # FSDP may have gathered it in one run.
                had = [tensors[name] for tensors in alike if name in tensors and tensors[name].size == sketch.size]
                if had and all(each.digest != sketch.digest for each in had):
                    yield Difference("weights", self.start, describe_difference(f"`{name}`", had[0], sketch))

    def first_steps(self) -> Iterator[tuple[Step, Step]]:
        """Each optimizer's first step in both runs, unless another optimizer has moved its parameters by then."""
        moved: set[str] = set()
        for expected, got in zip(self.owed, self.resumed.steps, strict=False):
            names = {parameter.name for parameter in got.parameters}
            if expected.position == self.start + got.position and names and moved.isdisjoint(names):
                yield expected, got
            moved |= names

    def as_loaded(self) -> Iterator[Difference]:
        for expected, got in self.first_steps():
            yield from islice(_before_a_step(expected._replace(position=self.start), got, is_exact=True), 1)

    def first_difference(self) -> Difference | None:
        owed = self.owed
        for expected, got in zip(owed, self.resumed.steps, strict=False):
            if expected.position != self.start + got.position:
                batches = f"after batch {self.start + got.position:,}, and did so after batch {expected.position:,}"
                return Difference("gradients", expected.position, f"{got.optimizer} steps {batches}")
            if difference := next(self._in_a_step(expected, got), None):
                return difference
        if len(owed) != len(self.resumed.steps):
            text = f"the optimizer steps {len(self.resumed.steps):,} more times, and did so {len(owed):,} times"
            return Difference("gradients", owed[-1].position if owed else self.start, text)
        return None

    def curves(self, setting: tuple[int, str]) -> tuple[Curve, ...]:
        """Of the first optimizer that has the setting."""
        optimizer = next((step.optimizer for step in self.reference.steps if setting in step.schedule), None)
        runs = [(0, self.reference), (self.start, self.resumed)]
        steps = [[(at + step.position, step) for step in run.steps if step.optimizer == optimizer] for at, run in runs]
        settings = [[(at, step.schedule[setting][0]) for at, step in run if setting in step.schedule] for run in steps]
        norms = [[(at, step.gradient_norm) for at, step in run if step.parameters] for run in steps]
        return tuple(
            Curve(title, self.start, *map(_thinned, points))
            for title, points in ((_named(setting), settings), ("the norm of the gradients", norms))
        )

    def _in_a_step(self, expected: Step, got: Step) -> Iterator[Difference]:
        yield from _before_a_step(expected, got, is_exact=not self.rounding)
        pairs = list(zip(expected.parameters, got.parameters, strict=False))
        if not pairs:
            self.rounding = self.rounding or 1  # unwatched steps may have brought any amount
        elif any(digest(before.gradient) != digest(now.gradient) for before, now in pairs):
            yield from self._in_gradients(expected, got)

    def _in_gradients(self, expected: Step, got: Step) -> Iterator[Difference]:
        """All parameters count together, since some have a gradient that is nothing but rounding."""
        gaps: dict[str, float] = {}
        pairs, size = list(zip(expected.parameters, got.parameters, strict=False)), 0.0
        for before, now in pairs:
            old, new = (each.gradient.values if each.gradient else () for each in (before, now))
            gaps[before.name] = math.dist(old, new) if len(old) == len(new) else math.hypot(*old, *new)
            size = max(size, math.hypot(*old), math.hypot(*new))
        norms = expected.gradient_norm, got.gradient_norm
        error = max(max(gaps.values()) / (size or 1), abs(norms[0] - norms[1]) / (max(norms) or 1))
        is_broken = math.isfinite(norms[0]) and not math.isfinite(norms[1])
        if is_broken or error > (max(GROSS_ERROR, JUMP * self.rounding) if self.rounding else self.tolerance):
            worst = max(gaps, key=gaps.__getitem__)
            before, now = next(pair for pair in pairs if pair[0].name == worst)
            yield Difference(
                "gradients",
                expected.position,
                describe_difference(f"the gradient of `{before.name}`", before.gradient, now.gradient),
            )
        self.first_error = self.first_error if self.rounding else error
        self.rounding = max(self.rounding, error, 1e-9)


def _before_a_step(expected: Step, got: Step, *, is_exact: bool) -> Iterator[Difference]:
    pairs, at = list(zip(expected.parameters, got.parameters, strict=False)), expected.position
    for before, now in pairs if is_exact else ():
        yield from _exactly("weights", at, f"`{before.name}`", before.weights, now.weights)
    tolerance = SETTING if is_exact else SETTING_AFTER_ROUNDING
    for key in [key for key in expected.schedule if key in got.schedule]:
        values = zip(expected.schedule[key], got.schedule[key], strict=False)
        if not all(math.isclose(old, new, rel_tol=tolerance) or old != old for old, new in values):
            new, old = (", ".join(f"{value:.7g}" for value in step.schedule[key]) for step in (got, expected))
            of = f" of {got.optimizer}" if "(" in got.optimizer else ""  # one of several has its number there
            yield Difference("schedule", at, f"{_named(key)}{of} is {new}, and was {old}", key)
    for before, now in pairs if is_exact else ():
        # A step count says less than a moment, so it comes last.
        for name in sorted(before.buffers.keys() | now.buffers.keys(), key=lambda name: (name == "step", name)):
            what = f"`{name}` of {got.optimizer} for `{before.name}`"
            for difference in _exactly("optimizer", at, what, before.buffers.get(name), now.buffers.get(name)):
                yield difference._replace(evidence=never_loaded(got.never_loaded))


def _exactly(symptom: StateSymptom, at: int, what: str, old: Sketch | None, new: Sketch | None) -> Iterator[Difference]:
    if digest(old) != digest(new):
        yield Difference(symptom, at, describe_difference(what, old, new))


def _named(setting: tuple[int, str]) -> str:
    group, name = setting
    return f"{_SETTINGS.get(name, f'`{name}`')} of group {group}"


def _thinned(points: list[tuple[int, float]]) -> tuple[tuple[int, float], ...]:
    return tuple(point for point in points[:: len(points) // _MOST_POINTS + 1] if math.isfinite(point[1]))
