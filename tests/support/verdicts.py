from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"


def not_passed(results):
    """One rank has nothing to share out, and `twice` gives way to a failing sweep. Any other skip counts."""
    found = {name: result.symptom or result.status for name, result in results.items() if result.status != "passed"}
    if results.get("partition") and "has nothing to split" in results["partition"].headline:
        del found["partition"]
    if "sweep" in found and results.get("twice") and results["twice"].status == "skipped":
        del found["twice"]
    return found


def notes(results):
    """Most test programs resume with `islice`, so the warning about that is left out."""
    warnings = {warning for result in results.values() for warning in result.warnings}
    return {warning.text for warning in warnings if warning.kind() != "resume-rereads"}
