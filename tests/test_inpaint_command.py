import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image

from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.pipeline import loading

EXAMPLES = Path(__file__).parents[1] / "examples"
HOLE = np.zeros((80, 120), bool)
HOLE[30:45, 50:70] = True


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


@pytest.fixture
def loads(tmp_path, monkeypatch, tiny):
    """Three photos with masks in the working folder. Returns a list that grows with each load of the model."""
    monkeypatch.chdir(tmp_path)
    for folder in ("photos", "masks"):
        Path(folder).mkdir()
    for seed, name in enumerate(["a.jpg", "b.png", "c.webp"]):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (80, 120, 3), np.uint8)).save(f"photos/{name}")
        Image.fromarray(np.roll(HOLE, 9 * seed, axis=1)).save(f"masks/{name[0]}.png")
    loads = []
    monkeypatch.setattr(loading, "load_pipeline", lambda *arguments: loads.append(arguments) or tiny)
    return loads


def inpaint(line, *more):
    return main(["inpaint", *line.split(), *more])


@pytest.mark.slow
def test_the_example_loses_its_rocket(tmp_path):
    files = [str(EXAMPLES / "photo.jpg"), str(EXAMPLES / "mask.png")]
    assert main(["inpaint", *files, "a blue evening sky", "-o", str(tmp_path / "out.png"), "--seed", "0"]) == 0
    photo, hole, result = pixels(files[0]), pixels(files[1]) > 0, pixels(tmp_path / "out.png")
    assert np.array_equal(result[~hole], photo[~hole])
    rocket, sky = np.s_[160:300, 316:330], np.s_[160:300, 360:374]
    assert (
        np.abs(result[rocket] - photo[sky].astype(int)).mean()
        < np.abs(photo[rocket] - photo[sky].astype(int)).mean() / 4
    )


def test_only_a_large_folder_waits_for_kernels_to_compile(loads, tiny, monkeypatch):
    switched_off = []
    monkeypatch.setattr(tiny, "disable_fused_kernels", lambda: switched_off.append(True))
    monkeypatch.setattr("nuwa_lip_diffusers.cli.inpaint.PHOTOS_WORTH_COMPILING", 3)
    assert inpaint("photos masks -o all") == 0 and not switched_off
    assert inpaint("photos/a.jpg masks/a.png -o one.png") == 0 and switched_off


def test_the_command_gives_what_python_gives(loads, tiny):
    assert inpaint("photos/a.jpg masks/a.png -o new/out.png --seed 3 --top-k 5 --mask-grow 2", "a cat") == 0
    arguments = Path("photos/a.jpg"), HOLE, "a cat"
    expected = tiny(*arguments, top_k=5, mask_grow=2, generator=torch.Generator().manual_seed(3)).images[0]
    assert np.array_equal(pixels("new/out.png"), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.jpg masks/a.png -o out.png", "missing.jpg does not exist"),
        ("photos/a.jpg missing.png -o out.png", "missing.png does not exist"),
        ("broken.png masks/a.png -o out.png", "broken.png is not a readable image"),
        ("photos/a.jpg square.png -o out.png", "another shape"),
        ("masks/a.png photos/a.jpg -o out.png", "swapped"),
        ("photos/a.jpg -o out.png", "give a MASK"),
        ("photos/a.jpg masks/a.png -o out.txt", "must end in"),
        ("photos/a.jpg masks/a.png -o broken.png/out.png", "is a file"),
        ("photos/a.jpg masks/a.png -o photos/../photos/a.jpg", "is an input"),
        ("photos/a.jpg masks/a.png -o link.png", "is an input"),
        ("photos masks -o photos", "is an input"),
        ("photos masks -o masks", "is an input"),
        ("photos masks -o broken.png", "is a file"),
        ("photos masks cat -o out --prompts broken.png", "not both"),
        ("photos masks -o out --prompts broken.png", "no header"),
    ],
)
def test_bad_input_gets_one_line_before_the_model_loads(loads, capsys, line, message):
    Path("broken.png").write_text("not a picture")
    Image.new("L", (50, 50)).save("square.png")
    os.link("masks/a.png", "link.png")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert inpaint(line) == 1
    [error] = capsys.readouterr().err.splitlines()
    assert message in error and not loads
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_no_strength_returns_the_photo(loads):
    assert inpaint("photos/b.png masks/a.png -o out.png --strength 0") == 0
    assert np.array_equal(pixels("out.png"), pixels("photos/b.png"))


def test_an_input_is_replaced_when_told(loads):
    before = pixels("photos/b.png")
    assert inpaint("photos/b.png masks/a.png -o photos/b.png --overwrite") == 0
    assert np.array_equal((pixels("photos/b.png") != before).any(axis=2), HOLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "left", "top", "shape"),
    [
        ("--extend 8", 8, 8, (96, 136)),
        ("beach --extend left=16", 16, 0, (80, 136)),
        ("--extend 0,4,8,0", 0, 4, (84, 128)),
    ],
)
def test_extend(loads, line, left, top, shape):
    assert inpaint(f"photos/b.png {line} -o out.png") == 0
    assert pixels("out.png").shape[:2] == shape
    assert np.array_equal(pixels("out.png")[top : top + 80, left : left + 120], pixels("photos/b.png"))


def test_extend_with_a_mask(loads):
    assert inpaint("photos/b.png masks/a.png --extend left=8 -o out.png") == 0
    assert np.array_equal((pixels("out.png")[:, 8:] != pixels("photos/b.png")).any(axis=2), HOLE)


@pytest.mark.slow
def test_a_folder_gives_what_single_runs_give(loads):
    Path("masks/b.png").rename("masks/B_mask.png")
    Path("prompts.csv").write_text("file_name;text\r\na.jpg;a cat\r\nphotos\\b.png;dog\r\nc;\r\n", "utf-8-sig")
    assert inpaint("photos masks -o out --prompts prompts.csv --seed 1 --batch-size 2") == 0
    assert len(loads) == 1
    for photo, mask, prompt in [("a.jpg", "a", "a cat"), ("b.png", "B_mask", "dog"), ("c.webp", "c", "")]:
        assert inpaint(f"photos/{photo} masks/{mask}.png -o one.png --seed 1", prompt) == 0
        difference = pixels(f"out/{photo[0]}.png").astype(int) - pixels("one.png")
        assert np.abs(difference).max() <= 1  # a batch's convolutions round differently


@pytest.mark.slow
def test_a_folder_goes_on_past_bad_files_and_resumes(loads, capsys):
    good = Path("photos/a.jpg").read_bytes()
    Path("photos/a.jpg").write_bytes(good[:900])
    Path("photos/._b.png").write_text("a macOS companion")
    Path("masks/c.png").rename("c.png")
    assert inpaint("photos masks cat -o out") == 1
    errors = capsys.readouterr().err.splitlines()
    assert "a.jpg: cannot read" in errors[-2] and "no mask for c.webp" in errors[-1]
    assert [path.name for path in Path("out").glob("[!.]*")] == ["b.png"]

    Path("photos/a.jpg").write_bytes(good)
    Path("c.png").rename("masks/c.png")
    finished = Path("out/b.png").read_bytes()
    assert inpaint("photos masks cat -o out") == 0
    assert "Wrote 2" in capsys.readouterr().out and Path("out/b.png").read_bytes() == finished
    assert inpaint("photos masks cat -o out") == 0 and len(loads) == 2
    assert inpaint("photos masks cat -o out --redo") == 0 and Path("out/b.png").read_bytes() != finished


@pytest.mark.slow
def test_a_folder_keeps_each_photos_mode_and_depth(loads):
    deep = np.random.default_rng(0).integers(0, 65536, (80, 120, 4), np.uint16)
    Path("photos/a.png").write_bytes(imagecodecs.png_encode(deep))
    Image.fromarray(pixels("photos/b.png")).convert("CMYK").save("photos/print.jpg")
    Path("masks/a.png").rename("photos/mask.png")
    assert inpaint("photos photos/mask.png -o out") == 0
    assert {path.name for path in Path("out").glob("[!.]*")} == {
        "a.jpg.png",
        "a.png.png",
        "b.png",
        "c.png",
        "print.tif",
    }
    assert np.array_equal(imagecodecs.png_decode(Path("out/a.png.png").read_bytes())[~HOLE], deep[~HOLE])
    assert np.array_equal(pixels("out/print.tif")[~HOLE], pixels("photos/print.jpg")[~HOLE])


def test_masks_may_lie_beside_their_photos(loads):
    for name in "abc":
        Path(f"masks/{name}.png").rename(f"photos/{name}_mask.png")
    assert inpaint("photos photos -o out --format webp") == 0
    assert {path.name for path in Path("out").glob("[!.]*")} == {"a.webp", "b.webp", "c.webp"}


def test_two_masks_for_one_photo_are_not_guessed_between(loads, capsys):
    Image.fromarray(HOLE).save("masks/a.bmp")
    assert inpaint("photos/a.jpg masks -o out.png") == 1
    assert "more than one mask" in capsys.readouterr().err
