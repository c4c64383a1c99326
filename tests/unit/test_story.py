"""What the reports say and in which order, on results that are built by hand."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pytest_dataorder.engine.status import Status
from pytest_dataorder.records.history import Cut
from pytest_dataorder.records.report import CellReport, JobSummary
from pytest_dataorder.records.results import Evidence, Loss, failed, inconclusive, passed, skipped
from pytest_dataorder.records.warnings import InexactResume, ResumedByReplay, RngNotRestored, StateLost
from pytest_dataorder.records.words import sentence
from pytest_dataorder.report import progress_bar, story, terminal
from pytest_dataorder.report.documents import as_html, as_markdown
from pytest_dataorder.report.spelling import as_flags
from pytest_dataorder.report.terminal import Layout
from pytest_dataorder.report.topics import topics

JOB = JobSummary(
    ranks=2, device="simulated gpu", strategy="DDP", precision="bfloat16", steps=24, epochs=3, checkpoints=4
)
SWEPT = passed("4 checkpoints")
RESTORED = passed("weights and AdamW are restored", evidence=Evidence(restarts=4, tensors=28))
HARMLESS = failed("values", "other values", cut=Cut(1, 0), harmless=True, accepted_by=("values",))
REPEATS = failed("repeated", "the job goes back", cut=Cut(1, 0), loss=Loss(0, 40, "sample"))


def cell(name="train.py", ranks=2, warnings=(), skip=(), **results):
    nodeid = f"test_x.py::{name}[ranks{ranks}-workers0]"
    job = replace(JOB, ranks=ranks)
    return CellReport(nodeid, ranks, 0, 1.0, results, "script", warnings=warnings, job=job, skip=skip).to_dict()


def lines(one_cell):
    return {topic.name: f"{topic.mark} {as_flags(topic.text)}" for topic in topics(one_cell)}


def test_what_was_run():
    assert story.what_each_test_ran([cell()]) == [
        "train.py: 2 ranks, DDP, bf16, simulated GPU; 24 steps in 3 epochs; 4 checkpoints"
    ]
    (line,) = story.what_each_test_ran([cell(name, ranks) for name in "ab" for ranks in (1, 2)])
    assert line.startswith("a and b: 1 to 2 ranks, DDP")


def test_the_result_counts_checks_and_distinct_warnings():
    results = {"sweep": REPEATS, "twice": skipped("no"), "repeat": passed(), "state": inconclusive("no")}
    cells = [cell(ranks=ranks, warnings=[ResumedByReplay()], **results) for ranks in (1, 2)]
    assert story.result_line(cells) == "2 failed, 2 inconclusive, 1 warning, 2 passed"
    assert story.outcome([*cells, cell("other", repeat=passed())]).startswith("2 of 3 tests failed")
    expected = [cell(sweep=replace(REPEATS, status="known")), cell("other", sweep=REPEATS) | {"xfailed": True}]
    assert story.outcome(expected) == "No failure in 2 tests. Checks: 2 expected failures, 0 passed"


FORMATS = {
    "command": lambda cells: terminal.for_the_command(cells, Layout()),
    "pytest": lambda cells: terminal.for_pytests_summary(cells, cells, Layout()),
    "markdown": lambda cells: as_markdown(cells, {}, str).replace("\\", ""),
    "html": lambda cells: as_html(cells, {}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_tells_the_same_story_and_each_failure_once(name):
    results = {"twice": REPEATS, "sweep": replace(REPEATS, extent="from 3 of 4 checkpoints")}
    text = FORMATS[name]([cell(ranks=ranks, warnings=[ResumedByReplay()], **results) for ranks in (1, 2)])
    told = ["24 steps in 3 epochs", "Data is repeated after a resume, from 3 of 4 checkpoints", "by replay"]
    if name != "command":  # whose last line is the result
        told.insert(0, "2 of 2 tests failed")
    assert sorted(told, key=text.index) == told
    assert (text.count("Data is repeated"), text.count("by replay")) == (1, 1)
    assert text.count("The job goes back") == (name != "pytest")  # which has printed that with the failed test


def test_failures_with_other_causes_or_in_other_tests_are_each_told():
    caused = replace(REPEATS, headline="another", causes=("the buffer",))
    assert len(story.failures([cell(ranks=1, sweep=REPEATS), cell(ranks=2, sweep=caused)])) == 2
    assert len(story.failures([cell("a", sweep=REPEATS), cell("b", sweep=REPEATS)])) == 2


def test_one_cause_is_told_once_by_its_worst_failure():
    results = {"twice": replace(HARMLESS, causes=("the RNG",)), "sweep": replace(REPEATS, causes=("the RNG",))}
    assert [failure.tag for failure in story.failures([cell(**results)])] == ["sweep: repeated"]


def test_the_topics_of_a_pass():
    assert lines(cell(sweep=SWEPT, state=RESTORED)) == {
        "data": "ok no sample is skipped or repeated after a restart from 4 checkpoints",
        "rng": "ok the data and the model get the same random numbers after a restart",
        "state": "ok weights and AdamW are restored (28 tensors compared in 4 restarts)",
        "progress": "- add --checks=all to try kills and signals",
    }


def test_the_models_random_numbers_are_not_said_to_be_the_same_unless_we_compared_them():
    allowing = cell(sweep=SWEPT, state=RESTORED) | {"allow": {"values": True}}
    assert ["the model" in lines(found)["rng"] for found in (cell(sweep=SWEPT), allowing)] == [False, False]


def test_a_check_is_marked_for_a_warning_of_its_own_only():
    warned = passed("9 half-written checkpoints").with_warnings(ResumedByReplay())
    assert lines(cell(sweep=SWEPT, torn=warned))["torn"].startswith("WARN")
    assert lines(cell(sweep=warned, torn=warned))["torn"].startswith("ok")


def test_a_short_reason_for_no_verdict_is_the_title():
    short, long = (story.failures([cell(sweep=inconclusive("x" * length))])[0] for length in (70, 71))
    assert (short.title, short.parts(str)) == (f"No verdict: {'x' * 70}", [])
    assert (long.title, len(long.parts(str))) == ("No verdict", 1)


@pytest.mark.parametrize("result", [inconclusive("no checkpoint"), failed("crash", "it raised")])
def test_a_topic_is_not_ok_for_sharing_its_failure_with_another(result):
    assert list(lines(cell(sweep=result, state=result))) == ["data"]
    assert list(lines(cell(state=result, sweep=result))) == ["state"]


def test_no_line_suggests_a_check_that_cannot_apply():
    assert lines(cell(sweep=REPEATS)) == {"data": "FAIL 40 samples repeated"}
    assert set(lines(cell(sweep=SWEPT, skip=("state", "progress")))) == {"data", "rng"}
    assert lines(cell(repeat=passed())) == {
        "data": "- not compared after an ordinary restart; the sweep check does that"
    }
    assert lines(cell(twice=passed()) | {"driver": "own loop"}) == {}


def test_other_random_numbers_are_no_wrong_data_and_hide_no_lost_state():
    found = lines(cell(sweep=HARMLESS, twice=HARMLESS, state=failed("weights", "`ema` is not restored")))
    assert found["data"] == "ok no sample is skipped or repeated"
    assert found["rng"] == "FAIL other random numbers after a restart, which is harmless"
    assert found["state"] == "FAIL weights are not restored"


def test_state_that_a_kill_loses_is_told_under_state():
    found = lines(cell(sweep=SWEPT, state=RESTORED, torn=failed("optimizer", "`exp_avg` differs", cut=Cut(0, 1))))
    assert found["data"].startswith("ok")
    assert found["state"] == "FAIL the optimizer's state is not restored after a kill during a save"


@pytest.mark.parametrize(
    ("warning", "warned"),
    [
        (InexactResume(lost=0, repeated=0), ["rng"]),
        (InexactResume(lost=3, repeated=0), ["data", "rng"]),
        (RngNotRestored("torch's RNG", "", ""), ["rng"]),
        (StateLost("`ema` differs"), ["state"]),
    ],
)
def test_warnings_reach_the_topics_by_their_kind_and_fields(warning, warned):
    found = lines(cell(warnings=[warning], sweep=SWEPT, state=RESTORED))
    assert [name for name, text in found.items() if text.startswith("WARN")] == warned


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("the job hangs", "The job hangs."),
        ("dataset.buffer is empty", "dataset.buffer is empty."),
        ("torchrun rejects it", "torchrun rejects it."),
        ("accept it with --allow=values", "Accept it with --allow=values"),
        ("rank 0 raised KeyError: 'x'", "Rank 0 raised KeyError: 'x'"),
    ],
)
def test_a_sentence_leaves_code_as_it_is(clause, expected):
    assert sentence(clause) == expected


def test_text_is_wrapped_only_for_a_known_width_and_a_traceback_never():
    prose, traceback = "word " * 40 + "end", "  ValueError: use steps=3 " + "x " * 80 + "end"
    (failure,) = story.failures([cell(sweep=failed("crash", prose, traceback))])
    wrapped = Layout(as_flags, 60).explanation(failure)
    assert (len(Layout().explanation(failure)), len(wrapped), wrapped[-1].strip()) == (2, 5, traceback.strip())


def test_an_interrupt_tells_what_is_not_confirmed_as_such():
    status = Status("checking", runs_done=5, unconfirmed={"repeat": passed(), "sweep": REPEATS, "twice": skipped("")})
    assert terminal.after_an_interrupt(status, Layout()).splitlines() == [
        "Interrupted after 5 runs, while checking.",
        "So far there is no difference in repeat.",
        "The sweep check has found this, which is not confirmed yet:",
        "  The job goes back.",
    ]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress_bar, "time", clock)
    return clock


def test_a_log_shows_progress_after_8_seconds_and_then_every_30(clock):
    written = []
    bar = progress_bar.ProgressBar("train.py", written.append, lambda: None, line_is_taken=False)
    for clock.now in (7, 8, 37):
        bar.show(Status())
    clock.now = 38
    bar.show(Status("checking", runs_done=2, runs_expected=5))
    clock.now = 68
    bar.show(Status(has_started_over=True))
    assert written == [
        "train.py: running the job once [00:08]\n",
        "train.py: checking, 2 of about 5 runs [00:38, about 00:57 left]\n",
        "train.py: running the job once (starting over) [01:08]\n",
    ]


def test_the_bar_fits_the_terminal_and_estimates_by_the_recent_runs(clock):
    written = []
    bar = progress_bar.ProgressBar("train.py", written.append, lambda: 80, line_is_taken=False)
    for runs_done, clock.now in enumerate((100, *range(101, 109)), 1):  # the first run is far the longest
        bar.show(Status("checking", runs_done, runs_expected=19))
    line = written[-1].removeprefix("\r\x1b[K")
    assert re.fullmatch(r"checking \|#+\d? +\| 9 of about 19 runs \[01:48, about 00:10 left\]", line)
    assert len(line) < 80
