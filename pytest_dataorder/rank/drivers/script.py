"""A launch line: its Python program runs in this very rank, and any other command below it."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ...errors import UsageError
from ...fake_cuda.trainers import before_each_trainer
from ...records import launch_command
from ...records.history import SCRIPT
from ...records.launch_command import LaunchCommand
from ...records.launcher_variables import tells_a_place
from ...records.sandbox import Sandbox
from ...records.training import Launching
from ...records.warnings import FewerDevices, RanOnOneMachine, ShellSendsForReal
from ...sandbox.python_patches import RUN_VARIABLE, patch_python
from ...subject.packed import SourceFinder
from .. import group, programs
from ..own_ranks import look_out
from ..placeholders import NoMatch, filled
from ..recording.recorder import Recorder
from ..script import Script
from .base import Driver, Rank
from .command import host
from .watching import start_watching

_UNCONFINED = (
    "this kernel offers neither user namespaces nor Landlock, so `{}` could change your files, and it was not started. "
    "Check the Python command inside it instead, or pass --dataorder-unconfined to let it write for real"
)


def driver_for(made: Any) -> Driver | None:
    return ScriptDriver(made) if isinstance(made, Script) else None


class ScriptDriver(Driver):
    name = SCRIPT
    is_sandboxed = True

    def __init__(self, script: Script) -> None:
        self._script = script

    def run(self, rank: Rank) -> None:
        job, recorder, script = rank.job, rank.recorder, self._script
        plan, config, facts = recorder.plan, recorder.config, recorder.facts.script
        recorder.folder.script_flag.touch()
        if plan.ranks > 1 and not plan.collectives:
            raise UsageError("collectives=False does not apply to a script, whose ranks save into one folder together")
        folders = [Path(folder) for folder in (Path.cwd(), rank.test_folder, script.cwd) if folder]
        if config.is_first and (needed := self._launching(rank, folders)) != config.launching:
            facts.needs = needed
            return
        try:
            words, facts.added = script.words_for(job)
        except NoMatch as missing:
            facts.unmatched = str(missing)
            return
        line = launch_command.read(words)
        program, is_hosted = programs.find(line, folders), config.launching.is_hosted
        start = None if is_hosted else self._start_of(line, program.file)
        _leave_the_group(
            with_variables=not is_hosted and (plan.ranks > 1 or plan.under_torchrun or line.under_torchrun)
        )
        os.chdir(script.working_folder(job))
        _set_variables(line, rank)
        if line.is_for_several_machines:
            facts.warnings.append(RanOnOneMachine())
        if start:
            sys.argv[1:] = line.program[2 if line.module else 1 :]
            _run_here(start, rank)
        else:
            is_python = program.file or line.module or not line.is_bare
            if not is_python:
                _refuse_if_unconfined(script, config.sandbox)
                facts.warnings.append(ShellSendsForReal())
            bounds = rank.confine()
            os.environ[RUN_VARIABLE] = str(recorder.folder.path)
            rank.sign_off()
            host(program.command, recorder.folder, bounds)

    def _launching(self, rank: Rank, folders: list[Path]) -> Launching:
        """Libraries read variables as they are imported, so a template needs those that all runs have."""
        lines, launching = self._script.lines, rank.recorder.config.launching
        always = {pair for pair in lines[0].variables.items() if pair in lines[-1].variables.items()}
        fixed = {(name, value) for name, value in always if "{" not in value and str(rank.job.dir) not in value}
        launching = launching._replace(variables=launching.variables or tuple(sorted(fixed)))
        first = launch_command.read([filled(word, rank.job) for word in self._script.command])
        # A restart's program may be one that the first run writes.
        known = [first, *(line for line in lines[1:] if "{" not in "".join(line.program[:1]))]
        is_python = all(line.module or programs.find(line, folders).file for line in known)
        return launching if is_python and len(known) == len(lines) else launching._replace(way="as it is")

    def _start_of(self, line: LaunchCommand, file: Path | None) -> Callable[[], object]:
        # The script's own modules come before those of the tests, which may have the same names.
        sys.meta_path.sort(key=lambda finder: isinstance(finder, SourceFinder))
        added = filter(None, line.variables.get("PYTHONPATH", "").split(os.pathsep))
        sys.path[:0] = [os.path.abspath(os.path.join(self._script.cwd or "", folder)) for folder in added]
        if file:
            sys.path.insert(0, str(file.resolve().parent))
            return partial(runpy.run_path, str(file), run_name="__main__")
        assert line.module is not None
        sys.path[:0] = [os.path.abspath(folder) for folder in (self._script.cwd, ".") if folder]
        if find_spec(line.module.partition(".")[0]) is None:
            raise UsageError(f"there is no module {line.module}")
        return partial(runpy.run_module, line.module, run_name="__main__", alter_sys=True)


def _refuse_if_unconfined(script: Script, sandbox: Sandbox | None) -> None:
    """Only the kernel can protect the user's files from a program that is not Python."""
    if sandbox and sandbox.confinement == "none" and not sandbox.allows_unconfined:
        raise UsageError(_UNCONFINED.format(script.name))


def _run_here(start: Callable[[], object], rank: Rank) -> None:
    recorder, plan, config = rank.recorder, rank.recorder.plan, rank.recorder.config
    patch_python(rank.confine())
    if config.is_first and config.launching.way == "untried":
        os.environ[RUN_VARIABLE] = str(recorder.folder.path)
        look_out(recorder.folder, plan.ranks)
    finish = start_watching(recorder, plan.ranks, rank.sign_off)
    before_each_trainer(partial(_note_fewer_devices, recorder))
    recorder.noise.start_up()
    try:
        start()
    except SystemExit as ending:
        if ending.code:
            raise
    finally:
        finish()


def _note_fewer_devices(recorder: Recorder, devices: int) -> None:
    if devices > recorder.plan.ranks == 1:
        recorder.facts.script.warnings.append(FewerDevices(devices))


def _leave_the_group(*, with_variables: bool) -> None:
    """The script makes its own."""
    group.wait_for_all()  # by now every rank has found the latest checkpoint
    if dist.is_initialized():
        dist.destroy_process_group()
    if not with_variables:
        group.forget_the_launcher()


def _set_variables(line: LaunchCommand, rank: Rank) -> None:
    """But for those that keep a run to itself, and those that tell our ranks apart."""
    fixed = rank.recorder.config.fixed_variables
    for name, value in line.variables.items():
        if name not in fixed and not (tells_a_place(name) and name in os.environ):
            os.environ[name] = value
