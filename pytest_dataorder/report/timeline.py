"""Draws each rank's batches under those of the uninterrupted run (the reference), in ASCII."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ..records.results import Span, Trace

_WIDTH = 72
_MOST_EPOCHS = 6
_GLYPHS = {"same": ".", "values": "~", "earlier": "<", "later": ">", "foreign": "?", "missing": "-"}
_LEGEND = {
    ".": "the right batch",
    "|": "checkpoint",
    "0": "from that epoch",
    "<": "an earlier batch",
    ">": "a later batch",
    "~": "other values",
    "?": "an unknown batch",
    "-": "missing",
}
_LABEL_WIDTH = 16


def timeline(traces: Sequence[Trace], epoch: int) -> list[str]:
    """Returns the lines of the drawing: the epoch titles, the reference, a row for each rank, and a legend.

    `epoch` is kept in view when there are too many epochs to draw them all.
    """
    first = traces[0]
    starts = [0, *accumulate(first.epoch_sizes)]
    blocks = _visible_blocks(traces, starts, epoch)
    longest_block = max(stop - start for _, start, stop in blocks)
    columns_per_block = _WIDTH // len(blocks) - 3
    scale = -(-longest_block // columns_per_block)  # The steps per column, rounded up.

    reference = Trace(0, first.epoch_sizes, first.cut, (Span(0, starts[-1], "same", 0),))
    rank_traces = [(f"rank {trace.rank}", trace) for trace in traces]
    if len(traces) == 1 and first.rank == 0:
        rank_traces = [("another run" if first.cut is None else "resumed", first)]
    rows = [("", [title for title, _, _ in blocks])]
    for label, trace in [("uninterrupted", reference), *rank_traces]:
        rows.append((label, [_block(trace, starts, start, stop, scale) for _, start, stop in blocks]))
    widths = []
    for index in range(len(blocks)):
        widths.append(max(len(cells[index]) for _, cells in rows))
    lines = [f"{label:<{_LABEL_WIDTH}}" + "  ".join(map(str.ljust, cells, widths)).rstrip() for label, cells in rows]

    drawn = "".join(text for _, cells in rows[1:] for text in cells)
    return [*lines, " " * _LABEL_WIDTH + _legend(drawn, scale)]


def _visible_blocks(traces: Sequence[Trace], starts: list[int], epoch: int) -> list[tuple[str, int, int]]:
    """Returns the title, start and stop of each epoch to draw. `starts` holds the steps at which epochs begin.

    If the last epoch is in view and a rank runs past its end, an "extra" block follows.
    """
    epoch_count = len(traces[0].epoch_sizes)
    first_shown = max(0, min(epoch - 1, epoch_count - _MOST_EPOCHS))
    shown = range(first_shown, min(first_shown + _MOST_EPOCHS, epoch_count))
    blocks = [(f"epoch {index}", starts[index], starts[index + 1]) for index in shown]
    last_spans = [trace.spans[-1] for trace in traces if trace.spans]
    end = max((span.start + span.length for span in last_spans), default=0)
    if end > starts[-1] and starts[-1] == blocks[-1][2]:
        blocks.append(("extra", starts[-1], end))
    return blocks


def _legend(drawn: str, scale: int) -> str:
    """Explains the glyphs that occur in `drawn`, and the scale if a column stands for several steps."""
    used = {"0" if glyph.isdigit() else glyph for glyph in drawn}
    entries = []
    for glyph, meaning in _LEGEND.items():
        if glyph in used:
            symbol = "0-9" if glyph == "0" else glyph
            entries.append(f"{symbol} {meaning}")
    if scale > 1:
        entries.append(f"{scale:,} steps a column")
    return "   ".join(entries)


def _block(trace: Trace, starts: list[int], start: int, stop: int, scale: int) -> str:
    """Draws the steps from `start` to `stop`, at `scale` steps per glyph, with a bar where the checkpoint was saved."""
    cut = trace.cut
    if cut is not None and (start < cut <= stop or cut == start == 0):
        parts = [(start, cut), (cut, stop)]
    else:
        parts = [(start, stop)]
    texts = []
    for low, high in parts:
        glyphs = [_glyph(trace, starts, step, min(step + scale, high)) for step in range(low, high, scale)]
        texts.append("".join(glyphs))
    return "|".join(texts)


def _glyph(trace: Trace, starts: list[int], low: int, high: int) -> str:
    """Returns the glyph for the steps from `low` to `high`. The first difference among them wins over any match."""
    spans = [span for span in trace.spans if span.start < high and low < span.start + span.length]
    if not spans:
        return " "
    span = next((span for span in spans if span.relation != "same"), spans[0])
    if span.relation == "epoch" and span.source is not None:
        step_in_reference = span.source + max(0, low - span.start)
        source_epoch = bisect_right(starts, step_in_reference) - 1
        return str(source_epoch % 10)
    return _GLYPHS[span.relation]
