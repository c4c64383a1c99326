"""Where a restart stands and what the judge makes of it, on histories that are built by hand."""

from dataclasses import replace

import pytest
from histories import distinct_epochs, stream

from pytest_dataorder.checks.runs.checkpoint import RunChain
from pytest_dataorder.checks.runs.tears import Tear
from pytest_dataorder.checks.runs.verdict import Verdict
from pytest_dataorder.records.history import History, RunError, TornSave
from pytest_dataorder.records.options import Allow
from pytest_dataorder.records.plan import Origin, Plan
from pytest_dataorder.records.state import Parameter, Sketch, Snapshot, TrainingState
from pytest_dataorder.records.training import ScriptFacts, StepRecord, Write

(BATCHES,) = distinct_epochs(1, 12)
REFERENCE = Plan(name="reference", ranks=1, workers=0)
CRASH = RunError("crash", 0, "rank 0 raised EOFError")
TORN = TornSave(8, "torn", {"last/model": (1, 9), "last/place": (2, 0)}, "last/place")
TEAR = Tear(TORN, TORN, TORN)


def weights(step):
    return {"0[2]": (1 + step / 7, 2 + step / 7, 3 - step / 7)}


def file(position, name=None):
    return Write(position, f"output/{name or f'step-{position}'}", 9, binary=True)


def script(batches, steps, *, writes=(), read=(), in_step=True, fault=None, held=weights, unmatched=None):
    """`steps` has the optimizer steps that the weights show before each batch."""
    moments = [StepRecord(held(step), step - steps[0], None) for step in steps[: len(batches)]]
    facts = ScriptFacts(moments, list(writes), saves_in_step=in_step, unmatched=unmatched)
    return History([stream([batches], script=facts, files_read={each.path for each in read})], fault, is_script=True)


def verdict(life, offer, restarted, *, tear=None, winner=0, allow=Allow()):
    checkpoint = replace(life.checkpoint(offer), tear=tear)
    plan = replace(REFERENCE, name="restart", origin=Origin(life.plan, offer, checkpoint.positions, winner=winner))
    return Verdict(checkpoint, plan, restarted, allow)


def life_of_a_script(steps=range(12), saves=(4, 8), **more):
    return RunChain.uninterrupted(REFERENCE, script(BATCHES, steps, writes=map(file, saves), **more))


def restart(data_at, weights_at, read=(8,), **more):
    return script(BATCHES[data_at:], range(weights_at, 99), read=map(file, read), **more)


def outcome(found):
    return found.data.symptom or found.data.status, found.starts[0]


@pytest.mark.parametrize(
    ("restarted", "expected"),
    [
        (restart(8, 8), ("passed", 8)),
        (restart(9, 8), ("skipped", 8)),
        (restart(7, 8), ("repeated", 8)),
        (restart(0, 8), ("restarted", 8)),
        (restart(4, 4, read=[4]), ("passed", 4)),
        (restart(8, 4, read=[4]), ("skipped", 4)),
        (restart(8, 8, read=[]), ("passed", 8)),
        (restart(0, 0, read=[]), ("not-resumed", 8)),
        (restart(8, 0), ("not-resumed", 8)),
        (restart(12, 8, fault=CRASH), ("crash", 8)),
    ],
)
def test_a_script_has_to_go_on_from_the_step_of_its_weights(restarted, expected):
    assert outcome(verdict(life_of_a_script(), 8, restarted)) == expected


def test_weights_may_have_been_saved_in_16_bits():
    import torch

    def rounded(step):
        return {name: tuple(torch.tensor(row).bfloat16().tolist()) for name, row in weights(step).items()}

    found = verdict(life_of_a_script(), 8, restart(8, 8, held=rounded))
    assert (outcome(found), found.data.notes) == (("passed", 8), ())


def test_a_script_that_read_its_checkpoint_and_did_not_use_it_is_told_so():
    assert "it read step-8, but not into the model" in verdict(life_of_a_script(), 8, restart(8, 0)).data.message
    assert "into resume=" in verdict(life_of_a_script(), 8, restart(0, 0, read=[])).data.message


@pytest.mark.parametrize(("data_at", "expected"), [(7, "passed"), (6, "passed"), (8, "skipped"), (5, "repeated")])
def test_a_save_among_accumulated_batches_may_go_on_from_either_end(data_at, expected):
    life = life_of_a_script([at // 3 for at in range(12)], saves=[7])
    assert outcome(verdict(life, 7, restart(data_at, 2, read=[7])))[0] == expected


@pytest.mark.parametrize(
    ("in_step", "data_at", "expected"), [(True, 8, "passed"), (True, 9, "skipped"), (False, 8, "inconclusive")]
)
def test_weights_that_stand_still_leave_it_to_the_time_of_the_save(in_step, data_at, expected):
    still = {"held": lambda step: weights(0)}
    found = verdict(life_of_a_script(in_step=in_step, **still), 8, restart(data_at, 8, **still))
    assert outcome(found)[0] == expected


@pytest.mark.parametrize(
    ("step", "in_step", "expected"), [(6.37, True, "passed"), (6.37, False, "inconclusive"), (60, True, "not-resumed")]
)
def test_weights_that_the_reference_never_had(step, in_step, expected):
    found = verdict(life_of_a_script(in_step=in_step), 8, restart(8, 8, held=lambda _: weights(step)))
    assert outcome(found)[0] == expected
    assert ["the whole model is restored" in note for note in found.data.notes] == [True] * (expected == "passed")


@pytest.mark.parametrize(
    ("restarted", "expected"),
    [
        (restart(4, 4), "passed"),
        (restart(0, 0), "passed"),
        (restart(4, 8), "repeated"),
        (restart(0, 8), "restarted"),
        (restart(8, 4), "skipped"),
        (restart(12, 0, unmatched="step-*"), "passed"),
    ],
)
def test_a_torn_script_may_load_any_save_or_none(restarted, expected):
    found = verdict(life_of_a_script(), 8, restarted, tear=TEAR)
    assert (outcome(found)[0], found.cut) == (expected, (0, 8))
    assert found.data.ok or found.data.headline.startswith("after a kill during the save at step 8")


def test_only_a_crash_before_the_first_batch_is_a_refusal():
    refused = [verdict(life_of_a_script(), 8, restart(at, 8, fault=CRASH)).is_refused for at in (12, 8)]
    assert refused == [True, False]


def test_a_restart_of_a_restart_is_held_to_the_whole_life():
    life = verdict(life_of_a_script(), 4, restart(4, 4, read=[4], writes=[file(3, "step-7")])).continued()
    assert outcome(verdict(life, 3, restart(7, 7, read=[7]))) == ("passed", 7)
    counted_from_the_restart = verdict(life, 3, restart(3, 7, read=[7]))
    assert counted_from_the_restart.data.headline.startswith("after resuming again at step 7 of epoch 0")
    assert counted_from_the_restart.data.symptom == "repeated"


def loop(data_at, weights_at=None, **facts):
    """A job that makes offers, and trains if it has weights."""
    snapshots = {
        at + 1: Snapshot(at + 1, [Parameter("w", Sketch(weights_at + at, 1, (0.0,)))])
        for at in range(0 if weights_at is None else 12 - data_at)
    }
    return History([stream([BATCHES[data_at:]], state=TrainingState(snapshots), **facts)])


@pytest.mark.parametrize(("data_at", "expected"), [(8, "passed"), (4, "repeated"), (0, "restarted")])
def test_a_job_that_makes_offers_stands_at_its_offer(data_at, expected):
    assert outcome(verdict(RunChain.uninterrupted(REFERENCE, loop(0)), 8, loop(data_at))) == (expected, 8)


READ = {"files_read": {"resume-from/model"}}


@pytest.mark.parametrize(
    ("reference", "restarted", "expected"),
    [
        (loop(0, 0), loop(8, 8), "passed"),
        (loop(0, 0), loop(0, 0, **READ), "passed"),
        (loop(0, 0), loop(0, 8), "restarted"),
        (loop(0), loop(0), "passed"),
        (loop(0), loop(0, **READ), "restarted"),
        (loop(0, epochs_entered=1), loop(4), "passed"),
        (loop(0, epochs_entered=1), loop(4, **READ), "repeated"),
    ],
)
def test_from_a_torn_checkpoint_it_may_start_over_if_it_loaded_nothing(reference, restarted, expected):
    assert outcome(verdict(RunChain.uninterrupted(REFERENCE, reference), 8, restarted, tear=TEAR))[0] == expected


def test_a_further_resume_continues_what_an_inexact_one_saw():
    first = verdict(RunChain.uninterrupted(REFERENCE, loop(0)), 4, loop(5), allow=Allow(lost=2))
    assert first.data.status == "passed"
    assert [verdict(first.continued(), 1, loop(at)).data.status for at in (6, 5)] == ["passed", "failed"]


def test_ranks_that_write_other_contents_to_one_file_are_rivals():
    streams = [
        stream([BATCHES], written={8: {"state": content, f"own{rank}": rank}}) for rank, content in enumerate("aab")
    ]
    life = RunChain.uninterrupted(replace(REFERENCE, ranks=3), History(streams))
    assert (life.checkpoint(8).last_writers, life.checkpoint(4).last_writers) == ([0, 2], [0])
    assert "rank 2 was the last" in verdict(life, 8, History(streams), winner=2).data.message
