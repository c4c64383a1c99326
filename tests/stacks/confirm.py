"""Confirms recorded verdicts without the plugin: `python confirm.py verdicts/torchdata-0.11.0.json`.

Each failure is reproduced by a hand-written loop or the trainer's own checkpointing. One passing
resume per set-up is reproduced too, which shows that this script can tell the two apart.
"""

import json
import multiprocessing
import os
import pickle
import random
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from catalog import BATCH, SIZE, setups_of, write_data


def loop(loader, job, source, cut, see, saved):
    prepared = hasattr(loader, "end_of_dataloader")
    stateful = loader.use_stateful_dataloader if prepared else hasattr(loader, "load_state_dict")

    def offer(epoch, step, ends_epoch=False):
        if [epoch, step] == cut:
            place = (epoch + 1, 0) if ends_epoch else (epoch, step)
            saved(job.dir)
            (job.dir / f"{job.rank}").write_bytes(pickle.dumps((*place, loader.state_dict() if stateful else None)))

    first, done, state = pickle.loads((source / f"{job.rank}").read_bytes()) if source else (0, 0, None)
    if state is not None:
        loader.load_state_dict(state)
    offer(first, done)
    for epoch in range(first, job.epochs):
        owner = loader if hasattr(loader, "set_epoch") else getattr(loader, "sampler", None)
        for part in (owner, None if owner is loader else getattr(loader, "dataset", None)):
            if job.set_epoch and hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        batches = loader if stateful or not done else islice(loader, done, None)
        if prepared and done and not stateful:
            batches = sys.modules["accelerate"].skip_first_batches(loader, done)
        for step, batch in enumerate(batches, done + 1):
            see(batch)
            starts_over = hasattr(loader, "restart_on_stop_iteration") and step == SIZE // BATCH // job.world_size
            offer(epoch, step, starts_over or (prepared and loader.end_of_dataloader))
        done = 0
        offer(epoch + 1, 0)


def train(trainer, job, source, cut, see, saved):
    trainer.model.register_forward_pre_hook(lambda model, args, batch: see(batch), with_kwargs=True)
    if cut:
        trainer.args.save_strategy, trainer.args.save_steps = "steps" if cut[1] else "epoch", 1
        steps = cut[0] * SIZE // BATCH // job.world_size + cut[1]
        saved(job.dir / f"checkpoint-{steps}", steps)
    trainer.train(resume_from_checkpoint=source and str(source))


def fit(made, job, source, cut, see, saved):
    trainer, module = made
    module.on_train_batch_start = lambda batch, index: see(batch)
    if cut:
        when = {"every_n_train_steps": 1} if cut[1] else {"save_on_train_epoch_end": True}
        trainer.callbacks.append(
            sys.modules["lightning.pytorch"].callbacks.ModelCheckpoint(job.dir, "{step}", save_top_k=-1, **when)
        )
        steps = cut[0] * SIZE // BATCH // job.world_size + cut[1]
        saved(job.dir / f"step={steps}.ckpt", steps)
    trainer.fit(module, ckpt_path=source)


def rank_main(setup, folder, rank, source, cut, seed):
    ranks, log = setup.options["ranks"], {"batches": []}
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", ACCELERATE_USE_CPU="true")
    if ranks > 1:
        os.environ.update(RANK=f"{rank}", LOCAL_RANK=f"{rank}", WORLD_SIZE=f"{ranks}", LOCAL_WORLD_SIZE=f"{ranks}")
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=ranks)
    torch.seed()

    def see(batch):
        log["batches"].append(repr(batch))
        torch.rand(3), random.random()  # dropout

    def saved(path, position=None):
        log["saved"] = path, len(log["batches"]) if position is None else position

    job = SimpleNamespace(
        rank=rank, world_size=ranks, workers=setup.options["workers"], seed=seed, epochs=3, dir=folder
    )
    job.set_epoch = setup.options.get("set_epoch", True)
    made = setup.build(job)
    (fit if isinstance(made, tuple) else train if hasattr(made, "train") else loop)(made, job, source, cut, see, saved)
    (folder / f"log{rank}").write_bytes(pickle.dumps(log))
    dist.barrier()


def run(setup, source=None, cut=None, seed=0):
    """Each rank's log. Raises FileNotFoundError if one crashed."""
    folder, ranks = Path(tempfile.mkdtemp()), range(setup.options["ranks"])
    processes = [
        multiprocessing.get_context("fork").Process(target=rank_main, args=(setup, folder, r, source, cut, seed))
        for r in ranks
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [pickle.loads((folder / f"log{rank}").read_bytes()) for rank in ranks]


def observe(setup, check, cuts):
    """passed, failed or crash."""
    with suppress(FileNotFoundError):
        logs = run(setup, cut=cuts[0] if cuts else None)
        expected = [log["batches"] for log in logs]
        if check == "repeat":
            return "passed" if [log["batches"] for log in run(setup)] == expected else "failed"
        if check == "variety" and [log["batches"] for log in run(setup, seed=12345)] == expected:
            return "failed"
        if check == "variety":
            return "failed" if expected[0] == 3 * expected[0][: len(expected[0]) // 3] else "passed"
        for next_cut in [*cuts[1:], None][: len(cuts)]:
            source, position = logs[0]["saved"]
            expected, logs = [batches[position:] for batches in expected], run(setup, source, next_cut)
            if [log["batches"] for log in logs] != expected:
                return "failed"
        return "passed" if cuts else "not shown"
    return "crash"


def main(path):
    recorded, disagreements = json.loads(Path(path).read_text()), 0
    write_data(recorded["stack"], Path(tempfile.mkdtemp()))
    for name, row in recorded["rows"].items():
        failing = {check: verdict for check, verdict in row["verdicts"].items() if verdict not in ("passed", "skipped")}
        control = {check: "passed" for check in list(row["at"])[:4] if row["verdicts"][check] == "passed" and failing}
        for check, verdict in (failing | dict(islice(control.items(), 1))).items():
            checks = ["mid-epoch-0", "twice"] if check == "twice" else [check]
            cuts = row["cuts"] or [row["at"][each] for each in checks if each in row["at"]]
            seen = observe(setups_of(recorded["stack"])[name], check, cuts)
            agrees = seen == (verdict if verdict in ("passed", "crash") else "failed")
            disagreements += not agrees
            print(f"{name} {check}: recorded {verdict}, observed {seen}", "" if agrees else "DISAGREES", flush=True)
    return disagreements


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        sys.exit(main(sys.argv[1]) > 0)
