"""Parses the arguments of `dataorder` into an `Invocation` for `main.py`.

Our own flags come first. Everything after them is the command that launches the job.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...checks import CHECKS
from ...disk.files import refuse_unwritable
from ...engine.parsing import parse_options
from ...errors import UsageError
from ...rank import programs
from ...rank.script import Script
from ...records.options import REAL, Options
from ...records.parsers import flags_of, pinned_in
from ...records.settings import Settings
from ...subject.named import NamedFunction

_DESCRIPTION = """\
Checks that a training job sees the same data after a restart from each of its checkpoints. Put it in front of your
launch line. That runs many times, so give it a tiny model. What it writes is redirected, so your files
stay as they are. In the line, {dir} may stand for a fresh output folder;
there are also {seed}, {workers}, {ranks}, {epochs} and {steps}. For a restart, {latest:GLOB} is the newest match among
what the job saved, and {number:GLOB} the highest number in the names that match."""
_EXAMPLE = """\
examples:
  dataorder --steps=30 --resume='--resume {latest:*.pt}' torchrun --nproc-per-node=2 train.py --out {dir}
  dataorder --restart='bash job.sh {dir} --from {number:step-*}' bash job.sh {dir}

It exits with 0 if all checks hold, 1 if one fails or cannot tell, and 2 for misuse."""


class Invocation(NamedTuple):
    """Everything that one `dataorder` command asks for, parsed and validated."""

    script: Script
    options: Options
    settings: Settings
    reports: list[Path]
    verbose: bool
    flags: list[str]  # Our own flags, from which the rerun command is built.


def _numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split() or [""]


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(text)
    return text.lower() == "true"


def _count_or_boolean(text: str) -> int:
    return int(text) if text.isdigit() else _boolean(text)


def _allowances(text: str) -> list[tuple[str, Any]]:
    """Parses a value of `--allow`: "values,lost=2" gives [("values", True), ("lost", 2)]."""
    allowances: list[tuple[str, Any]] = []
    for word in _names(text):
        name, _, value = word.partition("=")
        allowances.append((name, _count_or_boolean(value or "true")))
    return allowances


def _known_failures(text: str) -> list[tuple[str, str]]:
    """Parses a value of `--known` into a list of one (key, reason) pair, so that the flag can be repeated."""
    key, _, reason = text.partition("=")
    return [(key, reason or "named in --known")]


# How to read the values that are more than a number or a string, by their metavar. An option that takes a list may be
# given several times.
_LISTS: dict[str, Callable[[str], Any]] = {
    "N,...": _numbers,
    "NAME,...": _names,
    "FIELD,...": _names,
    "CHECK[:SYMPTOM]=REASON": _known_failures,
    "values,order,lost=N,repeated=N": _allowances,
}
_CONVERTERS = _LISTS | {"true|false": _boolean, "false|N": _count_or_boolean, "MODULE:FUNCTION": NamedFunction.parse}
_DECLARED = {name: cli for holder in (Options, *CHECKS.values()) for name, cli in flags_of(holder).items()}
# The help begins with the options that say what to check, which are the ones that a search does not pin.
_OPTIONS = {name: cli for name, cli in flags_of(Options).items() if name not in pinned_in(Options)}
_OPTIONS |= _DECLARED
_ALIASES = {"ranks": ("--nproc-per-node", "--nproc_per_node")}


def parse(words: Sequence[str]) -> Invocation:
    """Parses and validates the arguments. Bad ones raise `UsageError`, or make argparse exit with status 2."""
    parser, flags_with_values = _parser()
    flags, command = _split_off_command(words, flags_with_values)
    given = vars(parser.parse_args(flags))
    if not command:
        parser.error("give a launch line, or a script, after the flags")
    script = Script(command, resume=given.get("resume", ()), restart=given.get("restart", ()), cwd=given.get("cwd"))
    if "{" not in "".join(script.first_command.program[:1]):
        # Fail early if the program is missing. A name with a placeholder cannot be looked up yet.
        programs.find(script.first_command, [Path.cwd(), Path(script.cwd or ".")])
    keywords = _option_keywords(given, script)
    settings = Settings(**{name: given[name] for name in flags_of(Settings) if name in given}).validated()
    options = parse_options(keywords)
    reports = [path.absolute() for path in given.get("report", ())]
    for path in reports:
        refuse_unwritable(path)
    if settings.update_lock and "lock" not in options.wanted:
        raise UsageError("--update-lock needs the lock check: add --checks=default,lock")
    return Invocation(script, options, settings, reports, "verbose" in given, flags)


def _option_keywords(given: dict[str, Any], script: Script) -> dict[str, Any]:
    """Turns the parsed flags into the keywords that a test would pass to `resume_matrix`."""
    keywords: dict[str, Any] = {"ranks": script.ranks or 1}
    keywords |= {name: given[name] for name in _OPTIONS if name in given}
    keywords |= {name: dict(given[name]) for name in ("allow", "known") if name in given}
    return keywords


def _parser() -> tuple[argparse.ArgumentParser, set[str]]:
    """Returns the parser for our own flags, and the set of those flags that take a value."""
    parser = argparse.ArgumentParser(
        "dataorder",
        usage="%(prog)s [flags] LAUNCH LINE",
        description=_DESCRIPTION,
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    actions = [
        add("--resume", metavar="WORDS", help="added to the line on a restart"),
        add("--restart", metavar="LINE", help="the whole line for a restart, where adding words will not do"),
        add("--cwd", metavar="PATH", help="where the script runs; {dir} if it saves into its working folder"),
        add("--report", metavar="PATH", type=Path, action="append", help="write a .json, .html or .md report"),
    ]
    for name, cli in _OPTIONS.items():
        names = [_flag(name), *_ALIASES.get(name, ())]
        if cli.metavar is None:
            add(*names, action=argparse.BooleanOptionalAction, help=cli.help)
            continue
        action = "extend" if cli.metavar in _LISTS else "store"
        converter = _with_argparse_errors(_CONVERTERS.get(cli.metavar, cli.value_type), cli.metavar)
        actions.append(add(*names, metavar=cli.metavar, type=converter, action=action, help=cli.help))
    add("--real-gpu", dest="gpu", action="store_const", const=REAL, help="run on this machine's GPUs")
    # Messages name the settings by their pytest flags, so the `--dataorder-*` spellings are accepted too.
    for name, cli in flags_of(Settings).items():
        names = [_flag(name), _flag(f"dataorder_{name}")]
        if cli.metavar is None:
            add(*names, action="store_true", help=cli.help)
        else:
            actions.append(add(*names, metavar=cli.metavar, type=cli.value_type, help=cli.help))
    add("-v", "--verbose", action="store_true", help="log each run, and print what the ranks printed")
    return parser, {flag for action in actions for flag in action.option_strings}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _with_argparse_errors(convert: Callable[[str], Any], metavar: str) -> Callable[[str], Any]:
    """Wraps a converter so that argparse prints our message for a bad value, and not its generic one."""

    def converted(text: str) -> Any:
        try:
            return convert(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        except ValueError:
            raise argparse.ArgumentTypeError(f"takes {metavar}, not {text!r}") from None

    return converted


def _split_off_command(words: Sequence[str], flags_with_values: set[str]) -> tuple[list[str], list[str]]:
    """Splits the arguments into our own flags and the job's command, and joins each flag to its value with `=`.

    argparse would take the script's flags for ours, and would refuse a value such as that in `--resume --resume`.
    """
    flags = []
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-m":  # `-m module` starts the job's command.
        word = rest.pop(0)
        if word == "--":
            break
        if word in flags_with_values and rest:
            word = f"{word}={rest.pop(0)}"
        flags.append(word)
    return flags, rest
