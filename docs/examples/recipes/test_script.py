"""Runs train_script.py as it is, in each rank."""

import runpy
import sys
from pathlib import Path

import pytest_dataorder as dataorder


@dataorder.resume_matrix(ids=lambda batch: batch)
def test_script(job):
    sys.argv = ["train_script.py", f"--out={job.dir}", f"--seed={job.seed}", f"--epochs={job.epochs}"]
    if job.resume_from:
        sys.argv.append(f"--resume={job.resume_from}")
    runpy.run_path(str(Path(__file__).with_name("train_script.py")), run_name="__main__")
