"""The published models on a scene whose objects are known to the pixel, and the commands that use them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from scipy import ndimage

import nuwa_lip_diffusers
from nuwa_lip_diffusers import Selector
from nuwa_lip_diffusers.cli import main, selecting

pytestmark = pytest.mark.slow

COFFEE = Path(nuwa_lip_diffusers.__file__).with_name("app") / "examples/coffee.jpg"
SIZE = (1800, 1200)
BLUE, GREEN = (190, 220), (1600, 950)  # the middles of two balls on the table
RADIUS = 130


def distance_from(point):
    y, x = np.ogrid[: SIZE[1], : SIZE[0]]
    return np.hypot(x - point[0], y - point[1])


def ball(point):
    return distance_from(point) <= RADIUS


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture(scope="module")
def scene():
    pixels = np.array(Image.open(COFFEE).resize(SIZE, Image.Resampling.BICUBIC))
    for (x, y), colour in ((BLUE, (30, 70, 230)), (GREEN, (30, 190, 70))):
        light = distance_from((x - 40, y - 50))[ball((x, y)), None]
        shine = 220 * np.exp(-((light / 25) ** 2))
        pixels[ball((x, y))] = (np.multiply(colour, 1.1 - light / 260) + shine).clip(0, 255)
    return pixels


@pytest.fixture(scope="module")
def selector():
    return Selector()


@pytest.fixture(scope="module")
def prepared(selector, scene):
    return selector.prepare(scene)


@pytest.mark.parametrize("asked", [{"points": [GREEN]}, {"box": (1460, 810, 1740, 1090)}, {"text": "the green ball"}])
def test_each_way_finds_the_object_and_its_margin_leaves_no_rim(selector, prepared, asked):
    assert overlap(selector(prepared, **asked, grow=False), ball(GREEN)) > 0.95
    grown = selector(prepared, **asked)
    assert grown[distance_from(GREEN) <= RADIUS + 3].all() and not grown[distance_from(GREEN) > RADIUS + 30].any()


def test_a_phrase_selects_every_match_and_so_do_two_clicks(selector, prepared):
    for asked in ({"text": "all the balls"}, {"points": np.array([BLUE, GREEN])}):
        assert overlap(selector(prepared, **asked, grow=False), ball(BLUE) | ball(GREEN)) > 0.95
        assert overlap(selector(prepared, **asked, exclude=[BLUE], grow=False), ball(GREEN)) > 0.95


def test_the_detector_agrees_with_transformers_own_call(selector, prepared):
    processor, model = selector._detector.processor, selector._detector.model
    with torch.no_grad():
        output = model(**processor(text=[["a photo of a spoon"]], images=prepared.square, return_tensors="pt"))
    (expected,) = processor.post_process_grounded_object_detection(output, target_sizes=[SIZE[::-1]])
    best = expected["boxes"][expected["scores"].argmax()]
    assert selector._detector.find(prepared, "the spoon")[0] == pytest.approx(best.tolist(), abs=0.01)


def test_a_second_point_joins_a_part_to_its_object_and_an_excluded_one_parts_them(selector, prepared):
    cup, saucer = (870, 180), (450, 870)
    both = selector(prepared, points=[cup, saucer])
    assert both[cup[::-1]] and both[saucer[::-1]] and ndimage.label(both)[1] == 1
    assert both[selector(prepared, points=[saucer], grow=False)].mean() > 0.99
    rest = selector(prepared, points=[cup, saucer], exclude=[saucer])
    assert rest[cup[::-1]] and not rest[saucer[::-1]]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"text": "a giraffe"}, "nothing in the photo matches “a giraffe”"),
        ({"text": " "}, "must name something"),
        ({"text": "a very " * 20}, "too long"),
        ({"exclude": [BLUE]}, "say what to select"),
        ({"points": BLUE}, r"list of \(x, y\) pairs"),
        ({"points": [(1200, 1200)]}, "outside the photo, which is 1800 x 1200"),
        ({"points": [(np.nan, 1)]}, "outside the photo"),
        ({"box": (500, 500, 100, 100)}, "holds none of the photo"),
        ({"box": (1, 2, 3)}, "a box is"),
    ],
)
def test_what_cannot_be_selected_is_an_error(selector, prepared, asked, message):
    with pytest.raises(ValueError, match=message):
        selector(prepared, **asked)


@pytest.fixture
def commands_reuse(monkeypatch, selector, prepared):
    """The commands get the module's selector, which need not encode the scene again."""

    def prepare(photo):
        fresh = Selector.prepare(selector, photo)
        return prepared if fresh.square == prepared.square else fresh

    monkeypatch.setattr(selector, "prepare", prepare)
    monkeypatch.setattr(selecting, "load_selector", lambda arguments: selector)


def test_the_mask_command_works_in_upright_pixels(scene, tmp_path, commands_reuse):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(scene).transpose(Image.Transpose.ROTATE_90).save(
        tmp_path / "phone.png", exif=exif, compress_level=0
    )
    options = ["--click", "190,220", "--tight", "-o", str(tmp_path / "mask.png")]
    assert main(["mask", str(tmp_path / "phone.png"), *options]) == 0
    mask = np.asarray(Image.open(tmp_path / "mask.png"))
    assert set(np.unique(mask)) == {0, 255} and overlap(mask > 0, ball(BLUE)) > 0.95


def test_a_folder_is_cleared_by_words_and_knows_what_it_selected(
    scene, tiny_folder, tmp_path, monkeypatch, capsys, commands_reuse
):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.fromarray(scene).save("photos/table.bmp")

    def run(*options):
        status = main(["inpaint", "photos", *options, "--model", str(tiny_folder), "--no-detail", "-o", "out"])
        return status, "".join(capsys.readouterr())

    def repainted():
        differs = (np.asarray(Image.open("out/table.png")) != scene).any(axis=2)
        return [round(differs[ball(middle)].mean(), 1) for middle in (BLUE, GREEN)]

    assert (run("--select", "the blue ball")[0], repainted()) == (0, [1, 0])
    assert "skipped 1" in run("--select", "the blue ball")[1]
    assert (run("--click", "1600,950", "an apple")[0], repainted()) == (0, [0, 1])
    status, said = run("--select", "a giraffe")
    assert status == 1 and "table.bmp: nothing in the photo matches" in said
    assert "not both" in run("photos/table.bmp", "--select", "a ball")[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o mask.png", "say what to select"),
        ("--exclude 1,1 -o mask.png", "they need --select, --click or --box"),
        ("--click 1,1 -o mask.jpg", "must end in one of .png"),
        ("--click 1,1 -o photo.png", "would replace the photo"),
        ("--click 1,1 --device nonsense -o mask.png", "cannot use the device nonsense"),
        ("--click 1,1 --segmenter ./missing -o mask.png", "neither a folder nor a Hub repo id"),
        ("--click 1,1 -o mask.png", "go online once, or copy it here with: hf download facebook/sam2.1-hiera-tiny"),
    ],
)
def test_the_command_fails_in_one_line(picture, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    picture.save("photo.png")
    assert main(["mask", "photo.png", *options.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("mask.png").exists()
