"""Trains a little, and then uses the real client that its second argument names. The third is the service's port."""

import os
import sys

import torch

out, name, port = sys.argv[1:]
URL = f"http://127.0.0.1:{port}"


def wandb_run():
    import wandb

    run = wandb.init(project="team", mode="online")
    run.log({"loss": 1})
    run.finish()


def wandb_api():
    import wandb

    wandb.Api().create_project("new", "team")


def mlflow_run():
    import mlflow

    mlflow.set_tracking_uri(URL)
    with mlflow.start_run():
        mlflow.log_metric("loss", 1)
        mlflow.log_text("sample", "sample.txt")


def mlflow_client():
    import mlflow

    client = mlflow.MlflowClient(tracking_uri=URL)
    client.log_metric(client.create_run("0").info.run_id, "loss", 1)


def clearml_task():
    import clearml

    task = clearml.Task.init("team", "run")
    task.get_logger().report_scalar("loss", "train", 1, 0)
    task.close()


def comet_experiment():
    import comet_ml

    for experiment in (comet_ml.start(online=True), comet_ml.Experiment()):
        experiment.log_metric("loss", 1)
        experiment.end()


def neptune_run():
    import neptune

    with neptune.init_run(project="team/run", mode="async") as run:
        run["loss"].append(1)


def swanlab_run():
    import swanlab

    swanlab.init(project="team", mode="cloud")
    swanlab.log({"loss": 1})
    swanlab.finish()


def trackio_run():
    import trackio

    trackio.init(project="team", server_url=f"{URL}?write_token=token", webhook_url=URL)
    trackio.log({"loss": 1})
    trackio.alert("done")
    trackio.finish()


def trackio_on_this_machine():
    import trackio

    trackio.init(project="team")
    trackio.log({"loss": 1})
    trackio.finish()


def hub_dataset():
    import datasets

    datasets.Dataset.from_dict({"loss": [1]}).push_to_hub("team/results")


def s3_by_boto():
    import boto3

    boto3.client("s3").upload_file(__file__, "bucket", "last.pt")


def s3_by_arrow():
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"loss": [1]}), "s3://bucket/results.parquet?region=us-east-1")


def s3_by_arrows_file_system():
    import pyarrow.fs

    pyarrow.fs.S3FileSystem(region="us-east-1", endpoint_override=URL).delete_file("bucket/last.pt")


def native_files():
    import cv2
    import datasets
    import h5py
    import matplotlib.figure
    import numpy
    import tokenizers
    from torch.utils.tensorboard import SummaryWriter

    kept = "mine/kept.png"
    with h5py.File(kept, "w") as file:
        file["x"] = 1
    with h5py.File(kept, "a") as file:
        file["y"] = 2
    assert list(h5py.File(kept)) == ["x", "y"]
    os.remove(kept)
    cv2.imwrite(kept, numpy.zeros((2, 2), "uint8"))
    assert cv2.imread(kept).shape == (2, 2, 3)
    matplotlib.figure.Figure((1, 1), 10).savefig(kept)
    assert cv2.imread(kept).shape == (10, 10, 3)
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).save(kept)
    assert tokenizers.Tokenizer.from_file(kept)
    rows = datasets.Dataset.from_dict({"loss": [1]})
    rows.to_json(kept)
    rows.to_csv("mine/new.csv")
    rows.save_to_disk("mine/rows")
    assert datasets.load_from_disk("mine/rows")[0] == {"loss": 1}
    with SummaryWriter("mine/runs") as writer:
        writer.add_scalar("loss", 1)
    assert sorted(os.listdir("mine")) == ["kept.png", "new.csv", "rows", "runs"]


def with_polars():
    import polars

    os.makedirs("mine/tables")
    for name in ("mine/kept.png", "mine/tables/new.parquet"):
        polars.DataFrame({"loss": [1]}).write_parquet(name)
        assert polars.read_parquet(name)["loss"][0] == 1


def with_soundfile():
    import soundfile

    soundfile.write("mine/kept.png", [0.0] * 8, 8000, format="WAV")
    assert len(soundfile.read("mine/kept.png")[0]) == 8


def with_sentencepiece():
    import sentencepiece

    lines = iter(["one two three"] * 8)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_prefix="mine/kept", model_type="char", vocab_size=8, minloglevel=2
    )
    assert sentencepiece.SentencePieceProcessor(model_file="mine/kept.model").encode("one")


def with_lmdb():
    import lmdb

    with lmdb.open("mine") as database, database.begin(write=True) as transaction:
        transaction.put(b"loss", b"1")
    assert os.path.exists("mine/data.mdb")


model = torch.nn.Linear(1, 1)
for batch in torch.arange(8.0).reshape(4, 2, 1):
    model(batch).sum().backward()
globals()[name]()
