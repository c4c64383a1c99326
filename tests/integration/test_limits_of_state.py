"""For which batches and saves the training state is compared, with a bug on either side of each limit.

The script lowers the large limits in its own process.
"""

import pytest

import pytest_dataorder as dataorder

pytestmark = pytest.mark.usefixtures("no_diagnosis")

# It is correct unless `{settings}` switches a bug on.
SCRIPT = """
import copy, pathlib, sys, torch
from pytest_dataorder.rank.recording import state

steps, saves = 24, [4]
other_loss_at = None  # (a, b): the restart from step a weighs the loss of step b wrongly
save_lag = 0  # a checkpoint holds the state of so many batches ago
halves_momentum = False  # as it loads
wrong_average_at = None  # a restart writes another average into the checkpoint of this step
{settings}

folder = pathlib.Path(sys.argv[1])
torch.manual_seed(0)
rows, model, first = torch.randn(steps, 4, 4), torch.nn.Linear(4, 2), 0
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
if files := sorted(folder.glob("step-*.pt")):
    saved = torch.load(files[-1])
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["step"]
    if halves_momentum:
        optimizer.state[model.weight]["momentum_buffer"] /= 2
states = dict()
for step in range(first, steps):
    weight = 3 if (first, step) == other_loss_at else 1
    (weight * model(rows[step]).square().mean()).backward()
    optimizer.step()
    optimizer.zero_grad()
    done = step + 1
    average = model.weight.detach() + bool(first and done == wrong_average_at)
    states[done] = copy.deepcopy(
        dict(model=model.state_dict(), optimizer=optimizer.state_dict(), step=done, average=average)
    )
    if done in saves and done - save_lag in states:
        torch.save(states[done - save_lag], folder / ("step-%03d.pt" % done))
"""


@pytest.fixture
def state_result(results, tmp_path):
    def check(settings, checks="state"):
        (path := tmp_path / "train.py").write_text(SCRIPT.format(settings=settings))
        return results(dataorder.Script(f"'{path}' {{dir}}"), checks=checks)["state"]

    return check


def outcome(result):
    return result.symptom or [result.status, *(warning.kind() for warning in result.warnings)]


@pytest.mark.parametrize(("first_batches", "expected"), [(24, "gradients"), (23, ["passed"])])
def test_gradients_are_compared_in_a_runs_first_batches(state_result, first_batches, expected):
    limits = f"state._FIRST_BATCHES, state._BATCHES_AFTER_A_CHECKPOINT = {first_batches}, 0"
    assert outcome(state_result(f"{limits}; other_loss_at = (4, 23)")) == expected


@pytest.mark.parametrize(("batches", "expected"), [(30, "gradients"), (29, ["passed"])])
def test_later_gradients_are_compared_around_a_checkpoint(state_result, batches, expected):
    # Those batches begin ten before the checkpoint, so 30 of them end with batch 43.
    limits = f"state._FIRST_BATCHES, state._BATCHES_AFTER_A_CHECKPOINT = 20, {batches}"
    assert outcome(state_result(f"{limits}; steps, saves, other_loss_at = 44, [24], (24, 43)")) == expected


@pytest.mark.parametrize(("batches", "expected"), [(3, ["passed", "state-lost"]), (2, ["passed"])])
def test_the_default_checks_compare_the_first_gradients_of_a_brief_restart(state_result, batches, expected):
    # The first and the middle restart run to the end, and the last one is brief.
    settings = f"state._BATCHES_OF_A_BRIEF_RESTART = {batches}; saves, other_loss_at = [4, 8, 12], (12, 14)"
    assert outcome(state_result(settings, checks="default")) == expected


@pytest.mark.parametrize(("lag", "expected"), [(10, "optimizer"), (11, ["inconclusive"])])
def test_a_late_checkpoint_may_hold_the_state_of_ten_batches_ago(state_result, lag, expected):
    settings = f"state._FIRST_BATCHES = 2; saves, save_lag, halves_momentum = [20], {lag}, True"
    assert outcome(state_result(settings)) == expected


@pytest.mark.parametrize(("step", "expected"), [(12, "saved"), (8, ["passed"])])
def test_the_last_two_saves_are_compared(state_result, step, expected):
    assert outcome(state_result(f"saves, wrong_average_at = [4, 8, 12, 16], {step}")) == expected
