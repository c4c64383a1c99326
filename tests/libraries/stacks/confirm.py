"""Confirms recorded verdicts without the plugin: `python confirm.py verdicts/torchdata-0.11.0.json`.

Each failure is reproduced by a hand-written loop or the trainer's own checkpointing. One passing
resume per set-up is reproduced too, which shows that this script can tell the two apart.
"""

import atexit
import json
import multiprocessing
import os
import pickle
import random
import sys
import tempfile
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from catalog import BATCH, SIZE, setups_of, write_data


def saving_of(made, job):
    """The loader, and how it is saved into a folder and loaded from one. Those are None if it has no state."""
    owner, loader = made if isinstance(made, tuple) else (None, made)
    holder = getattr(loader, "_dataloader", loader)  # under Fabric's wrapper
    if hasattr(owner, "save_state"):

        def save_in_turn(folder):
            time.sleep(0.2 * (job.rank == job.last_writer))
            owner.save_state(folder)

        return loader, save_in_turn, owner.load_state
    if owner:
        state = {"loader": holder}
        return (
            loader,
            lambda folder: owner.save(folder / "ckpt", state),
            lambda folder: owner.load(folder / "ckpt", state),
        )
    if type(getattr(loader, "sampler", None)).__module__.startswith("lhotse"):
        holder = loader.sampler
    for get, put in (("save_state_rank", "restore_state_rank"), ("state_dict", "load_state_dict")):
        if hasattr(holder, put):
            return (
                loader,
                lambda folder, get=get: (folder / f"state{job.rank}").write_bytes(pickle.dumps(getattr(holder, get)())),
                lambda folder, put=put: getattr(holder, put)(pickle.loads((folder / f"state{job.rank}").read_bytes())),
            )
    return loader, None, None


def loop(made, job, source, cut, see, saved):
    loader, save, load = saving_of(made, job)
    prepared = hasattr(loader, "end_of_dataloader")
    stateful = loader.use_stateful_dataloader if prepared else load is not None

    def offer(epoch, step, ends_epoch=False):
        if [epoch, step] == cut:
            saved(job.dir)
            (job.dir / f"{job.rank}").write_bytes(pickle.dumps((epoch + 1, 0) if ends_epoch else (epoch, step)))
            if save:
                save(job.dir)

    first, done = pickle.loads((source / f"{job.rank}").read_bytes()) if source else (0, 0)
    if source and load:
        load(source)
    offer(first, done)
    for epoch in range(first, 1 if job.steps else job.epochs):
        owner = loader if hasattr(loader, "set_epoch") else getattr(loader, "sampler", None)
        for part in (owner, None if owner is loader else getattr(loader, "dataset", None)):
            if job.set_epoch and not job.steps and hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        batches = loader if stateful or not done else islice(loader, done, None)
        if prepared and done and not stateful:
            batches = sys.modules["accelerate"].skip_first_batches(loader, done)
        for step, batch in enumerate(islice(batches, job.steps and job.steps - done), done + 1):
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


def rank_main(setup, folder, rank, source, cut, seed, last_writer):
    ranks, log = setup.options["ranks"], {"batches": []}
    atexit._clear()  # those are the parent's
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", ACCELERATE_USE_CPU="true")
    if ranks > 1:
        os.environ.update(RANK=f"{rank}", LOCAL_RANK=f"{rank}", WORLD_SIZE=f"{ranks}", LOCAL_WORLD_SIZE=f"{ranks}")
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=ranks)
    torch.seed()

    def see(batch):
        log["batches"].append(repr(batch))
        torch.rand(3), random.random()  # dropout
        setup.options.get("noise", lambda: None)()

    def saved(path, position=None):
        log["saved"] = path, len(log["batches"]) if position is None else position

    job = SimpleNamespace(
        rank=rank, world_size=ranks, workers=setup.options["workers"], seed=seed, epochs=3, dir=folder
    )
    job.set_epoch = setup.options.get("set_epoch", True)
    job.steps, job.last_writer = setup.options.get("steps"), last_writer
    made = setup.build(job)
    (fit if isinstance(made, tuple) and hasattr(made[0], "fit") else train if hasattr(made, "train") else loop)(
        made, job, source, cut, see, saved
    )
    (folder / f"log{rank}").write_bytes(pickle.dumps(log))
    dist.barrier()
    atexit._run_exitfuncs()  # which a forked process skips; mosaicml-streaming frees its shared memory there


def run(setup, source=None, cut=None, seed=0, last_writer=0):
    """Each rank's log. Raises FileNotFoundError if one crashed."""
    folder, ranks = Path(tempfile.mkdtemp()), range(setup.options["ranks"])
    processes = [
        multiprocessing.get_context("fork").Process(
            target=rank_main, args=(setup, folder, r, source, cut, seed, last_writer)
        )
        for r in ranks
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [pickle.loads((folder / f"log{rank}").read_bytes()) for rank in ranks]


def observe(setup, check, cuts, last_writer=0):
    """passed, failed or crash."""
    with suppress(FileNotFoundError):
        logs = run(setup, cut=cuts[0] if cuts else None, last_writer=last_writer)
        expected = [log["batches"] for log in logs]
        if check == "repeat":
            return "passed" if [log["batches"] for log in run(setup)] == expected else "failed"
        if check == "variety" and [log["batches"] for log in run(setup, seed=12345)] == expected:
            return "failed"
        if check == "variety":
            return "failed" if expected[0] == 3 * expected[0][: len(expected[0]) // 3] else "passed"
        for next_cut in [*cuts[1:], None][: len(cuts)]:
            source, position = logs[0]["saved"]
            expected, logs = (
                [batches[position:] for batches in expected],
                run(setup, source, next_cut, last_writer=last_writer),
            )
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
            checks = (
                ["mid-epoch-n" if row["at"].get(check, [0])[0] else "mid-epoch-0", "twice"]
                if check == "twice"
                else [check]
            )
            cuts = row["cuts"] or [row["at"][each] for each in checks if each in row["at"]]
            seen = observe(setups_of(recorded["stack"])[name], check, cuts)
            if seen == "passed" and recorded["stack"] == "accelerate":  # its ranks race for one file
                seen = observe(setups_of(recorded["stack"])[name], check, cuts, last_writer=1)
            agrees = seen == (verdict if verdict in ("passed", "crash") else "failed")
            disagreements += not agrees
            print(f"{name} {check}: recorded {verdict}, observed {seen}", "" if agrees else "DISAGREES", flush=True)
    return disagreements


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        sys.exit(main(sys.argv[1]) > 0)
