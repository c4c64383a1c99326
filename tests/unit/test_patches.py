import io
import math
import pickle
import sys
import zipfile
import zipimport
from collections import defaultdict
from importlib import import_module
from types import SimpleNamespace

import pytest

from pytest_dataorder.patching import patches
from pytest_dataorder.patching.patches import after_import, caller, patch, patched


def test_listeners_hear_what_the_wrappers_made_of_a_call_whichever_came_first():
    for is_first in (True, False):
        library, heard = SimpleNamespace(save=lambda path: f"saved {path}"), []
        steps = [("before", heard.append), ("around", lambda save, path: save(f"/run{path}"))]
        for kind, listener in steps if is_first else reversed(steps):
            getattr(patch(library, "save"), kind)(listener)
        patch(library, "save").after(heard.append)
        assert (library.save("/x"), heard) == ("saved /run/x", ["/run/x"] * 2)


def test_a_patch_is_listed_and_goes_with_its_last_listener():
    real = math.cbrt if hasattr(math, "cbrt") else math.sqrt
    name = real.__name__
    with patch(math, name).instead(lambda number: 7):
        with patch(math, name).around(lambda call, number: -call(number)):
            assert getattr(math, name)(1) == -7
        assert (getattr(math, name)(1), f"math.{name}" in patched()) == (7, True)
    assert (getattr(math, name), f"math.{name}" in patched()) == (real, False)


def test_a_library_is_patched_once_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "not_yet.py").write_text("class Trainer:\n    def fit(self): return 'fitted'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])
    patch("not_yet:Trainer", "fit").around(lambda fit, trainer: (fit(trainer), caller().f_code.co_name))
    patch("not_yet:Trainer", "of_another_release").before(print)
    import not_yet

    assert not_yet.Trainer().fit() == ("fitted", "<lambda>")


@pytest.fixture
def own_imports(monkeypatch):
    """Undoes the import hook, and forgets the modules that the test imports."""
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])
    monkeypatch.setattr(patches, "_waiting", defaultdict(list))
    yield
    for name in ("wanted", "neighbour"):
        sys.modules.pop(name, None)


def test_an_action_gets_only_its_own_module_from_a_loader_that_modules_share(tmp_path, monkeypatch, own_imports):
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr("wanted.py", "import neighbour\nis_loaded = True")
        archive.writestr("neighbour.py", "is_loaded = True")
    monkeypatch.syspath_prepend(tmp_path / "library.zip")
    heard = []
    after_import("wanted", lambda module: heard.append((module.__name__, module.is_loaded)))
    wanted = import_module("wanted")
    assert heard == [("wanted", True)]
    assert wanted.__loader__ is wanted.__spec__.loader is wanted.neighbour.__loader__
    assert type(wanted.__loader__) is zipimport.zipimporter
    assert "exec_module" not in vars(wanted.__loader__)


def test_an_action_still_runs_after_another_finder_has_raised(tmp_path, monkeypatch, own_imports):
    def refuse(name, path, target):
        raise ImportError("not now")

    (tmp_path / "wanted.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    blocker, heard = SimpleNamespace(find_spec=refuse), []
    sys.meta_path.insert(0, blocker)
    after_import("wanted", heard.append)
    with pytest.raises(ImportError, match="not now"):
        import_module("wanted")
    sys.meta_path.remove(blocker)
    assert [import_module("wanted")] == heard


def test_wrappers_pass_for_what_they_replace():
    with patch(math, "sqrt").before(id), patch(io, "StringIO").around(lambda make, text: make(text.upper())):

        class Holder(io.StringIO):
            root = math.sqrt

        assert (Holder("own").read(), Holder("").root(4), pickle.loads(pickle.dumps(math.sqrt))(4)) == ("own", 2, 2)
        made = io.StringIO("text")
        assert (made.read(), isinstance(made, io.StringIO), isinstance(made, Holder)) == ("TEXT", True, False)
