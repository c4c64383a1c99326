"""Draws training scripts from a seed. Each is sound, and has a twin with one fault of data, state or progress.

Nothing here imports the plugin: `true_faults` gets each verdict by really killing and restarting the script.
"""

import json
import multiprocessing
import os
import random
import runpy
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from multiprocessing.connection import wait
from pathlib import Path

PROGRAM = Path(__file__).parent / "programs/drawn.py"
FOR_DDP = ("plain", "criterion", "masked", "soft-labels", "distilled", "probe", "saliency", "optimizer-each")
WITHOUT_LABELS = ("autoencoder", "gan", "gan-generator-first")
WITHOUT_ONE_LOSS = ("gan", "gan-generator-first", "functional")
DRAWING = ("autoencoder", "soft-labels")
STYLES = (*FOR_DDP, *WITHOUT_LABELS, "prompt", "recomputed", "recurrent", "adversarial", "functional")


@dataclass(frozen=True)
class Script:
    style: str
    source: str  # map, stream or none
    workers: int
    augment: str  # none, seeded, or the global generator that it draws from, which is not saved
    ranks: int
    ddp: int  # or else it sums its gradients by hand
    batch: int
    accumulate: int
    size: int
    every: int  # steps between saves; 0: at the end of each epoch
    layout: str  # last, files or folders
    find: str  # glob, pointer or argument
    seed: int
    fault: str = "none"
    noisy: int = 0  # its gradients differ from run to run, as with GPU kernels
    by_hand: int = 0  # it updates its weights without torch.optim
    across: int = 0  # it saves between two batches whose gradients accumulate
    plain: int = 0  # it keeps a loss weight and an average of its weights in plain variables
    dropout: int = 0  # from a generator that is not saved
    allowed: int = 0  # it is checked with allow={"order": True, "values": True}

    def words(self, **changes):
        return [f"{name}={value}" for name, value in (asdict(self) | changes).items()]

    @property
    def latest(self):
        return {"last": "last.pt", "files": "step-*"}.get(self.layout) if self.find == "argument" else None

    @property
    def per_epoch(self):
        return self.size // (self.ranks * self.batch * self.accumulate)

    @property
    def possible_faults(self):
        data = ["other-order", "one-order", "one-ahead", *["position-lost", "one-behind"] * bool(self.every)]
        data += ["labels"] * (self.style not in WITHOUT_LABELS) + ["not-split", "seed-per-rank"] * (self.ranks > 1)
        state = ["no-optimizer", "no-scheduler", *["no-ema"] * (not self.style.startswith("gan"))]
        progress = ["deletes-first", *["in-place"] * (self.layout == "last")]
        progress += ["sorted-by-name"] * (self.layout != "last" and self.find == "glob")
        return {"data": data, "state": state, "progress": progress}

    @property
    def further_faults(self):
        """The faults that only a script from `with_more_state` gets."""
        state = ["no-momentum"] * self.by_hand + ["drops-gradients"] * self.across + ["eval-mode"] * self.dropout
        state += [
            *["no-shadow"] * (not self.style.startswith("gan")),
            *["no-loss-weight"] * (self.style not in WITHOUT_ONE_LOSS),
        ] * self.plain
        finds_its_own = self.find == "glob" and self.layout != "last"
        progress = ["deletes-newest"] * finds_its_own + ["takes-unfinished"] * (
            finds_its_own and self.layout == "folders"
        )
        return {"data": [], "state": state, "progress": progress}

    @property
    def planted(self):
        """The topics that its fault belongs to."""
        tables = (self.possible_faults, self.further_faults)
        return {topic for table in tables for topic, faults in table.items() if self.fault in faults}


def draw(seed):
    """A sound script, and its twin with a fault. From seed 100 on, they have more kinds of training state."""
    rng = random.Random(seed)
    style, source, ranks = rng.choice(STYLES), rng.choice(["map", "stream", "none"]), rng.choice([1, 1, 2, 2, 3])
    batch, layout = rng.choice([2, 3, 4]), rng.choice(["last", "files", "folders"])
    accumulate = 1 if style == "adversarial" else rng.choice([1, 1, 2])
    sound = Script(
        *(style, source, rng.choice([0, 0, 2]) * (source != "none")),
        rng.choice(["none", "none", "seeded", "torch", "numpy", "python"]),
        *(ranks, int(style in FOR_DDP and rng.random() < 0.7), batch, accumulate),
        *(ranks * batch * accumulate * rng.choice([5, 7]), rng.choice([0, 3, 4]), layout),
        *(rng.choice(["glob", "glob", "pointer", *["argument"] * (layout != "folders")]), rng.randrange(1000)),
    )
    if seed >= 100:
        return with_more_state(sound, rng, allowed=seed % 2)
    return sound, replace(
        sound, fault=rng.choice(sound.possible_faults[rng.choice(["data", "data", "state", "progress"])])
    )


def with_more_state(script, rng, allowed):
    """A sound script with further traits, and its twin with a fault that `allow` does not accept."""
    has_one_optimizer = not script.style.startswith("gan") and script.style != "optimizer-each"
    across = int(rng.random() < 0.3 and script.style not in ("saliency", "adversarial"))
    accumulate = 2 if across else script.accumulate
    sound = replace(
        script,
        noisy=int(rng.random() < 0.5),
        by_hand=int(rng.random() < 0.35 and has_one_optimizer),
        across=across,
        accumulate=accumulate,
        size=script.size // script.accumulate * accumulate,
        plain=int(rng.random() < 0.5),
        dropout=int(rng.random() < 0.4 and script.style != "functional"),
        allowed=allowed,
    )
    topic = rng.choice(["data", "state", "state", "state", "state", "progress"])
    without_effect = ["no-optimizer", "no-scheduler"] * sound.by_hand + ["other-order", "one-order", "labels"] * allowed
    faults = sound.possible_faults[topic] + 3 * sound.further_faults[topic]
    return sound, replace(sound, fault=rng.choice([fault for fault in faults if fault not in without_effect]))


def true_faults(script):
    """Which of data, state and progress are wrong."""
    every = script.every or script.per_epoch
    cut = -(-10 // every) * every  # the first checkpoint with two digits
    with tempfile.TemporaryDirectory() as folder:
        whole = run(script, Path(folder, "whole"))
        killed = run(script, Path(folder, "cut"), f"after {cut}")
        rest = run(script, Path(folder, "cut"))
        run(script, Path(folder, "torn"), f"saving {cut}")
        after_a_tear = run(script, Path(folder, "torn"))

    _, loaded, state = rest[0][0]
    epochs = [[indices for rank in whole for at, indices, _ in batches(rank) if at == epoch] for epoch in (0, 1)]
    is_shared_out = sorted(index for indices in epochs[0] for index in indices) == list(range(script.size))
    goes_on = [batches(rank) for rank in rest] == [
        batches(rank)[loaded * script.accumulate + script.across :] for rank in whole
    ]
    is_right = {
        "data": goes_on and is_shared_out and epochs[0] != epochs[1],
        "state": ["state", loaded, state] in killed[0],
        "progress": loaded == cut and after_a_tear[0] and after_a_tear[0][0][1] > 0,
    }
    return {topic for topic, holds in is_right.items() if not holds}


def batches(events):
    return [event[1:] for event in events if event[0] == "batch"]


def run(script, out, kill=""):
    """What each rank traced. The processes are forked from one that has imported torch, to save time."""
    out.mkdir(exist_ok=True)
    found = max(out.glob(script.latest), key=os.path.getmtime, default=None) if script.latest else None
    words = [str(PROGRAM), str(out), *script.words(), *[f"load={found}"] * bool(found)]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as own:
        shared = {"WORLD_SIZE": str(script.ranks), "STORE": f"file://{own}/store", "GLOO_SOCKET_IFNAME": "lo"}
        shared |= {"TRACE": f"{own}/trace", "KILL": kill}
        ranks = [
            context.Process(target=run_a_rank, args=(words, shared | {"RANK": str(rank)}, own))
            for rank in range(script.ranks)
        ]
        for rank in ranks:
            rank.start()
        while (alive := [each for each in ranks if each.is_alive()]) and not any(each.exitcode for each in ranks):
            assert wait([each.sentinel for each in alive], 300), "it hangs"
        for rank in alive:
            with suppress(ProcessLookupError):
                os.killpg(rank.pid, signal.SIGKILL)
            rank.kill()
            rank.join()
        traces = [Path(own, f"trace.{rank}") for rank in range(script.ranks)]
        return [list(map(json.loads, each.read_text().splitlines())) if each.exists() else [] for each in traces]


def run_a_rank(words, variables, temporary):
    import torch

    os.setsid()
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)
    os.environ.update(variables)
    sys.argv[:], tempfile.tempdir = words, temporary
    runpy.run_path(words[0], run_name="__main__")
