"""A script that saves where it always does: `own_folder.py LAYOUT [SWITCH ...]`.

A layout is "files" (runs/step-N.pt and a pointer), "folders" (runs/step-N/model.pt), "in-place" (runs/last.pt) or
"here" (step-N.pt in the working folder). With `from=PATH` it loads only that checkpoint.
"""

import os
import re
import sys
from pathlib import Path

import torch

layout = sys.argv[1]
on = sys.argv[2:].__contains__
given = dict(word.split("=") for word in sys.argv[2:] if "=" in word)
out = Path(given.get("out", "." if layout == "here" else "runs"))
out.mkdir(exist_ok=True, parents=True)
torch.manual_seed(0)
rows = torch.randn(16, 4)
model = torch.nn.Linear(4, int(given.get("width", 1)))
if "pretrained" in given:
    model.load_state_dict(torch.load(given["pretrained"])["model"])


def file_of(step):
    names = {"folders": f"step-{step}/model.pt", "in-place": "last.pt"}
    return out / names.get(layout, f"step-{step}.pt")


def newest_checkpoint():
    if "from" in given:
        return Path(given["from"], "model.pt") if layout == "folders" else Path(given["from"])
    if on("only-when-told"):
        return None
    if layout == "files":
        return out / (out / "latest").read_text() if (out / "latest").exists() else None
    if layout == "in-place":
        return file_of(0) if file_of(0).exists() else None
    steps = [int(re.search(r"\d+", path.name)[0]) for path in out.glob("step-*")]
    return file_of(max(steps, key=str if on("sorts-by-name") else int)) if steps else None


first = 0
if checkpoint := newest_checkpoint():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    first = saved["step"] + on("one-ahead")

for step in range(first, int(given.get("steps", 12))):
    epoch, place = divmod(step, 4)
    order = torch.randperm(16, generator=torch.Generator().manual_seed(epoch)).view(4, -1)
    model(rows[order[place]]).square().mean().backward()
    for parameter in model.parameters():
        parameter.data -= 0.05 * parameter.grad
        parameter.grad = None
    if step % 3 == 2:
        file_of(step + 1).parent.mkdir(exist_ok=True)
        torch.save({"model": model.state_dict(), "step": step + 1}, file_of(step + 1))
        if layout == "files":
            (out / "latest").write_text(file_of(step + 1).name)
        if on("rotates") and file_of(step - 5).exists():
            os.remove(file_of(step - 5))
