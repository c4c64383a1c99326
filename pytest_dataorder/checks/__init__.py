"""One module a check. All that lists, validates or selects checks derives from `CHECKS`."""

from dataclasses import replace
from pkgutil import resolve_name

from ..records.options import GROUPS, Options
from ..records.parsers import parsers_of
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
    "state:State",
    "torn:Torn",
    "preempt:Preempt",
    "progress:Progress",
    "at_once:AtOnce",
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


def for_a_script(options: Options) -> Options:
    """Only a run shows that a factory returns a script, which has other default checks."""
    if not (groups := [name for name in options.checks if name in GROUPS]):
        return options
    implicit = {check.name for check in configured(options) if any(map(check.is_in, groups)) and check.chooses_its_cuts}
    others = [name for name in options.checks if name not in implicit]
    defaults = [name for name, kind in CHECKS.items() if kind.default_for_scripts]
    # The user has asked for more than the defaults if such a check is named, or implied by `all` or by an option.
    is_brief = not any(CHECKS[name].needs_whole_restarts for name in options.wanted - implicit)
    return replace(options, checks=(*others, *defaults), follows_restarts_briefly=is_brief)
