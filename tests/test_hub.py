"""Loading, from folders and from the Hub."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import diffusers
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from scenes import tokens_of
from stand_in_hub import TOKEN, Repo

from nuwa_lip_diffusers import STARTER, DFVQGANModel, MPS2SModel, NuwaLipInpaintPipeline

LOADERS = [NuwaLipInpaintPipeline, diffusers.DiffusionPipeline, diffusers.AutoPipelineForInpainting]
load = NuwaLipInpaintPipeline.from_pretrained


def dtypes(pipeline):
    models = [part for part in pipeline.components.values() if isinstance(part, torch.nn.Module)]
    return {weight.dtype for model in models for weight in model.parameters()}


def test_the_package_imports_without_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, nuwa_lip_diffusers; assert 'torch' not in sys.modules"], check=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_save_and_load(tiny, tmp_path, loader):
    NuwaLipInpaintPipeline.from_pipe(tiny, top_k=7).save_pretrained(tmp_path)
    loaded = loader.from_pretrained(tmp_path)
    assert type(loaded) is NuwaLipInpaintPipeline and loaded.safety_checker is None
    assert torch.equal(tokens_of(loaded), tokens_of(tiny, top_k=7))
    assert json.loads((tmp_path / "model_index.json").read_bytes())["vqvae"] == ["nuwa_lip_diffusers", "DFVQGANModel"]
    assert not list(tmp_path.rglob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_float16_files_load_as_float32_by_default(loader, tiny_folder, tmp_path):
    load(tiny_folder, dtype=torch.float16).save_pretrained(tmp_path)
    assert dtypes(loader.from_pretrained(tmp_path)) == {torch.float32}


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_takes_a_dtypes_name_and_keeps_the_licence(loader, tmp_path):
    pipeline = loader.from_pretrained(STARTER, dtype="float16", variant="fp16")
    assert dtypes(pipeline) == {torch.float16}
    pipeline.save_pretrained(tmp_path)
    assert (tmp_path / "LICENSE").read_bytes() == Path(STARTER, "LICENSE").read_bytes()


def test_other_pipelines_load_as_before(tmp_path):
    sizes = {"block_out_channels": (4,), "norm_num_groups": 2, "attention_head_dim": 4, "layers_per_block": 1}
    unet = diffusers.UNet2DModel(down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), **sizes)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path / "other")
    for loader in (diffusers.DiffusionPipeline, diffusers.DDPMPipeline):
        assert type(loader.from_pretrained(tmp_path / "other")) is diffusers.DDPMPipeline
    with pytest.raises(OSError, match=r"model_index\.json"):
        diffusers.DiffusionPipeline.from_pretrained(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"dtype": torch.bfloat16}, {torch.bfloat16}),
        ({"torch_dtype": torch.float16, "variant": "fp16"}, {torch.float16}),
        ({"dtype": "float16", "torch_dtype": torch.float16}, {torch.float16}),
        ({"variant": "fp16", "safety_checker": None}, {torch.float32}),
        ({"dtype": {"transformer": torch.bfloat16, "default": torch.float32}}, {torch.bfloat16, torch.float32}),
    ],
)
def test_dtypes(tiny_folder, options, expected):
    pipeline = load(tiny_folder, **options)
    assert dtypes(pipeline) == expected and tokens_of(pipeline).shape == (1, 12, 12)


def test_bad_loading_options(tiny_folder):
    for mistyped in ("./nope", "nope", tiny_folder / "nope"):
        with pytest.raises(FileNotFoundError, match="nope is neither a folder"):
            load(mistyped)
    with pytest.raises(ValueError, match="fp17"):
        load(tiny_folder, dtype="fp17")
    with pytest.raises(ValueError, match="variant=ema"):
        load(tiny_folder, variant="ema")


def test_from_pipe_shares_the_components_and_their_dtype(tiny_folder):
    first = load(tiny_folder, dtype=torch.float16)
    for loader in (NuwaLipInpaintPipeline, diffusers.AutoPipelineForInpainting):
        second = loader.from_pipe(first)
        assert second.components == first.components and dtypes(first) == {torch.float16}
        assert second.config.num_candidates == 2


def test_swapped_and_omitted_components(tiny, tiny_folder, tmp_path):
    pipeline = load(tiny_folder, vqvae=tiny.vqvae, clip=None, device_map="cpu")
    assert pipeline.vqvae is tiny.vqvae
    assert torch.equal(tokens_of(pipeline), tokens_of(tiny, num_candidates=1))
    pipeline.save_pretrained(tmp_path)
    assert load(tmp_path).clip is None

    embeds = load(tiny_folder, vqvae=None, transformer=None).to("cpu").encode_prompt("a cat")
    without_text = load(tiny_folder, text_encoder=None, tokenizer=None)
    assert torch.equal(tokens_of(without_text, prompt=None, prompt_embeds=embeds), tokens_of(pipeline))


def test_a_vqgan_with_other_tokens_is_refused(tiny, tiny_folder):
    other = DFVQGANModel.from_config(tiny.vqvae.config, codebook_id="retrained")
    with pytest.raises(ValueError, match="retrained"):
        load(tiny_folder, vqvae=other)
    with pytest.raises(ValueError, match="192"):
        load(tiny_folder, vqvae=DFVQGANModel.from_config(tiny.vqvae.config, codebook_id=None, codebook_size=8))


@pytest.mark.parametrize("loader", LOADERS[:2])
@pytest.mark.parametrize("component", ["vqvae", "transformer", "text_encoder", "clip"])
def test_a_missing_weight_is_an_error(tiny_folder, tmp_path, loader, component):
    (file,) = (shutil.copytree(tiny_folder, tmp_path / "copy") / component).glob("*.safetensors")
    state = {key: value.clone() for key, value in load_file(file).items()}
    key, _ = state.popitem()
    save_file(state, file, {"format": "pt"})
    with pytest.raises(ValueError, match=f"lacks the weights {key}"):
        loader.from_pretrained(tmp_path / "copy")


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_text_encoder_from_an_earlier_transformers(tiny, tiny_folder, tmp_path, file):
    folder = shutil.copytree(tiny_folder, tmp_path / "copy") / "text_encoder"
    (folder / "model.safetensors").unlink()
    state = {f"text_model.{key}": value for key, value in tiny.text_encoder.state_dict().items()}
    state["text_model.embeddings.position_ids"] = tiny.text_encoder.embeddings.position_ids.clone()
    save = torch.save if file.endswith(".bin") else save_file
    save(state, folder / file)
    load(folder.parent).save_pretrained(tmp_path / "again")
    assert torch.equal(load(tmp_path / "again").encode_prompt("a cat"), tiny.encode_prompt("a cat"))

    del state["text_model.final_layer_norm.bias"]
    save(state, folder / file)
    with pytest.raises(ValueError, match=r"lacks the weights final_layer_norm\.bias\."):
        load(folder.parent)


def test_stable_diffusion_memory_switches_do_no_harm(tiny, tiny_folder):
    pipeline = load(tiny_folder)
    pipeline.enable_attention_slicing()
    pipeline.enable_xformers_memory_efficient_attention()
    assert torch.equal(tokens_of(pipeline), tokens_of(tiny))


@pytest.mark.parametrize("loader", LOADERS)
def test_push_and_load_by_repo_id(tiny, hub, loader):
    assert "/commit/" in tiny.push_to_hub("someone/tiny", token=TOKEN)
    assert torch.equal(tokens_of(loader.from_pretrained("someone/tiny")), tokens_of(tiny))
    assert "from_pretrained('someone/tiny')" in hub.repos["someone/tiny"].files["README.md"].decode()
    assert MPS2SModel.from_pretrained("someone/tiny", subfolder="transformer").config.dim == 128


@pytest.mark.slow
def test_revision_token_cache_and_offline(tiny, hub, tmp_path, monkeypatch):
    tiny.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id="someone/tiny", token=TOKEN, private=True)
    first = hub.repos["someone/tiny"].head
    NuwaLipInpaintPipeline.from_pipe(tiny, top_k=7).push_to_hub("someone/tiny", token=TOKEN)
    with pytest.raises(OSError):
        load("someone/tiny")
    options = {"token": TOKEN, "cache_dir": tmp_path / "cache"}
    assert load("someone/tiny", revision=first, **options).config.top_k == 128
    assert load("someone/tiny", **options).config.top_k == 7
    assert list(tmp_path.glob("cache/*/snapshots/*/vqvae/*.safetensors"))

    hub.requests.clear()
    assert load("someone/tiny", local_files_only=True, **options).config.top_k == 7
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load("someone/tiny", **options).config.top_k == 7
    assert not hub.requests


@pytest.mark.slow
def test_variants_on_the_hub(tiny, tiny_folder, hub):
    tiny.push_to_hub("someone/tiny", token=TOKEN)
    assert dtypes(load("someone/tiny", variant="fp16", dtype=torch.float16)) == {torch.float16}
    load(tiny_folder, dtype=torch.float16).push_to_hub("someone/tiny", token=TOKEN, variant="fp16")
    hub.requests.clear()
    weight = load("someone/tiny", variant="fp16").transformer.start_embedding
    assert torch.equal(weight, tiny.transformer.start_embedding.half().float())
    assert all(".fp16." in path for path in hub.requests if path.endswith(".safetensors"))


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_a_subfolder_leaves_the_root_alone(tiny, hub, loader):
    tiny.push_to_hub("someone/tiny", token=TOKEN)
    root = hub.repos["someone/tiny"].files
    NuwaLipInpaintPipeline.from_pipe(tiny, top_k=7).push_to_hub("someone/tiny", token=TOKEN, subfolder="v2")
    files = hub.repos["someone/tiny"].files
    assert files == root | {f"v2/{name}": files[f"v2/{name}"] for name in root}
    assert "from_pretrained('someone/tiny', subfolder='v2')" in files["v2/README.md"].decode()
    assert loader.from_pretrained("someone/tiny", subfolder="v2").config.top_k == 7
    with pytest.raises(FileNotFoundError, match="no subfolder v3"):
        load("someone/tiny", subfolder="v3")


def test_a_push_that_would_land_elsewhere_than_asked_is_refused(tiny, hub):
    hub.repos["someone/tiny"] = Repo(private=False)
    with pytest.raises(TypeError, match="revision"):
        tiny.push_to_hub("someone/tiny", token=TOKEN, revision="experiment")
    with pytest.raises(ValueError, match="is public"):
        tiny.push_to_hub("someone/tiny", token=TOKEN, private=True)
    assert not hub.repos["someone/tiny"].files
