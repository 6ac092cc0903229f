"""Writes the files of a release: `PYTHONPATH=ITS_SOURCES python write.py FOLDER`. The tests share its runs."""

import shutil
import string
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from nuwa_lip_diffusers import DFVQGANModel, MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.training import RunOptions, choose_recipe, start, train
from nuwa_lip_diffusers.training.trainer import Trainer, new_accelerator

SIDE = 32
RUNS = {
    "transformer": {"learning_rate": 0.01},
    "lora": {"learning_rate": 0.02, "lora_rank": 2},
    "vqgan": {"learning_rate": 0.003, "critic_from": 0.0, "revive_until": 0.0},
}


class MeanSquare(torch.nn.Module):
    """Takes the place of LPIPS, which would be a download."""

    def forward(self, first, second):
        return (first - second).square().mean((1, 2, 3))


def run(name, folder, output):
    """Four steps, with a checkpoint after the second."""
    kind = "vqgan" if name == "vqgan" else "transformer"
    recipe = choose_recipe(kind, "starter", max_steps=4, batch_size=4, **RUNS[name])
    with mock.patch.object(start, "load_lpips", MeanSquare):
        task = getattr(start, f"start_{kind}")(recipe, "starter", str(folder / "pipeline"))
    return train(task, open_dataset(folder / "photos"), new_accelerator("no"), RunOptions(output, save_every=2))


@torch.no_grad()
def outputs(pipeline):
    """What every component makes of one fixed input."""
    pixels = torch.arange(3 * SIDE**2).view(1, 3, SIDE, SIDE).mul(0.37).sin()
    tokens = torch.arange(64).view(1, 8, 8) % 8
    logits = pipeline.transformer(tokens, tokens > 4, pixels, pipeline.encode_prompt("a photo"))
    return {"logits": logits, "latents": pipeline.vqvae.encode(pixels).latents, "pixels": pipeline.vqvae.decode(tokens)}


def write_pipeline(folder):
    torch.manual_seed(0)
    vqvae = DFVQGANModel((2, 4, 4), 1, latent_channels=4, codebook_size=8, codebook_dim=4, norm_groups=1)
    with torch.no_grad():
        vqvae.quantizer.codebook.copy_(vqvae.encode(torch.randn(1, 3, SIDE, SIDE)).latents[0, :, 3].T)
    vqvae.register_to_config(codebook_id=vqvae.fingerprint())
    transformer = MPS2SModel(SIDE, 8, 4, 8, 4, 8, 64, 8, 1, 1, 1, slot_layout="aligned", dropout=0.0)
    transformer.register_to_config(codebook_id=vqvae.fingerprint())
    pieces = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase + string.digits]
    pieces += ["<|startoftext|>", "<|endoftext|>"]
    tokenizer = CLIPTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=[])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = CLIPTextConfig(vocab_size=74, max_position_embeddings=16, bos_token_id=72, eos_token_id=73, **sizes)
    card = {"license": "cc0-1.0", "summary": "Random weights."}
    parts = vqvae, transformer, CLIPTextModel(text), tokenizer
    pipeline = NuwaLipInpaintPipeline(*parts, guidance_scale=2.5, top_k=5, temperature=0.9, card=card)
    pipeline.to(dtype=torch.float16).save_pretrained(folder)


def write_photos(folder):
    folder.mkdir()
    for index, corners in enumerate(np.random.default_rng(0).integers(256, size=(10, 4, 4, 3), dtype=np.uint8)):
        Image.fromarray(corners).save(folder / f"{index}.png")
    (folder / "metadata.csv").write_text("file_name,text\n" + "".join(f"{n}.png,photo {n}\n" for n in range(10)))


def write(folder, scratch):
    write_pipeline(folder / "pipeline")
    write_photos(folder / "photos")
    expected = outputs(NuwaLipInpaintPipeline.from_pretrained(folder / "pipeline"))
    step = Trainer.step

    def keep_checkpoint_and_step(trainer, batch):
        if trainer.steps_done == 2:
            shutil.copyfile(scratch / f"{name}.run/checkpoint.safetensors", folder / f"{name}-checkpoint.safetensors")
        return step(trainer, batch)

    for name in RUNS:
        with mock.patch.object(Trainer, "step", keep_checkpoint_and_step):
            expected[f"{name} losses"] = torch.tensor([loss for _, loss in run(name, folder, scratch / name)])
    shutil.copyfile(scratch / "lora/pytorch_lora_weights.safetensors", folder / "lora.safetensors")
    expected["lora logits"] = outputs(NuwaLipInpaintPipeline.from_pretrained(scratch / "lora"))["logits"]
    save_file({name: value.contiguous() for name, value in expected.items()}, folder / "expected.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]), Path(scratch))
