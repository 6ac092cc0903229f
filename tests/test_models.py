"""What diffusers expects of a model, and the defect-free promise."""

import copy
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scenes import mask, seeded

from nuwa_lip_diffusers import DFVQGANModel, MPS2SModel
from nuwa_lip_diffusers.models import shrink_mask


def pixels_and_mask(seed, batch=2):
    holes = np.stack([mask(seed + item) for item in range(batch)])
    return torch.rand(batch, 3, 96, 96, generator=seeded(seed)) * 2 - 1, torch.from_numpy(holes)


@pytest.fixture(params=["vqvae", "transformer"])
def name(request):
    return request.param


@pytest.fixture
def model(tiny, name):
    return copy.deepcopy(getattr(tiny, name))


@pytest.fixture
def inputs(name):
    pixels, hole = pixels_and_mask(0)
    if name == "vqvae":
        return pixels, hole
    tokens = torch.randint(192, (2, 12, 12), generator=seeded(0))
    return tokens, shrink_mask(hole, 8), pixels, torch.randn(2, 77, 128, generator=seeded(0))


@pytest.mark.parametrize("seed", range(4))
@torch.no_grad()
def test_known_cells_ignore_the_hole(tiny, seed):
    pixels, hole = pixels_and_mask(seed)
    first = tiny.vqvae.encode(pixels, hole)
    other = tiny.vqvae.encode(torch.where(hole[:, None], -pixels, pixels), hole, known_only=bool(seed % 2))
    known = ~first.cell_mask
    assert torch.equal(first.latents.movedim(1, -1)[known], other.latents.movedim(1, -1)[known])
    assert not torch.equal(first.latents, other.latents)
    assert torch.equal(tiny.vqvae.decode(first.tokens, first), tiny.vqvae.decode(first.tokens, other))


@pytest.mark.parametrize("everything", [False, True])
def test_empty_and_full_masks_give_finite_values_and_gradients(tiny, everything):
    vqvae, (pixels, hole) = copy.deepcopy(tiny.vqvae), pixels_and_mask(0, batch=1)
    encoding = vqvae.encode(pixels, hole.fill_(everything))
    vqvae.decode(encoding.latents, encoding).square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in vqvae.parameters() if weight.grad is not None)


@torch.no_grad()
def test_statistics_do_not_overflow_float16(tiny):
    vqvae, (pixels, hole) = copy.deepcopy(tiny.vqvae), pixels_and_mask(0, batch=1)
    expected = vqvae.encode(pixels * 200, hole).latents
    torch.testing.assert_close(
        vqvae.half().encode(pixels.half() * 200, hole).latents.float(), expected, atol=0.05, rtol=0
    )


@pytest.mark.parametrize("saving", [{}, {"variant": "other"}, {"max_shard_size": "1MB"}, {"safe_serialization": False}])
@torch.no_grad()
def test_save_and_load(model, inputs, tmp_path, saving):
    model.save_pretrained(tmp_path, **saving)
    loaded = type(model).from_pretrained(tmp_path, variant=saving.get("variant"))
    assert not loaded.training
    assert torch.equal(loaded(*inputs), model(*inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_load_from_a_subfolder(model, name, tiny_folder, dtype):
    loaded = type(model).from_pretrained(tiny_folder, subfolder=name, dtype=dtype, device_map="cpu")
    assert {weight.dtype for weight in loaded.parameters()} == {dtype}


@pytest.mark.parametrize("fault", ["lacks", "unknown"])
def test_missing_and_unknown_weights_are_errors(model, tmp_path, fault):
    model.save_pretrained(tmp_path)
    file = tmp_path / "diffusion_pytorch_model.safetensors"
    state = {key: value.clone() for key, value in load_file(file).items()}
    key = next(iter(state)) if fault == "lacks" else "stray"
    state.pop(key) if fault == "lacks" else state.update(stray=torch.zeros(1))
    save_file(state, file)
    with pytest.raises(ValueError, match=f"{fault}.*{key}"):
        type(model).from_pretrained(tmp_path)


def test_config_rebuilds_the_model(model):
    rebuilt = type(model).from_config(json.loads(model.to_json_string()))
    assert {k: v.shape for k, v in rebuilt.state_dict().items()} == {k: v.shape for k, v in model.state_dict().items()}


@pytest.mark.slow
def test_gradient_checkpointing_gives_the_same_gradients(model, inputs):
    def gradients():
        model.zero_grad()
        model(*inputs).square().mean().backward()
        return [weight.grad.clone() for weight in model.parameters() if weight.grad is not None]

    expected = gradients()
    model.enable_gradient_checkpointing()
    assert model.is_gradient_checkpointing
    torch.testing.assert_close(gradients(), expected)


@pytest.mark.slow
@torch.no_grad()
def test_compiles_without_graph_breaks(model, inputs):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), model(*inputs), atol=2e-4, rtol=0)


def test_bad_configs_are_refused():
    with pytest.raises(ValueError, match="slot_layout"):
        MPS2SModel(slot_layout="raster")
    with pytest.raises(ValueError, match="norm_groups"):
        DFVQGANModel(level_channels=(24, 48))


@torch.no_grad()
def test_layerwise_casting(model, inputs):
    model.to(torch.bfloat16).float()  # weights that storing in bfloat16 leaves as they are
    expected = model(*inputs)
    model.enable_layerwise_casting(storage_dtype=torch.bfloat16, compute_dtype=torch.float32)
    assert torch.bfloat16 in {weight.dtype for weight in model.parameters()}
    assert torch.equal(model(*inputs), expected)


@pytest.mark.slow
def test_mixed_precision_training(model, inputs):
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.train()(*inputs).float().square().mean()
    loss.backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    assert gradients and all(gradient.isfinite().all() for gradient in gradients)
