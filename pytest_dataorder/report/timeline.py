"""Draws resumed streams under their reference, in plain ASCII."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ..records.results import Span, Trace

_WIDTH = 72
_MOST_EPOCHS = 6
_GLYPHS = {"same": ".", "values": "~", "earlier": "<", "later": ">", "foreign": "?", "missing": "-"}
_LEGEND = {
    "|": "the cut",
    "0": "from that epoch",
    "<": "behind",
    ">": "ahead",
    "~": "other values",
    "?": "not in the reference",
    "-": "never came",
}


def timeline(traces: Sequence[Trace], epoch: int) -> list[str]:
    """`epoch` is kept in view when there are too many to draw."""
    first = traces[0]
    starts = [0, *accumulate(first.epoch_sizes)]
    low = max(0, min(epoch - 1, len(first.epoch_sizes) - _MOST_EPOCHS))
    blocks = [
        (f"epoch {index}", starts[index], starts[index + 1])
        for index in range(low, min(low + _MOST_EPOCHS, len(first.epoch_sizes)))
    ]
    end = max((span.start + span.length for trace in traces for span in trace.spans[-1:]), default=0)
    if end > starts[-1] == blocks[-1][2]:
        blocks.append(("extra", starts[-1], end))
    scale = -(-max(stop - start for _, start, stop in blocks) // (_WIDTH // len(blocks) - 3))

    whole = Trace(0, first.epoch_sizes, first.cut, (Span(0, starts[-1], "same", 0),))
    rows = [("", [title for title, _, _ in blocks])]
    for label, trace in [("reference", whole), *((f"rank {trace.rank}", trace) for trace in traces)]:
        rows.append((label, [_block(trace, starts, start, stop, scale) for _, start, stop in blocks]))
    widths = [max(len(cells[index]) for _, cells in rows) for index in range(len(blocks))]
    lines = [f"{label:<12}" + "  ".join(map(str.ljust, cells, widths)).rstrip() for label, cells in rows]

    used = {"0" if glyph.isdigit() else glyph for _, cells in rows[1:] for glyph in "".join(cells)}
    legend = [f"{'0-9' if glyph == '0' else glyph} {meaning}" for glyph, meaning in _LEGEND.items() if glyph in used]
    return [*lines, " " * 12 + f"({', '.join(legend + [f'{scale:,} steps a column'] * (scale > 1))})"]


def _block(trace: Trace, starts: list[int], start: int, stop: int, scale: int) -> str:
    cut = trace.cut if trace.cut is not None and (start < trace.cut <= stop or trace.cut == start == 0) else None
    parts = [(start, stop)] if cut is None else [(start, cut), (cut, stop)]
    return "|".join(
        "".join(_glyph(trace, starts, at, min(at + scale, high)) for at in range(low, high, scale))
        for low, high in parts
    )


def _glyph(trace: Trace, starts: list[int], low: int, high: int) -> str:
    spans = [span for span in trace.spans if span.start < high and low < span.start + span.length]
    span = next((span for span in spans if span.relation != "same"), spans[0] if spans else None)
    if span is None:
        return " "
    if span.relation == "epoch" and span.source is not None:
        return str((bisect_right(starts, span.source + max(0, low - span.start)) - 1) % 10)
    return _GLYPHS[span.relation]
