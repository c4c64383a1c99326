"""Says what the sandbox refused a job, and what to do about it."""

from ..model.history import Fault, Refusal
from ..model.sandbox import Confinement
from ..model.words import clipped

_WHY = {
    "overlay": "the sandbox cannot redirect what native code or other programs do to that path",
    "landlock": (
        "this machine allows no overlay mount in a user namespace, "
        "so the sandbox can only refuse what native code and other programs write"
    ),
    "none": "this machine allows no overlay mount in a user namespace, so only what Python code writes is redirected",
}
_ADVICE = "have the job write it under {dir}; if it is a data set, build it first by running the job without dataorder"


def as_the_cause(refusal: Refusal, fault: Fault, confinement: Confinement) -> Fault:
    """Replaces the crash of a job that failed on this refusal."""
    if refusal.is_hidden:
        headline = f"the job failed because the sandbox hides {refusal.path} from native code and other programs"
    else:
        headline = f"the job failed because the sandbox refused a write to {refusal.path}"
    error = f"  {clipped(refusal.line, 200)}"
    return Fault("sandbox", fault.rank, headline, ("the error was:", error, _WHY[confinement], _ADVICE))
