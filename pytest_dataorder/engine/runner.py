"""Gives each run of a cell a folder and its checkpoint, and has it launched."""

from __future__ import annotations

import json
import pickle
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import LaunchError
from ..launch.run import Request
from ..model import libraries
from ..model.history import Stream
from ..model.journal import RunFolder
from ..model.options import Options
from ..model.plan import Plan
from ..model.subject import PackedSubject, Subject, compiled, pickled, script_globals
from .runs import Finished
from .session import Session

_MOST_TEXTS = 200
_MOST_PRINTED = 200_000


class Runner:
    def __init__(self, subject: Subject, options: Options, session: Session) -> None:
        self._subject, self._session = subject, session
        self._launched = 0
        self._finished: list[Finished] = []
        self._printed: dict[tuple[int, str], str] = {}  # by rank and text: the first run that printed it
        sources = libraries.user_sources([("conftest", subject.conftest)] if subject.conftest else [])
        self._packed = PackedSubject(
            sources,
            subject.module,
            compiled(subject.module, sources),
            subject.job_by_name,
            pickled({"factory": subject.factory, **options.for_ranks(functions=True)}, subject.script),
            pickled({**subject.arguments, **options.arguments}, subject.script),
            session.coverage,
            subject.script,
            script_globals(subject.script),
        )

    def __enter__(self) -> Runner:
        with _clear_disk_errors():
            self._launcher = self._session.launcher
            self._folder = Path(tempfile.mkdtemp(prefix="cell-", dir=self._launcher.shared))
            self._temporary = Path(tempfile.mkdtemp(prefix="", dir=self._launcher.scratch))
            (self._folder / "subject").write_bytes(pickle.dumps(self._packed))
        self._learn(dict.fromkeys(libraries.used_by(self._subject.module), True))
        return self

    def __exit__(self, *raised: object) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        shutil.rmtree(self._temporary, ignore_errors=True)

    def launch(self, plans: Sequence[Plan], earlier: Mapping[Plan, Finished]) -> list[Finished]:
        def set_up(request: Request) -> None:
            request.folder.output.mkdir(parents=True)
            if origin := request.plan.origin:  # a copy, which the run is free to change
                checkpoint = earlier[origin.run].folder.checkpoint(origin.offer)
                shutil.copytree(checkpoint, request.folder.resume_from, symlinks=True)

        requests, finished = [self._request(plan) for plan in plans], []
        together = self._launcher.has_room_for_two(requests)
        with _clear_disk_errors():
            for request, outcome in self._launcher.run(requests, set_up, self._tell_progress):
                plan = request.plan
                crowded = together or bool(plan.origin and earlier[plan.origin.run].crowded)
                finished.append(Finished(plan, outcome.history, request.folder, crowded))
                self._learn(outcome.imports)
                for rank, text in outcome.printed.items():
                    if text and len(self._printed) < _MOST_TEXTS:
                        self._printed.setdefault((rank, text), plan.name)
                if not self._session.settings.keep:
                    shutil.rmtree(request.folder.resume_from, ignore_errors=True)
        self._finished += finished
        return finished

    @property
    def output(self) -> str:
        """What the ranks printed."""
        text = "".join(f"--- rank {rank}, {run} ---\n{said.rstrip()}\n" for (rank, said), run in self._printed.items())
        return text[:_MOST_PRINTED] + "[more output left out]\n" * (len(text) > _MOST_PRINTED)

    def keep(self) -> str:
        """Moves the runs to a folder that outlives the session."""
        with _clear_disk_errors():
            for run in self._finished:
                for rank, stream in enumerate(run.history.streams):
                    _write_readably(stream, run.folder.of_rank(rank, "jsonl"))
            kept = tempfile.mkdtemp(prefix="dataorder-kept-")
            for folder in self._folder.glob("[0-9]*"):
                shutil.move(folder, kept)
        return kept

    def _request(self, plan: Plan) -> Request:
        self._launched += 1
        name = f"{self._launched}-{re.sub(r'[^a-z0-9]+', '-', plan.name)[:60]}"
        return Request(plan, RunFolder(self._folder / name), self._folder / "subject", self._temporary)

    def _learn(self, modules: dict[str, bool]) -> None:
        own_package = (self._subject.module or "").partition(".")[0]
        self._launcher.learn({name: early for name, early in modules.items() if name.partition(".")[0] != own_package})

    def _tell_progress(self) -> None:
        self._session.progress(f"run {self._launched}")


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
