import json
import pickle

import numpy as np
import pytest
from PIL import Image
from skimage.measure import grid_points_in_poly

from nuwa_lip_diffusers.data import open_dataset
from nuwa_lip_diffusers.data.layouts import open_evaluation_data
from nuwa_lip_diffusers.data.regions import Outline, pack_polygon
from nuwa_lip_diffusers.evaluation.cases import Protocol, read_cases

IMAGES = [{"id": number, "file_name": f"{number}.png", "width": 96, "height": 64} for number in (7, 8, 9)]
CAPTIONS = [(7, "A dog. \n"), (8, "A cat."), (7, "A brown  dog."), (7, "A dog."), (7, " ")]
RUNS = {"counts": [100, 6044], "size": [64, 96]}
OBJECTS = [
    {
        "image_id": 7,
        "category_id": 18,
        "segmentation": [[20, 4, 30, 4, 30, 9, 20, 9], [40, 30, 60, 30, 60, 40, 40, 40]],
    },
    {"image_id": 7, "category_id": 1, "segmentation": RUNS, "bbox": [0, 0, 96, 64], "iscrowd": 1},
    {"image_id": 7, "category_id": 1, "segmentation": [[1, 2]], "bbox": [70, 10, 4, 6], "iscrowd": 0},
    {"image_id": 8, "category_id": 1, "segmentation": RUNS, "bbox": [0, 32, 32, 32], "iscrowd": 0},
    {"image_id": 5, "category_id": 1, "bbox": [0, 0, 9, 9]},
]
INSTANCES = {
    "images": IMAGES,
    "annotations": OBJECTS,
    "categories": [{"id": 1, "name": "person"}, {"id": 18, "name": " dog"}],
}


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_photos(folder, *names):
    folder.mkdir(parents=True)
    for name in names:
        Image.new("RGB", (96, 64)).save(folder / name)


def boxes(*edges, shape=(64, 96)):
    mask = np.zeros(shape, bool)
    for left, top, right, bottom in edges:
        mask[top:bottom, left:right] = True
    return mask


@pytest.fixture
def coco(tmp_path):
    write_photos(tmp_path / "train2017", "7.png", "8.png", "9.png")
    write_json(tmp_path / "annotations/instances_train2017.json", INSTANCES)
    notes = [{"image_id": number, "caption": caption} for number, caption in CAPTIONS]
    return write_json(tmp_path / "annotations/captions_train2017.json", {"images": IMAGES, "annotations": notes})


def test_every_caption_and_object_is_read(coco):
    dog, cat, empty = pickle.loads(pickle.dumps(list(open_dataset(coco))))
    assert (dog.captions, cat.captions, empty.captions) == (("A dog.", "A brown dog."), ("A cat.",), ("",))
    assert [region.label for region in dog.regions] == ["dog", "person"] and not empty.regions
    assert dog.read().size == (96, 64)
    assert np.array_equal(dog.regions[0].mask((64, 96)), boxes((20, 4, 30, 9), (40, 30, 60, 40)))
    assert np.array_equal(dog.regions[1].mask((64, 96)), boxes((70, 10, 74, 16)))
    assert np.array_equal(cat.regions[0].mask((32, 48)), boxes((0, 16, 16, 32), shape=(32, 48)))


def test_polygons_are_drawn_as_scikit_image_draws_them():
    rng = np.random.default_rng(0)
    for _ in range(50):
        corners = rng.uniform(-10, 50, (rng.integers(3, 12), 2)).astype(np.float32)
        outline = Outline("", (40, 30), (pack_polygon(corners.ravel().tolist()),))
        assert np.array_equal(outline.mask((30, 40)), grid_points_in_poly((30, 40), corners[:, ::-1] - 0.5))


@pytest.mark.parametrize("place", ["images/train2017", "annotations/train2017", "annotations/images"])
def test_photos_are_found_nearby_and_else_the_places_are_named(coco, tmp_path, place):
    (tmp_path / "train2017").rename(tmp_path / "elsewhere")
    (tmp_path / "train2017").mkdir()
    with pytest.raises(ValueError, match=r"such as 7\.png") as error:
        open_dataset(coco)
    assert f"{tmp_path / place}," in str(error.value)
    write_photos(tmp_path / place, "8.png")
    dataset = open_dataset(coco)
    assert [example.name for example, _ in dataset.photos()] == ["8.png"] and len(dataset.skipped) == 2


@pytest.mark.parametrize(
    "content", ['{"images": [', "[]", *(json.dumps(INSTANCES).replace("[20, 4,", x) for x in ("[20,", "[20, NaN,"))]
)
def test_a_broken_instance_file_is_named_where_it_is_needed(coco, content):
    coco.with_name("instances_train2017.json").write_text(content)
    with pytest.raises(ValueError, match=r"instances_train2017\.json is not a COCO instance file"):
        open_dataset(coco)
    assert open_evaluation_data(str(coco)).count == 3


def test_object_holes_are_boxes_in_the_centre_crop(coco):
    def holes(area):
        dataset = open_evaluation_data(str(coco), objects=True)
        found = {case.name: case.hole for case in read_cases(dataset, Protocol(32, area, ("object",)))}
        assert list(dataset.skipped) == ["9.png"]
        return found

    # The crop starts at x = 16, and is halved.
    assert np.array_equal(holes(0.315)["7.png"], boxes((2, 2, 22, 20), shape=(32, 32)))
    assert np.array_equal(holes(0.315)["8.png"], boxes((0, 16, 8, 32), shape=(32, 32)))
    assert np.array_equal(holes(0.05)["7.png"], boxes((27, 5, 29, 8), shape=(32, 32)))
    coco.with_name("instances_train2017.json").unlink()
    with pytest.raises(ValueError, match="outlines no objects"):
        holes(0.315)


def karpathy(name, split, **more):
    sentences = [{"tokens": ["a", "dog"], "raw": "A dog . "}, {"tokens": ["a", split]}]
    return {"filename": name, "split": split, "sentences": sentences, **more}


def names(dataset):
    return [example.name for example, _ in dataset.photos()]


def test_karpathys_splits_of_coco(tmp_path):
    write_photos(tmp_path / "train2014", "1.png")
    write_photos(tmp_path / "val2014", "7.png", "8.png", "9.png")
    write_json(tmp_path / "annotations/instances_val2014.json", INSTANCES)
    splits = {"7.png": "restval", "8.png": "val", "9.png": "test"}
    images = [karpathy(name, split, filepath="val2014") for name, split in splits.items()]
    images.append(karpathy("1.png", "train", filepath="train2014"))
    path = write_json(tmp_path / "splits/dataset_coco.json", {"images": images, "dataset": "coco"})
    assert names(open_dataset(path)) == ["val2014/7.png", "train2014/1.png"]
    assert names(open_dataset(f"{path}:val")) == ["val2014/8.png"]
    assert names(open_evaluation_data(str(path))) == ["val2014/9.png"]
    first, second = open_dataset(path)
    assert first.captions == ("A dog .", "a restval") and (len(first.regions), len(second.regions)) == (2, 0)
    with pytest.raises(ValueError, match="no split dev, only test, train, val"):
        open_dataset(f"{path}:dev")
    (tmp_path / "train2014/1.png").unlink()
    with pytest.raises(ValueError, match=r"such as 1\.png"):
        open_dataset(path)


def test_karpathys_splits_of_flickr(tmp_path):
    write_photos(tmp_path / "flickr30k-images", "1.png", "2.png")
    images = [karpathy("1.png", "train"), karpathy("2.png", "test")]
    path = write_json(tmp_path / "dataset_flickr30k.json", {"images": images, "dataset": "flickr30k"})
    assert names(open_dataset(path)) == ["1.png"]
    assert names(open_evaluation_data(str(path), (tmp_path / "flickr30k-images").rename(tmp_path / "x"))) == ["2.png"]


def test_cocos_own_files_have_no_splits(coco):
    with pytest.raises(ValueError, match="leave out :val"):
        open_dataset(f"{coco}:val")
