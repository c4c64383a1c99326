"""Which rank this process is. Below a command that runs as it is, a process learns that only as it begins to train."""

import os
from dataclasses import dataclass


@dataclass
class RankIdentity:
    rank: int = 0
    pid: int = 0
    is_claimed: bool = True

    @property
    def is_own_process(self) -> bool:
        """And not that of the process which forked this one."""
        return os.getpid() == self.pid


this_rank = RankIdentity()
