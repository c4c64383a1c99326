"""Starts the runs that the engine asks for, and sees them to their end.

One loop does all of it. It starts as many runs as there is room for, has a fork server start their processes, collects
their output and exits, and stops the runs that fail or hang. A `Run` keeps the state of each.
"""

from __future__ import annotations

import os
import pickle
import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import wait
from pathlib import Path

from ..disk.files import remove_tree
from ..disk.journal import RunConfig
from ..errors import LaunchError
from ..records.options import REAL
from ..records.plan import Plan
from ..records.sandbox import Confinement, Sandbox
from ..records.settings import Settings
from . import capacity, gpus, torchrun, waits
from .command_run import CommandRun
from .environment import (
    VISIBLE_GPUS,
    cell_environment,
    entry_command,
    fixed_variables,
    rank_environment,
    shared_environment,
)
from .fork_server import Start
from .fork_server_client import ForkServerClient, Pool
from .run import Outcome, Output, Process, Request, Run
from .torchrun import TorchrunRun

_LONGEST_TEMPORARY = 40  # sockets under TMPDIR fail near 100 characters


class Launcher:
    """Owns a session's fork servers and scratch folders. `close` leaves nothing of either."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tokens = count()
        self._memory_per_rank = 0
        self._leases: gpus.Leases | None = None  # while real GPUs are in use
        self._confinement: Confinement | None = None
        short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY
        self.scratch = self.shared = Path(tempfile.mkdtemp(prefix="dataorder-", dir=None if short else "/tmp"))
        if settings.shared_dir:
            try:
                self.shared = Path(tempfile.mkdtemp(prefix="dataorder-", dir=settings.shared_dir)).absolute()
            except OSError as error:
                self.scratch.rmdir()
                raise LaunchError(f"cannot use the shared folder {settings.shared_dir}: {error.strerror}") from None
        guarded = [str(self.scratch), str(self.shared)]
        # Libraries look for a GPU as they are imported, so each value of `gpu` has its own fork servers.
        self._pools = {gpu: Pool(self.scratch, guarded, settings) for gpu in (False, True, REAL)}
        self._pool = self._pools[False]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
        for folder in {self.scratch, self.shared}:
            remove_tree(folder)

    def sandbox(self, shared_data: Path) -> Sandbox:
        """Returns the best sandbox that this machine offers. The first call starts a process to find that out."""
        if self._confinement is None:
            is_one_machine = not self._settings.torchrun_command
            self._confinement = capacity.best_confinement(self.shared, is_one_machine=is_one_machine)
        writable = tuple(dict.fromkeys(os.path.realpath(folder) for folder in (self.scratch, self.shared)))
        return Sandbox(self._confinement, writable, os.path.realpath(shared_data), self._settings.unconfined)

    def learn(self, modules: dict[str, bool]) -> None:
        """Adds modules to preload. Each maps to whether the ranks import it before any seeding."""
        for pool in self._pools.values():
            pool.learn(modules)

    def has_room_for_two(self, plans: Sequence[Plan]) -> bool:
        """Whether at least two of these plans can run side by side."""
        settings = self._settings
        # There is one terminal, and one set of GPUs.
        if settings.serial or settings.debug is not None or settings.launch == "torchrun":
            return False
        costs = sorted(capacity.cost(plan, plan.ranks) for plan in plans)
        return len(costs) > 1 and sum(costs[:2]) <= capacity.slots(self._memory_per_rank)

    def run(
        self, requests: Sequence[Request], set_up: Callable[[Request], None], tick: Callable[[], None]
    ) -> Generator[tuple[Request, Outcome], None, None]:
        """Carries out the requests, and yields each with its outcome as it ends.

        `set_up` is called just before a run starts, and `tick` regularly. All the runs have the same value of `gpu`.
        """
        gpu = requests[0].plan.gpu
        of_the_command = dict(requests[0].launching.variables)
        is_local = self._settings.launch != "torchrun"
        is_scheduled = bool(self._settings.torchrun_command)
        environment = shared_environment(local=is_local, scheduled=is_scheduled, gpu=gpu, of_the_command=of_the_command)
        self._pool = self._pools[gpu]
        if gpu != REAL or is_scheduled:  # the user's own torchrun command gives the ranks their GPUs
            self._leases = None
        elif self._leases is None or requests[0].is_first:
            self._leases = gpus.Leases(gpus.find(environment.get(VISIBLE_GPUS)), capacity.xdist_workers())
        queue = deque(requests)
        running: list[Run] = []
        try:
            self._pool.prepare(environment, tick)
            has_room = self.has_room_for_two([request.plan for request in requests])
            slots = capacity.slots(self._memory_per_rank) if has_room else 0
            watched_at = time.monotonic()
            while queue or running:
                while queue and (not running or self._fits(queue[0], running, slots)):
                    request = queue.popleft()
                    set_up(request)
                    running.append(self._open(request, running))
                for run in running:
                    run.crowded |= len(running) > 1
                    self._start_ranks(run, environment, running)
                is_failing = any(run.failing for run in running)
                self._listen(running, waits.BETWEEN_LOOKS_AT_A_FAILURE if is_failing else waits.BETWEEN_LOOKS)
                due = time.monotonic() - watched_at >= waits.BETWEEN_LOOKS
                for run in running:
                    if due or run.failing:
                        self._watch(run)
                if due:
                    watched_at = time.monotonic()
                    tick()
                for run in [run for run in running if run.over]:
                    running.remove(run)
                    if not running:
                        self._pool.end_leftovers()
                    outcome = run.outcome()
                    if self._leases:
                        self._leases.learn(outcome.gpu_memory)
                    if outcome.lacked_room:
                        slots = 0  # the remaining runs go one at a time
                    if outcome.lacked_room or (outcome.history.fault and outcome.history.fault.kind == "hang"):
                        queue = deque(request for request in queue if not request.is_moved)
                    if self._pool.learn_variables(outcome.variables_set):
                        outcome = replace(outcome, was_preloaded_wrongly=True)
                    self._memory_per_rank = outcome.memory or self._memory_per_rank
                    yield run.request, outcome
        except BaseException:  # also Ctrl-C and pytest-timeout; the next test gets new fork servers
            self._pool.close()
            _close_outputs(running)
            raise

    def _fits(self, request: Request, running: list[Run], slots: int) -> bool:
        """Whether the cores, the memory and the GPUs have room for one more run."""
        plans = [request.plan, *(run.request.plan for run in running)]
        if sum(capacity.cost(plan, plan.ranks) for plan in plans) > slots:
            return False
        return self._leases is None or self._leases.has_room(request.plan.ranks, [run.lease for run in running])

    def _lease(self, request: Request, running: list[Run]) -> tuple[gpus.Lease, dict[str, str]]:
        """Returns the GPU of each rank, and the variable that shows the run those GPUs."""
        if self._leases is None:
            return (), {}
        lease = self._leases.choose(request.plan.ranks, [run.lease for run in running])
        # A command that runs as it is may start a rank for each GPU, so it sees the others too.
        others = self._leases.names if request.launching.is_hosted else ()
        return lease, {VISIBLE_GPUS: ",".join(dict.fromkeys([*lease, *others]))}

    def _open(self, request: Request, running: list[Run]) -> Run:
        """Writes the config that a run's ranks will read, and returns the kind of `Run` that the request needs."""
        settings = self._settings
        epoch_timeout = settings.epoch_timeout * capacity.slowdown(request.plan) if settings.debug is None else None
        is_local = settings.launch != "torchrun"
        lease, of_its_gpus = self._lease(request, running)
        fixed = fixed_variables(local=is_local, gpu=request.plan.gpu) | of_its_gpus
        config = RunConfig(
            plan=request.plan,
            noise_seed=settings.noise_seed,
            epoch_timeout=epoch_timeout,
            debug=settings.debug,
            script_timeout=epoch_timeout and min(epoch_timeout, 2 * settings.epoch_timeout),
            home=request.folder.home,
            on_cpu=request.on_cpu,
            may_see_gpus=request.plan.gpu == REAL or not is_local,
            is_first=request.is_first,
            is_script=request.is_script,
            launching=request.launching,
            fixed_variables={**fixed, "TMPDIR": str(request.temporary)},
            sandbox=request.sandbox,
            lasting=request.lasting,
        )
        request.folder.config.write_bytes(pickle.dumps(config))
        if request.launching.is_hosted:
            return CommandRun(request, lease, of_its_gpus)
        return Run(request, lease, of_its_gpus) if is_local else TorchrunRun(request, lease, of_its_gpus)

    def _start_ranks(self, run: Run, environment: dict[str, str], running: list[Run]) -> None:
        """Starts as many of a run's waiting ranks as may be alive at once."""
        request, plan = run.request, run.request.plan
        # Ranks that do not communicate need not be alive together.
        at_once = plan.ranks if plan.collectives else capacity.slots(self._memory_per_rank) // capacity.cost(plan, 1)
        while run.waiting and len(run.live) < max(1, at_once):
            rank = run.waiting.popleft()
            token = next(self._tokens)
            variables = cell_environment(request.subject, request.temporary) | run.variables
            command: list[str] | None = None
            if isinstance(run, TorchrunRun):
                seeds = [*map(request.hash_seed, range(plan.ranks))]
                command, added = torchrun.prepare(seeds, request.folder, variables, self._settings.torchrun_command)
            else:
                added = rank_environment(rank, plan.ranks, request.hash_seed(rank), plan.resumes)
                if self._settings.launch != "fork":
                    command = entry_command("rank", request.folder.path, rank)
            pipe = None if rank == self._settings.debug else str(self.scratch / f"output{token}")
            server = self._pool.servers[0 if command else request.hash_seed(rank)]
            run.live[token] = Process(run, rank, Output(pipe) if pipe else None, server)
            start = Start(
                token, request.folder.path, rank, command, environment | variables | added, str(Path.cwd()), pipe
            )
            server.send("start", start)
            self._listen(running, 0)  # or, with many ranks, both sides could block on a full socket

    def _listen(self, running: list[Run], seconds: float) -> None:
        """Waits up to `seconds` for output or for news from the fork servers, and takes in what has come."""
        processes = {token: process for run in running for token, process in run.live.items()}
        outputs = {process.output.descriptor: process.output for process in processes.values() if process.output}
        connections = [server.connection for server in self._pool.servers]
        ready = wait([*connections, *outputs], seconds if processes else 0)
        for descriptor, output in outputs.items():
            if descriptor in ready:
                output.drain()
        for server in self._pool.servers:
            if server.connection in ready:
                _receive_events(server, processes)

    def _watch(self, run: Run) -> None:
        """Stops a run if it has to be stopped, and gives up on a fork server that fails to stop it."""
        if run.must_stop(self._settings.timeout if self._settings.debug is None else None):
            run.stop()
            for server in self._pool.servers:
                server.send("stop", set(run.live))
        elif run.live and run.stopped_at and time.monotonic() - run.stopped_at > self._pool.patience:
            silent = {process.server for process in run.live.values()}
            for server in silent:
                server.kill()
            raise silent.pop().give_up()


def _receive_events(server: ForkServerClient, processes: dict[int, Process]) -> None:
    """Takes in a fork server's reports. Their number is the id of a process that started, or its exit code."""
    while server.connection.poll():
        event, token, number = server.receive()
        process = processes[token]
        if event == "started":
            process.pid = number
            server.running.add(number)
        else:
            server.running.discard(process.pid or 0)
            process.run.ended(token, number)


def _close_outputs(running: list[Run]) -> None:
    for run in running:
        for process in run.live.values():
            if process.output:
                with suppress(OSError):
                    process.output.close()
