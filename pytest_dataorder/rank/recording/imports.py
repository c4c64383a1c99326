"""Watches a rank's imports: they count as progress, and are worth preloading next time."""

import sys
from collections.abc import Callable

from ...subject.libraries import is_library
from ..injection.noise import seed_signature


class ImportWatch:
    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._early: dict[str, bool] = {}
        self._marks: object = None
        sys.meta_path.insert(0, self)

    def note_seeds(self) -> None:
        self._marks = seed_signature()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._early:
            self._early[name] = False  # first, since reading the marks may import something
            self._early[name] = self._marks is None or self._marks == seed_signature()
            self._beat()

    def loaded(self) -> dict[str, bool]:
        """Each library module, and whether it came before the user's code had seeded a global generator."""
        return {name: early for name, early in list(self._early.items()) if is_library(name)}
