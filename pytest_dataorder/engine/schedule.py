"""The second phase: collects the runs that the checks want, so that they can go side by side.

Some runs depend on others. For example, a second restart needs the checkpoint that a first restart saves. So each check
lists its runs in *waves*, and all checks' first waves run together before any second wave is planned.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest

from ..checks.base import Check
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from ..records.plan import Plan


def needs_of(checks: Sequence[Check]) -> Needs:
    """What these checks need from the two uninterrupted runs that they share."""
    needs = Needs()
    for check in checks:
        needs |= check.needs
    return needs


def schedule(checks: Sequence[Check], trial: Trial) -> Iterator[list[Plan]]:
    """Yields one wave at a time. The caller has to execute each before it asks for the next."""
    waves_by_check = [_waves_of(check, trial) for check in checks]
    for waves in zip_longest(*waves_by_check, fillvalue=()):
        yield [plan for wave in waves for plan in wave]


def _waves_of(check: Check, trial: Trial) -> Iterator[Sequence[Plan]]:
    """A check that cannot plan its runs has none. It will give the reason when it is judged."""
    with suppress(Blocked):
        _ = trial.reference
        yield from check.waves(trial)
