"""The authors' names for our models' weights, and the sizes that their shapes reveal."""

import re

from nuwa_lip_diffusers import DFVQGANModel, MPS2SModel
from nuwa_lip_diffusers.hub.foreign import ForeignWeights, Origin, rename

VQGAN_PREFIX = "vae.model."

# Our name to theirs, rule by rule. `{q,k,v}` lists weights that we keep as one.
VQGAN_NAMES = {
    r"^(..coder)_(in|out)\.": r"\1.conv_\2.",
    r"^(..coder)_norm\.": r"\1.norm_out.",
    r"_middle\.0\.": ".mid.block_1.",
    r"_middle\.1\.": ".mid.attn_1.",
    r"_middle\.2\.": ".mid.block_2.",
    r"\.shortcut\.": ".nin_shortcut.",
    r"\.to_out\.": ".proj_out.",
    r"\.to_qkv\.": ".{q,k,v}.",
    r"^quantizer\.codebook": "quantize.embedding.weight",
    # Their image encoder wraps each norm and convolution once more.
    r"^(encoder\..*norm\w*)\.(\w+)$": r"\1.norm.\2",
    r"^(encoder\.(?!.*norm).*)\.(\w+)$": r"\1.conv.\2",
}
TRANSFORMER_NAMES = {
    r"^token_embedding": "vae_emb",
    r"^token_projection": "image_emb",
    r"^mask_embedding": "image_msk_emb",
    r"^start_embedding": "image_bos_emb",
    r"^patch_embedding": "patch_emb",
    r"^text_projection": "encoder.cond_emb",
    r"^cell_positions": "image_pos_emb_vae",
    r"^patch_positions": "image_pos_emb_vit",
    r"\.frame$": ".weights_0",
    r"\.rows$": ".weights_1",
    r"\.columns$": ".weights_2",
    r"^to_logits": "to_logits_img.1",
    r"^norm_out": "to_logits_img.0",
    r"^token_encoder": "transformer_enc.layers",
    r"^patch_encoder": "transformer_pth.layers",
    r"^decoder": "transformer_dec.layers",
    r"^memory_to_kv\.(\d+)": r"transformer_dec.layers.\1.attention_cond.{k,v}_linear",
    r"self_attention\.norm": "atten_norm",
    r"self_attention\.scale": "attention_scale.scale",
    r"self_attention\.to_qkv": "attention.{q,k,v}_linear",
    r"self_attention\.to_out": "attention.to_out",
    r"cross_attention\.norm": "atten_norm_cond",
    r"cross_attention\.scale": "attention_scale_cond.scale",
    r"cross_attention\.to_q": "attention_cond.q_linear",
    r"cross_attention\.to_out": "attention_cond.to_out",
    r"feed_forward\.norm": "ff_norm",
    r"feed_forward\.scale": "ff_scale.scale",
    r"feed_forward\.to_inner": "ff.dense_h_to_8h",
    r"feed_forward\.to_out": "ff.dense_4h_to_h",
}


def build_vqgan(weights: ForeignWeights, prefix: str, norm_groups: int) -> DFVQGANModel:
    codebook_size, codebook_dim = weights.shape(f"{prefix}quantize.embedding.weight")
    levels, blocks = weights.count(f"{prefix}encoder.down"), weights.count(f"{prefix}encoder.down.0.block")
    widths = [weights.shape(f"{prefix}encoder.down.{level}.block.0.conv1.conv.weight")[0] for level in range(levels)]
    latent_channels = weights.shape(f"{prefix}quant_conv.weight")[1]

    # We keep the layers in one list each; they nest them by level, each with its resampling last.
    layer_names = {}
    for index in range(levels * (blocks + 1) - 1):
        level, place = divmod(index, blocks + 1)
        down, up = (f"block.{place}",) * 2 if place < blocks else ("downsample.conv", "upsample")
        layer_names[rf"^encoder_layers\.{index}\."] = f"encoder.down.{level}.{down}."
        layer_names[rf"^decoder_layers\.{index}\."] = f"decoder.up.{levels - 1 - level}.{up}."

    vqvae = weights.build(
        lambda: DFVQGANModel(widths, blocks, latent_channels, codebook_size, codebook_dim, norm_groups),
        lambda name: _origin(prefix + rename(name, layer_names | VQGAN_NAMES)),
    )
    if not vqvae.quantizer.codebook.is_meta:
        vqvae.register_to_config(codebook_id=vqvae.fingerprint())
    return vqvae


def build_transformer(weights: ForeignWeights, vqvae: DFVQGANModel, slot_layout: str, dropout: float) -> MPS2SModel:
    grid_size = weights.shape("image_pos_emb_vae.weights_1")[2]
    codebook_size, codebook_dim = weights.shape("vae_emb.weight")
    dim, text_dim = weights.shape("encoder.cond_emb.weight")
    return weights.build(
        lambda: MPS2SModel(
            image_size=grid_size * vqvae.cell_size,
            grid_size=grid_size,
            patch_size=weights.shape("patch_emb.weight")[-1],
            codebook_size=codebook_size,
            codebook_dim=codebook_dim,
            text_dim=text_dim,
            dim=dim,
            feed_forward_dim=weights.shape("transformer_dec.layers.0.ff.dense_4h_to_h.weight")[1],
            token_encoder_layers=weights.count("transformer_enc.layers"),
            patch_encoder_layers=weights.count("transformer_pth.layers"),
            decoder_layers=weights.count("transformer_dec.layers"),
            slot_layout=slot_layout,
            dropout=dropout,
            codebook_id=vqvae.config.codebook_id,
        ),
        lambda name: _origin(rename(name, TRANSFORMER_NAMES)),
    )


def _origin(pattern: str) -> Origin:
    group = re.search(r"\{(.*)\}", pattern)
    return Origin([pattern.replace(group[0], part) for part in group[1].split(",")] if group else [pattern])
