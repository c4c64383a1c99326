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

from ..disk.journal import HOST, TRAINS_ALONE, Ending, Journal, Onlooker, RunConfig, RunFolder
from ..model.history import SCRIPT, Fault
from ..subject import packed as subject
from . import arranging, group, waits
from .containment.bounds import Bounds
from .containment.transformers import contain_trainers
from .disturb.noise import Noise, generator_states, restore_generators
from .drivers.command import COMMAND_VARIABLE
from .drivers.watching import start_watching
from .faults import fault_of
from .hooks.patches import patch
from .loopback import meet_through_a_file
from .on_cpu.trainers import before_each_trainer
from .seat import seat
from .watch.generators import DrawWatch
from .watch.recorder import Recorder

_RANK_VARIABLE = "DATAORDER_RANK"  # for its loader workers
_TWICE = (
    "two processes of the command train as rank {}, one after the other or without a process group: "
    "check one training run at a time"
)


class Guest:
    """Its generators and its clock stay as they are: the script may have seeded before it imported torch."""

    def __init__(self, config: RunConfig, folder: RunFolder) -> None:
        os.environ.update(config.fixed_variables)
        torch.set_num_threads(1)
        self._config, self._folder, plan = config, folder, config.plan
        self._ranks = int(os.environ.get("WORLD_SIZE", "1"))
        self._fault: Fault | None = None
        rank = int(os.environ.get(_RANK_VARIABLE) or os.environ.get("RANK", "0"))
        self._recorder = recorder = Recorder(config, rank, folder, Onlooker(folder))
        recorder.facts.driver, seat.is_taken = SCRIPT, False
        recorder.journal.beat()
        self._show_stacks_as(HOST)
        group.intercept()
        group.join_as_asked(folder, self._note_the_group)
        meet_through_a_file(folder)
        gpus = max(plan.ranks, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        arranging.give_gpus(recorder, gpus)
        contain_trainers(partial(Bounds.around, folder.diverted, folder.path, config.fixed_variables["TMPDIR"]))
        arranging.start_experiments(recorder)
        if plan.watch_draws:
            DrawWatch(plan, folder)
        self._finish = start_watching(recorder, gpus, self._sign_off, self._take_a_seat)
        if config.is_first:
            before_each_trainer(lambda devices: devices > plan.ranks and self._tell_the_ranks(devices))
        os.register_at_fork(after_in_child=self._adopt_the_watch)
        patch(sys, "excepthook").before(lambda kind, error, traceback: self._end(error))
        patch(BaseProcess, "run").around(self._run_a_process)
        atexit.register(self._end)

    def _note_the_group(self, rank: int, ranks: int) -> None:
        os.environ.update({name: value for name, value in self._config.fixed_variables.items() if "GLOO" in name})
        if not seat.is_taken:
            seat.rank, self._ranks, os.environ[_RANK_VARIABLE] = rank, ranks, str(rank)

    def _adopt_the_watch(self) -> None:
        if not seat.is_taken:
            seat.pid = os.getpid()

    def _take_a_seat(self) -> bool:
        config, folder, recorder = self._config, self._folder, self._recorder
        if get_worker_info():
            return False
        is_the_command = os.environ.get(COMMAND_VARIABLE) == str(os.getppid())
        if config.launching.way == "suspected" and is_the_command and self._ranks == 1:
            folder.mark(TRAINS_ALONE)
            self._call_off()
        if self._ranks != config.plan.ranks:
            self._tell_the_ranks(self._ranks)
        if not folder.claim(seat.rank):
            folder.add_fault(Fault("misuse", seat.rank, _TWICE.format(seat.rank)))
            if config.launching.way == "suspected" and self._ranks == 1:
                folder.mark(TRAINS_ALONE)
            self._call_off()
        seat.is_taken, recorder.journal = True, Journal(folder, seat.rank)
        recorder.noise = Noise(config.plan, seat.rank, config.noise_seed)
        self._show_stacks_as(seat.rank)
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
        if not seat.is_ours:
            return
        if error and not self._fault:
            self._fault = fault_of(error, self._recorder)
            if not seat.is_taken:
                self._folder.add_fault(self._fault)
        self._finish()
        self._sign_off()
        if self._fault and seat.is_taken and not self._config.plan.interruption.signal:
            self._folder.stop.touch()  # or the command might go on, or try again

    def _sign_off(self) -> None:
        memory = psutil.Process().memory_info().rss
        self._recorder.journal.end(Ending(self._recorder.finish(), self._fault, time.time(), {}, memory))
