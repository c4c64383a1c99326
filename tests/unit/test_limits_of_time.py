"""When a run counts as hanging, idle or too long, on either side of each limit. The clock is made up."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_dataorder.disk.folder_watch import FolderWatch
from pytest_dataorder.disk.journal import RunFolder
from pytest_dataorder.launch import capacity
from pytest_dataorder.launch.fork_server_client import Pool
from pytest_dataorder.launch.run import Process, Run
from pytest_dataorder.rank.recording.epoch_limit import EpochLimit
from pytest_dataorder.rank.recording.recorder import Stop
from pytest_dataorder.rank.recording.scripts.length import Length
from pytest_dataorder.rank.recording.scripts.waiting import OtherWriters
from pytest_dataorder.records.plan import Interruption, Plan
from pytest_dataorder.records.settings import Settings
from pytest_dataorder.records.training import Write

PLAN = Plan(name="reference", ranks=1, workers=0)
SIGNALLED = Plan(name="reference", ranks=1, workers=0, interruption=Interruption(signal=15))


class Clock:
    elapsed = 0

    def monotonic(self):
        return 1000 + self.elapsed


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for owner in (Run, EpochLimit, Length, OtherWriters):
        monkeypatch.setattr(f"{owner.__module__}.time", clock)
    return clock


@pytest.fixture
def stopped_after(clock, tmp_path, monkeypatch):
    """Watches a run that makes no progress, and returns after how many seconds it is stopped.

    `files` has the content of the rank's files, and `cpu` is the share of a core that it uses.
    """

    def watch(files, *, plan=PLAN, is_script=False, cpu=0.0, crowded=False, usual_seconds=None):
        folder = RunFolder(tmp_path)
        for kind, content in files.items():
            Path(folder.of_rank(0, kind)).write_text(content)
        if is_script:
            folder.script_flag.touch()
        run = Run(SimpleNamespace(plan=plan, folder=folder, usual_seconds=usual_seconds), crowded=crowded)
        run.live[0] = Process(run, 0, None, None)
        monkeypatch.setattr(run, "_cpu_seconds_now", lambda: cpu * clock.elapsed)
        monkeypatch.setattr(run, "_describe_hang", lambda timeout: None)
        while not run.must_stop(timeout=60) and clock.elapsed < 1000:
            clock.elapsed += 0.5
        return clock.elapsed

    return watch


STARTED, TRAINING, ENDED = {"rows": ""}, {"rows": "a batch"}, {"rows": "a batch", "ending": ""}


@pytest.mark.parametrize(
    ("files", "circumstances", "seconds"),
    [
        pytest.param(TRAINING, {}, 60, id="the timeout"),
        pytest.param({}, {}, 120, id="still starting up"),
        pytest.param(ENDED, {"is_script": True}, 1.5, id="idle after training"),
        pytest.param(ENDED, {"is_script": True, "plan": SIGNALLED}, 10.5, id="idle after a signal"),
        pytest.param(TRAINING, {"crowded": True}, 5.5, id="idle beside other runs"),
        pytest.param(TRAINING, {"crowded": True, "cpu": 0.09}, 5.5, id="polling beside other runs"),
        pytest.param(TRAINING, {"crowded": True, "cpu": 0.11}, 60, id="working beside other runs"),
        pytest.param(STARTED, {"is_script": True, "cpu": 1}, 600, id="busy before its first batch"),
        pytest.param(TRAINING, {"is_script": True, "cpu": 1, "usual_seconds": 30}, 150, id="busy for five runs"),
    ],
)
def test_how_long_a_run_may_make_no_progress(stopped_after, files, circumstances, seconds):
    assert stopped_after(files, **circumstances) == seconds


@pytest.mark.parametrize(("length", "is_endless"), [(1_000_000, False), (1_000_001, True)])
def test_a_slow_loader_of_over_a_million_batches_counts_as_endless(clock, length, is_endless):
    limit = EpochLimit(PLAN, seconds=20)
    limit.loader = range(length)
    limit.enter(0)
    clock.elapsed = 21
    assert ("the stream looks endless" in (limit.complaint(5) or "")) == is_endless


def script_with(saves, tmp_path, *, is_first=True):
    """The `Length` of a script that has saved this often, and has a time limit of 20 s."""
    config = SimpleNamespace(is_first=is_first, script_timeout=20)
    recorder = SimpleNamespace(folder=RunFolder(tmp_path), plan=PLAN, config=config, rank=0, position=99)
    length = Length(recorder, [Write(step, f"output/{step}.pt", 9, binary=True) for step in range(1, saves + 1)])
    length.refuse_endless()  # starts the clock
    return length


@pytest.mark.parametrize(
    ("saves", "seconds", "is_ended"), [(7, 19, False), (7, 20, True), (6, 20, False), (1, 120, False), (1, 121, True)]
)
def test_a_long_script_is_ended_after_six_checkpoints_or_six_time_limits(clock, tmp_path, saves, seconds, is_ended):
    length = script_with(saves, tmp_path)
    clock.elapsed = seconds
    assert length.is_too_long == is_ended


@pytest.mark.parametrize(("seconds", "outcome"), [(1000, nullcontext()), (1001, pytest.raises(Stop))])
def test_any_run_of_a_script_is_refused_after_50_time_limits(clock, tmp_path, seconds, outcome):
    length = script_with(3, tmp_path, is_first=False)
    clock.elapsed = seconds
    with outcome:
        length.refuse_endless()


@pytest.mark.parametrize(("free_gb", "processes"), [(10, 5), (12, 6), (14, 6)])
def test_two_cores_take_six_processes_if_half_the_free_memory_holds_them(monkeypatch, free_gb, processes):
    monkeypatch.delenv("PYTEST_XDIST_WORKER_COUNT", raising=False)
    monkeypatch.setattr(capacity, "cores", lambda: 2)
    monkeypatch.setattr(capacity.container, "free_memory", lambda: 10**12)
    monkeypatch.setattr(capacity.psutil, "virtual_memory", lambda: SimpleNamespace(available=free_gb * 10**9))
    assert capacity.slots(memory_per_rank=10**9) == processes


@pytest.mark.parametrize(("timeout", "patience"), [(9, 10), (11, 11)])
def test_a_fork_server_gets_at_least_ten_seconds_to_answer(tmp_path, timeout, patience):
    assert Pool(tmp_path, [], Settings(timeout=timeout)).patience == patience


@pytest.mark.parametrize(("seconds", "is_stopped"), [(0.04, False), (0.06, True)])
def test_after_a_crash_the_other_ranks_get_a_moment_to_die_too(clock, tmp_path, seconds, is_stopped):
    run = Run(SimpleNamespace(plan=Plan(name="reference", ranks=2, workers=0), folder=RunFolder(tmp_path)))
    run.live = {rank: Process(run, rank, None, None) for rank in range(2)}
    run.ended(0, code=1)
    clock.elapsed = seconds
    assert run.must_stop(timeout=60) == is_stopped


@pytest.fixture
def run_folder(tmp_path):
    """The folder of a script that writes in a background thread."""
    folder = RunFolder(tmp_path)
    folder.output.mkdir()
    folder.background_flag.touch()
    return folder


@pytest.mark.parametrize(("rewrites", "not_waited_for"), [(2, set()), (3, {"output/status"})])
def test_a_file_that_a_thread_rewrites_three_times_is_no_save(clock, run_folder, rewrites, not_waited_for):
    (file := run_folder.output / "status").write_text("x" * 10)
    sizes = list(range(rewrites))

    def sleep(seconds):
        clock.elapsed += seconds
        if sizes:
            file.write_text("x" * sizes.pop())

    clock.sleep = sleep
    watch = FolderWatch(run_folder.home)
    OtherWriters(run_folder, watch).wait()
    assert watch.restless == not_waited_for


@pytest.mark.parametrize(("busy_for", "waited"), [(0, 0.05), (1.9, 1.9), (60, 2)])
def test_a_busy_thread_that_writes_nothing_is_waited_for_two_seconds(monkeypatch, clock, run_folder, busy_for, waited):
    def sleep(seconds):
        clock.elapsed += seconds

    def frames():
        return {1: SimpleNamespace(f_globals={"__name__": "train"})} if clock.elapsed < busy_for else {}

    clock.sleep = sleep
    monkeypatch.setattr(f"{OtherWriters.__module__}.sys", SimpleNamespace(_current_frames=frames))
    OtherWriters(run_folder, FolderWatch(run_folder.home)).wait()
    assert clock.elapsed == pytest.approx(waited, abs=0.02)
