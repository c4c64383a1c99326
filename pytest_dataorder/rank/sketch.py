"""Remembers, in fixed space, which samples an epoch held. `variety` uses it when there are no ids."""

import heapq
from collections import Counter, defaultdict
from typing import Any

import numpy
from xxhash import xxh3_64_intdigest

from ..model.history import SKETCH_SIZE, Sketch

_ROW_BYTES = 1024  # of a longer row only the middle is read, which keeps recording fast
_MOST_ROWS = 4096


class Sketcher:
    def __init__(self) -> None:
        self._rows: Counter[str] = Counter()
        self._hashes: defaultdict[str, set[int]] = defaultdict(set)

    def see(self, field: str, value: Any, digest: int) -> None:
        if isinstance(value, list):
            rows = [xxh3_64_intdigest(ascii(item).encode()) for item in value[:_MOST_ROWS]]
        elif isinstance(value, numpy.ndarray) and value.ndim and value.nbytes and "[*]" not in field:
            data = numpy.ascontiguousarray(value[:_MOST_ROWS]).reshape(-1).view(numpy.uint8).data
            width = value.nbytes // len(value)
            taken = min(width, _ROW_BYTES)
            rows = [xxh3_64_intdigest(data[at : at + taken]) for at in range((width - taken) // 2, len(data), width)]
        else:
            rows = [digest]
        self._rows[field] += len(rows)
        self._hashes[field].update(rows)
        if len(self._hashes[field]) > 8 * SKETCH_SIZE:
            self._hashes[field] = set(heapq.nsmallest(SKETCH_SIZE, self._hashes[field]))

    def sketches(self) -> dict[str, Sketch]:
        return {
            field: Sketch(self._rows[field], frozenset(heapq.nsmallest(SKETCH_SIZE, hashes)))
            for field, hashes in self._hashes.items()
        }
