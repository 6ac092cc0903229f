"""What the pipeline is timed against: the authors' way, Stable Diffusion, and the memory's bandwidth."""

import copy

import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionInpaintPipeline, UNet2DConditionModel
from harness import box_mask, photos, random_text_encoder, seconds
from torch import nn

from nuwa_lip_diffusers import NuwaLipInpaintPipeline

DIFFUSION_STEPS = 50


def authors_seconds_a_token(pipeline: NuwaLipInpaintPipeline) -> float:
    """One full uncached float32 pass of our MP-S2S on stock layers: one sample, no guidance, no DF-VQGAN."""
    model, device = copy.deepcopy(pipeline.transformer).float(), pipeline.device
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.__class__ = nn.Linear
    tokens = torch.randint(model.config.codebook_size, (1, 32, 32), device=device)
    inputs = tokens, tokens % 3 == 0, torch.rand(1, 3, 256, 256, device=device), pipeline.encode_prompt("a").float()
    return seconds(lambda: model(*inputs)[0, 500].topk(128).values.softmax(0).multinomial(1).item(), repeats=7)


def floor_seconds_a_pass(pipeline: NuwaLipInpaintPipeline) -> float:
    """The time to read, once, what a decoder pass must read: its weights and the cross-attention keys and values."""
    model, config = pipeline.transformer, pipeline.transformer.config
    weights = sum(weight.numel() for part in (model.decoder, model.to_logits) for weight in part.parameters())
    memory = config.grid_size**2 + (config.image_size // config.patch_size) ** 2
    memory += pipeline.text_encoder.config.max_position_embeddings
    size = (weights + 2 * config.decoder_layers * memory * config.dim) * model.dtype.itemsize
    values, reads = torch.ones(size // 4, device=pipeline.device), 1 if pipeline.device.type == "cpu" else 20
    return seconds(lambda: [values.sum() for _ in range(reads)], repeats=20) / reads


def stable_diffusion(device: torch.device, dtype: torch.dtype) -> StableDiffusionInpaintPipeline:
    """Stable Diffusion 1.5 inpainting with random weights; on a GPU, compiled as diffusers' guide advises."""
    with device:
        vae = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        )
        unet = UNet2DConditionModel(sample_size=64, in_channels=9, cross_attention_dim=768)
        text = random_text_encoder(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = StableDiffusionInpaintPipeline(vae, *text, unet, scheduler, None, None, requires_safety_checker=False)
    pipeline.to(device, dtype).set_progress_bar_config(disable=True)
    if device.type == "cuda":
        unet.to(memory_format=torch.channels_last).compile(mode="reduce-overhead", dynamic=False)
    return pipeline


def stable_diffusion_seconds(pipeline: StableDiffusionInpaintPipeline, side: int, batch: int) -> float:
    """An image of 50 steps. On a CPU that takes minutes, so 1 and 3 steps are timed and the rest is scaled."""
    photo, prompt = photos(side)[0]

    def timed(steps: int, **timing: int) -> float:
        size = {"height": side, "width": side, "num_inference_steps": steps}
        return seconds(lambda: pipeline([prompt] * batch, photo, box_mask(side=side), **size), **timing) / batch

    if pipeline.device.type != "cpu":
        return timed(DIFFUSION_STEPS)
    one, three = timed(1, repeats=1), timed(3, repeats=1, warm_up=False)
    return one + (three - one) / 2 * (DIFFUSION_STEPS - 1)
