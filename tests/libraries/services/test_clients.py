"""The real clients of trackers and stores, with a loopback server in the service's place."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from folders import contents
from loopback import serving
from machines import machine
from sessions import TESTS, Project, wait_for

import pytest_dataorder as dataorder

CLIENTS = Path(__file__).parent / "clients.py"
TURNED_OFF = [
    *("wandb_run", "mlflow_run", "mlflow_client", "clearml_task"),
    *("comet_experiment", "neptune_run", "swanlab_run", "trackio_run"),
]
NATIVE_WRITERS = ["with_polars", "with_soundfile", "with_sentencepiece", "with_lmdb"]
LIGHT = TESTS / "support/programs/light.py"
REFUSED = ["wandb_api", "hub_dataset", "s3_by_boto", "s3_by_arrow", "s3_by_arrows_file_system"]


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A user who is logged in everywhere. Whatever a client would send elsewhere comes here too, as to a proxy."""
    (tmp_path / "home").mkdir()
    (tmp_path / "project/mine").mkdir(parents=True)
    (tmp_path / "project/mine/kept.png").write_text("the user's")
    with serving() as (port, heard):
        url = f"http://127.0.0.1:{port}"
        addresses = "WANDB_BASE_URL CLEARML_API_HOST CLEARML_WEB_HOST CLEARML_FILES_HOST COMET_URL_OVERRIDE"
        addresses += " SWANLAB_API_HOST HF_ENDPOINT AWS_ENDPOINT_URL https_proxy HTTPS_PROXY"
        keys = "WANDB_API_KEY CLEARML_API_ACCESS_KEY CLEARML_API_SECRET_KEY COMET_API_KEY SWANLAB_API_KEY HF_TOKEN"
        keys += " AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY"
        token = json.dumps({"api_address": url, "api_url": url, "api_key": "key"})
        variables = dict.fromkeys(addresses.split(), url) | dict.fromkeys(keys.split(), "0" * 40)
        variables |= {"NEPTUNE_API_TOKEN": base64.b64encode(token.encode()).decode(), "HOME": str(tmp_path / "home")}
        variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
            monkeypatch.delenv(name, raising=False)
        yield str(port), heard


def requests_in(heard):
    """Even for a local run, trackio asks the hub for the user's name, to name the run after."""
    return [line for line in heard if not line.startswith("GET /api/whoami")]


@pytest.mark.parametrize("client", TURNED_OFF + REFUSED)
def test_without_the_plugin_it_reaches_the_service(service, tmp_path, client):
    port, heard = service
    process = psutil.Popen(
        [sys.executable, CLIENTS, tmp_path, client, port], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    wait_for(lambda: process.poll() is not None or any(not line.startswith("CONNECT") for line in requests_in(heard)))
    for each in (*process.children(recursive=True), process) if process.poll() is None else ():
        each.kill()
    process.wait()
    assert any(not line.startswith("CONNECT") for line in requests_in(heard))


def users_files(folder):
    """But for the known caches."""
    caches = [folder / "home/.cache/huggingface" / name for name in ("hub", "datasets", "modules", "xet")]
    files = [path for path in (folder / "home").rglob("*") if path.is_file()]
    return contents(folder / "project/mine"), [path for path in files if not any(map(path.is_relative_to, caches))]


def checked(folder, client, port, kernel="overlay"):
    """The second run has the library preloaded."""
    before = users_files(folder)
    project = Project(folder / "project", machine(kernel))
    outcome = project.command("--checks=repeat", "--diagnose=0", CLIENTS, "{dir}", client, port)
    assert sorted(os.listdir(folder / "project")) in (["mine", "report.json"], ["inductor", "mine", "report.json"])
    assert users_files(folder) == before
    return outcome


@pytest.mark.parametrize("client", TURNED_OFF)
def test_a_tracker_works_and_stays_off(service, tmp_path, client):
    port, heard = service
    outcome = checked(tmp_path, client, port)
    assert (outcome.code, requests_in(heard)) == (0, []), outcome.output


@pytest.mark.parametrize("client", REFUSED)
def test_an_upload_is_refused(service, tmp_path, client):
    port, heard = service
    outcome = checked(tmp_path, client, port)
    assert [line for line in heard if not line.startswith(("GET", "HEAD"))] == []
    assert "a test run uploads nothing" in outcome.output, outcome.output


def test_files_that_native_code_writes(service, tmp_path):
    outcome = checked(tmp_path, "native_files", service[0])
    assert outcome.code == 0, outcome.output
    subprocess.run([sys.executable, CLIENTS, tmp_path, "native_files", "0"], cwd=tmp_path / "project", check=True)
    assert (tmp_path / "project/mine/kept.png").read_text() != "the user's"


@pytest.mark.parametrize("client", [*NATIVE_WRITERS, "trackio_on_this_machine"])
def test_a_library_that_changes_the_users_files_without_the_plugin(service, tmp_path, client):
    outcome = checked(tmp_path, client, service[0])
    assert outcome.code == 0, outcome.output
    before = users_files(tmp_path)
    subprocess.run([sys.executable, CLIENTS, tmp_path, client, "0"], cwd=tmp_path / "project", check=True)
    assert users_files(tmp_path) != before


@pytest.mark.parametrize("client", NATIVE_WRITERS)
def test_with_landlock_alone_its_write_is_refused_by_name(service, tmp_path, client):
    outcome = checked(tmp_path, client, service[0], "landlock")
    (results,) = outcome.cells.values()
    assert results["repeat"]["status"] == "inconclusive", outcome.output
    assert re.search(r"the sandbox refused a write to \S*mine", outcome.output), outcome.output


@pytest.mark.parametrize("kernel", ["landlock", "none"])
def test_trackio_leaves_no_run_on_any_kernel(service, tmp_path, kernel):
    outcome = checked(tmp_path, "trackio_on_this_machine", service[0], kernel)
    assert outcome.code == 0, outcome.output


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
def test_hugging_face_builds_a_data_set_once_and_keeps_it_in_its_cache(service, tmp_path, kernel):
    project = Project(tmp_path / "project", machine(kernel))
    project.write("rows.jsonl", '{"loss": 1}', prelude="")
    loads = "import datasets; assert datasets.load_dataset('json', data_files='rows.jsonl')['train'][0]\n"
    project.write("job.py", loads + LIGHT.read_text(), prelude="")
    outcome = project.command("-v", "job.py", "{dir}", HF_HUB_OFFLINE="1")
    assert outcome.code == 0, outcome.output
    assert len([line for line in outcome.output.splitlines() if "Generating train split: 0" in line]) == 1
    assert list(tmp_path.glob("home/.cache/huggingface/datasets/json/**/*.arrow"))


def test_a_restart_takes_up_its_mlflow_run_by_id(check_resume, tmp_path):
    (tmp_path / "tracked.py").write_text(
        "import sys, pathlib, mlflow\n"
        "file = pathlib.Path(sys.argv[1], 'run-id')\n"
        "file.write_text(mlflow.start_run(file.read_text() if file.exists() else None).info.run_id)\n"
        + LIGHT.read_text()
    )
    (cell,) = check_resume(dataorder.Script([tmp_path / "tracked.py", "{dir}"]), ranks=1, checks="sweep").cells
    assert (cell.results["sweep"].headline, cell.notes) == ("3 checkpoints", [])
