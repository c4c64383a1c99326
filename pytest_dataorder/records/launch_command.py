"""What we know about launchers: their commands, and the environment variables that they set.

`read` finds out what a command begins with: Python, a launcher, or something else. For a launcher, `rank/launchers.py`
then asks its own parser. If that shows a Python program, we can run it in ranks that we start ourselves. Any other
command runs as it is.

A launcher or a scheduler tells a process its rank through variables. Our ranks get torchrun's. They must not inherit
those of a scheduler that pytest itself runs under.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# These programs start work on another machine or in a container, where we cannot watch it.
ELSEWHERE = ("sbatch", "srun", "salloc", "qsub", "bsub", "ssh", "pdsh", "docker", "podman", "kubectl")

SLURM_CONTROLS = "scontrol", "scancel"  # these would act on the user's real jobs
# Set for the ranks of a command for which accelerate takes its launcher for several GPUs.
MULTI_GPU_VARIABLE = "DATAORDER_MULTI_GPU"
# Set by a torchrun within a command that runs as it is. It holds the number of restarts, and the ranks of a machine.
PLACE_VARIABLE = "DATAORDER_PLACE"
# The id of our process that runs a command as it is. The command's top process is its child.
COMMAND_VARIABLE = "DATAORDER_HOST"

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_OUR_PYTHON = "python", "python3", f"python3.{sys.version_info.minor}"
_MOST_RANKS_OF_A_CLUSTER = 16  # a command for more, on several machines, is checked on fewer machines

# The modules that hold the launchers' parsers.
TORCHRUN = "torch.distributed.run"
ACCELERATE = "accelerate.commands.launch"
_LAUNCHERS = TORCHRUN, "torch.distributed.launch", ACCELERATE

# The variables of torchrun, SLURM, MPI, LSF, PBS and Kubeflow. Those that name a folder do not match, because the job
# may need them to find its data.
_OF_A_SCHEDULER = re.compile(
    r"(SLURM|OMPI|PMIX?|MV2|MPI|LSB|JSM|PBS|TORCHELASTIC)_(?!.*(DIR|PATH|HOME|ROOT)$).*|KUBERNETES_PORT"
)
# Open MPI also reads its settings from variables, which container images set. Its other variables come from mpirun.
_MPI_SETTING = re.compile(r"OMPI_ALLOW_.*|OMPI_MCA_(?!ess$|ess_base_|orte_|pmix$).*")


class Layout(NamedTuple):
    """How a launcher spreads its ranks over machines."""

    machines: int = 1
    ranks_per_machine: int = 1

    @property
    def ranks(self) -> int:
        return self.machines * self.ranks_per_machine

    def on_one_machine(self) -> Layout:
        """Returns the layout that we imitate. It keeps at least two machines, since some bugs need that."""
        most_machines = max(2, _MOST_RANKS_OF_A_CLUSTER // self.ranks_per_machine)
        return self._replace(machines=min(self.machines, most_machines))


class LaunchCommand(NamedTuple):
    """A parsed launch command."""

    words: tuple[str, ...]  # the command, without the variable assignments in front of it
    variables: Mapping[str, str]  # the environment variables that the command or its launcher sets
    program: tuple[str, ...] = ()  # a file or `-m module`, and its arguments; empty if the command runs as it is
    # No known interpreter or launcher comes first, so only the file can tell whether it is Python.
    is_bare: bool = False
    ranks: int | None = None  # the number of ranks that the command asks for; None if it leaves that open
    launcher: str | None = None  # the module of the launcher that the command begins with
    launcher_words: tuple[str, ...] = ()  # what follows the launcher's name

    # What the launcher says, once it is asked:
    under_torchrun: bool = False
    layout: Layout = Layout()
    most_restarts: int = 0
    forwards: frozenset[int] | None = None  # the signals that it passes on to the ranks; None if there is no launcher
    really_starts_one: bool = False  # it would ignore the number of ranks that its flag asks for

    @property
    def launcher_name(self) -> str:
        return "accelerate launch" if self.launcher == ACCELERATE else "torchrun"

    @property
    def module(self) -> str | None:
        """The name after `-m`, if the program is a module."""
        return self.program[1] if self.program[:1] == ("-m",) else None


def read(command: Sequence[str]) -> LaunchCommand:
    """Parses a command that has already been split into words."""
    words = list(command)
    variables: dict[str, str] = {}
    while words and _starts_with_environment(words):
        name, is_assigned, value = words.pop(0).partition("=")
        if is_assigned:
            variables[name] = value
    parsed = LaunchCommand(tuple(words), variables, ranks=1)
    match words:
        case [python, *rest] if _is_our_python(python):
            return _after_python(parsed, rest)
        case ["torchrun", *rest]:
            return parsed._replace(launcher=TORCHRUN, launcher_words=tuple(rest))
        case ["accelerate", "launch", *rest] | ["accelerate-launch", *rest]:
            return parsed._replace(launcher=ACCELERATE, launcher_words=tuple(rest))
    return parsed._replace(program=parsed.words, is_bare=True, ranks=None)


def about_elsewhere(program: str) -> str:
    """The error message for a command that uses one of the programs in `ELSEWHERE`."""
    return (
        f"`{program}` would start work elsewhere, out of the plugin's reach. "
        "Give the command that it runs, and run the check where that command can run"
    )


def _starts_with_environment(words: list[str]) -> bool:
    """True if the first word is `NAME=value`, or an `env` that has no flags."""
    if _ASSIGNMENT.match(words[0]):
        return True
    has_flag = len(words) > 1 and words[1].startswith("-")
    return words[0] == "env" and not has_flag


def _is_our_python(word: str) -> bool:
    """True for a name that fits the running interpreter, if it has no folder or lies in that one's folder."""
    is_beside_ours = os.path.dirname(os.path.abspath(word)) == os.path.dirname(sys.executable)
    return os.path.basename(word) in _OUR_PYTHON and ("/" not in word or is_beside_ours)


def _after_python(parsed: LaunchCommand, words: list[str]) -> LaunchCommand:
    """Parses the words after `python`. Returns `parsed` unchanged if they are not understood."""
    match words:
        case ["-u" | "-B", *rest] | ["-W", _, *rest]:
            return _after_python(parsed, rest)
        case ["-m", launcher, *rest] if launcher in _LAUNCHERS:
            return parsed._replace(launcher=launcher, launcher_words=tuple(rest))
        case [first, *_] if first == "-m" or not first.startswith("-"):
            return parsed._replace(program=tuple(words))
    return parsed


def of_torchrun(rank: int, ranks: int) -> dict[str, str]:
    """The variables that torchrun would set for this rank, on a single machine."""
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(ranks)),
        **dict.fromkeys(("GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "none",
    }


def of_several_machines(rank: int, ranks: int, ranks_per_machine: int) -> dict[str, str]:
    """The variables of `of_torchrun` that change if the ranks are on several machines."""
    machine, local_rank = divmod(rank, ranks_per_machine)
    return {
        "LOCAL_RANK": str(local_rank),
        "LOCAL_WORLD_SIZE": str(ranks_per_machine),
        "GROUP_RANK": str(machine),
        "GROUP_WORLD_SIZE": str(ranks // ranks_per_machine),
    }


def of_slurm(rank: int, ranks: int) -> dict[str, str]:
    """The variables by which srun would tell this rank its place, on a single machine."""
    return {
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(rank)),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"), str(ranks)),
        "SLURM_NNODES": "1",
        "SLURM_NODEID": "0",
    }


RANK_VARIABLES = frozenset({*of_torchrun(0, 1), "NODE_RANK"})


def tells_a_place(name: str) -> bool:
    """True if this variable could tell a process its rank, or that it runs under a scheduler."""
    if name in RANK_VARIABLES:
        return True
    return bool(_OF_A_SCHEDULER.fullmatch(name)) and not _MPI_SETTING.fullmatch(name)
