"""Writes down the status and symptom of every check that the suite runs, and compares two such records.

Most tests assert only a part of their results. A record shows all that a change to the engine does to the rest:

    VERDICT_RECORD=/tmp/new.jsonl tox -e suite -- -m ""
    python tests/support/verdict_record.py /tmp/new.jsonl            lists where it differs from the committed record
    python tests/support/verdict_record.py /tmp/new.jsonl --accept   takes its results into that
"""

import json
import os
import re
import sys
from pathlib import Path

COMMITTED = Path(__file__).parents[1] / "corpus/cases/recorded_verdicts.jsonl"


def note(test, cells):
    """`cells` are as a JSON report has them."""
    if "VERDICT_RECORD" not in os.environ:
        return
    seen = {}
    lines = []
    for cell in cells:
        inner_test = cell["nodeid"].rpartition("::")[2].removeprefix(test.rpartition("::")[2])
        name = f"{inner_test} {cell['ranks']}x{cell['workers']}"
        seen[name] = seen.get(name, 0) + 1
        verdicts = {check: _verdict(result) for check, result in cell["results"].items()}
        lines.append(json.dumps([_without_paths(f"{test} {name} #{seen[name]}"), verdicts]) + "\n")
    with open(os.environ["VERDICT_RECORD"], "a") as record:
        record.write("".join(lines))


def _verdict(result):
    parts = [result["status"], result["symptom"], result["harmless"] and "harmless"]
    return ":".join(part for part in parts if part)


def _without_paths(text):
    return re.sub(r"(?<![\w}])/[\w./-]*/", "", text)


def _read(path):
    """A test that checks one cell several times has a line for each time."""
    record = {}
    for line in Path(path).read_text().splitlines() if Path(path).exists() else ():
        cell, verdicts = json.loads(line)
        record.setdefault(cell, []).append(verdicts)
    return record


def main(path, *flags):
    old, new = _read(COMMITTED), _read(path)
    in_both = sorted(old.keys() & new.keys())
    differing = [cell for cell in in_both if any(verdicts not in old[cell] for verdicts in new[cell])]
    for cell in differing:
        print(f"{cell}\n  was {old[cell]}\n  is  {new[cell]}")
    print(f"{len(differing)} of {len(in_both)} cells differ; {len(old) - len(in_both)} were not run")
    if "--accept" in flags:
        lines = {json.dumps([cell, verdicts]) for cell, times in (old | new).items() for verdicts in times}
        COMMITTED.write_text("".join(f"{line}\n" for line in sorted(lines)))
        return 0
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
