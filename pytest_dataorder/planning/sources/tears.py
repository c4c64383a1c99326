"""The half-written checkpoints that a kill during a save could leave, for the `torn` and `progress` checks."""

from dataclasses import replace

from ...compare import torn
from ...compare.checkpoint import Checkpoint, RunChain
from ...records.history import RESUMABLE
from ...records.results import skipped
from ..runs import Blocked
from .base import Source


def torn_runs(source: Source) -> list[RunChain]:
    """Runs the job with its checkpoint copied at each file operation of a save, and returns those runs.

    With several ranks it runs twice, once with the last rank lagging behind and once with the first.
    """
    trial = source.trial
    facts = trial.reference.history.streams[0].facts
    if facts.in_standard_loop and facts.driver != RESUMABLE:
        raise Blocked(skipped("the plugin writes this job's checkpoints, and not the job"))
    plan = source.tearing()
    slow_ranks = (plan.ranks - 1, 0) if plan.ranks > 1 else (None,)
    return [
        trial.run_chain(replace(plan, interruption=replace(plan.interruption, slow_rank=rank))) for rank in slow_ranks
    ]


def half_written(lives: list[RunChain]) -> dict[torn.Tear, Checkpoint]:
    """Returns a checkpoint for each distinct half-written state in these runs.

    A folder without files is worth a restart only for a script, which may have had a checkpoint there.
    """
    distinct: dict[object, tuple[RunChain, torn.Tear]] = {}
    for life in lives:
        for tear in torn.tears(life.history):
            if tear.whole_files or tear.state.cut_short or life.history.is_script:
                distinct.setdefault(torn.identity(tear.state), (life, tear))
    return {tear: replace(life.checkpoint(tear.state.offer), tear=tear) for life, tear in distinct.values()}
