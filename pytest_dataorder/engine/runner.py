"""Carries out the plans of one cell, each at most once."""

from __future__ import annotations

import json
import pickle
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .. import libraries
from ..errors import LaunchError
from ..history import History
from ..journal import RunFolder
from ..launch.run import Request
from ..options import Options
from ..plan import Plan
from ..report import Result
from ..subject import Parcel, Subject, pickled
from .session import Session

_MOST_PRINTED = 200_000


class OutOfBudget(Exception):
    pass


@dataclass
class _Done:
    history: History
    folder: RunFolder
    crowded: bool  # it ran beside others
    parent: _Done | None


class Runner:
    def __init__(self, subject: Subject, options: Options, session: Session, *, quiet: bool = False) -> None:
        self.subject, self.session, self.launched = subject, session, 0
        self.kept: str | None = None
        self._quiet = quiet
        self._done: dict[Plan, _Done] = {}
        self._alone = False
        self._budget: tuple[int, float] | None = None  # the last run, and the last moment to start one
        self._printed: dict[tuple[int, str], str] = {}
        self._parcel = Parcel(
            libraries.user_sources([("conftest", subject.conftest)] if subject.conftest else []),
            subject.module,
            subject.job_by_name,
            pickled({"factory": subject.factory, "ids": options.ids, "noise": options.noise}),
            pickled({**subject.arguments, **options.arguments}),
            session.coverage,
        )

    def __enter__(self) -> Runner:
        with _clear_disk_errors():
            launcher = self.session.launcher
            self._folder = Path(tempfile.mkdtemp(prefix="cell-", dir=launcher.shared))
            self._temporary = Path(tempfile.mkdtemp(prefix="", dir=launcher.scratch))
            (self._folder / "subject").write_bytes(pickle.dumps(self._parcel))
        self._learn(dict.fromkeys(["pytest", *libraries.used_by(self.subject.module)], True))
        return self

    def __exit__(self, *raised: object) -> None:
        try:
            self._show_output()
            if self.session.settings.keep and not self._quiet:
                self._keep()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
            shutil.rmtree(self._temporary, ignore_errors=True)

    def run(self, plan: Plan) -> History:
        self.run_all([plan])
        return self._done[plan].history

    def folder(self, plan: Plan) -> RunFolder:
        return self._done[plan].folder

    def run_all(self, plans: Iterable[Plan]) -> None:
        """Side by side, as far as the machine has room."""
        plans = list(dict.fromkeys(plans))
        for plan in plans:
            if plan.origin:
                self.run(plan.origin.run)
        needed = [plan for plan in plans if not self._has(plan)]
        with _clear_disk_errors():
            for together in [[plan] for plan in needed] if self._alone else filter(None, [needed]):
                self._launch(together)

    def confirmed(self, judge: Callable[[], Result]) -> Result:
        """Runs that go side by side can disturb each other, so a failure has to show with each run alone."""
        result = judge()
        if result.ok or self._alone:
            return result
        self._alone = True
        try:
            return judge()
        finally:
            self._alone = False

    @contextmanager
    def budget(self, runs: int, seconds: float) -> Iterator[None]:
        self._budget = (self.launched + runs, time.monotonic() + seconds)
        try:
            yield
        finally:
            self._budget = None

    def _has(self, plan: Plan) -> bool:
        done = self._done.get(plan)
        parent = self._done[plan.origin.run] if plan.origin else None
        return done is not None and done.parent is parent and not (self._alone and done.crowded)

    def _launch(self, plans: list[Plan]) -> None:
        if self._budget and (self.launched + len(plans) > self._budget[0] or time.monotonic() > self._budget[1]):
            raise OutOfBudget
        requests = []
        for plan in plans:
            self.launched += 1
            name = f"{self.launched}-{re.sub(r'[^a-z0-9]+', '-', plan.name)[:60]}"
            requests.append(Request(plan, RunFolder(self._folder / name), self._folder / "subject", self._temporary))
        launcher = self.session.launcher
        crowded = launcher.has_room_for_two(requests)
        for request, outcome in launcher.run(requests, self._set_up, self._tell_progress):
            plan = request.plan
            parent = self._done[plan.origin.run] if plan.origin else None
            self._done[plan] = _Done(outcome.history, request.folder, crowded, parent)
            self._learn(outcome.imports)
            for rank, text in outcome.printed.items():
                if text and len(self._printed) < 200:
                    self._printed.setdefault((rank, text), plan.name)
            if not self.session.settings.keep:
                shutil.rmtree(request.folder.resume_from, ignore_errors=True)

    def _set_up(self, request: Request) -> None:
        request.folder.output.mkdir(parents=True)
        if origin := request.plan.origin:  # a copy, which the run is free to change
            checkpoint = self._done[origin.run].folder.checkpoint(origin.offer)
            shutil.copytree(checkpoint, request.folder.resume_from, ignore_dangling_symlinks=True)

    def _learn(self, modules: dict[str, bool]) -> None:
        own_package = (self.subject.module or "").partition(".")[0]
        self.session.launcher.pool.learn(
            {name: early for name, early in modules.items() if name.partition(".")[0] != own_package}
        )

    def _tell_progress(self) -> None:
        self.session.progress(f"run {self.launched}")

    def _show_output(self) -> None:
        text = "".join(f"--- rank {rank}, {run} ---\n{said.rstrip()}\n" for (rank, said), run in self._printed.items())
        if text and not self._quiet:
            print(text[:_MOST_PRINTED] + "[more output left out]\n" * (len(text) > _MOST_PRINTED), end="")

    def _keep(self) -> None:
        with _clear_disk_errors():
            for done in self._done.values():
                for rank, stream in enumerate(done.history.streams):
                    with open(done.folder.of_rank(rank, "jsonl"), "w", encoding="utf-8") as file:
                        for epoch, digest, batch in zip(stream.labels, stream.digests, stream.batches, strict=True):
                            fields = {name: field._asdict() for name, field in batch.fields.items()}
                            line = {"epoch": epoch, "digest": digest, "ids": batch.ids, "fields": fields}
                            print(json.dumps(line, default=repr), file=file)
            self.kept = tempfile.mkdtemp(prefix="dataorder-kept-")
            for run in self._folder.glob("[0-9]*"):
                shutil.move(run, self.kept)


@contextmanager
def _clear_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LaunchError(f"the plugin could not set up a run: {error}") from None
