"""A StreamingDataLoader that is saved after an epoch's loop gives nothing in the next epoch."""

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset

for folder in ("before", "after"):
    with MDSWriter(out=folder, columns={"id": "int"}) as writer:
        for number in range(4):
            writer.write({"id": number})
before, after = (StreamingDataLoader(StreamingDataset(local=each, batch_size=1)) for each in ("before", "after"))
list(before)
after.load_state_dict(before.state_dict())
expected, got = len(list(before)), len(list(after))
assert got == expected, f"{got} batches, not {expected}"
