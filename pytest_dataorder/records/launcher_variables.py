"""The environment variables by which a process learns its place in a job."""

import re

# Of torchrun, SLURM, MPI, LSF, PBS and Kubeflow. Those that name a folder may lead to the data, and stay.
_OF_A_SCHEDULER = re.compile(
    r"(SLURM|OMPI|PMIX?|MV2|MPI|LSB|JSM|PBS|PET|TORCHELASTIC)_(?!.*(DIR|PATH|HOME|ROOT)$).*|KUBERNETES_PORT"
)
# Open MPI also takes its settings from variables, and images set those. The rest of them are mpirun's.
_MPI_SETTING = re.compile(r"OMPI_ALLOW_.*|OMPI_MCA_(?!ess$|ess_base_|orte_|pmix$).*")


def of_torchrun(rank: int, ranks: int) -> dict[str, str]:
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(ranks)),
        **dict.fromkeys(("GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "none",
    }


RANK_VARIABLES = frozenset({*of_torchrun(0, 1), "NODE_RANK"})


def tells_a_place(name: str) -> bool:
    if name in RANK_VARIABLES:
        return True
    return bool(_OF_A_SCHEDULER.fullmatch(name)) and not _MPI_SETTING.fullmatch(name)
