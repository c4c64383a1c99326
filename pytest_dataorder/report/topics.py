"""Sums up one cell in a line for each topic: data, random numbers, training state and progress.

A script gets these lines in every report. They sum its checks up, and leave the details to the failures and warnings.
A topic about which there is nothing to say has no line.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from ..checks import CHECKS
from ..records.results import Loss
from ..records.symptoms import StateSymptom
from ..records.warnings import CheckWarning, InexactResume, ProgressLost, RngNotRestored, StateLost
from ..records.words import count, listed
from . import grid
from .grid import CellDict
from .story import title_of

_Results = Mapping[str, CellDict]  # by check
_WITHIN_A_TOPIC = ("sweep", "state", "progress")
_DIFFERENCES = {"order": "another order", "values": "other random numbers"}


class Topic(NamedTuple):
    name: str
    mark: str  # "ok", "FAIL", "WARN" and so on
    text: str


def topics(cell: CellDict) -> list[Topic]:
    """Returns the four topics. Then comes a line for each other check that has something to say without failing."""
    found = []
    if cell["driver"] == "script":
        found = [_data(cell), _rng(cell), _state(cell), _progress(cell)]
    for name, result in cell["results"].items():
        if cell["driver"] == "script" and name in _WITHIN_A_TOPIC:
            continue
        is_announced = name not in CHECKS or CHECKS[name].announces_pass  # a search is no check of the registry
        is_left_out = result["status"] == "skipped" and cell["driver"] == "script"  # all these checks suit a script
        if is_announced and result["headline"] and (result["status"] == "passed" or is_left_out):
            found.append(Topic(name, _mark(result, cell), result["headline"]))
    return [topic for topic in found if topic]


def _data(cell: CellDict) -> Topic | None:
    results = {name: result for name, result in _harmful(cell).items() if _topic_of(name, result) == "data"}
    if worst := _worst("data", results, cell):
        return worst
    restarts = _restarts(cell)
    if not results and not restarts:
        return None
    if not restarts:
        return Topic("data", "-", "not compared after an ordinary restart; the sweep check does that")
    if any(result["status"] != "passed" and not result["harmless"] for result in restarts):
        return None  # that failure belongs to another topic
    if any(warning["lost"] or warning["repeated"] for warning in _warnings(cell, InexactResume)):
        return Topic("data", "WARN", "some samples are skipped or repeated, no more than you allow")
    sweep = cell["results"].get("sweep")
    scope = f" after a restart from {sweep['headline']}" if sweep and sweep["status"] == "passed" else ""
    return Topic("data", "ok", f"no sample is skipped or repeated{scope}")


def _rng(cell: CellDict) -> Topic | None:
    if harmless := [result for result in cell["results"].values() if result["harmless"]]:
        keys = sorted({key for result in harmless for key in result["accepted_by"]})
        text = f"{listed(_DIFFERENCES[key] for key in keys)} after a restart, which is harmless"
        return Topic("rng", grid.WORDS[grid.status(harmless[0], cell)], text)
    restarts = _restarts(cell)
    if not restarts or any(result["status"] != "passed" for result in restarts):
        return None
    if warnings := _warnings(cell, RngNotRestored):
        return Topic("rng", "WARN", f"{warnings[0]['rng']} differs after a restart")
    if _warnings(cell, InexactResume):
        return Topic("rng", "WARN", "the batches differ after a restart, as you allow")
    state = cell["results"].get("state")
    if state and state["status"] == "passed" and not cell["allow"]["values"] and not _warnings(cell, StateLost):
        return Topic("rng", "ok", "the data and the model get the same random numbers after a restart")
    return Topic("rng", "ok", "the data gets the same random numbers after a restart")


def _state(cell: CellDict) -> Topic | None:
    results = {name: result for name, result in _harmful(cell).items() if _topic_of(name, result) == "state"}
    if worst := _worst("state", results, cell):
        return worst
    if _warnings(cell, StateLost):
        return Topic("state", "WARN", "training goes on differently after a restart")
    result = cell["results"].get("state")
    if result is None:
        return _suggestion("state", 'add checks=["default", "state"]', cell)
    if result["harmless"]:
        return Topic("state", "ok", "all but the RNG is restored")
    if result["status"] != "passed":
        return None  # it was skipped, or has only the failure of another topic
    evidence = result["evidence"]
    scope = f"{count(evidence['tensors'], 'tensor')} compared in {count(evidence['restarts'], 'restart')}"
    return Topic("state", "ok", f"{result['headline']} ({scope})")


def _progress(cell: CellDict) -> Topic | None:
    result = cell["results"].get("progress")
    if result is None and _warnings(cell, ProgressLost):
        return Topic("progress", "WARN", "a restart goes back further than it has to")
    if result is None:
        return _suggestion("progress", 'add checks="all" to try kills and signals', cell)
    if result["status"] == "skipped":
        return None
    return _worst("progress", {"progress": result}, cell) or Topic("progress", _mark(result, cell), result["headline"])


def _mark(result: CellDict, cell: CellDict) -> str:
    """A pass is marked "WARN" if it has a warning of its own, and not just those that are about the whole job."""
    others = [other for other in cell["results"].values() if other is not result]
    has_its_own = any(all(text not in other["notes"] for other in others) for text in result["notes"])
    return "WARN" if has_its_own else grid.WORDS[result["status"]]


def _suggestion(check: str, text: str, cell: CellDict) -> Topic | None:
    """Suggests a check only if the user has not skipped it, and there is a correct restart for it to build on."""
    is_possible = any(result["status"] == "passed" or result["harmless"] for result in _restarts(cell))
    return Topic(check, "-", text) if is_possible and check not in cell["skip"] else None


def _worst(topic: str, results: _Results, cell: CellDict) -> Topic | None:
    """Sums up the first failure, or else the first expected one, or else the first result without a verdict."""
    for status in ("failed", "xfailed", "known", "inconclusive"):
        for name, result in results.items():
            if grid.status(result, cell) != status:
                continue
            title = title_of(name, result)
            loss = result["loss"] and Loss(**result["loss"]).summary
            return Topic(topic, grid.WORDS[status], loss or title[0].lower() + title[1:])
    return None


def _topic_of(check: str, result: CellDict) -> str:
    if check in ("state", "progress"):
        return check
    return "state" if result["symptom"] in get_args(StateSymptom) else "data"


def _harmful(cell: CellDict) -> _Results:
    """Leaves out the harmless failures, and those that repeat another check's."""
    results = cell["results"].items()
    return {name: result for name, result in results if not result["harmless"] and not result["same_as"]}


def _restarts(cell: CellDict) -> list[CellDict]:
    """Returns the results of the checks that have compared the data after a restart."""
    names = [name for name, check in CHECKS.items() if check.judges_restarts and name in cell["results"]]
    return [cell["results"][name] for name in names if cell["results"][name]["status"] != "skipped"]


def _warnings(cell: CellDict, kind: type[CheckWarning]) -> list[dict[str, Any]]:
    return [warning for warning in cell["warnings"] if warning["kind"] == kind.kind()]
