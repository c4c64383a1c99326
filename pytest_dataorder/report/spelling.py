"""Rewrites the option names in messages for users of the `dataorder` command.

Messages name options as a test sets them, such as `max_cuts=5`. For the command, that has to read `--max-cuts=5`.
"""

import re

from ..checks import CHECKS
from ..records.options import Options
from ..records.parsers import parsers_of

_DECLARED_OPTIONS = [name for owner in (Options, *CHECKS.values()) for name in parsers_of(owner)]
_OPTIONS = "|".join(["resume", "restart", "cwd", *_DECLARED_OPTIONS])
_VALUE = r"""\[[^\]]*\]|\{[^}]*\}|"[^"]*"|'[^']*'|True|False|\d+|lambda batch: \.\.\."""
_PLACEHOLDERS = {"job.seed": "{seed}", "job.dir": "{dir}", "job.workers": "{workers}"}
# Our options are whole words of a sentence. A part of a longer word, as in `runs/seed=3` or `f(seed=3)`, is the user's.
_WORD_START = r"(?:(?<!\S)|(?<=\()(?<!\S\())"
_WORD_END = r"(?=[,;:.)]*(?!\S))"
# Checkpoints are often called `steps=100` or the like. Only two of our messages give these options a number.
_FILE_NAME = r"(?<!steps= or )(?:seed|steps|epochs|samples)=\d+\b(?! is past the limit)"
_STRING = r"""'[^'\n]*'(?!\w)|"[^"\n]*"(?!\w)"""
_KINDS_OF_WORD = [
    rf"(?P<users_text>{_FILE_NAME}|{_STRING})",
    rf"(?P<option>{_OPTIONS})=(?P<value>{_VALUE}|){_WORD_END}",
    rf"(?P<placeholder>{'|'.join(map(re.escape, _PLACEHOLDERS))}){_WORD_END}",
    r"(?P<pytest_prefix>--dataorder-)",
]
_WORD = re.compile(f"{_WORD_START}(?:{'|'.join(_KINDS_OF_WORD)})")
# This matches text that must stay as it is: the user's errors, tracebacks and output, and `code`.
_QUOTED = re.compile(r"(\b(?:raised|saying) .*|^ {4}.*|^ *[\w.]*(?:Error|Exception)\b.*|`[^`\n]*`)", re.M)


def unchanged(text: str) -> str:
    """Leaves a message unchanged, which is the right spelling under pytest."""
    return text


def as_flags(text: str) -> str:
    """Rewrites the options in a message as flags, and `job.seed` and the like as placeholders such as `{seed}`."""
    parts = _QUOTED.split(text)
    for index in range(0, len(parts), 2):  # The odd parts are the quoted ones.
        parts[index] = _WORD.sub(_respell, parts[index])
    return "".join(parts)


def _respell(word: re.Match[str]) -> str:
    """Returns the command's spelling of one match of `_WORD`."""
    if word["option"]:
        return _flag(word["option"], word["value"])
    if word["placeholder"]:
        return _PLACEHOLDERS[word["placeholder"]]
    if word["pytest_prefix"]:
        return "--"
    return word["users_text"]


def _flag(option: str, value: str) -> str:
    """Returns the flag for `option=value`. The value may be empty."""
    name = option.replace("_", "-")
    if name == "gpu":
        return {"False": "--no-gpu", '"real"': "--real-gpu"}.get(value, "--gpu")
    if value.startswith("lambda"):
        return f"--{name}=module:function"
    quoted_strings = re.findall(r"""["']([^"']*)["']""", value)
    value = ",".join(quoted_strings) or value.lower()
    return f"--{name}={value}" if value else f"--{name}"
