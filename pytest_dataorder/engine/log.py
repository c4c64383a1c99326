"""Logs each run: why it was made, how far it went and what it took. It also collects what the ranks printed.

The command shows this log under `-v`. Under pytest, `--log-level=INFO` or `--log-cli-level=INFO` does.
"""

import logging
import re
from dataclasses import fields

from ..launch.run import Outcome, Request
from ..records.plan import Plan, Probe
from ..records.words import count, numbered

LOGGER = logging.getLogger("pytest_dataorder")

_WARNING = re.compile(r"^\S+:\d+: \w*Warning: .*\n(  .*\n)?", re.MULTILINE)  # as the warnings module prints one
_MOST_TEXTS = 200
_MOST_CHARACTERS = 200_000
# A plan's name seeds the random numbers that its run starts with. So the names stay, and users read these words.
_TITLES = {
    "reference": "uninterrupted run",
    "repeat": "discovery run",
    "repeat again": "discovery run again",
    "repeat under the first hash seed": "discovery run under another hash seed",
    "draws held still": "with a fixed RNG",
    "second opinion": "another seed",
    "unwatched": "without our hooks",
}


def title_of(plan: Plan) -> str:
    return _TITLES.get(plan.name) or plan.name.replace("offer", "checkpoint")


def log_run(request: Request, outcome: Outcome) -> None:
    if not LOGGER.isEnabledFor(logging.INFO):
        return
    number = request.folder.path.name.partition("-")[0]
    purpose = ", ".join([title_of(request.plan), *_circumstances(request.plan)])
    if request.is_moved:
        purpose += ", in another folder"
    batches = count(len(outcome.history.streams[0]), "batch")
    LOGGER.info("run %s (%s): %s in %.2f s; %s", number, purpose, batches, outcome.seconds, _ending(outcome))
    for stream in outcome.history.streams:
        for file in stream.facts.state.saves:
            if file.error:
                LOGGER.info("run %s saved %s, which we cannot read: %s", number, file.shown, file.error)


def _circumstances(plan: Plan) -> list[str]:
    circumstances = [count(plan.ranks, "rank")]
    if plan.saves:
        circumstances.append(f"to keep {count(len(plan.saves), 'checkpoint')}")
    if plan.origin and plan.origin.torn:
        circumstances.append("from a half-written checkpoint")
    if plan.interruption.tears:
        circumstances.append("to interrupt its saves")
    if plan.interruption.signal:
        circumstances.append(f"to get a signal at batch {plan.interruption.signal_at}")
    for change in fields(Probe):
        if getattr(plan.probe, change.name) != change.default:
            circumstances.append(f"as an experiment with {change.name}")
    return circumstances


def _ending(outcome: Outcome) -> str:
    history = outcome.history
    facts = history.streams[0].facts.script
    if outcome.stalled:
        return "it stalled beside other runs"
    if outcome.lacked_gpu_memory:
        return "it ran out of GPU memory beside other runs"
    if history.fault:
        return history.fault.headline
    if facts.needs:
        return "it showed how the job has to be started"
    if facts.was_cut or facts.is_too_long:
        return "we stopped it there"
    return "it ran to its end"


class Printed:
    """What the ranks of a cell printed. Most runs print the same, so each text and each warning is shown once."""

    def __init__(self) -> None:
        self._texts: dict[str, tuple[str, set[int]]] = {}  # by text: the first run that printed it, and the ranks

    def add(self, run: str, by_rank: dict[int, str]) -> None:
        for rank, text in by_rank.items():
            if text in self._texts or (text and len(self._texts) < _MOST_TEXTS):
                self._texts.setdefault(text, (run, set()))[1].add(rank)

    def __str__(self) -> str:
        parts, warned = [], set[str]()
        for text, (run, ranks) in self._texts.items():
            if fresh := _WARNING.sub(lambda found: "" if found[0] in warned else found[0], text).rstrip():
                parts.append(f"--- {numbered('rank', sorted(ranks))}, {run} ---\n{fresh}\n")
            warned.update(found[0] for found in _WARNING.finditer(text))
        whole = "".join(parts)
        return whole if len(whole) <= _MOST_CHARACTERS else whole[:_MOST_CHARACTERS] + "[more output left out]\n"
