"""Notes which checkpoint files a job reads, and when and from which thread it writes them.

`Recorder.watch_files` sets this up, for scripts and for restarts from a torn checkpoint.
"""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from ...disk.journal import RunFolder
from ...patching.file_events import on_file_events, within
from ...records.files import may_be_a_checkpoint
from ...records.sandbox import is_within
from ...sandbox.callers import is_data_code
from ...subject.libraries import is_installed
from ..identity import this_rank

_SYSTEM = "/proc/", "/sys/", "/etc/", "/usr/lib", "/usr/share/"
_MOST_FILES = 10_000


class FileUse:
    """Listens to file events in the entries of `home` that `names` lists.

    Reads count only before the first batch, and not while `is_us` says that the plugin is reading. A write from another
    thread or process creates the file `background_flag`, which all ranks can see.
    """

    def __init__(
        self,
        home: Path,
        names: Sequence[str],
        background_flag: Path,
        position: Callable[[], int],
        is_us: Callable[[], bool],
    ) -> None:
        self.read: set[str] = set()
        self._home = home
        self._names = names
        self._background_flag = background_flag
        self._position = position
        self._is_us = is_us
        self.written: dict[str, int] = {}  # the position of each file's last write
        self.last_written_at: int | None = None
        self._last_written: set[str] = set()  # the files that were written at that position
        self._loop_thread = threading.get_ident()
        self._loop_wrote = False
        on_file_events(self._note_read, self._note_change)

    @property
    def saves_in_step(self) -> bool:
        """True if the training loop has written files itself, and nothing has been written in the background."""
        return self._loop_wrote and not self._background_flag.exists()

    def written_lately(self, position: int) -> set[str]:
        """Returns the files that this rank has written since the batch before `position` began."""
        return set(self._last_written) if self.last_written_at == position else set()

    def _note_read(self, path: object) -> None:
        if self._position() or self._is_us():
            return
        if relative_path := within(self._home, self._names, path, is_write=False):
            self.read.add(relative_path)

    def _note_change(self, event: str, path: object) -> None:
        if event not in ("create", "update", "os.rename", "os.link"):
            return
        # A rename onto a link such as `latest` replaces the link, and leaves alone what that led to.
        relative_path = within(self._home, self._names, path, follows_a_link=event != "os.rename")
        if not relative_path:
            return
        if self.last_written_at != self._position():
            self._last_written = set()
        self._last_written.add(relative_path)
        self.written[relative_path] = self.last_written_at = self._position()
        if this_rank.is_own_process and threading.get_ident() == self._loop_thread:
            self._loop_wrote = True
        else:
            self._background_flag.touch()


def report_reads_of_the_users_files(folder: RunFolder, has_begun: Callable[[], object]) -> None:
    """Tells the engine of each file that the job reads before it `has_begun` to train, and that may be a checkpoint."""
    told: set[str] = set()
    ours = os.path.realpath(folder.path)

    def note_read(path: object) -> None:
        if has_begun() or len(told) >= _MOST_FILES or not isinstance(path, str | bytes | os.PathLike):
            return
        name = os.fsdecode(path)
        if name.endswith(".py") or name.startswith(_SYSTEM) or is_installed(name) or not may_be_a_checkpoint(name):
            return
        if name not in told and not is_data_code():
            told.add(name)
            if not is_within(real := os.path.realpath(name), [ours]):
                folder.add_file_of_the_user(real)

    on_file_events(note_read, lambda event, path: None)
