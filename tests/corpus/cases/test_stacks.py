"""Jobs on which the plugin has to behave as the real library and the real launcher do. Names give the outcomes."""

import json
import os
from itertools import islice
from pathlib import Path

import lightning
import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler
from transformers import Trainer, TrainerCallback, TrainingArguments

import pytest_dataorder as dataorder

matrix = dataorder.resume_matrix
DATA = list(range(24))


def sharded(world_size, rank):
    return DataLoader(DATA, 2, sampler=DistributedSampler(DATA, world_size, rank))


# accelerate, through save_state and load_state.


def accelerated(job, **configuration):
    torch.manual_seed(job.seed)
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration))
    return accelerator, accelerator.prepare(DataLoader(range(48), 4, shuffle=True))


@pytest.mark.parametrize("attempt", range(3))
@matrix(ranks=2, checks="mid-epoch-0")
def test_fails_when_ranks_overwrite_the_one_state_that_has_a_position(job, attempt):
    return accelerated(job, use_stateful_dataloader=True, use_seedable_sampler=True, dispatch_batches=True)


@matrix(ranks=1, checks="epoch-end")
def test_passes_because_load_state_restores_the_generators(job):
    return accelerated(job)


@matrix(ranks=1, checks="mid-epoch-0")
def test_fails_because_that_is_too_late_inside_an_epoch(job):
    return accelerated(job)


# Lightning.


class CountsItsBatches:
    def __init__(self, loader):
        self.loader, self.sampler, self.step = loader, loader.sampler, 0

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        for batch in islice(self.loader, self.step, None):
            self.step = (self.step + 1) % len(self)
            yield batch

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)

    def train_dataloader(self):
        return CountsItsBatches(sharded(self.trainer.world_size, self.global_rank))


def trainer(job, **more):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", devices=job.world_size, max_epochs=job.epochs, **quiet | more)


def test_passes_and_leaves_the_users_checkpoints_alone(check_resume, tmp_path):
    (tmp_path / "last.ckpt").write_text("weeks of training")
    saving = {"dirpath": tmp_path, "save_last": True, "enable_version_counter": False}
    check_resume(
        lambda job: (trainer(job, callbacks=[ModelCheckpoint(**saving)]), Module()), ranks=1, checks="mid-epoch-0"
    )
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"last.ckpt": b"weeks of training"}


@matrix(ranks=1, checks="epoch-end")
def test_fails_from_the_checkpoint_written_after_validation(job):
    class Validated(Module):
        def train_dataloader(self):
            return StatefulDataLoader(DATA, 4, sampler=StatefulDistributedSampler(DATA, 1, 0))

        def val_dataloader(self):
            return DataLoader(DATA[:8], 4)

        def validation_step(self, batch):
            pass

    return trainer(job, check_val_every_n_epoch=2), Validated()


@matrix(ranks=1, checks="mid-epoch-0")
def test_passes_when_the_step_fetches_its_own_batch(job):
    class Fetching(Module):
        def training_step(self, dataloader_iter):
            return (self.weight * next(dataloader_iter)[0]).sum()

    return trainer(job), Fetching()


@matrix(ranks=1, checks="mid-epoch-0")
def test_passes_when_the_module_uses_its_log_folder(job):
    class Logging(Module):
        def on_train_start(self):
            Path(self.trainer.log_dir).mkdir(parents=True, exist_ok=True)

    return trainer(job, logger=CSVLogger(job.dir)), Logging()


def test_passes_inside_a_slurm_job(check_resume, monkeypatch):
    for name, value in {"NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "ci", "JOB_ID": 1}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    check_resume(lambda job: (trainer(job), Module()), ranks=2, checks="mid-epoch-0")


# transformers.


class Model(torch.nn.Linear):
    def forward(self, input_ids, labels=None):
        return {"loss": super().forward(input_ids.float()).sum() * 0 + 1}


class Rows(torch.utils.data.Dataset):
    offset = 0

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return {"input_ids": torch.tensor([index + self.offset]), "labels": 0}


def arguments(job, **more):
    return TrainingArguments(
        job.dir, num_train_epochs=job.epochs, per_device_train_batch_size=4, report_to="none", **more
    )


@matrix(ranks=1, checks="mid-epoch-n")
def test_passes_when_a_callback_keeps_state_in_the_checkpoints_folder(job):
    data = Rows()

    class Curriculum(TrainerCallback):
        def file(self, args, state):
            return Path(args.output_dir, f"checkpoint-{state.global_step}", "data.json")

        def on_step_end(self, args, state, control, **more):
            data.offset = 100 * int(state.epoch)

        def on_save(self, args, state, control, **more):
            self.file(args, state).write_text(json.dumps(data.offset))

        def on_train_begin(self, args, state, control, **more):
            if self.file(args, state).exists():
                data.offset = json.loads(self.file(args, state).read_text())

    return Trainer(Model(1, 1), arguments(job), train_dataset=data, callbacks=[Curriculum()])


@matrix(ranks=1, checks="mid-epoch-n")
def test_fails_when_the_step_swaps_in_a_buffer_that_is_not_saved(job):
    class Buffered(Trainer):  # as trainers for reinforcement learning reuse their rollouts
        calls = 0

        def _prepare_inputs(self, inputs):
            if self.calls % 2 == 0:
                self.buffer = super()._prepare_inputs(inputs)
            self.calls += 1
            return self.buffer

    return Buffered(Model(1, 1), arguments(job), train_dataset=Rows())


# The launcher, and pytest.


@matrix(ranks=1, checks="mid-epoch-0")
def test_passes_when_a_group_is_taken_to_mean_torchrun(job):
    return sharded(1, int(os.environ["LOCAL_RANK"]) if dist.is_initialized() else 0)


@matrix(ranks=2, checks="partition")
def test_passes_when_it_asks_whether_torchrun_launched_it(job):
    return sharded(dist.get_world_size(), dist.get_rank()) if dist.is_torchelastic_launched() else sharded(1, 0)


@matrix(ranks=4, replicas=2, collectives=False, checks="mid-epoch-0")
def test_passes_with_a_device_mesh_and_no_collectives(job):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))["dp"]
    return sharded(mesh.size(), mesh.get_local_rank())


@matrix(ranks=1, checks="mid-epoch-0")
def test_passes_in_subtests(check_resume, subtests):
    for size in (4, 6):
        with subtests.test(size=size):
            check_resume(lambda job, size=size: DataLoader(DATA, size))
