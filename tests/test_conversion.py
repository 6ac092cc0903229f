import json
import os

import pytest
import torch
from convert_checkpoint import convert_pipeline, convert_vqgan, main
from safetensors.torch import load_file, save_file
from scenes import REFERENCE
from seeded_checkpoint import write_checkpoint

from nuwa_lip_diffusers import DFVQGANModel, MPS2SModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.hub.foreign import ForeignWeights
from nuwa_lip_diffusers.hub.open_clip import DEFAULT_CLIP


def meta_weights(name):
    tensors = json.loads((REFERENCE / f"{name}.json").read_bytes())["tensors"]
    return ForeignWeights({key: torch.empty(shape, device="meta") for key, (_, shape) in tensors.items()}, name)


def size(model):
    return sum(weight.numel() for weight in model.parameters())


@pytest.fixture
def state(seeded_checkpoint):
    return torch.load(seeded_checkpoint)["model"]


@pytest.fixture
def refusal(tmp_path, capsys):
    """Converts a file that must be refused, and returns the message."""

    def run(checkpoint):
        before = set(tmp_path.iterdir())
        assert main([str(checkpoint), str(tmp_path / "out")]) == 1
        assert set(tmp_path.iterdir()) == before
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return run


@pytest.mark.slow
def test_the_published_layout_is_the_default_size_with_no_key_left_over():
    weights = meta_weights("full_mps2s")
    pipeline = convert_pipeline(weights, {}, DEFAULT_CLIP)
    models = pipeline.vqvae, pipeline.transformer, pipeline.text_encoder, pipeline.clip
    assert sum(map(size, models)) == sum(tensor.numel() for tensor in weights.tensors.values())
    with torch.device("meta"):
        assert MPS2SModel().to_json_string() == pipeline.transformer.to_json_string()
        assert DFVQGANModel().to_json_string() == convert_vqgan(meta_weights("full_dfvqgan"), {}).to_json_string()
    assert [pipeline.config[key] for key in ("top_k", "temperature", "num_candidates")] == [128, 1.0, 2]
    assert pipeline.config.prompting is None and pipeline.config.connection_reach is None


def test_a_lone_vqgan_equals_the_one_in_the_pipeline(tiny, tmp_path):
    write_checkpoint(REFERENCE / "small_dfvqgan.json", tmp_path / "vqgan.pth")
    assert main([str(tmp_path / "vqgan.pth"), str(tmp_path / "out")]) == 0
    vqvae = DFVQGANModel.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(vqvae.state_dict(), tiny.vqvae.state_dict(), atol=0, rtol=0)
    assert vqvae.config.codebook_id == tiny.transformer.config.codebook_id


@pytest.mark.slow
def test_fp16_and_a_tokenizer_of_another_size(seeded_checkpoint, tmp_path, capsys):
    assert main([str(seeded_checkpoint), str(tmp_path / "out"), "--fp16"]) == 0
    assert "49408 pieces" in capsys.readouterr().err
    files = list(tmp_path.glob("out/*/*.safetensors"))
    assert len(files) == 4
    assert {tensor.dtype for file in files for tensor in load_file(file).values()} == {torch.float16}
    with pytest.raises(ValueError, match="49408 pieces"):
        NuwaLipInpaintPipeline.from_pretrained(tmp_path / "out").encode_prompt("a cat")


def test_safetensors_take_the_settings_beside_them(state, letter_tokenizer, tmp_path, refusal):
    checkpoint = tmp_path / "checkpoint.safetensors"
    save_file({key: value for key, value in state.items() if not key.startswith("clip_sim")}, checkpoint)
    assert "--config" in refusal(checkpoint)
    (tmp_path / "config.json").write_text('{"slot_layuot": "aligned"}')
    assert "slot_layuot" in refusal(checkpoint)

    settings = {"slot_layout": "aligned", "norm_groups": 8, "sampling": {"guidance_scale": 5, "candidates": 1}}
    settings["sampling"]["connection_reach"] = 24
    (tmp_path / "config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    (tmp_path / "tokenizer").symlink_to(letter_tokenizer)
    assert main([str(checkpoint), str(tmp_path / "out")]) == 0
    pipeline = NuwaLipInpaintPipeline.from_pretrained(tmp_path / "out")
    assert pipeline.transformer.aligned and pipeline.vqvae.config.norm_groups == 8 and pipeline.clip is None
    assert (pipeline.config.guidance_scale, pipeline.config.connection_reach, len(pipeline.tokenizer)) == (5, 24, 300)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("transformer_dec.layers.4.attention.k_linear.weight", None),
        ("vae.model.quantize.embedding.weight", None),
        ("clip_sim.model.logit_scale", None),
        ("transformer_dec.layers.0.stray", torch.zeros(1)),
        ("image_emb.weight", torch.zeros(16, 128)),
        ("image_emb.bias", torch.full((128,), torch.nan)),
    ],
)
def test_a_faulty_key_is_named(state, tmp_path, refusal, key, value):
    state.pop(key) if value is None else state.update({key: value})
    torch.save({"model": state}, tmp_path / "faulty.pth")
    assert key in refusal(tmp_path / "faulty.pth")


@pytest.mark.parametrize("name", ["cut.pth", "cut.safetensors"])
@pytest.mark.parametrize("share", [0, 0.5, 0.9999])
def test_a_cut_off_file_is_named(state, tmp_path, refusal, name, share):
    path = tmp_path / name
    torch.save({"model": state}, path) if name.endswith("pth") else save_file(state, path)
    os.truncate(path, int(path.stat().st_size * share))
    assert f"{name} is cut off" in refusal(path)


def test_pickled_code_is_not_run(tmp_path, refusal):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": MakesAFolder()}, tmp_path / "code.pth")
    assert "could run code" in refusal(tmp_path / "code.pth")


def test_an_occupied_folder_is_left_alone(seeded_checkpoint, tmp_path, refusal):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "not an empty folder" in refusal(seeded_checkpoint)
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
