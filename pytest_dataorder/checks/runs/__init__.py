"""The runs that checks are built from: the two uninterrupted ones, checkpoints, and restarts.

Nothing here starts a process. Code that needs a run which has not been made yet raises `RunsNeeded` (`requests.py`).

- `trial.py` has the two uninterrupted runs that all checks share.
- A `Source` chooses checkpoints: `offers.py` for a job that saves when it is asked to, and `copies.py` for a script.
- `restart.py` plans the restart from a checkpoint, and `verdict.py` judges it.

An offer is a point at which the job could save. A cut is the (epoch, step) of a checkpoint. A position counts the
batches before it.
"""

from .copies import Copies
from .offers import Offers
from .source import Source
from .trial import Trial


def source_of(trial: Trial) -> Source:
    """Returns the source of checkpoints for this kind of job."""
    return Copies(trial) if trial.discovery_run.is_script else Offers(trial)
