import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from histories import distinct_epochs, history, stream
from PIL import Image

from pytest_dataorder.checks.batches.resume import continues
from pytest_dataorder.records.history import Batch, Stream
from pytest_dataorder.records.options import Allow
from pytest_dataorder.records.report import CellReport
from pytest_dataorder.records.results import Curve, failed, passed, skipped
from pytest_dataorder.records.warnings import ResumedByReplay
from pytest_dataorder.report.documents import as_html
from pytest_dataorder.report.grid import grid
from pytest_dataorder.report.terminal import explain

EPOCHS = distinct_epochs(3, 8)
FLAT = [batch for epoch in EPOCHS for batch in epoch]
FAULTS = {"repeat": FLAT[10:], "skip": FLAT[15:], "epoch": FLAT[5:8] + FLAT[16:]}
HOSTILE = "<script>document.title = 'run'</script><img src=x>"


def resumed_with(batches):
    return continues(history(stream(EPOCHS)), [13], history(stream([batches])), Allow(), "after resuming")


def cell(results, nodeid="test_data.py::test[ranks1-workers0]"):
    return CellReport(nodeid, 1, 0, 0.1, results)


def test_the_timeline_shows_which_epoch_the_batches_are_from():
    text = explain([cell({"mid-epoch-n": resumed_with(FAULTS["epoch"])})], lambda check: f"again {check}")
    assert "  uninterrupted   ........  .....|...  ........\n  resumed                        |000  ........\n" in text
    assert text.endswith("Rerun: again mid-epoch-n")


def test_checks_that_fail_the_same_way_are_told_once():
    results = {"mid-epoch-0": FAULTS["skip"], "mid-epoch-n": FAULTS["repeat"], "last-batch": FLAT[16:]}
    text = explain([cell({name: resumed_with(batches) for name, batches in results.items()})])
    assert (text.count(": skipped"), text.count(": repeated")) == (1, 1)
    assert "The last-batch check finds the same" in text


def test_a_failure_at_64_ranks_and_100_000_steps_fits_one_screen():
    def numbers(start):
        column = range(start, 100_000)
        return Stream([at // 5000 for at in column], column, column, [Batch(None, {})] * len(column), ())

    result = continues(
        history(*[numbers(0)] * 64), [52_501] * 64, history(*[numbers(52_499)] * 64), Allow(), "after resuming"
    )
    text = explain([cell({"mid-epoch-n": result})])
    assert "all ranks go back by 2 batches" in text
    assert text.isascii()
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 120


def test_the_state_is_plotted_for_both_runs():
    curve = Curve("the learning rate", 1, ((1, 0.1), (2, 0.2)), ((2, 0.1), (3, 0.2)))
    page = as_html([cell({"state": failed("schedule", "it differs", curves=(curve, curve))}).to_dict()], {})
    assert page.count("<polyline") == 4


def test_the_grid_stars_a_pass_with_a_warning():
    noted = passed().with_warnings(ResumedByReplay())
    report = cell({"mid-epoch-0": noted, "twice": noted, "repeat": passed(), "partition": skipped("one rank")})
    cells = [replace(report, warnings=noted.warnings).to_dict()]
    assert grid(cells)[1].split()[1:] == ["ok*", "ok*", "ok", "-"]


def test_control_characters_do_not_reach_the_terminal():
    assert "\\x1b[2J" in explain([cell({"repeat": failed("crash", "raised \x1b[2J")})])


@pytest.fixture
def browse(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this test needs Chromium on PATH")

    def run(cells, *actions):
        page = tmp_path / "report.html"
        page.write_text(as_html([each.to_dict() for each in cells], {"torch": HOSTILE}), encoding="utf-8")
        flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
        flags += [
            "disable-component-update",
            "disable-sync",
            f"user-data-dir={tmp_path / 'profile'}",
            "window-size=900,1400",  # a busy machine may leave the bottom of a screenshot unpainted
        ]
        flags += ["no-sandbox"] * (os.geteuid() == 0)
        command = [chromium, *(f"--{flag}" for flag in flags), *actions, page.as_uri()]
        return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout

    return run


def test_users_text_stays_text_in_a_browser(browse):
    result = resumed_with([(HOSTILE,), *FLAT[14:]])
    page = browse([cell({"mid-epoch-n": result}, f"test_data.py::test[{HOSTILE}]")], "--dump-dom")
    assert "<title>pytest-dataorder report</title>" in page
    assert page.count("&lt;script&gt;") >= 4
    assert not re.search(r"<(script|img|link)\b", page)


def test_a_repeat_a_skip_and_a_wrong_epoch_are_drawn_in_their_own_colours(browse, tmp_path):
    colours = {"repeat": (0xD5, 0x5E, 0x00), "skip": (0x00, 0x72, 0xB2), "epoch": (0x9B, 0x3F, 0xB5)}
    for name, batches in FAULTS.items():
        browse([cell({"mid-epoch-n": resumed_with(batches)})], f"--screenshot={tmp_path / name}.png")
        with Image.open(tmp_path / f"{name}.png") as shot:
            pixels = {colour: number for number, colour in shot.convert("RGB").getcolors(1 << 24)}
        assert all(pixels[colours[name]] > pixels.get(colours[other], 0) for other in colours if other != name)


@pytest.mark.parametrize("is_dark", [False, True])
def test_the_first_screen_of_100_tests_shows_the_one_that_failed(browse, tmp_path, is_dark):
    cells = [cell({"mid-epoch-n": passed()}, f"test_data.py::test_{number}") for number in range(99)]
    cells.append(cell({"mid-epoch-n": resumed_with(FAULTS["skip"])}))
    browse(cells, f"--screenshot={tmp_path}/top.png", f"--blink-settings=preferredColorScheme={int(not is_dark)}")
    red = (0x5E, 0x21, 0x21) if is_dark else (0xFB, 0xDE, 0xDB)
    with Image.open(tmp_path / "top.png") as shot:
        heading, first_rows = (shot.convert("RGB").crop((0, top, 900, top + 100)) for top in (0, 110))
    assert all(red in {colour for _, colour in part.getcolors(1 << 24)} for part in (heading, first_rows))
