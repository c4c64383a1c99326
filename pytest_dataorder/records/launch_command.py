"""What we know about launchers: their commands, and the environment variables that they set.

`read` parses the user's launch command, such as `torchrun --nproc-per-node 2 train.py`.

If the command is fully understood, we can run its Python program in ranks that we start ourselves. Any other command
runs as it is.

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
ELSEWHERE = ("sbatch", "srun", "salloc", "qsub", "bsub", "ssh", "docker", "podman", "kubectl")

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*")
_ASSUMED_GPUS = 2  # the number of ranks for a command that starts one for each GPU

# The variables of torchrun, SLURM, MPI, LSF, PBS and Kubeflow. Those that name a folder do not match, because the job
# may need them to find its data.
_OF_A_SCHEDULER = re.compile(
    r"(SLURM|OMPI|PMIX?|MV2|MPI|LSB|JSM|PBS|PET|TORCHELASTIC)_(?!.*(DIR|PATH|HOME|ROOT)$).*|KUBERNETES_PORT"
)
# Open MPI also reads its settings from variables, which container images set. Its other variables come from mpirun.
_MPI_SETTING = re.compile(r"OMPI_ALLOW_.*|OMPI_MCA_(?!ess$|ess_base_|orte_|pmix$).*")


class _Launcher(NamedTuple):
    """The flags of a launcher that we understand, spelt with hyphens.

    The flags in `switches` and `with_a_value` can be dropped without changing what the command means.
    """

    processes: str  # the flag for the number of ranks
    machines: str  # the flag for the number of machines
    switches: str  # flags without a value, separated by spaces
    with_a_value: str  # flags with a value, separated by spaces
    variables: Mapping[str, str] = {}  # by flag: the environment variable in which the launcher passes its value on


_TORCHRUN = _Launcher(
    "--nproc-per-node",
    "--nnodes",
    "--standalone --use-env",
    "--node-rank --master-addr --master-port --local-addr --rdzv-backend --rdzv-endpoint --rdzv-id --rdzv-conf "
    "--max-restarts --monitor-interval --start-method --role --log-dir -r --redirects -t --tee --local-ranks-filter",
)
_ACCELERATE = _Launcher(
    "--num-processes",
    "--num-machines",
    "--multi-gpu --cpu --same-network -q --quiet",
    "--machine-rank --main-process-ip --main-process-port --gpu-ids --rdzv-backend --rdzv-conf --max-restarts "
    "--monitor-interval --role -t --tee --log-dir --num-cpu-threads-per-process --dynamo-backend",
    {
        "--mixed-precision": "ACCELERATE_MIXED_PRECISION",
        "--gradient-accumulation-steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
    },
)


class LaunchCommand(NamedTuple):
    """A parsed launch command."""

    words: tuple[str, ...]  # the command, without the variable assignments in front of it
    variables: Mapping[str, str]  # the environment variables that the command or its launcher sets
    program: tuple[str, ...] = ()  # a file or `-m module`, and its arguments; empty if the command runs as it is
    # No known interpreter or launcher comes first, so only the file can tell whether it is Python.
    is_bare: bool = False
    ranks: int | None = None  # the number of ranks that the command asks for; None if it leaves that open
    under_torchrun: bool = False
    is_for_several_machines: bool = False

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
            return _after_a_launcher(parsed._replace(under_torchrun=True), _TORCHRUN, rest)
        case ["accelerate", "launch", *rest]:
            return _after_a_launcher(parsed, _ACCELERATE, rest)
    return parsed._replace(program=parsed.words, is_bare=True, ranks=None)


def about_elsewhere(program: str) -> str:
    """The error message for a command that uses one of the programs in `ELSEWHERE`."""
    return (
        f"`{program}` would start work elsewhere, out of the plugin's reach: "
        "give the command that it runs, and run the check where that command can run"
    )


def _starts_with_environment(words: list[str]) -> bool:
    """True if the first word is `NAME=value`, or an `env` that has no flags."""
    if _ASSIGNMENT.match(words[0]):
        return True
    has_flag = len(words) > 1 and words[1].startswith("-")
    return words[0] == "env" and not has_flag


def _is_our_python(word: str) -> bool:
    """True for a name such as `python3`, if it has no folder or lies in the folder of the running interpreter."""
    is_beside_ours = os.path.dirname(os.path.abspath(word)) == os.path.dirname(sys.executable)
    return bool(_PYTHON.fullmatch(os.path.basename(word))) and ("/" not in word or is_beside_ours)


def _after_python(parsed: LaunchCommand, words: list[str]) -> LaunchCommand:
    """Parses the words after `python`. Returns `parsed` unchanged if they are not understood."""
    match words:
        case ["-u" | "-B", *rest] | ["-W", _, *rest]:
            return _after_python(parsed, rest)
        case ["-m", "torch.distributed.run" | "torch.distributed.launch" as launcher, *rest]:
            if launcher.endswith("launch") and {"--use-env", "--use_env"}.isdisjoint(rest):
                return parsed  # torch.distributed.launch then adds --local-rank to the program's arguments
            return _after_a_launcher(parsed._replace(under_torchrun=True), _TORCHRUN, rest)
        case ["-m", "accelerate.commands.launch", *rest]:
            return _after_a_launcher(parsed, _ACCELERATE, rest)
        case [first, *_] if first == "-m" or not first.startswith("-"):
            return parsed._replace(program=tuple(words))
    return parsed


def _after_a_launcher(parsed: LaunchCommand, launcher: _Launcher, words: list[str]) -> LaunchCommand:
    """Parses the words after a launcher's name. Returns `parsed` unchanged if they are not understood."""
    flags_with_a_value = [launcher.processes, launcher.machines, *launcher.variables, *launcher.with_a_value.split()]
    given: dict[str, str] = {}
    while words and words[0].startswith("-"):
        flag, has_value, value = words.pop(0).partition("=")
        flag = flag.replace("_", "-")
        if flag in flags_with_a_value and words:
            given[flag] = value if has_value else words.pop(0)
        elif flag in ("-m", "--module", *launcher.switches.split()):
            given[flag.replace("--module", "-m")] = ""
        else:
            return parsed
    if not words:
        return parsed
    processes = given.get(launcher.processes, "gpu" if "--multi-gpu" in given else "1")
    variables = {name: given[flag] for flag, name in launcher.variables.items() if flag in given}
    return parsed._replace(
        variables={**parsed.variables, **variables},
        program=("-m", *words) if "-m" in given else tuple(words),
        ranks=_rank_count(processes),
        is_for_several_machines=given.get(launcher.machines, "1") not in ("1", "1:1"),
    )


def _rank_count(processes: str) -> int | None:
    """Reads the value of a flag such as --nproc-per-node: a number, our placeholder, or a word such as "gpu"."""
    if processes.isdigit():
        return int(processes)
    if processes == "{ranks}":
        return None
    return _ASSUMED_GPUS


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


RANK_VARIABLES = frozenset({*of_torchrun(0, 1), "NODE_RANK"})


def tells_a_place(name: str) -> bool:
    """True if this variable could tell a process its rank, or that it runs under a scheduler."""
    if name in RANK_VARIABLES:
        return True
    return bool(_OF_A_SCHEDULER.fullmatch(name)) and not _MPI_SETTING.fullmatch(name)
