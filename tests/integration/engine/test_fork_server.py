"""The fork server removes the scratch folders only if pytest has vanished."""

import os
import threading

import psutil
import pytest
from sessions import wait_for

from pytest_dataorder.launch.fork_server import Start
from pytest_dataorder.launch.fork_server_client import ForkServerClient


@pytest.mark.parametrize("asked_to_quit", [True, False])
def test_a_rank_that_ends_as_the_connection_closes(tmp_path, asked_to_quit):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    client = ForkServerClient(dict(os.environ), tmp_path / "log", [str(scratch)], 60, terminal=False)
    client.send("start", Start(1, tmp_path, 0, ["sleep", "600"], dict(os.environ), str(tmp_path), None))
    rank = psutil.Process(client.receive()[2])
    server = rank.parent()

    # The server wakes up to find that it has to report the rank's end, and that nobody listens.
    server.suspend()
    assert wait_for(lambda: server.status() == psutil.STATUS_STOPPED)
    rank.kill()
    assert wait_for(lambda: rank.status() == psutil.STATUS_ZOMBIE)
    if not asked_to_quit:
        client.connection.close()
    threading.Timer(0.5, server.resume).start()
    client.close()

    assert scratch.exists() == asked_to_quit
