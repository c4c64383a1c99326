from functools import partial

import pytest
import torch
import torch.distributed as dist
from loaders import Loader, Restarting, own_ids
from marks import slow


def reads_its_rank(job, size, faulty=None):
    assert (dist.get_rank(), dist.get_world_size()) == (job.rank, job.world_size)
    return (Restarting if job.rank == faulty else Loader)(job, size=size)


@pytest.mark.parametrize(("ranks", "faulty"), [(12, 7), slow(24, 17), slow(1024, 777)])
def test_ranks_in_waves_find_a_fault_on_one_of_them(results, ranks, faulty):
    factory = partial(reads_its_rank, size=16 * ranks)
    options = {"ranks": ranks, "collectives": False, "ids": own_ids}
    assert all(result.status == "passed" for result in results(factory, **options).values())
    result = results(factory, arguments={"faulty": faulty}, checks="mid-epoch-0", **options)["mid-epoch-0"]
    assert (result.symptom, result.rank) == ("restarted", faulty)


@pytest.mark.slow
def test_64_real_ranks(faults):
    assert faults(partial(reads_its_rank, size=2048), ranks=64, ids=own_ids) == {}


TALK = {
    "barrier": lambda: dist.barrier(),
    "all_reduce": lambda: dist.all_reduce(torch.ones(1)),
    "broadcast_object_list": lambda: dist.broadcast_object_list([0]),
    "all_gather_object": lambda: dist.all_gather_object([None] * 3, 0),
    "all_gather_into_tensor": lambda: dist.all_gather_into_tensor(torch.ones(3), torch.ones(1)),
    "reduce_scatter_tensor": lambda: dist.reduce_scatter_tensor(torch.ones(1), torch.ones(3)),
    "all_to_all_single": lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3)),
    "send": lambda: dist.send(torch.ones(1), (dist.get_rank() + 1) % 3),
    "subgroup": lambda: dist.barrier(dist.new_group([0, 1, 2])),
    "gloo subgroup": lambda: dist.barrier(dist.new_group([0, 1, 2], backend="gloo")),
}


@pytest.mark.parametrize("name", TALK)
def test_communication_is_an_error_even_if_the_job_swallows_it(results, name):
    def talks(job):
        try:
            TALK[name]()
        except Exception:
            job.dir.touch()
        return Loader(job)

    result = results(talks, ranks=3, collectives=False)["repeat"]
    assert result.status == "inconclusive"
    assert "collectives=False rules out" in result.message
