"""What happens when a wait for another rank, process or thread runs out, with a case on either side of each limit.

Where the clock is made up, what is waited for happens at a chosen time. The processes and threads are real.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from pytest_dataorder.disk import folder_watch, snapshots
from pytest_dataorder.disk.journal import RunFolder
from pytest_dataorder.errors import LaunchError
from pytest_dataorder.launch import capacity, fork_server_client, stack_traces
from pytest_dataorder.launch import waits as launch_waits
from pytest_dataorder.launch.launcher import Launcher
from pytest_dataorder.rank import waits as rank_waits
from pytest_dataorder.rank.identity import this_rank
from pytest_dataorder.rank.injection import tearing
from pytest_dataorder.rank.recording.scripts.waiting import Lockstep
from pytest_dataorder.records.history import Facts
from pytest_dataorder.records.plan import Interruption, Plan
from pytest_dataorder.records.settings import Settings


class Clock:
    """Each nap takes 10 ms, and runs the actions that are then due."""

    def __init__(self):
        self.elapsed = 0
        self._actions = []

    def at(self, seconds, action):
        self._actions.append((seconds, action))

    def monotonic(self):
        return self.elapsed

    def sleep(self, seconds):
        self.elapsed += 0.01
        assert self.elapsed < 100, "the wait has no limit"
        while self._actions and self._actions[0][0] <= self.elapsed:
            self._actions.pop(0)[1]()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (rank_waits, fork_server_client, folder_watch):
        monkeypatch.setattr(module, "time", clock)
    return clock


def about(seconds):
    return pytest.approx(seconds, abs=0.03)


def output_of(program, *arguments):
    """Runs a program that signals or kills all its descendants, which pytest's own process must not do."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout.split()


# Other ranks


@pytest.mark.parametrize(("arrives_at", "first_wait_ends", "second_wait_ends"), [(14, 14, 20), (16, 15, 15)])
def test_a_rank_that_is_15_seconds_late_is_never_waited_for_again(
    clock, tmp_path, arrives_at, first_wait_ends, second_wait_ends
):
    folder = RunFolder(tmp_path)
    for seconds in (arrives_at, 20, 20):  # rank 1 arrives, leaves, and arrives at the next batch
        clock.at(seconds, lambda: folder.mark("lockstep-1"))
    lockstep = Lockstep(folder, ranks=2)
    with lockstep.together():
        assert clock.elapsed == about(first_wait_ends)
    with lockstep.together():
        assert clock.elapsed == about(second_wait_ends)


@pytest.mark.parametrize(("arrives_at", "wait_ends"), [(14, 60), (16, 15)])
def test_once_rank_0_has_arrived_it_may_copy_for_as_long_as_it_takes(
    clock, tmp_path, monkeypatch, arrives_at, wait_ends
):
    monkeypatch.setattr(this_rank, "rank", 1)
    folder = RunFolder(tmp_path)
    for seconds in (arrives_at, 60):
        clock.at(seconds, lambda: folder.mark("lockstep-0"))
    with Lockstep(folder, ranks=2).together():
        assert clock.elapsed == about(wait_ends)


@pytest.mark.parametrize(("catches_up_at", "wait_ends"), [(14, 14), (16, 15)])
def test_a_later_pipeline_stage_waits_15_seconds_for_rank_0(clock, tmp_path, monkeypatch, catches_up_at, wait_ends):
    monkeypatch.setattr(this_rank, "rank", 1)
    folder = RunFolder(tmp_path)
    for _ in range(2):
        clock.at(catches_up_at, lambda: folder.mark("lockstep-0"))
    lockstep = Lockstep(folder, ranks=2)
    with lockstep.together(goes_first=True):
        assert clock.elapsed == 0
    lockstep.fall_in()
    assert clock.elapsed == about(wait_ends)


@pytest.mark.parametrize(("other_saves_at", "has_its_shard"), [(1.9, True), (2.1, False)])
def test_the_slow_rank_of_a_torn_save_waits_two_seconds_for_the_others(
    clock, tmp_path, monkeypatch, other_saves_at, has_its_shard
):
    listeners = []
    monkeypatch.setattr(tearing, "on_file_events", lambda on_read, on_change: listeners.append(on_change))
    monkeypatch.setattr(tearing, "before_each_collective", lambda listener: None)
    monkeypatch.setattr(this_rank, "pid", os.getpid())
    folder, facts = RunFolder(tmp_path), Facts()
    folder.output.mkdir()

    def save_on_rank_1():
        (folder.output / "shard-1").write_text("weights")
        folder.mark("save-1-1-done")

    clock.at(other_saves_at, save_on_rank_1)
    plan = Plan(name="torn", ranks=2, workers=0, interruption=Interruption(slow_rank=0))
    tearing.Tearing(folder, plan, facts).start(folder.home, ("output",), offer=1)
    listeners[0]("create", folder.output / "shard-0")
    assert len(facts.torn) == 2
    assert ("output/shard-1" in facts.torn[-1].files) == has_its_shard


# Signals

HANDLES_THE_SIGNAL_IN_A_THREAD = """
import signal, sys, threading
from pytest_dataorder.rank import waits
from pytest_dataorder.rank.injection.preemption import signal_the_rank

waits.FOR_A_SIGNAL, delay = map(float, sys.argv[1:])
timer = threading.Timer(delay, print, ["saved"])
signal.signal(signal.SIGTERM, lambda *about: timer.start())
signal_the_rank(signal.SIGTERM, with_workers=False)
print("trains")
timer.cancel()
"""


@pytest.mark.parametrize(("limit", "delay", "events"), [(60, 0.2, ["saved", "trains"]), (0.2, 600, ["trains"])])
def test_training_goes_on_if_a_signal_handlers_timer_is_too_slow(limit, delay, events):
    assert output_of(HANDLES_THE_SIGNAL_IN_A_THREAD, limit, delay) == events


HAS_A_BUSY_WORKER = """
import signal, subprocess, sys
from pytest_dataorder.rank import waits
from pytest_dataorder.rank.injection.preemption import signal_the_rank

WORKER = '''
import os, signal, sys, time
end = float("inf")
def wind_down(*about):
    global end
    end = time.monotonic() + float(sys.argv[1])
signal.signal(signal.SIGTERM, wind_down)
parent = os.getppid()
print(flush=True)
while time.monotonic() < end and os.getppid() == parent:
    pass
os._exit(0)
'''
waits.FOR_A_SIGNAL = float(sys.argv[1])
signal.signal(signal.SIGTERM, lambda *about: None)
with subprocess.Popen([sys.executable, "-I", "-S", "-c", WORKER, sys.argv[2]], stdout=subprocess.PIPE) as worker:
    worker.stdout.readline()
    signal_the_rank(signal.SIGTERM, with_workers=True)
    print("busy" if worker.poll() is None else "ended")
    worker.kill()
"""


@pytest.mark.parametrize(("limit", "busy_for", "worker"), [(60, 0.2, "ended"), (0.2, 600, "busy")])
def test_training_goes_on_if_a_signalled_worker_stays_busy(limit, busy_for, worker):
    assert output_of(HAS_A_BUSY_WORKER, limit, busy_for) == [worker]


# Processes that the launcher starts

IMPORTS_UNTIL_A_FILE_EXISTS = """
import os, sys
from multiprocessing.connection import Connection

connection = Connection(int(sys.argv[1]))
connection.recv()
while not os.path.exists(sys.argv[2]):
    pass
connection.send(("answer", "imported", None))
connection.recv()
"""


@pytest.mark.parametrize(
    ("timeout", "import_seconds", "outcome"),
    [(60, 600, "imported"), (60, 700, "within 600 s"), (800, 700, "imported"), (800, 900, "within 800 s")],
)
def test_a_busy_fork_server_is_killed_after_ten_minutes_or_a_longer_timeout(
    clock, tmp_path, monkeypatch, timeout, import_seconds, outcome
):
    def command(role, descriptor):
        return [sys.executable, "-c", IMPORTS_UNTIL_A_FILE_EXISTS, str(descriptor), str(tmp_path / "done")]

    monkeypatch.setattr(fork_server_client, "entry_command", command)
    monkeypatch.setattr(launch_waits, "HEARTBEAT", 0)
    server = fork_server_client.ForkServerClient(dict(os.environ), tmp_path / "log", [], timeout, terminal=False)
    process = psutil.Process(server._process.pid)

    def work_for_50_seconds():
        clock.elapsed += 50
        used = sum(process.cpu_times()[:2])
        while sum(process.cpu_times()[:2]) == used and server.alive():
            time.sleep(0.005)
        if clock.elapsed >= import_seconds:
            (tmp_path / "done").touch()
            server.connection.poll(60)

    try:
        answer, _ = server.answer(work_for_50_seconds)
    except LaunchError as error:
        answer = str(error)
        assert server._process.wait(60) == -9
    finally:
        server.close()
    assert outcome in answer
    assert not process.is_running()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the overlay")
@pytest.mark.parametrize(("limit", "probe_seconds", "has_overlay"), [(60, 0.2, True), (0.2, 600, False)])
def test_a_probe_that_hangs_is_killed_and_rules_out_the_overlay(
    tmp_path, monkeypatch, limit, probe_seconds, has_overlay
):
    monkeypatch.setattr(launch_waits, "FOR_THE_PROBE", limit)
    monkeypatch.setattr(capacity, "entry_command", lambda *arguments: ["sleep", str(probe_seconds)])
    children = set(psutil.Process().children())
    assert (capacity.best_confinement(tmp_path, is_one_machine=True) == "overlay") == has_overlay
    assert set(psutil.Process().children()) <= children
    assert list(tmp_path.iterdir()) == []


LEAVES_A_JANITOR = """
import psutil, subprocess, sys
from pytest_dataorder.launch import cleanup, waits

JANITOR = "import sys, time; print(flush=True); time.sleep(float(sys.argv[1])); open(sys.argv[2], 'w')"
waits.FOR_JANITORS = float(sys.argv[1])
janitor = subprocess.Popen([sys.executable, "-c", JANITOR, *sys.argv[2:], "torch_shm_manager"], stdout=subprocess.PIPE)
janitor.stdout.readline()
cleanup.end_own_descendants()
print(len(psutil.Process().children()))
"""


@pytest.mark.parametrize(("limit", "needs", "has_freed"), [(60, 0.3, True), (0.2, 100, False)])
def test_a_helper_that_frees_shared_memory_is_killed_only_if_it_takes_too_long(tmp_path, limit, needs, has_freed):
    assert output_of(LEAVES_A_JANITOR, limit, needs, tmp_path / "freed") == ["0"]
    assert (tmp_path / "freed").exists() == has_freed


# Stacks

FRAME = '  File "train.py", line 7 in step'
DUMP = f'Current thread 0x01 (most recent call first):\n{FRAME}\n  File "<string>", line 1 in <module>\n'


@pytest.mark.parametrize(("answers_at", "shown"), [(0.45, FRAME), (0.55, "  (no Python stack)")])
def test_a_process_gets_half_a_second_to_write_its_stack(clock, tmp_path, answers_at, shown):
    folder = RunFolder(tmp_path)
    (file := Path(folder.of_rank(0, "stacks"))).touch()
    clock.at(answers_at, lambda: file.write_text(DUMP))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stuck:  # it ends when the block closes its input
        stacks = stack_traces.ask_for_stacks(folder, {0: stuck.pid})
    assert stack_traces.format_stacks(stacks) == ("rank 0, most recent call last:", shown)


@pytest.mark.parametrize(("rank_1_answers_at", "ranks"), [(0.95, [0, 1]), (1.05, [0])])
def test_the_ranks_of_torchrun_get_a_second_to_write_their_stacks(clock, tmp_path, rank_1_answers_at, ranks):
    folder = RunFolder(tmp_path)
    Path(folder.of_rank(0, "stacks")).write_text(DUMP)
    clock.at(rank_1_answers_at, lambda: Path(folder.of_rank(1, "stacks")).write_text(DUMP))
    assert stack_traces.await_stacks(folder, ranks=2) == dict.fromkeys(ranks, (FRAME,))


# Files


@pytest.mark.parametrize(("last_read_at", "writes"), [(0.04, 2), (0.06, 1)])
def test_a_files_times_are_trusted_once_it_was_read_a_tick_after_they_changed(
    clock, tmp_path, monkeypatch, last_read_at, writes
):
    (tmp_path / "output").mkdir()
    (file := tmp_path / "output/last.pt").write_text("step 1")
    unchanged_times = snapshots.walk(tmp_path)
    monkeypatch.setattr(snapshots, "walk", lambda *arguments: unchanged_times)
    watch = folder_watch.FolderWatch(tmp_path)
    watch.look(0)
    clock.elapsed = last_read_at
    watch.look(1)
    file.write_text("step 2")
    clock.elapsed = 1
    watch.look(2)
    assert len(watch.writes) == writes


@pytest.mark.parametrize(("length", "is_used"), [(40, True), (41, False)])
def test_a_tmpdir_of_over_40_characters_is_passed_over(monkeypatch, length, is_used):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:  # tmp_path is too long already
        (tmpdir := Path(f"{parent}/".ljust(length, "x"))).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmpdir))
        launcher = Launcher(Settings())
        launcher.close()
    assert launcher.scratch.parent == (tmpdir if is_used else Path("/tmp"))
