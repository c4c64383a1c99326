"""Tells the user early when every run has to start a new interpreter, and how to avoid that."""

import shlex
import sys

from ..checks.runs.trial import Trial
from ..records.settings import Settings


def about_a_slow_launch(trial: Trial) -> str | None:
    """Returns None if the ranks are forked from a warm interpreter, or if the job cannot be checked anyway."""
    if trial.obstacle:
        return None
    facts = trial.discovery_run.streams[0].facts.script
    if not facts.is_hosted:
        return _about_the_launcher(trial.settings)
    text = "This command starts its own processes, so each run imports its libraries anew. That makes the check slow."
    if not facts.program or facts.python_prefix != sys.prefix:
        return text
    ranks = trial.cell.ranks
    launcher = "python" if ranks == 1 else f"torchrun --nproc-per-node={ranks}"
    program = " ".join(word if word == "{dir}" else shlex.quote(word) for word in facts.program)
    return f"{text}\nIt is faster to check only the program that trains:\n    {launcher} {program}"


def _about_the_launcher(settings: Settings) -> str | None:
    fastest = Settings().launch
    if settings.launch == fastest or settings.torchrun_command:
        return None
    return f"Under {settings.launch}, each run imports its libraries anew. The default, {fastest}, is much faster."
