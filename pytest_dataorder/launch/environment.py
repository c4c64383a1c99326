"""Builds the environment and the command line of the processes that the launcher starts."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ..records.launch_command import RANK_VARIABLES, of_torchrun, tells_a_place
from ..records.options import REAL, GpuChoice
from ..sandbox.services import NO_TELEMETRY
from ..subject.packed import SUBJECT_VARIABLE

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",  # and not InfiniBand or a cloud's plugin
}
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_ONE_THREAD = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
# By default glibc hands large blocks back to the kernel at once, and each step then faults their pages in again. That
# can take a third of a run's time.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20)}
SIMULATED_GPU_VARIABLE = "DATAORDER_SIMULATED_GPU"
# Lightning imports mpi4py if it is installed. Open MPI would then start a daemon, which fails without a network,
# and both would listen on every interface.
_LOCAL_MPI = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_btl": "^tcp,ofi,openib,uct,usnic"}
# Otherwise asking whether there is a GPU would initialise CUDA, and no fork of that process could use it.
_ASK_NVML = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
_BOOT = (
    "import json, runpy, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "runpy.run_module('pytest_dataorder.launch.entry', run_name='__main__', alter_sys=True)"
)


def shared_environment(
    *, local: bool, scheduled: bool, gpu: GpuChoice, of_the_command: Mapping[str, str]
) -> dict[str, str]:
    """Returns the environment that every rank gets.

    `local` is true if we start the ranks, and false if torchrun does. `scheduled` is true for the user's own torchrun
    command, which may call the scheduler and so keeps its variables. `of_the_command` holds the variables that the
    checked command sets.
    """
    is_dropped = RANK_VARIABLES.__contains__ if scheduled else tells_a_place
    inherited = {name: value for name, value in {**os.environ, **of_the_command}.items() if not is_dropped(name)}
    if not (local or scheduled):  # our own torchrun would take these for its flags
        inherited = {name: value for name, value in inherited.items() if not name.startswith("PET_")}
    environment = {**_KEEP_FREED_MEMORY, **inherited, "PYTHONUNBUFFERED": "1", **fixed_variables(local=local, gpu=gpu)}
    if local and gpu is True:
        environment[SIMULATED_GPU_VARIABLE] = "1"
    elif local and not gpu:
        environment["ACCELERATE_USE_CPU"] = "true"  # or accelerate would not shard on CPUs
    if gpu == REAL and VISIBLE_GPUS not in environment:
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that CUDA numbers the GPUs as nvidia-smi does
    return environment


def fixed_variables(*, local: bool, gpu: GpuChoice) -> dict[str, str]:
    """Returns the variables that a rank has whatever the user's command or shell script sets them to."""
    variables = {**_ONE_THREAD, **NO_TELEMETRY}
    if local:
        variables |= {**LOOPBACK, **_LOCAL_MPI}
    if gpu == REAL:
        variables |= _ASK_NVML
    elif local:
        variables[VISIBLE_GPUS] = ""
    return variables


def cell_environment(subject: Path, temporary: Path) -> dict[str, str]:
    return {
        SUBJECT_VARIABLE: str(subject),
        "TMPDIR": str(temporary),
        # Open MPI 5 would leave a file in /dev/shm for each rank that we end.
        "OMPI_MCA_btl_sm_backing_directory": str(temporary),
    }


def rank_environment(rank: int, ranks: int, hash_seed: int, restarts: int) -> dict[str, str]:
    return {"PYTHONHASHSEED": str(hash_seed), **of_torchrun(rank, ranks), "TORCHELASTIC_RESTART_COUNT": str(restarts)}


def search_path() -> list[str]:
    return list(dict.fromkeys(os.path.abspath(folder) for folder in sys.path))


def entry_command(*arguments: object) -> list[str]:
    """Returns the command that runs `entry.py` with exactly this process's `sys.path`."""
    return [sys.executable, "-c", _BOOT, json.dumps(search_path()), *map(str, arguments)]
