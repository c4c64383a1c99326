"""The third phase: executes plans. It gives each run a folder and its checkpoint, and hands it to the launcher.

The runs that discovery and judging ask for come here too, through `runs.py`.

Some things show only as a run fails or is called off, and the runner then launches it again in another way:

- A first run may show how the job has to be started (`_next_way_to_launch`).
- A script's first run may have seen the user's own checkpoints (`users_checkpoints.py`).
- A loader that crashes for want of a GPU is run with its CUDA calls redirected to the CPU.
- A run that stalls beside others, or runs out of GPU memory there, is repeated alone.

A run that merely fails is never repeated here. That is the job of `confirm.py`.
"""

from __future__ import annotations

import json
import pickle
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from ..checks.batches import epochs
from ..disk import layers
from ..disk.checkpoints import OUR_FILES
from ..disk.files import remove_tree
from ..disk.journal import TORCH_BELOW, TRAINS_ALONE, RunFolder
from ..errors import LaunchError
from ..launch.run import Outcome, Request
from ..records.history import History, Stream
from ..records.options import REAL, Cell
from ..records.plan import Plan
from ..records.training import Launching
from ..records.warnings import CheckWarning, StalledSideBySide, UsersCheckpointsHidden
from ..subject import libraries
from ..subject.packed import PackedSubject, Packer, Subject, compiled
from . import examples, gpus
from .homes import Homes, home_for_a_move, is_small_enough_to_move, start_alike
from .log import Printed, log_run, title_of
from .runs import Finished
from .sandbox import CellSandbox
from .session import Session
from .users_checkpoints import UsersCheckpoints


class Runner:
    """Executes the plans of one cell. As a context manager, it owns the cell's folders."""

    def __init__(self, subject: Subject, cell: Cell, session: Session, *, links_files: bool) -> None:
        self._subject = subject
        self._options = cell.options
        self._session = session
        self.sandbox = CellSandbox(subject, cell, session)
        self.printed = Printed()
        self._homes = Homes(links_files=links_files)
        self._users_checkpoints = UsersCheckpoints()
        self._launched = 0
        self._finished: list[Finished] = []
        self._warnings: list[CheckWarning] = []

        # What the runs so far have shown about the job:
        self._launching = Launching(is_sandboxed=self.sandbox.is_known_to_be_needed)
        self._usual_seconds: float | None = None  # of the first run that got to its end
        self._is_script = subject.is_a_script
        self._on_cpu = False  # its CUDA calls have to be redirected to the CPU
        self._alone = False  # its runs cannot go side by side
        self._paused_alone = False  # it stands idle for long even when nothing runs beside it

    @property
    def warnings(self) -> list[CheckWarning]:
        warnings = [*self._warnings, *self.sandbox.warnings()]
        if hidden := self._users_checkpoints.hidden:
            warnings.append(UsersCheckpointsHidden(tuple(sorted(hidden))))
        return warnings

    def __enter__(self) -> Runner:
        with _clear_disk_errors():
            self._launcher = self._session.launcher
            self._folder = Path(tempfile.mkdtemp(prefix="cell-", dir=self._launcher.shared))
            self._temporary = Path(tempfile.mkdtemp(prefix="", dir=self._launcher.scratch))
            try:
                self._pack()
            except BaseException:
                self.__exit__()
                raise
        self._learn(dict.fromkeys(libraries.used_by(self._subject.module), True))
        self._learn(dict.fromkeys(self._subject.likely_imports, False))
        return self

    def _pack(self) -> None:
        """Writes the user's factory and its arguments to a file, from which each rank loads them."""
        subject, options = self._subject, self._options
        sources = libraries.user_sources([("conftest", subject.conftest)] if subject.conftest else [])
        packer = Packer(self._folder, subject.caller, max(options.ranks or [1]) or 1)
        packed = PackedSubject(
            sources,
            subject.module,
            compiled(subject.module, sources),
            subject.path and subject.path.parent,
            subject.job_by_name,
            packer.pack({"factory": subject.factory, **options.for_ranks(functions=True)}),
            packer.pack({**subject.arguments, **options.arguments}),
            self._session.coverage,
            subject.caller,
            packer.pack_globals(),
        )
        (self._folder / "subject").write_bytes(pickle.dumps(packed))
        self._alone = packer.is_heavy

    def __exit__(self, *raised: object) -> None:
        remove_tree(self._folder)
        remove_tree(self._temporary)

    def launch(self, plans: Sequence[Plan], earlier: Mapping[Plan, Finished]) -> list[Finished]:
        """Executes one plan, or several side by side. Of several, a script's restarts run only if they can be moved."""
        if len(plans) == 1:
            finished = [self._launch_one(plans[0], earlier)]
        else:
            finished = self._launch_several(plans, earlier)
        if not self._on_cpu:
            finished = self._retry_on_the_cpu(finished, earlier)
        self._finished += finished
        return finished

    def _launch_one(self, plan: Plan, earlier: Mapping[Plan, Finished]) -> Finished:
        if self._usual_seconds is not None:
            return self._launch([plan], earlier)[0]
        run = self._launch_first(plan, earlier)
        if run.history.is_script and plan.origin is None and not plan.probe.unwatched:
            return self._users_checkpoints.start_afresh(run, partial(self._launch_first, plan, earlier))
        return run

    def _launch_first(self, plan: Plan, earlier: Mapping[Plan, Finished]) -> Finished:
        """Executes a plan as the cell's first run, again and again until it is started in the right way."""
        while True:
            self._usual_seconds = None
            (run,) = self._launch([plan], earlier)
            launching = _next_way_to_launch(self._launching, run)
            if launching is None:
                return run
            self._launching = launching

    def _retry_on_the_cpu(self, finished: list[Finished], earlier: Mapping[Plan, Finished]) -> list[Finished]:
        """CUDA calls are not redirected from the start, since that slows every call into torch down."""
        crashed = [run.plan for run in finished if run.plan.gpu != REAL and gpus.may_need_the_cpu(run.history)]
        if not crashed:
            return finished
        self._on_cpu = True
        retried = {run.plan: run for run in self._launch(crashed, earlier) if gpus.asked_for_a_gpu(run.history)}
        self._on_cpu = bool(retried)
        return [retried.get(run.plan, run) for run in finished]

    def _launch_several(self, plans: Sequence[Plan], earlier: Mapping[Plan, Finished]) -> list[Finished]:
        restarts = [plan for plan in plans if plan.origin and earlier[plan.origin.run].history.is_script]
        others = [plan for plan in plans if plan not in restarts]
        moving = self._movable(restarts, earlier)

        in_place = None  # one restart runs both ways, to show whether a move changes anything
        if moving and self._homes.can_move is None:
            (in_place,) = self._launch(moving[-1:], earlier)
            if in_place.history.fault or not len(in_place.history.streams[0]):
                self._homes.can_move = False
                moving = []
        if moving:
            self._homes.vacate_all()  # or a path that the move has missed would still lead to a checkpoint

        finished = []
        for group in self._groups(others, moving):
            finished += self._launch(group, earlier, moving=moving)
        moved = [run for run in finished if run.plan in moving]
        finished = [run for run in finished if run.plan not in moving]
        if in_place is None:
            return [*finished, *moved]
        if not moving:
            return [*finished, in_place]
        return [*finished, *self._believable(moved, in_place, earlier)]

    def _movable(self, restarts: list[Plan], earlier: Mapping[Plan, Finished]) -> list[Plan]:
        """The restarts that are to go side by side, in the order in which to start them."""
        small = [plan for plan in restarts if is_small_enough_to_move(_checkpoint(plan, earlier))]
        if self._alone or self._homes.can_move is False or not self._launcher.has_room_for_two(small):
            return []
        return sorted(small, key=_torn_then_longest)

    def _groups(self, others: list[Plan], moving: list[Plan]) -> list[list[Plan]]:
        """The plans that can be launched together. Each value of `gpu` has fork servers of its own."""
        if self._alone:
            return [[plan] for plan in others]
        by_gpu = defaultdict(list)
        for plan in (*others, *moving):
            by_gpu[plan.gpu].append(plan)
        return list(by_gpu.values())

    def _believable(
        self, moved: list[Finished], in_place: Finished, earlier: Mapping[Plan, Finished]
    ) -> list[Finished]:
        """Decides whether this job's restarts can be moved, by the one that ran both ways. Returns what to keep."""
        twin = next((run for run in moved if run.plan == in_place.plan), None)
        rest = [run for run in moved if run is not twin]
        if twin and start_alike(twin.history, in_place.history):
            self._homes.can_move = True
            return [*rest, in_place]
        # Either the move changes what this job does, or the job does not always do the same. A second move tells.
        again = self._launch([in_place.plan], earlier, moving=[in_place.plan])
        self._homes.can_move = any(start_alike(run.history, in_place.history) for run in again)
        if not self._homes.can_move:
            return [in_place]
        return [*rest, twin or in_place]  # the odd run has to be judged

    def _launch(
        self, plans: Sequence[Plan], earlier: Mapping[Plan, Finished], moving: Collection[Plan] = ()
    ) -> list[Finished]:
        """A moved run that lacks room or never starts is missing from the result, so it runs in place later."""
        if all(plan.origin is None for plan in plans):
            self._homes.vacate_all()  # these runs have homes of their own, and may need the disk
        requests = [self._request(plan, earlier, is_moved=plan in moving) for plan in plans]
        together = self._launcher.has_room_for_two(plans)
        self._session.status.expect(len(plans))
        finished, to_repeat = [], []
        has_stalled = False
        outcomes = self._launcher.run(requests, partial(self._set_up, earlier), self._tell_progress)
        with _clear_disk_errors(), closing(outcomes):
            for request, outcome in outcomes:
                log_run(request, outcome)
                self._session.status.runs_done += 1
                self._hand_over_coverage(request.folder)
                self._alone |= outcome.lacked_room or outcome.history.streams[0].facts.runs_alone
                self._paused_alone |= outcome.paused and not together
                has_stalled |= outcome.stalled and not request.is_moved
                if not outcome.lacked_room:
                    finished.append(self._finish(request, outcome, earlier, together, is_alone=len(plans) == 1))
                elif not request.is_moved:
                    to_repeat.append(request.plan)
        for plan in to_repeat:
            finished += self._launch([plan], earlier)
        if has_stalled and not self._paused_alone:
            self._warnings.append(StalledSideBySide())
        return finished

    def _finish(
        self, request: Request, outcome: Outcome, earlier: Mapping[Plan, Finished], together: bool, *, is_alone: bool
    ) -> Finished:
        """Completes the history of a run that has ended, learns from it, and frees its disk."""
        plan, history = request.plan, outcome.history
        origin = earlier[plan.origin.run] if plan.origin else None
        if not history.fault and len(history.streams[0]) and not plan.probe.unwatched:
            self._usual_seconds = self._usual_seconds or outcome.seconds
        if history.is_script:
            self._is_script = True
            self._homes.after_run(history, request.folder)
            _copy_what_is_left(history, request.folder)
        history, lacked_a_cache = self.sandbox.after_run(request, outcome, is_alone=is_alone)
        if history.is_script:
            if not plan.counting.as_locked:
                history = examples.with_only_data_fields(history, origin.history if origin else None)
            history = epochs.with_inferred_epochs(history, resumed=origin is not None)

        self._learn(outcome.imports)
        self.printed.add(title_of(plan), outcome.printed)
        if not self._session.settings.keep:
            shutil.rmtree(request.folder.resume_from, ignore_errors=True)
            if history.is_script and (request.is_moved or origin is None):
                self._homes.vacate(request.folder.home)

        crowded = together and not request.is_moved
        is_moved = request.is_moved
        if origin:
            crowded |= origin.crowded
            is_moved |= origin.is_moved
        return Finished(
            plan, history, request.folder, crowded, is_moved, lacked_a_cache or outcome.was_preloaded_wrongly
        )

    def _set_up(self, earlier: Mapping[Plan, Finished], request: Request) -> None:
        """Makes a run's folder just before it starts, with its own copy of the checkpoint."""
        folder, origin = request.folder, request.plan.origin
        folder.path.mkdir()
        folder.output.mkdir(parents=True, exist_ok=True)
        if origin is None:
            self._users_checkpoints.hide_from(folder)
            return
        saved_in = earlier[origin.run].folder
        checkpoint = _checkpoint(request.plan, earlier)
        if folder.home != folder.path:  # a script finds its checkpoint in {dir}
            self._homes.restore(checkpoint, folder, saved_in.home, origin.hidden, request.lasting)
        elif not origin.torn:
            shutil.copytree(checkpoint, folder.resume_from, symlinks=True, copy_function=layers.copy_file)
        else:
            (half_written,) = filter(Path.is_dir, checkpoint.iterdir())
            shutil.copytree(half_written, folder.resume_from, symlinks=True, copy_function=layers.copy_file)
            # The kill hits only the job's save, so the files that we add to a checkpoint are whole.
            for ours in filter(Path.is_file, saved_in.checkpoint(origin.offer).glob(f"{OUR_FILES}*")):
                shutil.copy(ours, folder.resume_from)

    def keep(self) -> str:
        """Moves the runs to a folder that outlives the session."""
        with _clear_disk_errors():
            for run in self._finished:
                for rank, stream in enumerate(run.history.streams):
                    _write_readably(stream, run.folder.of_rank(rank, "jsonl"))
            kept = tempfile.mkdtemp(prefix="dataorder-kept-")
            for folder in self._folder.glob("[0-9]*"):
                for mounts in folder.glob("mounts-*[0-9]"):
                    remove_tree(mounts)
                shutil.move(folder, kept, copy_function=layers.copy_file)
        return kept

    def _request(self, plan: Plan, earlier: Mapping[Plan, Finished], *, is_moved: bool) -> Request:
        self._launched += 1
        name = f"{self._launched}-{re.sub(r'[^a-z0-9]+', '-', plan.name)[:60]}"
        home = None
        if plan.origin and earlier[plan.origin.run].history.is_script:
            home = earlier[plan.origin.run].folder.home
            if is_moved:
                home = home_for_a_move(home, self._launched)
        return Request(
            plan,
            RunFolder(self._folder / name, home),
            self._folder / "subject",
            self._temporary,
            on_cpu=self._on_cpu,
            is_first=self._usual_seconds is None,
            is_script=self._is_script,
            launching=self._launching,
            sandbox=self.sandbox.for_a_run() if self._launching.is_sandboxed else None,
            usual_seconds=self._usual_seconds,
            is_moved=is_moved,
            lasting=self._homes.lasting_for(plan),
        )

    def _hand_over_coverage(self, folder: RunFolder) -> None:
        """A sandboxed rank cannot write beside pytest-cov's data file, so each rank writes into its run's folder."""
        if self._session.coverage:
            for measured in folder.path.glob(f"{folder.coverage.name}.*"):
                suffix = measured.name.removeprefix(folder.coverage.name)
                shutil.move(measured, self._session.coverage["data_file"] + suffix)

    def _learn(self, modules: dict[str, bool]) -> None:
        """Has the fork servers preload the libraries that a rank imported, except for the package under test."""
        own_package = (self._subject.module or "").partition(".")[0]
        self._launcher.learn({name: early for name, early in modules.items() if name.partition(".")[0] != own_package})

    def _tell_progress(self) -> None:
        self._session.show_progress(self._session.status)


def _checkpoint(plan: Plan, earlier: Mapping[Plan, Finished]) -> Path:
    assert plan.origin is not None
    whole = earlier[plan.origin.run].folder.checkpoint(plan.origin.offer)
    return whole.with_name(plan.origin.torn) if plan.origin.torn else whole


def _torn_then_longest(restart: Plan) -> tuple[bool, int]:
    """Sort key. The last restart tests whether a checkpoint can be moved, so it has to be an intact one."""
    return not (restart.origin and restart.origin.torn), restart.start[0]


def _copy_what_is_left(history: History, folder: RunFolder) -> None:
    """A script that got a signal is restarted from the folder as its last process left it."""
    stream = history.streams[0]
    watch = stream.facts.script.folder_watch
    if watch and watch.copy(len(stream), folder.checkpoint(len(stream))):
        stream.facts.saved.add(len(stream))


def _write_readably(stream: Stream, path: str) -> None:
    """Writes a line of JSON for each batch, for a user who keeps the runs."""
    with open(path, "w", encoding="utf-8") as file:
        for epoch, digest, batch in zip(stream.labels, stream.digests, stream.batches, strict=True):
            fields = {name: field._asdict() for name, field in batch.fields.items()}
            line = {"epoch": epoch, "digest": digest, "ids": batch.ids, "fields": fields}
            print(json.dumps(line, default=repr), file=file)


@contextmanager
def _clear_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LaunchError(f"the plugin could not set up a run: {error}") from None


def _next_way_to_launch(launching: Launching, run: Finished) -> Launching | None:
    """How to start the job again, if its first run has shown that it was started wrongly. Otherwise None.

    Such a run is called off before it trains. A script that turns out to start Python processes with torch may be
    starting its own ranks, so it is then run as a command. If it trains by itself after all, it returns to our ranks.
    """
    stream, folder = run.history.streams[0], run.folder
    if needed := stream.facts.script.needs:
        return needed
    if run.is_outdated:
        return launching
    if launching.way == "untried" and not len(stream) and folder.marks(TORCH_BELOW):
        return launching._replace(way="suspected")
    if launching.way == "suspected" and folder.marks(TRAINS_ALONE):
        return launching._replace(way="in our ranks")
    return None
