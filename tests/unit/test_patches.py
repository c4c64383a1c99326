import io
import math
import pickle
import sys
from types import SimpleNamespace

from pytest_dataorder.patching.patches import caller, patch, patched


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


def test_stand_ins_pass_for_what_they_replace():
    with patch(math, "sqrt").before(id), patch(io, "StringIO").around(lambda make, text: make(text.upper())):

        class Holder(io.StringIO):
            root = math.sqrt

        assert (Holder("own").read(), Holder("").root(4), pickle.loads(pickle.dumps(math.sqrt))(4)) == ("own", 2, 2)
        made = io.StringIO("text")
        assert (made.read(), isinstance(made, io.StringIO), isinstance(made, Holder)) == ("TEXT", True, False)
