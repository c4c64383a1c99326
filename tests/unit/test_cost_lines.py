"""The four closing lines."""

from pytest_dataorder.records.history import Cut
from pytest_dataorder.records.report import CellReport
from pytest_dataorder.records.results import failed, passed, skipped
from pytest_dataorder.records.warnings import InexactResume, StateLost
from pytest_dataorder.report import costs
from pytest_dataorder.report.documents import as_html
from pytest_dataorder.report.spelling import as_flags

DRAWS = failed("values", "other values", cut=Cut(1, 0), harmless=True, accepted_by=("values",))


def cell(name="test_it", warnings=(), **results):
    return CellReport(f"test_x.py::{name}", 1, 0, 1.0, results, "script", warnings=warnings).to_dict()


def test_what_was_not_checked_names_its_check():
    assert costs.costs(cell(repeat=passed(), state=skipped("the job steps no torch optimizer"))) == {
        "data": "not checked after a restart: that is the sweep check",
        "draws": "not compared, for want of a restart with the right data",
        "state": "not checked: the job steps no torch optimizer",
        "progress": 'not checked: add checks=["default", "progress"]',
    }


def test_harmless_draws_are_no_wrong_data_and_hide_no_lost_state():
    found = cell(sweep=DRAWS, twice=DRAWS, state=failed("weights", "`ema` is not restored"))
    data, draws, state, _ = costs.lines(found)
    assert data == "data      a restart loses and repeats no sample"
    assert draws.endswith('harmless: accept it with allow={"values": True}')
    assert state == "state     LOST: `ema` is not restored (state)"
    assert as_flags(draws).endswith("--allow=values")


def test_state_that_a_kill_loses_is_told_under_state():
    lines = costs.costs(cell(sweep=passed(), state=passed(), torn=failed("optimizer", "`exp_avg` differs")))
    assert (lines["data"], lines["state"]) == (
        "a restart loses and repeats no sample",
        "LOST: `exp_avg` differs (torn)",
    )


def test_warnings_reach_the_lines_by_their_kind_and_fields():
    def lines(warning):
        return costs.costs(cell(warnings=[warning], sweep=passed().with_warnings(warning)))

    assert lines(InexactResume(lost=0, repeated=0))["data"] == "a restart loses and repeats no sample"
    assert lines(InexactResume(lost=3, repeated=0))["data"] == "some samples are lost or repeated, within allow"
    assert lines(StateLost("`ema` differs"))["state"] == "LOST, as a note: `ema` differs"
    assert InexactResume(3, 0).to_dict().items() >= {"kind": "inexact-resume", "lost": 3, "repeated": 0}.items()


def test_pytests_summary_leaves_clean_cells_out_and_joins_equal_ones():
    cells = [cell("test_clean", sweep=passed()), cell("test_a", sweep=DRAWS), cell("test_b", sweep=DRAWS)]
    _, names, *lines = costs.summary(cells)
    assert ("test_a" in names, "test_b" in names, "test_clean" in names, len(lines)) == (True, True, False, 4)


def test_the_report_begins_with_them():
    page = as_html([cell(sweep=DRAWS)], {})
    assert page.index("harmless: accept it") < page.index("other values")
