"""Sums up what a restart costs the job in four lines: data, random numbers ("draws"), state and progress.

The terminal summary and the HTML and Markdown reports all show these lines.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..checks import CHECKS
from ..engine.parsing import SEARCH
from ..records.warnings import CheckWarning, InexactResume, ProgressLost, RngNotRestored, StateLost
from ..records.words import listed
from .grid import CellDict, names

_STATE_SYMPTOMS = ("weights", "schedule", "optimizer", "gradients", "saved")


def costs(cell: CellDict) -> dict[str, str]:
    """Returns the text for each of the four topics."""
    results = {name: result for name, result in cell["results"].items() if result["status"] != "skipped"}
    state_results = {
        name: result for name, result in results.items() if name == "state" or result["symptom"] in _STATE_SYMPTOMS
    }
    progress_results = {name: result for name, result in results.items() if name == "progress"}
    data_results = {name: result for name, result in results.items() if name not in state_results | progress_results}
    restarts = [result for name, result in data_results.items() if name == SEARCH or CHECKS[name].judges_restarts]
    return {
        "data": _data_cost(data_results, has_restarts=bool(restarts), is_script=cell["driver"] == "script"),
        "draws": _rng_cost(restarts, state_results, cell),
        "state": _opt_in_cost("state", StateLost, state_results, cell),
        "progress": _opt_in_cost("progress", ProgressLost, progress_results, cell),
    }


def lines(cell: CellDict) -> list[str]:
    """Returns the four topics of a cell as aligned lines."""
    return [f"{topic:<9} {text}" for topic, text in costs(cell).items()]


def summary(cells: Sequence[CellDict]) -> list[str]:
    """Returns the cost lines of the cells that failed or have a warning. Cells with equal lines are listed together."""
    names_by_lines: dict[tuple[str, ...], list[str]] = {}
    for cell, name in zip(cells, names(cells), strict=True):
        has_failed = any(result["status"] in ("failed", "inconclusive") for result in cell["results"].values())
        if cell["notes"] or (has_failed and not cell.get("xfailed")):
            names_by_lines.setdefault(tuple(lines(cell)), []).append(name)
    output: list[str] = []
    for cost_lines, cell_names in names_by_lines.items():
        output += ["", listed(cell_names, 2), *cost_lines]
    return output


def _data_cost(results: Mapping[str, Any], *, has_restarts: bool, is_script: bool) -> str:
    """Says whether a restart loses or repeats samples."""
    harmful = {name: result for name, result in results.items() if not result["harmless"]}
    if outcome := _worst_outcome(harmful, "WRONG"):
        return outcome
    if not has_restarts:
        check = "sweep" if is_script else "mid-epoch-0"
        return f"not checked after a restart: that is the {check} check"
    inexact = [warning for result in results.values() for warning in _warnings(result, InexactResume)]
    is_inexact = any(warning["lost"] or warning["repeated"] for warning in inexact)
    return "some samples are lost or repeated, within allow" if is_inexact else "a restart loses and repeats no sample"


def _rng_cost(restarts: list[Any], state_results: Mapping[str, Any], cell: CellDict) -> str:
    """Says whether the random numbers differ after a restart, given the results of the checks that judge restarts."""
    if harmless := [result for result in (*restarts, *state_results.values()) if result["harmless"]]:
        return _describe_harmless(harmless)
    if not restarts or any(result["status"] != "passed" for result in restarts):
        return "not compared, for want of a restart with the right data"
    if warnings := _warnings(cell, RngNotRestored):
        return str(warnings[0]["finding"])
    is_inexact = _warnings(cell, InexactResume)
    return "they differ after a restart, within allow" if is_inexact else "the same after a restart as without one"


def _describe_harmless(results: list[Any]) -> str:
    """Says what differs in failures that only come from the RNG, and which `allow` option accepts them."""
    allow_keys = sorted({key for result in results for key in result["accepted_by"]})
    allow = f"allow={dict.fromkeys(allow_keys, True)}".replace("'", '"')
    descriptions = {"order": "another order", "values": "other random draws"}
    differences = listed(descriptions[key] for key in allow_keys)
    repeats_an_epoch = any(result["symptom"] == "wrong-epoch" for result in results)
    again = ", and an earlier epoch's order comes again" if repeats_an_epoch else ""
    return f"{differences} after a restart{again}; harmless: accept it with {allow}"


def _opt_in_cost(check: str, loss: type[CheckWarning], results: Mapping[str, Any], cell: CellDict) -> str:
    """Describes the outcome of `state` or `progress`.

    If the user did not ask for the check, a loss can still show up as a warning of the class `loss`.
    """
    if outcome := _worst_outcome({name: result for name, result in results.items() if not result["harmless"]}, "LOST"):
        return outcome
    if warnings := _warnings(cell, loss):
        return f"LOST, as a note: {warnings[0]['finding']}"
    if check in results and results[check]["harmless"]:
        return "all but the RNG is restored"
    if check in results:
        return str(results[check]["message"]) or "all that was compared is restored"
    if check in cell["results"]:
        return f"not checked: {cell['results'][check]['message']}"
    return f'not checked: add checks=["default", "{check}"]'


def _worst_outcome(results: Mapping[str, Any], word: str) -> str | None:
    """Describes the first failed result, or else the first known failure, or else the first inconclusive result.

    `word` labels a failure. It returns None if there is no such result.
    """
    for status, label in (("failed", word), ("known", f"{word}, as known"), ("inconclusive", "could not tell")):
        for name, result in results.items():
            if result["status"] == status:
                if result["symptom"] in ("crash", "hang") and not result["cut"]:
                    label = "could not tell"  # The failure is not tied to a checkpoint.
                return f"{label}: {result['message'].splitlines()[0]} ({name})"
    return None


def _warnings(cell_or_result: Mapping[str, Any], kind: type[CheckWarning]) -> list[dict[str, Any]]:
    return [warning for warning in cell_or_result["warnings"] if warning["kind"] == kind.kind()]
