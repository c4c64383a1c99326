"""Where messages and reports leave something out, with a case on either side of each limit."""

import os
from types import SimpleNamespace

import pytest
from histories import distinct_epochs, history, stream

from pytest_dataorder.checks import lock
from pytest_dataorder.checks.batches.resume import continues
from pytest_dataorder.disk.journal import RunFolder
from pytest_dataorder.engine.log import Printed
from pytest_dataorder.frontend.plugin.summary import Summary
from pytest_dataorder.launch import stack_traces
from pytest_dataorder.launch.run import Output
from pytest_dataorder.rank.lifecycle import run_error_of
from pytest_dataorder.records.history import Facts
from pytest_dataorder.records.options import Allow
from pytest_dataorder.records.report import CellReport
from pytest_dataorder.records.results import failed, passed
from pytest_dataorder.report import documents, grid
from pytest_dataorder.report.timeline import timeline


def cell(name, result):
    return CellReport(f"test_data.py::{name}", 1, 0, 0.1, {"sweep": result}, "script").to_dict()


def restart_with(batches, epochs, ranks=1):
    return continues(
        history(*[stream(epochs)] * ranks), [0] * ranks, history(*[stream([batches])] * ranks), Allow(), ""
    )


@pytest.mark.parametrize(("batches", "where"), [(128, "step 101"), (129, "a step from 100 to 101")])
def test_a_lock_names_the_very_step_in_an_epoch_of_up_to_128_batches(batches, where):
    (epoch,) = distinct_epochs(1, batches)
    locked = lock.fingerprint(history(stream([epoch])), {})
    epoch[101] = (-1, -2)
    result = lock.compare_orders(locked, lock.fingerprint(history(stream([epoch])), {}, like=locked))
    assert result.headline == f"the first batch that differs is at {where} of epoch 0"


@pytest.mark.parametrize(("ranks", "drawn"), [(4, [0, 1, 2, 3]), (5, [0, 1, 2, 3])])
def test_four_ranks_are_drawn(ranks, drawn):
    (epoch,) = distinct_epochs(1, 8)
    result = restart_with(epoch[1:], [epoch], ranks)
    assert "all ranks" in result.headline
    assert [trace.rank for trace in result.traces] == drawn


@pytest.mark.parametrize(("batches", "spans"), [(400, 400), (401, 201)])
def test_a_scattered_order_is_drawn_in_up_to_400_pieces(batches, spans):
    (epoch,) = distinct_epochs(1, batches)
    (trace,) = restart_with(epoch[::-1], [epoch]).traces
    assert (len(trace.spans), sum(span.length for span in trace.spans)) == (spans, batches)


@pytest.mark.parametrize(("epochs", "first"), [(6, "epoch 0"), (7, "epoch 1")])
def test_a_timeline_shows_six_epochs_with_the_failure_among_them(epochs, first):
    reference = distinct_epochs(epochs, 4)
    result = restart_with([batch for epoch in reference for batch in epoch][:-1], reference)
    titles = timeline(result.traces, result.epoch)[0].strip()
    assert titles.startswith(first)
    assert titles.endswith(f"epoch {epochs - 1}")


@pytest.mark.parametrize(("texts", "shows_the_last"), [(200, True), (201, False)])
def test_200_different_outputs_are_shown(texts, shows_the_last):
    printed = Printed()
    for run in range(texts):
        printed.add("reference", {0: f"loss {run}."})
    assert (f"loss {texts - 1}." in str(printed)) == shows_the_last


@pytest.mark.parametrize(("characters", "is_cut"), [(200_000, False), (200_001, True)])
def test_the_output_of_a_cell_is_cut_at_200_000_characters(characters, is_cut):
    printed = Printed()
    printed.add("reference", {0: "x" * (characters - len("--- rank 0, reference ---\n\n"))})
    assert str(printed).endswith("[more output left out]\n") == is_cut


@pytest.mark.parametrize(("extra", "gap"), [(0, ""), (2, "\n[2 bytes left out]\n")])
def test_16_kb_are_kept_from_each_end_of_a_ranks_output(tmp_path, extra, gap):
    output = Output(str(tmp_path / "pipe"))
    for part in (b"a" * 16_384, b"b" * extra, b"c" * 16_384):
        os.write(output.descriptor, part)
        output.drain()
    assert output.close().strip("ac") == gap


@pytest.mark.parametrize(("lines", "is_cut"), [(24, False), (25, True)])
def test_a_traceback_of_over_24_lines_loses_its_middle(lines, is_cut):
    recorder = SimpleNamespace(rank=0, misuse=None, saving=None, facts=Facts())
    error = run_error_of(ValueError("\n".join(f"line {line}" for line in range(lines))), recorder)
    assert ("  ..." in error.lines, len(error.lines), error.lines[-1]) == (is_cut, 24, f"line {lines - 1}")


@pytest.mark.parametrize(("frames", "outermost"), [(8, "call_7"), (9, "call_7")])
def test_a_stack_shows_its_eight_innermost_frames(tmp_path, frames, outermost):
    folder = RunFolder(tmp_path)
    with open(folder.of_rank(0, "stacks"), "w") as dump:
        dump.writelines(f'  File "train.py", line 1 in call_{depth}\n' for depth in range(frames))
    stack = stack_traces.written_stack(folder, 0)
    assert (stack[0].split()[-1], stack[-1].split()[-1]) == (outermost, "call_0")


@pytest.mark.parametrize(("ranks", "shows_the_last"), [(4, True), (5, False)])
def test_a_hang_shows_four_different_stacks(ranks, shows_the_last):
    lines = stack_traces.format_stacks({rank: (f"place {rank}",) for rank in range(ranks)})
    assert (f"place {ranks - 1}" in lines) == shows_the_last


@pytest.mark.parametrize(("length", "is_cut"), [(70, False), (71, True)])
def test_a_long_name_in_the_grid_keeps_its_layout(length, is_cut):
    name = "[ranks1-workers0]".rjust(length, "x")
    shown = grid.grid([cell(name, passed())])[1].split()[0]
    assert ("..." in shown, len(shown), shown.endswith("[ranks1-workers0]")) == (is_cut, 70, True)


@pytest.mark.parametrize(("characters", "is_cut"), [(898_000, False), (900_000, True)])
def test_markdown_is_cut_before_github_would_refuse_it(characters, is_cut):
    page = documents.as_markdown([cell("test", failed("crash", "why", "x" * characters))], {}, str)
    assert ("The rest is left out" in page, "| sweep |" in page) == (is_cut, True)


@pytest.mark.parametrize(("cells", "shows_passes"), [(40, True), (41, False)])
def test_a_summary_of_over_40_cells_shows_only_those_that_did_not_pass(cells, shows_passes):
    summary, lines = Summary(None), []
    results = [failed("crash", "why"), *[passed()] * (cells - 1)]
    reported = [cell(f"test_{index}_", result) for index, result in enumerate(results)]
    summary.pytest_runtest_logreport(SimpleNamespace(skipped=False, dataorder_cells=reported))
    terminal = SimpleNamespace(section=lines.append, line=lines.append)
    summary.pytest_terminal_summary(terminal, SimpleNamespace(get_verbosity=lambda: 0))
    text = "\n".join(lines)
    assert "test_0_" in text
    assert ("tests that passed are left out" not in text) == shows_passes


@pytest.mark.parametrize(("workers", "shows_the_last"), [(2, True), (3, False)])
def test_a_hang_shows_the_stacks_of_two_workers(monkeypatch, tmp_path, workers, shows_the_last):
    monkeypatch.setattr(stack_traces, "descendants", lambda rank: [SimpleNamespace(pid=-n) for n in range(workers)])
    monkeypatch.setattr(stack_traces, "_ask", lambda pid, path: (f"place {abs(pid)}",))  # which sends no signal
    (stack,) = stack_traces.ask_for_stacks(RunFolder(tmp_path), {0: os.getpid()}).values()
    assert (f"  place {workers - 1}" in stack) == shows_the_last
