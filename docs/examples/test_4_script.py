"""A training script, run as it is. It saves its position, and not the permutation that this is a position in."""

import pytest

import pytest_dataorder as dataorder

RESUME = "--resume {latest:step-*.pt}"


@pytest.mark.xfail(strict=True, reason="broken on purpose")
@dataorder.resume_matrix(ranks=1)
def test_broken(job):
    return dataorder.Script("scripts/train.py --out {dir} --seed {seed}", resume=RESUME)


@dataorder.resume_matrix(ranks=1)
def test_fixed(job):
    return dataorder.Script("scripts/train.py --out {dir} --seed {seed} --reseed", resume=RESUME)
