"""Whole calls on replayed graphs: real ones on a CUDA GPU, and their bookkeeping on the CPU."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from peft import LoraConfig
from scenes import mask, photo, seeded, tokens_of

from nuwa_lip_diffusers import STARTER, MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.sampling.cuda import graphs
from nuwa_lip_diffusers.sampling.cuda.replay_check import ReplayCheck

OPTIONS = {"guidance_scale": 3, "num_candidates": 1}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def replayed(request, tiny_folder, replayed_on_cpu):
    """A function that switches graphs on and gives a pipeline, so that a test can compute without them first."""

    def load():
        if request.param == "cpu":
            replayed_on_cpu()
        return NuwaLipInpaintPipeline.from_pretrained(tiny_folder).to(request.param)

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield load


def picture(pipeline, seed, **options):
    call = {"generator": seeded(seed), "output_type": "pt", **OPTIONS, **options}
    return pipeline(photo(seed), mask(seed), "a cat" * seed, **call).images.cpu()


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=1.5 / 255, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_candidates": 2, "num_images_per_prompt": 2}])
def test_replayed_encoders_follow_each_new_input(tiny, replayed, options):
    expected = [picture(tiny, seed, **options) for seed in range(3)]
    pipeline = replayed()
    assert_same([picture(pipeline, seed, **options) for seed in range(3)], expected)
    assert sum(stage.replay is not None for stage in graphs._graphs[pipeline.transformer].stages.values()) == 3


@pytest.mark.slow
def test_a_callback_may_call_the_pipeline_again(tiny, replayed):
    expected, inner = [picture(tiny, seed) for seed in (1, 2)], []
    pipeline = replayed()
    picture(pipeline, 0)

    def callback(*_):
        inner.append(inner[0] if inner else picture(pipeline, 2))

    assert_same([picture(pipeline, 1, callback_on_step_end=callback, lookahead=2), inner[0]], expected)


@pytest.mark.slow
def test_adapters_and_changed_weights_count_in_the_next_call(tiny_folder, replayed):
    def steps(pipeline):
        model, results = pipeline.transformer, [tokens_of(pipeline, **OPTIONS) for _ in range(2)]
        model.add_adapter(LoraConfig(r=2, target_modules=["to_q", "to_inner", "to_qkv"]))
        for index, weight in enumerate(weight for name, weight in model.named_parameters() if "lora" in name):
            weight.data.copy_(torch.randn(weight.shape, generator=seeded(index)))
        changes = (
            lambda: None,
            model.disable_adapters,
            model.enable_adapters,
            model.fuse_lora,
            lambda: model.token_embedding.weight.data.neg_(),
        )
        for change in changes:
            change()
            results += [tokens_of(pipeline, **OPTIONS) for _ in range(2)]
        return torch.stack(results)

    expected = steps(NuwaLipInpaintPipeline.from_pretrained(tiny_folder))
    assert len(expected.unique(dim=0)) >= 3
    assert torch.equal(steps(replayed()), expected)


def test_a_hook_on_the_vqvae_runs_in_every_call_and_leaves_the_transformers_graphs(replayed):
    pipeline, calls = replayed(), []
    pipeline.vqvae.decoder_out.register_forward_hook(lambda *_: calls.append(1))
    for seed in range(1, 5):
        picture(pipeline, seed)
    recorded = graphs._graphs[pipeline.transformer]
    assert len(calls) == 4 and len(recorded.stages) == 1 and recorded.replayers


@pytest.mark.parametrize(
    ("inner", "dtype", "suits"), [(48, torch.float32, True), (40, torch.float32, False), (48, torch.float64, False)]
)
def test_the_kernels_leave_odd_models_to_pytorch(replayed_on_cpu, inner, dtype, suits):
    replayed_on_cpu(kernels=True)
    model = MPS2SModel(8, 4, 4, 16, 8, 8, 64, inner, 1, 1, 1).eval().to(dtype)
    assert graphs.graphs_for(model, model, True).fused == suits


@pytest.mark.slow
def test_only_stock_models_count_as_stock(tiny_folder):
    def is_stock(change):
        model = NuwaLipInpaintPipeline.from_pretrained(tiny_folder).transformer
        change(model)
        return ReplayCheck.of(model).unmodified

    def transpose_storage(model):
        model.to_logits.weight.data = model.to_logits.weight.data.T.contiguous().T

    assert is_stock(lambda model: None)
    assert not is_stock(lambda model: model.train())
    assert not is_stock(lambda model: model.compile_repeated_blocks())
    assert not is_stock(lambda model: setattr(model.decoder[0], "forward", print))
    assert not is_stock(lambda model: torch.nn.utils.parametrizations.weight_norm(model.to_logits))
    assert not is_stock(transpose_storage)


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"device_map": "cuda"}])
def test_the_starter_in_half_precision_repeats_itself(options):
    pipeline = NuwaLipInpaintPipeline.from_pretrained(STARTER, dtype=torch.float16, **options)
    pipeline = pipeline if options else pipeline.to("cuda")
    call = photo(0, 256), mask(0, 256), "a cat"
    first, *later = (pipeline(*call, generator=seeded(0), output_type="pt").images for _ in range(4))
    assert all(torch.equal(first, result) for result in later) and graphs._graphs[pipeline.transformer].fused


@pytest.mark.cuda
def test_the_starter_gives_the_cpus_tokens_with_and_without_the_kernels(starter):
    call = photo(0, 256), mask(1, 256), "a ginger cat"
    expected = starter(*call, generator=seeded(0), output_type="latent").images
    pipeline = NuwaLipInpaintPipeline.from_pretrained(STARTER).to("cuda")
    for switch, fused in ((pipeline.disable_fused_kernels, False), (pipeline.enable_fused_kernels, True)):
        switch()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert torch.equal(pipeline(*call, generator=seeded(0), output_type="latent").images.cpu(), expected)
        assert graphs._graphs[pipeline.transformer].fused == fused


@pytest.mark.cuda
def test_threads_with_a_pipeline_each(tiny_folder):
    pipelines = [NuwaLipInpaintPipeline.from_pretrained(tiny_folder).to("cuda") for _ in range(3)]

    def pictures(pipeline):
        return [picture(pipeline, seed, generator=torch.Generator("cuda").manual_seed(seed)) for seed in range(3)]

    with ThreadPoolExecutor(2) as pool:
        assert_same(list(pool.map(pictures, pipelines[:2])), [pictures(pipelines[2])] * 2)


@pytest.mark.cuda
def test_each_call_in_a_new_thread(tiny_folder):
    pipeline, results = NuwaLipInpaintPipeline.from_pretrained(tiny_folder).to("cuda"), []
    with ExitStack() as alive:  # a thread that has ended would hand its cuBLAS handle on
        for _ in range(3):
            results.append(alive.enter_context(ThreadPoolExecutor(1)).submit(picture, pipeline, 0).result())
    assert_same(results, [picture(pipeline, 0)] * 3)


@pytest.mark.cuda
def test_graphs_go_with_their_pipeline(tiny_folder):
    pipeline = NuwaLipInpaintPipeline.from_pretrained(tiny_folder).to("cuda")
    for seed in range(2):
        picture(pipeline, seed)
    held = weakref.ref(graphs._graphs[pipeline.transformer])
    del pipeline
    gc.collect()
    assert held() is None
