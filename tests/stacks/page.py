"""Writes docs/compatibility.md from the recorded verdicts."""

import json
from importlib.metadata import version
from pathlib import Path

import jinja2
from packaging.version import Version

HERE = Path(__file__).parent
PAGE = HERE.parent.parent / "docs/compatibility.md"
PROGRAM_VERDICTS = HERE / "installed_programs.json"
STATE_VERDICTS = HERE / "whole_resume.json"
COLUMNS = ["mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end", "twice", "repeat", "partition", "variety"]


def release(stack):
    return version(stack).partition("+")[0]


def recorded(stack):
    """By version, oldest first."""
    records = [json.loads(path.read_text()) for path in HERE.glob(f"verdicts/{stack}-*.json")]
    return {record["version"]: record for record in sorted(records, key=lambda record: Version(record["version"]))}


def word(verdict):
    return {"passed": "ok", "skipped": "-"}.get(verdict, f"**{verdict}**")


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def tables(stack):
    blocks = []
    for number, record in reversed(recorded(stack).items()):
        rows = [
            [
                row["description"],
                f"{row['ranks']}/{row['workers']}",
                *(word(row["verdicts"][check]) for check in COLUMNS),
            ]
            for row in record["rows"].values()
            if not row["cuts"]
        ]
        blocks.append(markdown([f"{stack} {number}", "ranks/workers", *COLUMNS], rows))
    return "\n\n".join(blocks)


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
    return markdown(["library", "set-up", "cuts (epoch, step)", "result"], rows)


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


def page():
    torch = ", ".join(sorted({json.loads(path.read_text())["torch"] for path in HERE.glob("verdicts/*.json")}))
    template = jinja2.Template((HERE / "page.md.jinja").read_text(), keep_trailing_newline=True)
    return template.render(tables=tables, findings=findings, programs=programs, states=states, torch=torch)


def write_page():
    PAGE.write_text(page())
