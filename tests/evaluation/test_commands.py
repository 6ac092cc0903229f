import json
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from tiny_stable_diffusion import tiny_stable_diffusion

from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.evaluation import Protocol, evaluate, model_methods, pipeline_method
from nuwa_lip_diffusers.evaluation.autoencoder import VARIANTS
from nuwa_lip_diffusers.evaluation.methods import describe

pytestmark = pytest.mark.slow


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def run(command, photos, *options):
    report = photos.with_name("report")
    assert main([command, "--data", str(photos), "-o", str(report), "--size", "64", *map(str, options)]) == 0
    saved = json.loads((report / "metrics.json").read_text())
    return {result["name"]: result for result in saved["results"]}, Page(report / "index.html")


@pytest.fixture(scope="module")
def stable_diffusion(letter_tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stable-diffusion")
    tiny_stable_diffusion(letter_tokenizer).save_pretrained(folder)
    return folder


def test_compare_with_stable_diffusion(photos, tiny_folder, stable_diffusion, capsys):
    results, page = run("compare", photos, "--model", tiny_folder, "--model", stable_diffusion, "--half", "report")
    assert list(results) == ["Original", str(tiny_folder), str(stable_diffusion), "Telea (OpenCV)"]
    _, ours, theirs, _ = results.values()
    assert theirs["settings"]["pipeline"] == "StableDiffusionInpaintPipeline"
    assert ours["metrics"]["outside_change"]["value"] == 0 < theirs["metrics"]["outside_change"]["value"]
    figure = f"{theirs['metrics']['psnr']['value']:.2f}"
    assert figure in page.text and figure in capsys.readouterr().out
    assert len(page.links) == 3 * 5 and all(link.startswith("data:image/") for link in page.links)
    assert "<script>alert(1)</script> & {{ 7 * 7 }}" in page.text and "script" not in page.tags


def test_evaluate_with_options_and_shuffled_captions(photos, tiny_folder):
    options = ["--limit", 3, "--top-k", 3, "--num-candidates", 1, "--masks", "vg", "--shuffled-captions"]
    results, _ = run("evaluate", photos, "--model", tiny_folder, *options)
    control = results[f"{tiny_folder}, shuffled captions"]
    assert (control["settings"]["top_k"], control["settings"]["temperature"]) == (3, 1)
    assert control["difference_from_first"]["psnr"] is not None


def test_the_autoencoder_study(photos):
    results, page = run("evaluate", photos, "--autoencoder", "--limit", 2)
    assert list(results) == ["Original", *VARIANTS]
    outside = {name: results[name]["metrics"]["outside_change"]["value"] for name in VARIANTS}
    assert outside["Without both, pasted"] == 0 < outside["DF-VQGAN"] < outside["Without the connection"]
    assert len(set(outside.values())) == len(VARIANTS)
    assert "switched at inference" in page.text


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "Plain reconstruction"])
@torch.no_grad()
def test_a_variant_learns_of_the_hole_only_through_its_tokens(tiny, name, monkeypatch):
    """With one token for every hole cell, the pixels under the mask must make no difference."""
    mask = torch.zeros(1, 32, 32, dtype=torch.bool)
    mask[:, 5:19, 9:22] = True
    cells = tiny.vqvae.encode(torch.zeros(1, 3, 32, 32), mask).cell_mask
    pixels, other = torch.rand(2, 1, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 2 - 1
    inputs = pixels, torch.where(mask[:, None], other, pixels)
    assert not torch.equal(*(VARIANTS[name](tiny.vqvae, each, mask) for each in inputs))
    decode = tiny.vqvae.decode
    monkeypatch.setattr(tiny.vqvae, "decode", lambda tokens, encoding: decode(tokens.masked_fill(cells, 0), encoding))
    torch.testing.assert_close(*(VARIANTS[name](tiny.vqvae, each, mask) for each in inputs))


def test_stable_diffusion_is_seeded_and_scaled_to_the_photo(letter_tokenizer):
    fill = pipeline_method("theirs", tiny_stable_diffusion(letter_tokenizer), num_inference_steps=2).fill
    first, again, other = (fill(np.zeros((96, 96, 3), np.uint8), np.tri(96, dtype=bool), "a", n) for n in (1, 1, 2))
    assert first.shape == (96, 96, 3) and np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_fingerprint_follows_weights_and_configuration(letter_tokenizer):
    def fingerprint(change):
        pipeline = tiny_stable_diffusion(letter_tokenizer)
        change(pipeline)
        return describe(*pipeline.components.values())["fingerprint"]

    same = fingerprint(lambda pipeline: None)
    assert same == fingerprint(lambda pipeline: None)
    assert same != fingerprint(lambda pipeline: pipeline.unet.conv_out.bias.data.add_(1e-3))
    assert same != fingerprint(lambda pipeline: pipeline.scheduler.register_to_config(beta_end=0.03))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--top-k", "3"], "takes no top_k"),
        (["--autoencoder"], "has no DF-VQGAN"),
        (["--autoencoder", "--top-k", "3"], "no sampling options"),
        (["--size", "100"], "multiple of 8"),
        (["--limit", "0"], "1 or more"),
        (["--inception", __file__], "not the file of weights"),
    ],
)
def test_bad_options_get_one_line(photos, stable_diffusion, capsys, options, message):
    command = [
        "evaluate",
        "--data",
        str(photos),
        "-o",
        str(photos.with_name("report")),
        "--model",
        str(stable_diffusion),
    ]
    assert main([*command, *options]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_wrong_model_is_found_before_any_other_runs(tiny_folder, tmp_path):
    with pytest.raises(OSError, match=r"model_index\.json"):
        model_methods([str(tiny_folder), str(tmp_path)])


@pytest.mark.cuda
def test_a_run_on_a_gpu(photos, tiny_folder, tmp_path):
    methods = model_methods([str(tiny_folder)], "cuda")
    ours = evaluate(photos, methods, tmp_path / "report", Protocol(size=96, limit=2), device="cuda").results[1]
    assert ours.settings["device"] == "cuda:0"
    assert ours.metrics["outside_change"].value == 0 < ours.metrics["lpips"].value
