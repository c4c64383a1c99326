"""Each abuse gives one clear message and harms no later test. `Project.run` checks that nothing is left."""

import signal
import subprocess
from pathlib import Path

import pytest
from marks import slow
from sessions import wait_for

SOURCE = """
import ctypes, itertools, signal, subprocess, sys, threading
from multiprocessing import shared_memory
import torch.distributed as dist
from torch.utils.data import DataLoader

def halfway(job, act):
    def collate(ids):
        if job.rank == 1 and loader.epoch == 1:
            act()
        dist.barrier()
        return ids
    loader = Loader(job, collate=collate)
    return loader

def in_a_worker(job, act):
    return DataLoader(range(32), 4, num_workers=1, collate_fn=lambda ids: act() if 20 in ids else ids)

def segfault():
    ctypes.string_at(0)

def killed():
    os.kill(os.getpid(), signal.SIGKILL)

def sleeping():
    time.sleep(600)

def leaks_and_dies():
    shared_memory.SharedMemory(os.environ["TEST_TAG"], create=True, size=1)
    killed()

def flood():
    while True:
        os.write(1, b"x" * 65535 + b"\\n")

def daemon(job):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    return Loader(job)

def prints_a_gigabyte(job):
    for _ in range(256 * (job.rank == 0)):
        os.write(1, b"x" * (2 << 20))
    return Loader(job)

def lingers(job):
    threading.Thread(target=sleeping).start()
    return Loader(job)

def fills_the_disk(job):
    loader = Loader(job)
    return dataorder.Resumable(loader, save=lambda folder: open("/dev/full", "wb", 0).write(b"x"), load=print)

ABUSES = {
    "raises": lambda job: halfway(job, lambda: 1 / 0),
    "segfaults": lambda job: halfway(job, segfault),
    "killed": lambda job: halfway(job, leaks_and_dies),
    "exits": lambda job: halfway(job, lambda: os._exit(0)),
    "calls-sys-exit": lambda job: halfway(job, sys.exit),
    "hangs": lambda job: halfway(job, sleeping),
    "floods": lambda job: halfway(job, flood),
    "worker-segfaults": lambda job: in_a_worker(job, segfault),
    "worker-killed": lambda job: in_a_worker(job, killed),
    "worker-exits": lambda job: in_a_worker(job, lambda: os._exit(0)),
    "worker-hangs": lambda job: in_a_worker(job, sleeping),
    "lingers": lingers,
    "kills-template": lambda job: halfway(job, lambda: (os.kill(os.getppid(), signal.SIGKILL), sleeping())),
    "stops-template": lambda job: halfway(job, lambda: os.kill(os.getppid(), signal.SIGSTOP)),
    "endless": lambda job: itertools.count(),
    "endless-epochs": lambda job: [job.record(step, epoch=step // 4) for step in itertools.count()],
    "full-disk": fills_the_disk,
    "daemon": daemon,
    "prints": prints_a_gigabyte,
}

@pytest.mark.parametrize("abused, name", [(abused, name) for name in ABUSES for abused in (True, False)])
@dataorder.resume_matrix(ranks=2, checks="repeat")
def test(job, name, abused):
    return ABUSES[name](job) if abused else Loader(job)
"""


@pytest.fixture(scope="module")
def outcome(module_project):
    module_project.write("test_it.py", SOURCE)
    return module_project.run("--dataorder-timeout=7", "--dataorder-epoch-timeout=3", "-rP")


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("raises", ["rank 1 raised ZeroDivisionError", "in collate", ": crash"]),
        ("segfaults", ["rank 1 was killed by SIGSEGV", "in segfault"]),
        ("killed", ["rank 1 was killed by SIGKILL"]),
        ("exits", ["rank 1 exited with code 0 before its work was done"]),
        ("calls-sys-exit", ["rank 1 raised SystemExit"]),
        ("hangs", ["no progress for 7 s", "rank 0, most recent", "in barrier", "rank 1, most recent", "in sleeping"]),
        ("floods", [": hang", "in flood"]),
        ("worker-segfaults", ["DataLoader worker", ": crash"]),
        ("worker-killed", ["DataLoader worker", ": crash"]),
        ("worker-exits", ["DataLoader worker", ": crash"]),
        ("worker-hangs", [": hang", "a worker of it", "in sleeping"]),
        ("lingers", ["no progress for 7 s while exiting"]),
        ("kills-template", ["the fork server that starts the ranks died"]),
        ("stops-template", ["the fork server that starts the ranks did not answer within 10 s"]),
        ("endless", ["stream looks endless", "set steps="]),
        ("endless-epochs", ["stream looks endless"]),
        ("full-disk", ["disk is full", "UNSURE"]),
    ],
)
def test_one_clear_message(outcome, name, messages):
    kind, text = outcome.tests[f"test[ranks2-workers0-True-{name}]"]
    assert kind == "failure"
    assert [message for message in messages if message not in text] == []
    assert len(text.splitlines()) < 40


def test_what_does_no_harm_passes_and_so_does_each_next_test(outcome):
    names = list(outcome.tests)
    assert all(("True" in name) == (index % 2 == 0) for index, name in enumerate(names))
    harmless = [name for name in names if "False" in name or name.endswith(("daemon]", "prints]"))]
    assert {outcome.tests[name][0] for name in harmless} == {"passed"}


def test_output_is_bounded_and_shared_memory_is_freed(outcome, module_project):
    assert "bytes left out" in outcome.output
    assert len(outcome.output) < 1_000_000
    assert not Path("/dev/shm", module_project.tag).exists()


WAITS = """
import subprocess, sys
from pathlib import Path

@dataorder.resume_matrix(ranks=2)
def test_waits(job):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    Path(f"waiting{job.rank}").touch()
    time.sleep(600)
"""


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, slow(signal.SIGTERM), signal.SIGKILL], ids=lambda ending: ending.name
)
def test_ending_pytest_ends_everything(project, ending):
    project.write("test_it.py", WAITS)
    process = project.start()
    assert wait_for(lambda: len(list(project.folder.glob("waiting*"))) == 2)
    process.send_signal(ending)
    process.communicate(timeout=40)  # before the plugin would end the ranks for their hang
    project.assert_nothing_left(within=30)


BETWEEN_CELLS = """
@dataorder.resume_matrix(ranks=1, checks="repeat")
def test_first(job):
    return Loader(job)

def test_waits():
    for name in ("waiting0", "waiting1"):
        open(name, "w").close()
    time.sleep(600)
"""


@pytest.mark.parametrize("source", [WAITS, BETWEEN_CELLS], ids=["in a cell", "between cells"])
def test_sigterm_to_every_process_leaves_nothing(project, source):
    """As Slurm and systemd stop a job."""
    project.write("test_it.py", source)
    process = project.start()
    assert wait_for(lambda: len(list(project.folder.glob("waiting*"))) == 2)
    project.terminate_every_process()
    process.communicate(timeout=40)
    assert process.returncode == -signal.SIGTERM
    project.assert_nothing_left(within=30)


@pytest.mark.slow
def test_pytest_timeout_ends_the_run_and_the_next_test_works(project):
    good = "@dataorder.resume_matrix(ranks=1, checks='repeat')\ndef test_{}(job): return Loader(job)\n"
    project.write(
        "test_it.py",
        good.format("warms") + WAITS.replace("@data", "@pytest.mark.timeout(3)\n@data") + good.format("next"),
    )
    outcome = project.run()
    assert "Timeout" in outcome.failure("test_waits")
    assert outcome.tests["test_next[ranks1-workers0]"][0] == "passed"


HANGS_IN_A_TEMPLATE = """
import os, sys, time
if sys.argv[0].endswith("entry.py") and "DATAORDER_SUBJECT" not in os.environ:
    time.sleep(600)
"""


@pytest.mark.slow
def test_an_import_that_hangs_in_a_template(project):
    project.write("site-packages/stuck.py", HANGS_IN_A_TEMPLATE, prelude="")
    project.write("test_it.py", "import stuck\n@dataorder.resume_matrix(ranks=1)\ndef test(job): return Loader(job)")
    outcome = project.run("--dataorder-timeout=1", "--override-ini=pythonpath=site-packages")
    assert "did not answer within 10 s" in outcome.failure("test")


@pytest.mark.slow  # so that the default suite mounts nothing
def test_a_disk_that_really_fills_up(project):
    (small := project.folder / "small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", small], capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root")
    try:
        source = """
            @pytest.mark.parametrize("size", [100_000, 32])
            @dataorder.resume_matrix(ranks=1, checks="repeat")
            def test(job, size):
                return Loader(job, size=size)
        """
        project.write("test_it.py", source)
        outcome = project.run(f"--dataorder-shared-dir={small}")
        assert list(small.iterdir()) == []
    finally:
        subprocess.run(["umount", small], check=True)
    (_, message), (second, _) = outcome.tests.values()
    assert "disk" in message
    assert second == "passed"
