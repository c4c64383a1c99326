"""The set-ups of docs/compatibility.md. None of them imports the plugin, so confirm.py can build them too."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

SIZE, BATCH = 48, 4
DATA = list(range(SIZE))


@dataclass
class Setup:
    build: object
    options: dict

    @property
    def description(self):
        return self.build.__doc__


def setup(**options):
    return lambda build: Setup(build, {"ranks": 2, "workers": 0, "ids": sample_ids, **options})


def finding(of, cuts):
    """A chain of cuts that fails on a set-up which passes the default checks."""
    return Setup(of.build, {**of.options, "cuts": cuts, "checks": "chain"})


def sample_ids(batch):
    return batch["id"] if hasattr(batch, "keys") else batch


def setups_of(stack):
    return {
        name: value for name, value in vars(import_module(f"catalog.of_{stack}")).items() if isinstance(value, Setup)
    }


def data_folder():
    return Path(os.environ["CATALOG_DATA"])


def write_data(stack, folder):
    """Some stacks read from files."""
    os.environ["CATALOG_DATA"] = str(folder)
    getattr(import_module(f"catalog.of_{stack}"), "write_data", lambda: None)()
