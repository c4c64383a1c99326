"""StatefulDataLoader(shuffle=True) resumes exactly, yet without a seed no two runs have the same order."""

from dataclasses import dataclass

import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import pytest_dataorder as dataorder


@dataclass
class Config:
    batch_size: int = 4
    seed: int | None = None


def make_loader(config):
    """The project's own function, which knows nothing of the plugin."""
    if config.seed is not None:
        torch.manual_seed(config.seed)
    return StatefulDataLoader(range(64), batch_size=config.batch_size, shuffle=True)


@pytest.mark.xfail(strict=True, reason="broken on purpose")
@dataorder.resume_matrix(ranks=1)
def test_broken(check_resume):
    check_resume(lambda job: make_loader(Config()))


@dataorder.resume_matrix(ranks=1)
def test_fixed(check_resume):
    check_resume(lambda job: make_loader(Config(seed=job.seed)))
