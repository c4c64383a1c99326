"""A savable loader with two workers is right after one resume, and not after a second."""

import io
import tarfile
import time
from pathlib import Path

from megatron import energon
from megatron.energon.flavors import BaseWebdatasetFactory

with tarfile.open("0.tar", "w") as shard:
    for number in range(10, 30):
        (entry := tarfile.TarInfo(f"{number}.txt")).size = 2
        shard.addfile(entry, io.BytesIO(str(number).encode()))
BaseWebdatasetFactory.prepare_dataset(Path.cwd(), ["0.tar"], split_parts_ratio=[("train", 1)], workers=1)
Path(".nv-meta/dataset.yaml").write_text(
    "{sample_type: {__module__: megatron.energon, __class__: TextSample}, field_map: {text: txt}}"
)


def run(steps, state=None):
    config = energon.WorkerConfig(rank=0, world_size=1, num_workers=2)
    settings = {"batch_size": 1, "shuffle_buffer_size": None, "max_samples_per_sequence": None}
    loader = energon.get_savable_loader(energon.get_train_dataset(Path.cwd(), worker_config=config, **settings))
    loader.restore_state_rank(state)
    texts = [batch.text[0] for _, batch in zip(range(steps), loader, strict=False)]
    time.sleep(1)  # a training step, during which the other worker starts
    return texts, loader.save_state_rank()


expected, got = run(8)[0][4:], run(4, run(1, run(3)[1])[1])[0]
assert got == expected, f"{got}, not {expected}"
