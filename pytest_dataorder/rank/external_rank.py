"""A Python below a command that runs as it is. Each one is watched, and those that train become the ranks."""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.process import BaseProcess
from typing import NoReturn

import psutil
import torch
from torch.utils.data import get_worker_info

from ..disk.journal import HOST, TRAINS_ALONE, Ending, HeartbeatOnlyJournal, Journal, RunConfig, RunFolder
from ..fake_cuda.trainers import before_each_trainer
from ..patching.patches import patch
from ..records.history import SCRIPT, Fault
from ..sandbox.bounds import Bounds
from ..sandbox.transformers import sandbox_trainers
from ..subject import packed as subject
from . import apply_plan, group, waits
from .drivers.command import COMMAND_VARIABLE
from .drivers.watching import start_watching
from .faults import fault_of
from .identity import this_rank
from .injection.noise import Noise, generator_states, restore_generators
from .loopback import meet_through_a_file
from .recording.generators import DrawWatch
from .recording.recorder import Recorder

_RANK_VARIABLE = "DATAORDER_RANK"  # for its loader workers
_TWICE = (
    "two processes of the command train as rank {}, one after the other or without a process group: "
    "check one training run at a time"
)


class ExternalRank:
    """Its generators and its clock stay as they are: the script may have seeded before it imported torch."""

    def __init__(self, config: RunConfig, folder: RunFolder) -> None:
        os.environ.update(config.fixed_variables)
        torch.set_num_threads(1)
        self._config, self._folder, plan = config, folder, config.plan
        self._ranks = int(os.environ.get("WORLD_SIZE", "1"))
        self._fault: Fault | None = None
        rank = int(os.environ.get(_RANK_VARIABLE) or os.environ.get("RANK", "0"))
        self._recorder = recorder = Recorder(config, rank, folder, HeartbeatOnlyJournal(folder))
        recorder.facts.driver, this_rank.is_claimed = SCRIPT, False
        recorder.journal.beat()
        self._show_stacks_as(HOST)
        group.intercept()
        group.join_as_asked(folder, self._note_the_group)
        meet_through_a_file(folder)
        gpus = max(plan.ranks, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        apply_plan.give_gpus(recorder, gpus)
        sandbox_trainers(partial(Bounds.around, folder.diverted, folder.path, config.fixed_variables["TMPDIR"]))
        apply_plan.start_experiments(recorder)
        if plan.watch_draws:
            DrawWatch(plan, folder)
        self._finish = start_watching(recorder, gpus, self._sign_off, self._claim_rank)
        if config.is_first:
            before_each_trainer(lambda devices: devices > plan.ranks and self._tell_the_ranks(devices))
        os.register_at_fork(after_in_child=self._adopt_the_watch)
        patch(sys, "excepthook").before(lambda kind, error, traceback: self._end(error))
        patch(BaseProcess, "run").around(self._run_a_process)
        atexit.register(self._end)

    def _note_the_group(self, rank: int, ranks: int) -> None:
        os.environ.update({name: value for name, value in self._config.fixed_variables.items() if "GLOO" in name})
        if not this_rank.is_claimed:
            this_rank.rank, self._ranks, os.environ[_RANK_VARIABLE] = rank, ranks, str(rank)

    def _adopt_the_watch(self) -> None:
        if not this_rank.is_claimed:
            this_rank.pid = os.getpid()

    def _claim_rank(self) -> bool:
        config, folder, recorder = self._config, self._folder, self._recorder
        if get_worker_info():
            return False
        is_the_command = os.environ.get(COMMAND_VARIABLE) == str(os.getppid())
        if config.launching.way == "suspected" and is_the_command and self._ranks == 1:
            folder.mark(TRAINS_ALONE)
            self._call_off()
        if self._ranks != config.plan.ranks:
            self._tell_the_ranks(self._ranks)
        if not folder.claim(this_rank.rank):
            folder.add_fault(Fault("misuse", this_rank.rank, _TWICE.format(this_rank.rank)))
            if config.launching.way == "suspected" and self._ranks == 1:
                folder.mark(TRAINS_ALONE)
            self._call_off()
        this_rank.is_claimed, recorder.journal = True, Journal(folder, this_rank.rank)
        recorder.noise = Noise(config.plan, this_rank.rank, config.noise_seed)
        self._show_stacks_as(this_rank.rank)
        self._adopt_the_options()
        return True

    def _adopt_the_options(self) -> None:
        if subject.read().functions.keys() - {"factory"}:
            states = generator_states()  # importing the test's module may seed them
            functions = subject.receive().open()[0]
            restore_generators(states)
            self._recorder.adopt({name: function for name, function in functions.items() if name == "ids"})

    def _tell_the_ranks(self, ranks: int) -> NoReturn:
        self._folder.tell_own_ranks(ranks)
        self._call_off()

    def _call_off(self) -> NoReturn:
        self._folder.stop.touch()
        waits.for_the_end()

    def _show_stacks_as(self, rank: int) -> None:
        stacks = os.open(self._folder.of_rank(rank, "stacks"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.enable(stacks, all_threads=False)
        faulthandler.register(signal.SIGURG, stacks)

    def _run_a_process(self, run: Callable[..., None], process: BaseProcess) -> None:
        """multiprocessing catches what it raises, and a fork ends without exit handlers."""
        try:
            run(process)
        except SystemExit as ending:  # torch's `spawn` exits over any error
            self._end((ending.__context__ or ending) if ending.code else None)
            raise
        except BaseException as error:
            self._end(error)
            raise
        self._end()

    def _end(self, error: BaseException | None = None) -> None:
        if not this_rank.is_own_process:
            return
        if error and not self._fault:
            self._fault = fault_of(error, self._recorder)
            if not this_rank.is_claimed:
                self._folder.add_fault(self._fault)
        self._finish()
        self._sign_off()
        if self._fault and this_rank.is_claimed and not self._config.plan.interruption.signal:
            self._folder.stop.touch()  # or the command might go on, or try again

    def _sign_off(self) -> None:
        memory = psutil.Process().memory_info().rss
        self._recorder.journal.end(Ending(self._recorder.finish(), self._fault, time.time(), {}, memory))
