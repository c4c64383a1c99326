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
    def name(self):
        return self.build.__name__

    @property
    def description(self):
        return self.build.__doc__


def setup(**options):
    return lambda build: Setup(build, {"ranks": 2, "workers": 0, "ids": sample_ids, **options})


def sample_ids(batch):
    return batch["id"] if hasattr(batch, "keys") else batch


def setups_of(stack):
    return {
        value.name: value for value in vars(import_module(f"catalog.of_{stack}")).values() if isinstance(value, Setup)
    }


def data_folder():
    return Path(os.environ["CATALOG_DATA"])


def write_data(stack, folder):
    """Some stacks read from files."""
    os.environ["CATALOG_DATA"] = str(folder)
    getattr(import_module(f"catalog.of_{stack}"), "write_data", lambda: None)()
