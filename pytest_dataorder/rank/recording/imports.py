"""Watches a rank's imports. They count as progress, and the fork server may preload them for later runs."""

import sys
from collections.abc import Callable

from ...subject.libraries import is_library
from ..injection.noise import seed_signature


class ImportWatch:
    """Sits first on `sys.meta_path` to see each import, and leaves the importing to the other finders."""

    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._early: dict[str, bool] = {}
        self._seed_signature: object = None
        sys.meta_path.insert(0, self)

    def note_seeds(self) -> None:
        """Remembers how the global RNGs are seeded now, so that later imports can tell if that has changed."""
        self._seed_signature = seed_signature()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._early:
            self._early[name] = False  # set first, since `seed_signature` may import something
            self._early[name] = self._seed_signature is None or self._seed_signature == seed_signature()
            self._beat()

    def loaded(self) -> dict[str, bool]:
        """Returns each imported library module, and whether it came before the user's code seeded a global RNG."""
        return {name: early for name, early in list(self._early.items()) if is_library(name)}
