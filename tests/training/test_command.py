"""`nuwa-lip train`, and what it leaves behind."""

from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.small_runs import small_lpips, write_photos, write_shards
from transformers import CLIPConfig, CLIPModel

from nuwa_lip_diffusers import STARTER, DFVQGANModel, NuwaLipInpaintPipeline, training
from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.sampling.cuda import hardware
from nuwa_lip_diffusers.training import choose_recipe, feed, start, trainer
from nuwa_lip_diffusers.training.feed import choose_held_out
from nuwa_lip_diffusers.training.review import HEADING_HEIGHT, LABEL_WIDTH
from nuwa_lip_diffusers.training.samples import Sampler


@pytest.fixture
def train(small_photos, small_labellers, tmp_path, monkeypatch):
    monkeypatch.setattr(start, "load_lpips", small_lpips)
    monkeypatch.chdir(tmp_path)

    def train(kind, *options, data=small_photos, output="out"):
        return main(["train", kind, "--data", str(data), "-o", output, "--max-steps", "6", *map(str, options)])

    return train


def test_the_starter_goes_by_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("starter").mkdir()  # as in the other commands, this one is ./starter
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
    assert card.data.license == "cc-by-nc-4.0" and "from_pretrained('out')" in card.text
    assert "6 steps of 4 on 19 photos" in card.text and "Noise." in card.text and "old result" not in card.text
    assert "from `model` (weights " in card.text and "seed 0" in card.text and "likeness" in card.text
    assert "the `fine-tune` recipe (`max_steps=6`, `learning_rate=0.01`" in card.text
    for path in (*tmp_path.glob("out/**/*.json"), tmp_path / "out" / "README.md"):
        assert str(tmp_path.parent) not in path.read_text()

    events = EventAccumulator("out.run/logs").Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6]
    before, after = events.Scalars("held_out/loss")
    assert after.value < before.value
    for series in events.Images("samples"), events.Scalars("held_out/likeness"):
        assert [event.step for event in series] == [0, 6]
    assert Image.open("out.run/samples-000006.png").size == (LABEL_WIDTH + 2 * 32, HEADING_HEIGHT + 3 * 32)


@pytest.mark.slow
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


@pytest.fixture
def trained_on(monkeypatch):
    """The captions of the photos that reach a training step."""
    captions, sample = set(), Sampler.__call__

    def watch(sampler, examples, first_number):
        captions.update(example.caption for example in examples if sampler.augment)
        return sample(sampler, examples, first_number)

    monkeypatch.setattr(Sampler, "__call__", watch)
    return captions


@pytest.mark.slow
@pytest.mark.parametrize("table", ["photos/test.csv", "elsewhere/test.csv"])
def test_held_out_photos_are_never_trained_on(train, small_model, tmp_path, trained_on, monkeypatch, table):
    monkeypatch.setattr(feed, "MAX_HELD_OUT", 1)  # not even those that are too many to measure on
    write_photos(tmp_path / "photos", 5)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / table).write_text("file_name,text\n../photos/03.png,a\n../photos/04.png,b\n")
    assert train("transformer", "--model", small_model, "--held-out", table, data="photos") == 0
    assert trained_on == {"photo 0", "photo 1", "photo 2"}


@pytest.mark.slow
@pytest.mark.parametrize(("count", "held_out"), [(5, 0), (12, 1)])
def test_a_tenth_is_never_trained_on(train, small_model, tmp_path, trained_on, capsys, count, held_out):
    write_photos(tmp_path / "photos", count)
    assert train("transformer", "--model", small_model, data="photos") == 0
    assert len(trained_on) == count - held_out
    assert ("on 1 held-out photos" if held_out else "on 5 training photos") in capsys.readouterr().out


@pytest.mark.slow
def test_a_held_out_shard_among_the_data_is_never_trained_on(train, small_model, tmp_path, trained_on, monkeypatch):
    monkeypatch.setattr(feed, "STREAM_HEAD", 3)
    write_shards(write_photos(tmp_path / "photos", 6), tmp_path / "shards")
    assert train("transformer", "--model", small_model, "--held-out", "shards/1.tar", data="shards") == 0
    assert trained_on == {"photo 0", "photo 1", "photo 2"}


@pytest.mark.parametrize("kind", ["vqgan", "transformer"])
def test_an_empty_output_folder_is_filled_in_place(train, small_model, tmp_path, kind):
    """A mount point, or any folder on Windows, cannot be replaced."""
    (tmp_path / "out").mkdir()
    before = (tmp_path / "out").stat().st_ino
    assert train(kind, "--model", small_model, "--max-steps", 1) == 0
    assert (tmp_path / "out").stat().st_ino == before
    files = [path for path in tmp_path.glob("out*/**/*") if path.suffix in (".safetensors", ".md")]
    assert len(files) >= 3 and len({path.stat().st_mode for path in files}) == 1


@pytest.mark.parametrize(
    ("capability", "has_triton", "compiles"), [((9, 0), True, True), ((9, 0), False, False), ((6, 1), True, False)]
)
def test_a_long_run_compiles_only_where_triton_runs(train, small_model, monkeypatch, capability, has_triton, compiles):
    chosen, accelerator = [], trainer.new_accelerator("no")
    monkeypatch.setattr(training, "train", lambda task, data, accelerator, options, _: chosen.append(options.compile))
    monkeypatch.setattr(trainer, "new_accelerator", lambda *_: accelerator)
    monkeypatch.setattr(training, "start_transformer", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(hardware, "_triton_can_build", lambda: has_triton)
    assert train("transformer", "--max-steps", 1000) == 0
    assert chosen == [compiles]


def test_the_starter_preset_has_the_starters_shape_and_fresh_weights(starter, monkeypatch):
    monkeypatch.setattr(start, "load_lpips", small_lpips)
    pipeline = start.start_transformer(choose_recipe("transformer", "starter"), "starter").pipeline
    vqvae = start.start_vqgan(choose_recipe("vqgan", "starter"), "starter").network.vqvae
    settings = [
        {key: value for key, value in config.items() if key[0] != "_" and key != "card"}
        for config in (pipeline.config, starter.config)
    ]
    assert settings[0] == settings[1]
    for new, old in (
        (pipeline.transformer, starter.transformer),
        (pipeline.text_encoder, starter.text_encoder),
        (vqvae, starter.vqvae),
    ):
        trained = old.state_dict()
        assert {name: w.shape for name, w in new.state_dict().items()} == {name: w.shape for name, w in trained.items()}
        assert not any(torch.equal(weight, trained[name]) for name, weight in new.state_dict().items())


@pytest.mark.slow
def test_the_paper_preset_starts_its_text_tower_from_clip(starter, monkeypatch):
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    clip = CLIPModel(CLIPConfig(text_config=small | {"hidden_size": 512}, vision_config=small))
    monkeypatch.setattr(start, "load_open_clip", lambda: (clip, starter.tokenizer))
    build = start.MPS2SModel
    monkeypatch.setattr(start, "MPS2SModel", lambda **config: build(**config, dim=64, feed_forward_dim=64))
    pipeline = start.start_transformer(choose_recipe("transformer", "paper"), "paper", vqvae=STARTER).pipeline
    torch.testing.assert_close(pipeline.text_encoder.state_dict(), clip.text_model.state_dict())
    assert (pipeline.transformer.config.slot_layout, len(pipeline.transformer.decoder)) == ("published", 24)
    scales = [
        (layer.self_attention.scale[0].item(), layer.feed_forward.scale[0].item())
        for layer in pipeline.transformer.decoder
    ]
    assert scales == [pytest.approx((scale, scale)) for scale in [0.1] * 18 + [1e-5] * 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["transformer", "--preset", "paper"], "needs --vqvae"),
        (["transformer", "--preset", "starter", "--lora-rank", 2], "LoRA adapts a trained model"),
        (["transformer", "--model", f"{STARTER}/vqvae"], "pass it as --vqvae"),
        (["transformer", "--model", f"{STARTER}/transformer"], "neither a NÜWA-LIP pipeline nor a DF-VQGAN"),
        (["vqgan", "--subject", "a duck"], "for the transformer"),
        (["transformer", "--subject", "a duck", "--preset", "starter"], "fine-tune preset"),
        (["transformer", "--subject", "a duck", "--lora-rank", 2], "leave out --lora-rank"),
        (["transformer", "--subject", " "], "needs the phrase"),
        (["transformer", "--subject", "a stone wall"], "for a background"),
        (["transformer", "--views", 2], "goes with --subject"),
        (["vqgan", "--lora-rank", 2], "for the transformer"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(train, tmp_path, capsys, options, message):
    assert train(*options) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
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
