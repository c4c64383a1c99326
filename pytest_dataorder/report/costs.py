"""What a restart costs, in four lines: data, draws, state and progress."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..checks import CHECKS
from ..engine.parsing import SEARCH
from ..records.warnings import CheckWarning, InexactResume, ProgressLost, StateLost
from ..records.words import listed
from .grid import CellDict, names

_OF_STATE = ("weights", "schedule", "optimizer", "gradients", "saved")


def costs(cell: CellDict) -> dict[str, str]:
    results = {name: result for name, result in cell["results"].items() if result["status"] != "skipped"}
    of_state = {name: each for name, each in results.items() if name == "state" or each["symptom"] in _OF_STATE}
    of_progress = {name: each for name, each in results.items() if name == "progress"}
    of_data = {name: each for name, each in results.items() if name not in of_state | of_progress}
    restarts = [each for name, each in of_data.items() if name == SEARCH or CHECKS[name].judges_restarts]
    return {
        "data": _data(of_data, has_restarts=bool(restarts), is_script=cell["driver"] == "script"),
        "draws": _draws(restarts, cell),
        "state": _on_request("state", StateLost, of_state, cell),
        "progress": _on_request("progress", ProgressLost, of_progress, cell),
    }


def lines(cell: CellDict) -> list[str]:
    return [f"{topic:<9} {text}" for topic, text in costs(cell).items()]


def summary(cells: Sequence[CellDict]) -> list[str]:
    """For the cells that fail or have a note. Those that cost the same share their lines."""
    holders: dict[tuple[str, ...], list[str]] = {}
    for cell, name in zip(cells, names(cells), strict=True):
        has_failed = any(result["status"] in ("failed", "inconclusive") for result in cell["results"].values())
        if cell["notes"] or (has_failed and not cell.get("xfailed")):
            holders.setdefault(tuple(lines(cell)), []).append(name)
    return [line for block, those in holders.items() for line in ("", listed(those, 2), *block)]


def _data(results: Mapping[str, Any], *, has_restarts: bool, is_script: bool) -> str:
    if told := _not_passed({name: each for name, each in results.items() if not each["harmless"]}, "WRONG"):
        return told
    if not has_restarts:
        return f"not checked after a restart: that is the {'sweep' if is_script else 'mid-epoch-0'} check"
    inexact = [warning for result in results.values() for warning in _warnings(result, InexactResume)]
    is_inexact = any(warning["lost"] or warning["repeated"] for warning in inexact)
    return "some samples are lost or repeated, within allow" if is_inexact else "a restart loses and repeats no sample"


def _draws(restarts: list[Any], cell: CellDict) -> str:
    if harmless := [each for each in restarts if each["harmless"]]:
        keys = sorted({name for each in harmless for name in each["accepted_by"]})
        allow = f"allow={dict.fromkeys(keys, True)}".replace("'", '"')
        what = listed({"order": "another order", "values": "other random draws"}[name] for name in keys)
        again = ", and an earlier epoch's order comes again" * any(
            each["symptom"] == "wrong-epoch" for each in harmless
        )
        return f"{what} after a restart{again}; harmless: accept it with {allow}"
    if not restarts or any(each["status"] != "passed" for each in restarts):
        return "not compared, for want of a restart with the right data"
    is_inexact = _warnings(cell, InexactResume)
    return "they differ after a restart, within allow" if is_inexact else "the same after a restart as without one"


def _on_request(check: str, loss: type[CheckWarning], results: Mapping[str, Any], cell: CellDict) -> str:
    if told := _not_passed(results, "LOST"):
        return told
    if warnings := _warnings(cell, loss):
        return f"LOST, as a note: {warnings[0]['finding']}"
    if check in results:
        return str(results[check]["message"]) or "all that was compared is restored"
    if check in cell["results"]:
        return f"not checked: {cell['results'][check]['message']}"
    return f'not checked: add checks=["default", "{check}"]'


def _not_passed(results: Mapping[str, Any], word: str) -> str | None:
    for status, label in (("failed", word), ("known", f"{word}, as known"), ("inconclusive", "could not tell")):
        for name, result in results.items():
            if result["status"] == status:
                label = "could not tell" if result["symptom"] in ("crash", "hang") and not result["cut"] else label
                return f"{label}: {result['message'].splitlines()[0]} ({name})"
    return None


def _warnings(cell_or_result: Mapping[str, Any], kind: type[CheckWarning]) -> list[dict[str, Any]]:
    return [warning for warning in cell_or_result["warnings"] if warning["kind"] == kind.kind()]
