"""One module a check. All that lists, validates or selects checks derives from `CHECKS`."""

from pkgutil import resolve_name

from ..model.options import Options
from ..model.parsers import parsers_of
from .base import Check

# In the order of the report.
_LISTED = (
    "points:MidEpoch0",
    "points:MidEpochN",
    "points:LastBatch",
    "points:EpochEnd",
    "twice:Twice",
    "repeat:Repeat",
    "partition:Partition",
    "variety:Variety",
    "chain:Chain",
    "sweep:Sweep",
    "elastic:Elastic",
    "lock:Lock",
)
CHECKS: dict[str, type[Check]] = {kind.name: kind for kind in (resolve_name(f"{__name__}.{at}") for at in _LISTED)}


def configured(options: Options) -> list[Check]:
    """Every check, each holding its own options."""
    return [
        kind(**{name: value for name, value in options.of_checks.items() if name in parsers_of(kind)})
        for kind in CHECKS.values()
    ]


def selected(options: Options) -> list[Check]:
    return [check for check in configured(options) if check.name in options.wanted]
