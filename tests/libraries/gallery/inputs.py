"""Writes a tiny model and data for one program into the working folder: `inputs.py NAME`."""

import json
import random
import runpy
import shutil
import struct
import sys
from pathlib import Path

import torch

of_trl = runpy.run_path(str(Path(__file__).parent.parent / "stacks/installed_programs.py"))
rng = random.Random(0)


def words(count):
    return " ".join(f"w{rng.randrange(60)}" for _ in range(count))


def trl():
    of_trl["write_inputs"](Path())


def torchtitan():
    trl()
    config = Path("model/tokenizer_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"bos_token": "<pad>"}))
    Path("c4").mkdir()
    Path("c4/train.json").write_text("".join(json.dumps({"text": words(rng.randint(8, 24))}) + "\n" for _ in range(64)))


def litgpt():
    from litgpt import GPT, Config
    from litgpt.utils import save_config

    trl()
    config = Config("tiny", block_size=128, vocab_size=64, padded_vocab_size=64, n_layer=1, n_head=2, n_embd=16)
    save_config(config, Path("model"))
    torch.save(GPT(config).state_dict(), "model/lit_model.pth")
    Path("data.json").write_text(json.dumps([{"instruction": words(4), "output": words(4)} for _ in range(20)]))


def torchtune():
    import sentencepiece

    trl()
    texts = [words(8) for _ in range(16)]
    Path("data.json").write_text(json.dumps([{"text": text} for text in texts]))
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_prefix="tiny", vocab_size=20)
    shutil.copy("tiny.model", "model/tokenizer.model")


def mmengine():
    Path("data/mnist").mkdir(parents=True)
    for part, size in {"train": 32, "t10k": 8}.items():
        images = struct.pack(">4I", 2051, size, 28, 28) + rng.randbytes(size * 28 * 28)
        labels = struct.pack(">2I", 2049, size) + bytes(rng.choices(range(10), k=size))
        Path(f"data/mnist/{part}-images-idx3-ubyte").write_bytes(images)
        Path(f"data/mnist/{part}-labels-idx1-ubyte").write_bytes(labels)
    import mmpretrain

    for name in ("tools", "configs"):  # as in a checkout
        Path(name).symlink_to(Path(mmpretrain.__file__).parent / ".mim" / name)


def swift():
    trl()
    chats = [[{"role": role, "content": words(4)} for role in ("user", "assistant")] for _ in range(16)]
    Path("data.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))


def ultralytics():
    import matplotlib
    from PIL import Image

    for part, size in {"train": 16, "val": 2}.items():
        images, labels = Path("data/images", part), Path("data/labels", part)
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for number in range(size):
            Image.frombytes("RGB", (64, 64), rng.randbytes(64 * 64 * 3)).save(images / f"{number}.png")
            x, y = rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7)
            (labels / f"{number}.txt").write_text(f"{number % 2} {x:.2f} {y:.2f} 0.5 0.5\n")
    Path("data.yaml").write_text("train: data/images/train\nval: data/images/val\nnames: [cat, dog]\n")
    # It downloads this font unless its settings folder has it, even with YOLO_OFFLINE=1 and plots=False.
    Path("Ultralytics").mkdir()
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), "Ultralytics/Arial.ttf")


def llamafactory():
    import yaml

    trl()
    rows = [{"instruction": words(4), "input": "", "output": words(4)} for _ in range(16)]
    Path("data").mkdir()
    Path("data/tiny.json").write_text(json.dumps(rows))
    Path("data/dataset_info.json").write_text(json.dumps({"tiny": {"file_name": "tiny.json"}}))
    config = {
        "model_name_or_path": "model",
        "stage": "sft",
        "do_train": True,
        "finetuning_type": "lora",
        "dataset": "tiny",
        "template": "empty",
        "output_dir": "saves/tiny",
        "save_steps": 3,
        "report_to": "none",
        "per_device_train_batch_size": 4,
        "num_train_epochs": 3,
    }
    Path("sft.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


globals()[sys.argv[1]]()
