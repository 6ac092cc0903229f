import json
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

from nuwa_lip_diffusers.data.layouts import open_evaluation_data
from nuwa_lip_diffusers.evaluation.cases import PAPER_AREAS, Protocol, read_cases
from nuwa_lip_diffusers.evaluation.store import Entry, with_wrong_captions


def cases_of(data, images=None, **protocol):
    dataset = open_evaluation_data(str(data), images)
    return {case.name: case for case in read_cases(dataset, Protocol(size=32, **protocol))}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "area"), [("coco", 0.315), ("flickr", 0.483), ("vg", 0.146)])
def test_made_masks_have_the_papers_mean_areas_and_both_shapes(photos, name, area):
    dataset = open_evaluation_data(str(photos))
    dataset.shards *= 70
    holes = [case.hole for case in read_cases(dataset, Protocol(size=64, area=PAPER_AREAS[name]))]
    assert np.mean(holes) == pytest.approx(area, rel=0.04)
    assert 0.4 < np.mean([hole.sum() == hole.any(0).sum() * hole.any(1).sum() for hole in holes]) < 0.6


def test_halves_divide_the_photos_and_only_the_seed_changes_a_case(photos):
    whole, tune, report = (cases_of(photos, half=half) for half in (None, "tune", "report"))
    assert (sorted(tune), sorted(report)) == (["0.png", "2.png", "4.png"], ["1.png", "3.png", "5.png"])
    assert list(cases_of(photos, limit=2)) == list(whole)[:2]
    reseeded = cases_of(photos, seed=1)
    for name, case in (tune | report).items():
        assert np.array_equal(case.hole, whole[name].hole) and case.seed == whole[name].seed
        assert not np.array_equal(case.hole, reseeded[name].hole) and case.seed != reseeded[name].seed


@pytest.mark.slow
def test_a_stream_of_shards(photos, tmp_path):
    (photos / "0.txt").write_text("a barn")
    with tarfile.open(tmp_path / "0.tar", "w") as shard:
        for name in ("0.png", "0.txt"):
            shard.add(photos / name, name)
    [case] = cases_of(tmp_path / "0.tar").values()
    assert case.caption == "a barn"
    np.testing.assert_array_equal(case.photo, cases_of(photos)["0.png"].photo)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_captions(photos, tmp_path, encoding):
    path = tmp_path / "annotations" / "captions_val2017.json"
    path.parent.mkdir()
    notes = [{"image_id": 7, "caption": "Un\xa0café. \n"}, {"image_id": 7, "caption": "second"}]
    notes.append({"image_id": 8, "caption": None})
    coco = {"images": [{"id": 7, "file_name": "1.png"}, {"id": 8, "file_name": "2.png"}], "annotations": notes}
    path.write_text(json.dumps(coco, indent=1, ensure_ascii=False), encoding=encoding)
    with pytest.raises(ValueError, match="--images"):
        cases_of(path)
    named = cases_of(path, photos)
    photos.rename(tmp_path / "val2017")
    for cases in (named, cases_of(path)):
        assert {name: case.caption for name, case in cases.items()} == {"1.png": "Un café.", "2.png": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [], "annotations": [{"image_id": 1, "bbox": []}]}', "not a COCO caption file"),
        ('{"images": [{"id"', "not valid JSON"),
    ],
)
def test_other_json_files_are_refused(tmp_path, content, message):
    (tmp_path / "instances.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        cases_of(tmp_path / "instances.json")


def test_json_lines_named_json_are_a_caption_table(photos):
    assert len(cases_of((photos / "metadata.jsonl").rename(photos / "table.json"))) == 6


def test_a_folder_of_splits_is_not_read_as_its_training_split(photos, tmp_path):
    photos.rename(tmp_path / "train")
    with pytest.raises(ValueError, match="splits"):
        cases_of(tmp_path)


@pytest.fixture
def authors(photos, tmp_path):
    folder = tmp_path / "authors"
    for kind in ("gt", "mask", "guidance"):
        (folder / kind).mkdir(parents=True)
    for name, size in {"a.1": (80, 64), "b": (256, 256)}.items():
        shutil.copy(photos / "0.png", folder / "gt" / f"{name}.png")
        mask = Image.new("RGB", size)
        mask.paste("white", (0, 0, size[0] // 4, size[1]))
        mask.save(folder / "mask" / f"{name}.mask.png")
        (folder / "guidance" / f"{name}.txt").write_text(f"café {name}\r\n", encoding="utf-8-sig")
    return folder


def test_the_authors_layout_keeps_its_masks_whole(authors):
    cases = cases_of(authors)
    assert {name: case.caption for name, case in cases.items()} == {"a.1.png": "café a.1", "b.png": "café b"}
    for case in cases.values():
        assert case.hole[:, :8].all() and not case.hole[:, 8:].any()


def test_the_authors_layout_names_what_is_wrong(authors):
    Image.new("L", (80, 64)).save(authors / "mask" / "b.mask.png")
    dataset = open_evaluation_data(str(authors))
    assert [case.name for case in read_cases(dataset, Protocol())] == ["a.1.png"]
    assert "marks no hole" in dataset.skipped["b.png"]
    (authors / "mask" / "b.mask.png").unlink()
    with pytest.raises(ValueError, match=r"has no mask/b\.mask\.png"):
        cases_of(authors)


def test_a_wrong_caption_is_never_the_right_one():
    rng = np.random.default_rng(0)
    for _ in range(100):
        captions = [*rng.permutation(["a", "b", *rng.choice(["a", "b", "c"], rng.integers(8))])]
        entries = with_wrong_captions([Entry("", "", caption, 0, 0) for caption in captions])
        assert [entry.caption for entry in entries] == captions
        assert all(entry.wrong_caption in set(captions) - {entry.caption} for entry in entries)
