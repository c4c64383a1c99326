"""Messages name options as a test sets them. Under the `dataorder` command they are flags."""

import re

from ..checks import CHECKS
from ..records.options import Options
from ..records.parsers import parsers_of

_OPTIONS = "|".join(
    ["resume", "restart", "cwd", *(n for kind in (Options, *CHECKS.values()) for n in parsers_of(kind))]
)
_VALUE = r"""\[[^\]]*\]|\{[^}]*\}|"[^"]*"|'[^']*'|True|False|\d+|lambda batch: \.\.\."""
_SETTING = re.compile(rf"(?<![\w.-])({_OPTIONS})=({_VALUE}|(?![^\s,;:.)]))")
_OTHERS = {"--dataorder-": "--", "job.seed": "{seed}", "job.dir": "{dir}", "job.workers": "{workers}"}
# What the user's code said: the text of an error, and the lines of a traceback or of its output.
_QUOTED = re.compile(r"(\b(?:raised|saying) .*|^ {4}.*|^ *(?:rerun  |[\w.]*(?:Error|Exception)\b).*|`[^`\n]*`)", re.M)


def as_it_is(text: str) -> str:
    return text


def as_flags(text: str) -> str:
    parts = _QUOTED.split(text)
    for at in range(0, len(parts), 2):
        parts[at] = _SETTING.sub(_flag, parts[at])
        for ours, theirs in _OTHERS.items():
            parts[at] = parts[at].replace(ours, theirs)
    return "".join(parts)


def _flag(setting: re.Match[str]) -> str:
    name, value = setting[1].replace("_", "-"), setting[2]
    if name == "gpu":
        return "--no-gpu" if value == "False" else "--gpu"
    if value.startswith("lambda"):
        return f"--{name}=module:function"
    value = ",".join(re.findall(r"""["']([^"']*)["']""", value)) or value.lower()
    return f"--{name}={value}" if value else f"--{name}"
