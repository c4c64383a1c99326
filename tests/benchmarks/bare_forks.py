"""The least that a script could do for test_small: fork its ten runs one after another. Prints the seconds."""

import os
import pickle
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch.distributed as dist
from cells import loader

SAVES = [(0, 5), (1, 5), (1, 8), (2, 0)]
# Ranks, where it resumes, and where it saves.
RUNS = [(2, None, []), (2, None, SAVES), (2, SAVES[0], [(0, 6)]), (2, SAVES[1], [(2, 5)])]
RUNS += [(2, cut, []) for cut in [*SAVES[2:], (0, 6), (2, 5)]]
RUNS += [(2, None, []), (1, None, [])]


def rank_main(folder, run, rank, ranks, start, saves):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store{run}", rank=rank, world_size=ranks)
    dist.barrier()
    batches, seen = loader(SimpleNamespace(rank=rank, world_size=ranks, seed=0)), []
    first, done = start or (0, 0)
    if start:
        batches.load_state_dict(pickle.loads(Path(folder, f"{start} {rank}").read_bytes()))

    def offer(*cut):
        if cut in saves:
            Path(folder, f"{cut} {rank}").write_bytes(pickle.dumps(batches.state_dict()))

    for epoch in range(first, 3):
        batches.sampler.set_epoch(epoch)
        for step, batch in enumerate(batches, done + 1):
            seen.append(batch.tolist())
            offer(epoch, step)
        done = 0
        offer(epoch + 1, 0)
    Path(folder, f"seen {run} {rank}").write_bytes(pickle.dumps(seen))


def cell():
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        for run, (ranks, start, saves) in enumerate(RUNS):
            for rank in range(ranks):
                if not os.fork():
                    rank_main(folder, run, rank, ranks, start, saves)
                    os._exit(0)
            assert [os.wait()[1] for _ in range(ranks)] == [0] * ranks
    return time.perf_counter() - started


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
print(statistics.median(cell() for _ in range(7)))
