from loaders import Loader, own_loop


def test_the_failing_cuts_are_told_as_ranges(results):
    class Broken(Loader):
        def state_dict(self):
            return {"epoch": self.epoch, "step": min(self.step, 2)}

    result = results(Broken, checks="sweep", arguments={"size": 16})["sweep"]
    assert result.extent == "from 5 of 14 checkpoints"
    assert result.details[-1] == "the checkpoints that fail are those from steps 3 to 4 of every epoch"


def test_a_save_before_the_first_batch(results):
    class Broken(Loader):
        def state_dict(self):
            return {"epoch": self.epoch, "step": self.step if self.epoch or self.step else 1}

    found = results(Broken, checks=["default", "sweep"], arguments={"size": 16})
    assert [result.details[-1] for result in found.values() if not result.ok] == [
        "the checkpoints that fail are those from a save before the first batch"
    ]


def test_a_cut_is_not_blamed_for_what_other_saves_did(results):
    class Disturbed(Loader):
        saves = 0

        def order(self):
            return super().order()[:: -1 if self.saves > 4 else 1]

        def state_dict(self):
            self.saves += 1
            return super().state_dict()

    assert results(Disturbed, checks="sweep", arguments={"size": 12})["sweep"].message == "11 checkpoints"


def test_above_its_budget_it_samples_and_says_so(results):
    result = results(lambda job: own_loop(job, Loader(job, size=400)), checks="sweep", max_cuts=12)["sweep"]
    assert result.status == "passed"
    assert result.message == "12 checkpoints (sampled from 301, since max_cuts=12)"
