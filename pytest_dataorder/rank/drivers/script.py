"""The driver for a `Script`, which is a training command.

If the command is a plain Python program, it runs in this rank's own process. Any other command runs unchanged as a
child process. The start-up hook then reaches each Python below the command, which can become an external rank.

`start_watching` begins the recording in both cases. `external_rank.py` calls it in a command's own ranks.
"""

from __future__ import annotations

import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ...disk.journal import HOST, NO_OUTPUT_FOLDER, TAKES_RANKS
from ...errors import UsageError
from ...fake_cuda.needs import GpuNeedWatch
from ...fake_cuda.redirecting import CudaToCpuRedirect
from ...fake_cuda.trainers import before_each_trainer
from ...patching.patches import patch
from ...patching.torch_internals import turn_compiling_off
from ...records import launch_command
from ...records.history import SCRIPT
from ...records.launch_command import COMMAND_VARIABLE, LaunchCommand
from ...records.sandbox import Sandbox
from ...records.training import Launching
from ...records.warnings import FewerDevices, LauncherStartsOneRank, RanOnFewerRanks, ShellSendsForReal
from ...sandbox.bounds import Bounds
from ...sandbox.libc import adopt_orphans
from ...sandbox.python_patches import RUN_VARIABLE, patch_python, variables_for_children
from ...subject.packed import SourceFinder
from .. import cluster, group, launchers, programs, waits
from ..group import keep_stores_local
from ..identity import this_rank
from ..own_ranks import detect_own_ranks
from ..recording.recorder import Recorder
from ..recording.scripts.watch import ScriptWatch
from ..script import NoMatch, Script, filled
from .base import Driver, Rank

_UNCONFINED = (
    "this kernel offers neither user namespaces nor Landlock, so `{}` could change your files, and it was not started. "
    "Check the Python command inside it instead, or pass --dataorder-unconfined to let it write for real"
)
_NEEDS_A_FOLDER = (
    "this kernel offers neither user namespaces nor Landlock, so a command without {dir} could change your real "
    "checkpoints, and it was not started. Pass {dir} as its output folder, or --dataorder-unconfined to take that risk"
)


def driver_for(made: Any) -> Driver | None:
    return ScriptDriver(made) if isinstance(made, Script) else None


class ScriptDriver(Driver):
    name = SCRIPT
    is_sandboxed = True

    def __init__(self, script: Script) -> None:
        self._script = script

    def run(self, rank: Rank) -> None:
        """Runs the command, unless it has to be launched differently or one of its placeholders has no match."""
        job, recorder = rank.job, rank.recorder
        script = self._script
        plan, config = recorder.plan, recorder.config
        facts = recorder.facts.script
        recorder.folder.script_flag.touch()
        if plan.ranks > 1 and not plan.collectives:
            raise UsageError("collectives=False does not apply to a script, whose ranks save into one folder together")
        folders = [Path(folder) for folder in (Path.cwd(), rank.test_folder, script.cwd) if folder]
        if config.is_first:
            needed = self._launching(rank, folders)
            if needed != config.launching:
                facts.needs = needed
                return
        try:
            words, facts.added = script.words_for(job)
        except NoMatch as missing:
            facts.unmatched = str(missing)
            return
        working_folder = script.working_folder(job)
        command = launchers.resolve(words, str(working_folder))
        program = programs.find(command, folders)
        is_hosted = config.launching.is_hosted
        start = None if is_hosted else self._start_of(command, program.file)
        expects_a_launcher = plan.ranks > 1 or plan.under_torchrun or command.under_torchrun
        _leave_the_group(with_variables=not is_hosted and expects_a_launcher)
        os.chdir(working_folder)
        self._note_its_placeholders(recorder)
        cluster.set_the_commands_variables(launch_command.read(words) if is_hosted else command, config.fixed_variables)
        cluster.count_the_restarts(command, plan)
        if start:
            cluster.tell_a_rank_its_place(command, plan, job.rank)
            cluster.shadow_programs(command, recorder.folder, job.rank, refuses_elsewhere=False)
            _note_the_launcher(command, recorder)
            sys.argv[1:] = command.program[2 if command.module else 1 :]
            _run_here(start, self._confined(rank), rank)
            return
        is_python = program.file or command.module or not command.is_bare
        if not is_python:
            _refuse_if_unconfined(_UNCONFINED.format(script.name), config.sandbox)
            facts.warnings.append(ShellSendsForReal())
        os.environ["PATH"] = programs.search_path()
        cluster.shadow_programs(command, recorder.folder, HOST, refuses_elsewhere=True)
        bounds = self._confined(rank)
        os.environ[RUN_VARIABLE] = str(recorder.folder.path)
        rank.sign_off()
        _host(program.command, bounds)

    def _note_its_placeholders(self, recorder: Recorder) -> None:
        if not self._script.has_an_output_folder:
            recorder.folder.mark(NO_OUTPUT_FOLDER)
        if "{ranks}" in " ".join(self._script.command):
            recorder.folder.mark(TAKES_RANKS)

    def _confined(self, rank: Rank) -> Bounds:
        """Enters the sandbox. A job without {dir} saves over the user's real checkpoints, so it needs more care."""
        if self._script.has_an_output_folder:
            return rank.confine()
        _refuse_if_unconfined(_NEEDS_A_FOLDER, rank.recorder.config.sandbox)
        return rank.confine().without_shared_memory()

    def _launching(self, rank: Rank, folders: list[Path]) -> Launching:
        """Returns how this script has to be launched: with which variables, and whether as a child process.

        Libraries read environment variables as they are imported, so the fork server needs those that all runs have.
        """
        commands = self._script.lines
        launching = rank.recorder.config.launching
        shared_variables = {pair for pair in commands[0].variables.items() if pair in commands[-1].variables.items()}
        fixed = {
            (name, value) for name, value in shared_variables if "{" not in value and str(rank.job.dir) not in value
        }
        launching = launching._replace(variables=launching.variables or tuple(sorted(fixed)))
        folder = str(self._script.working_folder(rank.job))
        known = [launchers.resolve([filled(word, rank.job) for word in self._script.command], folder)]
        with suppress(UsageError):  # a restart's program or config file may be one that the first run writes
            if self._script.restart:
                restart = launchers.resolve(self._script.restart, folder)
                known += [] if "{" in "".join(restart.program[:1]) else [restart]
        is_python = all(command.module or programs.find(command, folders).file for command in known)
        return launching if is_python and len(known) == len(commands) else launching._replace(way="as it is")

    def _start_of(self, command: LaunchCommand, file: Path | None) -> Callable[[], object]:
        """Sets up `sys.path` as Python would for this command, and returns a function that runs it as `__main__`."""
        # The script's own modules come before those of the tests, which may have the same names.
        sys.meta_path.sort(key=lambda finder: isinstance(finder, SourceFinder))
        added = filter(None, command.variables.get("PYTHONPATH", "").split(os.pathsep))
        sys.path[:0] = [os.path.abspath(os.path.join(self._script.cwd or "", folder)) for folder in added]
        if file:
            sys.path.insert(0, str(file.resolve().parent))
            return partial(runpy.run_path, str(file), run_name="__main__")
        assert command.module is not None
        sys.path[:0] = [os.path.abspath(folder) for folder in (self._script.cwd, ".") if folder]
        if find_spec(command.module.partition(".")[0]) is None:
            raise UsageError(f"there is no module {command.module}")
        return partial(runpy.run_module, command.module, run_name="__main__", alter_sys=True)


def _note_the_launcher(command: LaunchCommand, recorder: Recorder) -> None:
    """Records how our ranks differ from those that the command's launcher would start."""
    facts, layout = recorder.facts.script, command.layout
    facts.forwarded_signals = command.forwards
    if layout.machines > 1 and recorder.plan.ranks < layout.ranks:
        facts.warnings.append(RanOnFewerRanks(layout.machines, layout.ranks, recorder.plan.ranks))
    if command.really_starts_one:
        facts.warnings.append(LauncherStartsOneRank())


def _refuse_if_unconfined(reason: str, sandbox: Sandbox | None) -> None:
    """Raises `UsageError` without a kernel sandbox, the only guard against a program that is not Python."""
    if sandbox and sandbox.confinement == "none" and not sandbox.allows_unconfined:
        raise UsageError(reason)


def _run_here(start: Callable[[], object], bounds: Bounds, rank: Rank) -> None:
    """Runs the script in this process, sandboxed and recorded."""
    recorder, plan, config = rank.recorder, rank.recorder.plan, rank.recorder.config
    patch_python(bounds)
    if config.is_first and config.launching.way == "untried":
        os.environ[RUN_VARIABLE] = str(recorder.folder.path)
        detect_own_ranks(recorder.folder, plan.ranks)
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
    """Adds a warning if a trainer asks for several devices and the cell has one rank."""
    if devices > recorder.plan.ranks == 1:
        recorder.facts.script.warnings.append(FewerDevices(devices))


def _leave_the_group(*, with_variables: bool) -> None:
    """Destroys our process group, because the script makes its own. `with_variables` keeps torchrun's variables."""
    group.wait_for_all()  # by now every rank has found the latest checkpoint
    if dist.is_initialized():
        dist.destroy_process_group()
    if not with_variables:
        group.forget_the_launcher()


def _host(command: list[str], bounds: Bounds) -> None:
    """Runs the command in the sandbox, and returns once it and all its background processes have ended."""
    environment = {**os.environ, **variables_for_children(bounds._replace(may_launch=True))}
    adopt_orphans()
    try:
        code = subprocess.call(command, env=environment | {COMMAND_VARIABLE: str(os.getpid()), "PWD": os.getcwd()})
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    if code:
        raise SystemExit(code)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def start_watching(
    recorder: Recorder, gpus: int, sign_off: Callable[[], None], claim_rank: Callable[[], bool] = lambda: True
) -> Callable[[], None]:
    """Installs the patches that record a script, and returns the function to call when it has ended."""
    if recorder.config.is_one_machine:
        keep_stores_local()
    if recorder.plan.probe.unwatched:
        _stop_once_it_trains(recorder)
        return lambda: None
    turn_compiling_off()
    if not (recorder.config.on_cpu or recorder.plan.gpu):
        CudaToCpuRedirect(gpus, recorder.facts)
    if not recorder.plan.gpu and not torch.cuda.is_available():
        GpuNeedWatch(recorder.folder.add_gpu_need)
    watch = ScriptWatch(recorder, sign_off, claim_rank)
    _sign_off_before_teardown(watch.sign_off)
    return watch.finish


def _stop_once_it_trains(recorder: Recorder) -> None:
    """Ends an unrecorded run at its second backward pass, by which time it has shown that it trains."""
    passes = count()

    def stop_at_the_second(*args: object, **kwargs: object) -> None:
        if next(passes):
            recorder.folder.stop.touch()
            waits.sleep_until_killed()

    patch(torch.autograd, "backward").before(stop_at_the_second)


def _sign_off_before_teardown(sign_off: Callable[[], None]) -> None:
    """Reports the rank as finished when the script destroys its process group or calls `os._exit(0)`.

    A teardown can hang, and scripts call `os._exit` to get past that. A further batch takes the report back.
    """

    def sign_off_if(is_final: bool) -> None:
        if is_final and this_rank.is_own_process:
            sign_off()

    patch(os, "_exit").before(lambda status: sign_off_if(not status))
    patch(dist, "destroy_process_group").before(lambda group=None: sign_off_if(group is None))
