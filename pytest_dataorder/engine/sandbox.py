"""The engine's side of the sandbox, for one cell: what its runs are told, and what becomes of what they leave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..disk.journal import TORCH_BELOW
from ..launch.refusals import RefusalReader
from ..launch.run import Outcome, Request
from ..records.history import History, Refusal, RunError
from ..records.options import Cell
from ..records.results import Result, inconclusive
from ..records.sandbox import OFFLINE_PROGRAMS, Confinement, Sandbox
from ..records.warnings import CheckWarning, FilesUnprotected, RefusalSurvived
from ..records.words import clipped, listed, sentence
from ..subject.packed import Subject
from . import shared_data
from .log import LOGGER
from .session import Session
from .shared_data import SharedData

_LAST_LINES = 30  # of a failed run's output, in which a refusal counts as the cause
_WHY = {
    "overlay": "the sandbox cannot redirect what native code or other programs do to that path",
    "landlock": (
        "this machine allows no overlay mount in a user namespace, "
        "so the sandbox can only refuse what native code and other programs write"
    ),
    "none": "this machine allows no overlay mount in a user namespace, so only what Python code writes is redirected",
}
_ADVICE = "have the job write it under {dir}. If it is a data set, build it first by running the job without dataorder"


class CellSandbox:
    """Does nothing for a job that is not sandboxed, such as a loader."""

    def __init__(self, subject: Subject, cell: Cell, session: Session) -> None:
        self._session = session
        self._check = subject.path, subject.name.replace(cell.id, "")  # the same for all cells of a test
        self.is_known_to_be_needed = subject.is_a_script or self._check in session.shared_data
        self._is_unprotected = False
        self._survived: dict[str, Refusal] = {}  # by path: the refusals in runs that got to their end

    @property
    def has_guessed(self) -> bool:
        """Whether the runs share files that may be no data."""
        return self._check in self._session.shared_data and self._shared().has_guessed

    def stop_guessing(self) -> None:
        self._shared().stop_guessing()

    def for_a_run(self) -> Sandbox:
        is_the_first_run = self._check not in self._session.shared_data
        sandbox = self._session.launcher.sandbox(self._shared().folder)
        self._is_unprotected = sandbox.confinement == "none"
        if is_the_first_run:
            LOGGER.info("the kernel's part of the sandbox: %s", sandbox.confinement)
        if self._is_unprotected and is_the_first_run:
            self._session.warn_at_once(FilesUnprotected().text)
        return sandbox

    def warnings(self) -> list[CheckWarning]:
        warnings: list[CheckWarning] = []
        if self._is_unprotected:
            warnings.append(FilesUnprotected())
        if self._survived:
            warnings.append(RefusalSurvived(tuple(self._survived)))
        return warnings

    def without_our_own_failures(self, results: Mapping[str, Result]) -> dict[str, Result]:
        """A job that keeps its place in a file which it could not write is not at fault for starting over."""
        results = dict(results)
        for name, result in results.items():
            if self._survived and result.symptom == "not-resumed":
                refused = listed(self._survived, 3)
                headline = f"the job did not resume, perhaps because the sandbox kept a program from using {refused}"
                results[name] = inconclusive(headline, fix=_ADVICE, cut=result.cut)
        return results

    def after_run(self, request: Request, outcome: Outcome, *, is_alone: bool) -> tuple[History, bool]:
        """Keeps the run's data, and returns its history with the sandbox's part in it.

        Also returns whether the run may have failed only because a cache did not exist. Landlock cannot open a folder
        to native code before it exists, and we create none that the job does not ask for.
        """
        folder, sandbox = request.folder, request.sandbox
        entered = folder.entered_sandbox()
        if sandbox is None or entered is None:
            return outcome.history, False
        history = self._with_refusals(request, outcome, RefusalReader(sandbox, entered, folder), sandbox)
        may_matter = sandbox.confinement != "overlay" or folder.marks(OFFLINE_PROGRAMS) > 0
        history = replace(history, sandbox_may_matter=may_matter)

        # What data code writes during training would otherwise look like checkpoints.
        facts, data_files = history.streams[0].facts.script, folder.data_files()
        facts.writes = [write for write in facts.writes if not shared_data.is_data(write.path, data_files)]

        has_created_a_cache = shared_data.fill_the_caches(folder)
        if request.is_first and is_alone and request.plan.origin is None:
            self._share(request, history)
        return history, has_created_a_cache and history.fault is not None and sandbox.confinement != "overlay"

    def _share(self, request: Request, history: History) -> None:
        has_batches = len(history.streams[0]) > 0
        # We call a first run off when it turns out to start ranks of its own. It has its data by then.
        starts_ranks = not has_batches and history.fault is None and request.folder.marks(TORCH_BELOW) > 0
        if history.own_ranks or starts_ranks:
            self._shared().take_from(request.folder, was_called_off=True)
        elif has_batches and history.fault is None:
            self._shared().take_from(request.folder, was_called_off=False)

    def _with_refusals(self, request: Request, outcome: Outcome, reader: RefusalReader, sandbox: Sandbox) -> History:
        """Puts a refusal in the place of the crash that it caused. One that the job survives is kept for a warning."""
        history, fault = outcome.history, outcome.history.fault
        outputs = [printed.splitlines() for printed in outcome.printed.values()]
        if fault is None:
            for refusal in reader.refusals(line for lines in outputs for line in lines):
                if not history.batch_count and request.plan.origin is None and not request.folder.stop.exists():
                    # A shell script goes on after an error, and may skip its training.
                    return replace(history, fault=_as_the_cause(refusal, 0, sandbox.confinement))
                self._survived.setdefault(refusal.path, refusal)
            return history
        if fault.kind not in ("crash", "unsaveable"):
            return history
        errors = [*reversed(fault.lines), *(line for lines in outputs for line in lines[-_LAST_LINES:])]
        # In a traceback, the indented lines are source code.
        for refusal in reader.refusals(line for line in errors if not line.startswith("  ")):
            if refusal.path not in self._survived:
                return replace(history, fault=_as_the_cause(refusal, fault.rank, sandbox.confinement))
        return history

    def _shared(self) -> SharedData:
        all_shared = self._session.shared_data
        if self._check not in all_shared:
            all_shared[self._check] = SharedData(self._session.launcher.shared / f"data-{len(all_shared)}")
        return all_shared[self._check]


def _as_the_cause(refusal: Refusal, rank: int, confinement: Confinement) -> RunError:
    """Replaces the crash of a job that failed on this refusal."""
    if refusal.is_hidden:
        headline = f"the job failed because the sandbox hides {refusal.path} from native code and other programs"
    else:
        headline = f"the job failed because the sandbox refused a write to {refusal.path}"
    headline += f". {sentence(_WHY[confinement])}"
    return RunError("sandbox", rank, headline, (clipped(refusal.line, 200),), fix=_ADVICE)
