import json
import os
import subprocess
import sys

from sessions import TESTS


def errors_of_the_behaviours(folder, *words):
    command = [sys.executable, TESTS / "support/programs/gpu_behaviours.py", *words]
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if words else {}
    variables = os.environ | hidden | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "TMPDIR": str(folder)}
    printed = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, check=True, timeout=600).stdout
    return json.loads(printed.splitlines()[-1])
