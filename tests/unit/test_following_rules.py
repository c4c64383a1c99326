"""How far each restart of a script is followed. None stands for the end of the run."""

from hypothesis import given
from hypothesis import strategies as st

from pytest_dataorder.checks.runs.following import Following

THREE_EPOCHS = [range(100), range(100, 200), range(200, 300)]


def lengths(saves, whole, epochs=THREE_EPOCHS, workers=0):
    return Following(epochs, workers).first_restarts({at: at for at in saves}, whole)


def test_one_restart_of_each_kind_goes_through_the_next_epoch():
    assert lengths([30, 60, 99, 100, 130, 160, 230, 260], whole=230) == {
        30: 4,
        60: 144,  # the last of epoch 0 goes through epoch 1, and a little further
        99: 105,
        100: 104,
        130: 4,
        160: None,
        230: None,
        260: 4,
    }


def test_the_restart_that_runs_to_the_end_stands_for_its_kind():
    assert lengths([120, 150, 180], whole=150) == {120: 4, 150: None, 180: 4}


def test_without_epochs_the_first_restart_runs_to_the_end_too():
    assert lengths([50, 150, 250], whole=150, epochs=[range(300)]) == {50: None, 150: None, 250: 4}


def test_a_copy_is_of_the_kind_of_the_checkpoint_that_it_holds():
    saved_at = {103: 100, 120: 120, 150: 150}
    assert Following(THREE_EPOCHS, 0).first_restarts(saved_at, whole=150) == {103: 101, 120: 4, 150: None}


def test_each_worker_gets_two_batches():
    assert lengths([120, 150], whole=150, workers=8)[120] == 16


def test_a_restart_is_not_stopped_just_before_its_end():
    following = Following(THREE_EPOCHS, 0)
    assert (following.briefly(291), following.briefly(292)) == (4, None)


def test_the_restarts_of_twice():
    following = Following(THREE_EPOCHS, 0)
    assert following.until_it_has_saved(50, 100) == 101
    assert (following.into_the_next_epoch(150), following.into_the_next_epoch(250)) == (54, None)


@given(st.sets(st.integers(1, 299), min_size=1), st.data())
def test_every_restart_is_followed_and_none_past_the_end(saves, data):
    whole = data.draw(st.sampled_from(sorted(saves)))
    found = lengths(saves, whole)
    assert (found.keys(), found[whole]) == (saves, None)
    assert all(4 <= length < 300 - at for at, length in found.items() if length is not None)
