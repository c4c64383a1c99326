"""The limits of the sandbox, each with a case on either side."""

import errno
from types import SimpleNamespace

import pytest

from pytest_dataorder.sandbox import mounts
from pytest_dataorder.sandbox.view import View


def test_a_path_may_lead_through_40_links_as_in_linux(tmp_path):
    folder = tmp_path.resolve()
    (folder / "0").write_text("data")
    for link in range(1, 42):
        (folder / str(link)).symlink_to(str(link - 1))
    view = View(SimpleNamespace(diverted=str(folder / "diverted"), free=(), caches=(), shared=str(folder / "shared")))
    assert view.find(str(folder / "40")).path == str(folder / "0")
    with pytest.raises(OSError) as error:
        view.find(str(folder / "41"))
    assert error.value.errno == errno.ELOOP


@pytest.mark.parametrize(("homes", "covered"), [(64, 64), (65, 2)])
def test_among_over_64_folders_only_the_project_and_the_mounts_get_an_overlay(monkeypatch, tmp_path, homes, covered):
    for home in range(homes):
        (tmp_path / str(home)).mkdir()
    mount = SimpleNamespace(mountpoint=str(tmp_path / "0"), fstype="nfs", opts="rw")
    monkeypatch.setattr(mounts.psutil, "disk_partitions", lambda all: [mount])
    chooser = mounts._FolderChooser(places=[str(tmp_path / "1")])
    assert len(list(chooser._at_or_below(str(tmp_path)))) == covered
