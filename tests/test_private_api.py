"""Each private part of another library that we lean on. When an upgrade moves one, its test here fails first."""

import inspect
import zipfile

import diffusers
import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module
from diffusers.hooks import apply_group_offloading
from scenes import tokens_of
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn import functional as F

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.data import streams
from nuwa_lip_diffusers.models import internals, linear, lpips
from nuwa_lip_diffusers.training import batched, sharding

needs_onednn = pytest.mark.skipif(not linear._HAS_BOTH_LIBRARIES, reason="only x86 builds use oneDNN")


@needs_onednn
def test_torch_ops_mkldnn_linear_pointwise_and_reorder_linear_weight():
    hidden, weight, bias = torch.randn(2, 3, 8), torch.randn(5, 8), torch.randn(5)
    torch.testing.assert_close(linear._onednn_linear(hidden, weight, bias), F.linear(hidden, weight, bias))
    torch.testing.assert_close(linear._onednn_product(weight, bias)(hidden), F.linear(hidden, weight, bias))


@needs_onednn
def test_torch_ops_quantized_linear_dynamic_fp16_rounds_nothing_but_the_weights():
    hidden, weight, bias = torch.randn(2, 3, 8), torch.randn(5, 8).half().float(), torch.randn(5)
    torch.testing.assert_close(linear._fbgemm_product(weight, bias)(hidden), F.linear(hidden, weight, bias))


@pytest.mark.slow
@needs_onednn
@pytest.mark.parametrize("kept", [(), ("_linear_pointwise",), ("_reorder_linear_weight",)])
def test_sampling_survives_without_those_operators(tiny, monkeypatch, kept):
    expected = tokens_of(tiny)
    monkeypatch.setattr(linear, "_packs", {})
    monkeypatch.setattr(torch.ops, "quantized", object())
    monkeypatch.setattr(torch.ops, "mkldnn", type("Rest", (), {name: getattr(torch.ops.mkldnn, name) for name in kept}))
    assert torch.equal(tokens_of(tiny), expected)


@pytest.mark.parametrize(
    "hook",
    [
        pytest.param(lambda layer: add_hook_to_module(layer, ModelHook()), id="_hf_hook"),
        pytest.param(
            lambda layer: diffusers.hooks.HookRegistry.check_if_exists_or_initialize(layer), id="_diffusers_hook"
        ),
        pytest.param(lambda layer: layer.register_forward_hook(print), id="_forward_hooks"),
        pytest.param(lambda layer: layer.register_forward_pre_hook(print), id="_forward_pre_hooks"),
    ],
)
def test_hook_attributes(hook):
    layer = nn.Linear(1, 1)
    assert not internals.is_hooked(layer)
    hook(layer)
    assert internals.is_hooked(layer)


@pytest.mark.parametrize("to_disk", [False, True])
def test_diffusers_group_offloading_hook(tmp_path, to_disk):
    model, disk = nn.Sequential(nn.Linear(1, 1)), str(tmp_path) if to_disk else None
    apply_group_offloading(model, "cpu", offload_type="leaf_level", offload_to_disk_path=disk)
    assert internals.is_offloaded_to_disk(model[0]) == to_disk


def test_torch_compiled_call_impl_and_orig_mod():
    layer = nn.Linear(1, 1)
    assert internals.uncompiled(torch.compile(layer, backend="eager")) is internals.uncompiled(layer) is layer
    assert not internals.is_compiled_in_place(layer)
    layer.compile(backend="eager")
    assert internals.is_compiled_in_place(layer)


def test_torch_parameters_and_modules_attributes():
    model = nn.MultiheadAttention(4, 1)
    assert {*internals.own_weights(model)} - {None} == {*model.parameters(recurse=False)}
    assert internals.own_layers(model) == dict(model.named_children())


def test_torch_foreach_operations():
    ones, threes = [torch.ones(2)], [torch.full((2,), 3.0)]
    assert batched.lerp_all(ones, threes, 0.25)[0].tolist() == [1.5, 1.5]
    batched.lerp_all_(ones, threes, 0.5)
    batched.scale_and_add_all_(ones, 5, threes, -1)
    assert ones[0].tolist() == [7, 7]


def test_torch_checkpoint_wrapped_module_prefix():
    model = nn.Sequential(checkpoint_wrapper(nn.Linear(1, 1)))
    assert [sharding.unwrapped_name(name) for name, _ in model.named_parameters()] == ["0.weight", "0.bias"]


def test_diffusers_gradient_checkpointing_func(tiny):
    model, layer, calls = type(tiny.vqvae).from_config(tiny.vqvae.config), nn.Identity(), []
    model.enable_gradient_checkpointing(lambda *inputs: calls.append(inputs))
    model._run_layer(layer, 7)
    assert calls == [(layer, 7)]


def test_diffusers_pipeline_argument_of_load_lora_adapter(tiny_folder):
    pipeline = NuwaLipInpaintPipeline.from_pretrained(tiny_folder)
    seen = []
    pipeline.transformer._optionally_disable_offloading = lambda given: seen.append(given) or (False, False, False)
    layer = pipeline.transformer.text_projection
    sizes = {"A": (2, layer.in_features), "B": (layer.out_features, 2)}
    pipeline.load_lora_weights({f"text_projection.lora_{part}.weight": torch.ones(sizes[part]) for part in sizes})
    assert seen == [pipeline]


def test_diffusers_loadable_classes_and_auto_inpaint_pipelines_mapping():
    from diffusers.pipelines.auto_pipeline import AUTO_INPAINT_PIPELINES_MAPPING
    from diffusers.pipelines.pipeline_loading_utils import LOADABLE_CLASSES

    assert LOADABLE_CLASSES["nuwa_lip_diffusers"] == {"ModelMixin": ["save_pretrained", "from_pretrained"]}
    assert NuwaLipInpaintPipeline in AUTO_INPAINT_PIPELINES_MAPPING.values()
    assert "pretrained_model_name_or_path" in inspect.signature(diffusers.DiffusionPipeline.from_pretrained).parameters


def test_datasets_xopen(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.png", b"content")
    assert streams._read_location(f"zip://a.png::{tmp_path / 'photos.zip'}") == b"content"
    assert streams._read_location(str(tmp_path / "missing.png")) == b""


def test_torchmetrics_lpips_calibration_file():
    assert [head.shape for head in lpips._read_heads().values()] == [
        (width, 1, 1) for width in (64, 128, 256, 512, 512)
    ]
