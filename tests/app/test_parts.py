"""The page's parts, without a browser."""

from concurrent.futures import CancelledError
from io import BytesIO

import numpy as np
import pytest
from app.driver import PROFILE
from PIL import Image
from tiny_stable_diffusion import tiny_stable_diffusion

from nuwa_lip_diffusers.app.models import Model
from nuwa_lip_diffusers.app.options import read_options
from nuwa_lip_diffusers.app.previews import decode_strokes, encode_preview, encode_strokes, shrink, shrink_again
from nuwa_lip_diffusers.app.runs import FillRequest
from nuwa_lip_diffusers.app.session import UNDO_STEPS, Session, as_layer
from nuwa_lip_diffusers.photos import Photo, read_photo
from nuwa_lip_diffusers.photos.geometry import Box


def noise(width, height, mode="RGB", dtype=np.uint8, seed=0):
    return Photo(np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, (height, width, len(mode)), dtype), mode)


def box(photo, rows, columns):
    hole = np.zeros(photo.pixels.shape[:2], bool)
    hole[slice(*rows), slice(*columns)] = True
    return hole


@pytest.fixture(params=["NÜWA-LIP", "Stable Diffusion"])
def model(request, tiny, letter_tokenizer):
    return Model("model", tiny if request.param == "NÜWA-LIP" else tiny_stable_diffusion(letter_tokenizer))


@pytest.mark.parametrize("seed", range(10))
def test_a_partly_redone_preview_is_the_whole_one(seed):
    random = np.random.default_rng(seed)
    width, height = random.permutation([random.integers(1000, 7000), random.integers(1, 150)])
    mode, dtype = ["L", "RGB", "CMYK"][seed % 3], [np.uint8, np.uint16][seed % 2]
    before, other = noise(width, height, mode, dtype), noise(width, height, mode, dtype, seed=1)
    rows, columns = (sorted(random.choice(length + 1, 2, replace=False).tolist()) for length in (height, width))
    hole = box(before, rows, columns)
    after = Photo(np.where(hole[..., None], other.pixels, before.pixels), mode)
    redone = shrink_again(after, shrink(before), Box(columns[0], rows[0], columns[1], rows[1]))
    assert np.abs(redone.pixels.astype(int) - shrink(after).pixels).max() <= 1


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK"])
def test_a_preview_keeps_colours_and_profile_but_no_exif(mode):
    exif = Image.Exif()
    exif[0x0110] = "A phone"
    colour = (200, 100, 50, 255)[: len(mode)]
    pixels = np.full((20, 2560, len(mode)), colour, np.uint16) * 257
    data, kind = encode_preview(shrink(Photo(pixels, mode, {"icc_profile": PROFILE, "exif": exif.tobytes()})))
    image = Image.open(BytesIO(data), formats=[kind])
    assert (image.mode, image.size, image.info["icc_profile"], len(image.getexif())) == (mode, (1280, 10), PROFILE, 0)
    assert np.abs(np.atleast_3d(np.asarray(image, int)) - colour).max() <= 2


def test_strokes_return_to_where_they_were_and_fit_no_other_photo():
    photo = noise(2560, 100)
    hole = box(photo, (10, 40), (2000, 2500))
    assert np.array_equal(decode_strokes(encode_strokes(hole, "red"), photo), hole)
    with pytest.raises(ValueError, match="another photo"):
        decode_strokes(encode_strokes(hole, "red"), noise(100, 2560))


def test_options_as_people_type_them():
    typed = {"prompt": None, "seed": " 12 ", "guidance_scale": "7,5", "top_k": " ", "temperature": "0"}
    assert read_options(typed) == {"prompt": "", "seed": 12, "guidance_scale": 7.5, "temperature": 0, "mask_grow": 0}
    for name, text in [("seed", "-1"), ("seed", "1,000"), ("top_k", "0"), ("temperature", "nan"), ("mask_grow", "x")]:
        with pytest.raises(ValueError, match="number from"):
            read_options({name: text})


def test_extending_twice_keeps_the_strokes_and_both_edges(tmp_path):
    session, photo = Session(tmp_path), noise(100, 50)
    session.open("photo.png", photo)
    session.extend(as_layer(box(photo, (10, 20), (30, 40))), 0.1, 0, 0, 0)
    session.extend(session.current.strokes, 0, 0.2, 0, 0)
    expected = np.ones((60, 110), bool)
    expected[10:, 10:] = box(photo, (10, 20), (30, 40))
    assert np.array_equal(session.current.hole(), expected)
    with pytest.raises(ValueError, match="still blank"):
        session.save(None)


@pytest.mark.parametrize(("mode", "dtype"), [("CMYK", np.uint8), ("RGBA", np.uint16), ("L", np.uint16)])
def test_the_default_download_loses_nothing_and_stays_in_its_folder(tmp_path, mode, dtype):
    session, photo = Session(tmp_path), noise(30, 20, mode, dtype)
    session.open("../up/" + "é" * 300 + ".tif", photo)
    path = session.save(None)
    assert path.parent == session.folder
    assert np.array_equal(read_photo(path).pixels, photo.pixels)


def test_old_versions_and_their_files_are_dropped(tmp_path):
    session = Session(tmp_path)
    for index in range(UNDO_STEPS + 5):
        session.open(f"{index}.png", noise(4, 4))
    assert len(list(session.folder.iterdir())) == UNDO_STEPS + 1
    for _ in range(UNDO_STEPS):
        session.undo()
    assert session.current.name == "4"
    with pytest.raises(ValueError, match="nothing to undo"):
        session.undo()


def test_any_model_fills_only_the_hole_and_repeats_a_seed(model):
    photo, shares = noise(301, 203, "RGBA", np.uint16), []
    hole, options = box(photo, (50, 70), (200, 225)), {"prompt": "a", "num_inference_steps": 2, "top_k": 5}
    (first, second), warnings = model.fill(photo, hole, [1, 2], options, shares.append)
    (alone,), _ = model.fill(photo, hole, [2], options, lambda share: None)
    assert np.array_equal((first.pixels != photo.pixels).any(axis=2), hole)
    assert np.abs(alone.pixels.astype(int) - second.pixels).max() <= 16 < np.ptp(first.pixels - second.pixels)
    assert (shares, shares[-1], warnings) == (sorted(shares), 1, [])
    assert model.fill(photo, hole, [1], options | {"prompt": "long " * 99}, lambda share: None)[1]


def test_a_run_reports_its_progress_over_all_models(model, tmp_path):
    session, photo = Session(tmp_path), noise(64, 64)
    session.open("photo.png", photo)
    run = FillRequest(session, as_layer(box(photo, (5, 20), (5, 20))), 2, {"seed": "7", "num_inference_steps": "1"})
    assert [[fill.seed for fill in fills] for fills in run.work([model, model])] == [[7, 8], [7, 8]]
    assert run.finished == 1


def test_leaving_a_version_stops_its_fill_at_the_next_step(model, tmp_path):
    session, photo = Session(tmp_path), noise(64, 64)
    session.open("first.png", photo)
    run = FillRequest(session, as_layer(box(photo, (5, 60), (5, 60))), 1, {})
    session.open("second.png", photo)
    with pytest.raises(CancelledError):
        run.work([model])
    assert (run.finished, len(list(session.folder.iterdir()))) == (0, 2)
