"""The first question: was the state loaded?

At the start of a restart's first batch, it has to hold what the uninterrupted run (the reference) held at the start of
that same batch, bit for bit. That needs neither deterministic kernels nor the right data.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ...records.history import History
from ...records.state import Parameter, Part, Sketch, Snapshot
from ...records.words import count
from ..thresholds import OVERWRITTEN, SETTING
from .pairing import Difference, RankPair, describe_difference, digest, other_setting, paired


def differences(ranks: Sequence[RankPair]) -> Iterator[Difference]:
    """Yields what was not loaded, with a likely cause before its effects. Other modules are left to `lost_modules`."""
    for find in (_in_weights, _in_optimizers, _in_settings, _in_scalers_and_scores):
        for pair in ranks:
            if pair.snapshots():
                yield from (difference._replace(rank=pair.rank) for difference in find(pair, ranks))


def omissions(ranks: Sequence[RankPair]) -> Iterator[Difference]:
    """Yields the buffers that an optimizer lacks altogether. That shows even against a run with other noise."""
    for pair in ranks:
        if pair.snapshots():
            yield from (loss._replace(rank=pair.rank) for loss in _in_optimizers(pair, ranks, only_missing=True))


def count_tensors(ranks: Sequence[RankPair]) -> int:
    """Counts the weights and optimizer buffers that `differences` compares."""
    tensors = 0
    for pair in ranks:
        if first := pair.snapshots():
            tensors += sum(1 + len(before.buffers or ()) for _, before, _ in paired(*first))
    return tensors


def _first(pair: RankPair) -> tuple[Snapshot, Snapshot]:
    first = pair.snapshots()
    assert first is not None
    return first


def _largest_first(pair: RankPair) -> list[tuple[int, Parameter, Parameter]]:
    return sorted(paired(*_first(pair)), key=lambda parameters: -parameters[1].weights.size)


def _in_weights(pair: RankPair, ranks: Sequence[RankPair]) -> Iterator[Difference]:
    """Compares the trained parameters, and then buffers and frozen parameters.

    Each rank has its own statistics and a checkpoint may keep those of any rank, so a buffer may match any of them.
    """
    for _, before, now in _largest_first(pair):
        if before.weights.digest != now.weights.digest:
            yield Difference("weights", describe_difference(f"`{before.name}`", before.weights, now.weights))
    for calls, got in pair.calls():
        if any(call.tensors == got.tensors for call in calls):
            continue
        wanted = pair.start + got.position, got.model
        calls = [call for other in ranks for call in other.reference.forwards if (call.position, call.model) == wanted]
        for name, now_held in got.tensors.items():
            held = [call.tensors[name] for call in calls if name in call.tensors]
            candidates = [sketch for sketch in held if sketch.size == now_held.size]
            if candidates and all(candidate.digest != now_held.digest for candidate in candidates):
                yield Difference("weights", describe_difference(f"`{name}`", candidates[0], now_held))


def _in_optimizers(pair: RankPair, ranks: Sequence[RankPair], *, only_missing: bool = False) -> Iterator[Difference]:
    """Compares the optimizers' buffers. An optimizer that never steps again has nothing to lose."""
    expected, got = _first(pair)
    in_use = {step.optimizer for step in pair.reference.steps if step.position >= expected.position}
    for _, before, now in _largest_first(pair):
        if not now.optimizer or before.optimizer not in in_use or before.buffers is None:
            continue
        old, new = before.buffers or {}, now.buffers or {}
        # A step count says less than a moment, so it comes last.
        for name in sorted(old.keys() | new.keys(), key=lambda name: (name == "step", name)):
            if digest(old.get(name)) != digest(new.get(name)) and not (only_missing and name in new):
                what = f"`{name}` of {now.optimizer} for `{before.name}`"
                text = describe_difference(what, old.get(name), new.get(name))
                yield Difference("optimizer", text, details=_never_loaded(got.never_loaded.get(now.optimizer)))


def _in_settings(pair: RankPair, ranks: Sequence[RankPair]) -> Iterator[Difference]:
    """Compares the settings at each optimizer's first step, since a loop may set the rate just before it steps."""
    seen = set()
    for expected, got in pair.steps():
        if got.optimizer not in seen and (difference := other_setting(expected, got, SETTING)):
            yield difference
        seen.add(got.optimizer)


def _in_scalers_and_scores(pair: RankPair, ranks: Sequence[RankPair]) -> Iterator[Difference]:
    for _, old, new, names in _differing_parts(*_first(pair)):
        text = describe_difference(f"`{names[0]}` of {new.name}", old.values[names[0]], new.values.get(names[0]))
        if old.kind == "scaler":
            yield Difference("optimizer", text, fix="save the scaler's state_dict, and load it")
        elif old.kind == "scores":
            yield Difference("schedule", text)


def _differing_parts(expected: Snapshot, got: Snapshot) -> Iterator[tuple[str, Part, Part, list[str]]]:
    """Yields each part that both runs have and that differs: its key, both versions, and the values' names."""
    for key, old in expected.parts.items():
        if key not in got.parts:
            continue
        new = got.parts[key]
        # A missing score is a difference, since a best score starts as None. A missing tensor is only built later.
        names = old.values.keys() if old.kind == "scores" else [name for name in old.values if name in new.values]
        changed = [name for name in names if digest(old.values[name]) != digest(new.values.get(name))]
        if changed:
            yield key, old, new, changed


def restored(pair: RankPair) -> list[str]:
    """Names the optimizers, schedulers and other parts that hold some state, and have got it back exactly."""
    if not pair.snapshots():
        return []
    expected, got = _first(pair)
    is_equal: dict[str, bool] = {}
    for _, before, now in _largest_first(pair):
        if now.optimizer and before.buffers:
            old, new = ({name: digest(value) for name, value in (it.buffers or {}).items()} for it in (before, now))
            is_equal[now.optimizer] = is_equal.get(now.optimizer, True) and old == new
    differing = {key for key, *_ in _differing_parts(expected, got)}
    for key, part in got.parts.items():
        is_equal[part.name] = key in expected.parts and key not in differing
    return [name for name in is_equal if is_equal[name]]


def _never_loaded(place: str | None) -> tuple[str, ...]:
    return (f"the restart never called load_state_dict on the object that it made at {place}",) if place else ()


# Modules beside the trained one, such as an average of its weights


def lost_modules(ranks: Sequence[RankPair]) -> dict[str, Difference]:
    """Returns, by key, the modules that change in training and were not restored. Some may be `scratch_modules`.

    A replica may load rank 0's averaged weights, as it does its buffers, since its own are saved nowhere.
    """
    lost: dict[str, Difference] = {}
    of_rank_0 = ranks[0].snapshots()
    for pair in ranks:
        if not pair.snapshots():
            continue
        expected, got = _first(pair)
        for key, old, new, names in _differing_parts(expected, got):
            first = next(snapshot.parts[key] for snapshot in pair.reference.snapshots.values() if key in snapshot.parts)
            if old.kind != "module" or all(first.values.get(name) == old.values[name] for name in names):
                continue
            if of_rank_0 and _is_a_replica(expected, of_rank_0[0]) and _gap(of_rank_0[0], got, key) == 0:
                continue
            text = f"{new.name} is not restored: {len(names):,} of {len(old.values):,} tensors differ"
            lost.setdefault(key, Difference("weights", text, pair.rank, details=_never_loaded(new.never_loaded)))
    return lost


def scratch_modules(ranks: Sequence[RankPair]) -> set[str]:
    """Returns the keys of the lost modules that the job overwrites, such as a copy that it fills to evaluate.

    Either they become a copy of the trained weights, or their difference vanishes from one batch to the next. That of
    a lost average fades slowly.
    """
    scratch = set()
    for key, difference in lost_modules(ranks).items():
        pair = ranks[difference.rank]
        recorded = list(filter(None, map(pair.snapshots, pair.batches())))
        gaps = [gap for expected, got in recorded if (gap := _gap(expected, got, key)) is not None]
        has_vanished = any(before >= gaps[0] / 2 and after <= OVERWRITTEN * before for before, after in pairwise(gaps))
        if has_vanished or any(_is_a_copy(expected, key) and _is_a_copy(got, key) for expected, got in recorded):
            scratch.add(key)
    return scratch


def _is_a_copy(snapshot: Snapshot, key: str) -> bool:
    """Whether a module holds all the trained weights, bit for bit."""
    held = {sketch.digest for sketch in snapshot.parts[key].values.values()} if key in snapshot.parts else set()
    return bool(held) and all(parameter.weights.digest in held for parameter in snapshot.parameters)


def _is_a_replica(snapshot: Snapshot, of_rank_0: Snapshot) -> bool:
    return all(before.weights.digest == now.weights.digest for _, before, now in paired(of_rank_0, snapshot))


def _gap(expected: Snapshot, got: Snapshot, key: str) -> float | None:
    """Returns the distance between a part's recorded values in two snapshots, or None if one lacks the part."""
    if key not in expected.parts or key not in got.parts:
        return None
    gap = 0.0
    for name, old in expected.parts[key].values.items():
        new = got.parts[key].values.get(name)
        if new and new.digest != old.digest and new.size == old.size:
            gap = math.hypot(gap, math.dist(old.values, new.values), math.ulp(1))  # never 0 if a digest differs
    return gap


# Schedulers


def has_another_scheduler(pair: RankPair) -> bool:
    first = pair.snapshots()
    return first is not None and any(old.kind == "scheduler" for _, old, *_ in _differing_parts(*first))


def in_forecasts(pair: RankPair) -> Iterator[Difference]:
    """Yields the schedulers whose future learning rates differ. A wrong counter that changes no rate is harmless."""
    first = pair.snapshots()
    for _, old, new, names in _differing_parts(*first) if first else ():
        for ahead, (old_rates, new_rates) in enumerate(zip(old.forecast, new.forecast, strict=False), 1):
            rates = zip(sorted(old_rates), sorted(new_rates), strict=False)
            if other_rates := [(was, now) for was, now in rates if not math.isclose(was, now, rel_tol=SETTING)]:
                name = "last_epoch" if "last_epoch" in names else names[0]
                counter = describe_difference(f"`{name}` of {new.name}", old.values[name], new.values[name])
                was, now = other_rates[0]
                later = count(ahead, "scheduler step")
                text = f"{counter}. So {later} later the learning rate is {now:.7g} and not {was:.7g}"
                yield Difference("schedule", text)
                break


# Another number of ranks

_Whole = dict[tuple[str, str], list[Sketch]]  # by parameter and buffer: the versions that the ranks hold


def on_another_layout(reference: History, start: int, resumed: History) -> tuple[Difference | None, int]:
    """Compares whole weights and optimizer buffers, on whichever rank they are. Also returns how many it compared.

    Settings are left out, since a job may scale its learning rate with the number of ranks.
    """
    first = resumed.streams[0].facts.state.first
    if first is None:
        return None, 0
    expected = _whole_tensors(reference, start + first.position)
    got = _whole_tensors(resumed, first.position)
    model = reference.streams[0].facts.model
    is_flattened = model is not None and model.strategy == "FSDP"  # its shards are no DTensors, and cannot be gathered
    keys = sorted((key for key in expected if (key[0], "") in got), key=lambda key: (key[1] == "step", key[1]))
    for name, buffer in keys:
        versions = expected[name, buffer]
        held: Sequence[Sketch | None] = got.get((name, buffer), ())
        for now in held or [None]:
            alike = [old for old in versions if now is None or (old.size == now.size and not is_flattened)]
            if alike and digest(now) not in map(digest, alike):
                what = f"the optimizer's `{buffer}` for `{name}`" if buffer else f"`{name}`"
                return Difference("optimizer" if buffer else "weights", describe_difference(what, alike[0], now)), 0
    return None, len(keys)


def _whole_tensors(history: History, position: int) -> _Whole:
    tensors: _Whole = {}
    for stream in history.streams:
        snapshot = stream.facts.state.snapshots.get(position)
        for name, buffer, sketch in snapshot.whole if snapshot else ():
            if sketch.size:
                tensors.setdefault((name, buffer), []).append(sketch)
    return tensors
