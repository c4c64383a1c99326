"""Where checkpoints come from, which is all that differs between kinds of job and between the checks of restarts.

`offers.py` serves jobs that save when asked, and `copies.py` serves scripts. `tears.py` and `signals.py` give the
checkpoints that a kill or a signal leaves. `stale.py` finds scripts that load an old checkpoint.
"""

from ..trial import Trial
from .base import Source
from .copies import Copies
from .offers import Offers


def source_of(trial: Trial) -> Source:
    """Returns the source of checkpoints for this kind of job. It takes the discovery run to tell which that is."""
    return Copies(trial) if trial.discovery_run.is_script else Offers(trial)
