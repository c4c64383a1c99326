"""A `Trainer` that takes all its arguments from the command line."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments, set_seed

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(arguments.seed)
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=1))
tokens = torch.randint(50, (32, 8), generator=torch.Generator().manual_seed(1))
trainer = Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in tokens])
trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint == "True" or arguments.resume_from_checkpoint)
