"""Energon's own batches, whose `__restore_key__` is a list of names and counters, without ids."""

import pytest
from catalog import BATCH, data_folder, write_data
from megatron import energon


@pytest.mark.parametrize(("is_split", "symptom"), [(True, None), (False, "overlap")])
def test_without_ids(results, tmp_path, is_split, symptom):
    def build(job):
        place = {"rank": job.rank, "world_size": job.world_size} if is_split else {"rank": 0, "world_size": 1}
        config = energon.WorkerConfig(**place, num_workers=0, seed_offset=job.seed)
        shuffling = {"shuffle_buffer_size": 4, "max_samples_per_sequence": 3}
        dataset = energon.get_train_dataset(data_folder(), worker_config=config, batch_size=BATCH, **shuffling)
        return energon.get_savable_loader(dataset)

    write_data("energon", tmp_path)
    result = results(build, ranks=2, steps=15, checks="partition")["partition"]
    assert (result.ok, result.symptom, result.notes) == (is_split, symptom, ())
