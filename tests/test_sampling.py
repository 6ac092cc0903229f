"""Every fast path gives the tokens of the plain loop: a full uncached pass for each hole cell."""

import copy

import numpy as np
import pytest
import torch
from drafts import CODES, GRID, fast, plain_loop, scene, small_model, start
from scenes import photo, seeded, tokens_of
from scipy.stats import chisquare

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.models.linear import packed_weights
from nuwa_lip_diffusers.sampling import Draft, SamplingOptions, graphs_for, sample_tokens
from nuwa_lip_diffusers.sampling.cuda import graphs


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=["published", "aligned"])
def model(request):
    return small_model(request.param)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "images", "texts", "samples_each"), [(1, 1, 1, 1), (2, 2, 2, 1), (3, 2, 2, 2)])
def test_fast_paths_give_the_plain_tokens(model, replayed_on_cpu, seed, images, texts, samples_each):
    inputs, settings = scene(seed, images, texts), SamplingOptions(20, 0.8, 3.0)
    _, noise = start(model, inputs, settings, samples_each)
    expected = torch.stack(
        [
            plain_loop(model, *(part[sample // samples_each] for part in inputs), noise[sample], settings)
            for sample in range(len(noise))
        ]
    )
    for switch_path in (lambda: None, replayed_on_cpu):
        switch_path()
        for lookahead in (None, 1, 5, 128):
            assert torch.equal(fast(model, inputs, settings, lookahead, samples_each=samples_each), expected)


@pytest.mark.slow
def test_a_lean_counts_before_top_k_on_every_path(model, replayed_on_cpu):
    inputs, settings = scene(1, 1, 2), SamplingOptions(5, 1.0, 3.0)
    leans = 8 * torch.randn(2, 1, GRID**2, CODES, generator=seeded(0))
    _, [noise] = start(model, inputs, settings)
    expected = [plain_loop(model, *(part[0] for part in inputs), noise, settings, lean[0]) for lean in leans]
    assert not torch.equal(*expected)
    for switch_path in (lambda: None, replayed_on_cpu):
        switch_path()
        for lean, tokens in zip(leans, expected, strict=True):
            assert torch.equal(fast(model, inputs, settings, lean=lean.clone())[0], tokens)


@pytest.mark.slow
def test_full_frame_beside_an_empty_mask_and_a_last_cell(model):
    inputs, settings = scene(4, 3, 1), SamplingOptions(CODES, 1.0, 1.0)
    inputs[1][0], inputs[1][1:], inputs[1][2, -1, -1] = True, False, True
    _, noise = start(model, inputs, settings)
    expected = [plain_loop(model, *(part[item] for part in inputs), noise[item], settings) for item in range(3)]
    assert torch.equal(fast(model, inputs, settings, 7), torch.stack(expected))


@pytest.mark.slow
@pytest.mark.parametrize("widths", [[1], [3, 1, 9], [16]])
def test_cached_logits_equal_uncached_ones(model, widths):
    tokens, hole, pixels, texts = scene(5, 2, 1)
    context = model.encode(tokens, hole, pixels, texts)
    cache = model.new_cache(context, 2, max(widths))
    assert cache.layers[1].shape[2] < GRID**2 / 2  # the ring wraps
    chunks, first = [], 0
    while first < GRID**2:
        slots = torch.arange(first, min(first + widths[len(chunks) % len(widths)], GRID**2)).expand(2, -1)
        chunks.append(model.decode(tokens, hole, context, slots, cache))
        first += slots.shape[1]
    torch.testing.assert_close(torch.cat(chunks, 1), model(tokens, hole, pixels, texts), atol=2e-4, rtol=0)


def test_draws_follow_the_top_k_softmax():
    model, draws = small_model("aligned", grid=2), 2000
    inputs = scene(6, 1, 1, grid=2)
    inputs[1][:], inputs[1][0, 0, 0] = False, True
    best = model(*inputs)[0, 0].topk(6)
    drawn = fast(model, inputs, SamplingOptions(6, 2.0, 1.0), samples_each=draws)[:, 0, 0]
    counts = drawn.bincount(minlength=CODES)[best.indices]
    assert counts.sum() == draws
    assert chisquare(counts.numpy(), (best.values.double() / 2).softmax(0).numpy() * draws).pvalue > 0.01


def test_temperature_zero_is_greedy(model):
    inputs = scene(7, 1, 1)
    assert torch.equal(
        fast(model, inputs, SamplingOptions(20, 0.0, 1.0)), fast(model, inputs, SamplingOptions(1, 1.0, 1.0), seed=1)
    )


@pytest.mark.slow
def test_guessing_saves_passes_and_nothing_runs_after_the_hole(starter):
    hole = np.zeros((256, 256), bool)
    hole[64:128, 64:160] = True
    passes = []
    hook = starter.transformer.register_forward_pre_hook(lambda _, inputs: passes.extend(inputs[3:4]))
    starter(photo(0, 256) // 8, hole, "", generator=seeded(0), output_type="latent")
    hook.remove()
    slots = passes[1:]  # the first call is the encoders'
    assert len(slots) < 96 / 2
    assert max(int(run.max()) for run in slots) == 15 * 32 + 19


def test_a_pass_never_reads_from_the_device(model):
    """Meta tensors have no values, so any read raises, as it would inside a CUDA graph."""
    model = copy.deepcopy(model).to("meta")
    tokens, hole, pixels, texts = (part.to("meta") for part in scene(8, 2, 2))
    noise = torch.empty(2, GRID**2, CODES, device="meta")
    draft = Draft.start(
        model, model.encode(tokens, hole, pixels, texts), tokens, hole, noise, SamplingOptions(5, 1.0, 2.0)
    )
    draft.advance(model, 8)
    assert draft.cursor.is_meta


@pytest.mark.slow
def test_new_masks_and_settings_reuse_graphs_but_moved_weights_do_not(model, replayed_on_cpu):
    runs = [(scene(seed, 1, 2), SamplingOptions(20, 0.5 + seed / 10, 1.0 + seed)) for seed in range(1, 5)]
    expected = [fast(model, *run) for run in runs]
    captures = replayed_on_cpu()
    for run, tokens in zip(runs, expected, strict=True):
        assert torch.equal(fast(model, *run), tokens)
    assert len(captures) == 3  # the lookahead, and short and long runs of known cells
    model.start_embedding.data = model.start_embedding.data.clone()
    fast(model, *runs[0])
    assert len(captures) > 3


def test_weights_changed_in_place_count_in_the_next_call():
    model, inputs, settings = small_model("aligned"), scene(1, 1, 1), SamplingOptions(20, 1.0, 1.0)
    before = fast(model, inputs, settings)
    model.decoder[0].feed_forward.to_out.weight.data *= -3
    after = fast(model, inputs, settings)
    assert torch.equal(after, fast(copy.deepcopy(model), inputs, settings)) and not torch.equal(after, before)


def test_replays_do_not_wait_for_each_token(model, replayed_on_cpu):
    inputs = scene(9, 1, 1)
    inputs[1][:], inputs[1][0, 4:8, 2:14] = False, True
    replayed_on_cpu()
    looks = []
    sample_tokens(
        model, start(model, inputs, SamplingOptions(20, 1.0, 1.0))[0], 1, looks.append, graphs_for(model, model, False)
    )
    assert len(looks) <= 2 * 4  # twice for each row of the hole


@pytest.mark.cuda
@pytest.mark.parametrize("lookahead", [None, 1])
def test_cuda_graphs_give_the_cpu_tokens(tiny, tiny_folder, lookahead):
    pipeline = NuwaLipInpaintPipeline.from_pretrained(tiny_folder).to("cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for seed in range(4):
            options = {"guidance_scale": 3.0, "lookahead": lookahead}
            assert torch.equal(tokens_of(pipeline, seed, **options), tokens_of(tiny, seed, **options))
    assert pipeline.transformer in graphs._graphs


@pytest.mark.parametrize("corner", [(0, 0), (1, 4), None])
def test_a_part_of_the_grid_equals_a_model_that_has_only_those_positions(model, corner):
    inputs, weights = scene(6, 1, 2, grid=8), model.state_dict()
    for axis, first in zip(("rows", "columns"), corner or (2, 2), strict=True):
        weights[f"cell_positions.{axis}"] = weights[f"cell_positions.{axis}"][2 * first :][:8]
        weights[f"patch_positions.{axis}"] = weights[f"patch_positions.{axis}"][first:][:4]
    part = small_model(model.config.slot_layout, grid=8)
    part.load_state_dict(weights)
    rows = [cells.repeat(2, 1, 1) for cells in inputs[:2]]
    context = model.encode(*inputs, corner and torch.tensor([corner]))
    torch.testing.assert_close(model.decode(*rows, context), part.decode(*rows, part.encode(*inputs)))


def test_fast_paths_give_the_plain_tokens_on_a_part_of_the_grid(model, replayed_on_cpu):
    inputs, settings = scene(7, 1, 2, grid=8), SamplingOptions(20, 0.8, 3.0)
    _, [noise] = start(model, inputs, settings)
    expected = plain_loop(model, *(part[0] for part in inputs), noise, settings)
    for switch_path in (lambda: None, replayed_on_cpu):
        switch_path()
        fast(model, scene(7, 1, 2), settings, 128)  # whose graphs must not serve the part
        assert torch.equal(fast(model, inputs, settings)[0], expected)


@pytest.mark.parametrize("stored_as", [torch.float16, torch.float32])
def test_packed_weights_follow_every_change_between_calls(stored_as):
    model, hidden = small_model("aligned").to(stored_as).float(), torch.randn(3, 64, generator=seeded(0))
    layer = model.decoder[1].feed_forward.to_inner
    for change in (
        lambda: None,
        lambda: layer.weight.data[5, 7].add_(1e-3),  # which float16 cannot hold
        lambda: layer.weight.data.copy_(layer.weight.flip(0)),
        lambda: layer.bias.data.neg_(),
        lambda: setattr(layer, "weight", torch.nn.Parameter(layer.weight.half().float() * 2)),
    ):
        change()
        with packed_weights(model):
            torch.testing.assert_close(layer(hidden), hidden @ layer.weight.T + layer.bias)
