"""Gives a script what its launcher and its scheduler would give it, and keeps it away from a real cluster.

The script driver calls this before it runs a command.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Collection

from ..disk.journal import RunFolder
from ..records import launch_command
from ..records.launch_command import ELSEWHERE, SLURM_CONTROLS, LaunchCommand, tells_a_place
from ..records.plan import Plan

# Shell scripts ask for the names of the job's machines. Anything else, such as a requeue, is only reported as done.
_HARMLESS_CONTROL = '#!/bin/sh\ncase "$1 $2" in "show hostname"*) echo 127.0.0.1;; esac\n'


def set_the_commands_variables(command: LaunchCommand, fixed: Collection[str]) -> None:
    """Sets the command's environment variables, except those that isolate a run or tell our ranks apart."""
    for name, value in command.variables.items():
        if name not in fixed and not (tells_a_place(name) and name in os.environ):
            os.environ[name] = value


def tell_a_rank_its_place(command: LaunchCommand, plan: Plan, rank: int) -> None:
    """Completes the variables of a rank that we have started in place of the command's launcher."""
    if command.under_torchrun:
        os.environ["TORCHELASTIC_MAX_RESTARTS"] = str(command.most_restarts)
        machines, per_machine = command.layout
        if machines > 1 and plan.ranks % per_machine == 0:
            os.environ.update(launch_command.of_several_machines(rank, plan.ranks, per_machine))
    elif _is_under_slurm(command):
        os.environ.update(launch_command.of_slurm(rank, plan.ranks))
        os.environ.pop("TORCHELASTIC_RUN_ID", None)  # or Lightning would not look for Slurm


def count_the_restarts(command: LaunchCommand, plan: Plan) -> None:
    if plan.resumes and _is_under_slurm(command):
        os.environ["SLURM_RESTART_COUNT"] = str(plan.resumes)


def _is_under_slurm(command: LaunchCommand) -> bool:
    return any(name.startswith("SLURM_") and tells_a_place(name) for name in command.variables)


def shadow_programs(command: LaunchCommand, folder: RunFolder, rank: int, *, refuses_elsewhere: bool) -> None:
    """Puts programs of ours first on `PATH`, in place of those that would act on a cluster.

    With `refuses_elsewhere`, a program that would start work elsewhere writes down its name, asks for the run to be
    stopped, and waits. Only installed programs are replaced, since a script may test for them.
    """
    scripts = {name: _HARMLESS_CONTROL for name in SLURM_CONTROLS if shutil.which(name) or _is_under_slurm(command)}
    if refuses_elsewhere:
        refused, stop = shlex.quote(str(folder.refused)), shlex.quote(str(folder.stop))
        for name in filter(shutil.which, ELSEWHERE):
            scripts[name] = f"#!/bin/sh\nprintf {name} > {refused}\n: > {stop}\nexec sleep 1000\n"
    if not scripts:
        return
    programs = folder.path / f"programs-{rank}"
    programs.mkdir()
    for name, script in scripts.items():
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    os.environ["PATH"] = os.pathsep.join([str(programs), os.environ.get("PATH", os.defpath)])
