"""Precision, offloading and compilation."""

import os

import pytest
import torch
from accelerate import cpu_offload
from accelerate.hooks import ModelHook, add_hook_to_module
from diffusers.hooks import apply_group_offloading
from scenes import Case, mask, photo, seeded, tokens_of

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.pipeline.loading import best_dtype, load_pipeline
from nuwa_lip_diffusers.sampling.cuda import graphs

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
OPTIONS = {"guidance_scale": 3, "lookahead": 64}


@pytest.fixture
def pipeline(tiny_folder):
    return NuwaLipInpaintPipeline.from_pretrained(tiny_folder)


def offload(pipeline, mode, device, folder):
    if mode == "model" or (mode, device) == ("sequential", "cuda"):
        getattr(pipeline, f"enable_{mode}_cpu_offload")(device=device)
        return
    for name, model in pipeline.components.items():
        if isinstance(model, torch.nn.Module) and mode == "sequential":
            cpu_offload(model, torch.device("cpu"))  # what the pipeline's method does, which wants an accelerator
        elif isinstance(model, torch.nn.Module):
            # On the CPU, only weights that leave for the disk show a read at the wrong time.
            disk = str(folder / name) if device == "cpu" else None
            apply_group_offloading(model, device, offload_type=mode, num_blocks_per_group=1, offload_to_disk_path=disk)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["model", "sequential", "block_level", "leaf_level"])
def test_offloading_changes_nothing(pipeline, tmp_path, replayed_on_cpu, mode, device):
    def results():
        picture = pipeline(photo(), mask(), "a cat", generator=seeded(0), output_type="pt", **OPTIONS).images
        return tokens_of(pipeline, strength=0.7, **OPTIONS), picture

    if device == "cpu":
        replayed_on_cpu()
    pipeline.to(device)
    expected = results()
    assert pipeline.transformer in graphs._graphs
    offload(pipeline.to("cpu"), mode, device, tmp_path)
    for _ in range(2):
        torch.testing.assert_close(results(), expected, atol=1.5 / 255, rtol=0)
    assert pipeline.transformer not in graphs._graphs  # a replay would skip the hooks


def test_every_use_of_a_model_passes_its_hook(pipeline):
    class Guard(ModelHook):
        """Keeps the weights useless outside `forward`, as offloading does."""

        def init_hook(self, module):
            self.weights = {name: weight.data for name, weight in module.named_parameters()}
            self.post_forward(module, None)
            return module

        def pre_forward(self, module, *args, **kwargs):
            for name, weight in module.named_parameters():
                weight.data = self.weights[name]
            return args, kwargs

        def post_forward(self, module, output):
            for weight in module.parameters():
                weight.data = torch.full_like(weight, torch.nan)
            return output

    expected = tokens_of(pipeline, strength=0.7, **OPTIONS)
    for name in pipeline.model_cpu_offload_seq.split("->"):
        add_hook_to_module(getattr(pipeline, name), Guard())
    assert torch.equal(tokens_of(pipeline, strength=0.7, **OPTIONS), expected)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "agreement"), [(torch.float16, 0.98), (torch.bfloat16, 0.9)])
@torch.no_grad()
def test_half_precision(starter, device, dtype, agreement):
    case, half = Case("starter"), NuwaLipInpaintPipeline.from_pretrained(STARTER, dtype=dtype).to(device)
    inputs = case["greedy_tokens"], starter.vqvae.encode(case.blanked, case.mask, known_only=True).cell_mask
    expected = starter.transformer(*inputs, case.blanked, starter.encode_prompt("a cat"))
    logits = half.transformer(
        *(part.to(device) for part in inputs), case.blanked.to(device, dtype), half.encode_prompt("a cat")
    )
    assert logits.dtype == torch.float32
    assert (logits.argmax(-1).cpu() == expected.argmax(-1)).float().mean() >= agreement


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_whole_call_in_half_precision(tiny, pipeline, device, dtype):
    call = {"image": photo(), "mask_image": mask(), "prompt": "a", "top_k": 1, "paste_back": False, "output_type": "pt"}
    difference = pipeline.to(device, dtype)(**call).images.cpu() - tiny(**call).images
    assert difference.abs().median() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_models_are_used_and_give_the_same_tokens(pipeline, device):
    expected, graphs_seen = tokens_of(pipeline.to(device), **OPTIONS), []

    def backend(graph, example_inputs):
        graphs_seen.append(graph)
        return graph

    torch.compiler.reset()
    for name in ("vqvae", "transformer"):
        setattr(pipeline, name, torch.compile(getattr(pipeline, name), backend=backend, fullgraph=True))
    assert torch.equal(tokens_of(pipeline, **OPTIONS), expected)
    assert 4 <= len(graphs_seen) <= 7  # two stages each, and the decoder pass again with sizes that vary


def test_the_commands_name_a_device_that_does_not_exist():
    with pytest.raises(ValueError, match="device abacus"):
        load_pipeline(device="abacus")


def test_the_commands_load_in_the_precision_that_is_named(tiny_folder):
    assert load_pipeline(tiny_folder, "cpu").dtype == torch.float32
    assert load_pipeline(tiny_folder, "cpu", "bfloat16").dtype == torch.bfloat16
    with pytest.raises(ValueError, match="'half a float'"):
        load_pipeline(tiny_folder, "cpu", "half a float")


@pytest.mark.parametrize(
    ("device", "capability", "hip", "expected"),
    [
        pytest.param("cuda", (9, 0), None, torch.float16, id="H100"),
        pytest.param("cuda", (7, 5), None, torch.float32, id="GTX 1660"),
        pytest.param("cuda", (6, 1), None, torch.float32, id="GTX 1080"),
        pytest.param("cuda", (10, 1), "6.4", torch.float32, id="RX 5700"),
        pytest.param("mps", None, None, torch.float32, id="Apple"),
    ],
)
def test_float16_is_the_default_only_where_it_is_sound(monkeypatch, device, capability, hip, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.version, "hip", hip)
    assert best_dtype(torch.device(device)) == expected


def test_loading_asks_the_hub_for_no_kernels(monkeypatch, tiny_folder):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    pipeline = NuwaLipInpaintPipeline.from_pretrained(tiny_folder)
    assert not pipeline.text_encoder.use_kernels and not pipeline.clip.use_kernels
    assert "USE_HUB_KERNELS" not in os.environ
