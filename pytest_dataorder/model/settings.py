"""How a whole session runs, as opposed to what one test asks for."""

import sys
from typing import NamedTuple

from ..errors import UsageError

LAUNCHERS = ("fork", "spawn", "torchrun")


class Settings(NamedTuple):
    """Each is a `--dataorder-*` flag, an ini option, and a keyword of `dataorder.run`."""

    launch: str = "fork" if sys.platform == "linux" else "spawn"
    timeout: float = 60
    epoch_timeout: float = 20
    noise_seed: int = 0
    diagnose: int = 40
    keep: bool = False
    update_lock: bool = False
    debug: int | None = None
    torchrun_command: str | None = None
    shared_dir: str | None = None

    def validated(self) -> "Settings":
        if self.launch not in LAUNCHERS:
            raise UsageError(f"launch is one of {', '.join(LAUNCHERS)}, not {self.launch!r}")
        if not (self.timeout > 0 and self.epoch_timeout > 0):
            raise UsageError("a timeout is a number of seconds above 0")
        if self.torchrun_command is not None:
            if self.launch != "torchrun":
                raise UsageError("a torchrun command needs --dataorder-launch=torchrun")
            if "{script}" not in self.torchrun_command:
                raise UsageError("the torchrun command needs {script} where the training script would go")
        if self.debug is not None and self.launch == "torchrun":
            raise UsageError("a rank started by torchrun cannot be debugged; use fork or spawn")
        return self
