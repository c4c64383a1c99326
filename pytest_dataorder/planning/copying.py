"""Where a script's reference copies its folder."""

from ..compare.cuts import evenly
from ..compare.scripts.files import Files
from ..model.history import Stream
from .thresholds import FEWEST_COPIES, MOST_COPIED_BYTES


def chosen(stream: Stream, most: int) -> list[int]:
    """Spread out, and fewer if their copies would be large."""
    files = Files(stream.facts.script.writes)
    changes = files.changes(len(stream))
    room = MOST_COPIED_BYTES + files.bytes_to_copy(changes[-1:])
    for number in range(min(most, len(changes)), 0, -1):
        positions = _spread(stream, changes, number)
        if number <= FEWEST_COPIES or files.bytes_to_copy(positions) <= room:
            return positions
    return []


def _spread(stream: Stream, changes: list[int], number: int) -> list[int]:
    """Faults gather at the ends of epochs, so up to a third go there."""
    ends = {span.stop for span in stream.epochs}
    at_ends = evenly([at for at in changes if at in ends], number // 3)
    return sorted(at_ends + evenly([at for at in changes if at not in at_ends], number - len(at_ends)))
