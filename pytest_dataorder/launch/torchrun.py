"""Runs whose ranks torchrun starts, perhaps on other machines. All they share with pytest is the run's folder.

In pytest, `prepare` builds the command and `TorchrunRun` follows the run. In each rank, `obey_stop` waits for the file
by which pytest calls the run off.
"""

from __future__ import annotations

import faulthandler
import os
import shlex
import signal
import sys
import threading
import time
from pathlib import Path

from ..disk.journal import Ending, RunFolder
from ..errors import LaunchError
from ..records.history import RunError
from . import stack_traces, waits
from .environment import LOOPBACK, entry_command
from .run import Outcome, Run, last_lines

# A hash seed cannot be set in a running interpreter, so the script starts another.
_SCRIPT = """\
import os, sys
rank, world_size, hash_seeds = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), {hash_seeds!r}
if world_size != len(hash_seeds):
    sys.exit(f"the torchrun command started {{world_size}} ranks, and the run needs {{len(hash_seeds)}}")
os.environ.update({variables!r}, PYTHONHASHSEED=str(hash_seeds[rank]))
os.chdir({directory!r})
os.execv(sys.executable, [sys.executable, *{arguments!r}, str(rank)])
"""


def prepare(
    hash_seeds: list[int], folder: RunFolder, variables: dict[str, str], command: str | None
) -> tuple[list[str], dict[str, str]]:
    """Writes the script for a run. Returns the command that starts it, and what to add to its environment."""
    script = folder.path / "rank.py"
    ranks = len(hash_seeds)
    script.write_text(
        _SCRIPT.format(
            hash_seeds=hash_seeds,
            variables=variables,
            directory=os.getcwd(),
            arguments=entry_command("torchrun", folder.path)[1:],
        ),
        encoding="utf-8",
    )
    if command and ranks > 1:
        words = shlex.split(command)
        return [word.replace("{ranks}", str(ranks)).replace("{script}", str(script)) for word in words], {}
    # A rendezvous through a file: torchrun's TCP store would listen on every interface.
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder.path / 'rendezvous'}"]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--local-addr=127.0.0.1",
    ]
    return [*torchrun, *rendezvous, str(script)], {**LOOPBACK, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


class TorchrunRun(Run):
    """A run in which our only process is the torchrun command."""

    is_one_command = True

    def outcome(self) -> Outcome:
        try:
            return super().outcome()
        finally:
            self._folder.stop.touch()  # for ranks on other machines

    def _pulses_now(self) -> dict[int, int | None]:
        return {rank: self._folder.pulse(rank) for rank in range(self._plan.ranks)}

    def _stacks(self) -> dict[int, tuple[str, ...]]:
        self._folder.stop.touch()
        return stack_traces.await_stacks(self._folder, self._plan.ranks)

    def _fault(self, endings: dict[int, Ending]) -> RunError | None:
        silent = [rank for rank in range(self._plan.ranks) if rank not in endings]
        fault = self._hang or self._first_raised(endings)
        code = self._exits.get(0, 0)
        output = self._printed.get(0, "")
        if fault or self._folder.stop.exists() or not (silent or code):
            return fault
        if any(self._folder.pulse(rank) is None for rank in silent):
            raise LaunchError(
                f"the torchrun command ended (exit code {code}) without starting every rank:\n{output[-3000:]}"
            )
        rank = max(silent, key=lambda rank: bool(stack_traces.written_stack(self._folder, rank)), default=0)
        return RunError("crash", rank, f"a rank died, and torchrun ended with exit code {code}", last_lines(output, 20))


def obey_stop(path: Path, rank: int) -> None:
    """Starts a thread that writes this rank's stacks and ends it once the run is called off.

    The rank may be on another machine, where no signal of ours can reach it.
    """
    folder = RunFolder(path)

    def watch() -> None:
        while folder.config.exists() and not folder.stop.exists():
            time.sleep(waits.BETWEEN_LOOKS)
        try:
            with open(folder.of_rank(rank, "stacks"), "a") as stacks:
                faulthandler.dump_traceback(stacks)
        finally:
            if os.getpgrp() == os.getpid():  # torchrun gives each rank a group, which holds its workers
                os.killpg(0, signal.SIGKILL)
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
