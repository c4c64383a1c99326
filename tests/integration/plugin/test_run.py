"""`dataorder.run` from a script behaves as under pytest."""

import json

import pytest
from loaders import Loader

import pytest_dataorder as dataorder

SCRIPT = """
import json, random, sys
from dataclasses import dataclass
from torch.utils.data import DataLoader

SPLIT = random.sample(range(999), 16)
SEEDED = random.Random(int(sys.argv[1])).sample(range(999), 16)
CONFIG = {"size": 0}

@dataclass
class Batch:
    rows: list

def by_name(job):
    return DataLoader(SPLIT, 4)

def configured(job):
    return DataLoader(SEEDED[: CONFIG["size"]], batch_size, collate_fn=Batch, num_workers=job.workers)

def status(factory, **options):
    report = dataorder.run(factory, ranks=1, check=False, diagnose=0, timeout=20, **{"checks": "repeat", **options})
    return [result.symptom or result.status for result in report.cells[0].results.values()][0]

if __name__ == "__main__":
    batch_size, CONFIG["size"] = 4, 12
    locked = [lambda job: DataLoader(SEEDED, 4), lambda job: DataLoader(SEEDED, 2)]
    found = [status(by_name), status(lambda job: DataLoader(SPLIT, 4)), status(configured, workers=1)]
    found += [status(each, checks="lock", update_lock=update) for update in (True, False) for each in locked]
    print(json.dumps(found))
"""


def run_script(project, source, *arguments):
    process = project.start(project.write("script.py", source), *arguments, command=())
    output = process.communicate()[0]
    project.assert_nothing_left()
    assert process.returncode == 0, output
    return json.loads(output.splitlines()[-1])


@pytest.mark.slow
def test_each_rank_runs_the_top_of_the_script_and_each_lambda_has_its_lock(project):
    assert run_script(project, SCRIPT, 7) == ["unseeded", "unseeded", *["passed"] * 5]
    assert len(json.loads((project.folder / "script.dataorder.lock").read_text())["cells"]) == 2


def test_a_script_without_a_guard(project):
    source = """
        def make(job):
            return Loader(job)

        print(int(dataorder.run(make, ranks=1, checks="repeat").ok))
    """
    assert run_script(project, source) == 1


@pytest.mark.parametrize(
    "keyword", [{"timeout": "60"}, {"noise_seed": -1}, {"diagnose": 1.5}, {"keep": "no"}, {"debug": True}]
)
def test_keywords_are_validated_like_flags(keyword):
    with pytest.raises(dataorder.UsageError, match=f"{next(iter(keyword))} takes"):
        dataorder.run(Loader, **keyword)
