"""CLIP weights under OpenAI's key names, which open_clip and timm also use, as transformers models."""

import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import CLIPConfig, CLIPModel, CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from .foreign import ForeignWeights, Origin, rename

DEFAULT_CLIP = "timm/vit_base_patch32_clip_224.openai"
_WEIGHTS_FILE = "open_clip_model.safetensors"

_OPENAI_NAMES = {
    r"^text_model\.": "",
    r"^vision_model\.": "visual.",
    r"^text_projection\.weight": "text_projection",
    r"^visual_projection\.weight": "visual.proj",
    r"embeddings\.position_embedding\.weight": "positional_embedding",
    r"embeddings\.patch_embedding": "conv1",
    r"embeddings\.": "",
    r"encoder\.layers": "transformer.resblocks",
    r"self_attn\.[qkv]_proj\.": "attn.in_proj_",
    r"self_attn": "attn",
    r"layer_norm(\d)": r"ln_\1",
    r"fc1": "c_fc",
    r"fc2": "c_proj",
    r"final_layer_norm": "ln_final",
    r"pre_layrnorm": "ln_pre",
    r"post_layernorm": "ln_post",
}


def load_open_clip(name: str = DEFAULT_CLIP, dtype: torch.dtype = torch.float32) -> tuple[CLIPModel, CLIPTokenizer]:
    """One of OpenAI's ViT CLIP models and its tokenizer, from a Hub repo or a folder in open_clip's format."""
    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=[_WEIGHTS_FILE, "*.json", "*.txt"])
    weights = ForeignWeights(load_file(Path(folder, _WEIGHTS_FILE)), name, dtype)
    clip = build_clip(weights, "")
    weights.finish()
    return clip, CLIPTokenizer.from_pretrained(folder)


def build_text_tower(weights: ForeignWeights, prefix: str) -> CLIPTextModel:
    config = CLIPTextConfig(**_text_sizes(weights, prefix))
    return weights.build(lambda: CLIPTextModel(config), lambda name: _locate(name, prefix))


def build_clip(weights: ForeignWeights, prefix: str) -> CLIPModel:
    patch_size = weights.shape(f"{prefix}visual.conv1.weight")[-1]
    patches = weights.shape(f"{prefix}visual.positional_embedding")[0] - 1
    vision = {"patch_size": patch_size, "image_size": round(patches**0.5) * patch_size}
    config = CLIPConfig(
        text_config=_text_sizes(weights, prefix),
        vision_config=_tower_sizes(weights, f"{prefix}visual.") | vision,
        projection_dim=weights.shape(f"{prefix}text_projection")[1],
    )
    return weights.build(lambda: CLIPModel(config), lambda name: _locate(name, prefix))


def _tower_sizes(weights: ForeignWeights, prefix: str) -> dict[str, Any]:
    inner_width, width = weights.shape(f"{prefix}transformer.resblocks.0.mlp.c_fc.weight")
    return {
        "hidden_size": width,
        "intermediate_size": inner_width,
        "num_attention_heads": width // 64,
        "num_hidden_layers": weights.count(f"{prefix}transformer.resblocks"),
        "hidden_act": "quick_gelu",
    }


def _text_sizes(weights: ForeignWeights, prefix: str) -> dict[str, Any]:
    vocabulary = weights.shape(f"{prefix}token_embedding.weight")[0]
    return _tower_sizes(weights, prefix) | {
        "vocab_size": vocabulary,
        "max_position_embeddings": weights.shape(f"{prefix}positional_embedding")[0],
        "bos_token_id": vocabulary - 2,
        "eos_token_id": vocabulary - 1,
        "pad_token_id": 0,
    }


def _locate(name: str, prefix: str) -> Origin:
    keys = [prefix + rename(name, _OPENAI_NAMES)]
    if match := re.search(r"\.([qkv])_proj\.", name):
        return Origin(keys, lambda fused: fused.chunk(3)["qkv".index(match[1])])
    return Origin(keys, torch.t) if name.endswith("projection.weight") else Origin(keys)
