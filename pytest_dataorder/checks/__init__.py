"""The registry of checks. All code that lists, validates or selects checks starts from `CHECKS`.

Each check is a subclass of `base.Check`, and lies in one module or folder with its own rules. Two folders hold what
checks share: `runs/` plans runs and restarts, and `batches/` compares their batches. Nothing in this package starts a
process. The engine calls the checks that are selected here.
"""

from collections.abc import Iterable
from dataclasses import replace
from pkgutil import resolve_name

from ..records.options import GROUPS, Options
from ..records.parsers import parsers_of
from .base import Check
from .runs.trial import Needs

# Each entry is "module:Class". The report shows the checks in this order.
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
    "chain:AtOnce",
)
_CLASSES = [resolve_name(f"{__name__}.{entry}") for entry in _LISTED]
CHECKS: dict[str, type[Check]] = {check_class.name: check_class for check_class in _CLASSES}


def configured(options: Options) -> list[Check]:
    """Returns an instance of every check, selected or not, each holding its own options."""
    checks = []
    for check_class in CHECKS.values():
        own_options = {name: value for name, value in options.of_checks.items() if name in parsers_of(check_class)}
        checks.append(check_class(**own_options))
    return checks


def selected(options: Options) -> list[Check]:
    return [check for check in configured(options) if check.name in options.wanted]


def needs_of(checks: Iterable[Check]) -> Needs:
    """What these checks need from the two uninterrupted runs that they share."""
    needs = Needs()
    for check in checks:
        needs |= check.needs
    return needs


def for_a_script(options: Options) -> Options:
    """Returns the options with a script's default checks in place of those that choose where to save.

    This cannot be done while parsing, because only a run shows that a factory returns a script.
    """
    groups = [name for name in options.checks if name in GROUPS]
    if not groups:
        return options
    implicit = {check.name for check in configured(options) if any(map(check.is_in, groups)) and check.chooses_its_cuts}
    others = [name for name in options.checks if name not in implicit]
    defaults = [name for name, check_class in CHECKS.items() if check_class.default_for_scripts]
    # The user has asked for more than the defaults if such a check is named, or implied by `all` or by an option.
    is_brief = not any(CHECKS[name].needs_whole_restarts for name in options.wanted - implicit)
    unasked = frozenset(defaults) - options.accounted_for
    return replace(options, checks=(*others, *defaults), follows_restarts_briefly=is_brief, unasked=unasked)
