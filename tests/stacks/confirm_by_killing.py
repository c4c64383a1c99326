"""Gets a program's verdict without the plugin: runs it, kills it with SIGKILL, restarts it, and compares its tokens."""

import json
import os
import runpy
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SAVED_AT, KILLED_AT = 5, 8


def resumes_exactly(command):
    with tempfile.TemporaryDirectory() as folder:
        whole = tokens_of(command, Path(folder, "whole"))
        before = tokens_of(command, Path(folder, "cut"), killed_at=KILLED_AT)
        after = tokens_of(f"{command} --resume_from_checkpoint {{dir}}/checkpoint-{SAVED_AT}", Path(folder, "cut"))
    assert before == whole[:KILLED_AT]
    return after == whole[SAVED_AT:]


def tokens_of(command, folder, killed_at=0):
    log = folder.with_suffix(".log")
    log.write_text("")
    words = shlex.split(command.format(dir=folder, seed=0))
    done = subprocess.run([sys.executable, __file__, log, str(killed_at), *words[1:], "--use_cpu", "--bf16=false"])
    assert done.returncode == (-signal.SIGKILL if killed_at else 0)
    return log.read_text().splitlines()


def run_and_log(log, killed_at, module, *arguments):
    import torch

    def note(layer, inputs):
        if isinstance(layer, torch.nn.Embedding) and torch.is_grad_enabled():
            with open(log, "a") as file:
                print(json.dumps(inputs[0].tolist()), file=file)
            if len(Path(log).read_text().splitlines()) == int(killed_at):
                os.kill(os.getpid(), signal.SIGKILL)

    torch.nn.modules.module.register_module_forward_pre_hook(note)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    run_and_log(*sys.argv[1:])
