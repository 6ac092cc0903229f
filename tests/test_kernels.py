"""The Triton kernels against PyTorch: on a CUDA GPU if there is one, and otherwise in Triton's interpreter."""

import copy
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from drafts import CODES, fast, plain_loop, scene, small_model, start
from scenes import seeded
from torch import nn
from torch.nn import functional as F

from nuwa_lip_diffusers import MPS2SModel
from nuwa_lip_diffusers.sampling import SamplingOptions
from nuwa_lip_diffusers.sampling.cuda import graphs

pytest.importorskip("triton", reason="Triton is for Linux")
from nuwa_lip_diffusers.sampling import kernels
from nuwa_lip_diffusers.sampling.cuda import fused

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("lean_interpreter")]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def exact_float32():
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def placed(model, inputs, dtype=torch.float32):
    moved = [part.to(DEVICE, dtype if part.is_floating_point() else None) for part in inputs]
    return model.to(DEVICE, dtype), moved


def fused_logits(model, inputs, widths, samples_each=1):
    """Teacher-forced logits (rows, N, codes), from passes of `widths` in turn."""
    draft, _ = start(model, inputs, SamplingOptions(5, 1.0, 2.0), samples_each)
    draft.tokens.copy_(inputs[0].repeat_interleave(samples_each, 0))
    slot_inputs = model(draft.cell_mask.repeat_interleave(draft.texts, 0), draft.context, stage="slot_inputs")
    cells, rows = draft.tokens[0].numel(), len(draft.tokens) * draft.texts
    logits = torch.full((rows, cells, model.config.codebook_size), torch.nan, device=DEVICE)
    cursor = 0
    while cursor < cells:
        width, *widths = *widths, widths[0]
        draft.cursor.fill_(cursor)
        first, run = min(cursor, cells - width), kernels.Span(draft.cursor, draft.texts, width, draft.context.grid_side)
        logits[:, first : first + width] = fused.decode(model, draft, slot_inputs, run).unflatten(0, (rows, width))
        cursor += width
    return logits


def plain_logits(model, inputs, samples_each=1):
    each = inputs[3].shape[1] * samples_each
    tokens, hole = (part.repeat_interleave(each, 0) for part in inputs[:2])
    return model.decode(tokens, hole, model.encode(*inputs))


@pytest.mark.parametrize(
    ("layout", "grid", "dim", "images", "texts", "samples_each", "widths"),
    [
        ("published", 24, 64, 1, 1, 1, [128, 1, 90]),  # the rings wrap, and the keys are split into parts
        ("aligned", 6, 192, 2, 2, 1, [19]),
        ("aligned", 4, 64, 1, 2, 2, [3, 9]),  # a part of the model's grid
    ],
)
def test_logits_equal_the_uncached_model(layout, grid, dim, images, texts, samples_each, widths):
    model = small_model(layout, max(grid, 6), dim)
    for name, weight in model.named_parameters():
        if "norm" in name or name.endswith("scale"):  # These start out alike, which would hide a mix-up.
            weight += torch.randn_like(weight) * 0.2
    model, inputs = placed(model, scene(1, images, texts, grid))
    expected = plain_logits(model, inputs, samples_each)
    torch.testing.assert_close(fused_logits(model, inputs, widths, samples_each), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("count", "inputs", "outputs"), [(1, 1280, 96), (70, 640, 40), (5, 48, 18)])
def test_linear_layers(count, inputs, outputs):
    torch.manual_seed(count)
    layer, hidden = nn.Linear(inputs, outputs, device=DEVICE), torch.randn(count, inputs, device=DEVICE)
    expected = layer(hidden)
    value, gate = expected.chunk(2, dim=1)
    torch.testing.assert_close(kernels.linear(hidden, layer), expected)
    torch.testing.assert_close(kernels.linear(hidden, layer, gated=True), value * F.gelu(gate))
    torch.testing.assert_close(kernels.linear_in_parts(hidden, layer).sum(0) + layer.bias, expected)


@pytest.mark.parametrize(
    ("texts", "top_k", "temperature", "leans"),
    [(1, 1, 1.0, False), (2, 3, 5.0, False), (2, CODES, 1.0, False), (1, 9, 0.0, False), (2, 3, 1.0, True)],
)
def test_the_draw_equals_the_drafts_own(texts, top_k, temperature, leans):
    model, inputs = placed(small_model("aligned", grid=4), scene(top_k, 3, texts, grid=4))
    lean = 4 * torch.randn(3, 16, CODES, generator=seeded(1)).to(DEVICE) if leans else None
    ours, _ = start(model, inputs, SamplingOptions(top_k, temperature, 3.0), lean=lean)
    theirs, generator = copy.deepcopy(ours), seeded(0)
    for _ in range(8):
        logits = torch.randn(3 * texts, 5, CODES, generator=generator).to(DEVICE)
        theirs.advance(lambda *_, logits=logits, **__: logits, 5)
        kernels.draw_and_move(logits.flatten(0, 1), ours, kernels.Span(ours.cursor, texts, 5, 4))
        assert torch.equal(ours.tokens, theirs.tokens) and torch.equal(ours.cursor, theirs.cursor) and ours.finite


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_the_draw_reports_logits_that_are_not_finite(value):
    model, inputs = placed(small_model("aligned", grid=4), scene(0, 1, 1, grid=4))
    draft, logits = start(model, inputs, SamplingOptions(3, 1.0, 1.0))[0], torch.zeros(16, CODES, device=DEVICE)
    logits[7, 5] = value
    kernels.draw_and_move(logits, draft, kernels.Span(draft.cursor, 1, 16, 4))
    assert not draft.finite


def assert_plain_tokens(layout, grid, seed, images, texts, lookaheads):
    model, inputs = placed(small_model(layout, grid), scene(seed, images, texts, grid))
    settings = SamplingOptions(20, 0.8, 3.0)
    _, noise = start(model, inputs, settings)
    expected = [plain_loop(model, *(part[item] for part in inputs), noise[item], settings) for item in range(images)]
    for lookahead in lookaheads:
        assert torch.equal(fast(model, inputs, settings, lookahead, fused=True), torch.stack(expected))
    assert graphs._graphs[model].fused


@pytest.mark.parametrize(("layout", "images", "texts"), [("published", 2, 1), ("aligned", 1, 2)])
def test_sampling_gives_the_plain_tokens(replayed_on_cpu, layout, images, texts):
    if DEVICE == "cpu":
        replayed_on_cpu(kernels=True)
    assert_plain_tokens(layout, 4, 3, images, texts, [4])


@pytest.mark.cuda
@pytest.mark.parametrize("layout", ["published", "aligned"])
@pytest.mark.parametrize(("seed", "images", "texts"), [(1, 1, 1), (2, 2, 2), (3, 3, 2)])
def test_sampling_larger_scenes_gives_the_plain_tokens(layout, seed, images, texts):
    assert_plain_tokens(layout, 16, seed, images, texts, [None, 1, 5, 128])


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_as_close_to_float32_as_pytorchs(dtype):
    torch.manual_seed(0)
    model = MPS2SModel(64, text_dim=8, patch_size=4, token_encoder_layers=1, patch_encoder_layers=1, decoder_layers=4)
    model, inputs = placed(model.eval(), scene(2, 1, 1, grid=32))
    expected = plain_logits(model, inputs)
    model, inputs = placed(model, inputs, dtype)
    ours, theirs = fused_logits(model, inputs, [128, 1]), plain_logits(model, inputs)
    assert (ours - expected).norm() <= (theirs - expected).norm()


@pytest.mark.cuda
@pytest.mark.parametrize(("images", "widths"), [(1, [1] * 3 + [128]), (1, [16, 100]), (3, [128])])
def test_every_tile_of_the_published_width(images, widths):
    torch.manual_seed(0)
    model = MPS2SModel(64, text_dim=8, patch_size=4, token_encoder_layers=0, patch_encoder_layers=0, decoder_layers=2)
    model, inputs = placed(model.eval(), scene(3, images, 1, grid=32))
    torch.testing.assert_close(fused_logits(model, inputs, widths), plain_logits(model, inputs), atol=2e-4, rtol=0)


def compiled_for(capability, shared_memory, dtype, cache):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(cache)}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), capability, str(shared_memory), dtype]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def test_kernels_fit_the_smallest_shared_memory(tmp_path):
    limit = 99 * 1024  # compute capabilities 8.6, 8.9 and 12.0
    compiled = compiled_for("86", limit, "float32", tmp_path)
    assert max(kernel["shared"] for kernel in compiled) <= limit
    assert not any("griddepcontrol" in kernel["ptx"] for kernel in compiled)


def test_kernels_that_start_early_write_nothing_before_their_turn(tmp_path):
    compiled = compiled_for("90", 227 * 1024, "float16", tmp_path)
    assert len({kernel["name"] for kernel in compiled}) == 8
    for kernel in compiled:
        before, after = kernel["ptx"].split("griddepcontrol.wait")
        assert not re.search(r"st\.global|cp\.async", before), kernel["name"]
        assert re.search(r"ld\.global|cp\.async", after), kernel["name"]
