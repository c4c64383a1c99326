"""The start-up hook, which sandboxes every Python process that a sandboxed job starts.

Python imports this by itself, since `children.py` puts this folder first on PYTHONPATH.
"""

import os
import sys


def _enter_sandbox() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if sys.version_info >= (3, 10):  # noqa: UP036 (a job may start any Python)
        sys.path.append(os.path.normpath(os.path.join(here, "../../..")))
        from pytest_dataorder.rank.subprocess_bootstrap import start_up

        sys.path.pop()
        start_up()


_enter_sandbox()
_ours = sys.modules.pop(__name__)
try:
    __import__(__name__)  # the environment's own sitecustomize, which this file shadows
except ImportError:
    sys.modules[__name__] = _ours
