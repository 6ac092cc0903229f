import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from stand_in_hub import TOKEN, Repo
from training.small_runs import run

from nuwa_lip_diffusers import STARTER, MPS2SModel, NuwaLipInpaintPipeline

load = NuwaLipInpaintPipeline.from_pretrained


@torch.no_grad()
def logits(pipeline):
    tokens = torch.arange(64).view(1, 8, 8) % 32
    return pipeline.transformer(tokens, tokens > 9, torch.zeros(1, 3, 32, 32), pipeline.encode_prompt("photo"))


@pytest.mark.slow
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
    type(adapted).save_lora_weights(
        tmp_path, layers, weight_name="a.safetensors", transformer_lora_adapter_metadata=config
    )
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


def test_an_adapter_keeps_its_scale_without_being_told(adapted, small_model, tmp_path):
    adapted.save_lora_weights(tmp_path / "ours", get_peft_model_state_dict(adapted.transformer))
    adapted.transformer.save_lora_adapter(tmp_path / "diffusers")
    for source in tmp_path / "ours", adapted.lora_state_dict(tmp_path / "ours"), tmp_path / "diffusers":
        pipeline = load(small_model)
        pipeline.load_lora_weights(source)
        torch.testing.assert_close(logits(pipeline), logits(adapted))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda pipeline: pipeline.fuse_lora(), id="fused"),
        pytest.param(lambda pipeline: pipeline.fuse_lora(lora_scale=0.3), id="fused weakly"),
        pytest.param(lambda pipeline: pipeline.set_adapters("default", 0.5), id="active"),
        pytest.param(lambda pipeline: pipeline.disable_lora(), id="disabled"),
        pytest.param(lambda pipeline: pipeline.delete_adapters("default"), id="deleted"),
    ],
)
def test_a_pipeline_with_an_adapter_is_saved_as_it_runs(adapted, tmp_path, change):
    change(adapted)
    expected, adapters = logits(adapted), adapted.get_list_adapters()
    adapted.save_pretrained(tmp_path)
    torch.testing.assert_close(logits(load(tmp_path)), expected)
    assert torch.equal(logits(adapted), expected) and adapted.get_list_adapters() == adapters


@pytest.mark.parametrize("name", ["pytorch_lora_weights.safetensors", "mine.safetensors"])
@pytest.mark.parametrize("subfolder", [None, "v2"])
def test_a_private_adapter_on_the_hub(adapted, small_model, tmp_path, hub, name, subfolder):
    adapted.save_lora_weights(tmp_path, get_peft_model_state_dict(adapted.transformer), weight_name=name)
    repo = hub.repos["someone/lora"] = Repo(private=True)
    repo.commit(
        {"a/model.safetensors": b"", f"{subfolder}/{name}" if subfolder else name: (tmp_path / name).read_bytes()}
    )
    revision = repo.head
    repo.commit({"later.safetensors": b"", "v2/later.safetensors": b""})
    pipeline = load(small_model)
    pipeline.load_lora_weights("someone/lora", token=TOKEN, revision=revision, subfolder=subfolder)
    torch.testing.assert_close(logits(pipeline), logits(adapted))


def test_among_several_adapters_none_is_guessed(adapted, tmp_path):
    for name in "ab":
        layers = get_peft_model_state_dict(adapted.transformer)
        adapted.save_lora_weights(tmp_path, layers, weight_name=f"{name}.safetensors")
    with pytest.raises(ValueError, match="choose one with weight_name"):
        adapted.load_lora_weights(tmp_path)


@pytest.mark.slow
def test_an_adapter_knows_its_base(adapted, small_model, small_photos, tmp_path, hub):
    load(small_model).push_to_hub("someone/base", token=TOKEN)
    run("transformer", "someone/base", small_photos, tmp_path / "lora", lora_rank=2, max_steps=1)
    run("transformer", small_model, small_photos, tmp_path / "tuned", max_steps=1)
    for relative in load(small_model, dtype=torch.bfloat16), load(tmp_path / "tuned"):
        relative.load_lora_weights(tmp_path / "lora", adapter_name="mine")
        assert relative.get_active_adapters() == ["mine"]

    torch.manual_seed(1)
    stranger = load(small_model, transformer=MPS2SModel.from_config(adapted.transformer.config))
    with pytest.raises(ValueError, match=r"unrelated weights.*someone/base"):
        stranger.load_lora_weights(tmp_path / "lora")
    adapted.transformer.register_to_config(codebook_id="retrained")
    with pytest.raises(ValueError, match="another DF-VQGAN"):
        adapted.load_lora_weights(tmp_path / "lora")


@pytest.mark.parametrize(("layer", "inputs"), [("feed_forward.to_out", 512), ("self_attention.to_out", 256)])
def test_an_adapter_for_the_first_starter_is_told_where_to_go(tmp_path, layer, inputs):
    name = f"decoder.0.{layer}"
    weights = {f"{name}.lora_A.weight": torch.ones(2, inputs), f"{name}.lora_B.weight": torch.ones(256, 2)}
    save_file({f"transformer.{key}": value for key, value in weights.items()}, tmp_path / "old", {"format": "pt"})
    pipeline = load(STARTER)
    with pytest.raises(ValueError, match=r"starter of release 0\.2\.0.*git worktree add"):
        pipeline.load_lora_weights(tmp_path / "old")
    if inputs == 256:
        NuwaLipInpaintPipeline.save_lora_weights(tmp_path, weights)
        pipeline.load_lora_weights(tmp_path, adapter_name="new")
        assert pipeline.get_active_adapters() == ["new"]
