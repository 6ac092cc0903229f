"""Train or fine-tune the DF-VQGAN or the transformer on your photos."""

import argparse
import os
from pathlib import Path

from .numbers import number

COMPILE_FROM_STEPS = 1000  # a shorter run would not win the compiling time back
MAX_WORKERS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count = number(int, 1)
    add = parser.add_argument
    add("kind", choices=["vqgan", "transformer"], help="which model to train")
    add("--data", required=True, help="a photo folder, a caption table, .tar or .parquet shards, or a Hub id")
    add("-o", "--output", required=True, type=Path, help="a new folder for the model; checkpoints go to OUTPUT.run")
    add("--model", help="the pipeline or DF-VQGAN to start from, a folder or a Hub id (default: the starter)")
    add(
        "--preset",
        choices=["fine-tune", "starter", "paper"],
        default="fine-tune",
        help="the recipe; starter and paper begin from scratch unless --model is given (default: fine-tune)",
    )
    add(
        "--subject", metavar="PHRASE", help="transformer only: learn the one thing that all photos show, by this phrase"
    )
    add("--vqvae", help="transformer only: the DF-VQGAN whose tokens to learn (default: that of the model)")
    add("--lora-rank", type=count, metavar="N", help="transformer only: train a LoRA adapter of this rank")
    add("--held-out", metavar="DATA", help="photos to measure on (default: a tenth of the data, at most 256)")

    add = parser.add_argument_group("changes to the preset").add_argument
    add("--max-steps", type=count, metavar="N")
    add("--batch-size", type=count, metavar="N", help="photos in one pass of one process")
    add("--accumulation", type=count, metavar="N", help="passes in a step")
    add("--learning-rate", type=number(float, 0), metavar="RATE")
    add("--views", type=count, metavar="N", help="with --subject: how many of the photos it learns to draw")
    add("--seed", type=number(int, 0), metavar="N")

    add = parser.add_argument_group("how to run").add_argument
    switch = argparse.BooleanOptionalAction
    add("--mixed-precision", choices=["no", "bf16", "fp16"], help="default: bf16 on a CUDA GPU that has it")
    add("--gradient-checkpointing", action=switch, help="less memory, more time (default: in the paper preset)")
    add(
        "--compile",
        action=switch,
        help=f"torch.compile (default: with Triton, from {COMPILE_FROM_STEPS} steps)",
    )
    add("--workers", type=number(int, 0), metavar="N", help="processes that decode photos (default: 0 on a CPU)")
    add("--save-every", type=count, metavar="N", help="steps between checkpoints, held-out losses and sample sheets")
    add("--tracker", default="tensorboard", help="one of accelerate's trackers, or none (default: tensorboard)")
    add("--resume", action="store_true", help="go on from the checkpoint even though settings or data have changed")


def run(arguments: argparse.Namespace) -> int:
    if arguments.kind == "vqgan" and (arguments.vqvae or arguments.lora_rank):
        raise ValueError("--vqvae and --lora-rank are for the transformer; a DF-VQGAN starts from --model")

    from ..data import open_dataset

    data = open_dataset(arguments.data)
    held_out = open_dataset(arguments.held_out) if arguments.held_out else None

    import diffusers
    import torch
    import transformers

    from ..sampling.cuda.hardware import triton_runs_on
    from ..training import RunOptions, choose_recipe, start_transformer, start_vqgan, train
    from ..training.trainer import new_accelerator

    diffusers.logging.disable_progress_bar()
    transformers.logging.disable_progress_bar()
    on_cpu, on_cuda = not torch.accelerator.is_available(), torch.cuda.is_available()
    names = ("max_steps", "batch_size", "accumulation", "learning_rate", "seed", "lora_rank", "subject", "views")
    recipe = choose_recipe(arguments.kind, arguments.preset, on_cpu, **{name: vars(arguments)[name] for name in names})
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    defaults = {
        "workers": 0 if on_cpu else max(0, min(MAX_WORKERS, cores - 1)),
        "gradient_checkpointing": arguments.preset == "paper",
        "compile": recipe.max_steps >= COMPILE_FROM_STEPS and on_cuda and triton_runs_on(torch.device("cuda")),
    }
    chosen = {
        name: value if vars(arguments)[name] is None else vars(arguments)[name] for name, value in defaults.items()
    }
    options = RunOptions(arguments.output, arguments.save_every, resume=arguments.resume, **chosen)
    options.check_output()

    tracker = None if arguments.tracker == "none" else arguments.tracker
    accelerator = new_accelerator(arguments.mixed_precision, tracker, options.folder)
    task = (
        start_vqgan(recipe, arguments.preset, arguments.model)
        if arguments.kind == "vqgan"
        else start_transformer(recipe, arguments.preset, arguments.model, arguments.vqvae)
    )
    try:
        train(task, data, accelerator, options, held_out)
    except torch.OutOfMemoryError as error:
        raise OSError(
            "the device ran out of memory: lower --batch-size and raise --accumulation, or add --gradient-checkpointing"
        ) from error
    accelerator.state.destroy_process_group()
    return 0
