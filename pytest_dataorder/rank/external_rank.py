"""Watches a Python process that the user's own command started, for example through a shell script or torchrun.

`subprocess_bootstrap` creates an `ExternalRank` in each such process once it imports torch. The processes that go on to
train become the run's ranks. For ranks that we start ourselves, see `main`.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import parent_process
from multiprocessing.process import BaseProcess
from typing import NoReturn

import torch
from torch.utils.data import get_worker_info

from ..disk.journal import HOST, TRAINS_ALONE, HeartbeatOnlyJournal, Journal, RunConfig, RunFolder
from ..fake_cuda.trainers import before_each_trainer
from ..patching.patches import patch
from ..records import launch_command
from ..records.history import SCRIPT, RunError
from ..records.launch_command import COMMAND_VARIABLE
from ..sandbox.python_patches import sandbox_trainers
from ..subject import packed as subject
from . import group, launchers, lifecycle, waits
from .drivers.probes import EpochDelivery
from .drivers.script import start_watching
from .group import meet_through_a_file
from .identity import this_rank
from .injection.fixed_rng import start_experiments
from .injection.noise import Noise, generator_states, restore_generators
from .recording.generators import DatasetRngWatch
from .recording.recorder import Recorder

_RANK_VARIABLE = "DATAORDER_RANK"  # tells a rank's loader workers which rank they belong to
_TWICE = (
    "two processes of the command train as rank {}, one after the other or without a process group. "
    "Check one training run at a time"
)


class ExternalRank:
    """Follows one process from its import of torch to its exit.

    At first the process only shows signs of life. `init_process_group` tells it its rank, and it claims that rank with
    its first backward pass. From then on it writes that rank's journal.

    Its RNG and its clock are left as they are, because the script may have seeded before it imported torch.
    """

    def __init__(self, config: RunConfig, folder: RunFolder) -> None:
        os.environ.update(config.fixed_variables)
        torch.set_num_threads(1)
        self._config = config
        self._folder = folder
        plan = config.plan
        self._ranks = int(os.environ.get("WORLD_SIZE", "1"))
        self._fault: RunError | None = None
        rank = int(os.environ.get(_RANK_VARIABLE) or os.environ.get("RANK", "0"))
        self._recorder = recorder = Recorder(config, rank, folder, HeartbeatOnlyJournal(folder))
        recorder.facts.driver = SCRIPT
        this_rank.is_claimed = False
        recorder.journal.beat()
        lifecycle.show_stacks(folder, HOST)

        group.intercept()
        group.join_as_asked(folder, self._note_the_group)
        meet_through_a_file(folder, plan)
        launchers.prepare_accelerate()
        gpus = max(plan.ranks, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        lifecycle.find_real_gpus(recorder, gpus)
        lifecycle.give_gpus(recorder, gpus)
        sandbox_trainers(partial(lifecycle.bounds_of, config, folder))
        start_experiments(plan, recorder.facts, folder, lambda: recorder.position)
        if plan.probe.epoch_starts:
            EpochDelivery(recorder)
        if plan.watch_dataset_rngs:
            DatasetRngWatch(plan, folder)

        self._finish = start_watching(recorder, gpus, self._sign_off, self._claim_rank)
        if config.is_first:
            before_each_trainer(self._check_the_devices)
        os.register_at_fork(after_in_child=self._adopt_the_watch)
        patch(sys, "excepthook").before(lambda kind, error, traceback: self._end(error))
        patch(BaseProcess, "run").around(self._run_a_process)
        atexit.register(self._end)

    def _check_the_devices(self, devices: int) -> None:
        """Calls the run off if a trainer asks for more devices than the plan has ranks."""
        if devices > self._config.plan.ranks:
            self._tell_the_ranks(devices)

    def _note_the_group(self, rank: int, ranks: int) -> None:
        """Takes the rank and the world size from the script's `init_process_group`, and keeps that on loopback."""
        os.environ.update({name: value for name, value in self._config.fixed_variables.items() if "IFNAME" in name})
        if not this_rank.is_claimed:
            this_rank.rank = rank
            self._ranks = ranks
            os.environ[_RANK_VARIABLE] = str(rank)

    def _adopt_the_watch(self) -> None:
        """Runs in a forked child, which may still become a rank if its parent has not."""
        if not this_rank.is_claimed:
            this_rank.pid = os.getpid()

    def _claim_rank(self) -> bool:
        """Makes this process a rank as it begins to train. Returns False in a loader worker.

        It calls the run off, and never returns, if the command has to be started in another way or with another number
        of ranks, or if another process has claimed this rank.
        """
        config = self._config
        folder = self._folder
        recorder = self._recorder
        if get_worker_info():
            return False
        is_the_command = os.environ.get(COMMAND_VARIABLE) == str(os.getppid())
        if config.launching.way == "suspected" and is_the_command and self._ranks == 1:
            folder.mark(TRAINS_ALONE)
            self._call_off()
        if self._ranks != config.plan.ranks:
            self._tell_the_ranks(self._ranks)
        if not folder.claim(this_rank.rank):
            folder.add_fault(RunError("misuse", this_rank.rank, _TWICE.format(this_rank.rank)))
            if config.launching.way == "suspected" and self._ranks == 1:
                folder.mark(TRAINS_ALONE)
            self._call_off()
        journal = Journal(folder, this_rank.rank)
        this_rank.is_claimed = True
        recorder.journal = journal
        recorder.noise = Noise(config.plan, this_rank.rank, config.noise_seed)
        lifecycle.show_stacks(folder, this_rank.rank)
        self._adopt_the_options()
        if parent_process() is None and not (is_the_command and config.launching.way == "suspected"):
            self._note_the_program()
        return True

    def _note_the_program(self) -> None:
        """Records what this Python was told to run, since the user could check that directly."""
        program = launch_command.read(["python", *sys.orig_argv[1:]]).program
        words = [word for word in program if not word.startswith(("--local_rank=", "--local-rank="))]
        facts = self._recorder.facts.script
        facts.program = tuple(word.replace(str(self._folder.output), "{dir}") for word in words)
        facts.python_prefix = sys.prefix

    def _adopt_the_options(self) -> None:
        """Gives the recorder the user's `ids`. The test module is imported only if an option is a function."""
        if subject.read().functions.keys() - {"factory"}:
            states = generator_states()  # importing the test's module may seed them
            functions = subject.receive().open()[0]
            restore_generators(states)
            self._recorder.adopt({name: function for name, function in functions.items() if name == "ids"})

    def _tell_the_ranks(self, ranks: int) -> NoReturn:
        """Tells the engine how many ranks the command really uses, and calls this run off."""
        self._folder.tell_own_ranks(ranks)
        self._call_off()

    def _call_off(self) -> NoReturn:
        """Asks the launcher to stop the run, and waits to be killed."""
        self._folder.stop.touch()
        waits.sleep_until_killed()

    def _run_a_process(self, run: Callable[..., None], process: BaseProcess) -> None:
        """Wraps `Process.run` to see how a child process ends.

        The usual hooks miss that: multiprocessing catches what the child raises, and a fork skips exit handlers.
        """
        try:
            run(process)
        except SystemExit as ending:  # torch's `spawn` exits over any error
            if ending.code:
                self._end(ending.__context__ or ending)
            else:
                self._end()
            raise
        except BaseException as error:
            self._end(error)
            raise
        self._end()

    def _end(self, error: BaseException | None = None) -> None:
        """Records that this process is ending, with the first error that it raised. It may be called repeatedly."""
        if not this_rank.is_own_process:
            return
        if error and not self._fault:
            self._fault = lifecycle.run_error_of(error, self._recorder)
            if not this_rank.is_claimed:
                self._folder.add_fault(self._fault)
        self._finish()
        self._sign_off()
        if self._fault and this_rank.is_claimed and not self._config.plan.interruption.signal:
            self._folder.stop.touch()  # or the command might go on, or try again

    def _sign_off(self) -> None:
        lifecycle.write_ending(self._recorder, self._fault, time.time(), imports={}, variables_set=frozenset())
