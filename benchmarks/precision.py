"""How far half precision moves the starter's tokens from float32's, and whether anything is non-finite."""

import argparse
from pathlib import Path

import numpy as np
import torch
from harness import box_mask, hardware
from PIL import Image, ImageOps
from torch import Tensor

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.data.captions import read_captions
from nuwa_lip_diffusers.models import blank
from nuwa_lip_diffusers.models.devices import best_device


def teacher_forced(
    pipeline: NuwaLipInpaintPipeline, tokens: Tensor, pixels: Tensor, mask: Tensor, prompt: str
) -> Tensor:
    """Logits (2, hole cells, codes) for the prompt and the empty one. Known cells come from this pipeline's encoder."""
    blanked = blank(pixels, mask).to(pipeline.dtype)
    known = pipeline.vqvae.encode(blanked, mask, known_only=True)
    tokens, hole = torch.where(known.cell_mask, tokens, known.tokens), known.cell_mask
    context = pipeline.transformer.encode(tokens, hole, blanked, pipeline.encode_prompt([prompt, ""])[None])
    logits = pipeline.transformer.decode(tokens.expand(2, -1, -1), hole.expand(2, -1, -1), context)
    if not (logits.isfinite().all() and pipeline.vqvae.decode(tokens, known).isfinite().all()):
        raise FloatingPointError(f"{pipeline.dtype} is not finite for {prompt!r}")
    return logits[:, hole.flatten()]


def sampled_distribution(logits: Tensor, config: dict) -> Tensor:
    guided = torch.lerp(logits[1], logits[0], config["guidance_scale"])
    guided[guided < guided.topk(config["top_k"]).values[:, -1:]] = -torch.inf
    return (guided / config["temperature"]).softmax(-1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with metadata.jsonl")
    parser.add_argument("--every", type=int, default=1, help="use every n-th photo")
    arguments = parser.parse_args()
    device = best_device()
    exact, *halves = (
        NuwaLipInpaintPipeline.from_pretrained(STARTER, dtype=dtype).to(device)
        for dtype in (torch.float32, torch.float16, torch.bfloat16)
    )
    mask = torch.from_numpy(np.array(box_mask()))[None].to(device)

    results = []
    for name, prompt in list(read_captions(arguments.photos / "metadata.jsonl").items())[:: arguments.every]:
        photo = ImageOps.fit(Image.open(arguments.photos / name).convert("RGB"), (256, 256))
        pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1)[None].to(device) / 127.5 - 1
        tokens = exact.vqvae.encode(pixels, mask).tokens
        expected = teacher_forced(exact, tokens, pixels, mask, prompt)
        for half in halves:
            logits = teacher_forced(half, tokens, pixels, mask, prompt)
            difference = sampled_distribution(logits, exact.config) - sampled_distribution(expected, exact.config)
            agreement = (logits[0].argmax(-1) == expected[0].argmax(-1)).float().mean()
            results.append([float(agreement), float(difference.abs().sum(-1).mean() / 2)])

    print(f"{hardware(device)}; {len(results) // 2} photos, all finite\n")
    print(
        "| | Same top-1 token (target for float16: 98%) | Total variation of the sampled distribution |\n|---|---|---|"
    )
    for half, (agreement, variation) in zip(halves, np.reshape(results, (-1, 2, 2)).mean(0), strict=True):
        print(f"| {half.dtype} | {agreement:.1%} | {variation:.1%} |")


if __name__ == "__main__":
    main()
