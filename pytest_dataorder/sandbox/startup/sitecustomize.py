"""Python runs this as it starts below a contained job, whose PYTHONPATH begins with this folder."""

import os
import sys


def _contain() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if sys.version_info >= (3, 10):  # noqa: UP036 (a job may start any Python)
        sys.path.append(os.path.normpath(os.path.join(here, "../../..")))
        from pytest_dataorder.rank.subprocess_bootstrap import start_up

        sys.path.pop()
        start_up()


_contain()
_ours = sys.modules.pop(__name__)
try:
    __import__(__name__)  # the one that this has hidden
except ImportError:
    sys.modules[__name__] = _ours
