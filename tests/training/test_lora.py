import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from training.small_runs import run

from nuwa_lip_diffusers import NuwaLipInpaintPipeline

load = NuwaLipInpaintPipeline.from_pretrained


@torch.no_grad()
def logits(pipeline):
    tokens = torch.arange(64).view(1, 8, 8) % 32
    return pipeline.transformer(tokens, tokens > 9, torch.zeros(1, 3, 32, 32), pipeline.encode_prompt("photo"))


def test_a_trained_adapter_gives_the_merged_model(small_model, small_photos, tmp_path):
    losses = run("transformer", small_model, small_photos, tmp_path / "out", lora_rank=2, learning_rate=0.02)
    assert losses[-1][1] < losses[0][1]
    pipeline, merged = load(small_model), logits(load(tmp_path / "out"))
    base = logits(pipeline)
    assert (merged - base).abs().max() > 0.01

    pipeline.load_lora_weights(tmp_path / "out", adapter_name="mine")
    assert pipeline.get_active_adapters() == ["mine"]
    torch.testing.assert_close(logits(pipeline), merged)
    pipeline.set_adapters("mine", 0.0)
    torch.testing.assert_close(logits(pipeline), base)
    pipeline.set_adapters("mine", 1.0)
    pipeline.fuse_lora()
    torch.testing.assert_close(logits(pipeline), merged)
    pipeline.unfuse_lora()
    pipeline.unload_lora_weights()
    torch.testing.assert_close(logits(pipeline), base)


@pytest.fixture
def adapted(small_model):
    pipeline = load(small_model)
    pipeline.transformer.add_adapter(LoraConfig(r=2, lora_alpha=8, target_modules=["to_q"], init_lora_weights=False))
    return pipeline


def test_saving_keeps_the_adapters_scale(adapted, small_model, tmp_path):
    config = adapted.transformer.peft_config["default"].to_dict()
    layers = get_peft_model_state_dict(adapted.transformer)
    adapted.save_lora_weights(tmp_path, layers, weight_name="a.safetensors", transformer_lora_adapter_metadata=config)
    for source in tmp_path, tmp_path / "a.safetensors":
        pipeline = load(small_model)
        pipeline.load_lora_weights(source)
        torch.testing.assert_close(logits(pipeline), logits(adapted))


@pytest.mark.parametrize(("layer", "width"), [("unet.mid_block.to_q", 64), ("transformer.text_projection", 17)])
def test_another_models_adapter_is_refused(small_model, layer, width):
    pipeline = load(small_model)
    weights = {f"{layer}.lora_A.weight": torch.ones(2, width), f"{layer}.lora_B.weight": torch.ones(64, 2)}
    with pytest.raises(ValueError, match="not made for this transformer"):
        pipeline.load_lora_weights(weights)
    assert pipeline.get_list_adapters() == {}
