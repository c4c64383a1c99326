"""Reads a launch line. Whatever cannot be read for sure runs as it is."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

ELSEWHERE = ("sbatch", "srun", "salloc", "qsub", "bsub", "ssh", "docker", "podman", "kubectl")

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*")
_GPUS = 2  # for a line that takes as many as there are


class _Launcher(NamedTuple):
    """Its flags, spelt with hyphens. The line keeps its meaning without any that is not named for a purpose."""

    processes: str
    machines: str
    switches: str
    with_a_value: str
    variables: Mapping[str, str] = {}  # by which it hands a flag's value on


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
    words: tuple[str, ...]  # without the variables in front
    variables: Mapping[str, str]
    program: tuple[str, ...] = ()  # a file or `-m module`, and its arguments; none if the line runs as it is
    is_bare: bool = False  # nothing stands before the program, so only its file can tell whether it is Python
    ranks: int | None = None
    under_torchrun: bool = False
    is_for_several_machines: bool = False

    @property
    def module(self) -> str | None:
        return self.program[1] if self.program[:1] == ("-m",) else None


def read(command: Sequence[str]) -> LaunchCommand:
    words, variables = list(command), dict[str, str]()
    while words and (_ASSIGNMENT.match(words[0]) or (words[0] == "env" and not "".join(words[1:2]).startswith("-"))):
        name, is_assigned, value = words.pop(0).partition("=")
        variables |= {name: value} if is_assigned else {}
    line = LaunchCommand(tuple(words), variables, ranks=1)
    match words:
        case [python, *rest] if _is_our_python(python):
            return _after_python(line, rest)
        case ["torchrun", *rest]:
            return _after_a_launcher(line._replace(under_torchrun=True), _TORCHRUN, rest)
        case ["accelerate", "launch", *rest]:
            return _after_a_launcher(line, _ACCELERATE, rest)
    return line._replace(program=line.words, is_bare=True, ranks=None)


def about_elsewhere(program: str) -> str:
    return (
        f"`{program}` would start work elsewhere, out of the plugin's reach: "
        "give the command that it runs, and run the check where that command can run"
    )


def _is_our_python(word: str) -> bool:
    is_beside_ours = os.path.dirname(os.path.abspath(word)) == os.path.dirname(sys.executable)
    return bool(_PYTHON.fullmatch(os.path.basename(word))) and ("/" not in word or is_beside_ours)


def _after_python(line: LaunchCommand, words: list[str]) -> LaunchCommand:
    match words:
        case ["-u" | "-B", *rest] | ["-W", _, *rest]:
            return _after_python(line, rest)
        case ["-m", "torch.distributed.run" | "torch.distributed.launch" as launcher, *rest]:
            passes_a_flag = launcher.endswith("launch") and {"--use-env", "--use_env"}.isdisjoint(rest)
            return line if passes_a_flag else _after_a_launcher(line._replace(under_torchrun=True), _TORCHRUN, rest)
        case ["-m", "accelerate.commands.launch", *rest]:
            return _after_a_launcher(line, _ACCELERATE, rest)
        case [first, *_] if first == "-m" or not first.startswith("-"):
            return line._replace(program=tuple(words))
    return line


def _after_a_launcher(line: LaunchCommand, launcher: _Launcher, words: list[str]) -> LaunchCommand:
    valued = [launcher.processes, launcher.machines, *launcher.variables, *launcher.with_a_value.split()]
    given: dict[str, str] = {}
    while words and words[0].startswith("-"):
        flag, has_value, value = words.pop(0).partition("=")
        if (flag := flag.replace("_", "-")) in valued and words:
            given[flag] = value if has_value else words.pop(0)
        elif flag in ("-m", "--module", *launcher.switches.split()):
            given[flag.replace("--module", "-m")] = ""
        else:
            return line
    if not words:
        return line
    processes = given.get(launcher.processes, "gpu" if "--multi-gpu" in given else "1")
    variables = {name: given[flag] for flag, name in launcher.variables.items() if flag in given}
    return line._replace(
        variables={**line.variables, **variables},
        program=(*["-m"] * ("-m" in given), *words),
        ranks=int(processes) if processes.isdigit() else None if processes == "{ranks}" else _GPUS,
        is_for_several_machines=given.get(launcher.machines, "1") not in ("1", "1:1"),
    )
