"""Prove that a training job sees the same data after a checkpoint and resume. PYTEST_DONT_REWRITE"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

__all__ = [
    "Job",
    "Report",
    "Resumable",
    "ResumeFailure",
    "Script",
    "UsageError",
    "current_job",
    "resume_matrix",
    "run",
    "scenarios",
]

if TYPE_CHECKING:
    from .engine.search.strategy import scenarios
    from .errors import UsageError
    from .frontend.api import run
    from .frontend.plugin.mark import resume_matrix
    from .rank.job import Job, Resumable, current_job
    from .rank.script import Script
    from .records.report import Report, ResumeFailure
else:
    # Names load on first use: every pytest run imports this package, and so do training scripts.
    _HOMES = {
        "Job": ".rank.job",
        "Report": ".records.report",
        "Resumable": ".rank.job",
        "ResumeFailure": ".records.report",
        "Script": ".rank.script",
        "UsageError": ".errors",
        "current_job": ".rank.job",
        "resume_matrix": ".frontend.plugin.mark",
        "run": ".frontend.api",
        "scenarios": ".engine.search.strategy",
    }

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
