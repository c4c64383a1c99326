"""Runs the set-ups of docs/compatibility.md, and holds them to the verdicts that the page shows."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from catalog import setups_of, write_data
from page import recorded, release, write_page

HERE = Path(__file__).parent
# Enough to run each driver. Of a stack that is not here, it is the first set-up.
SAMPLES = {
    "accelerate": ["skip", "stateful_seedable"],
    "fabric": ["wrapped", "unwrapped"],
    "grain": ["per_epoch"],
    "lightning": ["injected_sampler"],
    "torch": ["without_set_epoch"],
    "torchdata": ["seeded_shuffle", "nodes_loader"],
    "webdataset": ["detshuffle"],
}


def test_a_sample(stack, results, tmp_path):
    names = SAMPLES.get(stack, [*setups_of(stack)][:1])
    assert rows_of(stack, names, results, tmp_path) == {name: on_record(stack)[name] for name in names}


@pytest.mark.slow
def test_verdicts(stack, results, tmp_path, request):
    rows = rows_of(stack, setups_of(stack), results, tmp_path)
    if request.config.getoption("record"):
        record(stack, rows, tmp_path)
    assert rows == on_record(stack)


def rows_of(stack, names, results, folder):
    write_data(stack, folder)
    rows = {}
    for name in names:
        setup = setups_of(stack)[name]
        found = results(setup.build, **setup.options)
        rows[name] = {
            "description": setup.description,
            **{option: setup.options.get(option) for option in ("ranks", "workers", "cuts")},
            "verdicts": {check: result.symptom or result.status for check, result in found.items()},
            "at": {check: result.cut for check, result in found.items() if result.cut},
        }
    return json.loads(json.dumps(rows))


def on_record(stack):
    """A release that was never recorded is held to the newest one, so that a change shows."""
    stored = recorded(stack)
    return stored.get(release(stack), [*stored.values()][-1])["rows"]


def record(stack, rows, folder):
    draft = folder / "verdicts.json"
    draft.write_text(
        json.dumps({"stack": stack, "version": release(stack), "torch": release("torch"), "rows": rows}, indent=1)
        + "\n"
    )
    subprocess.run([sys.executable, HERE / "confirm.py", draft], check=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    (HERE / f"verdicts/{stack}-{release(stack)}.json").write_text(draft.read_text())
    write_page()
