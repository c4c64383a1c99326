"""Runs a command on the sandbox's overlay mounts, without a rank around it: `on_an_overlay.py BOUNDS COMMAND ...`."""

import json
import os
import sys
from pathlib import Path

from pytest_dataorder.sandbox import children, mounts, namespaces
from pytest_dataorder.sandbox.bounds import Bounds

bounds = Bounds(*json.loads(sys.argv[1]))
namespaces.enter_a_new_one()
with namespaces.privileged():
    covered = mounts.mount_sandbox(bounds.overlay, bounds.shared, Path(bounds.scratch, "work"), [bounds.scratch])
    mounts.change_root()
bounds = bounds._replace(covered=covered, writable=[bounds.scratch])
os.execve(sys.argv[2], sys.argv[2:], os.environ | children.variables(bounds, os.environ))
