"""Reading a launch line, filling it in, and speaking of it."""

import shlex
from types import SimpleNamespace

import pytest

from pytest_dataorder import Script
from pytest_dataorder.rank.script import NoMatch, filled
from pytest_dataorder.records.launch_command import read
from pytest_dataorder.report.spelling import as_flags


def test_the_variables_in_front_of_a_command():
    assert read(shlex.split("env A='x y' python train.py B=1")).variables == {"A": "x y"}


def test_a_line_that_is_pasted_over_several():
    assert Script("torchrun \\\r\n  train.py \\\n  {dir}\n").command == ("torchrun", "train.py", "{dir}")


def test_the_highest_number(tmp_path):
    job = SimpleNamespace(dir=tmp_path)
    for name in ("run7/step-0009.fp16", "run7/step-0010.fp16", "run7/step-last.fp16"):
        (tmp_path / name).mkdir(parents=True)
    assert filled("from={number:run7/step-*.fp16}", job) == "from=10"
    with pytest.raises(NoMatch):
        filled("{number:epoch-*}", job)


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ('accept it with allow={"values": True}', "accept it with --allow=values"),
        ('add checks=["default", "state"]', "add --checks=default,state"),
        ("set steps=, or max_cuts=4; gpu=False", "set --steps, or --max-cuts=4; --no-gpu"),
        ("rank 0 raised ValueError: ranks=2 is too many", "rank 0 raised ValueError: ranks=2 is too many"),
        ("`DataLoader(workers=2)` in x.seed=3", "`DataLoader(workers=2)` in x.seed=3"),
    ],
)
def test_options_are_spelt_as_flags_and_the_users_words_are_not(text, spelt):
    assert as_flags(text) == spelt


@pytest.mark.parametrize(
    "text",
    [
        *("runs/seed=3", "runs/ranks=2", "ranks=2/model.pt", "ranks=2.pt", "ranks=2-lr=0.1", "lr=0.1,ranks=2"),
        *("seed=3", "steps=100", "epochs=2", "+ranks=2", "Loader(workers=2)", "'with ranks=2 in it'", '"a gpu=True b"'),
        *("runs/job.seed", "my_job.dir", "job.dir/model.pt", "job.directory", "job.seed.txt", "my--dataorder-runs"),
    ],
)
def test_a_users_path_or_text_stays_as_it_is_beside_our_options(text):
    assert as_flags(f"the job's {text}, so set ranks=1") == f"the job's {text}, so set --ranks=1"


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("set steps= or epochs=1", "set --steps or --epochs=1"),
        ("steps=2000000 is past the limit of 9", "--steps=2000000 is past the limit of 9"),
        ("it hung (--dataorder-timeout); see job.dir.", "it hung (--timeout); see {dir}."),
        ("add skip='variety' (noise=False), as", "add --skip=variety (--noise=false), as"),
        ("add ids=lambda batch: ...", "add --ids=module:function"),
    ],
)
def test_our_options_are_spelt_as_flags_wherever_a_sentence_has_them(text, spelt):
    assert as_flags(text) == spelt
