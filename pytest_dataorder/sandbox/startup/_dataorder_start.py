"""Leads a Python to the start-up hook (`sitecustomize.py`) when a shell has reset PYTHONPATH.

From 3.15 on, Python calls this through `dataorder.start`, and skips the import line in `dataorder.pth` (PEP 829). Older
Pythons run that line, which does the same. The wheel puts all three files at the top of site-packages.

Every Python in the environment runs this as it starts, so it must import nothing that is not loaded already. That is
why it is installed outside the package.

The next word keeps pytest from warning that this module of a plugin is imported already: PYTEST_DONT_REWRITE
"""

import os
import sys


def find_the_hook() -> None:
    if "DATAORDER_START_UP" in os.environ:
        sys.path.insert(0, os.environ["DATAORDER_START_UP"])
