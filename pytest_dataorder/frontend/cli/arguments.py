"""Parses the arguments of `dataorder` into an `Invocation` for `main.py`.

Our own flags come first. Everything after them is the command that launches the job.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ... import __version__
from ...checks import CHECKS
from ...disk.files import refuse_unwritable
from ...engine.parsing import parse_options
from ...errors import UsageError
from ...rank import programs
from ...rank.script import Script
from ...records.options import REAL, Options
from ...records.parsers import flags_of
from ...records.settings import Settings
from ...subject.named import NamedFunction

_DESCRIPTION = """\
examples:
  dataorder python train.py --config tiny.yaml
  dataorder --resume='--resume {latest:*.pt}' torchrun --nproc-per-node=2 train.py --out {dir}
  dataorder --checks=all --restart='bash job.sh {dir} --from {number:step-*}' bash job.sh {dir}

Checks that a training job sees the same data after a restart from each of its checkpoints.
The command runs many times, so give it a tiny model and have it save often.
What it writes is redirected, so your files stay as they are.

placeholders in the command, all optional:
  {dir}           an empty output folder
  {latest:GLOB}   on a restart, the newest match among what the job saved
  {number:GLOB}   on a restart, the highest number in the names that match
  {seed}, {ranks}, {workers}, {epochs}, {steps}
                  the values of those flags"""
_EXIT_STATUS = "It exits with 0 if all checks hold, 1 if one fails or cannot tell, and 2 for misuse."
# The sections of the help, with their flags in order. A flag that is not listed goes into the last one.
_SECTIONS = {
    "how the job restarts": "resume restart cwd",
    "what to check": "checks skip max_cuts max_states signal resume_ranks resume_workers resume_order update_lock",
    "the size of the job": "ranks workers steps epochs seed gpu real_gpu",
    "accepting a difference": "allow known ignore",
    "describing the data": "ids samples shuffled replicas reseed noise",
    "output": "report verbose keep diagnose version help",
    "how runs are started": "timeout epoch_timeout serial launch",
}


class Invocation(NamedTuple):
    """Everything that one `dataorder` command asks for, parsed and validated."""

    script: Script
    options: Options
    settings: Settings
    reports: list[Path]
    verbose: bool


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
_OPTIONS = {name: cli for holder in (Options, *CHECKS.values()) for name, cli in flags_of(holder).items()}
_SHORT_NAMES = {"verbose": ["-v"], "help": ["-h"]}
_ALIASES = {"ranks": ("--nproc-per-node", "--nproc_per_node")}


def parse(words: Sequence[str]) -> Invocation:
    """Parses and validates the arguments. Bad ones raise `UsageError`, or make argparse exit with status 2."""
    parser, flags_with_values = _parser()
    flags, command = _split_off_command(words, flags_with_values)
    given = vars(parser.parse_args(flags))
    if not command:
        parser.error("give a command, or a script, after the flags")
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
    return Invocation(script, options, settings, reports, "verbose" in given)


def _option_keywords(given: dict[str, Any], script: Script) -> dict[str, Any]:
    """Turns the parsed flags into the keywords that a test would pass to `resume_matrix`."""
    keywords: dict[str, Any] = {"ranks": script.ranks or 1}
    keywords |= {name: given[name] for name in _OPTIONS if name in given}
    keywords |= {name: dict(given[name]) for name in ("allow", "known") if name in given}
    return keywords


class _Flag(NamedTuple):
    """One flag of the command, with the keywords for `add_argument`."""

    keywords: dict[str, Any]
    hidden_names: Sequence[str] = ()  # other spellings, which the help leaves out


def _parser() -> tuple[argparse.ArgumentParser, set[str]]:
    """Returns the parser for our own flags, and the set of those flags that take a value."""
    parser = argparse.ArgumentParser(
        "dataorder",
        usage="%(prog)s [flags] COMMAND",
        description=_DESCRIPTION,
        epilog=_EXIT_STATUS,
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=28),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
        add_help=False,
    )
    sections = {title: parser.add_argument_group(title) for title in _SECTIONS}
    flags = _flags()
    titles = {name: title for title, names in _SECTIONS.items() for name in names.split()}
    titles |= {name: list(_SECTIONS)[-1] for name in flags if name not in titles}
    with_values = set()
    for name, title in titles.items():
        keywords, hidden_names = flags[name]
        names = [*_SHORT_NAMES.get(name, ()), _flag(name)]
        action = sections[title].add_argument(*names, **keywords)
        if hidden_names:
            hidden: dict[str, Any] = {**keywords, "dest": action.dest, "help": argparse.SUPPRESS}
            parser.add_argument(*hidden_names, **hidden)
        if action.nargs != 0:
            with_values |= {*names, *hidden_names}
    return parser, with_values


def _flags() -> dict[str, _Flag]:
    """Returns all flags by name: the command's own, and those of the options and the settings."""
    own: dict[str, dict[str, Any]] = {
        "resume": {"metavar": "WORDS", "help": "added to the command on a restart, unless it finds its own checkpoint"},
        "restart": {"metavar": "COMMAND", "help": "the whole command for a restart, where adding words will not do"},
        "cwd": {"metavar": "PATH", "help": "the folder in which the command runs"},
        "real_gpu": {"dest": "gpu", "action": "store_const", "const": REAL, "help": "run on this machine's GPUs"},
        "report": {"metavar": "PATH", "type": Path, "action": "append", "help": "write a .json, .html or .md report"},
        "verbose": {"action": "store_true", "help": "log each run, and print what the ranks printed"},
        "version": {"action": "version", "version": f"pytest-dataorder {__version__}", "help": "print the version"},
        "help": {"action": "help", "help": "print this text"},
    }
    flags = {name: _Flag(keywords) for name, keywords in own.items()}
    for name, cli in _OPTIONS.items():
        keywords: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if cli.metavar:
            converter = _with_argparse_errors(_CONVERTERS.get(cli.metavar, cli.value_type), cli.metavar)
            action = "extend" if cli.metavar in _LISTS else "store"
            keywords = {"metavar": cli.metavar, "type": converter, "action": action}
        flags[name] = _Flag(keywords | {"help": cli.help}, _ALIASES.get(name, ()))
    for name, cli in flags_of(Settings).items():
        keywords = {"metavar": cli.metavar, "type": cli.value_type} if cli.metavar else {"action": "store_true"}
        # Messages name the settings by their pytest flags, so those spellings are accepted too.
        flags[name] = _Flag(keywords | {"help": cli.help}, [_flag(f"dataorder_{name}")])
    return flags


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
