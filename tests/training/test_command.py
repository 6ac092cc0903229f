"""`nuwa-lip train`, and what it leaves behind."""

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.small_runs import small_lpips, write_photos
from transformers import CLIPConfig, CLIPModel

from nuwa_lip_diffusers import STARTER, DFVQGANModel, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.training import choose_recipe, start
from nuwa_lip_diffusers.training.feed import choose_held_out


@pytest.fixture
def train(small_photos, tmp_path, monkeypatch):
    monkeypatch.setattr(start, "load_lpips", small_lpips)
    monkeypatch.chdir(tmp_path)

    def train(kind, *options, data=small_photos, output="out"):
        return main(["train", kind, "--data", str(data), "-o", output, "--max-steps", "6", *map(str, options)])

    return train


def test_the_starter_goes_by_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert start.Stored.find("starter") == start.Stored.find(STARTER)


def test_fine_tuning_leaves_a_pipeline_its_card_and_its_logs(train, small_model, tmp_path, capsys):
    assert train("transformer", "--model", small_model, "--learning-rate", 0.01) == 0
    assert "Skipped 1 unreadable" in capsys.readouterr().out
    assert "broken.jpg" in (tmp_path / "out.run" / "skipped.txt").read_text()

    pipeline = NuwaLipInpaintPipeline.from_pretrained("out")
    assert pipeline(np.zeros((32, 32, 3), np.uint8), np.eye(32, dtype=bool), "photo").images[0].size == (32, 32)
    base = NuwaLipInpaintPipeline.from_pretrained(small_model)
    torch.testing.assert_close(pipeline.vqvae.state_dict(), base.vqvae.state_dict(), atol=0, rtol=0)
    assert not torch.equal(pipeline.encode_prompt("photo"), base.encode_prompt("photo"))

    card = ModelCard.load("out/README.md")
    assert card.data.license == "cc-by-nc-4.0"
    assert "6 steps of 4 on 19 photos" in card.text and "Noise." in card.text and "old result" not in card.text
    for path in (*tmp_path.glob("out/**/*.json"), tmp_path / "out" / "README.md"):
        assert str(tmp_path.parent) not in path.read_text()

    events = EventAccumulator("out.run/logs").Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6]
    before, after = events.Scalars("held_out/loss")
    assert after.value < before.value
    assert [event.step for event in events.Images("samples")] == [0, 6]
    assert Image.open("out.run/samples-000006.png").size == (2 * 32, 3 * 32)


def test_a_new_vqgan_is_paired_only_by_training(train, small_model, capsys):
    assert train("vqgan", "--model", small_model, output="vqgan") == 0
    vqvae = DFVQGANModel.from_pretrained("vqgan")
    assert vqvae.config.codebook_id == vqvae.fingerprint()
    assert ModelCard.load("vqgan/README.md").data.license == "cc-by-nc-4.0"
    with pytest.raises(ValueError, match="tokens mean other things"):
        NuwaLipInpaintPipeline.from_pretrained(small_model, vqvae=vqvae)

    assert train("transformer", "--model", small_model, "--vqvae", "vqgan") == 0
    pipeline = NuwaLipInpaintPipeline.from_pretrained("out")
    assert pipeline.transformer.config.codebook_id == pipeline.vqvae.fingerprint() == vqvae.fingerprint()
    assert ModelCard.load("out/vqvae/README.md").text == ModelCard.load("vqgan/README.md").text

    vqvae.quantizer.codebook.data = vqvae.quantizer.codebook.roll(1, 0)
    vqvae.save_pretrained("shuffled")
    for options in ["--vqvae", "vqgan"], ["--model", small_model, "--vqvae", "shuffled"]:
        assert train("transformer", *options, output="other") == 1
        assert "unrelated" in capsys.readouterr().err
    recipe = choose_recipe("transformer", "starter")
    assert start.start_transformer(recipe, "starter", vqvae="vqgan").lineage.derive({})["license"] == "cc-by-nc-4.0"


def test_held_out_photos_are_never_trained_on(train, small_model, tmp_path, capsys):
    write_photos(tmp_path / "photos", 5)
    (tmp_path / "photos" / "test.csv").write_text("file_name,text\n03.png,a\n04.png,b\n")
    assert train("transformer", "--model", small_model, "--held-out", "photos/test.csv", data="photos") == 0
    assert "Training on 3 photos" in capsys.readouterr().out
    assert train("transformer", "--model", small_model, data="photos", output="few") == 0
    assert "on 5 training photos" in capsys.readouterr().out


def test_the_starter_preset_has_the_starters_shape_and_fresh_weights(starter, monkeypatch):
    monkeypatch.setattr(start, "load_lpips", small_lpips)
    pipeline = start.start_transformer(choose_recipe("transformer", "starter"), "starter").pipeline
    vqvae = start.start_vqgan(choose_recipe("vqgan", "starter"), "starter").network.vqvae
    for new, old in (
        (pipeline.transformer, starter.transformer),
        (pipeline.text_encoder, starter.text_encoder),
        (vqvae, starter.vqvae),
    ):
        trained = old.state_dict()
        assert {name: w.shape for name, w in new.state_dict().items()} == {name: w.shape for name, w in trained.items()}
        assert not any(torch.equal(weight, trained[name]) for name, weight in new.state_dict().items())


def test_the_paper_preset_starts_its_text_tower_from_clip(starter, monkeypatch):
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    clip = CLIPModel(CLIPConfig(text_config=small | {"hidden_size": 512}, vision_config=small))
    monkeypatch.setattr(start, "load_open_clip", lambda: (clip, starter.tokenizer))
    build = start.MPS2SModel
    monkeypatch.setattr(start, "MPS2SModel", lambda **config: build(**config, dim=64, feed_forward_dim=64))
    pipeline = start.start_transformer(choose_recipe("transformer", "paper"), "paper", vqvae=STARTER).pipeline
    torch.testing.assert_close(pipeline.text_encoder.state_dict(), clip.text_model.state_dict())
    assert (pipeline.transformer.config.slot_layout, len(pipeline.transformer.decoder)) == ("published", 24)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["transformer", "--preset", "paper"], "needs --vqvae"),
        (["transformer", "--preset", "starter", "--lora-rank", 2], "LoRA adapts a trained model"),
        (["transformer", "--model", f"{STARTER}/vqvae"], "pass it as --vqvae"),
        (["transformer", "--model", f"{STARTER}/transformer"], "neither a NÜWA-LIP pipeline nor a DF-VQGAN"),
        (["vqgan", "--lora-rank", 2], "for the transformer"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(train, tmp_path, capsys, options, message):
    assert train(*options) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_corrupt_held_out_photo_does_not_stop_the_run(train, small_model, tmp_path, capsys):
    [held_out] = choose_held_out(list(open_dataset(write_photos(tmp_path / "photos", 12))), 10)
    held_out.source.write_bytes(b"")
    assert train("transformer", "--model", small_model, data="photos") == 0
    assert "Skipped 1 unreadable" in capsys.readouterr().out


def test_a_folder_of_corrupt_photos_is_refused(train, small_model, tmp_path, capsys):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.jpg").write_bytes(b"")
    assert train("transformer", "--model", small_model, data="photos") == 1
    assert "a.jpg" in capsys.readouterr().err
