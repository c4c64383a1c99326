"""Tells the user what to change when a script crashes, trains nothing, saves nothing or does not resume.

These are the usual problems on a first try with a new script. The code in `runs/` detects them, and takes the
results and their advice from here.
"""

from __future__ import annotations

from ...records.files import Files, likely_checkpoints
from ...records.history import Cut, History, RunError, Stream
from ...records.launch_command import ELSEWHERE, about_elsewhere
from ...records.results import Result, failed, inconclusive
from ...records.sandbox import LAYERS
from ...records.words import count, listed

_REJECTED = "the script rejected its arguments: change the command"
_NO_LAUNCHER = (
    "one rank is a plain process without torchrun's variables: put torchrun in front of a script that needs them"
)
# The advice to give if a text occurs in the script's error.
_ADVICE = {
    "the following arguments are required": _REJECTED,
    "unrecognized arguments": _REJECTED,
    "RANK'": _NO_LAUNCHER,
    "WORLD_SIZE'": _NO_LAUNCHER,
    **{f"{program}: command not found": about_elsewhere(program) for program in ELSEWHERE},
    "CalledProcessError": "in the sandbox, a program that the script starts has no network, unless data code starts it",
}


def advised(result: Result, fault: RunError) -> Result:
    """Adds advice to the result of a run that did not finish, if it hung or its error is a known one."""
    if fault.kind == "hang":
        return result.with_details("if the script is only slow, shrink its data and its model")
    text = "\n".join([fault.headline, *fault.lines])
    return result.with_details(*dict.fromkeys(advice for sign, advice in _ADVICE.items() if sign in text))


def rejected_its_arguments(fault: RunError) -> bool:
    text = "\n".join([fault.headline, *fault.lines])
    return any(sign in text for sign, advice in _ADVICE.items() if advice == _REJECTED)


def nothing_trained(history: History) -> Result | None:
    """Returns an inconclusive result if rank 0 recorded no batch, and otherwise None."""
    if len(history.streams[0]):
        return None
    return inconclusive(
        "the script ended, and nothing trained: no backward pass reached the output of a torch.nn.Module",
        "pass the arguments that make it train; a process that it starts is seen only if it runs Python 3.10 or later",
        *history.last_words,
    )


def no_checkpoint(stream: Stream) -> Result:
    """Explains why nothing under {dir} looks like a checkpoint with a batch after it."""
    files = Files(stream.facts.script.writes)
    last = files.at(len(stream)).values()
    if likely_checkpoints(last, "output"):
        return inconclusive(
            f"no checkpoint was written before the last of the script's {count(len(stream), 'batch')}: "
            "shorten its save interval, or let it train longer"
        )
    elsewhere = [f"/{path}" for layer in LAYERS for path in likely_checkpoints(last, layer)]
    if elsewhere:
        return inconclusive(
            f"the script saved outside {{dir}}, to {listed(elsewhere, 2)}: "
            "pass {dir} as its checkpoint folder, or as cwd if that is a relative path",
            "those writes were redirected, so your own files are as they were",
        )
    return inconclusive(
        f"no checkpoint was written under {{dir}} in {count(len(stream), 'batch')}: shorten the script's save interval",
        "if it saves outside {dir}, pass {dir} as its checkpoint folder",
    )


def no_match(stream: Stream, placeholder: str) -> Result:
    """Reports that a placeholder such as `{latest:checkpoint-*}` matches nothing, and lists what {dir} holds."""
    paths = Files(stream.facts.script.writes).at(len(stream))
    entries = dict.fromkeys(path.split("/")[1] for path in paths if path.startswith("output/"))
    return inconclusive(f"{placeholder} never matches: {{dir}} holds {listed(entries, 4)}; change the pattern")


def not_resumed(when: str, cut: Cut, newest: list[str], read: list[str]) -> Result:
    """Returns the failure for a restart that has the weights of a fresh start.

    `newest` are the files that the script had saved last, and `read` those that the restart read.
    """
    saved = listed((path.partition("/")[2] for path in newest), 3)
    loaded = listed((path.partition("/")[2] for path in read), 3)
    advice = "pass what makes the script resume in resume=, such as '--resume {latest:checkpoint-*}'"
    return failed(
        "not-resumed",
        f"{when}, the script did not load its checkpoint: it has the weights of a fresh start",
        f"the newest files that it had saved: {saved}",
        f"it read {loaded}, but not into the model" if read else advice,
        rank=0,
        epoch=cut.epoch,
        step=cut.step,
    )
