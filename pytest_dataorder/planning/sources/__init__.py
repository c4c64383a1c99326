"""Where checkpoints come from. That is all that differs between kinds of job, and between the checks of restarts."""

from ..trial import Trial
from .base import Source
from .copies import Copies
from .offers import Offers


def source_of(trial: Trial) -> Source:
    return Copies(trial) if trial.discovery_run.is_script else Offers(trial)
