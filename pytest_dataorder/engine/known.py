"""Holds a result against the failures that `known=` expects."""

from collections.abc import Mapping
from dataclasses import replace

from ..model.results import Result, failed


def against_known(name: str, result: Result, known: Mapping[str, str]) -> Result:
    entries = {key.partition(":")[2]: reason for key, reason in known.items() if key.partition(":")[0] == name}
    if not entries or result.status in ("skipped", "inconclusive"):
        return result
    if result.status == "passed":
        reason = next(iter(entries.values()))
        return failed(
            None, f"this check passes, but known= expects it to fail ({reason}): remove the entry", cut=result.cut
        )
    covering = entries.get(result.symptom or "", None if result.symptom in ("crash", "hang") else entries.get(""))
    if covering is None:
        return result.with_details(f"known= does not cover this symptom; the key for it is '{name}:{result.symptom}'")
    return replace(result, status="known").with_details(f"known: {covering}")
