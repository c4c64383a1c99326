"""A resume that reads its way to its position gets one warning, and a count in the evidence."""

import json
from itertools import chain, islice, pairwise

import pytest
from loaders import own_ids
from marks import slow
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.usefixtures("no_diagnosis")
RESUMES = ["mid-epoch-0", "twice"]


def warnings_of(results):
    assert all(result.ok for result in results.values())
    return [note for result in results.values() for note in result.notes if "earlier batches again" in note]


@pytest.mark.parametrize("ids", [None, own_ids], ids=["no-ids", "ids"])
@pytest.mark.parametrize("reads_again", [True, False])
def test_a_loop_that_skips_batches_and_one_that_skips_indices(results, reads_again, ids):
    def loop(job):
        done = json.loads((job.resume_from / "done").read_text()) if job.resume_from else 0
        if job.resume_from:
            list(DataLoader(range(100, 140), 4))  # a validation
        if reads_again:
            batches = islice(DataLoader(range(48), 4), done, None)
        else:
            batches = DataLoader(range(48), 4, sampler=range(4 * done, 48))
        for step, (batch, _) in enumerate(pairwise(chain(batches, [None])), done + 1):  # it fetches one ahead
            job.record(batch, epoch=0)
            job.checkpoint(lambda folder, step=step: (folder / "done").write_text(str(step)))

    found = results(loop, epochs=1, ids=ids, checks=RESUMES)
    step = found["mid-epoch-0"].cut.step
    assert found["mid-epoch-0"].evidence.reread == step * reads_again
    assert [f"({step + 1} at step {step + 1})" in text for text in warnings_of(found)] == [True] * reads_again


class Stream(IterableDataset):
    position = 0

    def __iter__(self):
        worker = get_worker_info()
        mine = range(48)[worker.id :: worker.num_workers] if worker else range(48)
        for sample in mine[self.position :]:
            self.position += 1
            yield sample


class StreamWithState(Stream):
    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


@pytest.mark.parametrize("workers", [0, slow(2)])
@pytest.mark.parametrize("dataset", [Stream, StreamWithState])
def test_a_stateful_loader_fast_forwards_a_stream_without_state(results, dataset, workers):
    def build(job):
        return StatefulDataLoader(dataset(), 4, num_workers=job.workers)

    # `twice` would fail, since torchdata counts the batches that it fast-forwards a second time.
    found = results(build, epochs=1, workers=workers, checks=["mid-epoch-0", "chain"], cuts=[(0, 2)])
    assert len(warnings_of(found)) == (dataset is Stream)
    assert found["mid-epoch-0"].evidence.reread == found["mid-epoch-0"].cut.step * (dataset is Stream)


def test_our_own_replay_does_not_count(results):
    found = results(lambda job: DataLoader(range(48), 4), epochs=1, checks=RESUMES)
    assert not warnings_of(found)
    assert not any(result.evidence.reread for result in found.values())
