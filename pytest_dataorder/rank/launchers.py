"""Asks torchrun and accelerate what they would start for a command, without letting them start it.

A launcher's flags, its variables and its config files together decide the ranks, the strategy and the precision. So we
call the launcher's own parser and environment builder, and keep no table of its flags. Each launcher is imported only
when a command names it.
"""

from __future__ import annotations

import io
import logging
import os
import re
import signal
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any
from unittest import mock

from ..errors import UsageError
from ..patching.patches import patch
from ..records import launch_command
from ..records.launch_command import ACCELERATE, MULTI_GPU_VARIABLE, LaunchCommand, Layout
from ..records.words import summary_of

_ASSUMED_GPUS = 2  # on a machine without any, for a command that starts a rank for each
_NUMBER = re.compile(r"\{(ranks|seed|workers|epochs|steps)\}")
# The first follows from whether a run has a simulated GPU. The others would tie ranks to cores that all runs share.
_OURS_TO_SET = "ACCELERATE_USE_CPU", "ACCELERATE_CPU_AFFINITY", "KMP_AFFINITY"
_TORCHRUN_FORWARDS = "SIGTERM,SIGINT,SIGHUP,SIGQUIT"  # releases without --signals-to-handle forward these too


def resolve(words: Sequence[str], folder: str = ".") -> LaunchCommand:
    """Parses a command, and has its launcher fill in the rest. `folder` is where the command will run.

    Raises `UsageError` if the launcher would reject the command.
    """
    command = launch_command.read(words)
    if command.launcher is None or find_spec(command.launcher.partition(".")[0]) is None:
        return command
    launcher = import_module(command.launcher)
    ask = _ask_accelerate if command.launcher == ACCELERATE else _ask_torchrun
    printed = io.StringIO()
    try:
        with _as_for_the_command(command.variables, folder), redirect_stdout(printed), redirect_stderr(printed):
            resolved = ask(launcher, command)
    except SystemExit:  # argparse has printed its usage, and then the error
        reason = printed.getvalue().rpartition("error: ")[2].strip().partition("\n")[0]
        raise UsageError(f"{command.launcher_name} rejects this command: {reason}") from None
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{command.launcher_name} rejects this command: {summary_of(error)}") from None
    flags = command.launcher_words[: len(command.launcher_words) - len(resolved.program) + bool(resolved.module)]
    if resolved.program and "{ranks}" in " ".join([*flags, *command.variables.values()]):
        return resolved._replace(ranks=None)
    return resolved


@contextmanager
def _as_for_the_command(variables: Mapping[str, str], folder: str) -> Iterator[None]:
    """Gives this process the command's variables and folder for a moment, and keeps the launcher's advice quiet."""
    filled = {name: _with_numbers(value) for name, value in variables.items()}
    with ExitStack() as undo, warnings.catch_warnings(), mock.patch.dict(os.environ, filled):
        warnings.simplefilter("ignore")
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        if os.path.isdir(folder):
            undo.callback(os.chdir, os.getcwd())
            os.chdir(folder)
        yield


def _with_numbers(word: str) -> str:
    """Fills in the placeholders that stand for numbers, with one that every flag accepts."""
    return _NUMBER.sub("2", word)


def _program(command: LaunchCommand, args: Namespace) -> tuple[str, ...]:
    """Returns the script or the module with its arguments, as the command spells them."""
    words = command.launcher_words
    first_argument = len(words) - len(args.training_script_args)
    script = next(word for word in reversed(words[:first_argument]) if word != "--")  # argparse drops that word
    program = script, *words[first_argument:]
    return ("-m", *program) if args.module else program


def _gpus() -> int:
    import torch

    return torch.cuda.device_count()


def _ask_torchrun(launcher: Any, command: LaunchCommand) -> LaunchCommand:
    torchrun = import_module(launch_command.TORCHRUN)
    args = launcher.parse_args([*map(_with_numbers, command.launcher_words)])
    # Otherwise the ranks get more than variables from the launcher, or are not this Python.
    is_plain = torchrun.get_use_env(args) and not args.no_python and "PYTHON_EXEC" not in os.environ
    if not is_plain or getattr(args, "virtual_local_rank", False):
        return command
    if args.nproc_per_node in ("gpu", "auto"):
        per_machine = _gpus() or _ASSUMED_GPUS
    else:
        per_machine = torchrun.determine_local_world_size(args.nproc_per_node)
    layout = Layout(torchrun.parse_min_max_nnodes(args.nnodes)[1], per_machine)
    return _with_layout(command, layout)._replace(
        program=_program(command, args),
        most_restarts=args.max_restarts,
        under_torchrun=True,
        forwards=_signals(getattr(args, "signals_to_handle", _TORCHRUN_FORWARDS)),
    )


def _with_layout(command: LaunchCommand, layout: Layout) -> LaunchCommand:
    if min(layout) < 1:
        raise UsageError(f"the command has {command.launcher_name} start no process")
    return command._replace(layout=layout, ranks=layout.on_one_machine().ranks)


def _signals(names: str) -> frozenset[int]:
    return frozenset(signal.Signals[name.strip()] for name in names.split(","))


def _ask_accelerate(launcher: Any, command: LaunchCommand) -> LaunchCommand:
    args = launcher.launch_command_parser().parse_args([*map(_with_numbers, command.launcher_words)])
    if args.no_python:
        return command
    flag_for_ranks = args.num_processes
    _assume_a_machine_with_gpus(args)
    started, environment = _run_up_to_the_launch(launcher, args)

    variables = {name: value for name, value in environment.items() - os.environ.items() if name not in _OURS_TO_SET}
    if args.cpu or args.use_cpu:
        variables["ACCELERATE_USE_CPU"] = "true"
    command = command._replace(program=_program(command, args))
    if started == "prepare_simple_launcher_cmd_env":
        is_one_process = args.mpirun_hostfile is None
        ranks = (flag_for_ranks or 1) if is_one_process else args.num_processes
        command = _with_layout(command, Layout(1, ranks))._replace(really_starts_one=is_one_process and ranks > 1)
        # Only later releases pass a signal on.
        forwards = _signals("SIGTERM") if hasattr(launcher, "_terminate_process_tree") else frozenset()
    else:
        variables[MULTI_GPU_VARIABLE] = "1"
        layout = Layout(args.num_machines, args.num_processes // args.num_machines)
        command = _with_layout(command, layout)._replace(under_torchrun=True, most_restarts=args.max_restarts)
        forwards = _signals(_TORCHRUN_FORWARDS)
    return command._replace(variables={**command.variables, **variables}, forwards=forwards)


def prepare_accelerate() -> None:
    """For a process within a command that runs as it is: has `accelerate launch` decide as it does for `resolve`."""

    def tell_the_ranks(args: Namespace) -> None:
        os.environ[MULTI_GPU_VARIABLE] = "1"

    patch(ACCELERATE, "launch_command").before(_assume_a_machine_with_gpus)
    patch("accelerate.utils.launch", "prepare_multi_gpu_env").before(tell_the_ranks)
    patch("accelerate.utils.launch", "is_port_in_use").instead(lambda *_: False)  # the ranks meet through a file


def _assume_a_machine_with_gpus(args: Namespace) -> None:
    """Without a config file, accelerate goes by the machine's GPUs. A command for several is checked on several."""
    if args.config_file is None and not args.cpu:
        args.config_file = _default_config_file()
    if args.config_file or args.cpu:
        return
    has_a_strategy = args.multi_gpu or args.use_fsdp or args.use_deepspeed or args.use_megatron_lm
    if args.num_processes is None:
        args.num_processes = max(_gpus(), _ASSUMED_GPUS if has_a_strategy else 1)
    if args.num_processes > 1 and not has_a_strategy and not args.tpu:
        args.multi_gpu = True


def _default_config_file() -> str | None:
    """accelerate chooses that file as its module is imported, so a copy of the module has to see today's variables."""
    spec = find_spec("accelerate.commands.config.config_args")
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.default_config_file if os.path.isfile(module.default_config_file) else None


class _WouldLaunch(Exception):
    """Stops accelerate once it has built the environment of its ranks."""


def _run_up_to_the_launch(launcher: Any, args: Namespace) -> tuple[str, dict[str, str]]:
    """Returns the name of the function that builds the ranks' environment for these arguments, and that environment."""

    def stopping_after(name: str) -> Any:
        build = getattr(launcher, name)

        def build_and_stop(args: Namespace) -> None:
            built = build(Namespace(**vars(args) | {"mpirun_hostfile": None}))  # or it would run mpirun
            raise _WouldLaunch(name, built if isinstance(built, dict) else built[1])

        return build_and_stop

    def refuse(*_: object) -> None:
        raise UsageError("this command has accelerate start its work on TPUs or SageMaker, out of the plugin's reach")

    builders = "prepare_simple_launcher_cmd_env", "prepare_multi_gpu_env", "prepare_deepspeed_cmd_env"
    replacements = {name: stopping_after(name) for name in builders}
    replacements |= dict.fromkeys(("tpu_launcher", "tpu_pod_launcher", "sagemaker_launcher"), refuse)
    replacements["default_config_file"] = ""  # `args` names it by now
    replacements["is_bf16_available"] = lambda *_: True  # asking would take memory on a real GPU
    args.main_process_port = args.main_process_port or None  # for 0, accelerate would open a socket to find a free one
    with (
        mock.patch.multiple(launcher, **replacements),
        mock.patch("accelerate.utils.launch.is_port_in_use", return_value=False),
    ):
        try:
            launcher.launch_command(args)
        except _WouldLaunch as stopped:
            name, environment = stopped.args
    return name, environment
