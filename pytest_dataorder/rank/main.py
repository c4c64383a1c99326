"""Runs one rank of one run, from start to exit.

`launch.entry` calls `main` in a new process. The rank reads its plan from the run's folder, joins the process group,
calls the user's factory, and hands what that returns to a driver. Its results go into the journal in that folder.
"""

from __future__ import annotations

import atexit
import multiprocessing
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import time_machine
import torch
from torch.utils.data import DataLoader, TensorDataset

from ..disk.journal import DISK_FULL_EXIT, HOST, Journal, RunConfig, RunFolder
from ..errors import UsageError
from ..fake_cuda.machine import simulate_gpus
from ..fake_cuda.redirecting import CudaToCpuRedirect
from ..patching.patches import patch
from ..records.history import RunError
from ..records.launch_command import tells_a_place
from ..sandbox import confinement
from ..sandbox.python_patches import sandbox_trainers
from ..subject import packed as subject
from ..subject.libraries import is_library
from . import drivers, group, lifecycle
from .drivers import script  # noqa: F401 (so that the fork server preloads it)
from .drivers.base import Rank
from .drivers.probes import EpochDelivery
from .injection.fixed_rng import start_experiments
from .injection.noise import seed_signature, start_generators
from .job import Job, make_current, needs_argument
from .recording.digest import digest_of
from .recording.generators import DatasetRngWatch
from .recording.recorder import Recorder
from .recording.rows import RowReader

group.intercept()
# The modules that lie between the code which sets an environment variable and our listener.
_PASSING_IT_ON = "os", "collections.abc", "_collections_abc", "dotenv.main", "pytest_dataorder.patching.patches"
_exit = os._exit  # the real function: it is patched while a script is watched


def warm_up(*, gpu: bool) -> None:
    """Runs in the fork server, so that no rank pays for what torch and the interpreter set up on first use."""
    rows = RowReader()
    for batch in DataLoader(TensorDataset(torch.randn(64, 2), torch.arange(64)), batch_size=2, shuffle=True):
        digest_of(batch, watch=rows.see)
    if gpu:  # libraries look for one as they are imported
        simulate_gpus(1)


def main(path: Path, rank: int) -> NoReturn:
    """Runs this rank of the run whose folder is `path`, and exits the process."""
    code = 1
    try:
        code = _run_rank(path, rank)
    except OSError:  # the journal itself could not be written
        code = DISK_FULL_EXIT
        traceback.print_exc(limit=0)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        _exit(code)  # tearing torch down would take longer than most runs


def _run_rank(path: Path, rank: int) -> int:
    """Runs the job, writes how it ended to the journal, and returns the exit code."""
    config, folder = RunFolder.opened(path)
    writes_as = HOST if config.launching.is_hosted else rank
    lifecycle.show_stacks(folder, writes_as)
    journal = Journal(folder, writes_as)
    imports = ImportWatch(journal.beat)
    recorder = Recorder(config, rank, folder, journal)
    pid = os.getpid()
    fault: RunError | None = None
    try:
        _run_job(config, folder, recorder, imports)
    except BaseException as error:
        if os.getpid() != pid:  # a child that the user forked is leaving
            is_clean_exit = isinstance(error, SystemExit) and not error.code
            return 0 if is_clean_exit else 1
        fault = lifecycle.run_error_of(error, recorder)
        if config.debug == rank and fault.kind != "skip":
            import pdb

            pdb.post_mortem(error.__traceback__)
    _sign_off(recorder, imports, fault)
    if fault is None:
        # `os._exit` skips these steps of a normal exit.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    return 0 if fault is None else 1


def _sign_off(recorder: Recorder, imports: ImportWatch, fault: RunError | None = None) -> None:
    # Use the true time, since the first rank to raise is blamed, and shifted clocks differ a little.
    clock = time_machine.escape_hatch.time if time_machine.escape_hatch.is_travelling() else time
    lifecycle.write_ending(recorder, fault, clock.time(), imports.loaded(), frozenset(imports.variables_set))


def _run_job(config: RunConfig, folder: RunFolder, recorder: Recorder, imports: ImportWatch) -> None:
    """Prepares this process as the plan says, calls the user's factory, and drives what it returns."""
    plan = config.plan
    rank = recorder.rank
    torch.set_num_threads(1)
    multiprocessing.set_forkserver_preload(["__main__", "torch"])  # or each such worker would import torch anew
    if config.debug != rank:
        patch(sys, "breakpointhook").instead(_refuse_breakpoint if config.debug is None else lambda *_, **__: None)
    lifecycle.find_real_gpus(recorder, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    _join_the_group(config, folder, recorder)
    recorder.journal.beat()
    job = Job(plan, rank, folder, recorder)
    make_current(job)
    packed = subject.receive()

    # Set up what has to be in place before the user's code is imported.
    if packed.coverage:
        _measure_coverage({**packed.coverage, "data_file": str(folder.coverage)})
    if plan.probe.clock or plan.clock_ahead:
        clock = time_machine.travel(plan.probe.clock or time.time() + plan.clock_ahead).start()
        clock.time_ns()  # time_machine's clock starts to tick when it is first read
    lifecycle.give_gpus(recorder, plan.ranks)
    start_generators(plan, rank, config.noise_seed)
    imports.note_seeds()
    bounds = partial(lifecycle.bounds_of, config, folder)
    sandbox_trainers(bounds)
    if config.on_cpu and not plan.gpu:
        CudaToCpuRedirect(plan.ranks, recorder.facts)
    start_experiments(plan, recorder.facts, folder, lambda: recorder.position)

    # Import the user's code, and call the factory. An own loop does all its training in that call.
    functions, arguments = packed.open()
    factory = partial(functions.pop("factory"), **arguments)
    recorder.adopt(functions)
    if plan.watch_dataset_rngs:
        DatasetRngWatch(plan, folder).extend_to_spawned_workers()
    user_noise = recorder.plan.noise
    if callable(user_noise):
        recorder.noise.beside = partial(user_noise, job) if needs_argument(user_noise) else user_noise
    delivery = EpochDelivery(recorder) if plan.probe.epoch_starts else None
    try:
        made = factory(job=job) if packed.job_by_name else factory(job)
    except SystemExit as ending:
        if ending.code:
            raise
        made = None

    # Drive the loader, trainer or script that the factory returned.
    if made is not None:
        if recorder.position:
            raise UsageError(
                "the factory both recorded batches and returned something: a loop of your own has to return nothing"
            )
        driver = drivers.driver_for(made)
        recorder.facts.driver = driver.name
        recorder.facts.runs_alone = driver.runs_alone
        if driver.is_sandboxed and config.sandbox is None and config.is_first:
            # A rank can enter the sandbox only as it starts, so ask for the run to be started again.
            recorder.facts.script.needs = config.launching._replace(is_sandboxed=True)
            return
        confine = partial(confinement.confine, config.sandbox, folder, bounds)
        sign_off = partial(_sign_off, recorder, imports)
        driver.run(Rank(job, recorder, delivery, packed.folder, bounds, confine, sign_off))
    if recorder.misuse:
        raise recorder.misuse


def _join_the_group(config: RunConfig, folder: RunFolder, recorder: Recorder) -> None:
    plan = config.plan
    if plan.plain:
        group.forget_the_launcher()
    if plan.collectives or plan.ranks == 1:
        world_size = 1 if config.launching.is_hosted else plan.ranks  # a hosted command starts its own ranks
        # A factory finds our group, and may use it on any device. A script makes its own.
        backend = "gloo" if config.is_script else "cpu:gloo,cuda:nccl"
        group.join(folder.path, recorder.rank, world_size, now=not plan.plain, backend=backend)
    else:
        group.join_silently(recorder.rank, plan.ranks, partial(setattr, recorder, "misuse"))


def _measure_coverage(options: Any) -> None:
    import coverage

    measurement = coverage.Coverage(data_suffix=True, **options)
    measurement.set_option("run:disable_warnings", ["no-data-collected", "module-not-imported", "module-not-measured"])
    measurement.start()
    atexit.register(measurement.save)


def _refuse_breakpoint(*args: object, **kwargs: object) -> NoReturn:
    raise UsageError("a rank has no terminal for breakpoint(): run pytest -s --dataorder-debug=RANK")


class ImportWatch:
    """Sits first on `sys.meta_path` to see each import, and leaves the importing to the other finders.

    Imports count as progress, and the fork server may preload them for later runs. It must not preload a library that
    reads a variable which the job sets, as Keras reads KERAS_BACKEND. So those variables are recorded too.
    """

    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._early: dict[str, bool] = {}
        self._seed_signature: object = None
        self.variables_set: set[str] = set()
        sys.meta_path.insert(0, self)
        patch(type(os.environ), "__setitem__").before(self._note_variable)

    def _note_variable(self, environment: object, name: str, value: str) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") in _PASSING_IT_ON:
            frame = frame.f_back
        module = str(frame and frame.f_globals.get("__name__"))
        is_the_users = module == "__main__" or not (is_library(module) or module.startswith("pytest_dataorder."))
        if is_the_users and environment is os.environ and not tells_a_place(name) and os.environ.get(name) != value:
            self.variables_set.add(name)

    def note_seeds(self) -> None:
        """Remembers how the global RNGs are seeded now, so that later imports can tell if that has changed."""
        self._seed_signature = seed_signature()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._early:
            self._early[name] = False  # set first, since `seed_signature` may import something
            self._early[name] = self._seed_signature is None or self._seed_signature == seed_signature()
            self._beat()

    def loaded(self) -> dict[str, bool]:
        """Returns each imported library module, and whether it came before the user's code seeded a global RNG."""
        return {name: early for name, early in list(self._early.items()) if is_library(name)}
