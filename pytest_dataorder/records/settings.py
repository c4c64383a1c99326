"""How a whole session runs, as opposed to what one test asks for, which is in options.py.

The front ends build their flags from the fields of `Settings`, and hand an instance to the engine.
"""

import os
import sys
from dataclasses import dataclass
from typing import Any

from ..errors import UsageError
from .parsers import Cli, flag, instance, option, optional, parse_all, parsers_of

_LAUNCHERS = ("fork", "spawn", "torchrun")


def _launcher(name: str, value: Any) -> Any:
    if value not in _LAUNCHERS:
        raise UsageError(f"{name} is one of {', '.join(_LAUNCHERS)}, not {value!r}")
    return value


def _whole_number(name: str, value: Any) -> int:
    if type(value) is not int or value < 0:
        raise UsageError(f"{name} takes a whole number from 0 up, not {value!r}")
    return value


_seconds = instance(int | float, "a number of seconds")


@dataclass(frozen=True)
class Settings:
    """Each field is a flag of pytest and of the command, an ini option, and a keyword of `dataorder.run`."""

    launch: str = option(
        "fork" if sys.platform == "linux" else "spawn",
        _launcher,
        cli=Cli("fork|spawn|torchrun", "how ranks start (default: fork on Linux, else spawn)"),
    )
    timeout: float = option(
        60, _seconds, cli=Cli("SECONDS", "fail a run that makes no progress for this long (default: 60)")
    )
    epoch_timeout: float = option(
        20,
        _seconds,
        cli=Cli("SECONDS", "refuse a script, or an epoch of unknown length, after this long (default: 20)"),
    )
    noise_seed: int = option(0, _whole_number, cli=Cli("N", "the source of all that the plugin varies (default: 0)"))
    diagnose: int = option(
        40, _whole_number, cli=Cli("RUNS", "extra runs that a failing test may spend on finding causes (default: 40)")
    )
    debug: int | None = option(
        None,
        optional(_whole_number),
        cli=Cli("RANK", "give this rank the terminal, for breakpoint() and post-mortems; pytest needs -s"),
    )
    torchrun_command: str | None = option(
        None,
        optional(instance(str, "a string")),
        cli=Cli("COMMAND", "your own launch command, with {ranks} and {script} in it"),
    )
    shared_dir: str | None = option(
        None,
        optional(instance(str | os.PathLike, "a path")),
        cli=Cli("PATH", "a folder that every machine sees under the same path"),
    )
    keep: bool = option(False, flag, cli=Cli(None, "keep checkpoints and histories, and print where"))
    serial: bool = option(
        False, flag, cli=Cli(None, "run one run at a time, for jobs that share a port, a file or memory")
    )
    update_lock: bool = option(False, flag, cli=Cli(None, "write the order locks of jobs that have the lock check"))
    unconfined: bool = option(
        False, flag, cli=Cli(None, "run any command even on a kernel that cannot protect your files from it")
    )

    def validated(self) -> "Settings":
        """Returns these settings, or raises `UsageError` for the first one that is invalid."""
        parse_all("setting", vars(self), parsers_of(self))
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
