"""Real programs, each with the launch line of its own docs, cut down to a tiny model and data."""

from typing import NamedTuple


class Program(NamedTuple):
    packages: tuple[str, ...]
    flags: str  # ours
    line: str
    # To confirm its verdict: a real kill after so many steps, and the words that resume from the checkpoint before.
    kill: int
    resume: str = ""
    needs_a_gpu: bool = False
    starts: str = ""  # the program that trains, if the first words of the line only start that
    compared: str = "tokens"  # what the real kill compares: "tokens", "images" or "weights"
    ranks: int = 1  # of the real kill
    output: str = ""  # the output folder, if the command has no {dir}


PROGRAMS = {
    "torchtitan": Program(
        ("torchtitan",),
        "",
        """torchrun --nproc_per_node=2 --rdzv_backend c10d --rdzv_endpoint=localhost:0 --local-ranks-filter 0 --tee 3
        -m torchtitan.train --module llama3 --config llama3_debugmodel --dump_folder {dir}
        --hf_assets_path model --dataloader.dataset_path c4 --training.seq_len 16 --training.local_batch_size 2
        --training.steps 6 --checkpoint.enable --checkpoint.interval 2 --training.disable_cuda_graphs""",
        kill=3,
        needs_a_gpu=True,
    ),
    "litgpt": Program(
        ("litgpt",),
        "",
        """litgpt finetune_full model --out_dir {dir} --resume auto
        --data JSON --data.json_path data.json --data.val_split_fraction 0.2 --data.num_workers 0
        --train.epochs 3 --train.micro_batch_size 2 --train.global_batch_size 4 --train.save_interval 3
        --train.log_interval 100""",
        kill=7,
    ),
    "torchtune": Program(
        ("torchtune",),
        "--resume='resume_from_checkpoint=True checkpointer.checkpoint_files=[{latest:epoch_*/model-*.safetensors}]'",
        """tune run full_finetune_single_device --config llama2/7B_full_low_memory output_dir={dir} epochs=3
        model._component_=torchtune.models.llama2.llama2 model.vocab_size=63 model.max_seq_len=64
        model.num_layers=1 model.num_heads=2 model.num_kv_heads=2 model.embed_dim=16 model.intermediate_dim=16
        checkpointer.checkpoint_dir=model checkpointer.checkpoint_files=[model.safetensors]
        tokenizer.path=model/tokenizer.model optimizer._component_=torch.optim.AdamW
        dataset._component_=torchtune.datasets.text_completion_dataset dataset.source=json
        dataset.data_files=data.json seed={seed}""",
        kill=12,
        needs_a_gpu=True,
        resume="resume_from_checkpoint=True "
        "checkpointer.checkpoint_files=[{dir}/epoch_0/model-00001-of-00001.safetensors]",
    ),
    "trl": Program(
        ("trl", "transformers"),
        "--resume='--resume_from_checkpoint {latest:checkpoint-*}'",
        """trl sft --model_name_or_path model --dataset_name texts --output_dir {dir}
        --per_device_train_batch_size 2 --save_steps 5""",
        kill=8,
        starts="-m trl.scripts.sft --use_cpu",
        resume="--resume_from_checkpoint {dir}/checkpoint-5",
    ),
    "mmengine": Program(
        ("mmengine", "mmpretrain"),
        "--resume=--resume",
        """python tools/train.py configs/lenet/lenet5_mnist.py --work-dir {dir}
        --cfg-options train_dataloader.batch_size=8 train_cfg.max_epochs=3 randomness.seed={seed}""",
        kill=6,
        resume="--resume",
        compared="weights",
    ),
    # An epoch has 4 steps, so checkpoint-6 lies in the middle of the second.
    # Without ACCELERATE_TORCH_DEVICE, transformers loads the optimizer onto `cpu:0`, which torch.load refuses.
    "swift": Program(
        ("ms-swift", "transformers"),
        "--resume='--resume_from_checkpoint {latest:checkpoint-*}'",
        """NPROC_PER_NODE=2 ACCELERATE_TORCH_DEVICE=cpu swift sft --model model --model_type llama --template dummy
        --dataset data.jsonl --output_dir {dir} --add_version false --num_train_epochs 3 --save_steps 3
        --per_device_train_batch_size 2 --gradient_accumulation_steps 1 --use_cpu true
        --check_model false --report_to none""",
        kill=8,
        starts="-m swift.cli.sft",
        resume="--resume_from_checkpoint {dir}/checkpoint-6",
        ranks=2,
    ),
    # nbs=4 makes each batch an optimizer step. By default it accumulates gradients over up to 64 images.
    "ultralytics": Program(
        ("ultralytics",),
        "--resume='resume model={dir}/train/weights/last.pt'",
        """YOLO_OFFLINE=1 YOLO_CONFIG_DIR=. yolo detect train data=data.yaml model=yolo26n.yaml project={dir}
        epochs=3 imgsz=64 batch=4 nbs=4 plots=False""",
        kill=6,
        resume="resume model={dir}/train/weights/last.pt",
        compared="images",
    ),
    # It resumes by itself from the last checkpoint in the output folder, which only the YAML file names.
    "llamafactory": Program(
        ("llamafactory", "transformers"),
        "",
        "llamafactory-cli train sft.yaml",
        kill=8,
        output="saves/tiny",
    ),
}
