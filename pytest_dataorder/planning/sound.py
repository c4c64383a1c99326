"""Checks that build on a resume need one whose data is right."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.results import Result, inconclusive, skipped
from .checkpoint_restarts import from_checkpoints
from .points import Point
from .restart import Restart
from .resuming import resume_at
from .runs import Blocked
from .trial import Trial

POINTS = (Point.MID_EPOCH_N, Point.MID_EPOCH_0, Point.EPOCH_END, Point.LAST_BATCH)


def sound_resumes(trial: Trial, points: Sequence[Point] = POINTS) -> dict[Point, Result]:
    """At those of the points where the job can save."""
    results: dict[Point, Result] = {}
    obstacles = []
    for point in points:
        try:
            results[point] = resume_at(trial, point).result
        except Blocked as blocked:
            obstacles.append(blocked.result)
    if not results:
        raise Blocked(next((result for result in obstacles if not result.ok), obstacles[0]))
    _refuse_if_none_is_sound(trial, {point.value: result for point, result in results.items()})
    return {point: result for point, result in results.items() if result.ok}


def sound_restarts(trial: Trial) -> list[Restart]:
    restarts = from_checkpoints(trial)
    if not any(each.result.ok for each in restarts):
        _refuse_if_none_is_sound(trial, {"sweep": restarts[0].result})
    return [each for each in restarts if each.result.ok]


def _refuse_if_none_is_sound(trial: Trial, by_check: dict[str, Result]) -> None:
    if any(result.ok for result in by_check.values()):
        return
    if reported := next((name for name in by_check if name in trial.options.accounted_for), None):
        raise Blocked(skipped(f"{reported} did not pass, so there is no resume on the right data to build on"))
    name, result = next(iter(by_check.items()))
    details = (result.headline, *result.details)
    raise Blocked(inconclusive(f"there is no resume on the right data to build on: see the {name} check", *details))
