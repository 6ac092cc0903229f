"""The paper's autoencoder study: what is lost even when the hole's tokens are the true ones.

The variants are one model with parts switched at inference: none is retrained.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..models import DFVQGANModel, blank, to_pictures
from ..models.defect_free import shrink_mask
from ..pipeline.loading import load_pipeline
from .methods import Method, describe, locate
from .scorers import stack_pixels

NOTE = "These variants are one model with parts switched at inference, not retrained."

Decoder = Callable[[DFVQGANModel, Tensor, Tensor], Tensor]  # intact pixels (B, 3, S, S) and holes (B, S, S) to pixels


def reconstruct(vqvae: DFVQGANModel, pixels: Tensor, mask: Tensor) -> Tensor:
    return vqvae.decode(vqvae.encode(pixels).tokens)


def decode_true_tokens(
    vqvae: DFVQGANModel, pixels: Tensor, mask: Tensor, *, defect_free: bool, connection: bool, paste: bool = False
) -> Tensor:
    """Known cells' tokens and features come from the blanked photo, and hole cells' tokens from the intact one."""
    if defect_free:  # its known positions are the same with and without the hole's pixels
        encoding = vqvae.encode(pixels, mask)
        tokens = encoding.tokens
    else:
        encoding = replace(vqvae.encode(blank(pixels, mask)), mask=mask)
        tokens = torch.where(shrink_mask(mask, vqvae.cell_size), vqvae.encode(pixels).tokens, encoding.tokens)
    decoded = vqvae.decode(tokens, encoding if connection else None)
    return torch.where(mask[:, None], decoded, pixels) if paste else decoded


VARIANTS: dict[str, Decoder] = {
    "DF-VQGAN": partial(decode_true_tokens, defect_free=True, connection=True),
    "Without the connection": partial(decode_true_tokens, defect_free=True, connection=False),
    "Without defect-free operations": partial(decode_true_tokens, defect_free=False, connection=True),
    "Without both (VQGAN)": partial(decode_true_tokens, defect_free=False, connection=False),
    "Without both, pasted": partial(decode_true_tokens, defect_free=False, connection=False, paste=True),
    "Plain reconstruction": reconstruct,
}


def autoencoder_methods(model: str, device: str | None = None, dtype: str | None = None) -> list[Method]:
    """A method for each of `VARIANTS`, from the DF-VQGAN of a pipeline."""
    vqvae = getattr(load_pipeline(locate(model), device, dtype), "vqvae", None)
    if not isinstance(vqvae, DFVQGANModel):
        raise ValueError(f"{model} has no DF-VQGAN to study")
    settings = {"model": model, **describe(vqvae), "note": NOTE}
    return [
        Method(name, partial(_fill, vqvae, decoder), settings, sees_hole=True, device=vqvae.device)
        for name, decoder in VARIANTS.items()
    ]


@torch.no_grad()
def _fill(vqvae: DFVQGANModel, decoder: Decoder, photo: np.ndarray, hole: np.ndarray, *_: object) -> np.ndarray:
    pixels, mask = stack_pixels([photo], vqvae.device), torch.tensor(hole, device=vqvae.device)[None]
    decoded = decoder(vqvae, pixels.to(vqvae.dtype), mask)[0].float()
    if not decoded.isfinite().all():
        raise FloatingPointError(f"The vqvae gave values that are not finite in {vqvae.dtype}.")
    return to_pictures(decoded).cpu().numpy()
