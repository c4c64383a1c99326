"""A job with two bugs is reported for the worse one, wherever that shows."""

import pytest
from loaders import Loader


@pytest.mark.parametrize(("starts_over", "symptom"), [(True, "restarted"), (False, "skipped")])
def test_sweep_reports_the_worst_checkpoint(results, starts_over, symptom):
    class Broken(Loader):
        size = 20

        def load_state_dict(self, state):
            self.step = {1: 2, 2: 3, 4: 0 if starts_over else 4}.get(state["step"], state["step"])

    result = results(Broken, epochs=1, checks="sweep")["sweep"]
    assert result.symptom == symptom
    assert result.cut.step == (4 if starts_over else 1)


@pytest.mark.parametrize(("starts_over", "symptom"), [(True, "restarted"), (False, "skipped")])
def test_twice_reports_the_worst_second_resume(results, starts_over, symptom):
    class Broken(Loader):
        has_resumed = False

        def state_dict(self):
            if self.has_resumed and self.epoch and starts_over:
                return {"epoch": self.epoch, "step": 0}
            return {"epoch": self.epoch, "step": self.step + self.has_resumed}

        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.has_resumed = True

    assert results(Broken, checks="twice")["twice"].symptom == symptom
