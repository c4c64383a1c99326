"""The shuffle of samples ignores the dataset's seed=."""

import webdataset

with webdataset.TarWriter("0.tar") as shard:
    for number in range(20):
        shard.write({"__key__": str(number), "txt": ""})
datasets = (webdataset.WebDataset("0.tar", shardshuffle=False, seed=1).shuffle(20) for _ in range(2))
first, second = ([sample["__key__"] for sample in dataset] for dataset in datasets)
assert first == second, f"{second}, not {first}"
