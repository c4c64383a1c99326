"""Which rank this process is. Below a command that runs as it is, a process learns that only as it begins to train."""

import os
from dataclasses import dataclass


@dataclass
class Seat:
    rank: int = 0
    pid: int = 0
    is_taken: bool = True

    @property
    def is_ours(self) -> bool:
        """And not that of the process which forked this one."""
        return os.getpid() == self.pid


seat = Seat()
