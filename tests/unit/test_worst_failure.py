"""Where several things fail, the worst is reported."""

from itertools import permutations

from histories import distinct_epochs, history, stream

from pytest_dataorder.checks.batches.resume import continues
from pytest_dataorder.records.options import Allow
from pytest_dataorder.records.results import failed, inconclusive, worst


def test_failures_are_ranked_whatever_their_order():
    ranked = [
        failed("crash", ""),
        failed("restarted", "", damage=56),
        failed("reshuffled", "", damage=12),
        failed("reshuffled", "", accepted_by=("order",)),
        inconclusive(""),
    ]
    for start, expected in enumerate(ranked):
        assert all(worst(failures) is expected for failures in permutations(ranked[start:]))


def test_a_bug_that_looks_like_another_near_the_start_keeps_its_usual_name():
    one_batch_behind = [failed(symptom, "", damage=4) for symptom in ("restarted", "repeated", "repeated")]
    assert worst(one_batch_behind) is one_batch_behind[1]


def test_a_later_symptom_wins_only_with_more_than_twice_the_damage():
    for damage, symptom in ((12, "skipped"), (13, "reshuffled")):
        assert worst([failed("skipped", "", damage=6), failed("reshuffled", "", damage=damage)]).symptom == symptom


def test_the_worst_rank_names_the_symptom():
    first, second = distinct_epochs(2, 8)
    reference = history(stream([first]), stream([second]))

    def judged(*streams):
        result = continues(reference, [4, 4], history(*streams), Allow(), "after resuming")
        return result.symptom, result.rank

    assert judged(stream([first[4:]]), stream([second[4:]])) == (None, None)
    assert judged(stream([first[5:]]), stream([second])) == ("restarted", 1)
    assert judged(stream([first[5:]]), stream([second[5:]])) == ("skipped", 0)
    assert judged(stream([first[4:]], salt=lambda at: 1), stream([second[3:7]])) == ("repeated", 1)
