"""Logs each run: why it was made, how far it went and what it took.

The command shows this log under `-v`. Under pytest, `--log-level=INFO` or `--log-cli-level=INFO` does.
"""

import logging
from dataclasses import fields

from ..launch.run import Outcome, Request
from ..model.plan import Plan, Probe
from ..model.words import count

LOGGER = logging.getLogger("pytest_dataorder")


def log_run(request: Request, outcome: Outcome) -> None:
    if not LOGGER.isEnabledFor(logging.INFO):
        return
    number = request.folder.path.name.partition("-")[0]
    purpose = ", ".join([request.plan.name, *_circumstances(request.plan), *["in another folder"] * request.is_moved])
    batches = count(len(outcome.history.streams[0]), "batch")
    LOGGER.info("run %s (%s): %s in %.2f s; %s", number, purpose, batches, outcome.seconds, _ending(outcome))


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
    if history.fault:
        return history.fault.headline
    if facts.needs:
        return "it showed how the job has to be started"
    if facts.was_cut or facts.is_too_long:
        return "we stopped it there"
    return "it ran to its end"
