"""What we read from a launcher's flags, variables and config files is what that launcher would really start.

The truth comes from each launcher's own `main`, which is stopped only where it would start its processes.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from unittest import mock

import pytest
import torch.distributed.run
import yaml
from accelerate.commands import launch
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_dataorder import UsageError
from pytest_dataorder.rank.launchers import resolve

quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)
STRATEGY_AND_PRECISION = ("ACCELERATE_USE_FSDP", "ACCELERATE_MIXED_PRECISION", "FSDP_VERSION", "FSDP_STATE_DICT_TYPE")
ARGUMENTS = st.lists(st.sampled_from(["--", "--nnodes=9", "--num_processes", "7", "-m", "two words"]), max_size=3)


class Started(Exception):
    """Holds the ranks, the program and the environment."""


def stop_torchrun(config, entrypoint):
    def start(unbuffered, *program):
        raise Started(config.max_nodes * config.nproc_per_node, program, dict(os.environ))

    return start


def stop_one_process(command, env, **_):
    raise Started(1, tuple(command[1:]), env)


def really_started(main, words, variables):
    """Returns the ranks, the program and the environment, or None if the launcher rejects the command."""
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(sys, "argv", ["launcher", *words]),
        mock.patch.object(torch.distributed.run, "elastic_launch", stop_torchrun),
        mock.patch("psutil.Popen", stop_one_process),
        mock.patch.object(launch, "subprocess", mock.Mock(Popen=stop_one_process)),  # as older releases start it
        mock.patch("accelerate.utils.launch.is_port_in_use", return_value=False),
        suppress(ValueError, SystemExit, AssertionError, FileNotFoundError, yaml.YAMLError),
    ):
        try:
            main()
        except Started as started:
            return started.args
    return None


def ours(launcher, words, variables):
    with suppress(UsageError):
        return resolve([*(f"{name}={value}" for name, value in variables.items()), *launcher, *words])
    return None


@st.composite
def flags(draw, values_by_name):
    """Some of these flags, in any order and spelling. A value of None makes a switch."""
    words = []
    for name, value in draw(st.permutations(list(draw(st.fixed_dictionaries({}, optional=values_by_name)).items()))):
        flag = "--" + name.replace("_", draw(st.sampled_from("_-")))
        if value is None:
            words.append(flag)
        else:
            words += draw(st.sampled_from([[flag, str(value)], [f"{flag}={value}"]]))
    return words


NODES = st.sampled_from(["1", "2", "3", "1:2", "2:2", "two"])
TORCHRUN_FLAGS = flags(
    {
        "nnodes": NODES,
        "nproc_per_node": st.integers(1, 4),
        "standalone": st.none(),
        "module": st.none(),
        "max_restarts": st.integers(0, 3),
        "rdzv_id": st.just("train.py"),
        "monitor_interval": st.sampled_from(["1", "often"]),
        "nproc": st.integers(1, 4),  # argparse takes the beginning of a flag
    }
)
TORCHRUN_VARIABLES = st.fixed_dictionaries(
    {},
    optional={"PET_NNODES": NODES, "PET_NPROC_PER_NODE": st.sampled_from("123"), "PET_MODULE": st.sampled_from("01")},
)


@quickly
@given(TORCHRUN_FLAGS, TORCHRUN_VARIABLES, ARGUMENTS)
def test_we_agree_with_torchrun(given_flags, variables, arguments):
    words = [*given_flags, "train.py", *arguments]
    truth = really_started(lambda: torch.distributed.run.run(torch.distributed.run.parse_args(None)), words, variables)
    command = ours(["torchrun"], words, variables)
    assert (command and (command.ranks, command.program)) == (truth and truth[:2])


PRECISIONS = st.sampled_from(["no", "fp16", "bf16"])
CONFIGS = st.fixed_dictionaries(
    {"distributed_type": st.sampled_from(["MULTI_GPU", "FSDP", "NO"])},
    optional={
        "num_processes": st.sampled_from([2, 4]),
        "num_machines": st.integers(1, 2),
        "mixed_precision": PRECISIONS,
        "fsdp_config": st.just({"fsdp_version": 2, "fsdp_state_dict_type": "SHARDED_STATE_DICT"}),
    },
)
ACCELERATE_FLAGS = flags({"mixed_precision": PRECISIONS, "module": st.none(), "fsdp_version": st.sampled_from("12")})
STRATEGY_FLAGS = st.sampled_from(["", "--multi_gpu --num_processes 4", "--use_fsdp --num-processes=2", "--cpu"])
SAVED_AS = st.sampled_from([("utf-8", "\n"), ("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-8-sig", "\r\n\r\n")])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / "accelerate").mkdir()
    return folder


@quickly
@given(CONFIGS, st.sampled_from(["default", "yaml", "json", "none"]), SAVED_AS, STRATEGY_FLAGS, ACCELERATE_FLAGS)
def test_we_agree_with_accelerate(home, config, place, saved_as, strategy, given_flags):
    config |= {"main_process_ip": "127.0.0.1", "main_process_port": 29500}
    default = home / "accelerate/default_config.yaml"
    default.unlink(missing_ok=True)
    file = default if place == "default" else home / f"config.{place}"
    encoding, newline = saved_as
    text = json.dumps(config, indent=1) if place == "json" else yaml.safe_dump(config)
    file.write_bytes(text.replace("\n", newline).encode(encoding))
    named = ["--config_file", str(file)] if place in ("yaml", "json") else []
    words = [*named, *strategy.split(), *given_flags, "train.py", "--cpu"]

    with (
        mock.patch.object(launch, "default_config_file", str(default)),
        mock.patch("accelerate.commands.config.config_args.default_config_file", str(default)),
    ):
        truth = really_started(launch.main, words, {})
    command = ours(["accelerate", "launch"], words, {"HF_HOME": home})

    assert (command and (command.ranks, command.program)) == (truth and truth[:2])
    for name in STRATEGY_AND_PRECISION if truth else ():
        assert command.variables.get(name) == truth[2].get(name)


@pytest.mark.slow
def test_a_real_accelerate_starts_those_ranks(tmp_path):
    config = tmp_path / "accelerate/default_config.yaml"
    config.parent.mkdir()
    config.write_bytes(b"\xef\xbb\xbfdistributed_type: NO\r\n".replace(b"NO", b"'NO'") + b"mixed_precision: fp16\r\n")
    (tmp_path / "show.py").write_text("import os; print('precision', os.environ['ACCELERATE_MIXED_PRECISION'])")
    words = [sys.executable, "-m", "accelerate.commands.launch", str(tmp_path / "show.py")]
    printed = subprocess.check_output(words, env={**os.environ, "HF_HOME": str(tmp_path)}, text=True)
    command = resolve([f"HF_HOME={tmp_path}", *words])
    assert printed.splitlines() == [f"precision {command.variables['ACCELERATE_MIXED_PRECISION']}"] * command.ranks


@pytest.mark.parametrize(
    ("line", "program", "ranks"),
    [
        ("python3 -u train.py -u", "train.py -u", 1),
        ("env A=1 B=2 python -m pkg.train x=1", "-m pkg.train x=1", 1),
        ("torchrun train.py", "train.py", 1),
        ("torchrun --standalone --nnodes 1 --nproc_per_node 4 train.py --nnodes 2", "train.py --nnodes 2", 4),
        ("torchrun --nproc-per-node=gpu -m pkg.train", "-m pkg.train", 2),
        ("torchrun --nproc-per-node={ranks} train.py", "train.py", None),
        ("torchrun --nproc-per-node=3 train.py -- {ranks} {seed}", "train.py {ranks} {seed}", 3),
        ("torchrun --nnodes=64 --nproc-per-node=8 train.py", "train.py", 16),
        ("python -m torch.distributed.run --nproc-per-node=3 train.py", "train.py", 3),
        ("accelerate launch --multi_gpu --num_processes 8 train.py", "train.py", 8),
        ("accelerate launch --multi_gpu --num_processes {ranks} train.py", "train.py", None),
        ("accelerate launch --multi_gpu train.py", "train.py", 2),
        ("accelerate launch --num_processes 3 train.py", "train.py", 3),
        ("accelerate launch --cpu --num_processes 3 train.py", "train.py", 3),
        # These run as they are.
        ("python -O train.py", "", 1),
        ("torchrun --no-python train.sh", "", 1),
        ("python -m torch.distributed.launch --nproc_per_node=2 train.py", "", 1),
    ],
)
def test_what_a_command_runs(line, program, ranks, tmp_path):
    command = resolve([f"HF_HOME={tmp_path}", *shlex.split(line)])
    assert (" ".join(command.program), command.ranks) == (program, ranks)


def test_another_python_is_not_taken_for_ours():
    assert resolve(["python3.9", "train.py"]).is_bare
    assert not resolve([f"python3.{sys.version_info.minor}", "train.py"]).is_bare


def test_the_signals_that_torchrun_passes_on():
    assert signal.SIGTERM in resolve(["torchrun", "train.py"]).forwards
    assert signal.SIGUSR1 not in resolve(["torchrun", "train.py"]).forwards
    assert resolve(["python", "train.py"]).forwards is None


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("torchrun --nproc-per-nod3=2 train.py", "torchrun rejects this command: unrecognized arguments: --nproc"),
        ("torchrun --nproc-per-node=0 train.py", "start no process"),
        ("accelerate launch --config_file absent.yaml train.py", "`absent.yaml` does not exist"),
        ("accelerate launch --tpu train.py", "out of the plugin's reach"),
    ],
)
def test_a_command_that_its_launcher_rejects(line, said, tmp_path):
    variables, folder = dict(os.environ), os.getcwd()
    with pytest.raises(UsageError, match=said):
        resolve([f"HF_HOME={tmp_path}", *shlex.split(line)], str(tmp_path))
    assert (os.environ, os.getcwd()) == (variables, folder)
