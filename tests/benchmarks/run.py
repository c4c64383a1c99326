"""Measures the figures of docs/performance.md, each beside its baseline: `tox -e benchmark [-- NAME ...]`."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
TRAIN = HERE.parent / "corpus/cases/scripts/train.py"
SIZED = HERE.parent / "support/programs/sized.py"
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1"}


def python(*arguments, **variables):
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=ONE_THREAD | variables, check=True, capture_output=True, cwd=HERE
    )
    return time.perf_counter() - started, done.stdout.decode()


def session(selection, *flags, file="cells.py", memory=None, **variables):
    """The report's cells, and the peak of `memory(pytest's process)`."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            file,
            "-k",
            selection,
            f"--dataorder-report={report}",
            *flags,
        ]
        environment, peak = os.environ | variables, 0
        process = psutil.Popen([sys.executable, *command], cwd=HERE, env=environment, stdout=subprocess.DEVNULL)
        while memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, memory(process))
            time.sleep(0.5)
        assert process.wait() == 0, f"{selection} failed"
        return json.loads(report.read_text())["cells"], peak


def seconds(selection, *flags, **more):
    return [cell["seconds"] for cell in session(selection, *flags, **more)[0]]


def further(selection, *flags, **more):
    return statistics.median(seconds(selection, *flags, **more)[1:])


def of_all(process):
    """Proportional set size: shared pages count once."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total


def show(what, value, baseline, against, unit="s"):
    print(f"{what}: {value:.3g} {unit}; {against}: {baseline:.3g} {unit}; ratio {value / baseline:.3g}", flush=True)


def launchers():
    forked = further("test_small")
    show("a further cell without ids", further("test_without_ids"), forked, "with them")
    for launcher in ("spawn", "torchrun"):
        (cell,) = seconds("test_small and again0", f"--dataorder-launch={launcher}")
        show(f"a 2-rank cell with {launcher}", cell, forked, "a further one forked")
    show(
        "a further forked cell",
        forked,
        float(python("bare_forks.py")[1].split()[-1]),
        "a bare script that forks its runs",
    )


def cold_start():
    imports = statistics.median(python("-c", "import torchdata.stateful_dataloader")[0] for _ in range(3))
    show(
        "a first cell",
        statistics.median(seconds("test_small and again0")[0] for _ in range(3)),
        imports,
        "importing its libraries",
    )


def start_up():
    load = """
import sys, time, pytest
started = time.perf_counter()
import pytest_dataorder.frontend.plugin, pytest_dataorder.frontend.plugin.summary
print(time.perf_counter() - started, "torch" in sys.modules)
"""
    runs = [python("-c", load)[1].split() for _ in range(9)]
    print(f"loading the plugin: {1000 * min(float(run[0]) for run in runs):.1f} ms; imports torch: {runs[0][1]}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text("".join(f"def test_{number}(): pass\n" for number in range(100)))

        def suite(*flags):
            return python("-m", "pytest", folder, "--rootdir", folder, *flags, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")[0]

        on, off = map(min, zip(*((suite("-p", "dataorder"), suite()) for _ in range(15)), strict=True))
    show("100 unmarked tests", 1000 * on, 1000 * off, "without the plugin", "ms")


def recording():
    record, copy = map(float, python("recording.py")[1].split())
    show("recording 64x3x224x224 floats", record, copy, "hashing them and no more", "GB/s")
    small, large = (
        session(f"test_batch_size and rows{rows}_", memory=lambda p: p.memory_info().rss)[1] for rows in (1, 64)
    )
    show("pytest's memory with batches of 64 images", large / 1e6, small / 1e6, "of 1 image", "MB")


def length():
    for name in ("passing", "failing"):
        (short,), (long,) = (
            seconds(f"test_warm or (test_long and {name} and steps{steps}_)")[1:] for steps in (10_000, 100_000)
        )
        show(f"100,000 steps, {name}", long, short, "10,000 steps")


def memory_per_step():
    selection = "test_long and failing and steps{}_".format
    short, long = (
        session(selection(steps), memory=lambda process: process.memory_info().rss)[1] for steps in (10_000, 100_000)
    )
    print(f"pytest's memory, diagnosis included: {(long - short) / 90_000 / 2:.0f} bytes more per step and rank")


def allowance():
    (small,), (large,) = (seconds(f"test_warm or budget{budget}_")[1:] for budget in (10_000, 100_000))
    show("a cell that loses 100,000 samples within allow=", large, small, "10,000")


def tokens():
    few, many = (list(map(float, python("token_streams.py", size)[1].split())) for size in (10**6, 10**7))
    show("counting what a resume lost of 10 million tokens", many[0], few[0], "of 1 million")
    show("partition on 10 million tokens", many[1], few[1], "on 1 million")


def causes():
    on, off = (further("test_small", f"--dataorder-diagnose={runs}") for runs in (40, 0))
    show("a passing cell with the search for causes on", on, off, "off")
    script = ["-m", "pytest_dataorder", HERE.parent / "corpus/cases/scripts/tokens.py", "{dir}"]
    with tempfile.TemporaryDirectory() as folder:
        plain = python(script[2], folder)[0]
    show("all default checks on tokens.py", python(*script)[0], plain, "one plain run")
    started = time.perf_counter()
    with suppress(subprocess.CalledProcessError):
        python(*script, "--forgets=buffer")
    show("the same with a lost buffer, which is named", time.perf_counter() - started, plain, "one plain run")


def sweep():
    _, whole = seconds("test_warm or test_sweep")
    with_resume, without = further("test_one_resume"), further("test_no_resume")
    show("a sweep of 50 cuts, per cut", whole / 50, with_resume - without, "one resumed run")


def real_ranks():
    (cell,), peak = session("test_real_ranks", memory=of_all)
    print(f"64 real ranks: {cell['seconds']:.3g} s in {peak / 1e9:.2f} GB")


def waves():
    ((few,), little), ((many,), much) = (session(f"test_waves and ranks{n}-", memory=of_all) for n in (128, 1024))
    show("1,024 ranks in waves", many["seconds"], few["seconds"], "128 ranks")
    show("their memory", much / 1e9, little / 1e9, "128 ranks", "GB")


def trainer():
    (spawned,) = seconds("again0", "--dataorder-launch=spawn", file="trainer_cells.py")
    show("a 2-rank Trainer cell with spawn", spawned, further("again", file="trainer_cells.py"), "a further one forked")


def script():
    trainer = "--output_dir {dir} --seed {seed} --save_steps 2 --per_device_train_batch_size 4 --use_cpu"
    for file, arguments, resume in (
        ("corpus/cases/scripts/train.py", "--out {dir} --seed {seed}", "--resume"),
        ("support/programs/with_transformers.py", trainer, "--resume_from_checkpoint {latest:checkpoint-*}"),
    ):
        pairs = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as folder:
                plain = python(HERE.parent / file, *arguments.format(dir=folder, seed=0).split())[0]
            checked = python("-m", "pytest_dataorder", "--resume", resume, HERE.parent / file, *arguments.split())[0]
            pairs.append((checked, plain))
        show(f"all default checks on {file}", *map(statistics.median, zip(*pairs, strict=True)), "one plain run")


def batches():
    """Counts, and no times: they are the same on every machine."""
    cases = HERE.parent / "corpus/cases/scripts"
    for what, arguments in {
        "a checkpoint every 50 steps": "evidence.py {dir} --steps 300 --every 50",
        "a checkpoint every 13 steps": "evidence.py {dir} --steps 300 --every 13",
        "the same with dropout whose RNG is not restored": "evidence.py {dir} --steps 300 --every 13 --fault no-rng",
        "an augmentation whose RNG is not restored": "rules.py {dir} switch --new-rng",
    }.items():
        command = [sys.executable, "-m", "pytest_dataorder", "-v", "--diagnose=0", *arguments.split()]
        log = subprocess.run(command, cwd=cases, capture_output=True, text=True, check=False).stdout
        trained = [int(number) for number in re.findall(r"^run \d+ \(.*\): ([\d,]+) batch", log, re.M)]
        show(f"the default checks with {what}", sum(trained), trained[0], "one plain run", "batches")


def long_script():
    command = [HERE.parent / "corpus/cases/scripts/evidence.py", "{dir}", "--steps=900", "--every=100", "--width=1024"]
    with tempfile.TemporaryDirectory() as folder:
        plain = python(command[0], folder, *command[2:])[0]
    show(
        "the default checks of a script that trains for long",
        python("-m", "pytest_dataorder", *command)[0],
        plain,
        "one plain run",
    )


def side_by_side():
    with tempfile.TemporaryDirectory() as folder:
        print(f"busy.py trains for {float(python('busy.py', folder, 0)[1]):.3g} s")
    serial, together = (
        python("-m", "pytest_dataorder", *flags, "busy.py", "{dir}", "{seed}")[0] for flags in (["--serial"], [])
    )
    show("its default checks with --serial", serial, together, "without")


def kills():
    program = HERE.parent / "corpus/cases/scripts/costs.py"
    ours, said = python("-m", "pytest_dataorder", "--checks=torn", program, "{dir}")
    our_kills = int(re.search(r"torn +\w+ +(\d+)", said)[1])
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--work", folder, "--junit", f"{folder}/kills.xml", "--jobs=2", "--result-file={out}/final.pt"]
        line = ["sh", "-c", 'mkdir -p "$2" && exec "$0" "$1" "$2"', sys.executable, program, "{out}"]
        theirs = python("-m", "ckpt_chaos", "run", *flags, "--", *line)[0]
        their_kills = Path(folder, "kills.xml").read_text().count("<testcase")
    print(f"torn makes {our_kills} kills in {ours:.3g} s, and ckpt-chaos {their_kills} in {theirs:.3g} s")
    show("a kill by torn", ours / our_kills, theirs / their_kills, "by ckpt-chaos")


def simulated_gpu():
    command = [HERE.parent / "corpus/cases/scripts/gpu.py", "{dir}", "--device=if-available"]
    pairs = [[python("-m", "pytest_dataorder", flag, *command)[0] for flag in ("--gpu", "--no-gpu")] for _ in range(3)]
    show("all default checks on gpu.py, with --gpu", *map(statistics.median, zip(*pairs, strict=True)), "without")


def following():
    def step(*command):
        said = python(*command, "small_transformer.py", "{dir}")[1]
        return 1000 * min(map(float, re.findall(r"seconds of a step: (\S+)", said)))

    rounds = [(step("-m", "pytest_dataorder", "-v", "--checks=repeat"), step()) for _ in range(9)]
    # Other load only adds time, and on a shared machine it adds more than what is measured here.
    watched, plain = map(min, zip(*rounds, strict=True))
    show("a small transformer's step, as we watch it", watched, plain, "without the plugin", "ms")


def script_disk():
    program = [HERE.parent / "support/programs/loops.py", "--out={dir}", "--save-every=1", "in-place", "large"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pytest_dataorder", "--resume=--load {dir}/last", *program]
        process, peak = subprocess.Popen(command, env=os.environ | {"TMPDIR": folder}, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            used = subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout
            peak = max(peak, 1024 * int(used.split()[0]))
            time.sleep(0.1)
    assert process.returncode == 0
    show("disk for a 200 MB checkpoint at each of 24 steps", peak / 1e9, 24 * 0.2, "a copy of each", "GB")


class Cost(NamedTuple):
    seconds: float
    disk: int  # at its peak
    memory: int  # the peak of the largest process that trains
    own_memory: int  # the peak of the command's own process
    records: int  # the files of the largest run, apart from what the script wrote


def cost_of(arguments, flags=None):
    """Runs sized.py, under `dataorder` if it gets `flags`."""
    with tempfile.TemporaryDirectory() as folder:
        command = [SIZED, folder] if flags is None else ["-m", "pytest_dataorder", *flags, SIZED, "{dir}"]
        started = time.perf_counter()
        process = psutil.Popen(
            [sys.executable, *command, *arguments.split()],
            env=ONE_THREAD | {"TMPDIR": folder},
            stdout=subprocess.DEVNULL,
        )
        peaks = [0, 0, 0, 0]
        while process.poll() is None:
            with suppress(psutil.Error, OSError, TypeError):
                trainers = [process] if flags is None else process.children(recursive=True)
                runs = Path(folder).glob("dataorder-*/cell-*/[0-9]*")
                records = [sum(file.stat().st_size for file in run.glob("rank0.*")) for run in runs]
                now = disk_of(folder), max(map(peak_of, trainers), default=0), peak_of(process), max(records, default=0)
                peaks = list(map(max, peaks, now))
            time.sleep(0.25)
        assert process.returncode == 0
        return Cost(time.perf_counter() - started, *peaks)


def disk_of(folder):
    return 1024 * int(subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout.split()[0])


def peak_of(process):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def large_model():
    small, large = "--width=1000 --layers=10", "--width=2048 --layers=24"
    plain, checked, tenth = cost_of(large), cost_of(large, []), cost_of(small, [])
    show("the default checks with 100 million parameters", checked.seconds, plain.seconds, "one plain run")
    show("their disk", checked.disk / 1e9, plain.disk / 1e9, "one plain run", "GB")
    show("the memory of a rank", checked.memory / 1e9, plain.memory / 1e9, "one plain run", "GB")
    show("their time", checked.seconds, tenth.seconds, "with 10 million")


def many_steps():
    def cost(steps, *flags):
        return cost_of(f"--layers=0 --steps={steps} --every={steps // 10}", [f"--steps={steps}", *flags])

    short, long = cost(500), cost(5000)
    show("the default checks of a script with 5,000 steps", long.seconds, short.seconds, "with 500")
    show("the memory of the command", long.own_memory / 1e6, short.own_memory / 1e6, "with 500", "MB")
    short, long = (cost(steps, "--checks=sweep", "--max-cuts=1") for steps in (10**4, 10**5))
    show("a sweep of one checkpoint in 100,000 steps", long.seconds, short.seconds, "in 10,000")
    print(f"the records of its largest run: {long.records / 10**5:.0f} bytes a step")
    print(f"the memory of a rank: {(long.memory - short.memory) / 90_000:.0f} bytes more a step")
    show("the memory of the command", long.own_memory / 1e6, short.own_memory / 1e6, "with 10,000 steps", "MB")


def many_checkpoints():
    few, many = (cost_of(f"--layers=0 --steps=1500 --every={every}", ["--steps=1500"]) for every in (50, 5))
    show("the default checks of 1,500 steps with 300 checkpoints", many.seconds, few.seconds, "with 30")
    show("the memory of the command", many.own_memory / 1e6, few.own_memory / 1e6, "with 30", "MB")


def fixture():
    empty = session("test_warm", memory=of_all)[1]
    for ranks in (1, 4):
        peak = session(f"test_large_fixture and ranks{ranks}", memory=of_all)[1]
        show(f"memory with a 1 GB fixture on {ranks} rank(s)", peak / 1e9, empty / 1e9, "without one", "GB")


def state():
    watched, plain = map(float, python("state_watch.py")[1].split())
    show("a step of 100 million parameters and 512 tokens, with its state watched", watched, plain, "unwatched")


BENCHMARKS = {
    run.__name__: run
    for run in (
        launchers,
        cold_start,
        start_up,
        recording,
        length,
        memory_per_step,
        allowance,
        tokens,
        causes,
        sweep,
        real_ranks,
        waves,
        trainer,
        script,
        batches,
        long_script,
        side_by_side,
        kills,
        following,
        simulated_gpu,
        script_disk,
        large_model,
        many_steps,
        many_checkpoints,
        state,
        fixture,
    )
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
