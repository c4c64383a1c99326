"""Gives each run of a cell a folder and its checkpoint, and has it launched."""

from __future__ import annotations

import json
import pickle
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..compare import gpus
from ..compare.scripts import epochs, examples
from ..disk import layers
from ..disk.checkpoints import OUR_FILES
from ..disk.files import remove_tree
from ..disk.journal import TORCH_BELOW, TRAINS_ALONE, RunFolder
from ..errors import LaunchError
from ..launch.run import Request
from ..records.history import History, Stream
from ..records.options import Cell
from ..records.plan import Plan
from ..records.training import Launching
from ..records.warnings import CheckWarning, StalledSideBySide
from ..subject import libraries
from ..subject.packed import PackedSubject, Subject, compiled
from ..subject.packing import Packer
from .homes import Homes, beside, is_small, start_alike
from .log import Printed, log_run
from .runs import Finished
from .sandbox import CellSandbox
from .session import Session


class Runner:
    def __init__(self, subject: Subject, cell: Cell, session: Session) -> None:
        self._subject, self._options, self._session = subject, cell.options, session
        self.sandbox = CellSandbox(subject, cell, session)
        self._launched = 0
        self._finished: list[Finished] = []
        self.printed = Printed()
        self._homes, self._launching = Homes(), Launching(is_sandboxed=self.sandbox.is_known_to_be_needed)
        self._usual_seconds: float | None = None  # of the first run that got to its end
        self._on_cpu = False
        self._alone = self._paused_alone = False
        self._warnings: list[CheckWarning] = []

    @property
    def warnings(self) -> list[CheckWarning]:
        return [*self._warnings, *self.sandbox.warnings()]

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
        """Of several plans, a script's restarts are left out unless they can be moved."""
        if len(plans) == 1:
            finished = self._launch_as_it_needs(plans[0], earlier)
        else:
            restarts = [plan for plan in plans if plan.origin and earlier[plan.origin.run].history.is_script]
            finished = self._side_by_side([plan for plan in plans if plan not in restarts], restarts, earlier)
        if not self._on_cpu and (stuck := [run.plan for run in finished if gpus.may_need_the_cpu(run.history)]):
            self._on_cpu = True  # not from the start, since it slows every torch call down
            again = {run.plan: run for run in self._launch(stuck, earlier) if gpus.asked_for_a_gpu(run.history)}
            finished, self._on_cpu = [again.get(run.plan, run) for run in finished], bool(again)
        self._finished += finished
        return finished

    def _launch_as_it_needs(self, plan: Plan, earlier: Mapping[Plan, Finished]) -> list[Finished]:
        while True:
            is_first, (run,) = self._usual_seconds is None, self._launch([plan], earlier)
            launching = next_try(self._launching, run) if is_first else None
            if launching is None:
                return [run]
            self._launching, self._usual_seconds = launching, None

    def _side_by_side(
        self, plans: list[Plan], restarts: list[Plan], earlier: Mapping[Plan, Finished]
    ) -> list[Finished]:
        restarts = sorted((plan for plan in restarts if is_small(_checkpoint(plan, earlier))), key=_longest_first)
        if self._alone or self._homes.can_move is False or not self._launcher.has_room_for_two(restarts):
            restarts = []
        witness = self._launch(restarts[-1:], earlier)[0] if restarts and self._homes.can_move is None else None
        if witness and (witness.history.fault or not len(witness.history.streams[0])):
            self._homes.can_move, restarts = False, []
        if restarts:
            self._homes.vacate_all()  # or a path that was not renamed would lead to a checkpoint
        groups = [[plan for plan in (*plans, *restarts) if plan.gpu == gpu] for gpu in (False, True)]
        groups = [[plan] for plan in plans] if self._alone else groups
        finished = [run for group in groups if group for run in self._launch(group, earlier, moving=restarts)]
        moved = [run for run in finished if run.plan in restarts]
        if witness and restarts:
            twin = next((run for run in moved if run.plan == witness.plan), None)
            if twin and start_alike(twin.history, witness.history):
                self._homes.can_move = True
                moved.remove(twin)
            else:
                # Either the move changes what this job does, or the job does not always do the same.
                again = self._launch([witness.plan], earlier, moving=[witness.plan])
                self._homes.can_move = any(start_alike(run.history, witness.history) for run in again)
                if twin and self._homes.can_move:
                    witness = None  # the odd run has to be judged
        others = [run for run in finished if run.plan not in restarts]
        return [*others, *(moved if self._homes.can_move else ()), *filter(None, [witness])]

    def _launch(
        self, plans: Sequence[Plan], earlier: Mapping[Plan, Finished], moving: Collection[Plan] = ()
    ) -> list[Finished]:
        requests, finished = [self._request(plan, earlier, is_moved=plan in moving) for plan in plans], []
        together, stalled = self._launcher.has_room_for_two(plans), list[Plan]()
        with _clear_disk_errors():
            for request, outcome in self._launcher.run(requests, partial(self._set_up, earlier), self._tell_progress):
                plan, history = request.plan, outcome.history
                log_run(request, outcome)
                self._hand_over_coverage(request.folder)
                self._alone |= outcome.stalled or history.streams[0].facts.runs_alone
                self._paused_alone |= outcome.paused and not together
                if outcome.stalled:
                    stalled += [] if request.is_moved else [plan]
                    continue
                if not history.fault and len(history.streams[0]) and not plan.probe.unwatched:
                    self._usual_seconds = self._usual_seconds or outcome.seconds
                if history.is_script:
                    _copy_what_is_left(history, request.folder)
                history, lacked_a_cache = self.sandbox.after_run(request, outcome, is_alone=len(plans) == 1)
                if history.is_script:
                    if not plan.counting.as_locked:
                        history = examples.settled(history, earlier[plan.origin.run].history if plan.origin else None)
                    history = epochs.named(history, resumed=plan.origin is not None)
                before = earlier[plan.origin.run] if plan.origin else None
                crowded = (together and not request.is_moved) or bool(before and before.crowded)
                is_moved = request.is_moved or bool(before and before.is_moved)
                finished.append(Finished(plan, history, request.folder, crowded, is_moved, lacked_a_cache))
                self._learn(outcome.imports)
                self.printed.add(plan.name, outcome.printed)
                if not self._session.settings.keep:
                    shutil.rmtree(request.folder.resume_from, ignore_errors=True)
                    if history.is_script and (request.is_moved or not plan.origin):
                        self._homes.vacate(request.folder.home)
        for plan in stalled:
            finished += self._launch([plan], earlier)
        if stalled and not self._paused_alone:
            self._warnings.append(StalledSideBySide())
        return finished

    def _set_up(self, earlier: Mapping[Plan, Finished], request: Request) -> None:
        folder, origin = request.folder, request.plan.origin
        folder.path.mkdir()
        folder.output.mkdir(parents=True, exist_ok=True)
        if origin is None:
            return
        saved_in, checkpoint = earlier[origin.run].folder, _checkpoint(request.plan, earlier)
        if folder.home != folder.path:
            self._homes.restore(checkpoint, folder, saved_in.home, origin.hidden)
            return
        whole = saved_in.checkpoint(origin.offer)
        # A copy, which the run is free to change.
        (source,) = filter(Path.is_dir, checkpoint.iterdir()) if origin.torn else [whole]
        shutil.copytree(source, folder.resume_from, symlinks=True, copy_function=layers.copy_file)
        for ours in filter(Path.is_file, whole.glob(f"{OUR_FILES}*")) if origin.torn else ():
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
        before = earlier[plan.origin.run] if plan.origin else None
        home = before.folder.home if before and before.history.is_script else None
        return Request(
            plan,
            RunFolder(self._folder / name, beside(home, self._launched) if home and is_moved else home),
            self._folder / "subject",
            self._temporary,
            on_cpu=self._on_cpu,
            is_first=self._usual_seconds is None,
            launching=self._launching,
            sandbox=self.sandbox.for_a_run() if self._launching.is_sandboxed else None,
            usual_seconds=self._usual_seconds,
            is_moved=is_moved,
        )

    def _hand_over_coverage(self, folder: RunFolder) -> None:
        """A sandboxed rank cannot write beside pytest-cov's data file, so each rank writes into its run's folder."""
        if self._session.coverage:
            for measured in folder.path.glob(f"{folder.coverage.name}.*"):
                suffix = measured.name.removeprefix(folder.coverage.name)
                shutil.move(measured, self._session.coverage["data_file"] + suffix)

    def _learn(self, modules: dict[str, bool]) -> None:
        own_package = (self._subject.module or "").partition(".")[0]
        self._launcher.learn({name: early for name, early in modules.items() if name.partition(".")[0] != own_package})

    def _tell_progress(self) -> None:
        self._session.progress(f"run {self._launched}")


def _checkpoint(plan: Plan, earlier: Mapping[Plan, Finished]) -> Path:
    assert plan.origin is not None
    whole = earlier[plan.origin.run].folder.checkpoint(plan.origin.offer)
    return whole.with_name(plan.origin.torn) if plan.origin.torn else whole


def _longest_first(restart: Plan) -> tuple[bool, int]:
    """But a torn checkpoint is no witness of what a move does."""
    return not (restart.origin and restart.origin.torn), restart.start[0]


def _copy_what_is_left(history: History, folder: RunFolder) -> None:
    """A script that got a signal is restarted from the folder as its last process left it."""
    stream = history.streams[0]
    if (watch := stream.facts.script.folder_watch) and watch.copy(len(stream), folder.checkpoint(len(stream))):
        stream.facts.saved.add(len(stream))


def _write_readably(stream: Stream, path: str) -> None:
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


def next_try(launching: Launching, run: Finished) -> Launching | None:
    """None if that run stands."""
    stream, folder = run.history.streams[0], run.folder
    if needed := stream.facts.script.needs:
        return needed
    if run.lacked_a_cache:
        return launching
    if launching.way == "untried" and not len(stream) and folder.marks(TORCH_BELOW):
        return launching._replace(way="suspected")
    if launching.way == "suspected" and folder.marks(TRAINS_ALONE):
        return launching._replace(way="in our ranks")
    return None
