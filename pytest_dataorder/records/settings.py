"""How a whole session runs, as opposed to what one test asks for, which is in options.py.

The front ends build their flags from `VALUES` and `SWITCHES`, and hand `Settings` to the engine.
"""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import UsageError

LAUNCHERS = ("fork", "spawn", "torchrun")
# The settings that take a value. Each has its flag's placeholder, a conversion from text, and a help text.
VALUES: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "launch": ("fork|spawn|torchrun", str, "how ranks start (default: fork on Linux, else spawn)"),
    "timeout": ("SECONDS", float, "fail a run that makes no progress for this long (default: 60)"),
    "epoch_timeout": (
        "SECONDS",
        float,
        "refuse a script, or an epoch of unknown length, after this long (default: 20)",
    ),
    "noise_seed": ("N", int, "the source of all that the plugin varies (default: 0)"),
    "diagnose": ("RUNS", int, "extra runs that a failing cell may spend on finding causes (default: 40)"),
    "debug": ("RANK", int, "give this rank the terminal, for breakpoint() and post-mortems; pytest needs -s"),
    "torchrun_command": ("COMMAND", str, "your own launch command, with {ranks} and {script} in it"),
    "shared_dir": ("PATH", str, "a folder that every machine sees under the same path"),
}
# The settings that are on or off, with their help texts.
SWITCHES = {
    "keep": "keep checkpoints and histories, and print where",
    "serial": "run one run at a time, for jobs that share a port, a file or memory",
    "update_lock": "write the order locks of jobs that have the lock check",
    "unconfined": "run a shell command even on a kernel that cannot protect your files from it",
}
# Each row has a setting, the types that it accepts, and how an error message describes them.
_EXPECTED_TYPES: list[tuple[str, Any, str]] = [
    ("timeout", int | float, "a number of seconds"),
    ("epoch_timeout", int | float, "a number of seconds"),
    ("serial", bool, "True or False"),
    ("keep", bool, "True or False"),
    ("update_lock", bool, "True or False"),
    ("unconfined", bool, "True or False"),
    ("torchrun_command", str | None, "a string"),
    ("shared_dir", str | os.PathLike | None, "a path"),
]


class Settings(NamedTuple):
    """Each field is a `--dataorder-*` flag, an ini option, and a keyword of `dataorder.run`."""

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
    serial: bool = False
    unconfined: bool = False

    def validated(self) -> "Settings":
        """Returns these settings, or raises `UsageError` for the first one that is invalid."""
        if self.launch not in LAUNCHERS:
            raise UsageError(f"launch is one of {', '.join(LAUNCHERS)}, not {self.launch!r}")
        whole_numbers = ["noise_seed", "diagnose"]
        if self.debug is not None:
            whole_numbers.append("debug")
        for name in whole_numbers:
            value = getattr(self, name)
            if type(value) is not int or value < 0:
                raise UsageError(f"{name} takes a whole number from 0 up, not {value!r}")
        for name, kinds, what in _EXPECTED_TYPES:
            value = getattr(self, name)
            if not isinstance(value, kinds):
                raise UsageError(f"{name} takes {what}, not {value!r}")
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
