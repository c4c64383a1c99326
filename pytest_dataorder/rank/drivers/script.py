"""A training script, run as `python` or torchrun would run it."""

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
from ...model.history import SCRIPT
from ...subject.packed import SourceFinder
from .. import group
from ..containment.force import contain
from ..hooks.patches import patch
from ..hooks.torch_internals import turn_compiling_off
from ..on_cpu.redirecting import OnCpu
from ..script import NoMatch, Script
from ..watch.scripts.watch import ScriptWatch
from .base import Driver, Rank


def driver_for(made: Any) -> Driver | None:
    return ScriptDriver(made) if isinstance(made, Script) else None


class ScriptDriver(Driver):
    name = SCRIPT

    def __init__(self, script: Script) -> None:
        self._script = script

    def run(self, rank: Rank) -> None:
        job, recorder, plan = rank.job, rank.recorder, rank.recorder.plan
        recorder.folder.script_flag.touch()
        if plan.ranks > 1 and not plan.collectives:
            raise UsageError("collectives=False does not apply to a script, whose ranks save into one folder together")
        try:
            arguments = self._script.arguments(job)
        except NoMatch as missing:
            recorder.facts.script.unmatched = str(missing)
            return
        recorder.facts.script.added = tuple(arguments[len(arguments) - len(self._script.resume) :]) * bool(plan.origin)
        start, working_folder = self._find(rank.test_folder), self._script.working_folder(job)
        _leave_the_group(with_variables=plan.ranks > 1 or plan.under_torchrun)
        os.chdir(working_folder)
        contain(rank.bounds())
        sys.argv[1:] = arguments
        turn_compiling_off()
        if not (recorder.config.on_cpu or plan.gpu):
            OnCpu(plan.ranks, recorder.facts)
        watch = ScriptWatch(recorder, rank.sign_off)
        _sign_off_before_teardown(watch.sign_off)
        recorder.noise.start_up()
        try:
            start()
        except SystemExit as ending:
            if ending.code:
                raise
        finally:
            watch.finish()

    def _find(self, test_folder: Path | None) -> Callable[[], object]:
        # The script's own modules come before those of the tests, which may have the same names.
        sys.meta_path.sort(key=lambda finder: isinstance(finder, SourceFinder))
        if not (module := self._script.module):
            file = self._script.file(filter(None, [Path.cwd(), test_folder]))
            sys.path.insert(0, str(file.resolve().parent))
            return partial(runpy.run_path, str(file), run_name="__main__")
        sys.path[:0] = [os.path.abspath(folder) for folder in (self._script.cwd, ".") if folder]
        if find_spec(module.partition(".")[0]) is None:
            raise UsageError(f"there is no module {module}")
        return partial(runpy.run_module, module, run_name="__main__", alter_sys=True)


def _leave_the_group(*, with_variables: bool) -> None:
    """The script makes its own."""
    group.wait_for_all()  # by now every rank has found the latest checkpoint
    if dist.is_initialized():
        dist.destroy_process_group()
    if not with_variables:
        group.forget_the_launcher()


def _sign_off_before_teardown(sign_off: Callable[[], None]) -> None:
    """A teardown can hang, and scripts call os._exit to get past that. Another batch takes it back."""
    pid = os.getpid()

    def sign_off_if(is_final: bool) -> None:
        if is_final and os.getpid() == pid:
            sign_off()

    patch(os, "_exit").before(lambda status: sign_off_if(not status))
    patch(dist, "destroy_process_group").before(lambda group=None: sign_off_if(group is None))
