"""Says what job a cell ran, for its report."""

from contextlib import suppress

from ..compare.scripts.files import Files
from ..model.history import ModelFacts
from ..model.report import JobSummary
from ..planning.runs import Blocked
from ..planning.trial import Trial


def summary_of(trial: Trial) -> JobSummary:
    stream = trial.scout.streams[0]
    model = _model_of(trial)
    device = "cpu"
    if stream.facts.has_stand_in:
        device = "simulated gpu"
    elif model and model.is_on_a_gpu:
        device = "gpu"
    saves = Files(stream.facts.script.writes).saves() if trial.scout.is_script else stream.offers
    return JobSummary(
        ranks=trial.cell.ranks,
        device=device,
        strategy=model.strategy if model else None,
        precision=model.precision if model else None,
        steps=len(stream),
        checkpoints=len(saves),
    )


def _model_of(trial: Trial) -> ModelFacts | None:
    """Only the run that saves has its model watched."""
    with suppress(Blocked):
        return trial.reference.history.streams[0].facts.model
    return None
