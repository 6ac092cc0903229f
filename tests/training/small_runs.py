"""Models of 32 px and runs of a few steps. Importable by the processes that tests start."""

import multiprocessing
import os
import signal
import socket
import tarfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin
from PIL import Image
from transformers import CLIPConfig, CLIPModel, CLIPTextConfig, CLIPTextModel, CLIPTokenizer, Dinov2Config, Dinov2Model

from nuwa_lip_diffusers import STARTER, DFVQGANModel, MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.models.lpips import LPIPS
from nuwa_lip_diffusers.training import RunOptions, choose_recipe, start, train
from nuwa_lip_diffusers.training.labellers import Dino, Namer
from nuwa_lip_diffusers.training.samples import Sampler
from nuwa_lip_diffusers.training.trainer import new_accelerator

SIDE = 32
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def small_lpips():
    """Random weights. Smooth, because with so few channels one ReLU that rounding flips changes the whole gradient."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        lpips = LPIPS(((8,),))
    lpips.features[1] = torch.nn.Softplus()
    return lpips


@cache
def small_dino():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Dino(Dinov2Model(Dinov2Config(**TINY, image_size=SIDE, patch_size=2, initializer_range=0.3)))


@cache
def small_clip():
    text = TINY | {"vocab_size": 4096, "bos_token_id": 4094, "eos_token_id": 4095, "intermediate_size": 16}
    vision = TINY | {"image_size": 8, "patch_size": 4, "intermediate_size": 16}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        clip = CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)).eval()
    return clip, CLIPTokenizer.from_pretrained(STARTER, subfolder="tokenizer")


@cache
def small_namer():
    return Namer(*small_clip())


def write_pipeline(folder, tokenizer, dropout=0.0):
    torch.manual_seed(0)
    vqvae = DFVQGANModel((8, 16, 16), 1, latent_channels=8, codebook_size=32, codebook_dim=4, norm_groups=2)
    with torch.no_grad():
        vqvae.quantizer.codebook.copy_(vqvae.encode(torch.randn(1, 3, SIDE, SIDE)).latents.flatten(2)[0].T[:32])
    vqvae.register_to_config(codebook_id=vqvae.fingerprint())
    sizes = SIDE, 8, 8, 32, 4, 16, 64, 64, 1, 1, 2
    transformer = MPS2SModel(*sizes, slot_layout="aligned", dropout=dropout, codebook_id=vqvae.fingerprint())
    text = CLIPTextConfig(
        vocab_size=300,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=12,
        bos_token_id=298,
        eos_token_id=299,
    )
    card = {"license": "cc-by-nc-4.0", "training_data": "Noise.", "results": "An old result."}
    parts = vqvae, transformer, CLIPTextModel(text), CLIPTokenizer.from_pretrained(tokenizer)
    NuwaLipInpaintPipeline(*parts, top_k=8, card=card).save_pretrained(folder)
    return folder


def write_photos(folder, count):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for index in range(count):
        photo = Image.fromarray(rng.integers(256, size=(3, 3, 3), dtype=np.uint8))
        photo.resize((48, 40), Image.Resampling.BICUBIC).save(folder / f"{index:02}.png")
        (folder / f"{index:02}.txt").write_text(f"photo {index}")
    return folder


def write_shards(photos, folder):
    """WebDataset files of three photos each."""
    folder.mkdir(exist_ok=True)
    files = sorted(photos.iterdir())
    for index in range(len(files) // 6):
        with tarfile.open(folder / f"{index}.tar", "w") as archive:
            for file in files[6 * index :][:6]:
                archive.add(file, file.name)
    return folder


def new_task(kind, model, vqvae=None, **changes):
    """With the starter's recipe, which has every feature switched on."""
    short = {"max_steps": 6, "batch_size": 4} | ({"full_size_every": 2} if kind == "transformer" else {})
    recipe = choose_recipe(kind, "starter", **short | changes)
    if kind == "transformer":
        task = start.start_transformer(recipe, "starter", str(model), vqvae)
        task.labeller.dino, task.labeller.namer = small_dino(), small_namer()
        return task
    with mock.patch.object(start, "load_lpips", small_lpips):
        return start.start_vqgan(recipe, "starter", str(model))


def first_crops(task, photos, count=4):
    return Sampler(task.recipe, task.side, task.tokenize)(list(open_dataset(photos))[:count], 0)[0]


def first_lesson(task, photos, count=4):
    """A batch for each size of sample."""
    task.begin(None, first_crops(task, photos), torch.device("cpu"))
    return task.label(first_crops(task, photos, count))


def run(kind, model, photos, output, options=None, accelerator=None, **changes):
    options = RunOptions(Path(output), **{"save_every": 2} | (options or {}))
    return train(new_task(kind, model, **changes), open_dataset(photos), accelerator or new_accelerator("no"), options)


def run_until_killed(target, call, *arguments, **changes):
    """Die without any cleanup, just after `target` has been called for the `call`th time."""
    patcher = mock.patch(target)
    original, calls = patcher.get_original()[0], []

    def call_and_die(*inputs, **options):
        calls.append(result := original(*inputs, **options))
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    with mock.patch(target, call_and_die):
        run(*arguments, **changes)


def run_as_rank(rank, port, sharded, *arguments, **changes):
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ |= {name: str(value) for name, value in places.items()}
    accelerator = new_accelerator("no")
    if sharded:  # accelerate offers FSDP to GPUs only, though it works on CPUs
        accelerator.state.distributed_type = DistributedType.FSDP
        accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin(
            fsdp_version=2, auto_wrap_policy="transformer_based_wrap", reshard_after_forward=True
        )
    run(*arguments, accelerator=accelerator, **changes)
    accelerator.state.destroy_process_group()


def in_processes(function, *calls, **changes):
    """The exit codes of one process for each tuple of arguments. They fork from a server that imports once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nuwa_lip_diffusers.training"])
    processes = [context.Process(target=_on_one_core, args=(function, *call), kwargs=changes) for call in calls]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(120)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def in_two_ranks(sharded, *arguments, **changes):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return in_processes(run_as_rank, *((rank, port, sharded, *arguments) for rank in range(2)), **changes)


def _on_one_core(function, *arguments, **changes):
    os.environ |= {"ACCELERATE_USE_CPU": "1", "OMP_NUM_THREADS": "1"}
    torch.set_num_threads(1)
    function(*arguments, **changes)
