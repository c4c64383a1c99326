"""Tells the user what to change when a script crashes, trains nothing, saves nothing or does not resume.

These are the usual problems on a first try with a new script. The code in `runs/` detects them, and takes the
results and their advice from here.
"""

from __future__ import annotations

from ...records.files import Files, is_in_the_output, real_path, shown_path
from ...records.history import Cut, History, RunError, Stream
from ...records.launch_command import ELSEWHERE, about_elsewhere
from ...records.results import Result, failed, inconclusive
from ...records.words import count, listed

_REJECTED = "the script rejected its arguments, so change the command"
_NO_LAUNCHER = "the script reads variables that torchrun sets, so put torchrun in front of it"
_CHANGE_THE_PATTERN = "change the pattern so that it matches the names of the checkpoints"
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
        return result.with_fix("if the script is only slow, shrink its data and its model")
    text = "\n".join([fault.headline, *fault.lines])
    return result.with_fix(*dict.fromkeys(advice for sign, advice in _ADVICE.items() if sign in text))


def rejected_its_arguments(fault: RunError) -> bool:
    text = "\n".join([fault.headline, *fault.lines])
    return any(sign in text for sign, advice in _ADVICE.items() if advice == _REJECTED)


def nothing_trained(history: History) -> Result | None:
    """Returns an inconclusive result if rank 0 recorded no batch, and otherwise None."""
    if len(history.streams[0]):
        return None
    return inconclusive(
        "the script ended, and nothing trained: no backward pass reached the output of a torch.nn.Module",
        *(f"  {line}" for line in history.last_words),
        fix="pass the arguments that make it train. A process that it starts is seen only on Python 3.10 or later",
    ).with_fix(*_about_what_it_loaded(history.streams[0]))


def no_checkpoint(stream: Stream) -> Result:
    """Explains why nothing that the script wrote looks like a checkpoint with a batch after it."""
    if Files(stream.facts.script.writes).saves():
        return inconclusive(
            f"no checkpoint was written before the last of the script's {count(len(stream), 'batch')}",
            fix="have it save more often, or let it train longer",
        )
    result = inconclusive(f"no checkpoint was written in {count(len(stream), 'batch')}")
    return result.with_fix("have the script save more often", *_about_what_it_loaded(stream))


def _about_what_it_loaded(stream: Stream) -> list[str]:
    loaded = stream.facts.script.loaded_from_the_user
    if not loaded:
        return []
    return [
        f"it loaded {loaded[-1]}. If it resumed from that, pass {{dir}} as its output folder so that it starts afresh"
    ]


def no_match(stream: Stream, placeholder: str) -> Result:
    """Reports that a placeholder such as `{latest:checkpoint-*}` matches nothing, and lists what the job saved."""
    files = Files(stream.facts.script.writes)
    last = files.at(len(stream))
    if files.saves_elsewhere:
        saved = (real_path(write.path) for write in files.likely_checkpoints(last.values()))
        return inconclusive(f"{placeholder} never matches: the job saves {listed(saved, 2)}", fix=_CHANGE_THE_PATTERN)
    entries = dict.fromkeys(path.split("/")[1] for path in filter(is_in_the_output, last))
    return inconclusive(f"{placeholder} never matches: {{dir}} holds {listed(entries, 4)}", fix=_CHANGE_THE_PATTERN)


def not_resumed(when: str, cut: Cut, newest: list[str], read: list[str]) -> Result:
    """Returns the failure for a restart that has the weights of a fresh start.

    `newest` are the files that the script had saved last, and `read` those that the restart read.
    """
    saved = listed(map(shown_path, newest), 3)
    loaded = listed(map(shown_path, read), 3)
    advice = (
        "put the arguments that make the script resume into resume=, such as '--resume {latest:checkpoint-*}'. "
        "If a restart needs a whole other command, give that in restart="
    )
    return failed(
        "not-resumed",
        f"{when}, the script has the weights of a fresh start",
        f"the newest files that it had saved are {saved}",
        *([f"it read {loaded}, but not into the model"] if read else []),
        fix="" if read else advice,
        rank=0,
        epoch=cut.epoch,
        step=cut.step,
    )
