"""Gets a program's verdicts without the plugin: runs it, kills it with SIGKILL, restarts it, and compares."""

import hashlib
import json
import os
import runpy
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def after_a_kill(command, resume, kill, compared, ranks=1, output=""):
    """Returns "same", "differs" or "refuses".

    `kill` is a number of steps, or the end of a path that is about to be written. `compared` is "tokens", "images" or
    "weights". `output` is the program's output folder, if the command has no {dir}.
    """
    with tempfile.TemporaryDirectory() as folder:
        code, whole = run(command, Path(folder, "whole"), "never", compared, ranks)
        assert code == 0, "the uninterrupted run failed"
        if output:
            shutil.rmtree(output)
        code, before = run(command, Path(folder, "cut"), kill, compared, ranks)
        assert (code, before) == (-signal.SIGKILL, whole[: len(before)])
        code, after = run(f"{command} {resume}", Path(folder, "cut"), "never", compared, ranks)
    if code:
        return "refuses"
    assert 0 < len(after) < len(whole), "it did not resume"
    return "same" if after == whole[-len(after) :] else "differs"


def run(command, folder, kill, compared, ranks=1):
    """Returns the exit code of a rank that failed, or 0, and for each step a tuple of what the ranks logged."""
    words = shlex.split(command.format(dir=folder, seed=0))
    logs = [folder.with_suffix(f".{rank}.log") for rank in range(ranks)]
    processes = []
    for log, variables in zip(logs, rank_variables(ranks), strict=True):
        log.write_text("")
        arguments = [sys.executable, __file__, log, str(kill), compared, *words]
        processes.append(subprocess.Popen(arguments, env=os.environ | variables))
    try:
        codes = [process.wait() for process in processes]
    finally:
        for process in processes:
            process.kill()
    steps = zip(*(log.read_text().splitlines() for log in logs), strict=False)
    return min(codes) or max(codes), list(steps)


def rank_variables(ranks):
    """For each rank, the variables that torchrun would set. A single process gets none."""
    if ranks == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def run_and_log(log, kill, compared, *command):
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    if "WITH_A_SIMULATED_GPU" in os.environ:  # for a GPU; nothing else of the plugin runs
        from pytest_dataorder.fake_cuda import machine, trainers
        from pytest_dataorder.patching.torch_internals import turn_compiling_off
        from pytest_dataorder.rank import group

        group.intercept()
        group.join(Path(tempfile.mkdtemp(dir=Path(log).parent)), 0, 1, now=False)
        machine.simulate_gpus(1)
        turn_compiling_off()
        trainers.use_one_device_each(1)

    def write(values):
        with open(log, "a") as file:
            print(json.dumps(values), file=file)
        if str(len(Path(log).read_text().splitlines())) == kill:
            os.kill(os.getpid(), signal.SIGKILL)

    def note_tokens(layer, inputs):
        if isinstance(layer, torch.nn.Embedding) and torch.is_grad_enabled():
            write(inputs[0].tolist())

    def note_images(layer, inputs):
        takes_images = isinstance(layer, torch.nn.Conv2d) and layer.in_channels == 3
        # ultralytics passes a blank image through a new model, to measure its strides.
        if takes_images and layer.training and torch.is_grad_enabled() and inputs[0].any():
            write([hashlib.sha256(image.numpy().tobytes()).hexdigest() for image in inputs[0]])

    def note_weights(optimizer, *arguments):
        write([each.sum().item() for group in optimizer.param_groups for each in group["params"]])

    def before_opening(path):
        if not kill.isdigit() and str(path).endswith(kill):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(lambda event, details: event == "open" and before_opening(details[0]))
    save = torch.save  # which opens its file in C++
    torch.save = lambda value, path, **more: before_opening(path) or save(value, path, **more)
    if compared == "tokens":
        torch.nn.modules.module.register_module_forward_pre_hook(note_tokens)
    elif compared == "images":
        torch.nn.modules.module.register_module_forward_pre_hook(note_images)
    else:
        register_optimizer_step_post_hook(note_weights)
    is_module = command[0] == "-m"
    sys.argv[:] = command[is_module:]
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    run_and_log(*sys.argv[1:])
