"""Holds `this_rank`, from which any code in a rank can learn which rank it is running in."""

import os
from dataclasses import dataclass


@dataclass
class RankIdentity:
    """A rank's number and process id.

    A process that the user's own command started learns its rank only as it begins to train. Until then, `is_claimed`
    is False.
    """

    rank: int = 0
    pid: int = 0
    is_claimed: bool = True

    @property
    def is_own_process(self) -> bool:
        """True in the rank's own process, and False in its forks, such as DataLoader workers."""
        return os.getpid() == self.pid


this_rank = RankIdentity()
