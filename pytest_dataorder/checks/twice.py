"""The `twice` check: a restarted job saves again, and a restart from that checkpoint must be correct too.

This finds state that is loaded correctly but then saved wrongly. The source of checkpoints picks the first restarts
(`Source.saving_again`) and the second ones (`Source.after`).
"""

from contextlib import suppress
from dataclasses import replace

from ..records.history import Cut, Stream
from ..records.results import Evidence, Result, inconclusive, skipped, worst
from ..records.warnings import NoLaterSecondResume
from .base import ResumeCheck
from .progress import stale_restarts
from .runs import source_of
from .runs.copies import resumed_copies
from .runs.cuts import Point
from .runs.requests import Blocked
from .runs.restart import Restart
from .runs.source import Choice, Source, restarts_of
from .runs.trial import Needs, Trial

_NONE_SAVED = inconclusive("no restart saved again before its last batch", fix="have the script save more often")


class Twice(ResumeCheck):
    name = "twice"
    default = default_for_scripts = True
    needs = Needs(offers=True, points=frozenset({Point.MID_EPOCH_0, Point.MID_EPOCH_N}))

    def judge(self, trial: Trial) -> Result:
        source = source_of(trial)
        if not source.has_large_checkpoints:  # one chain after the other keeps fewer of them at a time
            _ask_for_all_restarts(source)
        results = []
        for index, choice in enumerate(source.saving_again()):
            is_late = index > 0  # the choices come in the order of their checkpoints
            for result in _restart_twice(source, choice, is_optional=is_late and not choice.is_offered):
                if is_late and result.status == "inconclusive" and not result.fault:
                    result = skipped(result.headline).with_warnings(NoLaterSecondResume(result.headline))
                if result.status == "skipped" and choice.is_offered and not is_late:
                    return result
                results.append(result)
        if failures := [result for result in results if not result.ok]:
            return worst(failures)
        if not results:
            return _without_a_second_restart(source)
        shown = next((result for result in results if result.status == "passed"), results[-1])
        return replace(shown, evidence=Evidence()).drawing_on(*results)

    def avoid(self, stream: Stream, chain: list[Cut]) -> list[Cut]:
        return chain[:1]


def _ask_for_all_restarts(source: Source) -> None:
    """Has the first restarts run side by side, and then the second ones."""
    firsts = restarts_of(source.saving_again())
    source.trial.runs.ask_for(first.plan for first in firsts)
    seconds: list[Restart] = []
    for first in firsts:
        if first.result.ok:
            with suppress(Blocked):  # `judge` will report it
                seconds += source.tries_after(first)
    source.trial.runs.ask_for(second.plan for second in seconds)


def _without_a_second_restart(source: Source) -> Result:
    """Returns the result when no second restart could be judged.

    The job may well have saved again, and then loaded the older checkpoint. If so, the result says that.
    """
    stale = None
    if source.trial.discovery_run.is_script:
        stale = next(stale_restarts(resumed_copies(source.trial)), None)
    if stale is None:
        return _NONE_SAVED
    if "progress" in source.trial.options.wanted:
        return skipped("progress did not pass, so no restart gets as far as a further checkpoint")
    return inconclusive("no restart gets as far as a further checkpoint", stale.headline, *stale.details).with_fix(
        *stale.fixes
    )


def _restart_twice(source: Source, choice: Choice, *, is_optional: bool) -> list[Result]:
    """Returns the results of the second restarts after `choice`, or one result that says why there are none."""
    if isinstance(choice.restart, Restart) and choice.result.ok:
        try:
            return [second.result for second in source.after(choice.restart)]
        except Blocked as blocked:
            return [blocked.result]
    # The first restart did not pass. Its own check reports that, if it is selected.
    if is_optional or choice.check in source.trial.options.accounted_for:
        return [skipped(f"{choice.check} did not pass, so there is no correct resume to save from")]
    return [choice.result.with_details(f"this is the first of the two {source.restarts}")]
