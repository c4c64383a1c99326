import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from sessions import TESTS

ROOT = TESTS.parent


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_into_a_new_environment_and_runs_a_test_and_the_command(tmp_path, source):
    def python(*arguments):
        command = [tmp_path / "venv/bin/python", "-m", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        python("pip", "wheel", "--no-deps", "--wheel-dir=.", ROOT)
        package = next(tmp_path.glob("*.whl")).as_uri()
    torch = f"torch=={version('torch').partition('+')[0]}"
    python("pip", "install", "--no-compile", torch, "accelerate", "torchdata", package)
    shutil.copy(ROOT / "docs/examples/test_2_accelerate_stateful.py", tmp_path)
    assert "2 passed, 1 xfailed" in python("pytest", "-p", "dataorder", "test_2_accelerate_stateful.py")
    script = [ROOT / "docs/examples/scripts/train.py", "--out={dir}", "--reseed"]
    command = [tmp_path / "venv/bin/dataorder", "--resume=--resume {latest:step-*}", *script]
    assert "after a restart from 7 checkpoints" in subprocess.check_output(command, cwd=tmp_path, text=True)
    (tmp_path / "job.sh").write_text(f'PYTHONPATH=. python {TESTS}/support/programs/light.py "$1" $2')
    for switch, code in (("", 0), ("one-ahead", 1)):
        job = [tmp_path / "venv/bin/dataorder", "--checks=sweep", "--diagnose=0", "bash", "job.sh", "{dir}", switch]
        done = subprocess.run(job, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "jumps ahead" in done.stdout) == (code, bool(switch))
    assert list(tmp_path.glob("venv/lib/*/site-packages/pytest_dataorder/py.typed"))
