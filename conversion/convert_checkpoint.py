"""Convert a checkpoint in the NÜWA-LIP authors' format to a diffusers folder.

An MP-S2S file becomes a pipeline folder, and a stand-alone DF-VQGAN file a DFVQGANModel folder.
"""

import argparse
import json
import pickle
import sys
from pathlib import Path
from typing import Any

import torch
from authors_names import VQGAN_PREFIX, build_transformer, build_vqgan
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import CLIPTokenizer

from nuwa_lip_diffusers import DFVQGANModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.files import is_occupied, staged
from nuwa_lip_diffusers.hub.foreign import ForeignWeights
from nuwa_lip_diffusers.hub.open_clip import DEFAULT_CLIP, build_clip, build_text_tower

# What the shapes cannot tell. A --config file overrides any of it.
PUBLISHED: dict[str, Any] = {
    "norm_groups": 32,
    "slot_layout": "published",
    "dropout": 0.1,
    "sampling": {"guidance_scale": 1.0, "top_k": 128, "temperature": 1.0, "candidates": 2},
    "card": {"summary": "Converted from a checkpoint in the NÜWA-LIP authors' format, whose terms still apply."},
}
CLIP_PREFIX = "clip_sim.model."
TRAINING_ONLY = ("discriminator.", "perceptual_loss.")


def read_weights(path: Path, dtype: torch.dtype) -> ForeignWeights:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file.")
    try:
        if path.suffix == ".safetensors":
            return ForeignWeights(load_file(path), str(path), dtype)
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise ValueError(f"{path} holds more than tensors and plain values; loading it could run code.") from error
    except (RuntimeError, OSError, SafetensorError) as error:
        raise ValueError(f"{path} is cut off, damaged or not a checkpoint.") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("model"), dict):
        raise ValueError(f"{path} has no 'model' entry, so it is not in the authors' format.")
    return ForeignWeights(stored["model"], str(path), dtype)


def read_config(path: Path) -> dict[str, Any]:
    config = json.loads(path.read_bytes())
    defaults = {*NuwaLipInpaintPipeline.defaults_in({}), *PUBLISHED["sampling"]}
    unknown = config.keys() - {*PUBLISHED, "image_size"} | config.get("sampling", {}).keys() - defaults
    if unknown:
        raise ValueError(f"{path} has the unknown settings {', '.join(sorted(unknown))}.")
    return config


def convert_vqgan(weights: ForeignWeights, config: dict[str, Any]) -> DFVQGANModel:
    vqvae = build_vqgan(weights, "", (PUBLISHED | config)["norm_groups"])
    weights.finish(ignored=TRAINING_ONLY)
    return vqvae


def convert_pipeline(weights: ForeignWeights, config: dict[str, Any], tokenizer: str) -> NuwaLipInpaintPipeline:
    ranks = weights.has(CLIP_PREFIX)
    if not ranks and not config:
        # With the published settings another model would convert without complaint, and paint noise.
        raise ValueError(f"{weights.source} lacks {CLIP_PREFIX}*, so it is not a published model: give its --config.")
    settings = PUBLISHED | config
    vqvae = build_vqgan(weights, VQGAN_PREFIX, settings["norm_groups"])
    transformer = build_transformer(weights, vqvae, settings["slot_layout"], settings["dropout"])
    text_encoder = build_text_tower(weights, "encoder.")
    clip = build_clip(weights, CLIP_PREFIX) if ranks else None
    weights.finish()
    if config.get("image_size") not in (None, transformer.config.image_size):
        raise ValueError(f"The weights are for {transformer.config.image_size} px, not {config['image_size']}.")

    pieces = CLIPTokenizer.from_pretrained(tokenizer)
    if len(pieces) != text_encoder.config.vocab_size:
        print(
            f"warning: the tokenizer {tokenizer} has {len(pieces)} pieces and the text encoder "
            f"{text_encoder.config.vocab_size}. Without the right --tokenizer the pipeline takes only prompt_embeds.",
            file=sys.stderr,
        )
    sampling = PUBLISHED["sampling"] | settings["sampling"]
    sampling.setdefault("num_candidates", sampling.pop("candidates"))
    return NuwaLipInpaintPipeline(vqvae, transformer, text_encoder, pieces, clip, **sampling, card=settings["card"])


def convert(
    checkpoint: Path, out_dir: Path, tokenizer: str | None = None, config: Path | None = None, fp16: bool = False
) -> None:
    if is_occupied(out_dir):
        raise FileExistsError(f"{out_dir} exists and is not an empty folder.")
    weights = read_weights(checkpoint, torch.float16 if fp16 else torch.float32)
    if checkpoint.suffix == ".safetensors":  # The authors' files come alone; these keep their settings beside them.
        if config is None and checkpoint.with_name("config.json").is_file():
            config = checkpoint.with_name("config.json")
        if tokenizer is None and checkpoint.with_name("tokenizer").is_dir():
            tokenizer = str(checkpoint.with_name("tokenizer"))
    settings = read_config(config) if config else {}

    if weights.has(VQGAN_PREFIX):
        converted = convert_pipeline(weights, settings, tokenizer or DEFAULT_CLIP)
    else:
        converted = convert_vqgan(weights, settings)
    with staged(out_dir) as draft:
        converted.save_pretrained(draft)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .pth or .safetensors file")
    parser.add_argument("out_dir", type=Path, help="the folder to make")
    parser.add_argument("--tokenizer", help=f"a Hub id or a folder (default: {DEFAULT_CLIP})")
    parser.add_argument("--config", type=Path, help="JSON with settings that differ from the published model's")
    parser.add_argument("--fp16", action="store_true", help="write float16 weights")
    try:
        convert(**vars(parser.parse_args(argv)))
    except (OSError, ValueError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
