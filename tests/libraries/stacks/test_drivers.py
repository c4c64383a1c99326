"""What the drivers of trainers and of accelerate do beyond the small jobs."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import lightning
import pytest
from catalog.of_accelerate import stateful_dispatch, stateful_seedable
from catalog.of_lightning import CountingLoader, Module, loader_of
from catalog.of_transformers import Model, Rows
from sessions import TESTS, Project
from torch.utils.data import DataLoader, DistributedSampler
from transformers import Trainer, TrainingArguments

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "max_epochs": 3}


class Exotic:
    """Only weights_only=False loads this."""


@pytest.mark.parametrize("weights_only", [False, True])
def test_the_keywords_of_fit(faults, weights_only):
    class Saving(Module):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["extra"] = Exotic()

    def build(job):
        loader = CountingLoader(DataLoader(range(16), 4))
        return lightning.Trainer(**QUIET), Saving(None), {"train_dataloaders": loader, "weights_only": weights_only}

    Saving.train_dataloader = lightning.LightningModule.train_dataloader
    assert faults(build, checks="mid-epoch-0") == ({"mid-epoch-0": "crash"} if weights_only else {})


@pytest.mark.parametrize("reads_it", [True, False])
def test_a_file_that_a_callback_keeps_beside_the_checkpoints(faults, reads_it):
    def build(job):
        loader = CountingLoader(DataLoader(range(16), 4))
        loader.state_dict = dict
        loader.load_state_dict = lambda state: None

        class Keeping(lightning.Callback):
            def on_train_batch_end(self, trainer, *rest):
                Path(trainer.default_root_dir, "step").write_text(str(loader.step))

            def on_fit_start(self, trainer, module):
                if reads_it and (file := Path(trainer.default_root_dir, "step")).exists():
                    loader.step = int(file.read_text())

        return lightning.Trainer(callbacks=Keeping(), **QUIET), Module(lambda: loader)

    assert bool(faults(build, checks="mid-epoch-0")) != reads_it


def test_a_validation_inside_an_epoch_is_where_the_job_saves(results):
    class Validated(Module):
        def val_dataloader(self):
            return DataLoader(range(4), 4)

        def validation_step(self, batch):
            pass

    def build(job):
        return lightning.Trainer(val_check_interval=6, **QUIET), Validated(
            lambda: CountingLoader(DataLoader(range(32), 4))
        )

    result = results(build, checks="mid-epoch-0")["mid-epoch-0"]
    assert (result.status, result.cut) == ("passed", (0, 6))


def test_a_trainer_that_saves_only_its_best(faults):
    def build(job):
        best = {"save_strategy": "best", "eval_strategy": "steps", "eval_steps": 1, "metric_for_best_model": "runtime"}
        arguments = TrainingArguments(job.dir, per_device_train_batch_size=8, **best)
        return Trainer(Model(1, 1), arguments, train_dataset=Rows(), eval_dataset=Rows())

    assert faults(build, checks=["mid-epoch-n", "epoch-end"]) == {}


def test_a_loader_alone_is_noted_if_its_ranks_states_differ(results):
    for setup, is_noted in ((stateful_dispatch, True), (stateful_seedable, False)):
        result = results(lambda job, setup=setup: setup.build(job)[1], ranks=2, checks="mid-epoch-0")["mid-epoch-0"]
        assert (result.status, ["(accelerator, loader)" in note for note in result.notes]) == (
            "passed",
            [True] * is_noted,
        )


def test_the_worst_winner_counts_in_a_sweep_too(results):
    result = results(stateful_dispatch.build, ranks=2, checks="sweep", epochs=1)["sweep"]
    assert (result.symptom, "rank 1 was the last" in result.message) == ("restarted", True)


@pytest.mark.parametrize("number", [0, 1])
def test_the_manuals_snippets(faults, number):
    snippets = re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs/trainers.md").read_text(), re.DOTALL)
    names = {
        "dataorder": SimpleNamespace(resume_matrix=lambda ranks: lambda factory: factories.append((factory, ranks))),
        "make_model": lambda: Model(1, 1),
        "make_dataset": Rows,
        "make_module": lambda job: Module(lambda: CountingLoader(loader_of(job, DataLoader, DistributedSampler)())),
    }
    factories = []
    exec(
        snippets[number], {**names, "lightning": lightning, "Trainer": Trainer, "TrainingArguments": TrainingArguments}
    )
    ((factory, ranks),) = factories
    assert (len(snippets), faults(factory, ranks=ranks, checks="mid-epoch-n")) == (2, {})


@pytest.mark.slow
def test_each_small_job_has_the_outcome_in_its_name(tmp_path):
    """The drivers and the launcher have to behave as the real ones do. See tests/corpus/cases/README.md."""
    shutil.copy(TESTS / "corpus/cases/test_stacks.py", tmp_path)
    outcome = Project(tmp_path).run("--dataorder-diagnose=0")
    assert len(outcome.tests) == 16
    for name, (kind, text) in outcome.tests.items():
        assert kind == ("failure" if name.startswith("test_fails") else "passed"), (name, text)
    results = [result for cell in outcome.report["cells"] for result in cell["results"].values()]
    assert {result["status"] for result in results} == {"passed", "failed"}
    assert not {result["symptom"] for result in results} & {"crash", "hang"}
