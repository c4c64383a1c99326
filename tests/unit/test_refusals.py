"""Which errors in a job's output the sandbox explains. The lines are those that the programs really print."""

import pytest

from pytest_dataorder.disk.journal import RunFolder
from pytest_dataorder.launch.refusals import RefusalReader
from pytest_dataorder.records.sandbox import EnteredSandbox, Sandbox


@pytest.fixture
def refused(tmp_path):
    project, run = tmp_path / "project", RunFolder(tmp_path / "scratch/run")
    project.mkdir()
    (run.diverted / project.relative_to("/") / "made-by-python").mkdir(parents=True)

    def paths(line, confinement="landlock"):
        sandbox = Sandbox(confinement, (str(tmp_path / "scratch"),), str(tmp_path / "scratch/data"), False)
        entered = EnteredSandbox(str(project), (), (str(project),) if confinement == "overlay" else ())
        return [refusal.path for refusal in RefusalReader(sandbox, entered, run).refusals([line])]

    return paths


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("rm: cannot remove 'my logs/a': Permission denied", "my logs/a"),
        ("mkdir: cannot create directory \u2018logs\u2019: Permission denied", "logs"),
        ("mv: cannot move 'draft' to 'best.pt': Permission denied", "best.pt"),
        ("tee: log: Permission denied", "log"),
        ("job.sh: line 3: logs/train.log: Permission denied", "logs/train.log"),
        ("sh: 1: cannot create status.txt: Permission denied", "status.txt"),
        ("PermissionError: mine/kept.txt", "mine/kept.txt"),
        ("PermissionError: Permission denied (os error 13): rows.parquet", "rows.parquet"),
        ("lmdb.ReadonlyError: db: Permission denied", "db"),
        ("soundfile.LibsndfileError: Error opening 'a.wav': System error.", "a.wav"),
        ("ln: failed to create hard link 'best.pt' => 'last.pt': Invalid cross-device link", "last.pt"),
        ("tee: made-by-python/log: No such file or directory", "made-by-python/log"),
    ],
)
def test_the_path_is_found(refused, line, path):
    assert refused(line) == [path]


@pytest.mark.parametrize(
    ("line", "confinement"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'data/train.bin'", "landlock"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'made-by-python/last.pt'", "landlock"),
        ("git@example.org: Permission denied (publickey).", "overlay"),
        ("job.sh: line 3: ./train.py: Permission denied", "overlay"),
        ("tee: log: Permission denied", "none"),
        ("PermissionError: [Errno 13] Permission denied: '../scratch/run/output/x'", "landlock"),
        ("ValueError: a bad row in data/train.csv", "landlock"),
    ],
)
def test_other_errors_stay_the_jobs_own(refused, line, confinement):
    assert refused(line, confinement) == []
