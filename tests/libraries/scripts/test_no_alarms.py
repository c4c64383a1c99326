"""Sound jobs with augmentation pass every check once their draws are allowed. `tox -e no-alarms` runs this."""

import pytest
from verdicts import not_passed

JOBS = {
    "transformers": ("costly_transformers.py {dir} seed={seed}", 1),
    "lightning": ("costly_lightning.py {dir} 0 seed={seed}", 1),
    "accelerate": ("with_accelerate.py {dir} augments dropout seed={seed}", 1),
    "ddp": ("sharded.py {dir} augments ddp seed={seed}", 4),
    "fsdp2": ("sharded.py {dir} augments seed={seed}", 2),
}


@pytest.mark.no_alarms
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("seed", range(10))
def test_no_alarm(script, job, seed):
    command, ranks = JOBS[job]
    found = script(command, ranks=ranks, seed=seed, checks="all", allow={"order": True, "values": True})
    assert not_passed(found) == {}, [result.message for result in found.values() if not result.ok]
    assert [note for result in found.values() for note in result.notes if "the data is right" in note] == []
