"""The environment variables by which a launcher or a scheduler tells a process its rank.

Our ranks get torchrun's variables. They must not inherit those of a scheduler that pytest itself runs under.
"""

import re

# The variables of torchrun, SLURM, MPI, LSF, PBS and Kubeflow. Those that name a folder do not match, because the job
# may need them to find its data.
_OF_A_SCHEDULER = re.compile(
    r"(SLURM|OMPI|PMIX?|MV2|MPI|LSB|JSM|PBS|PET|TORCHELASTIC)_(?!.*(DIR|PATH|HOME|ROOT)$).*|KUBERNETES_PORT"
)
# Open MPI also reads its settings from variables, which container images set. Its other variables come from mpirun.
_MPI_SETTING = re.compile(r"OMPI_ALLOW_.*|OMPI_MCA_(?!ess$|ess_base_|orte_|pmix$).*")


def of_torchrun(rank: int, ranks: int) -> dict[str, str]:
    """The variables that torchrun would set for this rank, on a single machine."""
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
    """True if this variable could tell a process its rank, or that it runs under a scheduler."""
    if name in RANK_VARIABLES:
        return True
    return bool(_OF_A_SCHEDULER.fullmatch(name)) and not _MPI_SETTING.fullmatch(name)
