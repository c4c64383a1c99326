"""Gets a program's verdicts without the plugin: runs it, kills it with SIGKILL, restarts it, and compares."""

import json
import os
import runpy
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


def after_a_kill(command, resume, kill, compared):
    """Returns "same", "differs" or "refuses".

    `kill` is a number of steps, or the end of a path that is about to be written. `compared` is "tokens" or "weights".
    """
    with tempfile.TemporaryDirectory() as folder:
        _, whole = run(command, Path(folder, "whole"), "never", compared)
        code, before = run(command, Path(folder, "cut"), kill, compared)
        assert (code, before) == (-signal.SIGKILL, whole[: len(before)])
        code, after = run(f"{command} {resume}", Path(folder, "cut"), "never", compared)
    if code:
        return "refuses"
    assert 0 < len(after) < len(whole), "it did not resume"
    return "same" if after == whole[-len(after) :] else "differs"


def run(command, folder, kill, compared):
    log = folder.with_suffix(".log")
    log.write_text("")
    words = shlex.split(command.format(dir=folder, seed=0))
    code = subprocess.run([sys.executable, __file__, log, str(kill), compared, *words]).returncode
    return code, log.read_text().splitlines()


def run_and_log(log, kill, compared, *command):
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    if "WITH_THE_STAND_IN" in os.environ:  # for a GPU; nothing else of the plugin runs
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
