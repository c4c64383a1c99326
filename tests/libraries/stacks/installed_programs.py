"""Training programs that come with a library, and the tiny model and data that they are run on."""

import json
import random

RESUME = "--resume_from_checkpoint {latest:checkpoint-*}"
_COMMON = "--model_name_or_path model --output_dir {dir} --seed {seed} --save_steps 5 --per_device_train_batch_size 2"
_GRPO = "--dataset_name prompts --reward_funcs rewards.length --num_generations 2 --max_completion_length 4"
_WORDS = [f"w{number}" for number in range(60)]

# Each is shown with the first part of its command, and run with both.
PROGRAMS = {
    name: (shown, f"-m {shown} {rest} {_COMMON}")
    for name, (shown, rest) in {
        "sft": ("trl.scripts.sft", "--dataset_name texts"),
        "dpo": ("trl.scripts.dpo", "--dataset_name pairs"),
        "grpo": ("trl.scripts.grpo", f"{_GRPO} --num_train_epochs 1"),
        "grpo-reusing": ("trl.scripts.grpo --num_iterations 2", f"{_GRPO} --max_steps 16"),
    }.items()
}


def write_inputs(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    special = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
    vocabulary = {word: number for number, word in enumerate([*special.values(), *_WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder / "model")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(vocabulary), pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder / "model")

    rng = random.Random(0)
    for name, columns in {"texts": ["text"], "pairs": ["prompt", "chosen", "rejected"], "prompts": ["prompt"]}.items():
        rows = [{column: " " + " ".join(rng.choices(_WORDS, k=6)) for column in columns} for _ in range(16)]
        (folder / name).mkdir()
        (folder / name / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "rewards.py").write_text(
        "def length(completions, **rest):\n    return [float(len(text)) for text in completions]\n"
    )
