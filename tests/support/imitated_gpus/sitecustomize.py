"""Passes simulated GPUs off as real ones, so that all of `gpu="real"` but CUDA and NCCL themselves can be tested.

Put this folder on PATH and PYTHONPATH. As on a real machine, a device number that is too high is an error. Each rank
prints how it joins its group, and then joins by gloo.
"""

import os

from pytest_dataorder.patching.patches import after_import, patch


def visible_gpus():
    return os.environ["CUDA_VISIBLE_DEVICES"].split(",")


def refuse_a_missing_gpu(gpu_in, device):
    gpu = gpu_in(device)
    if gpu and gpu >= len(visible_gpus()):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return gpu


def imitate(*args):
    import torch

    from pytest_dataorder.fake_cuda.machine import simulate_gpus
    from pytest_dataorder.rank import group

    visible = visible_gpus()
    simulate_gpus(len(visible))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
    patch(torch.cuda, "set_device").around(lambda call, device: call(torch.cuda._get_device_index(device)))
    patch(group, "_init_process_group").around(join_by_gloo)
    patch(group, "_new_group").around(lambda call, ranks, timeout, *_, **more: call(ranks, timeout, **more))


def join_by_gloo(join, backend=None, device_id=None, **more):
    host = os.environ.get("NCCL_HOSTID")
    print(
        f"joins by {backend} on {len(visible_gpus())} GPUs as host {host}, through {os.environ['NCCL_SOCKET_IFNAME']}"
    )
    join("gloo", **more)


after_import("pytest_dataorder.launch.gpus", lambda gpus: patch(gpus, "torch_has_cuda").instead(lambda: True))
after_import("pytest_dataorder.fake_cuda.places", lambda places: patch(places, "gpu_in").around(refuse_a_missing_gpu))
after_import("pytest_dataorder.rank.lifecycle", lambda lifecycle: patch(lifecycle, "find_real_gpus").before(imitate))
