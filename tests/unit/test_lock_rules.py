"""Reading a lock and comparing with it. ../integration/plugin/test_locks.py does the same through pytest."""

from dataclasses import replace

import pytest
from histories import distinct_epochs, history, stream
from locks import DAMAGED, FORMAT_1

from pytest_dataorder.checks import lock
from pytest_dataorder.disk import lockfile


@pytest.mark.parametrize(
    ("change", "said"),
    [
        *((damage, "is damaged") for damage in DAMAGED.values()),
        (lambda text: text.replace(": 1,", ": 2,", 1), "upgrade"),
    ],
)
def test_a_lock_that_cannot_be_read_is_not_overwritten(tmp_path, change, said):
    (path := tmp_path / "lock").write_text(text := change(FORMAT_1.read_text()))
    with pytest.raises(lockfile.Unreadable, match=said):
        lockfile.store(path, "new", next(iter(lockfile.read(FORMAT_1).values())))
    assert path.read_text() == text


def test_a_lock_that_windows_saved(tmp_path):
    (path := tmp_path / "lock").write_bytes(("\ufeff" + FORMAT_1.read_text().replace("\n", "\r\n\r\n")).encode())
    assert lockfile.read(path) == lockfile.read(FORMAT_1) != {}


def test_a_changed_order_says_from_where_and_which_versions_differ():
    epochs = distinct_epochs(2, 8)
    locked = lock.fingerprint(history(stream(epochs)), {"torch": "2.3"})
    assert lock.compare_orders(locked, replace(locked, versions={})).status == "passed"
    epochs[1][6:] = epochs[1][:5:-1]
    result = lock.compare_orders(locked, lock.fingerprint(history(stream(epochs)), {"torch": "2.4"}))
    assert "differs is at step 6 of epoch 1" in result.message
    assert "torch 2.3 -> 2.4" in result.message
