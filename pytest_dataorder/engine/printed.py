"""What the ranks of a cell printed, with each text told once."""

import re

from ..model.words import numbered

_WARNING = re.compile(r"^\S+:\d+: \w*Warning: .*\n(  .*\n)?", re.MULTILINE)  # as the warnings module prints one
_MOST_TEXTS = 200
_MOST_CHARACTERS = 200_000


class Printed:
    def __init__(self) -> None:
        self._texts: dict[str, tuple[str, set[int]]] = {}  # by text: the first run that printed it, and the ranks

    def add(self, run: str, by_rank: dict[int, str]) -> None:
        for rank, text in by_rank.items():
            if text in self._texts or (text and len(self._texts) < _MOST_TEXTS):
                self._texts.setdefault(text, (run, set()))[1].add(rank)

    def __str__(self) -> str:
        parts, warned = [], set[str]()
        for text, (run, ranks) in self._texts.items():
            if fresh := _WARNING.sub(lambda found: "" if found[0] in warned else found[0], text).rstrip():
                parts.append(f"--- {numbered('rank', sorted(ranks))}, {run} ---\n{fresh}\n")
            warned.update(found[0] for found in _WARNING.finditer(text))
        whole = "".join(parts)
        return whole if len(whole) <= _MOST_CHARACTERS else whole[:_MOST_CHARACTERS] + "[more output left out]\n"
