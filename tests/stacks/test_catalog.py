"""Runs the set-ups of docs/compatibility.md, and holds them to the verdicts that the page shows."""

import json
import os
import subprocess
import sys
from pathlib import Path

from catalog import setups_of, write_data
from page import recorded, release, write_page

HERE = Path(__file__).parent


def test_verdicts(stack, results, tmp_path, request):
    write_data(stack, tmp_path)
    rows = {}
    for name, setup in setups_of(stack).items():
        found = results(setup.build, **setup.options)
        rows[name] = {
            "description": setup.description,
            **{option: setup.options.get(option) for option in ("ranks", "workers", "cuts")},
            "verdicts": {check: result.symptom or result.status for check, result in found.items()},
            "at": {check: result.cut for check, result in found.items() if result.cut},
        }
    rows = json.loads(json.dumps(rows))
    if request.config.getoption("record"):
        record(stack, rows, tmp_path)
    # A release that was never recorded is held to the newest one, so that a change shows.
    stored = recorded(stack)
    assert rows == stored.get(release(stack), [*stored.values()][-1])["rows"]


def record(stack, rows, folder):
    draft = folder / "verdicts.json"
    draft.write_text(
        json.dumps({"stack": stack, "version": release(stack), "torch": release("torch"), "rows": rows}, indent=1)
        + "\n"
    )
    subprocess.run([sys.executable, HERE / "confirm.py", draft], check=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    (HERE / f"verdicts/{stack}-{release(stack)}.json").write_text(draft.read_text())
    write_page()
