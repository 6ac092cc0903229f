"""What the inpaint command does with files. A pipeline that paints the hole in one colour stands in for the model."""

import os
import shutil
import subprocess
import sys
import threading
import weakref
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from diffusers.utils import BaseOutput
from full_disk import nearly_full_disk
from PIL import Image

from nuwa_lip_diffusers import NuwaLipInpaintPipeline
from nuwa_lip_diffusers.cli import main
from nuwa_lip_diffusers.cli.tasks import FileTask
from nuwa_lip_diffusers.photos import Photo
from nuwa_lip_diffusers.pipeline import loading

HOLE = np.zeros((40, 60), bool)
HOLE[10:25, 20:40] = True


class FlatPaint(NuwaLipInpaintPipeline):
    def __init__(self):
        self.register_to_config()
        self.filled, self.options, self.loaded_with = [], {}, None

    def __call__(self, photos, holes, prompts, **options):
        self.filled += prompts
        self.options = options
        pixels = (np.where(hole[..., None], 7, photo.pixels) for photo, hole in zip(photos, holes, strict=True))
        return BaseOutput(images=[replace(photo, pixels=new) for photo, new in zip(photos, pixels, strict=True)])


def write_photo(name, **options):
    Path(name).parent.mkdir(exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(name.encode())).integers(8, 256, (40, 60, 3), np.uint8)
    Image.fromarray(noise).save(name, **options)


def repainted(name):
    with Image.open(name) as image:
        return (np.asarray(image) == 7).all(axis=2)


def contents(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def visible(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def inpaint(line):
    return main(["inpaint", *line.split()])


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """With p/a.jpg, the mask m.png and an empty folder of masks in the working folder."""
    monkeypatch.chdir(tmp_path)
    write_photo("p/a.jpg")
    Image.fromarray(HOLE).save("m.png")
    Path("masks").mkdir()
    model = FlatPaint()
    monkeypatch.setattr(loading, "load_pipeline", lambda *given: setattr(model, "loaded_with", given) or model)
    return model


def test_a_full_disk_does_not_cost_the_original(capsys):
    before = contents()
    with nearly_full_disk(900):
        statuses = [
            inpaint(f"{line} --overwrite") for line in ("p/a.jpg m.png -o p/a.jpg", "p m.png -o p --format jpg")
        ]
    assert statuses == [1, 1] and contents() == before and "Wrote 0" in capsys.readouterr().out


@pytest.mark.parametrize("line", ["p/a.jpg m.png -o out", "p m.png -o out", "p m.png -o out --redo"])
def test_a_file_that_no_run_wrote_is_neither_replaced_nor_taken_for_a_result(model, capsys, line):
    write_photo("out/a.png")
    before = contents()
    assert inpaint(line) == 1 and contents() == before and not model.filled
    assert "a.png is no result of a run" in capsys.readouterr().err
    assert inpaint(f"{line} --overwrite") == 0 and np.array_equal(repainted("out/a.png"), HOLE)


def test_a_result_beside_its_photo_replaces_only_its_own_earlier_one(model):
    assert inpaint("p/a.jpg m.png -o p") == inpaint("p/a.jpg m.png -o p") == 0 and len(model.filled) == 2
    write_photo("p/a.png")
    before = contents()
    assert inpaint("p/a.jpg m.png -o p") == 1 and contents() == before


def test_results_in_the_photos_folder_are_not_filled_in_turn():
    assert inpaint("p m.png -o p --overwrite") == inpaint("p m.png -o p --overwrite") == 0
    assert visible("p") == ["a.jpg", "a.png"]


def test_every_photo_gets_a_result_of_its_own(capsys):
    for name in ("a.png", "a.jpg.png"):
        write_photo(f"p/{name}")
    assert inpaint("p m.png -o out") == 0 and visible("out") == ["a.jpg.png", "a.jpg.png.png", "a.png.png"]
    other = Path("p/a.jpg.png").read_bytes()
    assert inpaint("p m.png -o p --overwrite") == 1 and Path("p/a.jpg.png").read_bytes() == other
    assert "an input for another photo" in capsys.readouterr().err


def test_another_folders_photo_of_the_same_name_is_not_finished(capsys):
    write_photo("q/a.jpg")
    assert inpaint("p m.png -o out") == 0
    before = contents()
    assert inpaint("q m.png -o out") == inpaint("q m.png -o out --redo") == 1 and contents() == before
    assert "the result of another photo" in capsys.readouterr().err


CHANGES = {
    "photo": ("", lambda: write_photo("p/a.jpg", quality=50)),
    "mask": ("", lambda: Image.fromarray(HOLE[::-1]).save("m.png")),
    "prompt": ("", lambda: Path("t.csv").write_text("file_name,text\na.jpg,a dog")),
    "weights": ("", lambda: Path("model/vqvae/weights.safetensors").write_text("trained further")),
    **{option: (option, list) for option in ["--seed 2", "--top-k 3", "--mask-grow 1", "--extend 4", "--strength 0.5"]},
    **{option: (option, list) for option in ["--invert-mask", "--strip-metadata", "--no-detail", "--dtype float16"]},
    "window": ("--window-size 128", list),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_result_is_made_again_once_it_is_stale(model, change):
    Path("model/vqvae").mkdir(parents=True)
    Path("model/vqvae/weights.safetensors").write_text("weights")
    Path("t.csv").write_text("file_name,text\na.jpg,a cat")
    line, (option, edit) = "p m.png --prompts t.csv --model model -o out", CHANGES[change]
    assert inpaint(f"{line} --seed 1") == inpaint(f"{line} --seed 1") == inpaint(line) == 0 and len(model.filled) == 1
    edit()
    assert inpaint(f"{line} {option}") == inpaint(f"{line} {option}") == 0 and len(model.filled) == 2
    assert b"a cat" not in b"".join(contents("out").values())


def test_a_hub_model_is_known_by_its_commit(model, monkeypatch):
    for commit, fills in [("1" * 40, 1), ("1" * 40, 1), ("2" * 40, 2)]:
        monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repo, name, at=commit: f"snapshots/{at}/{name}")
        assert inpaint("p m.png -o out --model owner/name") == 0 and len(model.filled) == fills


def test_finished_work_survives_a_move_and_a_killed_run(model):
    assert inpaint("p m.png -o out") == 0
    with Path("out/.nuwa-lip-results").open("a") as ledger:
        ledger.write('\n{"name": "b.p')
    code = "import os; from nuwa_lip_diffusers.files import staged\nwith staged('out/b.png'): os._exit(1)"
    subprocess.run([sys.executable, "-c", code])
    shutil.move("p", "photos")
    shutil.move("out", "results")
    assert list(Path("results").glob(".partial-*"))
    assert inpaint("photos m.png -o results") == 0 and not list(Path("results").glob(".partial-*"))
    write_photo("photos/b.jpg")
    assert inpaint("photos m.png -o results") == inpaint("photos m.png -o results") == 0 and len(model.filled) == 2


@pytest.mark.parametrize("mask", ["a.jpg.png", "a.jpg", "a.jpg_mask.png"])
def test_a_mask_that_names_one_photo_does_not_serve_another(capsys, mask):
    write_photo("p/a.png")
    Image.fromarray(HOLE).save(f"masks/{mask}")
    assert inpaint("p masks -o out") == 1 and visible("out") == ["a.jpg.png"]
    assert "no mask for a.png" in capsys.readouterr().err


def test_nor_does_a_prompt(capsys):
    write_photo("p/a.png")
    Path("t.csv").write_text("file_name,text\na.jpg,a cat")
    assert inpaint("p/a.png m.png --prompts t.csv -o out.png") == 1
    assert "no prompt for a.png" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["p/a.jpg m.png -o out/a.png", "p m.png -o out"])
def test_repainting_most_of_a_photo_is_remarked_on(capsys, line):
    Image.fromarray(~HOLE).save("m.png")
    assert inpaint(line) == 0 and "88% of the photo is repainted" in capsys.readouterr().err
    assert inpaint(f"{line} --invert-mask") == 0 and "repainted" not in capsys.readouterr().err
    assert np.array_equal(repainted("out/a.png"), HOLE)


def test_metadata_is_stripped_when_asked():
    write_photo("p/a.jpg", comment="at home")
    assert inpaint("p m.png -o kept") == inpaint("p m.png -o bare --strip-metadata") == 0
    assert b"at home" in Path("kept/a.png").read_bytes() and b"at home" not in Path("bare/a.png").read_bytes()


def test_options_reach_the_pipeline_only_when_given(model):
    assert inpaint("p/a.jpg m.png -o out.png") == 0 and model.options.keys() == {"generator", "output_type"}
    assert inpaint("p/a.jpg m.png -o out.png --strength 0 --no-detail --dtype bfloat16") == 0
    assert (model.options["strength"], model.options["detail"], model.loaded_with[2]) == (0, False, "bfloat16")


def test_a_write_protected_output_is_reported_before_the_fill(model, monkeypatch, capsys):
    monkeypatch.setattr(os, "access", lambda path, how: False)  # root may write anything
    assert inpaint("p m.png -o out") == 1 and not model.filled and "write-protected" in capsys.readouterr().err


def before_each(monkeypatch, owner, name, action):
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **options: (action(*given), method(*given, **options))[1])


def test_one_photo_is_filled_while_the_next_is_read_and_the_last_is_written(model, monkeypatch):
    for name in "bc":
        write_photo(f"p/{name}.jpg")
    meet = threading.Barrier(3, timeout=60).wait  # it breaks unless all three are under way at once
    before_each(monkeypatch, Photo, "save", lambda photo, path: path.stem == "a" and meet())
    before_each(monkeypatch, FlatPaint, "__call__", lambda *_: len(model.filled) == 1 and meet())
    before_each(monkeypatch, FileTask, "load", lambda task: task.image.stem == "c" and meet())
    assert inpaint("p m.png -o out --batch-size 1") == 0 and visible("out") == ["a.png", "b.png", "c.png"]


def test_photos_do_not_pile_up_behind_a_slow_disk(monkeypatch):
    for number in range(12):
        write_photo(f"p/{number}.jpg")
    photos, counts = weakref.WeakSet(), []
    before_each(monkeypatch, FileTask, "find_hole", lambda task, photo: photos.add(photo))
    before_each(monkeypatch, Photo, "save", lambda *_: (threading.Event().wait(0.02), counts.append(len(photos))))
    assert inpaint("p m.png -o out --batch-size 1") == 0 and len(counts) == 13
    assert max(counts) <= 4  # one at each stage, and the one that was reported last


def test_an_interrupt_loses_no_fill_and_leaves_no_draft(model, monkeypatch):
    for name in "bcde":
        write_photo(f"p/{name}.jpg")
    interrupted = threading.Event()

    def interrupt_once(*_):
        if model.filled and not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    before_each(monkeypatch, Photo, "save", lambda *_: interrupted.wait(60))
    before_each(monkeypatch, FlatPaint, "__call__", interrupt_once)
    assert inpaint("p m.png -o out --batch-size 2") == 130
    assert sorted(path.name for path in Path("out").iterdir()) == [".nuwa-lip-results", "a.png", "b.png"]
    assert inpaint("p m.png -o out") == 0 and len(model.filled) == 5
