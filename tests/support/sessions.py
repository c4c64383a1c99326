"""Runs pytest as a user would, in a process of its own, and notices what it leaves behind."""

import glob
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import psutil
import verdict_record

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
PRELUDE = "import os, time, pytest\nimport pytest_dataorder as dataorder\nfrom loaders import *\n"


@dataclass
class Outcome:
    code: int
    output: str
    report: dict
    tests: dict  # name: (passed, failure, error or skipped; its text)

    def __post_init__(self):
        verdict_record.note(os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0], self.report.get("cells", ()))

    @property
    def cells(self):
        return {cell["nodeid"].partition("::")[2]: cell["results"] for cell in self.report["cells"]}

    def failure(self, name):
        ((kind, text),) = [value for key, value in self.tests.items() if key.partition("[")[0] == name]
        assert kind in ("failure", "error"), f"{name}: {kind}"
        return text


class Project:
    def __init__(self, folder, machine=()):
        """`machine` is a command from `machines.py`, which starts ours as on another kernel or for another user."""
        self.folder, self.machine = folder, machine
        self.tag = uuid.uuid4().hex
        self.temporary = None

    def write(self, name, source, prelude=PRELUDE):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(prelude + textwrap.dedent(source), encoding="utf-8")
        return path

    def start(self, *arguments, command=("-m", "pytest", "-p", "no:randomly"), **variables):
        self.temporary = Path(tempfile.mkdtemp(prefix="t"))  # short, or the plugin would look elsewhere
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "VERDICT_"))
        }
        environment |= {"PYTHONPATH": str(SUPPORT), "TMPDIR": str(self.temporary), "TEST_TAG": self.tag}
        environment |= {"COLUMNS": "200", "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"), **variables}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [*self.machine, sys.executable, *command, *map(str, arguments)],
            cwd=self.folder,
            env=environment,
            preexec_fn=heed_interrupts,
            **pipes,
        )

    def run(self, *arguments, typed=None, **variables):
        report, junit = self.folder / "report.json", self.folder / "junit.xml"
        for path in (report, junit):
            path.unlink(missing_ok=True)
        files = [f"--junitxml={junit}", f"--basetemp={self.folder / 'basetemp'}"]
        if "no:dataorder" not in arguments:
            files.append(f"--dataorder-report={report}")
        process = self.start(*files, *arguments, **variables)
        output = process.communicate(typed, timeout=1200)[0]
        self.assert_nothing_left(keep="--dataorder-keep" in arguments)
        cases = ElementTree.parse(junit).iter("testcase") if junit.exists() else ()
        tests = {
            case.get("name"): next(((part.tag, part.text or part.get("message")) for part in case), ("passed", ""))
            for case in cases
        }
        return Outcome(process.returncode, output, json.loads(report.read_text()) if report.exists() else {}, tests)

    def command(self, *arguments, **variables):
        """Runs `dataorder`."""
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        process = self.start(f"--report={report}", *arguments, command=("-m", "pytest_dataorder"), **variables)
        output = process.communicate(timeout=1200)[0]
        self.assert_nothing_left()
        return Outcome(process.returncode, output, json.loads(report.read_text()) if report.exists() else {}, {})

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_TAG") == self.tag:
                    found.append(process)
        return found

    def scratch_paths(self, pattern):
        """In the plugin's scratch folder. `Path.glob` would raise if a folder went away meanwhile."""
        return glob.glob(f"{self.temporary}/dataorder-*{pattern}")

    def terminate_every_process(self):
        """Those that `start` has led to, which have this project's tag."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.terminate()

    def assert_nothing_left(self, keep=False, within=0):
        wait_for(lambda: not self.processes(), within)
        assert [process.cmdline() for process in self.processes()] == []
        if not keep:
            assert list(self.temporary.iterdir()) == []
            self.temporary.rmdir()


def heed_interrupts():
    """A suite that a shell started in the background ignores SIGINT, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()
