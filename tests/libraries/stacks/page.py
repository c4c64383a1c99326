"""Writes docs/compatibility.md from the recorded verdicts."""

import json
from importlib.metadata import version
from pathlib import Path

import jinja2
from packaging.version import Version

HERE = Path(__file__).parent
PAGE = HERE.parents[2] / "docs/compatibility.md"
PROGRAM_VERDICTS = HERE / "installed_programs.json"
STATE_VERDICTS = HERE / "whole_resume.json"
GPU_VERDICTS = HERE / "gpu_paths.json"
COLUMNS = ["mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end", "twice", "repeat", "partition", "variety"]
_PACKAGES = {"streaming": "mosaicml-streaming", "energon": "megatron-energon", "fabric": "lightning"}


def release(stack):
    return version(_PACKAGES.get(stack, stack)).partition("+")[0]


def recorded(stack):
    """By version, oldest first."""
    records = [json.loads(path.read_text()) for path in HERE.glob(f"verdicts/{stack}-*.json")]
    return {record["version"]: record for record in sorted(records, key=lambda record: Version(record["version"]))}


def word(verdict):
    return {"passed": "ok", "skipped": "-"}.get(verdict, f"**{verdict}**")


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def tables(stack):
    """The newest release in full, and of the older ones the rows that differ from it."""
    (number, newest), *older = reversed(recorded(stack).items())
    blocks = [markdown([f"{stack} {number}", "ranks/workers", *COLUMNS], map(cells, default_rows(newest).values()))]
    releases = {}
    for number, record in reversed(older):
        for name, row in default_rows(record).items():
            if row["verdicts"] != newest["rows"][name]["verdicts"]:
                releases.setdefault(tuple(cells(row)), []).append(number)
    if releases:
        rows = [[", ".join(numbers), *row] for row, numbers in releases.items()]
        blocks += ["Older releases differ in these rows:", markdown([stack, "set-up", "ranks/workers", *COLUMNS], rows)]
    return "\n\n".join(blocks)


def default_rows(record):
    return {name: row for name, row in record["rows"].items() if not row["cuts"]}


def cells(row):
    return [row["description"], f"{row['ranks']}/{row['workers']}", *(word(row["verdicts"][each]) for each in COLUMNS)]


def findings(*stacks):
    rows = [
        [
            f"{stack} {number}",
            row["description"],
            ", ".join(str(tuple(cut)) for cut in row["cuts"]),
            word(row["verdicts"]["chain"]),
        ]
        for stack in stacks
        for number, record in list(recorded(stack).items())[-1:]
        for row in record["rows"].values()
        if row["cuts"]
    ]
    return markdown(["library", "set-up", "resumes at (epoch, step)", "result"], rows)


def programs():
    record, checks = json.loads(PROGRAM_VERDICTS.read_text()), ["sweep", "twice", "repeat", "partition", "variety"]
    rows = [
        [f"`-m {row['program']}`", row["ranks"], *(word(row["verdicts"][check]) for check in checks)]
        for row in record["rows"].values()
    ]
    return markdown([f"trl {record['trl']}", "ranks", *checks], rows)


def states():
    kills = {"passed": "ok", "refuses": "refuses to start", None: ""}
    rows = [
        [row["library"], row["setup"], word(row["state"]), kills.get(row.get("torn"), word(row.get("torn")))]
        for row in json.loads(STATE_VERDICTS.read_text())
    ]
    return markdown(["library", "set-up", "state", "after a kill during a save"], rows)


def gpu_paths():
    def told(failures):
        return ", ".join(f"{check}: **{symptom}**" for check, symptom in failures.items()) or "ok"

    rows = [
        [row["library"], row["setup"], row["checks"], told(row["ranks1"]), told(row["ranks2"])]
        for row in json.loads(GPU_VERDICTS.read_text()).values()
    ]
    return markdown(["library", "set-up", "checks", "1 rank", "2 ranks"], rows)


def reproducers():
    scripts = sorted((PAGE.parent / "examples/bugs").glob("*.py"))
    rows = [
        [f"[{path.stem}](examples/bugs/{path.name})", path.read_text().splitlines()[0].strip('"')] for path in scripts
    ]
    return markdown(["script", "shows"], rows)


def page():
    torch = ", ".join(sorted({json.loads(path.read_text())["torch"] for path in HERE.glob("verdicts/*.json")}))
    template = jinja2.Template((HERE / "page.md.jinja").read_text(), keep_trailing_newline=True)
    parts = (tables, findings, programs, states, gpu_paths, reproducers)
    return template.render({part.__name__: part for part in parts}, torch=torch)


def write_page():
    PAGE.write_text(page())
