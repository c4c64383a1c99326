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
# This matches `option=value`, or a bare `option=`.
_SETTING = re.compile(rf"(?<![\w.-])({_OPTIONS})=({_VALUE}|(?![^\s,;:.)]))")
_PLAIN_REPLACEMENTS = {"--dataorder-": "--", "job.seed": "{seed}", "job.dir": "{dir}", "job.workers": "{workers}"}
# This matches text that must stay as it is: the user's errors, tracebacks and output, rerun commands, and `code`.
_QUOTED = re.compile(r"(\b(?:raised|saying) .*|^ {4}.*|^ *(?:rerun  |[\w.]*(?:Error|Exception)\b).*|`[^`\n]*`)", re.M)


def unchanged(text: str) -> str:
    """Leaves a message unchanged, which is the right spelling under pytest."""
    return text


def as_flags(text: str) -> str:
    """Rewrites the options in a message as flags, and `job.seed` and the like as placeholders such as `{seed}`."""
    parts = _QUOTED.split(text)
    for index in range(0, len(parts), 2):  # The odd parts are the quoted ones.
        parts[index] = _SETTING.sub(_flag, parts[index])
        for in_tests, in_commands in _PLAIN_REPLACEMENTS.items():
            parts[index] = parts[index].replace(in_tests, in_commands)
    return "".join(parts)


def _flag(setting: re.Match[str]) -> str:
    """Turns one match of `_SETTING` into a flag."""
    name = setting[1].replace("_", "-")
    value = setting[2]
    if name == "gpu":
        return "--no-gpu" if value == "False" else "--gpu"
    if value.startswith("lambda"):
        return f"--{name}=module:function"
    quoted_strings = re.findall(r"""["']([^"']*)["']""", value)
    value = ",".join(quoted_strings) or value.lower()
    return f"--{name}={value}" if value else f"--{name}"
