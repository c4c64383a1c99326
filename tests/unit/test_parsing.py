import re

import numpy
import pytest

from pytest_dataorder.checks import selected
from pytest_dataorder.engine.parsing import parse_options
from pytest_dataorder.engine.search.scenario import pin
from pytest_dataorder.errors import UsageError
from pytest_dataorder.records.options import RankOptions
from pytest_dataorder.records.parsers import parsers_of, pinned_in


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rank": 2}, "unknown option 'rank'; did you mean 'ranks'?"),
        ({"checks": ["mid-epoch"]}, "did you mean 'mid-epoch-"),
        ({"known": {"repeat:unseded": "x"}}, "did you mean 'unseeded'?"),
        ({"known": ["repeat"]}, "a dict of {check: reason}"),
        ({"allow": {"loss": 1}, "ids": len}, "did you mean 'lost'?"),
        ({"samples": [1, 2]}, "add ids="),
        ({"ignore": 3}, "the name of a field"),
        ({"ranks": 0}, "from 1 up"),
        ({"ranks": "2"}, "whole numbers"),
        ({"ranks": True}, "whole numbers"),
        ({"reseed": "no"}, "True or False"),
        ({"ranks": 257}, "limit of 256 ranks"),
        ({"ranks": 10**6, "collectives": False}, "limit of 16,384"),
        ({"ranks": range(1, 100), "workers": range(5)}, "495 combinations of ranks and workers, and the limit is 256"),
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
    wanted = tuple(check.name for check in selected(parse_options({"checks": ["default", "lock"], "skip": "variety"})))
    assert wanted == ("mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end", "twice", "repeat", "partition", "lock")


def test_a_pin_repeats_what_describes_the_job_and_not_what_selects_checks():
    assert set(pinned_in(RankOptions)) == set(parsers_of(RankOptions))
    given = {"ranks": 2, "epochs": 4, "ids": len, "reseed": False, "samples": 9, "skip": "twice", "max_cuts": 5}
    options = parse_options({**given, "checks": "partition", "cuts": [(0, 1)]})
    assert pin(options.cells()[0], selected(options)[0]) == (
        "@dataorder.resume_matrix(ranks=2, workers=0, seed=0, noise=1, cuts=[(0, 1)], checks=['partition'], "
        "epochs=4, ids=len, reseed=False, samples=9)"
    )
