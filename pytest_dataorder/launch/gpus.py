"""Finds this machine's GPUs, and leases them to the runs that have `gpu="real"`.

Nothing here touches CUDA, so pytest takes no GPU memory. A lease becomes the run's `CUDA_VISIBLE_DEVICES`, and
`rank/real_gpus.py` does the rest inside the ranks.
"""

from __future__ import annotations

import re
import runpy
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..records.history import RunError
from . import waits

_QUERY = ["nvidia-smi", "--query-gpu=index,uuid,memory.free,name", "--format=csv,noheader,nounits"]
# What a rank takes beside its tensors: CUDA's context, its kernels and NCCL's buffers. It was 1.2 GB on an H100.
_BYTES_BESIDE_TENSORS = 1_500_000_000
_OUT_OF_MEMORY = re.compile(r"OutOfMemoryError|CUDA.{0,40}out of memory|CU\w+_ALLOC_FAILED", re.IGNORECASE)
_SIMULATE = "gpu=True simulates one"

Lease = tuple[str, ...]  # the name of each rank's GPU


class Gpu(NamedTuple):
    name: str  # as CUDA_VISIBLE_DEVICES takes it
    free: int  # bytes; 0 if that is not known, as for a MIG instance
    model: str


def find(visible: str | None) -> list[Gpu]:
    """Returns the GPUs that runs may use, given the user's `CUDA_VISIBLE_DEVICES`, or raises `UsageError`.

    Those are of one model, since models round differently. A GPU that is much fuller than the emptiest is left alone.
    """
    rows = _query()
    gpus = [Gpu(index, free, model) for index, _, free, model in rows]  # DeepSpeed and scripts expect numbers
    if visible is not None:
        gpus = _named_in(visible, rows)
    if not gpus:
        raise UsageError(f'gpu="real" needs a GPU, and CUDA_VISIBLE_DEVICES={visible!r} hides all; {_SIMULATE}')
    if not torch_has_cuda():
        raise UsageError(f'gpu="real" needs a CUDA build of torch, and the installed one is not; {_SIMULATE}')
    emptiest = max(gpus, key=lambda gpu: gpu.free)
    return [gpu for gpu in gpus if gpu.model == emptiest.model and 2 * gpu.free >= emptiest.free]


_Row = tuple[str, str, int, str]  # a GPU's index, UUID, free bytes and model


def _query() -> list[_Row]:
    missing = 'gpu="real" needs an NVIDIA GPU, and {}; ' + _SIMULATE
    try:
        answer = subprocess.run(
            _QUERY, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=waits.FOR_THE_PROBE
        )
    except FileNotFoundError:
        raise UsageError(missing.format("this machine has no nvidia-smi")) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(missing.format(f"nvidia-smi does not answer ({error})")) from None
    rows = []
    for index, uuid, mebibytes, model in re.findall(r"^(\d+), (\S+), ([^,]+), (.*)$", answer.stdout, re.MULTILINE):
        rows.append((index, uuid, int(mebibytes) << 20 if mebibytes.isdigit() else 0, model))
    if not rows:
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        raise UsageError(missing.format(f"nvidia-smi lists none, saying {said!r}" if said else "nvidia-smi lists none"))
    return rows


def _named_in(visible: str, rows: Sequence[_Row]) -> list[Gpu]:
    """Reads the variable as CUDA does: it has indices or the beginnings of UUIDs, and ends at the first unknown one."""
    gpus = []
    for name in map(str.strip, visible.split(",")):
        matches = [row for row in rows if name == row[0] or (name.startswith("GPU-") and row[1].startswith(name))]
        if matches:
            gpus.append(Gpu(name, *matches[0][2:]))
        elif name.startswith("MIG-"):
            return [Gpu(name, 0, "MIG")]  # a process can use only one instance
        else:
            break
    return gpus


def torch_has_cuda() -> bool:
    """Reads torch's version file, since importing torch takes seconds."""
    spec = find_spec("torch")
    assert spec is not None
    assert spec.origin is not None
    return bool(runpy.run_path(str(Path(spec.origin).with_name("version.py"))).get("cuda"))


class Leases:
    """Shares the GPUs out between the runs of one cell. `users` is the number of pytest processes that do so."""

    def __init__(self, gpus: Sequence[Gpu], users: int = 1) -> None:
        self.names = tuple(gpu.name for gpu in gpus)
        self._free = {gpu.name: gpu.free // users for gpu in gpus}
        self._bytes_per_rank: int | None = None  # known once a run has ended

    def learn(self, bytes_of_tensors: int) -> None:
        self._bytes_per_rank = max(self._bytes_per_rank or 0, bytes_of_tensors + _BYTES_BESIDE_TENSORS)

    def choose(self, ranks: int, running: Iterable[Lease]) -> Lease:
        """Gives each rank one of the emptiest GPUs. With fewer GPUs than ranks, they take turns."""
        left = self._left_beside(running)
        emptiest = sorted(self.names, key=lambda name: -left[name])[:ranks]
        return tuple(emptiest[rank % len(emptiest)] for rank in range(ranks))

    def has_room(self, ranks: int, running: Sequence[Lease]) -> bool:
        """Whether a run with this many ranks fits beside the running ones."""
        if self._bytes_per_rank is None:
            return False
        return min(self._left_beside([*running, self.choose(ranks, running)]).values()) >= 0

    def _left_beside(self, running: Iterable[Lease]) -> dict[str, int]:
        ranks = Counter(name for lease in running for name in lease)
        return {name: free - ranks[name] * (self._bytes_per_rank or 0) for name, free in self._free.items()}


def is_out_of_memory(fault: RunError | None) -> bool:
    return fault is not None and bool(_OUT_OF_MEMORY.search("\n".join([fault.headline, *fault.lines])))
