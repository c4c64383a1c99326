import re

import numpy
import pytest

from pytest_dataorder.errors import UsageError
from pytest_dataorder.parsing import parse_options


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rank": 2}, "unknown option 'rank'; did you mean 'ranks'?"),
        ({"checks": ["mid-epoch"]}, "did you mean 'mid-epoch-"),
        ({"known": {"repeat:unseded": "x"}}, "did you mean 'unseeded'?"),
        ({"known": ["repeat"]}, "a dict of {check: reason}"),
        ({"allow": {"loss": 1}, "ids": len}, "did you mean 'lost'?"),
        ({"allow": {"lost": 1}}, "add ids="),
        ({"ranks": 0}, "from 1 up"),
        ({"ranks": "2"}, "whole numbers"),
        ({"ranks": True}, "whole numbers"),
        ({"reseed": "no"}, "True or False"),
        ({"ranks": 257}, "limit of 256 ranks"),
        ({"ranks": 10**6, "collectives": False}, "limit of 16,384"),
        ({"ranks": range(1, 100), "workers": range(5)}, "495 cells, and the limit is 256"),
        ({"checks": []}, "no check to run"),
        ({"replicas": 2}, "does not divide ranks=1"),
        ({"checks": "elastic", "ids": len}, "resume_ranks="),
        ({"cuts": [3]}, "(epoch, step) pairs"),
    ],
)
def test_bad_options_say_what_is_wrong(given, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_options(given)


def test_the_matrix_is_the_product():
    options = parse_options({"ranks": numpy.array([1, 2, 2]), "workers": (0, 3)})
    assert [cell.id for cell in options.cells()] == [f"ranks{r}-workers{w}" for r in (1, 2) for w in (0, 3)]


def test_default_stands_for_the_default_checks():
    wanted = parse_options({"checks": ["default", "lock"], "skip": "variety"}).wanted
    assert wanted == ("mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end", "twice", "repeat", "partition", "lock")
