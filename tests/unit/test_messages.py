"""Every sentence of a message has to be true."""

import sysconfig
from dataclasses import dataclass

import pytest
import torch
from histories import distinct_epochs, history, stream

from pytest_dataorder.checks.batches.describe import about_ignoring, first_mismatch
from pytest_dataorder.checks.batches.resume import continues
from pytest_dataorder.engine.log import Printed
from pytest_dataorder.rank.recording.digest import digest_of
from pytest_dataorder.records.history import Batch, Stream
from pytest_dataorder.records.options import Allow
from pytest_dataorder.records.report import CellReport
from pytest_dataorder.records.results import failed
from pytest_dataorder.records.words import summary_of
from pytest_dataorder.report.grid import grid
from pytest_dataorder.report.terminal import explain
from pytest_dataorder.subject.libraries import is_users_code


def resumed(reference, cut, got, **more):
    return continues(history(stream(reference)), [cut], history(stream([got], **more)), Allow(), "after resuming")


def test_samples_are_shown_from_the_first_that_differs():
    result = resumed([[(0,), (*range(20), 20)]], 1, [(*range(20), 99)])
    assert result.first_difference == (
        "the first wrong batch is at step 1 of epoch 0, on rank 0. Its first 20 samples are right:",
        "  expected  samples [..., 18, 19, 20]",
        "  got       samples [..., 18, 19, 99]",
    )


def holding(batch):
    digest = digest_of(batch)
    return Stream([0], [digest.whole], [digest.whole], [Batch(None, digest.fields)], ())


def test_of_several_fields_one_is_shown_whose_first_values_differ():
    late, early = torch.zeros(100), torch.zeros(100)
    late[50] = early[0] = 1
    expected, got = {"a": torch.zeros(100), "b": torch.zeros(100), "c": 0}, {"a": late, "b": early, "c": 1}
    _, *values = first_mismatch(0, holding(expected), 0, holding(got), 0)
    assert [line.split()[1] for line in values] == ["b", "b"]


@pytest.mark.parametrize(
    ("differing", "equal", "is_suggested"),
    [
        (torch.zeros(4), torch.ones(4, 8), True),  # a timestamp for each sample
        (0.5, torch.ones(4), True),  # one for the batch
        (torch.zeros(4, 8), torch.ones(4, 8), False),  # input_ids beside an attention_mask
        (torch.zeros(4, 8), torch.ones(4, 8, 8), False),
        (torch.zeros(4, 3, 8, 8), torch.ones(4), False),  # images beside their labels
        (torch.zeros(4), torch.ones(4), False),
    ],
)
def test_ignore_is_never_suggested_for_the_main_input(differing, equal, is_suggested):
    expected, got = (holding({"x": value, "other": equal}) for value in (differing, differing + 1))
    assert ("ignore='x'" in "".join(about_ignoring(expected, 0, got, 0))) == is_suggested


def test_ignore_is_not_suggested_for_other_samples():
    (epoch,) = distinct_epochs(1, 4)
    assert "ignore=" not in resumed([epoch], 2, epoch[1:]).message


def test_equal_batches_are_not_said_to_differ():
    (epoch,) = distinct_epochs(1, 4)
    result = resumed([epoch] * 3, 4, epoch * 3)
    assert "expected  the end of the run" in result.message


def test_it_recovers_only_if_it_is_back_in_step():
    first, second, third = distinct_epochs(3, 4)
    assert "right again from epoch 2 on\n" in resumed([first, second, third], 6, first[2:] + third).message
    assert "come 2 steps too early" in resumed([first, second, third], 6, third).message


def test_workers_that_interleave_anew_after_a_skip_have_not_reshuffled():
    (epoch,) = distinct_epochs(1, 12)
    assert resumed([epoch], 2, [epoch[at] for at in (4, 3, 6, 5, 8, 7, 10, 9, 11)]).symptom == "skipped"
    assert resumed([epoch], 2, [epoch[at] for at in (2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 11)]).symptom == "repeated"


def test_fields_are_named_as_users_reach_them():
    @dataclass(slots=True)
    class Slotted:
        text: str
        x: object

    @dataclass(slots=True, frozen=True)
    class Frozen:
        text: str
        x: object

    for kind in (Slotted, Frozen):
        assert set(digest_of(kind("a", torch.ones(1))).fields) == {"text", "x"}
    assert set(digest_of(({"x": torch.ones(1)}, torch.ones(1))).fields) == {"batch[0].x", "batch[1]"}


def test_a_failure_carries_its_usual_fix():
    report = CellReport("test_it.py::test", 1, 0, 0, {"repeat": failed("hash-seed", "it differs")})
    assert "Fix:   Sort the set" in explain([report])


def test_the_grid_tells_tests_apart():
    def cell(nodeid, **more):
        return CellReport(nodeid, 1, 0, 0, {"repeat": failed("unseeded", "")}).to_dict() | more

    long = f"test_{'x' * 90}[ranks1-workers0]"
    cells = [cell(f"{file}::test[ranks1-workers0]") for file in ("a.py", "b.py")] + [
        cell(f"a.py::{long}", xfailed=True)
    ]
    assert [row.split() for row in grid(cells)[1:]] == [
        ["a.py::test[ranks1-workers0]", "FAIL"],
        ["b.py::test[ranks1-workers0]", "FAIL"],
        [f"{long[:43]}...{long[-24:]}", "xfail"],
    ]


def test_a_warning_is_printed_once():
    printed, warning = Printed(), "/lib/loader.py:7: UserWarning: old\n  call()\n"
    printed.add("repeat", {0: f"{warning}I am 0\n", 1: f"{warning}I am 1\n", 2: warning, 3: "alike\n", 4: "alike\n"})
    parts = {"rank 0": f"{warning}I am 0", "rank 1": "I am 1", "ranks 3 to 4": "alike"}
    assert str(printed) == "".join(f"--- {ranks}, repeat ---\n{text}\n" for ranks, text in parts.items())


@pytest.mark.parametrize(
    ("message", "summary"),
    [
        ("", "ValueError"),
        ("no such key", "ValueError: no such key"),
        ("The load failed. \nTry again.", "ValueError: The load failed."),
        ("\n  It started before the\n  process was ready.", "ValueError: It started before the ..."),
    ],
)
def test_an_error_that_is_cut_in_the_middle_of_a_sentence_shows_it(message, summary):
    assert summary_of(ValueError(message)) == summary


def test_the_stub_of_a_console_script_is_no_place_to_point_to():
    stub = f"{sysconfig.get_path('scripts')}/pytest"
    assert [is_users_code(file) for file in (stub, pytest.__file__, __file__)] == [False, False, True]
