"""Small transformers and scenes, with the plain sampling loop that every fast path must equal."""

import numpy as np
import torch
from scenes import mask, seeded

from nuwa_lip_diffusers import MPS2SModel
from nuwa_lip_diffusers.sampling import Draft, draw_noise, graphs_for, sample_tokens

GRID, CODES = 16, 48  # 256 slots: more than a nearby layer's ring holds when passes are narrow


def small_model(layout, grid=GRID, dim=64):
    torch.manual_seed(0)
    model = MPS2SModel(grid * 2, grid, 4, CODES, 8, 8, dim, dim, 1, 1, 3, nearby_radius=2, slot_layout=layout).eval()
    for name, weight in model.named_parameters():  # Strong branches, so that a wrong key changes a token.
        if name.endswith(("scale", "to_qkv.weight", "to_logits.weight")):
            weight.data *= 8 if name.endswith("scale") else 3
    return model


def scene(seed, images, texts, grid=GRID):
    """Tokens, cell masks, pixels and text states."""
    generator = seeded(seed)
    return (
        torch.randint(CODES, (images, grid, grid), generator=generator),
        torch.from_numpy(np.stack([mask(seed * 10 + image, grid) for image in range(images)])),
        torch.randn(images, 3, grid * 2, grid * 2, generator=generator),
        torch.randn(images, texts, 5, 8, generator=generator),
    )


def plain_loop(model, tokens, hole, pixels, texts, noise, settings, lean=None):
    """One sample of one image."""
    tokens = tokens.clone()
    for cell in hole.flatten().nonzero()[:, 0]:
        logits, *negative = (model(tokens[None], hole[None], pixels[None], text[None])[0, cell] for text in texts)
        if negative:
            logits = negative[0] + settings.guidance_scale * (logits - negative[0])
        if lean is not None:
            logits = logits + lean[cell]
        logits[logits < logits.topk(settings.top_k).values[-1]] = -torch.inf
        tokens.view(-1)[cell] = (logits / settings.temperature + noise[cell]).argmax()
    return tokens


def start(model, inputs, settings, samples_each=1, seed=0, lean=None):
    tokens, hole = (part.repeat_interleave(samples_each, 0) for part in inputs[:2])
    noise = draw_noise(hole, model.config.codebook_size, [seeded(seed)] * len(hole))
    return Draft.start(model, model.encode(*inputs), tokens, hole, noise, settings, lean), noise


def fast(model, inputs, settings, lookahead=None, fused=False, **options):
    draft, _ = start(model, inputs, settings, **options)
    looks = []
    sample_tokens(model, draft, lookahead, looks.append, graphs_for(model, model, fused))
    assert looks == sorted(looks) and looks[-1] == 1
    return draft.tokens.clone()
