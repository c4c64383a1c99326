"""A trainer that is set up for real training leaves the user's files and services alone."""

import ctypes
import os
import shutil
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightning.pytorch as lightning
import pytest
import torch
import transformers
from catalog.of_lightning import CountingLoader, Module
from catalog.of_transformers import Model, Rows
from marks import slow

PASSED = {"mid-epoch-0": "passed"}


@pytest.fixture
def statuses(results):
    return lambda factory, **options: {
        name: result.status for name, result in results(factory, checks="mid-epoch-0", **options).items()
    }


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's project, which has to be the same afterwards."""
    for name in ("last.ckpt", "model.safetensors", "notes.txt", "old/checkpoint-1/weights"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("weeks of training")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    monkeypatch.chdir(tmp_path)
    before = contents()
    yield tmp_path
    assert contents() == before


def write_everywhere(home):
    from safetensors.torch import save_file

    (home / "new/deep").mkdir(parents=True, exist_ok=True)
    torch.save(torch.ones(1), home / "new/deep/draft")
    os.replace(home / "new/deep/draft", home / "last.ckpt")
    assert torch.load(home / "last.ckpt") == 1
    save_file({"weight": torch.ones(1)}, home / "model.safetensors")
    with open("notes.txt", "a") as file:
        file.write(", and more")
    assert Path("notes.txt").read_text().startswith("weeks of training, and more")
    shutil.copy("notes.txt", "copy.txt")
    os.remove("copy.txt")
    shutil.rmtree(home / "old")
    (home / "old").mkdir()
    subprocess.run("rm model.safetensors && ls new/deep old && echo by a shell >> last.ckpt", shell=True, check=True)


def fitting(job, own_callbacks=(), **arguments):
    module = Module(lambda: CountingLoader(torch.utils.data.DataLoader(range(16), 4)))
    module.configure_callbacks = lambda: list(own_callbacks)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "use_distributed_sampler": False}
    return lightning.Trainer(accelerator="cpu", devices=job.world_size, max_epochs=3, **quiet, **arguments), module


def training(job, callbacks=(), **arguments):
    arguments = transformers.TrainingArguments(
        num_train_epochs=3, per_device_train_batch_size=12, use_cpu=True, disable_tqdm=True, **arguments
    )
    return transformers.Trainer(Model(1, 1), arguments, train_dataset=Rows(), callbacks=list(callbacks))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("owner", ["callbacks", "own_callbacks"])
def test_lightnings_checkpoints_logs_and_profiles(statuses, home, owner, ranks):
    def build(job):
        checkpoint = lightning.callbacks.ModelCheckpoint(home, save_last=True, enable_version_counter=False)
        profiler = lightning.profilers.SimpleProfiler(home, "profile")
        return fitting(job, logger=lightning.loggers.CSVLogger(home), profiler=profiler, **{owner: [checkpoint]})

    assert statuses(build, ranks=ranks) == PASSED


def test_lightnings_checkpoint_of_a_crash(statuses, home):
    def build(job):
        crash = lightning.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: 1 / 0)
        return fitting(job, [crash, lightning.callbacks.OnExceptionCheckpoint(home, "last")])

    assert statuses(build) == {"mid-epoch-0": "failed"}


def test_lightnings_checkpoints_in_an_object_store(statuses):
    def store_is_empty(*_):
        import fsspec

        assert not fsspec.filesystem("memory").store

    def build(job):
        own = lightning.callbacks.LambdaCallback(
            on_train_epoch_end=lambda trainer, _: trainer.save_checkpoint("memory://bucket/own.ckpt"),
            on_train_end=store_is_empty,
        )
        return fitting(job, [own, lightning.callbacks.ModelCheckpoint("memory://bucket/run")])

    assert statuses(build) == PASSED


def test_what_a_lightning_callback_writes_itself(statuses, home):
    def write(trainer, module):
        write_everywhere(home)
        Path(trainer.log_dir, "sample.txt").touch()

    assert statuses(lambda job: fitting(job, [lightning.callbacks.LambdaCallback(on_train_epoch_end=write)])) == PASSED


def test_data_code_prepares_once_and_leaves_nothing(statuses, home, http_server):
    url, requests = http_server

    def build(job):
        trainer, module = fitting(job)
        type(module).prepare_data = prepare_data
        return trainer, module

    def prepare_data(module):
        if not (home / "downloaded").exists():
            urllib.request.urlretrieve(url, home / "downloaded")

    assert (statuses(build), requests) == (PASSED, ["GET"])


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_factory_stays_outside_the_sandbox_and_its_threads_do_not(statuses, tmp_path, ranks):
    (kept := tmp_path / "kept").write_text("the user's")

    def build(job):
        (tmp_path / f"by-factory-{job.rank}").touch()
        (pool := ThreadPoolExecutor(1)).submit(int).result()

        def truncate_natively(*_):
            assert pool.submit(ctypes.CDLL(None).truncate, bytes(kept), ctypes.c_long(0)).result() == 0

        return fitting(job, [lightning.callbacks.LambdaCallback(on_train_start=truncate_natively)])

    assert statuses(build, ranks=ranks) == PASSED
    assert kept.read_text() == "the user's"
    assert len(list(tmp_path.glob("by-factory-*"))) == ranks


@pytest.mark.parametrize(("data", "status"), [(None, "passed"), (b"weights", "inconclusive")])
def test_a_callback_may_download_and_may_not_upload(results, http_server, data, status):
    url, requests = http_server

    def build(job):
        request = lightning.callbacks.LambdaCallback(on_train_end=lambda *_: urllib.request.urlopen(url, data).close())
        return fitting(job, [request])

    result = results(build, checks="repeat")["repeat"]
    assert (result.status, set(requests)) == (status, set() if data else {"GET"})
    assert not data or "`POST /`, and a test run uploads nothing" in result.message


def test_what_a_trainers_callback_writes_itself(statuses, home):
    def build(job):
        class Writes(transformers.TrainerCallback):
            def on_epoch_end(self, *args, **kwargs):
                write_everywhere(home)

        return training(job, [Writes()])

    assert statuses(build) == PASSED


# Last of all, since its variable restarts the templates, and so would a test after it.
@pytest.mark.parametrize("output_dir", [slow(None), "old"])
def test_the_trainers_folder_hub_and_trackers(statuses, home, http_server, monkeypatch, output_dir):
    url, requests = http_server
    monkeypatch.setenv("HF_ENDPOINT", url)

    def build(job):
        saving = {"save_strategy": "epoch", "save_total_limit": 1, "push_to_hub": True, "hub_model_id": "team/model"}
        return training(job, output_dir=output_dir, report_to=["tensorboard", "wandb", "mlflow"], **saving)

    assert statuses(build) == PASSED
    assert requests == []
